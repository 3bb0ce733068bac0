//! The text logs: their layouts, and the lines of Envoy, HAProxy and AWS's Application Load Balancer.

use anyhow::{Result, bail};
use memchr::{memchr, memchr_iter};

use super::words::{Words, in_quotes, is_whole, time_and_request, within};
use super::{Entry, combined, filter};
use crate::analysis::trace::reading::Source;
use crate::analysis::trace::{Format, Layout, TimeMark, Unit};

#[derive(Clone, Copy)]
pub struct TextLayout {
    pub format: Format,
    /// The flag says whether the host and the service are wanted.
    pub(super) parse: fn(&[u8], bool) -> Option<Entry<'_>>,
    pub add_durations: &'static str,
    pub name: &'static str,
    pub time: (&'static str, TimeMark),
    /// Without a unit, each value or `--duration-unit` gives one.
    pub duration: (&'static str, Option<Unit>),
}

/// One layout for each format.
pub const ALL: [&TextLayout; 4] = [
    &combined::NGINX,
    &TextLayout {
        format: Format::Envoy,
        parse: envoy,
        add_durations: "use Envoy's default format, which has %DURATION%",
        name: "Envoy",
        time: ("%START_TIME%", TimeMark::Start),
        duration: ("%DURATION%", Some(Unit::MILLISECOND)),
    },
    &TextLayout {
        format: Format::Alb,
        parse: alb,
        add_durations: "use the log as AWS wrote it",
        name: "an AWS ALB",
        time: ("request_creation_time", TimeMark::Start),
        duration: ("target_processing_time", Some(Unit::SECOND)),
    },
    &TextLayout {
        format: Format::Haproxy,
        parse: haproxy,
        add_durations: "set HAProxy's option httplog",
        name: "HAProxy",
        time: ("%tr", TimeMark::Start),
        duration: ("%Ta", Some(Unit::MILLISECOND)),
    },
];

/// The layout of a file that begins with `head`, or `None` if its format is not one of text.
pub fn find(format: Format, head: &[u8], layout: &Layout) -> Result<Option<TextLayout>> {
    if format == Format::Nginx {
        return combined::layout_of(head, layout).map(Some);
    }
    Ok(ALL.into_iter().find(|text| text.format == format).copied())
}

impl TextLayout {
    pub(super) fn source(&self, layout: &Layout) -> Result<Source> {
        let ((time, time_marks), (duration, unit)) = (self.time, self.duration);
        let flags = [
            ("--start-column", layout.start_column.is_some()),
            ("--duration-column", layout.duration_column.is_some()),
            ("--start-unit", layout.start_unit.is_some()),
            ("--duration-unit", layout.duration_unit.zip(unit).is_some_and(|(given, own)| given != own)),
            ("--logged-at-end", layout.logged_at_end && time_marks == TimeMark::Start),
        ];
        if let Some((flag, _)) = flags.into_iter().find(|&(_, is_set)| is_set) {
            bail!("the layout of {} has its own fields and units; leave out {flag}", self.name);
        }
        Ok(Source {
            log: Some(self.name),
            has_fixed_fields: true,
            time_column: time.to_owned(),
            time_marks,
            duration_column: layout.duration.is_none().then(|| duration.to_owned()),
            end_column: None,
            time_unit: None,
            duration_unit: unit.or(layout.duration_unit),
            seen: Default::default(),
        })
    }
}

/// The default formats of Envoy and of Istio, which has more after the flags and at the end.
fn envoy(line: &[u8], wants_names: bool) -> Option<Entry<'_>> {
    let (time, request, mut words) = time_and_request(line)?;
    words.next().filter(|flags| !is_whole(flags))?;
    // The bytes received and sent.
    words.find(|word| is_whole(word))?;
    words.next().filter(|word| is_whole(word))?;
    let duration = words.next().filter(|word| is_whole(word))?;
    // In a format where these two do not follow, the third number may be something else.
    words.next().filter(|upstream_time| is_whole(upstream_time) || *upstream_time == b"-")?;
    in_quotes(words.next()?)?;
    let is_connection = request.starts_with(b"- ");
    let mut entry =
        Entry { time, duration: Some(duration), target: Some(request), is_connection, ..Entry::default() };
    if wants_names {
        entry.host = words.nth(2).and_then(in_quotes);
        entry.service = words.nth(1);
    }
    Some(entry)
}

fn alb(line: &[u8], _: bool) -> Option<Entry<'_>> {
    let mut words = Words(line);
    // A few words may come before, as from a log collector.
    words
        .by_ref()
        .take(4)
        .find(|word| matches!(*word, b"http" | b"https" | b"h2" | b"grpcs" | b"ws" | b"wss"))?;
    // Fields 7, 13, 17 and 22. AWS adds new ones only at the end.
    let (duration, request) = (words.nth(5)?, in_quotes(words.nth(5)?)?);
    let (target_group, time) = (words.nth(3)?, words.nth(4)?);
    // arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID
    let name = &target_group[memchr(b'/', target_group).map_or(0, |at| at + 1)..];
    let service = Some(&name[..memchr(b'/', name).unwrap_or(name.len())]);
    Some(Entry { time, duration: Some(duration), service, target: Some(request), ..Entry::default() })
}

/// `option httplog` or `httpslog`: `client [date] frontend backend/server TR/Tw/Tc/Tr/Ta status ... "request"`.
/// Anything may come before, as from syslog.
fn haproxy(line: &[u8], _: bool) -> Option<Entry<'_>> {
    let is_date = |&open: &usize| matches!(line[open..], [_, _, _, b'/', _, _, _, b'/', ..]);
    let mut words = Words(&line[memchr_iter(b'[', line).find(is_date)?..]);
    let time = within(words.next()?, b'[', b']')?;
    let route = words.nth(1)?;
    let backend = &route[..memchr(b'/', route)?];
    // A timer is -1 if its step was not reached, and `option logasap` puts a plus before the last.
    let is_timer = |timer: &[u8]| timer == b"-1" || is_whole(timer.strip_prefix(b"+").unwrap_or(timer));
    let mut timers = words.next()?.split(|&byte| byte == b'/');
    let count = timers.clone().try_fold(0, |count, timer| is_timer(timer).then_some(count + 1))?;
    if count != 5 {
        // `option tcplog` has three.
        return (count == 3).then(|| Entry { time, is_connection: true, ..Entry::default() });
    }
    let (queue, connect, active) = (timers.nth(1)?, timers.next()?, timers.next_back()?);
    // Quotes in captured headers are encoded, and a long request is cut off before its closing quote.
    let request = words.0.split(|&byte| byte == b'"').nth(1)?;
    Some(Entry {
        time,
        duration: Some(if connect == b"-1" { connect } else { active }),
        wait: Some(queue),
        service: Some(backend),
        // Only requests in HTTP/2 are logged with their host, so a filter by host would lose the others.
        target: Some(filter::host_and_path(request).1),
        is_connection: request == b"<BADREQ>",
        ..Entry::default()
    })
}
