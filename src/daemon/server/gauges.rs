//! The per-revision series, written straight from the registry.
//!
//! The `metrics` recorder cannot delete a series, and takes thirty times as long over a fleet.

use std::sync::Arc;

use super::Summary;
use crate::autoscaler::scaling::SignalCount;
use crate::prometheus::encoder::{Labels, TextEncoder};
use crate::revision::{Budgets, Registry};

type Read = fn(&Summary) -> Option<f64>;

/// Name, help and value. A series is left out while its value is unknown.
#[rustfmt::skip]
const SERIES: &[(&str, &str, Read)] = &[
    ("burstscale_excess_burst_capacity", "Ready pods x capacity per pod - panic load - target burst capacity, rounded down.", |s| Some(s.excess_burst_capacity? as f64)),
    ("burstscale_target_burst_capacity", "The spare capacity that keeps the activator out of the path; 0: none, -1: it never leaves.", |s| s.target_burst_capacity),
    ("burstscale_desired_pods", "The pod count after bounds and the steps to zero; always safe to apply.", |s| s.desired_pods.map(f64::from)),
    ("burstscale_recommended_pods", "The pod count that the policy calls for, before bounds.", |s| s.recommended_pods.map(f64::from)),
    ("burstscale_ready_pods", "Pods that were ready at the latest decision.", |s| s.ready_pods.map(f64::from)),
    ("burstscale_stable_load", "Average load over the stable window, in the revision's metric.", |s| s.stable_load),
    ("burstscale_panic_load", "Average load over the panic window, in the revision's metric.", |s| s.panic_load),
    ("burstscale_peak_concurrency", "The highest concurrency of one second in the last 65 to 70 seconds.", |s| s.peak_concurrency),
    ("burstscale_observed_requests_total", "Requests that came, as estimated from each second's sample.", |s| s.observed_requests_total),
    ("burstscale_observed_request_seconds_total", "Time that requests were open. Its rate is the mean concurrency.", |s| s.observed_request_seconds_total),
    ("burstscale_capacity_per_pod", "The load that one pod can carry.", |s| s.capacity_per_pod),
    ("burstscale_target_per_pod", "The load that scaling aims at for one pod.", |s| s.target_per_pod),
    ("burstscale_container_concurrency", "The hard limit of requests per pod; 0 means none.", |s| s.container_concurrency.map(f64::from)),
    ("burstscale_pods_for_burst", "The fewest ready pods that make excess burst capacity 0 or more at the arriving load.", |s| s.pods_for_burst.map(f64::from)),
    ("burstscale_arriving_load", "The panic load without the queue that too few pods made; absent while that cannot be told.", |s| s.arriving_load),
    ("burstscale_needed_pods", "The pod count that the arriving work or a signal calls for, before bounds.", |s| s.needed_pods.map(f64::from)),
    ("burstscale_unmet_pods", "How many more pods are needed than max-scale, a schedule, a pause or a budget allow.", |s| s.unmet_pods.map(f64::from)),
    ("burstscale_max_scale", "The revision's max-scale; absent if it has none.", |s| s.max_scale.map(f64::from)),
    ("burstscale_panic_mode", "1 while the revision is in panic, and does not scale down.", |s| s.panic_mode.map(f64::from)),
    ("burstscale_panic_after_start", "1 while the panic is the one that guards a start of the daemon, not one caused by load.", |s| s.panic_after_start.map(f64::from)),
    ("burstscale_proxy_mode", "1 while requests should go through the activator.", |s| s.proxy_mode.map(f64::from)),
    ("burstscale_activating", "1 while the revision waits for its first pod, within the progress deadline.", |s| s.activating.map(f64::from)),
    ("burstscale_stale", "1 while the load cannot be read. Desired pods do not fall meanwhile.", |s| Some(s.stale.into())),
    ("burstscale_held_requests_unseen", "1 while pods report proxied load and no activator reports, so that load is a lower bound.", |s| s.held_requests_unseen.map(f64::from)),
    ("burstscale_desired_activators", "How many activators the revision's capacity and burst call for.", |s| s.desired_activators.map(f64::from)),
    ("burstscale_negative_ebc_seconds_total", "Time spent with negative excess burst capacity.", |s| Some(s.negative_ebc_seconds_total? as f64)),
    ("burstscale_mode_switches_total", "Changes between proxy and serve mode.", |s| Some(s.mode_switches_total? as f64)),
    ("burstscale_startup_seconds", "How long a pod takes to be ready: as learned, or else as set.", |s| s.startup_seconds),
    ("burstscale_delayed_ratio", "The share of requests that waited longer than max-wait, over about the last hour. It is measured where our proxies keep a hard limit, and else estimated.", |s| s.delayed_ratio),
    ("burstscale_max_delayed_ratio", "The share of requests that may be delayed.", |s| s.max_delayed_ratio),
    ("burstscale_max_wait_seconds", "The wait for room beyond which a request counts as delayed.", |s| s.max_wait_seconds),
    ("burstscale_paused", "1 while a pause holds or pins the count.", |s| Some(s.paused.into())),
    ("burstscale_schedule_min_scale", "The fewest pods that schedules allow now; absent while none raises the count.", |s| s.schedule_min_scale.map(f64::from)),
    ("burstscale_schedule_max_scale", "The most pods that schedules allow now; absent while none caps the count.", |s| s.schedule_max_scale.map(f64::from)),
    ("burstscale_knative_desired_pods", "The scale that Knative's own autoscaler wants.", |s| s.knative_desired_pods.map(f64::from)),
    ("burstscale_knative_proxy_mode", "1 while Knative has its activator in the path.", |s| s.knative_proxy_mode.map(f64::from)),
    ("burstscale_knative_compared_total", "Decisions that were compared with Knative's, while it was in charge.", |s| Some(s.knative_compared_total? as f64)),
    ("burstscale_knative_agreed_pods_total", "Those of the compared decisions that had Knative's pod count.", |s| Some(s.knative_agreed_pods_total? as f64)),
    ("burstscale_knative_agreed_mode_total", "Those of the compared decisions that had Knative's mode.", |s| Some(s.knative_agreed_mode_total? as f64)),
    ("burstscale_hpa_desired_pods", "The pod count that an HPA wants, while it scales an observed workload.", |s| s.hpa_desired_pods.map(f64::from)),
    ("burstscale_hpa_compared_total", "Decisions that were compared with an HPA's count.", |s| Some(s.hpa_compared_total? as f64)),
    ("burstscale_hpa_agreed_pods_total", "Those of the compared decisions that had the HPA's count.", |s| Some(s.hpa_agreed_pods_total? as f64)),
];

type ReadSignal = fn(&Summary, &SignalCount) -> Option<f64>;

#[rustfmt::skip]
const SIGNAL_SERIES: &[(&str, &str, ReadSignal)] = &[
    ("burstscale_signal_load", "A signal's total, averaged over its window.", |_, it| it.load),
    ("burstscale_signal_target", "How much of a signal's total one pod is to carry.", |_, it| Some(it.target)),
    ("burstscale_signal_pods", "The pod count that a signal asks for.", |_, it| it.load.map(|_| it.pods.into())),
    ("burstscale_signal_stale", "1 while a signal cannot be read. Desired pods do not fall meanwhile.", |_, it| Some(it.stale.into())),
    ("burstscale_signal_leading", "1 while a signal asks for more pods than the load and the other signals do.", |s, signal| Some((s.leading_signal.as_ref() == Some(&signal.name)).into())),
];

pub fn write_budgets(budgets: &Budgets, page: &mut TextEncoder) {
    const SIZE: &str = "burstscale_budget_size";
    const USED: &str = "burstscale_budget_used";
    let all = Vec::from_iter(
        budgets.usage().into_iter().map(|usage| (Labels::default().and("budget", &usage.name), usage)),
    );
    page.family(SIZE, "The units that a budget's members may take together.");
    all.iter().for_each(|(labels, usage)| page.sample(SIZE, labels, usage.size.into()));
    page.family(USED, "The units taken by pods that are asked for, starting, ready or draining.");
    all.iter().for_each(|(labels, usage)| page.sample(USED, labels, usage.used as f64));
}

/// The size of one part of the metrics response: small enough that the allocator gives the same memory for each.
const REVISIONS_PER_PART: usize = 512;
/// In bytes.
const DEFAULT_LINE: usize = 100;

/// The revisions' series as they are now, in parts. The bulk is kept as numbers, and written only as it is sent.
pub fn parts(registry: &Registry) -> impl Iterator<Item = TextEncoder> + use<> {
    let revisions = registry.all();
    // NaN while a value is unknown.
    let mut columns = Vec::from_iter(SERIES.iter().map(|_| Vec::with_capacity(revisions.len())));
    let (mut all_labels, mut labelled) = (Vec::with_capacity(revisions.len()), Labelled::new());
    for revision in &revisions {
        let (summary, labels) = (Summary::of(revision), Labels::of(&revision.id));
        for ((_, _, read), column) in SERIES.iter().zip(&mut columns) {
            column.push(read(&summary).unwrap_or(f64::NAN));
        }
        labelled.add(&summary, &labels);
        all_labels.push(labels);
    }
    let all_labels = Arc::new(all_labels);
    let families = SERIES.iter().zip(columns).flat_map(move |(&(name, help, _), column)| {
        let (all_labels, firsts) = (all_labels.clone(), (0..column.len()).step_by(REVISIONS_PER_PART));
        let part = move |first: usize| {
            let rows = all_labels[first..].iter().zip(&column[first..]).take(REVISIONS_PER_PART);
            let mut page = TextEncoder(String::with_capacity(rows.len() * DEFAULT_LINE));
            for (labels, &value) in rows.filter(|(_, value)| !value.is_nan()) {
                page.sample(name, labels, value);
            }
            page
        };
        std::iter::once(family(name, help)).chain(firsts.map(part))
    });
    families.chain(labelled.into_pages()).chain([refusals(registry)])
}

fn family(name: &str, help: &str) -> TextEncoder {
    let mut page = TextEncoder::default();
    page.family(name, help);
    page
}

/// The families whose series have further labels.
struct Labelled {
    /// In the order of [`SIGNAL_SERIES`].
    signals: Vec<TextEncoder>,
    denied: TextEncoder,
    cause: TextEncoder,
    shortage: TextEncoder,
    by_policy: TextEncoder,
    info: TextEncoder,
}

impl Labelled {
    const DENIED: &str = "burstscale_budget_denied_pods";
    const CAUSE: &str = "burstscale_negative_ebc_cause";
    const SHORTAGE: &str = "burstscale_shortage_cause";
    const BY_POLICY: &str = "burstscale_policy_desired_pods";
    const INFO: &str = "burstscale_revision_info";

    fn new() -> Self {
        Self {
            signals: SIGNAL_SERIES.iter().map(|(name, help, _)| family(name, help)).collect(),
            denied: family(Self::DENIED, "How many more pods a revision would have without its budget."),
            cause: family(
                Self::CAUSE,
                "1 for the current cause of a negative excess burst capacity, or for an overload; absent otherwise.",
            ),
            shortage: family(
                Self::SHORTAGE,
                "1 for the reason why a worker has fewer ready pods than it needs; absent otherwise.",
            ),
            by_policy: family(Self::BY_POLICY, "The pod count that each policy would have, whichever acts."),
            info: family(
                Self::INFO,
                "Always 1, with the revision's service, scaling metric, policy and where it is known from.",
            ),
        }
    }

    fn add(&mut self, summary: &Summary, labels: &Labels) {
        for ((name, _, read), page) in SIGNAL_SERIES.iter().zip(&mut self.signals) {
            for (signal, value) in summary.signals.iter().filter_map(|it| Some((it, read(summary, it)?))) {
                page.sample_with(name, labels, &[("signal", &signal.name)], value);
            }
        }
        if let Some((budget, pods)) = summary.budget.as_ref().zip(summary.budget_denied_pods) {
            self.denied.sample_with(Self::DENIED, labels, &[("budget", budget)], pods.into());
        }
        if let Some(cause) = summary.negative_ebc_cause {
            self.cause.sample_with(Self::CAUSE, labels, &[("cause", cause.name())], 1.0);
        }
        if let Some(cause) = summary.shortage_cause {
            self.shortage.sample_with(Self::SHORTAGE, labels, &[("cause", cause.name())], 1.0);
        }
        for (policy, &pods) in &summary.policy_desired_pods {
            self.by_policy.sample_with(Self::BY_POLICY, labels, &[("policy", policy)], pods.into());
        }
        let Summary { service, metric, source, policy, .. } = summary;
        let info = [("service", &**service), ("metric", metric), ("source", source), ("policy", policy)];
        self.info.sample_with(Self::INFO, labels, &info, 1.0);
    }

    fn into_pages(self) -> impl Iterator<Item = TextEncoder> {
        self.signals.into_iter().chain([self.denied, self.cause, self.shortage, self.by_policy, self.info])
    }
}

fn refusals(registry: &Registry) -> TextEncoder {
    const REFUSED: &str = "burstscale_refused";
    let mut page =
        family(REFUSED, "1 for an object in the cluster that is not scaled or not routed, with the reason.");
    for (id, refusal) in registry.refusals() {
        page.sample_with(REFUSED, &Labels::of(&id), &[("reason", refusal.reason.name())], 1.0);
    }
    page
}
