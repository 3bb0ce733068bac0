//! Knative's `Stat` message: what a queue-proxy serves and an activator reports.

use std::time::Duration;

use prost::Message;

use crate::autoscaler::sample::{Failure, Load, PodLoad, Reason};

pub const CONTENT_TYPE: &str = "application/protobuf";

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
}

impl Stat {
    pub fn new(pod_name: &str, PodLoad { total, proxied, .. }: PodLoad, uptime: Duration) -> Self {
        Self {
            pod_name: pod_name.to_owned(),
            concurrency: total.concurrency,
            proxied_concurrency: proxied.concurrency,
            rps: total.rps,
            proxied_rps: proxied.rps,
            uptime_seconds: uptime.as_secs_f64(),
            timestamp: 0,
        }
    }

    pub fn load(&self) -> Result<PodLoad, Failure> {
        Ok(PodLoad::new(
            Load::checked(self.concurrency, self.rps)?,
            Load::checked(self.proxied_concurrency, self.proxied_rps)?,
        ))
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
