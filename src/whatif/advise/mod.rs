//! What each revision should change, from its history alone. docs/advise.md gives the rules.
//!
//! `load` and `present` make steps and settings of the series. `stretches` and `thinning` cut the work down, and
//! `trial` runs it. `search` chooses on the earlier part, and `judge` tests that on the later by the rules in `figures`.

mod figures;
mod judge;
mod load;
mod present;
pub mod report;
mod search;
mod stretches;
#[cfg(test)]
mod tests;
mod thinning;
mod trial;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::simulate::Balance;
use super::tune::{Changes, annotations};
use crate::settings::Definition;
use crate::wire::past::{Exporter, Name, Past};
use crate::wire::trace::length;
use figures::Goal;
use judge::Judged;
use load::{Load, Reading};
use present::{Fact, Present};
use report::{Plots, words};
use trial::Parts;

/// The share of the known time, at its end, that the search does not see.
const HELD_OUT: f64 = 0.3;
/// In each part. With fewer, one request is the whole of the usual goal.
const FEWEST_REQUESTS: f64 = 100.0;
/// How far the pods that there were may be from the simulated ones, as a factor and in pod-hours a day: before the
/// model is in doubt, and before it is of no use. Starting pods cost but are not ready, which matters near zero.
const DOUBTFUL: (f64, f64) = (1.3, 1.0);
const USELESS: (f64, f64) = (2.0, 6.0);
const NOTABLE_SHARE_WITH_QUEUES: f64 = 0.2;
const DAY: i64 = 86_400;

pub struct Options {
    /// What a revision has where neither the user nor a series says.
    pub defaults: Definition,
    /// What flags make of the goal, as annotations.
    pub goal: Changes,
    pub startup: Option<Duration>,
    /// A request's mean, where no series has it.
    pub duration: Option<Duration>,
    pub balance: Balance,
    pub seed: u64,
    pub min_history: Duration,
    /// A multiple of the usual work for a revision.
    pub effort: u32,
    pub wants_plots: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Change,
    Keep,
    TooThin,
}

#[derive(Debug, Serialize)]
pub struct Advice {
    #[serde(flatten)]
    pub name: Name,
    pub exporter: Exporter,
    pub verdict: Finding,
    pub reason: String,
    pub annotations: BTreeMap<String, String>,
    /// What the ranking goes by, in pod-hours a day.
    pub score: f64,
    pub warnings: Vec<String>,
    pub history: Option<Reading>,
    pub settings: Vec<Fact>,
    pub held_out: Option<Judged>,
    #[serde(skip)]
    plots: Plots,
}

impl Advice {
    pub fn too_thin(name: Name, exporter: Exporter, reason: String) -> Self {
        Self {
            name,
            exporter,
            verdict: Finding::TooThin,
            reason,
            annotations: BTreeMap::new(),
            score: 0.0,
            warnings: Vec::new(),
            history: None,
            settings: Vec::new(),
            held_out: None,
            plots: Plots::default(),
        }
    }

    /// `given` is the revision's own definition, if the user has it.
    pub fn of(name: Name, past: Past, given: Option<&Definition>, options: &Options) -> Self {
        let mut advice = Self::too_thin(name, past.exporter, String::new());
        if let Err(why) = advice.work_out(past, given, options) {
            advice.reason = words::sentence(&format!("{why:#}"));
        }
        advice
    }

    fn work_out(&mut self, mut past: Past, given: Option<&Definition>, options: &Options) -> Result<()> {
        let reading = self.history.insert(load::settle(&mut past));
        if options.wants_plots {
            self.plots.add_history(&past);
        }
        check_there_is_enough(&past, reading, options)?;
        let is_under_a_day = reading.known_seconds < DAY * 9 / 10;
        let present = Present::of(&past, given, options)?;
        (self.settings, self.warnings) = (present.facts.clone(), present.warnings.clone());
        let load = Load::of(&past, &present.settings, present.duration)?;
        let cut = (load.steps.len() as f64 * (1.0 - HELD_OUT)) as usize;
        for (steps, part) in [(&load.steps[..cut], "first 70%"), (&load.steps[cut..], "last 30%")] {
            let requests = steps.iter().map(|it| it.rps).sum::<f64>() * load.step_seconds();
            ensure!(
                requests >= FEWEST_REQUESTS,
                "the {part} of its history has about {requests:.0} requests, and it takes {FEWEST_REQUESTS}"
            );
        }

        let parts = Parts::of(&load, past.grid, cut, &present.settings, options)?;
        let is_ours = past.exporter == Exporter::Burstscale && !past.shown.is_beside_knative;
        let mut judged = judge::judge(&present, &load.steps, &parts, is_ours.then_some(&options.goal))?;
        let ready = load::mean_at(&past.ready_pods, load.points[cut..].iter().copied());
        judged.measured_pod_hours = ready.map(|pods| pods * 24.0);
        if options.wants_plots {
            self.plots.add_trials(&past, &load, &parts, &present.settings, &judged)?;
        }
        if let Some(misfit) = misfit(&judged, USELESS) {
            bail!("{misfit}, so the model does not fit it. Check the settings below, and give the true ones");
        }
        self.warnings.extend(doubts(&judged, &load, is_under_a_day));
        if !is_ours && judged.policies.better == judge::BetterPolicy::Goal {
            self.warnings.push(
                "The goal policy is not advised, as it needs burstscale in place of Knative's autoscaler."
                    .to_owned(),
            );
        }
        self.conclude(judged);
        Ok(())
    }

    fn conclude(&mut self, judged: Judged) {
        let goal = Goal(judged.max_delayed);
        self.verdict = match (judged.gains, judged.present.each(|it| goal.is_met(it))) {
            (Some(_), _) => Finding::Change,
            (None, [smooth, bursty]) if smooth == bursty => Finding::Keep,
            (None, _) => Finding::TooThin,
        };
        self.reason = words::reason(self.verdict, &judged);
        self.annotations =
            annotations(&judged.changes).into_iter().map(|(key, it)| (key, it.to_owned())).collect();
        self.score = judged.gain.score();
        self.held_out = Some(judged);
    }
}

fn check_there_is_enough(past: &Past, reading: &Reading, options: &Options) -> Result<()> {
    let mean_pods = load::mean_at(&past.ready_pods, 0..past.grid.points);
    let [known, gaps] = [reading.known_seconds, reading.gap_seconds].map(|it| length(it as f64));
    match (past.load(), past.exporter) {
        (None, Exporter::Burstscale) => bail!("its load was never known: it was stale throughout"),
        (None, _) if mean_pods == Some(0.0) => bail!("it had no pod and no request"),
        (None, _) => bail!("Knative exported its pods, but never its load"),
        (Some(_), _) => {}
    }
    ensure!(
        reading.known_seconds >= reading.gap_seconds,
        "its load is unknown for {gaps} and known for only {known}"
    );
    ensure!(
        reading.known_seconds as u64 >= options.min_history.as_secs(),
        "its load is known for {known}, and --min-history is {}",
        length(options.min_history.as_secs_f64())
    );
    if !past.load().into_iter().flat_map(|it| it.values.iter().flatten()).any(|&it| it > 0.0) {
        let cost = mean_pods
            .filter(|&it| it > 0.0)
            .map(|it| format!(", yet it took {} pod-hours a day", words::number(it * 24.0)));
        bail!("no request was seen in {known}{}", cost.unwrap_or_default());
    }
    Ok(())
}

fn misfit(judged: &Judged, (factor, slack): (f64, f64)) -> Option<String> {
    let [smooth, bursty] = judged.present.each(|it| it.pod_hours);
    let plausible = smooth.min(bursty) / factor - slack..=smooth.max(bursty) * factor + slack;
    let measured = words::number(judged.measured_pod_hours.filter(|it| !plausible.contains(it))?);
    let simulated = words::range(&judged.present, |it| words::number(it.pod_hours));
    Some(format!("it had {measured} pod-hours a day, but its settings come to {simulated} in the simulation"))
}

fn doubts(judged: &Judged, load: &Load, is_under_a_day: bool) -> impl Iterator<Item = String> {
    let unlike = misfit(judged, DOUBTFUL)
        .map(|it| words::sentence(&format!("{it}. Check the settings below before you rely on the gain")));
    let queues = (load.share_with_queues > NOTABLE_SHARE_WITH_QUEUES).then(|| {
        format!(
            "{:.0}% of its load came while its pods were full. That counts waiting as work, and overstates the pods it needs.",
            load.share_with_queues * 100.0
        )
    });
    let short = is_under_a_day.then(|| {
        "The history is less than a day, so it may lack the busiest or the quietest hours.".to_owned()
    });
    [unlike, queues, short].into_iter().flatten()
}

/// Changes first, by their score and then by the time off the activator.
pub fn rank(all: &mut [Advice]) {
    let activator = |it: &Advice| it.held_out.as_ref().map_or(0.0, |it| it.gain.bursty.activator_hours);
    all.sort_by(|a, b| {
        let by_gain = b.score.total_cmp(&a.score).then(activator(b).total_cmp(&activator(a)));
        a.verdict.cmp(&b.verdict).then(by_gain).then(a.name.cmp(&b.name))
    });
}
