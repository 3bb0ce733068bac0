//! Which waiting request gets the next permit.
//!
//! That is the oldest, unless the queue is so long that requests run out of time at the pod. In order of arrival, each
//! would then get its permit just before its deadline, and a busy pod would complete nothing. The deadline may be the
//! client's own, which no proxy knows, so it is learned from the requests that are lost.
//!
//! Once three requests in a row, or over a fifth, are lost after a wait, those that have waited half as long are passed
//! over. The order of arrival returns after ten times that wait.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// A lost request outweighs this many answered ones, so losses add up only while they are over a fifth.
const LOSS_WEIGHT: u32 = 4;
/// Three losses in a row, so that the odd client that leaves changes nothing.
const MAX_LOSSES: u32 = 3 * LOSS_WEIGHT;
/// A cutoff lasts for this many of the waits that proved too long. Learning it anew costs a few requests.
const CUTOFF_LIFETIME: u32 = 10;

/// A request's place in the order of arrival, which it keeps when it has to try another pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub(super) arrived: Instant,
    /// Tells apart the requests of one instant.
    pub(super) number: u64,
}

/// What came of a request that had waited for its permit.
#[derive(Clone, Copy)]
pub struct Handover {
    pub waited: Duration,
    /// Its time ran out, or its client left, before the pod had answered.
    pub is_lost: bool,
}

#[derive(Clone, Copy)]
struct Cutoff {
    /// Requests that have waited longer are passed over, and get only the permits that no other wants.
    wait: Duration,
    until: Instant,
}

#[derive(Default)]
pub struct Order {
    /// The recent losses, weighted, less the answers since.
    losses: u32,
    cutoff: Option<Cutoff>,
}

impl Order {
    pub fn record(&mut self, Handover { waited, is_lost }: Handover) {
        self.losses = if is_lost { self.losses + LOSS_WEIGHT } else { self.losses.saturating_sub(1) };
        if self.losses >= MAX_LOSSES {
            self.losses = 0;
            let (wait, now) = (waited / 2, Instant::now());
            if self.cutoff.is_none_or(|cutoff| wait < cutoff.wait || cutoff.until <= now) {
                self.cutoff = Some(Cutoff { wait, until: now + waited * CUTOFF_LIFETIME });
            }
        }
    }

    pub fn take_next<T>(&mut self, queue: &mut BTreeMap<Ticket, T>) -> Option<T> {
        self.cutoff.take_if(|cutoff| cutoff.until <= Instant::now());
        let Some(arrived) = self.cutoff.and_then(|cutoff| Instant::now().checked_sub(cutoff.wait)) else {
            return queue.pop_first().map(|(_, waiter)| waiter);
        };
        let in_time = queue.range(Ticket { arrived, number: 0 }..).next();
        let (&ticket, _) = in_time.or_else(|| queue.last_key_value())?;
        queue.remove(&ticket)
    }
}
