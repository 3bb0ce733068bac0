//! What the settings and the measured durations mean for the policy in one second.

use crate::autoscaler::demand::Queue;

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub seats_per_pod: f64,
    /// The share of requests that may be delayed.
    pub max_delayed: f64,
    /// The seconds from a rise in demand until a pod for it is ready.
    pub lead: f64,
    /// Whether a request that finds no pod waits too long.
    pub is_cold_start_late: bool,
    pub queue: Queue,
}

impl Terms {
    /// The seat-seconds that a request takes. Under the metric `rps`, whose queue has no duration, that is one.
    pub fn work(&self) -> f64 {
        if self.queue.duration > 0.0 { self.queue.duration } else { 1.0 }
    }

    /// The share of a short peak that needs seats, if its requests may queue for `waits` times the longest wait.
    pub fn unqueued(&self, waits: f64) -> f64 {
        self.work() / (self.work() + waits * self.queue.max_wait)
    }

    pub fn pods_for(&self, seats: f64) -> f64 {
        // The margin keeps float noise from tipping an exact multiple over.
        (seats / self.seats_per_pod - 1e-6).ceil().max(0.0)
    }

    /// The share of a second's arrivals that these pods delay, behind a backlog in seat-seconds.
    pub fn delayed_share(&self, pods: f64, seats: f64, backlog: f64) -> f64 {
        if pods > 0.0 {
            self.queue.delayed_share(backlog, seats, pods * self.seats_per_pod)
        } else {
            f64::from(self.is_cold_start_late)
        }
    }
}
