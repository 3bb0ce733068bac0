//! What the daemon costs against a fleet of mock pods, beside a bare-socket scraper.
//! docs/development/performance.md gives the method.

mod baseline;
mod cluster;
#[path = "../support/cores.rs"]
mod cores;
mod daemon;
mod measure;
mod mock;
mod objects;
mod pages;
mod report;
#[path = "../support/mod.rs"]
mod support;
mod text;
mod ways;
mod zero;

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Parser, Subcommand, ValueEnum, value_parser};
use tokio::runtime::{Builder, Runtime};

/// Measures the daemon's CPU and memory against a mock fleet on loopback
#[derive(Parser)]
struct Options {
    /// What to measure, one after another
    #[arg(long, value_delimiter = ',', default_value = "fleet")]
    measure: Vec<Measure>,
    /// Fleet sizes, measured one after another
    #[arg(long, value_delimiter = ',', default_value = "1000")]
    revisions: Vec<NonZeroUsize>,
    /// Pods in each revision
    #[arg(long, default_value = "3", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pods: usize,
    /// Also find the first fleet through a real API server, for fleet and zero. Needs etcd and kube-apiserver on PATH
    #[arg(long)]
    kubernetes: bool,
    /// Also split a fleet that passes the open-file limit into shards
    #[arg(long)]
    shards: bool,
    /// Let the daemon use the mock fleet's core too, for fleet and page
    #[arg(long)]
    all_cores: bool,
    /// The size of a model server's page, for page
    #[arg(long, default_value_t = 100_000)]
    page_bytes: usize,
    /// Length of the measured interval
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(4..=86_400))]
    seconds: u64,
    /// Run the baseline before and after the daemon, when the machine cannot carry both at once
    #[arg(long)]
    in_turn: bool,
    /// The program to measure, to compare two builds
    #[arg(long, default_value = env!("CARGO_BIN_EXE_burstscale"), hide_default_value = true)]
    daemon: PathBuf,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    /// Queue-proxies, at each size
    Fleet,
    /// Scrapes by host name and over TLS, and queries, against scrapes by address, at each size
    Ways,
    /// Nine revisions at zero for each of the first fleet
    Zero,
    /// Model servers' pages, with three wanted metrics
    Page,
    /// Two worker threads against one, with more to do than either can
    Workers,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Mock,
    #[command(hide = true)]
    Baseline,
}

fn main() -> Result<()> {
    if !support::is_cargo_bench() {
        return Ok(());
    }
    // reqwest wants a TLS provider even for plain HTTP. This fails only if there is one already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, as the daemon does")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let options = Options::parse();
    match options.role {
        Some(Role::Mock) => mock::serve(),
        Some(Role::Baseline) => baseline::scrape(),
        None => compare(&options),
    }
}

fn compare(options: &Options) -> Result<()> {
    let first = options.revisions[0].get();
    for measure in &options.measure {
        let columns = match measure {
            Measure::Fleet => {
                fleets(options)?;
                continue;
            }
            Measure::Ways => {
                for revisions in &options.revisions {
                    println!("{}\n", report::lay_out(ways::compare(options, revisions.get())?));
                }
                continue;
            }
            Measure::Zero => {
                let mut columns = zero::listed(options, first)?;
                columns.extend(options.kubernetes.then(|| zero::in_kubernetes(options, first)).transpose()?);
                columns
            }
            Measure::Page => vec![pages::cost(options, options.page_bytes)?],
            Measure::Workers => pages::workers(options)?,
        };
        println!("{}\n", report::lay_out(columns));
    }
    Ok(())
}

fn fleets(options: &Options) -> Result<()> {
    let mut runs = Vec::new();
    for revisions in &options.revisions {
        ensure!(
            revisions.get().saturating_mul(options.pods) <= mock::MAX_PODS,
            "a fleet has at most {} pods",
            mock::MAX_PODS
        );
        eprintln!("measuring {revisions} revisions of {} pods", options.pods);
        runs.push(measure::run(options, revisions.get(), 1)?);
        let shards = (revisions.get() * options.pods).div_ceil(support::process::socket_budget()?);
        if options.shards && shards > 1 {
            eprintln!("measuring them in {shards} shards, since they pass the open-file limit");
            runs.push(measure::run(options, revisions.get(), shards)?);
        }
    }
    println!("{}\n", report::table(&runs));
    let is_right = |run: &measure::Figures| {
        let mut daemons = run.discovered.iter().map(|it| &it.daemon).chain([&run.daemon]);
        daemons.all(|daemon| daemon.right_loads == run.revisions)
    };
    ensure!(
        runs.iter().all(|(run, _)| is_right(run)),
        "the daemon's load is wrong or missing for some revisions"
    );
    Ok(())
}

fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Ends a worker whose task fails, since figures from part of a fleet would mislead.
async fn or_exit(task: impl Future<Output = Result<()>>) {
    if let Err(error) = task.await {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}
