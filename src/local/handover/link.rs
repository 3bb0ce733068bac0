//! The connection between two daemons of one user: lines of JSON, and sockets.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::TICK;
use crate::local::roster::View;

/// An abstract name, which like a port belongs to a network namespace, and leaves no file behind.
pub fn name_for(api: SocketAddr) -> io::Result<tokio::net::unix::SocketAddr> {
    std::os::unix::net::SocketAddr::from_abstract_name(format!("burstscale/{api}")).map(Into::into)
}

pub struct Link {
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
    /// The other daemon's process id, or 0 if it is in another container.
    pub pid: u32,
}

impl Link {
    /// Anyone can connect to an abstract name, or take one, so both ends make this check.
    pub fn with_same_user(stream: UnixStream) -> Result<Self> {
        let peer = stream.peer_cred()?;
        ensure!(peer.uid() == rustix::process::geteuid().as_raw(), "it runs as another user, {}", peer.uid());
        let (reader, writer) = stream.into_split();
        Ok(Self { reader: BufReader::new(reader), writer, pid: peer.pid().map_or(0, i32::unsigned_abs) })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        send(&mut self.writer, message).await
    }

    /// `None` once the other daemon has gone.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        receive(&mut self.reader).await
    }

    /// Each socket goes with one byte, and a byte without a socket ends them.
    pub async fn send_sockets(&mut self, sockets: &[TcpListener]) -> io::Result<()> {
        let stream = self.writer.as_ref();
        for socket in sockets {
            let send = || {
                let (mut space, files) =
                    ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket.as_fd()]);
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(&files));
                Ok(sendmsg(stream, &[IoSlice::new(b"+")], &mut control, SendFlags::NOSIGNAL)?)
            };
            stream.async_io(Interest::WRITABLE, send).await?;
        }
        self.writer.write_all(b"\n").await
    }

    /// This must come before any line is read, as that would read ahead.
    pub async fn receive_sockets(&mut self) -> Result<Vec<TcpListener>> {
        let (stream, mut sockets) = (self.writer.as_ref(), Vec::new());
        loop {
            let receive = || {
                let (mut space, mut byte) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0]);
                let mut control = RecvAncillaryBuffer::new(&mut space);
                recvmsg(stream, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
                let file = control.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                    _ => None,
                });
                Ok((byte, file))
            };
            match stream.async_io(Interest::READABLE, receive).await {
                Ok(([b'+'], file)) => sockets.push(file.context("no file descriptor is free")?.into()),
                // A connection that has ended shows again with the next line.
                _ => return Ok(sockets),
            }
        }
    }

    /// Tells `view` whenever it changes, and hears the other's, until the other daemon has gone.
    pub async fn exchange_views(mut self, mut view: impl FnMut() -> View, mut hear: impl FnMut(View)) {
        let keep_telling = async {
            let mut told = None;
            loop {
                let view = Some(view());
                if view != told {
                    // The reader finds out about a failure too, after what is left to read.
                    let _ = send(&mut self.writer, &view).await;
                    told = view;
                }
                tokio::time::sleep(TICK).await;
            }
        };
        let keep_hearing = async {
            while let Ok(Some(view)) = receive(&mut self.reader).await {
                hear(view);
            }
        };
        tokio::select! {
            () = keep_telling => {}
            () = keep_hearing => {}
        }
    }
}

async fn send(writer: &mut OwnedWriteHalf, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(writer.write_all(&line).await?)
}

async fn receive<T: DeserializeOwned>(reader: &mut BufReader<OwnedReadHalf>) -> Result<Option<T>> {
    let mut line = Vec::new();
    if reader.read_until(b'\n', &mut line).await.is_err() || !line.ends_with(b"\n") {
        return Ok(None);
    }
    serde_json::from_slice(&line).context("the other daemon's message makes no sense to this release")
}
