//! A replay decides what the daemon's API showed.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::{assert_in_order, lines_of, recording_to, replay, stop};
use crate::support::{Answer, BINARY, Daemon, LocalIngress, Pod, Prometheus, Scratch, poll, revision, with};

/// Keeps every answer that the API gave about `shop/app`.
#[derive(Default)]
struct Witness(Vec<Value>);

impl Witness {
    async fn until(&mut self, daemon: &Daemon, what: &str, condition: impl Fn(&Value) -> bool) -> u64 {
        let reached = poll(async || {
            let answer = daemon.request("/api/v1/revisions/shop/app").send().await.unwrap();
            let shown: Value = serde_json::from_str(&answer.text().await.unwrap()).unwrap();
            let t = shown["t"].as_u64()?;
            self.0.push(shown.clone());
            condition(&shown).then_some(t)
        });
        reached.await.unwrap_or_else(|| panic!("timed out waiting for {what}: {:?}", self.0.last()))
    }

    /// A second may have two decisions, and then either may have been shown.
    #[track_caller]
    fn assert_saw(&self, replayed: &[Value]) {
        let at = |t: &Value| Vec::from_iter(replayed.iter().filter(|it| it["t"] == *t));
        for shown in &self.0 {
            let agrees = |it: &&Value| match it["no_data"] == true {
                true => shown["stable_load"].is_null(),
                false => it.as_object().unwrap().iter().all(|(key, value)| shown[key] == *value),
            };
            assert!(at(&shown["t"]).iter().any(agrees), "{shown} is not in {:?}", at(&shown["t"]));
            // The history has those that came too fast to be asked for, with narrower numbers.
            for point in shown["history"].as_array().unwrap() {
                let narrow = |value: &Value| (value.as_f64().map(|n| n as f32), value.as_bool());
                let keys = point.as_object().unwrap().keys().filter(|key| *key != "capacity");
                let agrees = |it: &&Value| match it["no_data"] == true {
                    true => point["stable_load"].is_null(),
                    false => keys.clone().all(|key| narrow(&point[key]) == narrow(&it[key])),
                };
                assert!(at(&point["t"]).iter().any(agrees), "{point} is not in {:?}", at(&point["t"]));
            }
        }
    }
}

fn app(pods: &[&Pod], annotations: Value) -> Value {
    with(revision("app", pods.iter().copied()), json!({"annotations": annotations}))
}

fn replay_under(config: &Value, path: &Path, flags: &[&str]) -> Vec<Value> {
    let files = Scratch::new();
    let config = files.write("config.yaml", config);
    replay(&[path], &[&["--config", config.to_str().unwrap()], flags].concat()).json()
}

fn events(path: &Path, name: &str) -> Vec<Value> {
    lines_of(path).into_iter().filter(|line| line["event"] == name).collect()
}

#[tokio::test]
async fn through_changing_load_a_failing_pod_and_a_reload_under_any_config() {
    let (files, mut witness) = (Scratch::new(), Witness::default());
    let (one, two) = (Pod::start(Answer::load(0.1)).await, Pod::start(Answer::load(2.7)).await);
    let path = files.path("recording.jsonl");
    let config = |annotations| recording_to(&path, [app(&[&one, &two], annotations)]);
    let (first, second) = (config(json!({"target": 10})), config(json!({"target": 4, "window": "20s"})));
    let daemon = Daemon::run(&first).await;
    witness.until(&daemon, "both pods", |it| it["ready_pods"] == 2).await;
    one.answer(Answer::load(100.0 / 3.0));
    witness.until(&daemon, "more pods", |it| it["desired_pods"].as_u64() > Some(4)).await;
    two.answer(Answer::Close);
    daemon.rewrite_config(&second);
    witness.until(&daemon, "the reload", |it| it["capacity_per_pod"] == 4.0).await;
    witness.until(&daemon, "a pod less", |it| it["ready_pods"] == 1).await;
    one.answer(Answer::Hang);
    witness.until(&daemon, "staleness", |it| it["stale"] == true).await;
    stop(daemon).await;

    assert_in_order(&lines_of(&path));
    let own = replay(&[&path], &[]).json();
    witness.assert_saw(&own);
    assert_eq!(replay_under(&first, &path, &[]), own);
    assert_eq!(replay_under(&second, &path, &[]), own);
    assert!(replay_under(&second, &path, &["--differences"]).is_empty());
    assert!(!replay_under(&first, &path, &["--differences", "--ignore-recorded-settings"]).is_empty());

    let other = config(json!({"target": 10, "max-scale": 3}));
    let capped = replay_under(&other, &path, &[]);
    assert_eq!(capped.len(), own.len());
    for (capped, own) in capped.iter().zip(&own) {
        assert!(capped["desired_pods"].as_u64() <= Some(3), "{capped}");
        for key in ["desired_pods", "excess_burst_capacity", "proxy_mode"] {
            assert_eq!(capped["recorded"][key], own[key], "{capped} {own}");
        }
    }
    // EBC is negative throughout under both, so only the count can differ.
    let differing = capped.into_iter().filter(|it| it["desired_pods"] != it["recorded"]["desired_pods"]);
    let differences = replay_under(&other, &path, &["--differences"]);
    assert!(!differences.is_empty());
    assert_eq!(differences, Vec::from_iter(differing));
}

#[tokio::test]
async fn through_a_removal_a_stall_and_a_restart() {
    let (files, mut witness) = (Scratch::new(), Witness::default());
    let (pod, path) = (Pod::start(Answer::load(90.0)).await, files.path("recording.jsonl"));
    let config = recording_to(&path, [app(&[&pod], json!({"target": 10, "window": "60s"}))]);
    let daemon = Daemon::run(&config).await;
    witness.until(&daemon, "panic", |it| it["panic_mode"] == true).await;

    // Only a revision that has forgotten the burst can show exactly this load.
    daemon.rewrite_config(recording_to(&path, []));
    daemon.eventually("the removal", |page| page.labels_of("app").count() == 0).await;
    pod.answer(Answer::load(3.0));
    daemon.rewrite_config(&config);
    let before = witness.until(&daemon, "a fresh start", |it| it["stable_load"] == 3.0).await;

    daemon.signal("STOP");
    pod.answer(Answer::load(50.0));
    tokio::time::sleep(Duration::from_secs(7)).await;
    daemon.signal("CONT");
    let after = witness.until(&daemon, "the new load", |it| it["stable_load"].as_f64() > Some(3.0)).await;
    stop(daemon).await;

    // As if it had crashed in the middle of a line.
    files.write("recording.jsonl", std::fs::read_to_string(&path).unwrap() + r#"{"t":17"#);
    pod.answer(Answer::load(1.0));
    let daemon = Daemon::run(&config).await;
    witness.until(&daemon, "another", |it| it["stable_load"] == 1.0).await;
    stop(daemon).await;

    assert_in_order(&lines_of(&path));
    assert_eq!((events(&path, "start").len(), events(&path, "added").len()), (2, 3));
    let replayed = replay(&[&path], &[]).json();
    witness.assert_saw(&replayed);
    let times = replayed.iter().map(|it| it["t"].as_u64().unwrap()).filter(|t| (before..=after).contains(t));
    assert_eq!(Vec::from_iter(times), Vec::from_iter((before..=after).step_by(2)));
}

#[tokio::test]
async fn through_a_wake_from_zero() {
    let (files, mut witness) = (Scratch::new(), Witness::default());
    let path = files.path("recording.jsonl");
    let app = json!({
        "namespace": "shop", "name": "app", "command": [BINARY, "example-app"], "listen": "127.0.0.1:0",
    });
    let mut config = recording_to(&path, [app]);
    config["autoscaler"]["scale-to-zero-grace-period"] = json!("1s");
    let daemon = Daemon::run(&config).await;
    let door = LocalIngress::of(&daemon, "app").await;
    witness.until(&daemon, "zero", |it| it["desired_pods"] == 0 && it["ready_pods"] == 0).await;
    let request = tokio::spawn(door.work(100));
    witness.until(&daemon, "a pod", |it| it["ready_pods"] == 1).await;
    assert!(request.await.unwrap().is_served());
    stop(daemon).await;

    assert_in_order(&lines_of(&path));
    let replayed = replay(&[&path], &[]).json();
    witness.assert_saw(&replayed);
    let wake = events(&path, "decision").pop().expect("no decision out of turn");
    assert!(replayed.iter().any(|it| it["t"] == wake["t"] && it["desired_pods"] == 1), "{wake}");
}

#[tokio::test]
async fn through_measured_waits_at_the_ingress_or_a_sidecar_and_the_decisions_that_they_call_for() {
    for target_burst_capacity in [-1, 0] {
        let (files, mut witness) = (Scratch::new(), Witness::default());
        let path = files.path("recording.jsonl");
        let config = |policy| {
            let annotations = json!({
                "burstscale/policy": policy, "burstscale/max-wait": "100ms", "min-scale": 1, "max-scale": 1,
                "target-burst-capacity": target_burst_capacity,
            });
            let app = json!({
                "namespace": "shop", "name": "app", "command": [BINARY, "example-app"], "listen": "127.0.0.1:0",
                "container-concurrency": 1, "annotations": annotations,
            });
            recording_to(&path, [app])
        };
        let daemon = Daemon::run(&config("goal")).await;
        let door = LocalIngress::of(&daemon, "app").await;
        let is_routed = |it: &Value| it["ready_pods"] == 1 && it["proxy_mode"] == (target_burst_capacity < 0);
        witness.until(&daemon, "a pod", is_routed).await;
        let clients = door.clients(4, Duration::from_millis(200));
        let is_measured =
            |it: &Value| it["delayed_ratio_measured"] == true && it["delayed_ratio"].as_f64() > Some(0.5);
        witness.until(&daemon, "measured delays", is_measured).await;
        clients.stop().await;
        stop(daemon).await;

        assert_in_order(&lines_of(&path));
        assert!(lines_of(&path).iter().any(|line| line["delayed_requests"].as_u64() > Some(0)));
        assert!(!events(&path, "waiting").is_empty());
        witness.assert_saw(&replay(&[&path], &[]).json());
        let under_kpa = replay_under(&config("kpa"), &path, &["--ignore-recorded-settings"]);
        assert!(under_kpa.is_sorted_by(|one, next| one["t"].as_u64() < next["t"].as_u64()));
    }
}

#[tokio::test]
async fn through_signals_that_rise_fail_and_change() {
    let (files, mut witness) = (Scratch::new(), Witness::default());
    let (pod, server) =
        (Pod::start(Answer::text("jobs 2.1\n")).await, Pod::start(Prometheus::answer(&["0"])).await);
    let path = files.path("recording.jsonl");
    let config = |target: u32| {
        let signals = json!([
            {"name": "jobs", "metric": "jobs", "target": 0.7},
            {"name": "lag", "query": "lag", "prometheus": server.endpoint(), "target": target, "interval": "1s"},
        ]);
        recording_to(&path, [with(revision("app", [&pod]), json!({"signals": signals}))])
    };
    let daemon = Daemon::run(&config(100)).await;
    witness.until(&daemon, "the gauge's count", |it| it["desired_pods"] == 3).await;
    server.answer(Prometheus::answer(&["550"]));
    witness.until(&daemon, "the query's count", |it| it["desired_pods"] == 6).await;
    daemon.rewrite_config(config(50));
    witness.until(&daemon, "the new target", |it| it["desired_pods"] == 11).await;
    server.answer(Answer::Close);
    witness.until(&daemon, "the hold", |it| it.to_string().contains(r#""limit":"signal_stale""#)).await;
    stop(daemon).await;

    let own = replay(&[&path], &[]).json();
    witness.assert_saw(&own);
    assert_eq!(replay_under(&config(100), &path, &[]), own);
    assert_eq!(replay_under(&config(10), &path, &[]).last().unwrap()["desired_pods"], 55);
}
