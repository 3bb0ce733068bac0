//! A short search of the `kpa` policy's settings: one key at a time, keeping each change that pays.
//!
//! `tune` has thousands of runs for one trace. This has a few dozen for each of hundreds of revisions.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::figures::{Both, Figures, Goal, MARGIN};
use super::load::{mean, scaled_on};
use super::present::Present;
use super::trial::Part;
use crate::settings::Settings;
use crate::whatif::arrivals::Arrivals::{Bursty, Smooth};
use crate::whatif::tune::{Changes, apply};
use crate::wire::trace::Step;

pub const TBC: &str = "target-burst-capacity";
/// The share of the loss that one more change must save.
const WORTHWHILE: f64 = 0.025;
/// A loss under the bursty arrivals of more than this times the best's is not run under the smooth ones.
const HOPELESS: f64 = 1.05;
/// For this share of the time, a min-scale that is tried carries the load alone.
const CARRIED: [f64; 4] = [0.5, 0.9, 0.99, 1.0];

/// From the most time behind the activator to the least, with the present one.
pub fn burst_capacities(settings: &Settings, steps: &[Step]) -> Vec<f64> {
    // A pod, or for a large fleet a part of what it has spare.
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

/// In the order in which they are tried.
fn keys(settings: &Settings, steps: &[Step], part: &Part) -> Vec<(&'static str, Vec<String>)> {
    fn text(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
        values.into_iter().map(|it| it.to_string()).collect()
    }
    let tbc = (TBC, text(burst_capacities(settings, steps)));
    if settings.policy.name() != "kpa" {
        return vec![("min-scale", text([0])), tbc];
    }
    // A delay that outlasts the warm-up would seem cheaper than it is.
    let delays = [0, 2, 5, 15].into_iter().filter(|&it| Duration::from_mins(it) <= part.warm_up());
    vec![
        ("min-scale", text(min_scales(settings, steps, part.thinning.pods))),
        ("target-utilization-percentage", text([50, 70, 80, 90])),
        ("scale-down-delay", text(delays.map(|it| format!("{it}m")))),
        ("panic-threshold-percentage", text([400])),
        tbc,
    ]
}

struct Tried {
    changes: Changes,
    figures: Both<Figures>,
    loss: f64,
}

/// What is clearly better than the present settings on `part`: the best, and then the best with fewer changes, in
/// case the first was fitted too closely.
pub fn finalists(present: &Present, steps: &[Step], part: &Part) -> Result<Vec<Changes>> {
    let (goal, before) = (Goal(present.settings.max_delayed), part.run_both(&present.settings)?);
    // At least a pod's, or no cold start would ever be worth one.
    let usual = before.smooth.pod_hours.max(24.0);
    let tried = |changes, figures: Both<Figures>| Tried {
        changes,
        figures,
        loss: figures.each(|it| goal.loss(it, usual)).iter().sum(),
    };
    let (mut all, mut best, mut seen) =
        (vec![tried(Changes::new(), before)], 0, vec![present.settings.clone()]);
    for (key, values) in keys(&present.settings, &steps[part.steps.clone()], part) {
        let base = best;
        for value in values {
            let mut changes = all[base].changes.clone();
            changes.insert(key, value);
            // It may go against another setting, or ask for more pods than can be simulated.
            let Ok(settings) = apply(&changes, &present.definition)?.resolve() else { continue };
            if seen.contains(&settings) {
                continue;
            }
            seen.push(settings.clone());
            let Ok(bursty) = part.run(&settings, Bursty) else { continue };
            if goal.loss(&bursty, usual) > HOPELESS * goal.loss(&all[base].figures.bursty, usual) {
                continue;
            }
            let Ok(smooth) = part.run(&settings, Smooth) else { continue };
            let it = tried(changes, Both { smooth, bursty });
            if it.loss < all[best].loss * (1.0 - WORTHWHILE) {
                best = all.len();
            }
            all.push(it);
        }
    }
    all.retain(|it| goal.gains(&before, &it.figures, MARGIN).is_some());
    // The sort is stable, so of equals the first tried stays first.
    let with_its_changes = |it: &Tried| it.loss * (1.0 + WORTHWHILE * it.changes.len() as f64);
    all.sort_by(|a, b| with_its_changes(a).total_cmp(&with_its_changes(b)));
    let simpler = all.iter().find(|it| it.changes.len() < all[0].changes.len());
    Ok(all.first().into_iter().chain(simpler).map(|it| it.changes.clone()).collect())
}
