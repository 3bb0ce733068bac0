use super::*;
use crate::autoscaler::Input;
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::signal::Reading;
use crate::autoscaler::tests::existing;
use crate::autoscaler::time::Second;
use crate::revision::Source;

fn explain(annotations: &str, ready_pods: u32, concurrency: f64) -> Explanation {
    let mut scenario = existing(annotations, ready_pods);
    scenario.until(8, None);
    Explanation::of(Some(&scenario.until(10, concurrency)), &spec(annotations), None, None)
}

fn spec(annotations: &str) -> Spec {
    Spec::new(Source::Endpoints, definition("", annotations, 0)).unwrap()
}

#[test]
fn a_budget_is_blamed_on_other_members_only_if_they_take_some() {
    let mut scenario = existing("budget=gpus", 3);
    scenario.seen.grant = Some(3);
    let decision = scenario.until(100, 290.0);
    let explain = |size, others_take| {
        let room = Room { size, others_take, others_want: others_take };
        Explanation::of(Some(&decision), &spec("budget=gpus"), Some(room), None)
    };
    let (alone, shared) = (explain(3, 0), explain(7, 4));
    assert!(
        alone
            .cause
            .unwrap()
            .ends_with("The size of gpus is 3, and each pod takes 1. No other member takes any.")
    );
    assert!(shared.cause.unwrap().contains("Other members take 4."));
    assert!(shared.remedies[0].ends_with("raise the size of the budget gpus from 7 to at least 9."));
}

#[test]
fn a_signals_demand_is_not_blamed_on_the_load() {
    for tbc in [0, 211] {
        let annotations = format!(
            r#"max-scale=2 target-burst-capacity={tbc} signals={{"name":"jobs","query":"q","target":1}}"#
        );
        let mut scenario = existing(&annotations, 2);
        let reading = Reading { name: "jobs".into(), total: Some(9.0), stale: false };
        scenario.autoscaler.handle(Second(0), Input::Signals(&[reading]));
        let words = Explanation::of(Some(&scenario.until(0, 1.0)), &spec(&annotations), None, None);
        let said = Vec::from_iter(words.cause.into_iter().chain(words.warnings));
        assert_eq!(said, ["The signal jobs calls for 9 pods, and max-scale is 2."]);
    }
}

#[test]
fn after_an_overload_the_load_that_is_named_is_the_one_that_calls_for_the_pods() {
    let annotations = "target-burst-capacity=0 max-scale=1";
    let mut scenario = existing(annotations, 1);
    scenario.until(100, 150.0);
    let mut decision = scenario.until(110, 0.0);
    decision.assessment.iter_mut().for_each(|load| load.has_queue = true);
    let said = Explanation::of(Some(&decision), &spec(annotations), None, None).warnings.join(" ");
    assert!(said.contains("the stable load is about 125, which calls for 2 pods"), "{said}");
}

#[test]
fn an_overload_has_a_cause_and_a_remedy_with_tbc_0() {
    let words = explain("target-burst-capacity=0 max-scale=1", 1, 150.0);
    assert!(words.cause.unwrap().contains("requests are queueing"));
    assert_eq!(
        words.remedies,
        ["To meet the demand, 3 pods ready instead of 1: raise max-scale from 1 to at least 3."]
    );
}

#[test]
fn the_last_second_of_a_panic_is_not_told_as_0s() {
    let steps =
        Explanation::of(Some(&existing("", 8).until(60, 10.0)), &spec(""), None, None).count.join(" ");
    assert!(steps.contains("it ends at the next decision") && !steps.contains(" 0s"), "{steps}");
}

#[test]
fn a_scaling_leads_with_the_step_that_decided_it() {
    for (annotations, ready_pods, concurrency, is_up, lead) in [
        ("min-scale=5", 1, 10.0, true, "min-scale raises it to 5."),
        ("max-scale=2", 8, 900.0, false, "max-scale cuts it to 2."),
        ("max-scale=4", 1, 900.0, true, "The panic load of "),
    ] {
        let mut scenario = existing(annotations, ready_pods);
        scenario.until(100, 10.0);
        let decision = scenario.until(106, concurrency);
        let why = Explanation::of_scaling(&decision, scenario.autoscaler.settings(), is_up);
        assert!(why.starts_with(lead), "{annotations}: {why}");
    }
}

#[test]
fn the_sum_as_shown_is_true() {
    assert_eq!(explain("", 5, 300.0).sum.unwrap(), "5 pods × 100 − 300 load − 211 TBC = −11");
    assert_eq!(
        explain("", 5, 300.001).sum.unwrap(),
        "5 pods × 100 − 300.01 load − 211 TBC = −12, rounded down"
    );
    assert!(
        explain("target-burst-capacity=0", 1, 150.0).sum.unwrap().ends_with("1 pod × 100 − 150 load = −50")
    );
}

#[test]
fn remedies_name_the_pods_and_the_tbc_that_clear_it() {
    let remedies = explain("", 5, 300.0).remedies;
    assert!(
        remedies[0].contains("of 200 or less") && remedies[1].contains("set min-scale to 6"),
        "{remedies:?}"
    );
    assert!(explain("target-burst-capacity=200", 5, 300.0).remedies.is_empty());
    let capped = explain("max-scale=2", 2, 300.0).remedies;
    assert!(
        capped[0].ends_with("from 2 to at least 5.")
            && capped[1].ends_with("at least 6, and set min-scale to 6."),
        "{capped:?}"
    );
}

#[test]
fn what_holds_the_count_is_named_with_its_time_left() {
    assert!(explain("", 8, 10.0).count.contains(&"Panic holds it at 8 for another 50s.".to_owned()));
}
