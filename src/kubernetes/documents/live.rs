//! Objects that were read from a cluster, and what `kubectl apply` needs to take them back.

use serde_json::Value;

use super::tree::{at, take};
use crate::kubernetes::objects::items;

const LAST_APPLIED: [&str; 3] =
    ["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];
/// A resource version would make the apply fail once the status has changed.
const SERVERS_FIELDS: [&[&str]; 8] = [
    &["status"],
    &["metadata", "uid"],
    &["metadata", "resourceVersion"],
    &["metadata", "generation"],
    &["metadata", "creationTimestamp"],
    &["metadata", "managedFields"],
    &["metadata", "annotations", "deployment.kubernetes.io/revision"],
    &LAST_APPLIED,
];

pub fn is_live(object: &Value) -> bool {
    object["metadata"]["uid"].is_string()
}

pub fn lacks_a_ready_pod(deployment: &Value) -> bool {
    is_live(deployment)
        && (deployment["spec"]["replicas"] == 0 || count(&deployment["status"]["readyReplicas"]) == 0)
}

/// Whether some pods may be from an earlier template.
pub fn is_rolling_out(deployment: &Value) -> bool {
    let status = &deployment["status"];
    is_live(deployment)
        && count(&status["replicas"]) > 0
        && (count(&status["updatedReplicas"]) < count(&status["replicas"])
            || count(&status["observedGeneration"]) < count(&deployment["metadata"]["generation"]))
}

fn count(number: &Value) -> u64 {
    number.as_u64().unwrap_or(0)
}

/// The objects to apply, in turn, for `before` to become `after`. kubectl deletes only a field that it has applied,
/// so an object that loses any other field is first applied as it is.
pub(super) fn steps(before: &Value, mut after: Value) -> Vec<Value> {
    if !is_live(before) {
        return vec![after];
    }
    let applied: Value = at(before, &LAST_APPLIED)
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let mut before = before.clone();
    for object in [&mut before, &mut after] {
        for path in SERVERS_FIELDS {
            take(object, path);
        }
        // A count would undo a scaling, but leaving out one that has been applied would reset it to 1.
        if applied["spec"]["replicas"].is_null() {
            take(object, &["spec", "replicas"]);
        }
    }
    if loses_unapplied_field(&before, &after, &applied) { vec![before, after] } else { vec![after] }
}

fn loses_unapplied_field(before: &Value, after: &Value, applied: &Value) -> bool {
    match before {
        Value::Null => false,
        _ if after.is_null() => applied.is_null(),
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| loses_unapplied_field(field, &after[key], &applied[key]))
        }
        // Containers are merged by name, and no other list loses an entry.
        _ => items(before).filter(|item| item["image"].is_string()).any(|container| {
            let [after, applied] = [after, applied].map(|list| {
                items(list).find(|other| other["name"] == container["name"]).unwrap_or(&Value::Null)
            });
            loses_unapplied_field(container, after, applied)
        }),
    }
}
