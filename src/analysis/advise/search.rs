//! A short search of the `kpa` policy's settings: one key at a time, keeping each change that pays.
//!
//! `tune` has thousands of runs for one trace. This search has a few dozen for each of hundreds of
//! revisions, so it is greedy and not random. It also lowers a priced loss under two kinds of made-up arrivals, where
//! `tune` holds real requests strictly to the goal.

use std::collections::BTreeSet;
use std::time::Duration;

use super::figures::{Figures, Gain, Goal, MARGIN};
use super::load::{mean, scaled_on};
use super::peaks::{Peak, PeakTest, Refused};
use super::present::Present;
use super::trial::Part;
use crate::analysis::arrivals::Arrivals::{Bursty, Smooth};
use crate::analysis::arrivals::ByArrivals;
use crate::analysis::changes::{Changes, TBC, settings_with};
use crate::analysis::trace::Step;
use crate::autoscaler::settings::Settings;

/// The share of the loss that one more change must save.
const WORTHWHILE: f64 = 0.025;
/// A loss under the bursty arrivals of more than this times the best's is not run under the smooth ones.
const HOPELESS: f64 = 1.05;
/// For this share of the time, a min-scale that is tried carries the load alone.
const CARRIED: [f64; 4] = [0.5, 0.9, 0.99, 1.0];

/// The values of TBC to try, with the present one, from the most time behind the activator to the least.
pub fn burst_capacities(settings: &Settings, steps: &[Step]) -> Vec<f64> {
    // The unit is a pod's capacity, or for a large fleet a part of what it has spare.
    let unit = settings.capacity_per_pod.max(0.15 * mean(steps, |it| scaled_on(it, settings.metric)));
    let mut values =
        vec![-1.0, (2.0 * unit).ceil(), (unit / 2.0).ceil(), 0.0, settings.target_burst_capacity.value()];
    let order = |&it: &f64| if it < 0.0 { f64::INFINITY } else { it };
    values.sort_by(|a, b| order(b).total_cmp(&order(a)));
    values.dedup();
    values
}

fn min_scales(settings: &Settings, steps: &[Step], multiple: u32) -> BTreeSet<u32> {
    let mut loads = Vec::from_iter(steps.iter().map(|it| scaled_on(it, settings.metric)));
    loads.sort_unstable_by(f64::total_cmp);
    let carrying = CARRIED
        .map(|share| settings.pods_at_target(loads[((loads.len() - 1) as f64 * share) as usize]) as u32);
    let counts = carrying.into_iter().chain([0, 1, settings.min_scale / 2]);
    counts
        .map(|pods| {
            settings.cut_to_max_scale(if pods > 1 {
                pods.div_ceil(multiple).saturating_mul(multiple)
            } else {
                pods
            })
        })
        .collect()
}

/// The keys with their values, in the order in which they are tried.
fn keys(present: &Present, steps: &[Step], part: &Part) -> Vec<(&'static str, Vec<String>)> {
    fn text(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
        values.into_iter().map(|it| it.to_string()).collect()
    }
    let settings = &present.settings;
    let tbc = (TBC, text(burst_capacities(settings, steps)));
    if settings.policy.name() != "kpa" {
        return vec![("min-scale", text([0])), tbc];
    }
    // A delay that outlasts the warm-up would seem cheaper than it is.
    let delays = [0, 2, 5, 15].into_iter().filter(|&it| Duration::from_mins(it) <= part.warm_up());
    vec![
        // The activator cures some delays for nothing, which pods would otherwise be bought for.
        (TBC, text([-1])),
        // The highest min-scale comes first, as the safest of those that cost the same.
        ("min-scale", text(min_scales(settings, steps, part.thinning.pods).iter().rev())),
        // A share of a capacity that is only a guess could come to any target.
        ("target-utilization-percentage", text([50, 70, 80, 90].iter().filter(|_| present.knows_capacity))),
        ("scale-down-delay", text(delays.map(|it| format!("{it}m")))),
        ("panic-threshold-percentage", text([400])),
        tbc,
    ]
}

struct Tried {
    changes: Changes,
    figures: ByArrivals<Figures>,
    /// The loss under both arrivals, with a price on each change.
    loss: f64,
    /// The peaks under the changes, once they have been found to make none worse.
    peaks: Option<Vec<Peak>>,
}

struct Search<'a> {
    present: &'a Present,
    part: &'a Part,
    peaks: &'a PeakTest<'a>,
    goal: Goal,
    /// The pod-hours a day that the loss is measured in.
    typical: f64,
    seen: Vec<Settings>,
    /// The present settings are first.
    all: Vec<Tried>,
    /// What would have been the best, but for the peak that it makes worse.
    refused: Vec<(Tried, Peak)>,
}

impl Search<'_> {
    fn priced(&self, changes: Changes, figures: ByArrivals<Figures>) -> Tried {
        let loss = figures.each(|it| self.goal.loss(it, self.typical)).iter().sum::<f64>();
        Tried { loss: loss * (1.0 + WORTHWHILE * changes.len() as f64), changes, figures, peaks: None }
    }

    /// Returns the changes with their peaks, unless they make one worse.
    fn spare_the_peaks(&mut self, tried: Tried) -> Option<Tried> {
        if tried.peaks.is_some() {
            return Some(tried);
        }
        let settings = settings_with(&tried.changes, &self.present.definition).ok()?;
        match self.peaks.check(&settings).ok()? {
            Ok(peaks) => Some(Tried { peaks: Some(peaks), ..tried }),
            Err(peak) => {
                self.refused.push((tried, peak));
                None
            }
        }
    }

    /// The settings with the least loss. Among equals, they are the first that were tried.
    fn best(&self) -> &Tried {
        self.all.iter().fold(&self.all[0], |best, it| if it.loss < best.loss { it } else { best })
    }

    /// Simulates the changes, unless they are not new, go against another setting, or cannot be the best.
    fn run(&mut self, changes: &Changes) -> Option<ByArrivals<Figures>> {
        let settings = settings_with(changes, &self.present.definition).ok();
        let settings = settings.filter(|it| !self.seen.contains(it))?;
        self.seen.push(settings.clone());
        let bursty = self.part.run(&settings, Bursty).ok()?;
        let [loss, least] = [&bursty, &self.best().figures.bursty].map(|it| self.goal.loss(it, self.typical));
        if loss > HOPELESS * least {
            return None;
        }
        Some(ByArrivals { smooth: self.part.run(&settings, Smooth).ok()?, bursty })
    }

    fn attempt(&mut self, changes: Changes) {
        let Some(figures) = self.run(&changes) else { return };
        let tried = self.priced(changes, figures);
        // Only the best is built on, so the peaks of the others can wait until one is a finalist.
        let kept = if tried.loss < self.best().loss { self.spare_the_peaks(tried) } else { Some(tried) };
        self.all.extend(kept);
    }
}

pub struct Found {
    /// The best changes, and then the best with fewer, in case the first was fitted too closely. Each has its peaks.
    pub finalists: Vec<(Changes, Vec<Peak>)>,
    /// The largest further saving that a peak rules out.
    pub refused: Option<Refused>,
}

/// What is clearly better than the present settings on `part`, and makes no peak worse. `before` is what the present
/// ones come to there.
pub fn search(
    present: &Present,
    steps: &[Step],
    part: &Part,
    before: ByArrivals<Figures>,
    peaks: &PeakTest,
) -> Found {
    let goal = Goal(present.settings.max_delayed);
    // The unit is at least one pod's day, or no cold start would ever be worth a pod.
    let typical = before.smooth.pod_hours.max(24.0);
    let (seen, all, refused) = (vec![present.settings.clone()], Vec::new(), Vec::new());
    let mut search = Search { present, part, peaks, goal, typical, seen, all, refused };
    search.all.push(search.priced(Changes::new(), before));
    for (key, values) in keys(present, &steps[part.steps.clone()], part) {
        let base = search.best().changes.clone();
        values
            .into_iter()
            .for_each(|value| search.attempt(base.clone().into_iter().chain([(key, value)]).collect()));
    }
    // A later change may have made an earlier one needless.
    for key in search.best().changes.clone().into_keys() {
        let mut fewer = search.best().changes.clone();
        fewer.remove(key);
        search.attempt(fewer);
    }
    let mut all = std::mem::take(&mut search.all);
    all.retain(|it| goal.gains(&before, &it.figures, MARGIN).is_some());
    all.sort_by(|a, b| a.loss.total_cmp(&b.loss));
    let mut all = all.into_iter();
    let best = all.find_map(|it| search.spare_the_peaks(it));
    let (count, to_beat) = best.as_ref().map_or((0, before), |it| (it.changes.len(), it.figures));
    let simpler = all.filter(|it| it.changes.len() < count).find_map(|it| search.spare_the_peaks(it));

    search.refused.retain(|it| goal.gains(&to_beat, &it.0.figures, MARGIN) == Some([Gain::FewerPods; 2]));
    let refused = search.refused.into_iter().min_by(|a, b| a.0.loss.total_cmp(&b.0.loss));
    Found {
        finalists: best.into_iter().chain(simpler).filter_map(|it| Some((it.changes, it.peaks?))).collect(),
        refused: refused.map(|(it, peak)| Refused::new(it.changes, &it.figures.gain_over(&to_beat), peak)),
    }
}
