//! The pods that follow the demand: the forecast, with the headroom that the price of a delay pays for.

use serde::{Deserialize, Serialize};

use super::forecast::Forecast;
use super::held::HeldCount;
use super::terms::Terms;
use crate::autoscaler::demand::Tick;

/// The forecast's error is measured in standard deviations of independent arrivals.
const MIN_ERROR: f64 = 0.6;
const MAX_ERROR: f64 = 8.0;
/// The error is what the demand exceeds in this share of the seconds. It is a quantile because bursts would swamp a
/// variance.
const ERROR_TAIL: f64 = 0.13;
/// The standard deviations that are added at first, and the seconds with load over which they fade.
const CAUTION: f64 = 2.5;
const CAUTION_SECONDS: f64 = 150.0;
/// The error's memory, in seconds with load.
const ERROR_MEMORY: f64 = 1500.0;
/// The share of the arrivals that one more pod spares a delay, for a pod as large as the error, with no headroom.
const SPARED_SHARE: f64 = 0.04;
/// The memory of the highest demand, in seconds with load.
const PEAK_MEMORY: f64 = 25200.0;
/// No forecast is believed beyond this many times the highest demand.
const ABOVE_PEAK: f64 = 1.3;
/// Requests that are short against the longest wait ride out a peak in the queue, but need this share of the headroom.
const MIN_HEADROOM: f64 = 0.3;
/// The count changes only when the need is this many standard deviations past a whole pod.
const HYSTERESIS: f64 = 0.2;
/// A pod that goes and comes back costs its drain and its start. A spare one is kept for this share of those.
const HOLD: f64 = 0.5;
/// No drain counts for more than this many seconds. While no connection ends, their duration seems to be days.
const MAX_DRAIN_SECONDS: f64 = 300.0;
/// Delays beside free seats may take this share of the goal. Beyond it, less of a pod counts as usable, down to
/// `MIN_USABLE`, and by this share of it a second for each whole goal.
const UNEVEN_SHARE: f64 = 0.3;
const MIN_USABLE: f64 = 0.3;
const USABLE_STEP: f64 = 0.0002;
/// Below this usable share, people are told that requests are spread unevenly.
const UNEVEN_USABLE: f64 = 0.8;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reaction {
    pub forecast: Forecast,
    error: f64,
    /// The seconds from which `error` has been learned.
    judged: f64,
    /// The highest demand in seats, which fades.
    peak: f64,
    /// The share of the pods' seats that can be filled before requests wait, which is below 1 if they are spread unevenly.
    usable: f64,
    held: HeldCount,
}

impl Reaction {
    pub fn new() -> Self {
        Self {
            forecast: Forecast::new(),
            error: 1.0,
            judged: 0.0,
            peak: 0.0,
            usable: 1.0,
            held: HeldCount::default(),
        }
    }

    pub fn pods(&self) -> f64 {
        self.held.pods
    }

    pub fn release(&mut self) {
        self.held = HeldCount::default();
    }

    /// Whether requests have often waited at one pod while another had room.
    pub fn is_spread_unevenly(&self) -> bool {
        self.usable < UNEVEN_USABLE
    }

    /// Learns from how far a second's `seats` were from those that were forecast for it.
    pub fn judge(&mut self, forecast: f64, seats: f64, terms: &Terms) {
        if forecast > 0.5 {
            let is_beyond = seats - forecast > self.error * deviation(forecast, terms);
            self.judged += 1.0;
            let step = (f64::from(is_beyond) - ERROR_TAIL) / ERROR_MEMORY.min(10.0 + self.judged / 5.0);
            self.error = (self.error * (1.0 + step)).clamp(MIN_ERROR, MAX_ERROR);
        }
    }

    /// Learns from the measured delays of a second in which the pods together had room.
    pub fn judge_spread(&mut self, delayed: f64, terms: &Terms) {
        let goals = (delayed / (self.forecast.rate * terms.max_delayed).max(1e-9)).min(50.0);
        self.usable = (self.usable - USABLE_STEP * (goals - UNEVEN_SHARE)).clamp(MIN_USABLE, 1.0);
    }

    /// `price` is that of a delay, in pod-seconds.
    pub fn observe(&mut self, tick: &Tick, terms: &Terms, price: f64) {
        self.forecast.observe(tick, terms);
        self.peak = (self.peak * (1.0 - 1.0 / PEAK_MEMORY)).max(tick.seats);
        let deviation = deviation(self.forecast.seats, terms);
        // An error beyond chance is evidence of demand up to the highest so far, and of none above it.
        let seats = self.seats(self.error * deviation, terms, price);
        let seats = seats.min(self.seats(deviation, terms, price).max(self.peak));
        let seats = seats.min(self.max_seats(terms));
        let seats = seats + CAUTION * deviation * (1.0 - self.judged / CAUTION_SECONDS).max(0.0);
        let [least, most] = [-HYSTERESIS, HYSTERESIS]
            .map(|side| terms.pods_for((seats + side * deviation) / self.usable.max(MIN_USABLE)).max(1.0));
        let hold = 2.0 + HOLD * (terms.lead + terms.work().min(MAX_DRAIN_SECONDS));
        self.held.follow(self.held.pods.max(least).min(most), hold);
    }

    /// The forecast in seats, as far as it is believed.
    pub fn believed_seats(&self, terms: &Terms) -> f64 {
        self.forecast.seats.min(self.max_seats(terms))
    }

    fn max_seats(&self, terms: &Terms) -> f64 {
        ABOVE_PEAK * self.peak + 3.0 * deviation(self.forecast.seats, terms)
    }

    /// The capacity at which one more pod spares delays that are worth just what it costs, if the demand is normal.
    fn seats(&self, deviation: f64, terms: &Terms, price: f64) -> f64 {
        let Forecast { seats, rate, .. } = self.forecast;
        let worth = price * rate * SPARED_SHARE * (terms.seats_per_pod / deviation).min(1.0);
        let headroom = deviation * (2.0 * worth.max(1.0).ln()).sqrt();
        ((seats + headroom) * terms.unqueued(0.3)).max(seats + MIN_HEADROOM * headroom)
    }
}

/// How far independent arrivals stray from a mean of `seats`, as far as a queue does not even that out.
fn deviation(seats: f64, terms: &Terms) -> f64 {
    ((seats.max(0.0) + 1.0) * terms.unqueued(0.85)).sqrt()
}
