//! The policy far from the settings and the traffic that its constants were chosen on.

use super::tests::{GOAL, Scenario, closed_loop, of_ten_seats, ready_at, run, trace};
use crate::analysis::simulate::tests::model;
use crate::analysis::simulate::{Balance, Model, simulate_rest};
use crate::analysis::trace::{Micros, Request};
use crate::autoscaler::Input;
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::time::Second;

fn lasting(seconds: Micros, requests: Vec<Request>) -> Vec<Request> {
    Vec::from_iter(requests.into_iter().map(|it| Request { duration: seconds * 1_000_000, ..it }))
}

#[test]
fn a_burst_of_long_requests_gets_no_more_seats_than_they_can_fill() {
    let requests = lasting(60, trace(900, |second| if second == 600 { 2000.0 } else { 0.3 }));
    let outcome = run(GOAL, "10s", &requests).0;
    assert!((250..=450).contains(&outcome.peak_pods), "{outcome:?}");
}

#[test]
fn pods_for_a_wave_of_lasting_connections_go_once_it_has_stopped() {
    let rate = |second| match second {
        0..200 => 2.0,
        2000 => 100.0,
        _ => 0.0,
    };
    let (_, moments) = run(GOAL, "10s", &lasting(6000, trace(2001, rate)));
    let (open, pods) = (moments.iter().map(|it| it.load).fold(0.0, f64::max), ready_at(&moments, 3000));
    assert!(f64::from(pods) * 8.0 < 1.1 * open, "{pods} pods for {open}");
}

#[test]
fn a_queue_that_has_gone_holds_no_pods_under_a_max_wait_of_0() {
    let requests = lasting(10, trace(2400, |second| if (600..900).contains(&second) { 20.0 } else { 1.0 }));
    let pods = ready_at(&run(&format!("{GOAL} max-wait=0s max-delayed=20%"), "10s", &requests).1, 2300);
    assert!(pods <= 6, "{pods}");
}

#[test]
fn no_pod_stands_by_where_a_cold_start_is_within_max_wait() {
    let requests = trace(43_200, |_| 0.002);
    for (max_wait, startup) in [("1s", "200ms"), ("12s", "10s")] {
        let outcome = run(&format!("{GOAL} max-wait={max_wait}"), startup, &requests).0;
        assert!(outcome.delayed == 0 && outcome.pod_seconds < 0.3 * 43_200.0, "{startup}: {outcome:?}");
    }
}

#[test]
fn delays_count_although_no_second_of_a_large_revision_is_without_one() {
    let requests = lasting(10, trace(2400, |_| 100.0));
    let settings = definition("", &format!("{GOAL} target-burst-capacity=0"), 8).resolve().unwrap();
    let model = Model { balance: Balance::Random, ..model("10s") };
    let outcome = simulate_rest(&requests, requests.len() / 2, &settings, &model).unwrap();
    assert!(outcome.delayed_share() <= 0.01, "{outcome:?}");
}

#[test]
fn it_says_when_requests_wait_beside_free_seats() {
    let mut scenario = Scenario::of_one_pod("");
    scenario.seen.delayed_requests = Some(5);
    let warning = closed_loop(&mut scenario, 0..600, |_| 50.0).0.reason.unwrap().warning().unwrap();
    assert!(warning.contains("while others had room"), "{warning}");
}

#[test]
fn the_warning_of_a_missed_goal_fades_while_no_request_comes() {
    for annotations in ["", "min-scale=1"] {
        let mut scenario = Scenario::of_one_pod(annotations);
        scenario.seen.delayed_requests = Some(1);
        closed_loop(&mut scenario, 0..40, |_| 5.0);
        scenario.seen.delayed_requests = Some(0);
        let mut warns_after =
            |seconds| closed_loop(&mut scenario, seconds, |_| 0.0).0.reason.unwrap().warning().is_some();
        assert_eq!([warns_after(40..600), warns_after(600..7200)], [true, false], "{annotations}");
    }
}

/// Three bursts without a pattern, after which pods stand by.
fn surprised() -> Scenario {
    let mut scenario = Scenario::of_one_pod("");
    scenario.seen.wall_offset_seconds = 1_800_000_000;
    let is_in_a_burst = |second: i64| [300, 700, 1500].contains(&(second / 20 * 20));
    let (decision, _) = closed_loop(&mut scenario, 0..1800, |it| if is_in_a_burst(it) { 200.0 } else { 5.0 });
    assert!(decision.desired_pods >= 10, "{decision:?}");
    scenario
}

#[test]
fn surprises_fade_as_usual_after_the_clock_is_set_back() {
    let [usual, set_back] = [0, 365 * 86_400].map(|step| {
        let mut scenario = surprised();
        scenario.seen.wall_offset_seconds -= step;
        closed_loop(&mut scenario, 1800..90_000, |_| 5.0).1
    });
    assert!(usual < 10.0 && (set_back - usual).abs() < 0.5, "{set_back} against {usual}");
}

#[test]
fn what_was_learned_in_one_metric_is_not_taken_for_another() {
    let mut scenario = surprised();
    scenario.autoscaler.handle(Second(1800), Input::Settings(&of_ten_seats("metric=rps target=10")));
    assert!(scenario.autoscaler.memory(Second(1800)).is_none());
    assert!(closed_loop(&mut scenario, 1800..2100, |_| 5.0).1 <= 2.0);
}

#[test]
fn the_load_of_a_day_ago_gets_no_pods_after_a_restart() {
    let mut before = Scenario::of_one_pod("");
    closed_loop(&mut before, 0..600, |_| 500.0);
    let mut after = Scenario::of_one_pod("");
    after.seen.wall_offset_seconds = 86_400;
    closed_loop(&mut after, 0..2, |_| 5.0);
    after.autoscaler.handle(Second(2), Input::Restore(&before.autoscaler.memory(Second(600)).unwrap()));
    let (decision, _) = closed_loop(&mut after, 2..4, |_| 5.0);
    assert!(decision.desired_pods <= 2, "{decision:?}");
}
