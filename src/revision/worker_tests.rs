//! What is decided, said and kept of a workload that takes no requests.

use serde_json::{Value, json};

use super::history::History;
use super::{Explanation, LoadSource, PodSet, Source, Spec};
use crate::autoscaler::Input;
use crate::autoscaler::budget::Room;
use crate::autoscaler::scaling::{Cause, Decision, Observation, Origin};
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::signal::Reading;
use crate::autoscaler::tests::Scenario;
use crate::autoscaler::time::Second;

const SIGNAL: &str = "{name: backlog, query: q, target: 100}";

struct Worker {
    spec: Spec,
    scenario: Scenario,
    history: History,
    now: i64,
}

fn spec(annotations: &[(&str, &str)]) -> Spec {
    let written = definition("", "window=10s", 0).with("signals", SIGNAL).unwrap();
    let written = annotations.iter().fold(written, |written, (key, value)| written.with(key, value).unwrap());
    Spec { load_source: LoadSource::Unmeasured, ..Spec::new(Source::Deployment, written).unwrap() }
}

impl Worker {
    fn new(spec: Spec, ready_pods: u32) -> Self {
        let seen =
            PodSet { expected: Some(ready_pods), ..PodSet::default() }.discovered(&spec, || false).seen;
        let scenario =
            Scenario::start(spec.settings.clone(), Origin::Existing, Observation { ready_pods, ..seen });
        Self { spec, scenario, history: History::default(), now: 0 }
    }

    /// The pods stay as they are. A backlog of `None` cannot be read.
    fn pass(&mut self, seconds: i64, backlog: impl Into<Option<f64>>) -> Decision {
        let (total, mut last) = (backlog.into(), None);
        for _ in 0..seconds / 2 {
            let reading = Reading { name: "backlog".into(), total, stale: total.is_none() };
            self.scenario.autoscaler.handle(Second(self.now), Input::Signals(&[reading]));
            let decision = self.scenario.until(self.now, (self.scenario.seen.ready_pods > 0).then_some(0.0));
            self.history.record(last.as_ref(), &decision, &self.spec.settings);
            (self.now, last) = (self.now + 2, Some(decision));
        }
        last.unwrap()
    }

    fn incidents(&self) -> Vec<String> {
        self.history.incidents.iter().map(ToString::to_string).collect()
    }
}

#[test]
fn each_bound_leaves_its_pods_unmet_and_is_the_cause_and_the_remedy() {
    let schedule = r#"[{start: "0 0 * * *", end: "0 12 * * *", max-scale: 2}]"#;
    for (annotation, cause, said, remedy) in [
        (("max-scale", "2"), Cause::AtMaxScale, "max-scale is 2.", "raise max-scale from 2 to at least 9"),
        (
            ("schedules", schedule),
            Cause::AtMaxScale,
            "a schedule's max-scale is 2.",
            "raise schedules[0].max-scale from 2 to at least 9",
        ),
        (("paused", "true"), Cause::Paused, "it is paused at 2.", "end the pause"),
        (("paused-pods", "2"), Cause::Paused, "it is paused at 2.", "end the pause"),
        (
            ("budget", "gpus"),
            Cause::OverBudget,
            "its budget leaves it 2.",
            "raise the size of the budget gpus from 2 to at least 9",
        ),
    ] {
        let mut worker = Worker::new(spec(&[annotation]), 2);
        worker.scenario.seen.grant = Some(2);
        let decision = worker.pass(30, 900.0);
        assert_eq!(
            (decision.unmet_pods(), decision.shortage_cause()),
            (Some(7), Some(cause)),
            "{annotation:?}"
        );
        assert_eq!((decision.assessment, decision.routing, decision.observed), (None, None, None));
        let room = Room { size: 2, others_take: 0, others_want: 0 };
        let words = Explanation::of(Some(&decision), &worker.spec, Some(room), None);
        let expected = format!("The signal backlog calls for 9 pods, and {said}");
        assert!(words.sum.is_none() && words.cause.as_ref().unwrap().starts_with(&expected), "{words:?}");
        assert_eq!(words.remedies, [format!("To meet the demand, 9 pods ready instead of 2: {remedy}.")]);
        assert!(!words.count.join(" ").contains("load"), "{words:?}");
    }
}

#[test]
fn a_shortage_is_known_without_a_ready_pod() {
    let mut worker = Worker::new(spec(&[("max-scale", "2")]), 0);
    worker.scenario.seen.expected_pods = Some(2);
    assert_eq!(worker.pass(30, 900.0).unmet_pods(), Some(7));
    assert_eq!(worker.pass(30, 200.0).shortage_cause(), Some(Cause::Activating));
}

#[test]
fn a_stale_signal_does_not_say_that_no_pod_is_unmet() {
    let mut worker = Worker::new(spec(&[("max-scale", "2")]), 2);
    worker.pass(30, 900.0);
    assert_eq!(worker.pass(4, None).unmet_pods(), Some(7));
    assert_eq!(worker.pass(30, None).unmet_pods(), None);
    assert_eq!(worker.pass(30, 150.0).unmet_pods(), Some(0));
}

#[test]
fn only_a_lasting_shortage_is_an_incident() {
    let mut worker = Worker::new(spec(&[("max-scale", "3")]), 3);
    for _ in 0..10 {
        worker.pass(20, 400.0);
        worker.pass(200, 250.0);
    }
    assert_eq!(worker.incidents(), [""; 0]);
    worker.pass(90, 90_000.0);
    assert_eq!(
        worker.incidents(),
        ["short of pods at max-scale; pods: 3 ready, 3 desired, up to 900 needed"]
    );
}

#[test]
fn the_history_has_the_signal_and_nothing_of_requests() {
    let mut worker = Worker::new(spec(&[("max-scale", "2")]), 2);
    worker.pass(600, 900.0);
    let end = worker.pass(600, 100.0).t;
    let (own, signals) = (json!(worker.history.points_until(end)), json!(worker.history.signals_until(end)));
    for key in ["capacity", "panic_load", "excess_burst_capacity", "proxy_mode"] {
        assert!(own.as_array().unwrap().iter().all(|point| point[key].is_null()), "{own}");
    }
    let shown = |point: &Value| ["load", "target", "pods"].map(|key| point[key].as_f64().unwrap());
    let points = Vec::from_iter(signals[0]["points"].as_array().unwrap().iter().map(shown));
    assert_eq!((points[0], points[points.len() - 1]), ([900.0, 100.0, 9.0], [100.0, 100.0, 1.0]));
}

#[test]
fn a_revision_whose_requests_are_read_or_routed_keeps_its_ebc_beside_its_signals() {
    let capped = spec(&[("max-scale", "2")]);
    let read = Spec { load_source: LoadSource::QueueProxy, ..capped.clone() };
    for spec in [read, Spec { hosts: Some(Vec::new()), ..capped }] {
        let decision = Worker::new(spec, 2).pass(30, 900.0);
        assert_eq!(decision.assessment.unwrap().excess_burst_capacity, -11);
        assert_eq!((decision.unmet_pods(), decision.shortage_cause()), (Some(7), None));
        assert!(decision.is_proxied());
    }
}
