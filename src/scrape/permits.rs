//! A limit on the scrapes that use something scarce at once, which pods that hang cannot use up.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Leaves the pod most of the timeout, so that it is not blamed for our queue.
const MAX_WAIT: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub struct Permit<'a> {
    _permit: SemaphorePermit<'a>,
    _share: Option<SemaphorePermit<'a>>,
}

pub struct Permits {
    all: Semaphore,
    /// The share that pods which hang may have. It is counted apart, so that a pod which timed out once is not kept
    /// out by the healthy ones.
    hanging: Semaphore,
    count: usize,
}

impl Permits {
    pub fn new(count: usize) -> Self {
        Self { all: Semaphore::new(count), hanging: Semaphore::new(count.div_ceil(2)), count }
    }

    pub fn available(&self) -> usize {
        self.all.available_permits()
    }

    /// A pod that `hangs` holds its permit until the timeout, so such pods get only half. They draw lots
    /// for the last of those, or the schedule would turn the same ones away every second.
    pub async fn acquire(&self, hangs: bool) -> Option<Permit<'_>> {
        if hangs && self.hanging.available_permits() <= fastrand::usize(..=self.count / 4) {
            return None;
        }
        let _share = hangs.then(|| self.hanging.try_acquire()).transpose().ok()?;
        let _permit = match self.all.try_acquire() {
            Ok(permit) => permit,
            // Boxed, so that the usual case does not carry a timer's size.
            Err(_) => Box::pin(tokio::time::timeout(MAX_WAIT, self.all.acquire())).await.ok()?.ok()?,
        };
        Some(Permit { _permit, _share })
    }
}
