//! What a request holds from the start of its response to the end.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::limiter::Permit;
use super::request_metrics::RequestOutcome;
use super::traffic::InFlightGuard;
use super::upstream::Upstream;

pub struct Passage {
    /// Present if the request went on through a sidecar in this process. It comes first so that it is dropped
    /// first: the next request that this proxy lets through then finds room there.
    pub at_sidecar: Option<Box<AtSidecar>>,
    pub permit: Permit,
    pub in_flight: Box<InFlightGuard>,
}

pub struct AtSidecar {
    pub passage: Passage,
    /// The sidecar's drain waits for this.
    pub _under_way: TaskTrackerToken,
}

impl Passage {
    /// Where the response comes from.
    pub fn upstream(&self) -> &Arc<Upstream> {
        self.at_sidecar.as_ref().map_or(self.permit.upstream(), |next| next.passage.upstream())
    }

    /// Takes the response's receipt, and gives our own if an earlier proxy has asked for one.
    pub fn answered(&mut self, status: StatusCode, mut receipt: Option<HeaderValue>) -> Option<HeaderValue> {
        if let Some(next) = &mut self.at_sidecar {
            receipt = next.passage.answered(status, receipt);
        }
        self.in_flight.answered(status);
        self.in_flight.exchange_receipts(receipt)
    }

    pub fn progressed(&self) {
        self.in_flight.progressed();
        self.at_sidecar.iter().for_each(|next| next.passage.progressed());
    }

    pub fn set_outcome(&mut self, outcome: RequestOutcome) {
        self.in_flight.outcome = outcome;
        self.at_sidecar.iter_mut().for_each(|next| next.passage.set_outcome(outcome));
    }
}
