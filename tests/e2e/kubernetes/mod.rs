//! The daemon against a real API server, with the shipped RBAC.
//!
//! A control plane is slow to start, so each test takes one through several scenarios.

mod access;
mod activators;
mod check;
mod faults;
mod handover;
pub mod helm;
mod holds;
mod hpa;
mod identity;
mod kinds;
pub mod knative;
mod mesh;
pub mod node;
mod notices;
mod observing;
mod policy;
mod refusals;
mod routing;
mod scaling;
mod shards;
mod signals;
mod stand_in;
mod stat_socket;
mod state;
mod tls;
mod worker;
mod workload;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{self, Cluster, Daemon, Page, path_of, with};

/// Longer than the stable window, and than the hold that a new leader puts on scaling down.
const LONG_ENOUGH: Duration = Duration::from_secs(10);

/// A config with this `kubernetes` section.
fn config(section: Value) -> Value {
    let lease = json!({"lease-namespace": "burstscale", "lease-duration": "6s"});
    with(support::config([]), json!({"kubernetes": with(lease, section)}))
}

/// Annotations, of which those without a prefix get Knative's.
fn annotations(short: Value) -> Value {
    let full =
        |key: &str| if key.contains('/') { key.to_owned() } else { format!("autoscaling.knative.dev/{key}") };
    short.as_object().unwrap().iter().map(|(key, value)| (full(key), value.clone())).collect()
}

/// A patch that sets them, or with `null` removes them.
fn annotate(short: Value) -> Value {
    json!({"metadata": {"annotations": annotations(short)}})
}

fn has(page: &Page, revision: &str) -> bool {
    page.labels_of(revision).next().is_some()
}

fn is_refused(page: &Page, revision: &str, reason: &str) -> bool {
    page.value("burstscale_refused", &[("revision", revision), ("reason", reason)]) == Some(1.0)
}

async fn shows(daemon: &Daemon, series: &str, labels: &[(&str, &str)], value: f64) {
    let what = format!("{series} {labels:?} to be {value}");
    daemon.eventually(&what, |page| page.value(&format!("burstscale_{series}"), labels) == Some(value)).await;
}

async fn leads(daemon: &Daemon) {
    shows(daemon, "leader", &[], 1.0).await;
}

async fn becomes_ready(daemon: &Daemon) {
    let ask = async || daemon.request("/readyz").send().await.unwrap().error_for_status().ok();
    support::poll(ask).await.expect("it never became ready");
}

/// Waits for the daemon's Events of this reason on an object in `shop`, and gives their messages.
async fn events(cluster: &Cluster, kind: &str, name: &str, reason: &str) -> Vec<String> {
    let fields =
        format!("source=burstscale,involvedObject.kind={kind},involvedObject.name={name},reason={reason}");
    let list = format!("{}?fieldSelector={}", path_of("v1", "Event", "shop", ""), fields.replace('=', "%3D"));
    let listed = async || cluster.get(&list).await["items"].as_array().filter(|it| !it.is_empty()).cloned();
    let events = support::poll(listed).await.unwrap_or_else(|| panic!("no Event with {fields}"));
    events.iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
}
