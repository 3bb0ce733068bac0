//! What periodic tasks ask of all the workloads, kept up as each changes so that none walks the cluster.

use std::collections::BTreeSet;

use super::Objects;
use crate::config::ACTION;
use crate::revision::{Action, RevisionId};

#[derive(Default)]
pub struct WorkloadIndex {
    /// The names that a slice of ours is for, and that no workload has.
    pub departed: BTreeSet<RevisionId>,
    /// The workloads that another install's Lease claims.
    pub claimed_by_others: BTreeSet<RevisionId>,
    /// These two say whether any workload has ever asked for that.
    pub asks_for_scaling: bool,
    pub asks_for_routing: bool,
}

impl Objects {
    /// To be called when the workload or one of its slices has changed.
    pub fn reindex(&mut self, id: &RevisionId) {
        let workload = self.workloads.get(id);
        let has_departed = workload.is_none() && self.endpoint_slices.indexed_under(id).next().is_some();
        let is_claimed =
            workload.is_some_and(|it| self.claims(id, it).any(|lease| !self.installs.is_ours(lease)));
        let index = &mut self.index;
        for (ids, belongs) in
            [(&mut index.departed, has_departed), (&mut index.claimed_by_others, is_claimed)]
        {
            if belongs {
                ids.insert(id.clone())
            } else {
                ids.remove(id)
            };
        }
        index.asks_for_scaling |=
            workload.is_some_and(|it| (ACTION.parse)(&it.object.action) == Some(Action::Scale));
        index.asks_for_routing |= workload.is_some_and(|it| it.service().is_some());
    }
}
