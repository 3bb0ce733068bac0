//! Settings run on the sample of one part of a history.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Options;
use super::figures::Figures;
use super::history::Grid;
use super::load::{Load, mean, mean_duration, scaled_on};
use super::peaks::PeakFigures;
use super::stretches::{BUDGET, Plan, REQUEST_COST, Stretch};
use super::thinning::Thinning;
use crate::analysis::arrivals::{Arrivals, ByArrivals};
use crate::analysis::simulate::{Model, Moment, SimulationResult, SoftLimit, Span, simulate_span};
use crate::analysis::trace::{Micros, Request};
use crate::autoscaler::settings::{DurationRange, Settings};
use crate::autoscaler::time::Second;

const DAY: f64 = 86_400.0;
/// The most requests in one part's sample, at an effort of 1.
const MAX_REQUESTS: f64 = 3e6;
/// A switch of path is never at once, and what comes meanwhile is what TBC is for.
const ROUTE_DELAY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(300);

/// How much was simulated.
#[derive(Clone, Debug, Serialize)]
pub struct Effort {
    /// Each part's length, and how much of that was counted.
    pub searched_seconds: f64,
    pub searched_sample_seconds: f64,
    pub held_out_seconds: f64,
    pub held_out_sample_seconds: f64,
    /// One simulated request stands for this many.
    pub thinning: f64,
    pub runs: usize,
}

struct Sampled {
    stretch: Stretch,
    requests: ByArrivals<Vec<Request>>,
    model: Model,
    /// The thinned load at the stretch's start, in the revision's metric.
    first_load: f64,
    /// The end of the warm-up, in unix seconds.
    counted_from: i64,
}

pub struct Part {
    pub steps: Range<usize>,
    step: Micros,
    pub thinning: Thinning,
    /// The stretches to simulate, the hardest first.
    sample: Vec<Sampled>,
    runs: Cell<usize>,
}

/// The part that settings are chosen on, the later one that they are judged on, and the peaks of both.
pub struct Parts {
    pub searched: Part,
    pub held_out: Part,
    pub peaks: Part,
}

impl Parts {
    /// The held-out part begins at the step `cut`.
    pub fn of(load: &Load, grid: Grid, cut: usize, present: &Settings, options: &Options) -> Result<Self> {
        let memory =
            present.stable_window + present.scale_down_delay + present.scale_to_zero_pod_retention_period;
        let budget = BUDGET * f64::from(options.effort);
        let plan = Plan { step_seconds: load.step_seconds(), budget, memory: memory.as_secs_f64() };
        let [searched, held_out] =
            [0..cut, cut..load.steps.len()].map(|it| (it.clone(), plan.choose(&load.steps, it)));
        let steps = |it: &Stretch| &load.steps[it.first..it.counted.end];
        let requests = |stretches: &[Stretch]| {
            stretches.iter().flat_map(steps).map(|it| it.rps).sum::<f64>() * plan.step_seconds
        };

        let soft_limit = SoftLimit::of(present, mean_duration(&load.steps));
        let permits = soft_limit.requests.get();
        let warm_up = held_out.1.first().map_or(0, |it| it.counted.start - it.first);
        let peaks = plan.peaks(load, permits.into(), warm_up);
        let (in_peaks, requests) = (requests(&peaks), requests(&searched.1).max(requests(&held_out.1)));
        let thinning = Thinning::towards(requests * REQUEST_COST / budget, &load.steps, present, permits);
        ensure!(
            requests.max(in_peaks) / thinning.factor() <= MAX_REQUESTS * f64::from(options.effort),
            "even a sample of its load is too heavy to simulate; --effort raises the limit"
        );
        let model = Model {
            startup: DurationRange::exactly(present.startup),
            seed: options.seed,
            balance: options.balance,
            scrape_lag: Duration::ZERO,
            route_delay: ROUTE_DELAY,
            overflow: false,
            soft_limit: soft_limit.with_requests(thinning.permits_of(permits)),
            timeout: TIMEOUT,
            warm_up: Duration::ZERO,
            starts_at: Second(0),
        };
        let sampled = |stretch: Stretch| -> Result<Sampled> {
            let thinned = Vec::from_iter(steps(&stretch).iter().map(|it| thinning.step(it)));
            let has_requests = thinned.iter().map(|it| it.rps).sum::<f64>() * plan.step_seconds >= 1.0;
            let seed = options.seed.wrapping_add(stretch.first as u64);
            let made_up = |arrivals: Arrivals| {
                if has_requests { arrivals.make_up(&thinned, load.step, seed) } else { Ok(Vec::new()) }
            };
            let warm_up = Duration::from_micros((stretch.counted.start - stretch.first) as u64 * load.step);
            let starts_at = Second(grid.time(load.points[stretch.first]) - grid.step);
            Ok(Sampled {
                requests: ByArrivals::of(made_up)?,
                model: Model { warm_up, starts_at, ..model },
                first_load: mean(&thinned[..thinned.len().min(4)], |it| scaled_on(it, present.metric)),
                counted_from: grid.time(load.points[stretch.counted.start]) - grid.step,
                stretch,
            })
        };
        let part = |(steps, stretches): (_, Vec<_>)| -> Result<Part> {
            let sample = stretches.into_iter().map(sampled).collect::<Result<_>>()?;
            Ok(Part { steps, step: load.step, thinning, sample, runs: Cell::new(0) })
        };
        Ok(Self {
            searched: part(searched)?,
            held_out: part(held_out)?,
            peaks: part((0..load.steps.len(), peaks))?,
        })
    }

    pub fn effort(&self) -> Effort {
        let Self { searched, held_out, .. } = self;
        let counted = |part: &Part| part.seconds(part.stretches().map(|it| it.counted.len()).sum());
        Effort {
            searched_seconds: searched.seconds(searched.steps.len()),
            searched_sample_seconds: counted(searched),
            held_out_seconds: held_out.seconds(held_out.steps.len()),
            held_out_sample_seconds: counted(held_out),
            thinning: searched.thinning.factor(),
            runs: searched.runs.get() + held_out.runs.get(),
        }
    }
}

impl Part {
    fn seconds(&self, steps: usize) -> f64 {
        steps as f64 * self.step as f64 / 1e6
    }

    pub fn stretches(&self) -> impl Iterator<Item = &Stretch> {
        self.sample.iter().map(|it| &it.stretch)
    }

    /// When each stretch begins to count, in unix seconds, and its counted steps.
    pub fn timed_stretches(&self) -> impl Iterator<Item = (i64, Range<usize>)> {
        self.sample.iter().map(|it| (it.counted_from, it.stretch.counted.clone()))
    }

    /// For how long a setting can act before it is counted.
    pub fn warm_up(&self) -> Duration {
        let longest = self.sample.iter().map(|it| it.model.warm_up).max().unwrap_or_default();
        if self.sample.len() == 1 { Duration::MAX } else { longest }
    }

    fn run_one(
        &self,
        it: &Sampled,
        full: &Settings,
        arrivals: Arrivals,
        observe: impl FnMut(Moment),
    ) -> Result<SimulationResult> {
        let mut settings = self.thinning.settings(full);
        // A stretch begins in the middle of things, and not at a deployment.
        settings.initial_scale = settings.pods_at_target(it.first_load) as u32;
        let length = (it.stretch.counted.end - it.stretch.first) as Micros * self.step;
        let span = Span { length, merged: self.thinning.merged };
        simulate_span(it.requests.get(arrivals), span, &settings, &it.model, observe)
    }

    pub fn run(&self, settings: &Settings, arrivals: Arrivals) -> Result<Figures> {
        self.runs.set(self.runs.get() + 1);
        let mut total = Figures::default();
        for it in &self.sample {
            let outcome = self.run_one(it, settings, arrivals, |_| {})?;
            let weight = it.stretch.weight * DAY / self.seconds(self.steps.len());
            let requests = |count: u64| count as f64 * self.thinning.factor() * weight;
            total.requests += requests(outcome.requests);
            total.delayed += requests(outcome.delayed + outcome.dropped);
            total.dropped += requests(outcome.dropped);
            total.pod_hours += outcome.pod_seconds / 3600.0 * f64::from(self.thinning.pods) * weight;
            total.activator_hours += outcome.proxy_mode_share * outcome.duration_seconds / 3600.0 * weight;
            total.cold_starts += outcome.cold_starts as f64 * weight;
        }
        Ok(total)
    }

    /// Runs one stretch alone.
    pub fn run_peak(&self, index: usize, settings: &Settings, arrivals: Arrivals) -> Result<PeakFigures> {
        let outcome = self.run_one(&self.sample[index], settings, arrivals, |_| {})?;
        let share = |count: u64| count as f64 / outcome.requests.max(1) as f64;
        Ok(PeakFigures {
            delayed_share: share(outcome.delayed + outcome.dropped),
            dropped_share: share(outcome.dropped),
            wait_max_seconds: outcome.wait_max_seconds.unwrap_or_default(),
        })
    }

    pub fn run_both(&self, settings: &Settings) -> Result<ByArrivals<Figures>> {
        ByArrivals::of(|arrivals| self.run(settings, arrivals))
    }

    /// The ready pods at the end of each counted step of the hardest stretch, under the bursty arrivals.
    pub fn pods_in_the_hardest(&self, settings: &Settings) -> Result<Vec<f64>> {
        let Some(it) = self.sample.first() else { return Ok(Vec::new()) };
        let (mut pods, mut latest) = (Vec::new(), 0.0);
        self.run_one(it, settings, Arrivals::Bursty, |moment| {
            pods.resize(pods.len().max((moment.seconds / self.seconds(1)) as usize), latest);
            latest = f64::from(moment.ready_pods) * f64::from(self.thinning.pods);
        })?;
        pods.resize(it.stretch.counted.end - it.stretch.first, latest);
        Ok(pods.split_off(it.stretch.counted.start - it.stretch.first))
    }
}
