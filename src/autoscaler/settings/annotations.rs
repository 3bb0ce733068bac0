//! A revision's scaling annotations, in either spelling.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::entries::ENTRIES;
use super::entry::{AnnotationName, KNATIVE_DOMAIN, OWN_DOMAIN};
use super::{AutoscalerConfig, UnknownKey, nearest};

/// Every annotation that an entry has, each once.
static KNOWN: LazyLock<Vec<AnnotationName>> = LazyLock::new(|| {
    let mut known = Vec::from_iter(ENTRIES.iter().filter_map(|entry| entry.keys().annotation));
    known.dedup();
    known
});

/// Whether a bare name such as `target` counts: it does in our own file, but not in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    Optional,
    Required,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Annotation {
    name: &'static str,
    /// The key as it was written.
    key: String,
    value: String,
    dashed: bool,
    /// It was written as a key of the revision in the config file.
    is_a_key: bool,
}

impl Annotation {
    fn is_own(&self) -> bool {
        Annotations::own().any(|name| name == self.name)
    }
}

/// The annotations that bear on scaling. Their values are checked when they are resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations(Vec<Annotation>);

impl Annotations {
    /// Picks the scaling annotations out of `all`, and gives the keys that look like a misspelling of one.
    pub fn pick(all: &BTreeMap<String, String>, prefix: Prefix) -> (Self, Vec<UnknownKey>) {
        let mut picked = Self::default();
        let mut unknown_keys = Vec::new();
        for (key, value) in all {
            let (domain, name) = match key.split_once('/') {
                Some((domain, name)) => (Some(domain), name),
                None if prefix == Prefix::Optional => (None, key.as_str()),
                None => continue,
            };
            match recognize(domain, name) {
                Some(known) => unknown_keys.extend(picked.add(Annotation {
                    name: known,
                    key: key.clone(),
                    value: value.clone(),
                    dashed: known == name,
                    is_a_key: false,
                })),
                // A workload in a cluster has further annotations under `burstscale/`.
                None if domain == Some(OWN_DOMAIN) && prefix == Prefix::Optional => {
                    unknown_keys.push(UnknownKey::among(key, name, &Vec::from_iter(Self::own())));
                }
                None => unknown_keys.extend(misspelling(key, domain, name)),
            }
        }
        (picked, unknown_keys)
    }

    fn add(&mut self, new: Annotation) -> Option<UnknownKey> {
        match self.0.iter_mut().find(|old| old.name == new.name) {
            None => self.0.push(new),
            Some(old) if old.dashed == new.dashed && old.value != new.value => {
                let advice = format!("{:?} already sets it, to another value", old.key);
                return Some(UnknownKey::new(&new.key, advice));
            }
            Some(old) if new.dashed => *old = new,
            Some(_) => {}
        }
        None
    }

    /// The values under their dashed names, without a prefix.
    pub fn by_name(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|annotation| (annotation.name.to_owned(), annotation.value.clone())).collect()
    }

    /// The values under their keys as they were written.
    pub fn written(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|annotation| (annotation.key.clone(), annotation.value.clone())).collect()
    }

    /// A copy whose annotations under `burstscale/` are replaced by those of `other`.
    pub fn with_own_of(&self, other: &Self) -> Self {
        let foreign = self.0.iter().filter(|annotation| !annotation.is_own());
        Self(foreign.chain(other.0.iter().filter(|annotation| annotation.is_own())).cloned().collect())
    }

    pub fn own_keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|annotation| annotation.is_own()).map(|annotation| annotation.key.as_str())
    }

    /// The keys under `burstscale/` that nearly match a scaling annotation. Any other may be one of a workload's.
    pub fn misspelt_own(all: &BTreeMap<String, String>) -> impl Iterator<Item = UnknownKey> {
        let own = Vec::from_iter(Self::own());
        all.keys().filter_map(move |key| {
            let name = key.strip_prefix(OWN_DOMAIN)?.strip_prefix('/')?;
            nearest(name, &own).filter(|&meant| meant != name).map(|_| UnknownKey::among(key, name, &own))
        })
    }

    /// Replaces the annotation that `key` names, in either spelling and with or without its prefix.
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), UnknownKey> {
        let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
        let known = recognize(domain, name).ok_or_else(|| {
            let all = Self::names().chain(AutoscalerConfig::keys()).chain(["container-concurrency"]);
            UnknownKey::among(key, name, &Vec::from_iter(BTreeSet::from_iter(all)))
        })?;
        self.0.retain(|annotation| annotation.name != known);
        self.0.push(Annotation {
            name: known,
            key: key.to_owned(),
            value: value.to_owned(),
            dashed: true,
            is_a_key: false,
        });
        Ok(())
    }

    pub fn set_default(&mut self, name: &'static str, value: &str) {
        if self.get(name).is_none() {
            self.0.push(Annotation {
                name,
                key: name.to_owned(),
                value: value.to_owned(),
                dashed: true,
                is_a_key: false,
            });
        }
    }

    /// Notes that these annotations were written as keys of the revision itself.
    pub fn mark_as_keys(&mut self, names: &[&str]) {
        self.0.iter_mut().for_each(|annotation| annotation.is_a_key = names.contains(&annotation.name));
    }

    /// Where the annotation `name` was written, as `check` shows it.
    pub(super) fn source(&self, name: &str) -> Option<String> {
        let Annotation { key, is_a_key, .. } = self.0.iter().find(|annotation| annotation.name == name)?;
        Some(if *is_a_key { key.clone() } else { format!("annotation {key}") })
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|annotation| annotation.name != name);
    }

    /// The dashed name of every annotation, without its prefix.
    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        KNOWN.iter().map(|known| known.name)
    }

    /// The names of the annotations under `burstscale/`, without that prefix.
    pub fn own() -> impl Iterator<Item = &'static str> {
        KNOWN.iter().filter(|known| known.domain == OWN_DOMAIN).map(|known| known.name)
    }

    /// The key under which the annotation `name` was written, and its value.
    pub(super) fn get(&self, name: &str) -> Option<(&str, &str)> {
        let found = self.0.iter().find(|annotation| annotation.name == name)?;
        Some((&found.key, &found.value))
    }
}

/// The dashed name of the annotation that is meant. A name without a domain may be in any.
fn recognize(domain: Option<&str>, name: &str) -> Option<&'static str> {
    let mut in_domain = KNOWN.iter().filter(|known| domain.is_none_or(|domain| domain == known.domain));
    in_domain.find(|known| known.name == name || known.older_name == Some(name)).map(|known| known.name)
}

fn misspelling(key: &str, domain: Option<&str>, name: &str) -> Option<UnknownKey> {
    let candidates = KNOWN.iter().filter(|known| domain.is_none() || known.domain == KNATIVE_DOMAIN);
    let known = Vec::from_iter(candidates.map(|known| known.name));
    match domain {
        Some(KNATIVE_DOMAIN) | None if name == "stable-window" => {
            Some(UnknownKey::new(key, "did you mean \"window\"?"))
        }
        Some(KNATIVE_DOMAIN) if Annotations::own().any(|own| own == name) => {
            Some(UnknownKey::new(key, format!("did you mean \"{OWN_DOMAIN}/{name}\"?")))
        }
        Some(KNATIVE_DOMAIN) | None if AutoscalerConfig::knows(name) => {
            Some(UnknownKey::new(key, "it is a cluster key, with no annotation of that name"))
        }
        Some(KNATIVE_DOMAIN) => Some(UnknownKey::among(key, name, &known)),
        None => nearest(name, &known).map(|_| UnknownKey::among(key, name, &known)),
        Some(other) if strsim::osa_distance(other, KNATIVE_DOMAIN) <= 3 => {
            Some(UnknownKey::new(key, format!("did you mean the prefix \"{KNATIVE_DOMAIN}/\"?")))
        }
        Some(_) => None,
    }
}
