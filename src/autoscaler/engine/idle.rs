//! Which idle seconds need no decision.
//!
//! One deadline, `next_timer`, serves two callers that differ in when they may trust it. A simulation skips days, with
//! or without pods, and never handles the skipped seconds. The daemon shows the last decision while it sleeps, so it
//! needs every field to stay the same, and it handles the seconds when it wakes.

use super::Engine;
use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::Decision;
use crate::autoscaler::time::{Second, whole_seconds};

impl Engine {
    pub fn next_deadline(&self, last: &Decision) -> Option<Second> {
        // A wake may be two seconds ahead of the last decision, and one more decision must see no load.
        let quiet_after = self.running.as_ref()?.loaded_at + whole_seconds(self.settings.stable_window) + 4;
        if last.t > quiet_after { self.next_timer(last) } else { Some(last.t + 1) }
    }

    pub fn stays_at_zero_until(&self, last: &Decision, latest: Second) -> Option<Second> {
        let wants_none = last.desired_pods == 0 && last.denied_pods.unwrap_or(0) == 0;
        let repeats = wants_none
            // A policy that does not act may want pods to stand by for a day.
            && self.running.as_ref()?.policies.iter().all(|it| it.pods == 0 || it.damping.is_at_rest)
            && self.settings.signals.is_empty()
            && self.is_settled(last)
            && countdowns(last).next().is_none()
            // A decision that does not know the load has observed nothing.
            && last.observed.map_or(last.is_for_a_worker(), |observed| observed.peak_concurrency == 0.0)
            && self.windows.averages(last.t, &self.settings).is_none();
        repeats.then(|| self.next_timer(last).map_or(latest, |timer| timer.min(latest)))
    }

    /// Leaves the windows as the seconds before `then` would have.
    pub fn rest_until(&mut self, then: Second) {
        let Some(running) = self.running.as_ref().filter(|it| it.seen.ready_pods > 0) else { return };
        let first = (running.second + 1).max(then - whole_seconds(self.settings.stable_window) - 1);
        (first.0..then.0).for_each(|second| self.windows.record(Second(second), Load::default()));
    }

    /// The first second at which a hold, a panic, a policy or a schedule may change the decision without any load.
    fn next_timer(&self, last: &Decision) -> Option<Second> {
        if !self.is_settled(last) {
            return Some(last.t + 1);
        }
        let running = self.running.as_ref()?;
        let policies = running.policies.iter().filter_map(|computed| computed.policy.next_deadline(last.t));
        let holds = countdowns(last).map(|left| last.t + left as i64);
        holds.chain(policies).chain(running.constraints.next_scheduled_change()).min()
    }

    /// Whether the pods have followed `last`, and nothing is under way whose end is unknown.
    fn is_settled(&self, last: &Decision) -> bool {
        self.running.as_ref().is_some_and(|running| {
            last.ready_pods == last.desired_pods
                && running.seen.expected_pods.is_none_or(|pods| pods == last.ready_pods)
                && !(last.stale
                    || running.seen.holds.new_leader
                    || running.constraints.is_in_proxy_hold(last.t))
        })
    }
}

/// The seconds that are left of each hold, and of a panic.
fn countdowns(decision: &Decision) -> impl Iterator<Item = u64> {
    let panic = decision.sizing.and_then(|sizing| sizing.panic_remaining_seconds);
    decision.limits.iter().filter_map(|limit| limit.remaining_seconds).chain(panic)
}
