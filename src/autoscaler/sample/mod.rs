//! Chooses which pods to ask, and makes one second's load of their answers.
//!
//! A round asks all of up to 3 pods. Of N pods it otherwise draws ⌈N·15.3664 / (N + 14.3664)⌉ at random, which is never
//! more than 16. Pods younger than the stable window are drawn last. If a pod fails, or is silent for half the
//! `scrape-timeout`, another is asked in its place.

mod arrivals;
mod draw;
mod failure;
mod meter;
mod readiness;
mod reports;
mod sampler;
mod skew;
mod waits;

use std::ops::{Add, Mul};

use serde::{Deserialize, Serialize};

pub use draw::{draw_order, has_quorum, sample_size};
pub use failure::{Failure, Reason};
pub use meter::Meter;
pub use readiness::Readiness;
pub use reports::{ReportCarryOver, Reports};
pub use sampler::{PodsPart, Sampler, Scraped};
pub use skew::Skew;
pub use waits::{Harm, QueueGrowth, Waits};

/// Far above any real load, and far enough below `f64::MAX` that no sum of them overflows.
const MAX_LOAD: f64 = 1e30;

/// The way in for every number that comes from outside.
pub fn checked(value: f64) -> Result<f64, Failure> {
    if !(0.0..=MAX_LOAD).contains(&value) {
        let detail = format!("a load of {value:?}; expected 0 to {MAX_LOAD:e}");
        return Err(Failure::new(Reason::InvalidValue, detail));
    }
    // `abs` turns -0 into 0.
    Ok(value.abs())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub concurrency: f64,
    pub rps: f64,
}

impl Load {
    pub fn checked(concurrency: f64, rps: f64) -> Result<Self, Failure> {
        Ok(Self { concurrency: checked(concurrency)?, rps: checked(rps)? })
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// By how much this exceeds `other`, in each metric.
    pub fn beyond(self, other: Self) -> Self {
        Self {
            concurrency: (self.concurrency - other.concurrency).max(0.0),
            rps: (self.rps - other.rps).max(0.0),
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { concurrency: self.concurrency + other.concurrency, rps: self.rps + other.rps }
    }
}

impl Mul<f64> for Load {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { concurrency: self.concurrency * factor, rps: self.rps * factor }
    }
}

/// What a pod reports, or several pods together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodLoad {
    pub total: Load,
    /// The part of the total that came through an activator.
    pub proxied: Load,
    pub waits: Waits,
    /// How many of the pods measure their waits. Knative's queue-proxy does not, nor does a gauge.
    pub measuring_pods: u32,
}

impl PodLoad {
    /// The load of a pod that does not measure its waits.
    pub const fn new(total: Load, proxied: Load) -> Self {
        Self { total, proxied, waits: Waits::NONE, measuring_pods: 0 }
    }

    /// One pod's load with its waits, if it measures them.
    pub fn with_waits(self, waits: Option<Waits>) -> Self {
        Self { waits: waits.unwrap_or_default(), measuring_pods: waits.is_some().into(), ..self }
    }
}

impl Add for PodLoad {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            total: self.total + other.total,
            proxied: self.proxied + other.proxied,
            waits: self.waits + other.waits,
            measuring_pods: self.measuring_pods + other.measuring_pods,
        }
    }
}
