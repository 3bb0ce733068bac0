//! The CPU time of a whole command.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

/// A short command is repeated for this long, since the kernel gives times in steps of 10 ms.
const MIN_TOTAL: Duration = Duration::from_millis(200);

/// Runs commands in the directory of their inputs.
pub struct Runner {
    pub program: PathBuf,
    pub directory: PathBuf,
}

impl Runner {
    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.join(file)
    }

    /// Times the program, which must succeed. `args` has spaces between its words.
    pub fn time(&self, args: &str) -> Result<Duration> {
        self.time_of(&self.program, args, None)
    }

    /// What the latest command printed.
    pub fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(self.path("stdout"))?)
    }

    /// With `refusal`, the command must fail with those words.
    pub fn time_of(&self, program: &Path, args: &str, refusal: Option<&str>) -> Result<Duration> {
        let mut command = Command::new(program);
        command.args(args.split(' ')).current_dir(&self.directory).stdin(Stdio::null());
        let (before, mut runs) = (children_cpu_time()?, 0);
        loop {
            command.stdout(File::create(self.path("stdout"))?).stderr(File::create(self.path("stderr"))?);
            let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
            let log = fs::read_to_string(self.path("stderr"))?;
            let is_expected = refusal.map_or(status.success(), |words| log.contains(words));
            ensure!(is_expected, "{command:?} ended with {status}: {log:.2000}");
            runs += 1;
            let total = children_cpu_time()? - before;
            if total >= MIN_TOTAL {
                return Ok(total / runs);
            }
        }
    }
}

/// A table's cell: a time, and its ratio to the baseline.
pub fn against(time: Duration, baseline: Duration) -> String {
    format!("{time:.1?}, {:.2} ×", time.div_duration_f64(baseline))
}

/// The user and system time of this process's children that have been waited for.
fn children_cpu_time() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(')').context("no command name in stat")?.1.split_whitespace();
    Ok(Duration::from_millis(10 * fields.skip(13).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?))
}
