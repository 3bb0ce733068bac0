//! The shipped rules and routes, in Prometheus's and Alertmanager's own programs.

use std::fs::{self, File};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::support::{
    Alertmanager, Answer, BINARY, ClosedPort, Daemon, LocalIngress, Outcome, Pod, Prometheus, Scratch,
    config, poll, project_file, revision, with,
};

const RULES: &str = "conf/prometheus/alerts.yaml";
const ROUTES: &str = "conf/alertmanager/alertmanager.yaml";
const NEGATIVE: &str = "ExcessBurstCapacityNegative";

fn read(path: &str) -> String {
    fs::read_to_string(project_file(path)).unwrap()
}

fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&read(path)).unwrap()
}

fn alerts(file: &mut Value) -> impl Iterator<Item = &mut Value> {
    let groups = file["groups"].as_array_mut().unwrap();
    let rules = groups.iter_mut().flat_map(|group| group["rules"].as_array_mut().unwrap());
    rules.filter(|rule| rule["alert"].is_string())
}

#[test]
fn each_alert_has_a_severity_a_summary_a_description_and_a_runbook() {
    let runbooks = read("docs/guides/runbooks.md");
    for rule in alerts(&mut yaml(RULES)) {
        let name = rule["alert"].as_str().unwrap();
        let severity = rule["labels"]["severity"].as_str().unwrap();
        let annotation = |key: &str| rule["annotations"][key].as_str().unwrap_or_default();
        let anchor = name.to_lowercase();
        assert!(["critical", "warning", "info"].contains(&severity), "{name}");
        assert!(annotation("summary").ends_with('.') && !annotation("summary").contains("{{"), "{name}");
        assert!(annotation("description").contains("{{"), "{name} has no numbers");
        assert_eq!(annotation("runbook_url"), format!("docs/guides/runbooks.md#{anchor}"));
        let start = format!("\n### {name}\n\n*{severity}, {}.* ", rule["for"].as_str().unwrap());
        assert!(runbooks.contains(&start), "no runbook starts with {start:?}");
    }
}

#[test]
fn no_rule_merges_or_matches_across_clusters() {
    for path in [RULES, "conf/prometheus/knative-names.yaml"] {
        let file = yaml(path);
        for rule in file["groups"].as_array().unwrap().iter().flat_map(|it| it["rules"].as_array().unwrap()) {
            let expr = rule["expr"].as_str().unwrap();
            let words = Vec::from_iter(expr.split(|it: char| !it.is_alphanumeric() && !"_)".contains(it)));
            let words = Vec::from_iter(words.into_iter().filter(|word| !word.is_empty()));
            for pair in words.windows(2) {
                match pair[0] {
                    "sum" | "min" | "max" | "count" | "group" => {
                        assert!(["by", "without"].contains(&pair[1]), "{expr}")
                    }
                    "by" | "on" => assert!(["cluster", "cluster)", ")"].contains(&pair[1]), "{expr}"),
                    _ => {}
                }
            }
        }
    }
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_when_it_should_and_only_then() {
    let cases = fs::read_dir(project_file("tests/data/alerts")).unwrap().map(|file| file.unwrap().path());
    Outcome::of(Command::new("promtool").args(["test", "rules"]).args(cases)).text();
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_live_page_passes_promtools_checks() {
    let (pod, closed) = (Pod::start(Answer::load(8.0)).await, ClosedPort::new());
    let silent = json!({"name": "silent", "endpoints": [closed.endpoint()]});
    let daemon = Daemon::run(&config([revision("app", [&pod]), silent])).await;
    daemon.reaches("app", &[("panic_load", 8.0)]).await;

    let files = Scratch::new();
    let page = File::open(files.write("page", daemon.get("/metrics").await)).unwrap();
    Outcome::of(Command::new("promtool").args(["check", "metrics"]).stdin(page)).text();
}

#[test]
#[ignore = "needs amtool"]
fn the_routes_are_valid_and_only_a_critical_alert_pages() {
    let file = project_file(ROUTES);
    Outcome::of(Command::new("amtool").arg("check-config").arg(&file)).text();
    for (severity, receiver) in [("critical", "page"), ("warning", "ticket"), ("info", "nobody")] {
        let mut route = Command::new("amtool");
        route.args(["config", "routes", "test", "--config.file"]).arg(&file);
        assert_eq!(Outcome::of(route.arg(format!("severity={severity}"))).text().trim(), receiver);
    }
}

#[tokio::test]
#[ignore = "needs prometheus and prometheus-alertmanager"]
async fn a_webhook_hears_of_negative_ebc_and_of_its_end_by_recovery_or_deletion() {
    let recovering = Pod::start(Answer::load(8.0)).await;
    let busy = Pod::start(Answer::load(8.0)).await;
    let swamped = Pod::start(Answer::load(30.0)).await;
    let settings = json!({"annotations": {"target": 10, "target-burst-capacity": 5, "max-scale": 1}});
    let revisions = [("recovers", &recovering), ("swamped", &swamped), ("deleted", &busy)]
        .map(|(name, pod)| with(revision(name, [pod]), settings.clone()));
    let all = config(revisions.clone());
    let replicas = [Daemon::run(&all).await, Daemon::run(&all).await];

    let targets = replicas.each_ref().map(Daemon::address);
    let (prometheus, alertmanager, webhook, _files) = start_alerting(Prometheus::config(&targets)).await;

    let alert = webhook.hears(NEGATIVE, "recovers", "firing").await;
    assert_eq!(
        alert["annotations"]["description"],
        "shop/recovers: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load \
         is 8.0 on 1 ready pod with room for 10. With a target burst capacity of 5, the excess burst capacity \
         is -3. The cause is at_max_scale. It needs 2 pods. Raise max-scale from 1 to 2."
    );
    webhook.hears(NEGATIVE, "deleted", "firing").await;
    webhook.hears("RevisionOverloaded", "swamped", "firing").await;
    prometheus.eventually("count(burstscale_negative_ebc_cause{revision='recovers'}) == 2").await;
    let alerts = alertmanager.alerts().await;
    assert_eq!(alerts.iter().filter(|alert| is(alert, NEGATIVE, "recovers")).count(), 1, "{alerts:?}");

    let inhibited = poll(async || {
        let alerts = alertmanager.alerts().await;
        alerts.into_iter().find(|it| is(it, NEGATIVE, "swamped") && it["status"]["state"] == "suppressed")
    });
    assert!(inhibited.await.is_some(), "the overload never silenced the warning");

    recovering.answer(Answer::load(1.0));
    webhook.hears(NEGATIVE, "recovers", "resolved").await;
    assert_eq!(webhook.heard(NEGATIVE, "deleted", "resolved"), None);

    for replica in &replicas {
        replica.rewrite_config(config(revisions[..2].to_vec()));
    }
    webhook.hears(NEGATIVE, "deleted", "resolved").await;
    assert_eq!(webhook.heard(NEGATIVE, "swamped", "firing"), None);
}

#[tokio::test]
#[ignore = "needs prometheus and prometheus-alertmanager"]
async fn an_overload_with_drops_is_one_page_and_silences_nothing_in_another_cluster() {
    let settings =
        json!({"annotations": {"target-burst-capacity": 5, "max-scale": 1}, "container-concurrency": 10});
    let local = json!({
        "namespace": "shop",
        "name": "app",
        "command": [BINARY, "example-app"],
        "listen": "127.0.0.1:0",
        "timeout": "2s",
    });
    let east = Daemon::run(&config([with(local, settings.clone())])).await;
    let _clients = LocalIngress::of(&east, "app").await.clients(60, Duration::from_secs(1));
    let busy = Pod::start(Answer::load(1.0)).await;
    let west = Daemon::run(&config([with(revision("app", [&busy]), settings)])).await;
    let mut scraping = Prometheus::config(&[]);
    scraping["scrape_configs"][0]["static_configs"] = json!([
        {"targets": [east.address()], "labels": {"cluster": "east"}},
        {"targets": [west.address()], "labels": {"cluster": "west"}},
    ]);
    let (_prometheus, _alertmanager, webhook, _files) = start_alerting(scraping).await;

    let overloaded = webhook.hears("RevisionOverloaded", "app", "firing").await;
    let dropping = webhook.hears("RevisionDroppingRequests", "app", "firing").await;
    assert_eq!(overloaded["groupKey"], dropping["groupKey"]);
    let text = dropping["annotations"]["description"].as_str().unwrap();
    for part in ["shop/app in east: ", " for timeout.", "Requests are waiting", "Raise max-scale from 1 to "]
    {
        assert!(text.contains(part), "{text}");
    }

    busy.answer(Answer::load(8.0));
    assert_eq!(webhook.hears(NEGATIVE, "app", "firing").await["labels"]["cluster"], "west");
}

/// Adds the shipped rules and routes to the Prometheus config `scraping`.
async fn start_alerting(scraping: Value) -> (Prometheus, Alertmanager, Webhook, Scratch) {
    let (webhook, files) = (Webhook::start().await, Scratch::new());
    let alertmanager = Alertmanager::start(&hurried_routes(&webhook)).await;
    let alerting = json!({
        "rule_files": [files.write("alerts.yaml", hurried_rules())],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address()]}]}]},
    });
    (Prometheus::start(&with(scraping, alerting)).await, alertmanager, webhook, files)
}

/// The shipped rules, with each minute of waiting cut to three seconds.
fn hurried_rules() -> Value {
    let mut file = yaml(RULES);
    for rule in alerts(&mut file) {
        let wait: jiff::SignedDuration = rule["for"].as_str().unwrap().parse().unwrap();
        rule["for"] = json!(format!("{}s", wait.as_mins() * 3));
    }
    file
}

/// The shipped routes, with waits of a second, and every receiver sending to `webhook`.
fn hurried_routes(webhook: &Webhook) -> Value {
    let mut file = yaml(ROUTES);
    file["route"]["group_wait"] = json!("1s");
    file["route"]["group_interval"] = json!("1s");
    for receiver in file["receivers"].as_array_mut().unwrap() {
        receiver["webhook_configs"] = json!([{"url": webhook.url}]);
    }
    file
}

fn is(alert: &Value, name: &str, revision: &str) -> bool {
    alert["labels"]["alertname"] == name && alert["labels"]["revision"] == revision
}

/// Keeps every alert that it is sent, with the `groupKey` of its notification.
struct Webhook {
    url: String,
    alerts: Arc<Mutex<Vec<Value>>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Webhook {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let alerts = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&alerts);
        let receive = move |Json(message): Json<Value>| async move {
            let group = json!({"groupKey": message["groupKey"]});
            let alerts = message["alerts"].as_array().unwrap().iter();
            kept.lock().unwrap().extend(alerts.map(|alert| with(alert.clone(), group.clone())));
        };
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());
        Self { url, alerts, _server: server }
    }

    fn heard(&self, name: &str, revision: &str, status: &str) -> Option<Value> {
        let alerts = self.alerts.lock().unwrap();
        alerts.iter().find(|alert| is(alert, name, revision) && alert["status"] == status).cloned()
    }

    async fn hears(&self, name: &str, revision: &str, status: &str) -> Value {
        let alert = poll(async || self.heard(name, revision, status)).await;
        alert.unwrap_or_else(|| panic!("{name} of {revision} was never {status}: {:?}", self.alerts))
    }
}
