//! Finds the stretches of a log in which requests stood in a queue, and gives them the durations of calm requests.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::evidence::{Evidence, Refusals, spread};
use super::{Micros, Request, mean};

/// A stretch has at least this many requests, and so has the calm time that it is compared with.
const MIN_REQUESTS: usize = 8;
/// In the search for slow stretches, a request counts as this many mean durations at most, so that no single one
/// makes a stretch.
const MAX_RATIO: f64 = 6.0;
/// The most rounds of that search. Each is one pass over the requests.
const MAX_ROUNDS: usize = 30;
/// How often the search goes on within a stretch that is slow for another reason.
const MAX_DEPTH: usize = 2;
/// How many calm requests on each side of a stretch give it their durations. A long stretch takes more.
const MIN_NEIGHBOURS: usize = 500;
/// Within this many requests, the longer ones stay the longer.
const RANKED_TOGETHER: usize = 64;

pub struct Queue {
    pub requests: Range<usize>,
    /// How many calm requests gave it their durations.
    pub calm_requests: usize,
}

/// `requests` are in order of start, and their times are off by up to `blur`.
pub fn remove(requests: &mut [Request], blur: Micros) -> Vec<Queue> {
    let mut queues = Vec::new();
    remove_within(requests, blur, 0, 0, &mut queues);
    queues.sort_unstable_by_key(|queue| queue.requests.start);
    queues
}

fn remove_within(
    requests: &mut [Request],
    blur: Micros,
    offset: usize,
    depth: usize,
    queues: &mut Vec<Queue>,
) {
    let Some(Split { slow, calm }) = Split::settled(requests) else { return };
    let in_flight = in_flight_at_start(requests);
    let durations =
        |indices: &[usize]| Vec::from_iter(indices.iter().map(|&it| requests[it].duration as f64));
    let judged = Vec::from_iter(slow.into_iter().map(|stretch| {
        let place = calm.partition_point(|&index| index < stretch.start);
        let reach = MIN_NEIGHBOURS.max(stretch.len() / 2);
        let near = &calm[place.saturating_sub(reach)..calm.len().min(place + reach)];
        (Evidence::of(&requests[stretch.clone()], &durations(near), blur), stretch, near)
    }));
    // A short stretch shows little alone, so all are also judged together.
    let are_queues = Evidence::together_show_a_queue(judged.iter().map(|(evidence, ..)| evidence));
    let unqueued = |stretch: &[Request], near: &[usize]| {
        // A calm request may still have waited a little. If so, those that found the fewest in flight were quicker.
        let mut emptiest = near.to_vec();
        emptiest.sort_by_key(|&index| in_flight[index]);
        // The less the durations vary, the fewer of them give the mean to a tenth.
        let all = durations(near);
        let variation =
            spread(stretch.iter().map(|it| it.duration as f64)) / mean(all.iter().copied()).max(1.0);
        let enough = ((10.0 * variation).powi(2) as usize).clamp(MIN_REQUESTS, 3 * MIN_REQUESTS);
        emptiest.truncate(enough.max(near.len() / 3));
        let emptiest = durations(&emptiest);
        let error = spread(all.iter().copied()) / (emptiest.len() as f64).sqrt();
        if mean(emptiest.iter().copied()) + 1.5 * error < mean(all.iter().copied()) { emptiest } else { all }
    };
    let (queued, others): (Vec<_>, Vec<_>) = judged
        .into_iter()
        .partition(|(evidence, ..)| evidence.shows_a_queue() || are_queues && evidence.allows_a_queue());
    let queued = Vec::from_iter(
        queued.into_iter().map(|(_, stretch, near)| (stretch.clone(), unqueued(&requests[stretch], near))),
    );
    for (stretch, calm) in queued {
        queues.push(Queue {
            requests: offset + stretch.start..offset + stretch.end,
            calm_requests: calm.len(),
        });
        give_durations(&mut requests[stretch], calm);
    }
    for (_, stretch, _) in others.into_iter().filter(|_| depth < MAX_DEPTH) {
        remove_within(&mut requests[stretch.clone()], blur, offset + stretch.start, depth + 1, queues);
    }
}

fn in_flight_at_start(requests: &[Request]) -> Vec<u32> {
    let mut ends = BinaryHeap::new();
    Vec::from_iter(requests.iter().map(|request| {
        while ends.peek().is_some_and(|&Reverse(end)| end <= request.start) {
            ends.pop();
        }
        let count = ends.len() as u32;
        ends.push(Reverse(request.start + request.duration));
        count
    }))
}

struct Split {
    slow: Vec<Range<usize>>,
    /// The requests that came when those before them were not slow. They are not chosen by their own durations, which
    /// would favour the short ones, so the first few of a slow stretch are among them.
    calm: Vec<usize>,
}

impl Split {
    /// Leaving the slow stretches out lowers the mean of the rest, which may show more of them.
    fn settled(requests: &[Request]) -> Option<Self> {
        let mut split = Self { slow: Vec::new(), calm: Vec::from_iter(0..requests.len()) };
        let mut last_level = f64::INFINITY;
        for _ in 0..MAX_ROUNDS {
            let durations = split.calm.iter().map(|&index| requests[index].duration as f64);
            let level = mean(durations.clone()).max(1.0);
            if level > 0.99 * last_level {
                break;
            }
            let next = Self::at(requests, level, spread(durations.map(|it| (it / level).min(MAX_RATIO))));
            if next.slow.is_empty() || next.calm.len() < MIN_REQUESTS {
                break;
            }
            (split, last_level) = (next, level);
        }
        (!split.slow.is_empty()).then_some(split)
    }

    /// A CUSUM test. A stretch runs from where the sum of the excess over `level` leaves zero to where it peaks. The
    /// margin and the threshold grow with the `noise`, a share of the level, so that chance seldom makes a stretch.
    fn at(requests: &[Request], level: f64, noise: f64) -> Self {
        let (margin, threshold) = (0.05 + 0.15 * noise, 4.0 + 20.0 * noise);
        let ratio = |request: &Request| (request.duration as f64 / level).min(MAX_RATIO);
        let (mut slow, mut calm) = (Vec::new(), Vec::new());
        let (mut stretch, mut sum, mut peak) = (0..0, 0.0, 0.0);
        let mut refusals = Refusals::default();
        for (index, request) in requests.iter().enumerate() {
            let is_refused = refusals.includes(request, level) && peak >= threshold;
            // When no pod is ready, the very first request waits long, and so do the next.
            let is_stall = requests[index..].iter().take(3).all(|it| ratio(it) > 3.0);
            calm.extend((peak < threshold && sum <= threshold / 4.0 && !is_stall).then_some(index));
            sum += if is_refused { 0.0 } else { ratio(request) - 1.0 - margin };
            if sum > peak {
                (peak, stretch.end) = (sum, index + 1);
            }
            if sum <= (peak - threshold).max(0.0) || index + 1 == requests.len() {
                slow.extend((peak >= threshold && stretch.len() >= MIN_REQUESTS).then_some(stretch));
                (stretch, sum, peak) = (index + 1..index + 1, 0.0, 0.0);
            }
        }
        Self { slow, calm }
    }
}

/// Deals out the calm durations. Subtracting a wait would not do: a request that timed out or was refused never
/// ran, and with enough pods it would have.
fn give_durations(requests: &mut [Request], mut calm: Vec<f64>) {
    /// Multiples of the golden ratio spread evenly over 0 to 1, however few are taken.
    const GOLDEN: f64 = 0.618_033_988_749_895;
    calm.sort_unstable_by(f64::total_cmp);
    let mut dealt = (1..).map(|turn| calm[((f64::from(turn) * GOLDEN).fract() * calm.len() as f64) as usize]);
    for group in requests.chunks_mut(RANKED_TOGETHER) {
        let mut durations = Vec::from_iter(dealt.by_ref().take(group.len()));
        durations.sort_unstable_by(f64::total_cmp);
        // A request is ranked against the one before it, or a growing wait would put all the long ones last.
        let mut order = Vec::from_iter(0..group.len());
        order.sort_by_key(|&at| group[at].duration as i64 - group[at.saturating_sub(1)].duration as i64);
        for (at, duration) in order.into_iter().zip(durations) {
            group[at].duration = duration as Micros;
        }
    }
}
