//! One way to turn a forecast into pods.

use super::bursts::ExpectedBurst;
use super::forecast::{Forecast, Horizon};
use crate::autoscaler::demand::Queue;

/// The headroom over the peak of a burst that repeats, in square roots of that peak.
const BURST_HEADROOM: f64 = 1.0;
/// A backlog is to be worked off within this share of a start-up time, but at least so many seconds.
const DRAIN_SHARE: f64 = 0.7;
const MIN_DRAIN_SECONDS: f64 = 3.0;
/// How long a spare pod is kept, in start-up times.
const HOLD_STARTUPS: f64 = 1.0;

/// What every rule goes by in one second.
pub struct Outlook {
    pub forecast: Forecast,
    /// A burst that is due or under way.
    pub burst: Option<ExpectedBurst>,
    pub queue: Queue,
    /// The seconds until a pod asked for now is ready.
    pub lead: f64,
    pub seats_per_pod: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rule {
    pub horizon: Horizon,
    /// In square roots of the demand, which is how far random arrivals stray from their mean.
    pub headroom: f64,
}

impl Outlook {
    pub fn pods_for_demand(&self, rule: Rule) -> f64 {
        self.pods_for(self.forecast.seats(rule.horizon), rule.headroom).max(1.0)
    }

    pub fn pods_for_burst(&self) -> f64 {
        self.burst.map_or(0.0, |burst| self.pods_for(burst.seats, BURST_HEADROOM))
    }

    fn pods_for(&self, seats: f64, headroom: f64) -> f64 {
        ((seats + headroom * seats.sqrt()) / self.seats_per_pod - 1e-6).ceil()
    }

    /// The pods for the backlog that will be there when they arrive, if requests would wait too long in it.
    pub fn pods_for_backlog(&self, backlog: f64, ready_pods: f64) -> f64 {
        let (seats, capacity) = (self.forecast.seats(Horizon::Seconds), ready_pods * self.seats_per_pod);
        let then = (backlog + (seats - capacity) * self.lead).max(0.0);
        if then <= self.queue.max_wait * capacity {
            return if backlog > self.queue.max_wait * capacity / 2.0 { ready_pods } else { 0.0 };
        }
        // Clearing it faster costs the start-up of more pods, and no seat is of use to less than a request.
        let within = (self.lead * DRAIN_SHARE).max(self.queue.duration).max(MIN_DRAIN_SECONDS);
        ((seats + then / within) / self.seats_per_pod).ceil()
    }
}

/// A count that falls only once it has not been needed for a while.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct HeldCount {
    pub pods: f32,
    /// The most that were needed since all were, and for how many seconds that has been.
    needed: f32,
    spare_for: f32,
}

impl HeldCount {
    /// A pod that has been spare for as long as it takes to start has cost as much as starting it again would.
    pub fn follow(&mut self, needed: f64, lead: f64) -> f64 {
        (self.needed, self.spare_for) = (self.needed.max(needed as f32), self.spare_for + 1.0);
        if self.needed >= self.pods || f64::from(self.spare_for) > lead * HOLD_STARTUPS {
            *self = Self { pods: self.needed, ..Self::default() };
        }
        self.pods.into()
    }
}
