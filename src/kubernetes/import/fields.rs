//! Taking a scaler's fields one by one, and reporting what becomes of them.

use std::cell::RefCell;
use std::fmt::Display;

use serde_json::{Map, Value};

use crate::autoscaler::settings::Rule;

/// What is to be said about one scaler. No message quotes an unknown field's value, which may be a credential.
#[derive(Default)]
pub struct Report {
    pub differences: RefCell<Vec<String>>,
    /// Differences that many workloads share, which are said once.
    pub general: RefCell<Vec<String>>,
    pub losses: RefCell<Vec<String>>,
}

impl Report {
    pub fn differs(&self, place: &str, how: impl Display) {
        self.differences.borrow_mut().push(format!("{place}: {how}"));
    }

    pub fn in_general(&self, text: impl Display) {
        self.general.borrow_mut().push(text.to_string());
    }

    pub fn loses(&self, place: &str, cause: impl Display) {
        self.losses.borrow_mut().push(format!("{place}: {cause}"));
    }
}

/// A mapping in a scaler. Each field that is still in it when it is dropped is reported as a loss.
pub struct Section<'a> {
    pub path: String,
    fields: Map<String, Value>,
    report: &'a Report,
}

impl<'a> Section<'a> {
    pub fn new(path: String, value: Value, report: &'a Report) -> Self {
        let mut fields = match value {
            Value::Object(fields) => fields,
            Value::Null => Map::new(),
            _ => {
                report.loses(&path, "expected keys with values");
                Map::new()
            }
        };
        // Charts render a value that is not set as either.
        fields.retain(|_, value| !value.is_null() && value != "");
        Self { path, fields, report }
    }

    pub fn place(&self, key: &str) -> String {
        format!("{}{}{}", self.path, if self.path.is_empty() { "" } else { "." }, key.escape_debug())
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.fields.shift_remove(key)
    }

    pub fn section(&mut self, key: &str) -> Self {
        Self::new(self.place(key), self.take(key).unwrap_or_default(), self.report)
    }

    pub fn list(&mut self, key: &str) -> Vec<Self> {
        match self.take(key) {
            None => Vec::new(),
            Some(Value::Array(items)) => {
                let place = |index| format!("{}[{index}]", self.place(key));
                items
                    .into_iter()
                    .enumerate()
                    .map(|(index, item)| Self::new(place(index), item, self.report))
                    .collect()
            }
            Some(_) => {
                self.loses(key, "expected a list");
                Vec::new()
            }
        }
    }

    pub fn get<T>(&mut self, key: &str, rule: Rule<T>) -> Option<T> {
        let parsed = match self.take(key)? {
            Value::String(text) => (rule.parse)(text.trim()),
            Value::Array(_) | Value::Object(_) => None,
            scalar => (rule.parse)(&scalar.to_string()),
        };
        if parsed.is_none() {
            self.loses(key, format!("expected {}", rule.allowed));
        }
        parsed
    }

    pub fn require<T>(&mut self, key: &str, rule: Rule<T>) -> Option<T> {
        if !self.has(key) {
            self.loses(key, "it is missing");
        }
        self.get(key, rule)
    }

    /// Parses an annotation that holds JSON, so that it can be read as any other field.
    pub fn parse_json(&mut self, key: &str, adapt: fn(Value) -> Value) {
        if let Some(field) = self.fields.get_mut(key)
            && let Some(Ok(parsed)) = field.as_str().map(serde_json::from_str)
        {
            *field = adapt(parsed);
        }
    }

    /// Takes fields that have no bearing on scaling.
    pub fn pass_over(&mut self, keys: &[&str]) {
        self.keep_only(|key| !keys.contains(&key));
    }

    pub fn keep_only(&mut self, bears_on_scaling: impl Fn(&str) -> bool) {
        self.fields.retain(|key, _| bears_on_scaling(key));
    }

    pub fn differs(&self, key: &str, how: impl Display) {
        self.report.differs(&self.place(key), how);
    }

    pub fn loses(&self, key: &str, cause: impl Display) {
        self.report.loses(&self.place(key), cause);
    }

    /// Reports the whole section as one loss.
    pub fn abandon(mut self, cause: impl Display) {
        self.fields.clear();
        self.report.loses(&self.path, cause);
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        for key in self.fields.keys() {
            self.loses(key, "import does not know this field here");
        }
    }
}
