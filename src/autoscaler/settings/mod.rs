//! Knative's cluster keys and annotations, and the settings that they resolve to.

mod annotations;
#[cfg(test)]
pub mod arbitrary;
mod autoscaler_config;
mod declared;
mod definition;
mod derived;
mod entries;
mod entry;
mod fields;
mod key;
mod load_metrics;
mod membership;
mod percent;
mod preset;
mod quantity;
mod range;
mod redaction;
#[cfg(test)]
mod reference_tests;
mod rules;
mod schedule;
mod selector;
mod signal;
mod spelling;
#[cfg(test)]
pub mod tests;
mod values;

pub use annotations::{Annotations, Prefix};
pub use autoscaler_config::AutoscalerConfig;
pub use declared::Declared;
pub use definition::{Definition, NotOurs, SettingWithSource};
pub use entries::{ENTRIES, Settings};
pub use key::{Key, Shape, Shaped};
pub use load_metrics::LoadMetrics;
pub use membership::Membership;
pub use percent::{percent, percent_to};
pub use preset::Preset;
pub use quantity::quantity;
pub use range::DurationRange;
pub use redaction::{redact, redact_urls};
pub use rules::{
    BOOLEAN, COUNT, DURATION, Invalid, POSITIVE_DURATION, Rule, SCRAPE_TIMEOUT, SHARE, TEXT, WHOLE_DURATION,
};
pub use schedule::Schedule;
pub use selector::{Labels, Selector};
pub use signal::{Combine, PROMETHEUS_URL, PodMetric, Query, Resource, ResourceMetric, Signal, SignalSource};
pub use spelling::{UnknownKey, nearest};
pub use values::{Aggregation, BurstCapacity, Metric, Pause, PolicyName};

impl Settings {
    /// The load that this many ready pods can carry.
    pub fn capacity(&self, ready_pods: u32) -> f64 {
        f64::from(ready_pods) * self.capacity_per_pod
    }

    /// The whole pods that carry `load` at the target per pod.
    pub fn pods_at_target(&self, load: f64) -> f64 {
        (load / self.target_per_pod).ceil()
    }

    /// Whether a signal can ask for pods while there are none.
    pub fn has_query(&self) -> bool {
        self.signals.iter().any(Signal::is_query)
    }

    pub fn has_resource_signal(&self) -> bool {
        self.signals.iter().any(Signal::is_resource)
    }

    /// The pods that a new revision starts with.
    pub fn first_pods(&self) -> u32 {
        self.cut_to_max_scale(self.initial_scale.max(self.min_scale))
    }

    pub fn cut_to_max_scale(&self, pods: u32) -> u32 {
        self.max_scale.map_or(pods, |max| pods.min(max))
    }
}
