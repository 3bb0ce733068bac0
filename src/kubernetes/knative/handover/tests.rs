use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::leases::{self, Party};
use super::plan::Step::*;
use super::plan::{HandoverState, KnativePod, Rollout, Service, hand_back, take_over};
use super::rights::Permission;
use crate::kubernetes::knative::buckets::bucket::{HANDED_BACK, HOLDER_ANNOTATION, TAKEN_OVER};

const SETTLED: Rollout = Rollout { replicas: 1, is_paused: false, is_complete: true };

/// Holders that start with `ours` are marked as such, and those that end in `dead` have run out.
fn lease(name: &str, holder: &str) -> Value {
    let identity = if holder.is_empty() { String::new() } else { format!("{holder}_::1") };
    let renewed =
        if holder.ends_with("dead") { "1970-01-01T00:00:44.000000Z" } else { "1970-01-01T00:00:45.000000Z" };
    let marked = if holder.starts_with("ours") { &identity } else { "ours-earlier_::1" };
    json!({
        "metadata": {"name": format!("autoscaler-bucket-{name}"), "annotations": {HOLDER_ANNOTATION: marked, TAKEN_OVER: ""}},
        "spec": {"holderIdentity": identity, "leaseDurationSeconds": 15, "renewTime": renewed},
    })
}

fn with_leases(leases: impl IntoIterator<Item = Value>) -> HandoverState {
    let leases = Vec::from_iter(leases.into_iter().map(|it| serde_json::from_value(it).unwrap()));
    HandoverState {
        leases: leases::buckets(&leases, Timestamp::from_second(60).unwrap()),
        deployment: Some(SETTLED),
        pods: vec![KnativePod { name: "knative".to_owned(), is_ready: true, is_of_a_stateful_set: false }],
        service: Service::KnativesPods,
    }
}

fn held_by(holders: &[&str]) -> HandoverState {
    with_leases(
        holders
            .iter()
            .enumerate()
            .map(|(i, holder)| lease(&format!("{i:02}-of-{:02}", holders.len()), holder)),
    )
}

fn handed_back(holder: &str) -> HandoverState {
    let mut lease = lease("00-of-01", holder);
    let annotations = lease["metadata"]["annotations"].as_object_mut().unwrap();
    annotations.insert(HANDED_BACK.to_owned(), "".into());
    annotations.remove(TAKEN_OVER);
    with_leases([lease])
}

#[test]
fn we_are_in_charge_only_with_every_lease_at_one_live_replica() {
    for (holders, expected) in [
        (["ours", "ours"], Party::Burstscale),
        (["ours", "ours-too"], Party::Split),
        (["ours", "knative"], Party::Split),
        (["knative", ""], Party::Split),
        (["knative", "another"], Party::Knative),
        (["ours-dead", ""], Party::Nobody),
    ] {
        assert_eq!(held_by(&holders).in_charge(), expected, "{holders:?}");
    }
    assert_eq!(with_leases([lease("00-of-02", "ours")]).in_charge(), Party::Split);
}

#[test]
fn the_leases_of_an_earlier_number_of_buckets_do_not_hold_up_knative() {
    let leases = [lease("00-of-01", "knative"), lease("00-of-02", ""), lease("01-of-02", "")];
    assert_eq!(with_leases(leases).in_charge(), Party::Knative);
}

#[test]
fn a_take_over_restarts_knative_only_while_it_would_keep_a_lease() {
    let rolling = HandoverState {
        deployment: Some(Rollout { is_complete: false, ..SETTLED }),
        ..held_by(&["knative"])
    };
    for (observed, steps) in [
        (handed_back("knative"), &[ClearHandedBack, MarkTakenOver, RestartKnative, AwaitBurstscale][..]),
        (held_by(&["ours", "knative"]), &[RestartKnative, AwaitBurstscale]),
        (rolling, &[AwaitBurstscale]),
        (held_by(&["leaving"]), &[AwaitBurstscale]),
        (held_by(&[""]), &[AwaitBurstscale]),
        (handed_back("ours"), &[ClearHandedBack, MarkTakenOver, AwaitBurstscale]),
        (held_by(&["ours"]), &[]),
    ] {
        assert_eq!(take_over(&observed).unwrap(), steps, "{observed:?}");
    }
}

#[test]
fn a_take_over_is_refused_where_leases_would_not_stop_knative() {
    let mut stateful = held_by(&["knative"]);
    stateful.pods[0].is_of_a_stateful_set = true;
    let paused = Some(Rollout { is_paused: true, ..SETTLED });
    for (observed, why) in [
        (stateful, "StatefulSet"),
        (held_by(&[]), "no bucket Leases"),
        (HandoverState { deployment: None, ..held_by(&[""]) }, "no Deployment"),
        (HandoverState { deployment: paused, ..held_by(&["knative"]) }, "paused"),
    ] {
        assert!(take_over(&observed).unwrap_err().to_string().contains(why), "{why}");
    }
}

#[test]
fn a_hand_back_lets_go_only_once_knative_runs_and_is_reached() {
    let deployment = Some(Rollout { replicas: 0, ..SETTLED });
    let replaced =
        HandoverState { deployment, pods: Vec::new(), service: Service::OtherPods, ..held_by(&["ours"]) };
    for (observed, steps) in [
        (replaced, &[StartKnative, AwaitKnativeReady, RestoreService, MarkHandedBack, AwaitKnative][..]),
        (held_by(&["ours-dead"]), &[MarkHandedBack, AwaitKnative]),
        (held_by(&["knative"]), &[MarkHandedBack]),
        (handed_back(""), &[AwaitKnative]),
        (handed_back("leaving"), &[AwaitKnative]),
        (handed_back("knative"), &[]),
    ] {
        assert_eq!(hand_back(&observed).unwrap(), steps, "{observed:?}");
    }
    assert!(hand_back(&HandoverState { service: Service::NoSelector, ..held_by(&["ours"]) }).is_err());
}

#[test]
fn the_permissions_that_are_checked_are_exactly_those_that_are_shipped() {
    let files = [
        include_str!("../../../../conf/kubernetes/base/rbac.yaml"),
        include_str!("../../../../conf/kubernetes/knative/rbac.yaml"),
    ];
    let items = |list: &Value| list.as_array().cloned().unwrap_or_else(|| vec![Value::Null]);
    let mut shipped = BTreeSet::new();
    for object in files.into_iter().flat_map(|file| serde_saphyr::from_multiple::<Value>(file).unwrap()) {
        for rule in object["rules"].as_array().into_iter().flatten() {
            for (resource, name) in items(&rule["resources"]).iter().flat_map(|resource| {
                items(&rule["resourceNames"]).into_iter().map(move |name| (resource, name))
            }) {
                let line = |verb| json!([verb, rule["apiGroups"][0], resource, name]).to_string();
                shipped.extend(items(&rule["verbs"]).into_iter().map(line));
            }
        }
    }
    let line = |permission: &Permission| {
        json!([permission.verb, permission.group, permission.resource, permission.name]).to_string()
    };
    assert_eq!(
        BTreeSet::from_iter(Permission::all("knative-serving", "burstscale").iter().map(line)),
        shipped
    );
}
