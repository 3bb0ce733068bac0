//! In place of Knative's autoscaler, among small stand-ins for Knative's other programs.
//!
//! The API server, the ReplicaSets, the scrapes, the probe and the stat socket are real. Requests are only
//! counted: at each step, [`traffic`] works out where they would be.

mod annotations;
mod audit;
mod autoscaler;
mod controller;
mod kubelet;
mod leases;
mod life;
mod report_path;
mod reports;
mod state;
mod traffic;

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::knative::{config_autoscaler, offered_lease};
use super::node::enter_the_pod_network;
use crate::support::{Cluster, Daemon, Outcome, Scratch, burstscale, path_of, poll, with};
use reports::{Reports, Sender};
use traffic::Revision;

/// How far the stand-ins may be behind the API server.
const STEP: Duration = Duration::from_millis(250);
const STAT_PORT: u16 = 8080;
const HOSTS: &str = "/etc/hosts";

struct World {
    cluster: Cluster,
    revisions: RefCell<BTreeMap<&'static str, Revision>>,
    reports: Reports,
    _hosts: Scratch,
}

impl World {
    /// Only inside the pod network, where a file can be mounted over the machine's hosts file.
    async fn start() -> Self {
        let hosts = Scratch::new();
        let file = hosts.write("hosts", "127.0.0.1 localhost\n");
        Outcome::of(Command::new("mount").arg("--bind").arg(file).arg(HOSTS)).text();
        let cluster = Cluster::with_controllers().await;
        cluster.install_knative_crds_with(json!({"status": {}})).await;
        cluster.install_observer().await;
        cluster.apply_file("conf/kubernetes/knative/rbac.yaml").await;
        cluster.create_namespace("shop").await;
        let keys = json!({
            "stable-window": "6s", "scale-to-zero-grace-period": "2s", "allow-zero-initial-scale": "true",
            "container-concurrency-target-default": "10", "container-concurrency-target-percentage": "100",
        });
        cluster.apply(&config_autoscaler(keys)).await;
        Self { cluster, revisions: RefCell::default(), reports: Reports::default(), _hosts: hosts }
    }

    /// Runs `story` under one replica that is in charge, with an activator that reports straight to it.
    async fn with_a_leader(story: impl AsyncFnOnce(&Self, &Daemon)) {
        if !enter_the_pod_network() {
            return;
        }
        let world = &Self::start().await;
        world.cluster.apply(&offered_lease("knative-serving")).await;
        let ip = "10.244.0.1";
        let daemon = &world.daemon(ip).await;
        super::shows(daemon, "knative_leases_held", &[], 1.0).await;
        let activator = async {
            loop {
                world.reports.send_to(ip, Sender::Activator).await;
                sleep(STEP).await;
            }
        };
        tokio::select! {
            never = world.run() => match never {},
            _ = activator => {}
            () = story(world, daemon) => {}
        }
    }

    /// Panics at the first request that is lost.
    async fn run(&self) -> Infallible {
        loop {
            kubelet::step(self).await;
            for (name, revision) in &mut *self.revisions.borrow_mut() {
                revision.step(name, &self.reports);
            }
            controller::step(self).await;
            sleep(STEP).await;
        }
    }

    /// A replica of ours, as the pod at `ip`.
    async fn daemon(&self, ip: &str) -> Daemon {
        let mut command = burstscale(&[]);
        command.env("KUBECONFIG", self.cluster.kubeconfig_for("burstscale", "burstscale").await);
        command.env("POD_NAME", format!("burstscale-{ip}")).env("POD_IP", ip);
        let section =
            json!({"knative": true, "knative-action": "scale", "stat-listen": format!("{ip}:{STAT_PORT}")});
        let config = with(super::config(section), json!({"budgets": [{"name": "gpus", "size": 2}]}));
        let daemon = Daemon::run_as(command, &config).await;
        super::becomes_ready(&daemon).await;
        daemon
    }

    fn resolve(name: &str, ip: impl std::fmt::Display) {
        writeln!(File::options().append(true).open(HOSTS).unwrap(), "{ip} {name}").unwrap();
    }

    fn revision(&self, name: &str) -> RefMut<'_, Revision> {
        RefMut::map(self.revisions.borrow_mut(), |all| all.get_mut(name).unwrap())
    }

    /// Those of `shop`.
    async fn list(&self, (api_version, kind): (&str, &str)) -> Vec<Value> {
        let mut list = self.cluster.get(&path_of(api_version, kind, "shop", "")).await;
        serde_json::from_value(list["items"].take()).unwrap()
    }

    async fn until(&self, name: &str, what: &str, condition: impl Fn(&Revision) -> bool) {
        let reached = poll(async || condition(&self.revision(name)).then_some(())).await;
        assert!(reached.is_some(), "{name} never {what}\n{:#?}", self.history(name));
    }

    async fn has_pods(&self, name: &str, count: usize) {
        self.until(name, &format!("had {count} pods"), |it| it.pods.len() == count).await;
    }

    /// Sends one request, and waits for its answer.
    async fn request(&self, name: &str) {
        self.revision(name).single_requests += 1;
        self.until(name, "answered", |it| it.single_requests == 0).await;
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// As in `False/NoTraffic`, or `True`.
fn condition(status: &Value, kind: &str) -> String {
    let found = status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == kind);
    let parts = found.into_iter().flat_map(|it| [it["status"].as_str(), it["reason"].as_str()]);
    Vec::from_iter(parts.flatten()).join("/")
}
