//! What a revision's owner publishes for gauges and the API.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agreement::Agreement;
use super::clock::Clock;
use super::history::History;
use super::{RivalDecision, Source, Spec};
use crate::autoscaler::sample::{Failure, Load};
use crate::autoscaler::scaling::Decision;
use crate::autoscaler::time::Second;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodStatus {
    pub name: Arc<str>,
    pub ready: bool,
    /// The pod's latest answer.
    #[serde(flatten)]
    pub load: Option<Load>,
    pub answered_at: Option<Second>,
    /// Kept after the pod has recovered.
    pub last_error: Option<Failure>,
    pub failed_at: Option<Second>,
}

impl PodStatus {
    pub fn is_failing(&self) -> bool {
        self.failed_at > self.answered_at
    }
}

/// A time at zero in which each decision would repeat the last, so that the owner sleeps.
#[derive(Clone, Copy, Debug)]
pub struct Rest {
    pub clock: Clock,
    /// The first second for which the last decision is not known to hold.
    pub until: Second,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// `None` until the number of ready pods is known.
    pub decision: Option<Decision>,
    /// What that decision went by, so that its numbers add up even just after a reload.
    pub decided_by: Option<Arc<Spec>>,
    /// Since when we had set the replicas, as far as that decision knew.
    pub leader_since: Option<Second>,
    /// Scrapes were tried before any decision, and not one pod answered.
    pub unanswered: bool,
    /// Up to `decision`. [`Status::negative_ebc_seconds`] adds the time since.
    pub negative_ebc_seconds_total: u64,
    pub mode_switches_total: u64,
    pub agreement: Agreement,
    /// The first decision, for a revision that may have had load before it.
    pub filling_since: Option<Second>,
    pub pods: Vec<PodStatus>,
    /// Why the pods could not be found out, or not be reached through their Service.
    pub problem: Option<Failure>,
    /// Why each stale signal could not be read, by its name.
    pub signal_problems: Vec<(Arc<str>, Failure)>,
    pub history: Arc<History>,
    /// Present from the start of a rest until the owner has caught up with it.
    pub rest: Option<Rest>,
}

impl Status {
    pub fn is_stale(&self) -> bool {
        self.decision.as_ref().map_or(self.unanswered, |decision| decision.stale)
    }

    /// The latest decision time at which `decision` is known to hold: its own, or a later one that a rest has passed.
    pub fn confirmed_at(&self) -> Option<Second> {
        let decided_at = self.decision.as_ref()?.t;
        let Some(Rest { clock, until }) = self.rest else { return Some(decided_at) };
        let past = clock.now().min(until) - 1;
        Some(decided_at.max(if past.is_decision_time() { past } else { past - 1 }))
    }

    /// The time spent with negative EBC up to `at`, if `decision` holds until then.
    pub fn negative_ebc_seconds(&self, at: Second) -> u64 {
        let negative = self.decision.as_ref().filter(|decision| decision.negative_ebc_cause().is_some());
        self.negative_ebc_seconds_total + negative.map_or(0, |decision| at.since(decision.t).as_secs())
    }

    /// How much longer until we have watched the revision for a whole stable window.
    pub fn window_remaining(&self) -> Option<Duration> {
        let (now, window) = (self.confirmed_at()?, self.decided_by.as_ref()?.settings.stable_window);
        Some(self.filling_since.map_or(Duration::ZERO, |since| window.saturating_sub(now.since(since))))
    }

    fn is_knatives(&self) -> bool {
        self.decided_by.as_ref().is_some_and(|spec| spec.source == Source::Knative)
    }

    /// Our count as the rival would state it. Knative says 0 as soon as a revision is inactive, with its last pod
    /// still there.
    fn comparable_pods(&self, decision: &Decision) -> u32 {
        if self.is_knatives() && decision.inactive { 0 } else { decision.desired_pods }
    }

    /// Compares the latest decision, unless the rival's went by more of the past, or is only half made.
    pub fn compare(&mut self, rival: RivalDecision) {
        let is_comparable = self.window_remaining() == Some(Duration::ZERO)
            && (rival.proxy_mode.is_some() || !self.is_knatives());
        if let Some(decision) = self.decision.as_ref().filter(|_| is_comparable) {
            self.agreement.count(decision.t, self.comparable_pods(decision), decision.is_proxied(), rival);
        }
    }

    /// How we compare with the rival, in sentences. Empty while it has no count.
    pub fn comparison(&self, rival: RivalDecision) -> Vec<String> {
        let counts = self.decision.as_ref().map(|it| self.comparable_pods(it)).zip(rival.desired_pods);
        let name = if self.is_knatives() { "Knative" } else { "the HPA" };
        counts.map(|counts| self.agreement.describe(name, counts)).unwrap_or_default()
    }

    /// The likeliest reason why the load cannot be read.
    pub fn likely_error(&self) -> Option<String> {
        let failing = self.pods.iter().find(|pod| pod.is_failing());
        let of_a_pod = failing.and_then(|pod| Some(format!("{}: {}", pod.name, pod.last_error.as_ref()?)));
        of_a_pod.or_else(|| self.problem.as_ref().map(ToString::to_string))
    }

    pub fn note(&mut self, decision: Decision, spec: &Arc<Spec>) {
        Arc::make_mut(&mut self.history).record(self.decision.as_ref(), &decision, &spec.settings);
        self.decided_by = Some(spec.clone());
        self.negative_ebc_seconds_total = self.negative_ebc_seconds(decision.t);
        if let Some(previous) = &self.decision {
            self.mode_switches_total += u64::from(previous.is_proxied() != decision.is_proxied());
        }
        self.decision = Some(decision);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::tests::existing;
    use crate::revision::{PodSet, Revision, Source};

    #[tokio::test(start_paused = true)]
    async fn a_rest_confirms_the_decision_until_an_input_changes_and_reading_changes_nothing() {
        let definition = crate::autoscaler::settings::tests::definition("", "", 10);
        let spec = Spec::new(Source::Endpoints, definition).unwrap();
        let (revision, clock) =
            (Revision::new("app".parse().unwrap(), spec, PodSet::default()), Clock::anchored_now());
        let t = clock.now() + if clock.now().is_decision_time() { 0 } else { 1 };
        revision.update_status(|status| {
            status.note(Decision { t, ..existing("", 1).until(10, 1.0) }, &revision.spec());
            status.rest = Some(Rest { clock, until: t + 20 });
        });
        let published = revision.status();
        tokio::time::sleep_until(clock.start_of(t + 7)).await;
        assert!(Arc::ptr_eq(&published, &revision.status()));
        assert_eq!((published.confirmed_at(), published.negative_ebc_seconds(t + 6)), (Some(t + 6), 6));

        revision.set_probe_failing(true);
        tokio::time::sleep_until(clock.start_of(t + 60)).await;
        assert_eq!(revision.status().confirmed_at(), Some(t + 6));
        assert_eq!(published.confirmed_at(), Some(t + 18), "no rest outlasts its end");
    }
}
