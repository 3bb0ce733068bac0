//! Revisions from a cluster: Knative's, and labelled workloads.
//!
//! Watches keep a cache of the cluster, the reconciler makes the registry follow it, and the
//! writer applies decisions.

mod backoff;
mod cache;
mod departed;
mod documents;
#[cfg(test)]
mod fault_simulation;
mod fence;
mod found;
pub mod import;
pub mod inject;
pub mod knative;
mod last_valid;
mod lease;
mod objects;
mod reconciler;
mod scope;
mod store;
mod usage;
mod watch;
mod workloads;
mod writer;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;
use tracing::info;

use crate::autoscaler::settings::AutoscalerConfig;
use crate::config::{ACTION_LABEL, KubernetesConfig};
use crate::revision::clock::Clock;
use crate::revision::state::Store;
use crate::revision::{Action, DiscoveryHealth, Registry, Shard};
use crate::{net, scrape};
use cache::{Cache, Objects, Resource};
use knative::activators::Activators;
use knative::buckets::Buckets;
use knative::revisions::Knative;
use lease::Leadership;
use objects::{
    BUILT_IN_MANAGERS, Backend, MANAGER, MANAGER_LABEL, Pod, REVISION_LABEL, SelectablePod, TEMPLATE_LABEL,
};
use reconciler::Reconciler;
use watch::{StoreAccessor, WatchSet};
use workloads::{installs, resources};
use writer::Writer;

pub use objects::Selector as LabelSelector;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Kubernetes {
    config: KubernetesConfig,
    writer: Arc<Writer>,
    reconciler: Reconciler,
    activators: Activators,
    /// The addresses of our own connected activators. `backends` passes them on to the writer, with their pods.
    connected: Receiver<Vec<SocketAddr>>,
    backends: Sender<Vec<Backend>>,
    /// Present where we stand in for Knative's autoscaler.
    buckets: Option<Arc<Buckets>>,
    watches: WatchSet,
}

impl Kubernetes {
    /// Finds credentials as kubectl does, or in the pod. The API server need not be up.
    pub async fn start(
        config: KubernetesConfig,
        shard: Shard,
        registry: Arc<Registry>,
        scrapes: Arc<scrape::Client>,
        clock: Clock,
        activators: Option<Receiver<Vec<SocketAddr>>>,
    ) -> Result<Self> {
        let mut access = kube::Config::infer().await.context("kubernetes: found no credentials")?;
        // The client's own retries would outlast a leader's term, and every caller has its own.
        access.default_retry = false;
        access.connect_timeout = Some(HEARTBEAT_INTERVAL);
        access.headers.push(objects::user_agent());
        let client = kube::Client::try_from(access).context("kubernetes: cannot use the credentials")?;

        registry.set_health(DiscoveryHealth { incomplete: true, ..DiscoveryHealth::default() });
        let connected = activators.unwrap_or_else(|| Sender::default().subscribe());
        let backends = Sender::default();
        let leadership = Leadership::new(client.clone(), &config, shard);
        let buckets = config
            .stand_in
            .as_ref()
            .map(|it| Buckets::new(client.clone(), &config, it))
            .transpose()?
            .map(Arc::new);
        let action = if buckets.is_some() { Action::Scale } else { Action::Observe };
        let writer = Arc::new(Writer {
            knative_fence: buckets.as_ref().map(|buckets| buckets.fence.clone()),
            client,
            leadership,
            queue: Default::default(),
            events: Default::default(),
            cache: Arc::new(Cache::new()),
            scrapes,
            clock,
            activators: backends.subscribe(),
            activator_ports: registry.activator_ports.clone(),
        });
        let cache = writer.cache.clone();
        let lookup = move |ip| writer::routing::reserved_ports(&cache.objects(), ip);
        registry.activator_ports.reserved.get_or_init(|| Box::new(lookup));
        let own = store::Key { name: config.lease_name.as_str().into(), ..writer.leadership.lease.clone() };
        writer.cache.objects().installs.own = Some(own);
        let knative = config.knative.then(|| Knative::new(&config.knative_namespace, action));
        let mut kubernetes = Self {
            reconciler: Reconciler::new(registry.clone(), shard, knative, buckets.clone(), writer.clone()),
            activators: Activators::new(registry, clock),
            connected,
            backends,
            buckets,
            watches: WatchSet {
                client: writer.client.clone(),
                cache: writer.cache.clone(),
                namespaces: config.namespaces.clone(),
                tasks: JoinSet::new(),
            },
            config,
            writer,
        };
        kubernetes.start_watches();

        Ok(kubernetes)
    }

    /// `None` unless we stand in for Knative's autoscaler.
    pub fn in_charge(&self) -> Option<knative::buckets::StatSocketLink> {
        self.buckets.as_deref().map(Buckets::stat_socket_link)
    }

    /// Where the revisions that we scale keep what they have learned.
    pub fn state_store(&self) -> impl Store + use<> {
        writer::state::StateLeases::new(self.writer.clone(), self.config.lease_name.clone())
    }

    fn start_watches(&mut self) {
        let KubernetesConfig { knative, deployments, selector, .. } = self.config.clone();
        self.watches.tasks.spawn(heartbeat(self.writer.client.clone(), self.writer.cache.clone()));
        self.watches.tasks.spawn(usage::follow(self.writer.clone()));
        let labels = selector.iter().fold(ACTION_LABEL.to_owned(), |ours, more| format!("{ours},{more}"));
        if self.config.workloads.is_empty() {
            let pods = match (knative, deployments) {
                (true, false) => Some(REVISION_LABEL),
                (false, _) => Some(TEMPLATE_LABEL),
                (true, true) => None,
            };
            self.watches.in_each_namespace(pods.map(str::to_owned), |it| &mut it.pods);
        } else {
            self.watch_listed_workloads(&labels);
        }
        if deployments {
            self.watches.in_each_namespace(Some(labels), |it| &mut it.deployments);
        }
        if knative {
            knative::watches::observe(&mut self.watches, &self.config);
        }
        if let Some(buckets) = self.buckets.clone() {
            Writer::register_series();
            knative::watches::stand_in(&mut self.watches, &self.config);
            let (cache, clock) = (self.writer.cache.clone(), self.writer.clock);
            self.watches.tasks.spawn(async move { buckets.campaign(&cache, clock).await });
        }
    }

    /// Watches the resources of `kubernetes.workloads`, and all pods, as a selector may use any label.
    fn watch_listed_workloads(&mut self, labels: &str) {
        let (client, cache) = (self.writer.client.clone(), self.writer.cache.clone());
        for scope in self.watches.scopes(None) {
            cache.objects().pods.expect_list(scope.namespace.as_deref());
            let (client, pods) = (client.clone(), watch::resource::<Pod>());
            let store_of: StoreAccessor<Pod> = |it| &mut it.pods;
            self.watches.tasks.spawn(watch::follow_as::<SelectablePod, _>(
                client,
                pods,
                scope,
                cache.clone(),
                store_of,
            ));
        }
        for (index, name) in self.config.workloads.iter().cloned().enumerate() {
            let (mut resource, scopes) =
                (Resource::new(name.clone()), self.watches.scopes(Some(labels.to_owned())));
            scopes.iter().for_each(|scope| resource.objects.expect_list(scope.namespace.as_deref()));
            cache.objects().resources.push(resource);
            let (client, cache) = (client.clone(), cache.clone());
            self.watches.tasks.spawn(resources::ResourceWatcher { client, cache, index, name, scopes }.run());
        }
    }

    /// Until a workload asks to be scaled or routed, the daemon writes nothing, not even a Lease,
    /// and needs no right to.
    fn start_scaling_if_asked(&mut self) {
        let (starts_comparing, starts_scaling, starts_routing) = {
            let objects = self.writer.cache.objects();
            let starts_routing = !objects.services.is_watched() && objects.index.asks_for_routing;
            let starts_scaling = !objects.is_scaling && (starts_routing || objects.index.asks_for_scaling);
            let starts_comparing = !objects.hpas.is_watched() && objects.workloads.all().next().is_some();
            (starts_comparing, starts_scaling, starts_routing)
        };
        if starts_comparing {
            self.watches.in_each_namespace(None, |it| &mut it.hpas);
        }
        if starts_routing {
            self.watches.in_each_namespace(None, |it| &mut it.services);
            self.watches
                .in_each_namespace(Some(format!("{MANAGER_LABEL}={MANAGER}")), |it| &mut it.endpoint_slices);
            let built_in = format!("{MANAGER_LABEL} in ({BUILT_IN_MANAGERS})");
            self.watches.in_each_namespace(Some(built_in), |it| &mut it.built_in_slices);
            self.watches.tasks.spawn(writer::orphans::sweep(self.writer.clone()));
        }
        if starts_scaling {
            Writer::register_series();
            self.writer.cache.change(|objects| objects.is_scaling = true);
            self.watches.tasks.spawn(installs::follow(self.writer.client.clone(), self.writer.cache.clone()));
            let writer = self.writer.clone();
            self.watches.tasks.spawn(async move { writer.leadership.campaign(writer.clock).await });
        }
    }

    /// `file` has the config file's cluster keys, and changes at each reload. Poll this in the task
    /// that applies reloads, so that the two never change the registry at once.
    pub async fn run(&mut self, mut file: Receiver<Arc<AutoscalerConfig>>) -> Infallible {
        let (cache, mut watched) = (self.writer.cache.clone(), self.writer.leadership.watched.subscribe());
        loop {
            tokio::select! {
                Ok(()) = watched.changed() => {
                    let shares = watched.borrow().0.clone();
                    self.reconciler.watch(shares, &cache.objects());
                }
                () = cache.changed() => {}
                Ok(()) = self.connected.changed() => {}
                Ok(()) = file.changed() => self.reconciler.mark_all(&cache.objects()),
            }
            let mut objects = cache.objects();
            self.follow_own_activators(&mut objects);
            self.activators.follow(&mut objects.activators);
            self.reconciler.reconcile(&mut objects, &file.borrow());
            if let Some(buckets) = &self.buckets {
                buckets.prompt(&mut objects);
            }
            drop(objects);
            self.start_scaling_if_asked();
        }
    }

    /// Matches our activators with their pods. This must run before the reconciler takes the pods that were touched.
    fn follow_own_activators(&self, objects: &mut Objects) {
        let connected = self.connected.borrow().clone();
        objects.has_activators = !connected.is_empty();
        let is_ones = |ip| connected.iter().any(|it| Some(it.ip()) == ip);
        let are_the_same = self.backends.borrow().iter().map(|it| &it.address).eq(&connected);
        if are_the_same && !objects.pods.touched().any(|pod| is_ones(pod.ip)) {
            return;
        }
        let backends = Vec::from_iter(connected.into_iter().map(|address| {
            let mut pods =
                objects.pods.all().filter(|(_, pod)| !pod.is_draining && pod.ip == Some(address.ip()));
            // Pods on the host's network share an address.
            let only = pods.next().filter(|_| pods.next().is_none());
            Backend { address, pod: only.map(|(key, pod)| pod.reference(key)) }
        }));
        self.backends.send_if_modified(|old| std::mem::replace(old, backends.clone()) != backends);
    }

    pub async fn stop(mut self) {
        self.watches.tasks.shutdown().await;
        let (buckets, leadership) = (&self.buckets, &self.writer.leadership);
        let was_leader = leadership.fence.end();
        if let Some(buckets) = buckets {
            buckets.fence.end();
        }
        // A successor that finds a Lease given up counts the budgets' pods at once.
        if self.reconciler.has_a_scale_up_in_doubt() {
            return info!("a budget's scale-up may still arrive, so the Lease is left to run out");
        }
        if let Some(buckets) = buckets {
            buckets.resign().await;
        }
        drop(self.reconciler);
        if was_leader {
            leadership.resign().await;
        }
    }
}

async fn heartbeat(client: kube::Client, cache: Arc<Cache>) {
    loop {
        let outage = match tokio::time::timeout(HEARTBEAT_INTERVAL, client.apiserver_version()).await {
            // A refusal is an answer too, and the watches name it better.
            Ok(Ok(_) | Err(kube::Error::Api(_))) => None,
            Ok(Err(error)) => {
                net::causes(&error).last().map(|cause| format!("the API server is away: {cause}"))
            }
            Err(_) => Some(format!("the API server gave no answer in {HEARTBEAT_INTERVAL:?}")),
        };
        let wait = if outage.is_some() { HEARTBEAT_INTERVAL / 5 } else { HEARTBEAT_INTERVAL };
        cache.change(|objects| objects.outage = outage);
        tokio::time::sleep(wait).await;
    }
}
