//! The `goal` policy beside Knative's defaults and `kpa` tuned in hindsight, in the simulator.
//! docs/concepts/goal-policy.md gives the method.

mod foresight;
mod score;
mod simulator;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "each benchmark uses a part of it")]
mod support;
mod traces;
mod workload;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Parser;

use simulator::{GOAL, Outcome, Simulator};
use traces::{SHAPES, Shape};
use workload::Workload;

/// The policy's constants were fitted to other seeds.
const SEEDS: std::ops::RangeInclusive<u64> = 201..=204;
const TUNE_RUNS: &str = "500";
/// Only the first is tuned for.
const MODELS: [&[&str]; 4] =
    [&["--startup=10s"], &["--startup=2s"], &["--startup=120s"], &["--startup=10s", "--scrape-lag=3s"]];

/// Compares the policies on seeded traces, and on traces or workloads of your own
#[derive(Parser)]
struct Options {
    /// CSV files: workloads of `time,requests`, or traces. If all are workloads, the seeded traces are not run
    files: Vec<PathBuf>,
    /// For the workloads' arrivals and durations
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Leave out the slowest column: `tune` for traces, and the grid of settings for workloads
    #[arg(long)]
    skip_tune: bool,
    /// Run nothing, and write the requests of one workload to this new file, for `simulate --plot`
    #[arg(long, value_name = "FILE.csv")]
    write_trace: Option<PathBuf>,
    /// The program to measure, to compare two builds
    #[arg(long, default_value = env!("CARGO_BIN_EXE_burstscale"), hide_default_value = true)]
    program: PathBuf,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

struct Group {
    name: String,
    traces: Vec<PathBuf>,
    /// Whether delays count only after the first 30 minutes. Cost always counts whole.
    warms_up: bool,
    is_tuned: bool,
}

fn main() -> Result<()> {
    if !support::is_cargo_bench() {
        return Ok(());
    }
    let options = Options::parse();
    let (mut workloads, mut groups) = (Vec::new(), Vec::new());
    for path in &options.files {
        let name = path.display().to_string();
        match Workload::read(path).with_context(|| format!("cannot read {name}"))? {
            Some(workload) => workloads.push(workload),
            None => groups.push(Group { name, traces: vec![path.clone()], warms_up: false, is_tuned: true }),
        }
    }
    if let Some(path) = &options.write_trace {
        let ([workload], []) = (&workloads[..], &groups[..]) else {
            bail!("--write-trace takes one file of time,requests");
        };
        return write_trace(workload, options.seed, path);
    }
    let simulator = Simulator::new(&options.program)?;
    if !workloads.is_empty() {
        score::print(&simulator, &workloads, options.seed, !options.skip_tune)?;
        if groups.is_empty() {
            return Ok(());
        }
    }
    for shape in SHAPES {
        groups.push(seeded(shape, &simulator)?);
    }
    for model in MODELS {
        println!("\n{}\n", model.join(" "));
        println!(
            "| traces | defaults | `tune` | `goal` | worst delayed, cost ratio | cold starts | worse in both |"
        );
        println!("|---|---|---|---|---|---|---|");
        for group in &groups {
            row(group, &simulator, model, group.is_tuned && model == MODELS[0] && !options.skip_tune)?;
        }
    }
    Ok(())
}

fn write_trace(workload: &Workload, seed: u64, path: &Path) -> Result<()> {
    let (requests, name) = (workload.requests(seed), path.display());
    let text = simulator::to_csv(&requests)?;
    File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {name}"))?;
    println!(
        "burstscale simulate {name} --config docs/guides/choose-settings/app.yaml --startup=10s --warm-up={}s {GOAL} --plot policy.svg",
        score::warm_up(&requests)
    );
    Ok(())
}

fn seeded(shape: Shape, simulator: &Simulator) -> Result<Group> {
    let write = |seed| simulator.store(&format!("{shape:?}-{seed}"), &traces::requests(shape, seed));
    Ok(Group {
        name: format!("{shape:?}"),
        traces: SEEDS.map(write).collect::<Result<_>>()?,
        warms_up: shape != Shape::Visits,
        is_tuned: !matches!(shape, Shape::Visits | Shape::RandomBursts),
    })
}

fn row(group: &Group, simulator: &Simulator, model: &[&str], is_tuned: bool) -> Result<()> {
    let [mut defaults, mut tuned, mut goal] = [const { Vec::new() }; 3];
    for trace in &group.traces {
        let run = |flags: &[&str]| simulator.simulate(trace, &[model, &[GOAL], flags].concat());
        let whole = run(&[])?;
        let counted = if group.warms_up { run(&["--warm-up=30m"])? } else { whole.clone() };
        for (outcomes, (whole, mut counted)) in
            [&mut defaults, &mut goal].into_iter().zip(whole.iter().zip(counted))
        {
            counted.pod_seconds = whole.pod_seconds;
            outcomes.push(counted);
        }
        if is_tuned {
            tuned.push(simulator.tune(trace, &[model, &["--runs", TUNE_RUNS]].concat())?);
        }
    }
    let pairs = || goal.iter().zip(&defaults);
    let worst_delay = goal.iter().map(|it| it.percent_delayed()).fold(0.0, f64::max);
    let worst_cost =
        pairs().map(|(goal, defaults)| goal.pod_seconds / defaults.pod_seconds).fold(0.0, f64::max);
    let losses =
        pairs().filter(|(a, b)| a.pod_seconds > b.pod_seconds && a.percent_delayed() > b.percent_delayed());
    let cold_starts = [&defaults, &goal].map(|all| all.iter().map(|it| it.cold_starts).sum::<u64>());
    let [of_defaults, of_tuned, of_goal] = [&defaults, &tuned, &goal].map(|it| mean(it));
    println!(
        "| {} | {of_defaults} | {of_tuned} | {of_goal} | {worst_delay:.1}%, {worst_cost:.2} | {} → {} | {} |",
        group.name,
        cold_starts[0],
        cold_starts[1],
        losses.count()
    );
    Ok(())
}

fn mean(outcomes: &[Outcome]) -> String {
    let mean = |of: fn(&Outcome) -> f64| outcomes.iter().map(of).sum::<f64>() / outcomes.len() as f64;
    let (delayed, cost) = (mean(|it| it.percent_delayed()), mean(|it| it.pod_seconds));
    if outcomes.is_empty() { String::new() } else { format!("{delayed:.1}% on {cost:.0}") }
}
