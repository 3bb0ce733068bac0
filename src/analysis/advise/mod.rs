//! What each service should change, from its history alone. docs/guides/choose-settings.md gives the rules.
//!
//! `load`, `queues` and `present` make steps and settings of the series, and `service` joins a service's revisions.
//! `stretches` and `thinning` cut the work down, and `trial` runs it. `search` chooses on the earlier part, and `judge`
//! tests that on the later by the rules in `figures` and `peaks`. `evidence` says when a history cannot bear advice, and
//! `fleet` does all this for each service in a Prometheus.
//!
//! A change may delay up to half of the goal, or a tenth of the goal more than now. Services that miss the goal rank
//! first, by their delayed requests, and then savings, by their `score`: the pod-hours saved in a day, plus one for
//! each 100 delays spared.
//!
//! One policy is called better only if it halves the delays or saves 25%.

mod evidence;
mod fetch;
mod figures;
pub mod fleet;
mod given;
pub mod history;
mod judge;
mod load;
mod peaks;
mod present;
mod queues;
pub mod report;
mod search;
mod service;
mod stretches;
#[cfg(test)]
mod tests;
mod thinning;
mod trial;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::arrivals::ByArrivals;
use super::changes::{Changes, annotations};
use super::simulate::Balance;
use crate::autoscaler::settings::Definition;
use evidence::TooFewRequests;
use figures::Figures;
pub use given::Given;
use history::{Exporter, RevisionName};
use judge::Judged;
use load::{Coverage, Load};
use present::Fact;
use report::{Plots, words};
use service::{Joined, Revision};
use trial::Parts;

/// The share of the known time, at its end, that the search does not see.
const HELD_OUT: f64 = 0.3;

pub struct Options {
    /// What a revision has where neither the user nor a series says.
    pub defaults: Definition,
    /// What flags make of the goal, as annotations.
    pub goal: Changes,
    pub startup: Option<Duration>,
    /// A request's mean duration, where no series has it.
    pub duration: Option<Duration>,
    pub balance: Balance,
    pub seed: u64,
    pub min_history: Duration,
    /// A multiple of the default work for a revision.
    pub effort: u32,
    pub wants_plots: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Change,
    Keep,
    TooThin,
    /// The workload takes no requests, so there is nothing to simulate.
    Worker,
}

/// A finding as a reader sees it, in the order of the ranking after harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Standing {
    #[strum(to_string = "change")]
    Change,
    #[strum(to_string = "no better found")]
    NoBetterFound,
    #[strum(to_string = "idle pods")]
    IdlePods,
    #[strum(to_string = "fine as it is")]
    Fine,
    #[strum(to_string = "data too thin")]
    TooThin,
    #[strum(to_string = "worker")]
    Worker,
}

#[derive(Debug, Serialize)]
pub struct Advice {
    #[serde(flatten)]
    pub name: RevisionName,
    /// The service's other revisions, whose load is part of the history.
    pub other_revisions: Vec<String>,
    pub exporter: Exporter,
    pub verdict: Finding,
    pub reason: String,
    pub annotations: BTreeMap<String, String>,
    /// What a change gains, in pod-hours a day.
    pub score: f64,
    pub warnings: Vec<String>,
    pub history: Option<Coverage>,
    pub settings: Vec<Fact>,
    pub held_out: Option<Judged>,
    /// The pod-hours a day of revisions that have no request, or too few to simulate.
    #[serde(skip)]
    idle_pod_hours: f64,
    #[serde(skip)]
    plots: Plots,
}

impl Advice {
    pub fn too_thin(name: RevisionName, exporter: Exporter, reason: String) -> Self {
        Self {
            name,
            other_revisions: Vec::new(),
            exporter,
            verdict: Finding::TooThin,
            reason,
            annotations: BTreeMap::new(),
            score: 0.0,
            warnings: Vec::new(),
            history: None,
            settings: Vec::new(),
            held_out: None,
            idle_pod_hours: 0.0,
            plots: Plots::default(),
        }
    }

    fn of(service: Joined, options: &Options) -> Self {
        let Joined { whole, others, .. } = &service;
        let mut advice = Self::too_thin(whole.name.clone(), whole.history.exporter, String::new());
        advice.other_revisions = others.iter().map(|it| it.name.revision.clone()).collect();
        if whole.history.shown.is_a_worker {
            return Self { verdict: Finding::Worker, reason: words::WORKER.to_owned(), ..advice };
        }
        if let Err(why) = advice.work_out(&service, options) {
            advice.reason = words::sentence(&format!("{why:#}"));
            advice.idle_pod_hours = why.downcast_ref::<TooFewRequests>().map_or(0.0, |it| it.pod_hours);
        }
        let mut of_others = 0.0;
        for (name, since, pod_hours) in
            service.idle_revisions().filter(|it| it.2 >= evidence::NOTABLE_POD_HOURS)
        {
            advice.warnings.push(words::idle_revision(name, since, pod_hours));
            of_others += pod_hours;
        }
        advice.idle_pod_hours = advice.idle_pod_hours.max(of_others);
        advice
    }

    fn work_out(&mut self, service: &Joined, options: &Options) -> Result<()> {
        let Revision { history, coverage, present, queues, .. } = &service.whole;
        self.history = Some(coverage.clone());
        if options.wants_plots {
            self.plots.add_history(history, queues.were_removed);
        }
        evidence::check_history(history, coverage, options)?;
        (self.settings, self.warnings) = (present.facts.clone(), present.warnings.clone());
        let load = Load::of(history, present.duration)?;
        let cut = (load.steps.len() as f64 * (1.0 - HELD_OUT)) as usize;
        evidence::check_parts(history, &load, cut)?;

        let parts = Parts::of(&load, history.grid, cut, &present.settings, options)?;
        let is_ours = history.exporter == Exporter::Burstscale && !history.shown.is_beside_knative;
        let mut judged = judge::judge(present, &load, &parts, is_ours.then_some(&options.goal))?;
        let ready = load::mean_at(&history.ready_pods, load.points[cut..].iter().copied());
        judged.measured_pod_hours = ready.map(|pods| pods * 24.0);
        if options.wants_plots {
            self.plots.add_trials(history, &load, &parts, &present.settings, &judged)?;
        }
        // The pods of other revisions followed other settings, so they cannot refute the model.
        let held_out_since = history.grid.time(load.points[cut]);
        let is_shared = service.others.iter().any(|it| it.last_pod >= Some(held_out_since));
        if !is_shared {
            evidence::check_fit(history, &judged)?;
        }
        self.warnings.extend(words::what_was_not_advised(&judged));
        self.warnings.extend(evidence::doubts_of_model(&judged, queues, is_shared));
        self.warnings.extend(evidence::doubts_of_history(history, coverage));
        if !is_ours && judged.policies.better == judge::BetterPolicy::Goal {
            self.warnings.push(
                "The goal policy is not advised, as it needs burstscale in place of Knative's autoscaler."
                    .to_owned(),
            );
        }
        self.conclude(judged);
        Ok(())
    }

    pub fn standing(&self) -> Standing {
        match self.verdict {
            Finding::Change => Standing::Change,
            Finding::Worker => Standing::Worker,
            Finding::Keep if self.harm().is_some() => Standing::NoBetterFound,
            _ if self.idle_pod_hours > 0.0 => Standing::IdlePods,
            Finding::Keep => Standing::Fine,
            Finding::TooThin => Standing::TooThin,
        }
    }

    fn harm(&self) -> Option<&ByArrivals<Figures>> {
        self.held_out.as_ref()?.harm()
    }

    fn conclude(&mut self, judged: Judged) {
        self.verdict = match judged.meets_the_goal() {
            _ if !judged.changes.is_empty() => Finding::Change,
            [false, false] => Finding::Keep,
            [true, true] if judged.met_the_goal_earlier() => Finding::Keep,
            _ => Finding::TooThin,
        };
        self.reason = words::reason(self.verdict, &judged);
        self.annotations =
            annotations(&judged.changes).into_iter().map(|(key, it)| (key, it.to_owned())).collect();
        self.score = judged.gain.score();
        self.held_out = Some(judged);
    }
}

/// Puts harm first, by the requests that it delays, with or without a cure. The other changes follow, by their score
/// and then by the time off the activator, and then what still needs a look.
pub fn rank(all: &mut [Advice]) {
    let activator =
        |advice: &Advice| advice.held_out.as_ref().map_or(0.0, |it| it.gain.bursty.activator_hours);
    let harm = |advice: &Advice| advice.harm().map_or(-1.0, ByArrivals::least_delayed);
    all.sort_by(|a, b| {
        let by_harm = harm(b).total_cmp(&harm(a));
        let by_gain = b.score.total_cmp(&a.score).then(activator(b).total_cmp(&activator(a)));
        let by_waste = b.idle_pod_hours.total_cmp(&a.idle_pod_hours);
        by_harm.then(a.standing().cmp(&b.standing())).then(by_gain).then(by_waste).then(a.name.cmp(&b.name))
    });
}
