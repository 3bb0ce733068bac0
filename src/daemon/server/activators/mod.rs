//! The listener for activators: their reports at `/`, as in Knative, and our feed.

mod feed;
mod hub;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use metrics::{describe_gauge, gauge};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use hub::ActivatorHub;

use crate::config::ActivatorsConfig;
use crate::net::open_files;
use crate::protocol::inbox::{ReportDecoder, refuse_browser, with_largest_message};
use crate::protocol::{self, reports};
use crate::revision::clock::Clock;
use crate::revision::{Registry, Shard};

/// Each of our activators opens two WebSockets.
const MAX_SOCKETS: usize = 1024;
/// In bytes. An activator's messages on the feed are one short line each.
const MAX_FEED_MESSAGE: usize = 4 << 10;
const READY: &str = "burstscale_ready_activators";

struct Listener {
    hub: Arc<ActivatorHub>,
    registry: Arc<Registry>,
    clock: Clock,
    shard: Shard,
    config: ActivatorsConfig,
    sockets: Arc<Semaphore>,
    inbox: ReportDecoder,
    /// Closes the WebSockets, which outlive the HTTP connections that they began as.
    stop: CancellationToken,
}

pub fn router(
    hub: Arc<ActivatorHub>,
    registry: Arc<Registry>,
    clock: Clock,
    shard: Shard,
    config: ActivatorsConfig,
    stop: CancellationToken,
) -> Router {
    if let Some(warning) = config.warning() {
        warn!("{warning}");
    }
    describe_gauge!(READY, "Activators that follow this daemon's feed and take requests.");
    gauge!(READY).set(0);
    let inbox = ReportDecoder::new(registry.clone());
    let sockets = Arc::new(Semaphore::new(open_files::for_control(MAX_SOCKETS)));
    let listener = Listener { hub, registry, clock, shard, config, sockets, inbox, stop };
    Router::new()
        .route("/", get(reports))
        .route(protocol::feed::PATH, get(feed))
        .with_state(Arc::new(listener))
}

async fn reports(
    State(listener): State<Arc<Listener>>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    listener.clone().admit(&headers, upgrade, reports::MAX_FRAME, |socket| take_reports(listener, socket))
}

async fn feed(
    State(listener): State<Arc<Listener>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    if let Some(why) = listener.config.feed_refusal() {
        return (StatusCode::FORBIDDEN, format!("{why}\n")).into_response();
    }
    listener
        .clone()
        .admit(&headers, upgrade, MAX_FEED_MESSAGE, move |socket| feed::serve(listener, socket, peer.ip()))
}

impl Listener {
    fn admit<F: Future<Output = ()> + Send>(
        &self,
        headers: &HeaderMap,
        upgrade: WebSocketUpgrade,
        max_message: usize,
        run_session: impl FnOnce(WebSocket) -> F + Send + 'static,
    ) -> Response {
        if self
            .config
            .token
            .as_ref()
            .is_some_and(|token| !headers.get(AUTHORIZATION).is_some_and(|it| token.matches(it)))
        {
            return (
                StatusCode::UNAUTHORIZED,
                [(WWW_AUTHENTICATE, "Bearer")],
                "the token is missing or wrong\n",
            )
                .into_response();
        }
        if let Some(refusal) = refuse_browser(headers) {
            return refusal;
        }
        let Ok(permit) = self.sockets.clone().try_acquire_owned() else {
            return (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("past the limit of {} WebSockets\n", open_files::for_control(MAX_SOCKETS)),
            )
                .into_response();
        };
        let stop = self.stop.clone();
        with_largest_message(upgrade, max_message).on_upgrade(move |socket| async move {
            stop.run_until_cancelled(run_session(socket)).await;
            drop(permit);
        })
    }
}

async fn take_reports(listener: Arc<Listener>, mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let Message::Binary(frame) = message else { continue };
        let taken = listener.inbox.open(frame, |report, revision| {
            if let Some(revision) = revision {
                revision.report(&report.activator, report.load, report.waits, listener.clock.now());
            }
        });
        taken.await;
    }
}
