//! One sustained burst on the real request path, with a record of each request and of the pods.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::request_path::app::own_address;
use crate::request_path::proxy::Proxy;
use crate::support::{BINARY, Daemon, LocalIngress, POLL, Page, config};

/// It meets one ready pod, whose revision has a `min-scale` of 1.
#[derive(Clone, Copy, Debug)]
pub struct Burst {
    pub target_burst_capacity: i32,
    /// Whether full sidecars pass requests to an activator, which is then a process of its own.
    pub overflow: bool,
    pub container_concurrency: u32,
    pub window: &'static str,
    /// The range that each pod's time to start is drawn from.
    pub startup: &'static str,
    /// Each sends one request after another, and pauses for a second after a failure.
    pub clients: usize,
    pub work: Duration,
    pub lasts: Duration,
}

/// Times are counted from the start of the burst.
#[derive(Clone, Debug)]
pub struct BurstRequest {
    pub start: Duration,
    /// All of its time but the app's work.
    pub wait: Duration,
    pub status: Option<u16>,
    pub reason: Option<String>,
}

/// What the gauges showed.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub at: Duration,
    pub ready_pods: u32,
    pub proxy_mode: bool,
}

pub struct BurstRecord {
    pub burst: Burst,
    pub requests: Vec<BurstRequest>,
    /// From just before the burst until it is over and one pod is left.
    pub moments: Vec<Moment>,
    pub last_page: Page,
    /// How many requests were served by way of overflow.
    pub overflowed: usize,
}

impl Burst {
    pub const REVISION: &str = "app";

    pub fn name(&self) -> String {
        format!("TBC {}{}", self.target_burst_capacity, if self.overflow { " with overflow" } else { "" })
    }

    pub fn config(&self) -> Value {
        config([json!({
            "namespace": "shop",
            "name": Self::REVISION,
            "command": [BINARY, "example-app", "--startup", self.startup],
            "listen": "127.0.0.1:0",
            "container-concurrency": self.container_concurrency,
            "annotations": {"target-burst-capacity": self.target_burst_capacity, "window": self.window, "min-scale": 1},
        })])
    }

    /// Returns once the first pod is ready and idle, and the activator for overflow, if any, knows of it.
    pub async fn start(&self) -> (Daemon, LocalIngress, Option<Proxy>) {
        let (mut config, feed) = (self.config(), own_address());
        let activator = if self.overflow { Some(Proxy::activator(feed, &[]).await) } else { None };
        if let Some(activator) = &activator {
            config["activators"] = json!({"listen": feed});
            config["revisions"][0]["overflow"] = json!(activator.address);
        }
        let daemon = Daemon::run(&config).await;
        let door = LocalIngress::of(&daemon, Self::REVISION).await;
        daemon.reaches(Self::REVISION, &[("ready_pods", 1.0), ("panic_load", 0.0)]).await;
        if let Some(activator) = &activator {
            activator.shows("ready_pods", &[], 1).await;
        }
        (daemon, door, activator)
    }

    /// Drops `turn` once the clients have stopped. The rest is a wait for the pods to go.
    pub async fn run<T>(self, turn: T) -> BurstRecord {
        let (daemon, door, activator) = self.start().await;

        let began = Instant::now();
        let look = async || {
            let page = daemon.page().await;
            let gauge = |name| page.of(Self::REVISION, name).unwrap();
            Moment {
                at: began.elapsed(),
                ready_pods: gauge("ready_pods") as u32,
                proxy_mode: gauge("proxy_mode") == 1.0,
            }
        };
        let mut moments = vec![look().await];
        let send = async {
            let clients = door.clients(self.clients, self.work);
            tokio::time::sleep(self.lasts).await;
            let exchanges = clients.stop().await;
            drop(turn);
            exchanges
        };
        let watch = async {
            while moments.last().is_some_and(|it| it.at < self.lasts || it.ready_pods > 1) {
                assert!(began.elapsed() < self.lasts + 2 * crate::support::DEADLINE, "the pods never went");
                tokio::time::sleep(POLL).await;
                moments.push(look().await);
            }
        };
        let (exchanges, ()) = tokio::join!(send, watch);
        let requests = exchanges.into_iter().map(|it| BurstRequest {
            start: it.start - began,
            wait: if it.is_served() { it.took.saturating_sub(self.work) } else { it.took },
            status: it.status,
            reason: it.reason,
        });
        let mut overflowed = 0;
        if let Some(activator) = activator {
            let page = activator.process.page().await;
            overflowed = page
                .value("burstscale_activator_requests_total", &[("result", "forwarded")])
                .unwrap() as usize;
        }
        BurstRecord {
            burst: self,
            requests: requests.collect(),
            moments,
            last_page: daemon.page().await,
            overflowed,
        }
    }
}

impl BurstRecord {
    pub fn served(&self) -> impl Iterator<Item = &BurstRequest> {
        self.requests.iter().filter(|it| it.status == Some(200))
    }

    pub fn dropped(&self) -> impl Iterator<Item = &BurstRequest> {
        self.requests.iter().filter(|it| it.status != Some(200))
    }

    pub fn peak_pods(&self) -> u32 {
        self.moments.iter().map(|it| it.ready_pods).max().unwrap()
    }

    pub fn longest_wait(&self) -> Duration {
        self.served().map(|it| it.wait).max().unwrap()
    }
}
