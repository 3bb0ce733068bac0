//! Every scaling setting.
//!
//! To add one, add a field with its entry to the list below. Its annotation and cluster key, their errors and the
//! advice for a misspelling, and its line in `check`, `schema` and the API all follow from that. A test then fails until
//! docs/reference/configuration.md has its row.

use std::sync::LazyLock;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::entry::{AnyEntry, Entry, Field};
use super::rules::{self, Invalid};
use super::{
    Aggregation, BurstCapacity, Definition, Membership, Metric, Pause, PolicyName, Schedule, Shape, Signal,
    derived,
};
use crate::autoscaler::time::as_seconds;

/// Declares [`Settings`] from `field: Type = entry;`, where the entry is an [`Entry`] or another [`Field`].
macro_rules! settings {
    ($($(#[$attribute:meta])* $field:ident: $type:ty = $entry:expr;)*) => {
        /// Everything that a decision depends on, validated.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        pub struct Settings {
            $($(#[$attribute])* pub $field: $type,)*
        }

        impl Settings {
            pub(super) fn resolve(definition: &Definition) -> Result<Self, Invalid> {
                Ok(Self { $($field: const { $entry }.resolve(definition)?,)* })
            }

            /// Where the value of the field with this name came from.
            pub(super) fn source(&self, field: &str, definition: &Definition) -> Option<String> {
                match field {
                    $(stringify!($field) => Some(const { $entry }.explain(definition, self)),)*
                    _ => None,
                }
            }
        }

        pub static ENTRIES: LazyLock<Vec<&'static dyn AnyEntry>> =
            LazyLock::new(|| [$(const { &$entry }.entries(),)* WITHOUT_A_FIELD.to_vec()].concat());
    };
}

settings! {
    metric: Metric = METRIC;

    /// The hard limit; 0 means none.
    container_concurrency: u32 = derived::CONTAINER_CONCURRENCY;

    /// Knative's "total value".
    capacity_per_pod: f64 = derived::CAPACITY_PER_POD;

    target_utilization: f64 = derived::TARGET_UTILIZATION;

    /// Knative's "target value".
    target_per_pod: f64 = derived::TARGET_PER_POD;

    target_burst_capacity: BurstCapacity = Entry::new(rules::BURST_CAPACITY)
        .knative("target-burst-capacity").formerly("targetBurstCapacity").also_cluster_key().default("211")
        .about("The spare capacity below which requests pass the activator. 0 keeps it out of the path, and -1 keeps it in.");

    #[serde(rename = "stable_window_seconds", serialize_with = "as_seconds")]
    stable_window: Duration = STABLE_WINDOW;

    #[serde(rename = "panic_window_seconds", serialize_with = "as_seconds")]
    panic_window: Duration = derived::PANIC_WINDOW;

    /// A ratio of wanted pods to ready pods: 2 for 200%.
    panic_threshold: f64 = Entry::new(rules::PANIC_THRESHOLD)
        .knative("panic-threshold-percentage").formerly("panicThresholdPercentage")
        .also_cluster_key().cluster_rule(rules::ANY_PERCENTAGE).default("200")
        .about("The ratio of wanted to ready pods that starts a panic.");

    metric_aggregation_algorithm: Aggregation = Entry::new(rules::AGGREGATION)
        .knative("metric-aggregation-algorithm").formerly("metricAggregationAlgorithm").default("linear")
        .about("How a window is averaged.");

    max_scale_up_rate: f64 = Entry::new(rules::RATE).cluster_key("max-scale-up-rate").default("1000")
        .about("The most that a decision multiplies the ready pods by.");

    max_scale_down_rate: f64 = Entry::new(rules::RATE).own("max-scale-down-rate").also_cluster_key().default("2")
        .about("The most that a decision divides the ready pods by.");

    #[serde(rename = "scale_down_delay_seconds", serialize_with = "as_seconds")]
    scale_down_delay: Duration = Entry::new(rules::WHOLE_UP_TO_AN_HOUR)
        .knative("scale-down-delay").formerly("scaleDownDelay")
        .also_cluster_key().cluster_rule(rules::WHOLE_DURATION).default("0s")
        .about("How long a lower count must last before it applies.");

    min_scale: u32 = MIN_SCALE;

    #[serde(serialize_with = "zero_for_none")]
    max_scale: Option<u32> = MAX_SCALE;

    initial_scale: u32 = INITIAL_SCALE;

    /// The fewest pods while there is load. Without the annotation it is 1, which changes nothing.
    activation_scale: u32 = derived::ACTIVATION_SCALE_OR_ONE;

    enable_scale_to_zero: bool = Entry::new(rules::BOOLEAN).cluster_key("enable-scale-to-zero").default("true")
        .about("Whether the last pod may go.");

    #[serde(rename = "scale_to_zero_grace_period_seconds", serialize_with = "as_seconds")]
    scale_to_zero_grace_period: Duration = GRACE_PERIOD;

    #[serde(rename = "scale_to_zero_pod_retention_period_seconds", serialize_with = "as_seconds")]
    scale_to_zero_pod_retention_period: Duration = Entry::new(rules::UP_TO_AN_HOUR)
        .knative("scale-to-zero-pod-retention-period").formerly("scaleToZeroPodRetentionPeriod")
        .also_cluster_key().cluster_rule(rules::DURATION).default("0s")
        .about("How long the last pod is kept.");

    #[serde(rename = "progress_deadline_seconds", serialize_with = "as_seconds")]
    progress_deadline: Duration = Entry::new(rules::POSITIVE_DURATION)
        .annotation("serving.knative.dev", "progress-deadline").default("600s")
        .about("How long a first pod may take to be ready.");

    activator_capacity: f64 = Entry::new(rules::AT_LEAST_ONE).cluster_key("activator-capacity").default("100")
        .about("The load that one activator carries.");

    /// How long the activator stays in the path after it was last needed. Knative has no such hold.
    #[serde(rename = "proxy_hold_seconds", serialize_with = "as_seconds")]
    proxy_hold: Duration = Entry::new(rules::WHOLE_UP_TO_AN_HOUR).own("proxy-hold").default("0s")
        .about("How long the activator stays in the path after it was last needed.");

    policy: PolicyName = Entry::new(rules::POLICY).own("policy").also_cluster_key().default("kpa")
        .about("What recommends the count: Knative's rule, or a goal for delays.");

    /// A request that waits longer than this for room at a pod counts as delayed.
    #[serde(rename = "max_wait_seconds", serialize_with = "as_seconds")]
    max_wait: Duration = Entry::new(rules::DURATION).own("max-wait").also_cluster_key().default("1s")
        .about("A request that waits longer for room at a pod counts as delayed.");

    /// The share of requests that may be delayed, below 1.
    max_delayed: f64 = Entry::new(rules::SHARE).own("max-delayed").also_cluster_key().default("1%").shape(Shape::Share)
        .about("The share of requests that may be delayed.");

    /// How long a pod takes to be ready, until one has been seen to start.
    #[serde(rename = "startup_seconds", serialize_with = "as_seconds")]
    startup: Duration = Entry::new(rules::UP_TO_AN_HOUR).own("startup").also_cluster_key().default("10s")
        .about("How long a pod takes to be ready, until one has been seen to start.");

    #[serde(skip_serializing_if = "Vec::is_empty")]
    signals: Vec<Signal> = derived::SIGNAL_LIST;

    #[serde(skip_serializing_if = "Vec::is_empty")]
    schedules: Vec<Schedule> = derived::SCHEDULE_LIST;

    #[serde(flatten)]
    paused: Option<Pause> = derived::PAUSE;

    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<Box<Membership>> = derived::MEMBERSHIP;
}

/// These settings only decide whether a revision's other settings are accepted.
const WITHOUT_A_FIELD: [&dyn AnyEntry; 3] = [&CLASS, &MAX_SCALE_LIMIT, &ALLOW_ZERO_INITIAL_SCALE];

// The entries below have names because a derived field, or a check across settings, reads them.

pub const KPA_CLASS: &str = "kpa.autoscaling.knative.dev";
pub const CLASS: Entry<String> = Entry::new(rules::TEXT)
    .knative("class")
    .cluster_key("pod-autoscaler-class")
    .default(KPA_CLASS)
    .about("burstscale scales only revisions of the default class.");

pub const METRIC: Entry<Metric> =
    Entry::new(rules::METRIC).knative("metric").default("concurrency").about("What the load is.");

const TARGET: Entry<f64> = Entry::new(rules::TARGET).knative("target");
pub const CONCURRENCY_TARGET: Entry<f64> = TARGET
    .cluster_key("container-concurrency-target-default")
    .default("100")
    .about("The soft limit of the load per pod.");
pub const RPS_TARGET: Entry<f64> = TARGET
    .cluster_key("requests-per-second-target-default")
    .default("200")
    .about("The soft limit of the requests per second per pod.");

/// Knative has no cluster key for the utilization under `rps`.
pub const RPS_UTILIZATION: Entry<f64> = Entry::new(rules::UTILIZATION)
    .knative("target-utilization-percentage")
    .formerly("targetUtilizationPercentage")
    .default("70")
    .about("The share of the limit per pod to aim for.");
pub const CONCURRENCY_UTILIZATION: Entry<f64> = RPS_UTILIZATION
    .cluster_key("container-concurrency-target-percentage")
    .cluster_rule(rules::FRACTION_OR_PERCENTAGE);

pub const STABLE_WINDOW: Entry<Duration> = Entry::new(rules::WINDOW)
    .knative("window")
    .cluster_key("stable-window")
    .default("60s")
    .about("The stable window, over which the load is averaged.");
pub const PANIC_WINDOW_PERCENTAGE: Entry<f64> = Entry::new(rules::PERCENTAGE)
    .knative("panic-window-percentage")
    .formerly("panicWindowPercentage")
    .also_cluster_key()
    .default("10")
    .about("The panic window's share of the stable one.");

pub const MIN_SCALE: Entry<u32> = Entry::new(rules::COUNT)
    .knative("min-scale")
    .formerly("minScale")
    .also_cluster_key()
    .default("0")
    .about("The fewest pods.");
pub const MAX_SCALE: Entry<Option<u32>> = Entry::new(rules::BOUND)
    .knative("max-scale")
    .formerly("maxScale")
    .also_cluster_key()
    .default("0")
    .about("The most pods, or 0 for no bound.");
pub const MAX_SCALE_LIMIT: Entry<Option<u32>> = Entry::new(rules::BOUND)
    .cluster_key("max-scale-limit")
    .default("0")
    .about("Unless this is 0, every max-scale must be from 1 to this.");
pub const INITIAL_SCALE: Entry<u32> = Entry::new(rules::COUNT)
    .knative("initial-scale")
    .formerly("initialScale")
    .also_cluster_key()
    .default("1")
    .about("The pods of a new revision.");
pub const ALLOW_ZERO_INITIAL_SCALE: Entry<bool> = Entry::new(rules::BOOLEAN)
    .cluster_key("allow-zero-initial-scale")
    .default("false")
    .about("Whether initial-scale may be 0.");
pub const ACTIVATION_SCALE: Entry<u32> = Entry::new(rules::ACTIVATION_SCALE)
    .knative("activation-scale")
    .about("The fewest pods while there is load.");

pub const GRACE_PERIOD: Entry<Duration> = Entry::new(rules::POSITIVE_DURATION)
    .cluster_key("scale-to-zero-grace-period")
    .default("30s")
    .about("How long the activator gets to enter the path before the last pod goes.");

pub const SIGNALS: Entry<String> =
    Entry::new(rules::TEXT).own("signals").about("The revision's signals, as YAML in a string.");
pub const SCHEDULES: Entry<String> =
    Entry::new(rules::TEXT).own("schedules").about("The revision's schedules, as YAML in a string.");
pub const BUDGET: Entry<String> = Entry::new(rules::TEXT)
    .own("budget")
    .about("The budget that the pods come out of, as a name or as YAML in a string.");
pub const PAUSED: Entry<bool> =
    Entry::new(rules::BOOLEAN).own("paused").default("false").about("Whether to keep the present count.");
pub const PAUSED_PODS: Entry<u32> = Entry::new(rules::COUNT).own("paused-pods").about("Pins the count.");

/// Writes a bound as a setting has it, with 0 for none.
fn zero_for_none<S: Serializer>(bound: &Option<u32>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u32(bound.unwrap_or(0))
}
