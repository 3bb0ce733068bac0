//! What an operator must know that no revision's numbers show: a refused reload, and refused workloads.

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};

use super::ServerState;
use super::selection::Selection;
use crate::autoscaler::time::Second;
use crate::revision::RevisionId;

/// One mistake in a template can refuse every workload of a cluster.
const MAX_REFUSED: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub struct Overview {
    /// Why the config file is not in force, or not all of it.
    pub reload_error: Option<String>,
    /// Why the cluster's revisions may be out of date.
    pub discovery_error: Option<String>,
    /// The first of those that pass the filter, in order of name. Some are no revisions.
    pub refused_workloads: Vec<RefusedWorkload>,
    /// How many workloads are refused, whatever the filter.
    pub refused_count: usize,
    pub now: Second,
}

#[derive(Serialize, Deserialize)]
pub struct RefusedWorkload {
    #[serde(flatten)]
    pub id: RevisionId,
    pub reason: String,
    pub message: String,
}

pub async fn serve(State(shared): State<ServerState>, Query(selection): Query<Selection>) -> Json<Overview> {
    let refusals = shared.registry.refusals();
    let refused_count = refusals.len();
    let listed = refusals.into_iter().filter(|(id, _)| selection.has_name(id)).take(MAX_REFUSED);
    Json(Overview {
        reload_error: shared.reload_error.load().as_deref().cloned(),
        discovery_error: shared.registry.health().problem.clone(),
        refused_workloads: listed
            .map(|(id, refusal)| RefusedWorkload {
                id,
                reason: refusal.reason.name().to_owned(),
                message: refusal.message,
            })
            .collect(),
        refused_count,
        now: shared.clock.now(),
    })
}
