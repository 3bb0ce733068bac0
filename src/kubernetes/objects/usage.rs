//! What resource signals read: a pod's requests and readiness, and its sample in the metrics API.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::Value;

use super::pod::is_a_queue_proxy;
use super::{Kind, items, lasting_containers, second};
use crate::autoscaler::settings::{DURATION, quantity};
use crate::autoscaler::signal::{Amounts, Container, PodFacts, UsageSample};

impl Kind for PodFacts {
    const API_VERSION: &str = "v1";
    const KIND: &str = "Pod";
    const PLURAL: &str = "pods";

    fn slim(object: DynamicObject) -> Option<Self> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let phase = status["phase"].as_str().unwrap_or("Pending");
        if matches!(phase, "Succeeded" | "Failed") || object.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let container = |container: &Value| Container {
            name: name(container),
            is_proxy: is_a_queue_proxy(container),
            requests: amounts(&container["resources"]["requests"]),
        };
        let ready = items(&status["conditions"]).find(|condition| condition["type"] == "Ready");
        Some(Self {
            is_pending: phase == "Pending",
            started: second(&status["startTime"]),
            readiness: ready.map(|ready| {
                (ready["status"] != "False", second(&ready["lastTransitionTime"]).unwrap_or_default())
            }),
            containers: lasting_containers(spec).map(container).collect(),
            requests: amounts(&spec["resources"]["requests"]),
        })
    }
}

impl Kind for UsageSample {
    const API_VERSION: &str = "metrics.k8s.io/v1beta1";
    const KIND: &str = "PodMetrics";
    const PLURAL: &str = "pods";

    fn slim(DynamicObject { data, .. }: DynamicObject) -> Option<Self> {
        let containers =
            items(&data["containers"]).map(|container| (name(container), amounts(&container["usage"])));
        Some(Self {
            at: second(&data["timestamp"])?,
            window: (DURATION.parse)(data["window"].as_str()?)?,
            containers: containers.collect(),
        })
    }
}

fn name(container: &Value) -> Arc<str> {
    container["name"].as_str().unwrap_or_default().into()
}

fn amounts(resources: &Value) -> Amounts {
    let amount = |name: &str| resources[name].as_str().and_then(quantity);
    Amounts { cpu: amount("cpu"), memory: amount("memory") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::STATS_PORT;

    #[test]
    fn a_native_sidecar_counts_and_a_pod_that_has_ended_or_is_being_deleted_does_not() {
        let ours = json!({"name": "ours", "restartPolicy": "Always", "ports": [{"name": STATS_PORT, "containerPort": 1}]});
        let init = json!([{"name": "setup"}, {"name": "mesh", "restartPolicy": "Always"}, ours]);
        let spec = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "250m"}}}], "initContainers": init});
        let slim = |metadata, phase| {
            let pod = json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}});
            PodFacts::slim(serde_json::from_value(pod).unwrap())
        };
        let containers = slim(json!({}), "Running").unwrap().containers;
        let containers =
            Vec::from_iter(containers.iter().map(|it| (&*it.name, it.is_proxy, it.requests.cpu)));
        assert_eq!(containers, [("app", false, Some(0.25)), ("mesh", false, None), ("ours", true, None)]);
        let deleted = json!({"deletionTimestamp": "1970-01-01T00:11:00Z"});
        assert_eq!([slim(json!({}), "Failed"), slim(deleted, "Running")], [None, None]);
    }
}
