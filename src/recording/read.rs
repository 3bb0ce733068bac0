//! Reading a recording, strictly enough that a slip is never a silent gap.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use tracing::warn;

use super::pack::{Lines, MAX_LINE};
use super::{Line, Sample, VERSION};
use crate::autoscaler::sample::Harm;
use crate::autoscaler::scaling::{
    LoadKind, Observation, PodSource, RequestPath, SampleQuality, ScaleDownHolds,
};
use crate::autoscaler::settings::{Invalid, UnknownKey, nearest};
use crate::autoscaler::time::Second;
use crate::revision::RevisionId;

/// The end of the year 9999. Milliseconds are past it.
const MAX_TIME: i64 = 253_402_300_799;
/// The keys whose misspellings are refused. The list must not grow, or a key of the user's own could turn into one.
const KEYS: &[&str] = &[
    "t",
    "namespace",
    "revision",
    "ready_pods",
    "concurrency",
    "rps",
    "stale",
    "held_requests_unseen",
    "expected_pods",
    "unreachable",
    "no_activator",
];
/// Any other event is the user's own, or of a later release.
const EVENTS: &[&str] =
    &["start", "settings", "added", "decision", "waiting", "decided", "signals", "restored", "gap"];

pub struct Reader<R> {
    lines: Lines<R>,
    buffer: Vec<u8>,
    /// What each warning begins with.
    prefix: String,
    is_silent: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self::of(Lines::new(input))
    }

    pub fn of(lines: Lines<R>) -> Self {
        Self { lines, buffer: Vec::new(), prefix: String::new(), is_silent: false }
    }

    /// Names the file in warnings, which would not otherwise say which of several they are about.
    pub fn named(self, name: Option<String>) -> Self {
        Self { prefix: name.map(|name| name + ": ").unwrap_or_default(), ..self }
    }

    /// May pass over the lines of other revisions, which is many times quicker.
    pub fn preferring(mut self, id: Option<&RevisionId>) -> Self {
        if let Some(line) = id.and_then(|id| serde_json::to_vec(id).ok()) {
            self.lines.prefer_revision_of(&line);
        }
        self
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
        self.lines.skips_samples = false;
        self.next_where(|_| true)
    }

    /// Passes over nearly all samples without parsing them.
    pub fn next_event(&mut self) -> Result<Option<Line>> {
        let key = memchr::memmem::Finder::new(br#""event""#);
        self.lines.skips_samples = true;
        self.next_where(|line| key.find(line).is_some())
    }

    fn next_where(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Option<Line>> {
        loop {
            let has_more = self.lines.read(&mut self.buffer)?;
            for damage in self.lines.damage.drain(..).filter(|_| !self.is_silent) {
                warn!("{}{damage}", self.prefix);
            }
            if !has_more {
                return Ok(None);
            }
            if is_wanted(&self.buffer)
                && let Some(line) = self.parse().with_context(|| self.place())?
            {
                return Ok(Some(line));
            }
        }
    }

    fn parse(&self) -> Result<Option<Line>> {
        ensure!((self.buffer.len() as u64) < MAX_LINE, "longer than the limit of 1 MiB");
        let text = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer).trim_ascii();
        if text.is_empty() {
            return Ok(None);
        }
        let fields = match serde_json::from_slice(text) {
            Ok(fields) => Fields(fields),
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
        match fields.0.get("event") {
            None => Ok(Some(Line::Sample(fields.sample()?))),
            Some(name) if EVENTS.iter().any(|known| name == known) => fields.event(),
            Some(_) => Ok(None),
        }
    }
}

struct Fields(Map<String, Value>);

impl Fields {
    fn get<'a, T>(
        &'a self,
        key: &str,
        allowed: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        Ok(value.map(|value| read(value).ok_or_else(|| Invalid::new(key, value, allowed))).transpose()?)
    }

    fn whole(&self, key: &str, allowed: &str, largest: i64) -> Result<Option<i64>> {
        let in_range = |n: &f64| n.fract() == 0.0 && (0.0..=largest as f64).contains(n);
        self.get(key, allowed, |value| value.as_f64().filter(in_range).map(|n| n as i64))
    }

    fn count(&self, key: &str) -> Result<Option<u32>> {
        Ok(self.whole(key, "a whole number of pods", i32::MAX.into())?.map(|n| n as u32))
    }

    fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    fn t(&self) -> Result<Second> {
        Ok(Second(self.whole("t", "whole unix seconds", MAX_TIME)?.context("t: missing")?))
    }

    fn event(self) -> Result<Option<Line>> {
        if self.0["event"] == "start" {
            let version = self.whole("version", "a whole number", u32::MAX.into())?;
            ensure!(
                version.is_none_or(|version| version <= VERSION.into()),
                "the recording's lines are in format {}, and this release reads up to {VERSION}",
                self.0["version"]
            );
            // Somebody's own mark of a start, and not the daemon's.
            if !self.0.contains_key("run") {
                return Ok(None);
            }
        }
        // Somebody's own event, from before ours had this name.
        if self.0["event"] == "signals" && !self.0.contains_key("totals") {
            return Ok(None);
        }
        let may_be_anothers = ["decided", "waiting", "restored"].iter().any(|name| self.0["event"] == *name);
        let line = self.t().and_then(|t| Ok(Line::Event(t, serde_json::from_value(Value::Object(self.0))?)));
        if may_be_anothers { Ok(line.ok()) } else { line.map(Some) }
    }

    fn sample(&self) -> Result<Sample> {
        // Other keys are the user's own, but a misspelt load would silently be no sample.
        if let Some(key) =
            self.0.keys().find(|key| !KEYS.contains(&key.as_str()) && nearest(key, KEYS).is_some())
        {
            bail!(UnknownKey::among(key, key, KEYS));
        }
        let namespace =
            self.get("namespace", "a string", Value::as_str)?.unwrap_or(RevisionId::DEFAULT_NAMESPACE);
        let name = self.get("revision", "a string", Value::as_str)?.context("revision: missing")?;
        let load = |key| self.get(key, "a number of 0 or more", |value| value.as_f64().filter(|&n| n >= 0.0));
        // A key of the user's own may have had one of these names first.
        let measured = |key| self.whole(key, "a count", u32::MAX.into()).ok().flatten().map(|n| n as u32);
        Ok(Sample {
            t: self.t()?,
            id: RevisionId::new(namespace, name)?,
            seen: Observation {
                ready_pods: self.count("ready_pods")?.context("ready_pods: missing")?,
                sample: SampleQuality {
                    stale: self.flag("stale")?,
                    held_requests_unseen: self.flag("held_requests_unseen")?,
                },
                expected_pods: self.count("expected_pods")?,
                path: RequestPath {
                    unreachable: self.flag("unreachable")?,
                    no_activator: self.flag("no_activator")?,
                    bypasses_activator: self.flag("bypasses_activator")?,
                    hears_activators: self.flag("hears_activators")?,
                    probe_failing: self.flag("probe_failing")?,
                },
                holds: ScaleDownHolds {
                    // A key of the user's own may have had this name first.
                    invalid_settings: self.flag("invalid_settings").unwrap_or(false),
                    new_leader: self.flag("new_leader")?,
                },
                load_kind: match self.flag("load_metrics")? {
                    true => LoadKind::Gauge,
                    // A key of the user's own may have had this name first.
                    false if self.flag("no_requests").unwrap_or(false) => LoadKind::NoRequests,
                    false => LoadKind::Requests,
                },
                pod_source: if self.flag("listed")? { PodSource::Listed } else { PodSource::Managed },
                // A key of the user's own may have had one of these names first.
                grant: self.count("grant").ok().flatten(),
                is_observed: self.flag("observed").unwrap_or(false),
                delayed_requests: measured("delayed_requests"),
                harm: Harm {
                    lost: measured("lost_requests").unwrap_or(0),
                    longest_wait_milliseconds: measured("longest_wait_milliseconds").unwrap_or(0),
                },
                wall_offset_seconds: self
                    .get("wall_offset_seconds", "whole seconds", |value| {
                        value.as_i64().filter(|n| n.unsigned_abs() <= MAX_TIME as u64)
                    })?
                    .unwrap_or(0),
                ..Observation::default()
            },
            concurrency: load("concurrency")?,
            rps: load("rps")?,
        })
    }
}
