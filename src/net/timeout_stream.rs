//! A client's socket, which fails when the client has gone, gone quiet or stopped reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::early_answer::Linger;
use super::peer::{Connection, Cut};
use super::read_ahead::ReadAhead;
use super::{Limits, Pipe, Transport, tls};

/// The shortest HTTP request. Until about this much has come, hyper cannot tell the protocol, and
/// has no timeout of its own running.
const MIN_REQUEST_BYTES: usize = 16;
/// The limits are held to within this, which spares each read and write a change of timer.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct TimeoutStream {
    stream: Transport,
    limits: Limits,
    connection: Arc<Connection>,
    timer: Pin<Box<Sleep>>,
    received: usize,
    has_moved: bool,
    quiet_since: Instant,
    blocked_since: Option<Instant>,
    speaks_http: Weak<()>,
    linger: Linger,
    put_back: Bytes,
    reader: Reader,
    read_ahead: Option<ReadAhead>,
}

/// What is known of whoever reads the socket through [`TimeoutStream`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    /// The reader waits for more, and so will see a hang-up.
    Waiting,
    /// The reader has not asked for more since it last got some.
    Busy,
    /// The reader was still busy at a check, so the socket is read in its place.
    Away,
}

impl TimeoutStream {
    /// The returned `Arc` is to be dropped at an upgrade, after which a client may close only its own half.
    pub fn new(stream: Transport, limits: Limits, connection: Arc<Connection>) -> (Self, Arc<()>) {
        let (timer, quiet_since) = (Box::pin(sleep(CHECK_INTERVAL)), Instant::now());
        let http = Arc::new(());
        let (speaks_http, blocked_since) = (Arc::downgrade(&http), None);
        (
            Self {
                stream,
                limits,
                connection,
                timer,
                received: 0,
                has_moved: false,
                quiet_since,
                blocked_since,
                speaks_http,
                linger: Linger::default(),
                put_back: Bytes::new(),
                reader: Reader::Waiting,
                read_ahead: None,
            },
            http,
        )
    }

    /// Makes the next read return `bytes` first.
    pub fn put_back(&mut self, bytes: Bytes) {
        self.put_back = bytes;
    }

    /// Writes what is in `pipe`, which only a connection without TLS can.
    pub fn poll_write_pipe(&mut self, context: &mut Context<'_>, pipe: &mut Pipe) -> Poll<io::Result<usize>> {
        let result = pipe.poll_drain(context, self.stream.plain().ok_or(io::ErrorKind::Unsupported)?);
        self.wrote(context, result)
    }

    /// Writes bytes that a close will follow at once. The kernel then sends both in one packet.
    pub fn poll_write_last(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        #[cfg(target_os = "linux")]
        if let Some(socket) = self.stream.plain() {
            use rustix::net::{SendFlags, send};
            let send = || Ok(send(socket, bytes, SendFlags::MORE | SendFlags::NOSIGNAL)?);
            let result = super::pipe::poll_io(context, socket, Interest::WRITABLE, send);
            return self.wrote(context, result);
        }
        Pin::new(self).poll_write(context, bytes)
    }

    /// Ends TLS, for a client that will send no more. Dropping the stream does the rest.
    pub fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.stream.is_tls() {
            return Poll::Ready(Ok(()));
        }
        let result = Pin::new(&mut self.stream).poll_shutdown(context);
        self.flushed(context, result)
    }

    /// Whether the client has hung up, even if what it sent before that is still unread.
    fn has_hung_up(&self) -> bool {
        let ready = self.stream.socket().ready(Interest::READABLE).now_or_never();
        self.speaks_http.strong_count() > 0 && matches!(ready, Some(Ok(ready)) if ready.is_read_closed())
    }

    /// Whether a hang-up lies behind what the client is still sending.
    fn reads_to_a_hang_up(&mut self, context: &mut Context<'_>) -> bool {
        let Some(capacity) = self.limits.capacity.filter(|_| self.reader == Reader::Away) else {
            return false;
        };
        let read_ahead = self.read_ahead.get_or_insert_with(|| ReadAhead::new(&capacity.read_ahead));
        self.speaks_http.strong_count() > 0 && read_ahead.poll_hang_up(&mut self.stream, context).is_ready()
    }

    /// Whether the connection has nothing to do, while a new client waits for its slot.
    fn blocks_a_new_client(&self) -> bool {
        self.connection.is_crowded() && self.blocked_since.is_none() && self.speaks_http.strong_count() > 0
    }

    /// What a read or write that cannot go on comes to.
    fn wait<T>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        while self.timer.as_mut().poll(context).is_ready() {
            let (now, is_open) = (Instant::now(), self.received >= MIN_REQUEST_BYTES);
            if std::mem::take(&mut self.has_moved) && is_open {
                self.quiet_since = now;
            }
            let quiet = match self.connection.open_requests.load(Relaxed) {
                0 if self.blocks_a_new_client() => CHECK_INTERVAL,
                _ if !is_open => self.limits.head,
                0 => self.limits.unused,
                _ if self.connection.has_no_time_limit.load(Relaxed) => Duration::MAX,
                _ => self.limits.silence,
            };
            let is_stuck = self.blocked_since.is_some_and(|since| now - since >= self.limits.stall);
            if self.has_hung_up() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            } else if is_stuck || now - self.quiet_since >= quiet {
                let _ = self.connection.cut.set(if is_stuck { Cut::Stalled } else { Cut::Idle });
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            // h2c reads on by itself, since each stream has a window.
            if self.reader == Reader::Busy && !self.connection.is_h2c.load(Relaxed) {
                self.reader = Reader::Away;
            }
            self.timer.as_mut().reset(now + CHECK_INTERVAL);
        }
        if self.reads_to_a_hang_up(context) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Poll::Pending
    }

    fn wrote(
        &mut self,
        context: &mut Context<'_>,
        result: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if result.is_pending() {
            self.blocked_since.get_or_insert_with(Instant::now);
            return self.wait(context);
        }
        (self.has_moved, self.blocked_since) = (true, None);
        result
    }

    /// TLS takes a write into its own buffer, so a client that reads nothing may show only here.
    fn flushed(&mut self, context: &mut Context<'_>, result: Poll<io::Result<()>>) -> Poll<io::Result<()>> {
        if self.stream.is_tls() {
            if result.is_pending() {
                self.blocked_since.get_or_insert_with(Instant::now);
                return self.wait(context);
            }
            self.blocked_since = None;
        }
        result
    }
}

impl AsyncRead for TimeoutStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.reader = Reader::Busy;
        if self.put_back.is_empty()
            && let Some(piece) = self.read_ahead.as_mut().and_then(ReadAhead::pop)
        {
            (self.put_back, self.has_moved) = (piece, true);
        }
        if !self.put_back.is_empty() {
            let length = self.put_back.len().min(buffer.remaining());
            // Taking all of it leaves an empty one, which holds no memory.
            buffer.put_slice(&self.put_back.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        let result = Pin::new(&mut self.stream).poll_read(context, buffer);
        if result.is_pending() {
            self.reader = Reader::Waiting;
            return self.wait(context);
        }
        if self.received == 0 && !self.stream.is_tls() && tls::is_a_record(&buffer.filled()[before..]) {
            tls::Failure::tls_to_a_plain_port().noted(tls::Side::Listener, Some(self.connection.address));
        }
        self.received = self.received.saturating_add(buffer.filled().len() - before);
        self.has_moved = true;
        result
    }
}

impl AsyncWrite for TimeoutStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.wrote(context, result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.wrote(context, result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper reads nothing while a request's body waits for a pod, but it still flushes.
        if let Poll::Ready(failed) = self.wait(context) {
            return Poll::Ready(failed);
        }
        let result = Pin::new(&mut self.stream).poll_flush(context);
        self.flushed(context, result)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, linger, speaks_http, connection, .. } = &mut *self;
        // In a tunnel this closes only our half, and what the client sends is still wanted.
        let result = match speaks_http.strong_count() {
            0 => Pin::new(stream).poll_shutdown(context),
            _ => linger.poll_close(stream, connection.is_crowded(), context),
        };
        self.flushed(context, result)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    /// The request path's limits, which are too long to wait for.
    const LIMITS: Limits = Limits {
        head: Duration::from_secs(75),
        silence: Duration::from_secs(600),
        unused: Duration::from_secs(600),
        stall: Duration::from_secs(60),
        ..Limits::CONTROL
    };

    /// Pauses time once the client has sent `opening`, and checks when `work` fails.
    async fn assert_cut_off(
        opening: &[u8],
        limit: Duration,
        work: impl AsyncFn(&mut TimeoutStream) -> io::Result<()>,
    ) {
        let listener = crate::net::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        client.write_all(opening).await.unwrap();
        let (stream, began) = (listener.accept().await.unwrap().0, Instant::now());
        let connection = Connection::new(client.local_addr().unwrap(), Default::default(), None);
        let (mut stream, _speaks_http) = TimeoutStream::new(Transport::Plain(stream), LIMITS, connection);
        stream.read_exact(&mut vec![0; opening.len()]).await.unwrap();
        tokio::time::pause();
        let error = tokio::time::timeout(2 * limit, work(&mut stream)).await.unwrap().unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert!((limit..limit + 5 * CHECK_INTERVAL).contains(&began.elapsed()), "{:?}", began.elapsed());
    }

    async fn read(stream: &mut TimeoutStream) -> io::Result<()> {
        stream.read_u8().await.map(drop)
    }

    #[tokio::test]
    async fn a_client_that_never_gets_past_its_opening_is_cut_off() {
        assert_cut_off(b"PRI *", LIMITS.head, read).await;
    }

    #[tokio::test]
    async fn a_client_that_falls_silent_is_cut_off() {
        assert_cut_off(b"GET / HTTP/1.1\r\n\r\n", LIMITS.silence, read).await;
    }

    #[tokio::test]
    async fn a_client_that_reads_nothing_is_cut_off() {
        let flood = async |stream: &mut TimeoutStream| loop {
            stream.write_all(&[0; 1 << 16]).await?;
        };
        assert_cut_off(b"GET / HTTP/1.1\r\n\r\n", LIMITS.stall, flood).await;
    }
}
