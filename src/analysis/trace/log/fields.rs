//! An entry's time and duration, in microseconds. Programs wrote them, so numbers have no regional forms.

use anyhow::{Context, Result, ensure};
use jiff::fmt::strtime::BrokenDownTime;

use super::{Entry, quoted};
use crate::analysis::trace::line_counts::check_duration;
use crate::analysis::trace::reading::Source;
use crate::analysis::trace::values::{date_time, instant, is_no_duration};
use crate::analysis::trace::{Layout, Unit};

const TIME_LOCAL: &str = "%d/%b/%Y:%H:%M:%S %z";
const TIME_LOCAL_LENGTH: usize = "31/Jan/2026:12:00:00 +0000".len();

pub struct Fields<'a> {
    pub source: Source,
    /// The duration that `--duration` gives.
    pub given_duration: Option<i64>,
    reads_waits: bool,
    time_format: Option<&'a str>,
    /// The last of nginx's dates, which every line of a busy second repeats.
    last_date: Option<([u8; TIME_LOCAL_LENGTH], i64)>,
}

impl<'a> Fields<'a> {
    pub fn new(source: Source, layout: &'a Layout) -> Self {
        // The duration is cut to what cannot overflow, which is far past the limit all the same.
        let given_duration = layout.duration.map(|it| it.as_micros().min(1 << 60) as i64);
        let reads_waits = !layout.keep_waits && given_duration.is_none();
        Self {
            source,
            given_duration,
            reads_waits,
            time_format: layout.time_format.as_deref(),
            last_date: None,
        }
    }

    /// The entry's time, and its duration if it has one.
    pub fn of(&mut self, entry: &Entry) -> Result<(i64, Option<i64>)> {
        let time = self.time(entry.time).with_context(|| format!("cannot read {}", quoted(entry.time)))?;
        self.source.seen.has_fractional_time |= time % 1_000_000 != 0;
        let Some(text) = entry.duration else { return Ok((time, None)) };
        let duration = self.duration(text, time).with_context(|| format!("cannot read {}", quoted(text)))?;
        // In a known layout, too long a duration is a WebSocket or the like, and no sign of a wrong unit for the
        // whole file.
        if self.source.log.is_some() && self.given_duration.is_none() {
            duration.map(check_duration).transpose()?;
        }
        Ok((time, duration))
    }

    /// The wait that is to come off the entry's duration. One that cannot be read, such as nginx's list for several
    /// upstreams, is left to be inferred.
    pub fn wait(&mut self, entry: &Entry) -> i64 {
        let text = entry.wait.filter(|_| self.reads_waits);
        text.and_then(|text| self.duration(text, 0).ok()?).unwrap_or(0)
    }

    fn time(&mut self, bytes: &[u8]) -> Result<i64> {
        if let Some(format) = self.time_format {
            return instant(&BrokenDownTime::parse(format, bytes)?);
        }
        if let Ok(date @ [_, _, b'/', _, _, _, b'/', ..]) = <[u8; TIME_LOCAL_LENGTH]>::try_from(bytes) {
            let time = match self.last_date {
                Some((last, time)) if last == date => time,
                _ => instant(&BrokenDownTime::parse(TIME_LOCAL, date)?)?,
            };
            self.last_date = Some((date, time));
            return Ok(time);
        }
        let text = str::from_utf8(bytes)?;
        let Ok(number) = text.parse() else { return date_time(text) };
        let known = self.source.time_unit.or_else(|| Unit::of_unix_time(number));
        let unit = known.unwrap_or(Unit::SECOND);
        self.source.seen.time_unit.get_or_insert(unit);
        self.source.seen.is_time_unit_assumed |= known.is_none();
        unit.times(number)
    }

    fn duration(&mut self, bytes: &[u8], start: i64) -> Result<Option<i64>> {
        let text = str::from_utf8(bytes)?;
        if !text.starts_with(|c: char| c.is_ascii_digit()) && is_no_duration(text) {
            return Ok(None);
        }
        if self.source.end_column.is_some() {
            let end = self.time(bytes)?;
            ensure!(end >= start, "it is before the start");
            return Ok(Some(end - start));
        }
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[digits.len()..] {
            "" => Some(self.source.duration_unit.unwrap_or(Unit::SECOND)),
            word => Unit::named(word),
        };
        if let Some((unit, number)) = unit.zip(digits.trim_end().parse().ok()) {
            if digits.len() == text.len() {
                self.source.seen.duration_unit = Some(unit);
            }
            return unit.times(number).map(Some);
        }
        // Such as Go's 1m30s.
        let duration = text.parse::<jiff::SignedDuration>().ok();
        let duration = duration.context("expected a number, or a duration with its unit")?;
        Unit::SECOND.times(duration.as_secs_f64()).map(Some)
    }
}
