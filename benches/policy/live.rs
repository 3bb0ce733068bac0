//! One seeded bursty load against real processes under each policy at once, beside what `simulate` makes of it.
//! docs/concepts/goal-policy.md gives the method.

#[path = "live/run.rs"]
mod run;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "each benchmark uses a part of it")]
mod support;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, value_parser};
use futures_util::future::try_join_all;

use run::{Request, Revision};

const POLICIES: [&str; 2] = ["kpa", "goal"];
const BURST_SECONDS: f64 = 10.0;
/// The rates are in requests a second. A request lasts a second on average.
const CALM_RATE: f64 = 2.0;
const BURST_RATE: f64 = 40.0;

/// Sends repeating bursts to local processes under both policies, and simulates the same requests
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(2..=1000))]
    bursts: u32,
    /// Seconds from one burst to the next
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u32).range(20..=3600))]
    period: u32,
    /// Seconds that a pod takes to start
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(0..=120))]
    startup: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The program to measure, to compare two builds
    #[arg(long, default_value = env!("CARGO_BIN_EXE_burstscale"), hide_default_value = true)]
    program: PathBuf,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// Poisson arrivals from time 0 on, with a burst in the middle of each period.
fn load(options: &Options) -> Vec<Request> {
    let (mut rng, period) = (fastrand::Rng::with_seed(options.seed), f64::from(options.period));
    let (mut requests, mut now) = (Vec::new(), 0.0);
    while now < period * f64::from(options.bursts) {
        let is_burst = (0.0..BURST_SECONDS).contains(&(now % period - period / 2.0));
        // Arrivals at the burst's rate, thinned out between bursts.
        if requests.is_empty() || is_burst || rng.f64() < CALM_RATE / BURST_RATE {
            let work = Duration::from_millis(rng.u64(500..=1500));
            requests.push(Request { start: Duration::from_secs_f64(now), work });
        }
        now -= (1.0 - rng.f64()).ln() / BURST_RATE;
    }
    requests
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if !support::is_cargo_bench() {
        return Ok(());
    }
    let options = Options::parse();
    let (requests, startup) = (load(&options), Duration::from_secs(options.startup.into()));
    eprintln!(
        "sending {} requests to each policy over {} s",
        requests.len(),
        options.period * options.bursts
    );
    let revisions = try_join_all(POLICIES.map(|it| Revision::start(&options.program, it, startup))).await?;
    let records = try_join_all(revisions.iter().map(|it| it.send(&requests))).await?;

    println!("| bursts | policy | delayed, live | simulated | pod-seconds, live | simulated |");
    println!("|---|---|---|---|---|---|");
    for skipped in [0, options.bursts / 2] {
        let from = Duration::from_secs((skipped * options.period).into());
        for ((policy, revision), record) in POLICIES.iter().zip(&revisions).zip(&records) {
            let (live, simulated) = (record.figures(from), revision.simulate(&requests, from)?);
            println!(
                "| {} to {} | `{policy}` | {:.1}% | {:.1}% | {:.0} | {:.0} |",
                skipped + 1,
                options.bursts,
                live.delayed * 100.0,
                simulated.delayed * 100.0,
                live.pod_seconds,
                simulated.pod_seconds,
            );
        }
    }
    for (policy, record) in POLICIES.iter().zip(&records) {
        println!(
            "\n`{policy}`: {} pods were stopped, {} requests failed, and the latest was sent {:.2?} late.",
            record.stopped_pods(),
            record.failed(),
            record.lateness()
        );
    }
    Ok(())
}
