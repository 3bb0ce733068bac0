//! One request to a Service. It is tried again only when it is certain that nobody has taken it.

use std::{
    cell::RefCell,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{
    ledger::{Ending, Request, Sent},
    payload::{Body, Flaw, PLAN, Plan},
    process::{Launcher, REQUEST_PORT},
    service::Services,
    workloads::NAMESPACE,
};

/// This limit is above the proxies' timeout and the longest stream together.
const MAX_REQUEST: Duration = Duration::from_secs(90);
const RETRY: Duration = Duration::from_millis(100);
/// From the start of the request before. A proxy that drains closes only connections whose last request
/// began before its delay did, so no request crosses that closing, which HTTP/1 could not recover from.
const REUSE_WITHIN: Duration = Duration::from_secs(5);

/// The far end of a connection.
#[derive(Clone, Copy)]
pub struct Server {
    ip: Ipv4Addr,
    is_tls: bool,
}

type Outgoing = http::Request<Body>;
/// Several clients share one, and keep it until they are asked to reconnect.
pub type SharedH2c = RefCell<Option<(Server, http2::SendRequest<Body>)>>;

enum Sender {
    Http1(http1::SendRequest<Body>),
    H2c(http2::SendRequest<Body>),
}

pub struct Order {
    pub plan: Plan,
    pub is_h2c: bool,
    /// If it needs a new connection.
    pub connects_with_tls: bool,
    pub reconnects: bool,
    /// When the client gives up, if it is one that does.
    pub patience: Option<Duration>,
}

pub struct Client<'a> {
    pub workload: &'static str,
    pub services: &'a Services,
    pub launcher: &'a Launcher<'a>,
    pub h2c: &'a SharedH2c,
    /// With the start of its last request.
    pub http1: Option<(Server, http1::SendRequest<Body>, Instant)>,
}

impl Client<'_> {
    pub async fn request(&mut self, order: &Order) {
        let (Plan { id, upload, work, answer }, began) = (order.plan, self.launcher.journal.now());
        let protocol = if order.is_h2c { "HTTP/2" } else { "HTTP/1.1" };
        let mut record = Request {
            id,
            workload: self.workload,
            kind: format!(
                "{protocol}, {} bytes in {}, {work:?} of work, {} bytes in {} back",
                upload.bytes, upload.pieces, answer.bytes, answer.pieces
            ),
            began,
            refusals: Vec::new(),
            sent: None,
            overflows_to: Vec::new(),
            ending: Ending::Abandoned,
            ended: began,
        };
        match timeout(order.patience.unwrap_or(MAX_REQUEST), self.exchange(order, &mut record)).await {
            Ok(ending) => record.ending = ending,
            Err(_) if order.patience.is_some() => {}
            Err(_) => record.ending = Ending::Wrong(format!("no end within {MAX_REQUEST:?}")),
        }
        record.ended = self.launcher.journal.now();
        if let Some(sent) = record.sent {
            record.overflows_to = self.launcher.overflow.activators_of(sent.to, sent.at);
        }
        self.launcher.journal.requests.borrow_mut().push(record);
    }

    async fn exchange(&mut self, order: &Order, record: &mut Request) -> Ending {
        loop {
            let (to, mut sender) = match self.kept(order) {
                Some(kept) => kept,
                None => {
                    let Some(ip) = fastrand::choice(self.services.endpoints(self.workload)) else {
                        return Ending::Wrong("the Service has no endpoint".to_owned());
                    };
                    let to = Server { ip, is_tls: order.connects_with_tls };
                    let Ok(sender) = self.connect(to, order.is_h2c).await else {
                        record.refusals.push((ip, self.launcher.journal.now()));
                        sleep(RETRY).await;
                        continue;
                    };
                    if let Sender::H2c(sender) = &sender {
                        self.h2c.replace(Some((to, sender.clone())));
                    }
                    (to, sender)
                }
            };
            let (request, began) = (self.outgoing(order, to), Instant::now());
            record.sent = Some(Sent { to: to.ip, is_tls: to.is_tls, at: self.launcher.journal.now() });
            let sent = match &mut sender {
                Sender::Http1(sender) => sender.try_send_request(request).await,
                Sender::H2c(sender) => sender.try_send_request(request).await,
            };
            match sent.map_err(unless_untaken) {
                Ok(response) => {
                    let ending = read(order, response).await;
                    if let (Sender::Http1(sender), Ending::Whole) = (sender, &ending) {
                        self.http1 = Some((to, sender, began));
                    }
                    return ending;
                }
                Err(Some(error)) => return Ending::Cut(format!("before the answer: {error:#}")),
                Err(None) => {
                    record.sent = None;
                    self.h2c.borrow_mut().take_if(|(kept, _)| order.is_h2c && kept.ip == to.ip);
                    sleep(RETRY).await;
                }
            }
        }
    }

    fn kept(&mut self, order: &Order) -> Option<(Server, Sender)> {
        if order.is_h2c {
            let (to, sender) = self.h2c.borrow().clone()?;
            (!order.reconnects && !sender.is_closed()).then_some((to, Sender::H2c(sender)))
        } else {
            let (to, sender, used) = self.http1.take()?;
            let is_fit = !order.reconnects && sender.is_ready() && used.elapsed() < REUSE_WITHIN;
            is_fit.then_some((to, Sender::Http1(sender)))
        }
    }

    fn outgoing(&self, Order { plan, is_h2c, .. }: &Order, to: Server) -> Outgoing {
        let scheme = if to.is_tls { "https" } else { "http" };
        let (host, path) = (format!("{}.{NAMESPACE}", self.workload), format!("/{}", plan.id));
        let request = http::Request::builder().method(if plan.upload.bytes == 0 { "GET" } else { "POST" });
        let request = match is_h2c {
            true => request.uri(format!("{scheme}://{host}{path}")).header("te", "trailers"),
            false => request.uri(path).header("host", host),
        };
        let request = request.header(PLAN, serde_json::to_string(plan).unwrap());
        request.body(plan.upload.body(plan.id, *is_h2c)).unwrap()
    }

    async fn connect(&self, to: Server, is_h2c: bool) -> anyhow::Result<Sender> {
        let stream = TcpStream::connect((to.ip, REQUEST_PORT)).await?;
        stream.set_nodelay(true)?;
        if !to.is_tls {
            return handshake(stream, is_h2c).await;
        }
        let name = format!("{}.{NAMESPACE}.svc", self.workload);
        handshake(self.launcher.tls.handshake(stream, name, is_h2c).await?, is_h2c).await
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    is_h2c: bool,
) -> anyhow::Result<Sender> {
    if is_h2c {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Sender::H2c(sender))
    } else {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Sender::Http1(sender))
    }
}

/// A request is untaken if it never left, or if the server says so in one of the ways of RFC 9113, 8.7.
fn unless_untaken(mut error: TrySendError<Outgoing>) -> Option<anyhow::Error> {
    let (never_left, error) = (error.take_message().is_some(), anyhow::Error::new(error.into_error()));
    let mut of_h2c = error.chain().filter_map(|cause| cause.downcast_ref::<h2::Error>());
    let is_refused = of_h2c.any(|error| {
        error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    });
    (!never_left && !is_refused).then_some(error)
}

async fn read(order: &Order, response: Response<Incoming>) -> Ending {
    let (head, body) = response.into_parts();
    if head.status != StatusCode::OK {
        let text = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
        let answer = format!("{}: {}", head.status, String::from_utf8_lossy(&text).trim());
        let is_upstream_error =
            head.headers.get("burstscale-reason").is_some_and(|it| it == "upstream_error");
        return if is_upstream_error { Ending::UpstreamError(answer) } else { Ending::Wrong(answer) };
    }
    match order.plan.answer.check(order.plan.id, order.is_h2c, body).await {
        Ok(()) => Ending::Whole,
        Err(Flaw::Cut(error)) => Ending::Cut(format!("{error:#}")),
        Err(Flaw::Wrong(how)) => Ending::Wrong(format!("the answer: {how}")),
    }
}
