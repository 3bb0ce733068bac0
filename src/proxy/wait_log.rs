//! The waits of the last seconds, from which the delayed requests are counted for any max-wait.
//!
//! A request may wait several times, and at several proxies. Those stretches do not overlap, so just one of them holds
//! the moment at which the request has waited for max-wait, and the request counts there.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::autoscaler::sample::{Harm, QueueGrowth, Waits};
use crate::revision::RevisionId;

/// Covers the last whole second, from any moment of the present one.
const KEPT: Duration = Duration::from_secs(2);

/// A stretch of one request's wait. Times are counted from the meter's start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    pub from: Duration,
    /// For how long the request had waited by then.
    pub waited: Duration,
}

impl Stretch {
    /// When the request will have waited for `max_wait`; `None` if that was before this stretch.
    fn crossing(self, max_wait: Duration) -> Option<Duration> {
        self.from.checked_add(max_wait.checked_sub(self.waited)?)
    }

    /// The stretch that follows this one at `now`.
    pub fn continued(self, now: Duration) -> Self {
        Self { from: now, waited: self.waited.saturating_add(now.saturating_sub(self.from)) }
    }
}

struct Ended {
    stretch: Stretch,
    at: Duration,
    how: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The request has a seat, waits on, or is about to be refused.
    MovedOn,
    Refused,
    ClientLeft,
}

impl Ended {
    fn waited(&self) -> Duration {
        self.stretch.continued(self.at).waited
    }
}

/// A request that finds room at once never comes here.
#[derive(Default)]
pub struct WaitLog {
    open: HashMap<u64, Stretch>,
    /// Oldest first.
    ended: VecDeque<Ended>,
    last_id: u64,
    growth: QueueGrowth,
    /// Who is told at once when the queue forms or doubles.
    pub listener: Option<Arc<GrownQueues>>,
}

impl WaitLog {
    /// Returns the id for [`Self::end`].
    pub fn begin(&mut self, stretch: Stretch, revision: Option<&RevisionId>) -> u64 {
        self.last_id += 1;
        self.open.insert(self.last_id, stretch);
        let waiting = self.waiting();
        if let Some((listener, id)) = self.listener.as_ref().zip(revision)
            && self.growth.take_news(waiting)
        {
            listener.add(id);
        }
        self.last_id
    }

    pub fn end(&mut self, id: u64, now: Duration, how: Ending) {
        if let Some(stretch) = self.open.remove(&id) {
            self.push(Ended { stretch, at: now, how });
        }
    }

    /// A request that gets no seat is delayed, however short its wait.
    pub fn refuse(&mut self, stretch: Stretch, now: Duration) {
        self.push(Ended { stretch, at: now, how: Ending::Refused });
    }

    /// A request that had a seat is lost after all, if it had waited past max-wait. Its delay has been counted.
    pub fn lose(&mut self, waited: Duration, now: Duration) {
        self.push(Ended { stretch: Stretch { from: now, waited }, at: now, how: Ending::ClientLeft });
    }

    pub fn waiting(&self) -> u32 {
        self.open.len() as u32
    }

    /// The delays and the harm of the last whole second, and the requests that wait now. Any number of readers see the same.
    pub fn last_second(&mut self, now: Duration, max_wait: Duration) -> Waits {
        self.forget_the_old(now);
        self.growth.settle(self.waiting());
        // What a burst needed is given back.
        self.open.shrink_to(2 * self.open.len());
        self.ended.shrink_to(2 * self.ended.len());
        let still_waiting = self.open.values().filter_map(|stretch| stretch.crossing(max_wait));
        let ended = self.ended.iter().filter_map(|ended| {
            let crossing = ended.stretch.crossing(max_wait)?;
            (crossing < ended.at || ended.how == Ending::Refused).then_some(crossing.min(ended.at))
        });
        let is_in_it = |at: &Duration| at.as_secs().checked_add(1) == Some(now.as_secs());
        let delayed = still_waiting.chain(ended).filter(is_in_it).count() as u32;
        let ended = self.ended.iter().filter(|ended| is_in_it(&ended.at));
        // A client that leaves within max-wait was not kept waiting.
        let lost = ended.clone().filter(|ended| match ended.how {
            Ending::MovedOn => false,
            Ending::Refused => true,
            Ending::ClientLeft => ended.waited() > max_wait,
        });
        let so_far = self.open.values().map(|stretch| stretch.continued(now).waited);
        let longest = so_far.chain(ended.map(Ended::waited)).max().unwrap_or_default();
        let longest_wait_milliseconds = longest.as_millis().try_into().unwrap_or(u32::MAX);
        Waits {
            delayed,
            waiting: self.waiting(),
            harm: Harm { lost: lost.count() as u32, longest_wait_milliseconds },
        }
    }

    fn push(&mut self, ended: Ended) {
        self.forget_the_old(ended.at);
        self.ended.push_back(ended);
    }

    fn forget_the_old(&mut self, now: Duration) {
        while self.ended.pop_front_if(|ended| ended.at + KEPT < now).is_some() {}
    }
}

/// The revisions of one router whose queues have formed or doubled, and are yet to be reported.
#[derive(Default)]
pub struct GrownQueues {
    revisions: Mutex<BTreeSet<RevisionId>>,
    added: Notify,
}

impl GrownQueues {
    fn add(&self, id: &RevisionId) {
        self.revisions.lock().insert(id.clone());
        self.added.notify_one();
    }

    pub async fn take(&self) -> BTreeSet<RevisionId> {
        self.added.notified().await;
        std::mem::take(&mut self.revisions.lock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    fn harm(lost: u32, longest_wait_milliseconds: u32) -> Harm {
        Harm { lost, longest_wait_milliseconds }
    }

    fn stretch(from: u64, waited: u64) -> Stretch {
        Stretch { from: ms(from), waited: ms(waited) }
    }

    #[test]
    fn a_request_counts_in_the_second_in_which_its_wait_crosses_the_limit_that_is_asked_for() {
        let mut log = WaitLog::default();
        let [short, long] = [100, 200].map(|from| log.begin(stretch(from, 0), None));
        log.end(short, ms(700), Ending::MovedOn);
        let mut read = |now, max_wait| log.last_second(ms(now), ms(max_wait));
        assert_eq!(read(1500, 500), Waits { delayed: 2, waiting: 1, harm: harm(0, 1300) });
        assert_eq!([read(1500, 600), read(1500, 1000), read(2000, 1000)].map(|it| it.delayed), [1, 0, 1]);
        log.end(long, ms(2500), Ending::MovedOn);
        assert_eq!(log.last_second(ms(3000), ms(1000)), Waits { harm: harm(0, 2300), ..Waits::NONE });
        assert_eq!(log.last_second(ms(4000), ms(1000)), Waits::NONE);
    }

    #[test]
    fn a_request_is_lost_once_if_it_is_refused_or_its_client_leaves_after_max_wait() {
        let mut log = WaitLog::default();
        let [served, impatient, patient] = [0, 5000, 0].map(|from| log.begin(stretch(from, 0), None));
        log.end(served, ms(5100), Ending::MovedOn);
        log.end(impatient, ms(5200), Ending::ClientLeft);
        log.end(patient, ms(5300), Ending::ClientLeft);
        log.refuse(stretch(5400, 9000), ms(5400));
        let read = [5500, 6500, 7000].map(|now| log.last_second(ms(now), ms(1000)).harm);
        assert_eq!(read, [harm(0, 0), harm(2, 9000), harm(0, 0)]);
    }

    #[test]
    fn a_request_counts_once_over_two_waits_and_a_refusal() {
        for max_wait in [0, 100, 300, 400, 550, 5000] {
            let (mut log, first) = (WaitLog::default(), stretch(0, 0));
            let id = log.begin(first, None);
            log.end(id, ms(300), Ending::MovedOn);
            let second = first.continued(ms(300));
            let id = log.begin(second, None);
            log.end(id, ms(600), Ending::MovedOn);
            log.refuse(second.continued(ms(600)), ms(600));
            assert_eq!(log.last_second(ms(1000), ms(max_wait)).delayed, 1, "{max_wait}");
        }
    }
}
