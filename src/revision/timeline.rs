//! An hour of points for a plot: each recent decision, and the worst of each minute before those.

use std::collections::VecDeque;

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
struct Series<P, const SPAN: u32, const MAX_POINTS: usize>(VecDeque<P>);

impl<P: Plotted, const SPAN: u32, const MAX_POINTS: usize> Series<P, SPAN, MAX_POINTS> {
    /// `merge` makes one point of an old and a new one of the same time.
    fn push(&mut self, point: P, merge: fn(P, P) -> P) {
        let points = &mut self.0;
        if let Some(last) = points.back_mut().filter(|last| last.t() == point.t()) {
            *last = merge(*last, point);
            return;
        }
        // A flat stretch needs only its ends. The newest point is left out of that, since it may yet be merged with.
        if let Some(last) = points.back()
            && points.iter().rev().take(3).filter(|old| old.values() == last.values()).count() == 3
        {
            points.remove(points.len() - 2);
        }
        let start = point.t().saturating_sub(SPAN);
        while points.len() >= MAX_POINTS || points.get(1).is_some_and(|second| second.t() <= start) {
            points.pop_front();
        }
        if points.len() == points.capacity() {
            // Doubling would overshoot the most that is ever kept.
            points.reserve_exact(points.len().clamp(3, 32).min(MAX_POINTS - points.len()));
        }
        points.push_back(point);
    }
}

#[derive(Clone, Debug)]
pub struct Timeline<P> {
    recent: Series<P, RECENT_SPAN, MAX_RECENT>,
    minutes: Series<P, MINUTES_SPAN, MAX_MINUTES>,
}

impl<P> Default for Timeline<P> {
    fn default() -> Self {
        Self { recent: Series(VecDeque::new()), minutes: Series(VecDeque::new()) }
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
        let Some((first, last)) = self.recent.0.front().zip(self.recent.0.back()) else { return Vec::new() };
        // While the decisions reach back into the first minute, a point for that would show a time before the start.
        let is_older = |minute: &&P| first.t() >= 60 && minute.t() < first.t();
        let mut minutes = Vec::from_iter(self.minutes.0.iter().take_while(is_older).copied());
        // A flat stretch that runs on into the recent decisions needs an end before them.
        let last_minute = first.t().saturating_sub(1) / 60 * 60;
        minutes.extend(minutes.last().filter(|last| last.t() < last_minute).map(|last| last.at(last_minute)));
        let minutes = minutes.into_iter().map(|minute| minute.unpack(epoch, Some(60)));
        let end = end.since(epoch).as_secs() as u32;
        let recent = self.recent.0.iter().copied().chain((last.t() < end).then(|| last.at(end)));
        minutes.chain(recent.map(|point| point.unpack(epoch, None))).collect()
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        (self.recent.0.capacity() + self.minutes.0.capacity()) * size_of::<P>()
    }
}
