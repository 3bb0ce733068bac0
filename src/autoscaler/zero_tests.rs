//! What `stays_at_zero_until` promises.

use super::sample::{PodLoad, PodsPart};
use super::settings::tests::definition;
use super::*;
use crate::autoscaler::scaling::RequestPath;

/// With a visit every half hour.
fn promised_share(settings: &[(&str, &str)]) -> f64 {
    promised_share_with(settings, |second| (600..620).contains(&(second % 1800)))
}

/// Six hours with pods that follow each decision at once. Checks each decision against the promise that stands, and
/// gives the share that was promised.
fn promised_share_with(settings: &[(&str, &str)], is_visited: impl Fn(i64) -> bool) -> f64 {
    let with = |it: crate::autoscaler::settings::Definition, &(key, value): &(&str, &str)| {
        it.with(key, value).unwrap()
    };
    let settings = settings.iter().fold(definition("", "", 10), with).resolve().unwrap();
    let mut autoscaler = Autoscaler::new(&settings, Options { compares_policies: true, records: false });
    let timeless = |decision: &Decision| format!("{:?}", Decision { t: Second(0), ..decision.clone() });
    let (mut pods, mut promise, mut promised) = (0, None::<(Second, String)>, 0);
    for now in (0..21_600).map(Second) {
        let concurrency = if is_visited(now.0) { 45.0 } else { 0.0 };
        let total = Load { concurrency, rps: concurrency };
        promise.take_if(|(until, _)| now >= *until || !total.is_zero());
        let seen = Observation {
            expected_pods: Some(pods),
            path: RequestPath { hears_activators: true, ..RequestPath::default() },
            ..Default::default()
        };
        autoscaler
            .handle(now, Input::Pods(Discovered { seen, has_no_pods: pods == 0, ..Default::default() }));
        autoscaler.handle(now, Input::Report { activator: "a", load: total, waits: None });
        let measured = PodsPart::Measured(PodLoad::new(total, total));
        let part = if pods == 0 { PodsPart::NoneReady } else { measured };
        autoscaler.handle(now, Input::Scraped(Scraped { part, ready_pods: Some(pods) }));
        let Some(decision) = autoscaler.poll_decision() else { continue };
        pods = decision.desired_pods;
        if let Some((_, expected)) = &promise {
            assert_eq!(timeless(&decision), *expected, "at {now}");
            promised += 2;
        } else {
            promise =
                autoscaler.stays_at_zero_until(&decision, now + 3600).map(|it| (it, timeless(&decision)));
        }
    }
    f64::from(promised) / 21_600.0
}

#[test]
fn each_decision_of_a_promised_time_repeats_the_last_and_most_idle_time_is_promised() {
    let schedule = "[{start: '20 * * * *', end: '22 * * * *', min-scale: 2}]";
    for settings in [
        &[][..],
        &[("window", "6s")],
        &[("policy", "goal")],
        &[("target-burst-capacity", "-1"), ("scale-down-delay", "200s")],
        &[("metric", "rps"), ("scale-to-zero-pod-retention-period", "100s"), ("proxy-hold", "30s")],
        &[("schedules", schedule)],
    ] {
        let share = promised_share(settings);
        assert!(share > 0.4, "{share} under {settings:?}");
    }
    // The policy that does not act goes on wanting pods for most of it.
    assert!(promised_share(&[("paused-pods", "0")]) > 0.0);
}

#[test]
fn nothing_is_promised_while_a_pod_is_wanted_or_a_signal_is_read() {
    assert_eq!(promised_share(&[("min-scale", "1")]), 0.0);
    assert_eq!(promised_share(&[("signals", "{name: s, metric: m, target: 1}")]), 0.0);
}

#[test]
fn pods_that_would_stand_by_under_the_other_policy_do_not_keep_a_revision_awake() {
    for settings in [&[][..], &[("scale-down-delay", "200s")], &[("max-scale", "3")]] {
        let share = promised_share_with(settings, |second| [300, 1000, 2600].contains(&(second / 20 * 20)));
        assert!(share > 0.8, "{share} under {settings:?}");
    }
}
