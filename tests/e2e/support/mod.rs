//! The harness: commands that finish, a daemon that is killed on drop, its page, and mock pods.

mod alone;
mod browser;
mod clients;
mod cluster;
mod command;
mod daemon;
mod metrics_api;
mod page;
pub mod pki;
mod pod;
mod prometheus;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use alone::alone;
pub use browser::Browser;
pub use clients::LocalIngress;
pub use cluster::{Cluster, Write, path_of};
pub use command::{BINARY, Outcome, Scratch, burstscale, fake_the_wall_clock, json_lines};
pub use daemon::Daemon;
pub use metrics_api::MetricsApi;
pub use page::Page;
pub use pod::{Answer, ClosedPort, Pod, Stat};
pub use prometheus::{Alertmanager, Prometheus};

/// Only a failing test waits this long, so it can allow for a very busy machine.
pub const DEADLINE: Duration = Duration::from_secs(60);
pub const POLL: Duration = Duration::from_millis(200);

#[allow(deprecated, reason = "ring is the provider that the binary is built with")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A path relative to the top of the repository.
pub fn project_file(path: &str) -> PathBuf {
    // Cargo also sets it for a run, so a binary that was built elsewhere can be told where the files are.
    let moved = std::env::var_os("CARGO_MANIFEST_DIR");
    moved.as_ref().map_or(Path::new(env!("CARGO_MANIFEST_DIR")), Path::new).join(path)
}

/// A config that listens on a free port and has the shortest window allowed, so that loads settle soon.
pub fn config(revisions: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "listen": "127.0.0.1:0",
        "autoscaler": {"stable-window": "6s"},
        "revisions": Vec::from_iter(revisions),
    })
}

/// A revision in the namespace `shop`, with listed endpoints and default settings.
pub fn revision<'a>(name: &str, pods: impl IntoIterator<Item = &'a Pod>) -> Value {
    let endpoints: Vec<_> = pods.into_iter().map(Pod::endpoint).collect();
    json!({"namespace": "shop", "name": name, "endpoints": endpoints})
}

/// Two schedules, one of which sets `bounds` at any time.
pub fn all_day(bounds: Value) -> Value {
    let half = |start: &str, end: &str| with(json!({"start": start, "end": end}), bounds.clone());
    json!([half("0 0 * * *", "0 12 * * *"), half("0 12 * * *", "0 0 * * *")])
}

/// `base` with the keys of `extra` added or replaced.
pub fn with(mut base: Value, extra: Value) -> Value {
    for (key, value) in extra.as_object().unwrap() {
        base[key] = value.clone();
    }
    base
}

/// Asserts that `got` has every field of `expected`, taking 7 and 7.0 as equal.
#[track_caller]
pub fn assert_fields(got: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        let same = match value.as_f64() {
            Some(number) => got[key].as_f64() == Some(number),
            None => got[key] == *value,
        };
        assert!(same, "{key} should be {value} in {got}");
    }
}

/// Repeats `attempt` until it gives a value, or gives up at the deadline.
pub async fn poll<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < DEADLINE {
        if let Some(value) = attempt().await {
            return Some(value);
        }
        tokio::time::sleep(POLL).await;
    }
    None
}
