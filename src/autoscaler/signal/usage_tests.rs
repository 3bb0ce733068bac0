//! How pods count towards a resource signal.

use std::time::Duration;

use super::{Amounts, Container, PodFacts, PodUsage, Usage, UsageSample, UsageTracker};
use crate::autoscaler::settings::SignalSource;
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::time::Second;

const NOW: Second = Second(10_000);
const HALF: &str = "resource: cpu, target: 50%";

fn both(amount: Option<f64>) -> Amounts {
    Amounts { cpu: amount, memory: amount }
}

/// A pod that has long been ready, requests 1, and has a sample of the last 15 s.
fn using(usage: f64) -> PodUsage {
    let facts =
        PodFacts { started: Some(Second(0)), readiness: Some((true, Second(5))), ..PodFacts::default() };
    let sample = UsageSample { at: NOW, window: Duration::from_secs(15), containers: Vec::new() };
    PodUsage { name: "".into(), facts: facts.into(), sample: Some(sample) }.with("app", Some(1.0), usage)
}

fn unmeasured() -> PodUsage {
    PodUsage { sample: None, ..using(0.0) }
}

impl PodUsage {
    fn changed(mut self, change: impl FnOnce(&mut PodFacts)) -> Self {
        change(std::sync::Arc::make_mut(&mut self.facts));
        self
    }

    fn with(mut self, name: &str, request: Option<f64>, usage: f64) -> Self {
        self.sample.as_mut().unwrap().containers.push((name.into(), both(Some(usage))));
        let container = Container { name: name.into(), is_proxy: name == "proxy", requests: both(request) };
        self.changed(|facts| facts.containers.push(container))
    }

    /// Both times are in seconds before now.
    fn aged(self, age: i64, is_ready: bool, since: i64) -> Self {
        self.changed(|facts| {
            (facts.started, facts.readiness) = (Some(NOW - age), Some((is_ready, NOW - since)))
        })
    }

    fn sampled_at(mut self, at: Second) -> Self {
        self.sample.as_mut().unwrap().at = at;
        self
    }
}

/// The total in pods at the target.
fn read(
    tracker: &mut UsageTracker,
    keys: &str,
    at: Second,
    replicas: u32,
    pods: &[PodUsage],
) -> Result<f64, String> {
    let definition = definition("", "", 0).with("signals", &format!("{{name: s, {keys}}}")).unwrap();
    let signal = definition.resolve().unwrap().signals.remove(0);
    let SignalSource::Resource(metric) = &signal.source else { panic!("{keys}") };
    let named = pods
        .iter()
        .enumerate()
        .map(|(index, pod)| PodUsage { name: format!("p{index}").into(), ..pod.clone() });
    let total = tracker.total(&signal, metric, &Usage { at, replicas, pods: named.collect() });
    total
        .map(|total| (total / signal.target * 100.0).round() / 100.0)
        .map_err(|failure| failure.detail.to_string())
}

fn called_for(keys: &str, pods: &[PodUsage]) -> Result<f64, String> {
    read(&mut UsageTracker::default(), keys, NOW, pods.len() as u32, pods)
}

#[test]
fn a_percentage_is_of_all_requests_in_whole_percents_and_a_quantity_is_a_mean() {
    assert_eq!(called_for(HALF, &[using(1.0), using(0.509)]), Ok(3.0));
    assert_eq!(called_for(HALF, &[using(1.0), using(0.0).with("more", Some(2.0), 0.0)]), Ok(1.0));
    assert_eq!(called_for("resource: cpu, target: 250m", &[using(1.0), using(0.5)]), Ok(6.0));
    assert_eq!(called_for("resource: memory, target: 1Ki", &[using(3072.0)]), Ok(3.0));
}

#[test]
fn a_pod_without_a_metric_is_idle_on_the_way_up_full_on_the_way_down_and_turns_no_step_round() {
    for lacking in [unmeasured(), using(0.0).sampled_at(NOW - 301)] {
        let beside =
            |keys, usage| called_for(keys, &[using(usage), using(usage), using(usage), lacking.clone()]);
        assert_eq!([1.0, 0.56, 0.45, 0.0].map(|usage| beside(HALF, usage)), [6.0, 4.0, 4.0, 2.0].map(Ok));
        assert_eq!(beside("resource: cpu, target: 200%", 0.0), Ok(1.0));
        assert_eq!(beside("resource: cpu, target: 500m", 0.0), Ok(1.0));
    }
    assert!(called_for(HALF, &[unmeasured()]).unwrap_err().contains("no cpu of any ready pod"));
}

#[test]
fn the_cpu_of_a_start_does_not_count_and_that_of_an_overloaded_pod_does() {
    let (busy, up_and_down) =
        (using(3.0), |pod: &PodUsage| [2.0, 0.1].map(|it| called_for(HALF, &[using(it), pod.clone()])));
    let pending = unmeasured().changed(|facts| facts.is_pending = true);
    let without_status = busy.clone().changed(|facts| facts.readiness = None);
    for unready in
        [pending, without_status, busy.clone().aged(60, false, 10), busy.clone().aged(900, false, 890)]
    {
        assert_eq!(up_and_down(&unready), [Ok(4.0), Ok(0.2)]);
    }
    assert_eq!(up_and_down(&busy.clone().aged(60, true, 10)), [Ok(4.0), Ok(2.0)]);
    for counted in
        [busy.clone().aged(60, true, 15), busy.clone().aged(900, false, 10), busy.clone().aged(900, true, 1)]
    {
        assert_eq!(up_and_down(&counted), [Ok(10.0), Ok(6.2)]);
    }
    assert_eq!(called_for("resource: memory, target: 50%", &[busy.aged(60, false, 10)]), Ok(6.0));
}

#[test]
fn every_container_needs_a_request_but_our_sidecar_neither_needs_one_nor_counts() {
    for request in [None, Some(5.0)] {
        assert_eq!(called_for(HALF, &[using(1.0).with("proxy", request, 0.3)]), Ok(2.0));
    }
    let logged = [using(1.0).with("logs", None, 0.5)];
    assert!(called_for(HALF, &logged).unwrap_err().starts_with("the container logs of p0 requests no cpu"));
    assert_eq!(called_for("resource: cpu, target: 500m", &logged), Ok(3.0));
    assert_eq!(called_for(&format!("{HALF}, container: app"), &logged), Ok(2.0));
    assert_eq!(
        called_for(&format!("{HALF}, container: db"), &logged),
        Err("the pod p0 has no container db".into())
    );
    assert_eq!(
        called_for(HALF, &logged.map(|pod| pod.changed(|facts| facts.requests = both(Some(6.0))))),
        Ok(0.5)
    );
    assert_eq!(
        called_for(&format!("{HALF}, container: proxy"), &[using(0.0).with("proxy", Some(0.1), 0.2)]),
        Ok(4.0)
    );
}

#[test]
fn the_extra_pods_of_a_rollout_ask_for_no_replicas() {
    let pods = vec![using(0.52); 5];
    assert_eq!(read(&mut UsageTracker::default(), "resource: memory, target: 50%", NOW, 4, &pods), Ok(4.0));
}

#[test]
fn work_that_a_new_pod_has_taken_over_does_not_count_twice() {
    let (old, new) = (using(1.5).sampled_at(NOW - 14), using(0.5).aged(30, true, 20));
    assert_eq!(called_for(HALF, &[old, new.clone(), new.clone()]), Ok(3.0));
    assert_eq!(called_for(HALF, &[using(1.1), new.clone(), new]), Ok(4.2));
}

#[test]
fn samples_from_before_a_scale_down_do_not_lower_the_total() {
    let mut tracker = UsageTracker::default();
    let mut after = |seconds, pod: PodUsage, pods| {
        read(&mut tracker, HALF, NOW + seconds, pods, &vec![pod; pods as usize])
    };
    assert_eq!(after(0, using(0.25), 8), Ok(4.0));
    assert_eq!([after(5, using(0.25), 4), after(100, using(0.25), 4)], [Ok(4.0), Ok(4.0)]);
    assert_eq!(after(101, using(0.3).sampled_at(NOW + 19), 4), Ok(4.0));
    assert_eq!(after(102, using(0.3).sampled_at(NOW + 20), 4), Ok(2.4));
}
