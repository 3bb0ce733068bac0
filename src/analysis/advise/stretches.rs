//! Which parts of a history to simulate, when all of it would take too long.
//!
//! It is a stratified sample. The history is cut into blocks, and each that is taken stands for those like it.

use std::ops::Range;

use super::load::{Load, concurrency, mean};
use crate::analysis::trace::Step;

/// What one run of the `kpa` policy may cost, in units of one simulated second: about 20 ms.
pub const BUDGET: f64 = 24_000.0;
/// The cost of a request, and of a second that is skipped as idle, in the unit of `BUDGET`.
pub const REQUEST_COST: f64 = 0.4;
const IDLE_COST: f64 = 0.1;
/// How many seconds after its last request a revision is taken to be at rest.
const BUSY_FOR: f64 = 180.0;
const STRETCHES: (usize, usize) = (5, 24);
/// The lengths of a stretch include its warm-up, which is a third.
const MIN_STRETCH_SECONDS: f64 = 900.0;
const TYPICAL_STRETCH_SECONDS: f64 = 3600.0;
/// The share of the blocks, after the very hardest, that count as hard.
const HARD_SHARE: f64 = 0.12;
/// A peak is counted for this many seconds before its moment, and after it.
const AROUND_A_PEAK: (f64, f64) = (60.0, 240.0);
/// The longest scale-down delay that is searched, which is what a peak's warm-up has to show.
const MAX_PEAK_WARM_UP: f64 = 900.0;

/// A stretch of the history to simulate. Its bounds are indexes of steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    /// Where the warm-up begins.
    pub first: usize,
    pub counted: Range<usize>,
    /// How many times its own length the stretch stands for.
    pub weight: f64,
}

pub struct Plan {
    pub step_seconds: f64,
    pub budget: f64,
    /// For how many seconds the present settings remember a load.
    pub memory: f64,
}

impl Plan {
    fn steps_in(&self, seconds: f64) -> usize {
        (seconds / self.step_seconds).ceil().max(1.0) as usize
    }

    fn cost(&self, steps: &[Step]) -> f64 {
        let mut idle = f64::INFINITY;
        let of_step = |step: &Step| {
            idle = if step.rps > 0.0 { 0.0 } else { idle + self.step_seconds };
            (if idle < BUSY_FOR { 1.0 } else { IDLE_COST }) + step.rps * REQUEST_COST
        };
        steps.iter().map(of_step).sum::<f64>() * self.step_seconds
    }

    /// The stretches to simulate, the hardest first. Their weighted lengths add up to the length of `part`.
    pub fn choose(&self, steps: &[Step], part: Range<usize>) -> Vec<Stretch> {
        let affordable =
            self.budget / self.cost(&steps[part.clone()]) * part.len() as f64 * self.step_seconds;
        let count = ((affordable / TYPICAL_STRETCH_SECONDS) as usize).clamp(STRETCHES.0, STRETCHES.1);
        let seconds = (affordable / count as f64).max(MIN_STRETCH_SECONDS);
        let warm_up = self.steps_in((seconds / 3.0).min(TYPICAL_STRETCH_SECONDS).max(self.memory));
        let length = self.steps_in(seconds * 2.0 / 3.0);
        let stretch = |counted: Range<usize>, warm_up, weight| Stretch {
            first: counted.start.saturating_sub(warm_up),
            counted,
            weight,
        };
        if count * (warm_up + length) >= part.len() {
            return vec![stretch(
                part.clone(),
                warm_up.max(self.steps_in(TYPICAL_STRETCH_SECONDS).min(part.len() * 2)),
                1.0,
            )];
        }

        let blocks = part.len() / length;
        let edge = |block: usize| part.start + block * part.len() / blocks;
        let block = |at: usize| {
            let counted = edge(at)..edge(at + 1);
            Block {
                rise: counted.clone().map(|at| self.rise(steps, at).1).fold(0.0, f64::max),
                load: mean(&steps[counted.clone()], concurrency),
                counted,
            }
        };
        let mut blocks = Vec::from_iter((0..blocks).map(block));
        blocks.sort_by(|a, b| b.rise.total_cmp(&a.rise));
        let hard = (blocks.len() as f64 * HARD_SHARE).ceil() as usize;
        let (hardest, rest) = blocks.split_at_mut(1);
        let (hard, rest) = rest.split_at_mut(hard.min(rest.len()));
        rest.sort_by(|a, b| a.load.total_cmp(&b.load));
        let (idle, busy) = rest.split_at(rest.partition_point(|it| it.load == 0.0));
        let levels = busy.chunks(busy.len().div_ceil(count - 2).max(1));
        let taken = [&*hardest, &*hard, idle].into_iter().chain(levels).filter_map(|stratum| {
            let typical = typical(stratum)?.counted.clone();
            let weight =
                stratum.iter().map(|it| it.counted.len()).sum::<usize>() as f64 / typical.len() as f64;
            Some(stretch(typical, warm_up, weight))
        });
        taken.collect()
    }

    /// The minutes around the sharpest rise, the steepest for the load before it, and the busiest minute. A higher
    /// min-scale matters most to a rise from few pods, which need not be the sharpest. `pod` is one pod's
    /// concurrency, and `warm_up` that of the sample, in steps.
    pub fn peaks(&self, load: &Load, pod: f64, warm_up: usize) -> Vec<Stretch> {
        let (steps, minute) = (&load.steps, self.steps_in(60.0));
        let mut best = [(0, f64::NEG_INFINITY); 3];
        for at in 0..steps.len() {
            let (before, rise) = self.rise(steps, at);
            // The steps on both sides of a long gap are neighbours, but the load did not jump between them.
            let follows_a_gap = load.points[at] - load.points[at.saturating_sub(minute)] > 5 * minute;
            let rise = if follows_a_gap { 0.0 } else { rise };
            for (best, height) in best.iter_mut().zip([rise, rise / (before + pod), before]) {
                if height > best.1 {
                    *best = (at, height);
                }
            }
        }
        let warm_up = warm_up.min(self.steps_in(MAX_PEAK_WARM_UP)).max(self.steps_in(self.memory));
        let mut peaks = Vec::<Stretch>::new();
        for (at, _) in best {
            let start = at.saturating_sub(self.steps_in(AROUND_A_PEAK.0));
            let counted = start..steps.len().min(at + self.steps_in(AROUND_A_PEAK.1));
            if !peaks.iter().any(|it| it.counted.contains(&at)) {
                peaks.push(Stretch { first: start.saturating_sub(warm_up), counted, weight: 1.0 });
            }
        }
        peaks
    }

    /// The mean concurrency of the minute before a step, and the rise over it, which pods have to catch up with.
    fn rise(&self, steps: &[Step], at: usize) -> (f64, f64) {
        let before = mean(&steps[at.saturating_sub(self.steps_in(60.0))..at.max(1)], concurrency);
        (before, concurrency(&steps[at]).max(steps[at].peak.unwrap_or(0.0)) - before)
    }
}

struct Block {
    counted: Range<usize>,
    load: f64,
    rise: f64,
}

/// The block nearest to the stratum's mean, in load and in rise. A rise that is small beside the load hardly matters.
fn typical(stratum: &[Block]) -> Option<&Block> {
    let mean = |of: fn(&Block) -> f64| (stratum.iter().map(of).sum::<f64>() / stratum.len() as f64).max(1e-9);
    let (load, rise) = (mean(|it| it.load), mean(|it| it.rise));
    let distance =
        |block: &Block| 2.0 * (block.load / load - 1.0).abs() + (block.rise - rise).abs() / (rise + load);
    stratum.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
}
