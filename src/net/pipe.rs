//! Moving bytes from one plain socket to another inside the kernel, which passes on their pages without a copy.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{STREAM_WINDOW, open_files};

/// Linux shrinks the new pipes of a user who has over 1,024, and other programs may run as ours.
const MAX_PIPES: usize = 128;
/// The most bytes in a pipe. More would keep a pod from seeing a slow client's progress.
const MAX_HELD: usize = 2 * STREAM_WINDOW as usize;

/// Pipes take no more than a sixty-fourth of the open files, which the proxies' shares leave free.
static PIPES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(MAX_PIPES.min(open_files::limit() / 128)));

pub struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    /// The bytes that are in it.
    held: usize,
    _place: SemaphorePermit<'static>,
}

impl Pipe {
    /// `None` if there are too many already, or the system cannot splice. The caller then copies.
    pub fn new() -> Option<Self> {
        let place = cfg!(target_os = "linux").then(|| PIPES.try_acquire())?.ok()?;
        let (reader, writer) = io::pipe().ok()?;
        Some(Self { reader, writer, held: 0, _place: place })
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Takes up to `max` bytes, and gives 0 at the end of the stream. The pipe must be empty, or its being full
    /// would pass for the socket's having nothing.
    pub fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        from: &TcpStream,
        max: u64,
    ) -> Poll<io::Result<usize>> {
        let max = max.min(MAX_HELD as u64) as usize;
        self.held = ready!(poll_io(context, from, Interest::READABLE, || splice(from, &self.writer, max)))?;
        Poll::Ready(Ok(self.held))
    }

    pub(super) fn poll_drain(
        &mut self,
        context: &mut Context<'_>,
        to: &TcpStream,
    ) -> Poll<io::Result<usize>> {
        let moved = ready!(poll_io(context, to, Interest::WRITABLE, || splice(&self.reader, to, self.held)))?;
        self.held -= moved;
        Poll::Ready(Ok(moved))
    }
}

/// Makes a system call on `socket` once that is ready for it.
pub(super) fn poll_io<T>(
    context: &mut Context<'_>,
    socket: &TcpStream,
    interest: Interest,
    mut call: impl FnMut() -> io::Result<T>,
) -> Poll<io::Result<T>> {
    loop {
        ready!(if interest.is_readable() {
            socket.poll_read_ready(context)
        } else {
            socket.poll_write_ready(context)
        })?;
        match socket.try_io(interest, &mut call) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return Poll::Ready(result),
        }
    }
}

#[cfg(target_os = "linux")]
fn splice(from: impl AsFd, to: impl AsFd, max: usize) -> io::Result<usize> {
    Ok(rustix::pipe::splice(from, None, to, None, max, rustix::pipe::SpliceFlags::NONBLOCK)?)
}

#[cfg(not(target_os = "linux"))]
fn splice(_: impl AsFd, _: impl AsFd, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
