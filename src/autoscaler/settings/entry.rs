//! What is known of one scaling setting: where it may be written, what it may be, and its default.

use super::rules::{Invalid, Rule};
use super::{AutoscalerConfig, Definition, Key, Settings, Shape, Shaped};

pub const KNATIVE_DOMAIN: &str = "autoscaling.knative.dev";
pub const OWN_DOMAIN: &str = "burstscale";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnnotationName {
    pub domain: &'static str,
    /// The dashed name, without the domain. No two domains have the same one.
    pub name: &'static str,
    /// Knative's camelCase spelling, if it still takes one.
    pub older_name: Option<&'static str>,
}

/// The parts of an entry that do not depend on the type of its value.
#[derive(Clone, Copy)]
pub struct Keys {
    pub annotation: Option<AnnotationName>,
    pub cluster_key: Option<&'static str>,
    /// The default as a user would write it. Knative's settings have those of Knative Serving 1.23.
    pub default: Option<&'static str>,
}

pub struct Entry<T> {
    pub keys: Keys,
    rule: Rule<T>,
    /// Knative allows more for some cluster keys than for their annotations.
    cluster_rule: Option<Rule<T>>,
    shape: Shape,
    about: &'static str,
}

impl<T> Entry<T> {
    pub const fn new(rule: Rule<T>) -> Self
    where
        T: Shaped,
    {
        let keys = Keys { annotation: None, cluster_key: None, default: None };
        Self { keys, rule, cluster_rule: None, shape: T::SHAPE, about: "" }
    }

    /// Says what the setting means, for an editor to show.
    pub const fn about(mut self, sentences: &'static str) -> Self {
        self.about = sentences;
        self
    }

    /// Replaces the shape that the value's type has.
    pub const fn shape(mut self, shape: Shape) -> Self {
        self.shape = shape;
        self
    }

    fn describe(&self, name: &'static str, rule: &Rule<T>) -> Key {
        Key {
            allowed: Some(rule.allowed),
            default: self.keys.default,
            ..Key::shaped(name, self.shape, self.about)
        }
    }

    pub const fn annotation(mut self, domain: &'static str, name: &'static str) -> Self {
        self.keys.annotation = Some(AnnotationName { domain, name, older_name: None });
        self
    }

    /// Adds an annotation under `autoscaling.knative.dev/`.
    pub const fn knative(self, name: &'static str) -> Self {
        self.annotation(KNATIVE_DOMAIN, name)
    }

    /// Adds an annotation under `burstscale/`.
    pub const fn own(self, name: &'static str) -> Self {
        self.annotation(OWN_DOMAIN, name)
    }

    pub const fn formerly(mut self, older_name: &'static str) -> Self {
        if let Some(annotation) = &mut self.keys.annotation {
            annotation.older_name = Some(older_name);
        }
        self
    }

    pub const fn cluster_key(mut self, key: &'static str) -> Self {
        self.keys.cluster_key = Some(key);
        self
    }

    /// Adds a cluster key with the same name as the annotation.
    pub const fn also_cluster_key(mut self) -> Self {
        if let Some(annotation) = self.keys.annotation {
            self.keys.cluster_key = Some(annotation.name);
        }
        self
    }

    pub const fn cluster_rule(mut self, rule: Rule<T>) -> Self {
        self.cluster_rule = Some(rule);
        self
    }

    pub const fn default(mut self, text: &'static str) -> Self {
        self.keys.default = Some(text);
        self
    }

    /// The annotation's key as it was written and its text, if the revision has it.
    pub fn written<'a>(&self, definition: &'a Definition) -> Option<(&'a str, &'a str)> {
        definition.annotations.get(self.keys.annotation?.name)
    }

    /// The annotation's value, if the revision has it.
    pub fn annotated(&self, definition: &Definition) -> Result<Option<T>, Invalid> {
        self.written(definition).map(|(key, text)| self.rule.check(key, text)).transpose()
    }

    /// The cluster key's text, or else the default.
    pub fn cluster_text<'a>(&self, cluster: &'a AutoscalerConfig) -> &'a str {
        let given = self.keys.cluster_key.and_then(|key| cluster.given().get(key));
        given.map(String::as_str).or(self.keys.default).unwrap_or_default()
    }

    /// The cluster key's value, or else the default.
    pub fn cluster_value(&self, cluster: &AutoscalerConfig) -> Result<T, Invalid> {
        let rule = self.cluster_rule.as_ref().unwrap_or(&self.rule);
        rule.check(self.keys.cluster_key.unwrap_or_default(), self.cluster_text(cluster))
    }

    /// The annotation's value, or else the cluster key's, or else the default.
    pub fn value(&self, definition: &Definition) -> Result<T, Invalid> {
        self.annotated(definition)?.map_or_else(|| self.cluster_value(&definition.cluster), Ok)
    }

    /// Where [`Self::value`] comes from, as `check` shows it.
    pub fn source(&self, definition: &Definition) -> String {
        let written =
            self.keys.annotation.and_then(|annotation| definition.annotations.source(annotation.name));
        match (written, self.keys.cluster_key) {
            (Some(source), _) => source,
            (None, Some(key)) => definition.cluster.source(key),
            (None, None) => "default".to_owned(),
        }
    }

    /// The key that gives [`Self::value`], for an error.
    pub fn key<'a>(&self, definition: &'a Definition) -> &'a str {
        self.written(definition).map(|(key, _)| key).or(self.keys.cluster_key).unwrap_or_default()
    }
}

/// An entry with any type of value.
pub trait AnyEntry: Sync {
    fn keys(&self) -> Keys;
    fn check_cluster_key(&self, cluster: &AutoscalerConfig) -> Result<(), Invalid>;
    /// The annotation, under its dashed name.
    fn as_annotation(&self) -> Option<Key>;
    fn as_cluster_key(&self) -> Option<Key>;
    /// What the annotation allows, or the cluster key if there is no annotation.
    #[cfg(test)]
    fn allowed(&self) -> &'static str;
}

impl<T> AnyEntry for Entry<T> {
    fn keys(&self) -> Keys {
        self.keys
    }

    fn check_cluster_key(&self, cluster: &AutoscalerConfig) -> Result<(), Invalid> {
        self.keys.cluster_key.map_or(Ok(()), |_| self.cluster_value(cluster).map(drop))
    }

    fn as_annotation(&self) -> Option<Key> {
        Some(self.describe(self.keys.annotation?.name, &self.rule))
    }

    fn as_cluster_key(&self) -> Option<Key> {
        Some(self.describe(self.keys.cluster_key?, self.cluster_rule.as_ref().unwrap_or(&self.rule)))
    }

    #[cfg(test)]
    fn allowed(&self) -> &'static str {
        self.rule.allowed
    }
}

/// How one field of [`Settings`] gets its value.
pub trait Field<T> {
    /// The entries that belong to this field.
    fn entries(&'static self) -> Vec<&'static dyn AnyEntry>;
    fn resolve(&self, definition: &Definition) -> Result<T, Invalid>;
    fn explain(&self, definition: &Definition, settings: &Settings) -> String;
}

impl<T> Field<T> for Entry<T> {
    fn entries(&'static self) -> Vec<&'static dyn AnyEntry> {
        vec![self]
    }

    fn resolve(&self, definition: &Definition) -> Result<T, Invalid> {
        self.value(definition)
    }

    fn explain(&self, definition: &Definition, _: &Settings) -> String {
        self.source(definition)
    }
}

/// A field that is computed from several settings, or checked against them.
pub struct Derived<T> {
    pub entries: &'static [&'static dyn AnyEntry],
    pub value: fn(&Definition) -> Result<T, Invalid>,
    pub source: fn(&Definition, &Settings) -> String,
}

impl<T> Field<T> for Derived<T> {
    fn entries(&'static self) -> Vec<&'static dyn AnyEntry> {
        self.entries.to_vec()
    }

    fn resolve(&self, definition: &Definition) -> Result<T, Invalid> {
        (self.value)(definition)
    }

    fn explain(&self, definition: &Definition, settings: &Settings) -> String {
        (self.source)(definition, settings)
    }
}
