//! What was learned outlasts the replicas that learned it.

use serde_json::{Value, json};

use super::workload::{self, Workload, deployment};
use super::{becomes_ready, config, has, leads};
use crate::policy::busy;
use crate::state::RESTORED;
use crate::support::{Cluster, Daemon, path_of, poll, project_file, with};

/// The names of the Leases that hold state.
pub async fn state_leases(cluster: &Cluster) -> Vec<Value> {
    let all = path_of("coordination.k8s.io/v1", "Lease", "burstscale", "");
    let list = cluster.get(&format!("{all}?labelSelector=burstscale/state-of")).await;
    list["items"].as_array().unwrap().iter().map(|lease| lease["metadata"]["name"].clone()).collect()
}

async fn stop(mut daemon: Daemon) {
    daemon.signal("TERM");
    assert_eq!(daemon.exit_code().await, Some(0));
    assert!(!daemon.log().contains("cannot keep") && !daemon.log().contains("set aside"));
}

async fn knows_the_start_up_time(daemon: &Daemon) {
    daemon.eventually("a start-up time", |page| page.of("web", "startup_seconds") >= Some(2.0)).await;
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn what_was_learned_outlasts_a_rolling_update_of_every_replica() {
    let cluster = workload::cluster().await;
    let sample = std::fs::read_to_string(project_file("tests/data/state/v1.json")).unwrap();
    let of_a_revision_that_is_gone = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {
            "namespace": "burstscale", "name": "abandoned",
            "labels": {"burstscale/state-of": "burstscale"}, "annotations": {"burstscale/state": sample},
        },
        "spec": {"renewTime": "2020-01-01T00:00:00.000000Z"},
    });
    cluster.apply(&of_a_revision_that_is_gone).await;
    let config = config(json!({"deployments": true, "lease-duration": "15s"}));
    let leader = cluster.daemon(&config).await;
    let settings = json!({"burstscale/policy": "goal", "burstscale/startup": "0s", "target": "100", "min-scale": "2", "max-scale": "4"});
    let mut observed = deployment("observed", 1, settings.clone());
    observed["metadata"]["labels"]["burstscale/action"] = json!("observe");
    let _observed = Workload::start(&cluster, &observed, busy(5.0)).await;
    let _under_kpa = Workload::start(&cluster, &deployment("kpa", 1, json!({})), busy(5.0)).await;
    let mut web = Workload::start(&cluster, &deployment("web", 2, settings), busy(5.0)).await;
    leader.reaches("web", &[("stable_load", 10.0)]).await;
    leads(&leader).await;

    web.answer(&busy(1000.0));
    leader.reaches("web", &[("desired_pods", 4.0)]).await;
    // The new pods stay pending meanwhile.
    web.pods[0].0.scraped(4).await;
    web.run_pods(4, busy(1000.0)).await;
    leader.reaches("web", &[("ready_pods", 4.0)]).await;
    knows_the_start_up_time(&leader).await;

    // No pod starts from here on, so a later replica can have that time only from the one before it.
    let second = cluster.daemon(&config).await;
    second.reaches("web", &[("ready_pods", 4.0)]).await;
    stop(leader).await;
    leads(&second).await;
    knows_the_start_up_time(&second).await;
    stop(second).await;

    let alone = cluster.daemon(&config).await;
    knows_the_start_up_time(&alone).await;
    alone.eventually_logs(RESTORED).await;
    let only_webs = async || Some(state_leases(&cluster).await).filter(|names| names.len() == 1);
    assert_ne!(poll(only_webs).await.expect("others have state"), ["abandoned"]);
    stop(alone).await;

    let mut shards = Vec::new();
    for index in 0..2 {
        let shard =
            cluster.daemon(&with(config.clone(), json!({"shard": {"index": index, "count": 2}}))).await;
        becomes_ready(&shard).await;
        if has(&shard.page().await, "web") {
            shards.push(shard);
        }
    }
    knows_the_start_up_time(&shards[0]).await;
}
