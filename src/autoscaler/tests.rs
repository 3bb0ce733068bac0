//! Scenarios for what Knative's own results, in tests/data/conformance, do not cover.

use super::scaling::{Cause, Limit, LimitKind, Origin, permits_per_pod};
use super::settings::tests::{definition, settings};
use super::*;
use crate::autoscaler::scaling::{RequestPath, SampleQuality, ScaleDownHolds};

pub struct Scenario {
    pub autoscaler: Autoscaler,
    pub seen: Observation,
    next: Second,
}

fn ready(ready_pods: u32) -> Observation {
    Observation { ready_pods, ..Observation::default() }
}

pub fn existing(annotations: &str, ready_pods: u32) -> Scenario {
    Scenario::start(settings(annotations), Origin::Existing, ready(ready_pods))
}

impl Scenario {
    pub fn start(settings: Settings, origin: Origin, seen: Observation) -> Self {
        Self::resume(settings, Start { origin, waking_since: None }, seen)
    }

    fn resume(settings: Settings, start: Start, seen: Observation) -> Self {
        let mut autoscaler = Autoscaler::new(&settings, Options::default());
        for fact in [Fact::Added(start), Fact::Sample(seen, None)] {
            autoscaler.handle(Second(0), Input::Recorded(fact));
        }
        Self { autoscaler, seen, next: Second(0) }
    }

    /// Runs through second `end` at a steady load, or without samples, and gives the last decision.
    pub fn until(&mut self, end: i64, load: impl Into<Option<f64>>) -> Decision {
        self.pass(end, load);
        self.autoscaler.poll_decision().unwrap()
    }

    pub fn pass(&mut self, end: i64, load: impl Into<Option<f64>>) {
        let load = load.into().map(|concurrency| Load { concurrency, rps: 0.0 });
        while self.next <= Second(end) {
            self.autoscaler.handle(self.next, Input::Recorded(Fact::Sample(self.seen, load)));
            self.autoscaler.handle(self.next, Input::SecondEnded);
            self.next = self.next + 1;
        }
    }
}

/// The desired count, and the last rule that changed it.
fn held(decision: &Decision) -> (u32, Option<LimitKind>) {
    (decision.desired_pods, decision.limits.last().map(|limit| limit.limit))
}

#[test]
fn each_cause_is_named() {
    for (annotations, ready_pods, load, cause) in [
        ("", 0, 1.0, Cause::Activating),
        ("", 1, 101.0, Cause::Overloaded),
        ("target-burst-capacity=-1", 1, 101.0, Cause::Overloaded),
        ("target-burst-capacity=-1", 1, 10.0, Cause::AlwaysProxy),
        ("", 0, 0.0, Cause::ScaledToZero),
        ("max-scale=1", 1, 90.0, Cause::AtMaxScale),
        ("", 1, 90.0, Cause::PodsNotReady),
        ("", 1, 10.0, Cause::BySettings),
    ] {
        let decision = existing(annotations, ready_pods).until(10, load);
        assert_eq!(decision.negative_ebc_cause(), Some(cause), "{annotations} at {load}");
    }
    let mut scenario = existing("min-scale=4", 4);
    assert_eq!(scenario.until(100, 50.0).negative_ebc_cause(), None);
    assert_eq!(scenario.until(106, 250.0).negative_ebc_cause(), Some(Cause::Burst));
}

#[test]
fn a_nearly_full_hard_limit_is_an_overload_only_while_held_requests_are_unseen() {
    for (limit, unseen, load, overloaded) in
        [(10, true, 9.5, true), (10, true, 9.4, false), (10, false, 9.5, false), (0, true, 9.5, false)]
    {
        let settings = definition("", "target=10", limit).resolve().unwrap();
        let seen = Observation {
            sample: SampleQuality { held_requests_unseen: unseen, ..SampleQuality::default() },
            ..ready(1)
        };
        let cause = Scenario::start(settings, Origin::Existing, seen).until(0, load).negative_ebc_cause();
        assert_eq!(cause == Some(Cause::Overloaded), overloaded);
    }
}

#[test]
fn pods_for_burst_are_the_fewest_that_clear_it() {
    let pods = |annotations, load| existing(annotations, 1).until(0, load).assessment.unwrap().pods_for_burst;
    assert_eq!([pods("", 289.0), pods("", 289.5)], [Some(5), Some(6)]);
    assert_eq!([pods("target-burst-capacity=0", 5.0), pods("target-burst-capacity=-1", 5.0)], [None, None]);
}

#[test]
fn activators_cover_the_capacity_and_the_burst() {
    for (tbc, ready_pods, activators) in [(0, 50, 2), (211, 5, 8), (-1, 5, 5), (-1, 1, 2)] {
        let decision = existing(&format!("target-burst-capacity={tbc}"), ready_pods).until(0, 1.0);
        assert_eq!(decision.routing.unwrap().desired_activators, activators);
    }
}

#[test]
fn a_decision_lists_each_limit_that_changed_the_count() {
    let mut scenario = existing("target=10 window=10s scale-down-delay=30s max-scale=5", 1);
    scenario.until(0, 70.0);
    scenario.seen.ready_pods = 5;
    let limit = |limit, from, to, remaining_seconds| Limit { limit, from, to, remaining_seconds };
    let (floor, max) =
        (limit(LimitKind::MaxScaleDownRate, 1, 2, None), limit(LimitKind::MaxScale, 10, 5, None));
    assert_eq!(scenario.until(10, 1.0).limits, [floor, limit(LimitKind::Panic, 2, 10, Some(0)), max]);
    assert_eq!(
        scenario.until(20, 1.0).limits,
        [floor, limit(LimitKind::ScaleDownDelay, 2, 10, Some(20)), max]
    );
    assert_eq!(scenario.until(40, 1.0).limits, [floor]);
}

#[test]
fn the_last_pod_goes_after_a_stable_window_and_the_grace_period() {
    let mut scenario = existing("target-burst-capacity=0", 1);
    let decision = scenario.until(58, 0.0);
    assert_eq!((held(&decision), decision.is_proxied()), ((1, Some(LimitKind::RecentlyActive)), false));
    let decision = scenario.until(88, 0.0);
    assert_eq!((held(&decision), decision.is_proxied()), ((1, Some(LimitKind::GracePeriod)), true));
    assert_eq!(scenario.until(90, 0.0).desired_pods, 0);
}

#[test]
fn time_that_the_activator_already_spent_in_the_path_counts_as_grace() {
    assert_eq!(existing("", 1).until(60, 0.0).desired_pods, 0);
    let mut retained = existing("scale-to-zero-pod-retention-period=45s", 1);
    assert_eq!(held(&retained.until(104, 0.0)), (1, Some(LimitKind::RetentionPeriod)));
    assert_eq!(retained.until(106, 0.0).desired_pods, 0);
}

#[test]
fn load_cancels_the_way_to_zero() {
    let mut scenario = existing("target-burst-capacity=0", 1);
    assert!(scenario.until(80, 0.0).is_proxied());
    assert!(!scenario.until(82, 1.0).is_proxied());
    assert_eq!(scenario.until(170, 0.0).desired_pods, 1);
    assert_eq!(scenario.until(172, 0.0).desired_pods, 0);
}

#[test]
fn the_last_pod_stays_when_zero_is_off_or_nothing_could_wake_it() {
    let off = definition("enable-scale-to-zero=false", "", 0).resolve().unwrap();
    let decision = Scenario::start(off, Origin::Existing, ready(1)).until(300, 0.0);
    assert_eq!(held(&decision), (1, Some(LimitKind::ScaleToZeroDisabled)));
    let alone = |pods| {
        let seen = Observation {
            path: RequestPath { no_activator: true, ..RequestPath::default() },
            expected_pods: Some(pods),
            ..ready(pods)
        };
        held(&Scenario::start(settings(""), Origin::Scaled, seen).until(300, 0.0))
    };
    assert_eq!([alone(1), alone(0)], [(1, Some(LimitKind::NoActivator)), (0, None)]);
}

#[test]
fn activating_outlasts_its_load_until_the_deadline() {
    let mut scenario = existing("progress-deadline=100s", 0);
    assert!(scenario.until(0, 1.0).activating);
    let decision = scenario.until(128, None);
    assert!(decision.no_data && decision.activating && !decision.stale);
    assert_eq!(decision.desired_pods, 1);
    assert_eq!(scenario.until(130, None).desired_pods, 0);
}

#[test]
fn a_pod_that_misses_its_deadline_under_load_is_an_overload() {
    let decision = existing("progress-deadline=10s", 0).until(40, 5.0);
    assert_eq!((decision.desired_pods, decision.activating), (1, false));
    assert_eq!(decision.negative_ebc_cause(), Some(Cause::Overloaded));
}

#[test]
fn initial_scale_is_a_minimum_only_for_a_new_revision_and_only_until_reached() {
    let mut new = Scenario::start(settings("initial-scale=4"), Origin::New, ready(0));
    assert_eq!(new.until(0, None).desired_pods, 4);
    new.seen.ready_pods = 3;
    assert_eq!(held(&new.until(100, 1.0)), (4, Some(LimitKind::InitialScale)));
    new.seen.ready_pods = 4;
    assert_eq!(new.until(102, 1.0).desired_pods, 2);
    assert_eq!(existing("initial-scale=4", 0).until(10, None).desired_pods, 0);
}

#[test]
fn an_unreachable_revision_has_no_minimum_floor_or_delay() {
    let mut scenario = existing("min-scale=3 scale-down-delay=10m", 8);
    assert_eq!(scenario.until(100, 1.0).desired_pods, 8);
    scenario.seen.path.unreachable = true;
    assert_eq!(held(&scenario.until(102, 1.0)), (1, None));
}

#[test]
fn desired_may_rise_but_not_fall_while_stale() {
    let mut scenario = existing("window=6s", 4);
    assert_eq!(scenario.until(20, 280.0).desired_pods, 4);
    scenario.seen.sample.stale = true;
    assert_eq!(held(&scenario.until(40, 10.0)), (4, Some(LimitKind::Stale)));
    assert_eq!(scenario.until(60, 350.0).desired_pods, 5);
    scenario.seen.sample.stale = false;
    assert_eq!(scenario.until(80, 10.0).desired_pods, 2);
}

#[test]
fn losing_every_pod_is_stale_whatever_the_tbc() {
    for tbc in [-1, 0, 211] {
        let mut scenario = existing(&format!("target-burst-capacity={tbc}"), 4);
        scenario.until(100, 280.0);
        scenario.seen.ready_pods = 0;
        let decision = scenario.until(2000, None);
        assert!(decision.stale && decision.is_proxied() && !decision.activating);
        assert_eq!(decision.desired_pods, 4);
        scenario.seen.ready_pods = 1;
        assert!(!scenario.until(2002, 10.0).stale);
    }
}

#[test]
fn the_gap_that_an_outage_leaves_in_the_windows_scales_nothing_down() {
    let mut scenario = existing("", 4);
    scenario.seen.expected_pods = Some(4);
    scenario.until(100, 280.0);
    scenario.seen.ready_pods = 0;
    scenario.until(130, None);
    scenario.seen.ready_pods = 4;
    assert_eq!(held(&scenario.until(170, 280.0)), (4, Some(LimitKind::AfterOutage)));
    assert_eq!(held(&scenario.until(200, 280.0)), (4, None));
    assert_eq!(scenario.until(300, 100.0).desired_pods, 2);
}

#[test]
fn pods_that_never_answered_are_not_idle_even_with_tbc_minus_one() {
    let seen = Observation { sample: SampleQuality { stale: true, ..SampleQuality::default() }, ..ready(3) };
    let decision =
        Scenario::start(settings("target-burst-capacity=-1"), Origin::Existing, seen).until(300, None);
    assert_eq!((decision.desired_pods, decision.assessment), (3, None));
}

#[test]
fn a_restart_keeps_starting_pods_and_the_delay_where_we_set_the_replicas() {
    let seen = Observation { expected_pods: Some(9), ..ready(2) };
    let mut scenario = Scenario::start(settings("scale-down-delay=5m"), Origin::Scaled, seen);
    assert_eq!(scenario.until(358, 1.0).desired_pods, 9);
    assert_eq!(scenario.until(360, 1.0).desired_pods, 1);
}

#[test]
fn an_idle_revision_has_its_minimum_and_the_ebc_of_no_load() {
    let idle = |annotations| {
        let seen = Observation { expected_pods: Some(0), ..ready(0) };
        let decision = Scenario::start(settings(annotations), Origin::Existing, seen).until(10, None);
        (decision.desired_pods, decision.assessment.unwrap().excess_burst_capacity, decision.stale)
    };
    assert_eq!([idle(""), idle("min-scale=2")], [(0, -211, false), (2, -211, false)]);
}

#[test]
fn pods_that_another_autoscaler_removes_and_brings_back_are_followed() {
    let mut scenario = existing("", 1);
    scenario.until(10, 0.0);
    scenario.seen = Observation { expected_pods: Some(0), ..ready(0) };
    let decision = scenario.until(100, None);
    assert_eq!((decision.stale, decision.negative_ebc_cause()), (false, Some(Cause::ScaledToZero)));
    scenario.seen.expected_pods = Some(1);
    assert_eq!(held(&scenario.until(102, None)), (1, Some(LimitKind::Activating)));
}

#[test]
fn only_a_panic_that_no_load_extended_is_the_one_after_a_start() {
    let mut scenario = existing("", 2);
    assert!(scenario.until(10, 10.0).sizing.unwrap().panic_after_start);
    assert!(!scenario.until(20, 1000.0).sizing.unwrap().panic_after_start);
}

#[test]
fn a_hold_keeps_the_activator_in_the_path_while_ebc_hovers_at_zero() {
    let switches = |annotations| {
        let mut scenario = existing(annotations, 4);
        let modes = (1..=20)
            .map(|n| scenario.until(n * 10, if n % 2 == 1 && n < 10 { 195.0 } else { 185.0 }).is_proxied());
        Vec::from_iter(modes).windows(2).filter(|pair| pair[0] != pair[1]).count()
    };
    assert_eq!((switches(""), switches("proxy-hold=30s")), (9, 1));
}

/// Where we set the pods, and an activator would tell of any request.
fn routed(annotations: &str, pods: u32) -> Scenario {
    let seen = Observation {
        expected_pods: Some(pods),
        path: RequestPath { hears_activators: true, ..RequestPath::default() },
        ..ready(pods)
    };
    Scenario::start(settings(annotations), Origin::Scaled, seen)
}

#[test]
fn a_request_in_flight_keeps_the_last_pod_on_any_metric() {
    for annotations in ["metric=rps", "metric=rps target-burst-capacity=-1"] {
        let mut scenario = routed(annotations, 1);
        assert_eq!(held(&scenario.until(1000, 1.0)), (1, Some(LimitKind::RequestsInFlight)));
        assert_eq!(scenario.until(1040, 0.0).desired_pods, 0);
    }
}

#[test]
fn the_grace_period_counts_from_when_the_path_was_seen_to_change() {
    let mut scenario = routed("", 1);
    scenario.seen.path.bypasses_activator = true;
    assert_eq!(held(&scenario.until(500, 0.0)), (1, Some(LimitKind::GracePeriod)));
    scenario.seen.path.bypasses_activator = false;
    assert_eq!([530, 532].map(|t| scenario.until(t, 0.0).desired_pods), [1, 0]);
}

#[test]
fn an_unreachable_revision_is_not_retained() {
    let mut scenario = existing("scale-to-zero-pod-retention-period=1h", 1);
    assert_eq!(held(&scenario.until(100, 0.0)), (1, Some(LimitKind::RetentionPeriod)));
    scenario.seen.path.unreachable = true;
    assert_eq!(scenario.until(102, 0.0).desired_pods, 0);
}

#[test]
fn pods_that_no_longer_start_go_to_zero_once_nobody_has_asked_for_the_deadline() {
    let after_an_outage = |hears_activators, load| {
        let mut scenario = routed("progress-deadline=100s", 3);
        scenario.until(100, 200.0);
        scenario.seen = Observation {
            ready_pods: 0,
            path: RequestPath { hears_activators, ..scenario.seen.path },
            ..scenario.seen
        };
        [280, 300].map(|t| scenario.until(t, load).desired_pods)
    };
    assert_eq!(after_an_outage(true, None), [3, 0]);
    assert_eq!(after_an_outage(true, Some(1.0)), [3, 3]);
    assert_eq!(after_an_outage(false, None), [3, 3]);
}

#[test]
fn a_restart_keeps_the_deadline_for_a_first_pod_but_leaves_a_stable_window() {
    for (since, last) in [(-300, 328), (-9000, 58), (500, 628)] {
        let seen = Observation { expected_pods: Some(1), ..ready(0) };
        let start = Start { origin: Origin::Scaled, waking_since: Some(Second(since)) };
        let mut scenario = Scenario::resume(settings(""), start, seen);
        assert_eq!([last, last + 2].map(|t| scenario.until(t, None).desired_pods), [1, 0]);
    }
}

#[test]
fn a_soft_limit_holds_only_while_pods_are_on_their_way() {
    let mut scenario = existing("target=10 progress-deadline=100s", 1);
    let (short, overdue) = (scenario.until(100, 20.0), scenario.until(102, 20.0));
    let seats = |most_pods, decision| permits_per_pod(scenario.autoscaler.settings(), 1, most_pods, decision);
    for most_pods in [None, Some(2)] {
        assert_eq!([seats(most_pods, Some(&short)), seats(most_pods, Some(&overdue))], [Some(10), None]);
    }
    assert_eq!([seats(Some(1), None), seats(Some(1), Some(&short))], [None, None]);
}

#[test]
fn a_new_leader_keeps_the_replicas_that_it_found_and_says_so() {
    let mut scenario = routed("", 1);
    scenario.until(100, 1.0);
    scenario.seen = Observation {
        holds: ScaleDownHolds { new_leader: true, ..scenario.seen.holds },
        expected_pods: Some(6),
        ..scenario.seen
    };
    assert_eq!(held(&scenario.until(110, 1.0)), (6, Some(LimitKind::NewLeader)));
    scenario.seen.holds.new_leader = false;
    assert_eq!(held(&scenario.until(112, 1.0)), (1, None));
}

#[test]
fn a_wake_just_after_a_takeover_keeps_the_replicas_too() {
    let mut scenario = routed("", 1);
    scenario.seen.expected_pods = Some(6);
    assert_eq!(scenario.until(200, 0.0).desired_pods, 0);
    let report = Input::Report { activator: "a", load: Load { concurrency: 1.0, rps: 1.0 }, waits: None };
    for input in [Input::Leadership(Some(Second(200))), report, Input::Wake] {
        scenario.autoscaler.handle(Second(201), input);
    }
    assert_eq!(held(&scenario.autoscaler.poll_decision().unwrap()), (6, Some(LimitKind::NewLeader)));
}

#[test]
fn a_request_just_after_the_last_pod_went_is_a_wake_and_no_outage() {
    let mut scenario = routed("", 1);
    assert_eq!(scenario.until(60, 0.0).desired_pods, 0);
    let autoscaler = &mut scenario.autoscaler;
    let with = |pods| {
        let seen = Observation { expected_pods: Some(pods), ..Observation::default() };
        Input::Pods(Discovered { seen, has_no_pods: true, start: Start::default() })
    };
    let report = Input::Report { activator: "a", load: Load { concurrency: 1.0, rps: 1.0 }, waits: None };
    for input in [with(0), report, Input::Wake] {
        autoscaler.handle(Second(61), input);
    }
    let decision = autoscaler.poll_decision().unwrap();
    assert!(decision.activating && decision.desired_pods == 1, "{decision:?}");
}
