//! `BURSTSCALE_*` variables, which override the file.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use config::{ConfigError, Map, Source, Value};
use tracing::warn;

use super::table::Table;
use crate::autoscaler::settings::{Key, nearest};

const PREFIX: &str = "BURSTSCALE_";
const SECTIONS: &[&str] = &["autoscaler", "kubernetes", "shard", "activators", "record", "tls", "pod-tls"];
/// Variables that stand for command-line flags.
const FLAGS: &[&str] = &["config", "daemon", "log-format", "log-level"];

#[derive(Debug)]
struct Override {
    variable: String,
    /// The key that is overridden, such as `listen` or `autoscaler.stable-window`.
    path: String,
    value: String,
}

#[derive(Debug, Default)]
pub struct Overrides(Vec<Override>);

impl Overrides {
    pub fn of(variables: impl IntoIterator<Item = (OsString, OsString)>, top_keys: &[Key]) -> Result<Self> {
        let top_keys = &Key::names(top_keys);
        let mut overrides = Vec::new();
        for (variable, value) in variables {
            let variable = variable.to_string_lossy().into_owned();
            if let Some(path) = path_of(&variable, top_keys)? {
                overrides.push(Override { variable, path, value: value.to_string_lossy().into_owned() });
            }
        }
        Ok(Self(overrides))
    }

    pub fn lay_over(&self, mut file: Table, top_keys: &[Key]) -> Result<Table> {
        // The layers copy their source twice, and the memory that a fleet's copies took would stay with the process.
        let revisions = file.0.shift_remove("revisions");
        let mut layers = config::Config::builder().add_source(file);
        for Override { path, value, .. } in &self.0 {
            layers = layers.set_override(path, value.as_str())?;
        }
        let mut root = Table::new(layers.build()?.cache, top_keys)?;
        if let Some(revisions) = revisions {
            root.0.entry("revisions".to_owned()).or_insert(revisions);
        }
        Ok(root)
    }

    /// Each overridden key of a section, with its variable.
    pub fn within(&self, section: &str) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(move |Override { path, variable, .. }| {
            Some((path.strip_prefix(section)?.strip_prefix('.')?, variable.as_str()))
        })
    }

    /// Names the variables in an error, since its reader will look in the file and might not find the value there.
    pub fn mention_in(&self, error: anyhow::Error) -> anyhow::Error {
        let variables: Vec<_> = self.0.iter().map(|it| it.variable.as_str()).collect();
        if variables.is_empty() { error } else { error.context(format!("with {}", variables.join(", "))) }
    }
}

fn path_of(variable: &str, top_keys: &[&str]) -> Result<Option<String>> {
    let Some(name) = variable.strip_prefix(PREFIX).filter(|_| !is_service_link(variable)) else {
        return Ok(None);
    };
    let name = name.to_ascii_lowercase().replace('_', "-");
    for section in SECTIONS {
        if let Some(key) = name.strip_prefix(&format!("{section}-")) {
            ensure!(
                key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
                "{variable}: expected only letters and underscores in the name"
            );
            return Ok(Some(format!("{section}.{}", key.trim_start_matches('-'))));
        }
    }
    if top_keys.contains(&name.as_str()) {
        return Ok(Some(name));
    }
    if !FLAGS.contains(&name.as_str()) {
        let head = name.split('-').next().unwrap_or_default();
        if let Some(key) = nearest(head, top_keys) {
            bail!("unknown variable {variable}; did you mean {PREFIX}{}?", key.to_uppercase());
        }
        warn!(variable, "ignored a variable that names no config key");
    }
    Ok(None)
}

/// Kubernetes sets these in every pod of a namespace that has a Service named `burstscale…`.
fn is_service_link(variable: &str) -> bool {
    let numbered_port =
        variable.split_once("_PORT_").is_some_and(|(_, rest)| rest.starts_with(|c: char| c.is_ascii_digit()));
    numbered_port
        || variable.ends_with("_PORT")
        || variable.ends_with("_SERVICE_HOST")
        || variable.contains("_SERVICE_PORT")
}

impl Source for Table {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ConfigError> {
        Ok(self.0.clone())
    }
}
