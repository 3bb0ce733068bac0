//! The load that there would be with enough pods, also while a queue is full and sheds requests.
//!
//! While no request waits, that is the measured load. Otherwise it is the arrivals times a request's duration. Samples
//! do not tell a request that was served from one that was refused or gave up, so a duration that is timed during a
//! queue can only be too short. The longest timing therefore holds: the one from before the queue, or one from the
//! time in which the queue grew.

use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::{Arriving, LoadKind, Observation};
use crate::autoscaler::settings::{Metric, Settings};
use crate::autoscaler::time::{Second, whole_seconds};
use crate::autoscaler::window::Averages;

/// The memory of the timing without a queue, in seconds with load. It keeps at least `MIN_REMEMBERED` requests.
const TIMING_MEMORY: f64 = 120.0;
const MIN_REMEMBERED: f64 = 100.0;
/// A timing of fewer requests says too little.
const MIN_TIMED: f64 = 30.0;
/// The open requests have changed once they differ by this factor. Less may be noise.
const CHANGE: f64 = 1.1;
/// A queue that has grown by `CHANGE` in this many seconds was timed before it was full.
const MIN_GROWTHS: u32 = 3;
/// A queue that stands still for this many seconds is no chance excursion.
const STANDING_SECONDS: i64 = 20;
/// Arrivals that exceed the seats by less than this factor may only be those that the seats let through.
const MIN_EXCESS: f64 = 1.03;

#[derive(Default)]
pub struct ArrivingWork {
    /// The latest second that was observed, and its load.
    last: Option<(Second, Load)>,
    /// Of the seconds without a queue.
    calm: Timing,
    queue: Option<QueueEpisode>,
    /// The latest second in which the open requests were not all work.
    queued_at: Option<Second>,
    /// The seats that would be in use with enough pods, if that is known.
    seats: Option<f64>,
    stable: Mean,
    panic: Mean,
}

/// By Little's law, the ratio of these sums is a request's duration.
#[derive(Default)]
struct Timing {
    seat_seconds: f64,
    ended: f64,
    /// By how many the requests that hold a seat have risen. Those have added time, and have not ended.
    under_way: f64,
}

/// A run of seconds with more open requests than seats.
#[derive(Default)]
struct QueueEpisode {
    since: Second,
    /// The first request that waited was seen to come, and pods were ready for it.
    began_calm: bool,
    arrivals: f64,
    seconds: f64,
    timing: Timing,
    /// The longest duration that `timing` has supported, in seconds.
    longest: f64,
    /// The open requests at the latest growth, and how many growths there were.
    high: f64,
    growths: u32,
    /// The open requests, averaged over a shorter and a longer time.
    trend: [Mean; 2],
    /// The queue stands still although the arrivals seem to fit. So clients wait before they send more, or requests
    /// take longer than they were timed.
    is_unexplained: bool,
}

/// An exponential average that does not start from 0.
#[derive(Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    /// `elapsed` and `memory` are in seconds.
    fn add(&mut self, value: f64, elapsed: f64, memory: f64) {
        let kept = (-elapsed / memory).exp();
        (self.sum, self.weight) = (self.sum * kept + value, self.weight * kept + 1.0);
    }

    fn value(&self) -> f64 {
        // Rounded, so that float noise cannot tip an exact multiple of the target over.
        (self.sum / self.weight.max(1.0) * 1e3).round() / 1e3
    }
}

impl ArrivingWork {
    pub fn observe(&mut self, t: Second, settings: &Settings, seen: &Observation, load: Load) {
        if self.last.is_some_and(|(last, _)| t <= last) {
            return;
        }
        let (open, last) = (load.concurrency, self.last.replace((t, load)));
        let before = last.filter(|&(last, _)| last + 1 == t).map(|(_, before)| before);
        // Samples are means, so they tell what ended between the middles of two seconds.
        let ended = before.map(|before| before.rps.midpoint(load.rps) - (open - before.concurrency));
        let per_pod = match settings.container_concurrency {
            0 => settings.capacity_per_pod,
            hard_limit => hard_limit.into(),
        };
        let seats = f64::from(seen.ready_pods) * per_pod;
        // A queue does not inflate a rate, which also counts the requests that are refused.
        if open <= seats || settings.metric == Metric::Rps {
            self.queue = None;
            let both_calm =
                before.filter(|it| it.concurrency.max(open) <= seats && it.concurrency + open > 0.0);
            if let Some((before, ended)) = both_calm.zip(ended).filter(|_| self.queued_at != Some(t - 1)) {
                self.calm.add_and_forget(before.concurrency, open, ended);
            }
            self.seats = Some(open);
        } else {
            let began_calm = ended.is_some() && seats > 0.0;
            let new = || QueueEpisode { since: t, began_calm, high: open, ..QueueEpisode::default() };
            let queue = self.queue.get_or_insert_with(new);
            queue.add(load, seats, ended);
            let estimate = queue.estimate(self.seats, self.calm.duration(), load, seats);
            self.seats = estimate.filter(|_| seen.load_kind == LoadKind::Requests);
            self.queued_at = if self.seats == Some(open) { self.queued_at } else { Some(t) };
        }
        let Some(arriving) = self.seats else {
            (self.stable, self.panic) = Default::default();
            return;
        };
        let elapsed = last.map_or(0.0, |(last, _)| t.since(last).as_secs_f64());
        // Half a window is the mean age of that window's samples.
        self.stable.add(arriving, elapsed, settings.stable_window.as_secs_f64() / 2.0);
        self.panic.add(arriving, elapsed, settings.panic_window.as_secs_f64() / 2.0);
        if let Some(queue) = &mut self.queue {
            queue.is_unexplained = queue.stands_still(t) && self.stable.value() < MIN_EXCESS * seats;
        }
    }

    /// `measured` are the windows' averages at `now`.
    pub fn at(&self, now: Second, settings: &Settings, measured: Averages) -> Arriving {
        let has_queue = |window| self.queued_at.is_some_and(|at| now.since(at) < window);
        if settings.metric == Metric::Rps || !has_queue(settings.stable_window) {
            return Arriving::AsMeasured;
        }
        if self.seats.is_none() || self.queue.as_ref().is_some_and(|queue| queue.is_unexplained) {
            return Arriving::Unknown;
        }
        let stable = self.stable.value();
        let panic = match &self.queue {
            // A lasting queue evens out the arrivals, and advice should not change with each few seconds of them.
            Some(queue) if now >= queue.since + whole_seconds(settings.stable_window) => stable,
            _ if has_queue(settings.panic_window) => self.panic.value(),
            _ => measured.panic,
        };
        Arriving::WithoutQueue(Averages { stable, panic })
    }
}

impl Timing {
    /// `before` and `open` are the open requests of two seconds in a row.
    fn add_and_forget(&mut self, before: f64, open: f64, ended: f64) {
        let kept = if self.ended > MIN_REMEMBERED { 1.0 - 1.0 / TIMING_MEMORY } else { 1.0 };
        self.seat_seconds = self.seat_seconds * kept + before.midpoint(open);
        self.ended = self.ended * kept + ended;
        self.under_way = self.under_way * kept + open - before;
    }

    /// A request that is under way counts as half done.
    fn duration(&self) -> Option<f64> {
        (self.ended >= MIN_TIMED).then(|| self.seat_seconds / (self.ended + self.under_way.max(0.0) / 2.0))
    }
}

impl QueueEpisode {
    fn add(&mut self, load: Load, seats: f64, ended: Option<f64>) {
        (self.arrivals, self.seconds) = (self.arrivals + load.rps, self.seconds + 1.0);
        for (mean, memory) in self.trend.iter_mut().zip([0.5, 1.5]) {
            mean.add(load.concurrency, 1.0, memory * STANDING_SECONDS as f64);
        }
        if load.concurrency > CHANGE * self.high {
            (self.high, self.growths) = (load.concurrency, self.growths + u32::from(seats > 0.0));
        }
        if let Some(ended) = ended.filter(|_| seats > 0.0) {
            self.timing.seat_seconds += seats;
            self.timing.ended += ended;
            // The highest of many estimates must not be a lucky one. So the requests that are under way count as half
            // done, and one standard deviation more than were seen count as ended.
            let ended = self.timing.ended.max(2.0 * seats);
            self.longest = self.longest.max(self.timing.seat_seconds / (ended + seats / 2.0 + ended.sqrt()));
        }
    }

    /// The seats that would be in use, given those of the second before and the duration without a queue.
    fn estimate(&self, before: Option<f64>, calm: Option<f64>, load: Load, seats: f64) -> Option<f64> {
        let is_timed = self.growths >= MIN_GROWTHS && self.timing.ended >= 2.0 * seats && self.longest > 0.0;
        if calm.is_none() && !is_timed {
            // Until the requests that got a seat end, the waiting ones would not have ended either.
            let is_all_work = self.arrivals == 0.0 || (self.began_calm && self.timing.ended < seats);
            return is_all_work.then_some(load.concurrency);
        }
        let duration = self.longest.max(calm.unwrap_or(0.0));
        let (before, kept) =
            (before.unwrap_or(self.arrivals / self.seconds * duration), (-1.0 / duration).exp());
        Some(before * kept + load.rps * duration * (1.0 - kept))
    }

    fn stands_still(&self, now: Second) -> bool {
        let [recent, earlier] = self.trend.each_ref().map(Mean::value);
        now >= self.since + STANDING_SECONDS && recent < CHANGE * earlier && earlier < CHANGE * recent
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::autoscaler::settings::tests::definition;

    /// The arriving load after ten minutes of random arrivals at 30 seats, whose queue holds 300.
    fn estimate(seed: u64, work: f64, mean_duration: f64, is_duration_fixed: bool) -> f64 {
        const STEPS: u32 = 20;
        let (mut rng, settings) = (fastrand::Rng::with_seed(seed), definition("", "", 10).resolve().unwrap());
        let mut draw = |mean: f64| -mean * (1.0 - rng.f64()).ln();
        let (seen, mut arriving) =
            (Observation { ready_pods: 3, ..Observation::default() }, ArrivingWork::default());
        let (mut ends, mut waiting, mut next_arrival) = (Vec::new(), VecDeque::new(), 0.0);
        for second in 0..720 {
            let rate = if second < 120 { 15.0 } else { work } / mean_duration;
            let mut load = Load::default();
            for step in 0..STEPS {
                let now = f64::from(second) + f64::from(step) / f64::from(STEPS);
                ends.retain(|&end| end > now + 0.5 / f64::from(STEPS));
                while next_arrival <= now {
                    (next_arrival, load.rps) = (next_arrival + draw(1.0 / rate), load.rps + 1.0);
                    waiting.push_back(if is_duration_fixed { mean_duration } else { draw(mean_duration) });
                }
                waiting.truncate(300);
                ends.extend(
                    waiting.drain(..waiting.len().min(30 - ends.len())).map(|duration| now + duration),
                );
                load.concurrency += (ends.len() + waiting.len()) as f64 / f64::from(STEPS);
            }
            arriving.observe(Second(second.into()), &settings, &seen, load);
        }
        match arriving.at(Second(719), &settings, Averages::default()) {
            Arriving::WithoutQueue(load) => load.panic,
            other => panic!("seed {seed}: {other:?} for {work}"),
        }
    }

    #[test]
    fn random_arrivals_and_durations_are_estimated_without_bias() {
        for (work, duration, is_fixed) in [(36.0, 1.0, true), (36.0, 1.0, false), (90.0, 5.0, false)] {
            let ratios = Vec::from_iter((0..10).map(|seed| estimate(seed, work, duration, is_fixed) / work));
            let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
            assert!(
                (mean - 1.0).abs() < 0.05 && ratios.iter().all(|it| (it - 1.0).abs() < 0.2),
                "{ratios:?}"
            );
        }
    }
}
