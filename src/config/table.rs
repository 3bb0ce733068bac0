//! Strict reading of the `config` crate's values. Its own conversions would turn 2.7 into 3 and `true` into 1,
//! so every scalar is read as text and goes through the rule for its key.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, bail};
use config::{Map, Value, ValueKind};

use super::revision_keys::KeyReader;
use crate::autoscaler::settings::{Key, Rule, TEXT, UnknownKey, nearest, redact};

#[derive(Clone, Debug)]
pub struct Table(pub Map<String, Value>);

impl Table {
    /// An empty section is a table without entries.
    pub fn new(value: Value, keys: &[Key]) -> Result<Self> {
        let (entries, known) = (entries(value)?, &Key::names(keys));
        match entries.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            // The unknown key may be a credential that has lost its own key.
            Some((key, Value { kind: ValueKind::Nil, .. })) if nearest(key, known).is_none() => {
                bail!("an unknown key without a value; the keys are {}", known.join(", "))
            }
            Some((key, _)) => bail!(UnknownKey::among(key, key, known)),
            None => Ok(Self(entries)),
        }
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        self.0.swap_remove(key).filter(|value| !matches!(value.kind, ValueKind::Nil))
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key).map(text).transpose().with_context(|| key.to_owned())
    }

    pub fn get<T>(&mut self, key: &str, rule: Rule<T>) -> Result<Option<T>> {
        Ok(self.text(key)?.map(|text| rule.check(key, &text)).transpose()?)
    }

    pub fn section(&mut self, key: &str, known: &[Key]) -> Result<Self> {
        self.take(key).map_or(Ok(Self(Map::new())), |value| Self::new(value, known))
    }

    /// The first of `keys` that has a value which nothing has read yet.
    pub fn first_set<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        keys.into_iter().find(|&key| self.0.get(key).is_some_and(|value| value.kind != ValueKind::Nil))
    }

    pub fn is_list(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| matches!(value.kind, ValueKind::Array(_)))
    }

    pub fn list(&mut self, key: &str) -> Result<Vec<Value>> {
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value { kind: ValueKind::Array(items), .. }) => Ok(items),
            Some(other) => bail!("{key}: expected a list, found {}", describe(&other)),
        }
    }

    /// A lone value is a list of one.
    pub fn get_all<T>(&mut self, key: &str, rule: Rule<T>) -> Result<Vec<T>> {
        let items = match self.take(key) {
            Some(Value { kind: ValueKind::Array(items), .. }) => items,
            other => Vec::from_iter(other),
        };
        let check = |item| Ok(rule.check(key, &text(item).with_context(|| key.to_owned())?)?);
        items.into_iter().map(check).collect()
    }

    /// Reads any tree of values as JSON.
    pub fn json(&mut self, key: &str) -> Result<Option<String>> {
        let json = |value: Value| Ok(value.try_deserialize::<serde_json::Value>()?.to_string());
        self.take(key).map(json).transpose().map_err(|error: anyhow::Error| error.context(key.to_owned()))
    }

    /// Reads a section whose keys the caller checks.
    pub fn text_map(&mut self, key: &str) -> Result<BTreeMap<String, String>> {
        let pair = |(name, value): (String, Value)| {
            let text = text(value).with_context(|| redact(&name).into_owned())?;
            Ok((name, text))
        };
        self.take(key).map(entries).transpose()?.into_iter().flatten().map(pair).collect()
    }
}

impl KeyReader for Table {
    type Error = anyhow::Error;
    const PREFIX: &str = "";

    fn value<T>(&mut self, name: &str, rule: Rule<T>) -> Result<Option<T>> {
        self.get(name, rule)
    }

    fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        self.get_all(name, TEXT)
    }
}

fn entries(value: Value) -> Result<Map<String, Value>> {
    match value.kind {
        ValueKind::Nil => Ok(Map::new()),
        ValueKind::Table(entries) => Ok(entries),
        _ => bail!("expected keys with values, found {}", describe(&value)),
    }
}

fn text(value: Value) -> Result<String> {
    match value.kind {
        ValueKind::Table(_) | ValueKind::Array(_) => {
            bail!("expected a single value, found {}", describe(&value))
        }
        ValueKind::Nil => Ok(String::new()),
        scalar => Ok(scalar.to_string()),
    }
}

/// Says only what kind of value it is: one that is out of place may be a credential.
fn describe(value: &Value) -> &'static str {
    match &value.kind {
        ValueKind::Table(_) => "keys with values",
        ValueKind::Array(_) => "a list",
        _ => "a single value",
    }
}

pub fn first_repeat<'a, T: Eq + std::hash::Hash>(items: impl IntoIterator<Item = &'a T>) -> Option<&'a T> {
    let mut seen = HashSet::new();
    items.into_iter().find(|item| !seen.insert(*item))
}
