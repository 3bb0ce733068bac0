//! Twin Deployments under the same demand: the HPA scales one, and its imported settings the other.
//!
//! With `HPA_BENCHMARK=1`, the periods are the defaults of Kubernetes, of metrics-server and of the daemon. The test then takes
//! ten minutes, and prints how soon each side had its new count.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::node::{Demand, Node};
use super::{cluster, deployment, hpa};
use crate::kubernetes::{config, leads};
use crate::support::{Cluster, DEADLINE, Outcome, POLL, Scratch, burstscale};

const SIDES: [&str; 2] = ["hpa", "ours"];

/// A step of the demand, in cores, with the counts that it calls for before and after.
#[derive(Clone, Copy)]
struct Scenario {
    name: &'static str,
    cores: [f64; 2],
    pods: [u32; 2],
    noise: f64,
    is_stabilized: bool,
}

impl Scenario {
    /// Whether the HPA, which goes by whole percents, leaves this count alone before or after the step.
    fn tolerates(self, stage: usize, pods: u32) -> bool {
        (45.0..=55.0).contains(&(100.0 * self.cores[stage] / f64::from(pods)).floor())
    }
}

const RISE: Scenario =
    Scenario { name: "rise", cores: [0.95, 3.9], pods: [2, 8], noise: 0.0, is_stabilized: true };
const SMALL_RISE: Scenario = Scenario { name: "small-rise", cores: [0.95, 1.4], pods: [2, 3], ..RISE };
const FALL: Scenario = Scenario { name: "fall", cores: [3.9, 1.4], pods: [8, 3], ..RISE };
const PROMPT_FALL: Scenario = Scenario { name: "prompt-fall", is_stabilized: false, ..FALL };
const NOISE: Scenario = Scenario { name: "noise", cores: [2.5, 2.5], pods: [5, 5], noise: 0.08, ..RISE };

/// In seconds.
struct Periods {
    sync: u64,
    /// `None` leaves the HPA's default.
    stabilization: Option<u64>,
    stable_window: u64,
    resolutions: &'static [u64],
    /// How many twins each rise has, with their samples spread evenly over the resolution.
    rises: u32,
    /// How long the counts must stay, before the step and after they have settled.
    rest: u64,
}

const SHORT: Periods =
    Periods { sync: 2, stabilization: Some(8), stable_window: 6, resolutions: &[3], rises: 1, rest: 7 };
const DEFAULT: Periods =
    Periods { sync: 15, stabilization: None, stable_window: 60, resolutions: &[15, 60], rises: 5, rest: 45 };

struct Twins {
    name: String,
    scenario: Scenario,
    demand: Demand,
}

impl Twins {
    fn all(periods: &Periods) -> Vec<Self> {
        let mut all = Vec::new();
        for scenario in [RISE, SMALL_RISE, FALL, PROMPT_FALL, NOISE] {
            let trials = if scenario.pods[1] > scenario.pods[0] { periods.rises } else { 1 };
            for (&seconds, trial) in
                periods.resolutions.iter().flat_map(|it| (0..trials).map(move |n| (it, n)))
            {
                let (resolution, phase) =
                    (Duration::from_secs(seconds), f64::from(trial) / f64::from(trials));
                let demand = Demand { cores: scenario.cores[0], noise: scenario.noise, resolution, phase };
                all.push(Self { name: format!("{}-{seconds}s-{trial}", scenario.name), scenario, demand });
            }
        }
        all
    }

    fn names(&self) -> [String; 2] {
        SIDES.map(|side| format!("{}-{side}", self.name))
    }

    async fn create(&self, cluster: &Cluster, periods: &Periods) {
        let [its, ours] = self.names().map(|name| {
            let mut hpa = hpa(&name);
            let stabilization = if self.scenario.is_stabilized { periods.stabilization } else { Some(0) };
            // Any `behavior` also slows a rise, to a step in 15 s.
            if let Some(seconds) = stabilization.filter(|_| self.scenario.pods[1] < self.scenario.pods[0]) {
                hpa["spec"]["behavior"] = json!({"scaleDown": {"stabilizationWindowSeconds": seconds}});
            }
            [deployment(&name, self.scenario.pods[0]), hpa]
        });
        let files = Scratch::new();
        let manifest = files.write("app.yaml", format!("{}\n---\n{}\n", ours[0], ours[1]));
        let mut imported: Value =
            serde_saphyr::from_str(Outcome::of(burstscale(&["import"]).arg(manifest)).text()).unwrap();
        imported["metadata"]["labels"]["burstscale/action"] = "scale".into();
        for object in its.iter().chain([&imported]) {
            cluster.apply(object).await;
        }
    }

    fn set_demand(&self, node: &Node, cores: f64) {
        self.names().iter().for_each(|name| node.set_demand(name, Demand { cores, ..self.demand }));
    }
}

/// Waits until every Deployment has kept a count within the tolerance for `rest`.
async fn settle(node: &Node<'_>, all: &[Twins], stage: usize, rest: Duration, patience: Duration) {
    let start = Instant::now();
    let is_settled = |twins: &Twins, name: &str| {
        let last = node.replicas(name).pop();
        last.is_some_and(|(at, pods)| {
            twins.scenario.tolerates(stage, pods) && at.max(start).elapsed() >= rest
        })
    };
    while !all.iter().all(|twins| twins.names().iter().all(|name| is_settled(twins, name))) {
        assert!(start.elapsed() < patience, "not settled: {:#?}", histories(node, all));
        tokio::time::sleep(POLL).await;
    }
}

fn histories(node: &Node, all: &[Twins]) -> Vec<String> {
    all.iter().flat_map(Twins::names).map(|name| format!("{name} {:?}", node.counts(&name))).collect()
}

/// Prints the seconds from the step until each side was first within the tolerance, by scenario and resolution.
fn report(node: &Node, all: &[Twins], step: Instant) {
    let mut rows = BTreeMap::<_, Vec<f64>>::new();
    for twins in all {
        let [from, to] = twins.scenario.pods;
        for (side, name) in SIDES.into_iter().zip(twins.names()).filter(|_| from != to) {
            let has_arrived = |pods| twins.scenario.tolerates(1, pods);
            let (at, _) =
                node.replicas(&name).into_iter().find(|&(at, pods)| at > step && has_arrived(pods)).unwrap();
            let row = (twins.scenario.name, twins.demand.resolution, side);
            rows.entry(row).or_default().push((at - step).as_secs_f64());
        }
    }
    for ((scenario, resolution, side), seconds) in rows {
        let mean = seconds.iter().sum::<f64>() / seconds.len() as f64;
        println!("{scenario}, sampled every {resolution:?}, {side}: {mean:.0} s, the mean of {seconds:.0?}");
    }
    println!("{:#?}", histories(node, all));
}

#[tokio::test]
#[ignore = "needs etcd and Kubernetes"]
async fn imported_settings_settle_on_the_hpas_counts_after_a_rise_and_a_fall_and_in_noise() {
    let periods = if std::env::var_os("HPA_BENCHMARK").is_some() { DEFAULT } else { SHORT };
    let cluster = cluster(periods.sync).await;
    let (node, all) = (Node::start(&cluster).await, Twins::all(&periods));
    node.run(async {
        for twins in &all {
            twins.set_demand(&node, twins.scenario.cores[0]);
            twins.create(&cluster, &periods).await;
        }
        let mut config = config(json!({"deployments": true}));
        config["autoscaler"]["stable-window"] = format!("{}s", periods.stable_window).into();
        let daemon = cluster.daemon(&config).await;
        leads(&daemon).await;
        let rest = Duration::from_secs(periods.rest);
        let patience = DEADLINE + Duration::from_secs(periods.stabilization.unwrap_or(300)) + rest * 3;
        // A pod's first sample takes up to two periods.
        let first_samples = Duration::from_secs(2 * periods.resolutions.iter().max().unwrap());
        settle(&node, &all, 0, rest.max(first_samples), patience).await;

        let step = Instant::now();
        all.iter().for_each(|twins| twins.set_demand(&node, twins.scenario.cores[1]));
        settle(&node, &all, 1, rest, patience).await;
        report(&node, &all, step);
        for twins in all.iter().filter(|twins| twins.scenario.noise > 0.0) {
            assert_eq!(twins.names().map(|name| node.counts(&name)), [[5], [5]]);
        }
    })
    .await;
}
