//! Planning a Service's EndpointSlices, which lead to the activators or to the pods.
//!
//! A slice has one number for each port, so endpoints with other numbers go in another slice. An endpoint never moves
//! between slices: the new ones are added first, and the old ones then turn `terminating` where they are.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hasher;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::autoscaler::scaling::{Decision, LimitKind};
use crate::kubernetes::objects::{Backend, EndpointSlice, MANAGER, ServicePort};
use crate::kubernetes::store::Key;
use crate::kubernetes::workloads::services::Routing;
use crate::kubernetes::writer::write::Write;
use crate::revision::ports::PortNumbers;
use crate::revision::{Action, RevisionId};

/// The API's limit for one slice.
const MAX_ENDPOINTS: usize = 1000;
/// How long the activators are given to find a daemon that has just started, by DNS, and report to it. Until they
/// have, it sees none of the load that goes through them, and would take them out in mid-burst.
pub(super) const WARM_UP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct DesiredRoute {
    pub proxy_mode: bool,
    /// No pod is wanted, and the retention period does not outlast the grace period. A hold may still keep pods.
    pub is_going_to_zero: bool,
}

impl DesiredRoute {
    /// A workload that is only observed leads to the activators only while it has no ready pod.
    pub fn of(decision: &Decision, action: Action) -> Self {
        let is_retained = decision.limits.iter().any(|step| step.limit == LimitKind::RetentionPeriod);
        let is_scaled = action == Action::Scale;
        Self {
            proxy_mode: is_scaled && decision.is_proxied(),
            is_going_to_zero: is_scaled
                && (decision.desired_pods == 0 || (decision.inactive && !is_retained)),
        }
    }
}

#[derive(Clone)]
pub struct ObservedSlices {
    pub id: RevisionId,
    pub kind: String,
    pub action: Action,
    /// Our Lease, with which the slices are signed.
    pub lease: Option<Key>,
    pub routing: Routing,
    /// The slices that the workload owns, by name.
    pub slices: Vec<(Arc<str>, EndpointSlice)>,
    pub pods: Vec<Backend>,
    /// The ready endpoints in Kubernetes' own slices of the Service.
    pub selected: HashSet<IpAddr>,
    /// The ready activators, each with the ports that it has opened for this revision.
    pub activators: Vec<(Backend, PortNumbers)>,
    /// The endpoints in `slices` that may still have connections.
    pub undrained: HashSet<SocketAddr>,
    /// The time since the daemon started, or took on another share of the revisions.
    pub watched_for: Duration,
}

/// An endpoint, with the names and numbers of its further ports.
type Endpoint = (Backend, Vec<(String, u16)>);

/// Where a Service is to lead.
struct Wanted {
    is_on_activators: bool,
    endpoints: Vec<Endpoint>,
}

impl ObservedSlices {
    /// `None` leaves the slices as they are.
    fn without_selector(&self, decided: DesiredRoute) -> Option<Wanted> {
        let was_on_activators = self.slices.iter().any(|(_, it)| it.is_on_activators);
        let is_early = was_on_activators && self.watched_for < WARM_UP;
        // Activators that we do not hear from may be about to connect, and still hold requests.
        if self.activators.is_empty() && (is_early || (was_on_activators && self.pods.is_empty())) {
            return None;
        }
        let wants_activators =
            self.pods.is_empty() || decided.proxy_mode || (is_early && self.action == Action::Scale);
        let is_on_activators = wants_activators && !self.activators.is_empty();
        let backends = match is_on_activators {
            true => self.activators.iter().map(|(backend, _)| backend.clone()).collect(),
            false => self.pods.clone(),
        };
        Some(Wanted {
            is_on_activators,
            endpoints: backends.into_iter().map(|it| (it, Vec::new())).collect(),
        })
    }

    /// `None` leaves the slices as they are.
    fn beside_selector(
        &self,
        decided: DesiredRoute,
        main: &ServicePort,
        others: &[ServicePort],
    ) -> Option<Wanted> {
        let at_own_ports = |(activator, numbers): &(Backend, PortNumbers)| {
            let address = SocketAddr::new(activator.address.ip(), *numbers.get(&main.name)?);
            let others = others.iter().map(|port| Some((port.name.clone(), *numbers.get(&port.name)?)));
            Some((Backend { address, pod: activator.pod.clone() }, others.collect::<Option<_>>()?))
        };
        let is_served = self.pods.iter().any(|pod| self.selected.contains(&pod.address.ip()));
        let activators = self.activators.iter().filter(|_| !is_served || decided.is_going_to_zero);
        let endpoints = Vec::from_iter(activators.filter_map(at_own_ports));
        // While nothing else serves, activators that we do not hear from are better than none.
        (is_served || !endpoints.is_empty()).then_some(Wanted { is_on_activators: true, endpoints })
    }

    /// The endpoints of a slice that are not wanted anywhere, and may still have connections.
    fn departing(&self, slice: &EndpointSlice, wanted: &HashSet<SocketAddr>, room: usize) -> Vec<Backend> {
        // A proxy that finds one endpoint both ready and terminating may believe either.
        let is_listed =
            |address: &SocketAddr| wanted.contains(address) || self.selected.contains(&address.ip());
        let departing =
            slice.endpoints().filter(|it| self.undrained.contains(&it.address) && !is_listed(&it.address));
        let mut departing = Vec::from_iter(departing.cloned());
        departing.sort_by_key(|it| it.address);
        departing.truncate(room);
        departing
    }
}

/// ingress-nginx finds a Service's slices by the start of their names. Two workloads may share a Service.
fn slice_name(
    id: &RevisionId,
    service: &str,
    is_on_activators: bool,
    (backend, others): &Endpoint,
) -> Arc<str> {
    let mut hasher = fnv::FnvHasher::with_key(id.stable_hash());
    hasher.write(&[is_on_activators.into(), backend.address.is_ipv6().into()]);
    hasher.write(&backend.address.port().to_be_bytes());
    for (name, number) in others {
        hasher.write(name.as_bytes());
        hasher.write(&number.to_be_bytes());
    }
    format!("{service}-{MANAGER}-{:016x}", hasher.finish()).into()
}

pub fn plan(decided: Option<DesiredRoute>, observed: &ObservedSlices) -> Vec<Write> {
    let ObservedSlices { id, slices, .. } = observed;
    let delete = |name: &Arc<str>| Write::DeleteSlice { name: name.clone() };
    let (service, port, wanted) = match (&observed.routing, decided) {
        (Routing::Off, _) => return slices.iter().map(|(name, _)| delete(name)).collect(),
        (Routing::To { service, port, beside_selector }, Some(decided)) => match beside_selector {
            Some(others) => (service, port, observed.beside_selector(decided, port, others)),
            None => (service, port, observed.without_selector(decided)),
        },
        _ => return vec![],
    };
    let Some(Wanted { is_on_activators, endpoints }) = wanted else { return vec![] };
    let addresses = HashSet::from_iter(endpoints.iter().map(|(backend, _)| backend.address));
    let mut planned = BTreeMap::new();
    for endpoint in endpoints {
        let name = slice_name(id, service, is_on_activators, &endpoint);
        let slice = planned.entry(name).or_insert_with(|| EndpointSlice {
            workload: id.name.to_string(),
            kind: observed.kind.clone(),
            service: service.clone(),
            port_name: port.name.clone(),
            other_ports: endpoint.1,
            target_port: port.target.clone(),
            lease: observed.lease.clone(),
            is_on_activators,
            backends: Vec::new(),
            departing: Vec::new(),
        });
        if slice.backends.len() < MAX_ENDPOINTS {
            slice.backends.push(endpoint.0);
        }
    }
    let is_wake = observed.selected.is_empty() && slices.iter().all(|(_, it)| it.backends.is_empty());
    let mut writes = Vec::new();
    for (name, slice) in &mut planned {
        let current = slices.iter().find(|(it, _)| it == name).map(|(_, slice)| slice);
        let room = MAX_ENDPOINTS - slice.backends.len();
        slice.departing = current.map(|it| observed.departing(it, &addresses, room)).unwrap_or_default();
        if current != Some(slice) {
            writes.push(Write::ApplySlice { name: name.clone(), slice: slice.clone().into(), is_wake });
        }
    }
    // The other slices go only once their successors have been seen, so that the Service is never without endpoints.
    if !writes.is_empty() {
        return writes;
    }
    let retire = |(name, current): &(Arc<str>, EndpointSlice)| {
        let departing = observed.departing(current, &addresses, MAX_ENDPOINTS);
        // An endpoint that has ended must go, as its address is given to another pod.
        if departing.is_empty() {
            return Some(delete(name));
        }
        let lease = observed.lease.clone();
        let slice = EndpointSlice {
            is_on_activators: false,
            backends: Vec::new(),
            departing,
            lease,
            ..current.clone()
        };
        (slice != *current).then(|| Write::ApplySlice {
            name: name.clone(),
            slice: slice.into(),
            is_wake: false,
        })
    };
    slices.iter().filter(|(name, _)| !planned.contains_key(name)).filter_map(retire).collect()
}
