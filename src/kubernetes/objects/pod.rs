//! Pods.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

use super::{
    Kind, PodRef, Projection, REVISION_LABEL, StartFailure, condition, condition_since, is_tcp, items,
    lasting_containers, second,
};
use crate::autoscaler::settings::Preset;
use crate::autoscaler::time::Second;
use crate::config::{Port, STATS_PORT};
use crate::kubernetes::store::Key;

/// Every pod of a Deployment has it.
pub const TEMPLATE_LABEL: &str = "pod-template-hash";
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// The cost that we set. It is an odd number, so that it is not taken for somebody else's.
pub const LOW_DELETION_COST: i32 = -9642;
/// With `"true"`, a pod says that it is ready exactly when its sidecar's check passes.
const EARLY_REQUESTS: &str = "burstscale/early-requests";
/// The kubelet first calls a pod unready as it starts it, but each time is rounded to a second.
const FIRST_STATUS_LAG: Duration = Duration::from_secs(2);
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Containers that are injected beside an app, some of them before it.
const INJECTED: [&str; 7] = [
    "istio-proxy",
    "linkerd-proxy",
    "kuma-sidecar",
    "consul-dataplane",
    "envoy-sidecar",
    "daprd",
    "vault-agent",
];

/// A pod that has not finished.
#[derive(Debug, PartialEq)]
pub struct Pod {
    pub revision: Option<Arc<str>>,
    /// The Deployment that owns the pod. A selector would also take a canary's or a Job's pods.
    pub deployment: Option<Arc<str>>,
    /// The pod's address and when it started, while it is ready.
    pub ready: Option<(IpAddr, Second)>,
    /// The pod is being deleted, so it is never ready, but it still holds its share of the node.
    pub is_draining: bool,
    pub start_failure: Option<StartFailure>,
    /// The pod has yet to be ready for the first time, and its sidecar's word is enough for that.
    takes_early_requests: bool,
    /// The TCP ports, in the order of the containers. A port without a name has an empty one.
    ports: Box<[(Box<str>, u16)]>,
    /// The ports of a queue-proxy's container.
    proxy_ports: Box<[u16]>,
    /// The first port that the app's own container declares.
    pub app_port: Option<u16>,
    pub deletion_cost: Option<i32>,
    /// The resource version, for a write that must fail if the pod has changed since.
    pub version: Box<str>,
    /// The pod's address, whether it is ready or not.
    pub ip: Option<IpAddr>,
    pub created: Option<Second>,
    uid: Arc<str>,
    node: Option<Arc<str>>,
    /// Only set by [`SelectablePod`].
    selectable: Option<Box<Selectable>>,
}

#[derive(Debug, PartialEq)]
struct Selectable {
    labels: Box<[(Box<str>, Box<str>)]>,
    controller: Option<Box<str>>,
    obeys_deletion_cost: bool,
}

/// Keeps a pod's labels too. They outweigh the rest of it, and only a selector needs them.
pub struct SelectablePod;

impl Projection for SelectablePod {
    type Output = Pod;

    fn project(object: DynamicObject) -> Option<Pod> {
        let controller = object.owner_references().iter().find(|owner| owner.controller == Some(true));
        let selectable = Selectable {
            labels: object
                .labels()
                .iter()
                .map(|(key, value)| (key.as_str().into(), value.as_str().into()))
                .collect(),
            controller: controller.map(|it| it.uid.as_str().into()),
            obeys_deletion_cost: controller
                .is_some_and(|owner| matches!(&*owner.kind, "ReplicaSet" | "ReplicationController")),
        };
        Some(Pod { selectable: Some(Box::new(selectable)), ..Pod::slim(object)? })
    }
}

impl Kind for Pod {
    const API_VERSION: &str = "v1";
    const KIND: &str = "Pod";
    const PLURAL: &str = "pods";

    fn slim(object: DynamicObject) -> Option<Self> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let phase = status["phase"].as_str().unwrap_or_default();
        if matches!(phase, "Succeeded" | "Failed") {
            return None;
        }
        let is_draining = object.metadata.deletion_timestamp.is_some();
        let is_ready = !is_draining && phase == "Running" && condition(&object, "Ready") == Some("True");
        let ip = status["podIP"].as_str().and_then(|ip| ip.parse().ok());
        let containers = Vec::from_iter(lasting_containers(spec));
        let revision = object.labels().get(REVISION_LABEL).map(|name| Arc::from(name.as_str()));
        Some(Self {
            ready: ip.filter(|_| is_ready).map(|ip| (ip, second(&status["startTime"]).unwrap_or_default())),
            is_draining,
            start_failure: StartFailure::of_pod(status),
            takes_early_requests: !is_ready && takes_early_requests(&object, &containers),
            ports: containers
                .iter()
                .flat_map(|it| ports(it))
                .map(|(name, number)| (name.into(), number))
                .collect(),
            proxy_ports: containers
                .iter()
                .filter(|it| is_a_queue_proxy(it))
                .flat_map(|it| ports(it))
                .map(|(_, number)| number)
                .collect(),
            app_port: app_port(&containers, object.annotations().get(DEFAULT_CONTAINER)),
            ip,
            created: object.creation_timestamp().map(|time| Second(time.0.as_second())),
            uid: object.uid().unwrap_or_default().into(),
            node: spec["nodeName"].as_str().map(Arc::from),
            deletion_cost: object.annotations().get(DELETION_COST).map(|cost| cost.parse().unwrap_or(0)),
            version: object.resource_version().unwrap_or_default().into(),
            deployment: deployment_of(&object).map(Arc::from),
            revision,
            selectable: None,
        })
    }
}

fn ports(container: &Value) -> impl Iterator<Item = (&str, u16)> {
    let tcp = items(&container["ports"]).filter(|port| is_tcp(port));
    tcp.filter_map(|port| {
        Some((port["name"].as_str().unwrap_or_default(), port["containerPort"].as_u64()?.try_into().ok()?))
    })
}

/// Webhooks add gates and containers that the annotation's author has not seen. A pod that has turned unready later
/// may be on a node that is lost.
fn takes_early_requests(pod: &DynamicObject, containers: &[&Value]) -> bool {
    let times = || condition_since(pod, "Ready", "False").zip(second(&pod.data["status"]["startTime"]));
    pod.annotations().get(EARLY_REQUESTS).is_some_and(|value| value == "true")
        && items(&pod.data["spec"]["readinessGates"]).next().is_none()
        && !containers.iter().any(|container| INJECTED.iter().any(|name| container["name"] == *name))
        && times().is_some_and(|(unready_since, started)| unready_since.since(started) <= FIRST_STATUS_LAG)
}

pub(super) fn is_a_queue_proxy(container: &Value) -> bool {
    ports(container).any(|(name, _)| name == STATS_PORT)
}

/// The ports at which a pod spec's sidecar takes requests, each by name and by number.
pub fn sidecar_ports(spec: &Value) -> Vec<Port> {
    let sidecars =
        items(&spec["containers"]).chain(items(&spec["initContainers"])).filter(|it| is_a_queue_proxy(it));
    let for_requests = sidecars.flat_map(ports).filter(|(name, _)| *name != STATS_PORT);
    for_requests.flat_map(|(name, number)| [Port::Name(name.to_owned()), Port::Number(number)]).collect()
}

/// The first port of the app's container. A queue-proxy's port ranks last, as it passes a scrape on to the app but
/// counts it as a request.
fn app_port(containers: &[&Value], default: Option<&String>) -> Option<u16> {
    let own = containers.iter().filter(|container| !INJECTED.iter().any(|name| container["name"] == *name));
    let ranked = own.filter_map(|container| {
        let is_default = default.is_some_and(|name| container["name"] == **name);
        Some(((is_a_queue_proxy(container), !is_default), ports(container).next()?.1))
    });
    ranked.min_by_key(|&(rank, _)| rank).map(|(_, port)| port)
}

/// A Deployment names each of its ReplicaSets after itself and the template's hash.
fn deployment_of(pod: &DynamicObject) -> Option<&str> {
    let mut owners = pod.owner_references().iter();
    let replica_set = owners.find(|owner| owner.controller == Some(true) && owner.kind == "ReplicaSet")?;
    replica_set.name.strip_suffix(pod.labels().get(TEMPLATE_LABEL)?.as_str())?.strip_suffix('-')
}

impl Pod {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.selectable.as_ref()?.labels.iter().find(|(it, _)| &**it == key).map(|(_, value)| &**value)
    }

    /// The uid of the pod's controller.
    pub fn controller(&self) -> Option<&str> {
        self.selectable.as_ref()?.controller.as_deref()
    }

    /// Whether the pod's controller obeys deletion costs in a scale-down. A StatefulSet removes its highest ordinal.
    pub fn obeys_deletion_cost(&self) -> bool {
        self.deployment.is_some() || self.selectable.as_ref().is_some_and(|it| it.obeys_deletion_cost)
    }

    /// The deletion cost that somebody else has set.
    pub fn users_deletion_cost(&self) -> Option<i32> {
        self.deletion_cost.filter(|&cost| cost != LOW_DELETION_COST)
    }

    pub fn named_port(&self, name: &str) -> Option<u16> {
        self.ports.iter().find(|(known, _)| &**known == name).map(|&(_, number)| number)
    }

    pub fn port(&self, port: &Port) -> Option<u16> {
        match port {
            Port::Number(number) => Some(*number),
            Port::Name(name) => self.named_port(name),
        }
    }

    pub fn reference(&self, key: &Key) -> PodRef {
        PodRef { key: key.clone(), uid: self.uid.clone(), node: self.node.clone() }
    }

    pub fn port_names(&self) -> impl Iterator<Item = &str> {
        self.ports.iter().map(|(name, _)| &**name)
    }

    pub fn is_a_proxy_port(&self, port: u16) -> bool {
        self.proxy_ports.contains(&port)
    }

    /// Where a model server has its metrics endpoint. What its container declares goes before the server's default
    /// port.
    pub fn preset_port(&self, preset: &Preset) -> u16 {
        let default = self.ports.iter().map(|&(_, number)| number).find(|&number| number == preset.port);
        let other = if preset.has_separate_metrics_port { self.named_port("metrics") } else { self.app_port };
        [default, other]
            .into_iter()
            .flatten()
            .find(|&port| !self.is_a_proxy_port(port))
            .unwrap_or(preset.port)
    }

    /// Where a queue-proxy serves its stats.
    pub fn stats_port(&self) -> u16 {
        self.named_port(STATS_PORT).unwrap_or(9090)
    }

    /// Where the sidecar of a starting pod may be asked whether it is ready, and then be sent requests.
    pub fn early_address(&self, port: &Port) -> Option<SocketAddr> {
        let is_starting = self.takes_early_requests && !self.is_draining && self.start_failure.is_none();
        let port = self.port(port).filter(|&port| is_starting && self.is_a_proxy_port(port))?;
        Some(SocketAddr::new(self.ip?, port))
    }

    /// The address of one of the pod's ports, while the pod is ready.
    pub fn address(&self, port: u16) -> Option<SocketAddr> {
        self.ready.map(|(ip, _)| SocketAddr::new(ip, port))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_starting_pod_whose_sidecar_can_vouch_for_it_is_tried_early() {
        let ports = json!([{"containerPort": 8012}, {"name": STATS_PORT, "containerPort": 9090}]);
        let starting = json!({
            "metadata": {"annotations": {EARLY_REQUESTS: "true"}, "deletionTimestamp": null},
            "spec": {"containers": [{"name": "app"}, {"ports": ports}], "readinessGates": []},
            "status": {
                "phase": "Running", "podIP": "127.0.0.1", "startTime": "1970-01-01T00:10:00Z",
                "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "1970-01-01T00:10:01Z"}],
            },
        });
        let address = |pod: Value, port| {
            Pod::slim(serde_json::from_value(pod).unwrap()).unwrap().early_address(&Port::Number(port))
        };
        assert_eq!(address(starting.clone(), 8012), Some(([127, 0, 0, 1], 8012).into()));
        assert_eq!(address(starting.clone(), 8080), None);
        for (place, value) in [
            ("/metadata/annotations", json!({})),
            ("/metadata/deletionTimestamp", json!("1970-01-01T00:11:00Z")),
            ("/spec/readinessGates", json!([{"conditionType": "registered"}])),
            ("/spec/containers/0/name", json!("istio-proxy")),
            ("/status/conditions/0/status", json!("True")),
            ("/status/conditions/0/lastTransitionTime", json!("1970-01-01T00:11:00Z")),
        ] {
            let mut pod = starting.clone();
            *pod.pointer_mut(place).unwrap() = value;
            assert_eq!(address(pod, 8012), None, "{place}");
        }
    }

    #[test]
    fn the_apps_port_is_not_a_sidecars() {
        let named = |name, port: u16| json!({"name": name, "restartPolicy": "Always", "ports": [{"containerPort": port}]});
        let port_of = |containers, init, default: &str| {
            let metadata = json!({"annotations": {DEFAULT_CONTAINER: default}});
            let pod =
                json!({"metadata": metadata, "spec": {"containers": containers, "initContainers": init}});
            Pod::slim(serde_json::from_value(pod).unwrap()).unwrap().app_port
        };
        let (app, mesh) = (named("app", 8000), named("linkerd-proxy", 4143));
        let ours = json!({"ports": [{"containerPort": 8012}, {"name": STATS_PORT, "containerPort": 9090}]});
        assert_eq!(port_of(json!([mesh, app]), json!([]), ""), Some(8000));
        assert_eq!(port_of(json!([ours]), json!([mesh, app]), ""), Some(8000));
        assert_eq!(port_of(json!([named("logs", 2020), app]), json!([]), "app"), Some(8000));
        assert_eq!(
            port_of(json!([{"name": "app"}, mesh]), json!([{"ports": [{"containerPort": 1}]}]), ""),
            None
        );
    }
}
