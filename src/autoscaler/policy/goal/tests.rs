//! Each idea of the policy on a small trace, through the simulator. `cargo bench --bench policy` has the large ones.

use std::collections::VecDeque;
use std::ops::Range;

use super::*;
use crate::analysis::simulate::tests::model;
use crate::analysis::simulate::{Balance, Model, Moment, SimulationResult, simulate, simulate_rest};
use crate::analysis::trace::{Micros, Request};
use crate::autoscaler::sample::Load;
use crate::autoscaler::scaling::{Decision, LoadKind};
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::tests::existing;
use crate::autoscaler::{Autoscaler, Fact, Input, Options};

pub(super) const GOAL: &str = "burstscale/policy=goal";

/// Poisson arrivals of one-second requests, with `concurrency` in flight on average at each second.
pub(super) fn trace(seconds: u64, concurrency: impl Fn(u64) -> f64) -> Vec<Request> {
    let (mut rng, mut requests) = (fastrand::Rng::with_seed(1), Vec::new());
    for second in 0..seconds {
        let mut within = 0.0;
        loop {
            within -= (1.0 - rng.f64()).ln() / concurrency(second);
            if within >= 1.0 {
                break;
            }
            requests.push(Request { start: ((second as f64 + within) * 1e6) as Micros, duration: 1_000_000 });
        }
    }
    requests
}

pub(super) fn run(annotations: &str, startup: &str, requests: &[Request]) -> (SimulationResult, Vec<Moment>) {
    let (settings, mut moments) = (definition("", annotations, 8).resolve().unwrap(), Vec::new());
    (simulate(requests, &settings, &model(startup), |it| moments.push(it)).unwrap(), moments)
}

pub(super) fn ready_at(moments: &[Moment], second: u64) -> u32 {
    moments.iter().take_while(|it| it.seconds <= second as f64).last().unwrap().ready_pods
}

#[test]
fn steady_load_meets_the_goal_for_less_than_knatives_rule() {
    let requests = trace(1800, |_| 40.0);
    let [kpa, goal] = ["", GOAL].map(|it| run(&format!("{it} initial-scale=7"), "10s", &requests).0);
    assert!(goal.delayed_share() <= 0.01 && goal.pod_seconds < 0.9 * kpa.pod_seconds, "{goal:?} {kpa:?}");
}

#[test]
fn a_stricter_goal_gets_more_pods() {
    let requests = trace(1800, |second| if second % 97 < 9 && second % 7 < 5 { 45.0 } else { 25.0 });
    let [loose, strict] = ["burstscale/max-delayed=20% burstscale/max-wait=2s", "burstscale/max-wait=10ms"]
        .map(|it| run(&format!("{GOAL} {it} initial-scale=5"), "10s", &requests).0.pod_seconds);
    assert!(strict > 1.2 * loose, "{strict} {loose}");
}

#[test]
fn a_backlog_of_quick_requests_gets_a_handful_of_pods() {
    let quick = |start| Request { start, duration: 50_000 };
    let queued = (0..2000).map(|_| quick(600_000_000));
    let requests: Vec<_> = (0..100).map(|it| quick(it * 100_000)).chain(queued).collect();
    let [kpa, goal] = ["", GOAL].map(|it| run(it, "30s", &requests).0);
    assert!(kpa.peak_pods > 200 && goal.peak_pods <= 6 && goal.dropped == 0, "{goal:?} {kpa:?}");
}

#[test]
fn pods_are_ready_for_a_burst_that_repeats_and_gone_between_two() {
    // The third has a few seconds of jitter, and the last no load between its bursts.
    for (period, jitter, calm) in [(180, 0, 2.0), (3600, 0, 0.5), (240, 7, 2.0), (300, 0, 0.0)] {
        let start = |number: u64| number * period + number * number % (jitter + 1);
        let is_in_a_burst =
            |second: u64| (start(second / period)..start(second / period) + 20).contains(&second);
        let bursts = (3000 / period).max(4);
        let requests = trace(bursts * period + 30, |it| if is_in_a_burst(it) { 60.0 } else { calm });
        let (_, moments) = run(GOAL, "10s", &requests);
        let pods = [start(bursts) - period / 3, start(bursts) - 1].map(|it| ready_at(&moments, it));
        assert!(pods[0] <= 2 && pods[1] >= 8, "every {period} s: {pods:?}");
    }
}

#[test]
fn a_daily_and_a_weekly_burst_are_expected_the_third_time() {
    for period in [86_400, 7 * 86_400] {
        let bursts = (0..3).flat_map(|number| {
            let later = move |it: Request| Request { start: it.start + number * period * 1_000_000, ..it };
            trace(20, |_| 60.0).into_iter().map(later)
        });
        let (outcome, moments) = run(GOAL, "10s", &Vec::from_iter(bursts));
        assert_eq!((outcome.cold_starts, ready_at(&moments, period * 3 / 2)), (1, 0), "every {period} s");
        assert!(ready_at(&moments, 2 * period - 1) >= 8, "every {period} s");
    }
}

#[test]
fn a_job_that_rests_at_the_weekend_is_expected_on_monday() {
    let days = (0..5).chain([7]).flat_map(|day| {
        trace(20, |_| 30.0)
            .into_iter()
            .map(move |it| Request { start: it.start + day * 86_400_000_000, ..it })
    });
    assert!(ready_at(&run(GOAL, "10s", &Vec::from_iter(days)).1, 7 * 86_400 - 1) >= 4);
}

/// One request at each of these times, in seconds.
fn requests_at(times: impl Iterator<Item = f64>) -> Vec<Request> {
    times.map(|time| Request { start: (time * 1e6) as Micros, duration: 2_000_000 }).collect()
}

/// What counts of a run once its first half is over.
fn second_half(annotations: &str, requests: &[Request]) -> SimulationResult {
    let settings = definition("", annotations, 8).resolve().unwrap();
    simulate_rest(requests, requests.len() / 2, &settings, &model("10s")).unwrap()
}

#[test]
fn a_job_whose_request_lands_anywhere_in_its_minute_finds_a_pod_that_did_not_stay_up() {
    let mut rng = fastrand::Rng::with_seed(1);
    let requests = requests_at((0..100).map(|beat| f64::from(beat) * 1800.0 + 60.0 * rng.f64()));
    let outcome = second_half(GOAL, &requests);
    assert!(outcome.delayed == 0 && outcome.pod_seconds < 0.1 * outcome.duration_seconds, "{outcome:?}");
}

#[test]
fn sparse_requests_keep_one_pod_up_since_nothing_else_meets_the_goal() {
    let requests = trace(43_200, |_| 0.002);
    let [kpa, goal] = ["", GOAL].map(|it| second_half(it, &requests));
    assert!(kpa.delayed_share() > 0.5 && goal.delayed == 0 && goal.peak_pods == 1, "{goal:?} {kpa:?}");
}

/// The last decision of a revision whose pods are ready 10 s after it asks for them, and the mean of its pods over the
/// second half. `arrivals` gives each second's requests, which take 1 s.
pub(super) fn closed_loop(
    scenario: &mut Scenario,
    seconds: Range<i64>,
    arrivals: impl Fn(i64) -> f64,
) -> (Decision, f64) {
    let (mut asked, mut waiting) = (VecDeque::from([scenario.seen.ready_pods; 10]), scenario.waiting);
    let (mut last, mut pods, length) = (Decision::default(), 0.0, seconds.end - seconds.start);
    for second in seconds.clone() {
        let ready_pods = *asked.iter().min().unwrap();
        let open = waiting + arrivals(second);
        // The queue holds 3,000, and refuses the rest.
        waiting = (open - 10.0 * f64::from(ready_pods)).clamp(0.0, 3000.0);
        let seen = Observation { ready_pods, expected_pods: asked.back().copied(), ..scenario.seen };
        let load = Load { concurrency: open, rps: arrivals(second) };
        scenario.autoscaler.handle(Second(second), Input::Recorded(Fact::Sample(seen, Some(load))));
        scenario.autoscaler.handle(Second(second), Input::SecondEnded);
        last = scenario.autoscaler.poll_decision().unwrap_or(last);
        asked.pop_front();
        asked.push_back(last.desired_pods);
        pods += if second >= seconds.start + length / 2 { f64::from(last.desired_pods) } else { 0.0 };
        (scenario.seen.ready_pods, scenario.waiting) = (ready_pods, waiting);
    }
    (last, pods / (length / 2) as f64)
}

pub(super) fn of_ten_seats(annotations: &str) -> Settings {
    definition("", &format!("{GOAL} {annotations}"), 10).resolve().unwrap()
}

pub(super) struct Scenario {
    pub autoscaler: Autoscaler,
    pub seen: Observation,
    waiting: f64,
}

impl Scenario {
    pub fn of_one_pod(annotations: &str) -> Self {
        let mut autoscaler = Autoscaler::new(&of_ten_seats(annotations), Options::default());
        autoscaler.handle(Second(0), Input::Recorded(Fact::Added(Start::default())));
        Self { autoscaler, seen: Observation { ready_pods: 1, ..Observation::default() }, waiting: 0.0 }
    }
}

#[test]
fn delays_under_a_cap_are_not_held_against_the_policy_once_it_is_lifted() {
    for limit in ["max-scale=3", "burstscale/paused-pods=3"] {
        let mut scenario = Scenario::of_one_pod(limit);
        closed_loop(&mut scenario, 0..1800, |second| if second < 300 { 8.0 } else { 33.0 });
        scenario.autoscaler.handle(Second(1800), Input::Settings(&of_ten_seats("")));
        let (decision, pods) = closed_loop(&mut scenario, 1800..1980, |_| 33.0);
        let warning = decision.reason.unwrap().warning().unwrap();
        assert!(pods <= 5.0 && warning.contains("withheld pods"), "{limit}: {pods} pods. {warning}");
    }
}

#[test]
fn it_says_what_standing_by_costs_and_the_goal_that_it_names_saves_most_of_that() {
    let mut rng = fastrand::Rng::with_seed(1);
    let starts = Vec::from_iter((0..24).map(|number| number * 1800 + rng.i64(0..1500)));
    let arrivals = |second: i64| {
        let start = starts[second as usize / 1800];
        if (start..start + 20).contains(&second) { 65.0 } else { 5.0 }
    };
    let (decision, pods) = closed_loop(&mut Scenario::of_one_pod(""), 0..43_200, arrivals);
    let said = decision.reason.unwrap().to_string();
    let cost = format!("costs {} pod-hours a day", (decision.desired_pods - 1) * 24);
    assert!(pods > 5.0 && said.contains("present load needs 1") && said.contains(&cost), "{pods}: {said}");
    let looser = said.split_once("A max-delayed of ").unwrap().1.split(' ').next().unwrap();
    let mut scenario = Scenario::of_one_pod(&format!("burstscale/max-delayed={looser}"));
    let (_, fewer) = closed_loop(&mut scenario, 0..43_200, arrivals);
    assert!(fewer - 1.0 < (pods - 1.0) / 2.0, "{fewer} against {pods}: {said}");
}

#[test]
fn measured_delays_get_more_pods_where_requests_are_spread_at_random() {
    let slower = |it: Request| Request { duration: 5_000_000, ..it };
    let requests = Vec::from_iter(trace(14_400, |_| 12.0).into_iter().map(slower));
    let settings = definition("", &format!("{GOAL} target-burst-capacity=0"), 8).resolve().unwrap();
    let [even, uneven] = [Balance::LeastLoaded, Balance::Random].map(|balance| {
        simulate_rest(&requests, requests.len() / 2, &settings, &Model { balance, ..model("10s") }).unwrap()
    });
    assert!(
        uneven.delayed_share() <= 0.01 && uneven.pod_seconds > 1.2 * even.pod_seconds,
        "{uneven:?} {even:?}"
    );
}

#[test]
fn no_pod_stands_by_after_a_day_without_a_request() {
    let mut requests = trace(7200, |_| 0.01);
    requests.extend(requests_at([200_000.0].into_iter()));
    assert_eq!(ready_at(&run(GOAL, "10s", &requests).1, 100_000), 0);
}

#[test]
fn it_goes_to_zero_when_requests_stop() {
    let requests = trace(7200, |second| if (600..7190).contains(&second) { 0.0 } else { 30.0 });
    assert_eq!(ready_at(&run(GOAL, "10s", &requests).1, 1500), 0);
}

#[test]
fn a_goal_that_cannot_be_met_does_not_run_away() {
    let requests =
        trace(3600, |second| if [700, 1130, 2900].contains(&(second / 10 * 10)) { 80.0 } else { 1.0 });
    let [kpa, goal] = ["", GOAL].map(|it| run(it, "120s", &requests).0);
    assert!(goal.delayed_share() > 0.01 && goal.peak_pods <= 25, "{goal:?}");
    assert!(goal.pod_seconds < kpa.pod_seconds / 2.0, "{goal:?} {kpa:?}");
}

#[test]
fn after_a_restart_it_keeps_the_pods_that_it_found_for_a_window() {
    let mut scenario = existing(GOAL, 9);
    let decision = scenario.until(58, 1.0);
    assert_eq!(decision.desired_pods, 9);
    assert!(decision.reason.unwrap().to_string().contains("found as many at its start"));
    assert!(scenario.until(62, 1.0).desired_pods < 9);
}

#[test]
fn it_says_when_max_scale_keeps_it_from_the_goal() {
    let mut scenario = existing(&format!("{GOAL} target=10 max-scale=2"), 2);
    scenario.seen.load_kind = LoadKind::Gauge;
    let decision = scenario.until(120, 200.0);
    let warning = decision.reason.unwrap().warning().unwrap();
    assert!(decision.desired_pods == 2 && warning.contains("not met") && warning.contains("max-scale is 2"));
}

#[test]
fn stale_data_holds_the_count() {
    let mut scenario = existing(&format!("{GOAL} target=10"), 1);
    scenario.seen.load_kind = LoadKind::Gauge;
    scenario.seen.ready_pods = 8;
    let before = scenario.until(300, 50.0).desired_pods;
    scenario.seen.sample.stale = true;
    assert!(before >= 5 && scenario.until(900, None).desired_pods >= before);
}

#[test]
fn what_it_learns_stays_under_6_kib() {
    let settings = definition("", GOAL, 8).resolve().unwrap();
    let seen = Observation { ready_pods: 1_000_000, ..Observation::default() };
    let (mut demand, mut learned, mut most) = (Demand::new(&seen), Learned::new(0), 0);
    let (mut rng, mut load) = (fastrand::Rng::with_seed(1), 0.0);
    for second in 0..50_000 {
        // Bursts of all sizes at all times fill the lists.
        load =
            if rng.u8(..100) == 0 { 30.0 * 1.3_f64.powi(rng.i32(0..10)) } else { (load * 0.5_f64).floor() };
        let tick = demand.observe(Second(second), &settings, &seen, Load { concurrency: load, rps: load });
        learned.observe(&tick, demand.backlog(), &terms(&settings, &demand));
        most = most.max(learned.heap_bytes());
    }
    let whole =
        most + size_of::<Goal>() + size_of::<Learned>() + size_of::<Demand>() + size_of::<GoalReason>();
    assert!(most > 3000 && whole < 6 * 1024, "{most} {whole}");
}

#[test]
fn one_burst_without_warning_does_not_keep_its_pods() {
    let requests = trace(2400, |second| if (1800..1830).contains(&second) { 100.0 } else { 4.0 });
    assert!(ready_at(&run(GOAL, "10s", &requests).1, 2100) <= 3);
}

#[test]
fn sparse_requests_get_one_pod_and_no_more_cold_starts_than_under_knatives_rule() {
    for concurrency in [0.005, 0.05] {
        let requests = trace(7200, |_| concurrency);
        let [kpa, goal] = ["", GOAL].map(|it| run(it, "10s", &requests).0);
        assert!(goal.peak_pods == 1 && goal.cold_starts <= kpa.cold_starts, "{goal:?} {kpa:?}");
    }
}
