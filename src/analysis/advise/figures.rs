//! What settings come to in a day, and when one result is clearly better than another.

use serde::Serialize;

use crate::analysis::arrivals::ByArrivals;

/// The share of the cost that must be saved, by other settings and by another policy. A series misjudges the cost
/// of one policy against the other's by more than it does that of two settings.
pub const MARGIN: f64 = 0.1;
pub const POLICY_MARGIN: f64 = 0.25;
/// The least savings in a day that are worth a new revision.
const MIN_POD_HOURS: f64 = 0.5;
const MIN_ACTIVATOR_HOURS: f64 = 6.0;
/// The share by which a cost may rise and still be the same.
const SAME_COST: f64 = 0.03;
/// In a score, this many delayed requests weigh as much as a pod-hour.
const DELAYED_PER_POD_HOUR: f64 = 100.0;

/// The requests, cost and delays of one day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub requests: f64,
    pub pod_hours: f64,
    /// The delayed requests, including the dropped ones.
    pub delayed: f64,
    pub dropped: f64,
    pub activator_hours: f64,
    pub cold_starts: f64,
}

impl Figures {
    pub fn delayed_share(&self) -> f64 {
        self.delayed / self.requests.max(f64::MIN_POSITIVE)
    }

    fn less(&self, other: &Self) -> Self {
        Self {
            requests: self.requests,
            pod_hours: self.pod_hours - other.pod_hours,
            delayed: self.delayed - other.delayed,
            dropped: self.dropped - other.dropped,
            activator_hours: self.activator_hours - other.activator_hours,
            cold_starts: self.cold_starts - other.cold_starts,
        }
    }
}

impl ByArrivals<Figures> {
    /// What is saved of each figure.
    pub fn gain_over(&self, before: &Self) -> Self {
        Self { smooth: before.smooth.less(&self.smooth), bursty: before.bursty.less(&self.bursty) }
    }

    /// The delayed requests, under the arrivals that have fewer.
    pub fn least_delayed(&self) -> f64 {
        self.smooth.delayed.min(self.bursty.delayed)
    }

    /// The worth of a gain in pod-hours, under the arrivals that gain less.
    pub fn score(&self) -> f64 {
        let [smooth, bursty] = self.each(|it| it.pod_hours + it.delayed / DELAYED_PER_POD_HOUR);
        smooth.min(bursty)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gain {
    FewerDelays,
    FewerPods,
    LessActivator,
}

/// The share of requests that may be delayed.
#[derive(Clone, Copy, Debug)]
pub struct Goal(pub f64);

impl Goal {
    pub fn is_met(self, figures: &Figures) -> bool {
        figures.delayed_share() <= self.0
    }

    /// Real bursts may be sharper than made-up ones, so a change leaves half of the goal unspent.
    fn aim(self) -> f64 {
        self.0 / 2.0
    }

    /// The unit in which differences in delay are measured. It is above 0 even for a goal of no delays.
    fn unit(self) -> f64 {
        self.0.max(0.001)
    }

    /// Whether a share of delayed requests that missed the goal has clearly fallen.
    pub fn is_cure(self, was: f64, is: f64) -> bool {
        was > self.0 && is <= was / 2.0 && was - is >= self.unit()
    }

    fn gain(self, before: &Figures, after: &Figures, margin: f64) -> Option<Gain> {
        let (was, is, saved) = (before.delayed_share(), after.delayed_share(), before.less(after));
        if saved.dropped < 0.0 || is > self.aim().max(was + self.unit() / 10.0) {
            None
        } else if self.is_cure(was, is) {
            Some(Gain::FewerDelays)
        } else if saved.pod_hours >= (margin * before.pod_hours).max(MIN_POD_HOURS) {
            Some(Gain::FewerPods)
        } else {
            let is_free = -saved.pod_hours <= SAME_COST * before.pod_hours;
            (is_free && saved.activator_hours >= MIN_ACTIVATOR_HOURS).then_some(Gain::LessActivator)
        }
    }

    /// What is clearly gained under each of the arrivals; `None` unless something is under both.
    pub fn gains(
        self,
        before: &ByArrivals<Figures>,
        after: &ByArrivals<Figures>,
        margin: f64,
    ) -> Option<[Gain; 2]> {
        Some([
            self.gain(&before.smooth, &after.smooth, margin)?,
            self.gain(&before.bursty, &after.bursty, margin)?,
        ])
    }

    /// Whether `one` policy is clearly better than the other. Time behind the activator does not count, since no
    /// policy causes it.
    pub fn prefers(self, one: &ByArrivals<Figures>, to: &ByArrivals<Figures>) -> bool {
        self.gains(to, one, POLICY_MARGIN).is_some_and(|it| !it.contains(&Gain::LessActivator))
    }

    /// What a search lowers, as a multiple of `typical` pod-hours. Delays past the aim have a price and are no veto,
    /// or the last few of them would be bought at any cost.
    pub fn loss(self, figures: &Figures, typical: f64) -> f64 {
        let excess = (figures.delayed_share() - self.aim()).max(0.0);
        let dropped = figures.dropped / figures.requests.max(f64::MIN_POSITIVE);
        figures.pod_hours / typical
            + 0.25 * (excess + 4.0 * dropped) / self.unit()
            + 0.1 * figures.activator_hours / 24.0
    }
}
