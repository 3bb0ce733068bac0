//! A revision's numbers at one moment, for gauges, JSON and tables alike.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::autoscaler::scaling::{Cause, SignalCount, WORKER_METRIC};
use crate::autoscaler::time::Second;
use crate::revision::{Action, Registry, Revision, RevisionId, RivalDecision, Source, Spec, Status};

/// A revision's series. What is not known, or does not apply to a worker, is `None`, and never 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub id: RevisionId,
    pub service: String,
    /// `signals` for a worker.
    pub metric: String,
    pub source: String,
    pub action: Action,
    /// When the latest decision was made, or was last known to hold.
    pub t: Option<Second>,
    pub excess_burst_capacity: Option<i64>,
    pub negative_ebc_cause: Option<Cause>,
    pub target_burst_capacity: Option<f64>,
    pub desired_pods: Option<u32>,
    pub recommended_pods: Option<u32>,
    pub ready_pods: Option<u32>,
    pub stable_load: Option<f64>,
    pub panic_load: Option<f64>,
    pub peak_concurrency: Option<f64>,
    pub observed_requests_total: Option<f64>,
    pub observed_request_seconds_total: Option<f64>,
    pub capacity_per_pod: Option<f64>,
    pub target_per_pod: Option<f64>,
    pub container_concurrency: Option<u32>,
    pub pods_for_burst: Option<u32>,
    pub arriving_load: Option<f64>,
    pub needed_pods: Option<u32>,
    pub unmet_pods: Option<u32>,
    pub shortage_cause: Option<Cause>,
    pub max_scale: Option<u32>,
    pub panic_mode: Option<bool>,
    pub panic_after_start: Option<bool>,
    pub proxy_mode: Option<bool>,
    pub activating: Option<bool>,
    pub stale: bool,
    pub held_requests_unseen: Option<bool>,
    pub desired_activators: Option<u32>,
    pub negative_ebc_seconds_total: Option<u64>,
    pub mode_switches_total: Option<u64>,
    pub policy: String,
    pub policy_desired_pods: BTreeMap<Cow<'static, str>, u32>,
    pub startup_seconds: Option<f64>,
    pub delayed_ratio: Option<f64>,
    /// Whether our proxies measured `delayed_ratio`. Otherwise it is an estimate.
    pub delayed_ratio_measured: Option<bool>,
    pub max_delayed_ratio: Option<f64>,
    pub max_wait_seconds: Option<f64>,
    pub knative_desired_pods: Option<u32>,
    pub knative_proxy_mode: Option<bool>,
    pub knative_compared_total: Option<u64>,
    pub knative_agreed_pods_total: Option<u64>,
    pub knative_agreed_mode_total: Option<u64>,
    pub hpa_desired_pods: Option<u32>,
    pub hpa_compared_total: Option<u64>,
    pub hpa_agreed_pods_total: Option<u64>,
    /// What the HPA's count and ours come to over the compared time.
    pub hpa_pod_seconds_total: Option<u64>,
    pub hpa_our_pod_seconds_total: Option<u64>,
    pub window_remaining_seconds: Option<u64>,
    pub signals: Vec<SignalCount>,
    pub leading_signal: Option<Arc<str>>,
    pub paused: bool,
    pub schedule_min_scale: Option<u32>,
    pub schedule_max_scale: Option<u32>,
    pub budget: Option<String>,
    pub budget_denied_pods: Option<u32>,
    /// The reason why its workload is not scaled or not routed. Only `with_refusal` sets it.
    pub refused: Option<String>,
}

impl Summary {
    pub fn of(revision: &Revision) -> Self {
        let status = revision.status();
        Self::of_status(revision, &status, &status.decided_by.clone().unwrap_or_else(|| revision.spec()))
    }

    pub(super) fn of_status(revision: &Revision, status: &Status, spec: &Spec) -> Self {
        let (decision, t) = (status.decision.as_ref(), status.confirmed_at());
        let assessment = decision.and_then(|decision| decision.assessment);
        let sizing = decision.and_then(|decision| decision.sizing);
        let routing = decision.and_then(|decision| decision.routing);
        let for_requests = (!spec.is_a_worker()).then_some(&spec.settings);
        let observed = decision.and_then(|decision| decision.observed);
        let (rival, is_knatives) = (revision.rival_decision(), spec.source == Source::Knative);
        let knative = if is_knatives { rival } else { RivalDecision::default() };
        let agreement = is_knatives.then_some(status.agreement);
        let hpa_desired_pods = rival.desired_pods.filter(|_| !is_knatives);
        let with_hpa = Some(status.agreement)
            .filter(|it| !is_knatives && (hpa_desired_pods.is_some() || it.compared > 0));
        Self {
            id: revision.id.clone(),
            service: spec.service.clone(),
            metric: for_requests.map_or(WORKER_METRIC, |it| it.metric.name()).to_owned(),
            source: spec.source.name().to_owned(),
            action: spec.action,
            t,
            excess_burst_capacity: assessment.map(|it| it.excess_burst_capacity),
            negative_ebc_cause: assessment.and_then(|it| it.cause()),
            target_burst_capacity: for_requests.map(|it| it.target_burst_capacity.value()),
            desired_pods: decision.map(|it| it.desired_pods),
            recommended_pods: sizing.map(|it| it.recommended_pods),
            ready_pods: decision.map(|it| it.ready_pods).or(status.unanswered.then_some(0)),
            stable_load: assessment.map(|it| it.stable_load),
            panic_load: assessment.map(|it| it.panic_load),
            peak_concurrency: observed.map(|it| it.peak_concurrency),
            observed_requests_total: observed.and_then(|it| it.requests),
            observed_request_seconds_total: observed.map(|it| it.request_seconds),
            capacity_per_pod: for_requests.map(|it| it.capacity_per_pod),
            target_per_pod: for_requests.map(|it| it.target_per_pod),
            container_concurrency: for_requests.map(|it| it.container_concurrency),
            pods_for_burst: assessment.and_then(|it| it.pods_for_burst),
            arriving_load: assessment.and_then(|it| Some(it.need?.load)),
            needed_pods: sizing.and_then(|it| it.needed_pods),
            unmet_pods: sizing.and_then(|it| it.unmet_pods),
            shortage_cause: sizing.and_then(|it| it.shortage_cause),
            max_scale: spec.settings.max_scale,
            panic_mode: sizing.map(|it| it.panic_mode),
            panic_after_start: sizing.map(|it| it.panic_after_start),
            proxy_mode: routing.map(|it| it.proxy_mode),
            activating: decision.map(|it| it.activating),
            stale: status.is_stale(),
            held_requests_unseen: routing.and(decision).map(|it| it.held_requests_unseen),
            desired_activators: routing.map(|it| it.desired_activators),
            negative_ebc_seconds_total: for_requests.map(|_| t.map_or(0, |t| status.negative_ebc_seconds(t))),
            mode_switches_total: for_requests.map(|_| status.mode_switches_total),
            policy: spec.settings.policy.name().to_owned(),
            policy_desired_pods: decision
                .iter()
                .flat_map(|it| &it.by_policy)
                .map(|&(name, pods)| (name.into(), pods))
                .collect(),
            startup_seconds: decision.map(|it| it.startup.as_secs_f64()),
            delayed_ratio: decision.and_then(|it| it.delayed_ratio),
            delayed_ratio_measured: decision.and_then(|it| it.delayed_ratio.and(Some(it.is_delay_measured))),
            max_delayed_ratio: for_requests.map(|it| it.max_delayed),
            max_wait_seconds: for_requests.map(|it| it.max_wait.as_secs_f64()),
            knative_desired_pods: knative.desired_pods,
            knative_proxy_mode: knative.proxy_mode,
            knative_compared_total: agreement.map(|it| it.compared),
            knative_agreed_pods_total: agreement.map(|it| it.on_pods),
            knative_agreed_mode_total: agreement.map(|it| it.on_mode),
            hpa_desired_pods,
            hpa_compared_total: with_hpa.map(|it| it.compared),
            hpa_agreed_pods_total: with_hpa.map(|it| it.on_pods),
            hpa_pod_seconds_total: with_hpa.map(|it| it.its_pod_seconds),
            hpa_our_pod_seconds_total: with_hpa.map(|it| it.our_pod_seconds),
            window_remaining_seconds: status.window_remaining().map(|it| it.as_secs()),
            signals: decision.map(|it| it.signals.clone()).unwrap_or_default(),
            leading_signal: decision.and_then(|decision| Some(decision.leading_signal()?.name.clone())),
            paused: spec.settings.paused.is_some(),
            schedule_min_scale: decision.and_then(|it| it.scheduled.min_scale),
            schedule_max_scale: decision.and_then(|it| it.scheduled.max_scale),
            budget: spec.settings.budget.as_ref().map(|it| it.name.clone()),
            budget_denied_pods: decision.and_then(|it| it.denied_pods),
            refused: None,
        }
    }

    pub(super) fn with_refusal(self, registry: &Registry) -> Self {
        Self { refused: registry.refusal(&self.id).map(|refusal| refusal.reason.name().to_owned()), ..self }
    }

    pub fn capacity(&self) -> Option<f64> {
        Some(f64::from(self.ready_pods?) * self.capacity_per_pod?)
    }

    pub fn is_a_worker(&self) -> bool {
        self.metric == WORKER_METRIC
    }

    /// Why EBC is negative or the pods are overloaded, or why a worker is short of pods.
    pub fn cause(&self) -> Option<Cause> {
        self.negative_ebc_cause.or(self.shortage_cause)
    }

    /// Sorts what most needs an operator first.
    pub fn urgency(&self) -> (u8, i64) {
        let unmet_pods = self.unmet_pods.filter(|_| self.is_a_worker()).unwrap_or(0);
        let rank = match self.cause() {
            _ if self.stale => 1,
            Some(Cause::Overloaded) => 0,
            _ if self.signals.iter().any(|it| it.stale) => 1,
            // Work that waits comes before a burst that may not come.
            _ if unmet_pods > 0 => 2,
            Some(
                Cause::AtMaxScale | Cause::OverBudget | Cause::Paused | Cause::PodsNotReady | Cause::Burst,
            ) => 3,
            Some(Cause::Activating) => 4,
            Some(Cause::BySettings) => 5,
            None if self.is_a_worker() && self.desired_pods == Some(0) => 7,
            Some(Cause::AlwaysProxy) | None => 6,
            Some(Cause::ScaledToZero) => 7,
        };
        (rank, self.excess_burst_capacity.unwrap_or(-i64::from(unmet_pods)))
    }
}
