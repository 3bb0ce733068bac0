//! Access logs, as text or as JSON Lines.
//!
//! A log may be gigabytes long, so a line that is a request is read in place, with no allocation.

mod combined;
pub mod envelope;
pub mod examples;
mod fields;
mod filter;
pub mod json;
mod keys;
mod known;
mod lines;
mod text;
mod words;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

pub use combined::UNKNOWN_SERVER;
pub use filter::{Filter, Matches};
pub use lines::{first_lines, without_bom};

use super::reading::Source;
use super::{Format, Layout, LineCounts, TimeMark};
use fields::Fields;

/// More lines than this that are no request stop the run, if they are also over this share of the file.
const FEW_OTHERS: u64 = 10;
const MAX_OTHERS_PERCENT: u64 = 10;
/// A file that has this many other lines before its first request is not read to its end.
const MAX_OTHERS_AT_FIRST: u64 = 10_000;

/// What one line says. A field is `None` if the line has no place for it.
#[derive(Default)]
struct Entry<'a> {
    time: &'a [u8],
    /// The duration, or the end if the source has ends.
    duration: Option<&'a [u8]>,
    /// The part of the duration that was a wait for a pod, in the same unit. A layout that logs one sets it here.
    wait: Option<&'a [u8]>,
    host: Option<&'a [u8]>,
    service: Option<&'a [u8]>,
    /// If the line has this, its service is the name of a revision.
    namespace: Option<&'a [u8]>,
    /// A path, a URL, or the whole request line.
    target: Option<&'a [u8]>,
    /// The line is of a connection that carried no HTTP request.
    is_connection: bool,
    /// The request was a probe, was for a passive path, or was for no revision.
    is_no_load: bool,
    /// Another proxy's line stands for the request.
    is_repeat: bool,
    /// The request was refused, cut or abandoned, so its duration is less than its work would have taken.
    is_unfinished: bool,
}

enum Parser {
    Text(text::TextLayout),
    Json(keys::Keys),
}

impl Parser {
    fn entry<'a>(&mut self, line: &'a [u8], filter: &Filter) -> Result<Option<Entry<'a>>> {
        match self {
            Self::Text(text) => Ok((text.parse)(line, filter.needs_names())),
            Self::Json(keys) => keys.entry(line),
        }
    }

    fn add_durations(&self) -> &'static str {
        match self {
            Self::Text(text) => text.add_durations,
            Self::Json(keys) => keys.add_durations,
        }
    }
}

/// The format that most of the first lines are in, if a fair part of them are in any.
pub fn format_of(head: &[u8]) -> Option<Format> {
    let count = |fits: &dyn Fn(&[u8]) -> bool| first_lines(head).filter(|line| fits(line)).count();
    let texts = text::ALL.map(|layout| (layout.format, count(&|line| (layout.parse)(line, false).is_some())));
    let objects = count(&|line| matches!(json::walk(line, &mut Vec::new(), &mut |_, _| ()), Ok(true)));
    let (format, most) = texts.into_iter().chain([(Format::Jsonl, objects)]).max_by_key(|it| it.1)?;
    (most > 0 && most * 10 >= count(&|_| true)).then_some(format)
}

/// Whether any of the first lines is from burstscale's own access log.
pub fn is_own(head: &[u8]) -> bool {
    first_lines(head).any(|line| {
        let mut found = [false; 2];
        let mut note = |path: &[u8], _| {
            found
                .iter_mut()
                .zip(known::OWN_MARKS)
                .for_each(|(found, mark)| *found |= path == mark.as_bytes());
        };
        json::walk(line, &mut Vec::new(), &mut note).is_ok() && found == [true; 2]
    })
}

/// `head` is the beginning of the file, and `input` the rest. `None` for an empty log, as rotation leaves.
pub fn read(
    head: &[u8],
    input: impl Read,
    format: Format,
    layout: &Layout,
    line_counts: &mut LineCounts,
) -> Result<Option<Source>> {
    if first_lines(head).next().is_none() && (head.len() as u64) < format.head_length() {
        return Ok(None);
    }
    ensure!(
        !head.iter().take(256).any(|&byte| byte == 0),
        "the file is not text in UTF-8; save it so, uncompressed or with gzip"
    );
    ensure!(layout.decimal_mark.is_none(), "--decimal-mark is for CSV only");
    let (mut parser, source) = match text::find(format, head, layout)? {
        Some(text) => (Parser::Text(text), text.source(layout)?),
        None => keys::find(head, layout).map(|(keys, source)| (Parser::Json(keys), source))?,
    };
    let (mut fields, mut counts) = (Fields::new(source, layout), Counts::default());
    line_counts.matches.begin_file();
    lines::for_each(head, input, |number, line| {
        let mut take = || {
            let entry = parser.entry(line, &layout.filter)?;
            counts.take(entry, (number, line), &mut fields, layout, line_counts)
        };
        take().with_context(|| format!("line {number}"))?;
        if counts.entries == 0 && counts.others >= MAX_OTHERS_AT_FIRST {
            counts.check(format)?;
        }
        Ok(())
    })?;
    counts.check(format)?;
    line_counts.matches.check_file(&layout.filter, format)?;
    if counts.lack_the_duration > 0 && !counts.has_durations {
        bail!("the log has no durations; {}, or give one for all with --duration", parser.add_durations());
    }
    Ok(Some(fields.source))
}

/// The counts of one file's lines.
#[derive(Default)]
struct Counts {
    entries: u64,
    others: u64,
    /// Where the first other line is, what it says, and why that is no request.
    first_other: String,
    lack_the_duration: u64,
    has_durations: bool,
}

impl Counts {
    fn take(
        &mut self,
        entry: Option<Entry>,
        (number, line): (u64, &[u8]),
        fields: &mut Fields,
        layout: &Layout,
        line_counts: &mut LineCounts,
    ) -> Result<()> {
        let Some(entry) = entry else {
            self.add_other(number, line, None, line_counts);
            return Ok(());
        };
        if entry.is_connection {
            line_counts.connections.add(number, line_counts.file.as_deref());
        } else if entry.is_no_load {
            line_counts.no_load.add(number, line_counts.file.as_deref());
        } else if entry.is_repeat {
            line_counts.repeats.add(number, line_counts.file.as_deref());
        } else if line_counts.matches.admit(&entry, &layout.filter) {
            match fields.of(&entry) {
                Ok((time, logged)) => {
                    self.has_durations |= entry.duration.is_some();
                    if let Some(duration) = fields.given_duration.or(logged) {
                        // The request began when it did, whatever duration it is given now.
                        let is_end = fields.source.time_marks == TimeMark::End;
                        let start = if is_end { time - logged.unwrap_or(duration) } else { time };
                        let wait = fields.wait(&entry).clamp(0, duration.max(0));
                        line_counts.keep(start, duration - wait, number)?;
                        if entry.is_unfinished {
                            line_counts.unfinished.push(line_counts.requests.len() - 1);
                        }
                        line_counts.waits.requests += u64::from(wait > 0);
                        line_counts.waits.total += wait as u64;
                    } else {
                        self.lack_the_duration += u64::from(entry.duration.is_none());
                        line_counts.without_duration.add(number, line_counts.file.as_deref());
                    }
                }
                Err(cause) => {
                    self.add_other(number, line, Some(cause), line_counts);
                    return Ok(());
                }
            }
        }
        self.entries += 1;
        Ok(())
    }

    fn add_other(
        &mut self,
        number: u64,
        line: &[u8],
        cause: Option<anyhow::Error>,
        line_counts: &mut LineCounts,
    ) {
        line_counts.others.add(number, line_counts.file.as_deref());
        self.others += 1;
        if self.others == 1 {
            let what = cause.map_or_else(|| quoted(line), |cause| format!("{cause:#}"));
            self.first_other = format!("line {number}: {what}");
            if line_counts.others.count == 1 {
                line_counts.others.first += &format!(": {what}");
            }
        }
    }

    fn check(&self, format: Format) -> Result<()> {
        let Self { entries, others, first_other, .. } = self;
        let (lines, what) = (entries + others, format.description());
        ensure!(
            *entries > 0 || *others == 0,
            "no line of {lines} reads as a request in {what}; the first is {first_other}"
        );
        ensure!(
            *others <= FEW_OTHERS || others * 100 <= lines * MAX_OTHERS_PERCENT,
            "{others} of {lines} lines are no request, which is past the limit of {MAX_OTHERS_PERCENT}%; the \
             first is {first_other}. If they are other messages, take them out first, as with grep"
        );
        Ok(())
    }
}

/// The beginning of a log's text, with nothing in it that a terminal would act on.
fn quoted(text: &[u8]) -> String {
    format!("{:?}", format!("{:.80}", String::from_utf8_lossy(text)))
}

#[cfg(test)]
mod tests;
