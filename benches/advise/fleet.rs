//! A week of seeded revisions that differ in load, shape, settings and the names of their series.

use std::f64::consts::TAU;

use fastrand::Rng;

use crate::prometheus::{Names, Point, Revision, STEP};

pub const POINTS: usize = 7 * 86_400 / STEP;

pub fn revision(index: usize) -> Revision {
    let mut rng = Rng::with_seed(index as u64);
    let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
    let (rate, duration, phase) = (between(0.05, 500.0), between(0.02, 5.0), between(1.0, 1.0 + TAU));
    let capacity = [4.0, 10.0, 50.0, 100.0][rng.usize(..4)];
    let (tbc, min_scale) = ([211.0, 211.0, 0.0, -1.0][rng.usize(..4)], [0.0, 0.0, 1.0, 5.0][rng.usize(..4)]);
    let shape = ["daily", "bursts", "visits", "steps", "flat"][index % 5];
    let (mut level, mut left, mut points) = (1.0, 0, Vec::<Point>::with_capacity(POINTS));
    for point in 0..POINTS {
        if left == 0 {
            (level, left) = match shape {
                "bursts" if level == 1.0 => (3.0 + 7.0 * rng.f64(), rng.usize(1..6)),
                "bursts" => (1.0, rng.usize(20..240)),
                "visits" if level > 0.0 => (0.0, rng.usize(20..480)),
                "visits" => (1.0, rng.usize(4..40)),
                "steps" => (0.3 + 1.4 * rng.f64(), rng.usize(120..960)),
                _ => (1.0, POINTS),
            };
        }
        left -= 1;
        let wave = if shape == "daily" {
            1.0 + 0.8 * (phase + TAU * (point * STEP) as f64 / 86_400.0).sin()
        } else {
            1.0
        };
        let expected = rate * level * wave * STEP as f64;
        let noise = (rng.f64() - 0.5) * (3.5 * expected.sqrt() + 0.1 * expected);
        let rps = (expected + noise + rng.f64()).floor().max(0.0) / STEP as f64;
        let (concurrency, before) = (rps * duration, &points[point.saturating_sub(3)..]);
        let stable = (before.iter().map(|it| it.concurrency).sum::<f64>() + concurrency) / 4.0;
        let highest = before.iter().map(|it| it.concurrency).fold(concurrency, f64::max);
        let peak = highest + 1.5 * (highest * duration.min(1.0)).sqrt();
        let ready = Some((stable / capacity / 0.7).ceil().max(min_scale));
        points.push(Point { rps, concurrency, peak, panic: concurrency, stable, ready });
    }
    let names = [Names::Ours, Names::KnativeNew, Names::KnativeOld][index % 3];
    Revision {
        name: format!("{shape}-{index:05}"),
        names,
        capacity,
        has_a_hard_limit: capacity < 100.0,
        tbc,
        points,
    }
}
