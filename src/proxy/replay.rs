//! A request that can be sent again for as long as no app has taken it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;

use super::dispatch::Outgoing;
use super::headers::{NOT_TAKEN, find};
use super::upstream::{Connection, Failed, Upstream};
use crate::net::Stream;

/// The most bytes of a request's body that are kept until its response begins.
pub const MAX_KEPT: usize = 256 << 10;
/// A piece pins the buffer that it was read into, so even a tiny one is charged this much.
const MIN_PIECE: usize = 1 << 10;

pub struct Replay {
    head: Request<()>,
    /// `None` for a request without a body.
    source: Option<Arc<Mutex<Source>>>,
}

struct Source {
    body: Incoming,
    stream: Option<Arc<Stream>>,
    /// All that has been read of `body`, or `None` once that cannot be sent again.
    kept: Option<VecDeque<Frame<Bytes>>>,
    /// How many more bytes `kept` may hold.
    room: usize,
    has_failed: bool,
    /// Only the latest attempt may read.
    attempt: u64,
    reader: Option<Waker>,
}

impl Replay {
    pub fn new(head: Request<()>, body: Incoming, room: usize, stream: Option<Arc<Stream>>) -> Self {
        let source = (!body.is_end_stream()).then(|| {
            let kept = Some(VecDeque::new());
            Arc::new(Mutex::new(Source {
                body,
                stream,
                kept,
                room,
                has_failed: false,
                attempt: 0,
                reader: None,
            }))
        });
        Self { head, source }
    }

    /// The whole request, unless too much of it has gone. An earlier attempt's body now fails.
    pub fn attempt(&self) -> Option<Request<Upload>> {
        let mut upload = Upload { again: VecDeque::new(), source: self.source.clone(), attempt: 0 };
        if let Some(source) = &self.source {
            let mut source = source.lock();
            upload.again = source.kept.as_ref()?.iter().filter_map(copy).collect();
            source.attempt += 1;
            upload.attempt = source.attempt;
            source.reader.take().into_iter().for_each(Waker::wake);
        }
        Some(self.head.clone().map(|()| upload))
    }
}

impl Outgoing for Replay {
    type Response = (Response<Incoming>, Connection);

    fn send(
        &mut self,
        to: &Arc<Upstream>,
        connect_timeout: Duration,
    ) -> impl Future<Output = Result<Self::Response, Failed>> {
        to.send(self, connect_timeout)
    }

    fn status((response, _): &Self::Response) -> (StatusCode, bool) {
        (response.status(), find(response.headers(), &NOT_TAKEN).is_some())
    }

    fn head(&mut self) -> &mut Request<()> {
        &mut self.head
    }

    fn is_repeatable(&self) -> bool {
        self.source.as_ref().is_none_or(|source| source.lock().kept.is_some())
    }

    fn has_failed(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.lock().has_failed)
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.source.iter().for_each(|source| source.lock().kept = None);
    }
}

fn copy(frame: &Frame<Bytes>) -> Option<Frame<Bytes>> {
    frame.data_ref().cloned().map(Frame::data).or_else(|| frame.trailers_ref().cloned().map(Frame::trailers))
}

impl Source {
    fn keep(&mut self, frame: &Frame<Bytes>) {
        let size = frame.data_ref().map_or(0, Bytes::len).max(MIN_PIECE);
        match (self.room.checked_sub(size), &mut self.kept) {
            (Some(room), Some(kept)) => {
                self.room = room;
                kept.extend(copy(frame));
            }
            _ => self.kept = None,
        }
    }
}

/// The body of one attempt.
pub struct Upload {
    /// What earlier attempts had read.
    again: VecDeque<Frame<Bytes>>,
    source: Option<Arc<Mutex<Source>>>,
    attempt: u64,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if let Some(frame) = self.again.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        let Some(mut source) = self.source.as_ref().map(|it| it.lock()) else { return Poll::Ready(None) };
        if source.attempt != self.attempt {
            return Poll::Ready(Some(Err("the request has gone to another pod".into())));
        }
        source.reader = Some(context.waker().clone());
        let frame = ready!(Pin::new(&mut source.body).poll_frame(context));
        source.stream.iter().for_each(|stream| stream.moved());
        match &frame {
            Some(Ok(frame)) => source.keep(frame),
            Some(Err(_)) => (source.kept, source.has_failed) = (None, true),
            None => {}
        }
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }

    fn is_end_stream(&self) -> bool {
        let has_ended = |source: &Source| source.attempt == self.attempt && source.body.is_end_stream();
        self.again.is_empty() && self.source.as_ref().is_none_or(|source| has_ended(&source.lock()))
    }

    fn size_hint(&self) -> SizeHint {
        let again: usize = self.again.iter().filter_map(Frame::data_ref).map(Bytes::len).sum();
        let unread = self.source.as_ref().map_or(Some(0), |source| source.lock().body.size_hint().exact());
        unread.map(|unread| SizeHint::with_exact(unread.saturating_add(again as u64))).unwrap_or_default()
    }
}
