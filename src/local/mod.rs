//! Revisions that run on this machine: child processes behind sidecars, and a local ingress.

mod failed_starts;
mod handover;
mod idle_websockets;
mod listener;
mod liveness;
mod orphans;
mod output;
mod plan;
mod pod;
mod port;
mod process;
mod roster;
mod socket;
mod supervisor;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use dashmap::DashMap;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

pub use handover::{Door, Predecessor, TakeOver};
pub use socket::{Socket, SocketKey, Sockets};

use crate::config::{LocalConfig, ServerConfig};
use crate::net::own_thread::OwnThread;
use crate::net::tls::Acceptor;
use crate::prometheus::encoder::{Labels, TextEncoder};
use crate::proxy::sidecar::Probe;
use crate::proxy::{Ingresses, LocalIngress, RequestMetrics, Role, Timeouts};
use crate::revision::clock::Clock;
use crate::revision::{Budgets, Revision, RevisionId};
use listener::{Backends, Listener};
use pod::{Server, Template};
use roster::{Member, Roster};
use supervisor::Supervisor;

/// What became of each local revision's requests.
#[derive(Default)]
pub struct LocalMetrics(DashMap<RevisionId, RevisionMetrics>);

#[derive(Clone, Default)]
struct RevisionMetrics {
    ingress: Arc<RequestMetrics>,
    /// The metrics of all of the revision's sidecars together.
    sidecars: Arc<RequestMetrics>,
}

impl LocalMetrics {
    fn of(&self, id: &RevisionId) -> RevisionMetrics {
        self.0.entry(id.clone()).or_default().clone()
    }

    /// The requests that are open at the sidecars or, if there are more, at the ingresses, which do not count in
    /// serve mode.
    pub fn open_requests(&self) -> u64 {
        self.0
            .iter()
            .map(|metrics| metrics.sidecars.open_requests().max(metrics.ingress.open_requests()))
            .sum()
    }

    pub fn write(&self, encoder: &mut TextEncoder) {
        let all: Vec<_> =
            self.0.iter().map(|metrics| (Labels::of(metrics.key()), metrics.value().clone())).collect();
        let (ingresses, sidecars): (Vec<_>, Vec<_>) = all
            .iter()
            .map(|(labels, metrics)| {
                ((labels.clone(), &*metrics.ingress), (labels.clone(), &*metrics.sidecars))
            })
            .unzip();
        RequestMetrics::write_all(encoder, Role::Activator, &ingresses);
        RequestMetrics::write_all(encoder, Role::Sidecar, &sidecars);
    }
}

struct Running {
    template: watch::Sender<Arc<Template>>,
    /// The ingress holds this guard too, so the pods stop only once no request can come to them.
    pods_guard: Arc<DropGuard>,
    /// `None` for a worker.
    ingress: Option<Arc<LocalIngress>>,
}

pub struct LocalRevisions {
    clock: Clock,
    pub metrics: Arc<LocalMetrics>,
    running: HashMap<RevisionId, Running>,
    listeners: BTreeMap<SocketKey, Arc<Listener>>,
    /// All of the daemon's listening sockets, and not only the ingresses'.
    pub sockets: Sockets,
    roster: Arc<Roster>,
    /// The tasks of all revisions and listeners, including those that are draining.
    tasks: JoinSet<()>,
    /// Carries the ingresses' requests, so that no reload or page of gauges holds one up. It starts with the first.
    requests: Option<OwnThread>,
    _reaper: AbortOnDropHandle<()>,
}

impl LocalRevisions {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            metrics: Arc::default(),
            running: HashMap::new(),
            listeners: BTreeMap::new(),
            sockets: Sockets::default(),
            roster: Arc::default(),
            tasks: JoinSet::new(),
            requests: None,
            _reaper: AbortOnDropHandle::new(tokio::spawn(orphans::keep_reaping())),
        }
    }

    /// Where the revision's local ingress is.
    pub fn address(&self, id: &RevisionId) -> Option<SocketAddr> {
        Some(self.listeners.values().find(|listener| listener.has(id))?.socket.address())
    }

    /// Runs these revisions and no others. An error names a local ingress that could not be opened; the rest
    /// is applied all the same, and that one is opened when its address comes free.
    pub fn apply(&mut self, revisions: Vec<(Arc<Revision>, LocalConfig)>) -> Result<()> {
        while self.tasks.try_join_next().is_some() {}
        let tls_of = |config: &LocalConfig| config.server.as_ref()?.tls.as_ref().map(Acceptor::load);
        let tls: Vec<_> = revisions.iter().map(|(_, it)| tls_of(it).transpose()).collect::<Result<_>>()?;
        let (mut before, mut wanted) = (std::mem::take(&mut self.running), BTreeMap::new());
        for ((revision, LocalConfig { program, server }), tls) in revisions.into_iter().zip(tls) {
            let id = revision.id.clone();
            let template = Template { program, server: server.as_ref().map(|it| server_of(it, &revision)) };
            let mut running = self.run(&revision, Arc::new(template), before.remove(&id));
            let kept = running.ingress.take();
            if let Some(server) = server {
                let ingress = kept.unwrap_or_else(|| {
                    let (metrics, pods) = (self.metrics.of(&id).ingress, running.pods_guard.clone());
                    LocalIngress::new(revision, self.clock, metrics, pods)
                });
                let (address, timeouts) = (server.listen, timeouts_of(&server));
                ingress.set_rules(timeouts, server.on_disconnect.unwrap_or_default());
                let backends = wanted.entry(SocketKey::new(address, &id)).or_insert_with(|| Backends {
                    ingresses: Ingresses::default(),
                    timeouts,
                    tls,
                });
                backends.timeouts.response = backends.timeouts.response.max(timeouts.response);
                backends.ingresses.add(ingress.clone(), server.trusted_proxies);
                running.ingress = Some(ingress);
            }
            self.running.insert(id, running);
        }
        self.metrics.0.retain(|id, _| self.running.contains_key(id));
        self.roster.forget_the_ended();
        self.listen(wanted)
    }

    /// Counts every pod that was inherited in the budget that it came out of, once the first config has been applied.
    pub fn keep_room(&self, budgets: &Budgets) {
        self.roster.keep_room(budgets);
    }

    fn run(&mut self, revision: &Arc<Revision>, template: Arc<Template>, before: Option<Running>) -> Running {
        if let Some(running) = before {
            running.template.send_if_modified(|old| std::mem::replace(old, template.clone()) != template);
            return running;
        }
        let ((template, templates), stop) = (watch::channel(template), CancellationToken::new());
        let (pods_guard, metrics) = (Arc::new(stop.clone().drop_guard()), self.metrics.of(&revision.id));
        let member = Member {
            revision: Arc::downgrade(revision),
            ingress: metrics.ingress.clone(),
            pods_guard: Arc::downgrade(&pods_guard),
        };
        let carried_pods = self.roster.join(&revision.id, member);
        let supervisor =
            Supervisor::new(revision.clone(), self.clock, metrics, self.roster.clone(), carried_pods);
        self.tasks.spawn(supervisor.run(templates, stop));
        Running { template, pods_guard, ingress: None }
    }

    fn listen(&mut self, wanted: BTreeMap<SocketKey, Backends>) -> Result<()> {
        if self.requests.is_none() && !wanted.is_empty() {
            self.requests = Some(OwnThread::start("ingress")?);
        }
        let _on_that_thread = self.requests.as_ref().map(|thread| thread.handle.enter());
        let (before, mut result) = (std::mem::take(&mut self.listeners), Ok(()));
        let ports: HashSet<_> = wanted.keys().map(|it| it.address.port()).collect();
        // A local ingress that moves stays open until the new one is, unless it is in another's way.
        let movable = Vec::from_iter(before.iter().filter_map(|(listen, listener)| {
            (!wanted.contains_key(listen) && !ports.contains(&listener.socket.address().port()))
                .then_some(listener)
        }));
        for (listen, backends) in wanted {
            let old = before.get(&listen);
            let socket = old.map_or_else(|| self.sockets.at(listen.clone()), |old| old.socket.clone());
            let ids = Vec::from_iter(backends.ingresses.ids().cloned());
            let named = || ids.iter().min().map(ToString::to_string).unwrap_or_default();
            result = result.and(socket.listen().map(drop).with_context(named));
            let listener = match old.filter(|old| old.suits(&backends)) {
                Some(old) => {
                    old.set(backends);
                    old.clone()
                }
                None => {
                    let moved = movable.iter().copied().filter(|old| ids.iter().any(|id| old.has(id)));
                    let replaces = moved.chain(old).cloned().collect();
                    Arc::new(Listener::open(socket, backends, replaces, &mut self.tasks))
                }
            };
            self.listeners.insert(listen, listener);
        }
        result
    }

    /// Drains every local ingress, and then stops the pods. Those that a successor uses stay until it lets them go.
    pub async fn stop(mut self) {
        self.listeners.clear();
        loop {
            self.running.retain(|id, _| self.roster.is_being_replaced(id));
            if self.running.is_empty() {
                break;
            }
            tokio::time::sleep(handover::TICK).await;
        }
        self.tasks.join_all().await;
    }
}

fn timeouts_of(config: &ServerConfig) -> Timeouts {
    config.timeout.map_or(Timeouts::DEFAULT, |response| Timeouts { response, ..Timeouts::DEFAULT })
}

fn server_of(config: &ServerConfig, revision: &Revision) -> Server {
    let timeouts = timeouts_of(config);
    Server {
        readiness_path: config.readiness_path.clone(),
        readiness_timeout: config.readiness_timeout.unwrap_or(Probe::DEFAULT_TIMEOUT),
        liveness_timeout: liveness::limit(config.liveness_timeout, timeouts),
        on_disconnect: config.on_disconnect.unwrap_or_default(),
        overflow: config.overflow.clone(),
        container_concurrency: revision.spec().settings.container_concurrency,
        passive_paths: revision.spec().passive_paths.clone(),
        timeouts,
    }
}
