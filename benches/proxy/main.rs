//! What our three proxies cost beside nginx and HAProxy, and what holding adds to a cold start.
//! docs/development/performance.md gives the method.

mod cold;
#[path = "../support/cores.rs"]
#[allow(dead_code, reason = "each benchmark uses a part of it")]
mod cores;
mod crowd;
mod events;
mod http;
mod load;
mod queue;
mod report;
mod servers;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "each benchmark uses a part of it")]
mod support;
mod work;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, value_parser};

/// Measures the sidecar, the activator and a local ingress beside nginx and HAProxy on loopback. Needs those, wrk and h2load
#[derive(Parser)]
struct Options {
    /// The kinds of load
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "http1,tls,h2c,events,downloads,uploads,connections"
    )]
    work: Vec<work::Work>,
    /// Rounds of load; in each, every proxy has one turn
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// Length of one turn
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// Cold starts by each way
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(0..=1000))]
    starts: u32,
    /// Bursts that make a queue, at each proxy and under each policy. If any, nothing else is measured
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(0..=1000))]
    queues: u32,
    /// Measure only what a request costs when its pod is full: if it waits, is refused, overflows or is given up
    #[arg(long)]
    crowd: bool,
    /// Under load, the sidecar and the activator each write an access log to a temporary file
    #[arg(long)]
    access_log: bool,
    /// The program to measure, to compare two builds
    #[arg(long, default_value = env!("CARGO_BIN_EXE_burstscale"), hide_default_value = true)]
    program: PathBuf,
    /// A baseline
    #[arg(long, default_value = "/usr/sbin/haproxy")]
    haproxy: PathBuf,
    /// A baseline, which is also the upstream
    #[arg(long, default_value = "/usr/sbin/nginx")]
    nginx: PathBuf,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    if !support::is_cargo_bench() {
        return Ok(());
    }
    let options = Options::parse();
    if options.queues > 0 {
        println!("{}", report::queue(queue::measure(&options)?));
        return Ok(());
    }
    if options.crowd {
        println!("{}", report::crowd(&crowd::measure(&options)?));
        return Ok(());
    }
    // First, since the load leaves the benchmark on one core.
    if options.starts > 0 {
        eprintln!("measuring {} cold starts", options.starts);
        println!("{}\n", report::cold(&cold::measure(&options)?));
    }
    for &work in &options.work {
        eprintln!("measuring {} rounds of {}", options.rounds, work.name());
        println!("{}\n", report::load(work, &load::measure(&options, work)?));
    }
    Ok(())
}
