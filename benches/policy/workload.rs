//! A workload is a CSV file of `time,requests`: seconds, and a count for the step that begins then.
//! Only the counts are real. The arrivals within a step and the durations are drawn from a seed.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::simulator::Request;
use crate::traces::{exponential, log_normal};

/// These two bound the time that a run takes. Later steps are left out, and a busier workload is thinned at random.
const MAX_SECONDS: f64 = 5.0 * 86_400.0;
const MAX_REQUESTS: f64 = 400_000.0;
/// The mean duration is such that a busy minute has this many requests open, so that it takes several pods.
const BUSY_CONCURRENCY: f64 = 80.0;
/// The rank of that minute, among those with requests.
const BUSY_PERCENTILE: usize = 99;
const MIN_MEAN_SECONDS: f64 = 0.2;
const MAX_MEAN_SECONDS: f64 = 30.0;
/// The standard deviation of a duration's logarithm.
const DURATION_SPREAD: f64 = 0.5;

pub struct Workload {
    pub name: String,
    /// In seconds.
    step: f64,
    /// A missing count is not zero load, so its step is left out, and the later ones move up.
    counts: Vec<u64>,
}

impl Workload {
    /// `None` if the file has other columns, as a trace has.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(path)?;
        let header = reader.byte_headers()?;
        ensure!(!header.as_slice().starts_with(b"\xfd7zXZ"), "it is compressed; run xz --decompress first");
        if !header.iter().map(<[u8]>::to_ascii_lowercase).eq(["time", "requests"].map(str::as_bytes)) {
            return Ok(None);
        }
        let (mut times, mut counts) = (Vec::new(), Vec::new());
        for row in reader.deserialize::<(Option<f64>, Option<u64>)>() {
            let (time, count) = row.context("expected seconds, and a whole count or none")?;
            ensure!(time.is_some() || count.is_none(), "a count has no time");
            times.extend(time);
            counts.extend(count);
        }
        let gaps = || times.windows(2).map(|pair| pair[1] - pair[0]);
        let step = gaps().reduce(f64::min).context("it takes two rows to tell the step")?;
        ensure!(
            step > 0.0 && gaps().all(|gap| (gap / step - (gap / step).round()).abs() < 1e-3),
            "the times must rise in equal steps"
        );
        counts.truncate((MAX_SECONDS / step) as usize);
        ensure!(counts.iter().any(|&count| count > 0), "it has no request in its first five days");
        let name = path.file_stem().unwrap_or_default().display().to_string();
        Ok(Some(Self { name, step, counts }))
    }

    /// In order of start, from 0.
    pub fn requests(&self, seed: u64) -> Vec<Request> {
        let rng = &mut Rng::with_seed(seed);
        let starts = self.starts(rng);
        let mean = mean_duration(&starts);
        starts.iter().map(|start| (start - starts[0], log_normal(rng, mean, DURATION_SPREAD))).collect()
    }

    fn starts(&self, rng: &mut Rng) -> Vec<f64> {
        let kept_share = (MAX_REQUESTS / self.counts.iter().map(|&count| count as f64).sum::<f64>()).min(1.0);
        // There may be billions, so this draws how many requests are passed over before the next that is kept.
        let passed_over = |rng: &mut Rng| (exponential(rng) / -(-kept_share).ln_1p()) as u64;
        let (mut starts, mut next) = (Vec::new(), passed_over(rng));
        for (index, &count) in self.counts.iter().enumerate() {
            while next < count {
                starts.push((index as f64 + rng.f64()) * self.step);
                next = next.saturating_add(1).saturating_add(passed_over(rng));
            }
            next -= count;
        }
        starts.sort_by(f64::total_cmp);
        starts
    }
}

fn mean_duration(starts: &[f64]) -> f64 {
    let by_minute = starts.chunk_by(|one, other| (one / 60.0) as u64 == (other / 60.0) as u64);
    let mut counts = Vec::from_iter(by_minute.map(<[f64]>::len));
    counts.sort_unstable();
    let busy_rate = counts[(counts.len() * BUSY_PERCENTILE).div_ceil(100) - 1] as f64 / 60.0;
    (BUSY_CONCURRENCY / busy_rate).clamp(MIN_MEAN_SECONDS, MAX_MEAN_SECONDS)
}
