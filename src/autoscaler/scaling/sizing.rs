//! The pods that a revision needs, against those that it may have. It holds for requests and for signals alike.

use super::{Cause, Observation, Recommendation};
use crate::autoscaler::settings::Settings;

/// What stands for the scaling metric of a worker, which has none.
pub const WORKER_METRIC: &str = "signals";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizing {
    pub recommended_pods: u32,
    /// What the arriving work or a signal calls for, before any limit; `None` while that cannot be told.
    pub needed_pods: Option<u32>,
    /// How many of the needed pods max-scale, a schedule, a pause or a budget do not allow.
    pub unmet_pods: Option<u32>,
    /// Why a worker has fewer ready pods than it needs. A revision that takes requests has the cause of its EBC instead.
    pub shortage_cause: Option<Cause>,
    pub panic_mode: bool,
    /// The panic is the one that guards a start, and no load has extended it.
    pub panic_after_start: bool,
    /// The time until panic ends, unless load extends it.
    pub panic_remaining_seconds: Option<u64>,
}

/// What the constraints made of a recommendation.
#[derive(Clone, Copy)]
pub struct ConstrainedCount {
    pub recommended_pods: u32,
    pub desired_pods: u32,
    pub activating: bool,
    /// A schedule's max-scale.
    pub cap: Option<u32>,
    pub denied_pods: Option<u32>,
}

impl ConstrainedCount {
    /// The most pods that the revision may have, which is `u32::MAX` without a bound, and what bounds them.
    pub(super) fn allowance(self, settings: &Settings) -> (u32, Cause) {
        if self.denied_pods > Some(0) {
            (self.desired_pods, Cause::OverBudget)
        } else if settings.paused.is_some() {
            (self.desired_pods, Cause::Paused)
        } else {
            (settings.cut_to_max_scale(self.cap.unwrap_or(u32::MAX)), Cause::AtMaxScale)
        }
    }
}

impl Sizing {
    pub(super) fn of(
        settings: &Settings,
        wanted: &Recommendation,
        needed_pods: Option<u32>,
        count: ConstrainedCount,
    ) -> Self {
        let (allowed_pods, _) = count.allowance(settings);
        let unmet_pods = needed_pods.map(|pods| pods.saturating_sub(allowed_pods));
        Self {
            recommended_pods: count.recommended_pods,
            needed_pods,
            unmet_pods: unmet_pods.or((allowed_pods == u32::MAX).then_some(0)),
            shortage_cause: None,
            panic_mode: wanted.panic.is_some(),
            panic_after_start: wanted.panic.is_some_and(|panic| panic.after_start),
            panic_remaining_seconds: wanted.panic.map(|panic| panic.left.as_secs()),
        }
    }

    /// A worker needs what its signals ask for, whether or not a pod is ready.
    pub(super) fn of_worker(
        settings: &Settings,
        seen: &Observation,
        wanted: &Recommendation,
        signal_pods: u32,
        count: ConstrainedCount,
    ) -> Self {
        let (allowed_pods, bound) = count.allowance(settings);
        let is_bounded = signal_pods > allowed_pods;
        // A stale signal's count may be too low, so it can show a shortage and cannot rule one out.
        let needed_pods = (is_bounded || !seen.signals.stale).then_some(signal_pods);
        let is_starting = seen.ready_pods < signal_pods.min(count.desired_pods);
        let causes = [
            (bound, is_bounded),
            (Cause::Activating, is_starting && count.activating),
            (Cause::PodsNotReady, is_starting),
        ];
        let shortage_cause = causes.into_iter().find_map(|(cause, holds)| holds.then_some(cause));
        Self { shortage_cause, ..Self::of(settings, wanted, needed_pods, count) }
    }
}
