//! `burstscale tune`

use serde_json::{Value, json};

use crate::simulate::{WhatIf, repeating_bursts};
use crate::support::{Outcome, assert_fields};

const QUICK: &str = "--runs 150";

/// Ten bursts of ten requests, 100 s apart.
fn bursts() -> String {
    let rows = (0..100).map(|number| format!("{}.{},2\n", number / 10 * 100, number % 10));
    format!("start,duration\n{}", String::from_iter(rows))
}

fn tune(files: &WhatIf) -> Value {
    files.run("tune", &format!("{QUICK} -o json")).json().remove(0)
}

/// The annotations that the text ends with.
fn pasted(printed: &Outcome) -> Value {
    let last = printed.text().rsplit("\n\n").next().unwrap();
    serde_saphyr::from_str::<Value>(last).unwrap()["annotations"].take()
}

#[test]
fn the_pasted_annotations_give_the_reported_result() {
    let files = WhatIf::new(2, json!({}), &bursts());
    let tuned = tune(&files);
    assert_eq!((&tuned["verdict"], &tuned["goal_met_on_held_out"]), (&json!("better"), &json!(true)));
    assert!(tuned["present"]["whole"]["delayed"].as_u64() > Some(50));
    assert_eq!(tuned["chosen"]["whole"]["delayed"], 0);

    let printed = files.run("tune", QUICK);
    let (best, annotations) = match tuned["goal_policy_is_better"] == true {
        true => ("goal_policy", "goal_policy_annotations"),
        false => ("chosen", "annotations"),
    };
    assert_eq!(pasted(&printed), tuned[annotations]);
    let files = WhatIf::new(2, pasted(&printed), &bursts());
    let mut simulated = files.run("simulate", "-o json").json().remove(0);
    simulated.as_object_mut().unwrap().remove("set");
    assert_eq!(simulated.as_object_mut().unwrap().remove("trace").unwrap(), tuned["trace"]);
    assert!(printed.text().starts_with("Read 100 requests over 15 min: median duration 2 s"), "{printed}");
    assert_eq!(simulated, tuned[best]["whole"]);
}

#[test]
fn each_step_of_the_trade_off_costs_more_and_delays_fewer() {
    let tuned = tune(&WhatIf::new(2, json!({}), &bursts()));
    let steps = tuned["trade_off"].as_array().unwrap();
    let figures = |name| steps.iter().map(move |it| it["searched"][name].as_f64().unwrap());
    assert!(steps.len() > 1);
    assert!(
        figures("pod_seconds").is_sorted_by(|a, b| a < b) && figures("delayed").is_sorted_by(|a, b| a > b)
    );
}

#[test]
fn it_says_when_nothing_beats_the_present_settings_and_prefers_serve_mode_among_equals() {
    let steady = format!("start,duration\n{}", String::from_iter((0..50).map(|at| format!("{at},0.5\n"))));
    let best = WhatIf::new(10, json!({"target-burst-capacity": 0}), &steady);
    let tuned = tune(&best);
    assert_eq!((&tuned["verdict"], &tuned["annotations"]), (&json!("present_is_best"), &json!({})));
    assert!(best.run("tune", QUICK).text().contains("Nothing that was tried beats the present settings"));

    let behind_the_activator = tune(&WhatIf::new(10, json!({}), &steady));
    assert_eq!(
        behind_the_activator["annotations"],
        json!({"autoscaling.knative.dev/target-burst-capacity": "0"})
    );
}

#[test]
fn it_says_when_nothing_meets_the_goal() {
    let files = WhatIf::new(2, json!({"max-scale": 1}), &bursts());
    assert_eq!(tune(&files)["verdict"], "goal_not_met");
    assert!(files.run("tune", QUICK).text().contains("Nothing that was tried meets the goal"));
}

#[test]
fn the_search_does_not_see_the_held_out_part() {
    let same = WhatIf::new(2, json!({}), &bursts());
    // The three last bursts come at once.
    let harder = WhatIf::new(2, json!({}), &bursts().replace("\n800.", "\n700.").replace("\n900.", "\n700."));
    let [usual, surprised] = [&same, &harder].map(tune);
    for field in ["/annotations", "/trade_off", "/chosen/searched"] {
        assert_eq!(usual.pointer(field).unwrap(), surprised.pointer(field).unwrap());
    }
    assert_eq!(surprised["chosen"]["held_out"]["requests"], 30);
    assert_eq!(surprised["goal_met_on_held_out"], false);
    assert!(harder.run("tune", QUICK).text().contains("miss the goal on the held-out part"));
}

#[test]
fn the_number_of_threads_changes_nothing() {
    let files = WhatIf::new(2, json!({}), &bursts());
    let [one, many] = ["1", "7"].map(|threads| {
        let mut command = files.command("tune", "--runs 300 --startup 5s..20s --balance random -o json");
        Outcome::of(command.env("RAYON_NUM_THREADS", threads)).json()
    });
    assert_eq!(one, many);
}

#[test]
fn a_goal_or_a_split_that_makes_no_sense_is_refused() {
    let files = WhatIf::new(2, json!({}), &bursts());
    files.run("tune", "--max-delayed 1").assert_bad_input(&["1%"]);
    files.run("tune", "--held-out 0").assert_bad_input(&["--held-out"]);
    files.run("tune", "--runs 100001").assert_bad_input(&["100000"]);
    WhatIf::new(2, json!({}), "start,duration\n0,1\n").run("tune", "").assert_bad_input(&["longer trace"]);
}

#[test]
fn the_goal_policy_is_recommended_where_it_wins_with_the_goal_that_flags_gave() {
    let (files, flags) =
        (WhatIf::new(4, json!({}), &repeating_bursts()), "--runs 60 --max-delayed 7% --max-wait 500ms");
    let tuned = files.run("tune", &format!("{flags} -o json")).json().remove(0);
    let expected =
        json!({"burstscale/policy": "goal", "burstscale/max-delayed": "7%", "burstscale/max-wait": "0.5s"});
    assert_eq!(
        (&tuned["goal_policy_is_better"], &tuned["goal_policy_annotations"]),
        (&json!(true), &expected)
    );
    assert_eq!(pasted(&files.run("tune", flags)), expected);
    let simulated = WhatIf::new(4, expected, &repeating_bursts()).run("simulate", "-o json").json().remove(0);
    assert_fields(&simulated, &tuned["goal_policy"]["whole"]);
}

#[test]
fn under_the_goal_policy_it_says_to_keep_it_or_gives_the_way_back() {
    let goal = json!({"burstscale/policy": "goal", "burstscale/max-delayed": "5%"});
    let printed = WhatIf::new(4, goal.clone(), &repeating_bursts()).run("tune", "--runs 60");
    let text = printed.text();
    assert!(
        text.contains("at most 5%") && text.contains("Keep it.") && !text.contains("annotations:"),
        "{text}"
    );

    // One burst, and much later a second that nothing foretells: only pods that stay can meet the goal.
    let rows = (0..20).map(|number| format!("{},2\n", number / 10 * 5000));
    let files = WhatIf::new(2, goal, &format!("start,duration\n{}", String::from_iter(rows)));
    let printed = files.run("tune", &format!("{QUICK} --held-out 50%"));
    assert_eq!(pasted(&printed)["burstscale/policy"], "kpa", "{printed}");
}

/// Ten requests of 1 s a second, in a log of a service that had 8 seats.
#[test]
fn the_waits_in_a_log_ask_for_no_pods_unless_they_are_kept() {
    let line = |number: u32| {
        let (start, end) =
            (f64::from(number) / 10.0, f64::from(number % 8) / 10.0 + f64::from(number / 8 + 1));
        format!(
            "- - - [15/Jan/2026:10:00:00 +0000] \"GET / HTTP/1.1\" 200 5 {:.3} {:.3}\n",
            1.8e9 + end,
            end - start
        )
    };
    let files = WhatIf::new(4, json!({"initial-scale": 3}), &String::from_iter((0..1200).map(line)));
    let run = |name, flags: &str| files.run(name, &format!("--trace-format nginx {flags}"));
    let peak_pods = |flags: &str| {
        run("tune", &format!("--runs 20 -o json {flags}")).json()[0]["chosen"]["whole"]["peak_pods"].as_u64()
    };
    assert!(peak_pods("") <= Some(5) && peak_pods("--keep-waits") > Some(20));
    let printed = run("simulate", "");
    assert!(printed.text().contains("are taken out, so the mean duration is 1"), "{printed}");
    assert!(printed.text().contains("In 1 queue of"), "{printed}");
}
