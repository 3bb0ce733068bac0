//! An app's processes, which cannot outlive the daemon.
//!
//! They are in a process group whose leader is a warden: a shell that reads a pipe from us. A line
//! makes it send the group SIGTERM. The end of the pipe, which comes however the daemon ends, makes
//! it send SIGKILL.

use std::collections::HashSet;
use std::io::{self, PipeWriter};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, path};

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::orphans::OwnedChild;
use crate::config::Program;

const WARDEN: &str = "trap '' TERM HUP INT; while read -r _; do kill -s TERM 0; done; kill -s KILL 0";
/// The time between SIGTERM and SIGKILL. The pod's requests have ended by then.
const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it kills the group.
pub struct Process {
    app: Child,
    warden: Child,
    pub group: i32,
    stop_timeout: Duration,
    _owned: [OwnedChild; 2],
}

impl Process {
    /// The app finds its port in `PORT`, and in place of `$(PORT)` in its arguments and variables. So it does
    /// its `POD_INDEX`.
    pub fn start(program: &Program, port: Option<u16>, index: u32, output: PipeWriter) -> Result<Self> {
        let warden = Command::new("/bin/sh")
            .args(["-c", WARDEN])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh")?;
        let group = warden.id().and_then(|id| id.try_into().ok()).context("/bin/sh has ended")?;
        let (name, arguments) = program.command.split_first().context("the command is empty")?;
        let (port, index) = (port.map(|port| port.to_string()), index.to_string());
        let expand = |text: &String| {
            text.replace("$(PORT)", port.as_deref().unwrap_or_default()).replace("$(POD_INDEX)", &index)
        };
        let mut app = Command::new(name);
        if let Some(directory) = &program.working_directory {
            // Otherwise the error would blame the program.
            ensure!(directory.is_dir(), "its working-directory is not a directory");
            app.current_dir(directory).env("PWD", path::absolute(directory)?);
        }
        let app = app
            .args(arguments.iter().map(expand))
            .env_remove("BURSTSCALE_ACTIVATORS__TOKEN")
            .env_remove("NOTIFY_SOCKET")
            .env("POD_INDEX", &index)
            .envs(program.env.iter().map(|(name, value)| (name, expand(value))))
            .envs(port.iter().map(|port| ("PORT", port)))
            .process_group(group)
            .stdin(Stdio::null())
            // One pipe keeps the two in order.
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot start {name:?}"))?;
        let stop_timeout = program.stop_timeout.unwrap_or(DEFAULT_STOP_TIMEOUT);
        Ok(Self { _owned: [&app, &warden].map(OwnedChild::new), app, warden, group, stop_timeout })
    }

    pub async fn ended(&mut self) -> io::Result<ExitStatus> {
        self.app.wait().await
    }

    pub async fn stop(mut self) {
        if let Some(pipe) = &mut self.warden.stdin
            && pipe.write_all(b"\n").await.is_ok()
        {
            let _ = tokio::time::timeout(self.stop_timeout, self.all_ended()).await;
        }
        self.kill().await;
    }

    /// A wrapper such as a shell ends at once on SIGTERM, while the app that it ran is still tidying up.
    async fn all_ended(&mut self) {
        let _ = self.app.wait().await;
        while self.has_group_members().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns only when the whole group has ended, since until then it may hold a GPU's memory.
    pub async fn kill(mut self) {
        drop(self.warden.stdin.take());
        let _ = self.app.start_kill();
        for round in 0.. {
            if !self.has_group_members().await {
                break;
            }
            // In case somebody killed or stopped the warden. Until it is reaped, the group's id is not reused.
            if round == 2 {
                let kill = format!("kill -s KILL -- -{}", self.group);
                let _ = Command::new("/bin/sh").args(["-c", &kill]).stderr(Stdio::null()).status().await;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let _ = self.app.wait().await;
        let _ = tokio::time::timeout(POLL_INTERVAL * 10, self.warden.wait()).await;
        let _ = self.warden.kill().await;
    }

    async fn has_group_members(&self) -> bool {
        tokio::task::spawn_blocking(live_groups).await.is_ok_and(|groups| groups.contains(&self.group))
    }
}

/// The process groups that have a live process besides their leader.
pub fn live_groups() -> HashSet<i32> {
    let members = all().filter(|stat| !stat.has_ended && stat.id != stat.group.unsigned_abs());
    members.map(|stat| stat.group).collect()
}

pub struct ProcessStat {
    pub id: u32,
    pub parent: u32,
    group: i32,
    pub has_ended: bool,
}

/// The machine's processes, from `/proc`.
pub fn all() -> impl Iterator<Item = ProcessStat> {
    let read = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // PID (NAME) STATE PARENT GROUP … THREADS, where the name may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' ').take(18));
        let [state, parent, group, .., threads] = fields[..] else { return None };
        // The first thread shows as a zombie while the others are still giving memory back.
        let has_ended = state == "Z" && threads == "1";
        Some(ProcessStat { id, parent: parent.parse().ok()?, group: group.parse().ok()?, has_ended })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read)
}
