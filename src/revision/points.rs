//! What the plots of a revision and of its signals draw.

use std::sync::Arc;

use serde::Serialize;

use super::delta_queue::Words;
use super::timeline::{Plotted, Timeline};
use crate::autoscaler::scaling::{Assessment, Decision, SignalCount};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;

/// A decision, or the worst of a minute's decisions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    t: Second,
    /// The time that the point stands for, unless it is one decision.
    seconds: Option<u32>,
    ready_pods: u16,
    desired_pods: u16,
    /// These four are NaN, which JSON shows as null, for a worker. The last three are also while the load is unknown.
    capacity: f32,
    stable_load: f32,
    panic_load: f32,
    excess_burst_capacity: f32,
    proxy_mode: Option<bool>,
    stale: bool,
}

/// A point in 24 bytes, since a fleet holds two million.
#[derive(Clone, Copy, Debug)]
struct Packed {
    /// The seconds since the epoch of its [`Points`], above the two flags. That leaves room for 34 years.
    stamp: u32,
    ready_pods: u16,
    desired_pods: u16,
    capacity: f32,
    stable_load: f32,
    panic_load: f32,
    excess_burst_capacity: f32,
}

impl Packed {
    const PROXY_MODE: u32 = 1;
    const STALE: u32 = 2;
    const FLAGS: u32 = Self::PROXY_MODE | Self::STALE;

    fn of(decision: &Decision, settings: &Settings) -> Self {
        let known = |read: fn(Assessment) -> f64| decision.assessment.map_or(f32::NAN, |it| read(it) as f32);
        let flag = |flag, holds| if holds { flag } else { 0 };
        Self {
            stamp: flag(Self::PROXY_MODE, decision.is_proxied()) | flag(Self::STALE, decision.stale),
            ready_pods: saturated(decision.ready_pods),
            desired_pods: saturated(decision.desired_pods),
            capacity: decision.routing.map_or(f32::NAN, |_| settings.capacity(decision.ready_pods) as f32),
            stable_load: known(|it| it.stable_load),
            panic_load: known(|it| it.panic_load),
            excess_burst_capacity: known(|it| it.excess_burst_capacity as f64),
        }
    }
}

impl Plotted for Packed {
    type Point = Point;

    fn to_words(self) -> Words {
        let [capacity, stable, panic, ebc] =
            [self.capacity, self.stable_load, self.panic_load, self.excess_burst_capacity].map(f32::to_bits);
        let pods = u32::from(self.ready_pods) << 16 | u32::from(self.desired_pods);
        [self.stamp, pods, capacity, stable, panic, ebc]
    }

    fn from_words([stamp, pods, floats @ ..]: Words) -> Self {
        let [capacity, stable_load, panic_load, excess_burst_capacity] = floats.map(f32::from_bits);
        let (ready_pods, desired_pods) = ((pods >> 16) as u16, pods as u16);
        Self { stamp, ready_pods, desired_pods, capacity, stable_load, panic_load, excess_burst_capacity }
    }

    fn t(self) -> u32 {
        self.stamp >> 2
    }

    fn at(self, t: u32) -> Self {
        Self { stamp: t << 2 | self.stamp & Self::FLAGS, ..self }
    }

    fn values(self) -> impl PartialEq {
        let floats = [self.capacity, self.stable_load, self.panic_load, self.excess_burst_capacity];
        (self.stamp & Self::FLAGS, self.ready_pods, self.desired_pods, floats.map(f32::to_bits))
    }

    fn worst(self, other: Self) -> Self {
        Self {
            stamp: self.stamp | other.stamp,
            ready_pods: self.ready_pods.min(other.ready_pods),
            desired_pods: self.desired_pods.max(other.desired_pods),
            capacity: self.capacity.min(other.capacity),
            stable_load: self.stable_load.max(other.stable_load),
            panic_load: self.panic_load.max(other.panic_load),
            excess_burst_capacity: self.excess_burst_capacity.min(other.excess_burst_capacity),
        }
    }

    fn unpack(self, epoch: Second, seconds: Option<u32>) -> Point {
        Point {
            t: epoch + self.t().into(),
            seconds,
            ready_pods: self.ready_pods,
            desired_pods: self.desired_pods,
            capacity: self.capacity,
            stable_load: self.stable_load,
            panic_load: self.panic_load,
            excess_burst_capacity: self.excess_burst_capacity,
            proxy_mode: (!self.capacity.is_nan()).then_some(self.stamp & Self::PROXY_MODE != 0),
            stale: self.stamp & Self::STALE != 0,
        }
    }
}

fn saturated(pods: u32) -> u16 {
    pods.try_into().unwrap_or(u16::MAX)
}

#[derive(Serialize)]
pub struct SignalHistory {
    name: Arc<str>,
    points: Vec<SignalPoint>,
}

/// A signal at a decision, or at its worst in a minute.
#[derive(Serialize)]
struct SignalPoint {
    t: Second,
    seconds: Option<u32>,
    #[serde(flatten)]
    values: SignalValues,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct SignalValues {
    /// The seconds since the epoch of its [`Points`].
    #[serde(skip)]
    offset: u32,
    /// NaN, which JSON shows as null, while the signal has no value.
    load: f32,
    target: f32,
    pods: u32,
    ready_pods: u16,
    stale: bool,
}

impl SignalValues {
    fn of(signal: &SignalCount, decision: &Decision) -> Self {
        Self {
            offset: 0,
            load: signal.load.map_or(f32::NAN, |load| load as f32),
            target: signal.target as f32,
            pods: signal.pods,
            ready_pods: saturated(decision.ready_pods),
            stale: signal.stale,
        }
    }
}

impl Plotted for SignalValues {
    type Point = SignalPoint;

    fn to_words(self) -> Words {
        let Self { offset, load, target, pods, ready_pods, stale } = self;
        [offset, load.to_bits(), target.to_bits(), pods, ready_pods.into(), stale.into()]
    }

    fn from_words([offset, load, target, pods, ready_pods, stale]: Words) -> Self {
        let [load, target] = [load, target].map(f32::from_bits);
        Self { offset, load, target, pods, ready_pods: ready_pods as u16, stale: stale != 0 }
    }

    fn t(self) -> u32 {
        self.offset
    }

    fn at(self, offset: u32) -> Self {
        Self { offset, ..self }
    }

    fn values(self) -> impl PartialEq {
        ([self.load, self.target].map(f32::to_bits), self.pods, self.ready_pods, self.stale)
    }

    fn worst(self, later: Self) -> Self {
        Self {
            load: self.load.max(later.load),
            pods: self.pods.max(later.pods),
            ready_pods: self.ready_pods.min(later.ready_pods),
            stale: self.stale || later.stale,
            ..later
        }
    }

    fn unpack(self, epoch: Second, seconds: Option<u32>) -> SignalPoint {
        SignalPoint { t: epoch + self.offset.into(), seconds, values: self }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Points {
    /// The start of the first decision's minute.
    epoch: Option<Second>,
    own: Timeline<Packed>,
    /// The signals of the latest decision.
    signals: Vec<(Arc<str>, Timeline<SignalValues>)>,
}

impl Points {
    pub fn record(&mut self, decision: &Decision, settings: &Settings) {
        let epoch = *self.epoch.get_or_insert(decision.t - decision.t.0.rem_euclid(60));
        let t = decision.t.since(epoch).as_secs() as u32;
        self.own.record(t, Packed::of(decision, settings));
        let mut before = std::mem::replace(&mut self.signals, Vec::with_capacity(decision.signals.len()));
        for signal in &decision.signals {
            let known = before.iter_mut().find(|(name, _)| *name == signal.name);
            let mut timeline = known.map(|(_, timeline)| std::mem::take(timeline)).unwrap_or_default();
            timeline.record(t, SignalValues::of(signal, decision));
            self.signals.push((signal.name.clone(), timeline));
        }
    }

    /// Oldest first, with the last decision drawn on to `end` if that is later.
    pub fn until(&self, end: Second) -> Vec<Point> {
        self.own.until(self.epoch.unwrap_or_default(), end)
    }

    pub fn signals_until(&self, end: Second) -> Vec<SignalHistory> {
        let epoch = self.epoch.unwrap_or_default();
        let history = |(name, timeline): &(Arc<str>, Timeline<_>)| SignalHistory {
            name: name.clone(),
            points: timeline.until(epoch, end),
        };
        self.signals.iter().map(history).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::tests::existing;

    const END: i64 = 7200;

    fn after_two_hours(load: fn(i64) -> Option<f64>) -> Points {
        let (mut scenario, mut points) = (existing("window=6s", 1), Points::default());
        for t in (0..=END).step_by(2) {
            points.record(&scenario.until(t, load(t)), scenario.autoscaler.settings());
        }
        points
    }

    fn bytes(points: &Points) -> usize {
        points.own.bytes()
    }

    #[test]
    fn a_busy_revision_keeps_five_minutes_of_decisions_and_an_hour_of_peaks_in_half_their_size() {
        let kept = after_two_hours(|t| Some(if t == 3700 { 5000.0 } else { (t % 94) as f64 }));
        let points = kept.until(Second(END));
        assert!(points.is_sorted_by(|one, next| one.t < next.t) && bytes(&kept) <= 2560);
        assert_eq!(points[0].t, Second(END - 3600));
        assert_eq!(points.iter().filter(|point| point.seconds.is_none()).count(), 151);
        let peaks = Vec::from_iter(points.iter().filter(|point| point.panic_load == 5000.0));
        assert!(matches!(peaks[..], [Point { t: Second(3660), excess_burst_capacity: ..-5000.0, .. }]));
    }

    #[test]
    fn a_steady_load_or_an_unknown_one_takes_nothing_from_the_heap() {
        assert_eq!([after_two_hours(|_| Some(5.0)), after_two_hours(|_| None)].map(|it| bytes(&it)), [0; 2]);
    }

    #[test]
    fn a_peak_does_not_spread_over_the_flat_stretches_around_it() {
        let points = after_two_hours(|t| Some(if t == 5000 { 900.0 } else { 5.0 })).until(Second(END + 10));
        let loads = Vec::from_iter(points.iter().map(|point| (point.t.0, point.panic_load)));
        assert!(loads.windows(2).any(|pair| pair == [(4920, 5.0), (4980, 900.0)]), "{loads:?}");
        assert!(loads.iter().any(|&(t, load)| (5000..5100).contains(&t) && load == 5.0), "{loads:?}");
        assert_eq!(loads.last(), Some(&(END + 10, 5.0)));
    }
}
