//! The decisions for recorded samples.

mod summary;
pub mod survey;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use tracing::warn;

pub use summary::Summary;

use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::Decision;
use crate::autoscaler::settings::{Metric, Settings};
use crate::autoscaler::signal::Reading;
use crate::autoscaler::time::Second;
use crate::autoscaler::{Autoscaler, Fact, Input, Options};
use crate::recording::{Event, Line, RecordedDecision, Sample};
use crate::revision::RevisionId;

/// Every even second of a gap is a line of output, so a mistyped `t` must not go through.
const MAX_GAP_DAYS: i64 = 7;

/// The revision and the settings of a `settings` event.
pub fn recorded_settings(event: &Event) -> Result<Option<(&RevisionId, Settings)>> {
    let Some((id, definition)) = event.definition()? else { return Ok(None) };
    Ok(Some((id, definition.resolve()?)))
}

pub struct Replayed<'a> {
    pub id: &'a RevisionId,
    pub decision: &'a Decision,
    /// What the daemon decided, when the replay goes by other settings than it had.
    pub recorded: Option<&'a Decision>,
    /// The decision's time by the machine's clock, which a step or a suspend moves away from `t`.
    pub wall: Second,
}

impl<'a> Replayed<'a> {
    /// The daemon's own decision, if it would have led to something else.
    pub fn differing(&self) -> Option<&'a Decision> {
        let effect = |decision: &Decision| {
            (decision.desired_pods, decision.proxy_mode(), decision.negative_ebc_cause().is_some())
        };
        self.recorded.filter(|recorded| effect(recorded) != effect(self.decision))
    }
}

#[derive(Default)]
struct Revision {
    /// The autoscalers under the settings that were asked for, and under those that were recorded.
    asked: Option<Autoscaler>,
    recorded: Option<Autoscaler>,
    seen_at: Option<Second>,
    wall_offset_seconds: i64,
    /// What the daemon decided, once the loads are too coarse to tell.
    decided: Option<RecordedDecision>,
}

impl Revision {
    fn feed<'a>(
        &mut self,
        id: &RevisionId,
        now: Second,
        input: impl Fn(&Settings) -> Result<Input<'a>>,
        emit: &mut impl FnMut(Replayed) -> std::io::Result<()>,
    ) -> Result<()> {
        let decide = |autoscaler: &mut Option<Autoscaler>, decided: Option<RecordedDecision>| {
            let Some(autoscaler) = autoscaler else { return Ok(None) };
            autoscaler.handle(now, input(autoscaler.settings())?);
            let mut decision = autoscaler.poll_decision();
            if let Some((decided, decision)) = decided.zip(decision.as_mut()) {
                decided.impose_on(decision);
            }
            anyhow::Ok(decision)
        };
        let (asked, own) = (decide(&mut self.asked, None)?, decide(&mut self.recorded, self.decided)?);
        let (shown, recorded) = if self.asked.is_some() { (&asked, own.as_ref()) } else { (&own, None) };
        // Under another policy, waiting requests may call for a decision of one of the two alone.
        let Some(decision) = shown else { return Ok(()) };
        Ok(emit(Replayed { id, decision, recorded, wall: decision.t + self.wall_offset_seconds })?)
    }
}

fn load(metric: Metric, concurrency: Option<f64>, rps: Option<f64>) -> Result<Option<Load>> {
    match (metric, concurrency, rps) {
        (_, None, None) => Ok(None),
        (Metric::Concurrency, None, _) | (Metric::Rps, _, None) => {
            bail!("{}: missing, and the revision scales on it", metric.name())
        }
        _ => Load::checked(concurrency.unwrap_or(0.0), rps.unwrap_or(0.0))
            .map(Some)
            .map_err(|it| anyhow!(it.detail)),
    }
}

pub struct Replay<F> {
    /// The settings of the revisions that are not to go by their recorded ones.
    asked: HashMap<RevisionId, Settings>,
    /// The one revision to replay. Its decisions need no other, since a budget's grants are recorded.
    only: Option<RevisionId>,
    revisions: BTreeMap<RevisionId, Revision>,
    skipped: BTreeSet<RevisionId>,
    /// The second whose lines are being read. Those before it are decided.
    now: Option<Second>,
    /// The id of the daemon's run, if the daemon wrote the recording.
    run: Option<String>,
    /// Some of this run's loads were rounded. What was learned from them outlasts them, so it holds to the run's end.
    is_rounded: bool,
    has_had_a_sample: bool,
    emit: F,
}

impl<F: FnMut(Replayed) -> std::io::Result<()>> Replay<F> {
    pub fn new(asked: HashMap<RevisionId, Settings>, emit: F) -> Self {
        let (revisions, skipped) = Default::default();
        Self {
            asked,
            only: None,
            revisions,
            skipped,
            now: None,
            run: None,
            is_rounded: false,
            has_had_a_sample: false,
            emit,
        }
    }

    pub fn keep_only(&mut self, only: &RevisionId) {
        self.asked.retain(|id, _| id == only);
        self.only = Some(only.clone());
    }

    /// The revision whose lines alone matter from now on. In a recording that the daemon did not write, any line moves
    /// the time on. Until the revision is found, the others are named in the error.
    pub fn sole_revision(&self) -> Option<&RevisionId> {
        self.only.as_ref().filter(|_| self.is_daemons() && self.has_had_a_sample)
    }

    /// Whether every second up to `t` is decided, until the daemon's next run.
    pub fn is_past(&self, t: Second) -> bool {
        self.now.is_some_and(|now| now > t)
    }

    pub fn feed(&mut self, line: Line) -> Result<()> {
        if let Line::Event(_, Event::Start { run, .. }) = &line
            && self.run.as_ref() != Some(run)
        {
            // A restart forgot everything, decided nothing while it lasted, and read the clock anew.
            self.end_second()?;
            self.revisions.clear();
            (self.now, self.run, self.is_rounded) = (None, Some(run.clone()), false);
        }
        self.advance_to(line.t())?;
        match line {
            Line::Sample(sample) => self.sample(sample),
            Line::Event(t, event) => self.event(t, event),
        }
    }

    fn revision(&mut self, id: &RevisionId) -> &mut Revision {
        let asked = || self.asked.get(id).map(|settings| Autoscaler::new(settings, Options::default()));
        self.revisions.entry(id.clone()).or_insert_with(|| Revision { asked: asked(), ..Revision::default() })
    }

    fn fact(&mut self, id: &RevisionId, t: Second, fact: impl Fn(&Settings) -> Result<Fact>) -> Result<()> {
        let Some(revision) = self.revisions.get_mut(id) else { return Ok(()) };
        revision.feed(id, t, |settings| fact(settings).map(Input::Recorded), &mut self.emit)
    }

    fn sample(&mut self, Sample { t, id, seen, concurrency, rps }: Sample) -> Result<()> {
        if self.asked.contains_key(&id) {
            self.revision(&id);
        }
        let Some(revision) =
            self.revisions.get_mut(&id).filter(|it| it.asked.is_some() || it.recorded.is_some())
        else {
            self.skipped.insert(id);
            return Ok(());
        };
        self.has_had_a_sample = true;
        (revision.seen_at, revision.wall_offset_seconds) = (Some(t), seen.wall_offset_seconds);
        let measured_against = revision.recorded.as_ref().map(|it| it.settings().max_wait);
        let input = |settings: &Settings| {
            let mut seen = seen;
            // What was measured against one max-wait says nothing of another.
            seen.delayed_requests.take_if(|_| measured_against.is_some_and(|it| it != settings.max_wait));
            Ok(Input::Recorded(Fact::Sample(seen, load(settings.metric, concurrency, rps)?)))
        };
        revision.feed(&id, t, input, &mut self.emit)
    }

    fn event(&mut self, t: Second, event: Event) -> Result<()> {
        if let Some((id, settings)) = recorded_settings(&event)?
            && self.only.as_ref().is_none_or(|only| id == only)
        {
            // The daemon compares policies too, so a policy that is switched to has learned what it had learned
            // there.
            let new = || Autoscaler::new(&settings, Options { compares_policies: true, records: false });
            self.revision(id).recorded.get_or_insert_with(new).handle(t, Input::Settings(&settings));
        }
        match event {
            Event::Added { id, start } => {
                self.revision(&id).seen_at = None;
                self.fact(&id, t, |_| Ok(Fact::Added(start)))?;
            }
            Event::Waiting { id, waiting_requests: requests } => {
                self.fact(&id, t, |_| Ok(Fact::Waiting(requests)))?
            }
            Event::Decision { id, concurrency, rps } => {
                self.fact(&id, t, |settings| load(settings.metric, concurrency, rps).map(Fact::Decision))?;
            }
            Event::Signals { id, totals, stale_signals } => {
                let reading = |(name, total): (Arc<str>, Option<f64>)| {
                    ensure!(
                        total.is_none_or(|it| it >= 0.0),
                        "totals: {name}: expected a number of 0 or more"
                    );
                    Ok(Reading { stale: stale_signals.contains(&name), name, total })
                };
                let readings = totals.into_iter().map(reading).collect::<Result<Vec<_>>>()?;
                self.revision(&id);
                if let Some(revision) = self.revisions.get_mut(&id) {
                    revision.feed(&id, t, |_| Ok(Input::Signals(&readings)), &mut self.emit)?;
                }
            }
            Event::Restored(stored) => match (stored.unpack(), self.revisions.get_mut(&stored.id)) {
                (Ok(memory), Some(revision)) => {
                    revision.feed(&stored.id, t, |_| Ok(Input::Restore(&memory)), &mut self.emit)?;
                }
                (Ok(_), None) => {}
                (Err(error), _) => warn!(
                    "skipped the state that {} restored at {t}, so decisions may differ from the daemon's: {error:#}",
                    stored.id
                ),
            },
            Event::Gap { lines } => {
                warn!("{lines} lines were lost before {t}, so decisions may differ from the daemon's")
            }
            Event::Start { rounded: Some(true), .. } if !self.is_rounded => {
                self.is_rounded = true;
                warn!(
                    "the older loads, from {t} on, were rounded to save space; the daemon's decisions are as it made them"
                );
            }
            Event::Decided { id, decided } if self.is_rounded => self.revision(&id).decided = Some(decided),
            Event::Start { .. } | Event::Settings { .. } | Event::Decided { .. } => {}
        }
        Ok(())
    }

    fn advance_to(&mut self, t: Second) -> Result<()> {
        let from = *self.now.get_or_insert(t);
        ensure!(from <= t, "t: {t} comes after {from}, and t may not decrease");
        let is_daemons = self.is_daemons();
        ensure!(
            is_daemons || t.0 - from.0 <= MAX_GAP_DAYS * 86_400,
            "t: {t} is past the limit of {MAX_GAP_DAYS} days after the line before"
        );
        while let Some(now) = self.now.filter(|&now| now < t) {
            self.end_second()?;
            self.now = Some(if is_daemons { t } else { now + 1 });
        }
        Ok(())
    }

    /// The daemon records every second that it decides in, so there a revision without a line was not decided.
    fn end_second(&mut self) -> Result<()> {
        let Some(now) = self.now.filter(|now| now.is_decision_time()) else { return Ok(()) };
        let mut due =
            self.revisions.iter_mut().filter(|(_, it)| self.run.is_none() || it.seen_at == Some(now));
        due.try_for_each(|(id, revision)| revision.feed(id, now, |_| Ok(Input::SecondEnded), &mut self.emit))
    }

    /// Whether the daemon wrote what has been fed, so that its own decisions are known.
    pub fn is_daemons(&self) -> bool {
        self.run.is_some()
    }

    pub fn finish(mut self) -> Result<()> {
        if let Some(only) = self.only.as_ref().filter(|only| !self.skipped.contains(only)) {
            let others = Vec::from_iter(self.skipped.iter().take(5).map(RevisionId::to_string));
            ensure!(
                self.has_had_a_sample || others.is_empty(),
                "the recording has no revision {only}; it has others, such as {}",
                others.join(", ")
            );
            self.skipped.clear();
        }
        self.skipped.retain(|id| self.only.as_ref().is_none_or(|only| id == only));
        match (self.skipped.first(), self.has_had_a_sample) {
            (None, false) => bail!("the recording has no samples"),
            (Some(id), false) if self.asked.is_empty() => {
                bail!(
                    "the recording has no settings, so it needs a --config with its revisions, such as {id}"
                )
            }
            (Some(id), false) => bail!("the config has none of the recorded revisions, such as {id}"),
            (Some(id), true) => {
                warn!(
                    "skipped {} recorded revisions that the config does not have, such as {id}",
                    self.skipped.len()
                );
            }
            (None, true) => {}
        }
        self.end_second()
    }
}
