//! A revision before a queue that fills and sheds requests, with its settings changed as the remedies say.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::autoscaler::budget::{Pods, Pool};
use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::{self, Activity, LoadKind, Observation, Origin, Start};
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::settings::{AutoscalerConfig, Declared};
use crate::autoscaler::signal::Reading;
use crate::autoscaler::time::Second;
use crate::autoscaler::{Autoscaler, Fact, Input, Options};

const SEATS: u32 = 10;
const STEPS_PER_SECOND: u32 = 20;

/// Requests flow like a fluid. Pods are ready in the second after they are asked for.
struct World {
    definition: Definition,
    autoscaler: Autoscaler,
    now: Second,
    pods: u32,
    load_kind: LoadKind,
    /// Requests a second, and how many seconds each takes.
    rate: f64,
    duration: f64,
    /// Requests beyond this many for each seat are refused.
    queue_factor: f64,
    /// Requests give up after waiting this many seconds.
    timeout: f64,
    /// If set, this many clients each send a request when their last one has ended.
    clients: Option<f64>,
    open: f64,
    signal: f64,
    /// Member 0 is the revision, and member 1 its neighbour.
    pool: Pool<usize>,
    neighbour: Option<(scaling::Claim, Settings)>,
    neighbours_pods: u32,
}

impl World {
    fn new(definition: Definition, pods: u32, rate: f64) -> Self {
        let mut autoscaler = Autoscaler::new(&definition.resolve().unwrap(), Options::default());
        let start = Start { origin: Origin::Scaled, waking_since: None };
        autoscaler.handle(Second(0), Input::Recorded(Fact::Added(start)));
        Self {
            definition,
            autoscaler,
            now: Second(7200),
            pods,
            load_kind: LoadKind::Requests,
            rate,
            duration: 1.0,
            queue_factor: 10.0,
            timeout: 300.0,
            clients: None,
            open: 0.0,
            signal: 0.0,
            pool: Pool::new(0),
            neighbour: None,
            neighbours_pods: 0,
        }
    }

    fn capped(annotations: &str, rate: f64) -> Self {
        Self::new(
            definition("", &format!("max-scale=3 target-burst-capacity=20 {annotations}"), SEATS),
            3,
            rate,
        )
    }

    fn flow(&mut self) -> Load {
        let (seats, step) = (f64::from(self.pods * SEATS), 1.0 / f64::from(STEPS_PER_SECOND));
        let mut load = Load::default();
        for _ in 0..STEPS_PER_SECOND {
            self.open -= self.open.min(seats) * step / self.duration;
            let arrivals = self.clients.map_or(self.rate * step, |clients| clients - self.open);
            let room = seats + (seats.max(1.0) * self.queue_factor).min(self.rate * self.timeout);
            self.open = (self.open + arrivals).min(room);
            load = load + Load { concurrency: self.open * step, rps: arrivals };
        }
        load
    }

    fn run(&mut self, seconds: u32) -> Decision {
        let mut last = None;
        for _ in 0..seconds {
            self.now = self.now + 1;
            let (now, load, ready_pods) = (self.now, self.flow(), self.pods);
            let (expected_pods, load_kind) = (Some(ready_pods), self.load_kind);
            let grant = self.autoscaler.settings().budget.as_ref().map(|_| ready_pods);
            let seen = Observation { ready_pods, expected_pods, load_kind, grant, ..Observation::default() };
            let reading = Reading { name: "jobs".into(), total: Some(self.signal), stale: false };
            self.autoscaler.handle(now, Input::Signals(&[reading]));
            self.autoscaler.handle(now, Input::Recorded(Fact::Sample(seen, Some(load))));
            self.autoscaler.handle(now, Input::SecondEnded);
            if let Some(claim) = self.autoscaler.poll_claim() {
                let grant = self.claim(0, claim, &self.autoscaler.settings().clone());
                self.autoscaler.handle(now, Input::Grant(grant));
                if let Some((claim, settings)) = self.neighbour.clone() {
                    self.neighbours_pods = self.claim(1, claim, &settings);
                }
            }
            last = self.autoscaler.poll_decision().or(last);
            self.pods = last.as_ref().map_or(self.pods, |decision| decision.desired_pods);
        }
        last.unwrap()
    }

    fn claim(&mut self, member: usize, claim: scaling::Claim, settings: &Settings) -> u32 {
        let counts = [self.pods, self.neighbours_pods];
        let pods = |pods| Pods { asked_for: pods, ready: pods, existing: pods, ..Pods::default() };
        self.pool.join(member as u64, member, settings.budget.as_ref().unwrap(), pods(counts[member]));
        self.pool
            .claim(self.now, member as u64, claim, settings, |member| Some(pods(counts[*member])))
            .unwrap()
    }

    fn remedies(&self, decision: &Decision) -> Vec<Remedy> {
        let (definition, settings) = (&self.definition, self.autoscaler.settings());
        let room = settings.budget.as_ref().map(|_| self.pool.room(|&member| member == 0));
        Situation { decision, definition, settings, room }.remedies()
    }

    /// Panics unless the changed settings are accepted.
    fn apply(&mut self, changes: &[Change]) {
        for &change in changes {
            let (key, value) = match change {
                Change::Resume => {
                    ["paused", "paused-pods"]
                        .iter()
                        .for_each(|name| self.definition.annotations.remove(name));
                    continue;
                }
                Change::BudgetSize(size) => {
                    self.pool.resize(size as u32);
                    declare_budget(&mut self.definition, size as u32);
                    continue;
                }
                Change::ScheduleMaxScale { index, pods } => {
                    let mut all: Value = self.definition.annotations.by_name()["schedules"].parse().unwrap();
                    all[index]["max-scale"] = pods.into();
                    ("schedules", all.to_string())
                }
                Change::MaxScaleLimit(pods) => ("max-scale-limit", pods.to_string()),
                Change::MaxScale(pods) => ("max-scale", pods.to_string()),
                Change::MinScale(pods) => ("min-scale", pods.to_string()),
                Change::ActivationScale(pods) => ("activation-scale", pods.to_string()),
                Change::TargetBurstCapacity(spare) => ("target-burst-capacity", spare.to_string()),
            };
            self.definition = self.definition.clone().with(key, &value).unwrap();
        }
        let settings = self.definition.resolve().unwrap_or_else(|invalid| panic!("{changes:?}: {invalid}"));
        if let Some(budget) = &settings.budget {
            let neighbours = self.neighbour.as_ref().map_or(0, |(claim, _)| claim.minimum);
            assert!(settings.min_scale * budget.per_pod + neighbours <= self.pool.size(), "{changes:?}");
        }
        self.autoscaler.handle(self.now, Input::Settings(&settings));
    }
}

fn declare_budget(definition: &mut Definition, size: u32) {
    let budgets = [("gpus".to_owned(), size)].into();
    let declared = Declared { budgets, allows_any_server: true, ..Declared::default() };
    let mut cluster = AutoscalerConfig::clone(&definition.cluster);
    cluster.declared = Some(Arc::new(declared));
    definition.cluster = Arc::new(cluster);
}

/// The needed pods, those for a burst, and the unmet ones.
fn counts(decision: &Decision) -> [Option<u32>; 3] {
    let assessment = decision.assessment.unwrap();
    [assessment.need.map(|need| need.pods), assessment.pods_for_burst, decision.unmet_pods()]
}

#[test]
fn a_lasting_cap_is_judged_by_the_work_that_arrives() {
    for (rate, needed, for_burst) in [(33.0, 5, 6), (95.0, 14, 12)] {
        // The queue grows without end, is full, or loses the requests that have waited for 5 s.
        for (queue_factor, timeout) in [(1e6, 1e6), (10.0, 1e6), (1e6, 5.0)] {
            let mut world = World { queue_factor, timeout, ..World::capped("", 12.0) };
            world.run(30);
            world.rate = rate;
            for seconds in [120, 3600] {
                let decision = world.run(seconds);
                assert_eq!(counts(&decision), [needed, for_burst, needed - 3].map(Some), "{rate} {timeout}");
                assert!(decision.assessment.unwrap().raw_panic_pods > 20, "kpa still counts the queue");
            }
        }
    }
}

#[test]
fn requests_are_timed_while_the_queue_grows() {
    let mut from_the_start = World::capped("", 33.0);
    assert_eq!(counts(&from_the_start.run(1800)), [5, 6, 2].map(Some));

    let mut slowed = World::capped("", 20.0);
    slowed.run(300);
    slowed.duration = 3.0;
    let load = slowed.run(1800).assessment.unwrap().need.unwrap().load;
    assert!((50.0..=60.0).contains(&load), "{load}");
}

#[test]
fn a_rate_counts_the_refused_requests_and_no_queue() {
    let mut world = World::capped("metric=rps target=10", 33.0);
    assert_eq!(counts(&world.run(600)), [5, 6, 2].map(Some));
}

#[test]
fn work_that_the_samples_hide_gets_no_number() {
    let gauge_only = World { load_kind: LoadKind::Gauge, ..World::capped("", 33.0) };
    let full_before_our_start = World { open: 330.0, ..World::capped("", 95.0) };
    let mut waiting_clients = World::capped("", 12.0);
    waiting_clients.run(30);
    waiting_clients.clients = Some(100.0);
    for mut world in [gauge_only, full_before_our_start, waiting_clients] {
        let decision = world.run(300);
        assert_eq!(counts(&decision), [None; 3]);
        let first_step = Remedy { changes: vec![Change::MaxScale(4)], claim: Claim::MorePods };
        assert_eq!(world.remedies(&decision), [first_step]);
    }
}

#[test]
fn the_count_that_was_lacking_is_not_called_for_once_the_queue_has_gone() {
    let mut world = World::capped("", 33.0);
    world.run(300);
    world.rate = 5.0;
    let decision = world.run(50);
    assert!(decision.assessment.unwrap().raw_stable_pods > 5);
    assert_eq!(counts(&decision)[2], Some(0));
}

/// A revision at a steady load under any mix of bounds, or `None` if those are not accepted together.
fn arbitrary_world(seed: u64, policy: &str) -> Option<World> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let cluster = if rng.u8(..4) == 0 { "max-scale=4 max-scale-limit=6" } else { "" };
    let mut written = definition(cluster, "window=20s", SEATS).with("policy", policy).unwrap();
    let schedule = |start: u8, end: u8, max_scale: u32| json!({"start": format!("0 {start} * * *"), "end": format!("0 {end} * * *"), "max-scale": max_scale});
    let schedules = json!([schedule(1, 5, rng.u32(1..9)), schedule(6, 7, 1), schedule(0, 9, rng.u32(1..20))]);
    let budget = json!({"name": "gpus", "per-pod": rng.u32(1..3), "priority": rng.i32(-1..2)});
    let choices = [
        (1, "target-burst-capacity", rng.choice(["0", "-1", "5", "30", "211"])?.to_owned()),
        (3, "target-utilization-percentage", rng.u32(50..=100).to_string()),
        (2, "max-scale", rng.u32(1..8).to_string()),
        (4, "min-scale", rng.u32(1..4).to_string()),
        (6, "activation-scale", rng.u32(2..4).to_string()),
        (3, "schedules", schedules.to_string()),
        (3, "budget", budget.to_string()),
        (8, "paused-pods", rng.u32(1..5).to_string()),
        (12, "paused", "true".to_owned()),
        (
            4,
            "signals",
            json!({"name": "jobs", "query": "q", "prometheus": "http://127.0.0.1:1", "target": 1})
                .to_string(),
        ),
    ];
    for (one_in, key, value) in choices {
        if rng.u8(..one_in) == 0 {
            written = written.with(key, &value).unwrap();
        }
    }
    let size = rng.u32(8..16);
    declare_budget(&mut written, size);
    written.resolve().ok()?;
    let mut world = World::new(written, 1, 4.0);
    world.pool = Pool::new(size);
    let minimum = rng.u32(0..3);
    let claim = scaling::Claim { minimum, wanted: minimum + rng.u32(0..12), activity: Activity::Busy };
    world.neighbour = rng.bool().then(|| (claim, definition("", "budget=gpus", 0).resolve().unwrap()));
    (world.signal, world.timeout) = (f64::from(rng.u32(0..12)), rng.choice([5.0, 300.0])?);
    world.run(120);
    world.rate = 1.0 + 90.0 * rng.f64().powi(2);
    Some(world)
}

#[test]
fn each_remedy_is_accepted_and_clears_what_it_claims_to() {
    let mut tried = std::collections::HashSet::new();
    for seed in 0..200 {
        let Some(mut world) = arbitrary_world(seed, "kpa") else { continue };
        let before = world.run(150);
        let remedies = world.remedies(&before);
        let Assessment { is_overloaded, need, .. } = before.assessment.unwrap();
        let estimate = need.map_or(world.rate, |need| need.load);
        assert!((estimate / world.rate - 1.0).abs() < 0.05, "seed {seed}: {estimate} for {}", world.rate);
        let is_amiss = is_overloaded || before.unmet_pods() > Some(0);
        assert!(!(is_amiss && remedies.is_empty()), "seed {seed}: no remedy for {before:?}");
        for remedy in remedies {
            let mut world = arbitrary_world(seed, "kpa").unwrap();
            world.run(150);
            world.apply(&remedy.changes);
            // A remedy is exact for the estimate. With few seats to spare, the queue would take long to drain.
            (world.rate, world.open) = (estimate, estimate);
            let after = world.run(120);
            let (assessment, pods) = (after.assessment.unwrap(), after.ready_pods);
            let is_carried = !assessment.is_overloaded && after.unmet_pods() == Some(0);
            let holds = match remedy.claim {
                Claim::CarriesTheWork { .. } => is_carried,
                Claim::RoomForBurst { .. } => is_carried && assessment.excess_burst_capacity >= 0,
                Claim::SmallerBurst => assessment.excess_burst_capacity >= 0 && pods <= before.desired_pods,
                Claim::MorePods => pods > before.ready_pods,
            };
            assert!(
                holds,
                "seed {seed}: {remedy:?} under {:?} led from\n{before:?} to\n{after:?}",
                world.definition
            );
            tried.extend(remedy.changes.iter().map(std::mem::discriminant));
        }
    }
    assert_eq!(tried.len(), 8, "some kind of change was never tried");
}

/// The goal policy takes refused requests for quick ones, so it may be slow to use the pods that a remedy allows.
#[test]
fn under_the_goal_policy_each_remedy_is_accepted_and_allows_the_pods_that_drain_the_queue() {
    let mut overloads = 0;
    for seed in 0..200 {
        let Some(mut world) = arbitrary_world(seed, "goal") else { continue };
        let before = world.run(150);
        let (assessment, remedies) = (before.assessment.unwrap(), world.remedies(&before));
        assert!(!(assessment.is_overloaded && remedies.is_empty()), "seed {seed}: no remedy for {before:?}");
        for remedy in remedies {
            if let Claim::CarriesTheWork { pods } | Claim::RoomForBurst { pods } = remedy.claim
                && assessment.has_queue
            {
                assert!(
                    f64::from(pods * SEATS) > 1.05 * world.rate,
                    "seed {seed}: {remedy:?} for {}",
                    world.rate
                );
                overloads += 1;
            }
            let mut world = arbitrary_world(seed, "goal").unwrap();
            world.run(150);
            world.apply(&remedy.changes);
        }
    }
    assert!(overloads > 20, "{overloads}");
}
