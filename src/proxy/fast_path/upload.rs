//! A request's bytes on their way to a pod. The body is passed on as it comes, and kept while it may be needed again.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Request;
use tokio::io::AsyncWrite;

use super::{USUAL_HEAD_BYTES, release, request};
use crate::net::{Downstream, Pool};
use crate::proxy::upstream::Socket;

/// The least room for a body, which makes for few system calls.
const MIN_ROOM: usize = 64 << 10;

/// The last read of a body asks for one byte more.
static BODIES: Pool = Pool::new(MIN_ROOM + 1);

#[derive(Default)]
pub struct Upload {
    head: Vec<u8>,
    /// All of the body that has been read or, once `is_partial`, the latest piece.
    body: Vec<u8>,
    /// The most bytes in `body`.
    room: usize,
    /// How many bytes of `head` and then `body` this try has written.
    written: usize,
    is_partial: bool,
    is_sent: bool,
    /// Whether the client broke the body off.
    pub has_failed: bool,
}

impl Upload {
    /// Takes what has come with the head. No more is read until there is a pod for it.
    pub fn begin(&mut self, client: &mut Downstream, body_length: u64) {
        client.begin_body(body_length, &mut self.body);
        (self.is_partial, self.has_failed) = (false, false);
    }

    /// Keeps the body for as long as it has no more than this many bytes.
    pub fn keep_up_to(&mut self, room: usize) {
        self.room = room.max(MIN_ROOM);
    }

    pub fn begin_try(&mut self, head: &Request<()>) {
        self.head.clear();
        self.head.reserve(USUAL_HEAD_BYTES);
        request::encode(head, &mut self.head);
        (self.written, self.is_sent) = (0, false);
    }

    pub fn is_repeatable(&self) -> bool {
        !self.is_partial && !self.has_failed
    }

    pub fn is_sent(&self) -> bool {
        self.is_sent
    }

    /// Is ready when the pod has been sent all of the request.
    pub fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        client: &mut Downstream,
        pod: &mut Socket,
    ) -> Poll<io::Result<()>> {
        if client.body_left() > 0 && !self.is_sent && self.body.capacity() <= MIN_ROOM {
            let begun = std::mem::replace(&mut self.body, BODIES.take());
            self.body.extend_from_slice(&begun);
        }
        while !self.is_sent {
            // Reading first lets the head and the body go in one write.
            let room = self.room.saturating_sub(self.body.len());
            let read = (client.body_left() > 0 && room > 0)
                .then(|| client.poll_read_body(context, &mut self.body, room));
            if let Some(Poll::Ready(Err(error))) = read {
                self.has_failed = true;
                return Poll::Ready(Err(error));
            }
            ready!(self.poll_write(context, pod))?;
            if client.body_left() == 0 {
                self.is_sent = true;
                if self.is_partial {
                    self.release_the_body();
                }
            } else if matches!(read, Some(Poll::Pending)) {
                return Poll::Pending;
            } else if self.body.len() >= self.room {
                self.body.clear();
                (self.written, self.is_partial) = (self.head.len(), true);
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, context: &mut Context<'_>, pod: &mut Socket) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(&mut pod.stream);
        loop {
            let head = self.head.get(self.written..).unwrap_or_default();
            let body = &self.body[self.written.saturating_sub(self.head.len())..];
            let write = match (head, body) {
                ([], []) => return stream.poll_flush(context),
                (only, []) | ([], only) => stream.as_mut().poll_write(context, only),
                _ => stream.as_mut().poll_write_vectored(context, &[head, body].map(IoSlice::new)),
            };
            match ready!(write)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.written += length,
            }
        }
    }

    /// Frees what a large request has taken. A response may go on for hours.
    pub fn release(&mut self) {
        release(&mut self.head);
        self.release_the_body();
    }

    fn release_the_body(&mut self) {
        if self.body.capacity() > MIN_ROOM {
            BODIES.give(std::mem::take(&mut self.body));
        }
        release(&mut self.body);
    }
}
