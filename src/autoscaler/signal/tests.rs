//! Signals in whole decisions.

use super::Reading;
use crate::autoscaler::sample::{Load, PodLoad, PodsPart, Scraped};
use crate::autoscaler::scaling::{Cause, Decision, LimitKind, Observation, Origin, SignalRule, Start};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::time::Second;
use crate::autoscaler::{Autoscaler, Discovered, Input, Options};

const TWO: &str = "[{name: a, metric: m, target: 0.1}, {name: b, query: q, target: 100}]";
const QUERY: &str = "{name: b, query: q, target: 100}";
/// A reading that failed.
const FAILS: f64 = f64::NAN;

/// A workload whose pods are ready in the second after they are asked for, unless it `is_stuck`.
struct Workload {
    autoscaler: Autoscaler,
    seen: Observation,
    is_stuck: bool,
    /// `None` while the pods do not answer.
    load: Option<f64>,
    /// Each total is of a partial answer.
    is_partial: bool,
    now: i64,
}

fn settings(cluster: &str, annotations: &str, signals: &str) -> Settings {
    let definition = definition(cluster, &format!("window=20s target=10 {annotations}"), 0);
    definition.with("signals", signals).unwrap().resolve().unwrap()
}

fn workload(annotations: &str, signals: &str, pods: u32) -> Workload {
    Workload::under(&settings("", annotations, signals), pods)
}

impl Workload {
    fn under(settings: &Settings, ready_pods: u32) -> Self {
        let seen = Observation { ready_pods, expected_pods: Some(ready_pods), ..Observation::default() };
        let autoscaler = Autoscaler::new(settings, Options { compares_policies: true, records: false });
        Self { autoscaler, seen, is_stuck: false, load: Some(0.0), is_partial: false, now: 0 }
    }

    /// Runs for `seconds` with these totals, one for each signal, and gives the last decision.
    fn run(&mut self, seconds: i64, totals: &[f64]) -> Decision {
        let mut last = None;
        for now in (self.now..self.now + seconds).map(Second) {
            let ready_pods = self.seen.ready_pods;
            let readings = self.autoscaler.settings().signals.iter().zip(totals).map(|(signal, &total)| {
                let (is_read, stale) = (signal.is_query() || ready_pods > 0, total.is_nan());
                let total = (is_read && !stale).then_some(total);
                Reading { name: signal.name.clone(), total, stale: stale || self.is_partial }
            });
            let readings = Vec::from_iter(readings);
            let part = match self.load.map(|concurrency| Load { concurrency, rps: concurrency }) {
                _ if ready_pods == 0 => PodsPart::NoneReady,
                Some(total) => PodsPart::Measured(PodLoad { total, ..PodLoad::default() }),
                None => PodsPart::Unknown,
            };
            let start = Start { origin: Origin::Scaled, waking_since: None };
            for input in [
                Input::Pods(Discovered { seen: self.seen, start, has_no_pods: ready_pods == 0 }),
                Input::Signals(&readings),
                Input::Scraped(Scraped { part, ready_pods: Some(ready_pods) }),
            ] {
                self.autoscaler.handle(now, input);
            }
            if let Some(decision) = self.autoscaler.poll_decision() {
                self.seen.expected_pods = Some(decision.desired_pods);
                self.seen.ready_pods = if self.is_stuck { ready_pods } else { decision.desired_pods };
                last = Some(decision);
            }
        }
        self.now += seconds;
        last.unwrap()
    }
}

fn trail(decision: &Decision) -> Vec<(LimitKind, u32)> {
    decision.limits.iter().map(|it| (it.limit, it.to)).collect()
}

#[test]
fn the_largest_count_wins_under_either_policy() {
    for policy in ["policy=kpa", "policy=goal"] {
        let mut workload = workload(policy, TWO, 1);
        let decision = workload.run(60, &[1.1, 201.0]);
        let counts =
            Vec::from_iter(decision.signals.iter().map(|it| (&*it.name, it.load, it.pods, it.stale)));
        assert_eq!(counts, [("a", Some(1.1), 11, false), ("b", Some(201.0), 3, false)]);
        assert_eq!((decision.desired_pods, trail(&decision)), (11, vec![(LimitKind::Signal, 11)]));
        assert_eq!(decision.by_policy, [("kpa", 11), ("goal", 11)]);
        assert_eq!(workload.run(60, &[0.1, 500.0]).desired_pods, 5);
        workload.load = Some(300.0);
        let decision = workload.run(60, &[0.1, 500.0]);
        assert!(decision.desired_pods >= 30 && !trail(&decision).iter().any(|it| it.0 == LimitKind::Signal));
    }
}

#[test]
fn a_signals_count_goes_through_the_rate_limits_the_delay_and_the_bounds() {
    let settings = settings("max-scale-up-rate=3", "max-scale=8 scale-down-delay=2m", QUERY);
    let mut workload = Workload::under(&settings, 1);
    assert_eq!(trail(&workload.run(2, &[1000.0])), [(LimitKind::Signal, 10), (LimitKind::MaxScaleUpRate, 3)]);
    assert_eq!(trail(&workload.run(40, &[1000.0])), [(LimitKind::Signal, 10), (LimitKind::MaxScale, 8)]);
    let delayed =
        [(LimitKind::MaxScaleDownRate, 4), (LimitKind::ScaleDownDelay, 10), (LimitKind::MaxScale, 8)];
    assert_eq!(trail(&workload.run(60, &[0.0])), delayed);
}

#[test]
fn a_partial_total_raises_the_count_and_lowers_it_neither_then_nor_afterwards() {
    for seconds_before in [0, 30] {
        let mut workload = workload("", QUERY, 8);
        for (seconds, total, is_partial) in
            [(seconds_before, 800.0, false), (60, 80.0, true), (30, 800.0, false)]
        {
            workload.is_partial = is_partial;
            (0..seconds / 2).for_each(|_| assert_eq!(workload.run(2, &[total]).desired_pods, 8));
        }
        workload.is_partial = true;
        assert_eq!(workload.run(30, &[1200.0]).desired_pods, 12);
        workload.is_partial = false;
        assert_eq!(workload.run(60, &[80.0]).desired_pods, 1);
    }
}

#[test]
fn each_signal_has_its_own_window() {
    let both = "[{name: a, query: q, target: 100}, {name: b, query: q, target: 100, window: 100s}]";
    let mut workload = workload("", both, 4);
    workload.run(101, &[400.0; 2]);
    assert_eq!(Vec::from_iter(workload.run(50, &[0.0; 2]).signals.iter().map(|it| it.pods)), [0, 2]);
}

#[test]
fn a_burst_is_met_within_the_panic_window_and_not_given_up_at_once() {
    let mut workload = workload("", QUERY, 1);
    workload.run(31, &[100.0]);
    let decision = workload.run(2, &[900.0]);
    assert_eq!((decision.desired_pods, decision.panic_mode()), (9, true));
    assert_eq!(trail(&workload.run(10, &[100.0])).last(), Some(&(LimitKind::Panic, 9)));
    assert_eq!(workload.run(30, &[100.0]).desired_pods, 1);
}

#[test]
fn pods_that_do_not_follow_keep_no_panic_going() {
    let mut workload = Workload { is_stuck: true, ..workload("", QUERY, 1) };
    workload.run(10, &[100.0]);
    workload.run(30, &[1000.0]);
    assert_eq!(workload.run(40, &[300.0]).desired_pods, 3);
}

#[test]
fn a_stale_signal_blocks_a_scale_down_and_no_scale_up() {
    let mut workload = workload("", TWO, 1);
    workload.run(30, &[0.4, 0.0]);
    let decision = workload.run(200, &[FAILS, 0.0]);
    assert_eq!(trail(&decision).last(), Some(&(LimitKind::SignalStale, 4)));
    assert!(decision.signals[0].stale && decision.signals[0].load.is_none() && !decision.stale);
    assert_eq!(workload.run(30, &[FAILS, 600.0]).desired_pods, 6);
    workload.load = Some(70.0);
    assert_eq!(workload.run(30, &[FAILS, 0.0]).desired_pods, 10);
    workload.load = Some(0.0);
    assert_eq!(workload.run(60, &[0.2, 0.0]).desired_pods, 2);
}

#[test]
fn seconds_in_which_it_was_stale_do_not_count_as_zero() {
    let mut workload = workload("", QUERY, 5);
    workload.run(30, &[500.0]);
    workload.run(15, &[FAILS]);
    assert_eq!(workload.run(2, &[500.0]).signals[0].load, Some(500.0));
}

#[test]
fn a_stale_signal_keeps_the_last_pod_and_wakes_none() {
    let decision = workload("", QUERY, 1).run(300, &[FAILS]);
    assert_eq!((trail(&decision), decision.inactive), (vec![(LimitKind::SignalStale, 1)], false));
    assert_eq!(workload("", QUERY, 0).run(300, &[FAILS]).desired_pods, 0);
    assert_eq!(workload("", QUERY, 1).run(300, &[]).desired_pods, 1, "one that is never read is stale");
}

#[test]
fn a_query_wakes_a_worker_scales_it_while_it_starts_and_lets_it_go() {
    for policy in ["policy=kpa", "policy=goal"] {
        let mut workload = Workload { is_stuck: true, ..workload(policy, TWO, 0) };
        let decision = workload.run(101, &[0.0, 0.0]);
        assert!(decision.desired_pods == 0 && decision.signals.iter().all(|it| !it.stale));
        assert_eq!(workload.run(2, &[0.0, 1.0]).desired_pods, 1);
        assert_eq!(workload.run(4, &[0.0, 700.0]).desired_pods, 7);
        workload.is_stuck = false;
        assert!(!workload.run(30, &[0.0, 700.0]).stale);
        assert_eq!(workload.run(100, &[0.0, 0.0]).desired_pods, 0, "{policy}");
    }
}

#[test]
fn a_load_that_cannot_be_read_blocks_no_signal_and_costs_no_guard_of_a_restart() {
    let mut blind = Workload { load: None, ..workload("", QUERY, 2) };
    assert_eq!(blind.run(10, &[500.0]).desired_pods, 5);

    let mut restarted = Workload { load: None, ..workload("", QUERY, 8) };
    restarted.run(4, &[100.0]);
    restarted.load = Some(0.0);
    assert_eq!(restarted.run(10, &[100.0]).desired_pods, 8);
}

#[test]
fn a_query_keeps_no_revision_that_has_been_replaced() {
    for total in [500.0, FAILS] {
        let mut workload = workload("", QUERY, 5);
        workload.seen.path.unreachable = true;
        assert_eq!(workload.run(100, &[total]).desired_pods, 0);
    }
}

#[test]
fn a_new_target_keeps_the_window_and_a_new_query_does_not() {
    for (signal, load) in
        [("{name: b, query: q, target: 50}", 360.0), ("{name: b, query: r, target: 50}", 0.0)]
    {
        let mut workload = workload("", QUERY, 4);
        workload.run(31, &[400.0]);
        workload.autoscaler.handle(Second(31), Input::Settings(&settings("", "", signal)));
        assert_eq!(workload.run(2, &[0.0]).signals[0].load, Some(load));
    }
}

#[test]
fn a_query_is_decided_on_although_no_listed_pod_has_ever_answered() {
    let mut autoscaler = Autoscaler::new(&settings("", "", QUERY), Options::default());
    for now in (0..3).map(Second) {
        autoscaler
            .handle(now, Input::Signals(&[Reading { name: "b".into(), total: Some(300.0), stale: false }]));
        autoscaler.handle(now, Input::Scraped(Scraped { part: PodsPart::Unknown, ready_pods: None }));
    }
    assert_eq!(autoscaler.poll_decision().unwrap().desired_pods, 3);
}

#[test]
fn the_signal_that_leads_is_named_and_counts_against_max_scale() {
    let decision = workload("max-scale=3", TWO, 3).run(30, &[0.2, 900.0]);
    assert_eq!(decision.leading_signal().map(|it| (&*it.name, it.pods)), Some(("b", 9)));
    assert_eq!(decision.negative_ebc_cause(), Some(Cause::AtMaxScale));
}

const CPU: &str = "{name: cpu, resource: cpu, target: 50%}";

#[test]
fn a_resource_follows_a_rise_at_once_a_fall_after_its_window_and_no_noise() {
    for policy in ["policy=kpa", "policy=goal"] {
        let mut workload = workload(&format!("{policy} min-scale=1"), CPU, 10);
        for total in [500.0, 550.0, 450.0, 530.0] {
            assert_eq!(workload.run(30, &[total]).desired_pods, 10);
        }
        assert_eq!(workload.run(2, &[540.0]).signals[0].rule, Some(SignalRule::Tolerance));
        assert_eq!(workload.run(2, &[650.0]).desired_pods, 13);
        assert_eq!([18, 4].map(|seconds| workload.run(seconds, &[400.0]).desired_pods), [13, 8]);
    }
}

#[test]
fn a_resource_sizes_what_runs_and_neither_keeps_nor_wakes_it() {
    for cpu in [300.0, FAILS] {
        let mut worker = workload("", &format!("[{QUERY}, {CPU}]"), 1);
        assert_eq!(worker.run(30, &[1.0, 300.0]).desired_pods, 6);
        assert_eq!(worker.run(60, &[FAILS, 400.0]).desired_pods, 8);
        assert_eq!(worker.run(100, &[0.0, cpu]).desired_pods, 0);
    }
    let mut server = Workload { load: Some(1.0), ..workload("", CPU, 1) };
    assert_eq!(server.run(30, &[300.0]).desired_pods, 6);
    server.load = Some(0.0);
    assert_eq!(server.run(100, &[300.0]).desired_pods, 0);

    let mut alone = workload("", CPU, 1);
    alone.seen.path.no_activator = true;
    assert_eq!([300.0, FAILS, 0.0, 300.0].map(|total| alone.run(100, &[total]).desired_pods), [6, 6, 1, 6]);
}

#[test]
fn a_total_up_to_the_activation_threshold_counts_only_for_what_runs_anyway() {
    let signal = "{name: b, query: q, target: 1, activation-threshold: 5}";
    let mut worker = workload("", signal, 0);
    assert_eq!(worker.run(60, &[5.0]).desired_pods, 0);
    assert_eq!(worker.run(2, &[6.0]).desired_pods, 6);
    assert_eq!(worker.run(100, &[5.0]).desired_pods, 0);
    assert_eq!(workload("min-scale=1", signal, 1).run(60, &[5.0]).desired_pods, 5);
}

#[test]
fn an_answer_per_pod_that_lags_is_not_multiplied_by_the_new_count() {
    let mut workload = workload("", "{name: b, query: q, target: 100, per-pod: true}", 4);
    assert_eq!(workload.run(40, &[100.0]).desired_pods, 4);
    assert_eq!(workload.run(20, &[200.0]).desired_pods, 8);
    assert_eq!(workload.run(60, &[100.0]).desired_pods, 8);
    assert_eq!(workload.run(22, &[50.0]).desired_pods, 4);
}

#[test]
fn fallback_pods_are_the_least_count_once_the_signal_has_been_stale_for_its_window() {
    let signal = "{name: b, query: q, target: 100, fallback-pods: 3}";
    for policy in ["policy=kpa", "policy=goal"] {
        let mut worker = workload(policy, signal, 0);
        for (seconds, total) in [(30, 0.0), (18, FAILS), (2, 0.0), (20, FAILS)] {
            assert_eq!(worker.run(seconds, &[total]).desired_pods, 0);
        }
        let decision = worker.run(2, &[FAILS]);
        assert_eq!((decision.desired_pods, decision.signals[0].rule), (3, Some(SignalRule::Fallback)));
        assert_eq!(
            [FAILS, 0.0, 800.0, FAILS].map(|total| worker.run(100, &[total]).desired_pods),
            [3, 0, 8, 8]
        );
    }
}
