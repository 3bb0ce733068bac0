//! Closes the loop: pods turn ready at once, share their Deployment's demand, and are sampled as by metrics-server.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde_json::json;

use crate::support::{Cluster, MetricsApi, path_of, poll};

const TICK: Duration = Duration::from_millis(100);

/// The CPU that a Deployment's pods use together, and how it is sampled.
#[derive(Clone, Copy)]
pub struct Demand {
    pub cores: f64,
    /// Each sample is off by up to this share.
    pub noise: f64,
    /// A sample is the mean over this time, and a pod has none until it has run for that long.
    pub resolution: Duration,
    /// Where in that period the samples are taken, from 0 to 1.
    pub phase: f64,
}

#[derive(Default)]
struct App {
    demand: Option<Demand>,
    /// Each ready pod's core-seconds, unless it has started since the last sample.
    pods: HashMap<String, Option<f64>>,
    samples: u64,
    replicas: Vec<(Instant, u32)>,
}

pub struct Node<'a> {
    cluster: &'a Cluster,
    metrics: MetricsApi,
    apps: RefCell<HashMap<String, App>>,
}

impl<'a> Node<'a> {
    pub async fn start(cluster: &'a Cluster) -> Self {
        Self { cluster, metrics: MetricsApi::start(cluster).await, apps: RefCell::default() }
    }

    fn app<T>(&self, name: &str, change: impl FnOnce(&mut App) -> T) -> T {
        change(self.apps.borrow_mut().entry(name.to_owned()).or_default())
    }

    pub fn set_demand(&self, name: &str, demand: Demand) {
        self.app(name, |app| app.demand = Some(demand));
    }

    /// Every count that the Deployment has had, with the time when a watch told of it.
    pub fn replicas(&self, name: &str) -> Vec<(Instant, u32)> {
        self.app(name, |app| app.replicas.clone())
    }

    pub fn counts(&self, name: &str) -> Vec<u32> {
        self.replicas(name).into_iter().map(|(_, count)| count).collect()
    }

    pub async fn reaches(&self, name: &str, replicas: u32) {
        let reached = poll(async || (self.counts(name).last() == Some(&replicas)).then_some(())).await;
        assert!(reached.is_some(), "{name} never had {replicas} replicas: {:?}", self.counts(name));
    }

    /// Runs the node until `test` has ended.
    pub async fn run(&self, test: impl Future<Output = ()>) {
        tokio::select! {
            () = test => {}
            () = self.follow_pods() => panic!("the watch of pods has ended"),
            () = self.follow_replicas() => panic!("the watch of Deployments has ended"),
            () = self.use_cpu() => {}
        }
    }

    /// Each change of an object, with whether it still exists.
    async fn watch<K>(&self) -> impl Stream<Item = (K, bool)>
    where
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
        K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
    {
        let api = Api::<K>::namespaced(self.cluster.kube_client().await, "shop");
        let listed = api.list(&ListParams::default()).await.unwrap();
        let start = (api, listed.metadata.resource_version.unwrap(), None);
        // The client refuses to ask for a watch of more than five minutes, so each goes on where the last has ended.
        let changes = stream::unfold(start, async |(api, mut version, mut events)| {
            loop {
                let open = match &mut events {
                    Some(open) => open,
                    None => {
                        events.insert(Box::pin(api.watch(&WatchParams::default(), &version).await.unwrap()))
                    }
                };
                let (object, exists) = match open.next().await.transpose().unwrap() {
                    Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, true),
                    Some(WatchEvent::Deleted(object)) => (object, false),
                    Some(WatchEvent::Bookmark(bookmark)) => {
                        version = bookmark.metadata.resource_version;
                        continue;
                    }
                    Some(WatchEvent::Error(error)) => panic!("{error:?}"),
                    None => {
                        events = None;
                        continue;
                    }
                };
                version = object.resource_version()?;
                return Some(((object, exists), (api, version, events)));
            }
        });
        stream::iter(listed.items).map(|object| (object, true)).chain(changes)
    }

    async fn follow_pods(&self) {
        let follow = async |(pod, exists): (Pod, bool)| {
            let (name, app) = (pod.name_any(), pod.labels()["app"].clone());
            if !exists {
                self.app(&app, |app| app.pods.remove(&name));
            } else if pod.status.is_some_and(|status| status.pod_ip.is_some()) {
                self.app(&app, |app| _ = app.pods.entry(name).or_default());
            } else {
                // Both sides treat the samples of a pod that has just started apart.
                let now = format!("{:.0}", jiff::Timestamp::now());
                let status = json!({
                    "phase": "Running", "podIP": "127.0.0.1", "startTime": now,
                    "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
                });
                self.cluster.set_status(&path_of("v1", "Pod", "shop", &name), status).await;
            }
        };
        self.watch().await.for_each(follow).await;
    }

    async fn follow_replicas(&self) {
        let follow = async |(deployment, _): (Deployment, bool)| {
            let name = deployment.name_any();
            let replicas = deployment.spec.unwrap().replicas.unwrap().try_into().unwrap();
            if self.counts(&name).last() != Some(&replicas) {
                self.app(&name, |app| app.replicas.push((Instant::now(), replicas)));
            }
        };
        self.watch().await.for_each(follow).await;
    }

    /// Goes by whole ticks, and makes up for late ones, so that a busy machine distorts no sample.
    async fn use_cpu(&self) {
        let mut ticks = tokio::time::interval(TICK);
        for tick in 0_u32.. {
            ticks.tick().await;
            for app in self.apps.borrow_mut().values_mut() {
                let Some(Demand { cores, noise, resolution, phase }) = app.demand else { continue };
                let share = cores / app.pods.len() as f64 * TICK.as_secs_f64();
                app.pods.values_mut().flatten().for_each(|used| *used += share);
                let period = resolution.div_duration_f64(TICK).round() as u32;
                if tick % period != (phase * f64::from(period)) as u32 {
                    continue;
                }
                // Twins get the same noise.
                app.samples += 1;
                let factor = 1.0 + noise * (fastrand::Rng::with_seed(app.samples).f64() * 2.0 - 1.0);
                for (pod, used) in &mut app.pods {
                    let Some(used) = used.replace(0.0) else { continue };
                    let cpu = format!("{:.0}m", used / resolution.as_secs_f64() * factor * 1000.0);
                    self.metrics.set(pod, resolution.as_secs() as u32, json!({"app": {"cpu": cpu}}));
                }
            }
        }
    }
}
