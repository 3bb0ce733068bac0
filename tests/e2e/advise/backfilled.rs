//! An hour of revisions under every naming, in a real Prometheus.

use std::fmt::Write;
use std::fs;

use serde_json::{Value, json};

use super::{START, advise, run};
use crate::support::{Browser, Prometheus, Scratch, assert_fields};

const POINTS: i64 = 240;
const UNTIL: i64 = START + POINTS * 15;
const HOSTILE: &str = "a\"} or up{b=\".*\\ <script>alert(1)</script>\n\x1b[2J\u{fffd}";

#[derive(Default)]
struct Page(String);

impl Page {
    /// NaN is a missing sample.
    fn add(&mut self, name: &str, labels: &str, value: impl Fn(i64) -> f64) {
        for point in (1..=POINTS).filter(|&it| !value(it).is_nan()) {
            writeln!(self.0, "{name}{{{labels}}} {} {}", value(point), START + point * 15 - 4).unwrap();
        }
    }

    /// One request of 1 s each second, at these pods with a hard limit of 10.
    fn add_ours(&mut self, labels: &str, pods: f64, is_fresh: impl Fn(i64) -> bool) {
        for name in ["burstscale_observed_requests_total", "burstscale_observed_request_seconds_total"] {
            self.add(name, labels, |it| if is_fresh(it) { it as f64 * 15.0 } else { f64::NAN });
        }
        for (name, value) in [
            ("revision_info", 1.0),
            ("ready_pods", pods),
            ("capacity_per_pod", 10.0),
            ("target_per_pod", 7.0),
            ("container_concurrency", 10.0),
            ("target_burst_capacity", 0.0),
            ("startup_seconds", 4.0),
        ] {
            self.add(&format!("burstscale_{name}"), labels, |_| value);
        }
    }
}

fn history() -> String {
    let mut page = Page::default();
    // Two replicas, scraped without `honor_labels`.
    for replica in ["a", "b"] {
        page.add_ours(
            &format!(r#"namespace="ops",exported_namespace="shop",revision="wasteful",pod="{replica}""#),
            5.0,
            |_| true,
        );
    }
    page.add_ours(r#"namespace="ops",revision="wasteful""#, 1.0, |_| false);
    let hostile = HOSTILE.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    page.add_ours(&format!(r#"namespace="shop",revision="{hostile}""#), 1.0, |it| !(100..140).contains(&it));

    // The autoscaler restarts halfway, and a standby shows zeros.
    for (pod, points, on) in [("a", 1..122, 1.0), ("b", 120..241, 1.0), ("c", 1..241, 0.0)] {
        let labels = format!(
            r#"k8s_namespace_name="shop",kn_revision_name="new-00001",kn_service_name="new",pod="{pod}""#
        );
        for (name, value) in [
            ("concurrency_panic", 0.5),
            ("concurrency_target", 7.0),
            ("pods_count", 2.0),
            ("capacity_excess", -192.0),
        ] {
            page.add(&format!("kn_revision_{name}"), &labels, |it| {
                if points.contains(&it) { value * on } else { f64::NAN }
            });
        }
    }

    // At zero for the first ten minutes, with no load series.
    let labels = r#"namespace_name="shop",revision_name="old-00001""#;
    page.add("autoscaler_actual_pods", labels, |it| f64::from(it > 40));
    for (name, value) in [
        ("panic_requests_per_second", 2.0),
        ("target_requests_per_second", 140.0),
        ("excess_burst_capacity", -1.0),
    ] {
        page.add(&format!("autoscaler_{name}"), labels, |it| if it > 40 { value } else { f64::NAN });
    }
    page.add("revision_app_request_latencies_count", labels, |it| it as f64 * 30.0);
    page.add("revision_app_request_latencies_sum", labels, |it| it as f64 * 30.0 * 250.0);
    page.add("autoscaler_actual_pods", r#"namespace_name="shop",revision_name="gone""#, |it| {
        if it < 99 { 1.0 } else { f64::NAN }
    });
    page.0 + "# EOF\n"
}

fn setting(advice: &Value, name: &str) -> String {
    let it = advice["settings"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    format!("{} {}", it["basis"].as_str().unwrap(), it["value"].as_str().unwrap())
}

fn daily_requests(advice: &Value) -> f64 {
    advice["held_out"]["present"]["smooth"]["requests"].as_f64().unwrap().round()
}

#[tokio::test]
#[ignore = "needs prometheus, promtool and chromedriver"]
async fn every_naming_is_read_in_small_pages_and_the_report_shows_it() {
    // Too few samples for one page of any revision.
    let (prometheus, files) =
        (Prometheus::backfilled(&history(), &["--query.max-samples=150"]).await, Scratch::new());
    let report = files.path("report.html").display().to_string();
    let all = run(advise(&prometheus.url(), UNTIL, &["--output=json", "--report", &report])).await.json();
    let names = Vec::from_iter(all.iter().map(|it| it["revision"].as_str().unwrap()));
    assert_eq!(names, ["wasteful", "new-00001", "old-00001", HOSTILE, "wasteful", "gone"], "{all:#?}");
    let [wasteful, new, old, hostile, stale, gone] = &all[..] else { unreachable!() };

    let annotations = json!({"autoscaling.knative.dev/min-scale": "1"});
    assert_fields(wasteful, &json!({"namespace": "shop", "verdict": "change", "annotations": annotations}));
    assert_eq!(
        [setting(wasteful, "min-scale"), setting(wasteful, "burstscale/startup")],
        ["inferred 5", "read 4s"]
    );
    assert_eq!([wasteful, hostile, new, old].map(daily_requests), [86_400.0, 86_400.0, 43_200.0, 172_800.0]);
    assert_eq!(
        [setting(new, "target-burst-capacity"), setting(new, "min-scale")],
        ["inferred 211", "inferred 2"]
    );
    assert_eq!([setting(old, "metric"), setting(old, "duration")], ["read rps", "read 0.25s"]);
    assert_fields(&old["history"], &json!({"step_seconds": 15, "idle_seconds": 600, "gap_seconds": 0}));
    // A rate takes two samples, so the first of the hour gives none.
    assert_eq!((&hostile["verdict"], &hostile["history"]["gap_seconds"]), (&json!("keep"), &json!(41 * 15)));
    for (advice, why) in [(stale, "stale throughout"), (gone, "is gone")] {
        assert!(
            advice["verdict"] == "too_thin" && advice["reason"].as_str().unwrap().contains(why),
            "{advice}"
        );
    }

    let browser = Browser::open_at(&format!("file://{report}")).await;
    browser.shows("section h2", "<script>alert(1)</script>").await;
    browser.shows("#r1 pre", "autoscaling.knative.dev/min-scale: \"1\"").await;
    let count =
        async |selector| browser.evaluate("document.querySelectorAll(arguments[0]).length", selector).await;
    assert_eq!([count("#r1 svg").await, count("script, [src], link").await], [3, 0]);

    let guard = prometheus.guarded("sesame").await;
    let service = json!({
        "apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "new"},
        "spec": {"template": {"spec": {"containerConcurrency": 10}}},
    });
    let mut command = advise(&guard.url, UNTIL, &["--revision=shop/new", "--revision", HOSTILE]);
    command
        .arg("--ca-file")
        .arg(files.write("ca.pem", &guard.certificate))
        .arg(files.write("service.yaml", service));
    command.arg("--token-file").arg(files.write("token", "sesame\n"));
    let outcome = run(command).await;
    for fragment in ["2 services", "Given: ", r"\n\u{1b}[2J", "It had 48 pod-hours a day"] {
        assert!(
            outcome.text().contains(fragment) && !outcome.stdout.contains('\x1b'),
            "{fragment}: {outcome}"
        );
    }
    assert!(!fs::read_to_string(report).unwrap().contains('\x1b'));
    run(advise(&prometheus.url(), UNTIL, &["--namespace=shp"]))
        .await
        .assert_bad_input(&["none of its 6 revisions"]);
    run(advise(&prometheus.url(), UNTIL, &["--label=cluster=a"]))
        .await
        .assert_bad_input(&["with the given --label"]);
}

#[tokio::test]
#[ignore = "needs prometheus and promtool"]
async fn a_duration_is_found_by_target_info_where_queue_proxies_are_scraped_directly() {
    let mut page = Page::default();
    for (revision, seconds) in [("quick", 0.2), ("slow", 3.0)] {
        let labels = format!(r#"k8s_namespace_name="shop",kn_revision_name="{revision}""#);
        for (name, value) in [("concurrency_panic", 3.0), ("concurrency_target", 7.0), ("pods_count", 1.0)] {
            page.add(&format!("kn_revision_{name}"), &labels, |_| value);
        }
        let target = format!(r#"job="queue-proxy",instance="{revision}:9091""#);
        // A new pod has the address of the one before it.
        for (pod, points) in [("a", 1..130), ("b", 130..241)] {
            let labels = format!(r#"{target},{labels},service_instance_id="{pod}""#);
            page.add("target_info", &labels, |it| if points.contains(&it) { 1.0 } else { f64::NAN });
        }
        page.add("kn_serving_invocation_duration_seconds_count", &target, |it| it as f64 * 30.0);
        page.add("kn_serving_invocation_duration_seconds_sum", &target, |it| it as f64 * 30.0 * seconds);
    }
    let prometheus = Prometheus::backfilled(&(page.0 + "# EOF\n"), &[]).await;
    let mut all = run(advise(&prometheus.url(), UNTIL + 7, &["--output=json"])).await.json();
    all.sort_by_key(|it| it["revision"].to_string());
    assert_eq!(Vec::from_iter(all.iter().map(|it| setting(it, "duration"))), ["read 0.2s", "read 3s"]);
}
