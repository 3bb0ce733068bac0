//! Seeded four-hour traces. The seed also draws each one's rates, periods and durations.

use std::f64::consts::TAU;

use fastrand::Rng;

use crate::simulator::Request;

const SECONDS: f64 = 4.0 * 3600.0;
/// The most requests a second, which bounds the time that a search over a trace takes.
const HIGHEST_RATE: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Waves,
    Steps,
    /// A short burst every few minutes; for odd seeds, a few seconds early or late.
    RepeatingBursts,
    /// Minutes of idleness between them.
    Visits,
    RandomBursts,
}

pub const SHAPES: [Shape; 5] =
    [Shape::Waves, Shape::Steps, Shape::RepeatingBursts, Shape::Visits, Shape::RandomBursts];

/// Draws a number evenly on a logarithmic scale.
fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

pub fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

/// `spread` is the standard deviation of the logarithm.
pub fn log_normal(rng: &mut Rng, mean: f64, spread: f64) -> f64 {
    let normal = (2.0 * exponential(rng)).sqrt() * (TAU * rng.f64()).cos();
    mean * (spread * (normal - spread / 2.0)).exp()
}

/// Arrivals are Poisson, and durations log-normal.
pub fn requests(shape: Shape, seed: u64) -> Vec<Request> {
    let rng = &mut Rng::with_seed(seed * 8 + shape as u64);
    let (duration, spread) = (between(rng, 0.2, 5.0), between(rng, 0.2, 0.8));
    let concurrency = concurrency(shape, seed, rng);
    let duration = duration.max(concurrency.iter().sum::<f64>() / SECONDS / HIGHEST_RATE);
    let (mut requests, mut due) = (Vec::new(), 0.0);
    for (second, rate) in concurrency.iter().map(|it| it / duration).enumerate() {
        while due < rate {
            requests.push((second as f64 + due / rate, log_normal(rng, duration, spread)));
            due += exponential(rng);
        }
        due -= rate;
    }
    requests
}

/// The mean number of requests in flight, for each second.
fn concurrency(shape: Shape, seed: u64, rng: &mut Rng) -> Vec<f64> {
    let (mut seconds, level) = (Vec::new(), between(rng, 15.0, 150.0));
    let (wave, depth) = (between(rng, 1200.0, 5400.0), between(rng, 0.4, 0.8));
    let (period, length) = (between(rng, 120.0, 480.0).round(), between(rng, 10.0, 40.0).round());
    let calm = if seed.is_multiple_of(4) { 0.0 } else { between(rng, 0.5, 6.0) };
    let (mut step, mut late, pause) = (level, 0.0, between(rng, 120.0, 600.0));
    while seconds.len() < SECONDS as usize {
        let spans = match shape {
            Shape::Waves => vec![(1.0, level * (1.0 + depth * (TAU * seconds.len() as f64 / wave).sin()))],
            Shape::Steps => {
                step = (step * between(rng, 0.5, 2.0)).clamp(level / 3.0, level * 2.0);
                vec![(between(rng, 600.0, 1800.0), step)]
            }
            Shape::RepeatingBursts => {
                let before = std::mem::replace(&mut late, (seed % 2) as f64 * f64::from(rng.i32(-5..=5)));
                vec![(length, 2.0 * level), (period - length + late - before, calm)]
            }
            Shape::Visits => {
                vec![(between(rng, 15.0, 90.0), level / 15.0), (pause * between(rng, 0.6, 1.6), 0.0)]
            }
            Shape::RandomBursts => {
                vec![(period * exponential(rng), calm + 2.0), (length, level * between(rng, 0.5, 2.0))]
            }
        };
        seconds
            .extend(spans.into_iter().flat_map(|(length, load)| std::iter::repeat_n(load, length as usize)));
    }
    seconds.truncate(SECONDS as usize);
    seconds
}
