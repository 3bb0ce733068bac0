//! The Grafana dashboards are complete, fit Grafana's schema, and get data from a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Answer, ClosedPort, Daemon, Outcome, Pod, Prometheus, Scratch, Stat, all_day, burstscale, config,
    project_file, revision, with,
};

fn dashboard(name: &str) -> Value {
    serde_json::from_slice(&fs::read(project_file("dashboards").join(name)).unwrap()).unwrap()
}

fn dashboards() -> Vec<Value> {
    let files = fs::read_dir(project_file("dashboards")).unwrap();
    files.map(|file| dashboard(file.unwrap().file_name().to_str().unwrap())).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// Every string under the name `key`, at any depth.
fn strings<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    match value {
        Value::Array(list) => list.iter().flat_map(|it| strings(it, key)).collect(),
        Value::Object(map) => {
            let own = map.get(key).and_then(Value::as_str);
            map.values().flat_map(|it| strings(it, key)).chain(own).collect()
        }
        _ => Vec::new(),
    }
}

fn variables(dashboard: &Value) -> BTreeSet<&str> {
    strings(&dashboard["templating"], "name").into_iter().collect()
}

#[test]
fn every_panel_has_a_unit_a_description_the_chosen_data_source_and_an_id_of_its_own() {
    for dashboard in dashboards() {
        let mut ids = BTreeSet::new();
        for panel in items(&dashboard["panels"]) {
            for text in [&panel["description"], &panel["fieldConfig"]["defaults"]["unit"]] {
                assert!(text.as_str().is_some_and(|text| !text.is_empty()), "{panel}");
            }
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{panel}");
            assert!(ids.insert(panel["id"].as_u64().unwrap()), "{panel}");
        }
    }
}

#[test]
fn every_query_follows_the_variables_of_its_dashboard() {
    for (name, filters) in [
        ("fleet.json", &["cluster", "namespace"][..]),
        ("revision.json", &["cluster", "namespace", "revision"]),
        ("daemon.json", &["cluster", "job", "instance"]),
    ] {
        let dashboard = dashboard(name);
        assert_eq!(variables(&dashboard), filters.iter().copied().chain(["datasource"]).collect());
        for query in strings(&dashboard, "expr") {
            let used = query.split('$').skip(1).filter(|rest| !rest.starts_with("__"));
            let used: BTreeSet<_> = used.map(|rest| rest.split('"').next().unwrap()).collect();
            assert_eq!(used, filters.iter().copied().collect(), "{query}");
            assert_eq!(query.matches('{').count(), query.matches("{cluster=\"$cluster\"").count(), "{query}");
        }
    }
}

#[test]
fn links_lead_to_dashboards_and_variables_that_exist() {
    let all = dashboards();
    for url in all.iter().flat_map(|dashboard| strings(dashboard, "url")) {
        let (uid, parameters) = url.strip_prefix("/d/").unwrap().split_once('?').unwrap();
        let found: Vec<_> = all.iter().filter(|it| it["uid"] == uid).collect();
        assert_eq!(found.len(), 1, "{url}");
        assert!(parameters.contains("${cluster:queryparam}"), "{url}");
        for parameter in parameters.split('&').filter_map(|it| it.strip_prefix("var-")) {
            assert!(variables(found[0]).contains(parameter.split('=').next().unwrap()), "{url}");
        }
    }
    assert!(strings(&dashboard("fleet.json")["panels"], "url").iter().any(|it| it.contains("var-revision=")));
}

/// Does Grafana's part: puts values in place of the variables. A variable with no choice is empty.
fn interpolate(query: &str) -> String {
    let values = [
        ("$cluster", ""),
        ("$namespace", "shop"),
        ("$revision", "checkout"),
        ("$job", "burstscale"),
        ("$instance", ".*"),
        ("$__rate_interval", "1m"),
        ("$__range", "15m"),
    ];
    values.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value))
}

/// The series that the daemon exports only in a cluster, or for a revision that is in trouble with its signals.
const CLUSTER_PAGE: &str = r#"burstscale_knative_desired_pods{namespace="shop",revision="checkout"} 4
burstscale_knative_proxy_mode{namespace="shop",revision="checkout"} 1
burstscale_hpa_desired_pods{namespace="shop",revision="checkout"} 4
burstscale_refused{namespace="shop",revision="llm",reason="scaled_by_hpa"} 1
burstscale_paused{namespace="shop",revision="llm"} 1
burstscale_signal_load{namespace="shop",revision="checkout",signal="backlog"} 250
burstscale_signal_target{namespace="shop",revision="checkout",signal="backlog"} 100
burstscale_signal_pods{namespace="shop",revision="checkout",signal="backlog"} 3
burstscale_signal_stale{namespace="shop",revision="checkout",signal="backlog"} 1
burstscale_signal_leading{namespace="shop",revision="checkout",signal="backlog"} 0
burstscale_ready_pods{namespace="shop",revision="checkout"} 1
burstscale_discovery_stale{resource="pods"} 0
burstscale_knative_config_valid 1
burstscale_leader 1
burstscale_knative_lease_holders{holder="us"} 1
burstscale_knative_lease_holders{holder="knative"} 0
burstscale_kubernetes_writes_total{result="ok"} 3
"#;

fn source_under(path: PathBuf) -> String {
    if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| source_under(entry.unwrap().path())).collect()
    } else {
        fs::read_to_string(path).unwrap()
    }
}

#[test]
fn the_mock_of_a_clusters_page_has_the_daemons_own_names_and_labels() {
    let cluster = source_under(project_file("src/kubernetes"));
    let gauges = source_under(project_file("src/daemon/server/gauges.rs"));
    for line in CLUSTER_PAGE.lines() {
        let mut words = line.split(['{', ',', ' ']);
        let name = words.next().unwrap();
        let source = if line.contains("revision=") { &gauges } else { &cluster };
        let labels = words.filter_map(|word| Some(word.split_once('=')?.0));
        for word in labels.filter(|label| !["namespace", "revision"].contains(label)).chain([name]) {
            assert!(source.contains(&format!("\"{word}\"")), "the daemon has no {word}: {line}");
        }
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn every_query_gets_data_two_replicas_count_as_one_and_another_cluster_not_at_all() {
    let busy = Answer::stat(Stat { concurrency: 300.0, rps: 300.0, ..Stat::default() });
    let (busy, calm) = (Pod::start(busy).await, Pod::start(Answer::load(1.0)).await);
    let roomy = json!({"annotations": {"target-burst-capacity": 10}});
    let bounded = json!({"annotations": {"metric": "rps", "target": 100, "max-scale": 9}, "budget": "gpus", "schedules": all_day(json!({"min-scale": 1, "max-scale": 9}))});
    let elsewhere =
        Daemon::run(&config(["checkout", "search", "cart"].map(|it| revision(it, [&busy])))).await;
    let result = json!({"resultType": "vector", "result": [{"metric": {}, "value": [0, "900"]}]});
    let backlog = Pod::start(Answer::text(&json!({"status": "success", "data": result}).to_string())).await;
    let worker = json!({
        "namespace": "shop", "name": "orders", "command": "sleep 600", "annotations": {"max-scale": 1},
        "signals": [{"name": "backlog", "query": "q", "prometheus": backlog.endpoint(), "target": 100}],
    });
    let config = config([
        with(revision("checkout", [&busy]), bounded),
        with(revision("search", [&calm]), roomy),
        worker,
    ]);
    let config = with(config, json!({"budgets": [{"name": "gpus", "size": 9}]}));
    let replicas = [Daemon::run(&config).await, Daemon::run(&config).await];
    let cluster = Pod::start(Answer::text(CLUSTER_PAGE)).await;
    let targets = [replicas[0].address(), replicas[1].address(), cluster.endpoint().parse().unwrap()];
    let mut scraping = Prometheus::config(&targets);
    let west = json!({"targets": [elsewhere.address()], "labels": {"cluster": "west"}});
    scraping["scrape_configs"][0]["static_configs"].as_array_mut().unwrap().push(west);
    let prometheus = Prometheus::start(&scraping).await;
    prometheus.eventually("count(burstscale_excess_burst_capacity) == 7").await;

    for dashboard in dashboards() {
        for variable in items(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query") {
            let query = interpolate(variable["query"].as_str().unwrap());
            let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
            let (selector, label) = arguments.rsplit_once(", ").unwrap();
            let series = prometheus.eventually(selector).await;
            assert!(series.iter().any(|it| it["metric"][label].is_string()), "{query}");
        }
        for query in strings(&dashboard, "expr").into_iter().filter(|query| !is_of_the_request_path(query)) {
            // NaN is not data, and fails every comparison.
            for series in prometheus.eventually(&format!("({}) > -Inf", interpolate(query))).await {
                let per_replica = series["metric"]["instance"].is_string();
                assert!(!per_replica || dashboard["uid"] == "burstscale-daemon", "{query}");
            }
        }
    }

    for (file, title, revision, cause, value) in [
        ("fleet.json", "Revisions", "", None, "3"),
        ("fleet.json", "Negative EBC", "", None, "1"),
        ("fleet.json", "Short of pods", "", None, "2"),
        ("fleet.json", "Workers, most unmet pods first", "", None, "8"),
        ("revision.json", "Cause", "orders", Some("at_max_scale"), "1"),
        ("fleet.json", "Stale", "", None, "0"),
        ("fleet.json", "Negative EBC by cause", "", Some("overloaded"), "1"),
        // 5 pods for 300 at 70 each, and 1 for each other revision.
        ("fleet.json", "Pods by policy", "", None, "7"),
        // 1 pod × 100 − 300 load − 211 TBC, and 1 pod × 100 − 1 load − 10 TBC.
        ("revision.json", "EBC", "checkout", None, "-411"),
        ("revision.json", "Cause", "checkout", Some("overloaded"), "1"),
        ("revision.json", "Cause", "search", Some("not negative"), "89"),
    ] {
        let dashboard = dashboard(file);
        let panel = items(&dashboard["panels"]).iter().find(|it| it["title"] == title).unwrap();
        let query = interpolate(&strings(panel, "expr")[0].replace("$revision", revision));
        let series = prometheus.eventually(&format!("({query}) == {value}")).await;
        let causes: Vec<_> = series.iter().map(|it| it["metric"]["cause"].as_str()).collect();
        assert_eq!(causes, [cause], "{title}");
    }
}

fn is_of_the_request_path(query: &str) -> bool {
    query.contains("burstscale_sidecar_") || query.contains("burstscale_activator_")
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn the_request_path_gets_data_from_the_demo_and_no_proxy_is_offered_as_a_daemon() {
    let mut demo = burstscale(&["demo"]);
    demo.env("BURSTSCALE_LISTEN", "127.0.0.1:0");
    let demo = Daemon::start(demo, Scratch::new()).await;
    let (nobody, mut proxies) = (ClosedPort::new(), Vec::new());
    let mut config = Prometheus::config(&[demo.address()]);
    for (role, flag) in [("sidecar", "--upstream"), ("activator", "--daemon")] {
        let args = [role, flag, &nobody.endpoint(), "--listen=127.0.0.1:0", "--stats-listen=127.0.0.1:0"];
        let proxy = Daemon::start(burstscale(&args), Scratch::new()).await;
        let job = json!({"job_name": role, "static_configs": [{"targets": [proxy.address()]}]});
        config["scrape_configs"].as_array_mut().unwrap().push(job);
        proxies.push(proxy);
    }
    let prometheus = Prometheus::start(&config).await;

    let all = json!(dashboards());
    let queries = Vec::from_iter(strings(&all, "expr").into_iter().filter(|it| is_of_the_request_path(it)));
    assert!(!queries.is_empty());
    for query in queries {
        prometheus.eventually(&format!("({}) > -Inf", interpolate(query))).await;
    }

    prometheus.eventually("count(burstscale_build_info) == 3").await;
    let daemon = dashboard("daemon.json");
    let jobs = items(&daemon["templating"]["list"]).iter().find(|it| it["name"] == "job").unwrap();
    let query = interpolate(jobs["query"].as_str().unwrap());
    let series = query.strip_prefix("label_values(").unwrap().strip_suffix(", job)");
    let offered = json!(prometheus.eventually(series.unwrap()).await);
    assert_eq!(strings(&offered, "job"), ["burstscale"]);
}

/// Grafana publishes its schema as TypeScript types, so the compiler is the validator.
fn check_schema(dashboards: &[Value]) -> Outcome {
    let modules = PathBuf::from(std::env::var_os("GRAFANA_SCHEMA_MODULES").expect(".ci/run sets it"));
    let files = Scratch::new();
    std::os::unix::fs::symlink(&modules, files.path("node_modules")).unwrap();
    let types = fs::read_to_string(project_file("tests/data/grafana-schema.ts")).unwrap();
    files.write("check.ts", format!("{types}\nconst all: Dashboard[] = {:#};", json!(dashboards)));
    let flags = "--noEmit --strict --target es2022 --module preserve check.ts";
    Outcome::of(Command::new(modules.join(".bin/tsc")).args(flags.split(' ')).current_dir(files.path("")))
}

#[test]
#[ignore = "needs @grafana/schema and typescript"]
fn the_dashboards_fit_grafanas_schema() {
    check_schema(&dashboards()).text();
}

#[test]
#[ignore = "needs @grafana/schema and typescript"]
fn the_schema_refuses_a_misspelt_key_option_or_override() {
    let mistakes = [
        ("gridPos", "gridPosition"),
        ("showLegend", "showsLegend"),
        ("dashed+area", "dotted+area"),
        ("custom.lineStyle", "custom.lineStile"),
    ];
    let good = dashboard("revision.json").to_string();
    let broken =
        mistakes.map(|(right, wrong)| serde_json::from_str(&good.replacen(right, wrong, 1)).unwrap());
    let outcome = check_schema(&broken);
    assert_ne!(outcome.code, Some(0));
    for (_, wrong) in mistakes {
        assert!(outcome.stdout.contains(wrong), "{wrong}: {outcome}");
    }
}
