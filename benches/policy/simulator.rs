//! Runs `simulate` and `tune` on trace files, for one revision with a hard limit.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const HARD_LIMIT: usize = 8;
pub const GOAL: &str = "--set=burstscale/policy=goal";
const CONFIG: &str = "app.yaml";

/// A request's start and duration, in seconds.
pub type Request = (f64, f64);

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Outcome {
    requests: f64,
    delayed: f64,
    dropped: f64,
    pub pod_seconds: f64,
    pub cold_starts: u64,
}

impl Outcome {
    pub fn percent_delayed(self) -> f64 {
        (self.delayed + self.dropped) * 100.0 / self.requests
    }
}

pub struct Simulator {
    program: PathBuf,
    scratch: TempDir,
}

impl Simulator {
    pub fn new(program: &Path) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let revision = json!({"name": "app", "container-concurrency": HARD_LIMIT});
        fs::write(scratch.path().join(CONFIG), json!({"revisions": [revision]}).to_string())?;
        Ok(Self { program: program.to_owned(), scratch })
    }

    /// Writes a trace that lasts as long as the simulator.
    pub fn store(&self, name: &str, requests: &[Request]) -> Result<PathBuf> {
        let path = self.scratch.path().join(format!("{name}.csv"));
        fs::write(&path, to_csv(requests)?)?;
        Ok(path)
    }

    /// The outcome of Knative's defaults, and then that of each `--set`.
    pub fn simulate(&self, trace: &Path, flags: &[impl AsRef<str>]) -> Result<Vec<Outcome>> {
        self.run("simulate", trace, flags)
    }

    /// The chosen settings' outcome on the whole trace.
    pub fn tune(&self, trace: &Path, flags: &[&str]) -> Result<Outcome> {
        let answer: Value = self.run("tune", trace, flags)?.pop().context("tune printed nothing")?;
        Ok(Outcome::deserialize(&answer["chosen"]["whole"])?)
    }

    fn run<T: DeserializeOwned>(
        &self,
        command: &str,
        trace: &Path,
        flags: &[impl AsRef<str>],
    ) -> Result<Vec<T>> {
        let output = Command::new(&self.program)
            .args([command, "--output=json", "--config"])
            .args([&self.scratch.path().join(CONFIG), trace])
            .args(flags.iter().map(AsRef::as_ref))
            .output()
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>()?)
    }
}

pub fn to_csv(requests: &[Request]) -> Result<String> {
    let mut text = String::from("start,duration\n");
    for (start, duration) in requests {
        writeln!(text, "{start:.3},{duration:.3}")?;
    }
    Ok(text)
}
