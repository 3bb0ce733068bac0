//! HTTP/1.1 requests that ask for nothing special, carried without hyper.
//!
//! One task reads the request, writes it to the pod and relays the answer. That spares hyper's server,
//! its client, and the channels between them, which cost more than all of nginx. The rules are the gate's all
//! the same. At the first request of another kind, hyper gets the connection with that request unread.
//!
//! A request takes this path if it has none of `Transfer-Encoding`, `Expect`, `Upgrade` and `TE`.

mod relay;
pub mod request;
pub mod response;
#[cfg(test)]
mod tests;
mod upload;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::OnDisconnect;
use super::admission::Admission;
use super::body::Body;
use super::dispatch::{Answered, Outgoing};
use super::headers::RECEIPT;
use super::upstream::{Failed, Socket, Upstream};
use crate::net::{Downstream, MAX_HEADER};
use relay::Relay;
use request::Parsed;
use response::Head;
use upload::Upload;

/// The most headers in a request or a response, as in hyper.
pub const MAX_HEADERS: usize = 100;
/// What a connection's buffer may keep between requests.
const MAX_IDLE_BUFFER_BYTES: usize = 4 << 10;
/// A connection starts with this much room, so that its first request does not grow each buffer in small steps.
const USUAL_HEAD_BYTES: usize = 768;

/// Gives the connection back if it has come to a request that is for hyper.
pub async fn serve(admission: Arc<dyn Admission>, mut client: Downstream) -> Option<Downstream> {
    let mut exchange = Exchange { to_client: Vec::with_capacity(USUAL_HEAD_BYTES), ..Exchange::default() };
    loop {
        let mut seen = 0;
        let is_last = loop {
            // RFC 9112 allows empty lines before a request.
            let empty = client.unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            client.unread.drain(..empty);
            // Only the end of a line can complete the headers, so a trickle is not parsed at every byte.
            if seen == 0 || client.unread.len() >= MAX_HEADER || client.unread[seen..].contains(&b'\n') {
                match request::parse(&client.unread, &mut exchange.request) {
                    Parsed::Head { length, body_length, is_last } => {
                        client.unread.drain(..length);
                        exchange.upload.begin(&mut client, body_length);
                        break is_last;
                    }
                    Parsed::Partial => {}
                    Parsed::Other => return Some(client),
                }
            }
            seen = client.unread.len();
            if !client.read_more().await {
                poll_fn(|context| client.poll_close(context)).await;
                return None;
            }
        };
        match exchange.carry(&*admission, &mut client, is_last).await.ok()? {
            Next::Request => client.request_has_ended(),
            Next::Close => break,
            Next::Nothing => return None,
        }
    }
    poll_fn(|context| client.poll_close(context)).await;
    None
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Request,
    Close,
    /// The client has asked to close and sent no more, so there is no need to linger.
    Nothing,
}

/// Room that one connection's requests use in turn.
#[derive(Default)]
struct Exchange {
    request: Request<()>,
    upload: Upload,
    to_client: Vec<u8>,
}

/// The answer is incomplete, and the client must see that by the end of its connection.
struct Broken;

impl Exchange {
    async fn carry(
        &mut self,
        admission: &dyn Admission,
        client: &mut Downstream,
        asks_to_close: bool,
    ) -> Result<Next, Broken> {
        let sent = self.send(admission, client).await?;
        // The request's parts would keep the bytes that they are slices of.
        self.request.headers_mut().clear();
        *self.request.uri_mut() = Default::default();
        let next = match sent {
            Ok(answered) => self.relay(answered, client, asks_to_close).await?,
            Err(ours) => Box::pin(self.write_our_own(*ours, client, asks_to_close)).await?,
        };
        self.upload.release();
        release(&mut self.to_client);
        Ok(next)
    }

    /// Gives the pod's answer, with its head in `to_client`, or else an answer of our own.
    async fn send(
        &mut self,
        admission: &dyn Admission,
        client: &mut Downstream,
    ) -> Result<Result<Answered<ResponseStart>, Box<Response<Body>>>, Broken> {
        let mut admitted = match admission.admit(&mut self.request, client.peer()) {
            Ok(admitted) => admitted,
            Err(answer) => return Ok(Err(answer.0.await.into())),
        };
        if let Err(refusal) = admitted.gate.forward(&mut self.request, &mut admitted.dispatch, None) {
            return Ok(Err(refusal));
        }
        self.upload.keep_up_to(admitted.room_to_repeat(Version::HTTP_11));
        let gone = (admitted.gate.on_disconnect == OnDisconnect::Wait).then(CancellationToken::new);
        let client = Mutex::new(client);
        let mut sending = Sending { exchange: self, client: &client };
        let mut sent = pin!(admitted.send(&mut sending, gone.as_ref()));
        let mut has_begun = false;
        tokio::select! {
            // A proxy that has fallen behind must not send what its client has given up, and may have sent anew.
            biased;
            () = poll_fn(|context| client.lock().poll_gone(context)) => {}
            sent = async { has_begun = true; sent.as_mut().await } => return Ok(sent),
        }
        // An app cannot work on with half of a body.
        let is_whole = client.lock().body_left() == 0;
        if has_begun
            && is_whole
            && let Some(gone) = &gone
        {
            gone.cancel();
            let _ = tokio::join!(sent, poll_fn(|context| client.lock().poll_close(context)));
        }
        Err(Broken)
    }

    async fn relay(
        &mut self,
        answered: Answered<ResponseStart>,
        client: &mut Downstream,
        asks_to_close: bool,
    ) -> Result<Next, Broken> {
        let Answered { response: ResponseStart { socket, head }, mut passage } = answered;
        if let Some(receipt) = passage.answered(head.status, head.receipt) {
            request::write_header(RECEIPT.as_str(), receipt.as_bytes(), &mut self.to_client);
        }
        // Nobody would take the rest of the body.
        let is_cut_short = !head.is_reusable && client.body_left() > 0;
        let is_last = asks_to_close || client.is_to_reconnect() || is_cut_short;
        self.end_the_head(is_last);
        let relay = Relay { client, pod: socket, upload: &mut self.upload, asks_to_close };
        let next = relay.run(&mut self.to_client, head.framing, head.is_reusable, passage).await?;
        Ok(if is_last && next == Next::Request { Next::Close } else { next })
    }

    async fn write_our_own(
        &mut self,
        response: Response<Body>,
        client: &mut Downstream,
        asks_to_close: bool,
    ) -> Result<Next, Broken> {
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(|_| Broken)?.to_bytes();
        response::of_our_own(&head, body.len(), &mut self.to_client);
        let is_last = asks_to_close || client.is_to_reconnect() || client.body_left() > 0;
        self.end_the_head(is_last);
        if self.request.method() != Method::HEAD {
            self.to_client.extend_from_slice(&body);
        }
        let mut rest = &self.to_client[..];
        poll_fn(|context| client.poll_write(context, &mut rest)).await.map_err(|_| Broken)?;
        Ok(if is_last { Next::Close } else { Next::Request })
    }

    fn end_the_head(&mut self, is_last: bool) {
        self.to_client.extend_from_slice(if is_last { b"connection: close\r\n\r\n" } else { b"\r\n" });
    }
}

/// Empties a buffer, and frees it if it is large.
fn release(buffer: &mut Vec<u8>) {
    buffer.clear();
    if buffer.capacity() > MAX_IDLE_BUFFER_BYTES {
        *buffer = Vec::new();
    }
}

/// A request as it goes to a pod.
struct Sending<'a, 'c> {
    exchange: &'a mut Exchange,
    /// One task both reads the body and watches for a hang-up, so the lock is never waited for.
    client: &'a Mutex<&'c mut Downstream>,
}

/// A response whose head has been read.
struct ResponseStart {
    socket: Socket,
    head: Head,
}

impl Outgoing for Sending<'_, '_> {
    type Response = ResponseStart;

    async fn send(&mut self, to: &Arc<Upstream>, connect_timeout: Duration) -> Result<ResponseStart, Failed> {
        let mut socket = to.socket(connect_timeout).await.map_err(Failed::NotTaken)?;
        let head = self.exchange(&mut socket).await.map_err(Failed::Final)?;
        Ok(ResponseStart { socket, head })
    }

    fn status(response: &ResponseStart) -> (StatusCode, bool) {
        (response.head.status, response.head.is_not_taken)
    }

    fn head(&mut self) -> &mut Request<()> {
        &mut self.exchange.request
    }

    fn is_repeatable(&self) -> bool {
        self.exchange.upload.is_repeatable()
    }

    fn has_failed(&self) -> bool {
        self.exchange.upload.has_failed
    }
}

impl Sending<'_, '_> {
    async fn exchange(&mut self, socket: &mut Socket) -> Result<Head> {
        let Exchange { request, upload, to_client } = &mut *self.exchange;
        upload.begin_try(request);
        loop {
            // A pod may answer before it has read the whole body.
            let length = poll_fn(|context| {
                let read = socket.poll_read(context);
                if read.is_pending() && !upload.is_sent() {
                    let _ = upload.poll_send(context, &mut self.client.lock(), socket)?;
                }
                read
            });
            ensure!(length.await? > 0, "connection closed before message completed");
            let (used, head) =
                response::rewrite(&socket.unread, request.method() == Method::HEAD, to_client)?;
            socket.unread.drain(..used);
            if let Some(head) = head {
                return Ok(head);
            }
        }
    }
}
