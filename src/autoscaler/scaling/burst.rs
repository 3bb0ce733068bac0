//! Excess burst capacity (EBC), and why it is negative.

use serde::{Deserialize, Serialize};

use super::decision::pods;
use super::sizing::ConstrainedCount;
use super::{Arriving, Assessment, Demanded, Need, Observation, Recommendation};
use crate::autoscaler::settings::{BurstCapacity, Settings};
use crate::autoscaler::window::Averages;

/// Behind an activator, pods with a hard limit never show more than their capacity, so nearly full
/// is all that can be seen of an overload.
const NEARLY_FULL: f64 = 0.95;
const MIN_ACTIVATORS: u32 = 2;

/// Why EBC is negative, or a worker is short of pods. The first that holds is the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Activating,
    Overloaded,
    AlwaysProxy,
    ScaledToZero,
    AtMaxScale,
    OverBudget,
    Paused,
    PodsNotReady,
    Burst,
    BySettings,
}

impl Cause {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub fn assess(
    settings: &Settings,
    seen: &Observation,
    load: Averages,
    wanted: &Recommendation,
    Demanded { arriving, signal_pods }: Demanded,
    count: ConstrainedCount,
) -> Assessment {
    let ConstrainedCount { desired_pods, activating, .. } = count;
    let ready = seen.ready_pods;
    let excess_burst_capacity = excess(settings, ready, load.panic);
    let capacity = settings.capacity(ready);
    let hides_a_queue = settings.container_concurrency > 0 && seen.sample.held_requests_unseen;
    let [raw_stable_pods, raw_panic_pods] =
        [load.stable, load.panic].map(|it| pods(settings.pods_at_target(it)));
    let is_full_unseen = hides_a_queue && load.panic >= NEARLY_FULL * capacity;
    let is_overloaded = !activating && (load.panic > capacity || is_full_unseen);
    // The arrivals that an unseen activator holds back or refuses are in no sample.
    let arriving = if is_full_unseen { Arriving::Unknown } else { arriving };
    let need = Need::of(settings, arriving, load, wanted, signal_pods);
    let needed_pods = need.map_or(0, |need| need.pods);
    let (allowed_pods, bound) = count.allowance(settings);
    let is_denied = bound == Cause::OverBudget;
    let causes = [
        (Cause::Activating, activating),
        (Cause::Overloaded, is_overloaded),
        (Cause::AlwaysProxy, settings.target_burst_capacity == BurstCapacity::Unlimited),
        (Cause::ScaledToZero, ready == 0 && desired_pods == 0 && !is_denied),
        (bound, is_denied || allowed_pods < needed_pods),
        (Cause::PodsNotReady, ready < desired_pods),
        (Cause::Burst, excess(settings, ready, load.stable) >= 0),
    ];
    let cause = causes.into_iter().find(|&(_, holds)| holds).map_or(Cause::BySettings, |(cause, _)| cause);
    Assessment {
        stable_load: load.stable,
        panic_load: load.panic,
        raw_stable_pods,
        raw_panic_pods,
        has_queue: arriving != Arriving::AsMeasured,
        need,
        is_overloaded,
        excess_burst_capacity,
        negative_ebc_cause: (excess_burst_capacity < 0).then_some(cause),
        pods_for_burst: need.and_then(|need| pods_for_burst(settings, need.load)),
    }
}

fn excess(settings: &Settings, ready_pods: u32, load: f64) -> i64 {
    match settings.target_burst_capacity {
        BurstCapacity::Off => 0,
        BurstCapacity::Unlimited => -1,
        // In this order: another one rounds differently from Knative.
        BurstCapacity::Spare(spare) => (settings.capacity(ready_pods) - spare - load).floor() as i64,
    }
}

/// Decides the mode until there is a load to go by.
pub fn before_first_decision(settings: &Settings) -> i64 {
    match settings.target_burst_capacity {
        BurstCapacity::Spare(spare) => (settings.capacity(settings.initial_scale) - spare) as i64,
        fixed => fixed.value() as i64,
    }
}

fn pods_for_burst(settings: &Settings, load: f64) -> Option<u32> {
    let BurstCapacity::Spare(spare) = settings.target_burst_capacity else {
        return None;
    };
    // Division can round the other way from `excess`, which has the last word.
    let estimate = pods(((spare + load) / settings.capacity_per_pod).ceil());
    let near = estimate.saturating_sub(1)..=estimate + 1;
    Some(near.into_iter().find(|&pods| excess(settings, pods, load) >= 0).unwrap_or(estimate))
}

pub fn desired_activators(settings: &Settings, ready_pods: u32) -> u32 {
    let covered = match settings.target_burst_capacity {
        BurstCapacity::Off => 0.0,
        other => settings.capacity(ready_pods) + other.value().max(0.0),
    };
    pods((covered / settings.activator_capacity).ceil()).max(MIN_ACTIVATORS)
}
