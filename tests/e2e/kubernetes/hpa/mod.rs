//! The daemon beside the real HPA controller.

mod guide;
mod node;
mod twins;

use serde_json::{Value, json};

use super::workload::{self, Workload};
use super::{becomes_ready, config};
use crate::support::{Answer, Cluster};

/// A Deployment that knows nothing of burstscale, whose pods ask for a core each.
fn deployment(name: &str, replicas: u32) -> Value {
    let mut object = workload::deployment(name, replicas, json!({}));
    object["metadata"] = json!({"namespace": "shop", "name": name});
    object["spec"]["template"]["spec"]["containers"] =
        json!([{"name": "app", "image": "none", "resources": {"requests": {"cpu": "1"}}}]);
    object
}

/// An HPA that gives the Deployment of its name a pod for each half core.
fn hpa(name: &str) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": 50});
    json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"namespace": "shop", "name": name},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": 1, "maxReplicas": 20,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        },
    })
}

async fn cluster(sync_seconds: u64) -> Cluster {
    let cluster = Cluster::with_hpa_controller(sync_seconds).await;
    cluster.install_scaler().await;
    cluster.create_namespace("shop").await;
    cluster
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn an_observer_without_the_right_to_hpas_is_healthy_and_compares_once_it_has_it() {
    let cluster = workload::cluster().await;
    let no_hpas = r#"[{"op": "remove", "path": "/rules/1"}]"#;
    cluster.kubectl(&["patch", "clusterrole", "burstscale-scaler", "--type=json", "-p", no_hpas]).await;
    let web = Workload::start(&cluster, &workload::deployment("web", 1, json!({})), Answer::load(15.0)).await;
    web.set_action("observe").await;
    let hpa = cluster.apply(&hpa("web")).await;
    let status = |status: &str, reason: &str| json!({"desiredReplicas": 3, "conditions": [{"type": "ScalingActive", "status": status, "reason": reason}]});
    cluster.set_status(&hpa, status("True", "ValidMetricFound")).await;

    let daemon = cluster.daemon(&config(json!({"deployments": true}))).await;
    daemon.eventually_logs("no workload is compared with its HPA").await;
    becomes_ready(&daemon).await;
    let page = daemon.reaches("web", &[("desired_pods", 2.0)]).await;
    assert_eq!(page.of("web", "hpa_desired_pods"), None);
    assert!(!daemon.log().contains("discovery is stale"), "{}", daemon.log());

    cluster.install_scaler().await;
    daemon.reaches("web", &[("hpa_desired_pods", 3.0), ("hpa_agreed_pods_total", 0.0)]).await;
    daemon.eventually("a comparison", |page| page.of("web", "hpa_compared_total") > Some(0.0)).await;
    let web: Value = serde_json::from_str(&daemon.get("/api/v1/revisions/shop/web").await).unwrap();
    let [ours, its] =
        ["hpa_our_pod_seconds_total", "hpa_pod_seconds_total"].map(|field| web[field].as_u64().unwrap());
    assert!(ours > 0 && ours * 3 == its * 2, "{web}");

    cluster.set_status(&hpa, status("False", "FailedGetResourceMetric")).await;
    daemon.eventually("the HPA's count to go", |page| page.of("web", "hpa_desired_pods").is_none()).await;
    assert!(cluster.writes().is_empty(), "{:?}", cluster.writes());
}
