//! What one revision's replayed decisions come to.

use serde::{Serialize, Serializer};

use super::Replayed;
use crate::autoscaler::time::Second;
use crate::revision::{IncidentEntry, Incidents, RevisionId};

/// Its times are by the wall clock.
#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub id: RevisionId,
    pub start: Second,
    pub end: Second,
    pub decisions: u64,
    /// Unknown unless the replay goes by other settings than the daemon had.
    pub differing_decisions: Option<u64>,
    /// The highest panic load.
    pub peak_load: Option<f64>,
    pub min_ready_pods: u32,
    pub max_ready_pods: u32,
    pub max_desired_pods: u32,
    #[serde(serialize_with = "described")]
    pub incidents: Incidents,
}

fn described<S: Serializer>(incidents: &Incidents, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(incidents.iter().map(IncidentEntry::from))
}

impl Summary {
    pub fn new(id: RevisionId, start: Second) -> Self {
        Self {
            id,
            start,
            end: start,
            decisions: 0,
            differing_decisions: None,
            peak_load: None,
            min_ready_pods: u32::MAX,
            max_ready_pods: 0,
            max_desired_pods: 0,
            incidents: Incidents::unbounded(),
        }
    }

    pub fn add(&mut self, replayed: &Replayed) {
        let Replayed { decision, wall, .. } = *replayed;
        (self.start, self.end) = (self.start.min(wall), self.end.max(wall));
        self.decisions += 1;
        if replayed.recorded.is_some() {
            *self.differing_decisions.get_or_insert(0) += u64::from(replayed.differing().is_some());
        }
        let load = decision.assessment.map(|assessment| assessment.panic_load);
        self.peak_load = self.peak_load.into_iter().chain(load).reduce(f64::max);
        self.min_ready_pods = self.min_ready_pods.min(decision.ready_pods);
        self.max_ready_pods = self.max_ready_pods.max(decision.ready_pods);
        self.max_desired_pods = self.max_desired_pods.max(decision.desired_pods);
        self.incidents.record(wall, decision);
    }
}
