//! Deployments that are not scaled, and the others that go on meanwhile.

use std::time::{Duration, Instant};

use serde_json::json;

use super::workload::{self, Workload, deployment};
use super::{LONG_ENOUGH, annotate, config, events, has, is_refused, shows};
use crate::support::{Answer, Browser, poll};

#[tokio::test]
#[ignore = "needs etcd, Kubernetes, chromium and chromedriver"]
async fn a_deployment_is_left_alone_while_another_scales_it_or_its_label_is_bad() {
    let cluster = workload::cluster().await;
    // Each of these calls for a second pod.
    let start = async |object| Workload::start(&cluster, &object, Answer::load(15.0)).await;
    let hpa = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"namespace": "shop", "name": "by-cpu"},
        "spec": {"maxReplicas": 5, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "taken"}},
    });
    let hpa = cluster.apply(&hpa).await;
    let taken = start(deployment("taken", 1, json!({}))).await;
    let mut object = deployment("knatives", 1, json!({}));
    object["spec"]["template"]["metadata"]["labels"]["serving.knative.dev/revision"] = "cart-00001".into();
    let knatives = start(object).await;
    let bad = start(deployment("bad", 1, json!({"window": "a minute"}))).await;
    let mistyped = start(deployment("mistyped", 1, json!({}))).await;
    mistyped.set_action("scael").await;
    let watched = start(deployment("watched", 1, json!({}))).await;
    watched.set_action("observe").await;
    let good = start(deployment("good", 1, json!({"burstscale/prot": "80"}))).await;

    let daemon = cluster.daemon(&config(json!({"deployments": true}))).await;
    good.is_scaled_to(&[2]).await;
    for name in ["taken", "knatives", "watched"] {
        daemon.reaches(name, &[("desired_pods", 2.0)]).await;
    }
    good.pods[0].0.scraped(4).await;
    let page = daemon.page().await;
    let status = crate::status::status(&daemon, &["--state=refused"]).await;
    let rows = Vec::from_iter(status.text().lines().filter(|line| line.starts_with("shop/")));
    assert!(rows.len() >= 3 && rows.iter().all(|row| row.contains("refused")), "{status}");
    let browser = Browser::open(&daemon).await;
    browser.shows("#notice", "4 refused workloads").await;
    browser.click("#notice").await;
    browser.shows("#revisions [data-key='shop/taken']", "refused").await;
    for (workload, reason, message) in [
        (&taken, "scaled_by_hpa", "the HorizontalPodAutoscaler by-cpu already scales"),
        (&knatives, "scaled_by_knative", "Knative already scales"),
        (&bad, "invalid_settings", "a minute"),
        (&mistyped, "invalid_settings", "scael"),
    ] {
        assert!(is_refused(&page, &workload.name, reason), "{}\n{page}", workload.name);
        assert_eq!(daemon.log().matches(message).count(), 1, "{message}");
        assert!(status.text().contains(message), "{status}");
        browser.shows(&format!("#refused [data-key='shop/{}']", workload.name), message).await;
    }
    drop(browser);
    for workload in [&taken, &knatives, &mistyped, &watched] {
        assert!(workload.scale_writes().is_empty(), "{}", workload.name);
    }
    bad.is_scaled_to(&[2]).await;
    daemon.eventually_logs("burstscale/prot").await;
    assert!(events(&cluster, "Deployment", "bad", "InvalidSettings").await[0].contains("a minute"));
    assert!(events(&cluster, "Deployment", "taken", "ScaledByHpa").await[0].contains("by-cpu"));

    cluster.delete(&hpa).await;
    cluster.patch(&bad.path, annotate(json!({"window": "6s"}))).await;
    watched.set_action("scale").await;
    for workload in [&taken, &bad, &watched] {
        workload.is_scaled_to(&[2]).await;
        assert_eq!(daemon.page().await.of(&workload.name, "refused"), None);
    }

    cluster.patch(&good.path, annotate(json!({"burstscale/port": "0", "max-scale": "1"}))).await;
    daemon.eventually("a refusal", |page| is_refused(page, "good", "invalid_settings")).await;
    good.answer(&Answer::load(25.0));
    daemon.reaches("good", &[("desired_pods", 3.0), ("stable_load", 25.0)]).await;
    good.is_scaled_to(&[2, 3]).await;
    let told = events(&cluster, "Deployment", "good", "InvalidSettings").await;
    assert!(matches!(&told[..], [one] if one.starts_with("burstscale/port: ")), "{told:?}");

    cluster.patch(&good.path, json!({"metadata": {"labels": {"burstscale/action": null}}})).await;
    cluster.delete(&mistyped.path).await;
    daemon.eventually("their series to go", |page| !has(page, "good") && !has(page, "mistyped")).await;
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn settings_that_are_invalid_at_the_start_let_a_deployment_grow_and_not_shrink() {
    let cluster = workload::cluster().await;
    let settings = json!({"min-scale": "three"});
    let mut web = Workload::start(&cluster, &deployment("web", 1, settings), Answer::load(15.0)).await;
    let daemon = cluster.daemon(&config(json!({"deployments": true}))).await;
    web.is_scaled_to(&[2]).await;
    web.run_pods(2, Answer::load(1.0)).await;
    web.answer(&Answer::load(1.0));
    daemon.reaches("web", &[("recommended_pods", 1.0)]).await;
    daemon.keeps("web", &[("desired_pods", 2.0)], LONG_ENOUGH).await;
    assert_eq!(web.scale_writes(), [2]);

    cluster.patch(&web.path, annotate(json!({"min-scale": "1"}))).await;
    web.is_scaled_to(&[2, 1]).await;
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn a_scale_write_that_is_refused_is_retried_with_backoff_and_logged_once() {
    let cluster = workload::cluster().await;
    let no_update = r#"[{"op": "replace", "path": "/rules/2/verbs", "value": ["get"]}]"#;
    cluster.kubectl(&["patch", "clusterrole", "burstscale-scaler", "--type=json", "-p", no_update]).await;
    let web = Workload::start(&cluster, &deployment("web", 1, json!({})), Answer::load(15.0)).await;
    let start = Instant::now();
    let daemon = cluster.daemon(&config(json!({"deployments": true}))).await;

    let tries = || cluster.writes().iter().filter(|write| write.resource == "deployments/scale").count();
    poll(async || (tries() >= 6).then_some(())).await.expect("it gave up");
    // Five waits double from 0.5 s, and each is cut by half at most.
    assert!(start.elapsed() >= Duration::from_millis(7750), "{:?}", start.elapsed());
    shows(&daemon, "kubernetes_writes_total", &[("result", "error")], 6.0).await;

    cluster.install_scaler().await;
    web.is_scaled_to(&[2]).await;
    let log = daemon.log();
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains("cannot scale the workload")));
    assert!(matches!(lines[..], [line] if line.contains("cannot update resource")), "{log}");
}
