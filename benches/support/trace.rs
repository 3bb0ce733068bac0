//! A CSV trace of `start,duration`, in seconds from 0, as the daemon would have seen it.

use std::path::Path;

use anyhow::{Result, ensure};

/// As `burstscale_peak_concurrency` has at a scrape on a multiple of 5 s.
pub const PEAK_SPAN: usize = 70;

/// What the daemon would have sampled.
#[derive(Clone, Copy, Default)]
pub struct Second {
    pub concurrency: f64,
    pub requests: f64,
}

pub fn sampled(trace: &Path) -> Result<Vec<Second>> {
    let mut seconds = Vec::new();
    for row in csv::Reader::from_path(trace)?.deserialize() {
        let (start, duration): (f64, f64) = row?;
        let end = start + duration;
        ensure!(start >= 0.0 && (start..1e7).contains(&end), "expected seconds from 0, up to 1e7");
        seconds.resize(seconds.len().max(end as usize + 1), Second::default());
        seconds[start as usize].requests += 1.0;
        for (at, second) in seconds.iter_mut().enumerate().take(end as usize + 1).skip(start as usize) {
            second.concurrency += end.min(at as f64 + 1.0) - start.max(at as f64);
        }
    }
    Ok(seconds)
}
