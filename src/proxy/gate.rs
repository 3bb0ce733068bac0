//! One request's way through a proxy: counted, queued, sent, and relayed until it ends.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::ALLOW;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access_log::{self, Headers};
use super::body::{self, Body, Relayed};
use super::dispatch::{Answered, Dispatch, Unanswered};
use super::headers::{ACTIVATOR, LOGGED, NOT_TAKEN, OVERFLOW, PROXIED_BY, RECEIPT, TRUE, WAITED};
use super::replay::{MAX_KEPT, Replay};
use super::request_metrics::RequestOutcome;
use super::upstream::Connection;
use super::{OnDisconnect, Role, Timeouts, fast_path, headers, overflow, tunnel};
use crate::net::{self, Cut, Peer, Shutdown, capacity};

type ByHyper = Answered<(Response<Incoming>, Connection)>;

/// What sets the sidecar and the router apart.
pub trait Admission: Send + Sync + 'static {
    /// Counts the request and says where it may go, or else answers it.
    fn admit<B: Send>(
        &self,
        request: &mut Request<B>,
        peer: Peer,
    ) -> impl Future<Output = Result<Dispatch, Box<Response<Body>>>> + Send;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Activator,
    /// A full sidecar, which still has a queue for a request that no pod has seen.
    Sidecar,
    Client,
}

/// What all the requests of one listener have in common.
pub struct Gate {
    pub role: Role,
    pub timeouts: Timeouts,
    pub on_disconnect: OnDisconnect,
    /// Whether its clients' addresses go into `X-Forwarded-For`.
    adds_a_hop: bool,
    /// What outlives the HTTP exchange that began it: tunnels, and requests whose client has gone.
    tasks: TaskTracker,
    /// Closes each WebSocket as soon as it is idle.
    draining: CancellationToken,
    /// Ends the tunnels.
    closed: CancellationToken,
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
        self: &Arc<Self>,
        listener: net::Listener,
        stop: impl Future<Output = ()>,
        drain_delay: Duration,
        admission: Arc<impl Admission>,
    ) {
        let (shutdown, _closes) = (Shutdown::default(), self.closed.drop_guard_ref());
        let both = (self.clone(), admission.clone());
        let answer = move |request, peer| {
            let (gate, admission) = both.clone();
            async move { Ok::<_, Infallible>(gate.answer(&*admission, request, peer).await) }
        };
        let gate = self.clone();
        let fast_path = move |client| fast_path::serve(gate.clone(), admission.clone(), client);
        let drained = async {
            let limits = self.timeouts.limits(match self.role {
                Role::Sidecar => &capacity::SIDECAR,
                Role::Activator => &capacity::ACTIVATOR,
            });
            net::serve_with_fast_path(listener, limits, shutdown.clone(), fast_path, answer).await;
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

    /// Answers a request that hyper has read.
    pub async fn answer(
        &self,
        admission: &impl Admission,
        mut request: Request<Incoming>,
        peer: Peer,
    ) -> Response<Body> {
        let mut dispatch = match admission.admit(&mut request, peer).await {
            Ok(dispatch) => dispatch,
            Err(answer) => return *answer,
        };
        let version = request.version();
        // RFC 9110 has a server ignore an Upgrade in HTTP/1.0.
        let upgrade = headers::upgrade(request.headers()).filter(|_| version == Version::HTTP_11);
        let switch = upgrade.is_some().then(|| hyper::upgrade::on(&mut request));
        let sender = match self.forward(&mut request, &mut dispatch, upgrade) {
            Ok(sender) => sender,
            Err(refusal) => return *refusal,
        };
        let room = match self.role {
            Role::Sidecar if version != Version::HTTP_2 && dispatch.detour.is_some() => overflow::KEPT_BODY,
            // An app that speaks HTTP/1 cannot refuse a request that it has begun to read.
            Role::Sidecar if version != Version::HTTP_2 => 0,
            _ => MAX_KEPT,
        };
        let replay = Replay::new(request, room, dispatch.in_flight.peer.stream.clone());

        let sent = match self.on_disconnect {
            OnDisconnect::Cancel => dispatch.send(replay, self.role, self.timeouts.response, None).await,
            OnDisconnect::Wait => Box::pin(self.send_detached(replay, dispatch)).await,
        };
        match sent {
            Ok(answered) => self.relay(answered, version, switch),
            Err(unanswered) => self.refusal(unanswered, sender),
        }
    }

    /// Makes the request one for the next hop, or refuses it.
    pub fn forward<B>(
        &self,
        request: &mut Request<B>,
        dispatch: &mut Dispatch,
        upgrade: Option<HeaderValue>,
    ) -> Result<Sender, Box<Response<Body>>> {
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
            Role::Activator => request.headers().contains_key(OVERFLOW),
            Role::Sidecar => request.headers_mut().remove(OVERFLOW).is_some(),
        };
        let is_from_a_sidecar = is_overflow && self.role == Role::Activator;
        let hop = (self.adds_a_hop && !is_from_a_sidecar).then(|| peer.address().ip());
        headers::forward(request, hop, peer.is_tls(), upgrade);
        // A sidecar has read this by now, and would believe it from an activator that passed a client's on.
        request.headers_mut().remove(WAITED);
        let is_from_an_activator = request.headers_mut().remove(PROXIED_BY) == Some(ACTIVATOR);
        if self.role == Role::Activator && dispatch.in_flight.is_load() {
            request.headers_mut().insert(PROXIED_BY, ACTIVATOR);
        }
        let sender = match self.role {
            Role::Activator if is_from_a_sidecar => Sender::Sidecar,
            Role::Sidecar if is_from_an_activator => Sender::Activator,
            _ => Sender::Client,
        };
        dispatch.in_flight.has_a_fallback = sender != Sender::Client;
        // The sidecar that it overflowed from sees the whole wait, and what the client gets.
        dispatch.in_flight.is_counted_elsewhere = is_overflow && sender == Sender::Activator;
        // A local ingress does not mark the requests that it passes on in serve mode.
        if request.headers_mut().remove(LOGGED).is_some() && (sender != Sender::Client || !self.adds_a_hop) {
            dispatch.in_flight.journey.get_or_insert_default().is_logged_earlier = true;
        }
        if self.role == Role::Activator && dispatch.in_flight.journey.is_some() {
            request.headers_mut().insert(LOGGED, TRUE);
        }
        Ok(sender)
    }

    pub fn refusal(&self, unanswered: Unanswered, sender: Sender) -> Response<Body> {
        let mut refusal = body::refusal(unanswered.status(), unanswered.outcome.name(), &unanswered.why);
        if unanswered.is_untaken && sender != Sender::Client {
            refusal.headers_mut().insert(NOT_TAKEN, TRUE);
        }
        refusal.headers_mut().extend(unanswered.receipt.map(|receipt| (RECEIPT, receipt)));
        refusal
    }

    /// Sends the request on a task of its own, because hyper drops this future when the client goes.
    async fn send_detached(&self, replay: Replay, dispatch: Dispatch) -> Result<ByHyper, Unanswered> {
        let (gone, role, timeout) = (CancellationToken::new(), self.role, self.timeouts.response);
        let _tells_when_dropped = gone.clone().drop_guard();
        let sent = self.tasks.spawn(async move { dispatch.send(replay, role, timeout, Some(&gone)).await });
        sent.await.unwrap_or_else(|error| Err(Unanswered::new(RequestOutcome::UpstreamError, error)))
    }

    fn relay(&self, answered: ByHyper, version: Version, switch: Option<OnUpgrade>) -> Response<Body> {
        let Answered { response: (mut response, connection), permit, mut in_flight } = answered;
        in_flight.answered(response.status());
        in_flight.peer.stream.iter().for_each(|stream| stream.moved());
        *response.version_mut() = version;
        // The header may be about a request that the app itself has made.
        response.headers_mut().remove(NOT_TAKEN);
        if let Some(receipt) = in_flight.exchange_receipts(response.headers_mut().remove(RECEIPT)) {
            response.headers_mut().insert(RECEIPT, receipt);
        }
        let switch = switch.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
        let upgrade = switch.as_ref().and_then(|_| headers::upgrade(response.headers()));
        let is_websocket =
            upgrade.as_ref().is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        headers::strip_hop_by_hop(response.headers_mut(), upgrade);
        let Some(ours) = switch else {
            let connection = Some(connection);
            return response.map(|body| Either::Left(Relayed { body, connection, permit, in_flight }));
        };
        let (theirs, closed) = (hyper::upgrade::on(&mut response), self.closed.clone());
        let draining = is_websocket.then(|| self.draining.clone());
        self.tasks.spawn(async move {
            in_flight.cut = Some(Cut::Stopped);
            let tunnel = async {
                if let Ok((ours, theirs)) = tokio::try_join!(ours, theirs) {
                    let websocket = draining
                        .as_ref()
                        .map(|draining| tunnel::WebSocket { draining, metrics: in_flight.metrics() });
                    tunnel::relay(ours, theirs, websocket).await;
                }
            };
            if closed.run_until_cancelled(tunnel).await.is_some() {
                in_flight.cut = None;
            }
            drop((permit, in_flight));
        });
        response.map(|_| Either::Right(http_body_util::Full::default()))
    }
}
