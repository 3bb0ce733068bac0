//! Load over time: series from Grafana, Prometheus or a recording, joined into even steps.

mod choice;
mod export;
mod grafana;
mod range_query;
mod recorded;
#[cfg(test)]
mod tests;
mod waits;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

pub use choice::Choice;
pub use export::Export;
pub use recorded::{Recorded, Recording};

use super::reading::length;
use super::waits::Waits;
use super::{DAY, MAX_REQUEST_DAYS, MAX_SPAN_DAYS, Micros, SECOND};
pub use waits::unqueued_duration;

const MAX_VALUES: usize = 10_000_000;
const MAX_STEP: Micros = 3600 * SECOND;
/// A duration is derived for each stretch of this many seconds, or of ten mean durations if that is
/// longer. In a shorter one, too many of the open requests came before it.
const MIN_STRETCH: f64 = 60.0;

/// Unix microseconds, and the value if it is known.
pub type Point = (i64, Option<f64>);

#[derive(Clone, Debug, Default)]
pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

/// The series that describe one revision. A point is the mean, or the peak, of the step that it ends.
#[derive(Debug, Default)]
pub struct Chosen {
    pub concurrency: Option<Series>,
    pub rps: Option<Series>,
    /// The highest concurrency of one second.
    pub peak: Option<Series>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub rps: f64,
    pub duration_seconds: f64,
    /// No second of the step had a higher concurrency.
    pub peak: Option<f64>,
}

/// Steps whose load is known. Gaps are cut out, so the steps on both sides of one are neighbours.
#[derive(Clone, Debug)]
pub struct History {
    pub step: Micros,
    pub steps: Vec<Step>,
    /// The start of the first step, in unix microseconds.
    pub start: i64,
    pub description: Description,
    pub waits: Waits,
}

/// Which series were read, and how much of them is missing.
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    pub concurrency: Option<String>,
    pub rps: Option<String>,
    pub peak: Option<String>,
    pub step_seconds: f64,
    pub steps: usize,
    pub gaps: usize,
    pub gap_seconds: f64,
    pub duration_derived: bool,
}

fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

/// Formats a time as a date, unless it is too early to be one.
pub(super) fn moment(time: i64) -> String {
    let date =
        jiff::Timestamp::from_microsecond(time).ok().filter(|it| it.as_second() >= super::FIRST_DATE.0);
    date.map_or_else(|| format!("{} s", time as f64 / SECOND as f64), |it| it.to_string())
}

impl Series {
    /// Puts the points in order, and returns the median time between two.
    fn settle(&mut self) -> Result<Micros> {
        // Where several points have one time, as where two exports overlap, one with a value comes first and stays.
        self.points.sort_by_key(|&(time, value)| (time, value.is_none()));
        let clash = |pair: &&[Point]| pair[0].0 == pair[1].0 && pair[1].1.is_some() && pair[0].1 != pair[1].1;
        if let Some(pair) = self.points.windows(2).find(clash) {
            bail!(
                "it has two values at {}. Sum the series of several pods in the query, and export times with \
                 their seconds, in UTC",
                moment(pair[0].0)
            );
        }
        self.points.dedup_by_key(|it| it.0);
        let mut apart = Vec::from_iter(self.points.windows(2).map(|it| it[1].0.abs_diff(it[0].0)));
        ensure!(!apart.is_empty(), "it has fewer than two points, so its step is unknown");
        let middle = (apart.len() - 1) / 2;
        let step = *apart.select_nth_unstable(middle).1;
        if let Some(pair) = self.points.windows(2).find(|it| it[1].0.abs_diff(it[0].0) < step / 2) {
            bail!(
                "its step is {}, but it has points at {} and {}; export it at one step. A file with a row for \
                 each request takes --trace-format csv",
                length(seconds(step)),
                moment(pair[0].0),
                moment(pair[1].0)
            );
        }
        ensure!(
            step <= MAX_STEP,
            "its step of {} is past the limit of 1 h; export it at a shorter one. If its times are in another \
             unit, set --start-unit",
            length(seconds(step))
        );
        let span = self.points[self.points.len() - 1].0.abs_diff(self.points[0].0);
        ensure!(
            span <= (MAX_SPAN_DAYS * DAY) as Micros,
            "it spans more than the limit of {MAX_SPAN_DAYS} days"
        );
        Ok(step)
    }

    /// The value within half a step of `time`.
    fn near(&self, time: i64, step: Micros) -> Option<f64> {
        let half = step as i64 / 2;
        let (found, value) = *self.points.get(self.points.partition_point(|it| it.0 < time - half))?;
        value.filter(|_| found <= time + half)
    }
}

/// What is known of one step. Zero stands for a series that is not given.
struct Row {
    time: i64,
    concurrency: f64,
    rps: f64,
    peak: Option<f64>,
}

impl Chosen {
    /// The step that all the series have.
    fn settle(&mut self) -> Result<Micros> {
        let mut common = None;
        for series in [&mut self.rps, &mut self.concurrency, &mut self.peak].into_iter().flatten() {
            let step = series.settle().with_context(|| format!("{:?}", series.name))?;
            let first = *common.get_or_insert(step);
            ensure!(
                step.abs_diff(first) <= first / 10,
                "{:?} has a step of {}, and the other series of {}; export them at one step",
                series.name,
                length(seconds(step)),
                length(seconds(first))
            );
        }
        common.context("there is no series")
    }

    fn rows(&self, step: Micros) -> Result<Vec<Row>> {
        let main = self.rps.as_ref().or(self.concurrency.as_ref());
        let main = main.context("a peak alone is no load; add --concurrency-series or --rps-series")?;
        let row = |&(time, _): &Point| {
            let value = |series: &Option<Series>| series.as_ref().map_or(Some(0.0), |it| it.near(time, step));
            let peak = self.peak.as_ref().and_then(|it| it.near(time, step));
            Some(Row { time, concurrency: value(&self.concurrency)?, rps: value(&self.rps)?, peak })
        };
        let rows = Vec::from_iter(main.points.iter().filter_map(row));
        ensure!(!rows.is_empty(), "there is no time at which the load is known");
        ensure!(
            self.peak.is_none() || rows.iter().any(|it| it.peak.is_some()),
            "the peak series has no value at the times of the load"
        );
        Ok(rows)
    }
}

/// By Little's law, concurrency is the rate times the mean duration. `None` if no request came.
fn mean_duration(rows: &[Row]) -> Option<f64> {
    let (concurrency, rps) = rows.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.concurrency, sum.1 + it.rps));
    (rps > 0.0).then(|| concurrency / rps)
}

fn derived_steps(rows: &[Row], step: Micros) -> Option<Vec<Step>> {
    let overall = mean_duration(rows).filter(|&it| it > 0.0)?;
    let per_stretch = (MIN_STRETCH.max(10.0 * overall) / seconds(step)).ceil() as usize;
    let steps = rows.chunks(per_stretch.max(1)).flat_map(|stretch| {
        let duration = mean_duration(stretch);
        // Where requests are open and none comes, made-up ones keep the concurrency.
        stretch.iter().map(move |row| Step {
            rps: if duration.is_some() { row.rps } else { row.concurrency / overall },
            duration_seconds: duration.unwrap_or(overall),
            peak: row.peak,
        })
    });
    Some(steps.collect())
}

impl History {
    /// Without `duration`, both the concurrency and the rate are needed.
    pub fn of(chosen: Chosen, duration: Option<Duration>) -> Result<Self> {
        Self::corrected(chosen, duration, |_, _| Waits::default())
    }

    /// As `of`, but a queue is taken out of the concurrency. `seats` is how many requests the pods could run at once.
    pub fn without_waits(chosen: Chosen, duration: Option<Duration>, seats: Option<&Series>) -> Result<Self> {
        let known = waits::Known { seats, duration: duration.map(|it| it.as_secs_f64()) };
        Self::corrected(chosen, duration, |rows, step| waits::remove(rows, step, known))
    }

    fn corrected(
        mut chosen: Chosen,
        duration: Option<Duration>,
        correct: impl FnOnce(&mut [Row], Micros) -> Waits,
    ) -> Result<Self> {
        if duration.is_some() && chosen.rps.is_some() {
            chosen.concurrency = None;
        }
        let step = chosen.settle()?;
        let mut rows = chosen.rows(step)?;
        ensure!(rows.iter().any(|it| it.rps + it.concurrency > 0.0), "the load is 0 throughout");
        let waits = correct(&mut rows, step);
        let steps = match duration.map(|it| it.as_secs_f64()) {
            Some(duration_seconds) => {
                ensure!(duration_seconds > 0.0, "--duration: expected more than 0s for load over time");
                let step = |row: &Row| Step {
                    rps: row.rps + row.concurrency / duration_seconds,
                    duration_seconds,
                    peak: row.peak,
                };
                rows.iter().map(step).collect()
            }
            None => derived_steps(&rows, step).context(
                "a request's duration follows only from both the concurrency and the requests per second; \
                 give the mean, as in --duration 300ms",
            )?,
        };
        ensure!(
            steps.iter().all(|step| step.duration_seconds <= (MAX_REQUEST_DAYS * 86_400) as f64),
            "requests would last longer than the limit of {MAX_REQUEST_DAYS} day; give a shorter --duration"
        );
        let apart = rows.windows(2).map(|it| it[1].time.abs_diff(it[0].time));
        let gaps = Vec::from_iter(apart.filter(|&it| it > step + step / 2).map(|it| it - step));
        let description = Description {
            concurrency: chosen.concurrency.map(|it| it.name),
            rps: chosen.rps.map(|it| it.name),
            peak: chosen.peak.map(|it| it.name),
            step_seconds: seconds(step),
            steps: steps.len(),
            gaps: gaps.len(),
            gap_seconds: seconds(gaps.iter().sum()),
            duration_derived: duration.is_none(),
        };
        Ok(Self { step, steps, start: rows[0].time - step as i64, description, waits })
    }

    pub fn warnings(&self) -> Vec<String> {
        let Description { gaps, gap_seconds, .. } = self.description;
        let cut = (gaps > 0).then(|| {
            format!(
                "the load is unknown for {} in {gaps} gap{}. That time is cut out, and is not taken as idle; if \
                 it was, fill it with 0, as PromQL's `or vector(0)` does",
                length(gap_seconds),
                if gaps == 1 { "" } else { "s" }
            )
        });
        let is_too_low =
            |step: &&Step| step.peak.is_some_and(|peak| peak < 0.8 * step.rps * step.duration_seconds);
        let too_low = self.steps.iter().filter(is_too_low).count();
        let low = (too_low * 4 > self.steps.len()).then(|| {
            format!(
                "the peak is below the mean concurrency in {too_low} of {} steps, which hides their bursts; check \
                 --peak-series and --duration",
                self.steps.len()
            )
        });
        cut.into_iter().chain(low).collect()
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let step = length(self.step_seconds);
        let roles =
            [("concurrency", &self.concurrency), ("requests per second", &self.rps), ("peaks", &self.peak)];
        let read = roles.iter().filter_map(|(role, name)| Some(format!("{role} from {:?}", name.as_ref()?)));
        write!(f, "Read {} steps of {step}: {}.", self.steps, Vec::from_iter(read).join(", "))?;
        if self.gaps > 0 {
            write!(f, " Gaps of {} are cut out.", length(self.gap_seconds))?;
        }
        let durations = if self.duration_derived { "concurrency over rate" } else { "from --duration" };
        write!(
            f,
            " Durations are {durations}.\nA step of {step} hides the bursts within it, so arrivals are "
        )?;
        match self.peak {
            Some(_) => write!(f, "made up twice, smooth and bursty, both held to the peaks."),
            None => write!(f, "made up twice, smooth and bursty."),
        }?;
        write!(f, " That range is an estimate, and the truth is often outside it.")
    }
}
