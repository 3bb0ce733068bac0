//! HTTP/1.1 requests that come whole and ask for nothing special, carried without hyper.
//!
//! One task reads the request, writes it to the pod and relays the answer. That spares hyper's server,
//! its client, and the channels between them, which cost more than all of nginx. The rules are the gate's all
//! the same. At the first request of another kind, hyper gets the connection with that request unread.
//!
//! A request takes this path if its body, of up to about 16 KiB, arrives with its headers, and it has none of
//! `Transfer-Encoding`, `Expect`, `Upgrade` and `TE`. A local ingress does not use it.

pub mod request;
pub mod response;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio_util::sync::CancellationToken;

use super::OnDisconnect;
use super::body::Body;
use super::dispatch::{Answered, Outgoing};
use super::gate::{Admission, Gate};
use super::headers::RECEIPT;
use super::request_metrics::RequestOutcome;
use super::upstream::{Connection, Failed, Http1, Socket, Upstream};
use crate::net::{Downstream, MAX_HEADER};
use request::Parsed;
use response::Head;

/// The most headers in a request or a response, as in hyper.
pub const MAX_HEADERS: usize = 100;
/// What a connection's buffer may keep between requests.
const MAX_IDLE_BUFFER_BYTES: usize = 4 << 10;

/// Gives the connection back if it has come to a request that is for hyper.
pub async fn serve(
    gate: Arc<Gate>,
    admission: Arc<impl Admission>,
    mut client: Downstream,
) -> Option<Downstream> {
    let mut exchange = Exchange::default();
    loop {
        let mut seen = 0;
        let is_last = loop {
            // RFC 9112 allows empty lines before a request.
            let empty = client.unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            client.unread.drain(..empty);
            // Only the end of a line can complete the headers, so a trickle is not parsed at every byte.
            if seen == 0 || client.unread.len() >= MAX_HEADER || client.unread[seen..].contains(&b'\n') {
                match request::parse(&client.unread, &mut exchange.request) {
                    Parsed::Whole { length, is_last } => {
                        client.unread.drain(..length);
                        break is_last;
                    }
                    Parsed::Partial => {}
                    Parsed::Other => return Some(client),
                }
            }
            seen = client.unread.len();
            if !client.read_more().await {
                Box::pin(client.close()).await;
                return None;
            }
        };
        if exchange.carry(&gate, &*admission, &mut client, is_last).await.ok()? == Next::Close {
            Box::pin(client.close()).await;
            return None;
        }
        client.request_has_ended();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Request,
    Close,
}

/// Room that one connection's requests use in turn.
#[derive(Default)]
struct Exchange {
    request: Request<bytes::Bytes>,
    to_pod: Vec<u8>,
    to_client: Vec<u8>,
}

/// The answer is incomplete, and the client must see that by the end of its connection.
struct Broken;

impl Exchange {
    async fn carry(
        &mut self,
        gate: &Gate,
        admission: &impl Admission,
        client: &mut Downstream,
        is_last: bool,
    ) -> Result<Next, Broken> {
        let next = match self.send(gate, admission, client).await? {
            Ok(answered) => self.relay(answered, client, is_last).await?,
            Err(ours) => {
                let (head, body) = ours.into_parts();
                let body = Box::pin(body.collect()).await.map_err(|_| Broken)?.to_bytes();
                response::of_our_own(&head, body.len(), &mut self.to_client);
                let next = self.end_the_head(client, is_last);
                if self.request.method() != Method::HEAD {
                    self.to_client.extend_from_slice(&body);
                }
                next
            }
        };
        client.write(&self.to_client).await.map_err(|_| Broken)?;
        for buffer in [&mut self.to_client, &mut self.to_pod] {
            buffer.clear();
            buffer.shrink_to(MAX_IDLE_BUFFER_BYTES);
        }
        Ok(next)
    }

    /// Gives the pod's answer, with its head in `to_client`, or else an answer of our own.
    async fn send(
        &mut self,
        gate: &Gate,
        admission: &impl Admission,
        client: &mut Downstream,
    ) -> Result<Result<Answered<ResponseStart>, Box<Response<Body>>>, Broken> {
        let admitted = admission.admit(&mut self.request, client.peer()).await;
        let forwarded = admitted
            .and_then(|mut dispatch| Ok((gate.forward(&mut self.request, &mut dispatch, None)?, dispatch)));
        let (sender, dispatch) = match forwarded {
            Ok(forwarded) => forwarded,
            Err(refusal) => return Ok(Err(refusal)),
        };
        request::encode(&self.request, &mut self.to_pod);
        // The request's parts would keep the bytes that they are slices of.
        self.request.headers_mut().clear();
        (*self.request.uri_mut(), *self.request.body_mut()) = Default::default();
        let is_head = self.request.method() == Method::HEAD;
        let whole = Whole { bytes: &mut self.to_pod, is_head, to_client: &mut self.to_client };
        let gone = (gate.on_disconnect == OnDisconnect::Wait).then(CancellationToken::new);
        let mut sent = pin!(dispatch.send(whole, gate.role, gate.timeouts.response, gone.as_ref()));
        let mut has_begun = false;
        tokio::select! {
            // A proxy that has fallen behind must not send what its client has given up, and may have sent anew.
            biased;
            () = client.gone() => {}
            sent = async { has_begun = true; sent.as_mut().await } => {
                return Ok(sent.map_err(|unanswered| gate.refusal(unanswered, sender).into()));
            }
        }
        if has_begun && let Some(gone) = &gone {
            gone.cancel();
            let _ = tokio::join!(sent, Box::pin(client.close()));
        }
        Err(Broken)
    }

    /// Leaves the last piece in `to_client`, so that the permit is free by the time that the client has it.
    async fn relay(
        &mut self,
        answered: Answered<ResponseStart>,
        client: &mut Downstream,
        is_last: bool,
    ) -> Result<Next, Broken> {
        let Answered { response: ResponseStart { mut socket, mut head }, permit, mut in_flight } = answered;
        in_flight.answered(head.status);
        if let Some(receipt) = in_flight.exchange_receipts(head.receipt.take()) {
            request::write_header(RECEIPT.as_str(), receipt.as_bytes(), &mut self.to_client);
        }
        let next = self.end_the_head(client, is_last);
        loop {
            let Ok(used) = head.framing.relay(&socket.unread, &mut self.to_client) else {
                // With no answer at all, the client might take the request for unsent.
                let _ = client.write(&self.to_client).await;
                return Err(Broken);
            };
            socket.unread.drain(..used);
            if head.framing.has_ended() {
                if head.is_reusable && socket.unread.is_empty() {
                    permit.upstream().keep(Connection::Own(Http1::Bare(socket)));
                }
                return Ok(next);
            }
            if client.write(&self.to_client).await.is_err() {
                break;
            }
            self.to_client.clear();
            let length = tokio::select! {
                biased;
                read = socket.read() => read.map_err(|_| Broken)?,
                () = client.gone() => break,
            };
            if length == 0 {
                return head.framing.close(&mut self.to_client).map(|()| next).map_err(|_| Broken);
            }
            in_flight.progressed();
        }
        in_flight.outcome = RequestOutcome::Abandoned;
        Err(Broken)
    }

    fn end_the_head(&mut self, client: &Downstream, is_last: bool) -> Next {
        let is_last = is_last || client.is_to_reconnect();
        self.to_client.extend_from_slice(if is_last { b"connection: close\r\n\r\n" } else { b"\r\n" });
        if is_last { Next::Close } else { Next::Request }
    }
}

/// A request as it goes to a pod.
struct Whole<'a> {
    bytes: &'a mut Vec<u8>,
    is_head: bool,
    to_client: &'a mut Vec<u8>,
}

/// A response whose head has been read.
struct ResponseStart {
    socket: Socket,
    head: Head,
}

impl Outgoing for Whole<'_> {
    type Response = ResponseStart;

    async fn send(&mut self, to: &Arc<Upstream>, connect_timeout: Duration) -> Result<ResponseStart, Failed> {
        let mut socket = to.socket(connect_timeout).await.map_err(Failed::NotTaken)?;
        let head = self.exchange(&mut socket).await.map_err(Failed::Final)?;
        Ok(ResponseStart { socket, head })
    }

    fn status(response: &ResponseStart) -> (StatusCode, bool) {
        (response.head.status, response.head.is_not_taken)
    }

    /// The header goes first, where `remove_header` looks for it.
    fn set_header(&mut self, name: HeaderName, value: HeaderValue) {
        self.remove_header(&name);
        let (start, mut line) = (self.length_of_lines(1), Vec::new());
        request::write_header(name.as_str(), value.as_bytes(), &mut line);
        self.bytes.splice(start..start, line);
    }

    fn remove_header(&mut self, name: &HeaderName) {
        let line = self.length_of_lines(1)..self.length_of_lines(2);
        if self.bytes[line.clone()].split(|&byte| byte == b':').next() == Some(name.as_ref()) {
            self.bytes.drain(line);
        }
    }
}

impl Whole<'_> {
    fn length_of_lines(&self, count: usize) -> usize {
        self.bytes.split_inclusive(|&byte| byte == b'\n').take(count).map(<[u8]>::len).sum()
    }

    async fn exchange(&mut self, socket: &mut Socket) -> Result<Head> {
        socket.write(self.bytes).await?;
        loop {
            ensure!(socket.read().await? > 0, "connection closed before message completed");
            let (used, head) = response::rewrite(&socket.unread, self.is_head, self.to_client)?;
            socket.unread.drain(..used);
            if let Some(head) = head {
                return Ok(head);
            }
        }
    }
}
