//! Accepting connections, of HTTP/1 or HTTP/2, plain or in TLS, within limits.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::bind::BACKLOG;
use super::downstream::Downstream;
use super::peer::{Connection, Peer, Slot, TimeLimit, noting_a_stop};
use super::stream::Executor;
use super::timeout_stream::TimeoutStream;
use super::tls::{Accepted, Acceptor, refusal};
use super::{Limits, MAX_HEADER, STREAM_WINDOW, Transport, open_files};

/// The most connections to a listener that does not carry users' traffic.
const MAX_CONTROL_CONNECTIONS: usize = 512;
/// How long to wait for file descriptors to come free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// In a drain, how long an open connection may take to begin one more request, which may be on its way.
const DRAIN_GRACE: Duration = Duration::from_millis(500);

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Acceptor>,
}

impl From<TcpListener> for Listener {
    fn from(socket: TcpListener) -> Self {
        Self { socket, tls: None }
    }
}

/// The two steps by which a listener leaves.
#[derive(Clone, Default)]
pub struct Shutdown {
    reconnect: CancellationToken,
    drain: CancellationToken,
}

impl Shutdown {
    /// Asks every client, now and to come, as [`Peer::ask_to_reconnect`] does.
    pub fn ask_to_reconnect(&self) {
        self.reconnect.cancel();
    }

    /// Asks every client to reconnect, and accepts no more connections.
    pub fn drain(&self) {
        self.ask_to_reconnect();
        self.drain.cancel();
    }
}

/// Serves until it is dropped. A handler can have the client's address and its [`TimeLimit`] as extensions.
pub async fn serve_router(listener: impl Into<Listener>, router: Router) {
    serve_router_until(listener, router, Shutdown::default()).await;
}

/// As [`serve_router`], but it also returns once it has drained.
pub async fn serve_router_until(listener: impl Into<Listener>, router: Router, shutdown: Shutdown) {
    let for_probes = Some(router.clone());
    let router = TowerToHyperService::new(router);
    let answer = move |mut request: Request<Incoming>, peer: Peer| {
        request.extensions_mut().insert(peer.address());
        request.extensions_mut().insert(TimeLimit::of(&peer));
        // The connection is in use until the handler has answered.
        router.call(request).inspect(move |_| drop(peer))
    };
    // No answer here is a stream. Pings or a trickle must not keep a connection, or an unread response in memory.
    let longest_exchange = Some(Limits::CONTROL.silence);
    accept(listener.into(), Limits::CONTROL, longest_exchange, for_probes, shutdown, no_fast_path, answer)
        .await;
}

/// Serves until it is told to drain, and then returns when the requests under way have ended.
/// Dropping it closes every connection.
pub async fn serve<F, B>(
    listener: impl Into<Listener>,
    limits: Limits,
    shutdown: Shutdown,
    answer: impl Fn(Request<Incoming>, Peer) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Result<Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    accept(listener.into(), limits, None, None, shutdown, no_fast_path, answer).await;
}

/// As [`serve`], but `fast_path` has each connection first, and `answer` only what that gives back.
pub async fn serve_with_fast_path<P, F, B>(
    listener: Listener,
    limits: Limits,
    shutdown: Shutdown,
    fast_path: impl Fn(Downstream) -> P + Clone + Send + 'static,
    answer: impl Fn(Request<Incoming>, Peer) -> F + Clone + Send + 'static,
) where
    P: Future<Output = Option<Downstream>> + Send + 'static,
    F: Future<Output = Result<Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    accept(listener, limits, None, None, shutdown, fast_path, answer).await;
}

async fn no_fast_path(client: Downstream) -> Option<Downstream> {
    Some(client)
}

/// A connection is closed once no request has begun on it for `longest_exchange`.
async fn accept<P, F, B>(
    Listener { socket: listener, tls }: Listener,
    limits: Limits,
    longest_exchange: Option<Duration>,
    for_probes: Option<Router>,
    shutdown: Shutdown,
    fast_path: impl Fn(Downstream) -> P + Clone + Send + 'static,
    answer: impl Fn(Request<Incoming>, Peer) -> F + Clone + Send + 'static,
) where
    P: Future<Output = Option<Downstream>> + Send + 'static,
    F: Future<Output = Result<Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    let mut http = auto::Builder::new(Executor(limits));
    http.http1().timer(TokioTimer::new()).header_read_timeout(limits.head).max_buf_size(MAX_HEADER);
    http.http2()
        .max_concurrent_streams(limits.streams)
        .max_header_list_size(MAX_HEADER as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * limits.streams)
        // An activator's connection carries many clients, and those that give up must not cost it.
        .max_pending_accept_reset_streams(limits.streams as usize);
    let http = Arc::new(http);
    let (draining, drain) = (shutdown.drain.clone(), shutdown.drain);
    let converse = move |stream: Transport, client, slot| {
        let (answer, drain, began) = (answer.clone(), draining.child_token(), Arc::new(Notify::new()));
        let shared = Connection::new(client, shutdown.reconnect.child_token(), Some(slot));
        shared.is_tls.store(stream.is_tls(), Relaxed);
        let service = service_fn({
            let (began, shared) = (began.clone(), shared.clone());
            move |request: Request<Incoming>| {
                shared.is_h2c.store(request.version() == Version::HTTP_2, Relaxed);
                began.notify_waiters();
                let (answer, shared) = (answer.clone(), shared.clone());
                async move {
                    let response = answer(request, Peer::new(shared.clone()));
                    response.await.map(|response| with_connection_close(response, &shared))
                }
            }
        });
        let (stream, speaks_http) = TimeoutStream::new(stream, limits, shared.clone());
        let drain_grace = drain.clone().cancelled_owned().then(|()| tokio::time::sleep(DRAIN_GRACE));
        let fast_path = fast_path(Downstream::new(stream, shared.clone(), limits.head, drain_grace));
        let http = http.clone();
        async move {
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
                let Some(longest) = longest_exchange else { return std::future::pending().await };
                while timeout(longest, began.notified()).await.is_ok()
                    || shared.has_no_time_limit.load(Relaxed)
                {}
            };
            // A client that hangs up or talks nonsense is its own problem.
            let converse = async {
                let Some(client) = fast_path.await else { return };
                let stream = TokioIo::new(client.into_stream());
                let mut connection = Box::pin(http.serve_connection_with_upgrades(stream, service));
                tokio::select! {
                    // All but the last must be listening before a request begins.
                    biased;
                    () = last_request => {}
                    () = goaway => {}
                    () = overdue => return,
                    _ = connection.as_mut() => return,
                }
                connection.as_mut().graceful_shutdown();
                let _ = connection.as_mut().await;
            };
            noting_a_stop(&shared.cut, converse).await;
            drop(speaks_http);
            // A tunnel keeps its slot. The WebSockets of any other listener have a limit of their own.
            if let Some(Slot { capacity: None, permit, .. }) = &shared.slot {
                permit.lock().take();
            }
        }
    };
    let closing = drain.clone();
    let slots = limits.capacity.map_or_else(
        || Arc::new(Semaphore::new(open_files::for_control(MAX_CONTROL_CONNECTIONS))),
        |capacity| capacity.connections.clone(),
    );
    let all = slots.clone();
    let start = move |connections: &mut JoinSet<()>, socket, client, permit| {
        let slot = Slot { all: all.clone(), permit: Mutex::new(permit), capacity: limits.capacity };
        let Some(tls) = tls.clone() else {
            return drop(connections.spawn(converse(Transport::Plain(socket), client, slot)));
        };
        let (converse, for_probes, drain) = (converse.clone(), for_probes.clone(), closing.clone());
        connections.spawn(async move {
            if let Some(stream) = Box::pin(admit(tls, socket, client, for_probes, drain)).await {
                converse(stream, client, slot).await;
            }
        });
    };
    let (mut connections, mut is_failing) = (JoinSet::new(), false);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = drain.cancelled() => break,
        };
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok((stream, client)) => {
                // The slot is taken only now, or each of the listeners that share the slots would keep one unused.
                let permit = drain.run_until_cancelled(slots.clone().acquire_owned()).await;
                start(&mut connections, stream, client, permit.and_then(Result::ok));
            }
            Err(error) => {
                if !was_failing {
                    warn!(%error, "cannot accept a connection");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    for (stream, client) in close(listener) {
        start(&mut connections, stream, client, None);
    }
    connections.join_all().await;
}

/// The handshake, on the connection's own task. One that has not ended soon after a drain began is given up.
async fn admit(
    tls: Acceptor,
    socket: TcpStream,
    client: SocketAddr,
    for_probes: Option<Router>,
    drain: CancellationToken,
) -> Option<Transport> {
    let admitted = async {
        match tls.accept(socket, client).await? {
            Accepted::Client(stream) => return Some(stream),
            Accepted::Unwelcome(stream, why) => refusal::serve(stream, client, why, for_probes).await,
        }
        None
    };
    tokio::select! {
        admitted = admitted => admitted,
        () = async { drain.cancelled().await; tokio::time::sleep(2 * DRAIN_GRACE).await } => None,
    }
}

/// Tells an HTTP/1 client that is to reconnect. hyper then closes the connection after this response.
fn with_connection_close<B>(mut response: Response<B>, connection: &Connection) -> Response<B> {
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if connection.reconnect.is_cancelled() && !connection.is_h2c.load(Relaxed) && !is_upgrade {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Gives the connections that the kernel has already completed, which closing alone would reset.
fn close(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    let Ok(listener) = listener.into_std() else { return Vec::new() };
    let accept = || {
        let (stream, client) = listener.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(stream).ok()?, client))
    };
    std::iter::from_fn(accept).take(BACKLOG as usize).collect()
}
