//! The annotations that stand for one scaler.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::fields::Report;
use crate::autoscaler::settings::{AutoscalerConfig, Invalid};
use crate::config::DeploymentConfig;

pub const MIN_SCALE: &str = "autoscaling.knative.dev/min-scale";
pub const MAX_SCALE: &str = "autoscaling.knative.dev/max-scale";
pub const ACTIVATION_SCALE: &str = "autoscaling.knative.dev/activation-scale";
pub const SCALE_DOWN_DELAY: &str = "autoscaling.knative.dev/scale-down-delay";
pub const RETENTION: &str = "autoscaling.knative.dev/scale-to-zero-pod-retention-period";
pub const MAX_SCALE_DOWN_RATE: &str = "burstscale/max-scale-down-rate";
pub const SIGNALS: &str = "burstscale/signals";
pub const SCHEDULES: &str = "burstscale/schedules";
pub const PAUSED: &str = "burstscale/paused";
pub const PAUSED_PODS: &str = "burstscale/paused-pods";

/// The keys and values of a signal or a schedule.
pub type Item = Vec<(&'static str, String)>;

pub struct Plan<'a> {
    pub cluster: &'a Arc<AutoscalerConfig>,
    pub report: &'a Report,
    pub annotations: BTreeMap<String, String>,
    signal_names: Vec<String>,
    /// Whether a signal can wake the workload.
    pub has_query: bool,
}

impl<'a> Plan<'a> {
    pub fn new(cluster: &'a Arc<AutoscalerConfig>, report: &'a Report) -> Self {
        Self { cluster, report, annotations: BTreeMap::new(), signal_names: Vec::new(), has_query: false }
    }

    pub fn has(&self, key: &str) -> bool {
        self.annotations.contains_key(key)
    }

    /// Sets an annotation for the field at `place`, unless the daemon would refuse it.
    pub fn set(&mut self, place: &str, key: &str, value: impl ToString) -> bool {
        let mut annotations = self.annotations.clone();
        annotations.insert(key.to_owned(), value.to_string());
        match DeploymentConfig::read(&annotations, self.cluster).0 {
            Ok(_) => self.annotations = annotations,
            Err(Invalid { key, allowed, .. }) => {
                self.report.loses(place, format!("{key} must be {allowed}"));
                return false;
            }
        }
        true
    }

    /// Adds a signal, under `name` or the nearest name that is legal and free.
    pub fn add_signal(&mut self, place: &str, name: &str, mut keys: Item) -> bool {
        let legal = |c: char| if c.is_ascii_alphanumeric() || "-._:".contains(c) { c } else { '-' };
        let stem = String::from_iter(name.chars().map(legal).take(60));
        let (mut name, mut number) = (stem.clone(), 1);
        while self.signal_names.contains(&name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        keys.insert(0, ("name", name.clone()));
        let is_added = self.append(place, SIGNALS, &keys);
        self.signal_names.extend(is_added.then_some(name));
        is_added
    }

    /// Adds one line to an annotation that holds a list.
    pub fn append(&mut self, place: &str, key: &str, item: &Item) -> bool {
        let entries = Vec::from_iter(item.iter().map(|(key, value)| format!("{key}: {}", scalar(value))));
        let earlier = self.annotations.get(key).map_or("", String::as_str);
        self.set(place, key, format!("{earlier}- {{{}}}\n", entries.join(", ")))
    }
}

/// `text` as YAML on one line, which reads back as the same text.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._%/".contains(c));
    let read_back = || match serde_saphyr::from_str(text) {
        Ok(Value::String(word)) => word,
        Ok(Value::Null) | Err(_) => String::new(),
        Ok(other) => other.to_string(),
    };
    if is_word && read_back() == text {
        text.to_owned()
    } else if text.contains(char::is_control) {
        Value::from(text).to_string()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}
