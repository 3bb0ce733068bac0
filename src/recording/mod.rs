//! Recordings: JSON Lines of what was observed of each revision, second by second. Older ones are packed.

mod decided;
mod fields;
pub mod pack;
mod read;
pub mod recorder;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use decided::RecordedDecision;
pub use read::Reader;
pub use write::{OPENING, write};

use crate::autoscaler::Fact;
use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::{Observation, Start};
use crate::autoscaler::settings::{Annotations, AutoscalerConfig, Definition, Prefix};
use crate::autoscaler::signal::Reading;
use crate::autoscaler::time::Second;
use crate::revision::RevisionId;
use crate::revision::state::StoredState;

/// The version of the lines; packed blocks have their own. It goes up only for a change that an older reader would
/// misread. New fields and events do not count.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Line {
    Sample(Sample),
    Event(Second, Event),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sample {
    pub t: Second,
    #[serde(flatten)]
    pub id: RevisionId,
    #[serde(flatten)]
    pub seen: Observation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rps: Option<f64>,
}

/// What else the daemon must record to be replayed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Opens each file, and each run of the daemon. Files of one run have the same `run`.
    Start {
        version: u32,
        run: String,
        /// Whether the loads that follow were rounded. Absent if they never may be, for lack of `RecordedDecision`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rounded: Option<bool>,
    },
    /// Comes before a revision's first line in a file, and when its settings change. They are kept as written, so
    /// that a later release resolves them as it would the same config.
    Settings {
        #[serde(flatten)]
        id: RevisionId,
        autoscaler: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        container_concurrency: u32,
    },
    /// The revision starts afresh with its next line.
    Added {
        #[serde(flatten)]
        id: RevisionId,
        #[serde(flatten)]
        start: Start,
    },
    /// A decision out of turn, after adding this load to the second.
    Decision {
        #[serde(flatten)]
        id: RevisionId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        concurrency: Option<f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rps: Option<f64>,
    },
    /// A decision out of turn for waiting requests. An older reader would take a `decision` for a wake.
    Waiting {
        #[serde(flatten)]
        id: RevisionId,
        waiting_requests: u32,
    },
    /// The signals' totals, which come before the second's sample. A `null` total was not read.
    Signals {
        #[serde(flatten)]
        id: RevisionId,
        totals: BTreeMap<Arc<str>, Option<f64>>,
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        stale_signals: BTreeSet<Arc<str>>,
    },
    /// A decision's result. It comes before the lines that led to a revision's first decision in a file, and to each
    /// that differs from the last.
    Decided {
        #[serde(flatten)]
        id: RevisionId,
        #[serde(flatten)]
        decided: RecordedDecision,
    },
    /// The revision goes on from this stored state, in place of what it has learned so far.
    Restored(StoredState),
    /// This many lines could not be written.
    Gap { lines: u64 },
}

impl Event {
    /// The revision and its definition, if this is a `settings` event.
    pub fn definition(&self) -> anyhow::Result<Option<(&RevisionId, Definition)>> {
        let Self::Settings { id, autoscaler, annotations, container_concurrency } = self else {
            return Ok(None);
        };
        let definition = Definition {
            cluster: Arc::new(AutoscalerConfig::parse(autoscaler.clone())?),
            annotations: Annotations::pick(annotations, Prefix::Optional).0,
            container_concurrency: *container_concurrency,
        };
        Ok(Some((id, definition)))
    }
}

impl Line {
    pub fn of(t: Second, id: RevisionId, fact: Fact) -> Self {
        let parts = |load: Option<Load>| load.map(|load| (load.concurrency, load.rps)).unzip();
        match fact {
            Fact::Added(start) => Self::Event(t, Event::Added { id, start }),
            Fact::Sample(seen, load) => {
                let (concurrency, rps) = parts(load);
                Self::Sample(Sample { t, id, seen, concurrency, rps })
            }
            Fact::Decision(load) => {
                let (concurrency, rps) = parts(load);
                Self::Event(t, Event::Decision { id, concurrency, rps })
            }
            Fact::Waiting(waiting_requests) => Self::Event(t, Event::Waiting { id, waiting_requests }),
        }
    }

    pub fn of_signals(t: Second, id: RevisionId, readings: &[Reading]) -> Self {
        let totals = readings.iter().map(|it| (it.name.clone(), it.total)).collect();
        let stale_signals = readings.iter().filter(|it| it.stale).map(|it| it.name.clone()).collect();
        Self::Event(t, Event::Signals { id, totals, stale_signals })
    }

    pub fn t(&self) -> Second {
        match self {
            Self::Sample(sample) => sample.t,
            Self::Event(t, _) => *t,
        }
    }
}
