//! A workload whose replicas somebody else sets, and the moment at which it becomes ours.

use super::sample::{PodsPart, Scraped};
use super::scaling::{LimitKind, Origin};
use super::settings::tests::settings;
use super::tests::Scenario;
use super::*;

const TEN_EACH: &str = "target=10 target-utilization-percentage=100 window=20s";

fn with_pods(pods: u32, is_observed: bool) -> Observation {
    Observation { ready_pods: pods, expected_pods: Some(pods), is_observed, ..Observation::default() }
}

/// Our counts through a burst, a fall and a rest. `replicas` makes the pods of our last count.
fn counts(is_observed: bool, replicas: impl Fn(u32) -> u32) -> Vec<u32> {
    let mut scenario = Scenario::start(settings(TEN_EACH), Origin::Existing, with_pods(3, is_observed));
    let decide = |t| {
        let load = match t {
            ..40 => 25.0,
            40..50 => 200.0,
            50..120 => 55.0,
            _ => 15.0,
        };
        let pods = scenario.until(t, load).desired_pods;
        scenario.seen = with_pods(replicas(pods), is_observed);
        pods
    };
    (0..200).step_by(2).map(decide).collect()
}

#[test]
fn an_observed_count_is_the_one_that_we_would_have_had_whatever_the_replicas() {
    let scaled = counts(false, |ours| ours);
    assert_eq!((scaled.iter().max(), scaled.last()), (Some(&20), Some(&2)));
    for replicas in [1, 3, 40] {
        assert_eq!(counts(true, |_| replicas), scaled, "beside {replicas} replicas");
        assert_ne!(counts(false, |_| replicas), scaled, "beside {replicas} replicas");
    }
}

#[test]
fn an_observed_count_stays_at_zero_when_another_autoscaler_wakes_the_workload() {
    let mut scenario = Scenario::start(settings(TEN_EACH), Origin::Existing, with_pods(0, true));
    assert_eq!(scenario.until(10, None).desired_pods, 0);
    scenario.seen = with_pods(1, true);
    assert_eq!(scenario.until(14, 0.0).desired_pods, 0);
}

#[test]
fn a_workload_that_is_taken_over_keeps_its_replicas_for_a_stable_window_under_an_old_leader_too() {
    let mut autoscaler = Autoscaler::new(&settings(TEN_EACH), Options::default());
    autoscaler.handle(Second(0), Input::Leadership(Some(Second(-1000))));
    let mut run = |seconds: std::ops::RangeInclusive<i64>, is_observed| {
        for now in seconds.map(Second) {
            let seen = with_pods(8, is_observed);
            autoscaler.handle(now, Input::Pods(Discovered { seen, ..Discovered::default() }));
            let load = Load { concurrency: 15.0, rps: 0.0 };
            autoscaler.handle(now, Input::Report { activator: "a", load, waits: None });
            autoscaler.handle(
                now,
                Input::Scraped(Scraped { part: PodsPart::Measured(Default::default()), ready_pods: Some(8) }),
            );
        }
        let decision = autoscaler.poll_decision().unwrap();
        (decision.desired_pods, decision.limits.last().map(|rule| rule.limit))
    };
    assert_eq!(run(0..=100, true), (2, None));
    assert_eq!(run(101..=120, false), (8, Some(LimitKind::NewLeader)));
    assert_eq!(run(121..=122, false), (4, Some(LimitKind::MaxScaleDownRate)));
}
