//! What is in the cluster: two workloads, their Services, and the daemon's rights.

use serde_json::{Value, json};

use crate::{
    e2e::Cluster,
    process::{REQUEST_PORT, STATS_PORT},
};

pub const NAMESPACE: &str = "shop";
/// A StatefulSet, because a scale-down never takes its first pod. It is scraped over TLS.
pub const STEADY: &str = "steady";
pub const STEADY_MIN_SCALE: usize = 2;
/// A Deployment that goes to zero.
pub const WAKING: &str = "waking";
pub const WORKLOADS: [&str; 2] = [STEADY, WAKING];
/// The limit is low, so that a light load queues, scales and changes the mode.
pub const HARD_LIMIT: u32 = 4;

pub async fn install(cluster: &Cluster) {
    cluster.install_scaler().await;
    cluster.apply_file("conf/kubernetes/routing/rbac.yaml").await;
    let rule = |resource, verbs| json!({"apiGroups": ["apps"], "resources": [resource], "verbs": verbs});
    cluster
        .apply(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "sets"},
            "rules": [rule("statefulsets", ["list", "watch"]), rule("statefulsets/scale", ["get", "update"])],
        }))
        .await;
    let account = "--serviceaccount=burstscale:burstscale";
    cluster.kubectl(&["create", "clusterrolebinding", "sets", "--clusterrole=sets", account]).await;

    cluster.create_namespace(NAMESPACE).await;
    let mut steady = workload("StatefulSet", STEADY, STEADY_MIN_SCALE);
    steady["spec"]["podManagementPolicy"] = "Parallel".into();
    steady["spec"]["template"]["metadata"]["annotations"] = json!({"burstscale/scheme": "https"});
    for object in [service(STEADY), service(WAKING), steady, workload("Deployment", WAKING, 0)] {
        cluster.apply(&object).await;
    }
}

fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"ports": [{"name": "http", "port": 80, "targetPort": "requests"}]},
    })
}

fn workload(kind: &str, name: &str, min_scale: usize) -> Value {
    let annotations = json!({
        "burstscale/service": name,
        "burstscale/container-concurrency": HARD_LIMIT.to_string(),
        "autoscaling.knative.dev/target-burst-capacity": "2",
        "autoscaling.knative.dev/min-scale": min_scale.to_string(),
        "autoscaling.knative.dev/max-scale": (min_scale + 3).to_string(),
    });
    let ports = json!([
        {"name": "requests", "containerPort": REQUEST_PORT},
        {"name": "http-autometric", "containerPort": STATS_PORT},
    ]);
    // A pod that is on a node stays, as terminating, until its kubelet removes it.
    let pod = json!({"nodeName": "node", "containers": [{"name": "app", "image": "none", "ports": ports}]});
    json!({
        "apiVersion": "apps/v1", "kind": kind,
        "metadata": {
            "namespace": NAMESPACE, "name": name,
            "labels": {"burstscale/action": "scale"}, "annotations": annotations,
        },
        "spec": {
            "replicas": min_scale.max(1),
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    })
}
