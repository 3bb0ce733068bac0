//! Finds the waits for a first pod: requests after a long silence that all take about the same time longer.

use super::stretches::Queue;
use super::{Micros, Request, SECOND, median};

/// No service goes to zero after a shorter silence.
const MIN_SILENCE: Micros = 10 * SECOND;
/// A request after a silence must take this much longer than a warm one, in microseconds, to have waited.
const MIN_STARTUP: f64 = 500_000.0;
/// A silence scores 1 if a slow request follows it, and -2 if not. Chance reaches this sum in under one log of 10,000.
const MIN_SCORE: i64 = 8;

/// The first request after a silence.
pub struct Wake {
    index: usize,
    silence: Micros,
    /// The next request that came while the service was awake and had nothing left from the wake.
    warm: Option<usize>,
}

/// `requests` are in order of start, and have their durations as logged.
pub fn wakes(requests: &[Request]) -> Vec<Wake> {
    let (mut wakes, mut busy_until) = (Vec::<Wake>::new(), 0);
    for (index, request) in requests.iter().enumerate() {
        let silence = request.start.saturating_sub(busy_until);
        if silence >= MIN_SILENCE {
            wakes.push(Wake { index, silence, warm: None });
        } else if let Some(wake) = wakes.last_mut()
            && request.start >= requests[wake.index].start + requests[wake.index].duration
        {
            wake.warm.get_or_insert(index);
        }
        busy_until = busy_until.max(request.start + request.duration);
    }
    wakes
}

/// Takes out the cold starts that are in none of the `queues`. Returns their number, and the start-up time in
/// microseconds.
pub fn remove(requests: &mut [Request], mut wakes: Vec<Wake>, queues: &[Queue]) -> Option<(usize, f64)> {
    let is_queued = |index: usize| {
        let next = queues.get(queues.partition_point(|queue| queue.requests.end <= index));
        next.is_some_and(|queue| queue.requests.contains(&index))
    };
    wakes.retain(|wake| !is_queued(wake.index));
    wakes.sort_by_key(|wake| std::cmp::Reverse(wake.silence));
    let duration = |index: usize| requests[index].duration as f64;
    let mut warm = Vec::from_iter(wakes.iter().filter_map(|wake| wake.warm.map(duration)));
    warm.sort_unstable_by(f64::total_cmp);
    let (quick, typical) = (*warm.get(warm.len() / 10)?, warm[warm.len() / 2]);
    let margin = MIN_STARTUP.max(2.0 * (warm[warm.len() * 3 / 4] - warm[warm.len() / 4]));

    // The service goes to zero after some silence, so the cold starts are the first of the wakes in this order.
    let best_start = |points: &dyn Fn(&Wake) -> i64| {
        let sums = wakes.iter().scan(0, |sum, wake| {
            *sum += points(wake);
            Some(*sum)
        });
        sums.zip(1..).max().unwrap_or_default()
    };
    let points = |wake: &Wake, warm: f64| if duration(wake.index) > warm + margin { 1 } else { -2 };
    // The proof compares each wake with the warm request after it, so that a slow time of day proves nothing.
    let (score, _) = best_start(&|wake| wake.warm.map_or(0, |warm| points(wake, duration(warm))));
    let cold = &wakes[..best_start(&|wake| points(wake, typical)).1];
    let mut extra = Vec::from_iter(cold.iter().map(|wake| duration(wake.index) - typical));
    let startup = median(&mut extra);
    // Start-ups are much alike. Work of another kind, such as a job on a timer, varies with its length.
    let deviation = median(&mut Vec::from_iter(extra.iter().map(|it| (it - startup).abs())));
    if score < MIN_SCORE || deviation > startup / 3.0 {
        return None;
    }
    let mut count = 0;
    for wake in cold {
        let first = requests[wake.index];
        let own = first.duration as f64 - typical;
        if own < margin {
            continue;
        }
        // A request far past the usual start-up was a long one besides.
        let ready = first.start + own.min(startup + 3.0 * deviation) as Micros;
        let held = (wake.index..).zip(&mut requests[wake.index..]).take_while(|(_, it)| it.start < ready);
        for (_, request) in held.filter(|(index, _)| !is_queued(*index)) {
            let least = request.duration.min(quick as Micros);
            request.duration = request.duration.saturating_sub(ready - request.start).max(least);
        }
        count += 1;
    }
    Some((count, startup))
}
