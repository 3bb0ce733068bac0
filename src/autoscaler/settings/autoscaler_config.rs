//! The cluster-wide keys: Knative's `config-autoscaler` ConfigMap, or our `autoscaler:` section.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::entries::{
    ALLOW_ZERO_INITIAL_SCALE, CONCURRENCY_TARGET, CONCURRENCY_UTILIZATION, ENTRIES, GRACE_PERIOD,
    INITIAL_SCALE, KPA_CLASS, MAX_SCALE, MAX_SCALE_LIMIT, MIN_SCALE,
};
use super::rules::{Invalid, MIN_TARGET};
use super::{Annotations, Declared, UnknownKey};

/// Twice the default grace period. No network needs longer to put the activator in the path.
const LONG_GRACE_PERIOD: Duration = Duration::from_secs(60);

/// Validated cluster keys.
#[derive(Clone, Debug, PartialEq)]
pub struct AutoscalerConfig {
    /// The known keys that were set, as written.
    given: BTreeMap<String, String>,
    /// The origin of each key that was set outside the file.
    overridden_by: BTreeMap<String, String>,
    /// `None` where no config is at hand, as for a recording or a manifest. Then any name passes.
    pub declared: Option<Arc<Declared>>,
    pub max_scale: Option<u32>,
    pub max_scale_limit: Option<u32>,
    allow_zero_initial_scale: bool,
}

impl AutoscalerConfig {
    pub const KPA_CLASS: &str = KPA_CLASS;
    pub const RETENTION_ADVICE: &str = "scale-to-zero-grace-period only gives the activator time to enter the \
        path; to keep the last pod for longer, set scale-to-zero-pod-retention-period";

    /// Unknown keys are left out, as in Knative: see [`Self::unknown_keys`].
    pub fn parse(given: BTreeMap<String, String>) -> Result<Self, Invalid> {
        let given = given
            .into_iter()
            .filter_map(|(key, value)| Some((Self::key_for(&key)?.to_owned(), value)))
            .collect();
        let mut cluster = Self {
            given,
            overridden_by: BTreeMap::new(),
            declared: None,
            max_scale: None,
            max_scale_limit: None,
            allow_zero_initial_scale: false,
        };
        ENTRIES.iter().try_for_each(|entry| entry.check_cluster_key(&cluster))?;
        cluster.max_scale = MAX_SCALE.cluster_value(&cluster)?;
        cluster.max_scale_limit = MAX_SCALE_LIMIT.cluster_value(&cluster)?;
        cluster.allow_zero_initial_scale = ALLOW_ZERO_INITIAL_SCALE.cluster_value(&cluster)?;
        cluster.check_combinations()?;
        Ok(cluster)
    }

    /// Takes over the budgets and Prometheus servers that `other` declares.
    pub fn with_declarations_of(mut self, other: &Self) -> Self {
        self.declared.clone_from(&other.declared);
        self
    }

    fn check_combinations(&self) -> Result<(), Invalid> {
        let target = CONCURRENCY_TARGET.cluster_value(self)?;
        if target * CONCURRENCY_UTILIZATION.cluster_value(self)? < MIN_TARGET {
            return Err(Invalid::new(
                "container-concurrency-target-default",
                target,
                "a number that gives at least 0.01 at container-concurrency-target-percentage",
            ));
        }
        self.check_initial_scale("initial-scale", INITIAL_SCALE.cluster_value(self)?)?;
        self.check_max_scale("max-scale", self.max_scale, MIN_SCALE.cluster_value(self)?)
    }

    pub(super) fn check_initial_scale(&self, key: &str, pods: u32) -> Result<(), Invalid> {
        if pods == 0 && !self.allow_zero_initial_scale {
            let allowed = "at least 1, unless the cluster key allow-zero-initial-scale is true";
            return Err(Invalid::new(key, pods, allowed));
        }
        Ok(())
    }

    pub(super) fn check_max_scale(&self, key: &str, max: Option<u32>, min: u32) -> Result<(), Invalid> {
        let allowed = match self.max_scale_limit {
            Some(limit) if max.is_none_or(|max| max > limit) => format!("1 to {limit}, the max-scale-limit"),
            _ if max.is_some_and(|max| max < min) => format!("at least min-scale ({min}), or 0 for no bound"),
            _ => return Ok(()),
        };
        Err(Invalid::new(key, max.unwrap_or(0), allowed))
    }

    pub fn allows_zero_initial_scale(&self) -> bool {
        self.allow_zero_initial_scale
    }

    /// A warning about a value that is valid, but hardly what was meant.
    pub fn advice(&self) -> Option<String> {
        let grace = GRACE_PERIOD.cluster_text(self);
        (GRACE_PERIOD.cluster_value(self).ok()? > LONG_GRACE_PERIOD)
            .then(|| format!("a grace period of {grace} is long: {}", Self::RETENTION_ADVICE))
    }

    pub fn given(&self) -> &BTreeMap<String, String> {
        &self.given
    }

    pub fn knows(key: &str) -> bool {
        Self::key_for(key).is_some()
    }

    /// The cluster key that `written` means. One of burstscale's own may be spelt as its annotation.
    fn key_for(written: &str) -> Option<&'static str> {
        let own =
            written.strip_prefix("burstscale/").filter(|name| Annotations::own().any(|own| own == *name));
        Self::keys().find(|&key| key == own.unwrap_or(written))
    }

    pub(super) fn keys() -> impl Iterator<Item = &'static str> {
        ENTRIES.iter().filter_map(|entry| entry.keys().cluster_key)
    }

    pub fn unknown_keys(given: &BTreeMap<String, String>) -> Vec<UnknownKey> {
        let known = Vec::from_iter(Self::keys());
        given
            .keys()
            .filter(|key| *key != "_example" && !Self::knows(key))
            .map(|key| match key.as_str() {
                "window" => UnknownKey::new(key, "did you mean \"stable-window\"?"),
                "container-concurrency" => {
                    UnknownKey::new(key, "set it on a revision, or in Knative's config-defaults")
                }
                "panic-window" => UnknownKey::new(key, "it is retired; set panic-window-percentage"),
                "tick-interval"
                | "enable-vertical-pod-autoscaling"
                | "enable-graceful-scaledown"
                | "scale-to-zero-threshold" => UnknownKey::new(key, "it is retired, with no successor"),
                _ => UnknownKey::among(key, key, &known),
            })
            .collect()
    }

    /// Notes that `key` came from `origin` rather than from the file.
    pub fn note_override(&mut self, key: &str, origin: String) {
        self.overridden_by.insert(key.to_owned(), origin);
    }

    /// Where the value of `key` came from.
    pub(super) fn source(&self, key: &str) -> String {
        match self.overridden_by.get(key) {
            Some(origin) => origin.clone(),
            None if self.given.contains_key(key) => format!("autoscaler {key}"),
            None => "default".to_owned(),
        }
    }
}
