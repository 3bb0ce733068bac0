//! A router's revisions, and which of them a request means.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::{HeaderName, Request};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::backlog::{Backlog, InServeMode};
use super::hosts::Hosts;
use super::starting::StartingPods;
use crate::autoscaler::scaling::Share;
use crate::net::tls::Connector;
use crate::proxy::wait_log::GrownQueues;
use crate::proxy::{RequestMetrics, headers};
use crate::revision::ports::RoutedPort;
use crate::revision::{RevisionId, Route};

const NAMESPACE_HEADER: HeaderName = HeaderName::from_static("knative-serving-namespace");
const REVISION_HEADER: HeaderName = HeaderName::from_static("knative-serving-revision");

/// What in a request names its revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RouteBy {
    /// Knative-Serving-Revision if the request has it, and otherwise Host
    Header,
    /// Host alone
    Host,
}

pub enum Lookup {
    By(RouteBy),
    /// The router is this revision's alone.
    Only(RevisionId),
}

pub struct Routes {
    in_serve_mode: InServeMode,
    epoch: Instant,
    share: Share,
    revisions: HashMap<RevisionId, (Route, Arc<Backlog>)>,
    hosts: Hosts,
    pub starting: StartingPods,
    /// Every shard is heard from, so a revision that is not here does not exist.
    pub is_complete: bool,
    /// The TLS settings for the pods of every revision that is added.
    pub tls: Option<Connector>,
    /// Notified when the Services' ports that the routes name may have changed.
    pub ports_changed: Arc<Notify>,
    pub(super) grown_queues: Arc<GrownQueues>,
}

impl Routes {
    pub fn new(epoch: Instant, in_serve_mode: InServeMode) -> Self {
        Self {
            in_serve_mode,
            epoch,
            share: Share::ALL,
            revisions: HashMap::new(),
            hosts: Hosts::default(),
            starting: StartingPods::default(),
            is_complete: false,
            tls: None,
            ports_changed: Arc::default(),
            grown_queues: Arc::default(),
        }
    }

    pub fn has(&self, id: &RevisionId) -> bool {
        self.revisions.contains_key(id)
    }

    pub fn set_share(&mut self, share: Share) {
        if std::mem::replace(&mut self.share, share) != share {
            self.all().for_each(|(route, backlog)| backlog.follow(route, share));
        }
    }

    /// `metrics` is called for a revision that is new.
    pub fn set(&mut self, mut route: Route, metrics: impl FnOnce() -> Arc<RequestMetrics>) {
        self.starting.follow(&mut route);
        let known = self.revisions.get(&route.id).map_or(&[][..], |(known, _)| &known.ports);
        let listener = |port: &RoutedPort| (port.name.clone(), port.pods.is_none());
        if known.iter().map(listener).ne(route.ports.iter().map(listener)) {
            self.ports_changed.notify_one();
        }
        let backlog = self.take(&route.id).unwrap_or_else(|| {
            let tls = self.tls.as_ref().map(|it| it.for_pods_of(&route.id));
            Backlog::new(
                route.id.clone(),
                self.epoch,
                self.in_serve_mode,
                metrics(),
                tls,
                self.grown_queues.clone(),
            )
            .into()
        });
        backlog.follow(&route, self.share);
        self.hosts.add(&route.id, &route.hosts);
        self.revisions.insert(route.id.clone(), (route, backlog));
    }

    /// A starting pod is among the route's pods for as long as its latest check has passed.
    pub fn record_check(&mut self, id: &RevisionId, pod: SocketAddr, has_passed: bool) {
        if self.starting.record(id, pod, has_passed)
            && let Some((route, _)) = self.revisions.get(id)
        {
            let mut route = route.clone();
            route.pods.retain(|pod| !route.starting_pods.contains(pod));
            self.set(route, Arc::default);
        }
    }

    pub fn backlog(&self, id: &RevisionId) -> Option<&Backlog> {
        self.revisions.get(id).map(|(_, backlog)| &**backlog)
    }

    pub fn remove(&mut self, id: &RevisionId) {
        self.starting.remove(id);
        if let Some(backlog) = self.take(id) {
            backlog.close();
            self.ports_changed.notify_one();
        }
    }

    fn take(&mut self, id: &RevisionId) -> Option<Arc<Backlog>> {
        let (route, backlog) = self.revisions.remove(id)?;
        self.hosts.remove(id, &route.hosts);
        Some(backlog)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Route, &Arc<Backlog>)> {
        self.revisions.values().map(|(route, backlog)| (route, backlog))
    }

    /// The revision's backlog, if one of its ready pods is at `ip`.
    pub fn of_pod(&self, id: &RevisionId, ip: IpAddr) -> Option<Arc<Backlog>> {
        let (route, backlog) = self.revisions.get(id)?;
        route.pods.iter().any(|pod| pod.ip() == ip).then(|| backlog.clone())
    }

    /// Takes the headers that name a revision off the request, unless `lookup` ignores the request.
    pub fn find<B>(&self, request: &mut Request<B>, lookup: &Lookup) -> Result<Arc<Backlog>, String> {
        let id = match lookup {
            Lookup::Only(id) => id,
            Lookup::By(by) => {
                let mut take = |name| {
                    let value = request.headers_mut().remove(name)?;
                    Some(String::from_utf8_lossy(value.as_bytes()).into())
                };
                match (take(NAMESPACE_HEADER), take(REVISION_HEADER)) {
                    (namespace, Some(name)) if *by == RouteBy::Header => &RevisionId {
                        namespace: namespace.unwrap_or_else(|| RevisionId::DEFAULT_NAMESPACE.into()),
                        name,
                    },
                    _ => self.hosts.find(headers::host(request).unwrap_or_default())?,
                }
            }
        };
        let (_, backlog) =
            self.revisions.get(id).ok_or_else(|| format!("no revision {:?}", id.to_string()))?;
        Ok(backlog.clone())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn route(id: &str, hosts: &[&str], pods: u16) -> Route {
        Route {
            id: id.parse().unwrap(),
            hosts: hosts.iter().map(ToString::to_string).collect(),
            pods: (1..=pods).map(|port| ([127, 0, 0, 1], port).into()).collect(),
            starting_pods: Vec::new(),
            passive_paths: Vec::new(),
            seats_per_pod: None,
            max_wait_microseconds: None,
            acts_on_waiting: false,
            desired_pods: None,
            no_pod: None,
            ports: Vec::new(),
            proxy_mode: true,
        }
    }

    pub fn routes() -> Routes {
        let mut routes = Routes::new(Instant::now(), InServeMode::AskToReconnect);
        routes.set(route("shop/app", &["web", "shop.test"], 1), Arc::default);
        routes.set(route("lab/app", &["web"], 1), Arc::default);
        routes
    }

    fn find(routes: &Routes, host: &str) -> Option<String> {
        let mut request = Request::get("/").header("host", host).body(()).unwrap();
        routes.find(&mut request, &Lookup::By(RouteBy::Host)).ok().map(|backlog| backlog.id.to_string())
    }

    #[test]
    fn a_host_means_a_revision_only_while_no_other_claims_it() {
        let mut routes = routes();
        for host in ["app.shop", "App.Shop.svc.cluster.local.:80", "shop.test:8080"] {
            assert_eq!(find(&routes, host).as_deref(), Some("shop/app"), "{host}");
        }
        for host in ["web", "app", "[::1]", "127.0.0.1:80", "", "shop.test.example.test"] {
            assert_eq!(find(&routes, host), None, "{host}");
        }
        routes.remove(&"shop/app".parse().unwrap());
        assert_eq!((find(&routes, "web").as_deref(), find(&routes, "shop.test")), (Some("lab/app"), None));
    }
}
