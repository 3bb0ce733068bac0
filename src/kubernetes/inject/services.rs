//! Which Service leads to a Deployment, and which of its ports is to pass the sidecar.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::config::{Port, SERVICE_ANNOTATION};
use crate::kubernetes::documents::tree::{at, name, namespace};
use crate::kubernetes::objects::{is_tcp, items};

const POD_LABELS: [&str; 4] = ["spec", "template", "metadata", "labels"];
const HTTP_PROTOCOLS: [&str; 7] = ["http", "http2", "h2c", "grpc", "grpc-web", "ws", "web"];
/// Protocols that the sidecar would break, by the word in a port's name and by their usual port.
const OTHER_PROTOCOLS: [(&str, u64); 14] = [
    // A name that begins with `tcp` tells a mesh that the port carries no HTTP.
    ("tcp", 0),
    ("https", 443),
    ("tls", 8443),
    ("ssh", 22),
    ("smtp", 25),
    ("mysql", 3306),
    ("nats", 4222),
    ("postgres", 5432),
    ("postgresql", 5432),
    ("amqp", 5672),
    ("redis", 6379),
    ("kafka", 9092),
    ("memcache", 11211),
    ("mongodb", 27017),
];

/// What ties the objects of the input together, by their indices.
#[derive(Default)]
pub struct Links {
    services: HashMap<usize, Vec<usize>>,
    workloads: HashMap<usize, Vec<usize>>,
}

impl Links {
    pub fn among(objects: &[(usize, &Value)]) -> Self {
        // An object without a namespace gets whichever the input is applied to, so it may meet any other.
        // Each workload is listed under its namespace, and under `None` for the Services that have none.
        let mut by_label = HashMap::<_, Vec<_>>::new();
        for &(index, object) in objects {
            let kind = object["kind"].as_str().unwrap_or_default();
            if matches!(kind, "Deployment" | "StatefulSet" | "DaemonSet" | "Rollout") {
                for label in at(object, &POD_LABELS).as_object().into_iter().flatten() {
                    for scope in [Some(namespace(object).unwrap_or_default()), None] {
                        by_label.entry((scope, label)).or_default().push((index, object));
                    }
                }
            }
        }
        let mut links = Self::default();
        for &(index, service) in objects.iter().filter(|(_, object)| is_service(object)) {
            let Some(selector) = service["spec"]["selector"].as_object() else { continue };
            for scope in namespace(service).map_or(vec![None], |own| vec![Some(own), Some("")]) {
                let lists =
                    selector.iter().map(|label| by_label.get(&(scope, label)).map_or(&[][..], Vec::as_slice));
                for &(workload, object) in lists.min_by_key(|list| list.len()).unwrap_or_default() {
                    if selector.iter().all(|(key, value)| at(object, &POD_LABELS)[key] == *value) {
                        links.services.entry(workload).or_default().push(index);
                        links.workloads.entry(index).or_default().push(workload);
                    }
                }
            }
        }
        links
    }

    pub fn services_of(&self, workload: usize) -> &[usize] {
        self.services.get(&workload).map_or(&[], Vec::as_slice)
    }

    pub fn workloads_of(&self, service: usize) -> &[usize] {
        self.workloads.get(&service).map_or(&[], Vec::as_slice)
    }
}

fn is_service(object: &Value) -> bool {
    object["kind"] == "Service" && object["apiVersion"] == "v1" && object["spec"]["type"] != "ExternalName"
}

/// The one to adopt among the Services that select `deployment`.
pub fn choose(deployment: &Value, services: &[usize], objects: &[&Value]) -> Result<usize> {
    let wanted = deployment["metadata"]["annotations"][SERVICE_ANNOTATION].as_str();
    let mut fit = services.to_vec();
    if let Some(wanted) = wanted {
        fit.retain(|&index| name(objects[index]) == wanted);
        ensure!(
            !fit.is_empty(),
            "its {SERVICE_ANNOTATION} is {wanted:?}, but no such Service in the input selects its pods"
        );
    }
    fit.retain(|&index| objects[index]["spec"]["clusterIP"] != "None");
    match fit[..] {
        [only] => Ok(only),
        [] => bail!("its Service is headless, so nothing could hold a request while there is no pod"),
        [first, second, ..] => bail!(
            "the Services {:?} and {:?} both select its pods; name one in its annotation {SERVICE_ANNOTATION}",
            name(objects[first]),
            name(objects[second])
        ),
    }
}

/// The target of the Service's port for HTTP. A port that the user has chosen is believed to be one.
pub fn main_target(service: &Value, chosen: Option<&Port>) -> Result<Value> {
    let ports = Vec::from_iter(items(&service["spec"]["ports"]).filter(|port| is_tcp(port)));
    let find = |key: &str, value: Value| ports.iter().copied().find(|port| port[key] == value);
    let service = name(service);
    if let Some(chosen) = chosen {
        let found = match chosen {
            Port::Name(name) => find("name", name.as_str().into()),
            Port::Number(number) => find("port", (*number).into()),
        };
        return found
            .map(target)
            .with_context(|| format!("the Service {service:?} has no TCP port {chosen}"));
    }
    let port = match ports[..] {
        [] => bail!("the Service {service:?} has no TCP port"),
        [only] => only,
        _ => find("name", "http".into()).or_else(|| find("port", 80.into())).with_context(|| {
            format!(
                "the Service {service:?} has several ports, and none is http or 80; choose one with --port"
            )
        })?,
    };
    if let Some(protocol) = other_protocol(port) {
        bail!(
            "port {} of the Service {service:?} seems to carry {protocol:?}, and the sidecar takes only plain HTTP and \
             gRPC; if it is one of those, choose it with --port",
            port["port"]
        );
    }
    Ok(target(port))
}

fn other_protocol(port: &Value) -> Option<&str> {
    if let Some(stated) = port["appProtocol"].as_str() {
        let protocol = stated.trim_start_matches("kubernetes.io/").to_ascii_lowercase();
        return (!HTTP_PROTOCOLS.contains(&protocol.as_str())).then_some(stated);
    }
    let target = target(port);
    // The port's own name may tell of TLS that a load balancer ends, so the target's goes first.
    let names = [&target, &port["name"]].map(|name| name.as_str().unwrap_or_default());
    let mut words = names.into_iter().flat_map(|name| name.split('-'));
    let is_known =
        |word: &&str| HTTP_PROTOCOLS.contains(word) || OTHER_PROTOCOLS.iter().any(|(known, _)| known == word);
    let word = words.find(is_known);
    let number = target.as_u64().or(port["port"].as_u64());
    let mut others = OTHER_PROTOCOLS.into_iter();
    others
        .find(|&(known, usual)| word.map_or(number == Some(usual), |word| word == known))
        .map(|(known, _)| known)
}

/// A port's `targetPort`, which is its own number unless it is set.
pub fn target(port: &Value) -> Value {
    let stated = &port["targetPort"];
    if stated.is_null() || *stated == 0 { &port["port"] } else { stated }.clone()
}

/// The numbers of the pods' ports that `services` lead to.
pub fn target_numbers<'a>(services: impl Iterator<Item = &'a Value>) -> HashSet<u64> {
    let ports = services.flat_map(|service| items(&service["spec"]["ports"])).filter(|port| is_tcp(port));
    ports.filter_map(|port| target(port).as_u64()).collect()
}
