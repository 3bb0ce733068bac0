//! New configs, on SIGHUP and when the file changes.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use super::Credentials;
use crate::config::Config;
use crate::net::open_files;

/// Polling sees a swapped symlink and a network file system, which inotify does not.
const POLL: Duration = Duration::from_millis(500);
const RELOADS: &str = "burstscale_config_reloads_total";
const SUCCESSFUL: &str = "burstscale_config_last_reload_successful";

/// Tells one version of a file from another. Take it before reading, so that no change is missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch(Option<(u64, u64, i64, i64)>);

impl Watch {
    pub fn of(path: &Path) -> Self {
        let file = std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file);
        Self(file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    }
}

pub fn warn_of_what_takes_a_restart(running: &Config, next: &Config) {
    let changes = [
        ("listen", running.listen != next.listen),
        ("tls", running.tls != next.tls),
        ("token-file", running.token_file != next.token_file),
        ("kubernetes", running.kubernetes != next.kubernetes),
        ("activators", running.activators != next.activators),
        ("record", running.record != next.record),
        ("workers", running.workers != next.workers),
        ("shard", running.shard != next.shard),
    ];
    for (key, _) in changes.into_iter().filter(|&(_, changed)| changed) {
        warn!(key, "this change takes a restart");
    }
}

pub struct Reloads {
    path: PathBuf,
    hangup: Signal,
    read: Watch,
}

impl Reloads {
    pub fn new(path: &Path, read: Watch, hangup: Signal) -> Self {
        describe_counter!(RELOADS, "Reloads of the config, by result.");
        describe_gauge!(SUCCESSFUL, "0 while the config file is invalid and an older config is running.");
        for result in ["ok", "error"] {
            counter!(RELOADS, "result" => result).increment(0);
        }
        gauge!(SUCCESSFUL).set(1);
        Self { path: path.to_owned(), hangup, read }
    }

    /// Hands each valid config to `apply`. A reload is counted once it has taken effect.
    pub async fn follow(&mut self, mut apply: impl FnMut(Config, &Credentials)) -> Infallible {
        loop {
            self.change().await;
            self.read = Watch::of(&self.path);
            let loaded = tokio::task::block_in_place(|| {
                Config::load(&self.path).and_then(|config| Ok((Credentials::load(&config)?, config)))
            });
            let is_valid = loaded.is_ok();
            let mut causes = loaded.as_ref().err().into_iter().flat_map(|error| error.chain());
            if causes.any(|cause| cause.downcast_ref().is_some_and(open_files::is_exhausted)) {
                // The file is not at fault, so it counts as unread.
                self.read = Watch(None);
            }
            match loaded {
                Ok((credentials, config)) => {
                    info!(revisions = config.revisions.len(), "reloaded the config");
                    apply(config, &credentials);
                }
                Err(error) => error!(
                    error = format!("{error:#}"),
                    "cannot reload the config; the old one keeps running"
                ),
            }
            gauge!(SUCCESSFUL).set(u8::from(is_valid));
            counter!(RELOADS, "result" => if is_valid { "ok" } else { "error" }).increment(1);
        }
    }

    async fn change(&mut self) {
        let mut before = self.read;
        // A change counts once it has stood for a whole poll, so that no half-written file is read.
        while tokio::time::timeout(POLL, self.hangup.recv()).await.is_err() {
            let now = Watch::of(&self.path);
            if now != self.read && now == before {
                return;
            }
            before = now;
        }
    }
}
