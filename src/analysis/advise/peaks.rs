//! The peaks of the whole history, each judged alone. In a day's figures, the calm hours hide what a peak suffers.
//!
//! The peaks are five minutes around the whole history's sharpest rise, its steepest from few pods, and its busiest
//! minute. A change is refused if one of them then misses the goal with a quarter more delays or half again the longest
//! wait, or drops a quarter more.

use anyhow::Result;
use serde::Serialize;

use super::figures::{Figures, Goal};
use super::load::{concurrency, mean, scaled_on};
use super::trial::Part;
use crate::analysis::arrivals::{Arrivals, ByArrivals};
use crate::analysis::changes::Changes;
use crate::analysis::trace::Step;
use crate::autoscaler::settings::Settings;

/// By these factors, a peak that already suffers may have more delays or drops, and a longer wait, and be the same.
const SAME_SHARE: f64 = 1.25;
const SAME_WAIT: f64 = 1.5;

/// What the requests of one peak get.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PeakFigures {
    /// The share that is delayed, including the dropped ones.
    pub delayed_share: f64,
    pub dropped_share: f64,
    pub wait_max_seconds: f64,
}

impl PeakFigures {
    fn is_worse_than(&self, before: &Self, goal: Goal) -> bool {
        let suffers_more = self.delayed_share > SAME_SHARE * before.delayed_share
            || self.wait_max_seconds > SAME_WAIT * before.wait_max_seconds;
        self.dropped_share > SAME_SHARE * before.dropped_share
            || (self.delayed_share > goal.0 && suffers_more)
    }
}

/// One peak under the present settings and under others.
#[derive(Clone, Debug, Serialize)]
pub struct Peak {
    /// When the simulated minutes begin, in unix seconds.
    pub t: i64,
    /// The highest mean concurrency of a step.
    pub concurrency: f64,
    pub present: ByArrivals<PeakFigures>,
    pub advised: ByArrivals<PeakFigures>,
}

impl Peak {
    pub fn is_cured(&self, goal: Goal) -> bool {
        let [was, is] = [&self.present, &self.advised].map(|both| both.each(|it| it.delayed_share));
        was.into_iter().zip(is).all(|(was, is)| goal.is_cure(was, is))
    }
}

/// Changes that gain on a day's figures, and are not advised since they make a peak worse.
#[derive(Clone, Debug)]
pub struct Refused {
    pub changes: Changes,
    /// What they would save in a day, beside the advised settings.
    pub pod_hours: f64,
    pub peak: Peak,
}

impl Refused {
    pub fn new(changes: Changes, gain: &ByArrivals<Figures>, peak: Peak) -> Self {
        Self { changes, pod_hours: gain.smooth.pod_hours.min(gain.bursty.pod_hours), peak }
    }
}

/// Compares settings with those that it was made with.
pub struct PeakTest<'a> {
    part: &'a Part,
    goal: Goal,
    pub unchanged: Vec<Peak>,
}

impl<'a> PeakTest<'a> {
    pub fn new(part: &'a Part, steps: &[Step], settings: &Settings) -> Result<Self> {
        let peak = |(index, (t, counted)): (usize, (i64, _))| {
            let present = ByArrivals::of(|arrivals| part.run_peak(index, settings, arrivals))?;
            let steps: &[Step] = &steps[counted];
            let concurrency = steps.iter().map(concurrency).fold(0.0, f64::max);
            Ok(Peak { t, concurrency, present, advised: present })
        };
        let unchanged = part.timed_stretches().enumerate().map(peak).collect::<Result<_>>()?;
        Ok(Self { part, goal: Goal(settings.max_delayed), unchanged })
    }

    /// A test that compares with the `advised` figures of `peaks`.
    pub fn starting_from(&self, peaks: &[Peak]) -> Self {
        let unchanged = peaks.iter().map(|it| Peak { present: it.advised, ..it.clone() }).collect();
        Self { unchanged, ..*self }
    }

    fn run_one(&self, index: usize, settings: &Settings) -> Result<Peak> {
        let advised = ByArrivals::of(|arrivals| self.part.run_peak(index, settings, arrivals))?;
        Ok(Peak { advised, ..self.unchanged[index].clone() })
    }

    pub fn run(&self, settings: &Settings) -> Result<Vec<Peak>> {
        (0..self.unchanged.len()).map(|index| self.run_one(index, settings)).collect()
    }

    /// All the peaks under `settings`, or else the first that they make worse under either arrivals.
    pub fn check(&self, settings: &Settings) -> Result<Result<Vec<Peak>, Peak>> {
        let mut all = Vec::new();
        for index in 0..self.unchanged.len() {
            let peak = self.run_one(index, settings)?;
            let is_worse = |it| peak.advised.get(it).is_worse_than(peak.present.get(it), self.goal);
            if is_worse(Arrivals::Smooth) || is_worse(Arrivals::Bursty) {
                return Ok(Err(peak));
            }
            all.push(peak);
        }
        Ok(Ok(all))
    }
}

/// The pods that the work of the busiest minute calls for, if max-scale allows fewer.
pub fn pods_past_max_scale(steps: &[Step], step_seconds: f64, settings: &Settings) -> Option<u32> {
    let max_scale = settings.max_scale?;
    let minutes = steps.windows(((60.0 / step_seconds).ceil() as usize).min(steps.len()).max(1));
    let busiest = minutes.map(|minute| mean(minute, |it| scaled_on(it, settings.metric))).fold(0.0, f64::max);
    Some(settings.pods_at_target(busiest) as u32).filter(|&pods| pods > max_scale)
}
