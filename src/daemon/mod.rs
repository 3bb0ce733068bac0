//! Wiring: the registry, the workers that scrape and decide, discovery and the listeners.

mod changes;
mod credentials;
mod discovery;
mod listeners;
mod owner;
mod reload;
pub mod server;
pub mod signals;
mod workers;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

pub use credentials::Credentials;
pub use reload::FileVersion;

use crate::autoscaler::settings::AutoscalerConfig;
use crate::config::{Config, Discovery, RevisionConfig};
use crate::kubernetes::Kubernetes;
use crate::kubernetes::knative::stat_socket::StatSocket;
use crate::local::LocalRevisions;
use crate::net::{self, open_files};
use crate::recording::recorder::{Recorder, Writing};
use crate::revision::clock::Clock;
use crate::revision::state::{Directory, Keeper};
use crate::revision::{Budgets, Claimant, Registry};
use crate::scrape::Client;
use discovery::StaticDiscovery;
use listeners::{BoundPorts, Listeners};
use server::activators::ActivatorHub;
use server::{DaemonMetrics, RenderLimit, ServerState};
use workers::Workers;

pub struct Daemon {
    pub registry: Arc<Registry>,
    /// Where the gauges are served.
    pub address: SocketAddr,
    pub locals: LocalRevisions,
    client: Arc<Client>,
    budgets: Arc<Budgets>,
    reload_error: Arc<ArcSwapOption<String>>,
    listed: StaticDiscovery,
    listeners: Listeners,
    kubernetes: Option<Kubernetes>,
    stat_socket: Option<StatSocket>,
    recording: Option<Writing>,
    keepers: Vec<Keeper>,
    _tasks: JoinSet<()>,
    _workers: DropGuard,
}

impl Daemon {
    /// Takes the revisions out of `config`.
    pub async fn start(config: &mut Config, credentials: Credentials) -> Result<Self> {
        // Ports are bound first, so that a port which is taken starts no process.
        let ports = BoundPorts::to(config)?;
        // Knative forwards reports from the moment that a Lease is claimed.
        let stand_in = config.kubernetes.as_ref().and_then(|it| it.stand_in.as_ref());
        let for_stats = stand_in.map(|it| net::bind(it.stat_listen)).transpose()?;

        let daemon_metrics = DaemonMetrics::install()?;
        DaemonMetrics::export_shard(config.shard);
        let (open_files, stop) = (open_files::raise_limit(), CancellationToken::new());
        let (workers, _workers) =
            (Workers::start(config.workers, &stop).context("workers")?, stop.drop_guard());
        let clock = Clock::anchored_now();
        let client = Arc::new(Client::new(open_files.saturating_sub(workers.open_files())));
        client.prometheus.store(config.prometheus.clone().into());
        client.pod_tls.store(credentials.pods.clone());
        client.tokens.store(credentials.scrape_tokens.clone());
        let hub = config.activators.is_some().then(|| Arc::new(ActivatorHub::new()));
        let (recorder, recording) = config.record.clone().map(Recorder::start).transpose()?.unzip();
        let budgets = Arc::new(Budgets::default());
        declare(&budgets, &config.cluster);
        let registry = start_registry(
            workers,
            clock,
            client.clone(),
            hub.clone(),
            recorder.map(Arc::new),
            budgets.clone(),
        );
        let mut kubernetes = None;
        if let Some(section) = config.kubernetes.clone() {
            let activators = hub.as_ref().map(|hub| hub.addresses.subscribe());
            kubernetes = Some(
                Kubernetes::start(section, config.shard, registry.clone(), client.clone(), clock, activators)
                    .await?,
            );
        }
        let (mut listed, mut locals) =
            (StaticDiscovery::new(registry.clone(), config.shard), LocalRevisions::new(clock));
        info!(revisions = config.revisions.len(), "loaded the config");
        apply(&registry, &mut listed, &mut locals, std::mem::take(&mut config.revisions))?;

        let directory = config.state_dir.clone().map(|path| Directory { path, shard: config.shard });
        let keepers = [
            directory.map(|store| Keeper::start(store, registry.clone(), clock)),
            kubernetes.as_ref().map(|cluster| Keeper::start(cluster.state_store(), registry.clone(), clock)),
        ];
        let mut tasks = JoinSet::new();
        tasks.spawn(daemon_metrics.clone().run_upkeep());
        let stat_socket = for_stats
            .zip(kubernetes.as_ref().and_then(Kubernetes::in_charge))
            .map(|(listener, in_charge)| StatSocket::start(listener, registry.clone(), clock, in_charge))
            .transpose()?;
        let reload_error = Arc::<ArcSwapOption<String>>::default();
        let shared = ServerState {
            registry: registry.clone(),
            clock,
            daemon_metrics,
            metrics: locals.metrics.clone(),
            budgets: budgets.clone(),
            render_limit: RenderLimit::new(),
            reload_error: reload_error.clone(),
            tokens: None,
            activators_tls: None,
        };
        let listeners = Listeners::start(ports, shared, hub, config, &credentials)?;
        let address = listeners.address()?;
        info!(%address, "listening");
        Ok(Self {
            registry,
            address,
            locals,
            client,
            budgets,
            reload_error,
            listed,
            listeners,
            kubernetes,
            stat_socket,
            recording,
            keepers: keepers.into_iter().flatten().collect(),
            _tasks: tasks,
            _workers,
        })
    }

    /// Lets local requests end, unless a second signal comes.
    pub async fn stop(self) -> Result<()> {
        let impatient = signals::stop()?;
        if let Some(kubernetes) = self.kubernetes {
            kubernetes.stop().await;
        }
        if let Some(stat_socket) = self.stat_socket {
            stat_socket.stop().await;
        }
        let open_requests = self.locals.metrics.open_requests();
        if open_requests > 0 {
            info!(open_requests, "waiting for local requests to end; a second signal ends them now");
        }
        tokio::select! {
            () = self.locals.stop() => {}
            () = impatient => {}
        }
        if let Some(recording) = self.recording {
            recording.finish().await;
        }
        Ok(())
    }
}

/// Each revision that is added gets its task, on the worker that owns it.
fn start_registry(
    workers: Workers,
    clock: Clock,
    client: Arc<Client>,
    hub: Option<Arc<ActivatorHub>>,
    recorder: Option<Arc<Recorder>>,
    budgets: Arc<Budgets>,
) -> Arc<Registry> {
    Arc::new_cyclic(|registry: &Weak<Registry>| {
        let registry = registry.clone();
        Registry::new(move |revision| {
            let claimant = Claimant::new(budgets.clone(), registry.clone(), &revision);
            let (worker, registry) = (workers.owner_of(&revision.id), registry.clone());
            let (owned, client, recorder) = (revision.clone(), client.clone(), recorder.clone());
            // Called where it is awaited: a future that is moved into another takes its room there twice.
            let activators = hub.clone();
            let own = move || owner::run(owned, client, clock, recorder, claimant, activators);
            AbortOnDropHandle::new(match hub.clone() {
                Some(hub) => worker.spawn(async move {
                    tokio::join!(own(), hub.follow(&revision, &registry));
                }),
                None => worker.spawn(own()),
            })
        })
    })
}

fn declare(budgets: &Budgets, cluster: &AutoscalerConfig) {
    cluster.declared.iter().for_each(|declared| budgets.declare(&declared.budgets));
}

fn apply(
    registry: &Registry,
    listed: &mut StaticDiscovery,
    locals: &mut LocalRevisions,
    revisions: Vec<RevisionConfig>,
) -> Result<()> {
    let command = |revision: &RevisionConfig| match &revision.discovery {
        Discovery::Local(config) => Some((revision.id.clone(), (**config).clone())),
        _ => None,
    };
    let has_no_pods = |revision: &&RevisionConfig| {
        matches!(&revision.discovery, Discovery::Endpoints(all, _) if all.is_empty())
            && !revision.spec.settings.has_query()
    };
    if let Some(first) = revisions.iter().find(has_no_pods) {
        let count = revisions.iter().filter(has_no_pods).count();
        warn!(count, first = %first.id, "a revision with no endpoints, dns or command has no pods, and reads as idle");
    }
    let commands: Vec<_> = revisions.iter().filter_map(command).collect();
    listed.apply(revisions);
    locals.apply(commands.into_iter().filter_map(|(id, config)| Some((registry.get(&id)?, config))).collect())
}

/// Runs `config`, and whatever replaces it at `path`, until a signal to stop.
pub async fn run(
    path: &Path,
    version: FileVersion,
    mut config: Config,
    credentials: Credentials,
) -> Result<()> {
    let (stop, hangup) = (signals::stop()?, signals::hangup()?);
    let mut daemon = Daemon::start(&mut config, credentials).await?;
    let mut reloads =
        reload::Reloads::new(path, version, config.outline.clone(), hangup, daemon.reload_error.clone());

    // The cluster is still followed during the last saves, so that they hold up no wake.
    let keepers = std::mem::take(&mut daemon.keepers);
    let stop = async {
        stop.await;
        join_all(keepers.into_iter().map(Keeper::finish)).await;
    };
    let (reloaded, cluster_keys) = tokio::sync::watch::channel(config.cluster.clone());
    let follow_the_file = reloads.follow(|next, credentials| {
        let in_force =
            daemon.listeners.follow(&next, credentials).and(reload::check_takes_no_restart(&config, &next));
        daemon.client.prometheus.store(next.prometheus.into());
        daemon.client.pod_tls.store(credentials.pods.clone());
        daemon.client.tokens.store(credentials.scrape_tokens.clone());
        declare(&daemon.budgets, &next.cluster);
        if let Err(error) = apply(&daemon.registry, &mut daemon.listed, &mut daemon.locals, next.revisions) {
            error!(error = format!("{error:#}"), "cannot open a local ingress; trying until it works");
        }
        reloaded.send_replace(next.cluster);
        in_force
    });
    let follow_the_cluster = async {
        match &mut daemon.kubernetes {
            Some(kubernetes) => kubernetes.run(cluster_keys).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = stop => {}
        never = follow_the_file => match never {},
        never = follow_the_cluster => match never {},
    }
    daemon.stop().await
}
