//! What it is worth to spare one request its delay, in pod-seconds.
//!
//! The price is stated against the revision's own size: the whole budget of delays is worth some multiple of all its
//! pod-seconds. That multiple grows with the share of the budget that real requests have spent.

use serde::{Deserialize, Serialize};

/// In seconds: the memory of the budget, and of the recent request rate.
const BUDGET_MEMORY: f64 = 86400.0;
const RECENT_MEMORY: f64 = 3600.0;
/// Rates below this share of the usual one are all equally quiet.
const MIN_ACTIVITY: f64 = 0.03;
/// The policy aims to spend this share of the budget, so that a surprise does not overdraw it.
const AIM: f64 = 0.5;
/// The budget's worth at the aim, and at most, in multiples of the revision's cost. That it is finite keeps a goal
/// that cannot be met from buying pods without end.
const WORTH_AT_AIM: f64 = 0.6;
const MAX_WORTH: f64 = 4.0;
/// The worth grows by a factor of e to this power with each whole budget that is spent.
const STEERING: f64 = 5.0;
/// Delays beyond this many budgets are forgiven, so that one bad hour does not set the price for days.
const MAX_SPENT: f64 = 2.0;
/// A short past says little. So the budget of this many seconds, and this many requests, counts as spent at the aim.
const PRIOR_SECONDS: f64 = 1000.0;
const PRIOR_REQUESTS: f64 = 10.0;
/// A revision that is mostly at zero counts as having this many pods, so that its requests have a price too.
const MIN_PODS: f64 = 0.4;
/// The slower pods start, the more requests one surprise delays. The price rises by this power of the lead, over
/// that of a pod which starts in 10 s.
const LEAD_POWER: f64 = 0.6;
const USUAL_LEAD: f64 = 12.0;

/// Decaying sums of the requests, the delays among them, and the pods that the policy asked for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spending {
    seconds: f64,
    requests: f64,
    delayed: f64,
    pod_seconds: f64,
    recent_seconds: f64,
    recent_requests: f64,
}

impl Spending {
    pub fn pass(&mut self, seconds: f64, pods: f64) {
        let fade = |memory: f64| ((-seconds / memory).exp(), -(-seconds / memory).exp_m1() * memory);
        let (kept, added) = fade(BUDGET_MEMORY);
        (self.requests, self.delayed) = (self.requests * kept, self.delayed * kept);
        (self.seconds, self.pod_seconds) =
            (self.seconds * kept + added, self.pod_seconds * kept + added * pods);
        let (kept, added) = fade(RECENT_MEMORY);
        (self.recent_seconds, self.recent_requests) =
            (self.recent_seconds * kept + added, self.recent_requests * kept);
    }

    pub fn count(&mut self, requests: f64, delayed: f64, max_delayed: f64) {
        (self.requests, self.recent_requests) = (self.requests + requests, self.recent_requests + requests);
        self.delayed =
            (self.delayed + delayed).min(MAX_SPENT * (self.requests * max_delayed + PRIOR_REQUESTS));
    }

    /// In requests a second.
    pub fn request_rate(&self) -> f64 {
        self.requests.max(1.0) / self.seconds.max(1.0)
    }

    /// How busy the revision is, in requests a second. It is above 0.
    pub fn activity(&self) -> f64 {
        self.recent_requests / self.recent_seconds.max(1.0) + MIN_ACTIVITY * self.request_rate()
    }

    /// In pod-seconds. `max_delayed` is above 0.
    pub fn price_of_a_delay(&self, max_delayed: f64, lead: f64) -> f64 {
        let (seconds, rate) = (self.seconds.max(1.0), self.request_rate());
        let prior = PRIOR_REQUESTS + PRIOR_SECONDS * rate * max_delayed;
        let spent = (self.delayed + prior * AIM) / (self.requests * max_delayed + prior);
        let worth = (WORTH_AT_AIM * (STEERING * (spent - AIM)).exp()).min(MAX_WORTH);
        let pods = (self.pod_seconds / seconds).max(MIN_PODS);
        worth * (lead / USUAL_LEAD).powf(LEAD_POWER) * pods / (rate * max_delayed)
    }
}
