//! The API, `status` and a replay tell of the same incident.

use futures_util::future::join_all;
use http::Version;
use serde_json::{Value, json};

use super::{recording_to, replay, stop};
use crate::request_path::activator_daemon::{Control, listed};
use crate::request_path::app::{App, own_address};
use crate::request_path::proxy::Proxy;
use crate::support::{
    Answer, BINARY, Daemon, LocalIngress, Outcome, Pod, Scratch, assert_fields, burstscale, poll, revision,
    with,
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

#[tokio::test]
async fn what_a_separate_sidecar_and_activator_lose_reaches_the_incident() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar_at((own_address().ip(), 8012).into(), app.address, 1).await;
    let capped = listed(&[sidecar.process.address()], json!({"max-scale": 1}));
    let control = Control::start([with(capped, json!({"container-concurrency": 1}))]).await;
    let activator = Proxy::activator(control.address, &["--timeout=3s"]).await;
    activator.shows("ready_pods", &[], 1).await;
    let [direct, proxied] =
        [sidecar.client(Version::HTTP_11).await, activator.client(Version::HTTP_11).await];

    // A response that has begun keeps the only seat, and no timeout ends it.
    let blocker = proxied.get("/");
    let streaming = (app.next().await.stream("text/plain"), blocker.response().await);
    for request in proxied.get_many(2) {
        assert_eq!(request.outcome().await, "504 timeout");
    }
    let shown = overload(&control.daemon, |incident| incident["lost_requests"] == 2).await;
    assert!(shown["longest_wait_seconds"].as_f64() >= Some(3.0), "{shown}");

    // This one gets the seat, but too late.
    let late = direct
        .get_with("/", &[("k-proxy-request", "activator"), ("burstscale-waited-microseconds", "200000000")]);
    sidecar.has(1, 1).await;
    drop(streaming);
    let mut call = app.next().await;
    drop(late);
    call.is_hung_up_on().await;
    overload(&control.daemon, |incident| incident["lost_requests"] == 3).await;

    let _queued = direct.get_many(11);
    sidecar.has(1, 10).await;
    assert_eq!(direct.get("/").outcome().await, "503 queue_full");
    overload(&control.daemon, |incident| incident["lost_requests"] == 4).await;
}
