//! What became of one revision's requests, as Prometheus series.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use strum::{IntoStaticStr, VariantNames};

use super::counters::{Histogram, StatusCounts};
use crate::prometheus::encoder::{Labels, TextEncoder};

/// These statuses are exported as 0 from the start, since `rate()` does not see the rise of a series that is new.
const EXPECTED_STATUSES: [usize; 5] = [200, 500, 502, 503, 504];

/// This process's answers to requests for which it found no revision.
pub(super) static UNROUTED: StatusCounts = StatusCounts::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum RequestOutcome {
    /// The app answered, whatever its status.
    Forwarded,
    QueueFull,
    Timeout,
    UpstreamError,
    Removed,
    /// No pod is ready, and none can be expected.
    NoPod,
    /// The client went away before the end of the answer, or its upload broke off.
    Abandoned,
    /// The proxy broke the request off, with no answer of our own.
    Cut,
}

impl RequestOutcome {
    /// Whether the proxy had taken the request, and then ended it.
    pub fn is_cut(self) -> bool {
        matches!(self, Self::Timeout | Self::Removed | Self::Cut)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Sidecar,
    Activator,
}

#[derive(Debug, Default)]
pub struct RequestMetrics {
    pub(super) open: AtomicU64,
    pub(super) waiting: AtomicU64,
    /// Idle WebSockets count in `open` too.
    pub(super) idle_websockets: AtomicU64,
    outcomes: [AtomicU64; RequestOutcome::VARIANTS.len()],
    pub(super) waits: Histogram,
    pub(super) statuses: StatusCounts,
    pub(super) durations: Histogram,
}

impl RequestMetrics {
    pub fn open_requests(&self) -> u64 {
        self.open.load(Relaxed)
    }

    pub fn waiting_requests(&self) -> u64 {
        self.waiting.load(Relaxed)
    }

    pub fn idle_websockets(&self) -> u64 {
        self.idle_websockets.load(Relaxed)
    }

    /// How many responses have begun.
    pub fn answered_requests(&self) -> u64 {
        self.waits.count()
    }

    pub(super) fn ended(&self, outcome: RequestOutcome) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
    }

    /// Writes nothing while there is neither a revision nor a request.
    pub fn write_all(encoder: &mut TextEncoder, role: Role, all_metrics: &[(Labels, &Self)]) {
        let has_unrouted = role == Role::Activator && !UNROUTED.is_empty();
        if all_metrics.is_empty() && !has_unrouted {
            return;
        }
        let name = |series: &str| match role {
            Role::Sidecar => format!("burstscale_sidecar_{series}"),
            Role::Activator => format!("burstscale_activator_{series}"),
        };
        let read = |counter: &AtomicU64| counter.load(Relaxed) as f64;

        let [open, waiting, requests, responses] =
            ["open_requests", "waiting_requests", "requests_total", "responses_total"].map(name);
        encoder.family(&open, "Requests that have not ended, those that wait included.");
        all_metrics.iter().for_each(|(labels, metrics)| encoder.sample(&open, labels, read(&metrics.open)));
        encoder.family(&waiting, "Requests that wait for room at a pod.");
        all_metrics
            .iter()
            .for_each(|(labels, metrics)| encoder.sample(&waiting, labels, read(&metrics.waiting)));
        encoder.family(&requests, "Requests that have ended, by result.");
        for (labels, metrics) in all_metrics {
            for (result, count) in RequestOutcome::VARIANTS.iter().zip(&metrics.outcomes) {
                encoder.sample(&requests, &labels.and("result", result), read(count));
            }
        }
        encoder.family(&responses, "Requests that have ended, by the status that the client got.");
        for (labels, metrics) in all_metrics {
            metrics.statuses.write(encoder, &responses, labels, &EXPECTED_STATUSES);
        }
        if has_unrouted {
            UNROUTED.write(encoder, &responses, &Labels::default(), &[]);
        }
        Histogram::write_all(
            encoder,
            &name("wait_seconds"),
            "How long a request that was forwarded had waited for room.",
            all_metrics.iter().map(|(labels, metrics)| (labels, &metrics.waits)),
        );
        Histogram::write_all(
            encoder,
            &name("request_duration_seconds"),
            "The time from a request's arrival to the last byte of its response.",
            all_metrics.iter().map(|(labels, metrics)| (labels, &metrics.durations)),
        );
    }
}
