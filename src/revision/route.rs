//! What an activator needs to know of a revision.

use std::collections::HashSet;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::ports::RoutedPort;
use super::{Action, Revision, RevisionId};
use crate::autoscaler::policy::acts_on_waiting;
use crate::autoscaler::scaling::{Decision, permits_per_pod};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    #[serde(flatten)]
    pub id: RevisionId,
    /// Host names that mean this revision, in lower case, besides `NAME.NAMESPACE`.
    pub hosts: Vec<String>,
    /// Where the ready pods take requests, in an order that every activator shares.
    pub pods: Vec<SocketAddr>,
    /// Pods that are not ready yet, and may have requests once their sidecars say that their apps are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starting_pods: Vec<SocketAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passive_paths: Vec<String>,
    /// How many requests all activators together may have at one pod; `None` for no limit.
    pub seats_per_pod: Option<u32>,
    /// The wait from which a request is reported as delayed. Without it, no waits are reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_wait_microseconds: Option<u64>,
    /// Whether a queue is to be reported as soon as it forms or doubles.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub acts_on_waiting: bool,
    pub desired_pods: Option<u32>,
    pub proxy_mode: bool,
    /// Only while `pods` is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_pod: Option<NoPod>,
    /// The Service's ports that each get a port of their own on the activators.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<RoutedPort>,
}

/// What keeps a revision from having a ready pod, when that is more than a start under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoPod {
    /// Clients read the cause, so it quotes nothing of a config or of a pod's output.
    pub cause: String,
    /// Once this has lasted so long, requests are refused. With `None`, they wait until their timeout.
    pub hold_seconds: Option<u64>,
}

impl NoPod {
    /// A short pause, as for a change of the database, loses no request.
    const PAUSE_HOLD_SECONDS: u64 = 30;

    fn by_decision(decision: &Decision) -> Option<Self> {
        let (cause, hold_seconds) = match decision {
            Decision { desired_pods: 1.., .. } => return None,
            Decision { paused: Some(_), .. } => {
                ("the revision is paused at 0 pods", Some(Self::PAUSE_HOLD_SECONDS))
            }
            Decision { denied_pods: Some(1..), .. } => ("the revision's budget has no room", None),
            _ => return None,
        };
        Some(Self { cause: cause.to_owned(), hold_seconds })
    }
}

impl Route {
    /// `None` for a revision whose requests are none of our business.
    pub fn of(revision: &Revision) -> Option<Self> {
        let (spec, set) = (revision.spec(), revision.pods());
        let hosts = spec.hosts.clone()?;
        let status = revision.status();
        let answering: HashSet<_> = status.pods.iter().filter(|pod| pod.ready).map(|pod| &pod.name).collect();
        let ready = set.pods.iter().filter(|pod| pod.ready_since.is_some() || answering.contains(&pod.name));
        let mut pods: Vec<_> = ready.filter_map(|pod| pod.request_address()).collect();
        pods.sort_unstable();
        pods.dedup();
        let decision = status.decision.as_ref();
        // A listed pod that has yet to answer may be starting. One that has stopped answering is not.
        let dead = status.pods.iter().filter(|pod| !pod.ready && pod.answered_at.is_some()).count() as u32;
        let max_pods =
            set.expected.filter(|_| spec.action == Action::Observe).map(|it| it.saturating_sub(dead));
        Some(Self {
            id: revision.id.clone(),
            hosts,
            seats_per_pod: permits_per_pod(&spec.settings, pods.len().try_into().ok()?, max_pods, decision),
            max_wait_microseconds: spec.settings.max_wait.as_micros().try_into().ok(),
            acts_on_waiting: acts_on_waiting(spec.settings.policy),
            no_pod: pods
                .is_empty()
                .then(|| decision.and_then(NoPod::by_decision).or(set.no_pod.clone()))
                .flatten(),
            pods,
            starting_pods: set.starting.clone(),
            passive_paths: spec.passive_paths.clone(),
            ports: set.ports.clone(),
            desired_pods: decision.map(|it| it.desired_pods),
            proxy_mode: decision.and_then(Decision::proxy_mode).unwrap_or(true),
        })
    }
}
