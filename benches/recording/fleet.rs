//! Made-up revisions, and the lines that the daemon would write of them.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use fastrand::Rng;
use serde::Serialize;

/// Requests in flight that a pod is meant to have. A low one changes the count often, which is harder to pack.
const TARGET: f64 = 7.0;
const WINDOW: usize = 60;

/// Each second's concurrency and arrivals.
pub type Trace = Arc<[(f64, f64)]>;

pub enum Traffic {
    Idle,
    /// Requests a second, and their mean duration in seconds.
    Poisson(f64, f64),
    /// And where in it the revision is.
    Trace(Trace, usize),
}

impl Traffic {
    /// From 1 to 1,000 requests a second, of 10 ms to 2 s, evenly on a log scale.
    pub fn busy(rng: &mut Rng) -> Self {
        Self::Poisson(1000f64.powf(rng.f64()), 0.01 * 200f64.powf(rng.f64()))
    }
}

#[derive(Serialize)]
struct Sample<'a> {
    t: i64,
    namespace: &'a str,
    revision: &'a str,
    ready_pods: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    concurrency: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rps: Option<f64>,
    expected_pods: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    hears_activators: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delayed_requests: Option<u32>,
}

pub struct Revision {
    pub namespace: String,
    pub name: String,
    traffic: Traffic,
    /// Whether its samples have what our sidecars and activators add.
    pub is_behind_our_proxies: bool,
    /// The seconds that each open request still has.
    open: Vec<f64>,
    window: VecDeque<f64>,
    /// The desired pods of the last five seconds. The oldest are ready.
    desired: VecDeque<u32>,
    /// In this file.
    decided: Option<(u32, bool)>,
}

fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

impl Revision {
    /// The revisions have random names, which pack worse than real ones.
    pub fn new(traffic: Traffic, rng: &mut Rng) -> Self {
        let word: String = (0..10).map(|_| rng.lowercase()).collect();
        let (namespace, name) = (format!("team-{}", rng.u8(..40)), format!("{word}-{:05}", rng.u8(1..50)));
        let (open, window, desired) = Default::default();
        Self { namespace, name, traffic, is_behind_our_proxies: false, open, window, desired, decided: None }
    }

    fn load(&mut self, rng: &mut Rng) -> Option<(f64, f64)> {
        match &mut self.traffic {
            Traffic::Idle => None,
            Traffic::Trace(trace, at) => {
                *at = (*at + 1) % trace.len();
                // A pod's second is never exactly one long, which fills every digit of its average.
                Some((trace[*at].0 / (1.0 + 1e-3 * rng.f64()), trace[*at].1))
            }
            Traffic::Poisson(rate, duration) => {
                let (mut busy, mut arrivals) = (self.open.iter().map(|left| left.min(1.0)).sum::<f64>(), 0.0);
                let mut at = exponential(rng) / *rate;
                while at < 1.0 {
                    let end = at + exponential(rng) * *duration;
                    (busy, arrivals) = (busy + end.min(1.0) - at, arrivals + 1.0);
                    self.open.push(end);
                    at += exponential(rng) / *rate;
                }
                self.open.retain_mut(|left| {
                    *left -= 1.0;
                    *left > 0.0
                });
                Some((busy.abs(), arrivals))
            }
        }
    }

    /// Gives how many of the bytes are written only for the sake of rounding.
    pub fn second(
        &mut self,
        t: i64,
        begins_file: bool,
        rng: &mut Rng,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<usize> {
        let ready_pods = self.desired.front().copied().unwrap_or(0);
        // Past three pods only some are read, and their sum is scaled up.
        let pods = f64::from(ready_pods.max(1));
        let read = (pods * 15.3664 / (pods + 14.3664)).ceil().min(pods);
        let load = self.load(rng).map(|(busy, rps)| (busy, (rps * read / pods).round() * (pods / read)));
        self.window.push_front(load.map_or(0.0, |it| it.0));
        self.window.truncate(WINDOW);
        let mean = |seconds: usize| {
            self.window.iter().take(seconds).sum::<f64>() / seconds.min(self.window.len()) as f64
        };
        let desired = self
            .desired
            .back()
            .copied()
            .filter(|_| t % 2 == 1)
            .unwrap_or((mean(WINDOW) / TARGET).ceil() as u32);
        let is_short = pods * TARGET / 0.7 < mean(WINDOW / 10) + 5.0;
        self.desired.push_back(desired);
        self.desired.drain(..self.desired.len().saturating_sub(5));

        let id = format!(r#""namespace":"{}","revision":"{}""#, self.namespace, self.name);
        if begins_file {
            self.decided = None;
            let settings = r#""autoscaler":{"target-burst-capacity":"5"},"annotations":{"target":"10"}"#;
            writeln!(out, r#"{{"event":"settings",{id},{settings},"container_concurrency":0,"t":{t}}}"#)?;
        }
        let before = out.len();
        if t % 2 == 0 && self.decided.replace((desired, is_short)) != Some((desired, is_short)) {
            let mode = if is_short { r#","proxy_mode":true,"negative_ebc_cause":"burst""# } else { "" };
            writeln!(out, r#"{{"event":"decided",{id},"desired_pods":{desired}{mode},"t":{t}}}"#)?;
        }
        let extra = out.len() - before;
        let ((concurrency, rps), namespace, revision) = (load.unzip(), &self.namespace, &self.name);
        let (hears_activators, delayed_requests) = self.is_behind_our_proxies.then_some((true, 0)).unzip();
        let sample = Sample {
            t,
            namespace,
            revision,
            ready_pods,
            concurrency,
            rps,
            expected_pods: desired,
            hears_activators,
            delayed_requests,
        };
        serde_json::to_writer(&mut *out, &sample)?;
        out.push(b'\n');
        Ok(extra)
    }
}
