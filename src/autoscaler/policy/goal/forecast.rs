//! The demand that pods asked for now will meet.
//!
//! Four averages of the arrivals, from quick to slow, each count for as much as they have lately been right. So a
//! steady rate is averaged over minutes, and a step is believed within seconds.

use serde::{Deserialize, Serialize};

use super::terms::Terms;
use crate::autoscaler::demand::Tick;

/// The averages' memories, in seconds.
const MEMORIES: [f64; 4] = [3.0, 12.0, 48.0, 192.0];
/// The chance in each second that another average becomes the right one. An average that is quicker than a pod starts
/// gets less, since what it sees may be over by then.
const SWITCH_CHANCE: f64 = 0.00013;
/// How much of the way to the forecast an average goes in a second, while quicker ones are believed over it.
const CATCH_UP: f64 = 0.005;
/// The memory of `Forecast::clumping`, in seconds.
const CLUMPING_MEMORY: f64 = 600.0;
/// A pod is of use from one lead ahead for a while. The forecast is for this many leads ahead.
const HORIZON_LEADS: f64 = 3.4;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Forecast {
    /// In seconds.
    age: f64,
    /// In requests a second, in the order of `MEMORIES`.
    averages: [f64; 4],
    weights: [f64; 4],
    /// The variance of a second's arrivals over their mean: 1 for independent requests, and more for clumps.
    clumping: f64,
    /// In requests a second.
    pub rate: f64,
    pub seats: f64,
}

impl Forecast {
    pub fn new() -> Self {
        Self { age: 0.0, averages: [0.0; 4], weights: [0.25; 4], clumping: 1.0, rate: 0.0, seats: 0.0 }
    }

    /// Lets seconds without a request pass.
    pub fn rest(&mut self, seconds: f64) {
        self.age += seconds;
        for (average, memory) in self.averages.iter_mut().zip(MEMORIES) {
            *average *= (-seconds / memory).exp();
        }
    }

    pub fn observe(&mut self, tick: &Tick, terms: &Terms) {
        self.age += 1.0;
        self.weigh(tick.arrivals, terms.lead);
        for (average, memory) in self.averages.iter_mut().zip(MEMORIES) {
            *average += (tick.arrivals - *average) / memory.min(self.age);
        }
        let rate: f64 =
            self.weights.iter().zip(self.averages).map(|(weight, average)| weight * average).sum();
        let mut quicker = 0.0;
        for (average, weight) in self.averages.iter_mut().zip(self.weights) {
            *average += (rate - *average) * CATCH_UP * quicker;
            quicker += weight;
        }
        self.rate = rate;
        // Long requests that are open now will still be open then.
        let staying = (-HORIZON_LEADS * terms.lead / terms.work()).exp();
        self.seats = tick.seats * staying + self.rate * terms.work() * (1.0 - staying);
    }

    /// Bayes' rule, with arrivals as Poisson counts of which a clump is one piece of evidence.
    fn weigh(&mut self, arrivals: f64, lead: f64) {
        let clumping = self.clumping.max(1.0);
        let fits: [f64; 4] = std::array::from_fn(|index| {
            // An average of nothing does not rule out a quarter of a request in its memory.
            let expected = self.averages[index].max(0.0) + 0.25 / MEMORIES[index];
            (arrivals * expected.ln() - expected) / clumping
        });
        let best = fits.into_iter().fold(f64::MIN, f64::max);
        let believed: [f64; 4] =
            std::array::from_fn(|index| self.weights[index] * (fits[index] - best).exp());
        let total = believed.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        self.weights = std::array::from_fn(|index| {
            believed[index] / total + SWITCH_CHANCE * (MEMORIES[index] / lead).min(2.0)
        });
        let total: f64 = self.weights.iter().sum();
        self.weights = self.weights.map(|weight| weight / total);

        let usual = self.averages[1];
        if usual > 0.1 {
            // Cut at three standard deviations, so that a step is not taken for clumping.
            let ratio = ((arrivals - usual).powi(2) / (usual + 0.1)).min(9.0 * clumping);
            self.clumping += (ratio - self.clumping) / CLUMPING_MEMORY;
        }
    }
}
