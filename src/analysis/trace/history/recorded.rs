//! One revision's load and settings, from the lines of a recording.

use crate::autoscaler::scaling::LoadKind;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::{Chosen, History, MAX_VALUES, Series};
use crate::analysis::trace::SECOND;
use crate::autoscaler::settings::Definition;
use crate::autoscaler::time::Second;
use crate::recording::{Event, Line, Sample};
use crate::revision::RevisionId;

const MAX_LISTED: usize = 5;

/// What the lines of one second add up to.
#[derive(Default)]
struct Sum {
    concurrency: Option<f64>,
    rps: Option<f64>,
    is_stale: bool,
    ready_pods: Option<f64>,
    /// No pod was ready, and none was wanted or an activator would have told, so no load means no request.
    may_be_idle: bool,
}

pub struct Recording {
    /// The revision that was asked for, or else the first in the recording.
    id: Option<RevisionId>,
    was_asked_for: bool,
    others: BTreeSet<RevisionId>,
    seconds: BTreeMap<Second, Sum>,
    /// The revision's pods tell only how many requests are open.
    lacks_rps: bool,
    definition: Option<Definition>,
}

pub struct Recorded {
    pub id: RevisionId,
    /// The last definition that the daemon had, if it wrote the recording.
    pub definition: Option<Definition>,
    pub history: History,
}

impl Recording {
    pub fn of(id: Option<RevisionId>) -> Self {
        let (others, seconds) = Default::default();
        Self { was_asked_for: id.is_some(), id, others, seconds, lacks_rps: false, definition: None }
    }

    /// The revision that was asked for, once it has been found. Until then, the others are named in the error.
    pub fn sole_revision(&self) -> Option<&RevisionId> {
        self.id.as_ref().filter(|_| self.was_asked_for && !self.seconds.is_empty())
    }

    fn is_ours(&mut self, id: &RevisionId) -> bool {
        let is_ours = self.id.get_or_insert_with(|| id.clone()) == id;
        if !is_ours && self.others.len() < MAX_LISTED {
            self.others.insert(id.clone());
        }
        is_ours
    }

    fn add(&mut self, t: Second, concurrency: Option<f64>, rps: Option<f64>) -> Result<&mut Sum> {
        ensure!(self.seconds.len() < MAX_VALUES, "past the limit of {MAX_VALUES} seconds");
        let sum = self.seconds.entry(t).or_default();
        for (total, part) in [(&mut sum.concurrency, concurrency), (&mut sum.rps, rps)] {
            if let Some(part) = part.map(super::export::load).transpose()?.flatten() {
                *total.get_or_insert(0.0) += part;
            }
        }
        Ok(sum)
    }

    pub fn feed(&mut self, line: Line) -> Result<()> {
        match line {
            Line::Sample(Sample { t, id, seen, concurrency, rps }) if self.is_ours(&id) => {
                self.lacks_rps |= seen.load_kind == LoadKind::Gauge;
                let sum = self.add(t, concurrency, rps)?;
                sum.ready_pods = Some(seen.ready_pods.into());
                sum.is_stale |= seen.sample.stale;
                sum.may_be_idle = seen.ready_pods == 0
                    && (seen.path.hears_activators || seen.expected_pods.unwrap_or(0) == 0);
            }
            Line::Event(t, Event::Decision { id, concurrency, rps }) if self.is_ours(&id) => {
                self.add(t, concurrency, rps)?;
            }
            Line::Event(_, ref event @ Event::Settings { ref id, .. }) if self.is_ours(id) => {
                self.definition = event.definition()?.map(|(_, definition)| definition);
            }
            _ => {}
        }
        Ok(())
    }

    /// The series of the values that `read` picks, or `None` if no line has one.
    fn series(&self, name: &str, read: fn(&Sum) -> Option<f64>) -> Option<Series> {
        let point = |(t, sum): (&Second, &Sum)| {
            (t.0 * SECOND as i64, read(sum).or(sum.may_be_idle.then_some(0.0)).filter(|_| !sum.is_stale))
        };
        let is_there = self.seconds.values().any(|it| read(it).is_some());
        is_there.then(|| Series { name: name.to_owned(), points: self.seconds.iter().map(point).collect() })
    }

    /// How many requests the ready pods could run at once, if they have a hard limit.
    fn seats(&self) -> Option<Series> {
        let limit = self.definition.as_ref().map(|it| it.container_concurrency).filter(|&it| it > 0)?;
        let mut seats = self.series("seats", |it| it.ready_pods)?;
        seats.points.iter_mut().for_each(|(_, pods)| *pods = pods.map(|it| it * f64::from(limit)));
        Some(seats)
    }

    pub fn finish(self, duration: Option<Duration>, keep_waits: bool) -> Result<Recorded> {
        let others = Vec::from_iter(self.others.iter().map(RevisionId::to_string)).join(" or ");
        let id = match self.id.clone() {
            Some(id) if !self.was_asked_for && !others.is_empty() => {
                bail!("the recording has several revisions; choose with --revision, such as {id} or {others}")
            }
            Some(id) if !self.seconds.is_empty() => id,
            Some(id) if !others.is_empty() => bail!("the recording has no samples of {id}; try {others}"),
            _ => bail!("the recording has no samples"),
        };
        let name = id.to_string();
        let concurrency = self.series(&name, |it| it.concurrency);
        let has_requests = self.seconds.values().any(|it| it.rps > Some(0.0));
        let rps = self.series(&name, |it| it.rps).filter(|_| has_requests && !self.lacks_rps);
        ensure!(concurrency.is_some() || rps.is_some(), "the recording has no load of {id}");
        let chosen = Chosen { concurrency, rps, peak: None };
        let history = match keep_waits {
            true => History::of(chosen, duration),
            false => History::without_waits(chosen, duration, self.seats().as_ref()),
        }?;
        Ok(Recorded { id, definition: self.definition, history })
    }
}
