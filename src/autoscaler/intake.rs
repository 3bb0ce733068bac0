//! From discovery, scrapes and reports to one sample a second.

use std::time::Duration;

use super::sample::{Load, QueueGrowth, ReportCarryOver, Reports, Sampler, Scraped};
use super::scaling::{LoadKind, Observation, SampleQuality, Start};
use super::time::Second;

/// What discovery knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Discovered {
    /// Scrapes fill in the ready pods, and what is stale or unseen.
    pub seen: Observation,
    pub start: Start,
    /// It is known that no pod is ready.
    pub has_no_pods: bool,
}

#[derive(Default)]
pub struct Intake {
    pub discovered: Discovered,
    pub leader_since: Option<Second>,
    /// When a workload that we only observed became ours to scale.
    taken_over_at: Option<Second>,
    pub grant: Option<u32>,
    pub reports: Reports,
    pub carry_over: ReportCarryOver,
    pub has_signal_asked: bool,
    /// What was recorded out of turn for the coming second, whose sample includes it.
    pub ahead: Option<Load>,
    sampler: Sampler,
    /// The requests that waited at the pods when they were last scraped.
    waiting_at_pods: u32,
    queue: QueueGrowth,
    /// A second has passed without a count of ready pods.
    unanswered: bool,
}

impl Intake {
    pub fn discover(&mut self, now: Second, discovered: Discovered) {
        if self.discovered.seen.is_observed && !discovered.seen.is_observed {
            self.taken_over_at = Some(now);
        }
        self.discovered = discovered;
    }

    /// `None` until the ready count is known, because a start with several pods is a start in panic.
    pub fn sample(
        &mut self,
        now: Second,
        window: Duration,
        scraped: Scraped,
    ) -> Option<(Observation, Option<Load>)> {
        let reported = self.carry_over.carry(now, self.reports.standing(now));
        let (at_pods, at_activators) = (scraped.part.waits(), self.reports.take_delayed());
        let harm = (at_pods.unwrap_or_default().harm + self.reports.take_harm()).rounded();
        self.waiting_at_pods = at_pods.unwrap_or_default().waiting;
        self.queue.settle(self.waiting());
        // Held requests and signals call for pods even if no endpoint has ever answered.
        let is_wanted =
            self.unanswered && (self.has_signal_asked || reported.is_some_and(|load| !load.is_zero()));
        self.unanswered |= scraped.ready_pods.is_none();
        let ready_pods = scraped.ready_pods.or(is_wanted.then_some(0))?;
        let may_overlap = reported.is_some() && self.discovered.seen.load_kind == LoadKind::Gauge;
        let part = if may_overlap { scraped.part.all_proxied() } else { scraped.part };
        let (sample, ahead) = (self.sampler.sample(part, reported), self.ahead.take().unwrap_or_default());
        let quality =
            SampleQuality { stale: sample.stale, held_requests_unseen: sample.held_requests_unseen };
        let delayed_requests = at_pods
            .zip(at_activators)
            .filter(|_| sample.load.is_some() && !sample.held_requests_unseen)
            .map(|(at_pods, at_activators)| at_pods.delayed.saturating_add(at_activators));
        let seen =
            Observation { ready_pods, sample: quality, delayed_requests, harm, ..self.seen(now, window) };
        Some((seen, sample.load.map(|load| load.beyond(ahead))))
    }

    /// The load that activators report, unless there is none or it has been acted on.
    pub fn unsampled_report(&mut self, now: Second) -> Option<Load> {
        self.reports.standing(now).filter(|load| !load.is_zero() && self.ahead.is_none())
    }

    pub fn has_queue_grown(&self) -> bool {
        self.queue.is_news(self.waiting())
    }

    /// The requests that wait, if their queue has formed or doubled since it was last acted on.
    pub fn take_grown_queue(&mut self) -> Option<u32> {
        Some(self.waiting()).filter(|&waiting| self.queue.take_news(waiting))
    }

    fn waiting(&self) -> u32 {
        self.reports.waiting().saturating_add(self.waiting_at_pods)
    }

    /// What is known without a scrape: that a revision without pods has none ready, and that we have just begun to
    /// lead.
    pub fn between_seconds(
        &self,
        now: Second,
        window: Duration,
        last: Option<Observation>,
    ) -> Option<Observation> {
        let seen = self.seen(now, window);
        if self.discovered.has_no_pods {
            return Some(Observation { ready_pods: 0, ..seen });
        }
        let mut last = last?;
        last.holds.new_leader = seen.holds.new_leader;
        Some(last)
    }

    fn seen(&self, now: Second, window: Duration) -> Observation {
        let mut seen = Observation { grant: self.grant, ..self.discovered.seen };
        let scaling_since = self.leader_since.max(self.taken_over_at).filter(|_| !seen.is_observed);
        seen.holds.new_leader = scaling_since.is_some_and(|since| now.since(since) < window);
        seen
    }
}
