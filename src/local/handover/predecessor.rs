//! The new daemon's side of a hand-over.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::link::{self, Link};
use super::{Answer, Offer, Request, STEP_TIMEOUT, TICK, VERSION};
use crate::local::roster::{Roster, Stage, View};
use crate::local::socket::Socket;
use crate::local::{LocalRevisions, process};

/// Which daemon a new one takes the place of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TakeOver {
    /// The one at the new daemon's own address, if that is stopping.
    IfStopping,
    /// The one at the new daemon's own address, if there is any.
    IfRunning,
    From(SocketAddr),
}

/// A daemon that has offered its place. It goes on as it was if this is dropped.
pub struct Predecessor {
    link: Link,
    /// Whether its process ids mean the same to us.
    shares_pids: bool,
    /// Its sockets stay open until our config has taken those that it needs.
    sockets: Vec<Arc<Socket>>,
}

impl Predecessor {
    /// Gives the other daemon's sockets and pods to `locals`, which must have none yet.
    pub async fn find(take_over: TakeOver, own: SocketAddr, locals: &LocalRevisions) -> Result<Option<Self>> {
        let address = if let TakeOver::From(address) = take_over { address } else { own };
        let ask = async {
            match (UnixStream::connect_addr(&link::name_for(address)?).await, take_over) {
                (Ok(stream), _) => Self::ask(stream, take_over != TakeOver::IfStopping, locals).await,
                (Err(_), TakeOver::From(_)) => {
                    bail!("no daemon that can hand over has that address as its listen")
                }
                (Err(_), _) => Ok(None),
            }
        };
        match timeout(STEP_TIMEOUT, ask).await.context("it does not answer").flatten() {
            // The port is then found taken, as by any other program.
            Err(_) if take_over == TakeOver::IfStopping => Ok(None),
            found => found.with_context(|| format!("cannot take over from {address}")),
        }
    }

    async fn ask(stream: UnixStream, is_asked_for: bool, locals: &LocalRevisions) -> Result<Option<Self>> {
        let mut link = Link::with_same_user(stream)?;
        link.send(&Request { version: VERSION, is_asked_for }).await?;
        let listeners = link.receive_sockets().await?;
        let Offer { pid, sockets, view } = match link.receive().await? {
            Some(Answer::Yes(offer)) => offer,
            Some(Answer::No(why)) => bail!(why),
            None => bail!("it has just ended, or handed over to another daemon"),
        };
        locals.roster.inherit(view);
        let sockets = sockets.into_iter().zip(listeners).map(|(key, it)| locals.sockets.adopt(key, it));
        Ok(Some(Self { shares_pids: pid == link.pid, link, sockets: sockets.collect() }))
    }

    /// Says that this daemon is ready. On success it is in charge, and `locals` follows the other's pods to their end.
    pub async fn replace(self, locals: &mut LocalRevisions) -> Result<()> {
        let (Self { mut link, shares_pids, sockets }, roster) = (self, locals.roster.clone());
        drop(sockets);
        let agree = async {
            // A daemon that has given up on us has left its reason to be read.
            let _ = link.send(&roster.view()).await;
            link.receive::<Answer<View>>().await
        };
        let answer = timeout(STEP_TIMEOUT, agree).await.context("the old daemon does not answer").flatten();
        let mut last = match answer? {
            Some(Answer::Yes(view)) => view,
            Some(Answer::No(why)) => bail!("the old daemon goes on without this one: {why}"),
            None => roster.view(),
        };
        info!(pid = link.pid, "took over from the old daemon");
        roster.follow_predecessor(&last);
        roster.set_frozen(false);
        let clock = locals.clock;
        locals.tasks.spawn(async move {
            let view = || {
                roster.report_waiting(clock.now());
                roster.view_for_predecessor()
            };
            let hear = |view| {
                roster.follow_predecessor(&view);
                last = view;
            };
            link.exchange_views(view, hear).await;
            outlive(&roster, if shares_pids { last } else { View::new() }).await;
            info!("the old daemon has ended");
        });
        Ok(())
    }
}

/// The pods of a daemon that was killed keep their room until their processes have ended too.
async fn outlive(roster: &Roster, mut left: View) {
    for revision in &mut left {
        revision.waiting_requests = 0;
        revision.pods.iter_mut().for_each(|pod| pod.stage = Stage::Leaving);
    }
    loop {
        roster.follow_predecessor(&left);
        if left.iter().all(|revision| revision.pods.is_empty()) {
            return;
        }
        sleep(2 * TICK).await;
        let live = tokio::task::spawn_blocking(process::live_groups).await.unwrap_or_default();
        for revision in &mut left {
            revision.pods.retain(|pod| pod.group.is_some_and(|group| live.contains(&group)));
        }
    }
}
