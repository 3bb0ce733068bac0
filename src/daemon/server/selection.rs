//! Which revisions a request for the list asks for, and in which order.

use serde::{Deserialize, Deserializer};

use super::Summary;
use crate::autoscaler::scaling::Cause;
use crate::revision::RevisionId;

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Name,
    Urgency,
}

/// A state to filter by. A revision may be in several.
#[derive(Clone, Copy, Deserialize, clap::ValueEnum, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StateFilter {
    Overloaded,
    Stale,
    Capped,
    Negative,
    Panic,
    Activating,
    Paused,
    Scheduled,
    Refused,
    Zero,
}

impl StateFilter {
    fn holds(self, summary: &Summary) -> bool {
        match self {
            Self::Overloaded => summary.negative_ebc_cause == Some(Cause::Overloaded),
            Self::Stale => summary.stale || summary.signals.iter().any(|signal| signal.stale),
            Self::Capped => {
                summary.unmet_pods.is_some_and(|pods| pods > 0)
                    || matches!(summary.negative_ebc_cause, Some(Cause::AtMaxScale | Cause::OverBudget))
            }
            Self::Negative => summary.excess_burst_capacity.is_some_and(|ebc| ebc < 0),
            Self::Panic => summary.panic_mode == Some(true) && summary.panic_after_start != Some(true),
            Self::Activating => summary.activating == Some(true),
            Self::Paused => summary.paused,
            Self::Scheduled => summary.schedule_min_scale.or(summary.schedule_max_scale).is_some(),
            Self::Refused => summary.refused.is_some(),
            Self::Zero => summary.ready_pods == Some(0) && summary.desired_pods == Some(0),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// A part of `namespace/name`, in any case.
    #[serde(deserialize_with = "lowercase")]
    filter: String,
    state: Option<StateFilter>,
    pub order: Order,
    pub offset: usize,
    pub limit: Option<usize>,
}

fn lowercase<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(String::deserialize(deserializer)?.to_lowercase())
}

impl Selection {
    pub fn has_name(&self, id: &RevisionId) -> bool {
        self.filter.is_empty() || id.to_string().to_lowercase().contains(&self.filter)
    }

    pub fn has_state(&self, summary: &Summary) -> bool {
        self.state.is_none_or(|state| state.holds(summary))
    }
}
