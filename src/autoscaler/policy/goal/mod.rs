//! The fewest pods that keep the share of delayed requests within a goal.
//!
//! A delay has a price in pod-seconds, which rises as real requests use up the goal's budget. A pod is asked for if
//! the delays that it spares are worth more than it costs. That test is applied three times, and the largest count
//! wins: to the forecast's error (`reaction`), to the surprises that may come at any time (`surprises`), and to those
//! that come back at a steady period (`timers`). A queue that forms all the same is worked off (`backlog`).

mod backlog;
#[cfg(test)]
mod edge_tests;
mod forecast;
mod held;
mod learned;
mod pipeline;
mod price;
mod reaction;
mod reason;
mod runs;
mod surprises;
mod terms;
#[cfg(test)]
mod tests;
mod timers;

use std::sync::Arc;

pub use learned::Learned;

use super::{Policy, PolicyInput};
use crate::autoscaler::demand::{Demand, Tick};
use crate::autoscaler::scaling::{Observation, Recommendation, Start, pods};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;
use reason::{Driver, GoalReason};
use terms::Terms;

/// In seconds: from a rise in demand until the decision that answers it has been acted on.
const DECISION_LAG: f64 = 2.0;
/// A goal of no delay at all counts as this share, since it would give a delay no finite price.
const MIN_DELAYED: f64 = 1e-6;
/// In seconds: how long a pod for waiting requests is asked for. By then the samples show their queue, or it is gone.
const WAITING_HOLD: i64 = 4;

struct Goal {
    started_at: Second,
    pods_at_start: u32,
    /// The pods for the requests which last waited, and until when they are asked for.
    for_waiting: Option<(f64, Second)>,
    /// The seconds to add to the autoscaler's time for the Unix seconds that `learned` goes by.
    wall_offset: i64,
    /// Allocated with the first load, so that a revision at zero costs nothing.
    learned: Option<Box<Learned>>,
}

pub fn start(now: Second, start: Start, seen: &Observation) -> Box<dyn Policy> {
    Box::new(Goal {
        started_at: now,
        pods_at_start: start.pods(seen),
        for_waiting: None,
        wall_offset: seen.wall_offset_seconds,
        learned: None,
    })
}

fn terms(settings: &Settings, demand: &Demand) -> Terms {
    Terms {
        seats_per_pod: settings.capacity_per_pod,
        max_delayed: settings.max_delayed.max(MIN_DELAYED),
        lead: demand.startup(settings).as_secs_f64() + DECISION_LAG,
        is_cold_start_late: demand.is_cold_start_late(settings),
        queue: demand.queue(settings),
    }
}

impl Policy for Goal {
    fn observe(&mut self, tick: &Tick, settings: &Settings, demand: &Demand) {
        self.wall_offset = tick.wall - tick.t.0;
        if tick.has_load || self.learned.is_some() {
            let learned = self.learned.get_or_insert_with(|| Box::new(Learned::new(tick.wall)));
            learned.observe(tick, demand.backlog(), &terms(settings, demand));
        }
    }

    fn recommend(&mut self, input: &PolicyInput) -> Recommendation {
        let &PolicyInput { now, wall, settings, demand, is_waking, .. } = input;
        let terms = terms(settings, demand);
        // The pods that were there stand in for the seconds that a restart has missed.
        let guard = settings.stable_window.saturating_sub(now.since(self.started_at));
        let at_start =
            if guard.is_zero() || self.pods_at_start < 2 { 0.0 } else { self.pods_at_start.into() };
        let learned = self.learned.iter().flat_map(|learned| asks(learned, wall, demand, &terms));
        let (count, driver) =
            learned.chain([(at_start, Driver::Start { left: guard })]).fold((0.0, Driver::Idle), larger);
        let for_waiting = self.pods_for_waiting(input, &terms).max(is_waking.into());
        let (count, driver) = larger((count, driver), (for_waiting, Driver::Request));
        let why = GoalReason::new(pods(count), driver, input, self.learned.as_deref());
        Recommendation { pods: pods(count), panic: None, reason: Some(Arc::new(why)) }
    }

    fn next_deadline(&self, now: Second) -> Option<Second> {
        let learned = self.learned.as_ref().and_then(|learned| learned.next_deadline());
        let learned = learned.map(|wall| (Second(wall) - self.wall_offset).max(now + 1));
        self.for_waiting.map(|_| now + 1).or(learned)
    }

    fn learned(&self) -> Option<Learned> {
        self.learned.as_deref().cloned()
    }

    fn restore(&mut self, learned: &Learned) {
        self.learned = Some(Box::new(learned.clone()));
    }

    fn forget(&mut self) {
        self.learned = None;
    }
}

impl Goal {
    /// One more pod at once for a queue that would outlast the longest wait. The samples then tell how many more.
    fn pods_for_waiting(
        &mut self,
        &PolicyInput { now, seen, waiting, .. }: &PolicyInput,
        terms: &Terms,
    ) -> f64 {
        self.for_waiting.take_if(|&mut (_, until)| until <= now);
        let ready = f64::from(seen.ready_pods);
        if waiting * terms.work() > terms.queue.max_wait * ready * terms.seats_per_pod {
            self.for_waiting = Some((ready + 1.0, now + WAITING_HOLD));
        }
        self.for_waiting.map_or(0.0, |(pods, _)| pods)
    }
}

/// The first wins a tie.
fn larger(first: (f64, Driver), second: (f64, Driver)) -> (f64, Driver) {
    if second.0 > first.0 { second } else { first }
}

fn asks(learned: &Learned, wall: i64, demand: &Demand, terms: &Terms) -> [(f64, Driver); 4] {
    let reacting = learned.reaction.pods();
    let timer = learned.timers.due(wall, terms.lead).map_or((0.0, Driver::Idle), |timer| {
        (timer.pods, Driver::Timer { seats: timer.peak.into(), period: timer.period })
    });
    [
        (reacting, Driver::Demand { seats: learned.reaction.forecast.seats }),
        (
            learned.standby.pods,
            Driver::Standby { for_demand: pods(reacting), spared: learned.spared_share() },
        ),
        timer,
        (learned.for_backlog.pods, Driver::Backlog { seconds: demand.backlog() }),
    ]
}
