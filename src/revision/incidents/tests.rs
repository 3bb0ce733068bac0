use super::IncidentKind::{NegativeEbc, Overload, Stale};
use super::*;
use crate::autoscaler::tests::{Scenario, existing};

/// One pod with a capacity of 10, whose panic window is one second.
struct Watched {
    scenario: Scenario,
    incidents: Incidents,
    now: i64,
}

impl Watched {
    fn new(annotations: &str) -> Self {
        let scenario = existing(&format!("target=10 window=10s {annotations}"), 1);
        Self { scenario, incidents: Incidents::default(), now: 0 }
    }

    fn pass(&mut self, seconds: i64, load: f64) -> &mut Self {
        for _ in 0..seconds / 2 {
            self.now += 2;
            let decision = self.scenario.until(self.now, load);
            self.incidents.record(decision.t, &decision);
        }
        self
    }

    fn of(&self, kind: IncidentKind) -> Vec<Incident> {
        self.incidents.iter().filter(|incident| incident.kind == kind).copied().collect()
    }

    fn only(&self) -> Incident {
        assert_eq!(self.incidents.iter().count(), 1, "{:#?}", self.incidents);
        *self.incidents.iter().next().unwrap()
    }
}

#[test]
fn an_overload_stands_alone_whatever_the_settings_make_of_ebc() {
    for burst_capacity in [211, 5, 0, -1] {
        let mut app = Watched::new(&format!("max-scale=1 target-burst-capacity={burst_capacity}"));
        assert_eq!(app.pass(600, 1.0).incidents.all.capacity(), 0);
        assert!(app.pass(20, 30.0).pass(20, 50.0).only().ongoing);
        let it = app.pass(600, 1.0).only();
        assert_eq!((it.start.0, it.end.0, it.seconds, it.ongoing), (602, 642, 40, false));
        assert_eq!(it.peak_at, Some(Second(622)));
        assert_eq!(it.to_string(), "overloaded at max-scale; peak load 50.0; pods: 1 ready, 1 desired");
    }
}

#[test]
fn a_revision_at_zero_has_no_incident() {
    let mut app = Watched::new("");
    app.scenario = existing("", 0);
    assert_eq!(app.pass(600, 0.0).incidents.all, []);
}

#[test]
fn flapping_is_one_incident_and_does_not_swallow_an_overload() {
    let mut app = Watched::new("max-scale=1 target-burst-capacity=5");
    for round in 0..200 {
        app.pass(10, if round == 50 { 40.0 } else { 8.0 }).pass(20, 1.0);
    }
    let (flapping, overloads) = (app.of(NegativeEbc), app.of(Overload));
    assert!(matches!(flapping[..], [Incident { spells: 199, seconds: 1990, .. }]), "{flapping:?}");
    assert_eq!(flapping[0].cause, Some(Cause::AtMaxScale));
    assert!(matches!(overloads[..], [Incident { start: Second(1502), seconds: 10, .. }]), "{overloads:?}");
}

#[test]
fn slight_incidents_push_out_no_grave_one_until_that_is_days_old() {
    let mut app = Watched::new("max-scale=1 target-burst-capacity=5");
    (0..6).for_each(|_| _ = app.pass(60, 40.0).pass(200, 1.0));
    let flap = |app: &mut Watched| {
        for _ in 0..20 {
            app.pass(2, 40.0).pass(200, 1.0).pass(2, 8.0).pass(200, 1.0).scenario.seen.sample.stale = true;
            app.pass(2, 1.0).scenario.seen.sample.stale = false;
        }
        assert!(app.incidents.all.capacity() * size_of::<Incident>() <= 2048);
        Vec::from_iter(app.of(Overload).iter().map(|incident| incident.seconds))
    };
    assert_eq!(flap(&mut app), [60, 60, 60, 60, 60, 60, 2, 2]);
    assert_eq!([Stale, NegativeEbc].map(|kind| app.of(kind).len()), [4, 4]);
    assert_eq!(flap(app.pass(PROTECTED_SECONDS, 1.0)), [2; 8]);
}

#[test]
fn a_stale_load_is_neither_a_peak_nor_an_overload() {
    let mut app = Watched::new("");
    app.pass(10, 1.0).scenario.seen.sample.stale = true;
    let it = app.pass(30, 40.0).only();
    assert_eq!((it.kind, it.peak_load, it.lost_requests), (Stale, None, None));
}

#[test]
fn waits_and_losses_are_known_only_as_far_as_they_were_measured() {
    let figures = |delayed_requests: [Option<u32>; 2], harm| {
        let mut app = Watched::new("");
        (app.scenario.seen.delayed_requests, app.scenario.seen.harm) = (delayed_requests[0], Harm::default());
        app.pass(10, 1.0).pass(10, 40.0);
        (app.scenario.seen.delayed_requests, app.scenario.seen.harm) = (delayed_requests[1], harm);
        let it = app.pass(10, 40.0).only();
        (it.longest_wait_seconds, it.lost_requests)
    };
    let (none, some) = (Harm::default(), Harm { lost: 3, longest_wait_milliseconds: 18_200 });
    assert_eq!(figures([None, None], none), (None, None));
    assert_eq!(figures([Some(0), None], none), (None, None));
    assert_eq!(figures([Some(0), Some(0)], none), (Some(0.0), Some(0)));
    assert_eq!(figures([None, None], some), (Some(18.2), Some(30)));
}

#[test]
fn lost_requests_are_an_overload_that_the_load_does_not_show() {
    let mut app = Watched::new("");
    app.pass(10, 1.0).scenario.seen.harm.lost = 4;
    app.pass(2, 1.0).scenario.seen.harm.lost = 0;
    let it = app.pass(10, 1.0).only();
    assert_eq!((it.kind, it.lost_requests), (Overload, Some(8)));
}

#[test]
fn a_gap_in_the_decisions_ends_an_incident() {
    let (decision, mut incidents) = (existing("", 1).until(10, 500.0), Incidents::unbounded());
    [10, 12, 5000, 5002, 100].into_iter().for_each(|t| incidents.record(Second(t), &decision));
    let spans = Vec::from_iter(incidents.iter().map(|it| (it.start.0, it.seconds, it.ongoing)));
    assert_eq!(spans, [(10, 2, false), (5000, 2, false), (100, 0, true)]);
}

#[test]
fn a_cold_start_is_listed_beside_the_overload_that_follows_it() {
    let mut app = Watched::new("");
    app.scenario = existing("target=10 window=10s max-scale=1", 0);
    app.pass(20, 40.0).scenario.seen.ready_pods = 1;
    let listed = Vec::from_iter(app.pass(10, 40.0).incidents.iter().map(|it| (it.cause, it.start.0)));
    assert_eq!(listed, [(Some(Cause::Activating), 2), (Some(Cause::Overloaded), 22)]);
}
