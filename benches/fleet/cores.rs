//! Scrapers get one core, and the mock fleet another. Left alone, the kernel puts a mock that a
//! scraper has woken on that scraper's own core.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub enum Core {
    Scrapers,
    Fleet,
}

impl Core {
    fn number(self) -> Result<String> {
        let status = fs::read_to_string("/proc/self/status")?;
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let mut allowed = allowed.unwrap_or_default().trim().split([',', '-']);
        let core = match self {
            Self::Scrapers => allowed.next(),
            Self::Fleet => allowed.next_back(),
        };
        Ok(core.unwrap_or_default().to_owned())
    }

    /// A program that sees only this core from its start, and sizes its threads by that.
    pub fn command(self, program: &Path) -> Result<Command> {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &self.number()?]).arg(program);
        Ok(command)
    }
}

/// Moves every thread of the process, and so those that it starts later.
pub fn pin(pid: u32, core: Core) -> Result<()> {
    let mut taskset = Command::new("taskset");
    taskset.args(["--all-tasks", "--cpu-list", "--pid", &core.number()?, &pid.to_string()]);
    let output = taskset.output().context("cannot run taskset")?;
    ensure!(output.status.success(), "taskset: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
