//! How long pods take from being asked for to being ready.

use std::time::Duration;

use crate::autoscaler::scaling::{Observation, PodSource};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;

/// Added to each timing, since pods were asked for within the second before that was seen.
const MARGIN: Duration = Duration::from_secs(1);

pub struct Startup {
    pub learned: Option<Duration>,
    expected_pods: Option<u32>,
    /// One scale-up is timed at once.
    timed: Option<ScaleUp>,
}

#[derive(Clone, Copy)]
struct ScaleUp {
    since: Second,
    so_far: Duration,
    /// The count before the scale-up.
    from: u32,
    to: u32,
}

impl Startup {
    pub fn new(seen: &Observation) -> Self {
        Self { learned: None, expected_pods: seen.expected_pods, timed: None }
    }

    /// Pods that are still starting already show that it takes this long.
    pub fn estimate(&self, settings: &Settings) -> Duration {
        self.learned.unwrap_or(settings.startup).max(self.timed.map_or(Duration::ZERO, |it| it.so_far))
    }

    /// Whether a start has been seen to take longer than `wait`, or is supposed to.
    pub fn outlasts(&self, wait: Duration, settings: &Settings) -> bool {
        self.estimate(settings).saturating_sub(self.learned.map_or(Duration::ZERO, |_| MARGIN)) > wait
    }

    pub fn observe(&mut self, now: Second, settings: &Settings, seen: &Observation) {
        let before = std::mem::replace(&mut self.expected_pods, seen.expected_pods);
        let Some((from, to)) =
            before.zip(seen.expected_pods).filter(|_| seen.pod_source == PodSource::Managed)
        else {
            return;
        };
        let begun = (to > from).then_some(ScaleUp { since: now, so_far: Duration::ZERO, from, to });
        let Some(timed) = self.timed.take().or(begun) else { return };
        let timed = ScaleUp { so_far: now.since(timed.since), to: timed.to.min(to), ..timed };
        if timed.to <= timed.from || timed.so_far > settings.progress_deadline {
            return;
        }
        if seen.ready_pods < timed.from + (timed.to - timed.from).div_ceil(2) {
            self.timed = Some(timed);
            return;
        }
        // Half of the new pods are ready.
        let took = timed.so_far + MARGIN;
        // Too long a guess costs pods and too short a one delays requests, so it rises faster than it falls.
        let blend = |old: Duration| if took > old { (old + took) / 2 } else { (old * 3 + took) / 4 };
        self.learned = Some(self.learned.map_or(took, blend));
    }
}
