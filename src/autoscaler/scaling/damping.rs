//! What keeps a policy's count from moving too fast: the rate limits, panic and the scale-down delay.

use std::sync::Arc;
use std::time::Duration;

use super::decision::{Count, LimitKind, pods};
use super::{Delay, Observation, Origin, Reason, Start};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;

/// What a policy wants, before any limit.
#[derive(Clone, Debug, Default)]
pub struct Recommendation {
    pub pods: u32,
    /// During a panic, the count does not fall.
    pub panic: Option<Panic>,
    /// The policy's reason in a sentence or two, unless the windows' loads say it all.
    pub reason: Option<Arc<dyn Reason>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Panic {
    /// The time until the panic ends, unless load extends it.
    pub left: Duration,
    /// The panic guards a start, and no load has extended it.
    pub after_start: bool,
}

/// One policy's recent counts.
#[derive(Clone, Debug)]
pub struct Damping {
    /// The count does not fall below this during a panic.
    high_water_mark: u32,
    delay: Delay,
    /// The last count was the one that the policy wanted, so no limit is left to run out.
    pub is_at_rest: bool,
}

impl Damping {
    pub fn start(now: Second, start: Start, seen: &Observation) -> Self {
        let (high_water_mark, mut delay) = (start.pods(seen), Delay::default());
        if start.origin == Origin::Scaled {
            // As if its replicas had just been recommended, so that the delay starts over.
            delay.record(now, high_water_mark);
        }
        Self { high_water_mark, delay, is_at_rest: false }
    }

    /// Damps a count that signals call for while the load is unknown, which does not show that a panic has ended.
    pub fn apply_without_load(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        wanted: &Recommendation,
    ) -> Count {
        let (mark, count) = (self.high_water_mark, self.apply(now, settings, seen, wanted));
        self.high_water_mark = self.high_water_mark.max(mark);
        count
    }

    pub fn apply(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        wanted: &Recommendation,
    ) -> Count {
        let (ready, mut count) = (f64::from(seen.ready_pods.max(1)), Count::of(wanted.pods));
        if !seen.path.unreachable {
            count.raise(LimitKind::MaxScaleDownRate, pods((ready / settings.max_scale_down_rate).floor()));
        }
        count.cut(LimitKind::MaxScaleUpRate, pods((ready * settings.max_scale_up_rate).ceil()));
        if wanted.pods > 0 {
            count.raise(LimitKind::ActivationScale, settings.activation_scale);
        }
        self.high_water_mark = wanted.panic.map_or(0, |panic| {
            count.hold(LimitKind::Panic, self.high_water_mark, panic.left);
            count.pods
        });
        if !seen.path.unreachable {
            if settings.scale_down_delay.is_zero() {
                self.delay = Delay::default();
            } else {
                self.delay.record(now, count.pods);
                if let Some((pods, left)) = self.delay.highest(now, settings.scale_down_delay) {
                    count.hold(LimitKind::ScaleDownDelay, pods, left);
                }
            }
        }
        self.is_at_rest = count.pods == wanted.pods;
        count
    }
}
