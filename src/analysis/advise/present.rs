//! The settings that a revision has now, and how each is known.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::Options;
use super::history::RevisionHistory;
use super::load::{at, median};
use crate::analysis::changes::{POLICY, TBC, apply};
use crate::autoscaler::settings::{Definition, Metric, Settings};

const STARTUP: &str = "burstscale/startup";
const UNKNOWN_DURATION: Duration = Duration::from_secs(1);
/// A pod count that stands against the load for this many seconds is held by a bound, and not by a window.
const HELD_FOR: i64 = 600;
const DAY: i64 = 86_400;
/// How many points must have one count of ready pods, for that count's EBC to be relied on.
const ENOUGH_POINTS: usize = 5;
/// TBC is taken from this many of the latest points, since it may have been changed.
const LATEST_POINTS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// A flag, the config or a manifest gives the setting.
    Given,
    /// A series has the setting.
    Read,
    /// The setting follows from how series behave.
    Inferred,
    Assumed,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fact {
    pub name: &'static str,
    pub value: String,
    pub basis: Basis,
}

#[derive(Clone)]
pub struct Present {
    pub definition: Definition,
    pub settings: Settings,
    /// A request's mean duration, unless the series give one for each step.
    pub duration: Option<Duration>,
    /// The capacity per pod is known, and not only the target per pod, which is a share of it.
    pub knows_capacity: bool,
    pub facts: Vec<Fact>,
    pub warnings: Vec<String>,
}

/// A definition that is being built up, with the basis of each key that was set.
struct Draft {
    definition: Definition,
    bases: BTreeMap<&'static str, Basis>,
}

impl Draft {
    /// A value that the key does not allow is no evidence.
    fn set(&mut self, key: &'static str, value: Option<impl ToString>, basis: Basis) {
        let changed = value.and_then(|value| self.definition.clone().with(key, &value.to_string()).ok());
        if let Some(changed) = changed.filter(|it| it.resolve().is_ok()) {
            self.definition = changed;
            self.bases.insert(key, basis);
        }
    }

    fn follow(&mut self, history: &RevisionHistory) -> Result<()> {
        let shown = &history.shown;
        self.set("metric", shown.metric.map(Metric::name), Basis::Read);
        self.set(POLICY, shown.policy.as_ref(), Basis::Read);
        self.set("burstscale/max-delayed", shown.max_delayed, Basis::Read);
        let defaults = self.definition.resolve()?;

        let sums = capacity_less_tbc(history);
        let fits =
            |capacity: &f64| shown.target_per_pod.is_none_or(|it| (0.01..=1.001).contains(&(it / capacity)));
        let (capacity, basis) = match (shown.capacity_per_pod, slope(&sums).filter(fits)) {
            (Some(read), _) => (Some(read), Basis::Read),
            (None, Some(inferred)) => (Some(inferred), Basis::Inferred),
            (None, None) => (shown.target_per_pod.map(|it| it / defaults.target_utilization), Basis::Assumed),
        };
        self.set("target", capacity.map(rounded), basis);
        let capacity = self.definition.resolve()?.capacity_per_pod;
        let utilization = shown.target_per_pod.map(|it| rounded(100.0 * it / capacity));
        self.set("target-utilization-percentage", utilization, basis);
        // A hard limit is the usual reason for another capacity than the default, and the one that makes TBC matter.
        let is_limit = defaults.metric == Metric::Concurrency && capacity != defaults.capacity_per_pod;
        self.set("container-concurrency", is_limit.then_some(capacity), Basis::Assumed);
        self.set("container-concurrency", shown.container_concurrency, Basis::Read);

        self.set(TBC, burst_capacity(history, &sums, capacity), Basis::Inferred);
        self.set(TBC, shown.target_burst_capacity, Basis::Read);
        // With other rules, a count that stands against the load need not be held by a bound.
        if !shown.has_other_rules {
            let (fewest, most) = bounds(history, &self.definition.resolve()?);
            self.set("min-scale", fewest, Basis::Inferred);
            self.set("max-scale", most, Basis::Inferred);
        }
        Ok(())
    }
}

impl Present {
    /// `given` is the revision's own definition, if the user has it.
    pub fn of(history: &RevisionHistory, given: Option<&Definition>, options: &Options) -> Result<Self> {
        let mut draft =
            Draft { definition: given.unwrap_or(&options.defaults).clone(), bases: BTreeMap::new() };
        if given.is_none() {
            draft.follow(history)?;
        }
        let is_annotated = draft.definition.annotations.by_name().contains_key("startup");
        draft.bases.insert(STARTUP, if is_annotated { Basis::Given } else { Basis::Assumed });
        draft.set(STARTUP, history.shown.startup_seconds.map(|it| format!("{}s", rounded(it))), Basis::Read);
        draft.set(STARTUP, options.startup.map(|it| format!("{}s", it.as_secs_f64())), Basis::Given);
        let definition = apply(&options.goal, &draft.definition)?;
        let settings = definition.resolve()?;

        let otherwise = if given.is_some() { Basis::Given } else { Basis::Assumed };
        let fact =
            |(name, value)| Fact { name, value, basis: draft.bases.get(name).copied().unwrap_or(otherwise) };
        let mut facts = Vec::from_iter(written(&settings).map(fact));
        let measured = history.duration.and_then(|it| Duration::try_from_secs_f64(it.0).ok());
        let duration = match (measured, options.duration) {
            _ if history.concurrency.is_some() && history.rps.is_some() => None,
            (Some(read), _) => Some((read, Basis::Read)),
            (None, Some(given)) => Some((given, Basis::Given)),
            (None, None) => Some((UNKNOWN_DURATION, Basis::Assumed)),
        };
        facts.extend(duration.map(|(it, basis)| Fact { name: "duration", value: seconds(it), basis }));
        let is_assumed = |name| facts.iter().any(|it| it.name == name && it.basis == Basis::Assumed);
        let knows_capacity = !is_assumed("target");
        let guesses = [
            (
                !knows_capacity,
                "Its capacity per pod is a guess, so no other utilization is tried. Give its manifest.",
            ),
            (
                is_assumed("duration"),
                "No series has a request's duration, so the counts of requests are a guess. Give --duration.",
            ),
        ];
        let mut warnings = warnings(history, &settings);
        warnings.extend(guesses.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        Ok(Self { definition, settings, duration: duration.map(|it| it.0), knows_capacity, facts, warnings })
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

fn seconds(duration: Duration) -> String {
    format!("{}s", rounded(duration.as_secs_f64()))
}

fn written(it: &Settings) -> [(&'static str, String); 12] {
    [
        (POLICY, it.policy.name().to_owned()),
        ("metric", it.metric.name().to_owned()),
        ("target", it.capacity_per_pod.to_string()),
        ("target-utilization-percentage", rounded(it.target_utilization * 100.0).to_string()),
        ("container-concurrency", it.container_concurrency.to_string()),
        (TBC, it.target_burst_capacity.value().to_string()),
        ("min-scale", it.min_scale.to_string()),
        ("max-scale", it.max_scale.unwrap_or(0).to_string()),
        ("window", seconds(it.stable_window)),
        ("panic-threshold-percentage", rounded(it.panic_threshold * 100.0).to_string()),
        ("scale-down-delay", seconds(it.scale_down_delay)),
        (STARTUP, seconds(it.startup)),
    ]
}

fn warnings(history: &RevisionHistory, settings: &Settings) -> Vec<String> {
    let compared = [
        ("target per pod", history.shown.target_per_pod, settings.target_per_pod),
        ("TBC", history.shown.target_burst_capacity, settings.target_burst_capacity.value()),
    ];
    let differences = compared.into_iter().filter_map(|(name, shown, taken)| {
        let shown = shown.filter(|it| (it - taken).abs() > 0.01 * taken.abs())?;
        Some(format!(
            "The series show a {name} of {}, but the settings have {}.",
            rounded(shown),
            rounded(taken)
        ))
    });
    let left_out =
        (!settings.signals.is_empty() || settings.budget.is_some() || history.shown.has_other_rules)
            .then_some("Its signals, schedules or budget also set its count, and are not simulated.");
    let unscaled = history.shown.is_only_watched.then_some(
        "burstscale only reads its pods, so these settings matter only if something follows its desired count.",
    );
    differences.chain(left_out.into_iter().chain(unscaled).map(str::to_owned)).collect()
}

/// EBC = ⌊ready × capacity − TBC − panic load⌋. So for each point with a load, this is its ready pods and
/// ready × capacity − TBC, if that is a whole number. There are none if TBC is 0 or -1, which fix EBC.
fn capacity_less_tbc(history: &RevisionHistory) -> Vec<(u32, f64)> {
    let sum = |(point, excess, load): (usize, f64, f64)| {
        Some((at(&history.ready_pods, point)? as u32, (excess + load - 1e-6).ceil()))
    };
    if fixed_ebc(history).is_some() { Vec::new() } else { loaded_points(history).filter_map(sum).collect() }
}

/// The points that have a load, each with its EBC and load. An idle revision's gauges are left from earlier, or were
/// never set.
fn loaded_points(history: &RevisionHistory) -> impl DoubleEndedIterator<Item = (usize, f64, f64)> {
    let loads = history.load().map_or(&[][..], |it| &it.values).iter().enumerate();
    loads.filter_map(|(point, load)| {
        Some((point, at(&history.excess_burst_capacity, point)?, load.filter(|&it| it > 0.0)?))
    })
}

fn fixed_ebc(history: &RevisionHistory) -> Option<f64> {
    let mut latest = loaded_points(history).rev().take(LATEST_POINTS).map(|it| it.1);
    let last = latest.next().filter(|it| [0.0, -1.0].contains(it))?;
    latest.all(|it| it == last).then_some(last)
}

/// The capacity that one more pod adds, between the two commonest pod counts.
fn slope(sums: &[(u32, f64)]) -> Option<f64> {
    let mut by_pods = BTreeMap::<_, Vec<_>>::new();
    sums.iter().for_each(|&(pods, sum)| by_pods.entry(pods).or_default().push(sum));
    let mut counts = Vec::from_iter(by_pods.into_iter().filter(|it| it.1.len() >= ENOUGH_POINTS));
    counts.sort_by_key(|it| it.1.len());
    let (one, other) = (counts.pop()?, counts.pop()?);
    Some((median(one.1)? - median(other.1)?) / (f64::from(one.0) - f64::from(other.0))).filter(|&it| it > 0.0)
}

fn burst_capacity(history: &RevisionHistory, sums: &[(u32, f64)], capacity: f64) -> Option<f64> {
    let latest = sums.iter().rev().take(LATEST_POINTS).map(|&(pods, sum)| f64::from(pods) * capacity - sum);
    fixed_ebc(history).or_else(|| median(latest.collect()).map(f64::round).filter(|&it| it > 0.0))
}

/// The lowest count of the last day and the highest of all, each if it stood while the load asked to pass it.
fn bounds(history: &RevisionHistory, settings: &Settings) -> (Option<f64>, Option<f64>) {
    let load = if settings.metric == Metric::Rps { &history.rps } else { &history.concurrency };
    let of_point =
        |point| at(&history.ready_pods, point).zip(at(load, point).map(|it| settings.pods_at_target(it)));
    let points = Vec::from_iter((0..history.grid.points).filter_map(of_point));
    let last_day = &points[points.len().saturating_sub((DAY / history.grid.step) as usize)..];
    let long = (HELD_FOR / history.grid.step).max(2) as usize;
    let stood = |points: &[(f64, f64)], pods: f64, is_passed: &dyn Fn(&f64, &f64) -> bool| {
        points.split(|it| it.0 != pods || !is_passed(&it.1, &pods)).any(|run| run.len() >= long)
    };
    // A pod that restarts takes the count below min-scale for a moment.
    let mut counts = Vec::from_iter(last_day.iter().map(|it| it.0));
    counts.sort_unstable_by(f64::total_cmp);
    let fewest = counts.get(counts.len() / 200).copied();
    let most = points.iter().map(|it| it.0).reduce(f64::max);
    // The goal policy has counts of its own, so only full pods show that it asked for more.
    let is_kpa = settings.policy.name() == "kpa";
    let share = if is_kpa { 1.0 } else { settings.target_utilization };
    (
        fewest.filter(|&pods| pods == 0.0 || (is_kpa && stood(last_day, pods, &f64::lt))),
        most.filter(|&pods| stood(&points, pods, &|wanted, pods| (wanted * share).floor() > *pods)),
    )
}
