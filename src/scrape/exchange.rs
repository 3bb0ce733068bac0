//! One scrape's request and response, on a plain socket or in TLS.
//!
//! A queue-proxy's response comes in one piece and says how long it is. Reading that needs only hyper's header
//! parser, which takes a third off a scrape's CPU. A metrics response streams through a buffer on the stack, where
//! hyper would grow one for each scrape. Every other response is handed to hyper itself.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Request;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use url::Position;

use super::body::{Body, whole};
use super::response::{self, ScrapeError, ScrapeRequest};
use crate::autoscaler::sample::{Failure, PodLoad, Reason};
use crate::net::errors::failure;
use crate::net::{MAX_HEADER, client, socket, tls};
use crate::prometheus::parser::FilteringParser;
use crate::protocol::stats;
use crate::revision::{Endpoint, Mesh};

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket for S {}

pub enum Answer<S> {
    /// The scrape's result, with the socket if that can take another request.
    Read(Result<PodLoad, ScrapeError>, Option<S>),
    /// Not one byte came.
    Unanswered(Failure),
}

pub enum FirstRead {
    Whole(Result<PodLoad, Failure>),
    Other(Vec<u8>),
}

impl FirstRead {
    pub fn of(bytes: &[u8], wanted: &ScrapeRequest<'_>) -> io::Result<Self> {
        match (bytes, wanted.is_stats().then(|| whole(bytes)).flatten()) {
            ([], _) => Err(io::Error::other("connection closed before an answer")),
            (_, Some((content_type, body))) => {
                Ok(Self::Whole(response::stats(content_type, body, wanted.spec)))
            }
            (alert, _) if tls::is_a_record(alert) => Err(tls::Failure::plain_to_a_tls_port().into()),
            (beginning, None) => Ok(Self::Other(beginning.to_vec())),
        }
    }
}

/// Scrapes on the `kept` connection, or else on a new one, and leaves it in `kept` if it can be used again.
pub async fn scrape<S: Socket, F: Future<Output = Result<S, Failure>>>(
    kept: &mut Option<S>,
    connect: impl Fn() -> F,
    endpoint: &Endpoint,
    wanted: &ScrapeRequest<'_>,
) -> Result<PodLoad, ScrapeError> {
    loop {
        let (socket, was_kept) = match kept.take() {
            Some(socket) => (socket, true),
            None => (connect().await?, false),
        };
        match exchange(socket, request(endpoint, wanted), wanted).await {
            Answer::Read(load, socket) => {
                *kept = socket;
                return load;
            }
            // The pod may have closed an idle connection, which says nothing about the pod.
            Answer::Unanswered(_) if was_kept => {}
            Answer::Unanswered(failure) => return Err(failure.into()),
        }
    }
}

/// `unsent` is the request, or what is left of it.
pub async fn exchange<S: Socket>(mut socket: S, unsent: Vec<u8>, wanted: &ScrapeRequest<'_>) -> Answer<S> {
    let first = async {
        socket.write_all(&unsent).await?;
        // Freed while it is still in the CPU's cache.
        drop(unsent);
        socket.flush().await?;
        poll_fn(|context| first_read(&mut socket, context, wanted)).await
    };
    match first.await {
        Ok(FirstRead::Whole(load)) => Answer::Read(load.map_err(ScrapeError::from), Some(socket)),
        // Boxed, so that the usual case does not carry this one's size.
        Ok(FirstRead::Other(beginning)) => Box::pin(read_on(socket, beginning, wanted)).await,
        Err(error) => Answer::Unanswered(failure(&error)),
    }
}

/// No parsed URL, Service's name or header value has a character that could end a line.
pub fn request(endpoint: &Endpoint, wanted: &ScrapeRequest<'_>) -> Vec<u8> {
    let url = endpoint.url();
    let (path, host) =
        (&url[Position::BeforePath..Position::AfterQuery], &url[Position::BeforeHost..Position::AfterPort]);
    let (host, direct) = match &wanted.spec.mesh {
        Some(Mesh::PodAddressability(service)) if !endpoint.is_https() => {
            (&**service, "\r\nKnative-Direct-Lb: true")
        }
        _ => (host, ""),
    };
    let (authorization, token) = match wanted.authorization.and_then(|it| it.to_str().ok()) {
        Some(token) => ("\r\nAuthorization: ", token),
        None => ("", ""),
    };
    let mut digits = itoa::Buffer::new();
    let max_wait =
        wanted.max_wait_microseconds().map(|it| ["\r\n", stats::MAX_WAIT, ": ", digits.format(it)]);
    let [line_end, max_wait_name, colon, max_wait] = max_wait.unwrap_or_default();
    let (accept, agent) = (wanted.accept(), client::USER_AGENT);
    [
        "GET ",
        path,
        " HTTP/1.1\r\nHost: ",
        host,
        direct,
        authorization,
        token,
        line_end,
        max_wait_name,
        colon,
        max_wait,
        "\r\nAccept: ",
        accept,
        "\r\nUser-Agent: ",
        agent,
        "\r\n\r\n",
    ]
    .concat()
    .into()
}

fn first_read(
    socket: &mut impl Socket,
    context: &mut Context<'_>,
    wanted: &ScrapeRequest<'_>,
) -> Poll<io::Result<FirstRead>> {
    let mut space = [std::mem::MaybeUninit::uninit(); 4096];
    let mut bytes = ReadBuf::uninit(&mut space);
    ready!(Pin::new(socket).poll_read(context, &mut bytes))?;
    Poll::Ready(FirstRead::of(bytes.filled(), wanted))
}

/// Reads an answer whose `beginning` was not a queue-proxy's whole one.
pub async fn read_on<S: Socket>(mut socket: S, beginning: Vec<u8>, wanted: &ScrapeRequest<'_>) -> Answer<S> {
    let Some((mut parser, (mut body, rest))) =
        wanted.parser().zip(Body::after_head(&beginning, wanted.max_body_bytes()))
    else {
        return Box::pin(hand_over(socket, beginning, wanted)).await;
    };
    let mut surplus = body.push(rest, |data| parser.push(data));
    while surplus.is_ok() && !body.is_complete() {
        surplus = poll_fn(|context| read_more(&mut socket, context, &mut body, &mut parser)).await;
    }
    let socket = (surplus == Ok(0)).then_some(socket);
    Answer::Read(surplus.and_then(|_| wanted.load(parser)).map_err(ScrapeError::from), socket)
}

/// Says how many bytes came after the body's end.
fn read_more(
    socket: &mut impl Socket,
    context: &mut Context<'_>,
    body: &mut Body,
    parser: &mut FilteringParser<'_>,
) -> Poll<Result<usize, Failure>> {
    let mut space = [std::mem::MaybeUninit::uninit(); 64 << 10];
    let mut bytes = ReadBuf::uninit(&mut space);
    Poll::Ready(match ready!(Pin::new(socket).poll_read(context, &mut bytes)) {
        Err(error) => Err(failure(&error)),
        Ok(()) if bytes.filled().is_empty() => {
            Err(Failure::new(Reason::Reset, "connection closed before the end of the body"))
        }
        Ok(()) => body.push(bytes.filled(), |data| parser.push(data)),
    })
}

async fn hand_over<S: Socket>(socket: S, beginning: Vec<u8>, wanted: &ScrapeRequest<'_>) -> Answer<S> {
    let allowance = 2 * (wanted.max_body_bytes() + MAX_HEADER as u64);
    let io = SentRequest { socket, beginning: io::Cursor::new(beginning), has_written: false, allowance };
    match socket::exchange(io, Request::default(), async |response| response::read(response, wanted).await)
        .await
    {
        Ok((load, io)) => {
            let is_used_up =
                |io: &SentRequest<S>| io.beginning.position() == io.beginning.get_ref().len() as u64;
            Answer::Read(load, io.filter(is_used_up).map(|io| io.socket))
        }
        Err(error) => Answer::Read(Err(failure(&error).into()), None),
    }
}

/// A socket whose request has been sent and whose answer has begun, as if neither had happened yet.
struct SentRequest<S> {
    socket: S,
    beginning: io::Cursor<Vec<u8>>,
    has_written: bool,
    /// Bytes that may still be read. hyper would skip 1xx answers without end.
    allowance: u64,
}

impl<S: Socket> AsyncRead for SentRequest<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.has_written {
            // hyper takes an answer before its request for a fault. The write wakes it.
            Poll::Pending
        } else if self.beginning.position() < self.beginning.get_ref().len() as u64 {
            Pin::new(&mut self.beginning).poll_read(context, buffer)
        } else if self.allowance == 0 {
            Poll::Ready(Err(io::Error::new(io::ErrorKind::FileTooLarge, "the answer does not end")))
        } else {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
            self.allowance = self.allowance.saturating_sub((buffer.filled().len() - before) as u64);
            Poll::Ready(Ok(()))
        }
    }
}

impl<S: Socket> AsyncWrite for SentRequest<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.has_written = true;
        context.waker().wake_by_ref();
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
