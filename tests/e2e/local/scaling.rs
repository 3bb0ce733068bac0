//! Pods come and go, and the path changes, while no request is lost.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;

use super::{app, is_open, start, start_with, until};
use crate::support::{BINARY, Page, alone, config};

const WORK: Duration = Duration::from_millis(200);

fn through_the_activator(page: &Page) -> f64 {
    page.value("burstscale_activator_requests_total", &[("result", "forwarded")]).unwrap()
}

#[tokio::test]
async fn it_goes_to_zero_and_back_and_loses_no_request() {
    let mut config = config([app(json!({"annotations": {"target-burst-capacity": 0}}))]);
    config["autoscaler"]["scale-to-zero-grace-period"] = json!("1s");
    let (daemon, door) = start_with(&config).await;
    let first = door.work(0).await.port();
    daemon.reaches("app", &[("desired_pods", 0.0), ("ready_pods", 0.0), ("proxy_mode", 1.0)]).await;
    until("the last pod to end", || !is_open(first)).await;

    let clients = door.clients(20, WORK);
    daemon.reaches("app", &[("ready_pods", 1.0), ("proxy_mode", 0.0)]).await;
    clients.stop_with_none_lost().await;
}

#[tokio::test]
async fn no_request_is_lost_across_switches_of_mode_and_a_scale_down() {
    let _alone = alone().await;
    // A load of 2 leaves one pod room for the TBC. A load of 42 calls for six, and gets three.
    let annotations = json!({"target": 10, "target-burst-capacity": 6, "min-scale": 1, "max-scale": 3});
    let (daemon, door) = start(json!({"annotations": annotations})).await;
    let steady = door.clients(2, WORK);
    daemon.reaches("app", &[("ready_pods", 1.0), ("proxy_mode", 0.0)]).await;
    steady.go_on().await;
    let before = through_the_activator(&daemon.page().await);
    steady.go_on().await;
    assert_eq!(through_the_activator(&daemon.page().await), before);

    // Long requests, so that clients on a busy machine still keep up the load.
    let burst = door.clients(40, Duration::from_secs(2));
    daemon.reaches("app", &[("ready_pods", 3.0), ("proxy_mode", 1.0)]).await;
    daemon.eventually("requests at the activator", |page| through_the_activator(page) > before).await;
    let ports: HashSet<_> = burst.stop_with_none_lost().await.iter().map(|it| it.port()).collect();
    assert!(ports.len() > 1, "{ports:?}");

    daemon.reaches("app", &[("ready_pods", 1.0), ("proxy_mode", 0.0)]).await;
    until("the other pods to end", || ports.iter().filter(|&&port| is_open(port)).count() <= 1).await;
    steady.stop_with_none_lost().await;
}

#[tokio::test]
async fn the_idlest_pod_goes_first_even_if_it_is_the_oldest() {
    let scale = |pods: u32| json!({"annotations": {"min-scale": pods, "max-scale": pods}});
    let (daemon, door) = start(scale(1)).await;
    let oldest = door.work(0).await.port();
    daemon.rewrite_config(config([app(scale(2))]));
    daemon.reaches("app", &[("ready_pods", 2.0)]).await;

    // Idle pods take turns, so the request after one to the oldest goes to the youngest.
    let mut youngest = door.work(0).await.port();
    if youngest == oldest {
        youngest = door.work(0).await.port();
    }
    assert_eq!((youngest == oldest, door.work(0).await.port()), (false, oldest));
    let long = tokio::spawn(door.work(600_000));
    daemon.reaches("app", &[("sidecar_open_requests", 1.0)]).await;

    daemon.rewrite_config(config([app(scale(1))]));
    until("the idle pod to end", || !is_open(oldest)).await;
    assert_eq!((door.work(0).await.port(), long.is_finished()), (youngest, false));
}

#[tokio::test]
async fn a_load_that_is_all_at_one_pod_is_read_exactly() {
    let (daemon, door) = start(json!({"annotations": {"min-scale": 6, "max-scale": 6}})).await;
    daemon.reaches("app", &[("ready_pods", 6.0), ("proxy_mode", 0.0)]).await;
    let _long = tokio::spawn(door.work(600_000));
    // Five pods of the six would give 0 or 1.2.
    daemon.reaches("app", &[("stable_load", 1.0), ("panic_load", 1.0)]).await;
    daemon.keeps("app", &[("panic_load", 1.0)], Duration::from_secs(3)).await;
}

#[tokio::test]
async fn a_hold_time_keeps_the_activator_in_the_path_after_ebc_has_recovered() {
    let revisions = |tbc: i32| {
        config([("app", "0s"), ("held", "6s")].map(|(name, hold)| {
            let annotations =
                json!({"min-scale": 1, "target-burst-capacity": tbc, "burstscale/proxy-hold": hold});
            app(json!({"name": name, "annotations": annotations}))
        }))
    };
    let (daemon, _) = start_with(&revisions(101)).await;
    for name in ["app", "held"] {
        daemon.reaches(name, &[("excess_burst_capacity", -1.0), ("proxy_mode", 1.0)]).await;
    }
    daemon.rewrite_config(revisions(100));
    let recovered = [("excess_burst_capacity", 0.0)];
    daemon.reaches("held", &recovered).await.assert_shows("held", &[("proxy_mode", 1.0)]);
    daemon.reaches("app", &recovered).await.assert_shows("app", &[("proxy_mode", 0.0)]);
    daemon.reaches("held", &[("proxy_mode", 0.0)]).await;
}

#[tokio::test]
async fn a_long_request_keeps_its_pod_when_scaling_on_rps() {
    let mut config = config([app(json!({"annotations": {"metric": "rps"}}))]);
    config["autoscaler"]["scale-to-zero-grace-period"] = json!("1s");
    let (daemon, door) = start_with(&config).await;
    let long = tokio::spawn(door.work(600_000));
    super::status_shows(&daemon, "A request that is still in flight holds it at 1").await;
    daemon.keeps("app", &[("desired_pods", 1.0)], Duration::from_secs(6)).await;
    long.abort();
    daemon.reaches("app", &[("desired_pods", 0.0)]).await;
}

#[tokio::test]
async fn requests_that_are_held_for_a_cold_start_count_once() {
    let command = ["/bin/sh", "-c", &format!("/bin/sleep 4; exec {BINARY} example-app")];
    let (daemon, door) = start(json!({"command": command, "annotations": {"max-scale": 1}})).await;
    let answers = futures_util::future::join_all((0..200).map(|_| door.work(0))).await;
    assert!(answers.iter().all(|it| it.is_served()));
    // By then, no window has any of them.
    let page = daemon.reaches("app", &[("ready_pods", 1.0), ("stable_load", 0.0)]).await;
    let counted = page.of("app", "observed_requests_total").unwrap();
    assert!((199.0..=202.0).contains(&counted), "{counted}");
}
