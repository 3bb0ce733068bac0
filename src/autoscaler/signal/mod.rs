//! Signals: numbers beside the load, each of which asks for pods.
//!
//! `counter` and `total` make one reading a second of what the pods show, and `usage` of their CPU or memory.
//! `track` makes a count of one signal's
//! readings, and the largest count goes into damping with the policy's own.

mod counter;
#[cfg(test)]
mod tests;
mod total;
mod track;
mod usage;
#[cfg(test)]
mod usage_tests;

use std::sync::Arc;
use std::time::Duration;

pub use counter::Counters;
pub use total::{Shown, combine, total, value_of};
pub use usage::{Amounts, Container, PodFacts, PodUsage, Usage, UsageSample, UsageTracker};

use super::scaling::{
    Count, LimitKind, Observation, Panic, Recommendation, SignalCount, SignalRule, SignalState,
};
use super::settings::Settings;
use super::time::Second;
use track::SignalWindow;

/// What is known of one signal in one second.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub name: Arc<str>,
    /// `None` if the signal could not be read, or there is no pod to read it from.
    pub total: Option<f64>,
    /// A total that is stale may be too low, so it can raise the count and cannot lower it.
    pub stale: bool,
}

/// What a signal's count depends on besides its readings.
#[derive(Clone, Copy)]
pub struct Surroundings {
    /// As if the pods followed our decisions.
    pub seen: Observation,
    /// The pods that are in fact ready.
    pub ready_pods: u32,
    /// Whether the revision is to run, whatever its inactive signals say.
    pub is_kept: bool,
}

/// A revision's signals, in the order of its settings.
#[derive(Default)]
pub struct Signals(Vec<SignalWindow>);

/// What the signals ask for at a decision.
#[derive(Default)]
pub struct SignalDemand {
    pub counts: Vec<SignalCount>,
    /// The largest of `counts`.
    pub pods: u32,
    panic_left: Option<Duration>,
}

impl Signals {
    pub fn new(settings: &Settings) -> Self {
        Self(settings.signals.iter().map(SignalWindow::new).collect())
    }

    /// A signal keeps its past for as long as it keeps its name and reads the same thing.
    pub fn follow(&mut self, settings: &Settings) {
        let mut old = std::mem::replace(self, Self::new(settings)).0;
        for track in &mut self.0 {
            if let Some(index) = old.iter().position(|it| it.is_continued_by(track)) {
                track.inherit(old.swap_remove(index));
            }
        }
    }

    /// Readings of other signals are passed over: a replay may go by other settings than were recorded.
    pub fn record(&mut self, now: Second, readings: &[Reading]) {
        for track in &mut self.0 {
            if let Some(reading) = readings.iter().find(|it| it.name == track.signal.name) {
                track.record(now, reading);
            }
        }
    }

    pub fn forget_before(&mut self, now: Second) {
        self.0.iter_mut().for_each(|track| track.forget_before(now));
    }

    /// Whether any signal has ever been above 0.
    pub fn have_asked(&self) -> bool {
        self.0.iter().any(|track| track.has_asked)
    }

    pub fn ask(&mut self, now: Second, settings: &Settings, around: Surroundings) -> SignalDemand {
        let is_kept = around.is_kept || self.0.iter().any(|track| track.is_active(now));
        let (around, mut asked) = (Surroundings { is_kept, ..around }, SignalDemand::default());
        for track in &mut self.0 {
            let (count, panic_left) = track.ask(now, settings, &around);
            (asked.pods, asked.panic_left) = (asked.pods.max(count.pods), asked.panic_left.max(panic_left));
            asked.counts.push(count);
        }
        asked
    }

    /// As `ask`, but no panic is begun or extended beyond this decision.
    pub fn peek(&mut self, now: Second, settings: &Settings, around: Surroundings) -> SignalDemand {
        let panics = Vec::from_iter(self.0.iter().map(|track| track.panic));
        let asked = self.ask(now, settings, around);
        self.0.iter_mut().zip(panics).for_each(|(track, panic)| track.panic = panic);
        asked
    }
}

impl SignalDemand {
    /// Returns `seen` with what the constraints need to know of the signals.
    pub fn added_to(&self, seen: Observation) -> Observation {
        let stale = self.counts.iter().any(|count| count.stale && count.rule != Some(SignalRule::Inactive));
        let signals = SignalState { wants_pods: self.pods > 0, stale };
        Observation { signals, ..seen }
    }

    /// Damps the larger of the policy's count and the signals'. A signal's panic is the revision's.
    pub fn join(
        &self,
        mut wanted: Recommendation,
        damp: impl FnOnce(&Recommendation) -> Count,
    ) -> (Recommendation, Count) {
        if let Some(left) = self.panic_left.filter(|&left| wanted.panic.is_none_or(|it| it.left < left)) {
            wanted.panic = Some(Panic { left, after_start: false });
        }
        let mut raised = Count::of(wanted.pods);
        raised.raise(LimitKind::Signal, self.pods);
        let mut count = damp(&Recommendation { pods: raised.pods, panic: wanted.panic, reason: None });
        count.limits.splice(..0, raised.limits);
        (wanted, count)
    }
}
