//! Visits, with idle times between them, and how many pod-seconds may go into avoiding the next cold start.
//!
//! A cold start delays a request whatever the headroom, so the goal alone would mean never going to zero. The
//! allowance is instead what Knative's rule would have spent, less what was spent.

use super::idle::{self, IdleTimes};
use crate::autoscaler::demand::Tick;
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;

/// The share of the savings that one idle time may use, or of the debt that it pays back.
const PAYBACK: f64 = 0.3;
/// The most savings, in seconds of the pods that a visit needs. Older savings lapse.
const MAX_SAVED: f64 = 3000.0;
/// Extra allowance in seconds, for each pod beyond the first: a cold start of many pods delays many requests.
const LOAN: f64 = 175.0;
/// Of the requests that pile up in a cold start, the share that shows in the average of Knative's panic window.
const SHARE_IN_PANIC_WINDOW: f64 = 0.66;
/// A visit's opening lasts this many start-up times. Each visit leaves this share of the highest earlier one.
const OPENING: f64 = 2.0;
const OPENING_KEPT: f64 = 0.85;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Visits {
    pub idle_times: IdleTimes,
    loaded_at: Second,
    /// The seconds without load that have been observed since. A stale one is none.
    quiet: f64,
    /// The seats that visits have needed before more pods could start, and when the latest began.
    opening: f64,
    opened_at: Second,
    /// The pods that are worth having for the next visit.
    warm_pods: f64,
    /// The first load after an empty stable window.
    began: Second,
    /// The arrivals within a start-up time of `began`. Knative's rule takes them all for load, and scales for them.
    first_arrivals: f64,
    /// The pods that those arrivals usually make Knative's rule start, beyond the first.
    typical_overshoot: f64,
    /// The savings in pod-seconds, as of `charged_at`, since when there have been `pods`.
    saved: f64,
    charged_at: Second,
    pods: u32,
}

impl Visits {
    pub fn new(first: &Tick) -> Self {
        Self {
            idle_times: IdleTimes::new(),
            loaded_at: first.t,
            quiet: 0.0,
            opening: 0.0,
            opened_at: first.t,
            warm_pods: 0.0,
            began: first.t,
            first_arrivals: 0.0,
            typical_overshoot: 0.0,
            saved: 0.0,
            charged_at: first.t,
            pods: first.pods,
        }
    }

    /// `seats` is the demand of the last minute.
    pub fn observe(&mut self, tick: &Tick, settings: &Settings, seats: f64, lead: f64) {
        if tick.has_load || self.pods != tick.pods {
            self.saved -= f64::from(self.pods) * tick.t.since(self.charged_at).as_secs_f64();
            (self.charged_at, self.pods) = (tick.t, tick.pods);
        }
        if !tick.has_load {
            self.quiet += 1.0;
            return;
        }
        let (gap, window) = (self.idle_for(tick.t), settings.stable_window.as_secs_f64());
        let kpa_pods = |load: f64| settings.pods_at_target(load).max(1.0);
        // Knative's count falls as its window empties.
        self.saved +=
            if gap > window { window * (kpa_pods(seats) + 1.0) / 2.0 } else { gap * kpa_pods(seats) };
        if gap > idle::MIN_IDLE_SECONDS {
            self.idle_times.record(gap);
            (self.opening, self.opened_at) = (self.opening * OPENING_KEPT, tick.t);
        }
        if tick.t.since(self.opened_at).as_secs_f64() < lead * OPENING {
            self.opening = self.opening.max(tick.seats);
        }
        if gap > window {
            (self.began, self.first_arrivals) = (tick.t, 0.0);
        }
        if tick.t.since(self.began).as_secs_f64() < lead {
            let before = kpa_pods(self.first_arrivals);
            self.first_arrivals += tick.arrivals * SHARE_IN_PANIC_WINDOW;
            self.saved += (kpa_pods(self.first_arrivals) - before) * (window + lead / 2.0);
        }
        (self.loaded_at, self.quiet) = (tick.t, 0.0);
    }

    /// Chooses how many of a visit's `pods` are to be ready for the next, and at which ages of this idle time.
    pub fn plan(&mut self, settings: &Settings, pods: f64, lead: f64) {
        let pods = pods.min((self.opening / settings.capacity_per_pod).ceil().max(1.0));
        self.warm_pods = pods;
        let window = settings.stable_window.as_secs_f64();
        self.saved = self.saved.clamp(-MAX_SAVED * pods, MAX_SAVED * pods);
        let overshoot = (settings.pods_at_target(self.first_arrivals) - 1.0).max(0.0);
        self.typical_overshoot += (overshoot - self.typical_overshoot) * PAYBACK;
        let allowance =
            ((self.typical_overshoot + 1.0) * window + self.saved * PAYBACK).max(0.0) + LOAN * (pods - 1.0);
        self.idle_times.plan(allowance / pods.max(1.0), window, lead);
    }

    /// Whether the last second was the visit's last.
    pub fn has_just_ended(&self) -> bool {
        self.quiet == idle::MIN_IDLE_SECONDS
    }

    pub fn is_over(&self) -> bool {
        self.quiet >= idle::MIN_IDLE_SECONDS
    }

    pub fn idle_for(&self, now: Second) -> f64 {
        now.since(self.loaded_at).as_secs_f64()
    }

    /// The pods to have while no request comes.
    pub fn pods(&self, now: Second, lead: f64) -> f64 {
        if self.idle_times.is_warm(self.idle_for(now), lead) { self.warm_pods } else { 0.0 }
    }

    pub fn next_change(&self, now: Second, lead: f64) -> Option<Second> {
        self.idle_times.next_change(self.idle_for(now), lead).map(|age| self.loaded_at + age.ceil() as i64)
    }
}
