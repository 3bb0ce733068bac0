//! Finds a request's revision, holds the request until a pod has a permit, and reports it as load.
//!
//! Its owner fills in the routes and passes the reports on: the activator over its links to the daemons,
//! and a local ingress within the daemon.

mod backlog;
mod hosts;
mod overflow;
pub(super) mod routes;
mod starting;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

pub use backlog::{InServeMode, Reported};
pub use hosts::Hosts;
pub use routes::{Lookup, RouteBy, Routes};

use super::admission::{Admission, Admitted, OwnAnswer};
use super::dispatch::Dispatch;
use super::finished::{NO_ROUTES, UNKNOWN_REVISION, refuse_unrouted};
use super::gate::Gate;
use super::headers::{self, OVERFLOW};
use super::probes::{self, Prober};
use super::{MIN_AGE_TO_RECONNECT, OnDisconnect, Role, Timeouts};
use crate::net::{Listener, Peer};
use crate::revision::RevisionId;

pub type Loads = Vec<Reported>;

pub struct Options {
    pub lookup: Lookup,
    pub in_serve_mode: InServeMode,
    pub timeouts: Timeouts,
    pub on_disconnect: OnDisconnect,
    /// For how long the router still takes requests after it is told to stop, while the news spreads.
    pub drain_delay: Duration,
    /// Without this, the router takes no overflow from sidecars.
    pub is_live: Option<overflow::IsLive>,
    /// The seconds of load are counted from here, and each is reported as it ends.
    pub meter_epoch: Instant,
}

pub struct Router {
    pub routes: Mutex<Routes>,
    options: Options,
    gate: ArcSwap<Gate>,
    report: Box<dyn Fn(Loads) + Send + Sync>,
}

impl Router {
    pub fn new(options: Options, report: impl Fn(Loads) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            routes: Mutex::new(Routes::new(options.meter_epoch, options.in_serve_mode)),
            gate: Gate::new(Role::Activator, options.timeouts, options.on_disconnect, true).into(),
            report: Box::new(report),
            options,
        })
    }

    /// Sets the rules of future requests, in a router whose owner has the listener.
    pub fn set_rules(&self, timeouts: Timeouts, on_disconnect: OnDisconnect) {
        self.gate.store(Gate::new(Role::Activator, timeouts, on_disconnect, true));
    }

    /// Drains when `stop` completes, and then returns.
    pub async fn serve(self: &Arc<Self>, listener: Listener, stop: impl Future<Output = ()>) {
        self.gate.load_full().serve(listener, stop, self.options.drain_delay, self.clone()).await;
    }

    /// As [`Self::serve`], for a listener that stands for the port `name` of a revision's Service.
    pub async fn serve_port(
        self: Arc<Self>,
        listener: Listener,
        id: RevisionId,
        name: String,
        stop: CancellationToken,
    ) {
        let Options { timeouts, on_disconnect, drain_delay, .. } = self.options;
        let gate = Gate::new(Role::Activator, timeouts, on_disconnect, true);
        let port = Arc::new(ServicePort { router: self, gate: gate.clone(), lookup: Lookup::Only(id), name });
        gate.serve(listener, stop.cancelled(), drain_delay, port).await;
    }

    /// Reports the loads just as each second of the meters ends, and a queue as soon as it forms or doubles.
    pub(super) async fn keep_reporting(&self) -> Infallible {
        let mut seconds = tokio::time::interval_at(self.options.meter_epoch, Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let grown_queues = self.routes.lock().grown_queues.clone();
        loop {
            let loads = tokio::select! {
                _ = seconds.tick() => self.routes.lock().all().filter_map(|(_, backlog)| backlog.report()).collect(),
                grown = grown_queues.take() => {
                    let routes = self.routes.lock();
                    grown.iter().filter_map(|id| Some(routes.backlog(id)?.report_queue())).collect()
                }
            };
            (self.report)(loads);
        }
    }
}

impl Admission for Router {
    fn admit(&self, request: &mut Request<()>, peer: Peer) -> Result<Admitted, OwnAnswer> {
        let dispatch = match &self.options.is_live {
            Some(is_live) if headers::find(request.headers(), &OVERFLOW).is_some() => {
                self.admit_overflow(request, peer, is_live)?
            }
            _ => self.admit_by(&self.options.lookup, None, request, peer)?,
        };
        Ok(Admitted::new(self.gate.load_full(), dispatch))
    }
}

/// A listener that stands for one port of one revision's Service, whatever a request's `Host`.
struct ServicePort {
    router: Arc<Router>,
    gate: Arc<Gate>,
    lookup: Lookup,
    name: String,
}

impl Admission for ServicePort {
    fn admit(&self, request: &mut Request<()>, peer: Peer) -> Result<Admitted, OwnAnswer> {
        // The Service leads here only around zero. A connection that stayed would depend on us while pods are ready.
        if peer.stream.is_none() || peer.connected_at().elapsed() >= MIN_AGE_TO_RECONNECT {
            peer.ask_to_reconnect();
        }
        let dispatch = self.router.admit_by(&self.lookup, Some(&self.name), request, peer)?;
        Ok(Admitted::new(self.gate.clone(), dispatch))
    }
}

impl Router {
    /// `port` is the name of the Service's port that the request came by, where the listener tells that.
    fn admit_by<B>(
        &self,
        lookup: &Lookup,
        port: Option<&str>,
        request: &mut Request<B>,
        peer: Peer,
    ) -> Result<Dispatch, OwnAnswer> {
        headers::take(request.headers_mut(), &OVERFLOW);
        // The check is of this router, which is well without a pod.
        if Prober::of(request) == Some(Prober::LoadBalancer) {
            return Err(probes::passive_answer().into());
        }
        let found = {
            let routes = self.routes.lock();
            routes.find(request, lookup).map_err(|why| (routes.is_complete, why))
        };
        let backlog = found.map_err(|(is_complete, why)| match is_complete {
            true => refuse_unrouted(request, &peer, UNKNOWN_REVISION, why),
            false => {
                let cause = "the routes are incomplete, as a daemon or one of its shards is not connected";
                refuse_unrouted(request, &peer, NO_ROUTES, format!("{cause}: {why}"))
            }
        })?;
        let no_port =
            || refuse_unrouted(request, &peer, UNKNOWN_REVISION, "the Service no longer has this port");
        let limiter = backlog.limiter_of(port).ok_or_else(no_port)?;
        if backlog.is_passive(request) {
            return backlog.admit_passive(request, peer, limiter);
        }
        let report_first = |first| (self.report)(vec![first]);
        Ok(backlog.admit(request, peer, limiter, report_first))
    }
}
