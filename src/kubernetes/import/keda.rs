//! KEDA's ScaledObject, and its triggers `cpu`, `memory` and `cron`.

use super::behavior::Behavior;
use super::fields::Section;
use super::hpa::{MAX_REPLICAS, PERCENT, ResourceTarget};
use super::plan::{
    ACTIVATION_SCALE, MAX_SCALE, MIN_SCALE, PAUSED, PAUSED_PODS, Plan, RETENTION, SCHEDULES, SIGNALS,
};
use super::prometheus::{self, Polling, Tenants};
use crate::autoscaler::settings::{BOOLEAN, COUNT, Rule, TEXT};

const DEFAULT_MAX_REPLICAS: u32 = 100;
const DEFAULT_COOLDOWN_SECONDS: u32 = 300;

/// KEDA takes an annotation for true unless it spells false.
const SWITCH: Rule<bool> =
    Rule { allowed: BOOLEAN.allowed, parse: |text| (BOOLEAN.parse)(text).or(Some(true)) };

struct Bounds {
    /// The pods while no trigger is active.
    idle: u32,
    /// The fewest pods while one is.
    active: u32,
    max: u32,
}

pub fn read(mut spec: Section, mut annotations: Section, plan: &mut Plan, tenants: &mut Tenants) {
    let is_forced = annotations.get("autoscaling.keda.sh/force-activation", SWITCH) == Some(true);
    let bounds = read_bounds(&mut spec, is_forced, plan);
    read_pause(annotations, plan);
    let mut advanced = spec.section("advanced");
    let mut hpa = advanced.section("horizontalPodAutoscalerConfig");
    hpa.pass_over(&["name"]);
    let behavior = Behavior::read(hpa.section("behavior"), plan);
    read_cooldown(&mut spec, &bounds, &behavior, plan);
    if advanced.get("restoreToOriginalReplicaCount", BOOLEAN) == Some(true) {
        advanced.differs(
            "restoreToOriginalReplicaCount",
            "deleting the ScaledObject will reset the replicas; set this to false before you switch",
        );
    }
    let modifiers = advanced.section("scalingModifiers");
    let has_formula = !modifiers.is_empty();
    if has_formula {
        modifiers.abandon("a formula has no counterpart; write it as one signal's `query`");
    }
    let polling = Polling {
        interval_seconds: spec.get("pollingInterval", COUNT),
        fallback_pods: read_fallback(spec.section("fallback"), &behavior).map(|pods| pods.min(bounds.max)),
    };
    for mut trigger in spec.list("triggers") {
        let (kind, name) = (trigger.get("type", TEXT).unwrap_or_default(), trigger.get("name", TEXT));
        match kind.as_str() {
            "cpu" | "memory" => {
                if let Some(target) = read_resource(&mut trigger, kind) {
                    target.add(&trigger.path, name, &behavior, plan);
                }
            }
            _ if has_formula => trigger.abandon("it counts only through the formula"),
            "prometheus" => prometheus::read(trigger, name, &polling, &behavior, plan, tenants),
            "cron" => read_cron(trigger, &bounds, plan),
            _ => trigger.abandon(format!(
                "a trigger of the type {kind:?} has no counterpart; if Prometheus has its number, add a signal with a `query`"
            )),
        }
    }
    if bounds.idle == 0 && plan.has(SIGNALS) && !plan.has_query {
        spec.differs("minReplicaCount", "the last pod stays, since no query could wake the workload");
    }
}

fn read_bounds(spec: &mut Section, is_forced_active: bool, plan: &mut Plan) -> Bounds {
    let max = spec.get("maxReplicaCount", MAX_REPLICAS).unwrap_or(DEFAULT_MAX_REPLICAS);
    let min = spec.get("minReplicaCount", COUNT).unwrap_or(0);
    let (idle, active) = (spec.get("idleReplicaCount", COUNT), min.max(1));
    if idle > Some(0) {
        spec.loses("idleReplicaCount", "only 0 works, in KEDA too");
    }
    let idle = if is_forced_active { active } else { idle.filter(|&pods| pods == 0).unwrap_or(min) };
    plan.set(&spec.place("maxReplicaCount"), MAX_SCALE, max);
    plan.set(&spec.place("minReplicaCount"), MIN_SCALE, idle);
    if idle == 0 && active > 1 {
        plan.set(&spec.place("minReplicaCount"), ACTIVATION_SCALE, active);
    }
    Bounds { idle, active, max }
}

fn read_pause(mut annotations: Section, plan: &mut Plan) {
    let [paused, pinned] = ["autoscaling.keda.sh/paused", "autoscaling.keda.sh/paused-replicas"];
    match (annotations.get(paused, SWITCH), annotations.get(pinned, COUNT)) {
        (_, Some(pods)) => _ = plan.set(&annotations.place(pinned), PAUSED_PODS, pods),
        (Some(true), None) => _ = plan.set(&annotations.place(paused), PAUSED, true),
        _ => {}
    }
    for key in ["autoscaling.keda.sh/paused-scale-in", "autoscaling.keda.sh/paused-scale-out"] {
        if annotations.get(key, SWITCH) == Some(true) {
            annotations.loses(key, "scaling cannot be paused in one direction");
        }
    }
}

/// KEDA's cooldown runs beside the HPA's stabilization, and our retention period follows the scale-down delay.
fn read_cooldown(spec: &mut Section, bounds: &Bounds, behavior: &Behavior, plan: &mut Plan) {
    let cooldown = spec.get("cooldownPeriod", COUNT).unwrap_or(DEFAULT_COOLDOWN_SECONDS);
    let (initial, delay) = (spec.get("initialCooldownPeriod", COUNT), behavior.scale_down_delay_seconds);
    if bounds.idle > 0 {
        return;
    }
    if cooldown > delay {
        plan.set(&spec.place("cooldownPeriod"), RETENTION, format!("{}s", cooldown - delay));
    } else if cooldown < delay {
        spec.differs(
            "cooldownPeriod",
            format!("zero waits for the scale-down delay of {delay} s, not for {cooldown} s"),
        );
    }
    if initial > Some(0) {
        spec.differs("initialCooldownPeriod", "a new workload has the same cooldown as any other");
    }
}

fn read_fallback(mut fallback: Section, behavior: &Behavior) -> Option<u32> {
    if fallback.is_empty() {
        return None;
    }
    let pods = fallback.require("replicas", COUNT).filter(|&pods| pods > 0);
    let (pods, may_shrink) = match fallback.get("behavior", TEXT).as_deref() {
        None | Some("static") => (pods, true),
        Some("currentReplicasIfHigher") => (pods, false),
        Some("currentReplicas") => (None, false),
        Some("currentReplicasIfLower") => (None, true),
        Some(_) => {
            fallback.loses(
                "behavior",
                "expected static, currentReplicas, currentReplicasIfHigher or currentReplicasIfLower",
            );
            (None, false)
        }
    };
    if may_shrink {
        fallback.differs("replicas", "a signal that fails never lowers the count");
    }
    if fallback.get("failureThreshold", COUNT).is_some() && pods.is_some() {
        let how = format!(
            "the fallback begins after {} s of failures, however many they are",
            behavior.window_seconds
        );
        fallback.differs("failureThreshold", how);
    }
    pods
}

fn read_resource(trigger: &mut Section, resource: String) -> Option<ResourceTarget> {
    let mut metadata = trigger.section("metadata");
    let container = metadata.get("containerName", TEXT);
    // Before KEDA 2.18, the metadata could have the type.
    let target = match trigger.get("metricType", TEXT).or(metadata.get("type", TEXT)).as_deref() {
        Some("Utilization") => metadata.require("value", PERCENT),
        Some("AverageValue") => metadata.require("value", TEXT),
        _ => {
            metadata.abandon("expected the metricType Utilization or AverageValue");
            return None;
        }
    };
    if trigger.get("useCachedMetrics", BOOLEAN) == Some(true) {
        trigger.loses("useCachedMetrics", "KEDA refuses it for this type");
    }
    Some(ResourceTarget { resource, container, target: target? })
}

fn read_cron(mut trigger: Section, bounds: &Bounds, plan: &mut Plan) {
    if trigger.get("metricType", TEXT).is_some_and(|kind| kind != "AverageValue") {
        return trigger.abandon("only the metricType AverageValue gives desiredReplicas");
    }
    if trigger.get("useCachedMetrics", BOOLEAN) == Some(true) {
        trigger.loses("useCachedMetrics", "KEDA refuses it for this type");
    }
    let mut metadata = trigger.section("metadata");
    let times = ["start", "end", "timezone"].map(|key| Some((key, metadata.require(key, TEXT)?)));
    let pods = metadata.require("desiredReplicas", COUNT);
    let pods = pods.map(|pods| ("min-scale", pods.max(bounds.active).min(bounds.max).to_string()));
    if let Some(schedule) = times.into_iter().chain([pods]).collect()
        && plan.append(&trigger.path, SCHEDULES, &schedule)
    {
        plan.report.in_general(
            "a schedule asks for its pods one start-up time before a cron trigger would, and lets them go at its end \
             without the scale-down delay",
        );
    }
}
