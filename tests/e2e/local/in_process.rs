//! A local ingress passes a request through its pod's sidecar without a socket between them.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::start;
use crate::support::{BINARY, Daemon, LocalIngress, Outcome, Scratch, with};

/// One pod with one seat, in serve mode, where requests wait at the sidecar.
async fn start_one_seat(extra: Value) -> (Daemon, LocalIngress) {
    let annotations = json!({"min-scale": 1, "max-scale": 1, "target-burst-capacity": 0});
    let (daemon, door) =
        start(with(json!({"container-concurrency": 1, "annotations": annotations}), extra)).await;
    assert!(door.work(0).await.is_served());
    daemon.reaches("app", &[("ready_pods", 1.0), ("proxy_mode", 0.0)]).await;
    (daemon, door)
}

#[tokio::test]
async fn a_request_that_waits_at_a_pod_that_crashes_goes_to_the_next() {
    let files = Scratch::new();
    let id = files.path("id");
    let command = format!("echo $$ > '{}'; exec '{BINARY}' example-app", id.display());
    let (daemon, door) = start_one_seat(json!({"command": command})).await;
    let running = tokio::spawn(door.work(600_000));
    daemon.reaches("app", &[("sidecar_open_requests", 1.0)]).await;
    let waiting = Vec::from_iter((0..3).map(|_| tokio::spawn(door.work(0))));
    daemon.reaches("app", &[("sidecar_waiting_requests", 3.0)]).await;
    Outcome::of(Command::new("kill").args(["-KILL", fs::read_to_string(&id).unwrap().trim()])).text();
    assert_eq!(running.await.unwrap().status, Some(502));
    // The first may be given the seat while the kernel is still closing the app's sockets.
    for request in waiting.into_iter().skip(1) {
        let exchange = request.await.unwrap();
        assert!(exchange.is_served(), "{}", exchange.text);
    }
}

#[tokio::test]
async fn a_request_keeps_its_seat_when_its_client_leaves_only_if_told_to_wait() {
    for (on_disconnect, open) in [("wait", 1.0), ("cancel", 0.0)] {
        let (daemon, door) = start_one_seat(json!({"on-disconnect": on_disconnect})).await;
        let [running, waiting] = [0.0, 1.0].map(|waiting| [("sidecar_open_requests", 1.0 + waiting)]);
        let first = tokio::spawn(door.work(600_000));
        daemon.reaches("app", &running).await;
        let second = tokio::spawn(door.work(600_000));
        daemon.reaches("app", &waiting).await;
        first.abort();
        second.abort();
        daemon.reaches("app", &[("sidecar_open_requests", open), ("sidecar_waiting_requests", 0.0)]).await;
    }
}
