//! Taking the waiting out of a revision's concurrency. Waiting is no work, and other settings would not have had it.

use std::time::Duration;

use super::history::RevisionHistory;
use super::load::{at, known_points, median};
use crate::analysis::simulate::SoftLimit;
use crate::analysis::trace::unqueued_duration;
use crate::autoscaler::settings::Settings;

/// A queue that lasts for this many seconds is not waiting for pods to start.
pub const STANDING_SECONDS: i64 = 300;
/// A queue stands only while more work arrives than the pods can do. Where no series says how much, it is taken to
/// be this many times their capacity.
const ASSUMED_OVERLOAD: f64 = 1.1;

/// What was made of the time in which the pods were full.
#[derive(Clone, Copy, Debug, Default)]
pub struct Queues {
    pub were_removed: bool,
    /// For how long the work rests on `ASSUMED_OVERLOAD`.
    pub assumed_seconds: i64,
    /// The sums of the concurrency over all steps, and over those that still have their queue in it.
    total: f64,
    left_in: f64,
}

impl Queues {
    /// Leaves the work that arrived in the history's concurrency. `duration` is a request's, without its wait.
    pub fn remove(history: &mut RevisionHistory, settings: &Settings, duration: Option<Duration>) -> Self {
        let (points, step) = (known_points(history), history.grid.step);
        let sum = |column, points: &[usize]| points.iter().filter_map(|&it| at(column, it)).sum::<f64>();
        let (total, requests) = (sum(&history.concurrency, &points), sum(&history.rps, &points));
        let permits = SoftLimit::of(settings, total / requests.max(f64::MIN_POSITIVE)).requests.get();
        let ready = |point: usize| at(&history.ready_pods, point);
        let capacity = |point: usize| {
            let fewest = [point.saturating_sub(1), point].into_iter().filter_map(ready).reduce(f64::min);
            fewest.map_or(f64::INFINITY, |pods| pods * f64::from(permits))
        };
        let [load, rps] = [&history.concurrency, &history.rps]
            .map(|column| move |point: usize| at(column, point).unwrap_or_default());
        let (queued, unqueued): (Vec<usize>, Vec<usize>) =
            points.iter().partition(|&&it| load(it) > capacity(it));

        let is_at_max_scale =
            |&point: &usize| settings.max_scale.is_some_and(|max| ready(point) >= Some(max.into()));
        let runs = queued.chunk_by(|a, b| a + 1 == *b);
        let standing =
            runs.filter(|run| run.len() as i64 * step >= STANDING_SECONDS || run.iter().any(is_at_max_scale));
        let standing = Vec::from_iter(standing.flatten().copied().filter(|&it| capacity(it) > 0.0));

        let duration = duration.map(|it| it.as_secs_f64());
        let known_duration =
            unqueued_duration(sum(&history.concurrency, &unqueued), sum(&history.rps, &unqueued), requests)
                .or(duration)
                .filter(|_| history.rps.is_some());
        let work = if let Some(seconds) = known_duration {
            Vec::from_iter(queued.iter().map(|&point| (point, rps(point) * seconds)))
        } else if history.rps.is_some() {
            let seconds = median(standing.iter().map(|&it| capacity(it) / rps(it).max(1e-9)).collect());
            let seconds = ASSUMED_OVERLOAD * seconds.unwrap_or_default();
            Vec::from_iter(standing.iter().map(|&point| (point, rps(point) * seconds)))
        } else {
            // What arrived is what the pods did, and what the queue grew by.
            let queue = |point: usize| (load(point) - capacity(point)).max(0.0);
            let arrived = |point: usize| {
                let growth = queue(point) - queue(point.saturating_sub(1));
                let unserved = growth * duration.unwrap_or_default() / step as f64;
                (capacity(point) + unserved).max(ASSUMED_OVERLOAD * capacity(point))
            };
            Vec::from_iter(standing.iter().map(|&point| (point, arrived(point))))
        };

        let left_in = sum(&history.concurrency, &queued) - work.iter().map(|it| load(it.0)).sum::<f64>();
        for &(point, work) in &work {
            if let Some(concurrency) = &mut history.concurrency {
                concurrency.values[point] = concurrency.values[point].map(|it| it.min(work));
            }
            history.peak.iter_mut().for_each(|it| it.values[point] = None);
        }
        let assumed_seconds = if known_duration.is_some() { 0 } else { work.len() as i64 * step };
        Self { were_removed: !work.is_empty(), assumed_seconds, total, left_in }
    }

    pub fn add(&mut self, other: Self) {
        self.were_removed |= other.were_removed;
        self.assumed_seconds += other.assumed_seconds;
        self.total += other.total;
        self.left_in += other.left_in;
    }

    /// The share of the load that came while the pods were full, and whose waiting could not be taken out.
    pub fn share_left_in(&self) -> f64 {
        self.left_in / self.total.max(1e-9)
    }
}
