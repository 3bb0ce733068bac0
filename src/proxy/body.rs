//! A response's body, which holds its request's permit until it has really ended.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::{Frame, Incoming, SizeHint};

use super::passage::Passage;
use super::request_metrics::RequestOutcome;
use super::upstream::Connection;

/// Marks a response of the proxy's own, so that it can be told from the app's.
const REASON: HeaderName = HeaderName::from_static("burstscale-reason");

pub type Body = Either<Relayed, Full<Bytes>>;

pub fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Either::Right(Full::new(text.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

pub fn refusal(status: StatusCode, reason: &'static str, why: impl std::fmt::Display) -> Response<Body> {
    let mut response = text(status, format!("{why}\n"));
    response.headers_mut().insert(REASON, HeaderValue::from_static(reason));
    response
}

pub struct Relayed {
    pub body: Incoming,
    pub connection: Option<Connection>,
    pub passage: Passage,
}

impl Drop for Relayed {
    /// Keeps the connection before the permit is released, so that the next request finds it. A connection whose body
    /// was cut short closes itself, and is never taken.
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.passage.upstream().keep(connection);
        }
    }
}

impl hyper::body::Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        self.passage
            .in_flight
            .peer
            .stream
            .iter()
            .for_each(|stream| stream.response_was_polled(frame.is_ready()));
        if matches!(frame, Poll::Ready(Some(Ok(_)))) {
            self.passage.progressed();
        }
        // If this is dropped while more is to come, the client has left.
        let has_more = match &frame {
            Poll::Ready(Some(Ok(frame))) => frame.is_data() && self.body.size_hint().exact() != Some(0),
            Poll::Ready(_) => false,
            Poll::Pending => true,
        };
        let has_more = has_more && !self.body.is_end_stream();
        self.passage.set_outcome(if has_more {
            RequestOutcome::Abandoned
        } else {
            RequestOutcome::Forwarded
        });
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
