//! Local ingresses. Each revision has a router in the daemon, which reads the revision and reports to it
//! directly. A listener only chooses among them, so a reload can move either without the other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use ipnet::IpNet;
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::admission::{Admission, Admitted, OwnAnswer};
use super::finished::{UNKNOWN_REVISION, refuse_unrouted};
use super::probes::{self, Prober};
use super::router::{Hosts, InServeMode, Loads, Lookup, Options, Router};
use super::{OnDisconnect, RequestMetrics, Timeouts, headers};
use crate::net::Peer;
use crate::revision::clock::Clock;
use crate::revision::{Revision, RevisionId, Route};
use crate::scrape::Schedule;

/// A local ingress takes no share with separate activators, which may be idle. The sidecars keep the hard limit.
///
/// The ingress lives while a listener has it, or a request waits for its answer to begin. From then on, the
/// sidecar's drain looks after the request.
pub struct LocalIngress {
    revision: Arc<Revision>,
    router: Arc<Router>,
    _follows: AbortOnDropHandle<Infallible>,
    _keeps_the_pods: Arc<DropGuard>,
}

impl LocalIngress {
    pub fn new(
        revision: Arc<Revision>,
        clock: Clock,
        metrics: Arc<RequestMetrics>,
        pods: Arc<DropGuard>,
    ) -> Arc<Self> {
        let options = Options {
            lookup: Lookup::Only(revision.id.clone()),
            in_serve_mode: InServeMode::Balance,
            timeouts: Timeouts::DEFAULT,
            on_disconnect: OnDisconnect::Cancel,
            drain_delay: Duration::ZERO,
            is_live: None,
            meter_epoch: Schedule::meter_epoch(clock, &revision.id),
        };
        // This is the ingress's name as an activator. Two overlap while an old one drains.
        let (name, reported) = (format!("ingress-{:x}", fastrand::u64(..)), revision.clone());
        let report = move |loads: Loads| {
            loads.into_iter().for_each(|it| reported.report(&name, it.load, it.waits, clock.now()));
        };
        let (router, mut changes) = (Router::new(options, report), revision.subscribe());
        let follow = {
            let (router, revision) = (router.clone(), revision.clone());
            move || Route::of(&revision).map(|route| router.routes.lock().set(route, || metrics.clone()))
        };
        // The route is there before the first request is accepted.
        follow();
        let reporting = router.clone();
        let follows = tokio::spawn(async move {
            let keep_following = async {
                while changes.changed().await.is_ok() {
                    follow();
                }
            };
            tokio::join!(keep_following, reporting.keep_reporting()).1
        });
        Arc::new(Self { revision, router, _follows: AbortOnDropHandle::new(follows), _keeps_the_pods: pods })
    }

    pub fn set_rules(&self, timeouts: Timeouts, on_disconnect: OnDisconnect) {
        self.router.set_rules(timeouts, on_disconnect);
    }
}

/// The revisions behind one listener.
#[derive(Default)]
pub struct Ingresses {
    /// Each ingress, with the proxies that it trusts.
    all: HashMap<RevisionId, (Arc<LocalIngress>, Vec<IpNet>)>,
    /// `None` when there is one revision and it has no `hosts`. That revision then takes every request.
    hosts: Option<Hosts>,
}

impl Ingresses {
    pub fn add(&mut self, ingress: Arc<LocalIngress>, trusted_proxies: Vec<IpNet>) {
        let revision = &ingress.revision;
        if let Some(hosts) = revision.spec().hosts.as_deref().filter(|hosts| !hosts.is_empty()) {
            self.hosts.get_or_insert_default().add(&revision.id, hosts);
        }
        self.all.insert(revision.id.clone(), (ingress, trusted_proxies));
    }

    pub fn ids(&self) -> impl Iterator<Item = &RevisionId> {
        self.all.keys()
    }
}

impl Admission for Ingresses {
    /// The request holds on to the chosen revision alone.
    fn admit(&self, request: &mut Request<()>, peer: Peer) -> Result<Admitted, OwnAnswer> {
        let chosen = match &self.hosts {
            Some(hosts) => hosts.find(headers::host(request).unwrap_or_default()).map(|id| self.all.get(id)),
            None => Ok(self.all.values().next()),
        };
        let chosen = chosen.and_then(|found| found.ok_or_else(|| "no revision is here".to_owned()));
        let (ingress, trusted_proxies) = chosen.map_err(|why| match Prober::of(request) {
            Some(Prober::LoadBalancer) => probes::passive_answer(),
            _ => refuse_unrouted(request, &peer, UNKNOWN_REVISION, why),
        })?;
        let client = peer.address().ip().to_canonical();
        if !client.is_loopback() && !trusted_proxies.iter().any(|network| network.contains(&client)) {
            headers::strip_forwarded(request.headers_mut());
        }
        let mut admitted = ingress.router.admit(request, peer)?;
        admitted.ingress = Some(ingress.clone());
        Ok(admitted)
    }
}
