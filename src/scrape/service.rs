//! One second's scrapes through a revision's private Service, for a mesh that lets nobody ask a pod.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::client::Client;
use super::deadline::{RoundDeadline, Step};
use super::draws::Draws;
use super::pods::{Answers, Pods};
use crate::autoscaler::sample::{Failure, Reason};
use crate::autoscaler::time::Second;
use crate::net::dns;
use crate::revision::Spec;

/// Where a private Service has its queue-proxies' stats.
const PORT: u16 = 9090;

pub struct Service {
    /// The Service's name, as `HOST:PORT`.
    host: String,
    /// The Service's addresses, kept until a round fails or the pods change. A headless Service has one for each pod.
    pub addresses: Vec<SocketAddr>,
    /// The DNS lookup outlives a round, so that a slow resolver is asked only once at a time, and is heard in the end.
    lookup: Option<JoinHandle<io::Result<BTreeSet<SocketAddr>>>>,
    /// Whether the next round goes through the Service.
    pub is_due: bool,
    pub has_worked: bool,
    /// Why the last round had no sample.
    pub problem: Option<Failure>,
}

impl Service {
    pub fn new(name: &str) -> Self {
        let host = format!("{name}:{PORT}");
        Self { host, addresses: Vec::new(), lookup: None, is_due: true, has_worked: false, problem: None }
    }

    pub async fn round(&mut self, client: &Client, now: Second, spec: &Spec, pods: &mut Pods) -> Answers {
        let deadline = RoundDeadline::new(Instant::now(), spec.scrape_timeout);
        let answers = match self.look_up(spec).await {
            Ok(()) => self.draw(client, now, spec, pods, deadline).await,
            Err(failure) => Err(failure),
        };
        self.has_worked |= answers.is_ok();
        self.problem = answers.as_ref().err().map(|Failure { reason, detail }| {
            self.addresses.clear();
            Failure::new(*reason, format!("through the Service {}: {detail}", self.host))
        });
        answers.unwrap_or_default()
    }

    async fn look_up(&mut self, spec: &Spec) -> Result<(), Failure> {
        if self.addresses.is_empty() {
            let host = self.host.clone();
            let lookup =
                self.lookup.get_or_insert_with(|| tokio::spawn(async move { dns::look_up(&host).await }));
            let found = timeout(spec.scrape_timeout / 2, lookup).await;
            let found = found.map_err(|_| Failure::new(Reason::Dns, "its name has not been resolved yet"))?;
            self.lookup = None;
            let found = found.map_err(io::Error::other).flatten();
            self.addresses.extend(found.map_err(|error| Failure::new(Reason::Dns, error.to_string()))?);
            fastrand::shuffle(&mut self.addresses);
        }
        Ok(())
    }

    async fn draw(
        &self,
        client: &Client,
        now: Second,
        spec: &Spec,
        pods: &mut Pods,
        mut deadline: RoundDeadline,
    ) -> Result<Answers, Failure> {
        let (listed, window) = (&pods.set.pods, spec.settings.stable_window);
        let is_young = listed.iter().map(|pod| pod.ready_since.is_none_or(|since| now.since(since) < window));
        let mut draws = Draws::new(is_young.collect());
        let hangs = self.problem.as_ref().is_some_and(|it| it.reason == Reason::Timeout);
        let ask = async |address| {
            let asked_at = Instant::now();
            let stat = client.scrape_service(&self.host, address, spec, hangs).await;
            let answer = stat.and_then(|stat| Ok((stat.load()?, stat.pod_name)));
            client.telemetry.scraped(answer.as_ref().err().map(|it| it.reason), asked_at.elapsed());
            answer
        };
        let first = fastrand::usize(..=self.addresses.len());
        let mut addresses = self.addresses.iter().copied().cycle().skip(first);
        let (mut scrapes, mut given_up_on, mut failure) = (FuturesUnordered::new(), 0, None);
        while !draws.is_settled() {
            let due = draws.take_due(scrapes.len().saturating_sub(given_up_on));
            scrapes.extend(addresses.by_ref().take(due).map(&ask));
            tokio::select! {
                // Answers first: after a stall of ours, they and the timer are ready together.
                biased;
                answer = scrapes.next() => match answer {
                    // A pod that is not listed is on its way in or out, and is no part of the ready count.
                    Some(Ok((load, name))) => if let Some(pod) = listed.iter().position(|it| *it.name == name) {
                        draws.answered(pod, load);
                        let status = &mut pods.tracked[pod].status;
                        (status.load, status.answered_at) = (Some(load.total), Some(now));
                    },
                    Some(Err(it)) => failure = Some(it),
                    None => break,
                },
                () = sleep_until(deadline.next_check()) => match deadline.check(Instant::now()) {
                    Step::Wait => {}
                    Step::Hedge => given_up_on = scrapes.len(),
                    Step::GiveUp if deadline.was_held_up() => {
                        client.telemetry.skipped_seconds.increment(1);
                        return Err(Failure::new(Reason::Timeout, "the daemon was held up"));
                    }
                    Step::GiveUp => {
                        for _ in 0..scrapes.len() {
                            client.telemetry.scraped(Some(Reason::Timeout), spec.scrape_timeout);
                        }
                        let detail = format!("no answer in {:?}", spec.scrape_timeout);
                        failure = Some(Failure::new(Reason::Timeout, detail));
                        break;
                    }
                },
            }
        }
        match (draws.sample(), failure) {
            (Ok((sum, counted)), _) => Ok(Answers { sum, counted, anyone_answered: true, is_void: false }),
            (Err(too_few), None) => Err(Failure::new(Reason::Unreachable, too_few.to_string())),
            (Err(too_few), Some(last)) => {
                Err(Failure::new(last.reason, format!("{too_few}: {}", last.detail)))
            }
        }
    }
}
