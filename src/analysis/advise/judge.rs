//! A higher max-scale, the settings that the search found, the other policy and each TBC, on the held-out part and
//! the peaks.

use anyhow::Result;
use serde::Serialize;

use super::figures::{Figures, Gain, Goal, MARGIN};
use super::load::Load;
use super::peaks::{self, Peak, PeakTest, Refused};
use super::present::Present;
use super::search;
use super::trial::{Effort, Parts};
use crate::analysis::arrivals::ByArrivals;
use crate::analysis::changes::{Changes, POLICY, TBC, apply, settings_with};
use crate::autoscaler::settings::Settings;

const MAX_SCALE: &str = "max-scale";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BetterPolicy {
    Kpa,
    Goal,
    TooClose,
}

#[derive(Clone, Debug, Serialize)]
pub struct Policies {
    pub better: BetterPolicy,
    /// The present policy has the best settings that were found. The other is not searched.
    pub kpa: ByArrivals<Figures>,
    pub goal: ByArrivals<Figures>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BurstCapacityRow {
    pub target_burst_capacity: f64,
    pub is_present: bool,
    pub is_advised: bool,
    #[serde(flatten)]
    pub figures: ByArrivals<Figures>,
}

/// A max-scale below the pods that the work of the busiest minute calls for.
#[derive(Clone, Debug)]
pub struct LowMaxScale {
    pub needed: u32,
    pub present: u32,
    /// Why the settings do not allow `needed`.
    pub error: Option<String>,
}

/// The outcome of the tests on the held-out part, which all of these figures but the peaks are of.
#[derive(Clone, Debug, Serialize)]
pub struct Judged {
    pub max_delayed: f64,
    pub max_wait_seconds: f64,
    pub simulated: Effort,
    /// The ready pod-hours a day, as the series have them.
    pub measured_pod_hours: Option<f64>,
    pub present: ByArrivals<Figures>,
    /// The figures under the advised settings, which are the present ones unless a change is advised.
    pub advised: ByArrivals<Figures>,
    pub gain: ByArrivals<Figures>,
    pub policies: Policies,
    /// The figures for each TBC, with the other settings as advised.
    pub burst_capacities: Vec<BurstCapacityRow>,
    /// The peaks of the whole history.
    pub peaks: Vec<Peak>,
    #[serde(skip)]
    pub refused: Option<Refused>,
    #[serde(skip)]
    pub low_max_scale: Option<LowMaxScale>,
    /// The figures of the present settings on the searched part.
    #[serde(skip)]
    pub earlier: ByArrivals<Figures>,
    #[serde(skip)]
    pub changes: Changes,
    #[serde(skip)]
    pub gains: Option<[Gain; 2]>,
    /// A change was clearly better on the searched part.
    #[serde(skip)]
    pub had_a_finalist: bool,
    #[serde(skip)]
    pub settings: Settings,
}

impl Judged {
    /// Whether the present settings meet the goal, under the smooth and under the bursty arrivals.
    pub fn meets_the_goal(&self) -> [bool; 2] {
        self.present.each(|it| Goal(self.max_delayed).is_met(it))
    }

    pub fn met_the_goal_earlier(&self) -> bool {
        self.earlier.each(|it| Goal(self.max_delayed).is_met(it)) == [true; 2]
    }

    pub fn raises_max_scale(&self) -> bool {
        self.changes.contains_key(MAX_SCALE)
    }

    /// The figures of the part in which the present settings do the most harm. Harm is a goal that is missed under
    /// both arrivals, or delays that max-scale causes.
    pub fn harm(&self) -> Option<&ByArrivals<Figures>> {
        let is_harmed = |part: &&ByArrivals<Figures>| {
            self.raises_max_scale() || part.each(|it| Goal(self.max_delayed).is_met(it)) == [false; 2]
        };
        let parts = [&self.earlier, &self.present].into_iter().filter(is_harmed);
        parts.max_by(|a, b| a.least_delayed().total_cmp(&b.least_delayed()))
    }
}

struct Candidate {
    changes: Changes,
    settings: Settings,
    figures: ByArrivals<Figures>,
}

/// `goal_changes` are those that flags made to the goal, and `None` if the revision cannot change its policy.
pub fn judge(
    present: &Present,
    load: &Load,
    parts: &Parts,
    goal_changes: Option<&Changes>,
) -> Result<Judged> {
    let (goal, steps) = (Goal(present.settings.max_delayed), &load.steps[..]);
    let before = parts.held_out.run_both(&present.settings)?;
    let run = |changes: Changes| -> Result<Candidate> {
        let settings = settings_with(&changes, &present.definition)?;
        let figures =
            if settings == present.settings { before } else { parts.held_out.run_both(&settings)? };
        Ok(Candidate { figures, changes, settings })
    };
    let mut advised = run(Changes::new())?;
    let earlier = parts.searched.run_both(&present.settings)?;
    let present_peaks = PeakTest::new(&parts.peaks, steps, &present.settings)?;
    let (mut peaks, mut searched) = (present_peaks.unchanged.clone(), earlier);

    // A max-scale is worked out and not searched for, so a cure anywhere in the history is a fair test.
    let needed = peaks::pods_past_max_scale(steps, load.step_seconds(), &present.settings);
    let mut low_max_scale = needed.zip(present.settings.max_scale).map(|(needed, present)| LowMaxScale {
        needed,
        present,
        error: None,
    });
    if let Some(low) = &mut low_max_scale {
        match run(Changes::from([(MAX_SCALE, low.needed.to_string())])) {
            Ok(raised) => {
                let raised_earlier = parts.searched.run_both(&raised.settings)?;
                let raised_peaks = present_peaks.run(&raised.settings)?;
                let cures = |was, is| goal.gains(was, is, MARGIN) == Some([Gain::FewerDelays; 2]);
                if cures(&before, &raised.figures)
                    || cures(&earlier, &raised_earlier)
                    || raised_peaks.iter().any(|it| it.is_cured(goal))
                {
                    (advised, searched, peaks) = (raised, raised_earlier, raised_peaks);
                }
            }
            Err(error) => low.error = Some(format!("{error:#}")),
        }
    }

    // All else has to gain over that, and must leave the peaks as that does.
    let (raise, to_beat) = (advised.changes.clone(), advised.figures);
    let peak_test = present_peaks.starting_from(&peaks);
    let definition = apply(&raise, &present.definition)?;
    let start = Present { definition, settings: advised.settings.clone(), ..present.clone() };
    let search::Found { finalists, mut refused } =
        search::search(&start, steps, &parts.searched, searched, &peak_test);
    let had_a_finalist = !finalists.is_empty();
    for (changes, its_peaks) in finalists {
        let it = run(changes.into_iter().chain(raise.clone()).collect())?;
        if goal.gains(&to_beat, &it.figures, MARGIN).is_some() {
            (advised, peaks) = (it, its_peaks);
            break;
        }
    }

    // The policy has nothing to fit, so the held-out part alone is a fair test.
    let has_kpa = present.settings.policy.name() == "kpa";
    let mut changes = Changes::from([(POLICY, if has_kpa { "goal" } else { "kpa" }.to_owned())]);
    changes.extend(goal_changes.filter(|_| has_kpa).cloned().unwrap_or_default());
    // Idle pods, the activator and max-scale are no policy's doing, so it gets the same relief from them.
    changes.extend(advised.changes.clone().into_iter().filter(|it| [TBC, MAX_SCALE].contains(&it.0)));
    // What is left of a lowered min-scale is what the one policy needs, and the other may not.
    if advised.settings.min_scale < present.settings.min_scale {
        changes.insert("min-scale", "0".to_owned());
    }
    let other = run(changes)?;
    let (kpa, goal_policy) =
        if has_kpa { (advised.figures, other.figures) } else { (other.figures, advised.figures) };
    let better = match (goal.prefers(&kpa, &goal_policy), goal.prefers(&goal_policy, &kpa)) {
        (true, false) => BetterPolicy::Kpa,
        (false, true) => BetterPolicy::Goal,
        _ => BetterPolicy::TooClose,
    };
    let other_is_better = better == if has_kpa { BetterPolicy::Goal } else { BetterPolicy::Kpa };
    if other_is_better && goal_changes.is_some() && goal.prefers(&other.figures, &to_beat) {
        match peak_test.check(&other.settings)? {
            Ok(its_peaks) => (advised, peaks, refused) = (other, its_peaks, None),
            Err(peak) => {
                refused = Some(Refused::new(other.changes, &other.figures.gain_over(&advised.figures), peak));
            }
        }
    }
    peaks.iter_mut().zip(&present_peaks.unchanged).for_each(|(peak, now)| peak.present = now.present);
    peaks.sort_by_key(|it| it.t);

    let row = |value: f64| -> Result<BurstCapacityRow> {
        let is_advised = value == advised.settings.target_burst_capacity.value();
        let changes = advised.changes.clone().into_iter().chain([(TBC, value.to_string())]);
        Ok(BurstCapacityRow {
            target_burst_capacity: value,
            is_present: value == present.settings.target_burst_capacity.value(),
            is_advised,
            figures: if is_advised { advised.figures } else { run(changes.collect())?.figures },
        })
    };
    let values = search::burst_capacities(&present.settings, &steps[parts.searched.steps.clone()]);
    Ok(Judged {
        max_delayed: goal.0,
        max_wait_seconds: present.settings.max_wait.as_secs_f64(),
        burst_capacities: values.into_iter().map(row).collect::<Result<_>>()?,
        simulated: parts.effort(),
        measured_pod_hours: None,
        present: before,
        advised: advised.figures,
        gain: advised.figures.gain_over(&before),
        policies: Policies { better, kpa, goal: goal_policy },
        gains: goal.gains(&before, &advised.figures, MARGIN),
        changes: advised.changes,
        peaks,
        refused,
        low_max_scale,
        earlier,
        had_a_finalist,
        settings: advised.settings,
    })
}
