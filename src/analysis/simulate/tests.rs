//! Cases worked out by hand.

use std::num::NonZeroU32;

use proptest::prelude::*;

use super::*;
use crate::autoscaler::settings::tests::definition;

pub fn model(startup: &str) -> Model {
    Model::with_startup(startup)
}

/// Each group is a count, a start and a duration, in seconds.
fn trace(groups: &[(usize, f64, f64)]) -> Vec<Request> {
    let request = |start: f64, duration: f64| Request {
        start: (start * 1e6) as Micros,
        duration: (duration * 1e6) as Micros,
    };
    groups
        .iter()
        .flat_map(|&(count, start, duration)| std::iter::repeat_n(request(start, duration), count))
        .collect()
}

fn run(annotations: &str, hard_limit: u32, groups: &[(usize, f64, f64)]) -> SimulationResult {
    let settings = definition("", annotations, hard_limit).resolve().unwrap();
    simulate(&trace(groups), &settings, &model("10s"), |_| {}).unwrap()
}

#[test]
fn requests_take_turns_at_one_permit() {
    // They wait 0, 1, 2 and 3 s, and a wait of exactly 1 s is allowed.
    let outcome = run("max-scale=1", 1, &[(4, 5.0, 1.0)]);
    let expected = SimulationResult {
        requests: 4,
        delayed: 2,
        wait_p50_seconds: Some(1.0),
        wait_p99_seconds: Some(3.0),
        wait_max_seconds: Some(3.0),
        pod_seconds: 4.0,
        peak_pods: 1,
        proxy_mode_share: 1.0,
        negative_ebc_share: 1.0,
        duration_seconds: 4.0,
        ..SimulationResult::default()
    };
    assert_eq!(outcome, expected);
}

#[test]
fn a_pod_drops_what_it_cannot_queue_and_the_activator_holds_it() {
    let burst = [(200, 0.0, 0.01)];
    let direct = run("target-burst-capacity=0", 10, &burst);
    assert_eq!((direct.dropped, direct.proxy_mode_share, direct.negative_ebc_share), (90, 0.0, 0.0));
    assert_eq!(run("target-burst-capacity=200", 10, &burst).dropped, 0);
    assert_eq!(run("target-burst-capacity=-1", 10, &[(10_017, 0.0, 0.01)]).dropped, 7);
}

#[test]
fn overflow_holds_what_a_pod_would_drop_and_gives_it_to_new_pods() {
    let settings = definition("", "target-burst-capacity=0", 10).resolve().unwrap();
    let run = |overflow, count| {
        let model = Model { overflow, ..model("2s") };
        simulate(&trace(&[(count, 0.0, 10.0)]), &settings, &model, |_| {}).unwrap()
    };
    let (queued, held) = (run(false, 200), run(true, 200));
    assert_eq!((queued.dropped, queued.wait_max_seconds), (90, Some(100.0)));
    // The decision at 2 s starts pods for all of them.
    assert_eq!((held.dropped, held.wait_max_seconds, held.proxy_mode_share), (0, Some(4.0), 0.0));
    // 10 run, 1,000 overflow and 100 wait at the pod.
    assert_eq!(run(true, 1117).dropped, 7);
}

#[test]
fn overflow_makes_up_for_random_balancing() {
    let settings = definition("", "target-burst-capacity=0 min-scale=20 max-scale=20", 1).resolve().unwrap();
    let waits = [false, true].map(|overflow| {
        let model = Model { overflow, balance: Balance::Random, ..model("2s") };
        simulate(&trace(&[(20, 0.0, 1.0)]), &settings, &model, |_| {}).unwrap().wait_max_seconds
    });
    assert!(waits[0] >= Some(1.0) && waits[1] == Some(0.0), "{waits:?}");
}

#[test]
fn a_request_that_waits_past_the_timeout_is_dropped() {
    for tbc in [0, -1] {
        let outcome = run(&format!("max-scale=1 target-burst-capacity={tbc}"), 1, &[(4, 0.0, 200.0)]);
        assert_eq!((outcome.dropped, outcome.duration_seconds), (2, 400.0));
    }
}

#[test]
fn a_request_at_zero_waits_for_a_pod_to_start() {
    // The load of the first second leaves the window at 62 s, and the grace period is served by then.
    let outcome = run("", 0, &[(1, 0.0, 1.0), (1, 1000.5, 1.0)]);
    assert_eq!((outcome.cold_starts, outcome.delayed, outcome.wait_max_seconds), (1, 1, Some(10.0)));
    assert_eq!((outcome.pod_seconds, outcome.duration_seconds), (62.0 + 11.0, 1011.5));
    let kept = run("min-scale=1", 0, &[(1, 0.0, 1.0), (1, 1000.5, 1.0)]);
    assert_eq!((kept.cold_starts, kept.delayed, kept.pod_seconds), (0, 0, 1001.5));
}

#[test]
fn a_burst_is_spread_as_pods_arrive() {
    // At 2 s a load of 3 calls for 3 pods, which are ready at 12 s and take the two that wait.
    let outcome = run("target-utilization-percentage=100", 1, &[(3, 0.0, 20.0)]);
    assert_eq!(
        (outcome.wait_p50_seconds, outcome.peak_pods, outcome.duration_seconds),
        (Some(12.0), 3, 32.0)
    );
    assert_eq!(outcome.pod_seconds, 32.0 + 2.0 * 30.0);
}

#[test]
fn random_balancing_queues_at_one_pod_while_another_has_room() {
    let settings = definition("", "min-scale=8 target-burst-capacity=0", 1).resolve().unwrap();
    let delayed = |balance| {
        simulate(&trace(&[(8, 0.0, 1.5)]), &settings, &Model { balance, ..model("10s") }, |_| {})
            .unwrap()
            .delayed
    };
    assert!(delayed(Balance::LeastLoaded) == 0 && delayed(Balance::Random) > 0);
}

proptest! {
    #![proptest_config(crate::testing::seeded(96))]

    #[test]
    fn skipping_idle_time_changes_nothing(
        groups in prop::collection::vec((1..30_usize, 0.0..3000.0, 0.0..9.0), 1..8),
        annotations in prop::sample::subsequence(vec![
            "window=10s", "min-scale=2", "scale-down-delay=100s", "proxy-hold=90s", "initial-scale=3", "policy=goal",
            "scale-to-zero-pod-retention-period=80s", "metric-aggregation-algorithm=weighted-exponential",
        ], 0..5),
        tbc in prop::sample::select(vec![-1, 0, 3, 211]),
        (hard_limit, soft_limit, route_delay) in (0..4_u32, 0..3_u32, prop::sample::select(vec![0, 0, 3, 100])),
    ) {
        let annotations = format!("{} target-burst-capacity={tbc}", annotations.join(" "));
        let (settings, model) = (definition("", &annotations, hard_limit).resolve().unwrap(), model("1s..90s"));
        let model = Model { soft_limit: NonZeroU32::new(soft_limit).map_or(model.soft_limit, SoftLimit::fixed), route_delay: Duration::from_secs(route_delay), ..model };
        let mut requests = trace(&groups);
        requests.sort_by_key(|request| request.start);
        let [quick, slow] = [true, false].map(|skips| Simulation::start(&settings, &model, |_| {}).unwrap().run(&requests, skips).unwrap());
        prop_assert_eq!(quick, slow);
    }
}

#[test]
fn a_year_of_idle_time_takes_few_decisions() {
    let (settings, mut decisions) = (definition("", "min-scale=1", 0).resolve().unwrap(), 0);
    let outcome =
        simulate(&trace(&[(1, 0.0, 1.0), (1, 31e6, 1.0)]), &settings, &model("1s"), |_| decisions += 1)
            .unwrap();
    assert!(outcome.pod_seconds == 31e6 + 1.0 && decisions < 100, "{decisions}");
}

#[test]
fn the_rest_of_a_trace_meets_the_pods_that_its_beginning_left() {
    let settings = definition("", "target-utilization-percentage=100", 1).resolve().unwrap();
    let requests = trace(&[(3, 0.0, 20.0), (3, 40.0, 5.0)]);
    let rest = simulate_rest(&requests, 3, &settings, &model("10s")).unwrap();
    assert_eq!((rest.requests, rest.wait_max_seconds, rest.peak_pods), (3, Some(0.0), 3));
    assert_eq!((rest.pod_seconds, rest.duration_seconds), (15.0, 5.0));
}

#[test]
fn a_warm_up_is_run_but_not_counted() {
    let settings = definition("", "target-utilization-percentage=100", 1).resolve().unwrap();
    let requests = trace(&[(3, 7.0, 20.0), (3, 47.0, 5.0)]);
    let after = |seconds| {
        simulate(
            &requests,
            &settings,
            &Model { warm_up: Duration::from_secs(seconds), ..model("10s") },
            |_| {},
        )
    };
    let rest = after(35).unwrap();
    assert_eq!((rest.requests, rest.delayed, rest.pod_seconds, rest.duration_seconds), (3, 0, 30.0, 10.0));
    assert_eq!(after(0).unwrap().delayed, 2);
    assert!(after(41).unwrap_err().to_string().contains("starts at 40 s"));
}

fn run_as(
    model: Model,
    annotations: &str,
    hard_limit: u32,
    groups: &[(usize, f64, f64)],
) -> SimulationResult {
    let settings = definition("", annotations, hard_limit).resolve().unwrap();
    simulate(&trace(groups), &settings, &model, |_| {}).unwrap()
}

fn slowing_past(soft_limit: u32) -> Model {
    Model { soft_limit: SoftLimit::fixed(NonZeroU32::new(soft_limit).unwrap()), ..model("10s") }
}

#[test]
fn past_a_soft_limit_requests_share_the_pod_and_the_time_lost_is_their_wait() {
    // The first runs alone for 1 s, at half speed until the second ends at 5 s, and alone again until 6 s.
    let outcome = run_as(slowing_past(1), "max-scale=1", 0, &[(1, 0.0, 4.0), (1, 1.0, 2.0)]);
    assert_eq!((outcome.delayed, outcome.wait_p50_seconds, outcome.duration_seconds), (2, Some(2.0), 6.0));
    // Four run at half speed for 2 s. The fifth has queued until then, and runs at full speed.
    let outcome = run_as(slowing_past(2), "max-scale=1", 4, &[(5, 0.0, 1.0)]);
    assert_eq!((outcome.wait_p50_seconds, outcome.wait_max_seconds), (Some(1.0), Some(2.0)));
}

#[test]
fn a_soft_limit_that_is_never_passed_changes_nothing() {
    let groups = [(30, 0.0, 7.3), (9, 2.1, 0.4), (50, 200.0, 3.0)];
    assert_eq!(run_as(slowing_past(3), "", 3, &groups), run("", 3, &groups));
}

#[test]
fn a_request_that_is_slowed_past_the_timeout_is_dropped() {
    // At half speed they have lost 300 s after 600 s, which the next sample finds.
    let outcome = run_as(slowing_past(1), "max-scale=1", 0, &[(2, 0.0, 80_000.0)]);
    assert_eq!((outcome.dropped, outcome.duration_seconds), (2, 601.0));
}

fn switching_in(seconds: u64) -> Model {
    Model { route_delay: Duration::from_secs(seconds), ..model("10s") }
}

#[test]
fn until_the_route_has_switched_a_burst_overruns_the_pod() {
    // Ten requests make EBC negative at 2 s, and 200 more come at 5 s. The pod has room for 110 in all.
    let groups = [(10, 0.0, 8.0), (200, 5.0, 0.01)];
    let dropped =
        |delay| run_as(switching_in(delay), "max-scale=1 target-burst-capacity=5", 10, &groups).dropped;
    assert_eq!([0, 3, 4].map(dropped), [0, 0, 100]);
}

#[test]
fn a_route_that_is_slower_than_the_last_pod_loses_requests_and_wakes_nothing() {
    let after = |delay| {
        let outcome =
            run_as(switching_in(delay), "target-burst-capacity=0", 0, &[(1, 0.0, 1.0), (1, 110.0, 1.0)]);
        (outcome.dropped, outcome.cold_starts)
    };
    assert_eq!([5, 60].map(after), [(0, 1), (1, 0)]);
}

#[test]
fn the_simulated_proxies_count_each_delayed_or_dropped_request_once() {
    for proxy_mode in [true, false] {
        let mut path = path::Path::new(&definition("", "", 1).resolve().unwrap(), &model("10s"));
        path.pods.add_ready();
        path.route.ask(proxy_mode, 0);
        path.permits_per_pod = 1;
        trace(&[(20, 0.0, 0.4)]).into_iter().for_each(|request| _ = path.arrive(request));
        let delayed = Vec::from_iter((1..10).map(|second| {
            while path.next_end().is_some_and(|end| end <= second * 1_000_000) {
                path.end();
            }
            path.measure(second * 1_000_000).delayed
        }));
        // Three are served within max-wait. A pod's queue has room for ten, and refuses nine at once.
        assert_eq!(
            (&delayed[..2], delayed.iter().sum()),
            (if proxy_mode { &[0, 17][..] } else { &[9, 8] }, 17)
        );
    }
}

#[test]
fn the_goal_policy_starts_pods_as_soon_as_requests_wait() {
    let longest_wait = |policy| {
        let settings = format!("policy={policy} target-burst-capacity=-1");
        run(&settings, 1, &[(1, 0.0, 100.0), (1, 50.25, 1.0)]).wait_max_seconds.unwrap()
    };
    assert!(longest_wait("goal") <= 10.0 && longest_wait("kpa target-utilization-percentage=100") > 10.0);
}
