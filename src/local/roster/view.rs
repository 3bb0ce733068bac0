//! What one daemon tells another of its local revisions. The two may be of different releases, so a field that is
//! added needs a default.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::local::pod::Serving;
use crate::revision::{Revision, RevisionId};

pub type View = Vec<RevisionView>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionView {
    pub id: RevisionId,
    /// A revision that no longer runs can have pods left.
    pub is_running: bool,
    pub desired_pods: Option<u32>,
    /// The requests that wait for a pod at the revision's ingress.
    pub waiting_requests: u32,
    pub pods: Vec<LivePod>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LivePod {
    /// The end of the pod's name.
    pub number: u64,
    /// The pod's `POD_INDEX`.
    pub index: u32,
    pub stage: Stage,
    /// The id of the pod's process group.
    pub group: Option<i32>,
    pub budget: Option<BudgetShare>,
    /// `None` for a worker, and until the pod is ready.
    pub addresses: Option<Addresses>,
    pub open_requests: u32,
}

/// In the order in which pods are given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Leaving,
    #[default]
    Starting,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetShare {
    pub name: String,
    pub per_pod: u32,
}

impl BudgetShare {
    pub fn of(revision: &Revision) -> Option<Self> {
        let spec = revision.spec();
        spec.settings
            .budget
            .as_ref()
            .map(|budget| Self { name: budget.name.clone(), per_pod: budget.per_pod })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub requests: SocketAddr,
    pub stats: SocketAddr,
    pub app_port: u16,
}

impl Addresses {
    pub fn of(serving: &Serving) -> Self {
        Self { requests: serving.requests, stats: serving.stats, app_port: serving.app_port }
    }
}
