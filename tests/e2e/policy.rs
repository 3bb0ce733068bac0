//! The `goal` policy in a running daemon, on each kind of pod. Its rules are tested on the core.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    Answer, BINARY, Browser, Daemon, LocalIngress, Outcome, Page, Pod, Scratch, Stat, burstscale, config,
    poll, revision, with,
};

const SENTENCE: &str = "The goal policy wants";
const OTHER_POLICY: &str = "The kpa policy would have";

/// A queue-proxy whose requests take a second each.
pub fn busy(concurrency: f64) -> Answer {
    Answer::stat(Stat { concurrency, rps: concurrency, ..Stat::default() })
}

pub fn pods_by(page: &Page, revision: &str, policy: &str) -> Option<f64> {
    page.value("burstscale_policy_desired_pods", &[("revision", revision), ("policy", policy)])
}

/// A pod carries 100. At 1% of that, `kpa` wants a pod for each request, which tells the policies apart.
fn settings(policy: &str) -> Value {
    json!({"annotations": {
        "burstscale/policy": policy, "burstscale/startup": "1s", "target": 100, "target-utilization-percentage": 1,
    }})
}

/// Waits until `goal` acts, with a count in this range that `kpa` does not share.
async fn goal_wants(daemon: &Daemon, pods: RangeInclusive<f64>) -> Page {
    let condition = |page: &Page| {
        let desired = page.of("app", "desired_pods");
        desired.is_some_and(|it| pods.contains(&it))
            && desired == pods_by(page, "app", "goal")
            && desired < pods_by(page, "app", "kpa")
    };
    daemon.eventually(&format!("the goal policy to want {pods:?} pods"), condition).await
}

fn status(daemon: &Daemon) -> String {
    let address = daemon.address().to_string();
    Outcome::of(&mut burstscale(&["status", "shop/app", "--daemon", &address])).text().to_owned()
}

#[tokio::test]
async fn it_follows_a_queue_proxy_and_status_says_why() {
    let pod = Pod::start(busy(5.0)).await;
    let daemon = Daemon::run(&config([with(revision("app", [&pod]), settings("goal"))])).await;
    let page = goal_wants(&daemon, 1.0..=2.0).await;
    page.assert_shows("app", &[("startup_seconds", 1.0), ("max_delayed_ratio", 0.01), ("panic_mode", 0.0)]);
    assert!(page.of("app", "delayed_ratio").unwrap() < 0.01, "{page}");
    let text = status(&daemon);
    assert!(text.contains(SENTENCE) && text.contains(OTHER_POLICY), "{text}");

    pod.answer(busy(600.0));
    goal_wants(&daemon, 3.0..=60.0).await;
    // Nothing adds listed pods, so requests keep waiting.
    let warned = poll(async || status(&daemon).contains("The goal of 1% is not met").then_some(())).await;
    assert!(warned.is_some(), "{}", status(&daemon));
}

#[tokio::test]
async fn it_follows_load_metrics() {
    let gauges =
        |running: u32, waiting: u32| Answer::text(&format!("running {running}\nwaiting {waiting}\n"));
    let pod = Pod::start(gauges(5, 0)).await;
    let app = with(revision("app", [&pod]), json!({"load-metrics": ["running", "waiting"]}));
    let daemon = Daemon::run(&config([with(app, settings("goal"))])).await;
    goal_wants(&daemon, 1.0..=2.0).await;
    pod.answer(gauges(100, 500));
    goal_wants(&daemon, 3.0..=60.0).await;
}

#[tokio::test]
async fn it_adds_local_processes_and_learns_their_start_up_time() {
    let app = json!({
        "namespace": "shop", "name": "app", "listen": "127.0.0.1:0", "container-concurrency": 4,
        "command": [BINARY, "example-app", "--startup", "2s"],
        "annotations": {"burstscale/policy": "goal", "burstscale/startup": "0s", "min-scale": 1, "max-scale": 3},
    });
    let daemon = Daemon::run(&config([app])).await;
    let door = LocalIngress::of(&daemon, "app").await;
    daemon.reaches("app", &[("ready_pods", 1.0), ("desired_pods", 1.0)]).await;

    let clients = door.clients(12, Duration::from_millis(250));
    daemon.reaches("app", &[("ready_pods", 3.0)]).await;
    daemon.eventually("a start-up time", |page| page.of("app", "startup_seconds") >= Some(2.0)).await;
    assert!(status(&daemon).contains(SENTENCE), "{}", status(&daemon));
    clients.stop_with_none_lost().await;
}

#[tokio::test]
async fn it_is_shown_before_it_acts_and_a_recording_replays_across_the_switch() {
    let (files, pod) = (Scratch::new(), Pod::start(busy(5.0)).await);
    let path = files.path("recording.jsonl");
    let under = |policy| {
        with(config([with(revision("app", [&pod]), settings(policy))]), json!({"record": {"path": path}}))
    };
    let daemon = Daemon::run(&under("kpa")).await;
    let page = daemon.reaches("app", &[("desired_pods", 5.0)]).await;
    assert_eq!(pods_by(&page, "app", "kpa"), Some(5.0));
    assert!(pods_by(&page, "app", "goal").is_some_and(|it| it <= 2.0), "{page}");
    pod.answer(busy(400.0));
    daemon.eventually("goal to see the load", |page| pods_by(page, "app", "goal") > Some(2.0)).await;

    daemon.rewrite_config(under("goal"));
    goal_wants(&daemon, 3.0..=60.0).await;
    pod.answer(busy(5.0));
    pod.scraped(6).await;
    stop_and_replay(daemon, &path).await;
}

#[tokio::test]
async fn a_recording_of_a_wake_and_a_scale_up_replays_to_the_same_decisions() {
    let files = Scratch::new();
    let path = files.path("recording.jsonl");
    let app = json!({
        "namespace": "shop", "name": "app", "listen": "127.0.0.1:0", "container-concurrency": 4,
        "command": [BINARY, "example-app", "--startup", "1s"],
        "annotations": {"burstscale/policy": "goal", "initial-scale": 0, "max-scale": 6},
    });
    let mut config = with(config([app]), json!({"record": {"path": path}}));
    config["autoscaler"]["allow-zero-initial-scale"] = json!(true);
    let daemon = Daemon::run(&config).await;
    let door = LocalIngress::of(&daemon, "app").await;
    daemon.reaches("app", &[("desired_pods", 0.0)]).await;
    let clients = door.clients(8, Duration::from_millis(250));
    daemon.eventually("more pods", |page| page.of("app", "ready_pods") > Some(1.0)).await;
    clients.stop_with_none_lost().await;
    daemon.reaches("app", &[("panic_load", 0.0)]).await;
    stop_and_replay(daemon, &path).await;
}

/// Asserts that each decision in the API's history is one of its second's in the replay.
pub async fn stop_and_replay(mut daemon: Daemon, recording: &Path) {
    let shown: Value = serde_json::from_str(&daemon.get("/api/v1/revisions/shop/app").await).unwrap();
    daemon.signal("TERM");
    assert_eq!(daemon.exit_code().await, Some(0));
    let replayed = Outcome::of(burstscale(&["replay", "--output", "json"]).arg(recording)).json();
    let history = shown["history"].as_array().unwrap();
    assert!(history.iter().any(|it| it["desired_pods"] != history[0]["desired_pods"]), "{shown}");
    for point in history {
        // A replay prints no more than the time of a decision that had no sample to go by.
        let agrees = |it: &Value| {
            let keys = if it["no_data"] == true { &["t"][..] } else { &["t", "desired_pods", "proxy_mode"] };
            keys.iter().all(|key| it[key] == point[key])
        };
        assert!(replayed.iter().any(agrees), "{point} is not in {}", json!(replayed));
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_says_why_and_what_the_other_policy_would_have() {
    let pod = Pod::start(busy(600.0)).await;
    let daemon = Daemon::run(&config([with(revision("app", [&pod]), settings("goal"))])).await;
    let browser = Browser::open(&daemon).await;
    browser.click("#revisions a").await;
    browser.shows("#detail li", SENTENCE).await;
    browser.shows("#detail li", &format!("{OTHER_POLICY} 600 pods")).await;
    browser.shows("#detail .warning", "The goal of 1% is not met").await;
}
