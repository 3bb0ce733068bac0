//! What the samples say of the work that arrives, apart from the queue that too few pods made of it.
//!
//! Work is measured in the revision's metric, whose unit is called a seat here, as in Kubernetes' API Priority and
//! Fairness. A pod has `capacity_per_pod` seats. They are a model's measure, and no limiter's permits.

mod arriving;
mod learned;
mod queue;
mod startup;

use std::time::Duration;

pub use arriving::ArrivingWork;
pub use learned::Learned;
pub use queue::Queue;

use super::sample::Load;
use super::scaling::{LoadKind, Observation};
use super::settings::{Metric, Settings};
use super::time::Second;
use startup::Startup;

/// A request's assumed duration in seconds, until requests have been seen to end.
const INITIAL_DURATION: f64 = 1.0;
/// A request's assumed duration in seconds, for pods that do not count requests. A long one errs towards more pods,
/// and suits model servers.
const UNKNOWN_DURATION: f64 = 5.0;
/// The memory of the estimate of a request's duration, in seconds with load.
const DURATION_MEMORY: f64 = 120.0;
/// The memory of the share of delayed requests, in seconds.
const DELAY_MEMORY: f64 = 3600.0;
/// The share of delayed requests is called measured if at least this share of the requests were.
const MIN_MEASURED_SHARE: f64 = 0.99;

/// One second's demand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    pub t: Second,
    /// The same second by the wall clock, in Unix seconds. Unlike `t`, it can step either way.
    pub wall: i64,
    pub arrivals: f64,
    /// The seats that would have been in use, had there been enough all along.
    pub seats: f64,
    /// If measured, the requests whose wait crossed max-wait in this second, or that were refused. Those may be
    /// more than the arrivals. Otherwise an estimate of how many of the arrivals wait too long.
    pub delayed: f64,
    pub is_measured: bool,
    pub ready_pods: u32,
    /// The pods that are ready or starting.
    pub pods: u32,
    pub has_load: bool,
}

pub struct Demand {
    startup: Startup,
    /// The load of the second before.
    load: Load,
    ready_pods: u32,
    /// Decaying sums, whose ratio is a request's duration by Little's law.
    seat_seconds: f64,
    completions: f64,
    /// A request's duration in seconds: this second's estimate, and the one before.
    durations: [f64; 2],
    /// The requests that are open only because of earlier waits.
    excess: f64,
    backlog: f64,
    /// Decaying sums, as of `counted_at`.
    requests: f64,
    delayed: f64,
    measured_requests: f64,
    counted_at: Second,
}

impl Demand {
    pub fn new(seen: &Observation) -> Self {
        Self {
            startup: Startup::new(seen),
            load: Load::default(),
            ready_pods: seen.ready_pods,
            seat_seconds: 0.0,
            completions: 0.0,
            durations: [INITIAL_DURATION; 2],
            excess: 0.0,
            backlog: 0.0,
            requests: 0.0,
            delayed: 0.0,
            measured_requests: 0.0,
            counted_at: Second::default(),
        }
    }

    pub fn startup(&self, settings: &Settings) -> Duration {
        self.startup.estimate(settings)
    }

    /// Whether a request that finds no pod waits for longer than max-wait.
    pub fn is_cold_start_late(&self, settings: &Settings) -> bool {
        self.startup.outlasts(settings.max_wait, settings)
    }

    pub fn delayed_ratio(&self) -> Option<f64> {
        (self.requests > 0.0).then(|| (self.delayed / self.requests).min(1.0))
    }

    pub fn is_delay_measured(&self) -> bool {
        self.requests > 0.0 && self.measured_requests >= MIN_MEASURED_SHARE * self.requests
    }

    /// The work that is behind its time, in seat-seconds.
    pub fn backlog(&self) -> f64 {
        self.backlog
    }

    /// About how many requests were delayed in the hour before `now`.
    pub fn delayed(&self, now: Second) -> f64 {
        self.delayed * self.kept_until(now)
    }

    /// The share of the decaying sums that is left at `t`. They are brought up to date only while there is load.
    fn kept_until(&self, t: Second) -> f64 {
        (-t.since(self.counted_at).as_secs_f64() / DELAY_MEMORY).exp()
    }

    pub fn queue(&self, settings: &Settings) -> Queue {
        // A sample counts a burst's arrivals in full and its concurrency in part, which for one second
        // looks like quick requests. So the longer of two estimates holds.
        Queue::new(self.durations[0].max(self.durations[1]), settings.max_wait)
    }

    pub fn observe(&mut self, t: Second, settings: &Settings, seen: &Observation, load: Load) -> Tick {
        self.startup.observe(t, settings, seen);
        let before = std::mem::replace(&mut self.load, load);
        // The count changed at some moment within the second.
        let ready_before = std::mem::replace(&mut self.ready_pods, seen.ready_pods);
        let capacity = (settings.capacity(ready_before) + settings.capacity(seen.ready_pods)) / 2.0;
        let pods = seen.expected_pods.unwrap_or(0).max(seen.ready_pods);
        let mut tick = Tick {
            t,
            wall: seen.wall(t),
            ready_pods: seen.ready_pods,
            pods,
            has_load: !load.is_zero(),
            ..Tick::default()
        };
        if load.is_zero() && before.is_zero() {
            return tick;
        }
        if settings.metric == Metric::Rps {
            // A rate is not inflated by a queue, so here the queue is only supposed.
            self.durations = [0.0; 2];
            self.backlog = self.queue(settings).backlog_after(self.backlog, load.rps, capacity);
            (tick.arrivals, tick.seats) = (load.rps, load.rps);
        } else {
            let served = load.concurrency.min(capacity);
            // While requests queue, the seats in use are known only if the pods stayed the same.
            if served == load.concurrency || (ready_before == seen.ready_pods && served > 0.0) {
                let ended = load.rps - (load.concurrency - before.concurrency);
                // A lost request ends without a seat. The count of those may be of another second than the load.
                self.time_requests(served, ended - f64::from(seen.harm.lost).min(ended.max(0.0)));
            }
            let duration = if seen.load_kind == LoadKind::Gauge { UNKNOWN_DURATION } else { self.duration() };
            self.durations = [duration, self.durations[0]];
            let queue = self.queue(settings);
            let growth = queue.turnover * (load.concurrency - served - self.excess);
            self.excess = (self.excess + growth).min(load.concurrency);
            self.backlog = self.excess * queue.duration;
            tick.seats = (served + growth * queue.duration).max(0.0);
            tick.arrivals =
                if seen.load_kind == LoadKind::Gauge { tick.seats / queue.duration } else { load.rps };
        }
        if !tick.has_load {
            (self.backlog, tick.seats) = (0.0, 0.0);
        }
        let share = if capacity > 0.0 {
            self.queue(settings).delayed_share(self.backlog, tick.seats, capacity)
        } else {
            f64::from(self.is_cold_start_late(settings))
        };
        // Without a hard limit, requests wait inside the app, where no proxy sees it.
        let measured = seen.delayed_requests.filter(|_| settings.container_concurrency > 0);
        tick.is_measured = measured.is_some();
        tick.delayed = measured.map_or(tick.arrivals * share, f64::from);
        let kept = self.kept_until(t);
        self.counted_at = t;
        self.requests = self.requests * kept + tick.arrivals;
        self.delayed = self.delayed * kept + tick.delayed;
        self.measured_requests = self.measured_requests * kept + tick.arrivals * f64::from(tick.is_measured);
        tick
    }

    fn time_requests(&mut self, served: f64, ended: f64) {
        let kept = 1.0 - 1.0 / DURATION_MEMORY;
        self.seat_seconds = self.seat_seconds * kept + served;
        self.completions = self.completions * kept + ended;
    }

    fn duration(&self) -> f64 {
        // The first guess stands in for what is missing of one whole request.
        let missing = (1.0 - self.completions).clamp(0.0, 1.0);
        ((self.seat_seconds + INITIAL_DURATION * missing) / self.completions.max(1.0)).max(1e-6)
    }
}
