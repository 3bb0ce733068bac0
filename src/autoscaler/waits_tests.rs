//! Measured delays, and decisions for requests that begin to wait.

use super::sample::{PodLoad, PodsPart};
use super::settings::tests::definition;
use super::*;

const LOAD: Load = Load { concurrency: 10.0, rps: 100.0 };

/// Two ready pods of 10 seats, behind one activator.
struct Served {
    autoscaler: Autoscaler,
    next: Second,
}

impl Served {
    fn new(annotations: &str, hard_limit: u32) -> Self {
        let settings = definition("", annotations, hard_limit).resolve().unwrap();
        let options = Options { compares_policies: true, records: true };
        Self { autoscaler: Autoscaler::new(&settings, options), next: Second(0) }
    }

    fn report(&mut self, waits: Option<Waits>) {
        self.autoscaler.handle(self.next, Input::Report { activator: "a", load: LOAD, waits });
    }

    fn scrape(&mut self, pods: [Option<Waits>; 2]) -> Option<Decision> {
        let [one, other] = pods.map(|waits| PodLoad::new(LOAD * 0.5, LOAD * 0.5).with_waits(waits));
        let scraped = Scraped { part: PodsPart::estimate(one + other, 2, 2), ready_pods: Some(2) };
        self.autoscaler.handle(self.next, Input::Scraped(scraped));
        self.next = self.next + 1;
        self.autoscaler.poll_decision()
    }

    fn pass(&mut self, seconds: usize, activator: Option<Waits>, pods: [Option<Waits>; 2]) -> Decision {
        let second = |_| {
            self.report(activator);
            self.scrape(pods)
        };
        (0..seconds).filter_map(second).fold(Decision::default(), |_, last| last)
    }

    fn wake_for(&mut self, waiting: u32) -> Option<Decision> {
        self.report(Some(Waits { waiting, ..Waits::NONE }));
        self.autoscaler.handle(self.next, Input::Wake);
        self.autoscaler.poll_decision()
    }
}

fn delayed(delayed: u32) -> Option<Waits> {
    Some(Waits { delayed, ..Waits::NONE })
}

#[test]
fn delays_are_measured_only_where_every_proxy_measures_and_keeps_a_hard_limit() {
    for (hard_limit, activator, pod, expected) in [
        (10, delayed(3), delayed(2), (6.0, true)),
        (10, None, delayed(2), (0.0, false)),
        (10, delayed(3), None, (0.0, false)),
        (0, delayed(3), delayed(2), (0.0, false)),
    ] {
        let decision = Served::new("", hard_limit).pass(20, activator, [delayed(1), pod]);
        assert_eq!(((decision.delayed_ratio.unwrap() * 100.0).round(), decision.is_delay_measured), expected);
    }
}

#[test]
fn a_reported_delay_counts_once_however_reports_fall_into_seconds() {
    let mut served = Served::new("", 10);
    for reports in [2, 0, 0, 1, 0] {
        (0..reports).for_each(|_| served.report(delayed(5)));
        served.scrape([delayed(0); 2]);
    }
    let counted = served.autoscaler.drain_facts().filter_map(|(_, fact)| match fact {
        Fact::Sample(seen, _) => seen.delayed_requests,
        _ => None,
    });
    assert_eq!(Vec::from_iter(counted), [10, 0, 0, 5, 0]);
}

#[test]
fn the_goal_policy_decides_when_a_queue_forms_or_doubles_and_not_while_it_stays() {
    let mut served = Served::new("policy=goal", 10);
    served.pass(100, delayed(0), [delayed(0); 2]);
    let decided = Vec::from_iter((1..=100).filter_map(|waiting| Some((waiting, served.wake_for(waiting)?))));
    assert_eq!(Vec::from_iter(decided.iter().map(|it| it.0)), [1, 2, 4, 8, 16, 32, 64]);
    served.pass(3, Some(Waits { waiting: 100, ..Waits::NONE }), [delayed(0); 2]);
    assert!(served.wake_for(100).is_none());
    served.pass(1, delayed(0), [delayed(0), Some(Waits::default())]);
    assert!(!served.autoscaler.is_wake_due());
    served.pass(1, delayed(0), [delayed(0), Some(Waits { waiting: 1, ..Waits::NONE })]);
    assert!(served.autoscaler.is_wake_due());
}

#[test]
fn waiting_requests_change_nothing_of_kpa_whether_or_not_it_acts() {
    for policy in ["kpa", "goal"] {
        let [calm, queued] = [0, 50].map(|waiting| {
            let mut served = Served::new(&format!("policy={policy} scale-down-delay=10s"), 10);
            Vec::from_iter((0..40).map(|_| {
                let decision = served.pass(2, delayed(0), [delayed(0); 2]);
                assert_eq!(served.wake_for(waiting).is_some(), policy == "goal" && waiting > 0);
                (decision.by_policy[0], decision.assessment.unwrap().panic_load)
            }))
        });
        assert_eq!((calm[0].0.0, &calm), ("kpa", &queued));
    }
}

#[test]
fn a_decision_has_the_harm_since_the_one_before_and_says_whether_all_measured() {
    let harm = |lost, longest_wait_milliseconds| sample::Harm { lost, longest_wait_milliseconds };
    let waits = |lost, longest| Some(Waits { harm: harm(lost, longest), ..Waits::NONE });
    let mut served = Served::new("", 10);
    let whole = served.pass(5, waits(1, 1240), [waits(2, 300), waits(0, 0)]);
    assert_eq!((whole.harm, whole.is_harm_whole), (harm(6, 1200), Some(true)));
    let part = served.pass(2, waits(1, 0), [None; 2]);
    assert_eq!((part.harm, part.is_harm_whole), (harm(2, 0), Some(false)));
}

#[test]
fn refused_requests_are_not_timed_as_served() {
    let settings = definition("", "", 10).resolve().unwrap();
    let mut seen = Observation { ready_pods: 3, ..Observation::default() };
    let mut demand = demand::Demand::new(&seen);
    // 30 seats serve 15 requests of 2 s a second. From the second minute on, the queue is full.
    for second in 0..360 {
        let (concurrency, rps, lost) = if second < 60 { (20.0, 10.0, 0) } else { (330.0, 325.0, 310) };
        seen.harm.lost = if second == 60 { 0 } else { lost };
        demand.observe(Second(second), &settings, &seen, Load { concurrency, rps });
    }
    let duration = demand.queue(&settings).duration;
    assert!((1.9..2.1).contains(&duration), "{duration}");
}
