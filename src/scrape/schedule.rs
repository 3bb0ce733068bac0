//! When a revision is scraped.

use std::time::Duration;

use tokio::time::Instant;

use crate::autoscaler::time::{Second, whole_seconds};
use crate::revision::RevisionId;
use crate::revision::clock::Clock;

/// Revisions share a few slots, rather than have a timer each, so that one wake-up serves many.
const SLOT: Duration = Duration::from_millis(20);
const SLOTS: u64 = 50;
/// How long before a scrape the seconds of the daemon's own meters end, so that a local ingress has reported by then.
const METER_LEAD: Duration = Duration::from_millis(50);

/// A fixed moment in every second, the same after a restart and in every replica.
pub struct Schedule {
    clock: Clock,
    phase: Duration,
    next: Second,
}

pub struct Due {
    /// The first second that was not yet handled. Those from it up to `second` were missed.
    pub missed_from: Second,
    pub second: Second,
    /// How long ago `missed_from` was due.
    pub lateness: Duration,
}

impl Due {
    /// The latest of the seconds that were missed, enough to fill `window`. Older ones bear on no decision.
    pub fn missed_within(&self, window: Duration) -> impl Iterator<Item = Second> + use<> {
        (self.missed_from.max(self.second - whole_seconds(window) - 1).0..self.second.0).map(Second)
    }
}

impl Schedule {
    pub fn new(clock: Clock, id: &RevisionId) -> Self {
        let mut schedule = Self { clock, phase: Self::phase(id), next: clock.now() };
        if schedule.moment() < Instant::now() {
            schedule.next = schedule.next + 1;
        }
        schedule
    }

    /// How far into each second the revision is scraped, and decided on.
    pub fn phase(id: &RevisionId) -> Duration {
        SLOT * (id.stable_hash() % SLOTS) as u32
    }

    /// A past moment from which a meter in the daemon counts its seconds, so that each ends just before a scrape.
    ///
    /// A meter gives its last whole second. Counted from any other moment, that is up to a second old when it is
    /// read, and a burst's backlog grows for that much longer before pods are started.
    pub fn meter_epoch(clock: Clock, id: &RevisionId) -> Instant {
        let second = clock.start_of(clock.now());
        (second + Self::phase(id)).checked_sub(Duration::from_secs(1) + METER_LEAD).unwrap_or(second)
    }

    /// The first second that has not been due yet.
    pub fn next(&self) -> Second {
        self.next
    }

    fn moment(&self) -> Instant {
        self.clock.start_of(self.next) + self.phase
    }

    /// Completes when `second` is due, which the next `tick` has yet to give.
    pub async fn wait_for(&self, second: Second) {
        tokio::time::sleep_until(self.clock.start_of(second) + self.phase).await;
    }

    /// Takes out the seconds before `until` that are due by now, so that they do not count as missed.
    pub fn take_due_before(&mut self, until: Second) -> impl Iterator<Item = Second> + use<> {
        let (first, now) = (self.next, Instant::now());
        while self.next < until && self.moment() <= now {
            self.next = self.next + 1;
        }
        (first.0..self.next.0).map(Second)
    }

    pub async fn tick(&mut self) -> Due {
        tokio::time::sleep_until(self.moment()).await;
        let lateness = self.moment().elapsed();
        let due = Due { missed_from: self.next, second: self.next + whole_seconds(lateness), lateness };
        self.next = due.second + 1;
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::sample::Meter;

    #[tokio::test(start_paused = true)]
    async fn a_scrape_sees_a_request_of_a_tenth_of_a_second_ago_whenever_the_meter_was_started() {
        let clock = Clock::anchored_now();
        for n in 0..100 {
            tokio::time::advance(Duration::from_millis(n * 37)).await;
            let id = RevisionId::new("shop", &format!("app-{n}")).unwrap();
            let (epoch, mut meter) = (Schedule::meter_epoch(clock, &id), Meter::default());
            assert!(epoch <= Instant::now());
            let mut schedule = Schedule::new(clock, &id);
            schedule.tick().await;
            tokio::time::advance(Duration::from_millis(900)).await;
            meter.begin(epoch.elapsed(), false);
            schedule.tick().await;
            assert_eq!(meter.last_second(epoch.elapsed()).total.rps, 1.0, "{id}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn every_second_is_due_once_even_after_a_stall() {
        let mut schedule = Schedule::new(Clock::anchored_now(), &RevisionId::new("shop", "app").unwrap());
        let first = schedule.tick().await.second;
        tokio::time::advance(Duration::from_millis(5500)).await;
        let late = schedule.tick().await;
        assert_eq!((late.missed_from, late.second), (first + 1, first + 5));
        let next = schedule.tick().await;
        assert_eq!((next.missed_from, next.second), (first + 6, first + 6));
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_stall_is_made_up_for_only_as_far_as_the_window_reaches() {
        let mut schedule = Schedule::new(Clock::anchored_now(), &RevisionId::new("shop", "app").unwrap());
        tokio::time::advance(Duration::from_secs(86_400)).await;
        let due = schedule.tick().await;
        let missed = Vec::from_iter(due.missed_within(Duration::from_secs(60)));
        assert_eq!((missed.len(), missed.last()), (61, Some(&(due.second - 1))));
    }

    #[tokio::test(start_paused = true)]
    async fn seconds_that_are_taken_out_are_not_missed_but_a_stall_past_them_is() {
        let mut schedule = Schedule::new(Clock::anchored_now(), &RevisionId::new("shop", "app").unwrap());
        let first = schedule.tick().await.second;
        tokio::time::advance(Duration::from_millis(2500)).await;
        assert_eq!(Vec::from_iter(schedule.take_due_before(first + 10)), [first + 1, first + 2]);
        schedule.wait_for(first + 12).await;
        assert_eq!(schedule.take_due_before(first + 10).count(), 7);
        let due = schedule.tick().await;
        assert_eq!((due.missed_from, due.second), (first + 10, first + 12));
    }

    #[tokio::test]
    async fn revisions_are_spread_over_the_second() {
        let mut per_slot = std::collections::HashMap::<_, u32>::new();
        for n in 0..5000 {
            let id = RevisionId::new("shop", &format!("app-{n:05}")).unwrap();
            *per_slot.entry(Schedule::new(Clock::anchored_now(), &id).phase).or_default() += 1;
        }
        assert_eq!(per_slot.len(), 50);
        assert!(per_slot.values().all(|count| (60..=140).contains(count)), "{per_slot:?}");
    }
}
