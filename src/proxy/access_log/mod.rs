//! The access log: one JSON line for each request.
//!
//! A request only adds its line to a buffer, and one thread does the writing. A line that finds the buffer full is
//! dropped and counted.

mod file;
mod line;

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};
use tokio::time::Instant;
use tracing::warn;

pub(super) use line::{Headers, Line};

use super::Role;
use crate::prometheus::encoder::DROPPED_ACCESS_LOG_LINES;
use file::LogFile;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How long the writer lets lines gather, so that a busy proxy wakes it seldom.
const GATHER_TIME: Duration = Duration::from_millis(20);
/// How long an exit waits for the last lines.
const MAX_FLUSH: Duration = Duration::from_secs(1);
const WARN_INTERVAL: Duration = Duration::from_secs(60);

/// Which of this process's proxies write the log. In the daemon, the local ingresses do and their sidecars do not.
static WRITERS: OnceLock<Role> = OnceLock::new();
static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), is_being_written: false });
static HAS_LINES: Condvar = Condvar::new();
static IS_WRITTEN: Condvar = Condvar::new();

struct Queue {
    lines: Vec<u8>,
    /// Whether the writer has taken lines that are not in the file yet.
    is_being_written: bool,
}

/// Dropping it waits for the last lines to be written, up to [`MAX_FLUSH`].
pub struct AccessLog(());

impl AccessLog {
    /// Starts the process's one log. A `path` of `-` is standard output.
    pub fn start(path: &Path, role: Role) -> Result<Self> {
        let file =
            LogFile::open(path).with_context(|| format!("cannot open the access log {}", path.display()))?;
        std::thread::Builder::new().name("access-log".into()).spawn(|| keep_writing(file))?;
        WRITERS.get_or_init(|| role);
        Ok(Self(()))
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        let is_pending = |queue: &mut Queue| queue.is_being_written || !queue.lines.is_empty();
        IS_WRITTEN.wait_while_for(&mut QUEUE.lock(), is_pending, MAX_FLUSH);
    }
}

pub(super) fn is_written_by(role: Role) -> bool {
    WRITERS.get() == Some(&role)
}

pub(super) fn write(line: &Line) {
    let (text, mut queue) = (line.to_json(), QUEUE.lock());
    if queue.lines.len() + text.len() > MAX_QUEUED_BYTES {
        DROPPED_ACCESS_LOG_LINES.fetch_add(1, Relaxed);
        return;
    }
    if queue.lines.is_empty() {
        HAS_LINES.notify_one();
    }
    queue.lines.extend_from_slice(&text);
}

fn keep_writing(mut file: LogFile) {
    let (mut batch, mut reported, mut warned_at) = (Vec::new(), 0, None);
    loop {
        HAS_LINES.wait_while(&mut QUEUE.lock(), |queue| queue.lines.is_empty());
        std::thread::sleep(GATHER_TIME);
        let mut queue = QUEUE.lock();
        std::mem::swap(&mut queue.lines, &mut batch);
        queue.is_being_written = true;
        drop(queue);

        let mut unwritten = &batch[..];
        let error = file.write(&mut unwritten).err();
        DROPPED_ACCESS_LOG_LINES.fetch_add(memchr::memchr_iter(b'\n', unwritten).count() as u64, Relaxed);
        let dropped = DROPPED_ACCESS_LOG_LINES.load(Relaxed);
        if dropped > reported && warned_at.is_none_or(|at: Instant| at.elapsed() >= WARN_INTERVAL) {
            let error = error.map_or_else(|| "it was too slow".into(), |error| error.to_string());
            warn!(lines = dropped - reported, error, "dropped lines that the access log did not take");
            (reported, warned_at) = (dropped, Some(Instant::now()));
        }
        batch.clear();
        QUEUE.lock().is_being_written = false;
        IS_WRITTEN.notify_all();
    }
}
