//! The period of a replay, as people type it.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use crate::analysis::trace::date_time;
use crate::autoscaler::calendar;
use crate::autoscaler::time::Second;

const EXPECTED: &str = "expected a time such as '2026-03-02 03:00', which is UTC, '2026-03-02 03:00 Europe/Paris' or \
                        2026-03-02T03:00+01:00; a day such as 2026-03-02; or Unix seconds";
/// A larger number is in milliseconds, as in a link to Grafana.
const MAX_UNIX_SECONDS: i64 = 100_000_000_000;

/// What a date stands for: one second, a day, or a time that a clock change repeats.
#[derive(Clone)]
pub struct Moment {
    first: Second,
    last: Second,
    zone: Option<TimeZone>,
}

impl Moment {
    fn parse(text: &str) -> Result<Self, &'static str> {
        Self::read(text.trim()).ok_or(EXPECTED)
    }

    fn read(text: &str) -> Option<Self> {
        let exactly = |t| Self { first: Second(t), last: Second(t), zone: None };
        if let Ok(number) = text.parse::<i64>() {
            return Some(exactly(if number < MAX_UNIX_SECONDS { number } else { number / 1000 }));
        }
        let named = text.rsplit_once(' ').and_then(|(rest, word)| Some((rest.trim_end(), zone(word)?)));
        let (local, mut zone) = named.map_or((text, None), |(rest, zone)| (rest, Some(zone)));
        let (date, time) = if let Ok(pieces) = Pieces::parse(local) {
            let annotated = pieces.time_zone_annotation().and(local.split(['[', ']']).nth(1));
            // An offset is exact, so it goes before a zone's name.
            zone = match (pieces.to_numeric_offset(), annotated) {
                (Some(offset), _) => Some(TimeZone::fixed(offset)),
                (None, Some(name)) => Some(self::zone(name)?),
                (None, None) => zone,
            };
            (pieces.date(), pieces.time())
        } else if let Some(loose) = loosely(local) {
            (loose.date(), Some(loose.time()))
        } else {
            // A time may be copied from a log.
            return Some(exactly(date_time(text).ok()?.div_euclid(1_000_000)));
        };
        let rules = zone.clone().unwrap_or(TimeZone::UTC);
        let start_of = |day: Date| rules.to_timestamp(day.into()).ok().map(Timestamp::as_second);
        let (first, last) = match time {
            None => (start_of(date)?, start_of(date.tomorrow().ok()?)? - 1),
            Some(time) => {
                let either = || rules.to_ambiguous_timestamp(date.to_datetime(time));
                (either().earlier().ok()?.as_second(), either().later().ok()?.as_second())
            }
        };
        Some(Self { first: Second(first), last: Second(last), zone })
    }
}

/// Reads an hour of one digit, and slashes.
fn loosely(text: &str) -> Option<DateTime> {
    let text = text.replace('/', "-");
    ["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S"].iter().find_map(|format| DateTime::strptime(format, &text).ok())
}

/// Other abbreviations than UTC and GMT are refused, since they mean different offsets to different people.
fn zone(word: &str) -> Option<TimeZone> {
    match word {
        _ if ["UTC", "GMT", "Z"].iter().any(|name| name.eq_ignore_ascii_case(word)) => Some(TimeZone::UTC),
        _ if word.contains('/') => calendar::zone(word),
        _ => BrokenDownTime::parse("%z", word.replace(':', "")).ok()?.offset().map(TimeZone::fixed),
    }
}

#[derive(clap::Args)]
pub struct Period {
    /// Show only decisions from this time on, such as '2026-03-02 03:00'. It is UTC unless an offset or a zone such as
    /// Europe/Paris follows, in which times are then printed
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    from: Option<Moment>,
    /// Show only decisions up to this time, or to the end of this day. It is UTC unless an offset or a zone follows
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    to: Option<Moment>,
}

impl Period {
    pub fn check(&self) -> Result<()> {
        let Some((from, to)) = self.from.as_ref().zip(self.to.as_ref()) else { return Ok(()) };
        // One zone would be taken for that of both.
        let is_zoned = |moment: &Moment| moment.zone.as_ref().is_some_and(|zone| *zone != TimeZone::UTC);
        let is_bare = |moment: &Moment| moment.zone.is_none();
        ensure!(
            !(is_zoned(from) && is_bare(to) || is_bare(from) && is_zoned(to)),
            "only one of --from and --to has a zone; give it to both"
        );
        (from.first <= to.last).then_some(()).with_context(|| {
            format!("--from, {}, is after --to, {}", self.show(from.first), self.show(to.last))
        })
    }

    pub fn end(&self) -> Option<Second> {
        self.to.as_ref().map(|to| to.last)
    }

    pub fn contains(&self, t: Second) -> bool {
        self.from.as_ref().is_none_or(|from| from.first <= t)
            && self.to.as_ref().is_none_or(|to| t <= to.last)
    }

    pub fn show(&self, t: Second) -> String {
        let zone = self.from.iter().chain(&self.to).find_map(|moment| moment.zone.as_ref());
        calendar::show(t, zone.filter(|zone| **zone != TimeZone::UTC))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::calendar::tests::at;

    fn span(text: &str) -> Option<(Second, Second)> {
        Moment::read(text).map(|moment| (moment.first, moment.last))
    }

    #[test]
    fn a_time_is_read_in_each_usual_spelling() {
        let three = at("2026-03-02T03:00Z");
        for text in [
            "2026-03-02 03:00",
            "2026-03-02 3:00",
            "2026/03/02 03:00:00",
            "2026-03-02T03:00:00.250Z",
            "2026-03-02 03:00 utc",
            "2026-03-02T04:00+01:00",
            "2026-03-02 04:00:00 +0100",
            "2026-03-01 22:00 -05:00",
            "2026-03-02 4:00 Europe/Paris",
            "2026-03-02T04:00[Europe/Paris]",
            "02/Mar/2026:04:00:00 +0100",
            "1772420400",
            "1772420400000",
        ] {
            assert_eq!(span(text), Some((three, three)), "{text}");
        }
        for text in
            ["", "03:00", "02/03/2026 03:00", "2026-03-02 03:00 IST", "2026-03-02T03:00[Nowhere/Much]"]
        {
            assert_eq!(span(text), None, "{text}");
        }
    }

    #[test]
    fn a_day_and_a_repeated_time_are_taken_whole() {
        let between = |first, last| Some((at(first), at(last)));
        assert_eq!(span("2026-10-25 Europe/Paris"), between("2026-10-24T22:00Z", "2026-10-25T22:59:59Z"));
        assert_eq!(span("2026-10-25 02:30 Europe/Paris"), between("2026-10-25T00:30Z", "2026-10-25T01:30Z"));
    }
}
