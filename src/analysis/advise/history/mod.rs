//! What Prometheus has kept of revisions: the names of the series, the queries for them, and what comes back.

mod names;
mod promql;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write};

use serde::Serialize;

pub use names::{Exporter, NAMINGS, Naming};
pub use promql::{Matcher, Queries};

use crate::autoscaler::scaling::WORKER_METRIC;
use crate::autoscaler::settings::Metric;
use crate::prometheus::api::Stream;

/// Replicas are scraped at different moments, so the largest of each point would count a short burst twice.
/// One replica is followed for this many points instead.
const FOLLOWED_POINTS: usize = 40;
const TYPICAL_INTERVALS: [i64; 10] = [1, 2, 5, 10, 15, 20, 30, 60, 120, 300];
const MAX_SHOWN: usize = 253;

/// A revision's name as the labels have it, which may be any text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RevisionName {
    pub namespace: String,
    pub revision: String,
}

/// Escapes each character that a terminal would obey, or that would not be seen.
impl fmt::Display for RevisionName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [namespace, revision] = [&self.namespace, &self.revision].map(|it| it.chars().take(MAX_SHOWN));
        namespace.chain(['/']).chain(revision).try_for_each(|c| match c {
            '"' | '\'' | '\\' => f.write_char(c),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

/// Evenly spaced times, in unix seconds. A point describes the step that it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grid {
    pub first: i64,
    pub step: i64,
    pub points: usize,
}

impl Grid {
    /// As many whole steps as there are between `from` and `until`, and at least one.
    ///
    /// Each time is a multiple of the step. Thanos' query frontend would move any other time there, and so answer
    /// for points that were not asked for.
    pub fn aligned(from: i64, until: i64, step: i64) -> Self {
        let until = until - until.rem_euclid(step);
        let points = ((until - from) / step).max(1);
        Self { first: until - (points - 1) * step, step, points: points as usize }
    }

    /// One point. With a step of 1, any time is aligned.
    pub fn at(time: i64) -> Self {
        Self { first: time, step: 1, points: 1 }
    }

    pub fn time(self, point: usize) -> i64 {
        self.first + point as i64 * self.step
    }

    pub fn last(self) -> i64 {
        self.time(self.points.saturating_sub(1))
    }

    /// Merges the series of several replicas or restarts. It takes the series that shows the most, and the next where
    /// that has no value, so a replica that only stands by, and shows 0, hides nothing.
    pub fn merge(self, streams: &[Stream]) -> Vec<Option<f64>> {
        let mut merged = vec![None; self.points];
        // The sum of the stretch that each value is from.
        let mut ranks = vec![f64::NEG_INFINITY; self.points];
        for stream in streams {
            let placed = Vec::from_iter(stream.points.iter().filter_map(|&(time, value)| {
                let point = usize::try_from(time.checked_sub(self.first)? / self.step).ok()?;
                (point < self.points).then_some((point, value))
            }));
            for stretch in placed.chunk_by(|a, b| a.0 / FOLLOWED_POINTS == b.0 / FOLLOWED_POINTS) {
                let rank = stretch.iter().map(|it| it.1.abs()).sum();
                for &(point, value) in stretch {
                    if rank > ranks[point] {
                        (merged[point], ranks[point]) = (Some(value), rank);
                    }
                }
            }
        }
        merged
    }
}

/// A revision that has series.
#[derive(Clone, Debug)]
pub struct DiscoveredRevision {
    pub name: RevisionName,
    pub service: Option<String>,
    /// The revision is one version of its service. See [`Naming::is_a_version`].
    pub is_a_version: bool,
    pub naming: &'static Naming,
    /// The matchers that select this revision's series, and no other's.
    pub matchers: Vec<Matcher>,
    /// The revision has no sample before `from` or after `until`, in unix seconds.
    pub from: i64,
    pub until: i64,
    /// For about how many seconds the revision has samples.
    pub covered: i64,
    /// Seconds between two scrapes.
    pub interval: i64,
}

/// The scrape interval in seconds, from the most samples that a window of `window` seconds held. That count is one
/// too high at times.
pub fn scrape_interval(window: i64, samples: f64) -> i64 {
    let seconds = window as f64 / samples.max(1.0);
    let typical = TYPICAL_INTERVALS.into_iter().find(|&it| (seconds / it as f64 - 1.0).abs() < 0.12);
    typical.unwrap_or(seconds.round() as i64).max(1)
}

#[derive(Clone, Debug)]
pub struct Column {
    pub series: &'static str,
    /// One value for each point of the grid.
    pub values: Vec<Option<f64>>,
}

/// The settings that series show, at the end of the history.
#[derive(Clone, Debug, Default)]
pub struct ExportedSettings {
    pub metric: Option<Metric>,
    pub policy: Option<String>,
    pub capacity_per_pod: Option<f64>,
    pub target_per_pod: Option<f64>,
    pub container_concurrency: Option<f64>,
    pub target_burst_capacity: Option<f64>,
    pub startup_seconds: Option<f64>,
    pub max_delayed: Option<f64>,
    /// Knative scales the revision, and our daemon only observes it.
    pub is_beside_knative: bool,
    /// The revision's pods are listed or looked up, and nothing of ours starts or stops them.
    pub is_only_watched: bool,
    pub is_paused: bool,
    /// A signal, a schedule or a budget has a say in the pod count.
    pub has_other_rules: bool,
    pub has_signals: bool,
    pub is_a_worker: bool,
}

/// One revision's history.
#[derive(Clone, Debug)]
pub struct RevisionHistory {
    pub exporter: Exporter,
    pub grid: Grid,
    pub concurrency: Option<Column>,
    pub rps: Option<Column>,
    pub peak: Option<Column>,
    pub ready_pods: Option<Column>,
    pub excess_burst_capacity: Option<Column>,
    /// A request's mean duration in seconds, and the histogram that has it.
    pub duration: Option<(f64, &'static str)>,
    pub shown: ExportedSettings,
}

impl RevisionHistory {
    pub fn empty(exporter: Exporter, grid: Grid) -> Self {
        Self {
            exporter,
            grid,
            concurrency: None,
            rps: None,
            peak: None,
            ready_pods: None,
            excess_burst_capacity: None,
            duration: None,
            shown: ExportedSettings::default(),
        }
    }

    /// The series that says whether the load is known.
    pub fn load(&self) -> Option<&Column> {
        self.concurrency.as_ref().or(self.rps.as_ref())
    }

    /// The last point whose load is known and passes the test.
    pub fn last_point(&self, is: impl Fn(f64) -> bool) -> Option<usize> {
        self.load()?.values.iter().rposition(|it| it.is_some_and(&is))
    }
}

impl ExportedSettings {
    /// Takes the settings from the answer to [`Queries::settings`].
    pub fn read(&mut self, streams: &[Stream]) {
        for stream in streams {
            let value = stream.points.last().map(|it| it.1);
            match stream.label("__name__").unwrap_or_default() {
                names::CAPACITY => self.capacity_per_pod = value,
                names::HARD_LIMIT => self.container_concurrency = value,
                names::BURST_CAPACITY => self.target_burst_capacity = value,
                names::STARTUP => self.startup_seconds = value,
                names::MAX_DELAYED => self.max_delayed = value,
                names::KNATIVES_PODS => self.is_beside_knative = true,
                names::PAUSED => self.is_paused |= value == Some(1.0),
                names::SIGNAL_PODS => (self.has_signals, self.has_other_rules) = (true, true),
                names::SCHEDULED_MIN | names::SCHEDULED_MAX | names::DENIED_PODS => {
                    self.has_other_rules = true;
                }
                names::INFO => {
                    self.is_only_watched = matches!(stream.label(names::SOURCE), Some("endpoints" | "dns"));
                    self.is_a_worker |= stream.label("metric") == Some(WORKER_METRIC);
                    let is_rps = stream.label("metric") == Some(Metric::Rps.name());
                    self.metric = Some(if is_rps { Metric::Rps } else { Metric::Concurrency });
                    self.policy = stream.label("policy").map(str::to_owned);
                }
                // Knative shows a target of 0 until it has made a decision.
                _ => self.target_per_pod = value.filter(|&it| it > 0.0).or(self.target_per_pod),
            }
        }
    }
}
