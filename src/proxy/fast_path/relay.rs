//! A response on its way to the client, while the rest of the request may still be going the other way.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use super::upload::Upload;
use super::{Broken, Next};
use crate::net::http1::Framing;
use crate::net::{Downstream, Pipe};
use crate::proxy::passage::Passage;
use crate::proxy::request_metrics::RequestOutcome;
use crate::proxy::upstream::{Connection, Http1, Socket};

/// For less of a body than this, opening a pipe costs more than copying.
const MIN_PIPED_BYTES: u64 = 64 << 10;

/// Who has ended a response before its end.
enum BrokenBy {
    Client,
    Pod,
}

pub struct Relay<'a> {
    pub client: &'a mut Downstream,
    pub pod: Socket,
    pub upload: &'a mut Upload,
    /// Whether the request had `Connection: close`.
    pub asks_to_close: bool,
}

impl Relay<'_> {
    /// `to_client` begins with the response's head. The permit is free by the time that the client has the last piece.
    pub async fn run(
        mut self,
        to_client: &mut Vec<u8>,
        framing: Framing,
        is_reusable: bool,
        mut passage: Passage,
    ) -> Result<Next, Broken> {
        let last_piece = self.up_to_the_last_piece(to_client, framing, &passage).await.map_err(|by| {
            if matches!(by, BrokenBy::Client) {
                passage.set_outcome(RequestOutcome::Abandoned);
            }
            Broken
        })?;
        let (upstream, is_reusable) = (passage.upstream().clone(), is_reusable && self.pod.unread.is_empty());
        if self.upload.is_sent() {
            // The connection is kept first, so that the request that gets the permit finds it.
            if is_reusable {
                upstream.keep(Connection::Own(Http1::Bare(self.pod)));
            }
            drop(passage);
            if self.asks_to_close && last_piece.is_none() && !self.client.has_more() {
                return self.client.finish(to_client).await.map(|()| Next::Nothing).map_err(|_| Broken);
            }
            let (mut rest, mut pipe) = (&to_client[..], last_piece);
            poll_fn(|context| poll_write(context, self.client, &mut rest, &mut pipe))
                .await
                .map_err(|_| Broken)?;
            return Ok(Next::Request);
        }
        drop(passage);
        self.write(to_client, &mut { last_piece }).await.map_err(|_| Broken)?;
        if is_reusable && Box::pin(self.finish_the_upload()).await {
            upstream.keep(Connection::Own(Http1::Bare(self.pod)));
        }
        Ok(if self.client.body_left() == 0 { Next::Request } else { Next::Close })
    }

    /// Leaves the last piece in `to_client`, or in the pipe that it returns.
    async fn up_to_the_last_piece(
        &mut self,
        to_client: &mut Vec<u8>,
        mut framing: Framing,
        passage: &Passage,
    ) -> Result<Option<Pipe>, BrokenBy> {
        let mut pipe = None;
        loop {
            let Ok(used) = framing.relay(&self.pod.unread, to_client) else {
                // With no answer at all, the client might take the request for unsent.
                let _ = self.write(to_client, &mut None).await;
                return Err(BrokenBy::Pod);
            };
            self.pod.unread.drain(..used);
            if framing.has_ended() {
                return Ok(pipe);
            }
            self.write(to_client, &mut pipe).await?;
            to_client.clear();
            if self.upload.is_sent() {
                self.upload.release();
            }
            let is_plain = !self.client.is_tls() && !self.pod.stream.0.is_tls();
            if pipe.is_none() && is_plain && matches!(framing, Framing::Length(MIN_PIPED_BYTES..)) {
                pipe = Pipe::new();
            }
            let length = match (&mut pipe, &mut framing) {
                (Some(pipe), Framing::Length(left)) => {
                    let length = self
                        .read(|context, pod| pipe.poll_fill(context, pod.stream.0.socket(), *left))
                        .await?;
                    *left -= length as u64;
                    length
                }
                _ => self.read(|context, pod| pod.poll_read(context)).await?,
            };
            if length == 0 {
                return framing.close(to_client).map(|()| None).map_err(|_| BrokenBy::Pod);
            }
            passage.progressed();
        }
    }

    async fn write(&mut self, mut bytes: &[u8], pipe: &mut Option<Pipe>) -> Result<(), BrokenBy> {
        self.while_uploading(|context, client, _| {
            poll_write(context, client, &mut bytes, pipe).map_err(|_| BrokenBy::Client)
        })
        .await
    }

    async fn read(
        &mut self,
        mut poll_read: impl FnMut(&mut Context<'_>, &mut Socket) -> Poll<io::Result<usize>>,
    ) -> Result<usize, BrokenBy> {
        self.while_uploading(|context, client, pod| match poll_read(context, pod) {
            Poll::Pending => client.poll_gone(context).map(|()| Err(BrokenBy::Client)),
            read => read.map_err(|_| BrokenBy::Pod),
        })
        .await
    }

    /// Neither direction may wait for the other: a client may read nothing until it has sent all, and a pod may
    /// answer as it reads.
    async fn while_uploading<T>(
        &mut self,
        mut step: impl FnMut(&mut Context<'_>, &mut Downstream, &mut Socket) -> Poll<Result<T, BrokenBy>>,
    ) -> Result<T, BrokenBy> {
        poll_fn(|context| {
            let stepped = step(context, self.client, &mut self.pod);
            match self.upload.poll_send(context, self.client, &mut self.pod) {
                Poll::Ready(Err(_)) if stepped.is_pending() => {
                    Poll::Ready(Err(if self.upload.has_failed { BrokenBy::Client } else { BrokenBy::Pod }))
                }
                _ => stepped,
            }
        })
        .await
    }

    /// A pod that answers early and keeps its connection still reads the body. Says whether it has had all of it.
    async fn finish_the_upload(&mut self) -> bool {
        poll_fn(|context| {
            if self.pod.poll_read(context).is_ready() || self.client.poll_gone(context).is_ready() {
                return Poll::Ready(false);
            }
            self.upload.poll_send(context, self.client, &mut self.pod).map(|sent| sent.is_ok())
        })
        .await
    }
}

fn poll_write(
    context: &mut Context<'_>,
    client: &mut Downstream,
    bytes: &mut &[u8],
    pipe: &mut Option<Pipe>,
) -> Poll<io::Result<()>> {
    match pipe {
        // A pipe is used only once all that was copied has gone.
        Some(pipe) => client.poll_write_pipe(context, pipe),
        None => client.poll_write(context, bytes),
    }
}
