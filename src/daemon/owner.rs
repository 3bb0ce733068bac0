//! A revision's task: it scrapes, feeds the autoscaler, and publishes what that decides.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::changes;
use super::server::activators::ActivatorHub;
use crate::autoscaler::sample::{Failure, PodsPart, Scraped};
use crate::autoscaler::scaling::{Decision, Origin};
use crate::autoscaler::time::Second;
use crate::autoscaler::{Autoscaler, Input, Options};
use crate::recording::recorder::Recorder;
use crate::recording::{Event, Line, RecordedDecision};
use crate::revision::clock::Clock;
use crate::revision::state::{Answer, Offer};
use crate::revision::{Claimant, PodSet, Rest, Revision, Source, Spec};
use crate::scrape::{Client, Due, Schedule, Scraper, SignalSources};

/// In seconds: how long nothing must have changed before a rest. Subscribers look at their timers with each
/// decision, and this outlasts those that a change sets off.
const QUIET_SECONDS_BEFORE_REST: i64 = 10;
/// In seconds. Whatever was not announced is seen by then.
const MAX_REST_SECONDS: i64 = 20;

pub async fn run(
    revision: Arc<Revision>,
    client: Arc<Client>,
    clock: Clock,
    recorder: Option<Arc<Recorder>>,
    claimant: Claimant,
    hub: Option<Arc<ActivatorHub>>,
) {
    let (mut schedule, mut scraper) = (Schedule::new(clock, &revision.id), Scraper::new());
    let (spec, options) = (revision.spec(), Options { compares_policies: true, records: recorder.is_some() });
    let mut owner = Owner {
        revision: &revision,
        client: &client,
        clock,
        hub,
        recorder,
        claimant,
        autoscaler: Autoscaler::new(&spec.settings, options),
        spec,
        pods: revision.pods(),
        leader_since: None,
        sources: None,
        signal_problems: Vec::new(),
        unanswered: false,
        quiet_since: schedule.next(),
        may_rest_until: None,
        was_stale: false,
        latest: Scraped { part: PodsPart::Unknown, ready_pods: None },
    };
    loop {
        let next = schedule.next();
        let due = tokio::select! {
            biased;
            due = schedule.tick() => due,
            () = revision.woken() => {
                owner.wake(next);
                continue;
            }
        };
        owner.follow(due.second);
        SignalSources::follow(&mut owner.sources, &client, &owner.spec, &owner.pods);
        scraper.follow(&owner.pods, owner.sources.as_deref());
        owner.catch_up(&due, || scraper.missed());
        let spec = owner.spec.clone();
        // Rounds are boxed, since few revisions are in one at any moment.
        if spec.scrape_timeout <= Spec::DEFAULT_SCRAPE_TIMEOUT {
            let deliver = |scraped| owner.feed(due.second, Input::Scraped(scraped));
            Box::pin(scraper.round(&client, due.second, &spec, deliver)).await;
        } else {
            Box::pin(owner.slow_round(due.second, &mut scraper, &mut schedule)).await;
        }
        owner.publish_pods(&scraper);
        if let Some(until) = owner.may_rest_until.take().filter(|&until| until > schedule.next()) {
            Box::pin(owner.rest(Rest { clock, until }, &mut schedule, scraper.missed())).await;
        }
    }
}

struct Owner<'a> {
    revision: &'a Revision,
    client: &'a Client,
    clock: Clock,
    hub: Option<Arc<ActivatorHub>>,
    recorder: Option<Arc<Recorder>>,
    claimant: Claimant,
    autoscaler: Autoscaler,
    /// These three are as the autoscaler was last told.
    spec: Arc<Spec>,
    pods: Arc<PodSet>,
    leader_since: Option<Second>,
    sources: Option<Box<SignalSources>>,
    /// These two go into the status with the next decision, or the end of the round.
    signal_problems: Vec<(Arc<str>, Failure)>,
    unanswered: bool,
    /// The latest decision that was not at zero, or that followed a change.
    quiet_since: Second,
    /// As of the latest decision, if no input has come since.
    may_rest_until: Option<Second>,
    was_stale: bool,
    /// The result of the last slow round that had one.
    latest: Scraped,
}

impl Owner<'_> {
    fn follow(&mut self, now: Second) {
        let spec = self.revision.spec();
        if !Arc::ptr_eq(&spec, &self.spec) {
            self.autoscaler.handle(now, Input::Settings(&spec.settings));
            self.claimant.follow(&spec.settings);
        }
        (self.spec, self.pods) = (spec, self.revision.pods());
        self.leader_since = self.revision.leader_since();
        let has_activators = || self.hub.as_ref().is_some_and(|hub| !hub.addresses.borrow().is_empty());
        let mut discovered = self.pods.discovered(&self.spec, has_activators);
        discovered.seen.wall_offset_seconds = self.clock.wall_offset(now);
        // Knative's activators report to whoever scales its revisions.
        discovered.seen.path.hears_activators |=
            self.spec.source == Source::Knative && self.leader_since.is_some();
        discovered.seen.path.probe_failing = self.revision.is_probe_failing();
        self.autoscaler.handle(now, Input::Pods(discovered));
        self.autoscaler.handle(now, Input::Leadership(self.leader_since));
    }

    /// The load is put down to `next`, the first second without a sample, so that time never runs back.
    fn wake(&mut self, next: Second) {
        self.follow(next);
        self.feed(next, Input::Wake);
        self.revision.take_offers().into_iter().for_each(|offer| self.answer(next, offer));
    }

    /// Goes on with the stored memory or with its own, whichever has seen more.
    fn answer(&mut self, now: Second, Offer { stored, answer }: Offer) {
        let own = self.autoscaler.memory(now);
        let better =
            stored.filter(|(_, memory)| own.as_ref().is_none_or(|own| memory.has_seen_more_than(own)));
        let Some((stored, memory)) = better else {
            return drop(answer.send(Answer::Kept(own.map(Box::new))));
        };
        self.autoscaler.handle(now, Input::Restore(&memory));
        if let Some(recorder) = &self.recorder {
            recorder.record(&self.revision.id, &self.spec, Line::Event(now, Event::Restored(stored)), None);
        }
        let _ = answer.send(Answer::Restored);
    }

    fn feed(&mut self, now: Second, input: Input) {
        if let Input::Scraped(scraped) | Input::Missed(scraped) = input {
            self.read_signals(now, scraped.ready_pods);
        }
        self.may_rest_until = None;
        let Self { revision, autoscaler, spec, .. } = self;
        revision.take_reports(|activator, load, waits, at| {
            autoscaler.handle(at, Input::Report { activator, load, waits })
        });
        self.unanswered |= matches!(input, Input::Scraped(it) | Input::Missed(it) if it.ready_pods.is_none());
        autoscaler.handle(now, input);
        if let Some(claim) = autoscaler.poll_claim() {
            autoscaler.handle(now, Input::Grant(self.claimant.claim(now, claim, &spec.settings)));
        }
        let decision = autoscaler.poll_decision();
        if autoscaler.is_wake_due() {
            revision.wake();
        }
        if let Some(recorder) = &self.recorder {
            let mut decided = decision.as_ref().map(RecordedDecision::of);
            for (t, fact) in autoscaler.drain_facts() {
                recorder.record(&revision.id, spec, Line::of(t, revision.id.clone(), fact), decided.take());
            }
        }
        if let Some(decision) = decision {
            self.plan_rest(&decision);
            self.publish_decision(decision);
        }
    }

    fn publish_decision(&self, decision: Decision) {
        let revision = self.revision;
        changes::log_decision(&revision.id, revision.status().decision.as_ref(), &decision);
        let rival_decision = revision.rival_decision();
        revision.update_status(|status| {
            if status.decision.is_none() && self.pods.origin != Origin::New {
                status.filling_since = Some(decision.t);
            }
            status.note(decision, &self.spec);
            status.compare(rival_decision);
            (status.leader_since, status.unanswered) = (self.leader_since, self.unanswered);
            status.signal_problems.clone_from(&self.signal_problems);
        });
        revision.notify_subscribers();
    }

    /// A recording has a line for every second, and each decision that a rival differs from is counted.
    fn plan_rest(&mut self, last: &Decision) {
        let is_idle = self.pods.pods.is_empty()
            && self.pods.problem.is_none()
            && self.recorder.is_none()
            && self.revision.rival_decision().desired_pods.unwrap_or(0) == 0;
        let until =
            is_idle.then(|| self.autoscaler.stays_at_zero_until(last, last.t + MAX_REST_SECONDS)).flatten();
        if until.is_none() || self.revision.changed_inputs().now_or_never().is_some() {
            self.quiet_since = last.t;
        }
        self.may_rest_until = until.filter(|_| last.t >= self.quiet_since + QUIET_SECONDS_BEFORE_REST);
    }

    /// Sleeps until the rest is over or an input comes. The autoscaler is then given each second in between as
    /// `idle`, so it ends as if it had been awake.
    async fn rest(&mut self, rest: Rest, schedule: &mut Schedule, idle: Scraped) {
        self.revision.update_status(|status| status.rest = Some(rest));
        let mut is_woken = false;
        tokio::select! {
            biased;
            () = self.revision.woken() => is_woken = true,
            () = self.revision.changed_inputs() => self.quiet_since = rest.clock.now(),
            () = schedule.wait_for(rest.until) => {}
        }
        for second in schedule.take_due_before(rest.until) {
            self.autoscaler.handle(second, Input::Scraped(idle));
        }
        // This decision repeats the published one at a later time, so it is no news to the log or to subscribers.
        let decision = self.autoscaler.poll_decision();
        self.revision.update_status(|status| {
            status.rest = None;
            if let Some(decision) = decision {
                status.note(decision, &self.spec);
            }
        });
        if is_woken {
            self.wake(schedule.next());
        }
    }

    fn read_signals(&mut self, now: Second, ready_pods: Option<u32>) {
        let id = &self.revision.id;
        let read = self.sources.as_mut().map(|it| it.read(id, ready_pods));
        let Some((readings, problems)) = read.filter(|(readings, _)| !readings.is_empty()) else {
            return self.signal_problems.clear();
        };
        self.signal_problems = problems;
        self.autoscaler.handle(now, Input::Signals(&readings));
        if let Some(recorder) = &self.recorder {
            recorder.record(id, &self.spec, Line::of_signals(now, id.clone(), &readings), None);
        }
    }

    /// Fills in the seconds that were missed before `due`.
    fn catch_up(&mut self, due: &Due, mut missed: impl FnMut() -> Scraped) {
        self.client.telemetry.lateness.record(due.lateness);
        if due.missed_from < due.second {
            self.client.telemetry.skipped_seconds.increment(due.second.since(due.missed_from).as_secs());
        }
        for second in due.missed_within(self.spec.settings.stable_window) {
            self.feed(second, Input::Missed(missed()));
        }
    }

    /// A round that may outlast its second. Until it has a result, the one before stands for each second,
    /// so that decisions stay on time.
    async fn slow_round(&mut self, began: Second, scraper: &mut Scraper, schedule: &mut Schedule) {
        let (spec, client, (sender, mut result)) = (self.spec.clone(), self.client, oneshot::channel());
        let mut round = std::pin::pin!(scraper.round(client, began, &spec, |it| _ = sender.send(it)));
        let (mut unsampled, mut is_over) = (Some(began), false);
        while !is_over || !result.is_terminated() {
            let next = schedule.next();
            tokio::select! {
                biased;
                Ok(scraped) = &mut result, if !result.is_terminated() => self.latest = scraped,
                () = &mut round, if !is_over => is_over = true,
                due = schedule.tick() => {
                    if let Some(second) = unsampled.replace(due.second) {
                        self.feed(second, Input::Scraped(self.latest));
                    }
                    let missed = Scraped { part: PodsPart::Unknown, ..self.latest };
                    self.catch_up(&due, || missed);
                }
                () = self.revision.woken(), if unsampled.is_none() => self.wake(next),
            }
            if let Some(second) = unsampled.take_if(|_| result.is_terminated()) {
                self.feed(second, Input::Scraped(self.latest));
            }
        }
    }

    fn publish_pods(&mut self, scraper: &Scraper) {
        let is_stale = self.revision.update_status(|status| {
            scraper.write_statuses(&mut status.pods);
            status.problem =
                self.pods.problem.as_ref().or(self.pods.note.as_ref()).or(scraper.problem()).cloned();
            status.unanswered = self.unanswered;
            status.signal_problems.clone_from(&self.signal_problems);
            status.is_stale()
        });
        if std::mem::replace(&mut self.was_stale, is_stale) != is_stale {
            changes::log_staleness(&self.revision.id, &self.revision.status());
        }
        // A listed pod's readiness is part of the route.
        if self.spec.hosts.is_some() {
            self.revision.notify_subscribers();
        }
    }
}
