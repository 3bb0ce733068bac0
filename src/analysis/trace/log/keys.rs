//! Which keys of JSON Lines hold the time, the duration and the names.

use anyhow::{Context, Result, bail, ensure};

use super::json::{self, LINE_TIME};
use super::known::{self, ANY, JsonLayout};
use super::{Entry, first_lines, quoted};
use crate::analysis::trace::names::{ColumnName, DURATION, END, TIME, Test};
use crate::analysis::trace::reading::Source;
use crate::analysis::trace::{Layout, MAX_ROW, TimeMark};

#[derive(Clone, Copy)]
enum Role {
    Mark,
    Time,
    Duration,
    Wait,
    NoLoad,
    Repeat,
    Reason,
    Host,
    Service,
    Namespace,
    Target,
}

pub struct Keys {
    wanted: Vec<(String, Role)>,
    pub add_durations: &'static str,
    /// A buffer that is reused from line to line.
    path: Vec<u8>,
}

impl Keys {
    pub(super) fn entry<'a>(&mut self, line: &'a [u8]) -> Result<Option<Entry<'a>>> {
        let (wanted, mut found) = (&self.wanted, [None; 11]);
        let is_whole = json::walk(line, &mut self.path, &mut |path, value| {
            for (key, role) in wanted {
                if key.as_bytes() == path {
                    found[*role as usize].get_or_insert(value);
                }
            }
        })?;
        let [mark, time, duration, wait, no_load, repeat, reason, host, service, namespace, target] = found;
        Ok(mark.zip(time).filter(|_| is_whole).map(|(mark, time)| {
            let is_connection = mark != time && matches!(mark, b"null" | b"-");
            let is_misaddressed =
                matches!(reason, Some(b"unknown_revision" | b"no_routes" | b"bad_host" | b"connect"));
            let is_unfinished = reason.is_some_and(|reason| reason != b"null");
            Entry {
                time,
                duration,
                // None of the time is known to have been work.
                wait: if is_unfinished && matches!(wait, Some(b"null")) { duration } else { wait },
                host,
                service,
                namespace: namespace.filter(|name| *name != b"null"),
                target,
                is_connection,
                is_no_load: matches!(no_load, Some(b"true")) || is_misaddressed,
                is_repeat: matches!(repeat, Some(b"true")),
                is_unfinished,
            }
        }))
    }
}

/// Finds the keys in the first line that has all that are needed, since a program's other messages may come before.
pub(super) fn find(head: &[u8], layout: &Layout) -> Result<(Keys, Source)> {
    let mut best = None;
    for line in first_lines(head) {
        let mut paths = Vec::new();
        let mut note = |path: &[u8], _| paths.push(String::from_utf8_lossy(path).into_owned());
        if !json::walk(line, &mut Vec::new(), &mut note)? {
            continue;
        }
        let known =
            known::ALL.iter().find(|layout| layout.marks.iter().all(|list| first_of(list, &paths).is_some()));
        let choice = choose(&paths, known, layout);
        // Unless a flag names the time, a known log that lacks it is not to be read by its other messages.
        let is_trusted = known.is_some() && (layout.start_column.is_none() || choice.is_ok());
        let merit = (is_trusted, choice.is_ok());
        if merit == (true, true) {
            return choice;
        }
        if best.as_ref().is_none_or(|(most, _)| merit > *most) {
            best = Some((merit, choice));
        }
    }
    let first = first_lines(head).next().unwrap_or_default();
    ensure!(best.is_some() || first.len() <= MAX_ROW, "line 1 is longer than the limit of 1 MiB");
    best.with_context(|| format!("found no line with a whole JSON object; it begins {}", quoted(first)))?.1
}

fn first_of<'a>(list: &str, paths: &'a [String]) -> Option<&'a str> {
    list.split_whitespace().find_map(|key| paths.iter().find(|path| *path == key)).map(String::as_str)
}

fn last_name(path: &str) -> ColumnName {
    ColumnName::new(path.rsplit('.').next().unwrap_or(path))
}

fn listed(paths: &[String]) -> String {
    format!("{:.300}", format!("{paths:?}"))
}

/// The key that passes the best of the tests, with its whole path or else with its last part.
fn default_key<'a>(paths: &'a [String], tests: &[Test], flag: &str) -> Result<Option<&'a str>> {
    for name in [ColumnName::new, last_name] {
        let names: Vec<_> = paths.iter().map(|path| name(path)).collect();
        for test in tests {
            let fitting = paths.iter().zip(&names).filter(|(_, name)| test(name));
            match &Vec::from_iter(fitting.map(|(path, _)| path.as_str()))[..] {
                [] => {}
                [only] => return Ok(Some(*only)),
                several => {
                    bail!("each of {:.300} could be meant; choose with {flag}", format!("{several:?}"))
                }
            }
        }
    }
    Ok(None)
}

fn asked<'a>(key: &str, paths: &'a [String], flag: &str) -> Result<&'a str> {
    let exact = paths.iter().find(|path| *path == key);
    let path =
        exact.or_else(|| paths.iter().find(|path| ColumnName::new(path).is_same_as(&ColumnName::new(key))));
    Ok(path.with_context(|| format!("{flag}: found no key {key:?} among {}", listed(paths)))?)
}

fn time_key<'a>(paths: &'a [String], known: &JsonLayout, layout: &Layout) -> Result<&'a str> {
    if let Some(key) = &layout.start_column {
        return asked(key, paths, "--start-column");
    }
    let line_time = paths.iter().map(String::as_str).find(|path| *path == LINE_TIME);
    // Where a layout's time is that of the line, the prefix is a surer one than a header that is named like a time.
    let own = match first_of(known.times, paths).or(line_time.filter(|_| known.time_marks == TimeMark::End)) {
        None => default_key(paths, TIME, "--start-column")?,
        own => own,
    };
    match own.or(line_time) {
        Some(key) => Ok(key),
        None if known.name == known::KNATIVE => {
            bail!("{} has no times of its own; fetch it with kubectl logs --timestamps", known.name)
        }
        None => bail!(
            "found no key for the time among {}; set --start-column, and --logged-at-end if it holds ends",
            listed(paths)
        ),
    }
}

fn duration_key<'a>(
    paths: &'a [String],
    known: &JsonLayout,
    layout: &Layout,
    time: TimeMark,
) -> Result<&'a str> {
    const FLAG: &str = "--duration-column";
    if let Some(key) = &layout.duration_column {
        return asked(key, paths, FLAG);
    }
    let mut key = first_of(known.durations, paths);
    if key.is_none() {
        key = default_key(paths, DURATION, FLAG)?;
    }
    if key.is_none() && time == TimeMark::Start {
        key = default_key(paths, END, FLAG)?;
    }
    key.with_context(|| {
        let (keys, advice) = (listed(paths), known.add_durations);
        format!("the log has no durations among {keys}; {advice}, or give one for all with --duration")
    })
}

fn choose(paths: &[String], log: Option<&'static JsonLayout>, layout: &Layout) -> Result<(Keys, Source)> {
    let known = log.unwrap_or(&ANY);
    let is_in = |list: &str, key: &str| list.split_whitespace().any(|it| it == key);
    let time = time_key(paths, known, layout)?;
    let is_own_time = is_in(known.times, time);
    let says_end = if is_own_time { known.time_marks == TimeMark::End } else { last_name(time).says_end() };
    let is_end = layout.logged_at_end || says_end || time == LINE_TIME;
    let time_marks = if is_end { TimeMark::End } else { TimeMark::Start };
    let duration = match layout.duration {
        Some(_) => first_of(known.durations, paths),
        None => Some(duration_key(paths, known, layout, time_marks)?),
    };
    let is_until = duration.is_some_and(|key| END[0](&last_name(key)));
    ensure!(
        !(is_until && is_end),
        "--duration-column names an end, so the time must be a start; set --start-column, without --logged-at-end"
    );

    let mut wanted = vec![(first_of(known.marks[0], paths).unwrap_or(time), Role::Mark), (time, Role::Time)];
    wanted.extend(duration.map(|key| (key, Role::Duration)));
    // Only the layout's best duration is sure to include the wait.
    if duration == known.durations.split_whitespace().next() {
        wanted.extend(known.waits.split_whitespace().map(|key| (key, Role::Wait)));
    }
    let flags = [
        (known.flags_of_no_load, Role::NoLoad),
        (known.flags_of_repeats, Role::Repeat),
        (known.reasons, Role::Reason),
    ];
    wanted.extend(flags.into_iter().filter(|(key, _)| !key.is_empty()));
    if !layout.filter.is_empty() {
        let names = [
            (known.hosts, Role::Host),
            (known.services, Role::Service),
            (known.namespaces, Role::Namespace),
            (known.targets, Role::Target),
        ];
        for (list, role) in names {
            wanted.extend(list.split_whitespace().map(|key| (key, role)));
        }
    }
    let wanted = wanted.into_iter().map(|(key, role)| (key.to_owned(), role)).collect();
    let unit_of = |key| is_in(known.durations, key).then_some(known.duration_unit).or(last_name(key).unit);
    let shown = duration.filter(|_| layout.duration.is_none()).map(str::to_owned);
    let source = Source {
        log: log.map(|it| it.name),
        has_fixed_fields: false,
        time_column: time.to_owned(),
        time_marks,
        duration_column: shown.clone().filter(|_| !is_until),
        end_column: shown.filter(|_| is_until),
        time_unit: layout.start_unit.or(known.time_unit.filter(|_| is_own_time)).or(last_name(time).unit),
        duration_unit: layout.duration_unit.or(duration.and_then(unit_of)),
        seen: Default::default(),
    };
    Ok((Keys { wanted, add_durations: known.add_durations, path: Vec::new() }, source))
}
