//! What is measured gets one core, and its clients and servers another. Left alone, the kernel puts a
//! process that the measured one has woken on that one's own core.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub enum Core {
    Measured,
    Others,
}

impl Core {
    /// A program that sees only this core from its start, and sizes its threads by that.
    pub fn command(self, program: &Path) -> Result<Command> {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &number(self)?]).arg(program);
        Ok(command)
    }
}

/// Moves every thread of the process, and so those that it starts later.
pub fn pin(pid: u32, core: Core) -> Result<()> {
    let mut taskset = Command::new("taskset");
    taskset.args(["--all-tasks", "--cpu-list", "--pid", &number(core)?, &pid.to_string()]);
    let output = taskset.output().context("cannot run taskset")?;
    ensure!(output.status.success(), "taskset: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Among those of the benchmark's parent, since the benchmark may have pinned itself.
fn number(core: Core) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", std::os::unix::process::parent_id()))?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let mut allowed = allowed.unwrap_or_default().trim().split([',', '-']);
    let number = match core {
        Core::Measured => allowed.next(),
        Core::Others => allowed.next_back(),
    };
    Ok(number.unwrap_or_default().to_owned())
}
