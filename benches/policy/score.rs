//! On how many workloads each policy meets the goal, and at what multiple of the cost of foresight.

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use crate::foresight;
use crate::simulator::{GOAL, Outcome, Request, Simulator};
use crate::workload::Workload;

const STARTUP_SECONDS: [usize; 2] = [10, 120];
/// The default of `burstscale/max-delayed`.
const MAX_PERCENT_DELAYED: f64 = 1.0;
/// The grid of `kpa` settings has each of these percentages with each way to hold on to pods.
const UTILIZATIONS: [u32; 5] = [85, 70, 50, 30, 15];
const HOLDS: [&str; 4] =
    ["scale-down-delay=0s", "scale-down-delay=5m", "scale-down-delay=1h", "scale-down-delay=1h,min-scale=1"];

#[derive(Clone, Copy)]
struct Score {
    percent_delayed: f64,
    /// A multiple of what foresight costs.
    cost: f64,
}

impl Score {
    fn meets_goal(self) -> bool {
        self.percent_delayed <= MAX_PERCENT_DELAYED
    }
}

/// One workload at one start-up time.
struct Row<'a> {
    workload: &'a str,
    startup: usize,
    /// Of the defaults, of `goal`, and of the grid's best if the grid was run.
    scores: Vec<Score>,
    best_settings: Option<&'a str>,
}

/// The seconds from which a policy learns, and which do not count: the first half.
pub fn warm_up(requests: &[Request]) -> usize {
    requests.last().map_or(0, |(start, _)| (start / 2.0) as usize)
}

pub fn print(simulator: &Simulator, workloads: &[Workload], seed: u64, runs_grid: bool) -> Result<()> {
    let settings = |percent| HOLDS.map(|hold| format!("target-utilization-percentage={percent},{hold}"));
    let grid = if runs_grid { UTILIZATIONS.map(settings).concat() } else { Vec::new() };
    let rows = workloads.par_iter().enumerate().with_max_len(1).map(|(index, workload)| {
        rows(simulator, index, workload, seed, &grid).with_context(|| workload.name.clone())
    });
    let rows = Vec::from_iter(rows.collect::<Result<Vec<_>>>()?.into_iter().flatten());

    let best = format!("the best of {} `kpa` settings, in hindsight", grid.len());
    let columns = &["Knative's defaults", "`goal`", &best, "those settings"];
    print_header(&[&["workload", "start-up"], &columns[..if runs_grid { 4 } else { 2 }]].concat());
    for Row { workload, startup, scores, best_settings } in &rows {
        let scores = scores.iter().map(|it| format!("{:.2}% at {:.2}", it.percent_delayed, it.cost));
        let cells = Vec::from_iter(scores.chain(best_settings.map(|it| format!("`{it}`"))));
        println!("| {workload} | {startup} s | {} |", cells.join(" | "));
    }
    let policies = 2 + usize::from(runs_grid);
    print_header(&[&["start-up"], &columns[..policies]].concat());
    for startup in STARTUP_SECONDS {
        let rows = || rows.iter().filter(|row| row.startup == startup);
        let cells =
            (0..policies).map(|policy| summary(&Vec::from_iter(rows().map(|row| row.scores[policy]))));
        println!("| {startup} s | {} |", Vec::from_iter(cells).join(" | "));
    }
    Ok(())
}

fn rows<'a>(
    simulator: &Simulator,
    index: usize,
    workload: &'a Workload,
    seed: u64,
    grid: &'a [String],
) -> Result<Vec<Row<'a>>> {
    let requests = workload.requests(seed);
    let (trace, warm_up) = (simulator.store(&format!("workload-{index}"), &requests)?, warm_up(&requests));
    let row = |startup| {
        let mut flags =
            vec![format!("--startup={startup}s"), format!("--warm-up={warm_up}s"), GOAL.to_owned()];
        flags.extend(grid.iter().map(|settings| format!("--set={settings}")));
        let floor = foresight::pod_seconds(&requests, startup, warm_up);
        let score =
            |it: Outcome| Score { percent_delayed: it.percent_delayed(), cost: it.pod_seconds / floor };
        let scores = Vec::from_iter(simulator.simulate(&trace, &flags)?.into_iter().map(score));
        let [defaults, goal, ref of_grid @ ..] = scores[..] else { bail!("simulate printed too few runs") };
        // The cheapest that meets the goal, or else the closest to it.
        let miss = |score: &Score| score.percent_delayed.max(MAX_PERCENT_DELAYED);
        let best = of_grid.iter().zip(grid).min_by(|(one, _), (other, _)| {
            miss(one).total_cmp(&miss(other)).then(one.cost.total_cmp(&other.cost))
        });
        Ok(Row {
            workload: &workload.name,
            startup,
            scores: [defaults, goal].into_iter().chain(best.map(|(score, _)| *score)).collect(),
            best_settings: best.map(|(_, settings)| settings.as_str()),
        })
    };
    let rows = STARTUP_SECONDS.into_par_iter().map(row).collect::<Result<_>>()?;
    eprintln!("ran {}, with {} requests", workload.name, requests.len());
    Ok(rows)
}

fn print_header(titles: &[&str]) {
    println!("\n| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
}

/// The cost is the geometric mean, over the workloads that miss the goal too.
fn summary(scores: &[Score]) -> String {
    let met = scores.iter().filter(|score| score.meets_goal()).count();
    let cost = (scores.iter().map(|score| score.cost.ln()).sum::<f64>() / scores.len() as f64).exp();
    format!("meets {MAX_PERCENT_DELAYED}% on {met} of {}, at {cost:.2}", scores.len())
}
