//! A connection to a pod that costs no task, for the fast path.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use crate::net::{MAX_HEADER, ReadToTheEnd};

const INITIAL_BUFFER_BYTES: usize = 8 << 10;

pub struct Socket {
    pub stream: ReadToTheEnd,
    pub unread: Vec<u8>,
}

impl Socket {
    pub(super) fn new(stream: ReadToTheEnd) -> Self {
        Self { stream, unread: Vec::with_capacity(INITIAL_BUFFER_BYTES) }
    }

    /// Whether the pod has neither closed the connection nor sent anything unasked, as far as the runtime has heard.
    pub(super) fn is_quiet(&mut self) -> bool {
        // A task that has used up its turn would be told to wait, whatever there is to read.
        tokio::task::unconstrained(poll_fn(|context| self.poll_read(context))).now_or_never().is_none()
    }

    /// Returns 0 at the end of the stream. The buffer doubles each time that it is filled, up to what headers may take.
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.unread.len() >= MAX_HEADER {
            return Poll::Ready(Err(io::Error::other("the response's headers are too large")));
        }
        let length = ready!(pin!(self.stream.read_buf(&mut self.unread)).poll(context))?;
        if (self.unread.capacity()..MAX_HEADER).contains(&self.unread.len()) {
            self.unread.reserve_exact(self.unread.len());
        }
        Poll::Ready(Ok(length))
    }
}
