//! Counting requests as load from their arrival to their end, and telling of those that we cut.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use http::{HeaderValue, Method, Request, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tracing::warn;

use super::finished::{CLIENT_LEFT, Finished, Journey, NO_RESPONSE, Receipt};
use super::open_files::Files;
use super::request_metrics::{RequestMetrics, RequestOutcome, Role};
use super::wait_log::{Ending, Stretch, WaitLog};
use crate::autoscaler::sample::{Meter, PodLoad, Waits};
use crate::net::{Cut, Peer};
use crate::revision::RevisionId;

/// One revision's load at one proxy.
pub struct Traffic {
    /// The revision's name for the log. A sidecar need not know it.
    revision: Option<RevisionId>,
    /// A sidecar's pod. A router has none.
    pod: Option<String>,
    /// The meter's seconds are counted from here.
    epoch: Instant,
    meter: Mutex<Meter>,
    pub wait_log: Mutex<WaitLog>,
    pub metrics: Arc<RequestMetrics>,
    has_progressed: AtomicBool,
    tunnels: AtomicUsize,
    /// How many requests have ended that a sidecar had passed to an activator.
    pub overflowed: AtomicU64,
}

impl Traffic {
    pub fn new(
        revision: Option<RevisionId>,
        pod: Option<String>,
        epoch: Instant,
        metrics: Arc<RequestMetrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            revision,
            pod,
            epoch,
            meter: Mutex::default(),
            wait_log: Mutex::default(),
            metrics,
            has_progressed: false.into(),
            tunnels: 0.into(),
            overflowed: 0.into(),
        })
    }

    /// Whether any part of an answer below 500 has come since the last call. What moves in a tunnel is not
    /// seen here, so an open one counts: it is cut when it is idle.
    pub fn take_progress(&self) -> bool {
        self.has_progressed.swap(false, Relaxed) || self.tunnels.load(Relaxed) > 0
    }

    pub fn last_second(&self) -> PodLoad {
        self.meter.lock().last_second(self.epoch.elapsed())
    }

    pub fn waits(&self, max_wait: Duration) -> Waits {
        self.wait_log.lock().last_second(self.epoch.elapsed(), max_wait)
    }

    pub fn open_requests(&self) -> u32 {
        self.meter.lock().open_requests()
    }

    /// Counts a request as load, and says whether this is the first request after an idle time.
    pub fn begin<B>(
        self: &Arc<Self>,
        request: &Request<B>,
        peer: Peer,
        proxied: bool,
    ) -> (Box<InFlightGuard>, bool) {
        let mut guard = self.begin_unmetered(request, peer);
        let is_first = guard.count_as_load(proxied);
        (guard, is_first)
    }

    /// Tracks a probe, or a request for a passive path, which says nothing of what users get.
    pub fn begin_passive<B>(self: &Arc<Self>, request: &Request<B>, peer: Peer) -> Box<InFlightGuard> {
        let mut guard = self.begin_unmetered(request, peer);
        guard.is_passive = true;
        guard
    }

    /// Tracks a request that is no load here, and has a result only if we cut or refuse it.
    pub fn begin_unmetered<B>(self: &Arc<Self>, request: &Request<B>, peer: Peer) -> Box<InFlightGuard> {
        Box::new(InFlightGuard {
            traffic: self.clone(),
            metered: None,
            method: request.method().clone(),
            uri: request.uri().clone(),
            began: Instant::now(),
            wait: None,
            peer,
            outcome: RequestOutcome::Abandoned,
            cut: None,
            status: None,
            is_passive: false,
            is_counted_elsewhere: false,
            is_handed_back: false,
            journey: None,
            is_overflowed: false,
            has_a_fallback: false,
            files: Files::default(),
            health_check: None,
        })
    }
}

struct Metered {
    proxied: bool,
}

struct Wait {
    /// The part of the wait that the log has yet to get whole.
    stretch: Stretch,
    /// Its id in the log, while the request is in a queue.
    queued_as: Option<u64>,
}

/// A request is in flight until this is dropped. It is boxed, as it is large and changes hands many times.
pub struct InFlightGuard {
    traffic: Arc<Traffic>,
    metered: Option<Metered>,
    method: Method,
    uri: Uri,
    pub began: Instant,
    /// Absent unless the request has had to wait, here or at an activator.
    wait: Option<Box<Wait>>,
    pub peer: Peer,
    pub outcome: RequestOutcome,
    /// Why a tunnel was cut, since the listener does not see a tunnel's end.
    pub cut: Option<Cut>,
    /// The status of the app's response or of our refusal, once there is one.
    status: Option<StatusCode>,
    is_passive: bool,
    /// Whether the response is for the sidecar that the request overflowed from to count.
    pub is_counted_elsewhere: bool,
    /// Whether our refusal goes to a proxy of ours, which will try elsewhere.
    is_handed_back: bool,
    /// Absent unless the request is in an access log, here or at an earlier proxy.
    pub journey: Option<Box<Journey>>,
    /// Whether the request has been passed to an activator.
    pub is_overflowed: bool,
    /// Whether the sender is a proxy of ours, which has another place for a request that no app has seen.
    pub has_a_fallback: bool,
    pub(super) files: Files,
    /// The place of a health check among the few that a sidecar lets through at once.
    pub(super) health_check: Option<OwnedSemaphorePermit>,
}

impl InFlightGuard {
    pub fn metrics(&self) -> &Arc<RequestMetrics> {
        &self.traffic.metrics
    }

    /// Makes the request load from now on, and says whether it is the first after an idle time.
    pub fn count_as_load(&mut self, proxied: bool) -> bool {
        self.metered = Some(Metered { proxied });
        let (mut meter, now) = (self.traffic.meter.lock(), self.traffic.epoch.elapsed());
        let is_first = meter.is_idle(now);
        meter.begin(now, proxied);
        self.traffic.metrics.open.fetch_add(1, Relaxed);
        is_first
    }

    pub fn is_load(&self) -> bool {
        self.metered.is_some()
    }

    /// The request had waited for this long at an activator.
    pub fn waited_before(&mut self, waited: Duration) {
        self.wait = Some(Box::new(Wait { stretch: Stretch { waited, ..self.stretch() }, queued_as: None }));
    }

    fn stretch(&self) -> Stretch {
        let since_arrival = || Stretch { from: self.began - self.traffic.epoch, waited: Duration::ZERO };
        self.wait.as_ref().map_or_else(since_arrival, |wait| wait.stretch)
    }

    pub fn begin_waiting(&mut self) {
        if self.is_load() {
            let (stretch, traffic) = (self.stretch(), &self.traffic);
            traffic.metrics.waiting.fetch_add(1, Relaxed);
            let queued_as = Some(traffic.wait_log.lock().begin(stretch, traffic.revision.as_ref()));
            self.wait = Some(Box::new(Wait { stretch, queued_as }));
        }
    }

    /// Returns the whole wait so far, if the request has ever had to wait.
    pub fn end_waiting(&mut self) -> Option<Duration> {
        self.leave_queue(Ending::MovedOn)
    }

    fn leave_queue(&mut self, how: Ending) -> Option<Duration> {
        let wait = self.wait.as_mut()?;
        if let Some(id) = wait.queued_as.take() {
            let now = self.traffic.epoch.elapsed();
            self.traffic.wait_log.lock().end(id, now, how);
            self.traffic.metrics.waiting.fetch_sub(1, Relaxed);
            wait.stretch = wait.stretch.continued(now);
        }
        Some(wait.stretch.waited)
    }

    /// The client gets a refusal, for lack of room.
    pub fn found_no_room(&mut self) {
        self.end_waiting();
        if self.is_load() {
            self.traffic.wait_log.lock().refuse(self.stretch(), self.traffic.epoch.elapsed());
            self.wait = None;
        }
    }

    /// A request that spent most of its time waiting, and got its seat too late for an answer, was lost to the wait.
    /// Only a sidecar can tell, since an activator does not know whether the request is in the pod's queue.
    fn count_a_late_seat(&self) {
        let Some(wait) = self.wait.as_ref().filter(|wait| wait.queued_as.is_none()) else { return };
        let is_unanswered = self.status.is_none() || self.outcome == RequestOutcome::Timeout;
        if is_unanswered && self.traffic.pod.is_some() {
            let (now, waited) = (self.traffic.epoch.elapsed(), wait.stretch.waited);
            if waited > now.saturating_sub(wait.stretch.from) {
                self.traffic.wait_log.lock().lose(waited, now);
            }
        }
    }

    pub fn waited(&self, time: Duration) {
        if self.is_load() {
            self.traffic.metrics.waits.observe(time);
        }
    }

    pub fn answered(&mut self, status: StatusCode) {
        (self.outcome, self.status) = (RequestOutcome::Forwarded, Some(status));
        if status == StatusCode::SWITCHING_PROTOCOLS {
            self.traffic.tunnels.fetch_add(1, Relaxed);
            // The response ends here. A tunnel's hours would drown the other durations.
            self.count_response(self.began.elapsed());
        }
        self.progressed();
    }

    /// The client gets an answer of our own.
    pub fn refused(&mut self, status: StatusCode) {
        self.status = Some(status);
    }

    fn status_code(&self) -> u16 {
        let without_one = if self.outcome == RequestOutcome::Cut { NO_RESPONSE } else { CLIENT_LEFT };
        self.status.map_or(without_one, |status| status.as_u16())
    }

    /// Notes the next hop and the wait for it, or with `None`, that the request waits again.
    pub fn set_sent(&mut self, sent: Option<(SocketAddr, Duration)>) {
        self.journey.iter_mut().for_each(|journey| journey.sent = sent);
    }

    /// Takes the next hop's receipt, and gives our own if an earlier proxy has asked for one.
    pub fn exchange_receipts(&mut self, next: Option<HeaderValue>) -> Option<HeaderValue> {
        let is_from_the_app = self.traffic.pod.is_some() && !self.is_overflowed;
        self.journey.as_mut()?.receipt = next.filter(|_| !is_from_the_app).as_ref().and_then(Receipt::parse);
        let journey = self.journey.as_ref().filter(|journey| journey.is_logged_earlier)?;
        journey.receipt(&self.finished(self.began.elapsed())).to_header()
    }

    fn finished(&self, duration: Duration) -> Finished<'_> {
        Finished {
            revision: self.traffic.revision.as_ref(),
            own_pod: self.traffic.pod.as_deref().filter(|_| !self.is_overflowed),
            role: if self.traffic.pod.is_some() { Role::Sidecar } else { Role::Activator },
            client: self.peer.address().ip(),
            method: &self.method,
            uri: &self.uri,
            status: self.status_code(),
            outcome: self.outcome,
            duration,
            is_passive: self.is_passive,
            is_handed_back: self.is_handed_back,
        }
    }

    fn count_response(&self, duration: Duration) {
        if !self.is_passive && !self.is_counted_elsewhere && !self.is_handed_back {
            self.traffic.metrics.statuses.add(self.status_code());
            self.traffic.metrics.durations.observe(duration);
        }
    }

    pub fn progressed(&self) {
        // Reading first keeps threads from writing to one cache line for every frame.
        let flag = &self.traffic.has_progressed;
        if !flag.load(Relaxed) && self.status.is_some_and(|it| !it.is_server_error()) {
            flag.store(true, Relaxed);
        }
    }

    /// No app has seen the request. If an activator sent it, the pod that takes it will count its arrival.
    pub fn hand_back(&mut self) {
        self.is_handed_back = self.has_a_fallback;
        if let Some(Metered { proxied: true }) = self.metered {
            self.traffic.meter.lock().hand_back(self.traffic.epoch.elapsed());
        }
    }

    pub fn fail(&mut self, outcome: RequestOutcome, why: &str) {
        self.outcome = outcome;
        if outcome.is_cut() {
            self.log_cut(why);
        }
    }

    /// Logs the request without its query, which may hold secrets.
    fn log_cut(&self, reason: &str) {
        warn!(
            revision = self.traffic.revision.as_ref().map(tracing::field::display),
            method = %self.method,
            path = self.uri.path(),
            client = %self.peer.address().ip().to_canonical(),
            age = format_args!("{:.1?}", self.began.elapsed()),
            reason,
            "cut a request"
        );
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.count_a_late_seat();
        self.leave_queue(Ending::ClientLeft);
        if matches!(self.outcome, RequestOutcome::Abandoned | RequestOutcome::Forwarded)
            && let Some(cut) = self.peer.cut().or(self.cut)
        {
            self.fail(RequestOutcome::Cut, &cut.to_string());
        }
        // The meter's clock is read under its lock, so that its time never goes back.
        let meter = self.metered.as_ref().map(|metered| (self.traffic.meter.lock(), metered.proxied));
        let now = Instant::now();
        if let Some((mut meter, proxied)) = meter {
            meter.end(now - self.traffic.epoch, proxied);
        }
        if self.is_load() {
            self.traffic.metrics.open.fetch_sub(1, Relaxed);
        }
        if self.status == Some(StatusCode::SWITCHING_PROTOCOLS) {
            self.traffic.tunnels.fetch_sub(1, Relaxed);
        } else {
            self.count_response(now - self.began);
        }
        if let Some(journey) = &self.journey {
            journey.log(&self.finished(now - self.began));
        }
        if self.is_overflowed {
            self.traffic.overflowed.fetch_add(1, Relaxed);
        }
        let is_refused = self.outcome == RequestOutcome::QueueFull
            || (self.is_overflowed && self.outcome == RequestOutcome::UpstreamError);
        if self.is_load() || self.outcome.is_cut() || is_refused {
            self.traffic.metrics.ended(self.outcome);
        }
    }
}

/// Adds one to a gauge of [`RequestMetrics`] until it is dropped.
pub struct GaugeGuard {
    metrics: Arc<RequestMetrics>,
    gauge: fn(&RequestMetrics) -> &AtomicU64,
}

impl GaugeGuard {
    pub fn new(metrics: &Arc<RequestMetrics>, gauge: fn(&RequestMetrics) -> &AtomicU64) -> Self {
        gauge(metrics).fetch_add(1, Relaxed);
        Self { metrics: metrics.clone(), gauge }
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        (self.gauge)(&self.metrics).fetch_sub(1, Relaxed);
    }
}
