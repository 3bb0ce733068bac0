//! Request traces: a start time and a duration for each request, from CSV or from access logs. Also load
//! over time, from which requests have to be made up.

mod columns;
mod format;
mod gzip;
mod history;
mod line_counts;
mod log;
mod names;
mod outliers;
mod reading;
mod series;
mod table;
mod unfinished;
mod values;
mod waits;

use std::io::{Cursor, Read};
use std::ops::Deref;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

pub use format::Format;
pub use history::{Choice, Chosen, Export, History, Recorded, Recording, Series, Step, unqueued_duration};
pub use log::Filter;
pub use log::{examples::layouts as example_logs, json::walk as walk_json};
pub use reading::{Reading, TimeMark, length};
pub use values::{DecimalMark, Unit, date_time};

use crate::autoscaler::time::Second;
use line_counts::LineCounts;
use reading::Source;

const MAX_REQUESTS: usize = 50_000_000;
const MAX_SPAN_DAYS: i64 = 400;
const MAX_REQUEST_DAYS: i64 = 1;
const MAX_ROW: usize = 1 << 20;
const SECOND: Micros = 1_000_000;
/// In 2001. Earlier times count from the start of something else than the calendar.
const FIRST_DATE: Second = Second(1_000_000_000);
const DAY: i64 = 86_400_000_000;

/// Microseconds: exact, so that what happens at one moment has one order.
pub type Micros = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub start: Micros,
    pub duration: Micros,
}

/// What the flags say of a trace.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub start_column: Option<String>,
    pub duration_column: Option<String>,
    /// One duration for every request.
    pub duration: Option<Duration>,
    pub start_unit: Option<Unit>,
    pub duration_unit: Option<Unit>,
    pub time_format: Option<String>,
    pub decimal_mark: Option<DecimalMark>,
    /// The time is that of the request's end, whatever its column's name.
    pub logged_at_end: bool,
    /// The file is no time series, even if it looks like one.
    pub row_per_request: bool,
    /// A few requests that are dated far from all the others are real.
    pub keep_outliers: bool,
    /// The durations stay as logged, with any wait for a pod in them.
    pub keep_waits: bool,
    pub filter: Filter,
}

/// At least one request, in order of start, the first at 0.
#[derive(Debug)]
pub struct Trace {
    requests: Vec<Request>,
    pub reading: Reading,
}

impl Trace {
    /// `requests` are not empty and in order, with times from the beginning of `history`.
    pub fn made_up(mut requests: Vec<Request>, history: &History) -> Self {
        let first = requests[0].start;
        requests.iter_mut().for_each(|it| it.start -= first);
        let starts_at = Second((history.start + first as i64) / SECOND as i64);
        let reading = Reading {
            series: Some(history.description.clone()),
            warnings: history.warnings(),
            waits: history.waits.clone(),
            starts_at: Some(starts_at).filter(|&it| it >= FIRST_DATE),
            ..Reading::of(&requests, &reading::sampled_durations(&requests))
        };
        Self { requests, reading }
    }
}

impl Deref for Trace {
    type Target = [Request];

    fn deref(&self) -> &[Request] {
        &self.requests
    }
}

/// Joins the requests of one file or several into a trace.
pub struct Reader<'a> {
    layout: &'a Layout,
    line_counts: LineCounts,
    /// The source of the first file that gave a request.
    source: Option<Source>,
    /// Each file's first and last start.
    spans: Vec<(i64, i64)>,
    /// An empty file that was taken for CSV. Beside a log, it is what rotation has left.
    empty_file: Option<String>,
}

impl<'a> Reader<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, line_counts: LineCounts::new(), source: None, spans: Vec::new(), empty_file: None }
    }

    /// `input` may be gzipped. `name` is for warnings, if it is one of several.
    pub fn add(&mut self, input: impl Read, mut format: Format, name: Option<String>) -> Result<()> {
        let (mut input, mut head) = (gzip::unpacked(input, format.max_gib())?, Vec::new());
        input.by_ref().take(format.head_length()).read_to_end(&mut head)?;
        if log::envelope::is_wrapped(&head) {
            let wrapped = std::mem::take(&mut head);
            input =
                Box::new(log::envelope::Unwrapped::new(&wrapped, Cursor::new(wrapped.clone()).chain(input)));
            input.by_ref().take(format.head_length()).read_to_end(&mut head)?;
            // The file is JSON Lines whatever it wraps, so that format leaves the inner one open.
            format = log::format_of(&head).filter(|_| format == Format::Jsonl).unwrap_or(format);
        }
        // No name of a file tells our own log, which may be rotated or come through a pipe.
        if format == Format::Csv && log::is_own(&head) {
            format = Format::Jsonl;
        }
        if format == Format::Csv && head.is_empty() && name.is_some() {
            self.empty_file = name;
            return Ok(());
        }
        self.line_counts.file = name.map(Into::into);
        let kept_before = self.line_counts.requests.len();
        let source = match format {
            Format::Csv => table::read(&head, input, self.layout, &mut self.line_counts).map(Some),
            _ => log::read(&head, input, format, self.layout, &mut self.line_counts),
        };
        let starts = || self.line_counts.requests[kept_before..].iter().map(|it| it.start as i64);
        self.spans.extend(starts().min().zip(starts().max()));
        let gave_requests = self.line_counts.requests.len() > kept_before;
        let source = source.map_err(|error| match format.advice(&head, self.layout) {
            Some(advice) if !gave_requests => anyhow!(advice),
            _ => error,
        })?;
        match (&mut self.source, source.filter(|_| gave_requests)) {
            (Some(first), Some(source)) => {
                first.seen.has_fractional_time |= source.seen.has_fractional_time;
                if !first.is_like(&source) && !first.seen.has_unlike_file {
                    first.seen.has_unlike_file = true;
                    self.line_counts.warnings.push(format!(
                        "{} has other fields or units than the first file, which the summary describes; run \
                         it alone to see how it is read",
                        self.line_counts.file.as_deref().unwrap_or("a file")
                    ));
                }
            }
            (None, source) => self.source = source,
            (Some(_), None) => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Trace> {
        let Self { layout, mut line_counts, source, spans, empty_file } = self;
        if let Some(name) = empty_file.filter(|_| source.as_ref().is_none_or(|source| source.log.is_none())) {
            return Err(anyhow!("{name}: the file is empty"));
        }
        line_counts.matches.check(&layout.filter)?;
        let skipped = line_counts.skipped();
        ensure!(
            source.is_some() || line_counts.without_duration.count == 0,
            "no request has a duration; give one for all with --duration"
        );
        ensure!(
            source.is_some() || line_counts.repeats.count == 0,
            "every request here counts in the access log of the proxy that passed it on; give that log"
        );
        let source = source.ok_or_else(|| anyhow!("the trace has no requests"))?;
        let mut requests = std::mem::take(&mut line_counts.requests);
        let is_as_given = layout.keep_waits || layout.duration.is_some();
        if !is_as_given {
            line_counts.warnings.extend(unfinished::fill_in(&mut requests, &line_counts.unfinished));
        }
        // Sorting by duration too means that the order of the rows changes nothing.
        requests.sort_unstable_by_key(|request| (request.start as i64, request.duration));
        let all = requests.len();
        let outliers =
            if layout.keep_outliers { Vec::new() } else { outliers::remove(&mut requests, &line_counts) };
        let earliest = requests[0].start as i64;
        requests.iter_mut().for_each(|it| it.start = it.start.wrapping_sub(earliest as Micros));

        let (waits, doubt) = match is_as_given {
            true => Default::default(),
            false => waits::remove(&mut requests, line_counts.waits, !source.seen.has_fractional_time),
        };

        let mut reading = Reading { waits, ..Reading::new(&requests, &source) };
        reading.warnings.extend(doubt);
        reading.skipped_rows = line_counts.skipped_rows() + (all - requests.len()) as u64;
        reading.filtered_out = (!layout.filter.is_empty()).then_some(line_counts.matches.refused);
        reading.starts_at = Some(Second(earliest / SECOND as i64)).filter(|&it| it >= FIRST_DATE);
        let kept = earliest..=earliest + requests[requests.len() - 1].start as i64;
        let clamp = |time: i64| time.clamp(*kept.start(), *kept.end());
        let spans = spans.into_iter().map(|(first, last)| (clamp(first), clamp(last))).collect();
        let pause = || outliers::doubt_of_a_pause(&requests, earliest).filter(|_| !layout.keep_outliers);
        reading.warnings.extend(outliers);
        reading.warnings.extend(reading::doubt_of_a_missing_file(spans, requests.len()).or_else(pause));
        reading
            .warnings
            .extend(line_counts.warnings.into_iter().chain(skipped).chain(line_counts.matches.doubt()));
        Ok(Trace { requests, reading })
    }
}

/// Reads one file of CSV.
#[cfg(test)]
pub fn read(input: impl Read, layout: &Layout) -> Result<Trace> {
    let mut reader = Reader::new(layout);
    reader.add(input, Format::Csv, None)?;
    reader.finish()
}

#[cfg(test)]
mod tests;
