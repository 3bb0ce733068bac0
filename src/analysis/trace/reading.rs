//! How a trace was read, and what is implausible about the result.

use std::fmt;

use serde::Serialize;

use super::history::Description;
use super::log::UNKNOWN_SERVER;
use super::names::ColumnName;
use super::values::Seen;
use super::waits::Waits;
use super::{Request, SECOND, Unit};
use crate::autoscaler::time::Second;

/// The median is of this many requests at most, spread over the trace, which spares a copy of it.
const MEDIAN_SAMPLE: usize = 100_000;
/// Medians outside this range, in seconds, are rare for requests, and usual for a wrong unit.
const PLAUSIBLE_MEDIAN: std::ops::Range<f64> = 1e-4..60.0;
/// From this median on, durations without a fraction are more often milliseconds than seconds.
const LONG_WHOLE_MEDIAN: f64 = 10.0;
/// From this mean gap on, whole times that count from 0 are more often milliseconds than seconds.
const LONG_WHOLE_GAP: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeMark {
    Start,
    End,
}

/// Where one file has its times and durations.
pub(super) struct Source {
    /// The program whose log layout the file has, if that is a known one.
    pub log: Option<&'static str>,
    /// No flag chooses the file's fields or their units.
    pub has_fixed_fields: bool,
    pub time_column: String,
    pub time_marks: TimeMark,
    pub duration_column: Option<String>,
    pub end_column: Option<String>,
    /// The units that a flag, a name or the layout gives.
    pub time_unit: Option<Unit>,
    pub duration_unit: Option<Unit>,
    pub seen: Seen,
}

impl Source {
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.time_column, self.time_marks, &self.duration_column, self.seen.duration_unit)
            == (&other.time_column, other.time_marks, &other.duration_column, other.seen.duration_unit)
    }
}

#[derive(Debug, Serialize)]
pub struct Reading {
    #[serde(skip)]
    pub log: Option<&'static str>,
    /// How many requests a filter left out, if there is one.
    #[serde(skip)]
    pub filtered_out: Option<u64>,
    pub time_column: String,
    pub time_marks: TimeMark,
    /// The unit of the times, or `None` for dates.
    pub time_unit: Option<Unit>,
    pub duration_column: Option<String>,
    /// Set when each duration runs from the time to this column's.
    pub end_column: Option<String>,
    /// The unit of the durations that are bare numbers, if there are any.
    pub duration_unit: Option<Unit>,
    /// Neither a flag nor the column's name gave the durations' unit.
    pub duration_unit_assumed: bool,
    pub requests: usize,
    /// The rows that had no duration, were no request, or were outliers.
    pub skipped_rows: u64,
    /// The time from the first start to the last end.
    pub span_seconds: f64,
    pub median_duration_seconds: f64,
    pub mean_concurrency: f64,
    /// What was taken out of the durations before the figures above.
    pub waits: Waits,
    pub warnings: Vec<String>,
    /// When the first request came, if the times are dates or unix times.
    #[serde(skip)]
    pub starts_at: Option<Second>,
    /// The series that the requests were made up from, if they were. Then no column is named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<Description>,
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / SECOND as f64
}

/// A sample of the durations, in order.
pub(super) fn sampled_durations(requests: &[Request]) -> Vec<u64> {
    let sample = requests.iter().step_by(requests.len().div_ceil(MEDIAN_SAMPLE));
    let mut durations: Vec<_> = sample.map(|it| it.duration).collect();
    durations.sort_unstable();
    durations
}

/// `spans` has each file's first and last start. A pause between two is doubted if it is a quarter of an hour, and
/// the files' own pace would have filled it with a hundred requests.
pub(super) fn doubt_of_a_missing_file(mut spans: Vec<(i64, i64)>, requests: usize) -> Option<String> {
    spans.sort_unstable();
    let (mut end, mut longest) = (spans.first()?.1, 0);
    for &(first, last) in &spans {
        (end, longest) = (end.max(last), longest.max(first - end));
    }
    let typical_gap = seconds((end - spans[0].0 - longest) as u64) / requests as f64;
    let longest = seconds(longest as u64);
    (longest >= (100.0 * typical_gap).max(900.0)).then(|| {
        format!(
            "no file covers {} between the others, which is simulated as no load; is one missing?",
            length(longest)
        )
    })
}

impl Reading {
    /// What the requests alone tell.
    pub(super) fn of(requests: &[Request], durations: &[u64]) -> Self {
        let median = durations[(durations.len() - 1) / 2].midpoint(durations[durations.len() / 2]);
        let span = seconds(requests.iter().map(|it| it.start + it.duration).max().unwrap_or(0));
        let busy = seconds(requests.iter().map(|it| it.duration).sum());
        Self {
            log: None,
            filtered_out: None,
            time_column: String::new(),
            time_marks: TimeMark::Start,
            time_unit: None,
            duration_column: None,
            end_column: None,
            duration_unit: None,
            duration_unit_assumed: false,
            requests: requests.len(),
            skipped_rows: 0,
            span_seconds: span,
            median_duration_seconds: seconds(median),
            mean_concurrency: if span > 0.0 { busy / span } else { 0.0 },
            waits: Waits::default(),
            warnings: Vec::new(),
            starts_at: None,
            series: None,
        }
    }

    /// `requests` is not empty, and in order.
    pub(super) fn new(requests: &[Request], source: &Source) -> Self {
        let (durations, seen) = (sampled_durations(requests), &source.seen);
        let mut reading = Self {
            log: source.log,
            time_column: source.time_column.clone(),
            time_marks: source.time_marks,
            time_unit: seen.time_unit,
            duration_column: source.duration_column.clone(),
            end_column: source.end_column.clone(),
            duration_unit: seen.duration_unit,
            duration_unit_assumed: seen.duration_unit.is_some() && source.duration_unit.is_none(),
            ..Self::of(requests, &durations)
        };
        let doubts = [
            reading.doubt_of_durations(&durations, source),
            reading.doubt_of_times(requests, source),
            reading.doubt_of_the_moment(),
        ];
        reading.warnings.extend(doubts.into_iter().flatten());
        reading
    }

    fn doubt_of_durations(&self, sorted: &[u64], source: &Source) -> Option<String> {
        let seen = &source.seen;
        let (column, unit) = self.duration_column.as_ref().zip(self.duration_unit)?;
        let median = self.median_duration_seconds;
        let read =
            format!("{column:?} was read in {unit}, which makes the median request {}", length(median));
        if source.has_fixed_fields {
            let advice = "if the proxy answered most of them itself, keep the others with --path";
            return (median == 0.0).then(|| format!("{read}; {advice}"));
        }
        if median == 0.0 {
            return Some(format!("{read}; if another column is more exact, set --duration-column"));
        }
        // A log that has fractions of a second in its times would have them in its durations too.
        let is_coarser_than_times = seen.has_fractional_time && sorted.first() != sorted.last();
        let looks_finer = median >= PLAUSIBLE_MEDIAN.end
            || sorted.iter().all(|it| it.is_multiple_of(SECOND))
                && (median >= LONG_WHOLE_MEDIAN || is_coarser_than_times);
        if self.duration_unit_assumed && looks_finer {
            return Some(format!(
                "{read}; Envoy, JMeter and others write milliseconds. Set --duration-unit ms, or s to confirm"
            ));
        }
        // Caddy's `duration_format` changes the unit, and leaves no trace in the log.
        let may_be_finer =
            self.log == Some("Caddy") && unit == Unit::SECOND && median >= PLAUSIBLE_MEDIAN.end;
        (median < PLAUSIBLE_MEDIAN.start || may_be_finer)
            .then(|| format!("{read}; if that is wrong, set --duration-unit"))
    }

    fn doubt_of_times(&self, requests: &[Request], source: &Source) -> Option<String> {
        let seen = &source.seen;
        let (column, last) = (&self.time_column, seconds(requests.last()?.start));
        let gap = last / (requests.len() - 1).max(1) as f64;
        if requests.len() == 1 {
            None
        } else if last == 0.0 && !source.has_fixed_fields {
            Some(format!(
                "all requests start at once; if {column:?} was rounded or is not their time, set --start-column"
            ))
        } else if seen.has_fractional_time {
            None
        } else if seen.is_time_unit_assumed && gap >= LONG_WHOLE_GAP {
            Some(format!(
                "{column:?} was read in s, which makes one request in {}; set --start-unit ms, or s to confirm",
                length(gap)
            ))
        } else {
            let advice = match self.log {
                Some(log) if log.starts_with("nginx") => "; add $msec to the log_format",
                Some("Traefik") => "; set Traefik's accessLog.format to json",
                _ => "",
            };
            (gap < 0.5).then(|| {
                format!("the times are whole seconds, so each second's requests arrive at once, which makes bursts look sharper{advice}")
            })
        }
    }

    fn doubt_of_the_moment(&self) -> Option<String> {
        let (column, time) = (&self.time_column, ColumnName::new(&self.time_column));
        let duration = ColumnName::new(self.duration_column.as_deref().unwrap_or_default());
        let is_logged_at_end = time.is_one_of("timelocal timeiso8601 msec")
            || duration.is_one_of("requesttime upstreamresponsetime targetprocessingtime");
        match self.time_marks {
            TimeMark::End if time.says_start() => Some(format!(
                "{column:?} is named as a start, but was read as each request's end; leave out --logged-at-end"
            )),
            TimeMark::Start if is_logged_at_end && !time.says_start() => Some(format!(
                "{column:?} was read as each request's start, but nginx and AWS's ALB log its end; if so, set --logged-at-end"
            )),
            // Shorter requests move by less than such a date can tell.
            TimeMark::Start if self.log == Some(UNKNOWN_SERVER) && self.median_duration_seconds >= 1.0 => {
                Some(format!(
                    "{column:?} was read as each request's start, as Apache writes it; if your server writes the end, as nginx and Gunicorn do, set --logged-at-end"
                ))
            }
            _ => None,
        }
    }
}

/// Formats a length of time to three digits or so, in the unit that suits it.
pub fn length(seconds: f64) -> String {
    let (number, unit) = match seconds {
        ..1.0 => (seconds * 1e3, "ms"),
        ..600.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    };
    format!("{} {unit}", rounded(number))
}

fn rounded(number: f64) -> f64 {
    let scale = 10f64.powf((2.0 - number.log10().floor()).clamp(0.0, 6.0));
    (number * scale).round() / scale
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        if let Some(series) = &self.series {
            writeln!(f, "{series}")?;
        }
        write!(
            f,
            "{} {} request{} over {}: median duration {}, mean concurrency {}.",
            if self.series.is_some() { "Made up" } else { "Read" },
            self.requests,
            plural(self.requests as u64),
            length(self.span_seconds),
            length(self.median_duration_seconds),
            rounded(self.mean_concurrency),
        )?;
        if self.series.is_some() {
            return self.waits.fmt(f);
        }
        if self.skipped_rows > 0 {
            write!(f, " Skipped {} row{}.", self.skipped_rows, plural(self.skipped_rows))?;
        }
        if let Some(count) = self.filtered_out {
            write!(f, " The filter left out {count}.")?;
        }
        writeln!(f)?;
        if let Some(log) = self.log {
            write!(f, "The layout is that of {log}. ")?;
        }
        let moments = if self.time_marks == TimeMark::End { "Ends" } else { "Starts" };
        let unit = self.time_unit.map_or("as dates".to_owned(), |unit| format!("in {unit}"));
        write!(f, "{moments} are from {:?}, {unit}. Durations are ", self.time_column)?;
        let assumed = if self.duration_unit_assumed { " (assumed)" } else { "" };
        match (&self.duration_column, self.duration_unit, &self.end_column) {
            (Some(column), Some(unit), _) => write!(f, "from {column:?}, in {unit}{assumed}."),
            (Some(column), None, _) => write!(f, "from {column:?}, each with its own unit."),
            (None, _, Some(column)) => write!(f, "from then until {column:?}."),
            (None, _, None) => write!(f, "from --duration."),
        }?;
        self.waits.fmt(f)
    }
}
