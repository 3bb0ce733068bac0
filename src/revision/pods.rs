//! What discovery knows of a revision's pods.

use std::net::SocketAddr;
use std::sync::Arc;

use super::ports::RoutedPort;
use super::{Action, Endpoint, LoadSource, NoPod, Source, Spec};
use crate::autoscaler::Discovered;
use crate::autoscaler::budget::Pods;
use crate::autoscaler::sample::Failure;
use crate::autoscaler::scaling::{
    Activity, Observation, Origin, PodSource, RequestPath, ScaleDownHolds, Start,
};
use crate::autoscaler::time::Second;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Unique within the revision.
    pub name: Arc<str>,
    pub endpoint: Endpoint,
    /// When a pod started that discovery knows to be ready. `None` for one that is ready only by
    /// its own answers.
    pub ready_since: Option<Second>,
    /// Where an activator sends requests, at the endpoint's address.
    pub request_port: Option<u16>,
    /// The app's own port at the endpoint's address, where discovery knows it. Signals read there by default.
    pub app_port: Option<u16>,
}

impl Pod {
    pub fn request_address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.endpoint.address()?.ip(), self.request_port?))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSet {
    /// The pods to scrape.
    pub pods: Vec<Pod>,
    /// Where the pods take requests that are still starting, and whose sidecars can tell when they are ready.
    pub starting: Vec<SocketAddr>,
    /// How many pods exist, are listed or are asked for, ready or not, where that is known.
    pub expected: Option<u32>,
    /// Where we set the count: how many exist, in any state, until they have ended.
    pub existing: u32,
    /// The pods among `existing` that have been told to stop.
    pub draining: u32,
    /// Why the pods could not be found out. The fields above are then the last that were known.
    pub problem: Option<Failure>,
    /// Why pods are missing, although the fields above are right.
    pub note: Option<Failure>,
    /// The activity for the revision's claim on a budget, while all of its load is idle WebSockets.
    pub true_activity: Option<Activity>,
    /// What keeps every pod from starting, for the requests that wait.
    pub no_pod: Option<NoPod>,
    /// The ports of a Service that keeps its selector.
    pub ports: Vec<RoutedPort>,
    /// Read once, when the first decision is prepared.
    pub origin: Origin,
    pub unreachable: bool,
    pub no_activator: bool,
    /// The revision's settings are only the valid part of what was written.
    pub invalid_settings: bool,
    /// As far as we have seen, clients are still sent straight to the pods, whatever the mode.
    pub bypasses_activator: bool,
    /// Since when the revision has waited for a first pod, where that is known from before our start.
    pub waking_since: Option<Second>,
    pub rival: RivalDecision,
}

/// What Knative's own autoscaler or a workload's HPA has decided, where it has the revision and has said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RivalDecision {
    pub desired_pods: Option<u32>,
    pub proxy_mode: Option<bool>,
}

impl PodSet {
    /// `has_activators` tells whether any of our activators is connected.
    pub fn discovered(&self, spec: &Spec, has_activators: impl FnOnce() -> bool) -> Discovered {
        let listed = matches!(spec.source, Source::Endpoints | Source::Dns);
        // Listed queue-proxies are taken to have Knative's activator in front of them. Other listed pods have only
        // ours.
        let is_unrouted = listed
            && spec.load_source != LoadSource::QueueProxy
            && !(spec.hosts.is_some() && has_activators());
        // Nothing would tell that such a revision is idle.
        let signals = &spec.settings.signals;
        let has_only_resources = spec.load_source == LoadSource::Unmeasured
            && !signals.is_empty()
            && signals.iter().all(|signal| signal.is_resource());
        let seen = Observation {
            expected_pods: self.expected,
            // Beside Knative, we go by the pods that Knative goes by, so that equal loads give equal decisions.
            is_observed: spec.action == Action::Observe
                && matches!(spec.source, Source::Deployment | Source::Workload),
            path: RequestPath {
                unreachable: self.unreachable,
                no_activator: (self.no_activator || is_unrouted || has_only_resources)
                    && !spec.wakes_without_requests(),
                bypasses_activator: self.bypasses_activator,
                hears_activators: spec.hosts.is_some(),
                ..RequestPath::default()
            },
            holds: ScaleDownHolds { invalid_settings: self.invalid_settings, ..ScaleDownHolds::default() },
            load_kind: spec.load_kind(),
            pod_source: if listed { PodSource::Listed } else { PodSource::Managed },
            ..Observation::default()
        };
        let start = Start { origin: self.origin, waking_since: self.waking_since };
        Discovered { seen, start, has_no_pods: self.pods.is_empty() && self.problem.is_none() }
    }

    pub fn counts(&self) -> Pods {
        let (ready, existing, draining) = (self.pods.len() as u32, self.existing, self.draining);
        Pods { asked_for: self.expected.unwrap_or(ready), ready, existing, draining, ..Pods::default() }
    }

    /// Endpoints that nobody vouches for.
    pub fn listed(named: impl IntoIterator<Item = (String, Endpoint)>, request_port: Option<u16>) -> Self {
        let pod = |(name, endpoint): (String, _)| Pod {
            name: name.into(),
            endpoint,
            ready_since: None,
            request_port,
            app_port: None,
        };
        let pods: Vec<_> = named.into_iter().map(pod).collect();
        Self { expected: u32::try_from(pods.len()).ok(), pods, ..Self::default() }
    }
}
