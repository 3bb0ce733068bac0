//! Workers, which only a query to a real Prometheus or a schedule scales.

use serde_json::{Value, json};

use super::workload::{self, Workload, deployment};
use super::{annotate, config, events};
use crate::support::{Answer, Outcome, Pod, Prometheus, Scratch, burstscale, with};

fn backlog(orders: u32) -> Answer {
    Answer::text(&format!("# TYPE orders_waiting gauge\norders_waiting {orders}\n"))
}

#[tokio::test]
#[ignore = "needs etcd, Kubernetes and prometheus"]
async fn a_worker_without_a_port_or_a_service_goes_to_zero_and_back_also_while_an_edit_is_invalid() {
    let (cluster, queue) = (workload::cluster().await, Pod::start(backlog(0)).await);
    let exporter = format!("{}:{}", queue.ip(), queue.port()).parse().unwrap();
    let prometheus = Prometheus::start(&Prometheus::config(&[exporter])).await;
    prometheus.eventually("orders_waiting").await;
    let signals = |server: &str, target: &str| {
        let signal = format!(
            "[{{name: backlog, query: sum(orders_waiting), prometheus: '{server}', target: {target}}}]"
        );
        json!({"burstscale/signals": signal})
    };
    let mut object = deployment("worker", 1, signals(&prometheus.url(), "100"));
    object["spec"]["template"]["spec"]["containers"][0]["ports"] = json!([]);
    let mut worker = Workload::start(&cluster, &object, Answer::load(500.0)).await;

    let mut config =
        with(config(json!({"deployments": true})), json!({"prometheus": [{"url": prometheus.url()}]}));
    config["autoscaler"]["scale-to-zero-grace-period"] = "3s".into();
    let daemon = cluster.daemon(&config).await;
    worker.is_scaled_to(&[0]).await;
    assert_eq!(worker.pods[0].0.connections(), 0, "it has no page to read");
    worker.run_pods(0, Answer::load(0.0)).await;

    let unlisted = Pod::start(backlog(0)).await;
    cluster
        .patch(&worker.path, annotate(signals(&format!("http://{}:{}", unlisted.ip(), unlisted.port()), "1")))
        .await;
    let told = events(&cluster, "Deployment", "worker", "InvalidSettings").await;
    assert!(told[0].starts_with("burstscale/signals[0].prometheus: "), "{told:?}");
    queue.answer(backlog(250));
    worker.run_pods(3, Answer::load(0.0)).await;
    daemon.reaches("worker", &[("ready_pods", 3.0), ("desired_pods", 3.0), ("stale", 0.0)]).await;
    assert_eq!(unlisted.connections(), 0);

    queue.answer(backlog(0));
    daemon.reaches("worker", &[("desired_pods", 0.0)]).await;
    worker.run_pods(0, Answer::load(0.0)).await;
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn an_imported_cron_trigger_gives_its_pods_in_its_period_and_none_outside() {
    let (cluster, files) = (workload::cluster().await, Scratch::new());
    let mut object = deployment("office", 1, json!({}));
    object["spec"]["template"]["spec"]["containers"][0]["ports"][0]["name"] = "web".into();
    let imported = |start: &str, end: &str| -> Value {
        let cron = json!({"timezone": "UTC", "start": start, "end": end, "desiredReplicas": "2"});
        let behavior = json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}});
        let spec = json!({
            "scaleTargetRef": {"name": "office"},
            "cooldownPeriod": 0,
            "advanced": {"horizontalPodAutoscalerConfig": behavior},
            "triggers": [{"type": "cron", "metadata": cron}],
        });
        let input = files.write("input.json", json!([object, {"kind": "ScaledObject", "spec": spec}]));
        serde_saphyr::from_str(Outcome::of(burstscale(&["import"]).arg(input)).text()).unwrap()
    };
    // From the first to the second is one minute of each leap day, and the other way round is the rest of the time.
    let (first, second) = ("0 3 29 2 *", "1 3 29 2 *");
    let mut office = Workload::start(&cluster, &imported(first, second), Answer::load(0.0)).await;
    let mut config = config(json!({"deployments": true}));
    config["autoscaler"]["scale-to-zero-grace-period"] = "3s".into();
    let _daemon = cluster.daemon(&config).await;
    office.run_pods(0, Answer::load(0.0)).await;
    for ((start, end), pods) in [((second, first), 2), ((first, second), 0)] {
        cluster.patch(&office.path, json!({"metadata": imported(start, end)["metadata"]})).await;
        office.run_pods(pods, Answer::load(0.0)).await;
    }
}
