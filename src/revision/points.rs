//! What the plots of a revision draw: each recent decision, and the worst of each minute before those.

use std::collections::VecDeque;

use serde::Serialize;

use crate::autoscaler::scaling::{Assessment, Decision};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;

/// In seconds, as is the next.
const RECENT_SPAN: u32 = 300;
const MINUTES_SPAN: u32 = 3600;
/// One for each decision in the span, and one for a decision out of turn.
const MAX_RECENT: usize = 152;
const MAX_MINUTES: usize = 61;

/// A decision, or the worst of a minute's decisions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    t: Second,
    /// The time that the point stands for, unless it is one decision.
    seconds: Option<u32>,
    ready_pods: u16,
    desired_pods: u16,
    capacity: f32,
    /// These three are NaN, which JSON shows as null, while the load is unknown.
    stable_load: f32,
    panic_load: f32,
    excess_burst_capacity: f32,
    proxy_mode: bool,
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
            stamp: flag(Self::PROXY_MODE, decision.proxy_mode) | flag(Self::STALE, decision.stale),
            ready_pods: decision.ready_pods.try_into().unwrap_or(u16::MAX),
            desired_pods: decision.desired_pods.try_into().unwrap_or(u16::MAX),
            capacity: settings.capacity(decision.ready_pods) as f32,
            stable_load: known(|it| it.stable_load),
            panic_load: known(|it| it.panic_load),
            excess_burst_capacity: known(|it| it.excess_burst_capacity as f64),
        }
    }

    fn t(self) -> u32 {
        self.stamp >> 2
    }

    fn at(self, t: u32) -> Self {
        Self { stamp: t << 2 | self.stamp & Self::FLAGS, ..self }
    }

    /// Floats are compared by their bits, so that an unknown load repeats too.
    fn values(self) -> impl PartialEq {
        let floats = [self.capacity, self.stable_load, self.panic_load, self.excess_burst_capacity];
        (self.stamp & Self::FLAGS, self.ready_pods, self.desired_pods, floats.map(f32::to_bits))
    }

    /// For two points of one time. Of NaN and a number, `min` and `max` give the number.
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
            proxy_mode: self.stamp & Self::PROXY_MODE != 0,
            stale: self.stamp & Self::STALE != 0,
        }
    }
}

/// The points of the last `SPAN` seconds, oldest first.
#[derive(Clone, Debug, Default)]
struct Series<const SPAN: u32, const MAX_POINTS: usize>(VecDeque<Packed>);

impl<const SPAN: u32, const MAX_POINTS: usize> Series<SPAN, MAX_POINTS> {
    /// `merge` makes one point of an old and a new one of the same time.
    fn push(&mut self, point: Packed, merge: fn(Packed, Packed) -> Packed) {
        let points = &mut self.0;
        if let Some(last) = points.back_mut().filter(|last| last.t() == point.t()) {
            *last = merge(*last, point);
            return;
        }
        // A flat stretch needs only its ends. The newest point is left out of that, since it may yet be merged with.
        if let Some(last) = points.back()
            && points.iter().rev().take(3).filter(|old| old.values() == last.values()).count() == 3
        {
            points.remove(points.len() - 2);
        }
        let start = point.t().saturating_sub(SPAN);
        while points.len() >= MAX_POINTS || points.get(1).is_some_and(|second| second.t() <= start) {
            points.pop_front();
        }
        if points.len() == points.capacity() {
            // Doubling would overshoot the most that is ever kept.
            points.reserve_exact(points.len().clamp(3, 32).min(MAX_POINTS - points.len()));
        }
        points.push_back(point);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Points {
    /// The start of the first decision's minute.
    epoch: Option<Second>,
    recent: Series<RECENT_SPAN, MAX_RECENT>,
    minutes: Series<MINUTES_SPAN, MAX_MINUTES>,
}

impl Points {
    pub fn record(&mut self, decision: &Decision, settings: &Settings) {
        let epoch = *self.epoch.get_or_insert(decision.t - decision.t.0.rem_euclid(60));
        let (t, point) = (decision.t.since(epoch).as_secs() as u32, Packed::of(decision, settings));
        // A growing queue may call for many decisions in one second.
        self.recent.push(point.at(t), |_, later| later);
        self.minutes.push(point.at(t - t % 60), Packed::worst);
    }

    /// Oldest first, with the last decision drawn on to `end` if that is later.
    pub fn until(&self, end: Second) -> Vec<Point> {
        let Some((epoch, first)) = self.epoch.zip(self.recent.0.front()) else { return Vec::new() };
        // While the decisions reach back into the first minute, a point for that would show a time before the start.
        let is_older = |minute: &&Packed| first.t() >= 60 && minute.t() < first.t();
        let mut minutes = Vec::from_iter(self.minutes.0.iter().take_while(is_older).copied());
        // A flat stretch that runs on into the recent decisions needs an end before them.
        let last_minute = first.t().saturating_sub(1) / 60 * 60;
        minutes.extend(minutes.last().filter(|last| last.t() < last_minute).map(|last| last.at(last_minute)));
        let minutes = minutes.into_iter().map(|minute| minute.unpack(epoch, Some(60)));
        let mut points = Vec::from_iter(minutes.chain(self.recent.0.iter().map(|it| it.unpack(epoch, None))));
        points.extend(points.last().filter(|last| last.t < end).map(|&last| Point { t: end, ..last }));
        points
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
        (points.recent.0.capacity() + points.minutes.0.capacity()) * size_of::<Packed>()
    }

    #[test]
    fn a_busy_revision_keeps_five_minutes_of_decisions_and_an_hour_of_peaks_in_5_kib() {
        let kept = after_two_hours(|t| Some(if t == 3700 { 5000.0 } else { (t % 94) as f64 }));
        let points = kept.until(Second(END));
        assert!(points.is_sorted_by(|one, next| one.t < next.t) && bytes(&kept) <= 5120);
        assert_eq!(points[0].t, Second(END - 3600));
        assert_eq!(points.iter().filter(|point| point.seconds.is_none()).count(), 151);
        let peaks = Vec::from_iter(points.iter().filter(|point| point.panic_load == 5000.0));
        assert!(matches!(peaks[..], [Point { t: Second(3660), excess_burst_capacity: ..-5000.0, .. }]));
    }

    #[test]
    fn a_steady_load_or_an_unknown_one_costs_six_points() {
        assert_eq!(
            [after_two_hours(|_| Some(5.0)), after_two_hours(|_| None)].map(|it| bytes(&it)),
            [144; 2]
        );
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
