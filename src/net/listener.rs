//! Accepting connections, of HTTP/1 or HTTP/2, plain or in TLS, within limits.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::bind::BACKLOG;
use super::conversation::{Answer, DRAIN_GRACE, FastPath, Server};
use super::peer::{Peer, Slot, TimeLimit};
use super::tls::{Accepted, Acceptor, refusal};
use super::{Limits, Transport, open_files};

/// The most connections to a listener that does not carry users' traffic.
const MAX_CONTROL_CONNECTIONS: usize = 512;
/// How long to wait for file descriptors to come free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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
    pub(super) reconnect: CancellationToken,
    pub(super) drain: CancellationToken,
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
    let server = Server { limits: Limits::CONTROL, shutdown, longest_exchange, fast_path: None, answer };
    accept(listener.into(), server, for_probes).await;
}

/// Serves until it is told to drain, and then returns when the requests under way have ended.
/// Dropping it closes every connection.
pub async fn serve(
    listener: impl Into<Listener>,
    limits: Limits,
    shutdown: Shutdown,
    fast_path: Option<FastPath>,
    answer: impl Answer,
) {
    accept(listener.into(), Server { limits, shutdown, longest_exchange: None, fast_path, answer }, None)
        .await;
}

async fn accept(
    Listener { socket: listener, tls }: Listener,
    server: Server<impl Answer>,
    for_probes: Option<Router>,
) {
    let (limits, drain, server) = (server.limits, server.shutdown.drain.clone(), Arc::new(server));
    let slots = limits.capacity.map_or_else(
        || Arc::new(Semaphore::new(open_files::for_control(MAX_CONTROL_CONNECTIONS))),
        |capacity| capacity.connections.clone(),
    );
    let start = |connections: &mut JoinSet<()>, socket, client, permit| {
        let slot = Slot { all: slots.clone(), permit: Mutex::new(permit), capacity: limits.capacity };
        let server = server.clone();
        let Some(tls) = tls.clone() else {
            return drop(connections.spawn(server.converse(Transport::Plain(socket), client, slot)));
        };
        let (for_probes, drain) = (for_probes.clone(), drain.clone());
        connections.spawn(async move {
            if let Some(stream) = Box::pin(admit(tls, socket, client, for_probes, drain)).await {
                server.converse(stream, client, slot).await;
            }
        });
    };
    let mut draining = pin!(drain.cancelled());
    let (mut connections, mut is_failing) = (JoinSet::new(), false);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = &mut draining => break,
        };
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok((stream, client)) => {
                // The slot is taken only now, or each of the listeners that share the slots would keep one unused.
                let permit = match slots.clone().try_acquire_owned() {
                    Ok(permit) => Some(permit),
                    Err(_) => {
                        drain.run_until_cancelled(slots.clone().acquire_owned()).await.and_then(Result::ok)
                    }
                };
                start(&mut connections, stream, client, permit);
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
