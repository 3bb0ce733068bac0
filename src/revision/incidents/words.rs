//! An incident in one line, without its time and length.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Incident, IncidentKind};
use crate::autoscaler::scaling::Cause;

/// An incident as JSON gives it.
#[derive(Serialize, Deserialize)]
pub struct IncidentEntry {
    #[serde(flatten)]
    pub incident: Incident,
    description: String,
}

impl From<&Incident> for IncidentEntry {
    fn from(incident: &Incident) -> Self {
        Self { incident: *incident, description: incident.to_string() }
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.cause) {
            (IncidentKind::Overload, Some(Cause::Activating)) => f.write_str("requests found no pod")?,
            (IncidentKind::Overload, _) => f.write_str("overloaded")?,
            (IncidentKind::Shortage, _) => f.write_str("short of pods")?,
            (IncidentKind::Stale, _) => f.write_str("the load could not be read")?,
            (IncidentKind::NegativeEbc, cause) => {
                write!(f, "negative EBC ({})", cause.map_or("", Cause::name))?
            }
        }
        f.write_str(match if self.kind == IncidentKind::Shortage { self.cause } else { self.limited_by } {
            Some(Cause::AtMaxScale) => " at max-scale",
            Some(Cause::OverBudget) => " while its budget was used up",
            Some(Cause::Paused) => " while paused",
            Some(Cause::PodsNotReady | Cause::Activating) => " while pods were not ready",
            _ => "",
        })?;
        if self.spells > 1 {
            write!(f, ", in {} spells", self.spells)?;
        }
        if let Some(load) = self.peak_load {
            write!(f, "; peak load {load:.1}")?;
        }
        write!(f, "; pods: {}", self.min_ready_pods)?;
        if self.max_ready_pods > self.min_ready_pods {
            write!(f, " to {}", self.max_ready_pods)?;
        }
        write!(f, " ready, {} desired", self.max_desired_pods)?;
        if let Some(pods) = self.max_needed_pods {
            write!(f, ", up to {pods} needed")?;
        }
        if let Some(seconds) = self.longest_wait_seconds {
            write!(f, "; longest wait {seconds:.1} s")?;
        }
        match self.lost_requests {
            None => Ok(()),
            Some(1) => f.write_str("; 1 request lost"),
            Some(lost) => write!(f, "; {lost} requests lost"),
        }
    }
}
