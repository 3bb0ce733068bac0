//! New configs, on SIGHUP and when the file changes.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use arc_swap::ArcSwapOption;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::signal::unix::Signal;
use tracing::{error, info};

use super::Credentials;
use crate::config::{Config, Outline};
use crate::net::open_files;

/// Polling sees a swapped symlink and a network file system, which inotify does not.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RELOADS: &str = "burstscale_config_reloads_total";
const SUCCESSFUL: &str = "burstscale_config_last_reload_successful";

/// Tells one version of a file from another. Take it before reading, so that no change is missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion(Option<(u64, u64, i64, i64)>);

impl FileVersion {
    pub fn of(path: &Path) -> Self {
        let file = std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file);
        Self(file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    }
}

/// Fails if `next` differs from the config that the daemon started with in a key that only a start reads.
pub fn check_takes_no_restart(running: &Config, next: &Config) -> Result<()> {
    let for_activators = |config: &Config| config.activators.as_ref().map(|section| section.listen);
    let changes = [
        ("listen", running.listen != next.listen),
        ("kubernetes", running.kubernetes != next.kubernetes),
        ("activators.listen", for_activators(running) != for_activators(next)),
        ("record", running.record != next.record),
        ("access-log", running.access_log != next.access_log),
        ("state-dir", running.state_dir != next.state_dir),
        ("workers", running.workers != next.workers),
        ("shard", running.shard != next.shard),
    ];
    let keys = Vec::from_iter(changes.into_iter().filter_map(|(key, is_changed)| is_changed.then_some(key)));
    ensure!(keys.is_empty(), "the change of {} takes a restart", keys.join(", "));
    Ok(())
}

pub struct Reloads {
    path: PathBuf,
    hangup: Signal,
    read: FileVersion,
    /// The outline of the config that was last applied.
    outline: Outline,
    /// Where the API finds why the latest reload failed.
    error: Arc<ArcSwapOption<String>>,
}

impl Reloads {
    pub fn new(
        path: &Path,
        read: FileVersion,
        outline: Outline,
        hangup: Signal,
        error: Arc<ArcSwapOption<String>>,
    ) -> Self {
        describe_counter!(RELOADS, "Reloads of the config, by result.");
        describe_gauge!(
            SUCCESSFUL,
            "0 while the config file is invalid, or has a change that takes a restart."
        );
        for result in ["ok", "error"] {
            counter!(RELOADS, "result" => result).increment(0);
        }
        gauge!(SUCCESSFUL).set(1);
        Self { path: path.to_owned(), hangup, read, outline, error }
    }

    /// Hands each valid config to `apply`, which fails if a part of it is not in force. A reload is counted once
    /// it has taken effect.
    pub async fn follow(&mut self, mut apply: impl FnMut(Config, &Credentials) -> Result<()>) -> Infallible {
        loop {
            self.change().await;
            self.read = FileVersion::of(&self.path);
            let result = match tokio::task::block_in_place(|| self.load()) {
                Ok((credentials, config)) => {
                    info!(revisions = config.revisions.len(), "reloaded the config");
                    self.outline = config.outline.clone();
                    apply(config, &credentials).map_err(|error| (error, "the config is only partly in force"))
                }
                Err(error) => Err((error, "cannot reload the config; the old one keeps running")),
            };
            if let Err((error, consequence)) = &result {
                error!(error = format!("{error:#}"), "{consequence}");
                if error.chain().any(|cause| cause.downcast_ref().is_some_and(open_files::is_exhausted)) {
                    // The file is not at fault, so it counts as unread.
                    self.read = FileVersion(None);
                }
            }
            let failure =
                result.as_ref().err().map(|(error, consequence)| format!("{consequence}: {error:#}"));
            self.error.store(failure.map(Arc::new));
            gauge!(SUCCESSFUL).set(u8::from(result.is_ok()));
            counter!(RELOADS, "result" => if result.is_ok() { "ok" } else { "error" }).increment(1);
        }
    }

    fn load(&self) -> Result<(Credentials, Config)> {
        let config = Config::load(&self.path)?;
        config.outline.check_successor_of(&self.outline)?;
        Ok((Credentials::load(&config)?, config))
    }

    async fn change(&mut self) {
        let mut before = self.read;
        // A change counts once it has stood for a whole poll, so that no half-written file is read.
        while tokio::time::timeout(POLL_INTERVAL, self.hangup.recv()).await.is_err() {
            let now = FileVersion::of(&self.path);
            if now != self.read && now == before {
                return;
            }
            before = now;
        }
    }
}
