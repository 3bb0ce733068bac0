//! The states of a revision whose beginning and end get an Event: a stale load, stale signals and a pause.

use std::time::Duration;

use tokio::time::Instant;

use super::Notice;
use crate::revision::{Explanation, Status};

/// How long a change must last before it is told, so that one failed scrape gives no Event.
pub const SETTLING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Topic {
    Load,
    Signals,
    Pause,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Load, Self::Signals, Self::Pause];

    /// `None` in the usual state. Otherwise the text tells the states apart, and leaves out the errors, which vary.
    fn state(self, status: &Status) -> Option<String> {
        match self {
            Self::Load => {
                status.is_stale().then(|| "The load cannot be read, so the count will not fall.".to_owned())
            }
            Self::Signals => {
                let stale = status.decision.as_ref()?.signals.iter().filter(|signal| signal.stale);
                let sentences =
                    Vec::from_iter(stale.map(|signal| format!("The signal {} is stale.", signal.name)));
                (!sentences.is_empty()).then(|| sentences.join(" "))
            }
            Self::Pause => status.decision.as_ref()?.paused.map(Explanation::of_pause),
        }
    }

    fn beginning(self, state: &str, status: &Status) -> Notice {
        let with = |errors: Vec<String>| format!("{state} {}", errors.join("; ")).trim_end().to_owned();
        match self {
            Self::Load => Notice::warning("StaleLoad", with(Vec::from_iter(status.likely_error()))),
            Self::Signals => {
                let errors =
                    status.signal_problems.iter().map(|(name, failure)| format!("{name}: {failure}"));
                Notice::warning("StaleSignal", with(errors.collect()))
            }
            Self::Pause => Notice::normal("Paused", state),
        }
    }

    fn end(self) -> Notice {
        match self {
            Self::Load => Notice::normal("LoadRecovered", "The load is no longer stale."),
            Self::Signals => Notice::normal("SignalRecovered", "No signal is stale any longer."),
            Self::Pause => {
                Notice::normal("Resumed", "The pause is over, and the count follows the load again.")
            }
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Transition {
    Began(Notice),
    Ended(Notice),
}

pub struct StateTracker {
    topic: Topic,
    told: Option<String>,
    /// Since when the state has been another than `told`.
    differs_since: Option<Instant>,
}

impl StateTracker {
    pub fn new(topic: Topic) -> Self {
        Self { topic, told: None, differs_since: None }
    }

    pub fn is_settling(&self) -> bool {
        self.differs_since.is_some()
    }

    pub fn observe(&mut self, status: &Status, now: Instant) -> Option<Transition> {
        let state = self.topic.state(status);
        self.differs_since = (state != self.told).then(|| self.differs_since.unwrap_or(now));
        self.differs_since.take_if(|since| now - *since >= SETTLING_TIME)?;
        self.told = state;
        Some(match &self.told {
            Some(state) => Transition::Began(self.topic.beginning(state, status)),
            None => Transition::Ended(self.topic.end()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::scaling::{Decision, SignalCount};
    use crate::autoscaler::settings::Pause;

    /// The second and the reason of each Event, with a decision for each second.
    fn told(decide: impl Fn(u64) -> Decision) -> Vec<(u64, &'static str)> {
        let (mut trackers, start, mut told) = (Topic::ALL.map(StateTracker::new), Instant::now(), Vec::new());
        for second in 0..60 {
            let status = Status { decision: Some(decide(second)), ..Status::default() };
            let now = start + Duration::from_secs(second);
            for transition in trackers.iter_mut().filter_map(|tracker| tracker.observe(&status, now)) {
                let (Transition::Began(notice) | Transition::Ended(notice)) = transition;
                told.push((second, notice.reason));
            }
        }
        told
    }

    #[test]
    fn staleness_is_told_once_it_has_lasted_and_not_while_it_flaps() {
        assert_eq!(told(|second| Decision { stale: second % 8 < 4, ..Decision::default() }), []);
        let lasting = told(|second| Decision { stale: second < 30 && second != 20, ..Decision::default() });
        assert_eq!(lasting, [(5, "StaleLoad"), (35, "LoadRecovered")]);
        let signal =
            |stale| SignalCount { name: "queue".into(), load: None, target: 1.0, pods: 0, stale, rule: None };
        let lasting = told(|second| Decision { signals: vec![signal(second < 30)], ..Decision::default() });
        assert_eq!(lasting, [(5, "StaleSignal"), (35, "SignalRecovered")]);
    }

    #[test]
    fn each_pause_is_told_and_then_its_end() {
        let pauses = [Some(Pause::Held), Some(Pause::Pinned(2)), None];
        let told = told(|second| Decision { paused: pauses[second as usize / 20], ..Decision::default() });
        assert_eq!(told, [(5, "Paused"), (25, "Paused"), (45, "Resumed")]);
    }
}
