//! The requests that have been read so far, and the lines that gave none.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::history::moment;
use super::log::Matches;
use super::waits::GivenWaits;
use super::{DAY, MAX_REQUEST_DAYS, MAX_REQUESTS, MAX_SPAN_DAYS, Micros, Request};

#[derive(Default)]
pub struct LineCounts {
    /// A start before 1970 wraps, and wraps back when the earliest is taken off.
    pub requests: Vec<Request>,
    pub earliest: i64,
    pub latest: i64,
    /// Where those two starts are: a line, and its file as in `file`.
    earliest_at: (u64, Option<Rc<str>>),
    latest_at: (u64, Option<Rc<str>>),
    /// The file that is being read, if there are several.
    pub file: Option<Rc<str>>,
    pub without_duration: Skipped,
    /// Lines of the right layout, for a connection that carried no HTTP request.
    pub connections: Skipped,
    pub no_load: Skipped,
    pub repeats: Skipped,
    /// The indexes in `requests`, in order, of those that were not served to their end.
    pub unfinished: Vec<usize>,
    /// Lines of another layout.
    pub others: Skipped,
    pub waits: GivenWaits,
    pub matches: Matches,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Skipped {
    pub count: u64,
    /// Where the first skipped line is.
    pub first: String,
}

fn place(line: u64, file: Option<&str>) -> String {
    format!("line {line}{}", file.map(|it| format!(" of {it}")).unwrap_or_default())
}

fn describe(start: i64, (line, file): &(u64, Option<Rc<str>>)) -> String {
    format!("{}, at {}", place(*line, file.as_deref()), moment(start))
}

impl Skipped {
    pub fn add(&mut self, line: u64, file: Option<&str>) {
        if self.count == 0 {
            self.first = place(line, file);
        }
        self.count += 1;
    }
}

pub fn check_duration(duration: i64) -> Result<()> {
    ensure!(
        (0..=MAX_REQUEST_DAYS * DAY).contains(&duration),
        "a duration of {} s; expected 0 to the limit of {MAX_REQUEST_DAYS} day. If it is in another unit, set --duration-unit",
        duration as f64 / 1e6
    );
    Ok(())
}

impl LineCounts {
    pub fn new() -> Self {
        Self { earliest: i64::MAX, latest: i64::MIN, ..Self::default() }
    }

    pub fn keep(&mut self, start: i64, duration: i64, line: u64) -> Result<()> {
        check_duration(duration)?;
        if start < self.earliest {
            (self.earliest, self.earliest_at) = (start, (line, self.file.clone()));
        }
        if start > self.latest {
            (self.latest, self.latest_at) = (start, (line, self.file.clone()));
        }
        ensure!(
            self.latest - self.earliest <= MAX_SPAN_DAYS * DAY,
            "the trace spans more than the limit of {MAX_SPAN_DAYS} days, from {}, to {}. Take out a row whose \
             date is wrong, or set --start-unit if the times are in another unit",
            self.describe_earliest(),
            self.describe_latest()
        );
        ensure!(self.requests.len() < MAX_REQUESTS, "past the limit of {MAX_REQUESTS} requests");
        self.requests.push(Request { start: start as Micros, duration: duration as Micros });
        Ok(())
    }

    pub fn describe_earliest(&self) -> String {
        describe(self.earliest, &self.earliest_at)
    }

    pub fn describe_latest(&self) -> String {
        describe(self.latest, &self.latest_at)
    }

    fn skipped_kinds(&self) -> [(&Skipped, &'static str); 5] {
        [
            (&self.without_duration, "have no duration"),
            (&self.connections, "are connections without an HTTP request"),
            (&self.no_load, "are probes, or for passive paths or no revision"),
            (&self.repeats, "count in the access log of the proxy that passed them on"),
            (&self.others, "are no request"),
        ]
    }

    pub fn skipped_rows(&self) -> u64 {
        self.skipped_kinds().iter().map(|(skipped, _)| skipped.count).sum()
    }

    /// A warning for each kind of line that was skipped.
    pub fn skipped(&self) -> Vec<String> {
        let (kinds, skipped) = (self.skipped_kinds(), self.skipped_rows());
        let rows = skipped + self.matches.refused + self.requests.len() as u64;
        let warning = |(Skipped { count, first }, why): (&Skipped, &str)| {
            (*count > 0).then(|| format!("skipped {count} of {rows} rows, which {why}; the first is {first}"))
        };
        kinds.into_iter().filter_map(warning).collect()
    }
}
