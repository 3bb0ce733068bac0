//! Labelled workloads, and the HorizontalPodAutoscalers that may already scale them.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::{HeaderName, HeaderValue, USER_AGENT};
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::pod::sidecar_ports;
use super::{Kind, MANAGER, Projection, REVISION_LABEL, condition, condition_since, count, items, strings};
use crate::autoscaler::time::Second;
use crate::config::{ACTION_LABEL, DeploymentConfig, Port};
use crate::kubernetes::store::Key;

const MANAGER_PREFIX: &str = "burstscale/";
/// The longest name of a field manager in bytes, as the API server allows.
const MAX_FIELD_MANAGER: usize = 128;

/// The API server takes the part before the slash for the field manager of each write that names none.
pub fn user_agent() -> (HeaderName, HeaderValue) {
    (USER_AGENT, HeaderValue::from_static(concat!("burstscale/", env!("CARGO_PKG_VERSION"))))
}

/// The name under which the holder of a Lease sets replicas, which [`LabelledObject::scaled_by`] reads back.
pub fn field_manager(lease: &Key) -> Option<String> {
    Some(format!("{MANAGER_PREFIX}{lease}")).filter(|name| name.len() <= MAX_FIELD_MANAGER)
}

/// A Lease's `NAMESPACE/NAME`, as somebody else has written it. It goes into a URL's path.
pub fn lease_named(text: &str) -> Option<Key> {
    text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-./".contains(&c)).then(|| text.parse().ok())?
}

/// What workloads of every kind have. One that is being deleted is left out: its controller scales it no more,
/// and a slice that it owned would be collected as fast as we wrote it.
#[derive(Debug, PartialEq)]
pub struct LabelledObject {
    pub uid: Arc<str>,
    pub created: Option<Second>,
    pub has_controller: bool,
    /// The label's value, unchecked.
    pub action: String,
    /// The pod template's annotations, overridden by the workload's own.
    pub annotations: Arc<BTreeMap<String, String>>,
    pub labels: BTreeMap<String, String>,
    /// The Lease of the install that set its replicas, unless somebody else has changed them since.
    pub scaled_by: Option<Key>,
    /// The field manager that has set `spec.replicas`, unless that is burstscale.
    pub replicas_manager: Option<String>,
    pub is_knatives: bool,
    /// The workload's spec is as it was created.
    pub is_unchanged: bool,
    pub unavailable_since: Option<Second>,
    /// The workload's controller cannot create a pod.
    pub has_replica_failure: bool,
    /// The `targetPort`s that lead through the template's sidecar. At zero, there is no pod to tell.
    pub sidecar_ports: Vec<Port>,
}

impl LabelledObject {
    fn of(object: &DynamicObject) -> Option<Arc<Self>> {
        if object.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let template = &object.data["spec"]["template"]["metadata"];
        let mut annotations = strings(&template["annotations"]);
        annotations.extend(object.annotations().clone());
        annotations.retain(|key, _| DeploymentConfig::is_relevant_annotation(key));
        let owners = || object.owner_references().iter();
        Some(Arc::new(Self {
            uid: object.uid()?.into(),
            created: object.creation_timestamp().map(|time| Second(time.0.as_second())),
            has_controller: owners().any(|owner| owner.controller == Some(true)),
            action: object.labels().get(ACTION_LABEL)?.clone(),
            annotations: Arc::new(annotations),
            labels: object.labels().clone(),
            scaled_by: object
                .managed_fields()
                .iter()
                .find_map(|entry| lease_named(entry.manager.as_deref()?.strip_prefix(MANAGER_PREFIX)?)),
            replicas_manager: replicas_manager(object),
            is_knatives: owners().any(|owner| owner.api_version.starts_with("serving.knative.dev/"))
                || template["labels"][REVISION_LABEL].is_string()
                || object.labels().contains_key(REVISION_LABEL),
            is_unchanged: object.metadata.generation == Some(1),
            unavailable_since: condition_since(object, "Available", "False"),
            has_replica_failure: condition(object, "ReplicaFailure") == Some("True"),
            sidecar_ports: sidecar_ports(&object.data["spec"]["template"]["spec"]),
        }))
    }
}

fn replicas_manager(object: &DynamicObject) -> Option<String> {
    let owners = object.managed_fields().iter().filter(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"].get("f:replicas").is_some())
    });
    owners
        .filter_map(|entry| entry.manager.clone())
        .find(|name| name != MANAGER && !name.starts_with(MANAGER_PREFIX))
}

#[derive(Debug, PartialEq)]
pub struct Deployment {
    pub object: Arc<LabelledObject>,
    pub replicas: u32,
}

impl Kind for Deployment {
    const API_VERSION: &str = "apps/v1";
    const KIND: &str = "Deployment";
    const PLURAL: &str = "deployments";

    fn slim(object: DynamicObject) -> Option<Self> {
        Some(Self {
            object: LabelledObject::of(&object)?,
            replicas: count(&object.data["spec"]["replicas"])?,
        })
    }
}

/// A workload of any other kind. Its replicas and selector may stand in any field, so only its scale
/// subresource tells them, and any change may be one of theirs.
#[derive(Debug, PartialEq)]
pub struct Scalable {
    pub object: Arc<LabelledObject>,
    version: String,
}

impl Projection for Scalable {
    type Output = Self;

    fn project(object: DynamicObject) -> Option<Self> {
        Some(Self { object: LabelledObject::of(&object)?, version: object.metadata.resource_version? })
    }
}

/// A HorizontalPodAutoscaler, with the kind and name of what it scales.
#[derive(Debug, PartialEq)]
pub struct Hpa {
    pub kind: String,
    pub workload: String,
    /// `None` before the HPA has decided, and while it cannot read its metrics.
    pub desired_replicas: Option<u32>,
}

impl Kind for Hpa {
    const API_VERSION: &str = "autoscaling/v2";
    const KIND: &str = "HorizontalPodAutoscaler";
    const PLURAL: &str = "horizontalpodautoscalers";

    fn slim(object: DynamicObject) -> Option<Self> {
        let target = |key| Some(object.data["spec"]["scaleTargetRef"][key].as_str()?.to_owned());
        let status = &object.data["status"];
        let active = items(&status["conditions"]).find(|it| it["type"] == "ScalingActive");
        // An HPA is disabled at zero replicas, which is how KEDA leaves an idle workload.
        let has_decided =
            active.is_some_and(|it| it["status"] == "True" || it["reason"] == "ScalingDisabled");
        let desired_replicas = has_decided.then(|| count(&status["desiredReplicas"]).unwrap_or(0));
        Some(Self { kind: target("kind")?, workload: target("name")?, desired_replicas })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_hpa_that_cannot_decide_has_no_count_and_one_at_zero_has_0() {
        let desired = |status: &str, reason: &str, replicas: u32| {
            let condition = json!({"type": "ScalingActive", "status": status, "reason": reason});
            let object = json!({
                "metadata": {"name": "web"}, "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}},
                "status": {"desiredReplicas": replicas, "conditions": [condition]},
            });
            Hpa::slim(serde_json::from_value(object).unwrap()).unwrap().desired_replicas
        };
        assert_eq!(desired("True", "ValidMetricFound", 4), Some(4));
        assert_eq!(desired("False", "ScalingDisabled", 0), Some(0));
        assert_eq!(desired("False", "FailedGetResourceMetric", 0), None);
    }
}
