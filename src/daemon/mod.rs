//! Wiring: the registry, the workers that scrape and decide, discovery and the listeners.

mod changes;
mod credentials;
mod discovery;
mod listeners;
mod owner;
mod reload;
pub mod server;
pub mod signals;
mod systemd;
mod workers;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join, join_all};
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
use crate::local::{Door, LocalRevisions, Predecessor, Socket, SocketKey, Sockets, TakeOver};
use crate::net::open_files;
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
    stat_socket: Option<(StatSocket, Arc<Socket>)>,
    recording: Option<Writing>,
    keepers: Vec<Keeper>,
    _tasks: JoinSet<()>,
    workers: DropGuard,
}

impl Daemon {
    /// Takes the revisions out of `config`. If this fails, the daemon that it would `take_over` from goes on as it was.
    pub async fn start(
        config: &mut Config,
        credentials: Credentials,
        take_over: Option<TakeOver>,
    ) -> Result<Self> {
        let (open_files, clock) = (open_files::raise_limit(), Clock::anchored_now());
        let mut locals = LocalRevisions::new(clock);
        let predecessor = match take_over {
            Some(take_over) => Predecessor::find(take_over, config.listen, &locals).await?,
            None => None,
        };
        // Ports are bound first, so that a port which is taken starts no process and accepts no client.
        let ports = BoundPorts::to(config, &locals.sockets)?;
        let ingresses = bind_ingresses(config, &locals.sockets)?;
        // Knative forwards reports from the moment that a Lease is claimed.
        let stand_in = config.kubernetes.as_ref().and_then(|it| it.stand_in.as_ref());
        let for_stats = stand_in.map(|it| locals.sockets.bind(SocketKey::new(it.stat_listen, "stat-listen")));
        let for_stats = for_stats.transpose()?;

        let daemon_metrics = DaemonMetrics::install()?;
        DaemonMetrics::export_shard(config.shard);
        let stop = CancellationToken::new();
        let (workers, workers_guard) =
            (Workers::start(config.workers, &stop).context("workers")?, stop.drop_guard());
        let client = Arc::new(Client::new(open_files.saturating_sub(workers.open_files())));
        client.prometheus.store(config.prometheus.clone().into());
        client.pod_tls.store(credentials.pods.clone());
        client.tokens.store(credentials.scrape_tokens.clone());
        let hub = config.activators.is_some().then(|| Arc::new(ActivatorHub::new()));
        let (recorder, recording) = config.record.clone().map(Recorder::start).transpose()?.unzip();
        let budgets = Arc::new(Budgets::default());
        declare(&budgets, &config.cluster);
        let registry = start_registry(
            workers.clone(),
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
        let mut listed = StaticDiscovery::new(registry.clone(), config.shard);
        info!(revisions = config.revisions.len(), "loaded the config");
        // No revision may decide before all pods that were inherited are known.
        let paused = predecessor.is_some().then(|| workers.pause());
        apply(&registry, &mut listed, &mut locals, std::mem::take(&mut config.revisions))?;
        locals.keep_room(&budgets);
        drop((paused, ingresses));
        if let Some(predecessor) = predecessor {
            predecessor.replace(&mut locals).await?;
        }

        let directory = config.state_dir.clone().map(|path| Directory { path, shard: config.shard });
        let keepers = [
            directory.map(|store| Keeper::start(store, registry.clone(), clock)),
            kubernetes.as_ref().map(|cluster| Keeper::start(cluster.state_store(), registry.clone(), clock)),
        ];
        let mut tasks = JoinSet::new();
        tasks.spawn(daemon_metrics.clone().run_upkeep());
        let stat_socket = for_stats
            .zip(kubernetes.as_ref().and_then(Kubernetes::in_charge))
            .map(|(socket, in_charge)| {
                StatSocket::start(socket.listen()?, registry.clone(), clock, in_charge).map(|it| (it, socket))
            })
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
        let address = listeners.address();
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
            workers: workers_guard,
        })
    }

    /// Lets local requests end, unless a further signal comes. A successor can come through `door` meanwhile.
    pub async fn stop(self, door: Option<&Door>) -> Result<()> {
        let (impatient, drained) = (signals::stop()?, CancellationToken::new());
        let leave_the_cluster = async {
            if let Some(kubernetes) = self.kubernetes {
                kubernetes.stop().await;
            }
            if let Some((stat_socket, _socket)) = self.stat_socket {
                stat_socket.stop().await;
            }
        };
        let drain = async {
            let open_requests = self.locals.metrics.open_requests();
            if open_requests > 0 {
                info!(open_requests, "waiting for local requests to end; a further signal ends them now");
            }
            tokio::select! {
                () = self.locals.stop() => {}
                () = impatient => {}
            }
        };
        // Held requests need decisions, and operators the gauges, until the end or until a successor has these jobs.
        let retire = async {
            let is_taken_over = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(door.map(Door::taken_over)) => true,
                () = drained.cancelled() => false,
            };
            let stop_deciding = async {
                drop(self.workers);
                OptionFuture::from(self.recording.map(Writing::finish)).await;
            };
            tokio::join!(self.listeners.close(is_taken_over), stop_deciding);
        };
        tokio::join!(join(leave_the_cluster, drain).map(|_| drained.cancel()), retire);
        Ok(())
    }
}

fn bind_ingresses(config: &Config, sockets: &Sockets) -> Result<Vec<Arc<Socket>>> {
    let bind = |RevisionConfig { id, discovery, .. }: &RevisionConfig| {
        let Discovery::Local(local) = discovery else { return None };
        Some(sockets.bind(SocketKey::new(local.server.as_ref()?.listen, id)).with_context(|| id.to_string()))
    };
    config.revisions.iter().filter(|revision| config.shard.has(&revision.id)).filter_map(bind).collect()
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

/// Runs `config`, and whatever replaces it at `path`, until a signal to stop or until a successor takes over.
pub async fn run(
    path: &Path,
    version: FileVersion,
    mut config: Config,
    credentials: Credentials,
    take_over: TakeOver,
) -> Result<()> {
    let (stop, hangup, upgrades) = (signals::stop()?, signals::hangup()?, systemd::Upgrades::new()?);
    let mut daemon = Daemon::start(&mut config, credentials, Some(take_over)).await?;
    let door = Door::open(daemon.address, &daemon.locals, systemd::name_main_process);
    let upgrades = OptionFuture::from(upgrades.map(|upgrades| upgrades.follow(daemon.address)));
    let mut reloads =
        reload::Reloads::new(path, version, config.outline.clone(), hangup, daemon.reload_error.clone());

    // The cluster is still followed during the last saves, so that they hold up no wake.
    let stop = async {
        tokio::select! {
            () = stop => {}
            () = door.taken_over() => {}
        }
        door.give_way();
        join_all(daemon.keepers.drain(..).map(Keeper::finish)).await;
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
        Some(never) = upgrades => match never {},
        never = follow_the_file => match never {},
        never = follow_the_cluster => match never {},
    }
    daemon.stop(Some(&door)).await
}
