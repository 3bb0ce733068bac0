//! A worker is shown by its signals, live and in a replay, and nothing of requests is said of it.

use serde_json::{Value, json};

use super::{recording_to, replay, stop};
use crate::support::{Answer, Daemon, Outcome, Pod, Scratch, assert_fields, burstscale, revision, with};

const OF_REQUESTS: [&str; 9] = [
    "burst",
    "ebc",
    "capacity",
    "_mode_switches",
    "proxy_mode",
    "panic_load",
    "activators",
    "observed_",
    "delayed",
];

#[tokio::test]
async fn capped_workers_are_ranked_by_unmet_pods_and_replay_without_ebc() {
    let result = json!([{"metric": {}, "value": [0, "900"]}]);
    let body = json!({"status": "success", "data": {"resultType": "vector", "result": result}});
    let (prometheus, pod) =
        (Pod::start(Answer::text(&body.to_string())).await, Pod::start(Answer::load(1.0)).await);
    let capped = |target: u32| {
        let signal =
            json!({"name": "backlog", "query": "q", "prometheus": prometheus.endpoint(), "target": target});
        json!({"signals": [signal], "annotations": {"max-scale": 2}})
    };
    let worker = |name, target| {
        with(json!({"namespace": "shop", "name": name, "command": "sleep 600"}), capped(target))
    };
    let files = Scratch::new();
    let path = files.path("recording.jsonl");
    let config = recording_to(
        &path,
        [with(revision("app", [&pod]), capped(100)), worker("mails", 100), worker("orders", 1)],
    );
    let daemon = Daemon::run(&config).await;
    daemon.reaches("app", &[("unmet_pods", 7.0), ("excess_burst_capacity", -112.0)]).await;
    daemon.reaches("orders", &[("unmet_pods", 898.0)]).await;
    daemon.reaches("mails", &[("unmet_pods", 7.0), ("ready_pods", 2.0), ("signal_target", 100.0)]).await;
    let page = daemon.get("/metrics").await;
    for line in page.lines().filter(|line| line.contains(r#"revision="mails""#)) {
        assert!(!OF_REQUESTS.iter().any(|word| line["burstscale".len()..].contains(word)), "{line}");
    }
    assert!(
        page.contains(
            r#"burstscale_shortage_cause{namespace="shop",revision="mails",cause="at_max_scale"} 1"#
        )
    );
    let ranked: Vec<Value> =
        serde_json::from_str(&daemon.get("/api/v1/revisions?order=urgency").await).unwrap();
    assert_eq!(Vec::from_iter(ranked.iter().map(|it| &it["revision"])), ["orders", "mails", "app"]);

    let status =
        Outcome::of(burstscale(&["status", "shop/mails", "--daemon"]).arg(daemon.address().to_string()));
    assert!(status.text().contains("raise max-scale from 2 to at least 9"), "{status}");
    let check = Outcome::of(burstscale(&["check", "--config"]).arg(files.write("config.yaml", &config)));
    for text in [status.text(), check.text().split_once("shop/mails").unwrap().1] {
        assert!(!["EBC", "capacity", " mode"].iter().any(|word| text.contains(word)), "{text}");
    }

    stop(daemon).await;
    let last = replay(&[&path], &["--revision=shop/mails"]).json().pop().unwrap();
    assert_fields(&last, &json!({"desired_pods": 2, "unmet_pods": 7, "shortage_cause": "at_max_scale"}));
    assert!(last.get("excess_burst_capacity").or(last.get("proxy_mode")).is_none(), "{last}");
}
