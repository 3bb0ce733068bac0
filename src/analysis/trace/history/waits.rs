//! Takes the queue out of a series of concurrency, which counts the requests that wait as well as those that run.

use std::ops::Range;

use super::{Micros, Row, Series, mean_duration, seconds};
use crate::analysis::trace::waits::{Waits, counted};

/// If a smaller share of the requests met no queue, they do not show how long the rest would have taken.
const ENOUGH_UNQUEUED: f64 = 0.05;
/// Steps are joined into blocks of this many seconds at least, or chance would hide the rate of completions.
const MIN_BLOCK: f64 = 15.0;
/// A backlog that changes by a smaller share of the arrivals may be a drift of the durations.
const MIN_PACE: f64 = 0.02;
const MAX_ROUNDS: usize = 30;

/// What is known beside the load.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    /// How many requests the ready pods could run at once.
    pub seats: Option<&'a Series>,
    /// The duration in seconds, if it is given. Then the rows have either a rate or a concurrency.
    pub duration: Option<f64>,
}

pub(super) fn remove(rows: &mut [Row], step: Micros, known: Known) -> Waits {
    let total = |rows: &[Row]| rows.iter().map(|row| row.concurrency).sum::<f64>();
    let (logged, logged_mean) = (total(rows), mean_duration(rows));
    let (queues, why) = match known.seats {
        _ if logged == 0.0 => return Waits::default(),
        Some(seats) => {
            (past_the_seats(rows, step, seats, known.duration), "more were open than the pods could run")
        }
        None => (
            at_a_ceiling(rows, seconds(step)),
            "open requests piled up or drained while completions stayed level",
        ),
    };
    let kept = total(rows) / logged;
    let logged_mean_seconds =
        logged_mean.or(known.duration.map(|it| it / kept.max(1e-9))).unwrap_or_default();
    let evidence = (queues > 0).then(|| format!("In {}, {why}.", counted(queues, "queue")));
    Waits {
        removed_share: 1.0 - kept,
        logged_mean_seconds,
        queues,
        evidence: Vec::from_iter(evidence),
        ..Waits::default()
    }
}

/// A request's duration in seconds, from the sums of the concurrency and of the rate over the steps without a queue.
/// `whole_rate` is the sum over all steps.
pub fn unqueued_duration(concurrency: f64, rate: f64, whole_rate: f64) -> Option<f64> {
    (rate > ENOUGH_UNQUEUED * whole_rate).then(|| concurrency / rate)
}

/// The runs of `true`.
fn runs(flags: &[bool]) -> impl Iterator<Item = Range<usize>> {
    let ranges = flags.chunk_by(|a, b| a == b).scan(0, |end, run| {
        *end += run.len();
        Some(*end - run.len()..*end)
    });
    ranges.filter(|range| flags[range.start])
}

/// A peak counts the queue too, so it is dropped.
fn set_work(row: &mut Row, work: f64) {
    (row.concurrency, row.peak) = (work, None);
}

/// Returns the number of queues.
fn past_the_seats(rows: &mut [Row], step: Micros, seats: &Series, duration: Option<f64>) -> usize {
    let waiting =
        |row: &Row| seats.near(row.time, step).map_or(0.0, |seats| (row.concurrency - seats).max(0.0));
    let backlog = Vec::from_iter(rows.iter().map(waiting));
    let is_queued = Vec::from_iter(backlog.iter().map(|&it| it > 0.0));
    let before = |at: usize| backlog[at.saturating_sub(1)];
    // The step after a queue still holds the last requests that waited.
    let is_touched = |at: &usize| is_queued[*at] || before(*at) > 0.0;
    let (touched, calm): (Vec<_>, Vec<_>) = (0..rows.len()).partition(is_touched);
    let sum = |steps: &[usize], of: &dyn Fn(usize) -> f64| steps.iter().map(|&at| of(at)).sum::<f64>();
    let growth = |at: usize| (backlog[at] - before(at)) / seconds(step);
    let (calm_rate, rate) = (sum(&calm, &|at| rows[at].rps), sum(&touched, &|at| rows[at].rps));
    // Little's law holds for the calm steps, and also for the seats, through which all but the backlog went.
    let typical = unqueued_duration(sum(&calm, &|at| rows[at].concurrency), calm_rate, calm_rate + rate)
        .unwrap_or_else(|| {
            sum(&touched, &|at| rows[at].concurrency - backlog[at]) / (rate - sum(&touched, &growth))
        });
    if duration.is_none() && !(typical > 0.0 && typical.is_finite()) {
        return 0;
    }
    for at in touched {
        let row = &mut rows[at];
        // Without a rate, the work that arrives is what runs, and what the backlog grows by.
        let arriving = duration.map(|it| (row.concurrency - backlog[at] + growth(at) * it).max(0.0));
        set_work(row, arriving.unwrap_or(row.rps * typical));
    }
    runs(&is_queued).count()
}

/// The means of some steps in a row.
struct Block {
    concurrency: f64,
    rps: f64,
}

/// Returns the number of queues.
fn at_a_ceiling(rows: &mut [Row], step: f64) -> usize {
    let Some(mut level) = mean_duration(rows) else { return 0 };
    let size = (MIN_BLOCK / step).ceil() as usize;
    let length = size as f64 * step;
    let blocks = Vec::from_iter(rows.chunks(size).map(|rows| {
        let mean = |of: fn(&Row) -> f64| rows.iter().map(of).sum::<f64>() / rows.len() as f64;
        Block { concurrency: mean(|row| row.concurrency), rps: mean(|row| row.rps) }
    }));
    // The fewer requests a block has, the further chance moves their mean duration.
    let is_slow = |block: &Block, level: f64| {
        block.concurrency > level * (1.2 * block.rps + 3.0 * (block.rps / length).sqrt())
    };
    for _ in 0..MAX_ROUNDS {
        let calm = || blocks.iter().filter(|block| !is_slow(block, level));
        let rate = calm().map(|block| block.rps).sum::<f64>();
        level = calm().map(|block| block.concurrency).sum::<f64>() / rate.max(f64::MIN_POSITIVE);
    }
    let slow = Vec::from_iter(blocks.iter().map(|block| is_slow(block, level)));
    let queues = runs(&slow).filter(|run| level > 0.0 && is_a_queue(&blocks, run.clone(), level, length));
    let queues = Vec::from_iter(queues);
    for run in &queues {
        let end = rows.len().min(run.end * size);
        rows[run.start * size..end].iter_mut().for_each(|row| set_work(row, row.rps * level));
    }
    queues.len()
}

/// What arrives and does not add to the open requests has been completed. Behind a queue, that rate stays level while
/// the backlog moves, for most of the time. A service that merely slows down looks alike for a moment, so a short queue must also have
/// come with more requests.
fn is_a_queue(blocks: &[Block], run: Range<usize>, level: f64, length: f64) -> bool {
    let (before, stretch) = (&blocks[run.start.saturating_sub(4)..run.start], &blocks[run]);
    let flow = |a: &Block, b: &Block| {
        let growth = (b.concurrency - a.concurrency) / length;
        (growth, a.rps.midpoint(b.rps) - growth)
    };
    let is_level = |three: &&[Block]| {
        let ((growth, completed), (next_growth, next)) =
            (flow(&three[0], &three[1]), flow(&three[1], &three[2]));
        let pace = growth.abs().min(next_growth.abs());
        pace >= MIN_PACE * completed && (next - completed).abs() < pace / 2.0
    };
    let level_blocks = stretch.windows(3).filter(is_level).count();
    let top_rate = |blocks: &[Block]| blocks.iter().map(|block| block.rps).fold(0.0, f64::max);
    let is_busier = top_rate(stretch) > 1.2 * top_rate(before);
    let is_deep = stretch.iter().any(|block| block.concurrency > 3.0 * level * top_rate(stretch));
    is_deep && level_blocks >= (stretch.len() / 2).max(if is_busier { 2 } else { 6 })
}
