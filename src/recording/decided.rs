//! What a decision came to. It changes seldom, so it is cheap to keep where the exact loads are not.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::autoscaler::scaling::{Cause, Decision};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedDecision {
    desired_pods: u32,
    #[serde(default, skip_serializing_if = "Not::not")]
    proxy_mode: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    panic_mode: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    negative_ebc_cause: Option<Cause>,
}

impl RecordedDecision {
    pub fn of(decision: &Decision) -> Self {
        Self {
            desired_pods: decision.desired_pods,
            proxy_mode: decision.is_proxied(),
            panic_mode: decision.panic_mode(),
            negative_ebc_cause: decision.negative_ebc_cause(),
        }
    }

    /// Corrects a decision that was worked out from rounded loads.
    pub fn impose_on(self, decision: &mut Decision) {
        decision.desired_pods = self.desired_pods;
        decision.routing.iter_mut().for_each(|routing| routing.proxy_mode = self.proxy_mode);
        decision.sizing.iter_mut().for_each(|sizing| sizing.panic_mode = self.panic_mode);
        if let Some(it) = &mut decision.assessment {
            if it.negative_ebc_cause.is_some() != self.negative_ebc_cause.is_some() {
                it.excess_burst_capacity = if self.negative_ebc_cause.is_some() { -1 } else { 0 };
            }
            it.negative_ebc_cause = self.negative_ebc_cause;
        }
    }
}
