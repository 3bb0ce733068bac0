//! The old daemon's side of a hand-over.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::link::{self, Link};
use super::{Answer, Offer, Request, STEP_TIMEOUT, VERSION};
use crate::local::LocalRevisions;
use crate::local::roster::{Roster, View};
use crate::local::socket::Sockets;

/// How long to wait for file descriptors to come free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Where a successor can ask for this daemon's place, until this is dropped.
pub struct Door {
    stopping: CancellationToken,
    taken_over: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

struct Doorkeeper {
    api: SocketAddr,
    roster: Arc<Roster>,
    sockets: Sockets,
    stopping: CancellationToken,
}

impl Door {
    /// `announce` is given a successor's process id as soon as that has taken over.
    pub fn open(api: SocketAddr, locals: &LocalRevisions, announce: impl Fn(u32) + Send + 'static) -> Self {
        let (stopping, taken_over) = (CancellationToken::new(), CancellationToken::new());
        let (roster, sockets) = (locals.roster.clone(), locals.sockets.clone());
        let keeper = Doorkeeper { api, roster, sockets, stopping: stopping.clone() };
        let (mut listener, handed_over) = (keeper.listen(), taken_over.clone());
        let task = tokio::spawn(async move {
            while let Some(open) = listener {
                let (mut link, view) = keeper.until_a_successor_is_ready(&open).await;
                // The successor takes the name.
                drop(open);
                keeper.roster.follow_successor(Some(view));
                announce(link.pid);
                info!(
                    pid = link.pid,
                    "a new daemon has taken over; this one ends with its last pod and request"
                );
                let _ = link.send(&Answer::Yes(keeper.roster.view())).await;
                handed_over.cancel();
                let roster = &keeper.roster;
                link.exchange_views(|| roster.view(), |view| roster.follow_successor(Some(view))).await;
                warn!("the daemon that took over has ended");
                roster.follow_successor(None);
                // Whichever daemon is started next must know of the pods that are left.
                listener = keeper.listen();
            }
        });
        Self { stopping, taken_over, _task: AbortOnDropHandle::new(task) }
    }

    /// From now on, any daemon that starts at this one's address may take over.
    pub fn give_way(&self) {
        self.stopping.cancel();
    }

    pub async fn taken_over(&self) {
        self.taken_over.cancelled().await;
    }
}

impl Doorkeeper {
    fn listen(&self) -> Option<UnixListener> {
        let listener = link::name_for(self.api).and_then(|name| UnixListener::bind_addr(&name));
        let name = format!("@burstscale/{}", self.api);
        listener
            .inspect_err(|error| warn!(name, %error, "cannot listen for a daemon that would take over"))
            .ok()
    }

    async fn until_a_successor_is_ready(&self, listener: &UnixListener) -> (Link, View) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(mut link) = Link::with_same_user(stream) else { continue };
            if timeout(STEP_TIMEOUT, self.admit(&mut link)).await.ok().and_then(Result::ok) != Some(true) {
                continue;
            }
            self.roster.set_frozen(true);
            let late = || format!("it was not ready within {STEP_TIMEOUT:?}");
            match timeout(STEP_TIMEOUT, self.offer(&mut link)).await.with_context(late).flatten() {
                Ok(view) => return (link, view),
                Err(error) => {
                    let error = format!("{error:#}");
                    warn!(pid = link.pid, error, "a new daemon did not take over, so this one goes on");
                    self.roster.set_frozen(false);
                    let _ = timeout(ACCEPT_PAUSE, link.send(&Answer::<()>::No(error))).await;
                }
            }
        }
    }

    async fn admit(&self, link: &mut Link) -> Result<bool> {
        let request: Request = link.receive().await?.context("it has ended")?;
        let Some(why) = refusal(&request, self.stopping.is_cancelled()) else { return Ok(true) };
        link.send_sockets(&[]).await?;
        link.send(&Answer::<()>::No(why.to_owned())).await.map(|()| false)
    }

    async fn offer(&self, link: &mut Link) -> Result<View> {
        let (sockets, listeners): (Vec<_>, Vec<_>) = self.sockets.copies()?.into_iter().unzip();
        link.send_sockets(&listeners).await?;
        drop(listeners);
        link.send(&Answer::Yes(Offer { pid: std::process::id(), sockets, view: self.roster.view() })).await?;
        link.receive().await?.context("it ended before it was ready")
    }
}

fn refusal(request: &Request, is_stopping: bool) -> Option<&'static str> {
    if request.version != VERSION {
        Some("its release is too far from this one; stop it first")
    } else {
        (!request.is_asked_for && !is_stopping).then_some("it is not stopping")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_gives_way_when_asked_to_or_stopping_and_only_to_one_that_it_understands() {
        let gives_way = |version, is_asked_for, is_stopping| {
            refusal(&Request { version, is_asked_for }, is_stopping).is_none()
        };
        assert!(gives_way(VERSION, true, false) && gives_way(VERSION, false, true));
        assert!(!gives_way(VERSION, false, false) && !gives_way(VERSION + 1, true, true));
    }
}
