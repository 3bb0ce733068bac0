//! One client's connection, from its first request to its close.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::downstream::Downstream;
use super::peer::{Connection, Peer, Slot, noting_a_stop};
use super::stream::Executor;
use super::timeout_stream::TimeoutStream;
use super::{Limits, MAX_HEADER, STREAM_WINDOW, Shutdown, Transport};

/// In a drain, how long an open connection may take to begin one more request, which may be on its way.
pub(super) const DRAIN_GRACE: Duration = Duration::from_millis(500);

/// Has each connection first, and gives it back if it comes to a request that is for hyper.
pub type FastPath = Box<dyn Fn(Downstream) -> BoxFuture<'static, Option<Downstream>> + Send + Sync>;

/// What answers the requests that hyper reads.
pub trait Answer: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static;
    type Future: Future<Output = Result<Response<Self::Body>, Infallible>> + Send + 'static;

    fn answer(&self, request: Request<Incoming>, peer: Peer) -> Self::Future;
}

impl<A, F, B> Answer for A
where
    A: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    type Body = B;
    type Future = F;

    fn answer(&self, request: Request<Incoming>, peer: Peer) -> F {
        self(request, peer)
    }
}

/// What the connections of one listener share.
pub(super) struct Server<A> {
    pub limits: Limits,
    pub shutdown: Shutdown,
    /// A connection is closed once no request has begun on it for this long.
    pub longest_exchange: Option<Duration>,
    pub fast_path: Option<FastPath>,
    pub answer: A,
}

impl<A: Answer> Server<A> {
    /// Each stage is boxed, so that a connection takes no room, or time to copy, for one that it is not in.
    pub async fn converse(self: Arc<Self>, stream: Transport, client: SocketAddr, slot: Slot) {
        let shared = Connection::new(client, self.shutdown.reconnect.child_token(), Some(slot));
        shared.is_tls.store(stream.is_tls(), Relaxed);
        let (mut stream, speaks_http) = TimeoutStream::new(stream, self.limits, shared.clone());
        let drain = self.shutdown.drain.child_token();
        let stages = pin!(async {
            if let Some(fast_path) = &self.fast_path {
                let drain_grace = drain.clone().cancelled_owned().then(|()| sleep(DRAIN_GRACE));
                let client = Downstream::new(stream, shared.clone(), self.limits.head, drain_grace);
                let Some(client) = fast_path(client).await else { return };
                stream = client.into_stream();
            }
            Box::pin(self.clone().by_hyper(stream, shared.clone(), drain)).await;
        });
        noting_a_stop(&shared.cut, stages).await;
        drop(speaks_http);
        // A tunnel keeps its slot. The WebSockets of any other listener have a limit of their own.
        if let Some(Slot { capacity: None, permit, .. }) = &shared.slot {
            permit.lock().take();
        }
    }

    async fn by_hyper(
        self: Arc<Self>,
        stream: TimeoutStream,
        shared: Arc<Connection>,
        drain: CancellationToken,
    ) {
        let (began, http) = (Arc::new(Notify::new()), protocols(self.limits));
        let service = service_fn({
            let (server, began, shared) = (self.clone(), began.clone(), shared.clone());
            move |request: Request<Incoming>| {
                shared.is_h2c.store(request.version() == Version::HTTP_2, Relaxed);
                began.notify_waiters();
                let (server, shared) = (server.clone(), shared.clone());
                // A peer is made on its request's own task.
                async move {
                    let response = server.answer.answer(request, Peer::new(shared.clone())).await;
                    response.map(|response| with_connection_close(response, &shared))
                }
            }
        });
        // Closing an HTTP/1 connection unannounced would lose a request that is on its way.
        let goaway = async {
            shared.reconnect.cancelled().await;
            while !shared.is_h2c.load(Relaxed) {
                began.notified().await;
            }
        };
        let last_request = async {
            drain.cancelled().await;
            let _ = timeout(DRAIN_GRACE, began.notified()).await;
        };
        let overdue = async {
            let Some(longest) = self.longest_exchange else { return std::future::pending().await };
            while timeout(longest, began.notified()).await.is_ok() || shared.has_no_time_limit.load(Relaxed) {
            }
        };
        // A client that hangs up or talks nonsense is its own problem.
        let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));
        tokio::select! {
            // All but the last must be listening before a request begins.
            biased;
            () = last_request => {}
            () = goaway => {}
            () = overdue => return,
            _ = connection.as_mut() => return,
        }
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

fn protocols(limits: Limits) -> auto::Builder<Executor> {
    let mut http = auto::Builder::new(Executor(limits));
    http.http1().timer(TokioTimer::new()).header_read_timeout(limits.head).max_buf_size(MAX_HEADER);
    http.http2()
        .max_concurrent_streams(limits.streams)
        .max_header_list_size(MAX_HEADER as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * limits.streams)
        // An activator's connection carries many clients, and those that give up must not cost it.
        .max_pending_accept_reset_streams(limits.streams as usize);
    http
}

/// Tells an HTTP/1 client that is to reconnect. hyper then closes the connection after this response.
fn with_connection_close<B>(mut response: Response<B>, connection: &Connection) -> Response<B> {
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if !connection.is_h2c.load(Relaxed) && !is_upgrade && connection.reconnect.is_cancelled() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
