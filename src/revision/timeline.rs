//! An hour of points for a plot: each recent decision, and the worst of each minute before those.

use super::delta_queue::{DeltaQueue, Words};
use crate::autoscaler::time::Second;

/// In seconds, as is the next.
const RECENT_SPAN: u32 = 300;
const MINUTES_SPAN: u32 = 3600;
/// One for each decision in the span, and one for a decision out of turn.
const MAX_RECENT: usize = 152;
const MAX_MINUTES: usize = 61;

/// A point as it is kept. Its time is in seconds since an epoch that starts a minute.
pub trait Plotted: Copy {
    type Point;

    fn to_words(self) -> Words;
    fn from_words(words: Words) -> Self;
    fn t(self) -> u32;
    fn at(self, t: u32) -> Self;
    /// All but the time. Floats are compared by their bits, so that an unknown value repeats too.
    fn values(self) -> impl PartialEq;
    /// For two points of one time. Of NaN and a number, `min` and `max` give the number.
    fn worst(self, later: Self) -> Self;
    /// `seconds` is the time that the point stands for, unless it is one decision.
    fn unpack(self, epoch: Second, seconds: Option<u32>) -> Self::Point;
}

/// The points of the last `SPAN` seconds, oldest first.
#[derive(Clone, Debug)]
struct Series<P, const SPAN: u32, const MAX_POINTS: usize> {
    settled: DeltaQueue,
    /// The last two points. The first may yet be dropped, and the second merged with.
    latest: [Option<P>; 2],
}

impl<P, const SPAN: u32, const MAX_POINTS: usize> Series<P, SPAN, MAX_POINTS> {
    fn new() -> Self {
        Self { settled: DeltaQueue::default(), latest: [None, None] }
    }
}

impl<P: Plotted, const SPAN: u32, const MAX_POINTS: usize> Series<P, SPAN, MAX_POINTS> {
    /// `merge` makes one point of an old and a new one of the same time.
    fn push(&mut self, point: P, merge: fn(P, P) -> P) {
        let [before, last] = self.latest;
        if let Some(last) = last.filter(|last| last.t() == point.t()) {
            self.latest = [before, Some(merge(last, point))];
            return;
        }
        self.latest = [last, Some(point)];
        if let Some(before) = before {
            // A flat stretch needs only its ends.
            let neighbours = [self.settled.back().map(P::from_words), last];
            if !neighbours.iter().all(|other| other.is_some_and(|other| other.values() == before.values())) {
                self.settled.push_back(before.to_words());
            }
        }
        let start = point.t().saturating_sub(SPAN);
        let is_too_old = |series: &Self| series.iter().nth(1).is_some_and(|second| second.t() <= start);
        while self.settled.len() > 0 && (self.settled.len() + 2 > MAX_POINTS || is_too_old(self)) {
            self.settled.pop_front();
        }
    }

    fn iter(&self) -> impl Iterator<Item = P> {
        self.settled.iter().map(P::from_words).chain(self.latest.into_iter().flatten())
    }
}

#[derive(Clone, Debug)]
pub struct Timeline<P> {
    recent: Series<P, RECENT_SPAN, MAX_RECENT>,
    minutes: Series<P, MINUTES_SPAN, MAX_MINUTES>,
}

impl<P> Default for Timeline<P> {
    fn default() -> Self {
        Self { recent: Series::new(), minutes: Series::new() }
    }
}

impl<P: Plotted> Timeline<P> {
    pub fn record(&mut self, t: u32, point: P) {
        // A growing queue may call for many decisions in one second.
        self.recent.push(point.at(t), |_, later| later);
        self.minutes.push(point.at(t - t % 60), P::worst);
    }

    /// Oldest first, with the last decision drawn on to `end` if that is later.
    pub fn until(&self, epoch: Second, end: Second) -> Vec<P::Point> {
        let Some((first, last)) = self.recent.iter().next().zip(self.recent.latest[1]) else {
            return Vec::new();
        };
        // While the decisions reach back into the first minute, a point for that would show a time before the start.
        let is_older = |minute: &P| first.t() >= 60 && minute.t() < first.t();
        let mut minutes = Vec::from_iter(self.minutes.iter().take_while(is_older));
        // A flat stretch that runs on into the recent decisions needs an end before them.
        let last_minute = first.t().saturating_sub(1) / 60 * 60;
        minutes.extend(minutes.last().filter(|last| last.t() < last_minute).map(|last| last.at(last_minute)));
        let minutes = minutes.into_iter().map(|minute| minute.unpack(epoch, Some(60)));
        let end = end.since(epoch).as_secs() as u32;
        let recent = self.recent.iter().chain((last.t() < end).then(|| last.at(end)));
        minutes.chain(recent.map(|point| point.unpack(epoch, None))).collect()
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.recent.settled.heap_bytes() + self.minutes.settled.heap_bytes()
    }
}
