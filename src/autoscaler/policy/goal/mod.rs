//! The fewest pods that keep the share of delayed requests within a goal.
//!
//! Four things ask for pods, and the largest count wins: the rule that has done best on the recent past, a
//! backlog, a burst that is due, and a visit that is likely.

mod bursts;
mod forecast;
mod idle;
mod reason;
mod rule;
#[cfg(test)]
mod tests;
mod trials;
mod visits;

use std::sync::Arc;
use std::time::Duration;

use super::{Policy, PolicyInput};
use crate::autoscaler::demand::{Demand, Tick};
use crate::autoscaler::scaling::{Observation, Recommendation, Start, pods};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;
use bursts::{BurstEvent, Bursts};
use forecast::{Forecast, Horizon};
use reason::{Driver, GoalReason};
use rule::{HeldCount, Outlook};
use trials::Trials;
use visits::Visits;

/// In seconds: a decision comes every two, so pods that are wanted at a time are asked for this much earlier.
const DECISION_INTERVAL_SECONDS: f64 = 2.0;

struct Goal {
    started_at: Second,
    pods_at_start: u32,
    /// The pods for the requests which last waited, and until when they are asked for.
    for_waiting: Option<(f64, Second)>,
    /// Allocated with the first load, so that a revision at zero costs nothing.
    learned: Option<Box<Learned>>,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Learned {
    forecast: Forecast,
    /// Restored after a burst that repeats, which is provided for by itself.
    before_burst: Forecast,
    trials: Trials,
    held: HeldCount,
    /// While a backlog lasts, pods that are starting for it are not given up as its estimate wavers.
    for_backlog: HeldCount,
    bursts: Bursts,
    visits: Visits,
    /// The seconds from a rise in demand until a pod for it is ready.
    lead: f64,
    /// Requests are still waiting because there was no pod.
    is_cold: bool,
}

pub fn start(now: Second, start: Start, seen: &Observation) -> Box<dyn Policy> {
    Box::new(Goal { started_at: now, pods_at_start: start.pods(seen), for_waiting: None, learned: None })
}

impl Policy for Goal {
    fn observe(&mut self, tick: &Tick, settings: &Settings, demand: &Demand) {
        if tick.has_load || self.learned.is_some() {
            self.learned.get_or_insert_with(|| Box::new(Learned::new(tick))).observe(tick, settings, demand);
        }
    }

    fn recommend(&mut self, input: &PolicyInput) -> Recommendation {
        let &PolicyInput { now, settings, demand, is_waking, .. } = input;
        // What was learned before a restart is gone, so the pods that were there stand in for it.
        let guard = settings.stable_window.saturating_sub(now.since(self.started_at));
        let at_start =
            if guard.is_zero() || self.pods_at_start < 2 { 0.0 } else { self.pods_at_start.into() };
        self.for_waiting.take_if(|&mut (_, until)| until <= now);
        let (queue, ready) = (demand.queue(settings), input.seen.ready_pods);
        let is_too_long = input.waiting * queue.duration > queue.max_wait * settings.capacity(ready);
        let seated = if is_too_long { f64::from(ready) + 1.0 } else { 0.0 };
        if input.waiting > 0.0 && self.for_waiting.is_none_or(|(pods, _)| pods < seated) {
            self.for_waiting = Some((seated, now + demand.startup(settings).as_secs() as i64 + 2));
        }
        let for_waiting = self.for_waiting.map_or(0.0, |(pods, _)| pods);
        let asks = [
            (f64::from(is_waking).max(for_waiting), Driver::Request),
            (at_start, Driver::Start { left: guard }),
        ];
        let asks = asks.into_iter().chain(self.learned.iter().flat_map(|it| it.asks(input)));
        let (count, driver) =
            asks.fold((0.0, Driver::Idle), |most, ask| if ask.0 > most.0 { ask } else { most });
        let why = GoalReason::new(pods(count), driver, settings, demand);
        Recommendation { pods: pods(count), panic: None, reason: Some(Arc::new(why)) }
    }

    fn next_deadline(&self, now: Second) -> Option<Second> {
        let Learned { visits, bursts, lead, .. } = self.learned.as_deref()?;
        let lead = lead + DECISION_INTERVAL_SECONDS;
        let changes = [visits.next_change(now, lead), bursts.next_change(now, lead as i64)];
        if visits.is_over() && self.for_waiting.is_none() {
            changes.into_iter().flatten().min()
        } else {
            Some(now + 1)
        }
    }

    fn learned(&self) -> Option<Learned> {
        self.learned.as_deref().cloned()
    }

    fn restore(&mut self, learned: &Learned) {
        self.learned = Some(Box::new(learned.clone()));
    }
}

impl Learned {
    /// Whether the policy can go on from this, which has come from outside.
    pub fn is_sound(&self) -> bool {
        self.lead >= 0.0 && self.visits.idle_times.is_sound()
    }

    fn new(first: &Tick) -> Self {
        Self {
            forecast: Forecast::default(),
            before_burst: Forecast::default(),
            trials: Trials::new(),
            held: HeldCount::default(),
            for_backlog: HeldCount::default(),
            bursts: Bursts::default(),
            visits: Visits::new(first),
            lead: 0.0,
            is_cold: true,
        }
    }

    fn outlook(&self, now: Second, settings: &Settings, demand: &Demand) -> Outlook {
        Outlook {
            forecast: self.forecast,
            burst: self.bursts.due(now, (self.lead + DECISION_INTERVAL_SECONDS) as i64),
            queue: demand.queue(settings),
            lead: self.lead,
            seats_per_pod: settings.capacity_per_pod,
        }
    }

    fn observe(&mut self, tick: &Tick, settings: &Settings, demand: &Demand) {
        // On average, a rise shows in a decision one second after it began.
        self.lead = (demand.startup(settings) + Duration::from_secs(1)).as_secs_f64();
        self.visits.observe(tick, settings, self.forecast.seats(Horizon::Minute), self.lead);
        if self.visits.has_just_ended() {
            self.bursts.rest();
            // A visit that was nothing but a burst that repeats needs no pods before the next is due.
            let is_all_burst = self.bursts.is_expected() && self.forecast.is_empty();
            let pods = if is_all_burst { 0.0 } else { self.held.pods.max(1.0).into() };
            self.visits.plan(settings, pods, self.lead);
        }
        // The rules are judged on visits alone, and each begins with the pods that the last one ended with.
        if self.visits.is_over()
            && self.bursts.due(tick.t, (self.lead + DECISION_INTERVAL_SECONDS) as i64).is_none()
        {
            return;
        }
        self.is_cold = tick.ready_pods == 0 || (self.is_cold && tick.delayed > 0.0);
        match self.bursts.observe(tick, settings.capacity_per_pod) {
            Some(BurstEvent::Began) => self.before_burst = self.forecast,
            Some(BurstEvent::Passed { is_new_pattern }) => {
                (self.forecast, self.held) = (self.before_burst, HeldCount::default());
                self.trials.release();
                if is_new_pattern {
                    self.trials.forget();
                }
            }
            None => {}
        }
        self.forecast.observe(tick, demand.queue(settings), self.lead);
        let outlook = self.outlook(tick.t, settings, demand);
        self.trials.observe(tick, &outlook, self.is_cold);
        if tick.t.is_decision_time() {
            self.trials.choose(settings.max_delayed);
        }
        self.held.follow(self.trials.pods(&outlook), self.lead);
        let needed = outlook.pods_for_backlog(demand.backlog(), tick.ready_pods.into());
        if needed <= tick.ready_pods.into() || !tick.has_load {
            self.for_backlog = HeldCount::default();
        }
        self.for_backlog.follow(if tick.has_load { needed } else { 0.0 }, self.lead);
    }

    fn asks(
        &self,
        &PolicyInput { now, settings, demand, is_waking, .. }: &PolicyInput,
    ) -> [(f64, Driver); 3] {
        let (outlook, rule, held) =
            (self.outlook(now, settings, demand), self.trials.rule(), self.held.pods.into());
        let usual = if !self.visits.is_over() || is_waking {
            let horizon = rule.horizon;
            let seats =
                self.forecast.seats(if let Horizon::Fixed(_) = horizon { Horizon::Minute } else { horizon });
            (held, Driver::Demand { horizon, seats, is_learning: self.trials.is_learning() })
        } else {
            (
                self.visits.pods(now, self.lead + DECISION_INTERVAL_SECONDS),
                Driver::Visit { idle_for: self.visits.idle_for(now) },
            )
        };
        let burst = outlook
            .burst
            .map_or(Driver::Idle, |burst| Driver::Burst { seats: burst.seats, period: burst.period });
        let backlog = self.for_backlog.pods.into();
        [usual, (outlook.pods_for_burst(), burst), (backlog, Driver::Backlog { seconds: demand.backlog() })]
    }
}
