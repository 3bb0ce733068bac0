//! The revisions of one service as one history, with the settings of the latest.

use anyhow::Result;

use super::Options;
use super::history::{Column, Grid, RevisionHistory, RevisionName};
use super::load::{self, Coverage, at};
use super::present::Present;
use super::queues::Queues;
use crate::autoscaler::settings::Definition;

const HOUR: i64 = 3600;

/// One revision's history, with its queues taken out by its own settings.
pub struct Revision {
    pub name: RevisionName,
    pub history: RevisionHistory,
    pub coverage: Coverage,
    pub present: Present,
    pub queues: Queues,
    /// Its settings are given, or it has had the request without which no series shows them.
    has_settings: bool,
}

impl Revision {
    /// `given` is the revision's own definition, if the user has it.
    pub fn of(
        name: RevisionName,
        mut history: RevisionHistory,
        given: Option<&Definition>,
        options: &Options,
    ) -> Result<Self> {
        let coverage = load::settle(&mut history);
        let present = Present::of(&history, given, options)?;
        let queues = Queues::remove(&mut history, &present.settings, present.duration.or(options.duration));
        let has_settings = given.is_some() || history.last_point(|load| load > 0.0).is_some();
        Ok(Self { name, history, coverage, present, queues, has_settings })
    }
}

/// What is kept of a revision whose load is added to the latest's. Times are in unix seconds.
#[derive(Debug)]
pub struct OtherRevision {
    pub name: RevisionName,
    pub last_pod: Option<i64>,
    /// The time since when it has had no request, and its pod-hours a day since. It is `None` once it is gone.
    quiet: Option<(i64, f64)>,
}

/// Takes the revisions from the newest to the oldest, and holds the series of only one beside the sums.
pub struct ServiceHistory {
    latest: Revision,
    others: Vec<OtherRevision>,
    sums: Sums,
}

/// A service's latest revision, with the load and the pods of all.
pub struct Joined {
    pub whole: Revision,
    pub others: Vec<OtherRevision>,
    /// When the latest revision's own history begins, in unix seconds.
    latest_since: i64,
}

impl ServiceHistory {
    /// `grid` spans the grids of all the revisions, which have its step.
    pub fn new(latest: Revision, grid: Grid) -> Self {
        Self { latest, others: Vec::new(), sums: Sums { grid, ..Sums::default() } }
    }

    pub fn add(&mut self, mut other: Revision) {
        if other.has_settings && !self.latest.has_settings {
            std::mem::swap(&mut self.latest, &mut other);
        }
        self.sums.add(&other);
        let (history, grid) = (&other.history, other.history.grid);
        let pods = |point: usize| at(&history.ready_pods, point);
        let last_pod = (0..grid.points).rfind(|&it| pods(it) > Some(0.0)).map(|it| grid.time(it));
        let since = history.last_point(|load| load > 0.0).map_or(0, |it| it + 1);
        let is_quiet = history.last_point(|_| true) >= Some(since)
            && last_pod.is_some_and(|time| self.sums.grid.last() - time < HOUR / 6);
        let mean_pods = load::mean_at(&history.ready_pods, since..grid.points).filter(|_| is_quiet);
        let quiet = mean_pods.map(|pods| (grid.time(since) - grid.step, pods * 24.0));
        self.others.push(OtherRevision { name: other.name, last_pod, quiet });
    }

    pub fn join(self) -> Joined {
        let Self { latest: mut whole, others, mut sums } = self;
        let latest_since = whole.history.grid.first;
        if !others.is_empty() {
            sums.add(&whole);
            let column = |values: Vec<Option<f64>>| {
                let values = Vec::from_iter(values.into_iter().map(|sum| sum.filter(|it| !it.is_nan())));
                values.iter().any(Option::is_some).then_some(Column { series: "sum", values })
            };
            let [concurrency, rps, peak, ready_pods] = sums.columns.map(column);
            let (empty, shown) =
                (RevisionHistory::empty(whole.history.exporter, sums.grid), whole.history.shown);
            whole.history = RevisionHistory { concurrency, rps, peak, ready_pods, shown, ..empty };
            let idle_seconds = whole.coverage.idle_seconds;
            whole.coverage =
                Coverage { series: sums.series, idle_seconds, ..load::settle(&mut whole.history) };
            (whole.queues, whole.present.duration) = (sums.queues, None);
        }
        Joined { whole, others, latest_since }
    }
}

impl Joined {
    /// The other revisions that keep pods for no request, each with since when, and its pod-hours a day.
    pub fn idle_revisions(&self) -> impl Iterator<Item = (&RevisionName, i64, f64)> {
        // A split of the traffic leaves a revision with requests, though perhaps not in every hour.
        let end = self.whole.history.grid.last();
        let long = HOUR.max((end - self.latest_since) / 2);
        self.others.iter().filter_map(move |other| {
            let (since, pod_hours) = other.quiet.filter(|it| end - it.0 >= long)?;
            Some((&other.name, since, pod_hours))
        })
    }
}

#[derive(Default)]
struct Sums {
    grid: Grid,
    /// The concurrency, the rate, the peak and the ready pods. A point is `None` if no revision was there, and NaN if
    /// the part of one is unknown, since the rest would pass for a lower load.
    columns: [Vec<Option<f64>>; 4],
    series: Vec<&'static str>,
    queues: Queues,
}

impl Sums {
    fn add(&mut self, revision: &Revision) {
        let Revision { history, coverage, present, .. } = revision;
        self.queues.add(revision.queues);
        for series in &coverage.series {
            if !self.series.contains(series) {
                self.series.push(series);
            }
        }
        self.columns.iter_mut().for_each(|it| it.resize(self.grid.points, None));
        let offset = (history.grid.first - self.grid.first) / self.grid.step;
        let seconds = present.duration.map(|it| it.as_secs_f64());
        let mut has_pods = false;
        let life = load::life(history);
        let is_gone = history.grid.time(life.end) <= self.grid.last();
        for point in life.clone() {
            let [concurrency, rps, peak, ready] =
                [&history.concurrency, &history.rps, &history.peak, &history.ready_pods]
                    .map(|it| at(it, point));
            // The last point of a revision that is gone may only repeat a load that has moved on.
            let may_linger = |load: &f64| is_gone && point + 1 == life.end && *load > 0.0;
            let [concurrency, rps] = [concurrency, rps].map(|load| load.filter(|it| !may_linger(it)));
            let concurrency = concurrency.or_else(|| Some(rps? * seconds?));
            let rps = rps.or_else(|| Some(concurrency? / seconds?));
            has_pods = ready.map_or(has_pods, |pods| pods > 0.0);
            // A revision at zero need not be exported at all.
            if concurrency.is_none() && ready.is_none() && !has_pods {
                continue;
            }
            let peak = peak.or(concurrency.filter(|&it| it == 0.0 && history.peak.is_some()));
            let Ok(place) = usize::try_from(offset + point as i64) else { continue };
            for (column, value) in self.columns.iter_mut().zip([concurrency, rps, peak, ready]) {
                if let Some(sum) = column.get_mut(place) {
                    *sum = Some(sum.unwrap_or(0.0) + value.unwrap_or(f64::NAN));
                }
            }
        }
    }
}
