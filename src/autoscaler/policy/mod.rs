//! Policies: how many pods the load calls for. `scaling` then bounds the count of the one that acts.

mod goal;
mod kpa;

pub use goal::Learned;

use super::demand::{Demand, Tick};
use super::scaling::{LoadState, Observation, Recommendation, Start};
use super::settings::{PolicyName, Settings};
use super::time::Second;

/// A new instance of the policy of that name.
pub fn start(name: PolicyName, now: Second, start: Start, seen: &Observation) -> Box<dyn Policy> {
    match name {
        PolicyName::Kpa => kpa::start(now, start, seen),
        PolicyName::Goal => goal::start(now, start, seen),
    }
}

/// Whether the policy decides at once when requests begin to wait. Knative's keeps to its clock.
pub fn acts_on_waiting(name: PolicyName) -> bool {
    name == PolicyName::Goal
}

pub trait Policy: Send {
    /// Called for each second whose load is known, whether or not the policy acts.
    fn observe(&mut self, _tick: &Tick, _settings: &Settings, _demand: &Demand) {}

    /// Called at each decision at which the load is known, or was within the stable window.
    fn recommend(&mut self, input: &PolicyInput) -> Recommendation;

    /// When the policy may next change its count although no request comes, once the windows have emptied.
    /// Until then, seconds without load need not be observed.
    fn next_deadline(&self, _now: Second) -> Option<Second> {
        None
    }

    /// What is to outlast a restart, if anything has been learned.
    fn learned(&self) -> Option<Learned> {
        None
    }

    /// Replaces what has been learned. `learned` is sound, and the seconds since it was taken were not observed.
    fn restore(&mut self, _learned: &Learned) {}

    /// Drops what has been learned, since the load is now in another unit.
    fn forget(&mut self) {}
}

/// All that a policy may go by.
pub struct PolicyInput<'a> {
    pub now: Second,
    /// `now` by the wall clock, in Unix seconds.
    pub wall: i64,
    pub settings: &'a Settings,
    pub seen: &'a Observation,
    pub load_state: LoadState,
    pub demand: &'a Demand,
    /// A request at zero has called for this decision, before its second is over.
    pub is_waking: bool,
    /// The requests that wait for a seat right now, at a decision out of turn that they have called for; else 0.
    /// Such a decision comes when a queue forms and when it has doubled, so the policy must hold what it asks for.
    pub waiting: f64,
}
