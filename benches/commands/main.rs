//! What the commands that read files cost, small and large. docs/development/performance.md gives the method.

#[path = "../recording/fleet.rs"]
#[allow(dead_code, reason = "each benchmark uses a part of it")]
mod fleet;
mod manifests;
mod replay;
mod simulate;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "each benchmark uses a part of it")]
mod support;
mod timing;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

/// Times the commands against a baseline that only reads the same input
#[derive(Parser)]
struct Options {
    #[arg(long, value_delimiter = ',', default_value = "manifests,config,replay,simulate")]
    measure: Vec<Measure>,
    /// The sizes of the manifests, and in revisions, of the config
    #[arg(long, value_delimiter = ',', default_value = "50,500,5000,20000")]
    objects: Vec<usize>,
    /// The sizes of the recorded fleet
    #[arg(long, value_delimiter = ',', default_value = "1,100,1000")]
    revisions: Vec<usize>,
    /// The most samples in a recording. A day of more is worked out from this many
    #[arg(long, default_value_t = 1_000_000)]
    samples: usize,
    /// Compare with `kubectl label --local` too, which reads, changes and prints each object
    #[arg(long)]
    kubectl: bool,
    /// The program to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_burstscale"), hide_default_value = true)]
    program: PathBuf,
    /// Write the inputs to this directory, and leave the last ones there
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    Manifests,
    Config,
    Replay,
    Simulate,
}

fn main() -> Result<()> {
    if !support::is_cargo_bench() {
        return Ok(());
    }
    let (options, scratch) = (Options::parse(), tempfile::tempdir()?);
    let directory = options.keep.as_deref().unwrap_or(scratch.path());
    std::fs::create_dir_all(directory)?;
    let runner = timing::Runner { program: options.program.canonicalize()?, directory: directory.to_owned() };
    for measure in &options.measure {
        match measure {
            Measure::Manifests => manifests::measure(&runner, &options.objects, options.kubectl)?,
            Measure::Config => manifests::measure_config(&runner, &options.objects)?,
            Measure::Replay => replay::measure(&runner, &options.revisions, options.samples)?,
            Measure::Simulate => simulate::measure(&runner)?,
        }
        println!();
    }
    Ok(())
}
