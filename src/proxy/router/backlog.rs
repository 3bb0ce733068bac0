//! One revision at a router: its pods, the requests held for them, and what to report.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::{Request, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::autoscaler::sample::{Load, Waits};
use crate::autoscaler::scaling::{MAX_HELD, Share};
use crate::net::Peer;
use crate::net::tls::Connector;
use crate::proxy::admission::OwnAnswer;
use crate::proxy::body;
use crate::proxy::dispatch::Dispatch;
use crate::proxy::limiter::Limiter;
use crate::proxy::traffic::Traffic;
use crate::proxy::wait_log::GrownQueues;
use crate::proxy::{MIN_AGE_TO_RECONNECT, RequestMetrics, probes};
use crate::revision::ports::RoutedPort;
use crate::revision::{NoPod, RevisionId, Route};

/// What is reported at once for a first request.
const FIRST_REQUEST: Load = Load { concurrency: 1.0, rps: 1.0 };

/// A revision's load, with its waits if a daemon has asked for them.
pub struct Reported {
    pub id: RevisionId,
    pub load: Load,
    pub waits: Option<Waits>,
}

/// How long a switch of mode takes to reach every node. Until then, a new connection may still take the old path.
const SWITCH_PROPAGATION: Duration = Duration::from_secs(10);

/// What becomes of a request for a revision whose pods can take it directly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InServeMode {
    /// The request is held and reported all the same, and its client is asked to take the direct path.
    AskToReconnect,
    /// There is no other path. The request goes to a pod at once, and only that pod counts it.
    Balance,
}

#[derive(Clone, Copy)]
enum Mode {
    Proxy,
    /// `since` is `None` if the revision has never been seen in proxy mode.
    Serve {
        since: Option<Instant>,
    },
}

pub struct Backlog {
    pub id: RevisionId,
    pub(super) limiter: Arc<Limiter>,
    /// For [`InServeMode::Balance`]: the same pods without any limit, and with counts of their own.
    /// Requests that were held before a switch to serve mode keep their permits.
    direct: Option<Arc<Limiter>>,
    /// The limiters of the Service's ports, by name. Only the main port's has a limit, as the others pass no sidecar.
    ports: Mutex<HashMap<String, Arc<Limiter>>>,
    traffic: Arc<Traffic>,
    mode: Mutex<Mode>,
    passive_paths: ArcSwap<Vec<String>>,
    has_reported_first: AtomicBool,
    was_busy: AtomicBool,
    /// The load of the latest report.
    reported: Mutex<Load>,
    max_wait: Mutex<Option<Duration>>,
    grown_queues: Arc<GrownQueues>,
}

impl Backlog {
    /// Reports are due just after each whole second from `epoch`.
    pub fn new(
        id: RevisionId,
        epoch: Instant,
        in_serve_mode: InServeMode,
        metrics: Arc<RequestMetrics>,
        tls: Option<Connector>,
        grown_queues: Arc<GrownQueues>,
    ) -> Self {
        Self {
            limiter: Limiter::with_tls(MAX_HELD, tls.clone()),
            direct: (in_serve_mode == InServeMode::Balance).then(|| Limiter::with_tls(MAX_HELD, tls)),
            traffic: Traffic::new(Some(id.clone()), None, epoch, metrics),
            id,
            ports: Mutex::default(),
            mode: Mode::Serve { since: None }.into(),
            passive_paths: ArcSwap::default(),
            has_reported_first: false.into(),
            was_busy: false.into(),
            reported: Mutex::default(),
            max_wait: Mutex::default(),
            grown_queues,
        }
    }

    pub fn metrics(&self) -> &RequestMetrics {
        &self.traffic.metrics
    }

    pub fn follow(&self, route: &Route, share: Share) {
        if **self.passive_paths.load() != route.passive_paths {
            self.passive_paths.store(route.passive_paths.clone().into());
        }
        *self.max_wait.lock() = route.max_wait_microseconds.map(Duration::from_micros);
        self.traffic.wait_log.lock().listener = route.acts_on_waiting.then(|| self.grown_queues.clone());
        let no_pod = route.no_pod.as_ref().filter(|_| route.pods.is_empty());
        self.direct.iter().chain([&self.limiter]).for_each(|limiter| limiter.outlook.set(no_pod));
        self.follow_ports(route, no_pod);
        let pods = || route.pods.iter().copied();
        let unlimited = || pods().map(|pod| (pod, usize::MAX));
        self.direct.iter().for_each(|direct| direct.set_pods(unlimited()));
        let mut mode = self.mode.lock();
        match *mode {
            _ if route.proxy_mode => *mode = Mode::Proxy,
            Mode::Proxy => *mode = Mode::Serve { since: Some(Instant::now()) },
            Mode::Serve { .. } => {}
        }
        drop(mode);
        match route.seats_per_pod {
            Some(permits) => self.limiter.set_pods(pods().zip(share.of(permits, route.pods.len()))),
            None => self.limiter.set_pods(unlimited()),
        }
    }

    fn follow_ports(&self, route: &Route, no_pod: Option<&NoPod>) {
        // The listeners outlast a route that names no port.
        if route.ports.is_empty() {
            return;
        }
        let mut ports = self.ports.lock();
        let mut former = std::mem::take(&mut *ports);
        former.retain(|_, limiter| !Arc::ptr_eq(limiter, &self.limiter));
        for RoutedPort { name, pods } in &route.ports {
            let limiter = pods.as_ref().map(|pods| {
                let limiter = former.remove(name).unwrap_or_else(|| self.limiter.for_another_port());
                limiter.outlook.set(no_pod);
                limiter.set_pods(pods.iter().map(|&pod| (pod, usize::MAX)));
                limiter
            });
            ports.insert(name.clone(), limiter.unwrap_or_else(|| self.limiter.clone()));
        }
        former.values().for_each(|limiter| limiter.close());
    }

    /// The limiter of the Service's port of this name, or without a name, of the main port.
    pub fn limiter_of(&self, port: Option<&str>) -> Option<Arc<Limiter>> {
        port.map_or_else(|| Some(self.limiter.clone()), |name| self.ports.lock().get(name).cloned())
    }

    /// Turns away the requests that wait, at every port.
    pub fn close(&self) {
        self.ports.lock().values().chain([&self.limiter]).for_each(|limiter| limiter.close());
    }

    /// Whether a new connection may go straight to a pod. A client that still comes here long after
    /// the switch has no other path, and is left alone.
    fn is_on_the_old_path(&self, peer: &Peer) -> bool {
        let Mode::Serve { since: Some(switch) } = *self.mode.lock() else { return false };
        let opened = peer.connected_at();
        opened <= switch || (opened < switch + SWITCH_PROPAGATION && opened.elapsed() >= MIN_AGE_TO_RECONNECT)
    }

    pub fn is_passive<B>(&self, request: &Request<B>) -> bool {
        probes::is_passive(request, &self.passive_paths.load())
    }

    /// A passive request goes to a pod if there is one. Otherwise the answer tells whether a request would get one.
    pub fn admit_passive<B>(
        &self,
        request: &Request<B>,
        peer: Peer,
        limiter: Arc<Limiter>,
    ) -> Result<Dispatch, OwnAnswer> {
        if limiter.has_pods() {
            let in_flight = self.traffic.begin_passive(request, peer);
            return Ok(Dispatch { limiter, permit: None, in_flight, detour: None });
        }
        Err(OwnAnswer::from(limiter.outlook.cause().map_or_else(probes::passive_answer, |cause| {
            body::refusal(StatusCode::SERVICE_UNAVAILABLE, "no_pod", format!("no pod can start: {cause}"))
        })))
    }

    /// Calls `report_first` for the first request after an idle time, which may have to wake a pod.
    pub fn admit<B>(
        &self,
        request: &Request<B>,
        peer: Peer,
        limiter: Arc<Limiter>,
        report_first: impl FnOnce(Reported),
    ) -> Dispatch {
        if let Some(direct) = &self.direct {
            let is_serving = matches!(*self.mode.lock(), Mode::Serve { .. });
            // When every pod has just crashed, the mode does not show it yet.
            if is_serving && let permit @ Some(_) = direct.try_acquire() {
                let in_flight = self.traffic.begin_unmetered(request, peer);
                return Dispatch { limiter: direct.clone(), permit, in_flight, detour: None };
            }
        } else if self.is_on_the_old_path(&peer) {
            peer.ask_to_reconnect();
        }
        self.hold(request, peer, limiter, report_first)
    }

    /// Counts the request as load, to wait for a permit whatever the mode.
    pub fn hold<B>(
        &self,
        request: &Request<B>,
        peer: Peer,
        limiter: Arc<Limiter>,
        report_first: impl FnOnce(Reported),
    ) -> Dispatch {
        let (in_flight, is_first) = self.traffic.begin(request, peer, false);
        if is_first {
            self.has_reported_first.store(true, Relaxed);
            *self.reported.lock() = FIRST_REQUEST;
            report_first(self.report_queue());
        }
        Dispatch { limiter, permit: None, in_flight, detour: None }
    }

    /// The last second's load while there is any, and once more as zero.
    pub fn report(&self) -> Option<Reported> {
        let load = self.traffic.last_second().total;
        let is_busy = !load.is_zero();
        let was_busy = self.was_busy.swap(is_busy, Relaxed);
        let reported = is_busy && self.has_reported_first.swap(false, Relaxed);
        let load = (is_busy || was_busy).then(|| if reported { load.beyond(FIRST_REQUEST) } else { load })?;
        *self.reported.lock() = load;
        let max_wait = *self.max_wait.lock();
        Some(Reported {
            id: self.id.clone(),
            load,
            waits: max_wait.map(|max_wait| self.traffic.waits(max_wait)),
        })
    }

    /// The requests that wait now. The report repeats the latest load, so that no window changes.
    pub fn report_queue(&self) -> Reported {
        let waits = Waits { waiting: self.traffic.wait_log.lock().waiting(), ..Waits::NONE };
        Reported {
            id: self.id.clone(),
            load: *self.reported.lock(),
            waits: self.max_wait.lock().map(|_| waits),
        }
    }
}
