//! The `prometheus:` list: the servers that an annotation may query, and the only place that names files for them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use config::Value;
use tracing::warn;

use super::table::Table;
use super::tls::FILE;
use crate::settings::PROMETHEUS_URL;

const KEYS: &[&str] = &["url", "token-file", "ca-file"];

/// By URL.
pub type PrometheusServers = BTreeMap<String, PrometheusFiles>;

/// They are read when they are used, since both kinds are rotated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrometheusFiles {
    pub token: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

pub fn read_all(items: Vec<Value>) -> Result<PrometheusServers> {
    let mut servers = PrometheusServers::new();
    for (index, item) in items.into_iter().enumerate() {
        let (url, files) = read(item).with_context(|| format!("prometheus[{index}]"))?;
        ensure!(servers.insert(url.clone(), files).is_none(), "prometheus: {url} is listed twice");
    }
    Ok(servers)
}

fn read(item: Value) -> Result<(String, PrometheusFiles)> {
    let mut table = Table::new(item, KEYS)?;
    let url = table.text("url")?.context("url: missing; every server needs one")?;
    // The value is not shown, since it may hold a password.
    let url =
        (PROMETHEUS_URL.parse)(&url).with_context(|| format!("url: expected {}", PROMETHEUS_URL.allowed))?;
    let files = PrometheusFiles { token: table.get("token-file", FILE)?, ca: table.get("ca-file", FILE)? };
    ensure!(files.ca.is_none() || url.starts_with("https:"), "ca-file: only with an https URL");
    // No error, so that a config can be checked on another machine than it runs on.
    for path in [&files.token, &files.ca].into_iter().flatten().filter(|it| !it.is_file()) {
        warn!("{} is no file here; without it, the queries to {url} are stale", path.display());
    }
    Ok((url, files))
}
