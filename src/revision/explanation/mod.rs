//! A decision in plain words. It only words what the decision carries, and works nothing out again.

mod capacity;
mod steps;
#[cfg(test)]
mod tests;
mod words;

use serde::{Deserialize, Serialize};

pub use words::{number, pods};

use super::{Spec, remedies};
use crate::autoscaler::budget::Room;
use crate::autoscaler::remedy::Situation;
use crate::autoscaler::scaling::{Cause, Decision};
use crate::autoscaler::settings::Pause;
use capacity::{cause, denial, shortage, sum, unnamed_cap};
use steps::count;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// What must be known before trusting the rest.
    pub warnings: Vec<String>,
    /// How the EBC comes about.
    pub sum: Option<String>,
    /// Why the EBC is negative, the pods are overloaded, or a worker is short of pods.
    pub cause: Option<String>,
    /// What would meet the demand, or make the EBC 0 or more. Each remedy stands alone.
    pub remedies: Vec<String>,
    /// How the desired count comes about, step by step.
    pub count: Vec<String>,
    /// How the count compares with that of Knative or an HPA, while one of them is in charge.
    #[serde(default)]
    pub comparison: Vec<String>,
}

impl Explanation {
    /// `likely_error` is the latest reason why the load could not be read.
    pub fn of(
        decision: Option<&Decision>,
        spec: &Spec,
        room: Option<Room>,
        likely_error: Option<String>,
    ) -> Self {
        let because = likely_error.map(|likely_error| format!(" ({likely_error})")).unwrap_or_default();
        let Some(decision) = decision else {
            let warning = format!("No pod has answered yet{because}, so nothing has been decided.");
            return Self { warnings: vec![warning], ..Self::default() };
        };
        let (load, settings) = (decision.assessment.as_ref(), &spec.settings);
        let situation = &Situation { decision, definition: &spec.definition, settings, room };
        let (is_a_worker, is_unread) =
            (decision.is_for_a_worker(), decision.stale && decision.ready_pods > 0);
        let warnings = [
            (decision.stale && decision.ready_pods == 0, format!("Stale: no pod is ready{because}. Desired pods will not fall until one is.")),
            (is_unread && is_a_worker, format!("Stale: too few pods answer{because}. Desired pods will not fall.")),
            (is_unread && !is_a_worker, format!("Stale: too few pods answer{because}. The load is the last that could be read, and desired pods will not fall.")),
            (decision.activating && !because.is_empty(), format!("The first pod is not ready{because}.")),
            (decision.sizing.is_none(), "The stable window holds no sample, so the load is unknown.".to_owned()),
            (decision.held_requests_unseen, "Requests come through an activator that does not report. Those that it holds are not counted, so the load is a lower bound.".to_owned()),
        ];
        Self {
            warnings: warnings
                .into_iter()
                .filter_map(|(holds, warning)| holds.then_some(warning))
                .chain(decision.reason.as_ref().and_then(|it| it.warning()))
                .chain(decision.paused.map(Self::of_pause))
                .chain(
                    denial(decision, settings)
                        .filter(|_| decision.shortage_cause() != Some(Cause::OverBudget)),
                )
                .chain(load.and_then(|load| unnamed_cap(load, situation)))
                .collect(),
            sum: load.map(|load| sum(decision, load, settings)),
            cause: load
                .map_or_else(|| shortage(situation), |load| Some(cause(load.cause()?, load, situation))),
            remedies: situation.remedies().iter().map(|it| remedies::describe(it, situation)).collect(),
            count: count(decision, settings),
            comparison: Vec::new(),
        }
    }

    pub fn of_pause(pause: Pause) -> String {
        match pause {
            Pause::Held => {
                "Paused: load does not change the count. Remove burstscale/paused to resume.".to_owned()
            }
            Pause::Pinned(count) => {
                format!("Paused at {}. Remove burstscale/paused-pods to resume.", pods(count))
            }
        }
    }
}
