//! The part of [`Demand`] that outlasts a restart. Its queue does not.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Demand;
use crate::autoscaler::scaling::Observation;
use crate::autoscaler::time::Second;

/// The fields are those of [`Demand`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Learned {
    startup_millis: Option<u32>,
    seat_seconds: f64,
    completions: f64,
    durations: [f64; 2],
    requests: f64,
    measured_requests: f64,
    delayed: f64,
    /// In Unix seconds.
    counted_at: i64,
}

impl Learned {
    pub fn is_sound(&self) -> bool {
        // The completions are a difference of samples, which can be below zero.
        let [latest, earlier] = self.durations;
        [self.seat_seconds, latest, earlier, self.requests, self.measured_requests, self.delayed]
            .iter()
            .all(|&amount| amount >= 0.0)
    }
}

impl Demand {
    pub fn learned(&self, seen: &Observation) -> Learned {
        Learned {
            startup_millis: self.startup.learned.map(|took| took.as_millis().try_into().unwrap_or(u32::MAX)),
            seat_seconds: self.seat_seconds,
            completions: self.completions,
            durations: self.durations,
            requests: self.requests,
            measured_requests: self.measured_requests,
            delayed: self.delayed,
            counted_at: seen.wall(self.counted_at),
        }
    }

    pub fn restore(&mut self, now: Second, seen: &Observation, learned: &Learned) {
        let startup = learned.startup_millis.map(|millis| Duration::from_millis(millis.into()));
        self.startup.learned = startup.or(self.startup.learned);
        (self.seat_seconds, self.completions) = (learned.seat_seconds, learned.completions);
        self.durations = learned.durations;
        (self.requests, self.delayed) = (learned.requests, learned.delayed);
        self.measured_requests = learned.measured_requests;
        self.counted_at = (Second(learned.counted_at) - seen.wall_offset_seconds).min(now);
    }
}
