//! Surprises: the times when demand came faster than reacting to it could start pods.
//!
//! They are found on paper, so they are the same whether or not real pods were ready for them. They are all the
//! evidence that there is for having pods ahead of demand.

use serde::{Deserialize, Serialize};

use super::terms::Terms;
use crate::autoscaler::demand::Tick;

pub const MAX_SURPRISES: usize = 96;
/// In seconds. Two weeks and a day, so that a weekly surprise can be seen to come back.
const MAX_AGE: i64 = 15 * 86_400;
/// A surprise is over after this many seconds without a shortage.
const CALM_SECONDS: i64 = 10;
/// A surprise is as likely to come again as one over its age, to which this many seconds are added.
const MIN_AGE: f64 = 600.0;
/// A demand is sustained if it lasts for this many times the longest wait.
const SUSTAINED_WAITS: f64 = 5.0;
/// The fewer surprises there have been, the likelier is a higher one, and the slower pods start, the more that costs.
/// Each peak gets this many square roots of itself as headroom for each second of lead, over their number.
const HEADROOM: f64 = 0.1;
/// One surprise is no pattern. So pods go no further than this many times those for the second highest.
const ABOVE_SECOND: f64 = 1.2;
/// Half of the missing pods spare less than half of the delays, since a queue builds. This is how much less.
const QUEUEING: f64 = 0.5;

/// Narrow types, since a revision keeps many.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Surprise {
    /// In Unix seconds.
    pub began: i64,
    pub seconds: u16,
    /// The timer that accounts for it, or 0.
    pub timer: u16,
    /// The seats that reacting had ready, and the fewest that would have kept the waits short.
    pub base: f32,
    pub peak: f32,
    /// How many requests reacting would have delayed.
    pub requests: f32,
    /// How busy the revision had been, in requests a second.
    pub activity: f32,
}

impl Surprise {
    pub fn ended(&self) -> i64 {
        self.began + i64::from(self.seconds)
    }

    /// How many requests a second such surprises may be expected to delay, but for a common factor.
    fn weight(&self, now: i64) -> f64 {
        f64::from(self.requests) / ((now - self.began).max(0) as f64 + MIN_AGE)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surprises {
    /// Oldest first.
    pub past: Vec<Surprise>,
    pub current: Option<Surprise>,
    /// The seat-seconds of work that reacting would be behind.
    backlog: f64,
    /// The sustained demand, in seats.
    sustained: f64,
}

impl Surprises {
    /// `ready` are the pods that reacting would have. Returns a surprise once it is over.
    pub fn observe(&mut self, tick: &Tick, ready: f64, activity: f64, terms: &Terms) -> Option<Surprise> {
        let capacity = ready * terms.seats_per_pod;
        self.backlog =
            if tick.has_load { terms.queue.backlog_after(self.backlog, tick.seats, capacity) } else { 0.0 };
        self.sustained += (tick.seats - self.sustained) / (1.0 + SUSTAINED_WAITS * terms.queue.max_wait);
        let share = terms.delayed_share(ready, tick.seats, self.backlog);
        if !tick.has_load || share <= 0.5 {
            let over =
                self.current.take_if(|it| !(it.began..=it.ended() + CALM_SECONDS).contains(&tick.wall));
            return over.filter(|it| it.requests > 0.0 && it.peak > 0.0);
        }
        let new = Surprise {
            began: tick.wall,
            base: narrow(capacity),
            activity: narrow(activity),
            ..Surprise::default()
        };
        let surprise = self.current.get_or_insert(new);
        surprise.requests = narrow(f64::from(surprise.requests) + tick.arrivals * share);
        if tick.seats > capacity {
            surprise.seconds = (tick.wall - surprise.began).clamp(0, u16::MAX.into()) as u16;
            surprise.peak = surprise.peak.max(narrow(self.sustained.max(tick.seats * terms.unqueued(1.0))));
        }
        None
    }

    /// The least telling makes room, so that a large weekly surprise outlasts many small ones.
    pub fn keep(&mut self, surprise: Surprise) {
        self.past.retain(|past| surprise.began - past.began <= MAX_AGE);
        let weights = self.past.iter().map(|past| past.weight(surprise.began)).enumerate();
        if self.past.len() >= MAX_SURPRISES
            && let Some((least, _)) = weights.min_by(|a, b| a.1.total_cmp(&b.1))
        {
            self.past.remove(least);
        }
        // Doubling would leave room that most revisions never use.
        self.past.reserve_exact(1);
        self.past.push(surprise);
    }

    /// Each surprise, with the requests a second that its like may delay at any time. One from a busier time
    /// counts for less, so that pods do not stand by all night for what happens by day. `watched` is in seconds.
    pub fn at_any_time(
        &self,
        now: i64,
        watched: f64,
        activity: f64,
    ) -> impl Iterator<Item = (&Surprise, f64)> {
        // With this factor, the weights of surprises that come at a steady rate add up to that rate.
        let factor = (watched / MIN_AGE).ln_1p().clamp(0.3, 5.0);
        self.past.iter().map(move |surprise| {
            (surprise, surprise.weight(now) / factor * (activity / f64::from(surprise.activity)).min(1.0))
        })
    }
}

fn narrow(value: f64) -> f32 {
    (value as f32).min(f32::MAX)
}

/// Pods to have ready for surprises.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cover {
    pub pods: f64,
    /// The requests a second that these pods are expected to spare a delay.
    pub spared: f64,
}

/// The count for which pods and delays together cost least, given the requests a second that each surprise may delay
/// and the `price` of a delay in pod-seconds. Each surprise gets at least `spare_pods` as headroom, but for
/// that no more than six times its peak.
pub fn cheapest_cover<'a>(
    risks: impl Iterator<Item = (&'a Surprise, f64)>,
    spare_pods: f64,
    price: f64,
    terms: &Terms,
) -> Cover {
    let risks = Vec::from_iter(risks);
    let headroom = HEADROOM * terms.lead / risks.len().max(1) as f64;
    let risks = Vec::from_iter(risks.into_iter().map(|(surprise, rate)| {
        let peak = f64::from(surprise.peak);
        let spare = (spare_pods * terms.seats_per_pod).min(6.0 * peak);
        let pods = terms.pods_for(peak + (headroom * peak.sqrt()).max(spare)).max(1.0);
        (pods, (pods - f64::from(surprise.base) / terms.seats_per_pod).max(1.0), rate)
    }));
    let (highest, second) = risks.iter().fold((0.0_f64, 0.0_f64), |(highest, second), &(pods, ..)| {
        (highest.max(pods), second.max(highest.min(pods)))
    });
    let most = highest.min((second * ABOVE_SECOND).floor());
    let delayed = |ready: f64| -> f64 {
        let of_one = |&(pods, lacking, rate): &(f64, f64, f64)| {
            let share = ((pods - ready) / lacking).clamp(0.0, 1.0);
            rate * (share + QUEUEING * share * (1.0 - share))
        };
        risks.iter().map(of_one).sum()
    };
    let uncovered = delayed(0.0);
    let (mut best, mut least_cost, mut pods) = (Cover::default(), price * uncovered, 0.0_f64);
    while pods < most.min(least_cost) {
        pods = (pods + 1.0).max((pods * 1.1).floor()).min(most);
        let left = delayed(pods);
        if pods + price * left < least_cost {
            (best, least_cost) = (Cover { pods, spared: uncovered - left }, pods + price * left);
        }
    }
    best
}
