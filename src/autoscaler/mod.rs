//! One revision's state machine. The daemon, `replay` and `simulate` only feed it.
//!
//! The autoscaler has two stages. Intake makes facts of scrapes and reports, and the engine makes decisions of facts.
//! A recording holds the facts, so a replay enters at the second stage.

#[cfg(test)]
mod bounds_tests;
pub mod budget;
pub mod calendar;
pub mod demand;
mod engine;
mod intake;
pub mod memory;
mod observed;
#[cfg(test)]
mod observing_tests;
pub mod policy;
pub mod remedy;
pub mod sample;
pub mod scaling;
pub mod settings;
pub mod signal;
#[cfg(test)]
pub mod tests;
pub mod time;
#[cfg(test)]
mod waits_tests;
pub mod window;
#[cfg(test)]
mod zero_tests;

pub use intake::Discovered;

use engine::Engine;
use intake::Intake;
use memory::Memory;
use sample::{Load, Scraped, Waits};
use scaling::{Claim, Decision, Observation, Start};
use settings::Settings;
use signal::Reading;
use time::Second;

pub enum Input<'a> {
    /// Windows and what has been learned carry over, the latter unless the metric changes.
    Settings(&'a Settings),
    Pods(Discovered),
    /// Since when this process has set the replicas, or `None` if it does not.
    Leadership(Option<Second>),
    Report {
        activator: &'a str,
        load: Load,
        /// `None` from an activator that does not measure them.
        waits: Option<Waits>,
    },
    /// The signals' readings, which come before the second's scrapes. They are facts already, which the caller records.
    Signals(&'a [Reading]),
    /// A second's scrapes, which end that second.
    Scraped(Scraped),
    /// As `Scraped`, for a second in which we could neither scrape nor hear reports.
    Missed(Scraped),
    /// Reports have come since the last second, and may call for a decision in this one: for a first pod, or for
    /// requests that have begun to wait.
    Wake,
    /// The budget's answer to `poll_claim`, in pods.
    Grant(u32),
    /// Replaces what has been learned, once there has been a sample. It is a fact already, which the caller records.
    Restore(&'a Memory),
    Recorded(Fact),
    /// No more is recorded of this second.
    SecondEnded,
    /// Since the last second and before this one, nothing changed and no request came.
    Rested,
}

/// All that decisions follow from, besides the settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    /// The revision starts afresh with its next sample.
    Added(Start),
    /// Loads of one second add up.
    Sample(Observation, Option<Load>),
    /// A decision out of turn, after adding this load to the second.
    Decision(Option<Load>),
    /// A decision out of turn for this many waiting requests, if the acting policy goes by those.
    Waiting(u32),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether the policies that do not act are computed too.
    pub compares_policies: bool,
    /// Whether facts are kept for `drain_facts`.
    pub records: bool,
}

pub struct Autoscaler {
    intake: Intake,
    engine: Engine,
    facts: Option<Vec<(Second, Fact)>>,
    /// Boxed, since it is large and is taken at once.
    decision: Option<Box<Decision>>,
}

impl Autoscaler {
    pub fn new(settings: &Settings, options: Options) -> Self {
        Self {
            intake: Intake::default(),
            engine: Engine::new(settings.clone(), options.compares_policies),
            facts: options.records.then(Vec::new),
            decision: None,
        }
    }

    /// `now` is the second that the input is about. Apart from a report's, it never decreases.
    pub fn handle(&mut self, now: Second, input: Input) {
        if let Input::Grant(pods) = input {
            self.grant(now, pods);
        }
        self.conclude();
        match input {
            Input::Grant(_) => {}
            Input::Settings(settings) => {
                self.engine.forget_unless_in(settings.metric);
                self.engine.change_settings(settings);
            }
            Input::Pods(discovered) => self.intake.discover(now, discovered),
            Input::Leadership(since) => self.intake.leader_since = since,
            Input::Report { activator, load, waits } => self.intake.reports.put(activator, load, waits, now),
            Input::Signals(readings) => {
                self.engine.signals.record(now, readings);
                self.intake.has_signal_asked |= self.engine.signals.have_asked();
            }
            Input::Scraped(scraped) => self.second(now, scraped),
            Input::Missed(scraped) => {
                self.intake.carry_over.miss(now);
                self.second(now, scraped);
            }
            Input::Wake => self.wake(now),
            Input::Restore(memory) => self.engine.restore(now, memory),
            Input::Recorded(fact) => self.apply(now, fact),
            Input::SecondEnded => {
                self.decision = self.engine.end_second(now).map(Box::new).or(self.decision.take())
            }
            Input::Rested => self.engine.rest_until(now),
        }
    }

    /// What the decision that is due asks of its budget. Without an answer it goes by the last grant, if any.
    pub fn poll_claim(&self) -> Option<Claim> {
        self.engine.claim()
    }

    /// Each input makes one decision at most.
    pub fn poll_decision(&mut self) -> Option<Decision> {
        self.conclude();
        self.decision.take().map(|decision| *decision)
    }

    /// Whether waiting requests call for an `Input::Wake`, in the first second that has no sample yet.
    pub fn is_wake_due(&self) -> bool {
        self.acts_on_waiting() && self.intake.has_queue_grown()
    }

    fn acts_on_waiting(&self) -> bool {
        policy::acts_on_waiting(self.engine.settings.policy) && !self.engine.is_at_zero()
    }

    pub fn drain_facts(&mut self) -> impl Iterator<Item = (Second, Fact)> {
        self.facts.iter_mut().flat_map(|facts| facts.drain(..))
    }

    /// The first second whose decision may differ from `last` although no request comes and the pods stay as
    /// they are; `None` if none may. The seconds before it can be left out, with `Input::Rested`.
    pub fn next_deadline(&self, last: &Decision) -> Option<Second> {
        self.engine.next_deadline(last)
    }

    /// For a revision at zero with nothing left in its windows: the second, `latest` at most, before which each
    /// decision repeats `last` unless an input changes.
    pub fn stays_at_zero_until(&self, last: &Decision, latest: Second) -> Option<Second> {
        self.engine.stays_at_zero_until(last, latest)
    }

    /// What has been learned by `now`; `None` before any load.
    pub fn memory(&self, now: Second) -> Option<Memory> {
        self.engine.memory(now)
    }

    pub fn settings(&self) -> &Settings {
        &self.engine.settings
    }

    /// The EBC that decides the mode, which before any load is known is that of the initial scale.
    pub fn excess_burst_capacity(&self) -> Option<i64> {
        self.engine.excess_burst_capacity()
    }

    fn conclude(&mut self) {
        if let Some(decision) = self.engine.conclude() {
            self.decision = Some(Box::new(decision));
        }
    }

    /// A replay must know the grant before the decision that it answers, so it goes in as a sample without load.
    fn grant(&mut self, now: Second, pods: u32) {
        self.intake.grant = Some(pods);
        if let Some((seen, facts)) = self.engine.change_grant(pods).zip(self.facts.as_mut()) {
            let is_out_of_turn = matches!(facts.last(), Some((_, Fact::Decision(_) | Fact::Waiting(_))));
            facts.insert(facts.len() - usize::from(is_out_of_turn), (now, Fact::Sample(seen, None)));
        }
    }

    fn second(&mut self, now: Second, scraped: Scraped) {
        let Some((seen, load)) = self.intake.sample(now, self.engine.settings.stable_window, scraped) else {
            return;
        };
        self.observe(now, seen, load);
        self.handle(now, Input::SecondEnded);
        if !now.is_decision_time() && seen.ready_pods == 0 && load.is_some() && self.engine.is_at_zero() {
            // A request was waiting before it was known that no pod is ready.
            self.apply(now, Fact::Decision(None));
        }
    }

    fn wake(&mut self, now: Second) {
        if self.acts_on_waiting()
            && let Some(waiting) = self.intake.take_grown_queue()
        {
            return self.apply(now, Fact::Waiting(waiting));
        }
        let Some(load) = self.intake.unsampled_report(now).filter(|_| self.engine.is_at_zero()) else {
            return;
        };
        if let Some(seen) = self
            .intake
            .between_seconds(now, self.engine.settings.stable_window, self.engine.seen())
            .filter(|&it| Some(it) != self.engine.seen())
        {
            self.observe(now, seen, None);
        }
        if self.engine.seen().is_some() {
            self.intake.ahead = Some(load);
            self.apply(now, Fact::Decision(Some(load)));
        }
    }

    fn observe(&mut self, now: Second, seen: Observation, load: Option<Load>) {
        if self.engine.seen().is_none() {
            self.apply(now, Fact::Added(self.intake.discovered.start));
        }
        self.apply(now, Fact::Sample(seen, load));
    }

    fn apply(&mut self, now: Second, fact: Fact) {
        self.facts.iter_mut().for_each(|facts| facts.push((now, fact)));
        self.decision = self.engine.apply(now, fact).map(Box::new).or(self.decision.take());
    }
}
