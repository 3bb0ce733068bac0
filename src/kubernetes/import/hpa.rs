//! A HorizontalPodAutoscaler, of any version.

use serde_json::Value;

use super::behavior::Behavior;
use super::fields::Section;
use super::plan::{MAX_SCALE, MIN_SCALE, Plan};
use crate::autoscaler::settings::{COUNT, Rule, TEXT};

const DEFAULT_CPU_PERCENT: u32 = 80;
/// As autoscaling/v1, the API server gives the later versions' fields in annotations.
const V1_METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const V1_BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";
const V1_STATUS: [&str; 2] =
    ["autoscaling.alpha.kubernetes.io/conditions", "autoscaling.alpha.kubernetes.io/current-metrics"];

/// Our own `max-scale: 0` would mean no bound.
pub const MAX_REPLICAS: Rule<u32> = Rule {
    allowed: "a whole number of at least 1",
    parse: |text| (COUNT.parse)(text).filter(|&pods| pods > 0),
};

pub const PERCENT: Rule<String> = Rule {
    allowed: "a whole number of percent",
    parse: |text| (COUNT.parse)(text).map(|percent| format!("{percent}%")),
};

/// A target for the CPU or memory of each pod, or of one of its containers.
pub struct ResourceTarget {
    pub resource: String,
    pub container: Option<String>,
    pub target: String,
}

impl ResourceTarget {
    pub fn add(self, place: &str, name: Option<String>, behavior: &Behavior, plan: &mut Plan) {
        let name = name.unwrap_or_else(|| self.resource.clone());
        let mut keys = vec![("resource", self.resource)];
        keys.extend(self.container.map(|container| ("container", container)));
        keys.push(("target", self.target));
        keys.extend(behavior.signal_keys());
        plan.add_signal(place, &name, keys);
    }
}

pub fn read(mut spec: Section, mut annotations: Section, plan: &mut Plan) {
    annotations.pass_over(&V1_STATUS);
    annotations.parse_json(V1_METRICS, |metrics| metrics);
    annotations.parse_json(V1_BEHAVIOR, with_small_initials);
    if let Some(max) = spec.require("maxReplicas", MAX_REPLICAS) {
        plan.set(&spec.place("maxReplicas"), MAX_SCALE, max);
    }
    plan.set(&spec.place("minReplicas"), MIN_SCALE, spec.get("minReplicas", COUNT).unwrap_or(1));
    let behavior = if annotations.has(V1_BEHAVIOR) {
        annotations.section(V1_BEHAVIOR)
    } else {
        spec.section("behavior")
    };
    let behavior = Behavior::read(behavior, plan);

    let mut metrics = spec.list("metrics");
    metrics.extend(annotations.list(V1_METRICS));
    let default = metrics.is_empty().then(|| format!("{DEFAULT_CPU_PERCENT}%"));
    if let Some(target) = spec.get("targetCPUUtilizationPercentage", PERCENT).or(default) {
        let cpu = ResourceTarget { resource: "cpu".to_owned(), container: None, target };
        cpu.add(&spec.place("targetCPUUtilizationPercentage"), None, &behavior, plan);
    }
    for metric in metrics {
        let place = metric.path.clone();
        if let Some(target) = read_metric(metric) {
            target.add(&place, None, &behavior, plan);
        }
    }
}

fn read_metric(mut metric: Section) -> Option<ResourceTarget> {
    let (mut source, container) = match metric.get("type", TEXT).unwrap_or_default().as_str() {
        "Resource" => (metric.section("resource"), None),
        "ContainerResource" => {
            let mut source = metric.section("containerResource");
            let container = source.require("container", TEXT);
            (source, Some(container))
        }
        other => {
            metric.abandon(format!(
                "a metric of the type {other:?} has no counterpart; add a signal with a `query` or a `metric` in its place"
            ));
            return None;
        }
    };
    let resource = source.require("name", TEXT);
    let target = if source.has("targetAverageUtilization") {
        source.get("targetAverageUtilization", PERCENT)
    } else if source.has("targetAverageValue") {
        source.get("targetAverageValue", TEXT)
    } else {
        read_target(source.section("target"))
    };
    let container = container.map_or(Some(None), |required| required.map(Some))?;
    Some(ResourceTarget { resource: resource?, container, target: target? })
}

/// The controller goes by the value that is set, whatever the `type` says.
fn read_target(mut target: Section) -> Option<String> {
    target.pass_over(&["type"]);
    if target.has("averageValue") {
        target.get("averageValue", TEXT)
    } else {
        target.require("averageUtilization", PERCENT)
    }
}

/// The annotation with the behavior spells its keys as Go's fields, such as `ScaleUp`.
fn with_small_initials(value: Value) -> Value {
    let small = |key: String| {
        key.split_at_checked(1).map_or_else(|| key.clone(), |(initial, rest)| initial.to_lowercase() + rest)
    };
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (small(key), with_small_initials(field))).collect()
        }
        Value::Array(items) => items.into_iter().map(with_small_initials).collect(),
        scalar => scalar,
    }
}
