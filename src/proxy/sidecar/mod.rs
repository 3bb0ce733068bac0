//! Our queue-proxy: keeps one app's hard limit, and measures its load.

mod probe;
mod readiness;
mod stats;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Request, StatusCode};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use probe::Probe;

use super::admission::{Admission, Admitted, OwnAnswer};
use super::body;
use super::dispatch::Dispatch;
use super::gate::Gate;
use super::headers::{ACTIVATOR, OVERFLOW, PROXIED_BY, WAITED, find, microseconds};
use super::in_process::Registration;
use super::limiter::Limiter;
use super::probes::{self, NETWORK_PROBE, Prober, QUEUE};
use super::traffic::Traffic;
use super::{MIN_AGE_TO_RECONNECT, OnDisconnect, Overflow, RequestMetrics, Role, Timeouts};
use crate::autoscaler::scaling::QUEUE_FACTOR;
use crate::net::{self, Listener, Peer, TimeLimit};
use crate::revision::RevisionId;
use readiness::Readiness;

/// A container's readiness and liveness probes may overlap. Any client can imitate a probe, so no more
/// than these pass the hard limit, and a further one is an ordinary request.
const MAX_KUBELET_PROBES: usize = 2;
/// Any client can imitate a load balancer's health check too, so the app gets no more than these uncounted.
const MAX_HEALTH_CHECKS: usize = 4;
/// The kubelet also runs the app's preStop hook when it restarts the app alone, and then no drain comes.
const MAX_WAIT_FOR_STOP: Duration = Duration::from_secs(5);
/// For the answer to that hook to be sent. Without one, the kubelet reports a failed hook.
const HOOK_ANSWER_TIME: Duration = Duration::from_millis(250);

pub struct Options {
    pub pod_name: String,
    /// The revision's name, for the sidecar's own series and log.
    pub revision: Option<RevisionId>,
    pub app: Probe,
    /// 0 means no limit.
    pub container_concurrency: u32,
    /// Requests for these paths wait for a seat like any other, and are no load.
    pub passive_paths: Vec<String>,
    pub timeouts: Timeouts,
    pub on_disconnect: OnDisconnect,
    /// For how long the sidecar still takes requests after it is told to stop, while the news spreads.
    pub drain_delay: Duration,
    /// Whether the sidecar is behind a local ingress, with which it makes one hop.
    pub is_local: bool,
    /// The seconds of load are counted from here.
    pub meter_epoch: Instant,
    /// Where requests go that find the pod full. Without it, they wait here.
    pub overflow: Option<Arc<Overflow>>,
}

pub struct Sidecar {
    options: Options,
    gate: Arc<Gate>,
    limiter: Arc<Limiter>,
    /// The limiter for the kubelet's probes, which must get through to an app that is full.
    probes: Arc<Limiter>,
    health_checks: Arc<Semaphore>,
    readiness: Arc<Readiness>,
    traffic: Arc<Traffic>,
    started: Instant,
    /// When an activator last sent a request that had not overflowed, which is a sign of proxy mode.
    proxied_at: Mutex<Option<Instant>>,
    stop: CancellationToken,
    drained: CancellationToken,
    is_drain_awaited: AtomicBool,
}

impl Sidecar {
    /// The sidecar drains when `stop` is cancelled.
    pub fn new(options: Options, metrics: Arc<RequestMetrics>, stop: CancellationToken) -> Arc<Self> {
        let limiter = |permits: usize| {
            let limiter = Limiter::new(permits.saturating_mul(QUEUE_FACTOR));
            limiter.set_pods(std::iter::once((
                options.app.address,
                if permits == 0 { usize::MAX } else { permits },
            )));
            limiter
        };
        Arc::new(Self {
            gate: Gate::new(Role::Sidecar, options.timeouts, options.on_disconnect, !options.is_local),
            limiter: limiter(options.container_concurrency as usize),
            probes: limiter(MAX_KUBELET_PROBES),
            health_checks: Semaphore::new(MAX_HEALTH_CHECKS).into(),
            readiness: Readiness::new(options.app.clone(), stop.clone()),
            traffic: Traffic::new(
                options.revision.clone(),
                Some(options.pod_name.clone()),
                options.meter_epoch,
                metrics,
            ),
            proxied_at: Mutex::default(),
            options,
            started: Instant::now(),
            stop,
            drained: CancellationToken::new(),
            is_drain_awaited: false.into(),
        })
    }

    /// The concurrency of the last whole second.
    pub fn concurrency(&self) -> f64 {
        self.traffic.last_second().total.concurrency
    }

    pub fn open_requests(&self) -> u32 {
        self.traffic.open_requests()
    }

    /// Whether the app has been seen at work on an answer since the last call.
    pub fn take_progress(&self) -> bool {
        self.traffic.take_progress()
    }

    /// Returns once the sidecar has drained. Its stats are served until then.
    pub async fn serve(self: Arc<Self>, requests: Listener, stats: Listener) {
        let address = requests.socket.local_addr().ok().filter(|_| self.options.is_local);
        let _in_process = address.map(|address| {
            let closes = ClosesWhenDropped(self.limiter.clone());
            (Registration::new(address, self.clone(), self.gate.clone()), closes)
        });
        let find_activators = async { Some(self.options.overflow.as_ref()?.keep_resolving().await) };
        let drain = async {
            self.gate.serve(requests, self.stop.cancelled(), self.options.drain_delay, self.clone()).await;
            self.drained.cancel();
            if self.is_drain_awaited.load(Relaxed) {
                tokio::time::sleep(HOOK_ANSWER_TIME).await;
            }
        };
        tokio::select! {
            Some(never) = find_activators => match never {},
            () = drain => {}
            () = net::serve_router(stats, stats::router(self.clone())) => {}
        }
    }

    /// The app's preStop hook waits here, so that the app is told to stop only after its last request.
    async fn wait_for_drain(&self, time_limit: &TimeLimit) -> &'static str {
        if tokio::time::timeout(MAX_WAIT_FOR_STOP, self.stop.cancelled()).await.is_err() {
            return "not draining\n";
        }
        time_limit.lift();
        self.is_drain_awaited.store(true, Relaxed);
        self.drained.cancelled().await;
        "drained\n"
    }

    /// Whether a client that comes directly should reconnect. Nobody tells a sidecar the mode, but an activator's
    /// request shows that the path has changed, and a full pod that a new connection would do better.
    fn is_on_the_old_path(&self, peer: &Peer, is_full: bool) -> bool {
        let has_switched = || self.proxied_at.lock().is_some_and(|at| at > peer.connected_at());
        (is_full || has_switched()) && peer.connected_at().elapsed() >= MIN_AGE_TO_RECONNECT
    }

    /// A load balancer's check gets the app's own answer only while a seat is free. It must neither pass the hard
    /// limit nor wait, as a pod that is merely full would be taken for dead.
    fn seat_a_health_check<B>(&self, request: &Request<B>, peer: Peer) -> Option<Dispatch> {
        let place =
            self.health_checks.clone().try_acquire_owned().ok().filter(|_| !self.stop.is_cancelled())?;
        let permit = Some(self.limiter.try_acquire()?);
        let mut in_flight = self.traffic.begin_passive(request, peer);
        in_flight.health_check = Some(place);
        Some(Dispatch { limiter: self.limiter.clone(), permit, in_flight, detour: None })
    }

    fn dispatch(&self, request: &Request<()>, peer: Peer) -> Result<Dispatch, OwnAnswer> {
        let headers = request.headers();
        if let Some(probe) = find(headers, &NETWORK_PROBE) {
            let why = "K-Network-Probe must be queue";
            return Err(match probe == QUEUE {
                true => self.readiness.own_answer(),
                false => body::refusal(StatusCode::BAD_REQUEST, "unknown_probe", why).into(),
            });
        }
        let prober = Prober::of(request);
        if prober == Some(Prober::LoadBalancer) {
            return self.seat_a_health_check(request, peer).ok_or_else(|| self.readiness.own_answer());
        }
        if prober == Some(Prober::Kubelet)
            && let permit @ Some(_) = self.probes.try_acquire()
        {
            let in_flight = self.traffic.begin_passive(request, peer);
            return Ok(Dispatch { limiter: self.probes.clone(), permit, in_flight, detour: None });
        }
        if probes::is_passive(request, &self.options.passive_paths) {
            let in_flight = self.traffic.begin_passive(request, peer);
            return Ok(Dispatch { limiter: self.limiter.clone(), permit: None, in_flight, detour: None });
        }
        let (is_proxied, permit) =
            (find(headers, &PROXIED_BY) == Some(&ACTIVATOR), self.limiter.try_acquire());
        if !is_proxied {
            if self.is_on_the_old_path(&peer, permit.is_none()) {
                peer.ask_to_reconnect();
            }
            if permit.is_none()
                && let Some(overflow) = &self.options.overflow
                && let detour @ Some(_) = overflow.detour(request, &self.limiter)
            {
                let in_flight = self.traffic.begin_unmetered(request, peer);
                return Ok(Dispatch { limiter: self.limiter.clone(), permit, in_flight, detour });
            }
        } else if find(headers, &OVERFLOW).is_none() {
            *self.proxied_at.lock() = Some(Instant::now());
        }
        let (mut in_flight, _) = self.traffic.begin(request, peer, is_proxied);
        if is_proxied && let Some(waited) = microseconds(find(headers, &WAITED)) {
            // Any client can pose as an activator, and must not put a wait of weeks into an incident.
            in_flight.waited_before(waited.min(self.options.timeouts.response));
        }
        Ok(Dispatch { limiter: self.limiter.clone(), permit, in_flight, detour: None })
    }
}

/// Requests that came in process outlive a pod that crashes. Those that still wait must go to another.
struct ClosesWhenDropped(Arc<Limiter>);

impl Drop for ClosesWhenDropped {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Admission for Sidecar {
    fn admit(&self, request: &mut Request<()>, peer: Peer) -> Result<Admitted, OwnAnswer> {
        Ok(Admitted::new(self.gate.clone(), self.dispatch(request, peer)?))
    }
}
