//! A revision's task: it scrapes, feeds the autoscaler, and publishes what that decides.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::changes;
use super::recorder::Recorder;
use crate::autoscaler::{Autoscaler, Input, Options};
use crate::clock::Clock;
use crate::revision::{Claimant, PodSet, Revision, Source, Spec, Status};
use crate::sample::{PodsPart, Scraped};
use crate::scaling::Origin;
use crate::scrape::{Client, Due, Schedule, Scraper, Sources};
use crate::time::Second;
use crate::wire::recording::{Decided, Line};

pub async fn run(
    revision: Arc<Revision>,
    client: Arc<Client>,
    clock: Clock,
    recorder: Option<Arc<Recorder>>,
    claimant: Claimant,
) {
    let (mut schedule, mut scraper) = (Schedule::new(clock, &revision.id), Scraper::new());
    let (spec, options) = (revision.spec(), Options { compares_policies: true, records: recorder.is_some() });
    let mut owner = Owner {
        revision: &revision,
        client: &client,
        recorder,
        claimant,
        autoscaler: Autoscaler::new(&spec.settings, options),
        spec,
        pods: revision.pods(),
        leader_since: None,
        status: Status::default(),
        sources: None,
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
        Sources::follow(&mut owner.sources, &client, &owner.spec, &owner.pods);
        scraper.follow(&owner.pods, owner.sources.as_deref());
        owner.catch_up(&due, || scraper.missed());
        let spec = owner.spec.clone();
        if spec.scrape_timeout <= Spec::USUAL_SCRAPE_TIMEOUT {
            scraper.round(&client, due.second, &spec, |it| owner.feed(due.second, Input::Scraped(it))).await;
        } else {
            // Boxed, so that the usual case does not carry this one's size.
            Box::pin(owner.slow_round(due.second, &mut scraper, &mut schedule)).await;
        }
        owner.publish_pods(&scraper);
    }
}

struct Owner<'a> {
    revision: &'a Revision,
    client: &'a Client,
    recorder: Option<Arc<Recorder>>,
    claimant: Claimant,
    autoscaler: Autoscaler,
    /// These three are as the autoscaler was last told.
    spec: Arc<Spec>,
    pods: Arc<PodSet>,
    leader_since: Option<Second>,
    status: Status,
    sources: Option<Box<Sources>>,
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
        let mut discovered = self.pods.discovered(&self.spec);
        // Knative's activators report to whoever scales its revisions.
        discovered.seen.hears_activators |=
            self.spec.source == Source::Knative && self.leader_since.is_some();
        discovered.seen.probe_failing = self.revision.is_probe_failing();
        self.autoscaler.handle(now, Input::Pods(discovered));
        self.autoscaler.handle(now, Input::Leadership(self.leader_since));
    }

    /// The load is put down to `next`, the first second without a sample, so that time never runs back.
    fn wake(&mut self, next: Second) {
        self.follow(next);
        self.feed(next, Input::Wake);
    }

    fn feed(&mut self, now: Second, input: Input) {
        if let Input::Scraped(scraped) | Input::Missed(scraped) = input {
            self.read_signals(now, scraped.ready_pods);
        }
        let Self { revision, autoscaler, status, spec, .. } = self;
        revision.take_reports(|activator, load, at| autoscaler.handle(at, Input::Report { activator, load }));
        status.unanswered |=
            matches!(input, Input::Scraped(it) | Input::Missed(it) if it.ready_pods.is_none());
        autoscaler.handle(now, input);
        if let Some(claim) = autoscaler.poll_claim() {
            autoscaler.handle(now, Input::Grant(self.claimant.claim(now, claim, &spec.settings)));
        }
        let decision = autoscaler.poll_decision();
        if let Some(recorder) = &self.recorder {
            let mut decided = decision.as_ref().map(Decided::of);
            for (t, fact) in autoscaler.drain_facts() {
                recorder.record(&revision.id, spec, Line::of(t, revision.id.clone(), fact), decided.take());
            }
        }
        if let Some(decision) = decision {
            changes::log_decision(&revision.id, status.decision.as_ref(), &decision);
            if status.decision.is_none() && self.pods.origin != Origin::New {
                status.filling_since = Some(decision.t);
            }
            status.note(decision, spec);
            status.compare(revision.knatives_view());
            status.leader_since = self.leader_since;
            revision.publish(status.clone());
            revision.announce();
        }
    }

    fn read_signals(&mut self, now: Second, ready_pods: Option<u32>) {
        let id = &self.revision.id;
        let Some((readings, problems)) = self.sources.as_mut().map(|it| it.read(id, ready_pods)) else {
            return self.status.signal_problems.clear();
        };
        self.status.signal_problems = problems;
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
        let status = &mut self.status;
        status.pods.clear();
        status.pods.extend(scraper.statuses());
        status.problem =
            self.pods.problem.as_ref().or(self.pods.note.as_ref()).or(scraper.problem()).cloned();
        if std::mem::replace(&mut self.was_stale, status.is_stale()) != status.is_stale() {
            changes::log_staleness(&self.revision.id, status);
        }
        self.revision.publish(status.clone());
        // A listed pod's readiness is part of the route.
        if self.spec.hosts.is_some() {
            self.revision.announce();
        }
    }
}
