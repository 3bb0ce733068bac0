//! The rules that every request passes, at each proxy and on either path, and a listener's drain.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::ALLOW;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::access_log::{self, Headers};
use super::admission::Admission;
use super::body::{self, Body};
use super::dispatch::Dispatch;
use super::headers::{ACTIVATOR, LOGGED, OVERFLOW, PROXIED_BY, WAITED};
use super::{OnDisconnect, Role, Timeouts, fast_path, headers, hyper_path};
use crate::net::{self, Limits, Listener, Shutdown, capacity};

/// Carries the listener's requests until it is told to drain, and then returns when those under way have ended.
/// Dropping it closes every connection.
pub async fn serve(listener: Listener, limits: Limits, shutdown: Shutdown, admission: Arc<dyn Admission>) {
    let for_hyper = admission.clone();
    let answer =
        move |request, peer| hyper_path::answer(for_hyper.clone(), request, peer).map(Ok::<_, Infallible>);
    let fast_path = move |client| fast_path::serve(admission.clone(), client).boxed();
    net::serve(listener, limits, shutdown, Some(Box::new(fast_path)), answer).await;
}

/// What all the requests of one listener have in common.
pub struct Gate {
    pub role: Role,
    pub timeouts: Timeouts,
    pub on_disconnect: OnDisconnect,
    /// Whether its clients' addresses go into `X-Forwarded-For`.
    adds_a_hop: bool,
    /// What outlives the HTTP exchange that began it: tunnels, and requests whose client has gone. Requests that came
    /// in process count here too.
    pub tasks: TaskTracker,
    /// Closes each WebSocket as soon as it is idle.
    pub draining: CancellationToken,
    /// Ends the tunnels.
    pub closed: CancellationToken,
}

impl Gate {
    pub fn new(role: Role, timeouts: Timeouts, on_disconnect: OnDisconnect, adds_a_hop: bool) -> Arc<Self> {
        Arc::new(Self {
            role,
            timeouts,
            on_disconnect,
            adds_a_hop,
            tasks: TaskTracker::new(),
            draining: Default::default(),
            closed: Default::default(),
        })
    }

    /// When `stop` completes, the gate asks clients to reconnect, and after `drain_delay` it accepts no more.
    /// It returns once the requests under way have ended, or have had another response timeout to.
    pub async fn serve(
        &self,
        listener: Listener,
        stop: impl Future<Output = ()>,
        drain_delay: Duration,
        admission: Arc<dyn Admission>,
    ) {
        let (shutdown, _closes) = (Shutdown::default(), self.closed.drop_guard_ref());
        let drained = async {
            let limits = self.timeouts.limits(match self.role {
                Role::Sidecar => &capacity::SIDECAR,
                Role::Activator => &capacity::ACTIVATOR,
            });
            serve(listener, limits, shutdown.clone(), admission).await;
            self.tasks.close();
            self.tasks.wait().await;
        };
        let out_of_time = async {
            stop.await;
            shutdown.ask_to_reconnect();
            tokio::time::sleep(drain_delay).await;
            shutdown.drain();
            self.draining.cancel();
            tokio::time::sleep(self.timeouts.response).await;
        };
        tokio::select! {
            () = drained => {}
            () = out_of_time => {}
        }
    }

    /// Keeps the drain from ending, for a request that does not come by the listener. `None` once that is closed.
    pub fn hold_the_drain(&self) -> Option<TaskTrackerToken> {
        // In this order, a drain that has found nothing under way cannot be followed by a request.
        let under_way = self.tasks.token();
        (!self.draining.is_cancelled()).then_some(under_way)
    }

    /// Makes the request one for the next hop, or refuses it.
    pub fn forward(
        &self,
        request: &mut Request<()>,
        dispatch: &mut Dispatch,
        upgrade: Option<HeaderValue>,
    ) -> Result<(), Box<Response<Body>>> {
        if access_log::is_written_by(self.role) {
            dispatch.in_flight.journey.get_or_insert_default().headers = Some(Headers::of(request));
        }
        let mut refuse = |status, reason, why| {
            dispatch.in_flight.journey.iter_mut().for_each(|journey| journey.refusal = Some(reason));
            dispatch.in_flight.refused(status);
            Box::new(body::refusal(status, reason, why))
        };
        if request.method() == Method::CONNECT {
            let mut refusal = refuse(StatusCode::METHOD_NOT_ALLOWED, "connect", "CONNECT is not supported");
            let others = HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS, TRACE");
            refusal.headers_mut().insert(ALLOW, others);
            return Err(refusal);
        }
        if !headers::names_one_host(request) {
            return Err(refuse(StatusCode::BAD_REQUEST, "bad_host", "a request must have exactly one Host"));
        }
        let peer = &dispatch.in_flight.peer;
        // A router admits the header only from a pod. The app then sees the same hops as in proxy mode.
        let is_overflow = match self.role {
            Role::Activator => headers::find(request.headers(), &OVERFLOW).is_some(),
            Role::Sidecar => headers::take(request.headers_mut(), &OVERFLOW).is_some(),
        };
        let is_from_a_sidecar = is_overflow && self.role == Role::Activator;
        let hop = (self.adds_a_hop && !is_from_a_sidecar).then(|| peer.address().ip());
        headers::forward(request, hop, peer.is_tls(), upgrade);
        self.take_marks(request, dispatch, is_overflow);
        Ok(())
    }

    /// Takes off what an earlier proxy of ours has said of the request, and notes it.
    pub fn take_marks(&self, request: &mut Request<()>, dispatch: &mut Dispatch, is_overflow: bool) {
        let headers = request.headers_mut();
        // A sidecar has read this by now, and would believe it from an activator that passed a client's on.
        headers::take(headers, &WAITED);
        let is_from_an_activator = headers::take(headers, &PROXIED_BY) == Some(ACTIVATOR);
        let is_from_a_proxy = match self.role {
            Role::Activator => is_overflow,
            Role::Sidecar => is_from_an_activator,
        };
        dispatch.in_flight.has_a_fallback = is_from_a_proxy;
        // The sidecar that it overflowed from sees the whole wait, and what the client gets.
        dispatch.in_flight.is_counted_elsewhere =
            is_overflow && is_from_a_proxy && self.role == Role::Sidecar;
        if headers::take(headers, &LOGGED).is_some() && (is_from_a_proxy || self.is_behind_an_ingress()) {
            dispatch.in_flight.journey.get_or_insert_default().is_logged_earlier = true;
        }
    }

    /// Whether this is a local pod's sidecar. Its ingress does not mark the requests that it passes on in serve mode.
    pub fn is_behind_an_ingress(&self) -> bool {
        !self.adds_a_hop
    }
}
