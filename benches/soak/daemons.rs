//! Two replicas of the daemon, their changes of leader, and their config.
//!
//! One replica lives for the whole run, and leads for most of it. It loses the Lease by being stopped
//! until the other has taken over, and gets it back when that one is killed or ended.

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    e2e::{self, Cluster, Daemon, path_of},
    ledger::FIRST_POD,
    process::{Launcher, Process, REQUEST_PORT, STATS_PORT, TOKEN},
    run::Round,
};

/// Where activators find the long-lived replica, and the other.
pub const FEEDS: [&str; 2] = ["127.0.0.1:9643", "127.0.0.2:9643"];
const LONG_LIVED: &str = "daemon-0";

pub struct Daemons<'a> {
    cluster: &'a Cluster,
    launcher: &'a Launcher<'a>,
    pub long_lived: Process<'a>,
    other: RefCell<Option<Process<'a>>>,
    restarts: Cell<u32>,
}

impl<'a> Daemons<'a> {
    pub async fn start(cluster: &'a Cluster, launcher: &'a Launcher<'a>) -> Self {
        let long_lived = start(cluster, launcher, LONG_LIVED.to_owned(), FEEDS[0]).await;
        let daemons = Self { cluster, launcher, long_lived, other: None.into(), restarts: 0.into() };
        daemons.until_the_leader(|name| name == LONG_LIVED).await;
        daemons.start_other().await;
        daemons
    }

    async fn start_other(&self) {
        self.restarts.update(|count| count + 1);
        let name = format!("daemon-{}", self.restarts.get());
        self.other.replace(Some(start(self.cluster, self.launcher, name, FEEDS[1]).await));
    }

    async fn until_the_leader(&self, is_awaited: impl Fn(&str) -> bool) {
        let leader = async || {
            let leases =
                self.cluster.get(&path_of("coordination.k8s.io/v1", "Lease", "burstscale", "")).await;
            let (name, _) = leases["items"][0]["spec"]["holderIdentity"].as_str()?.split_once('_')?;
            is_awaited(name).then(|| name.to_owned())
        };
        self.launcher
            .journal
            .note("new leaders", e2e::poll(leader).await.expect("no replica took the Lease"));
    }

    pub async fn inject_faults(&self, round: &Round, mut rng: Rng) {
        let (journal, mut kills) = (self.launcher.journal, rng.bool());
        while round.pause(&mut rng, 10..25).await {
            journal.note("leaders stalled", LONG_LIVED);
            self.long_lived.running.signal("STOP");
            self.until_the_leader(|name| name != LONG_LIVED).await;
            self.long_lived.running.signal("CONT");
            tokio::time::sleep(std::time::Duration::from_secs(rng.u64(5..15))).await;

            let leader = self.other.take().unwrap();
            if kills {
                journal.note("leaders killed", &leader.name);
                drop(leader);
            } else {
                journal.note("leaders ended", &leader.name);
                leader.end().await;
            }
            kills = !kills;
            // Only then, or its successor might win the Lease.
            self.until_the_leader(|name| name == LONG_LIVED).await;
            self.start_other().await;
        }
    }

    /// Leaves the first config in force, so that every rest is alike.
    pub async fn reload(&self, round: &Round, mut rng: Rng) {
        while round.pause(&mut rng, 3..12).await {
            // Names that never come again, so that whatever is kept of them adds up.
            let visitors = (0..rng.u8(1..4)).map(|_| {
                let (name, pod) = (format!("visitor-{:x}", rng.u64(..)), format!("{FIRST_POD}:{STATS_PORT}"));
                json!({"name": name, "endpoints": [pod], "request-port": REQUEST_PORT})
            });
            let visitors = Value::from_iter(visitors);
            let window = ["6s", "8s", "10s", "a while"][rng.usize(..4)];
            let kind = if window == "a while" { "invalid configs" } else { "new configs" };
            self.launcher.journal.note(kind, format!("a stable window of {window}"));
            self.rewrite(window, &visitors, rng.bool());
        }
        self.rewrite(FIRST_WINDOW, &json!([]), false);
    }

    fn rewrite(&self, window: &str, revisions: &Value, hangs_up: bool) {
        for (daemon, feed) in [&self.long_lived].into_iter().chain(&*self.other.borrow()).zip(FEEDS) {
            daemon.running.rewrite_config(config(self.launcher, feed, window, revisions));
            if hangs_up {
                daemon.running.signal("HUP");
            }
        }
    }
}

const FIRST_WINDOW: &str = "6s";

fn config(launcher: &Launcher, feed: &str, stable_window: &str, revisions: &Value) -> Value {
    let secret = &launcher.tls.secret;
    json!({
        "listen": "127.0.0.1:0",
        "tls": e2e::with(secret.pair(), json!({"allow-plain": true})),
        "pod-tls": {"ca": secret.ca},
        "activators": {"listen": feed, "token": TOKEN, "tls": secret.all()},
        "kubernetes": {
            "workloads": ["deployments.apps", "statefulsets.apps"],
            "lease-namespace": "burstscale", "lease-duration": "6s",
        },
        "autoscaler": {"stable-window": stable_window, "scale-to-zero-grace-period": "3s"},
        "revisions": revisions,
    })
}

async fn start<'a>(cluster: &Cluster, launcher: &Launcher<'a>, name: String, feed: &str) -> Process<'a> {
    let mut command = launcher.command();
    command
        .env("HOSTNAME", &name)
        .env("KUBECONFIG", cluster.kubeconfig_for("burstscale", "burstscale").await);
    let daemon = launcher
        .adopt(name, Daemon::run_as(command, &config(launcher, feed, FIRST_WINDOW, &json!([]))).await);
    daemon.until_ready().await;
    daemon
}
