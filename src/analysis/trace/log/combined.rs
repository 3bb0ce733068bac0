//! The combined format, to which nginx, Traefik and other servers each add the duration in their own way.

use anyhow::{Result, bail};
use jiff::SignedDuration;

use super::text::TextLayout;
use super::words::{Words, in_quotes, is_whole, time_and_request, within};
use super::{Entry, first_lines, quoted};
use crate::analysis::trace::{Format, Layout, TimeMark, Unit};

/// The name of the layout that does not say whose it is, nor whether its dates are starts or ends.
pub const UNKNOWN_SERVER: &str = "a combined log with a duration added";

/// This layout reads the lines of all three, but only nginx's durations.
pub const NGINX: TextLayout = TextLayout {
    format: Format::Nginx,
    parse: nginx,
    add_durations: "add $msec $request_time to the end of nginx's log_format, or have another server end each line \
                    with the time taken, as Apache's %D does",
    name: "nginx",
    time: ("$time_local", TimeMark::End),
    duration: ("$request_time", Some(Unit::SECOND)),
};

const TRAEFIK: TextLayout = TextLayout {
    parse: traefik,
    name: "Traefik",
    time: ("StartUTC", TimeMark::Start),
    duration: ("Duration", Some(Unit::MILLISECOND)),
    ..NGINX
};

const OTHER: TextLayout = TextLayout {
    parse: other,
    name: UNKNOWN_SERVER,
    time: ("the date in brackets", TimeMark::Start),
    duration: ("the time after the size", None),
    ..NGINX
};

const DURATION_NAMES: [&str; 9] =
    ["rt", "request_time", "req_time", "reqtime", "response_time", "duration", "elapsed", "latency", "took"];

/// The layout that most of the first lines are in.
pub fn layout_of(head: &[u8], flags: &Layout) -> Result<TextLayout> {
    let lines = || first_lines(head).filter_map(|line| Some((line, nginx(line, false)?)));
    let are_most = |count: usize| count * 2 > lines().count();
    if are_most(lines().filter(|(line, _)| traefik(line, false).is_some()).count()) {
        return Ok(TRAEFIK);
    }
    let added = Vec::from_iter(lines().filter_map(|(line, entry)| unclaimed_duration(line, &entry, flags)));
    let bare = added.iter().find(|duration| with_unit(duration).is_none());
    let mut text = match bare.filter(|_| flags.duration_unit.is_none()) {
        _ if !are_most(added.len()) => NGINX,
        Some(_) if flags.duration.is_some() => NGINX,
        Some(number) => bail!(
            "its lines have a number with no unit, such as {}. If that is the duration, set --duration-unit: us \
             for Apache's %D, and s for its %T. If not, add the duration to the log, or give one for all with \
             --duration",
            quoted(number)
        ),
        None if flags.logged_at_end => TextLayout { time: (OTHER.time.0, TimeMark::End), ..OTHER },
        None => OTHER,
    };
    match lines().next().map(|(_, entry)| entry.time) {
        Some(time) if is_seconds(time) => text.time = ("$msec", TimeMark::End),
        Some(time) if !time.contains(&b'/') && text.name == NGINX.name => text.time.0 = "$time_iso8601",
        _ => {}
    }
    Ok(text)
}

/// What `other` takes for the line's duration, unless `of_nginx` has a better claim.
fn unclaimed_duration<'a>(line: &'a [u8], of_nginx: &Entry, flags: &Layout) -> Option<&'a [u8]> {
    let duration = other(line, false)?.duration?;
    let Some(request_time) = of_nginx.duration else { return Some(duration) };
    // A number such as 507.123 is nginx's seconds only if neither the next word nor a flag gives it another unit.
    let has_unit = duration != request_time || flags.duration_unit.is_some_and(|unit| unit != Unit::SECOND);
    (has_unit && duration.as_ptr() == request_time.as_ptr()).then_some(duration)
}

/// nginx writes every time with three decimals, and no other number.
fn is_seconds(word: &[u8]) -> bool {
    matches!(word, [whole @ .., b'.', a, b, c] if is_whole(whole) && is_whole(&[*a, *b, *c]))
}

/// Reads a `combined` line, with more fields anywhere after the status.
fn nginx(line: &[u8], _: bool) -> Option<Entry<'_>> {
    /// The length of a unix time in seconds, with its decimals.
    const MSEC_LENGTH: usize = 14;
    let (time, request, words) = time_and_request(line)?;
    // Envoy's line begins alike, but nginx writes UTC as an offset.
    if time.ends_with(b"Z") {
        return None;
    }
    let is_connection = !request.contains(&b' ');
    let mut entry = Entry { time, target: Some(request), is_connection, ..Entry::default() };
    let (mut quoted, mut follows_seconds, mut is_settled) = (0, false, false);
    for word in words {
        let unquoted = in_quotes(word);
        quoted += usize::from(unquoted.is_some());
        // The referer and the user agent are the client's to choose.
        let value = if quoted <= 2 && unquoted.is_some() { b"-" } else { unquoted.unwrap_or(word) };
        let was_seconds = std::mem::replace(&mut follows_seconds, is_seconds(value));
        if follows_seconds && value.len() == MSEC_LENGTH {
            entry.time = value;
        } else if follows_seconds {
            // $request_time includes each of the upstream's times, so in any order it is the longest.
            if !is_settled && entry.duration.is_none_or(|it| (it.len(), it) < (value.len(), value)) {
                entry.duration = Some(value);
            }
        } else if let Some(upstream) = within(word, b'[', b']').filter(|_| was_seconds && !is_settled) {
            // ingress-nginx: `$request_time [$proxy_upstream_name]`.
            (entry.service, is_settled) = (Some(upstream), true);
        } else if let Some(at) = word.iter().take(24).position(|&byte| matches!(byte, b'=' | b':' | b'"')) {
            let value = in_quotes(&word[at + 1..]).unwrap_or(&word[at + 1..]);
            match &word[..at] {
                b"rt" | b"request_time" | b"req_time" | b"reqtime" if is_seconds(value) => {
                    (entry.duration, is_settled) = (Some(value), true);
                }
                b"uqt" | b"upstream_queue_time" if is_seconds(value) => entry.wait = Some(value),
                b"msec" if is_seconds(value) => entry.time = value,
                b"host" | b"vhost" | b"http_host" => entry.host = Some(value),
                b"service" => entry.service = Some(value),
                _ => {}
            }
        }
    }
    Some(entry)
}

/// Traefik's `common` format ends in `count "router" "server" 507ms`. It is read from that end, since Traefik does
/// not escape the quotes in a user agent.
fn traefik(line: &[u8], _: bool) -> Option<Entry<'_>> {
    let (time, request, Words(rest)) = time_and_request(line)?;
    let mut from_the_end = rest.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).rev();
    let duration = from_the_end.next()?.strip_suffix(b"ms").filter(|digits| is_whole(digits))?;
    let mut name = || from_the_end.next().and_then(|word| in_quotes(word).or((word == b"-").then_some(word)));
    let (_server, router) = (name()?, name()?);
    from_the_end.next().filter(|count| is_whole(count) || *count == b"-")?;
    Some(Entry {
        time,
        duration: Some(duration),
        service: Some(router),
        target: Some(request),
        ..Entry::default()
    })
}

/// Any other server's line. Its duration is the longest time that has a unit, or else a number that is named as a
/// duration or ends the line.
fn other(line: &[u8], wants_names: bool) -> Option<Entry<'_>> {
    let (entry, (_, _, mut words)) = (nginx(line, wants_names)?, time_and_request(line)?);
    let _size = words.next();
    let (mut longest, mut named, mut last, mut quoted) = (None, None, None, 0);
    while let Some(word) = next_with_its_unit(&mut words) {
        quoted += usize::from(in_quotes(word).is_some());
        // The referer and the user agent are the client's to choose.
        let is_the_clients = quoted <= 2 && in_quotes(word).is_some();
        let (name, value) = name_and_value(word);
        let is_named = DURATION_NAMES.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(name));
        let length = with_unit(value).filter(|_| !is_the_clients && (is_named || name.is_empty()));
        longest = longest.max(length.map(|length| (length, value)));
        let is_number = value.splitn(2, |&byte| byte == b'.').all(is_whole);
        last = (is_number && !is_the_clients && value != entry.time).then_some(value);
        named = named.or(last.filter(|_| is_named));
    }
    Some(Entry { duration: longest.map(|(_, value)| value).or(named).or(last), wait: None, ..entry })
}

/// `507 ms` is one word.
fn next_with_its_unit<'a>(words: &mut Words<'a>) -> Option<&'a [u8]> {
    let from = words.0.trim_ascii_start();
    words.next()?;
    let mut ahead = Words(words.0);
    if ahead.next().and_then(|word| Unit::named(str::from_utf8(word).ok()?)).is_some() {
        *words = ahead;
    }
    Some(&from[..from.len() - words.0.len()])
}

/// Splits `name=value`, `name:value` or a value alone, and drops its quotes or brackets. Apache's `**%T/%D**` gives
/// `%D`.
fn name_and_value(word: &[u8]) -> (&[u8], &[u8]) {
    let at = word.iter().position(|byte| matches!(byte, b'=' | b':'));
    let (name, mut value) = at.map_or((&[][..], word), |at| (&word[..at], &word[at + 1..]));
    while let [b'"' | b'(' | b'[' | b'*', inside @ .., b'"' | b')' | b']' | b'*'] = value {
        value = inside;
    }
    match value.iter().position(|&byte| byte == b'/') {
        Some(at) if is_whole(&value[..at]) => (name, &value[at + 1..]),
        _ => (name, value),
    }
}

/// The length of a time such as `507ms`, `0.507 s` or `1m2.5s`.
fn with_unit(value: &[u8]) -> Option<SignedDuration> {
    let [b'0'..=b'9', .., b's'] = value else { return None };
    str::from_utf8(value).ok()?.parse().ok()
}
