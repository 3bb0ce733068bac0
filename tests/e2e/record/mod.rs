//! Recording: what the daemon writes replays to its own decisions, and a bad disk costs none.

mod faults;
mod fidelity;
mod format;
mod incidents;
mod packing;
mod rotation;
mod workers;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Daemon, Outcome, burstscale, config, json_lines, with};

fn recording_to(path: &Path, revisions: impl IntoIterator<Item = Value>) -> Value {
    with(config(revisions), json!({"record": {"path": path}}))
}

fn replay(recordings: &[impl AsRef<OsStr>], flags: &[&str]) -> Outcome {
    Outcome::of(burstscale(&["replay", "--output", "json"]).args(flags).args(recordings))
}

fn lines_of(path: &Path) -> Vec<Value> {
    json_lines(&fs::read_to_string(path).unwrap())
}

#[track_caller]
fn assert_in_order(lines: &[Value]) {
    assert!(lines.is_sorted_by_key(|line| line["t"].as_u64().unwrap()), "t decreases in {lines:?}");
}

async fn stop(mut daemon: Daemon) {
    daemon.signal("TERM");
    assert_eq!(daemon.exit_code().await, Some(0));
}
