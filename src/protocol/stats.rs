//! Knative's `Stat` message: what a queue-proxy serves and an activator reports.

use std::time::Duration;

use prost::Message;

use crate::autoscaler::sample::{Failure, Harm, Load, PodLoad, Reason, Waits};

pub const CONTENT_TYPE: &str = "application/protobuf";
/// With this header, a scrape asks our sidecar for its waits. So a sidecar needs no setting for them.
pub const MAX_WAIT: &str = "burstscale-max-wait-microseconds";

#[derive(Clone, PartialEq, Message)]
pub struct Stat {
    #[prost(string, tag = "1")]
    pub pod_name: String,
    /// The open requests, queued ones included.
    #[prost(double, tag = "2")]
    pub concurrency: f64,
    #[prost(double, tag = "3")]
    pub proxied_concurrency: f64,
    #[prost(double, tag = "4")]
    pub rps: f64,
    #[prost(double, tag = "5")]
    pub proxied_rps: f64,
    #[prost(double, tag = "6")]
    pub uptime_seconds: f64,
    /// Unix seconds, by the clock of the autoscaler that forwards a report. 0 if none has.
    #[prost(int64, tag = "7")]
    pub timestamp: i64,
    /// Our own field, at a tag far from Knative's. A reader that does not know it skips it.
    #[prost(message, optional, tag = "1000")]
    pub waits: Option<StatWaits>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct StatWaits {
    #[prost(uint32, tag = "1")]
    delayed: u32,
    #[prost(uint32, tag = "2")]
    waiting: u32,
    #[prost(uint32, tag = "3")]
    lost: u32,
    #[prost(uint32, tag = "4")]
    longest_wait_milliseconds: u32,
}

impl From<Waits> for StatWaits {
    fn from(Waits { delayed, waiting, harm }: Waits) -> Self {
        Self { delayed, waiting, lost: harm.lost, longest_wait_milliseconds: harm.longest_wait_milliseconds }
    }
}

impl From<StatWaits> for Waits {
    fn from(StatWaits { delayed, waiting, lost, longest_wait_milliseconds }: StatWaits) -> Self {
        Self { delayed, waiting, harm: Harm { lost, longest_wait_milliseconds } }
    }
}

impl Stat {
    pub fn new(
        pod_name: &str,
        PodLoad { total, proxied, waits, measuring_pods }: PodLoad,
        uptime: Duration,
    ) -> Self {
        Self {
            pod_name: pod_name.to_owned(),
            concurrency: total.concurrency,
            proxied_concurrency: proxied.concurrency,
            rps: total.rps,
            proxied_rps: proxied.rps,
            uptime_seconds: uptime.as_secs_f64(),
            timestamp: 0,
            waits: (measuring_pods > 0).then(|| waits.into()),
        }
    }

    pub fn load(&self) -> Result<PodLoad, Failure> {
        Ok(PodLoad::new(
            Load::checked(self.concurrency, self.rps)?,
            Load::checked(self.proxied_concurrency, self.proxied_rps)?,
        )
        .with_waits(self.waits.map(Waits::from)))
    }
}

pub fn decode(body: &[u8]) -> Result<PodLoad, Failure> {
    decode_whole(body)?.load()
}

/// A queue-proxy's answer, with its pod's name.
pub fn decode_whole(body: &[u8]) -> Result<Stat, Failure> {
    let stat = Stat::decode(body).map_err(|error| Failure::new(Reason::Malformed, error.to_string()))?;
    // Zero fields are left out, so an empty body or some other message would read as an idle pod.
    // A real one still has its name and uptime.
    if stat == Stat::default() {
        return Err(Failure::new(Reason::Malformed, "protobuf without any field of a queue-proxy's stats"));
    }
    Ok(stat)
}
