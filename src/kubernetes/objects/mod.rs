//! The kinds of object that are watched, each cut down to the fields that are used.
//!
//! They are read leniently from JSON, because one object that does not fit a type would fail the
//! whole list.

mod apps;
pub mod bucket_name;
mod knative;
mod network;
mod pod;
#[cfg(test)]
mod properties;
mod selector;
mod start_failure;
mod status;
mod usage;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client, Resource};
use serde_json::Value;

use crate::autoscaler::time::Second;
pub use apps::{Deployment, Hpa, LabelledObject, Scalable, field_manager, user_agent};
pub use knative::{
    BucketLease, ConfigMap, KnativeRevision, PodAutoscaler, RevisionDeployment, ScaleTarget,
    ServerlessService, ServerlessSpec,
};
pub use network::{
    BUILT_IN_MANAGERS, Backend, BuiltInSlice, EndpointSlice, MANAGER, MANAGER_LABEL, PodRef, Service,
    ServicePort,
};
pub use pod::{DELETION_COST, LOW_DELETION_COST, Pod, SelectablePod, TEMPLATE_LABEL};
pub use selector::Selector;
pub use start_failure::StartFailure;
pub use status::{Condition, ConditionStatus, Status};

pub const REVISION_LABEL: &str = "serving.knative.dev/revision";

pub trait Kind: PartialEq + Send + Sync + Sized + 'static {
    const API_VERSION: &str;
    const KIND: &str;
    const PLURAL: &str;

    /// `None` for an object that is of no interest.
    fn slim(object: DynamicObject) -> Option<Self>;
}

/// A way to cut objects down. Unlike a [`Kind`], it need not know which resource they are of.
pub trait Projection: 'static {
    type Output: PartialEq + Send + Sync;

    fn project(object: DynamicObject) -> Option<Self::Output>;
}

impl<T: Kind> Projection for T {
    type Output = T;

    fn project(object: DynamicObject) -> Option<T> {
        T::slim(object)
    }
}

/// The API of a built-in kind, with its objects as plain JSON. The readers and writers of a whole typed Pod or
/// Service would be a large part of the program's build.
pub fn untyped_api<T: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<T>(&()))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Whether an entry in a list of ports is for TCP.
pub fn is_tcp(port: &Value) -> bool {
    port["protocol"].as_str().is_none_or(|protocol| protocol == "TCP")
}

/// The containers of a pod's spec that keep running. A sidecar, or the app, may be an init container that does.
pub fn lasting_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    let init = items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
    items(&spec["containers"]).chain(init)
}

pub fn strings(map: &Value) -> BTreeMap<String, String> {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

fn count(number: &Value) -> Option<u32> {
    number.as_u64()?.try_into().ok()
}

fn second(time: &Value) -> Option<Second> {
    Some(Second(time.as_str()?.parse::<Timestamp>().ok()?.as_second()))
}

/// Since when the object's condition has had this status, if it has.
fn condition_since(object: &DynamicObject, name: &str, status: &str) -> Option<Second> {
    let mut conditions = items(&object.data["status"]["conditions"]);
    second(
        &conditions.find(|condition| condition["type"] == name && condition["status"] == status)?["lastTransitionTime"],
    )
}

/// `True`, `False` or `Unknown`, if the object has the condition.
pub fn condition<'a>(object: &'a DynamicObject, name: &str) -> Option<&'a str> {
    items(&object.data["status"]["conditions"]).find(|it| it["type"] == name)?["status"].as_str()
}
