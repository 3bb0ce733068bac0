//! The threads that own revisions.
//!
//! They do nothing else, so no HTTP response, reload or relist can make a scrape late. A revision stays on one, with
//! its sockets, so no time goes on waking other threads.

use std::io;
use std::num::NonZero;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::net::own_thread;
use crate::revision::RevisionId;

/// The most workers unless the config asks for more. Each wakes 50 times a second, so more would cost more than the
/// largest fleet needs.
const MAX_WORKERS: usize = 8;
/// The files that one runtime keeps open.
const FILES_PER_WORKER: usize = 4;

#[derive(Clone)]
pub struct Workers(Vec<Handle>);

impl Workers {
    /// Starts `count` workers, or else one for each core. They end with `stop`.
    pub fn start(count: Option<NonZero<u8>>, stop: &CancellationToken) -> io::Result<Self> {
        let start = |_| own_thread::start_until("scrape", stop.clone()).map(|(handle, _)| handle);
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let count = count.map_or(cores.min(MAX_WORKERS), |count| count.get().into());
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// No task that is spawned from now on runs until the result is dropped.
    pub fn pause(&self) -> impl Sized + use<> {
        let pause = |worker: &Handle| {
            let (resume, paused) = std::sync::mpsc::channel::<()>();
            worker.spawn(async move { paused.recv() });
            resume
        };
        Vec::from_iter(self.0.iter().map(pause))
    }

    pub fn open_files(&self) -> usize {
        FILES_PER_WORKER * self.0.len()
    }

    pub fn owner_of(&self, id: &RevisionId) -> &Handle {
        // Mixed again, since the hash as it is has already chosen the shard and the moment of each scrape.
        &self.0[fastrand::Rng::with_seed(id.stable_hash()).usize(..self.0.len())]
    }
}
