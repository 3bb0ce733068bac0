//! Reading a recording, strictly enough that a slip is never a silent gap.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use super::fields::{Fields, OtherKeys};
use super::pack::{Lines, MAX_LINE};
use super::{Event, Line};
use crate::revision::RevisionId;

pub struct Reader<R> {
    lines: Lines<R>,
    buffer: Vec<u8>,
    /// What each warning begins with.
    prefix: String,
    is_silent: bool,
    other_keys: OtherKeys,
    has_a_revision: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self::of(Lines::new(input))
    }

    pub fn of(lines: Lines<R>) -> Self {
        Self {
            lines,
            buffer: Vec::new(),
            prefix: String::new(),
            is_silent: false,
            other_keys: OtherKeys::default(),
            has_a_revision: false,
        }
    }

    /// Names the file in warnings, which would not otherwise say which of several they are about.
    pub fn named(self, name: Option<String>) -> Self {
        Self { prefix: name.map(|name| name + ": ").unwrap_or_default(), ..self }
    }

    /// From now on, may pass over the lines of other revisions, which is many times quicker. The first choice stands.
    pub fn prefer(&mut self, id: Option<&RevisionId>) {
        if let Some(line) = id.filter(|_| !self.has_a_revision).and_then(|id| serde_json::to_vec(id).ok()) {
            self.lines.prefer_revision_of(&line);
            self.has_a_revision = true;
        }
    }

    /// The place of the line that was read last.
    pub fn place(&self) -> String {
        format!("line {}", self.lines.number)
    }

    /// Turns warnings off, for a file that will be read again and warned of then.
    pub fn silent(self) -> Self {
        Self { is_silent: true, ..self }
    }

    pub fn next_line(&mut self) -> Result<Option<Line>> {
        self.next_with(None)
    }

    /// Passes over nearly all samples without parsing them.
    pub fn next_event(&mut self) -> Result<Option<Line>> {
        self.next_with(Some(r#""event""#))
    }

    /// Passes over the lines before the next `start` event, nearly all without parsing them.
    pub fn next_start(&mut self) -> Result<Option<Line>> {
        loop {
            if let line @ (None | Some(Line::Event(_, Event::Start { .. }))) =
                self.next_with(Some(r#""start""#))?
            {
                return Ok(line);
            }
        }
    }

    /// Passes over nearly all lines but the samples whose `t` is not the machine's clock.
    pub fn next_with_wall_offset(&mut self) -> Result<Option<Line>> {
        self.next_with(Some(r#""wall_offset_seconds""#))
    }

    fn next_with(&mut self, text: Option<&'static str>) -> Result<Option<Line>> {
        self.lines.require(text);
        loop {
            let has_more = self.lines.read(&mut self.buffer)?;
            for damage in self.lines.damage.drain(..).filter(|_| !self.is_silent) {
                warn!("{}{damage}", self.prefix);
            }
            if !has_more {
                return Ok(None);
            }
            if let Some(line) = self.parse().with_context(|| self.place())? {
                return Ok(Some(line));
            }
        }
    }

    fn parse(&mut self) -> Result<Option<Line>> {
        ensure!((self.buffer.len() as u64) < MAX_LINE, "longer than the limit of 1 MiB");
        let text = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer).trim_ascii();
        if text.is_empty() {
            return Ok(None);
        }
        let fields: Fields = match serde_json::from_slice(text) {
            Ok(fields) => fields,
            // After a loss of power, a file may end in zeros where its last bytes should be.
            Err(error) if (error.is_eof() || text.ends_with(b"\0")) && !self.buffer.ends_with(b"\n") => {
                if !self.is_silent {
                    warn!("{}skipped {}, the last, which is cut off", self.prefix, self.place());
                }
                return Ok(None);
            }
            Err(error) => {
                // The error's own "line 1" would contradict the line number that we give.
                let fault = error.to_string().replace("line 1 ", "");
                let start: String = String::from_utf8_lossy(text).chars().take(160).collect();
                bail!("expected one JSON object on each line, but: {fault}, in {start:?}")
            }
        };
        fields.line(&mut self.other_keys)
    }
}
