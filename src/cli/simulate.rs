//! `burstscale simulate`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use comfy_table::CellAlignment;
use serde::Serialize;
use tracing::warn;

use super::Exit;
use super::output::{self, Format, or_dash};
use super::simulation_args;
use crate::analysis::arrivals::{Arrivals, ByArrivals};
use crate::analysis::plot::{self, Timeline};
use crate::analysis::simulate::{SimulationResult, simulate};
use crate::analysis::trace::Reading;
use crate::autoscaler::settings::{Definition, Settings, percent};

/// Run a trace of requests through the autoscaler and a model of the pods, to see what settings do
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  burstscale simulate --config app.yaml trace.csv --set burstscale/policy=goal\n  burstscale simulate --config app.yaml --trace-format nginx access.log* --path /api\n  burstscale simulate --config app.yaml --trace-format series grafana.csv --duration 300ms\n  burstscale simulate --config app.yaml --startup 5s..15s trace.csv \\\n      --set target-burst-capacity=0 --set min-scale=2,window=30s --plot compare.svg"
)]
pub struct Args {
    /// Also run with this annotation, cluster key or container-concurrency changed. Each --set is one
    /// more run, and commas join changes within one
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Draw load, capacity, pods and EBC over time
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    simulation: simulation_args::Args,
}

/// Each row of the table, by its name.
type Row = (&'static str, fn(&SimulationResult) -> String);

#[derive(Serialize)]
struct Run {
    /// The changes of this run, which are empty for the config's own settings.
    set: BTreeMap<String, String>,
    #[serde(flatten)]
    outcome: SimulationResult,
    /// The arrivals that `outcome` is for, if they are made up.
    #[serde(skip_serializing_if = "Option::is_none")]
    arrivals: Option<Arrivals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<ByArrivals<SimulationResult>>,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    #[serde(flatten)]
    run: &'a Run,
    trace: &'a Reading,
}

impl Run {
    fn title(&self) -> String {
        let changes: Vec<_> = self.set.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if changes.is_empty() { "present".to_owned() } else { changes.join("\n") }
    }
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let (reading, runs, svg) = simulate_all(args).map_err(Exit::BadInput)?;
    let mut out = io::stdout().lock();
    match args.output {
        Format::Json => {
            runs.iter().try_for_each(|run| output::json_line(&mut out, &JsonLine { run, trace: &reading }))?
        }
        Format::Text => {
            let legend = reading.series.as_ref().map_or("", |_| "\nEach range is from smooth to bursty.");
            writeln!(out, "{reading}{legend}\n\n{}", table(&runs))?
        }
    }
    if let Some((path, svg)) = args.plot.as_ref().zip(svg) {
        std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn simulate_all(args: &Args) -> Result<(Reading, Vec<Run>, Option<String>)> {
    // The plot's file is written over, and a slip of the hand could name the trace here.
    let is_svg = |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    anyhow::ensure!(args.plot.as_ref().is_none_or(is_svg), "--plot: expected a file name that ends in .svg");
    let definition = args.simulation.definition()?;
    let present = definition.resolve()?;
    let mut variants = vec![(BTreeMap::new(), present.clone())];
    for text in &args.set {
        variants.push(variant(&definition, text).with_context(|| format!("--set {text}"))?);
        if variants.last().is_some_and(|(_, settings)| *settings == present) {
            warn!("--set {text} changes no setting; `burstscale check` shows where each comes from");
        }
    }
    let traffic = args.simulation.traffic()?;
    let trace = &traffic.trace;
    let model = args.simulation.model(&present, trace)?;
    let with_signals = variants.iter().map(|(_, it)| it).find(|it| !it.signals.is_empty());
    simulation_args::warn_of_signals(with_signals.unwrap_or(&present));

    let (mut runs, mut timelines) = (Vec::new(), Vec::new());
    for (set, settings) in variants {
        let mut run =
            Run { set, outcome: SimulationResult::default(), arrivals: traffic.arrivals(), range: None };
        let arrivals = run.arrivals.map(|it| format!("\n({it} arrivals, made up)"));
        let mut timeline =
            Timeline::new(run.title() + &arrivals.unwrap_or_default(), trace.reading.span_seconds);
        run.outcome = simulate(trace, &settings, &model, |moment| timeline.push(moment))?;
        run.range = traffic.range(&run.outcome, &settings, &model)?;
        runs.push(run);
        timelines.push(timeline);
    }
    let svg = args.plot.is_some().then(|| plot::draw(&timelines, present.metric.name())).transpose()?;
    Ok((traffic.trace.reading, runs, svg))
}

fn variant(definition: &Definition, text: &str) -> Result<(BTreeMap<String, String>, Settings)> {
    let (mut set, mut definition) = (BTreeMap::new(), definition.clone());
    for change in text.split(',') {
        let (key, value) =
            change.split_once('=').context("expected KEY=VALUE; give each further run a --set of its own")?;
        let (key, value) = (key.trim(), value.trim());
        definition = definition.with(key, value)?;
        anyhow::ensure!(
            set.insert(key.to_owned(), value.to_owned()).is_none(),
            "{key} is set twice in one run"
        );
    }
    Ok((set, definition.resolve()?))
}

fn table(runs: &[Run]) -> String {
    fn wait(seconds: Option<f64>) -> String {
        or_dash(seconds.map(|seconds| format!("{seconds:.2} s")))
    }
    let rows: [Row; 11] = [
        ("requests", |it| it.requests.to_string()),
        ("delayed", |result| format!("{} ({})", result.delayed, percent(result.delayed_share()))),
        ("dropped", |it| it.dropped.to_string()),
        ("wait, median", |it| wait(it.wait_p50_seconds)),
        ("wait, 99th percentile", |it| wait(it.wait_p99_seconds)),
        ("wait, longest", |it| wait(it.wait_max_seconds)),
        ("pod-seconds", |it| format!("{:.0}", it.pod_seconds)),
        ("peak pods", |it| it.peak_pods.to_string()),
        ("cold starts", |it| it.cold_starts.to_string()),
        ("time in proxy mode", |it| percent(it.proxy_mode_share)),
        ("time with negative EBC", |it| percent(it.negative_ebc_share)),
    ];
    let titles: Vec<_> = runs.iter().map(|run| run.title()).collect();
    let mut table = output::table(&Vec::from_iter([""].into_iter().chain(titles.iter().map(String::as_str))));
    for (name, cell) in rows {
        let cell = |run: &Run| run.range.as_ref().map_or_else(|| cell(&run.outcome), |it| it.range(cell));
        table.add_row([name.to_owned()].into_iter().chain(runs.iter().map(cell)));
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}
