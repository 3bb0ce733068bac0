//! A revision's recent past, bounded.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::autoscaler::scaling::{Cause, Decision};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;

const SPAN: Duration = Duration::from_secs(300);
/// One for each decision in the span, with room for a few out of turn.
const MAX_POINTS: usize = 160;
const MAX_CHANGES: usize = 16;

/// A decision, as much as a plot needs of it. Narrow types, since a fleet holds a million.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    t: u32,
    ready_pods: u32,
    desired_pods: u32,
    capacity: f32,
    /// These three are NaN, which JSON shows as null, while the load is unknown.
    stable_load: f32,
    panic_load: f32,
    excess_burst_capacity: f32,
    proxy_mode: bool,
    stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    DesiredPods { from: u32, to: u32 },
    PanicMode(bool),
    ProxyMode(bool),
    NegativeEbcCause(Option<Cause>),
    Stale(bool),
    Paused(bool),
}

impl Change {
    pub fn between(old: &Decision, new: &Decision) -> impl Iterator<Item = Self> + use<> {
        let known = new.assessment.is_some();
        [
            (old.paused.is_some() != new.paused.is_some(), Self::Paused(new.paused.is_some())),
            (old.stale != new.stale, Self::Stale(new.stale)),
            (known && old.panic_mode() != new.panic_mode(), Self::PanicMode(new.panic_mode())),
            (
                old.desired_pods != new.desired_pods,
                Self::DesiredPods { from: old.desired_pods, to: new.desired_pods },
            ),
            (
                known && old.negative_ebc_cause() != new.negative_ebc_cause(),
                Self::NegativeEbcCause(new.negative_ebc_cause()),
            ),
            (old.proxy_mode != new.proxy_mode, Self::ProxyMode(new.proxy_mode)),
        ]
        .into_iter()
        .filter_map(|(changed, change)| changed.then_some(change))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DesiredPods { from, to } => write!(f, "desired pods went from {from} to {to}"),
            Self::PanicMode(true) => f.write_str("panic began"),
            Self::PanicMode(false) => f.write_str("panic ended"),
            Self::ProxyMode(true) => f.write_str("mode became proxy: through the activator"),
            Self::ProxyMode(false) => f.write_str("mode became serve: straight to the pods"),
            Self::NegativeEbcCause(Some(cause)) => write!(f, "EBC is negative: {}", cause.name()),
            Self::NegativeEbcCause(None) => f.write_str("EBC recovered"),
            Self::Stale(true) => f.write_str("turned stale"),
            Self::Paused(true) => f.write_str("paused"),
            Self::Paused(false) => f.write_str("no longer paused"),
            Self::Stale(false) => f.write_str("no longer stale"),
        }
    }
}

/// Oldest first.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub points: VecDeque<Point>,
    pub changes: VecDeque<(Second, Change)>,
}

impl History {
    pub fn record(&mut self, previous: Option<&Decision>, decision: &Decision, settings: &Settings) {
        for change in previous.into_iter().flat_map(|previous| Change::between(previous, decision)) {
            if self.changes.len() == MAX_CHANGES {
                self.changes.pop_front();
            }
            self.changes.push_back((decision.t, change));
        }
        let known = |read: fn(crate::autoscaler::scaling::Assessment) -> f64| {
            decision.assessment.map_or(f32::NAN, |it| read(it) as f32)
        };
        self.push(Point {
            t: decision.t.0 as u32,
            ready_pods: decision.ready_pods,
            desired_pods: decision.desired_pods,
            capacity: settings.capacity(decision.ready_pods) as f32,
            stable_load: known(|it| it.stable_load),
            panic_load: known(|it| it.panic_load),
            excess_burst_capacity: known(|it| it.excess_burst_capacity as f64),
            proxy_mode: decision.proxy_mode,
            stale: decision.stale,
        });
    }

    /// The points, with the last one drawn on to `end` if that is later.
    pub fn points_until(&self, end: Second) -> Vec<Point> {
        let mut drawn = Self { points: self.points.clone(), ..Self::default() };
        if let Some(&last) = self.points.back().filter(|last| last.t < end.0 as u32) {
            drawn.push(Point { t: end.0 as u32, ..last });
        }
        drawn.points.into()
    }

    fn push(&mut self, point: Point) {
        // A growing queue may call for many decisions in one second.
        self.points.pop_back_if(|last| last.t == point.t);
        // A flat stretch needs only its ends, so a revision at rest keeps two points.
        let repeats = self.points.iter().rev().take(2).filter(|old| Point { t: point.t, ..**old } == point);
        if repeats.count() == 2 {
            self.points.pop_back();
        }
        let start = point.t.saturating_sub(SPAN.as_secs() as u32);
        while self.points.len() >= MAX_POINTS || self.points.get(1).is_some_and(|second| second.t <= start) {
            self.points.pop_front();
        }
        if self.points.len() == self.points.capacity() {
            // Doubling would overshoot the most that is ever kept.
            self.points.reserve_exact(self.points.len().clamp(2, 32));
        }
        self.points.push_back(point);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::tests::existing;

    fn after_an_hour(load: fn(i64) -> f64) -> History {
        let (mut scenario, mut history, mut previous) = (existing("window=6s", 1), History::default(), None);
        for t in (0..3600).step_by(2) {
            let decision = scenario.until(t, load(t));
            history.record(previous.as_ref(), &decision, scenario.autoscaler.settings());
            previous = Some(decision);
        }
        history
    }

    #[test]
    fn keeps_five_minutes_of_a_busy_revision_and_two_points_of_a_steady_one() {
        let busy = after_an_hour(|t| (t % 100 * 9) as f64);
        assert_eq!((busy.points[0].t, busy.points.len(), busy.changes.len()), (3298, 151, MAX_CHANGES));
        assert_eq!(after_an_hour(|_| 5.0).points.len(), 2);
    }
}
