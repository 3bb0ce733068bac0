//! Which pods a round asks.

use std::time::Duration;

use super::pods::Pods;
use crate::autoscaler::sample::{draw_order, sample_size};
use crate::autoscaler::time::Second;

/// Pods are given by their index in [`Pods`].
pub struct Choice {
    /// The pods whose readiness is in question. All of them are asked.
    pub probes: Vec<usize>,
    /// The other pods, in the order in which to draw them.
    pub candidates: Vec<usize>,
    /// How many answers make the sample.
    pub wanted: usize,
}

impl Choice {
    pub fn new(pods: &Pods, now: Second, stable_window: Duration, rng: &mut fastrand::Rng) -> Self {
        let (listed, tracked) = (&pods.set.pods, &pods.tracked);
        let in_question = |&index: &usize| {
            let readiness = tracked[index].readiness;
            listed[index].ready_since.is_none()
                && (readiness.ready_since().is_none() || readiness.is_failing())
        };
        let (probes, mut candidates): (Vec<_>, Vec<_>) = (0..listed.len()).partition(in_question);
        let is_young = |&index: &usize| {
            tracked[index].ready_since(&listed[index]).is_none_or(|since| now.since(since) < stable_window)
        };
        draw_order(&mut candidates, is_young, rng);
        Self { probes, candidates, wanted: sample_size(pods.count_ready()) }
    }

    /// Every pod is asked.
    pub fn of_all(self) -> Self {
        Self { wanted: self.wanted.max(self.candidates.len()), ..self }
    }
}
