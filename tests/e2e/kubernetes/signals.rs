//! Deployments that scale on signals.

use serde_json::{Value, json};

use super::workload::{self, Workload, deployment};
use super::{annotate, config, is_refused};
use crate::support::{
    Answer, Cluster, Daemon, MetricsApi, Outcome, Pod, Prometheus, Scratch, burstscale, poll, with,
};

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn deployments_follow_their_signals() {
    let (cluster, server) = (workload::cluster().await, Pod::start(Prometheus::answer(&["0"])).await);
    let config = config(json!({"deployments": true}));
    let daemon =
        cluster.daemon(&with(config.clone(), json!({"prometheus": [{"url": server.endpoint()}]}))).await;
    tokio::join!(
        a_query_wakes_a_worker_and_lets_it_go(&cluster, &daemon, &server),
        a_signal_leaves_a_queue_proxy_measured(&cluster, &daemon),
    );

    // Its last good settings keep running, but may no longer ask a server that is off the list.
    daemon.rewrite_config(config);
    daemon.eventually_logs("no server that the daemon's config lists").await;
}

fn backlog(server: &Pod) -> Value {
    let signal =
        format!("- name: backlog\n  query: sum(lag)\n  prometheus: {}\n  target: 100\n", server.endpoint());
    json!({"burstscale/signals": signal})
}

async fn a_query_wakes_a_worker_and_lets_it_go(cluster: &Cluster, daemon: &Daemon, server: &Pod) {
    let mut object = deployment("worker", 0, backlog(server));
    object["spec"]["template"]["spec"]["containers"][0]["ports"] = json!([]);
    let mut worker = Workload::create(cluster, &object).await;
    daemon.reaches("worker", &[("desired_pods", 0.0)]).await;
    server.answer(Prometheus::answer(&["80"]));
    worker.run_pods(1, Answer::Close).await;
    daemon.reaches("worker", &[("ready_pods", 1.0), ("stale", 0.0)]).await;

    let unlisted = Pod::start(Prometheus::answer(&["900"])).await;
    cluster.patch(&worker.path, annotate(backlog(&unlisted))).await;
    daemon.eventually("the refusal", |page| is_refused(page, "worker", "invalid_settings")).await;
    server.scraped(2).await;
    cluster.patch(&worker.path, annotate(backlog(server))).await;

    server.answer(Prometheus::answer(&["0"]));
    worker.is_scaled_to(&[1, 0]).await;
    assert_eq!((worker.pods[0].0.connections(), unlisted.connections()), (0, 0));
}

async fn a_signal_leaves_a_queue_proxy_measured(cluster: &Cluster, daemon: &Daemon) {
    let settings = json!({"burstscale/signals": "{name: jobs, metric: jobs, path: /app, target: 10}"});
    let answer = Answer::AtPath("/app", Box::new([Answer::text("jobs 15\n"), Answer::load(4.0)]));
    let web = Workload::start(cluster, &deployment("web", 1, settings), answer).await;
    daemon.reaches("web", &[("stable_load", 4.0), ("desired_pods", 2.0)]).await;
    web.is_scaled_to(&[2]).await;
}

fn with_signal(name: &str, replicas: u32, signal: &str) -> Value {
    let mut object = deployment(name, replicas, json!({"burstscale/signals": signal}));
    let app = json!({"name": "app", "image": "none", "resources": {"requests": {"cpu": "500m"}}});
    object["spec"]["template"]["spec"]["containers"] = json!([app]);
    object
}

fn measure(metrics: &MetricsApi, workload: &Workload, usage: Value) {
    for (_, path) in &workload.pods {
        metrics.set(path.rsplit('/').next().unwrap(), 1, json!({"app": usage}));
    }
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn deployments_follow_the_metrics_api_and_replay_alike() {
    let (cluster, files) = (workload::cluster().await, Scratch::new());
    let config =
        with(config(json!({"deployments": true})), json!({"record": {"path": files.path("recording")}}));
    let mut daemon = cluster.daemon(&config).await;
    let mut web = Workload::start(
        &cluster,
        &with_signal("web", 2, "{name: cpu, resource: cpu, target: 50%}"),
        Answer::Close,
    )
    .await;
    let cache = Workload::start(
        &cluster,
        &with_signal("cache", 1, "{name: ram, resource: memory, target: 1Gi}"),
        Answer::Close,
    )
    .await;
    daemon.eventually_logs("is metrics-server installed?").await;

    let metrics = MetricsApi::start(&cluster).await;
    measure(&metrics, &cache, json!({"memory": "2560Mi"}));
    measure(&metrics, &web, json!({"cpu": "500000000n"}));
    cache.is_scaled_to(&[3]).await;
    web.run_pods(4, Answer::Close).await;
    // The new pods have no metric yet, and the old ones only that of before.
    let lists = metrics.lists();
    poll(async || (metrics.lists() > lists + 3).then_some(())).await.unwrap();
    assert_eq!(web.scale_writes(), [4]);

    measure(&metrics, &web, json!({"cpu": "120m"}));
    web.is_scaled_to(&[4, 2]).await;
    web.run_pods(2, Answer::Close).await;
    let idle = async || {
        measure(&metrics, &web, json!({"cpu": "0"}));
        (web.scale_writes().len() > 2).then_some(())
    };
    poll(idle).await;
    web.is_scaled_to(&[4, 2, 1]).await;

    let pods = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]});
    cluster
        .patch(
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/burstscale-observer",
            json!({"rules": [pods]}),
        )
        .await;
    daemon.eventually_logs("missing rights: list on pods.metrics.k8s.io").await;

    daemon.signal("TERM");
    assert_eq!(daemon.exit_code().await, Some(0));
    let replay = ["replay", "--output", "json", "--revision", "shop/web"];
    let decisions = Outcome::of(burstscale(&replay).arg(files.path("recording"))).json();
    let mut counts =
        Vec::from_iter(decisions.iter().filter_map(|decision| decision["desired_pods"].as_u64()));
    counts.dedup();
    assert_eq!(counts, [2, 4, 2, 1]);
}
