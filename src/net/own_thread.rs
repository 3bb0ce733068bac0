//! A runtime on a thread of its own. Its tasks wait for no other work, and no time goes on waking other threads.

use std::io;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

/// Dropping it ends the tasks, and waits until they have been dropped.
pub struct OwnThread {
    pub handle: Handle,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl OwnThread {
    pub fn start(name: &str) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let (handle, thread) = start_until(name, stop.clone())?;
        Ok(Self { handle, stop, thread: Some(thread) })
    }
}

impl Drop for OwnThread {
    fn drop(&mut self) {
        self.stop.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

/// As [`OwnThread::start`], for a thread that ends with `stop`.
pub fn start_until(name: &str, stop: CancellationToken) -> io::Result<(Handle, JoinHandle<()>)> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
        runtime.block_on(stop.cancelled());
        runtime.shutdown_background();
    })?;
    Ok((handle, thread))
}
