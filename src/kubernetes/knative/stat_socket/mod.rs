//! Knative's stat socket: its activators' reports, direct or forwarded by an autoscaler.
//!
//! A replica that is not in charge counts each report, and relays it once to the holder of Knative's Leases. A
//! forwarded report stands for 3 s from its timestamp, and a steady lag is put down to the sender's clock. Any load
//! that is reported at zero wakes the revision, however late it comes.

mod admission;
mod relay;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::info;

use super::buckets::{InCharge, StatSocketLink};
use crate::autoscaler::sample::Skew;
use crate::net;
use crate::protocol::inbox::{ReportDecoder, refuse_browser, with_largest_message};
use crate::protocol::reports::{self, Report};
use crate::revision::Registry;
use crate::revision::clock::Clock;
use admission::Admission;
use relay::Relay;

/// Knative's clients ping every 3.3 s.
const MAX_SILENCE: Duration = Duration::from_secs(20);
/// How long a client is given to answer our close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// The bytes of pongs that are buffered for a client that pings and does not read.
const MAX_UNSENT_BYTES: usize = 4 << 10;
const BUCKET_HOST: &[u8] = b"autoscaler-bucket-";

pub struct StatSocket {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

struct Shared {
    inbox: ReportDecoder,
    clock: Clock,
    admission: Admission,
    relay: Relay,
    campaign: StatSocketLink,
    /// Each open socket holds a receiver, and closes at the next change.
    redial: watch::Sender<()>,
}

impl StatSocket {
    pub fn start(
        listener: TcpListener,
        registry: Arc<Registry>,
        clock: Clock,
        campaign: StatSocketLink,
    ) -> Result<Self> {
        let address = listener.local_addr()?;
        info!(%address, "taking the reports of Knative's activators");
        let shared = Arc::new(Shared {
            inbox: ReportDecoder::new(registry),
            clock,
            admission: Admission::default(),
            relay: Relay::new(),
            campaign,
            redial: watch::Sender::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(net::serve_router(
            listener,
            Router::new().fallback(get(answer)).with_state(shared.clone()),
        ));
        tasks.spawn(follow(shared.clone(), address.port()));
        Ok(Self { shared, tasks })
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.shared.redial.send_replace(());
        let _ = timeout(CLOSE_TIMEOUT, self.shared.redial.closed()).await;
    }
}

/// Knative turns to a new holder of its Leases only once its socket to the old one ends. While they are free it
/// dials the old one again, so the sockets are closed a second time when the next holder appears.
async fn follow(shared: Arc<Shared>, port: u16) {
    let (mut in_charge, mut were_ours_last) = (shared.campaign.holder.clone(), false);
    loop {
        let holder = *in_charge.borrow_and_update();
        if were_ours_last && holder != InCharge::Us {
            shared.redial.send_replace(());
        }
        if holder != InCharge::Nobody {
            were_ours_last = holder == InCharge::Us;
        }
        let changed = match holder {
            InCharge::Other(ip) => tokio::select! {
                changed = in_charge.changed() => changed,
                never = shared.relay.send_to(SocketAddr::new(ip, port)) => match never {},
            },
            InCharge::Us | InCharge::Nobody => in_charge.changed().await,
        };
        if changed.is_err() {
            return;
        }
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Response {
    let upgrade = match upgrade {
        Ok(upgrade) => upgrade,
        Err(rejection) if headers.contains_key(http::header::UPGRADE) => return rejection.into_response(),
        // A kubelet's probe.
        Err(_) => return "ok\n".into_response(),
    };
    if let Some(refusal) = refuse_browser(&headers) {
        return refusal;
    }
    let permit = match shared.admission.admit(peer.ip()) {
        Ok(permit) => permit,
        Err(full) => return (StatusCode::SERVICE_UNAVAILABLE, format!("{full}\n")).into_response(),
    };
    let mut redial = shared.redial.subscribe();
    // A bucket's Service can still lead to its last holder, and Knative would stay with any socket that it got.
    let is_for_a_bucket =
        headers.get(http::header::HOST).is_some_and(|host| host.as_bytes().starts_with(BUCKET_HOST));
    if is_for_a_bucket && *shared.campaign.holder.borrow() != InCharge::Us {
        return (StatusCode::SERVICE_UNAVAILABLE, "this replica does not hold the bucket\n").into_response();
    }
    let upgrade = with_largest_message(upgrade, reports::MAX_FRAME);
    upgrade.write_buffer_size(0).max_write_buffer_size(MAX_UNSENT_BYTES).on_upgrade(
        async move |mut socket| {
            let mut skew = Skew::default();
            tokio::select! {
                () = shared.take_reports(&mut socket, &mut skew) => {}
                _ = redial.changed() => {
                    let parting = async {
                        let restart = CloseFrame { code: close_code::RESTART, reason: Default::default() };
                        let _ = socket.send(Message::Close(Some(restart))).await;
                        // Reports may be on their way, and with any unread the close frame could be lost to a reset.
                        shared.take_reports(&mut socket, &mut skew).await;
                    };
                    let _ = timeout(CLOSE_TIMEOUT, parting).await;
                }
            }
            drop((permit, redial));
        },
    )
}

impl Shared {
    /// Reading also answers pings.
    async fn take_reports(&self, socket: &mut WebSocket, skew: &mut Skew) {
        while let Ok(Some(Ok(message))) = timeout(MAX_SILENCE, socket.recv()).await {
            if let Message::Binary(frame) = message {
                self.take_frame(frame, skew).await;
            }
        }
    }

    async fn take_frame(&self, frame: Bytes, skew: &mut Skew) {
        let (now, mut direct) = (self.clock.now(), Vec::new());
        let taken = self.inbox.open(frame, |report, revision| {
            self.campaign.report_path.end_silence();
            let at = report.stamp.map_or(now, |stamp| skew.place(stamp, now));
            if let Some(revision) = revision {
                revision.report_unordered(&report.activator, report.load, at, now);
            }
            // A report that has a stamp has been forwarded once, and could go round for ever.
            if report.stamp.is_none() && self.relay.is_on() {
                direct.push(Report { stamp: Some(now), ..report });
                if direct.len() == relay::REPORTS_PER_FRAME {
                    self.relay.queue(&mut direct);
                }
            }
        });
        taken.await;
        self.relay.queue(&mut direct);
    }
}
