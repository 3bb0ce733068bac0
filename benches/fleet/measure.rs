//! One run at one fleet size.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    Options,
    baseline::{Baseline, Work},
    cluster::Cluster,
    daemon::{Daemon, count_right},
    mock::{Fleet, Served},
    support::usage::{self, Memory},
};

/// Long enough for every connection to open and every revision to be decided.
pub const WARM_UP: Duration = Duration::from_secs(6);

/// How often each answer is asked for, and the pause before each time.
const ASKS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(100);

pub struct Figures {
    pub revisions: usize,
    pub shards: usize,
    pub due_per_second: f64,
    pub daemon: DaemonFigures,
    pub baseline: Work,
    pub baseline_resident_mib: f64,
    pub discovered: Option<Discovered>,
}

/// The same fleet, found through Kubernetes.
pub struct Discovered {
    pub daemon: DaemonFigures,
    pub pod_bytes: usize,
}

pub struct DaemonFigures {
    /// The interval that the counters below cover.
    pub elapsed: Duration,
    pub scrapes: f64,
    pub failed_scrapes: f64,
    pub skipped_seconds: f64,
    pub lateness: Duration,
    pub stale_revisions: f64,
    pub right_loads: usize,
    /// Relative, and negative when the load was read low.
    pub worst_load_error: f64,
    pub cores: f64,
    pub fleet_cores: f64,
    pub memory: Memory,
}

/// The medians for one of the daemon's answers.
pub struct AnswerCost {
    pub bytes: usize,
    pub cpu: Duration,
    /// From the request to the last byte.
    pub wait: Duration,
}

pub struct Answers {
    /// The first is `/metrics` without gzip, which the others are compared with.
    pub costs: Vec<(&'static str, AnswerCost)>,
    /// Scrapes that failed and seconds that were skipped, while the answers were served.
    pub lost: f64,
    pub lateness: Duration,
    pub peak_mib: f64,
}

pub fn run(options: &Options, revisions: usize, shards: usize) -> Result<(Figures, Answers)> {
    let interval = Duration::from_secs(options.seconds);
    let fleet = Fleet::start(revisions, options.pods, Served::Stats)?;
    let mut work = Work::default();
    let mut beside = None;
    let baseline_resident_mib = if options.in_turn {
        baseline_alone(&fleet, shards, interval / 2, &mut work)?
    } else {
        beside.insert(Baseline::start(&fleet, shards)?).resident_mib()?
    };

    let daemon = Daemon::start(options, &fleet, shards)?;
    thread::sleep(WARM_UP);
    let mark = beside.as_mut().map(Baseline::mark).transpose()?;
    let figures = watch(&daemon, &fleet, interval)?;
    if let Some((baseline, mark)) = beside.as_mut().zip(mark) {
        baseline.add_since(mark, &mut work)?;
    }
    let answers = answers(options, &daemon)?;
    drop(daemon);

    if options.in_turn {
        baseline_alone(&fleet, shards, interval / 2, &mut work)?;
    }
    drop(beside);
    let figures = Figures {
        discovered: (options.kubernetes && shards == 1 && revisions == options.revisions[0].get())
            .then(|| discover(options, &fleet, interval))
            .transpose()?,
        revisions,
        shards,
        due_per_second: fleet.scrapes_per_second(),
        daemon: figures,
        baseline: work,
        baseline_resident_mib,
    };
    Ok((figures, answers))
}

fn discover(options: &Options, fleet: &Fleet, interval: Duration) -> Result<Discovered> {
    let cluster = Cluster::start()?;
    let pod_bytes = cluster.fill(fleet.revisions())?;
    let daemon = Daemon::discovering(&options.daemon, &cluster)?;
    thread::sleep(WARM_UP);
    Ok(Discovered { daemon: watch(&daemon, fleet, interval)?, pod_bytes })
}

/// Adds an interval's work to `total`, and returns the baseline's resident MiB.
pub fn baseline_alone(fleet: &Fleet, processes: usize, interval: Duration, total: &mut Work) -> Result<f64> {
    let mut baseline = Baseline::start(fleet, processes)?;
    let mark = baseline.mark()?;
    thread::sleep(interval);
    baseline.add_since(mark, total)?;
    baseline.resident_mib()
}

/// The counters come from a fetch of `/metrics` at each end. CPU is read between the two, to leave their cost out.
pub fn watch(daemon: &Daemon, fleet: &Fleet, interval: Duration) -> Result<DaemonFigures> {
    let fleet_cpu = || -> Result<Duration> {
        let workers = fleet.workers.iter();
        workers.map(|worker| usage::cpu_time(worker.pid())).sum()
    };
    let first = daemon.page()?;
    let start = Instant::now();
    let (cpu_before, fleet_cpu_before) = (daemon.cpu_time()?, fleet_cpu()?);
    thread::sleep(interval.saturating_sub(first.asked_at.elapsed()));
    let cores = (daemon.cpu_time()? - cpu_before).div_duration_f64(start.elapsed());
    let fleet_cores = (fleet_cpu()? - fleet_cpu_before).div_duration_f64(start.elapsed());
    let last = daemon.page()?;

    let errors = last.load_errors("peak_concurrency", fleet);
    let worst = errors.iter().max_by(|a, b| a.abs().total_cmp(&b.abs()));
    Ok(DaemonFigures {
        elapsed: last.asked_at - first.asked_at,
        scrapes: last.good_scrapes() - first.good_scrapes(),
        failed_scrapes: last.failed_scrapes()? - first.failed_scrapes()?,
        skipped_seconds: last.skipped_seconds()? - first.skipped_seconds()?,
        lateness: last.lateness_since(&first)?,
        stale_revisions: last.sum("stale")?,
        right_loads: count_right(&errors),
        worst_load_error: worst.copied().unwrap_or(f64::NAN),
        cores,
        fleet_cores,
        memory: daemon.memory()?,
    })
}

fn answers(options: &Options, daemon: &Daemon) -> Result<Answers> {
    let fetch = |path, encoding| answer_cost(daemon, || daemon.fetch_and_drop(path, encoding));
    let first = daemon.page()?;
    let costs = vec![
        ("/metrics", fetch("/metrics", "identity")?),
        ("/metrics with gzip", fetch("/metrics", "gzip")?),
        ("the API's whole list", fetch("/api/v1/revisions", "identity")?),
        ("the web UI's list", fetch("/api/v1/revisions?order=urgency&limit=20", "gzip")?),
        ("status", answer_cost(daemon, || daemon.status(&options.daemon))?),
    ];
    let last = daemon.page()?;
    let [before, after] =
        [&first, &last].map(|page| anyhow::Ok(page.failed_scrapes()? + page.skipped_seconds()?));
    let (lateness, peak_mib) = (last.lateness_since(&first)?, daemon.memory()?.peak_mib);
    Ok(Answers { costs, lost: after? - before?, lateness, peak_mib })
}

/// `ask` gives the answer's size.
fn answer_cost(daemon: &Daemon, ask: impl Fn() -> Result<usize>) -> Result<AnswerCost> {
    let (mut bytes, mut cpus, mut waits) = (0, Vec::new(), Vec::new());
    for _ in 0..ASKS {
        thread::sleep(PAUSE);
        let (cpu_before, asked_at) = (daemon.serving_time()?, Instant::now());
        bytes = ask()?;
        waits.push(asked_at.elapsed());
        cpus.push(daemon.serving_time()?.saturating_sub(cpu_before));
    }
    let [cpu, wait] = [cpus, waits].map(|mut times| {
        times.sort();
        times[times.len() / 2]
    });
    Ok(AnswerCost { bytes, cpu, wait })
}
