//! Takes the time that requests waited for a pod out of their logged durations.
//!
//! A wait is no work: other settings would not have had it, and a simulation adds its own. A log that gives the wait
//! apart does so in `log::Entry::wait`. What is left is inferred here, and only on evidence of a queue or of cold starts.
//!
//! | evidence | what is taken out |
//! |---|---|
//! | HAProxy's `%Tw`, or nginx's `$upstream_queue_time` under that name or as `uqt=` | that wait |
//! | requests end at the pods' pace whenever they came, or all gain the same quickly growing delay | the queue: its requests, timed out and refused ones too, get the durations of the nearest that met none |
//! | after eight or more silences, the first request takes about the same time longer than a warm one | that cold start |
//! | a recording has more requests open than its pods' hard limits allow | the excess |
//! | in a series of both rate and concurrency, open requests pile up for minutes while completions stay level | the excess |

mod cold_starts;
mod evidence;
mod stretches;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

use super::reading::length;
use super::{Micros, Request, SECOND};

/// With fewer calm requests than this, their mean duration may be a fifth off.
const FEW_CALM_REQUESTS: usize = 100;

/// What was taken out of a trace, and why.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Waits {
    /// The share of all the logged time that was taken out.
    pub removed_share: f64,
    /// The mean duration with the waits.
    pub logged_mean_seconds: f64,
    /// The requests whose wait the log gave.
    pub given: u64,
    /// The stretches of time with a queue.
    pub queues: usize,
    pub cold_starts: usize,
    /// Each kind of evidence, in words.
    #[serde(skip)]
    pub evidence: Vec<String>,
}

/// The waits that a log gave, which are already out of its durations.
#[derive(Clone, Copy, Default)]
pub struct GivenWaits {
    pub requests: u64,
    pub total: Micros,
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `requests` are not empty, and in order of start. Also returns a warning if the result rests on few requests.
pub fn remove(
    requests: &mut [Request],
    given: GivenWaits,
    in_whole_seconds: bool,
) -> (Waits, Option<String>) {
    if !in_whole_seconds {
        return infer(requests, given, 0);
    }
    // Whole seconds put the requests of each second in order of duration, which would pass for a queue. So they are
    // judged at random times within it.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut order =
        Vec::from_iter(requests.iter().enumerate().map(|(at, it)| (it.start + rng.u64(..SECOND), at)));
    order.sort_unstable();
    let mut spread = Vec::from_iter(order.iter().map(|&(start, at)| Request { start, ..requests[at] }));
    let found = infer(&mut spread, given, SECOND);
    order.into_iter().zip(spread).for_each(|((_, at), request)| requests[at].duration = request.duration);
    found
}

fn infer(requests: &mut [Request], given: GivenWaits, blur: Micros) -> (Waits, Option<String>) {
    let total = |requests: &[Request]| requests.iter().map(|it| it.duration as f64).sum::<f64>();
    let logged = total(requests) + given.total as f64;
    let wakes = cold_starts::wakes(requests);
    let queues = stretches::remove(requests, blur);
    let cold_starts = cold_starts::remove(requests, wakes, &queues);

    let of_the_log = format!("The log gives the wait of {}.", counted(given.requests as usize, "request"));
    let of_queues = format!(
        "In {} of {} requests in all, requests ended at the pods' pace and not at that of their arrivals. They \
         now last as long as the nearest that met no queue.",
        counted(queues.len(), "queue"),
        queues.iter().map(|queue| queue.requests.len()).sum::<usize>(),
    );
    let of_cold_starts = cold_starts.map(|(count, startup)| {
        let (starts, startup) = (counted(count, "cold start"), length(startup / SECOND as f64));
        format!("In {starts}, the first request after a silence took about {startup} longer than a warm one.")
    });
    let evidence = [
        (given.requests > 0).then_some(of_the_log),
        (!queues.is_empty()).then_some(of_queues),
        of_cold_starts,
    ];
    let longest = queues.iter().max_by_key(|queue| queue.requests.len());
    let doubt = longest.filter(|queue| queue.calm_requests < FEW_CALM_REQUESTS).map(|queue| {
        format!(
            "only {} requests met no queue, so the durations without waits are rough; add a calmer time to the \
             log, or give --duration",
            queue.calm_requests
        )
    });
    let waits = Waits {
        removed_share: (logged - total(requests)) / logged.max(1.0),
        logged_mean_seconds: logged / SECOND as f64 / requests.len() as f64,
        given: given.requests,
        queues: queues.len(),
        cold_starts: cold_starts.map_or(0, |(count, _)| count),
        evidence: evidence.into_iter().flatten().collect(),
    };
    (waits, doubt)
}

/// Lines that follow others, or nothing if no wait was found.
impl fmt::Display for Waits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.evidence.is_empty() {
            return Ok(());
        }
        write!(
            f,
            "\nWaits were {:.1}% of the logged time and are taken out, so the mean duration is {} and not {}. \
             --keep-waits keeps them.",
            self.removed_share * 100.0,
            length(self.logged_mean_seconds * (1.0 - self.removed_share)),
            length(self.logged_mean_seconds),
        )?;
        self.evidence.iter().try_for_each(|sentence| write!(f, "\n{sentence}"))
    }
}

/// 0 if there are no values.
fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

/// 0 if there are no values.
fn median(values: &mut [f64]) -> f64 {
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1 }
}
