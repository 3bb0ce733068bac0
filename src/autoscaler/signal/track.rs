//! One signal's recent totals, and the pods that they call for.
//!
//! The totals are not kept in the load's `Windows`, which follow Knative: there a second without a sample counts as
//! 0, and samples of one second add up. Here a gap is left out, a later total replaces an earlier one of the same
//! second, and a total can be partial.

use std::collections::VecDeque;
use std::time::Duration;

use super::Reading;
use crate::autoscaler::scaling::{Observation, PanicTimer, SignalCount, pods};
use crate::autoscaler::settings::{Aggregation, Settings, Signal, SignalSource};
use crate::autoscaler::time::{Second, whole_seconds};
use crate::autoscaler::window::newest_weight;

/// How long a reading stays fresh. A wake is decided ahead of its second's readings.
const MAX_READING_AGE: Duration = Duration::from_secs(2);

struct Total {
    at: Second,
    value: f64,
    /// The reading was stale, so the true total may be higher.
    is_partial: bool,
}

pub struct SignalWindow {
    pub signal: Signal,
    pub has_asked: bool,
    /// Oldest first.
    totals: VecDeque<Total>,
    /// The latest reading, unless that was stale.
    fresh_at: Option<Second>,
    pub panic: PanicTimer,
}

impl SignalWindow {
    pub fn new(signal: &Signal) -> Self {
        let (signal, totals) = (signal.clone(), VecDeque::new());
        Self { signal, has_asked: false, totals, fresh_at: None, panic: PanicTimer::default() }
    }

    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.signal.name == next.signal.name
            && match (&self.signal.source, &next.signal.source) {
                (SignalSource::Query(old), SignalSource::Query(new)) => old.query == new.query,
                (old, new) => old == new,
            }
    }

    pub fn inherit(&mut self, old: Self) {
        *self = Self { signal: self.signal.clone(), ..old };
    }

    pub fn record(&mut self, now: Second, reading: &Reading) {
        let window = self.signal.stable_window;
        while self.totals.pop_front_if(|it| now.since(it.at) >= window).is_some() {}
        self.totals.pop_back_if(|it| it.at == now);
        self.totals.extend(reading.total.map(|value| Total { at: now, value, is_partial: reading.stale }));
        self.fresh_at = (!reading.stale).then_some(now);
        self.has_asked |= reading.total > Some(0.0);
    }

    pub fn forget_before(&mut self, now: Second) {
        self.totals.retain(|it| it.at >= now);
        (self.fresh_at, self.panic) = (self.fresh_at.filter(|&at| at >= now), PanicTimer::default());
    }

    /// The count, and for how much longer the signal is in panic.
    pub fn ask(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
    ) -> (SignalCount, Option<Duration>) {
        let Signal { target, stable_window, panic_window, .. } = self.signal;
        let [stable, recent] = [stable_window, panic_window].map(|it| self.average(now, it, settings));
        let pods_for = |load: Option<f64>| pods(without_noise(load.unwrap_or(0.0) / target).ceil());
        let stale = self.fresh_at.is_none_or(|at| now.since(at) > MAX_READING_AGE);
        let count = SignalCount { name: self.signal.name.clone(), load: stable, target, pods: 0, stale };
        if seen.path.unreachable && self.signal.is_query() {
            // Its successor has the same query, so a revision that has been replaced would never go.
            return (SignalCount { stale: false, ..count }, None);
        }
        // Only a rise is a burst. Pods that do not follow, as when we only observe, must not keep a panic going.
        let is_rising = pods_for(recent) > pods_for(stable);
        if is_rising {
            self.panic.observe(now, pods_for(recent).into(), settings, seen);
        }
        let left = self.panic.remaining(now, stable_window);
        let load = if left.is_some() && is_rising { recent } else { stable };
        (SignalCount { load, pods: pods_for(load), ..count }, left)
    }

    /// Partial totals count only where they raise the average. Else they would lower the count once the signal is
    /// whole again, for as long as they are in the window.
    fn average(&self, now: Second, window: Duration, settings: &Settings) -> Option<f64> {
        let decay = match settings.metric_aggregation_algorithm {
            Aggregation::Linear => 1.0,
            Aggregation::WeightedExponential => 1.0 - newest_weight(whole_seconds(window)),
        };
        let mean = |with_partial: bool| {
            let (mut sum, mut weights, mut weight) = (0.0, 0.0, 1.0);
            let in_window = self.totals.iter().rev().take_while(|it| now.since(it.at) < window);
            for total in in_window.filter(|it| with_partial || !it.is_partial) {
                (sum, weights, weight) = (sum + total.value * weight, weights + weight, weight * decay);
            }
            (weights > 0.0).then(|| sum / weights)
        };
        [false, true].into_iter().filter_map(mean).reduce(f64::max).map(without_noise)
    }
}

/// Rounds to ten digits, so that float noise cannot tip an exact multiple of the target over. A signal has no usual
/// size, so a fixed number of decimals would not do.
fn without_noise(value: f64) -> f64 {
    format!("{value:.9e}").parse().unwrap_or(value)
}
