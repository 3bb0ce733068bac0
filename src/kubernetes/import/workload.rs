//! Putting a plan's annotations on its workload. The pod template stays as it is, so that no pod restarts.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::plan::{ACTIVATION_SCALE, MIN_SCALE, PAUSED, PAUSED_PODS, Plan, RETENTION, SCHEDULES, SIGNALS};
use crate::autoscaler::settings::{BOOLEAN, redact};
use crate::config::{ACTION_LABEL, DeploymentConfig, MEASURE_LOAD, SERVICE_ANNOTATION, STATS_PORT};
use crate::kubernetes::documents::live;
use crate::kubernetes::documents::tree::{describe, put};
use crate::kubernetes::objects::{items, lasting_containers, strings};

/// The annotations that say where a workload's load is read.
const LOAD_KEYS: [&str; 5] =
    [MEASURE_LOAD, SERVICE_ANNOTATION, "burstscale/preset", "burstscale/load-metrics", "burstscale/port"];

/// The workload as it is to be, or `None` if applying it could do harm.
pub fn annotated(workload: &Value, plan: &Plan) -> Option<Value> {
    let left_out = |cause| plan.report.loses(&describe(workload), format!("it is left out, since {cause:#}"));
    annotate(workload.clone(), plan).map_err(left_out).ok()
}

fn annotate(mut workload: Value, plan: &Plan) -> Result<Value> {
    ensure!(plan.has(SIGNALS) || plan.has(SCHEDULES), "nothing would scale it");
    let (place, report) = (describe(&workload), plan.report);
    // Going back to `observe` would leave a workload without an autoscaler, once its HPA is deleted.
    if workload["metadata"]["labels"][ACTION_LABEL] == "scale" {
        ensure!(
            report.losses.borrow().is_empty(),
            "it is labelled `scale`, and would be scaled by a part of its settings"
        );
        report.differs(&place, "it keeps the label `scale`");
    } else {
        put(&mut workload, &["metadata", "labels", ACTION_LABEL], "observe")?;
    }
    let mut all = strings(&workload["spec"]["template"]["metadata"]["annotations"]);
    all.extend(strings(&workload["metadata"]["annotations"]));
    let mut new = plan.annotations.clone();
    if needs_measuring_turned_off(&workload, &all, plan) {
        new.insert(MEASURE_LOAD.to_owned(), false.to_string());
    }
    for key in [ACTIVATION_SCALE, RETENTION, SIGNALS, SCHEDULES, PAUSED, PAUSED_PODS] {
        if all.contains_key(key) && !plan.has(key) {
            report.differs(&place, format!("it keeps its own {key}"));
        }
    }
    for (key, value) in new {
        put(&mut workload, &["metadata", "annotations", &key], value.as_str())?;
        if let Some(old) = all.insert(key.clone(), value.clone()).filter(|old| *old != value) {
            report.differs(&place, format!("its {key} is replaced, and was {:?}", redact(&old)));
        }
    }
    DeploymentConfig::read(&all, plan.cluster).0?;
    report_on_replicas(&workload, plan);
    if workload["kind"] != "Deployment" {
        let kind = workload["kind"].as_str().unwrap_or_default().escape_debug();
        report.in_general(format!(
            "the daemon's config must list the resource of a {kind} in kubernetes.workloads"
        ));
    }
    Ok(workload)
}

/// A workload with signals and no sidecar is scaled by them alone anyway. Without a signal it would be scraped
/// for requests, and with a port it would keep its last pod.
fn needs_measuring_turned_off(workload: &Value, annotations: &BTreeMap<String, String>, plan: &Plan) -> bool {
    let containers = lasting_containers(&workload["spec"]["template"]["spec"]);
    let has_sidecar = containers.flat_map(|it| items(&it["ports"])).any(|port| port["name"] == STATS_PORT);
    if !has_sidecar && !LOAD_KEYS.iter().any(|key| annotations.contains_key(*key)) {
        return !plan.has(SIGNALS) || (plan.has_query && may_reach_zero(plan));
    }
    if annotations.get(MEASURE_LOAD).is_none_or(|text| (BOOLEAN.parse)(text) != Some(false)) {
        let how = format!("its requests ask for pods too, unless you set {MEASURE_LOAD} to false");
        plan.report.differs(&describe(workload), how);
    }
    false
}

fn may_reach_zero(plan: &Plan) -> bool {
    plan.annotations.get(MIN_SCALE).is_none_or(|pods| pods == "0")
}

fn report_on_replicas(workload: &Value, plan: &Plan) {
    let Some(replicas) = workload["spec"]["replicas"].as_u64() else { return };
    if !live::is_live(workload) {
        // Leaving the field out would be worse, since kubectl then resets a count that it has applied to 1.
        let how = format!(
            "each apply of this manifest sets its replicas back to {replicas}; to keep the present count, import \
             the output of `kubectl get`"
        );
        plan.report.differs(&describe(workload), how);
    } else if replicas == 0 && !may_reach_zero(plan) && !plan.has(PAUSED) && !plan.has(PAUSED_PODS) {
        let how = format!("0 replicas turn an HPA off, but not burstscale; set {PAUSED} to keep them");
        plan.report.differs(&describe(workload), how);
    }
}
