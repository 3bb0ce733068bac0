//! What is kept of one pod between scrapes: its connection and its health.

use tokio::time::Instant;

use super::client::{Client, Connection};
use crate::autoscaler::sample::{Failure, PodLoad, Readiness, Reason};
use crate::autoscaler::time::Second;
use crate::revision::{Pod, PodStatus};

pub struct PodState {
    pub connection: Connection,
    pub readiness: Readiness,
    pub status: PodStatus,
    /// When the scrape that is under way began.
    pub asked_at: Option<Instant>,
    /// Whether the pod's last scrape timed out.
    pub hangs: bool,
}

impl PodState {
    pub fn new(pod: &Pod) -> Self {
        let status = PodStatus {
            name: pod.name.clone(),
            ready: false,
            load: None,
            answered_at: None,
            last_error: None,
            failed_at: None,
        };
        Self {
            connection: Connection::default(),
            readiness: Readiness::default(),
            status,
            asked_at: None,
            hangs: false,
        }
    }

    pub fn ready_since(&self, pod: &Pod) -> Option<Second> {
        pod.ready_since.or(self.readiness.ready_since())
    }

    /// Whether the result tells of our own shortage, about a pod that may well be healthy.
    pub fn is_excused(&self, result: &Result<PodLoad, Failure>) -> bool {
        !self.hangs && result.as_ref().is_err_and(|failure| failure.reason.is_own_shortage())
    }

    /// A pod that timed out last time is not worth holding a decision for.
    pub fn is_awaited(&self) -> bool {
        self.asked_at.is_some() && !self.hangs
    }

    pub fn note(&mut self, now: Second, result: Result<PodLoad, Failure>, client: &Client) {
        let took = self.asked_at.take().map(|asked_at| asked_at.elapsed()).unwrap_or_default();
        let (reason, is_excused) =
            (result.as_ref().err().map(|failure| failure.reason), self.is_excused(&result));
        client.telemetry.scraped(reason, took);
        if !reason.is_some_and(Reason::is_own_shortage) {
            self.hangs = reason == Some(Reason::Timeout);
        }
        match result {
            Ok(load) => {
                self.readiness.answered(now);
                (self.status.load, self.status.answered_at) = (Some(load.total), Some(now));
            }
            Err(failure) => {
                // A pod that shows a bad certificate is alive, and may have as much load as the others.
                if !is_excused && failure.reason != Reason::Tls {
                    self.readiness.failed();
                }
                (self.status.last_error, self.status.failed_at) = (Some(failure), Some(now));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::Endpoint;

    #[test]
    fn a_pod_whose_certificate_fails_stays_ready_and_one_that_is_gone_does_not() {
        let endpoint = Endpoint::of_pod(([127, 0, 0, 1], 1).into(), "/").unwrap();
        let pod = Pod { name: "a".into(), endpoint, ready_since: None, request_port: None, app_port: None };
        let client = Client::new(1024);
        let is_ready_after = |reason| {
            let mut tracked = PodState::new(&pod);
            tracked.note(Second(0), Ok(PodLoad::default()), &client);
            (1..60).for_each(|it| tracked.note(Second(it), Err(Failure::new(reason, "")), &client));
            tracked.readiness.judge();
            tracked.ready_since(&pod).is_some()
        };
        assert_eq!([Reason::Tls, Reason::Refused].map(is_ready_after), [true, false]);
    }
}
