//! One line's keys and values, and the sample or event that they make.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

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

/// In the line's order. A short list is searched sooner than a map is built.
pub struct Fields<'a>(Vec<(Cow<'a, str>, Value)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(12)))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(serde::Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
        while let Some((Key(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}

/// The keys besides [`KEYS`] that have proved to be no misspelling, which takes long to tell.
#[derive(Default)]
pub struct OtherKeys(Vec<String>);

impl OtherKeys {
    const MAX_REMEMBERED: usize = 64;

    /// Other keys are newer or the user's own, but a misspelt load would silently be no sample.
    fn check(&mut self, key: &str) -> Result<()> {
        if !KEYS.contains(&key) && !self.0.iter().any(|known| known == key) {
            if nearest(key, KEYS).is_some() {
                bail!(UnknownKey::among(key, key, KEYS));
            }
            self.0.extend((self.0.len() < Self::MAX_REMEMBERED).then(|| key.to_owned()));
        }
        Ok(())
    }
}

impl Fields<'_> {
    /// Gives `None` for an event that is not ours.
    pub fn line(self, other_keys: &mut OtherKeys) -> Result<Option<Line>> {
        let Some(name) = self.value("event") else {
            self.0.iter().try_for_each(|(key, _)| other_keys.check(key))?;
            return Ok(Some(Line::Sample(self.sample()?)));
        };
        EVENTS.iter().find(|known| name == **known).map_or(Ok(None), |known| self.event(known))
    }

    /// Of two equal keys, the last wins.
    fn value(&self, key: &str) -> Option<&Value> {
        self.0.iter().rfind(|(other, _)| other == key).map(|(_, value)| value)
    }

    fn get<'a, T>(
        &'a self,
        key: &str,
        allowed: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.value(key).filter(|value| !value.is_null());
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

    fn event(self, name: &str) -> Result<Option<Line>> {
        if name == "start" {
            let version = self.whole("version", "a whole number", u32::MAX.into())?;
            ensure!(
                version.is_none_or(|version| version <= VERSION.into()),
                "the recording's lines are in format {}, and this release reads up to {VERSION}",
                self.value("version").unwrap_or(&Value::Null)
            );
            // Somebody's own mark of a start, and not the daemon's.
            if self.value("run").is_none() {
                return Ok(None);
            }
        }
        // Somebody's own event, from before ours had this name.
        if name == "signals" && self.value("totals").is_none() {
            return Ok(None);
        }
        let may_be_anothers = ["decided", "waiting", "restored"].contains(&name);
        let line =
            self.t().and_then(|t| Ok(Line::Event(t, serde_json::from_value(Value::from_iter(self.0))?)));
        if may_be_anothers { Ok(line.ok()) } else { line.map(Some) }
    }

    fn sample(&self) -> Result<Sample> {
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
