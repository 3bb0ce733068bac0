//! A revision's recent past, bounded.

use std::collections::VecDeque;
use std::fmt;

use super::incidents::Incidents;
use super::points::{Point, Points, SignalHistory};
use crate::autoscaler::scaling::{Cause, Decision};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;

const MAX_CHANGES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    DesiredPods { from: u32, to: u32 },
    PanicMode(bool),
    ProxyMode(bool),
    NegativeEbcCause(Option<Cause>),
    ShortageCause(Option<Cause>),
    Stale(bool),
    Paused(bool),
}

impl Change {
    pub fn between(old: &Decision, new: &Decision) -> impl Iterator<Item = Self> + use<> {
        let known = new.sizing.is_some();
        let is_unknown = new.shortage_cause().is_none() && new.unmet_pods().is_none();
        [
            (old.paused.is_some() != new.paused.is_some(), Self::Paused(new.paused.is_some())),
            (old.stale != new.stale, Self::Stale(new.stale)),
            (known && old.panic_mode() != new.panic_mode(), Self::PanicMode(new.panic_mode())),
            (
                old.desired_pods != new.desired_pods,
                Self::DesiredPods { from: old.desired_pods, to: new.desired_pods },
            ),
            (
                new.assessment.is_some() && old.negative_ebc_cause() != new.negative_ebc_cause(),
                Self::NegativeEbcCause(new.negative_ebc_cause()),
            ),
            (
                old.shortage_cause() != new.shortage_cause() && !is_unknown,
                Self::ShortageCause(new.shortage_cause()),
            ),
            (
                new.routing.is_some() && old.proxy_mode() != new.proxy_mode(),
                Self::ProxyMode(new.is_proxied()),
            ),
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
            Self::ShortageCause(Some(cause)) => write!(f, "short of pods: {}", cause.name()),
            Self::ShortageCause(None) => f.write_str("no longer short of pods"),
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
    points: Points,
    pub incidents: Incidents,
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
        self.points.record(decision, settings);
        self.incidents.record(decision.t, decision);
    }

    /// The points for the plots, with the last one drawn on to `end` if that is later.
    pub fn points_until(&self, end: Second) -> Vec<Point> {
        self.points.until(end)
    }

    pub fn signals_until(&self, end: Second) -> Vec<SignalHistory> {
        self.points.signals_until(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::tests::existing;

    #[test]
    fn keeps_only_the_latest_changes() {
        let (mut scenario, mut history, mut previous) = (existing("window=6s", 1), History::default(), None);
        for t in (0..3600).step_by(2) {
            let decision = scenario.until(t, (t % 100 * 9) as f64);
            history.record(previous.as_ref(), &decision, scenario.autoscaler.settings());
            previous = Some(decision);
        }
        assert!(history.changes.len() == MAX_CHANGES && history.changes[0].0 > Second(3000));
    }
}
