//! One second's scrapes of one revision.

use std::pin::pin;
use std::sync::Arc;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};

use super::choice::Choice;
use super::client::{Client, timed_out};
use super::deadline::{RoundDeadline, Step};
use super::hedge::{Ask, Hedge};
use super::in_flight::InFlight;
use super::pods::{Answers, Pods};
use super::response::ScrapeRequest;
use super::service::Service;
use super::signals::{SignalCollector, SignalSources};
use super::tracked::PodState;
use crate::autoscaler::sample::{Failure, Scraped};
use crate::autoscaler::time::Second;
use crate::revision::{LoadSource, Mesh, PodSet, PodStatus, Source, Spec};

pub struct Scraper {
    pods: Pods,
    rng: fastrand::Rng,
    /// The Service while it is used or being tried, with the setting that called for it.
    service: Option<Box<(Mesh, Service)>>,
    /// For each pod, the signals that are at the same metrics endpoint as its load. Empty if no pod has any.
    collectors: Box<[Option<Arc<SignalCollector>>]>,
    /// For each pod, the gauges that add to its sidecar's load. Empty if no pod has any.
    app_gauges: Box<[Option<Arc<SignalCollector>>]>,
}

impl Scraper {
    pub fn new() -> Self {
        Self {
            pods: Pods::default(),
            rng: fastrand::Rng::new(),
            service: None,
            collectors: Box::default(),
            app_gauges: Box::default(),
        }
    }

    pub fn follow(&mut self, set: &Arc<PodSet>, sources: Option<&SignalSources>) {
        self.collectors = sources.map(|sources| sources.collectors().into()).unwrap_or_default();
        self.app_gauges = sources.map(|sources| sources.app_gauges().into()).unwrap_or_default();
        if let Some((_, service)) = self.service.as_deref_mut().filter(|_| self.pods.set.pods != set.pods) {
            service.addresses.clear();
        }
        self.pods.follow(set);
    }

    /// Why the Service gives no sample.
    pub fn problem(&self) -> Option<&Failure> {
        self.service.as_ref()?.1.problem.as_ref().filter(|_| !self.pods.tracked.is_empty())
    }

    pub fn write_statuses(&self, statuses: &mut Vec<PodStatus>) {
        self.pods.write_statuses(statuses);
    }

    /// The result of a second in which nothing was scraped.
    pub fn missed(&mut self) -> Scraped {
        self.pods.conclude(&Answers::default())
    }

    /// Calls `deliver` as soon as the sample is settled, and returns when every scrape has ended.
    pub async fn round(&mut self, client: &Client, now: Second, spec: &Spec, deliver: impl FnOnce(Scraped)) {
        if self.pods.tracked.is_empty() {
            return deliver(self.missed());
        }
        if spec.load_source == LoadSource::Unmeasured && self.collectors.is_empty() {
            return deliver(self.pods.conclude_unasked(now));
        }
        self.service.take_if(|it| Some(&it.0) != spec.mesh.as_ref());
        if let (None, Some(mesh @ Mesh::Service(name))) = (&self.service, &spec.mesh) {
            self.service = Some(Box::new((mesh.clone(), Service::new(name))));
        }
        if self.service.as_ref().is_some_and(|it| it.1.is_due) {
            // Boxed, so that the usual case does not carry this one's size.
            return deliver(Box::pin(self.ask_the_service(client, now, spec)).await);
        }
        self.ask_the_pods(client, now, spec, deliver).await;
        match &spec.mesh {
            Some(mesh @ Mesh::ServiceIfRefused(name)) if self.pods.are_all_refused(now) => {
                self.service.get_or_insert_with(|| Box::new((mesh.clone(), Service::new(name)))).1.is_due =
                    true;
            }
            _ => self.service = None,
        }
    }

    /// Until the Service has once worked, a fallback to it takes turns with the pods.
    async fn ask_the_service(&mut self, client: &Client, now: Second, spec: &Spec) -> Scraped {
        let Some((mesh, service)) = self.service.as_deref_mut() else { return self.missed() };
        let had_worked = service.has_worked;
        let answers = service.round(client, now, spec, &mut self.pods).await;
        service.is_due = service.has_worked || matches!(mesh, Mesh::Service(_));
        if service.is_due && !had_worked {
            self.pods.leave_alone();
        }
        self.pods.conclude(&answers)
    }

    async fn ask_the_pods(
        &mut self,
        client: &Client,
        now: Second,
        spec: &Spec,
        deliver: impl FnOnce(Scraped),
    ) {
        let (set, pods, mut deliver) = (self.pods.set.clone(), &mut self.pods, Some(deliver));
        let mut deadline = RoundDeadline::new(Instant::now(), spec.scrape_timeout);
        let (collectors, mut hedge) = {
            let choice = Choice::new(pods, now, spec.settings.stable_window, &mut self.rng);
            // A rate needs each pod's reading of the second before. Local pods cost little to ask, and a draw would
            // miss or multiply a queue that has formed at one of them.
            let asks_all = !self.collectors.is_empty() || spec.source == Source::Local;
            (&self.collectors, Hedge::new(if asks_all { choice.of_all() } else { choice }))
        };
        let start = |tracked: &mut [PodState], ask: Ask| {
            let (endpoint, tracked) = (&set.pods[ask.pod].endpoint, &mut tracked[ask.pod]);
            let (mut connection, hangs) = (std::mem::take(&mut tracked.connection), tracked.hangs);
            tracked.asked_at = Some(Instant::now());
            let wanted = ScrapeRequest::new(spec, collectors.get(ask.pod).and_then(Option::as_deref));
            async move {
                let result = client.scrape(endpoint, &wanted, &mut connection, hangs).await;
                wanted.collector.inspect(|collector| collector.conclude(result.as_ref().err()));
                (ask, connection, result)
            }
        };
        let slots = [pin!(None), pin!(None), pin!(None), pin!(None)];
        let mut scrapes = InFlight::new(slots);
        hedge.take_due().for_each(|ask| scrapes.push(start(&mut pods.tracked, ask)));
        let mut timer = pin!(sleep_until(deadline.next_check()));
        while !scrapes.is_empty() {
            tokio::select! {
                // Answers first: after a stall of ours, they and the timer are ready together.
                biased;
                (ask, connection, result) = scrapes.next() => {
                    let tracked = &mut pods.tracked[ask.pod];
                    let result = match self.app_gauges.get(ask.pod) {
                        Some(Some(gauges)) => gauges.join(result),
                        _ => result,
                    };
                    match result {
                        Ok(load) => hedge.answered(ask, load),
                        Err(_) => hedge.failed(ask, tracked.is_excused(&result)),
                    }
                    tracked.connection = connection;
                    tracked.note(now, result, client);
                }
                // Or a pod that never pauses would use up the task's turn, and the timer never fire.
                () = unconstrained(&mut timer) => {
                    match deadline.check(Instant::now()) {
                        Step::Wait => {}
                        Step::Hedge => hedge.replace_the_silent(),
                        Step::GiveUp => break,
                    }
                    timer.as_mut().reset(deadline.next_check());
                }
            }
            if !hedge.is_settled(pods) {
                hedge.take_due().for_each(|ask| scrapes.push(start(&mut pods.tracked, ask)));
            } else if let Some(deliver) = deliver.take() {
                deliver(pods.conclude(&hedge.answers));
            }
        }
        // If we were held up ourselves, the pods are not to blame, and those that answered are no fair draw.
        if !scrapes.is_empty() && deadline.was_held_up() {
            pods.tracked.iter_mut().for_each(|tracked| tracked.asked_at = None);
            client.telemetry.skipped_seconds.increment(deliver.is_some().into());
            hedge.answers.is_void = true;
        }
        for tracked in pods.tracked.iter_mut().filter(|tracked| tracked.asked_at.is_some()) {
            tracked.note(now, Err(timed_out(spec)), client);
        }
        if let Some(deliver) = deliver {
            deliver(pods.conclude(&hedge.answers));
        }
    }
}
