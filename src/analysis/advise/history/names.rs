//! The series and labels of each program that exports a revision's load.

use serde::Serialize;

use crate::autoscaler::settings::Metric::{self, Concurrency, Rps};

pub const INFO: &str = "burstscale_revision_info";
/// The label of `INFO` that says where a revision's pods come from.
pub const SOURCE: &str = "source";
pub const CAPACITY: &str = "burstscale_capacity_per_pod";
pub const HARD_LIMIT: &str = "burstscale_container_concurrency";
pub const BURST_CAPACITY: &str = "burstscale_target_burst_capacity";
pub const STARTUP: &str = "burstscale_startup_seconds";
pub const MAX_DELAYED: &str = "burstscale_max_delayed_ratio";
pub const KNATIVES_PODS: &str = "burstscale_knative_desired_pods";
pub const PAUSED: &str = "burstscale_paused";
pub const SIGNAL_PODS: &str = "burstscale_signal_pods";
pub const SCHEDULED_MIN: &str = "burstscale_schedule_min_scale";
pub const SCHEDULED_MAX: &str = "burstscale_schedule_max_scale";
pub const DENIED_PODS: &str = "burstscale_budget_denied_pods";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Exporter {
    Burstscale,
    /// Knative since 1.19, which exports through OpenTelemetry.
    Knative,
    KnativeOld,
}

#[derive(Debug)]
pub struct Naming {
    pub exporter: Exporter,
    pub namespace: &'static str,
    pub revision: &'static str,
    /// The labels that may name what the revision is a version of. A Configuration need not have a Service.
    pub services: &'static [&'static str],
    /// A revision exists while it has any of these series.
    pub presence_series: &'static [&'static str],
    /// Counters whose rates are the concurrency and the requests per second.
    pub counters: Option<(&'static str, &'static str)>,
    /// Averages of the load, the finest first. A revision has those of its own metric only.
    pub averages: &'static [(Metric, &'static str)],
    pub peak: Option<&'static str>,
    pub ready_pods: &'static str,
    /// The EBC gauge, which is read only where no series has the settings that EBC follows from.
    pub excess_burst_capacity: Option<&'static str>,
    /// A histogram of how long the app takes over a request, and the seconds in its unit.
    pub durations: Option<(&'static str, f64)>,
    /// Where a revision's pods are scraped directly, its name is a label of their `target_info` alone.
    pub has_target_info: bool,
    pub settings: &'static [&'static str],
}

/// The exporters' names for their series, with the finest-grained exporter first.
pub static NAMINGS: [Naming; 3] = [
    Naming {
        exporter: Exporter::Burstscale,
        namespace: "namespace",
        revision: "revision",
        services: &["service"],
        presence_series: &[INFO],
        counters: Some(("burstscale_observed_request_seconds_total", "burstscale_observed_requests_total")),
        averages: &[],
        peak: Some("burstscale_peak_concurrency"),
        ready_pods: "burstscale_ready_pods",
        excess_burst_capacity: None,
        durations: None,
        has_target_info: false,
        settings: &[
            INFO,
            CAPACITY,
            "burstscale_target_per_pod",
            HARD_LIMIT,
            BURST_CAPACITY,
            STARTUP,
            MAX_DELAYED,
            KNATIVES_PODS,
            PAUSED,
            SIGNAL_PODS,
            SCHEDULED_MIN,
            SCHEDULED_MAX,
            DENIED_PODS,
        ],
    },
    Naming {
        exporter: Exporter::Knative,
        namespace: "k8s_namespace_name",
        revision: "kn_revision_name",
        services: &["kn_configuration_name", "kn_service_name"],
        presence_series: &[
            "kn_revision_pods_count",
            "kn_revision_concurrency_stable",
            "kn_revision_rps_stable_per_second",
        ],
        counters: None,
        // A collector may be set to add no unit to a name.
        averages: &[
            (Concurrency, "kn_revision_concurrency_panic"),
            (Rps, "kn_revision_rps_panic_per_second"),
            (Rps, "kn_revision_rps_panic"),
            (Concurrency, "kn_revision_concurrency_stable"),
            (Rps, "kn_revision_rps_stable_per_second"),
            (Rps, "kn_revision_rps_stable"),
        ],
        peak: None,
        ready_pods: "kn_revision_pods_count",
        excess_burst_capacity: Some("kn_revision_capacity_excess"),
        durations: Some(("kn_serving_invocation_duration_seconds", 1.0)),
        has_target_info: true,
        settings: &[
            "kn_revision_concurrency_target",
            "kn_revision_rps_target_per_second",
            "kn_revision_rps_target",
        ],
    },
    Naming {
        exporter: Exporter::KnativeOld,
        namespace: "namespace_name",
        revision: "revision_name",
        services: &["configuration_name", "service_name"],
        presence_series: &[
            "autoscaler_actual_pods",
            "autoscaler_stable_request_concurrency",
            "autoscaler_stable_requests_per_second",
        ],
        counters: None,
        averages: &[
            (Concurrency, "autoscaler_panic_request_concurrency"),
            (Rps, "autoscaler_panic_requests_per_second"),
            (Concurrency, "autoscaler_stable_request_concurrency"),
            (Rps, "autoscaler_stable_requests_per_second"),
        ],
        peak: None,
        ready_pods: "autoscaler_actual_pods",
        excess_burst_capacity: Some("autoscaler_excess_burst_capacity"),
        durations: Some(("revision_app_request_latencies", 0.001)),
        has_target_info: false,
        settings: &["autoscaler_target_concurrency_per_pod", "autoscaler_target_requests_per_second"],
    },
];
