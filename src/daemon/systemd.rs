//! Upgrades under systemd: a reload starts the binary that is now on disk, which becomes the unit's main process.

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::signal::unix::Signal;
use tracing::{error, info};

use super::{FileVersion, signals};

/// systemd sets this for a unit with `NotifyAccess`. Any other unit would end with the old daemon.
const NOTIFY_SOCKET: &str = "NOTIFY_SOCKET";

pub struct Upgrades {
    program: PathBuf,
    running: FileVersion,
    hangup: Signal,
}

impl Upgrades {
    /// `None` unless systemd can be told of a new main process.
    pub fn new() -> Result<Option<Self>> {
        if env::var_os(NOTIFY_SOCKET).is_none() {
            return Ok(None);
        }
        // The path as the unit has it, since an upgrade may swap a symbolic link.
        let named = env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
        let program = named.map_or_else(env::current_exe, Ok)?;
        Ok(Some(Self { running: FileVersion::of(&program), program, hangup: signals::hangup()? }))
    }

    pub async fn follow(mut self, api: SocketAddr) -> Infallible {
        loop {
            self.hangup.recv().await;
            if FileVersion::of(&self.program) == self.running {
                continue;
            }
            info!(program = %self.program.display(), "the binary has changed; starting it to take over");
            let error = match run(&self.program, arguments(env::args_os().skip(1), api)).await {
                Ok(()) => "the new daemon has ended; its own error is above".to_owned(),
                Err(error) => format!("{error:#}"),
            };
            error!(error, "cannot upgrade; the old daemon keeps running");
        }
    }
}

/// Returns when the program has ended. It is started as an orphan, which makes it systemd's child: systemd neither
/// notices the end of any other main process, nor lets one drain.
async fn run(program: &Path, arguments: Vec<OsString>) -> Result<()> {
    let (mut ours, its_input) = UnixStream::pair()?;
    let its_input = OwnedFd::from(its_input.into_std()?);
    let setsid = Command::new("setsid").arg("--fork").arg(program).args(arguments).stdin(its_input).spawn();
    let status = setsid.context("cannot start setsid")?.wait().await?;
    ensure!(status.success(), "setsid ended with {status}");
    ours.read_to_end(&mut Vec::new()).await?;
    Ok(())
}

fn arguments(own: impl Iterator<Item = OsString>, api: SocketAddr) -> Vec<OsString> {
    let is_kept = |argument: &OsString| !argument.as_bytes().starts_with(b"--take-over");
    own.filter(is_kept).chain([format!("--take-over={api}").into()]).collect()
}

/// Only the main process may name the next, so the old daemon does.
pub fn name_main_process(pid: u32) {
    let Some(socket) = env::var_os(NOTIFY_SOCKET) else { return };
    if let Err(error) = notify(&socket, &format!("MAINPID={pid}\n")) {
        error!(%error, "cannot tell systemd of the new daemon, so it will stop that with this one");
    }
}

fn notify(socket: &OsStr, message: &str) -> std::io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => net::SocketAddr::from_abstract_name(name),
        None => net::SocketAddr::from_pathname(socket),
    };
    UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address?).map(drop)
}
