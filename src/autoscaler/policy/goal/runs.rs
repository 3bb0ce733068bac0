//! Finds a run of surprises that is too regular to be chance.

use super::surprises::Surprise;

/// A run is taken up if unrelated surprises would make one as regular less often than this.
const MAX_CHANCE: f64 = 0.025;
/// The most beats that a run, or a timer, looks back on.
pub const MAX_BEATS: usize = 16;
/// Surprises are alike if their peaks are within this factor, and their requests within its square.
const ALIKE: f32 = 3.0;
/// The periods of the clock, in seconds. Two surprises that far apart are already a run.
const CLOCK: [i64; 3] = [3600, 86_400, 604_800];

pub struct Run {
    /// When each surprise began, newest first. There are two or more, at different times.
    pub times: Vec<i64>,
    pub chance: f64,
    /// How many alike surprises come in a period, including the run's own.
    pub crowd: f64,
}

impl Run {
    /// The run with the shortest period that ends in `last`, among surprises that no timer accounts for.
    pub fn ending_in(last: &Surprise, past: &[Surprise]) -> Option<Self> {
        let is_alike = |other: &&Surprise| {
            (other.timer == 0 && other.began < last.began)
                && (last.peak / ALIKE..last.peak * ALIKE).contains(&other.peak)
                && (other.requests + 2.0) * ALIKE * ALIKE > last.requests
        };
        let alike = Vec::from_iter(past.iter().rev().filter(is_alike).map(|other| other.began));
        alike.iter().enumerate().find_map(|(passed_over, &before)| {
            let times = extend_back(vec![last.began, before], &alike);
            let runs = (2..=times.len()).map(|length| (length, judge(&times[..length], &alike, passed_over)));
            let (length, (chance, crowd)) = runs.min_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
            (chance < MAX_CHANCE).then(|| Self { times: times[..length].to_vec(), chance, crowd })
        })
    }

    /// In seconds.
    pub fn period(&self) -> f64 {
        period(&self.times)
    }
}

fn period(times: &[i64]) -> f64 {
    (times[0] - times[times.len() - 1]) as f64 / (times.len() - 1) as f64
}

fn extend_back(mut times: Vec<i64>, alike: &[i64]) -> Vec<i64> {
    while times.len() <= MAX_BEATS {
        let (period, oldest) = (period(&times) as i64, times[times.len() - 1]);
        let miss = |time: &&i64| (oldest - period - **time).abs();
        match alike.iter().min_by_key(miss).filter(|time| miss(time) * 4 < period) {
            Some(&earlier) => times.push(earlier),
            None => break,
        }
    }
    times
}

/// Returns how likely unrelated surprises, as frequent as `alike`, are to fall this close to their places, and the
/// run's crowd.
fn judge(times: &[i64], alike: &[i64], passed_over: usize) -> (f64, f64) {
    let (links, period) = (times.len() - 1, period(times));
    let offsets =
        times.iter().enumerate().map(|(beat, time)| (time - times[0]) as f64 + period * beat as f64);
    let (earliest, latest) = offsets.fold((0.0_f64, 0.0_f64), |(low, high), it| (low.min(it), high.max(it)));
    let crowd = alike.iter().filter(|&&time| time >= times[links]).count() as f64 / links as f64;
    // A surprise is noticed a second or two after it began.
    let within = |seconds: f64| (crowd / period * (2.0 * seconds + 4.0)).min(1.0);
    let off_the_clock = CLOCK.map(|it| (period - it as f64).abs()).into_iter().fold(f64::MAX, f64::min);
    // Each period that was tried is one more way to find a run where there is none.
    let tries = ((passed_over + 1) as f64).powi(2);
    let of_the_period = if off_the_clock * 30.0 < period {
        tries.min(CLOCK.len() as f64) * within(off_the_clock)
    } else {
        tries
    };
    (of_the_period * within(latest - earliest).powi(links as i32 - 1), crowd)
}
