//! `burstscale advise`

mod flags;
mod text;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use tracing::info;

pub use flags::Args;

use super::Exit;
use super::output::{self, Format};
use crate::analysis::advise::fleet::Fleet;
use crate::analysis::advise::report;
use crate::autoscaler::settings::PROMETHEUS_URL;

/// Without a terminal, progress is logged this many times.
const PROGRESS_LINES: usize = 10;

pub fn run(args: &Args) -> Result<(), Exit> {
    // The URL is not left to clap, whose error would show a password in it.
    let url = (PROMETHEUS_URL.parse)(args.prometheus.trim_end_matches("/api/v1/query_range"));
    let url = url
        .with_context(|| format!("--prometheus: expected {}", PROMETHEUS_URL.allowed))
        .map_err(Exit::BadInput)?;
    let access = args.access().map_err(Exit::BadInput)?;
    let (given, listed_access) = args.given(&url).map_err(Exit::BadInput)?;
    let options = args.options(given.defaults.clone()).map_err(Exit::BadInput)?;
    let access = access.or(listed_access);
    access.check(&url, "--").map_err(Exit::BadInput)?;
    args.report.as_deref().map(check_writable).transpose().map_err(Exit::BadInput)?;
    let selection = args.selection();
    let period = selection.period;

    let style = ProgressStyle::with_template("advising {wide_bar} {pos}/{len} services, {eta} left")?;
    let fleet = Fleet { url: &url, selection: &selection, given: &given, options: &options };
    let all = fleet.advise(access, |total| progress(style, total)).map_err(|error| {
        let exit = if error.is_bad_input() { Exit::BadInput } else { Exit::Failure };
        exit(anyhow::Error::from(error).context(url.clone()))
    })?;

    if let Some(path) = &args.report {
        fs::write(path, report::html(&all, period).to_string())
            .with_context(|| path.display().to_string())?;
        info!("wrote {}", path.display());
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        Format::Json => all.iter().try_for_each(|it| output::json_line(&mut out, it))?,
        Format::Text => text::write(&mut out, &all, period)?,
    }
    Ok(out.flush()?)
}

/// Returns what to call after each of `total` services. Dropping that clears the bar.
fn progress(style: ProgressStyle, total: usize) -> impl Fn() + Sync {
    let (bar, done) = (ProgressBar::new(total as u64).with_style(style), AtomicUsize::new(0));
    bar.tick();
    move || {
        bar.inc(1);
        let done = done.fetch_add(1, Relaxed) + 1;
        if bar.is_hidden() && done.is_multiple_of(total.div_ceil(PROGRESS_LINES)) {
            info!("{done} of {total} services");
        }
    }
}

/// Checks the report's path before the minutes of work, and without emptying an earlier report.
fn check_writable(path: &Path) -> Result<()> {
    let is_new = path.symlink_metadata().is_err();
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .with_context(|| format!("--report {}", path.display()))?;
    if is_new {
        fs::remove_file(path)?;
    }
    Ok(())
}
