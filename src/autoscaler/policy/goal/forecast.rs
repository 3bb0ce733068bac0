//! Three guesses at the demand that pods asked for now will meet.

use crate::autoscaler::demand::{Queue, Tick};

/// The quick forecast averages over this share of a start-up time, but at least so many seconds.
const QUICK_SHARE: f64 = 0.4;
const MIN_QUICK_SECONDS: f64 = 3.0;
/// The smooth forecast averages over so many seconds and this share of a start-up time.
const MIN_SMOOTH_SECONDS: f64 = 30.0;
const SMOOTH_SHARE: f64 = 0.25;
/// How much of a rising trend is believed. A falling one is not, since pods go at once.
const TREND: f64 = 0.7;

/// A spike is this many times the demand before it, and at least so many seats.
const SPIKE: f64 = 4.0;
const MIN_SPIKE_SEATS: f64 = 16.0;
/// A forecast below this many seats counts as none.
const EMPTY_SEATS: f64 = 0.05;

/// Which forecast a rule goes by.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Horizon {
    /// Follows a step within seconds, and noise too.
    Seconds,
    Minute,
    /// Follows nothing: this many seats.
    Fixed(f32),
}

/// The forecasts, in seats.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Forecast {
    /// In seconds.
    age: f64,
    offered: f64,
    /// The offered seats of the last three seconds, newest first.
    latest: [f64; 3],
    soon: f64,
    /// Smoothed once and twice. Their difference is the trend.
    minute: [f64; 2],
    lead: f64,
}

impl Forecast {
    /// `lead` is the seconds until a pod asked for now is ready.
    pub fn observe(&mut self, tick: &Tick, queue: Queue, lead: f64) {
        self.age += 1.0;
        self.lead = lead;
        let age = self.age;
        let follow = |mean: &mut f64, value: f64, seconds: f64| *mean += (value - *mean) / seconds.min(age);
        // What comes all in one second is a backlog. It counts as a rate once a second one follows.
        let most = (self.offered.max(self.latest[0].min(tick.offered)) * SPIKE).max(MIN_SPIKE_SEATS);
        let seats = tick.seats.min(most.max(self.soon * SPIKE));
        self.offered += (tick.offered.min(most) - self.offered) / (lead * QUICK_SHARE).max(MIN_QUICK_SECONDS);
        self.latest = [tick.offered, self.latest[0], self.latest[1]];
        // Arrivals show a rise before long requests have piled up. One that has lasted needs no smoothing.
        let lasting = self.latest.into_iter().fold(f64::INFINITY, f64::min);
        let staying = (-lead / queue.duration).exp();
        self.soon = seats * staying + self.offered.max(lasting) * (1.0 - staying);
        let memory = self.memory();
        follow(&mut self.minute[0], seats, memory);
        let once = self.minute[0];
        follow(&mut self.minute[1], once, memory * 2.0);
    }

    pub fn is_empty(&self) -> bool {
        self.minute[0] < EMPTY_SEATS
    }

    fn memory(&self) -> f64 {
        MIN_SMOOTH_SECONDS + self.lead * SMOOTH_SHARE
    }

    pub fn seats(&self, horizon: Horizon) -> f64 {
        match horizon {
            Horizon::Seconds => self.soon,
            Horizon::Minute => {
                let memory = self.memory();
                let slope = (self.minute[0] - self.minute[1]) / (memory * 2.0);
                self.minute[0] + slope.max(0.0) * (memory + self.lead) * TREND
            }
            Horizon::Fixed(seats) => seats.into(),
        }
    }
}
