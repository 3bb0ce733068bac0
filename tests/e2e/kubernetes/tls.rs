//! TLS in a cluster: scrapes of a Deployment's sidecars.

use serde_json::json;

use super::workload::{self, Workload, deployment};
use super::{annotate, config};
use crate::request_path::app::{App, own_address};
use crate::support::pki::Ca;
use crate::support::{Daemon, Scratch, burstscale, path_of, poll, with};

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn a_deployments_sidecar_is_scraped_by_its_scheme_under_its_revisions_name() {
    let (cluster, ca, app) = (workload::cluster().await, Ca::new(), App::start().await);
    let (own, theirs, ip) = (ca.issue_for("daemon.test"), ca.issue_for("web.shop.svc"), own_address().ip());
    let mut command =
        burstscale(&["sidecar", "--upstream", &app.address.to_string(), "--tls-ca", &theirs.ca]);
    command.args(theirs.flags()).args([format!("--listen={ip}:0"), format!("--stats-listen={ip}:0")]);
    let sidecar = Daemon::start(command, Scratch::new()).await;
    let port = sidecar.address().port().to_string();
    let web =
        Workload::create(&cluster, &deployment("web", 1, json!({"burstscale/port": port, "min-scale": "1"})))
            .await;
    let pods = path_of("v1", "Pod", "shop", "");
    let name =
        poll(async || cluster.get(&pods).await["items"][0]["metadata"]["name"].as_str().map(str::to_owned))
            .await;
    cluster.set_pod_status(&path_of("v1", "Pod", "shop", &name.unwrap()), &ip.to_string(), true).await;

    let daemon =
        cluster.daemon(&with(config(json!({"deployments": true})), json!({"pod-tls": own.all()}))).await;
    daemon.eventually_logs("it speaks TLS on this port").await;
    daemon.reaches("web", &[("stale", 1.0)]).await;
    cluster.patch(&web.path, annotate(json!({"burstscale/scheme": "https"}))).await;
    daemon.reaches("web", &[("stale", 0.0), ("stable_load", 0.0)]).await;
}
