//! The commands of the guide from an HPA and back.

use std::time::Duration;

use serde_json::json;

use super::node::{Demand, Node};
use super::{cluster, deployment, hpa};
use crate::kubernetes::{LONG_ENOUGH, config};
use crate::support::{Browser, Scratch, path_of};
use crate::tutorials::Tutorial;

#[tokio::test]
#[ignore = "needs etcd, Kubernetes, chromium and chromedriver"]
async fn the_replicas_never_dip_on_the_way_from_an_hpa_and_back() {
    let cluster = cluster(2).await;
    let (node, files) = (Node::start(&cluster).await, Scratch::new());
    let demand = |cores| {
        node.set_demand("web", Demand { cores, noise: 0.0, resolution: Duration::from_secs(2), phase: 0.0 })
    };
    let our_writes = || cluster.writes().iter().filter(|write| write.resource == "deployments/scale").count();
    node.run(async {
        // kubectl remembers that it has applied a count, and resets one that a later apply leaves out.
        let manifest = files.write("web.yaml", format!("{}\n---\n{}\n", deployment("web", 1), hpa("web")));
        cluster.kubectl(&["apply", "-f", manifest.to_str().unwrap()]).await;
        demand(1.9);
        let daemon = cluster.daemon(&config(json!({"deployments": true}))).await;
        node.reaches("web", 4).await;

        let (kubeconfig, address) = (cluster.admin_kubeconfig(), daemon.address().to_string());
        let variables = [("KUBECONFIG", kubeconfig.to_str().unwrap()), ("BURSTSCALE_DAEMON", &address)];
        let mut guide = Tutorial::open_guide("from-hpa", &variables).await;
        guide.follow_through("burstscale status").await;
        daemon.eventually("agreement", |page| page.of("web", "hpa_agreed_pods_total") > Some(0.0)).await;
        let table = crate::status::status(&daemon, &[]).await;
        assert!(table.text().contains("hpa:4"), "{table}");
        let browser = Browser::open(&daemon).await;
        browser.click("a[href='#shop/web']").await;
        browser.shows("[data-key='Comparison']", "the HPA asked for").await;
        drop(browser);

        guide.follow_through("burstscale/action=scale").await;
        assert_eq!(our_writes(), 0);
        daemon.eventually("the HPA to go", |page| page.of("web", "hpa_desired_pods").is_none()).await;
        daemon.keeps("web", &[("desired_pods", 4.0)], LONG_ENOUGH).await;
        demand(2.9);
        node.reaches("web", 6).await;
        assert!(our_writes() > 0);

        guide.follow_through("burstscale/action=observe").await;
        daemon.reaches("web", &[("hpa_desired_pods", 6.0)]).await;
        let written = our_writes();
        // A mixed sample may first give 7 pods, which must not be within the HPA's tolerance.
        demand(4.0);
        node.reaches("web", 8).await;
        assert_eq!(our_writes(), written);
        let counts = node.counts("web");
        assert!(counts.is_sorted(), "{counts:?}");
        let web = cluster.get(&path_of("apps/v1", "Deployment", "shop", "web")).await;
        assert_eq!(
            web["metadata"]["annotations"]["deployment.kubernetes.io/revision"], "1",
            "pods were replaced"
        );
    })
    .await;
}
