//! The API, `status` and a replay tell of the same incident.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{recording_to, replay, stop};
use crate::support::{
    Answer, BINARY, Daemon, LocalIngress, Outcome, Pod, Scratch, assert_fields, burstscale, poll, revision,
};

async fn detail(daemon: &Daemon) -> Value {
    serde_json::from_str(&daemon.get("/api/v1/revisions/shop/app").await).unwrap()
}

async fn overload(daemon: &Daemon, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let is_it = |incident: &&Value| incident["kind"] == "overload" && is_wanted(incident);
    let found =
        poll(async || detail(daemon).await["incidents"].as_array()?.iter().find(is_it).cloned()).await;
    let shown = detail(daemon).await;
    found.unwrap_or_else(|| panic!("no such overload in {:#}", shown["incidents"]))
}

#[tokio::test]
async fn an_overload_has_the_waits_and_the_losses_of_its_clients() {
    let files = Scratch::new();
    let path = files.path("recording.jsonl");
    let app = json!({
        "namespace": "shop", "name": "app", "command": [BINARY, "example-app"], "listen": "127.0.0.1:0",
        "container-concurrency": 1, "annotations": {"min-scale": 1, "max-scale": 1, "window": "10s"},
    });
    let daemon = Daemon::run(&recording_to(&path, [app])).await;
    let ingress = LocalIngress::of(&daemon, "app").await;
    daemon.reaches("app", &[("ready_pods", 1.0)]).await;
    let blocker = tokio::spawn(ingress.work(600_000));
    poll(async || (detail(&daemon).await["panic_load"].as_f64() > Some(0.0)).then_some(())).await.unwrap();
    let waiting = tokio::spawn(join_all((0..3).map(|_| ingress.work(1))));
    overload(&daemon, |incident| incident["longest_wait_seconds"].as_f64() > Some(2.0)).await;
    waiting.abort();
    let shown = overload(&daemon, |incident| incident["lost_requests"] == 3).await;
    assert_fields(&shown, &json!({"cause": "overloaded", "max_ready_pods": 1, "spells": 1}));
    blocker.abort();
    let shown = overload(&daemon, |incident| incident["ongoing"] == false).await;

    let status =
        Outcome::of(burstscale(&["status", "shop/app", "--daemon"]).arg(daemon.address().to_string()));
    assert!(status.text().contains(shown["description"].as_str().unwrap()), "{status}");
    stop(daemon).await;
    let summary = replay(&[&path], &["--summary"]).json().remove(0);
    assert!(summary["incidents"].as_array().unwrap().contains(&shown), "{shown} is not in {summary}");
}

#[tokio::test]
async fn under_knatives_proxy_waits_and_losses_are_unknown() {
    let (files, pod) = (Scratch::new(), Pod::start(Answer::load(500.0)).await);
    let daemon = Daemon::run(&recording_to(&files.path("recording.jsonl"), [revision("app", [&pod])])).await;
    let shown = overload(&daemon, |incident| incident["seconds"].as_u64() > Some(0)).await;
    assert_fields(&shown, &json!({"peak_load": 500, "longest_wait_seconds": null, "lost_requests": null}));
}
