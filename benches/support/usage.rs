//! A process's CPU time and memory, as the kernel accounts for them.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// The unit of the times in `/proc/PID/stat`. Linux fixes it whatever the kernel's own tick is.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// User and system time so far, of every thread including those that have ended.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    cpu_time_in(&read(pid, "stat")?)
}

fn cpu_time_in(stat: &str) -> Result<Duration> {
    // The command name may hold spaces and brackets, so fields are counted from its end.
    let (_, fields) = stat.rsplit_once(')').context("no command name in stat")?;
    let user_and_system = fields.split_whitespace().skip(11).take(2);
    let ticks: Result<u32, _> = user_and_system.map(str::parse::<u32>).sum();
    Ok(CLOCK_TICK * ticks?)
}

/// The process's own pages: the kernel's socket buffers are not among them.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub resident_mib: f64,
    pub peak_mib: f64,
}

pub fn memory(pid: u32) -> Result<Memory> {
    let status = read(pid, "status")?;
    let mib = |key: &str| -> Result<f64> {
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"))
            .with_context(|| format!("process {pid} has no {key} line: it has ended"))?;
        Ok(kib.trim().parse::<f64>()? / 1024.0)
    };
    Ok(Memory { resident_mib: mib("VmRSS:")?, peak_mib: mib("VmHWM:")? })
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}
