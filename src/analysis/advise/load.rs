//! From a revision's series to the steps whose load is known.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::history::{Column, Exporter, RevisionHistory};
use crate::analysis::trace::{Chosen, History, Micros, Series, Step};
use crate::autoscaler::settings::Metric;

const SECOND: i64 = 1_000_000;

/// Which series were read, and for how much of the time they show the load.
#[derive(Clone, Debug, Serialize)]
pub struct Coverage {
    pub series: Vec<&'static str>,
    pub step_seconds: i64,
    pub known_seconds: i64,
    /// The part of the known seconds that had no load series, and no ready pod.
    pub idle_seconds: i64,
    pub gap_seconds: i64,
}

/// Fills in idle time, leaves `None` for a load that is unknown, and returns how much is known.
///
/// Knative records a load only when it decides, and does not decide on a revision that nothing reports on. So a
/// revision at zero may have no load series. Its count of ready pods tells that from a gap: a request would have
/// made the activator report. Our own series are there at zero too, and absent only while the load is unknown.
pub fn settle(history: &mut RevisionHistory) -> Coverage {
    let ready = history.ready_pods.as_ref().map_or(&[][..], |it| &it.values);
    let mut idle = 0;
    for column in [&mut history.concurrency, &mut history.rps, &mut history.peak].into_iter().flatten() {
        for (point, value) in column.values.iter_mut().enumerate() {
            if value.is_none()
                && history.exporter != Exporter::Burstscale
                && ready.get(point) == Some(&Some(0.0))
            {
                (*value, idle) = (Some(0.0), idle + 1);
            }
            *value = value.filter(|&it| it >= 0.0);
        }
    }
    let known = known_points(history);
    let columns = [
        &history.concurrency,
        &history.rps,
        &history.peak,
        &history.ready_pods,
        &history.excess_burst_capacity,
    ];
    let step = history.grid.step;
    Coverage {
        series: columns
            .into_iter()
            .flatten()
            .map(|it| it.series)
            .chain(history.duration.map(|it| it.1))
            .collect(),
        step_seconds: step,
        known_seconds: known.len() as i64 * step,
        idle_seconds: idle * step,
        gap_seconds: (life(history).len() - known.len()) as i64 * step,
    }
}

/// The points from the first to the last that has a load or a count of pods.
pub fn life(history: &RevisionHistory) -> Range<usize> {
    let exists = |point: &usize| at(&history.ready_pods, *point).is_some() || is_known(history, *point);
    let mut points = (0..history.grid.points).filter(exists);
    points.next().map_or(0..0, |first| first..points.next_back().unwrap_or(first) + 1)
}

pub fn at(column: &Option<Column>, point: usize) -> Option<f64> {
    *column.as_ref()?.values.get(point)?
}

/// The mean of the column's known values at `points`.
pub fn mean_at(column: &Option<Column>, points: impl IntoIterator<Item = usize>) -> Option<f64> {
    let values = points.into_iter().filter_map(|point| at(column, point));
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn is_known(history: &RevisionHistory, point: usize) -> bool {
    let mut loads = [&history.concurrency, &history.rps].into_iter().flatten();
    history.load().is_some() && loads.all(|it| it.values[point].is_some())
}

pub fn known_points(history: &RevisionHistory) -> Vec<usize> {
    (0..history.grid.points).filter(|&point| is_known(history, point)).collect()
}

/// The steps whose load is known. Gaps are cut out, so the steps on both sides of one are neighbours.
pub struct Load {
    pub step: Micros,
    pub steps: Vec<Step>,
    /// Each step's point on the history's grid.
    pub points: Vec<usize>,
}

impl Load {
    /// `duration` is needed unless there is both a concurrency and a rate.
    pub fn of(history: &RevisionHistory, duration: Option<Duration>) -> Result<Self> {
        let points = known_points(history);
        let series = |column: Column| Series {
            name: column.series.to_owned(),
            points: (0..).map(|point| history.grid.time(point) * SECOND).zip(column.values).collect(),
        };
        let peak = history.peak.clone().filter(|peak| points.iter().any(|&it| peak.values[it].is_some()));
        let chosen = Chosen {
            concurrency: history.concurrency.clone().map(series),
            rps: history.rps.clone().map(series),
            peak: peak.map(series),
        };
        let History { step, steps, .. } = History::of(chosen, duration)?;
        Ok(Self { step, steps, points })
    }

    pub fn step_seconds(&self) -> f64 {
        self.step as f64 / SECOND as f64
    }
}

pub fn concurrency(step: &Step) -> f64 {
    step.rps * step.duration_seconds
}

/// The step's load in the revision's metric.
pub fn scaled_on(step: &Step, metric: Metric) -> f64 {
    if metric == Metric::Rps { step.rps } else { concurrency(step) }
}

pub fn mean(steps: &[Step], of: impl Fn(&Step) -> f64) -> f64 {
    steps.iter().map(of).sum::<f64>() / steps.len().max(1) as f64
}

pub fn mean_duration(steps: &[Step]) -> f64 {
    mean(steps, concurrency) / mean(steps, |it| it.rps).max(f64::MIN_POSITIVE)
}
