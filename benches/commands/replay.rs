//! `replay` of a day, whole and in part, against only unpacking it.

use std::{fs, io::Write, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;

use burstscale::internals::pack;

use crate::{
    fleet::{Revision, Trace, Traffic},
    timing::{Runner, against},
};

const DAY: usize = 86_400;
const START: usize = 1_790_000_000;

pub fn measure(runner: &Runner, sizes: &[usize], max_samples: usize) -> Result<()> {
    println!(
        "| a day of revisions | recorded | `unpack` | `replay` | `-o json` | `--summary` | `--revision` | the first 24th | the last 24th |\n\
         |---|---|---|---|---|---|---|---|---|"
    );
    for &revisions in sizes {
        let seconds = DAY.min(max_samples / revisions);
        let (text, first) = record(revisions, seconds)?;
        let mut packed = Vec::new();
        pack::pack(&text[..], &mut packed)?;
        fs::write(runner.path("plain"), text)?;
        fs::write(runner.path("packed"), packed)?;
        let for_a_day = |time: Duration| time.mul_f64(DAY as f64 / seconds as f64);
        let unpacking = for_a_day(runner.time("unpack packed")?);
        for file in ["packed", "plain"] {
            let mut cells = Vec::new();
            for (flags, summaries) in [
                (String::new(), revisions),
                (" -o json".to_owned(), 0),
                (" --summary".to_owned(), revisions),
                (format!(" --revision {first}"), 1),
                (format!(" --to {}", START + seconds / 24), revisions),
                (format!(" --from {}", START + seconds - seconds / 24), revisions),
            ] {
                cells.push(against(for_a_day(runner.time(&format!("replay {file}{flags}"))?), unpacking));
                ensure!(
                    runner.output()?.matches("Summary of").count() >= summaries,
                    "replay{flags} left revisions out"
                );
            }
            println!("| {revisions} | {seconds} s, {file} | {unpacking:.1?} | {} |", cells.join(" | "));
        }
    }
    Ok(())
}

/// Gives the lines of a busy fleet, and the name of one of its revisions.
fn record(revisions: usize, seconds: usize) -> Result<(Vec<u8>, String)> {
    let rng = &mut Rng::with_seed(1);
    // Ten minutes of which one is a burst.
    let level = |second| (if second < 60 { 60.0 } else { 15.0 }) * (0.5 + rng.f64());
    let trace = Trace::from_iter((0..600).map(level).map(|level: f64| (level, (level * 4.0).round())));
    let revision = |_| Revision::new(Traffic::Trace(trace.clone(), rng.usize(..trace.len())), rng);
    let (mut fleet, mut text) = (Vec::from_iter((0..revisions).map(revision)), Vec::new());
    fleet.iter_mut().for_each(|revision| revision.is_behind_our_proxies = true);
    writeln!(
        text,
        r#"{{"event":"start","version":1,"run":"0123456789abcdef","rounded":false,"t":{START}}}"#
    )?;
    for t in START..START + seconds {
        for revision in &mut fleet {
            revision.second(t as i64, t == START, rng, &mut text)?;
        }
    }
    Ok((text, format!("{}/{}", fleet[0].namespace, fleet[0].name)))
}
