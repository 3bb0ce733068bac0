//! A client's connection before hyper has it, for a proxy that carries the simplest requests itself.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep};

use super::peer::{Connection, Peer};
use super::timeout_stream::TimeoutStream;
use super::{Pipe, Pool};

/// The room for each read of a head. What it takes of a large body has to be copied.
const READ_BYTES: usize = 4 << 10;

static BUFFERS: Pool = Pool::new(READ_BYTES);

pub struct Downstream {
    stream: TimeoutStream,
    /// What has been read, and is no request's yet.
    pub unread: Vec<u8>,
    /// The bytes of the request's body that are still to be read.
    body_left: u64,
    connection: Arc<Connection>,
    head_limit: Duration,
    /// The timer is kept, since putting a timer off costs less than setting one.
    head_is_late: Pin<Box<Sleep>>,
    drain_grace: BoxFuture<'static, ()>,
}

impl Downstream {
    /// Once `drain_grace` completes, no request is waited for that has not begun.
    pub(super) fn new(
        stream: TimeoutStream,
        connection: Arc<Connection>,
        head_limit: Duration,
        drain_grace: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let head_is_late = Box::pin(sleep(head_limit));
        Self {
            stream,
            unread: BUFFERS.take(),
            body_left: 0,
            connection,
            head_limit,
            head_is_late,
            drain_grace: drain_grace.boxed(),
        }
    }

    /// The stream for hyper, which reads `unread` first.
    pub(super) fn into_stream(mut self) -> TimeoutStream {
        self.stream.put_back(self.unread.into());
        self.stream
    }

    /// The client of a request that begins now.
    pub fn peer(&self) -> Peer {
        Peer::new(self.connection.clone())
    }

    pub fn is_to_reconnect(&self) -> bool {
        self.connection.reconnect.is_cancelled()
    }

    /// Starts the time for the next request's headers.
    pub fn request_has_ended(&mut self) {
        if let Some(deadline) = Instant::now().checked_add(self.head_limit) {
            self.head_is_late.as_mut().reset(deadline);
        }
    }

    /// Adds to `unread`, or says that the connection is at its end.
    pub async fn read_more(&mut self) -> bool {
        let has_begun = !self.unread.is_empty();
        tokio::select! {
            biased;
            is_open = read(&mut self.stream, &mut self.unread) => is_open,
            () = &mut self.head_is_late => false,
            () = &mut self.drain_grace, if !has_begun => false,
        }
    }

    /// Moves what has come of a body of `length` bytes from `unread` to `body`.
    pub fn begin_body(&mut self, length: u64, body: &mut Vec<u8>) {
        let here = length.min(self.unread.len() as u64);
        body.extend_from_slice(&self.unread[..here as usize]);
        self.unread.drain(..here as usize);
        self.body_left = length - here;
    }

    pub fn body_left(&self) -> u64 {
        self.body_left
    }

    /// Adds up to `max` bytes of the request's body to `body`. There must be some left.
    pub fn poll_read_body(
        &mut self,
        context: &mut Context<'_>,
        body: &mut Vec<u8>,
        max: usize,
    ) -> Poll<io::Result<()>> {
        // Asking for a byte past the end shows that the socket is empty, which spares a read that finds nothing.
        let max = if self.body_left > max as u64 { max } else { self.body_left as usize + 1 };
        body.reserve_exact(max);
        let length = ready!(pin!(self.stream.read_buf(&mut body.limit(max))).poll(context))? as u64;
        if length == 0 {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        } else if length > self.body_left {
            self.unread.extend(body.pop());
        }
        self.body_left = self.body_left.saturating_sub(length);
        // From now on a hang-up must wake the task, which may have asked for that before this read.
        if self.body_left == 0 && self.poll_gone(context).is_ready() {
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    /// Is ready when the client has hung up, or has been cut off.
    pub fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.body_left == 0
            && self.unread.is_empty()
            && !ready!(pin!(read(&mut self.stream, &mut self.unread)).poll(context))
        {
            return Poll::Ready(());
        }
        // More of the body or the client's next request comes first, and is not read here.
        pin!(until_cut_off(&mut self.stream)).poll(context).map(drop)
    }

    /// Writes all of `bytes`, leaving there what is still to go.
    pub fn poll_write(&mut self, context: &mut Context<'_>, bytes: &mut &[u8]) -> Poll<io::Result<()>> {
        // `write_all_buf` would call `writev`, which costs more than `send`.
        while !bytes.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, bytes))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => *bytes = &bytes[length..],
            }
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    pub fn is_tls(&self) -> bool {
        self.connection.is_tls.load(Relaxed)
    }

    /// Empties `pipe` into a connection without TLS.
    pub fn poll_write_pipe(&mut self, context: &mut Context<'_>, pipe: &mut Pipe) -> Poll<io::Result<()>> {
        while !pipe.is_empty() {
            ready!(self.stream.poll_write_pipe(context, pipe))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Writes the end of the last answer, to a client that will send no more. This must then be dropped.
    pub async fn finish(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|context| self.stream.poll_write_last(context, bytes)).await?..];
        }
        BUFFERS.give(std::mem::take(&mut self.unread));
        poll_fn(|context| self.stream.poll_finish(context)).await
    }

    /// Whether the client has sent anything, or has yet to, that no request has taken.
    pub fn has_more(&self) -> bool {
        self.body_left > 0 || !self.unread.is_empty()
    }

    /// Closes, and gives a client that is still sending time to see its answer.
    pub fn poll_close(&mut self, context: &mut Context<'_>) -> Poll<()> {
        // A shutdown fails only if the client has gone.
        Pin::new(&mut self.stream).poll_shutdown(context).map(drop)
    }
}

async fn read(stream: &mut TimeoutStream, unread: &mut Vec<u8>) -> bool {
    unread.reserve(READ_BYTES);
    stream.read_buf(unread).await.is_ok_and(|length| length > 0)
}

/// Holds a client to its listener's limits without reading from it, which a flush does.
pub async fn until_cut_off(client: &mut (impl AsyncWrite + Unpin)) -> io::Error {
    poll_fn(|context| match Pin::new(&mut *client).poll_flush(context) {
        Poll::Ready(Err(error)) => Poll::Ready(error),
        _ => Poll::Pending,
    })
    .await
}
