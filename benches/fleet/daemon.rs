//! The daemon under test, and what its `/metrics` says.

use std::{
    fmt::Write,
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::{
    Options,
    cluster::Cluster,
    cores::Core,
    mock::Fleet,
    support::{
        process::{Guard, spawn_listening},
        usage::{self, Memory},
    },
};

const MAX_LISTING: Duration = Duration::from_secs(300);
/// One listed revision in this many has the goal policy, and so stores what it learns.
const GOAL_EVERY: usize = 10;

/// One process, or one for each shard. Its figures are their sum.
pub struct Daemon {
    shards: Vec<Shard>,
    client: reqwest::Client,
    runtime: Runtime,
    _config_dir: TempDir,
}

struct Shard {
    guard: Guard,
    url: String,
}

impl Daemon {
    pub fn start(options: &Options, fleet: &Fleet, shards: usize) -> Result<Self> {
        let program = &options.daemon;
        let shard = |index: usize| {
            let mut command =
                if options.all_cores { Command::new(program) } else { Core::Measured.command(program)? };
            command.env("BURSTSCALE_SHARD__INDEX", index.to_string());
            command.env("BURSTSCALE_SHARD__COUNT", shards.to_string());
            Ok(command)
        };
        Self::run((0..shards).map(shard).collect::<Result<Vec<_>>>()?, &config(fleet, 0)?)
    }

    /// Starts the daemon with further revisions that have no pods.
    pub fn with_idle(program: &Path, fleet: &Fleet, at_zero: usize) -> Result<Self> {
        Self::run([Core::Measured.command(program)?], &config(fleet, at_zero)?)
    }

    /// Starts the daemon with the given config, and `roots` in place of the system's.
    pub fn with_config(program: &Path, config: &str, roots: &Path) -> Result<Self> {
        let mut command = Core::Measured.command(program)?;
        command.env("SSL_CERT_FILE", roots);
        Self::run([command], config)
    }

    /// Starts the daemon on every core.
    pub fn with_workers(program: &Path, fleet: &Fleet, workers: usize) -> Result<Self> {
        Self::run([Command::new(program)], &format!("workers: {workers}\n{}", config(fleet, 0)?))
    }

    /// Returns once the daemon has listed the cluster.
    pub fn discovering(program: &Path, cluster: &Cluster) -> Result<Self> {
        let mut command = Core::Measured.command(program)?;
        command.env("KUBECONFIG", cluster.kubeconfig()).env_remove("HTTPS_PROXY").env_remove("https_proxy");
        let (daemon, start) = (Self::run([command], "kubernetes: {knative: true}\n")?, Instant::now());
        while daemon.get("/readyz").is_err() {
            ensure!(start.elapsed() < MAX_LISTING, "the daemon has not listed the cluster");
            thread::sleep(Duration::from_millis(100));
        }
        Ok(daemon)
    }

    fn run(commands: impl IntoIterator<Item = Command>, config: &str) -> Result<Self> {
        let config_dir = tempfile::tempdir()?;
        let path = config_dir.path().join("fleet.yaml");
        let state_dir = config_dir.path().join("state");
        fs::write(&path, format!("listen: 127.0.0.1:0\nstate-dir: {}\n{config}", state_dir.display()))?;
        let start = |mut command: Command| {
            let (guard, address) = spawn_listening(command.args(["run", "--config"]).arg(&path))?;
            Ok(Shard { guard, url: format!("http://{address}") })
        };
        Ok(Self {
            shards: commands.into_iter().map(start).collect::<Result<_>>()?,
            client: reqwest::Client::builder()
                .no_proxy()
                // The daemon closes idle connections, unnoticed while this runtime is at rest.
                .pool_max_idle_per_host(0)
                .timeout(Duration::from_secs(60))
                .build()?,
            runtime: crate::runtime()?,
            _config_dir: config_dir,
        })
    }

    fn pids(&self) -> impl Iterator<Item = u32> {
        self.shards.iter().map(|shard| shard.guard.pid())
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.pids().map(usage::cpu_time).sum()
    }

    /// CPU time to the nanosecond, but only of the threads that are there now.
    pub fn run_time(&self) -> Result<Duration> {
        self.run_time_of(|_| true)
    }

    /// The same for the threads that neither scrape nor decide.
    pub fn serving_time(&self) -> Result<Duration> {
        self.run_time_of(|name| name != "scrape")
    }

    fn run_time_of(&self, counts: fn(&str) -> bool) -> Result<Duration> {
        let mut nanos = 0;
        for pid in self.pids() {
            for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
                let thread = thread?.path();
                let read = |file| fs::read_to_string(thread.join(file));
                if let (Ok(name), Ok(stat)) = (read("comm"), read("schedstat"))
                    && counts(name.trim_end())
                {
                    nanos += stat.split(' ').next().unwrap_or_default().parse::<u64>()?;
                }
            }
        }
        Ok(Duration::from_nanos(nanos))
    }

    pub fn memory(&self) -> Result<Memory> {
        let each: Vec<_> = self.pids().map(usage::memory).collect::<Result<_>>()?;
        Ok(Memory {
            resident_mib: each.iter().map(|it| it.resident_mib).sum(),
            peak_mib: each.iter().map(|it| it.peak_mib).sum(),
        })
    }

    /// Runs `status` against each shard, and gives the size of what it prints.
    pub fn status(&self, program: &Path) -> Result<usize> {
        let printed = |shard: &Shard| {
            let output = Core::Others.command(program)?.args(["status", "--daemon", &shard.url]).output()?;
            ensure!(!output.stdout.is_empty(), "status: {}", String::from_utf8_lossy(&output.stderr));
            Ok(output.stdout.len())
        };
        self.shards.iter().map(printed).sum()
    }

    /// Reads `path` in the given content encoding, as cheaply as it can, and gives its size.
    pub fn fetch_and_drop(&self, path: &str, encoding: &str) -> Result<usize> {
        let sizes = try_join_all(self.shards.iter().map(async |shard| {
            let request = self.client.get(format!("{}{path}", shard.url)).header("accept-encoding", encoding);
            let (mut response, mut size) = (request.send().await?.error_for_status()?, 0);
            while let Some(chunk) = response.chunk().await? {
                size += chunk.len();
            }
            anyhow::Ok(size)
        }));
        Ok(self.runtime.block_on(sizes)?.into_iter().sum())
    }

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        let answers = try_join_all(self.shards.iter().map(async |shard| {
            let request = self.client.get(format!("{}{path}", shard.url));
            request.send().await?.error_for_status()?.bytes().await
        }));
        let answers = self.runtime.block_on(answers);
        Ok(answers.with_context(|| format!("cannot read the daemon's {path}"))?.concat())
    }

    pub fn page(&self) -> Result<Page> {
        let asked_at = Instant::now();
        let text = String::from_utf8(self.get("/metrics")?)?;
        Ok(Page { asked_at, text })
    }
}

fn config(fleet: &Fleet, at_zero: usize) -> Result<String> {
    let mut yaml = String::from("revisions:\n");
    for (revision, pods) in fleet.revisions().enumerate() {
        let endpoints = serde_json::to_string(pods)?;
        writeln!(yaml, "  - name: app-{revision:05}")?;
        writeln!(yaml, "    endpoints: {endpoints}")?;
        yaml.push_str(fleet.served.keys());
        if revision % GOAL_EVERY == 0 {
            yaml.push_str("    annotations: {burstscale/policy: goal}\n");
        }
    }
    for revision in 0..at_zero {
        writeln!(yaml, "  - name: idle-{revision:05}")?;
    }
    Ok(yaml)
}

pub struct Page {
    pub asked_at: Instant,
    text: String,
}

impl Page {
    /// Labels and value of each series of a metric. No label in this fleet holds a space.
    fn series<'a>(&'a self, metric: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        self.text.lines().filter_map(move |line| {
            let rest = line.strip_prefix("burstscale_")?.strip_prefix(metric)?;
            let (labels, value) = rest.split_once(' ')?;
            (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
        })
    }

    /// An absent metric is an error, so that a renamed one cannot pass for "none".
    pub fn sum(&self, metric: &str) -> Result<f64> {
        let values = self.series(metric).map(|(_, value)| value);
        values
            .reduce(|sum, value| sum + value)
            .with_context(|| format!("the page has no burstscale_{metric}"))
    }

    pub fn good_scrapes(&self) -> f64 {
        let good = self.series("scrapes_total").filter(|(labels, _)| labels.contains(r#"result="ok""#));
        good.map(|(_, value)| value).sum()
    }

    pub fn failed_scrapes(&self) -> Result<f64> {
        Ok(self.sum("scrapes_total")? - self.good_scrapes())
    }

    pub fn skipped_seconds(&self) -> Result<f64> {
        self.sum("scrape_skipped_seconds_total")
    }

    /// How late revisions' scrapes began, on average, since `earlier`.
    pub fn lateness_since(&self, earlier: &Self) -> Result<Duration> {
        let growth = |metric| anyhow::Ok(self.sum(metric)? - earlier.sum(metric)?);
        let mean = growth("scrape_lateness_seconds_sum")? / growth("scrape_lateness_seconds_count")?;
        Ok(Duration::try_from_secs_f64(mean)?)
    }

    pub fn revisions_at_zero(&self) -> usize {
        self.series("desired_pods").filter(|(_, pods)| *pods == 0.0).count()
    }

    /// The relative error of each revision's `metric`, against the peak load that its pods report.
    pub fn load_errors(&self, metric: &str, fleet: &Fleet) -> Vec<f64> {
        let error = |(labels, load): (&str, f64)| {
            let (_, name) = labels.split_once(r#"revision="app-"#)?;
            let revision = name.split_once('"')?.0.parse().ok()?;
            Some(load / fleet.peak_load(revision) - 1.0)
        };
        self.series(metric).filter_map(error).collect()
    }
}

/// How many of the errors are none. The daemon rounds averages to six decimals.
pub fn count_right(errors: &[f64]) -> usize {
    errors.iter().filter(|error| error.abs() < 1e-6).count()
}
