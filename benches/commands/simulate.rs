//! What `burstscale simulate` costs beside only parsing its trace.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{support::usage::cpu_time, timing::Runner};

const ROUNDS: usize = 3;
/// Requests in one cycle of calm and burst.
const CYCLE: u32 = 10_000;
/// The name, the number of requests, and the idle seconds after each cycle.
const CASES: [(&str, u32, f64); 3] = [
    ("1 million", 1_000_000, 0.0),
    ("10 million", 10_000_000, 0.0),
    ("1 million, 3 idle days after each 10,000", 1_000_000, 3.0 * 86_400.0),
];

pub fn measure(runner: &Runner) -> Result<()> {
    let (trace, config) = (runner.path("trace.csv"), runner.path("app.yaml"));
    fs::write(&config, "revisions: [{name: app, endpoints: [127.0.0.1:9090], container-concurrency: 8}]")?;
    println!("| requests | simulated time | `simulate` | parsing alone | ratio |\n|---|---|---|---|---|");
    for (name, requests, idle_seconds) in CASES {
        let hours = write_trace(&trace, requests, idle_seconds)? / 3600.0;
        let (mut whole, mut parsing) = (Duration::MAX, Duration::MAX);
        for _ in 0..ROUNDS {
            whole = whole.min(simulate(runner, requests)?);
            parsing = parsing.min(parse(&trace)?);
        }
        let ratio = whole.div_duration_f64(parsing);
        let [whole, parsing] = [whole, parsing].map(|time| time.as_secs_f64());
        println!("| {name} | {hours:.0} h | {whole:.2} s | {parsing:.2} s | {ratio:.1} |");
    }
    Ok(())
}

/// Half of each cycle comes at 20 a second, and half at 200. Gives the last start, in seconds.
fn write_trace(path: &Path, requests: u32, idle_seconds: f64) -> Result<f64> {
    let (mut file, mut rng) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(1));
    let mut start = 0.0;
    writeln!(file, "start,duration")?;
    for number in 0..requests {
        let rate = if number % CYCLE < CYCLE / 2 { 20.0 } else { 200.0 };
        start += -(1.0 - rng.f64()).ln() / rate;
        start += if number > 0 && number % CYCLE == 0 { idle_seconds } else { 0.0 };
        writeln!(file, "{start:.3},{:.3}", 0.1 + 1.8 * rng.f64())?;
    }
    file.flush()?;
    Ok(start)
}

/// The CPU time of the whole command.
fn simulate(runner: &Runner, requests: u32) -> Result<Duration> {
    let time = runner.time("simulate --output json --config app.yaml trace.csv")?;
    let outcome: serde_json::Value = serde_json::from_str(&runner.output()?)?;
    ensure!(outcome["requests"] == requests, "not every request was simulated: {outcome}");
    Ok(time)
}

/// The CPU time to read both columns as numbers.
fn parse(trace: &Path) -> Result<Duration> {
    let before = cpu_time(process::id())?;
    let (mut reader, mut row) = (csv::Reader::from_path(trace)?, csv::StringRecord::new());
    let mut requests: Vec<(f64, f64)> = Vec::new();
    while reader.read_record(&mut row)? {
        requests.push((row[0].parse()?, row[1].parse()?));
    }
    std::hint::black_box(requests);
    Ok(cpu_time(process::id())? - before)
}
