//! Schedules, pauses and grants, through the whole autoscaler.

use super::scaling::{Cause, LimitKind, Origin};
use super::settings::tests::definition;
use super::tests::Scenario;
use super::*;

const HOUR: i64 = 3600;

/// Second 0 is a midnight in UTC.
fn scenario(annotations: &str, key: &str, yaml: &str, pods: u32) -> Scenario {
    let settings = definition("", annotations, 0).with(key, yaml).unwrap().resolve().unwrap();
    let seen = Observation { ready_pods: pods, expected_pods: Some(pods), ..Observation::default() };
    Scenario::start(settings, Origin::Existing, seen)
}

#[test]
fn a_schedules_pods_are_asked_for_a_start_up_time_early_and_go_at_its_end() {
    let yaml = "{start: 0 1 * * *, end: 0 2 * * *, min-scale: 5}";
    let mut it = scenario("burstscale/startup=31s", "schedules", yaml, 1);
    assert_eq!(it.until(HOUR - 34, 1.0).desired_pods, 1);
    assert_eq!(it.until(HOUR - 32, 1.0).desired_pods, 5);
    // They turn out to be quick, which must not send them away again.
    (it.seen.expected_pods, it.seen.ready_pods) = (Some(5), 5);
    assert_eq!(it.until(HOUR - 20, 1.0).desired_pods, 5);
    assert_eq!(it.until(2 * HOUR - 2, 1.0).desired_pods, 5);
    assert_eq!(it.until(2 * HOUR, 1.0).desired_pods, 2);
}

#[test]
fn a_start_in_the_middle_of_a_schedule_wakes_a_revision_from_zero() {
    let decision =
        scenario("", "schedules", "{start: 0 23 * * *, end: 0 1 * * *, min-scale: 3}", 0).until(0, None);
    assert_eq!((decision.desired_pods, decision.activating), (3, true));
}

#[test]
fn the_lowest_cap_wins_even_on_stale_data_but_not_over_a_raise_that_follows_it() {
    let yaml =
        "[{start: 0 0 * * *, end: 0 1 * * *, max-scale: 2}, {start: 0 0 * * *, end: 0 3 * * *, max-scale: 6},
        {start: 0 0 * * *, end: 30 0 * * *, min-scale: 4}, {start: 0 1 * * *, end: 0 2 * * *, min-scale: 9}]";
    let mut it = scenario("min-scale=3", "schedules", yaml, 8);
    it.seen.sample.stale = true;
    assert_eq!(it.until(0, None).desired_pods, 2);
    (it.seen.sample.stale, it.seen.ready_pods, it.seen.expected_pods) = (false, 2, Some(2));
    let capped = it.until(HOUR - 12, 190.0);
    assert_eq!((capped.ceiling, capped.negative_ebc_cause()), (Some(2), Some(Cause::AtMaxScale)));
    assert_eq!(it.until(HOUR - 10, 190.0).desired_pods, 6);
}

#[test]
fn a_pause_keeps_whatever_count_is_set_and_is_named_as_the_cause() {
    let mut it = scenario("", "paused", "true", 2);
    let busy = it.until(100, 190.0);
    assert_eq!((busy.desired_pods, busy.ceiling, busy.negative_ebc_cause()), (2, None, Some(Cause::Paused)));
    it.seen.expected_pods = Some(7);
    assert_eq!(it.until(400, 0.0).desired_pods, 7);
}

#[test]
fn a_pin_overrules_min_scale_stale_data_and_requests_that_wait() {
    let mut it = scenario("min-scale=3", "paused-pods", "0", 3);
    (it.seen.sample.stale, it.seen.path.no_activator) = (true, true);
    let decision = it.until(0, 50.0);
    assert_eq!((decision.desired_pods, decision.is_proxied(), decision.activating), (0, true, false));
    assert_eq!(scenario("", "paused-pods", "4", 1).until(400, 0.0).desired_pods, 4);
}

#[test]
fn a_grant_cuts_the_count_and_is_named_before_a_max_scale_that_is_not_reached() {
    let mut it = scenario("max-scale=4", "budget", "gpus", 3);
    it.seen.grant = Some(3);
    let decision = it.until(100, 290.0);
    assert_eq!((decision.desired_pods, decision.denied_pods), (3, Some(1)));
    assert_eq!(decision.negative_ebc_cause(), Some(Cause::OverBudget));
}

#[test]
fn a_pause_starts_no_pod_past_the_grant_and_stops_none_for_it() {
    let settings = definition("", "paused=true initial-scale=4 budget=gpus", 0).resolve().unwrap();
    let seen = Observation { expected_pods: Some(0), grant: Some(2), ..Observation::default() };
    let mut it = Scenario::start(settings, Origin::New, seen);
    let first = it.until(0, None);
    assert_eq!((first.desired_pods, first.ceiling), (2, Some(2)));
    it.seen = Observation { expected_pods: Some(3), grant: Some(1), ..seen };
    assert_eq!(it.until(2, None).desired_pods, 3);
}

#[test]
fn giving_way_skips_every_wait_but_that_for_the_activator() {
    let annotations = "target-burst-capacity=0 scale-to-zero-pod-retention-period=10m";
    let mut it = scenario(annotations, "budget", "gpus", 1);
    it.seen.grant = Some(0);
    let waiting = it.until(28, 1.0);
    assert_eq!((waiting.limits.last().unwrap().limit, waiting.is_proxied()), (LimitKind::GracePeriod, true));
    assert_eq!(it.until(30, 1.0).desired_pods, 0);
}

#[test]
fn what_is_wrong_is_named_with_its_key() {
    for (annotations, key, yaml, named) in [
        ("", "schedules", "{start: 0 25 * * *, end: 0 2 * * *, min-scale: 1}", "schedules[0].start"),
        ("", "schedules", "{start: 0 1 * * *, end: 0 1 * * *, min-scale: 1}", "schedules[0].end"),
        (
            "",
            "schedules",
            "{start: 0 1 * * *, end: 0 2 * * *, timezone: Paris, min-scale: 1}",
            "schedules[0].timezone",
        ),
        ("", "schedules", "{start: 0 1 * * *, end: 0 2 * * *}", "schedules[0].min-scale"),
        ("", "schedules", "{start: 0 1 * * *, end: 0 2 * * *, max-scale: 0}", "schedules[0].max-scale"),
        (
            "max-scale=2",
            "schedules",
            "{start: 0 1 * * *, end: 0 2 * * *, min-scale: 3}",
            "schedules[0].min-scale",
        ),
        ("max-scale=2", "paused-pods", "3", "paused-pods"),
        ("paused=false", "paused-pods", "3", "paused-pods"),
        ("", "budget", "{name: gpus, per-pod: 0.5}", "budget.per-pod"),
    ] {
        assert_eq!(definition("", annotations, 0).with(key, yaml).unwrap().resolve().unwrap_err().key, named);
    }
}

#[test]
fn a_schedule_follows_the_wall_clock_through_a_step_either_way() {
    let mut it = scenario("", "schedules", "{start: 0 1 * * *, end: 0 2 * * *, min-scale: 5}", 1);
    for (t, offset, expected) in
        [(10, 0, None), (12, HOUR, Some(5)), (14, -HOUR, None), (2 * HOUR, -HOUR, Some(5))]
    {
        it.seen.wall_offset_seconds = offset;
        assert_eq!(it.until(t, 1.0).scheduled.min_scale, expected, "at {t}");
    }
}
