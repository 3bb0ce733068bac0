//! A histogram and a count by status, to which a request adds with no lock and no lookup of labels.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::prometheus::encoder::{Labels, TextEncoder};

/// The buckets' upper bounds, in milliseconds. The first holds every request that did not wait. From 1 s on, each is
/// at most two thirds above the one before, which is as far as a quantile can be off.
const BOUNDS: [u32; 24] = [
    1, 5, 10, 25, 50, 100, 250, 500, 1_000, 1_500, 2_500, 3_500, 5_000, 7_500, 10_000, 15_000, 20_000,
    30_000, 45_000, 60_000, 90_000, 120_000, 180_000, 300_000,
];

#[derive(Debug, Default)]
pub struct Histogram {
    /// The last is for times beyond every bound.
    buckets: [AtomicU64; BOUNDS.len() + 1],
    microseconds: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, time: Duration) {
        let microseconds = time.as_micros() as u64;
        let bucket = BOUNDS.iter().take_while(|&&bound| u64::from(bound) * 1000 < microseconds).count();
        self.buckets[bucket].fetch_add(1, Relaxed);
        if microseconds > 0 {
            self.microseconds.fetch_add(microseconds, Relaxed);
        }
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub fn write_all<'a>(
        encoder: &mut TextEncoder,
        name: &str,
        help: &str,
        histograms: impl Iterator<Item = (&'a Labels, &'a Self)>,
    ) {
        encoder.family_of_type(name, help, "histogram");
        let [bucket, sum, count] = ["bucket", "sum", "count"].map(|part| format!("{name}_{part}"));
        let bounds = BOUNDS.map(|bound| (f64::from(bound) / 1e3).to_string());
        for (labels, histogram) in histograms {
            let mut total = 0.0;
            for (bound, within) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(&histogram.buckets) {
                total += within.load(Relaxed) as f64;
                encoder.sample_with(&bucket, labels, &[("le", bound)], total);
            }
            encoder.sample(&sum, labels, histogram.microseconds.load(Relaxed) as f64 / 1e6);
            encoder.sample(&count, labels, total);
        }
    }
}

/// Each hundred of the statuses gets its counters with the first response in it.
#[derive(Debug, Default)]
pub struct StatusCounts([OnceLock<Box<[AtomicU64; 100]>>; 10]);

impl StatusCounts {
    pub const fn new() -> Self {
        Self([const { OnceLock::new() }; 10])
    }

    pub fn add(&self, status: u16) {
        if let Some(hundred) = self.0.get(usize::from(status / 100)) {
            let counts = hundred.get_or_init(|| Box::new([const { AtomicU64::new(0) }; 100]));
            counts[usize::from(status % 100)].fetch_add(1, Relaxed);
        }
    }

    fn seen(&self) -> impl Iterator<Item = (usize, u64)> {
        let hundreds =
            self.0.iter().enumerate().filter_map(|(hundred, counts)| Some((hundred, counts.get()?)));
        hundreds
            .flat_map(|(hundred, counts)| {
                (hundred * 100..).zip(counts.iter().map(|count| count.load(Relaxed)))
            })
            .filter(|&(_, count)| count > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.seen().next().is_none()
    }

    /// Writes the statuses that were seen, and the `expected` ones even as 0.
    pub fn write(&self, encoder: &mut TextEncoder, name: &str, labels: &Labels, expected: &[usize]) {
        let mut counts = Vec::from_iter(self.seen().chain(expected.iter().map(|&status| (status, 0))));
        counts.sort_by_key(|&(status, _)| status);
        counts.dedup_by_key(|&mut (status, _)| status);
        for (status, count) in counts {
            encoder.sample_with(name, labels, &[("code", itoa::Buffer::new().format(status))], count as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_in_the_first_bucket_that_reaches_it() {
        let (histogram, mut encoder) = (Histogram::default(), TextEncoder::default());
        [0, 15_000, 18_000, 400_000]
            .map(Duration::from_millis)
            .into_iter()
            .for_each(|time| histogram.observe(time));
        Histogram::write_all(&mut encoder, "t", "", [(&Labels::default(), &histogram)].into_iter());
        for (bound, count) in [("0.001", 1), ("10", 1), ("15", 2), ("20", 3), ("300", 3), ("+Inf", 4)] {
            assert!(encoder.0.contains(&format!("t_bucket{{le=\"{bound}\"}} {count}\n")), "{}", encoder.0);
        }
        assert!(encoder.0.ends_with("t_sum 433\nt_count 4\n"));
    }
}
