//! The loop of events: arrivals, ends, pods turning ready, samples and decisions.

use std::collections::VecDeque;

use anyhow::{Result, ensure};

use super::path::Path;
use super::{Model, Moment, SimulationResult, Span, micros, seconds};
use crate::analysis::trace::{Micros, Request};
use crate::autoscaler::policy::acts_on_waiting;
use crate::autoscaler::sample::{Load, PodLoad, PodsPart, QueueGrowth, Scraped, Waits};
use crate::autoscaler::scaling::{Decision, Observation, Origin, Start, permits_per_pod};
use crate::autoscaler::settings::{Metric, Settings};
use crate::autoscaler::time::Second;
use crate::autoscaler::{Autoscaler, Discovered, Fact, Input, Options};

const SECOND: Micros = 1_000_000;
const MAX_PODS: u32 = 100_000;
const ACTIVATOR: &str = "activator";

pub struct Simulation<'a, F> {
    settings: &'a Settings,
    model: &'a Model,
    observe: F,
    rng: fastrand::Rng,
    path: Path,
    autoscaler: Autoscaler,
    decision: Option<Decision>,
    now: Micros,
    /// The end of a run of fixed length. Its last requests may end later, but that time is not counted.
    until: Option<Micros>,
    /// The second that is being measured, and is sampled when it ends at this time.
    second: Second,
    /// What that second has had so far: open requests times microseconds, and arrivals.
    measured: (u64, u64),
    /// The seconds' loads that the autoscaler has yet to see, oldest first.
    lagging: VecDeque<(Load, Waits)>,
    /// What the activator last reported of its load and its queue.
    reported: (Load, QueueGrowth),
    last_sample: Load,
    /// The microseconds of pods, of proxy mode, and of a negative EBC.
    totals: (u128, Micros, Micros),
    outcome: SimulationResult,
}

impl<'a, F: FnMut(Moment)> Simulation<'a, F> {
    pub fn start(settings: &'a Settings, model: &'a Model, observe: F) -> Result<Self> {
        let ready_pods = settings.first_pods();
        ensure!(ready_pods <= MAX_PODS, "the settings start with more than the limit of {MAX_PODS} pods");
        let mut path = Path::new(settings, model);
        (0..ready_pods).for_each(|_| path.pods.add_ready());
        let mut autoscaler = Autoscaler::new(settings, Options::default());
        let (expected_pods, wall_offset_seconds) = (Some(ready_pods), model.starts_at.0);
        let seen = Observation { ready_pods, expected_pods, wall_offset_seconds, ..Observation::default() };
        for fact in [Fact::Added(Start { origin: Origin::New, waking_since: None }), Fact::Sample(seen, None)]
        {
            autoscaler.handle(Second(0), Input::Recorded(fact));
        }
        Ok(Self {
            autoscaler,
            rng: fastrand::Rng::with_seed(model.seed),
            decision: None,
            now: 0,
            until: None,
            second: Second(1),
            measured: Default::default(),
            lagging: VecDeque::new(),
            reported: Default::default(),
            last_sample: Load::default(),
            totals: Default::default(),
            outcome: SimulationResult::default(),
            settings,
            model,
            observe,
            path,
        })
    }

    pub fn run(self, requests: &[Request], skips_idle_time: bool) -> Result<SimulationResult> {
        let origin = requests.first().map_or(0, |first| first.start);
        let uncounted = requests.partition_point(|it| it.start - origin < self.path.counted_from);
        ensure!(
            uncounted < requests.len(),
            "--warm-up leaves no request to count: the last one to be run starts at {:.0} s",
            seconds(requests.last().map_or(0, |last| last.start - origin))
        );
        self.run_from(origin, requests, skips_idle_time)
    }

    pub fn run_for(mut self, span: Span, requests: &[Request]) -> Result<SimulationResult> {
        self.until = Some(span.length);
        self.path.shorten_queues(span.merged);
        self.run_from(0, requests, true)
    }

    /// Runs the event loop. Within one moment, requests end first, then pods turn ready, then the route switches,
    /// then the second is sampled, and then requests arrive.
    fn run_from(
        mut self,
        origin: Micros,
        requests: &[Request],
        skips_idle_time: bool,
    ) -> Result<SimulationResult> {
        let uncounted = requests.partition_point(|it| it.start - origin < self.path.counted_from);
        let mut coming = requests.iter().map(|it| Request { start: it.start - origin, ..*it }).peekable();
        self.feed(Second(0), Input::SecondEnded)?;
        while coming.peek().is_some() || self.path.open > 0 || Some(self.now) < self.until {
            let [end, ready, switch, arrival] = [
                self.path.next_end(),
                self.path.pods.next_ready_at(),
                self.path.route.next_switch(),
                coming.peek().map(|it| it.start).or(self.until.filter(|&it| self.now < it)),
            ]
            .map(|at| at.unwrap_or(Micros::MAX));
            let tick = self.second.0 as Micros * SECOND;
            self.pass_time_until(end.min(ready).min(switch).min(tick).min(arrival));
            if self.now == end {
                self.path.end();
            } else if self.now == ready {
                self.path.pods.ready_those_due(self.now);
                self.update_permits();
            } else if self.now == switch {
                self.path.route.switch();
            } else if self.now == tick {
                self.tick()?;
                if skips_idle_time
                    && arrival < Micros::MAX
                    && self.path.open == 0
                    && self.lagging.iter().all(|(load, _)| load.is_zero())
                {
                    self.rest_until(Second((arrival / SECOND) as i64));
                }
            } else if let Some(request) = coming.next() {
                self.arrive(request)?;
            }
        }
        Ok(self.finish((requests.len() - uncounted) as u64))
    }

    fn pass_time_until(&mut self, then: Micros) {
        let time = then - std::mem::replace(&mut self.now, then);
        self.measured.0 += self.path.open as u64 * time;
        if then >= self.path.counted_from {
            self.outcome.peak_pods = self.outcome.peak_pods.max(self.path.pods.existing() as u64);
        }
        let time = self.counted_until().saturating_sub(self.path.counted_from.max(then - time));
        self.totals.0 += self.path.pods.existing() as u128 * u128::from(time);
        self.totals.1 += if self.path.route.proxy_mode { time } else { 0 };
        self.totals.2 +=
            if self.autoscaler.excess_burst_capacity().is_some_and(|it| it < 0) { time } else { 0 };
    }

    fn counted_until(&self) -> Micros {
        self.until.map_or(self.now, |until| until.min(self.now))
    }

    fn arrive(&mut self, request: Request) -> Result<()> {
        if !self.path.arrive(request) {
            return Ok(());
        }
        self.measured.1 += 1;
        if self.path.pods.wanted() == 0 {
            self.outcome.cold_starts += u64::from(self.now >= self.path.counted_from);
            // The activator reports a first request at once.
            self.report(Load { concurrency: 1.0, rps: 1.0 }, 0);
            self.feed(self.second, Input::Wake)?;
        }
        if acts_on_waiting(self.settings.policy) && self.reported.1.take_news(self.path.held()) {
            self.report(self.reported.0, 0);
            self.wake_if_due()?;
        }
        Ok(())
    }

    fn wake_if_due(&mut self) -> Result<()> {
        if self.autoscaler.is_wake_due() { self.feed(self.second, Input::Wake) } else { Ok(()) }
    }

    fn report(&mut self, load: Load, delayed: u32) {
        self.reported.0 = load;
        let waits = Some(Waits { delayed, waiting: self.path.held(), ..Waits::NONE });
        self.autoscaler.handle(self.second, Input::Report { activator: ACTIVATOR, load, waits });
    }

    /// Held requests are put down to the pods, if there are any: the sum is all that counts.
    fn tick(&mut self) -> Result<()> {
        let (second, (open_time, arrivals)) = (self.second, std::mem::take(&mut self.measured));
        self.last_sample = Load { concurrency: seconds(open_time), rps: arrivals as f64 };
        self.path.expire(self.now);
        self.path.release(self.now);
        self.lagging.push_back((self.last_sample, self.path.measure(self.now)));
        let is_due = self.lagging.len() as u64 > self.model.scrape_lag.as_secs();
        let (total, waits) = self.lagging.pop_front_if(|_| is_due).unwrap_or_default();
        let ready_pods = self.path.pods.ready.len() as u32;
        self.reported.1.settle(self.path.held());
        if ready_pods == 0 {
            self.report(total, waits.delayed)
        } else {
            self.report(Load::default(), 0)
        }
        let measured = PodsPart::Measured(PodLoad::new(total, Load::default()).with_waits(Some(waits)));
        let part = if ready_pods == 0 { PodsPart::NoneReady } else { measured };
        self.second = second + 1;
        self.feed(second, Input::Scraped(Scraped { part, ready_pods: Some(ready_pods) }))?;
        self.wake_if_due()
    }

    fn feed(&mut self, second: Second, input: Input) -> Result<()> {
        let pods = &mut self.path.pods;
        let (expected_pods, wall_offset_seconds) = (Some(pods.wanted() as u32), self.model.starts_at.0);
        let seen = Observation { expected_pods, wall_offset_seconds, ..Observation::default() };
        let discovered = Discovered { seen, has_no_pods: pods.ready.is_empty(), start: Start::default() };
        self.autoscaler.handle(second, Input::Pods(discovered));
        self.autoscaler.handle(second, input);
        let Some(decision) = self.autoscaler.poll_decision() else { return Ok(()) };
        let desired = decision.desired_pods;
        ensure!(
            desired <= MAX_PODS,
            "the trace calls for {desired} pods, past the limit of {MAX_PODS}; set max-scale"
        );
        pods.cut_to(desired as usize);
        while pods.wanted() < desired as usize {
            pods.start(self.now + micros(self.model.startup.draw(&mut self.rng)));
        }
        self.path.route.ask(decision.is_proxied(), self.now);
        self.decision = Some(decision);
        self.update_permits();
        self.show();
        Ok(())
    }

    fn update_permits(&mut self) {
        let permits =
            permits_per_pod(self.settings, self.path.pods.ready.len() as u32, None, self.decision.as_ref());
        self.path.permits_per_pod = permits.map_or(usize::MAX, |permits| permits as usize);
        self.path.release(self.now);
    }

    fn show(&mut self) {
        let Some(decision) = &self.decision else { return };
        (self.observe)(Moment {
            seconds: seconds(self.now),
            load: if self.settings.metric == Metric::Rps {
                self.last_sample.rps
            } else {
                self.last_sample.concurrency
            },
            capacity: self.settings.capacity(decision.ready_pods),
            ready_pods: decision.ready_pods,
            desired_pods: decision.desired_pods,
            excess_burst_capacity: decision.assessment.map(|it| it.excess_burst_capacity),
            proxy_mode: self.path.route.proxy_mode,
        });
    }

    /// Leaves out the seconds in which nothing can change, up to the last decision before `arrival`.
    fn rest_until(&mut self, arrival: Second) {
        let Some(last) = self.decision.as_ref().filter(|last| last.t + 1 == self.second) else { return };
        let resume =
            self.autoscaler.next_deadline(last).map_or(arrival, |deadline| deadline.min(arrival)) - 2;
        if resume > self.second {
            self.second = resume;
            self.autoscaler.handle(resume, Input::Rested);
        }
    }

    fn finish(mut self, requests: u64) -> SimulationResult {
        self.show();
        let (pod_time, proxy_time, negative_time) = self.totals;
        let duration = self.counted_until() - self.path.counted_from;
        let share = |time: Micros| time as f64 / duration.max(1) as f64;
        let mut outcome = SimulationResult {
            requests,
            dropped: self.path.dropped,
            pod_seconds: pod_time as f64 / 1e6,
            proxy_mode_share: share(proxy_time),
            negative_ebc_share: share(negative_time),
            duration_seconds: seconds(duration),
            ..self.outcome
        };
        outcome.set_waits(self.path.waits, micros(self.settings.max_wait));
        outcome
    }
}
