//! One signal's recent totals, and the pods that they call for.
//!
//! The totals are not kept in the load's `Windows`, which follow Knative: there a second without a sample counts as
//! 0, and samples of one second add up. Here a gap is left out, a later total replaces an earlier one of the same
//! second, and a total can be partial.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Reading, Surroundings};
use crate::autoscaler::scaling::{PanicTimer, SignalCount, SignalRule, pods};
use crate::autoscaler::settings::{Aggregation, Query, Settings, Signal, SignalSource};
use crate::autoscaler::time::{Second, whole_seconds};
use crate::autoscaler::window::newest_weight;

/// How long a reading stays fresh. A wake is decided ahead of its second's readings.
const MAX_READING_AGE: Duration = Duration::from_secs(2);

struct Total {
    at: Second,
    value: f64,
    /// The number as it was read, which differs from `value` for an answer per pod.
    reading: f64,
    /// `value` has yet to be multiplied by the pods.
    is_per_pod: bool,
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
    /// The first of the readings that have all been stale.
    stale_since: Option<Second>,
    /// The ready pods at each decision of the window, for a query whose answer is per pod.
    ready_pods: VecDeque<(Second, u32)>,
    pub panic: PanicTimer,
}

impl SignalWindow {
    pub fn new(signal: &Signal) -> Self {
        Self {
            signal: signal.clone(),
            has_asked: false,
            totals: VecDeque::new(),
            fresh_at: None,
            stale_since: None,
            ready_pods: VecDeque::new(),
            panic: PanicTimer::default(),
        }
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
        let (is_per_pod, is_partial) = (self.is_per_pod(), reading.stale);
        self.totals.extend(reading.total.map(|value| Total {
            at: now,
            value,
            reading: value,
            is_per_pod,
            is_partial,
        }));
        self.fresh_at = (!reading.stale).then_some(now);
        self.stale_since = reading.stale.then(|| self.stale_since.unwrap_or(now));
        self.has_asked |= reading.total > Some(0.0) || self.fallback_pods(now).is_some();
    }

    pub fn forget_before(&mut self, now: Second) {
        self.totals.retain(|it| it.at >= now);
        self.ready_pods.clear();
        self.stale_since = self.stale_since.map(|since| since.max(now));
        (self.fresh_at, self.panic) = (self.fresh_at.filter(|&at| at >= now), PanicTimer::default());
    }

    fn is_stale(&self, now: Second) -> bool {
        self.fresh_at.is_none_or(|at| now.since(at) > MAX_READING_AGE)
    }

    fn fallback_pods(&self, now: Second) -> Option<u32> {
        self.signal
            .fallback_pods
            .filter(|_| self.stale_since.is_some_and(|since| now.since(since) >= self.signal.stable_window))
    }

    /// Whether the signal is a reason to run at all, or may be one and cannot be read. A resource never is, as an
    /// idle pod uses some too.
    pub fn is_active(&self, now: Second) -> bool {
        !self.signal.is_resource()
            && (self.is_stale(now) || self.peak(now) > Some(self.signal.activation_threshold))
    }

    /// The count, and for how much longer the signal is in panic.
    pub fn ask(
        &mut self,
        now: Second,
        settings: &Settings,
        around: &Surroundings,
    ) -> (SignalCount, Option<Duration>) {
        let (Signal { target, stable_window, activation_threshold, .. }, seen) = (&self.signal, &around.seen);
        let (target, stable_window, activation_threshold) = (*target, *stable_window, *activation_threshold);
        let [stable, recent] = self.loads(now, settings, around.ready_pods);
        let name = self.signal.name.clone();
        let count =
            SignalCount { name, load: stable, target, pods: 0, stale: self.is_stale(now), rule: None };
        if seen.path.unreachable && self.signal.is_query() {
            // Its successor has the same query, so a revision that has been replaced would never go.
            return (SignalCount { stale: false, ..count }, None);
        }
        let is_below_threshold =
            self.peak(now).is_some_and(|peak| peak > 0.0 && peak <= activation_threshold);
        let may_only_size =
            self.signal.is_resource() || (is_below_threshold && self.fallback_pods(now).is_none());
        if may_only_size && !(around.is_kept && seen.asked_for() > 0) {
            return (SignalCount { rule: Some(SignalRule::Inactive), ..count }, None);
        }
        let pods_for = |load: Option<f64>| pods(without_noise(load.unwrap_or(0.0) / target).ceil());
        // Only a rise is a burst. Pods that do not follow, as when we only observe, must not keep a panic going.
        let is_rising = pods_for(recent) > pods_for(stable);
        if is_rising {
            self.panic.observe(now, pods_for(recent).into(), settings, seen);
        }
        let left = self.panic.remaining(now, stable_window);
        let load = if left.is_some() && is_rising { recent } else { stable };
        let mut count = SignalCount { load, pods: pods_for(load), ..count };
        let present = seen.asked_for();
        if present != count.pods
            && load.is_some_and(|load| load > 0.0 && self.signal.tolerates(load / f64::from(present)))
        {
            (count.pods, count.rule) = (present, Some(SignalRule::Tolerance));
        }
        if let Some(fallback) = self.fallback_pods(now).filter(|&fallback| fallback > count.pods) {
            (count.pods, count.rule) = (fallback, Some(SignalRule::Fallback));
        }
        (count, left)
    }

    /// The totals of the stable and the panic window.
    fn loads(&mut self, now: Second, settings: &Settings, ready_pods: u32) -> [Option<f64>; 2] {
        let Signal { stable_window, panic_window, .. } = self.signal;
        // The metrics API has averaged already. Like the HPA, we follow a rise at once, and a fall once it has lasted.
        if self.signal.is_resource() {
            return [self.peak(now).map(without_noise); 2];
        }
        if self.is_per_pod() {
            self.multiply_new_answers(now, ready_pods);
        }
        [stable_window, panic_window].map(|window| self.average(now, window, settings))
    }

    fn is_per_pod(&self) -> bool {
        matches!(self.signal.source, SignalSource::Query(Query { per_pod: true, .. }))
    }

    /// Makes totals of the answers since the last decision, so that no later count changes them.
    fn multiply_new_answers(&mut self, now: Second, ready_pods: u32) {
        let Signal { target, stable_window, .. } = self.signal;
        while self.ready_pods.pop_front_if(|(at, _)| now.since(*at) > stable_window).is_some() {}
        self.ready_pods.push_back((now, ready_pods.max(1)));
        let counts = || self.ready_pods.iter().map(|&(_, pods)| f64::from(pods));
        let ready = f64::from(ready_pods.max(1));
        // An answer may be of any count in the window. Times the newest, each step would be taken again and again.
        let total = |per_pod: f64| match per_pod {
            _ if self.signal.tolerates(per_pod) => per_pod * ready,
            _ if per_pod > target => (per_pod * counts().fold(ready, f64::min)).max(target * ready),
            _ => (per_pod * counts().fold(ready, f64::max)).min(target * ready),
        };
        for answer in self.totals.iter_mut().rev().take_while(|answer| answer.is_per_pod) {
            (answer.value, answer.is_per_pod) = (total(answer.reading), false);
        }
    }

    fn peak(&self, now: Second) -> Option<f64> {
        let in_window = self.totals.iter().filter(|total| now.since(total.at) < self.signal.stable_window);
        in_window.map(|total| total.reading).reduce(f64::max)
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
