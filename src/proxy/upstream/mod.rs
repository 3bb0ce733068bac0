//! Connections to one pod or app.
//!
//! A general pool would not say for certain whether a request that failed had been sent.

mod http1;
mod socket;

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::header::UPGRADE;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::time::Instant;

pub use http1::Http1;
pub use socket::Socket;

use super::replay::{Replay, Upload};
use crate::net::tls::{Connector, Protocol};
use crate::net::{self, MAX_HEADER, ReadToTheEnd, STREAM_WINDOW, Transport, open_files};
use http1::{Driven, Idle};

/// An idle connection is reused for less time than any common server keeps an idle connection (gunicorn: 2 s). A
/// request that crosses the server's closing is lost, since it may not be sent again.
const REUSE_WITHIN: Duration = Duration::from_secs(1);

/// Left alone, a socket's receive buffer grows to megabytes, and the pod then sees a slow client's progress only in
/// steps too far apart. In h2c, each stream's window does this job. With half this, waking the pod for more costs a
/// download a third more CPU.
const RECEIVE_BUFFER: u32 = 4 * STREAM_WINDOW;
/// How long to wait for a file descriptor to come free.
const FILE_PAUSE: Duration = Duration::from_millis(100);

/// The fewest that RFC 9113 asks a server to take. Past a server's limit, a request would wait unseen.
const STREAMS_PER_CONNECTION: usize = 100;
/// How often an h2c server may refuse one request before that counts as a refused connection.
const MAX_REFUSALS: u32 = 5;

/// Each request under way has a reference, which is how they are counted.
type Http2 = Arc<http2::SendRequest<Upload>>;

pub enum Connection {
    Own(Http1),
    Shared { _stream: Http2 },
}

pub enum Failed {
    /// No app has seen the request, so it may go elsewhere.
    NotTaken(anyhow::Error),
    Final(anyhow::Error),
}

pub struct Upstream {
    pub address: SocketAddr,
    tls: Option<Connector>,
    idle: Mutex<Idle>,
    /// The HTTP/2 connections, each with when it was last given out. The list is locked while one is opened, so
    /// that a burst shares connections.
    h2: tokio::sync::Mutex<Vec<(Http2, Instant)>>,
    is_pruning: AtomicBool,
}

impl Upstream {
    pub fn new(address: SocketAddr, tls: Option<Connector>) -> Arc<Self> {
        Arc::new(Self {
            address,
            tls,
            idle: Mutex::default(),
            h2: Default::default(),
            is_pruning: false.into(),
        })
    }

    /// Speaks the request's own protocol. The connection comes back with the response, to be
    /// given to [`Self::keep`] when the body has ended.
    pub async fn send(
        self: &Arc<Self>,
        replay: &Replay,
        connect_timeout: Duration,
    ) -> Result<(Response<Incoming>, Connection), Failed> {
        loop {
            let request = attempt(replay)?;
            if request.version() == Version::HTTP_2 {
                // Boxed, as is connecting, so that the usual request does not carry their size.
                return Box::pin(self.send_h2(request, replay, connect_timeout)).await;
            }
            let (idle, may_upgrade) = (self.idle.lock().take(), request.headers().contains_key(UPGRADE));
            let is_new = idle.is_none();
            let mut driven = match idle {
                Some(Http1::Driven(driven)) if !may_upgrade => driven,
                other => match Box::pin(self.drive(other, may_upgrade, connect_timeout)).await {
                    Ok(driven) => driven,
                    Err(_) if !is_new => continue,
                    Err(error) => return Err(Failed::NotTaken(error)),
                },
            };
            match driven.sender.try_send_request(request).await.map_err(failed) {
                Err(Failed::NotTaken(_)) if !is_new => {}
                result => return result.map(|response| (response, Connection::Own(Http1::Driven(driven)))),
            }
        }
    }

    /// Hands hyper the idle connection, or else a new one.
    async fn drive(
        &self,
        idle: Option<Http1>,
        may_upgrade: bool,
        timeout: Duration,
    ) -> anyhow::Result<Driven> {
        let stream = match idle {
            Some(idle) => idle.into_socket().await.context("the connection was closed")?.stream,
            None => self.connect(Protocol::Http1, timeout).await?,
        };
        Ok(Driven::new(stream, may_upgrade).await?)
    }

    /// A connection for the fast path, which gives it to [`Self::keep`] when a response has ended cleanly.
    pub async fn socket(&self, connect_timeout: Duration) -> anyhow::Result<Socket> {
        loop {
            let Some(idle) = self.idle.lock().take() else { break };
            if let Some(socket) = idle.into_socket().await {
                return Ok(socket);
            }
        }
        Ok(Socket::new(Box::pin(self.connect(Protocol::Http1, connect_timeout)).await?))
    }

    pub fn keep(self: &Arc<Self>, connection: Connection) {
        if let Connection::Own(connection) = connection {
            self.idle.lock().add(connection);
            self.prune_later();
        }
    }

    /// Some servers spend a thread on each connection. A pod that has none costs no timer here.
    fn prune_later(self: &Arc<Self>) {
        if !self.is_pruning.swap(true, SeqCst)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(Self::prune_soon(Arc::downgrade(self)));
        }
    }

    async fn prune_soon(this: Weak<Self>) {
        tokio::time::sleep(REUSE_WITHIN).await;
        let Some(this) = this.upgrade() else { return };
        this.is_pruning.store(false, SeqCst);
        this.idle.lock().prune();
        let has_h2 = this.h2.try_lock().map_or(true, |mut shared| {
            shared.retain(|(sender, used)| Arc::strong_count(sender) > 1 || used.elapsed() < REUSE_WITHIN);
            !shared.is_empty()
        });
        if has_h2 || !this.idle.lock().is_empty() {
            this.prune_later();
        }
    }

    /// Our own lack of files is no fault of the pod, so the request waits for one.
    async fn new_socket(&self) -> std::io::Result<TcpSocket> {
        loop {
            match if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() } {
                Err(error) if open_files::is_exhausted(&error) => tokio::time::sleep(FILE_PAUSE).await,
                result => return result,
            }
        }
    }

    pub async fn connect(&self, protocol: Protocol, timeout: Duration) -> anyhow::Result<ReadToTheEnd> {
        let socket = self.new_socket().await?;
        socket.set_nodelay(true)?;
        net::limit_unsent(&socket)?;
        if matches!(protocol, Protocol::Http1) {
            socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        }
        let stream = tokio::time::timeout(timeout, socket.connect(self.address)).await??;
        Ok(ReadToTheEnd(match &self.tls {
            Some(tls) => tls.handshake(stream, protocol, timeout).await?,
            None => Transport::Plain(stream),
        }))
    }

    async fn connect_h2(&self, timeout: Duration) -> anyhow::Result<Http2> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEADER as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION as u32)
            .handshake(TokioIo::new(self.connect(Protocol::Http2, timeout).await?))
            .await?;
        tokio::spawn(connection);
        Ok(Arc::new(sender))
    }

    async fn shared_h2(self: &Arc<Self>, timeout: Duration) -> anyhow::Result<Http2> {
        let mut shared = self.h2.lock().await;
        if let Some(sender) = with_room(&mut shared) {
            return Ok(sender);
        }
        let sender = Box::pin(self.connect_h2(timeout)).await?;
        shared.push((sender.clone(), Instant::now()));
        self.prune_later();
        Ok(sender)
    }

    async fn send_h2(
        self: &Arc<Self>,
        mut request: Request<Upload>,
        replay: &Replay,
        timeout: Duration,
    ) -> Result<(Response<Incoming>, Connection), Failed> {
        let mut refusals = 0;
        loop {
            let open = self.h2.try_lock().ok().and_then(|mut shared| with_room(&mut shared));
            let sender = match open {
                Some(sender) => sender,
                None => {
                    // The timeout also covers waiting for another request's try at connecting.
                    let connected = Box::pin(tokio::time::timeout(timeout, self.shared_h2(timeout))).await;
                    connected.map_err(anyhow::Error::from).flatten().map_err(Failed::NotTaken)?
                }
            };
            super::headers::set_scheme(request.uri_mut(), self.tls.is_some());
            match (*sender).clone().try_send_request(request).await.map_err(failed) {
                Err(Failed::NotTaken(_)) if refusals + 1 < MAX_REFUSALS => refusals += 1,
                result => return result.map(|response| (response, Connection::Shared { _stream: sender })),
            }
            // The connection takes no more streams, although one that has had a GOAWAY still looks open.
            self.h2.lock().await.retain(|(it, _)| !Arc::ptr_eq(it, &sender));
            request = attempt(replay)?;
        }
    }
}

fn with_room(shared: &mut Vec<(Http2, Instant)>) -> Option<Http2> {
    shared.retain(|(sender, _)| !sender.is_closed());
    let (sender, used) =
        shared.iter_mut().find(|(sender, _)| Arc::strong_count(sender) <= STREAMS_PER_CONNECTION)?;
    *used = Instant::now();
    Some(sender.clone())
}

fn attempt(replay: &Replay) -> Result<Request<Upload>, Failed> {
    let too_large =
        || Failed::Final(anyhow!("it refused the request, whose body was too large to send again"));
    replay.attempt().ok_or_else(too_large)
}

fn failed(mut error: TrySendError<Request<Upload>>) -> Failed {
    let (is_unsent, error) = (error.take_message().is_some(), error.into_error());
    // RFC 9113, 8.7. h2 gives a GOAWAY as the error only of streams past the last one that it names.
    let is_refusal = |error: &h2::Error| {
        error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    };
    if is_unsent || net::causes(&error).filter_map(|it| it.downcast_ref()).any(is_refusal) {
        Failed::NotTaken(error.into())
    } else {
        Failed::Final(error.into())
    }
}
