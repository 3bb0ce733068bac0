//! What a revision has learned, in a form that can outlast the process.

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use super::time::Second;
use super::{demand, policy};

/// In seconds. Two weeks and a day, so that a weekly pattern outlasts one missed week.
pub const MAX_AGE: i64 = 15 * 86_400;
/// In seconds: how long it takes for what was watched to count 1/e as much.
const FADING_TIME: f64 = 7.0 * 86_400.0;

/// All times in it are by the wall clock, so the time until a restore is only seconds that were not observed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Memory {
    /// In Unix seconds. The stored format has this outside the packed part.
    #[serde(skip)]
    pub saved_at: i64,
    /// The revision's metric, in whose unit the rest is. No other setting changes what it means.
    pub(super) metric: String,
    /// How long the revision had been watched by `saved_at`, in seconds of which the older count less.
    pub watched_seconds: f32,
    pub(super) demand: demand::Learned,
    pub(super) policy: policy::Learned,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("it is damaged")]
    Unsound,
    #[error("it is too old: it was saved {0} days ago")]
    TooOld(i64),
    #[error("it was saved {0} days in the future")]
    FromTheFuture(i64),
    #[error("it was learned for another metric")]
    OtherMetric,
}

impl Memory {
    /// `wall` is the present, in Unix seconds.
    pub fn check(&self, settings: &Settings, wall: i64) -> Result<(), Unusable> {
        let age = wall.saturating_sub(self.saved_at);
        if !(self.demand.is_sound()
            && self.policy.is_sound()
            && (0.0..f32::MAX).contains(&self.watched_seconds))
        {
            Err(Unusable::Unsound)
        } else if age > MAX_AGE {
            Err(Unusable::TooOld(age / 86_400))
        } else if age < -MAX_AGE {
            Err(Unusable::FromTheFuture(age / -86_400))
        } else if self.metric != settings.metric.name() {
            Err(Unusable::OtherMetric)
        } else {
            Ok(())
        }
    }

    /// Whether this has seen more of the recent past than `present`. A new process loses to what is stored, and a
    /// standby that has watched all along does not. Equal lineages differ by rounding, hence the second of margin.
    pub fn has_seen_more_than(&self, present: &Self) -> bool {
        self.watched_by(present.saved_at) > f64::from(present.watched_seconds) + 1.0
    }

    pub(super) fn watched_by(&self, wall: i64) -> f64 {
        f64::from(self.watched_seconds).min(FADING_TIME)
            * faded(wall.saturating_sub(self.saved_at).max(0) as f64)
    }
}

/// The time for which a running revision has been watched, by this process and by those whose memory it has.
#[derive(Clone, Copy)]
pub(super) struct Watched {
    pub inherited_seconds: f64,
    pub since: Second,
}

impl Watched {
    pub fn seconds_by(self, now: Second) -> f64 {
        let kept = faded(now.since(self.since).as_secs_f64());
        self.inherited_seconds * kept + FADING_TIME * (1.0 - kept)
    }
}

fn faded(seconds: f64) -> f64 {
    (-seconds / FADING_TIME).exp()
}
