//! `simulate` and `tune` on load over time.

use serde_json::{Value, json};

use crate::simulate::WhatIf;
use crate::support::{
    Answer, Daemon, Outcome, Pod, assert_fields, burstscale, config, project_file, revision,
};

const SERIES: &str = "--trace-format series --duration 500ms";

/// Ten minutes at 2 and at 6 requests per second by turns, for one pod with four seats.
fn uneven() -> WhatIf {
    let rows = (0..10).map(|minute| format!("2026-01-31 12:{minute:02}:00,{} req/s\r\n", 2 + minute % 2 * 4));
    let export = format!("\u{feff}sep=,\r\n\"Time\",\"shop\"\r\n{}", rows.collect::<String>());
    WhatIf::new(4, json!({"max-scale": 1}), &export)
}

fn delayed(range: &Value) -> [u64; 2] {
    ["smooth", "bursty"].map(|it| range[it]["delayed"].as_u64().unwrap())
}

#[test]
fn simulate_gives_a_range_and_says_why() {
    let files = uneven();
    let run = &files.run("simulate", &format!("{SERIES} -o json")).json()[0];
    let [smooth, bursty] = delayed(&run["range"]);
    assert!(smooth == 0 && bursty > 100, "{run}");
    assert_fields(run, &json!({"arrivals": "bursty", "requests": 2400, "delayed": bursty}));
    assert_fields(
        &run["trace"]["series"],
        &json!({"rps": "shop", "step_seconds": 60, "steps": 10, "gaps": 0}),
    );

    let other = &files.run("simulate", &format!("{SERIES} -o json --arrivals smooth")).json()[0];
    assert_eq!((&other["delayed"], &other["range"]), (&json!(0), &run["range"]));
    let text = files.run("simulate", SERIES);
    for fragment in ["A step of 60 s hides the bursts", &format!("0 (0%) to {bursty} (")] {
        assert!(text.text().contains(fragment), "{text}");
    }
}

#[test]
fn tune_says_which_arrivals_it_chose_for() {
    let files = uneven();
    for (flag, arrivals, is_met) in [("", "bursty", false), ("--arrivals smooth", "smooth", true)] {
        let flags = format!("{SERIES} --runs 4 {flag}");
        let tuned = &files.run("tune", &format!("{flags} -o json")).json()[0];
        assert_fields(tuned, &json!({"arrivals": arrivals, "goal_met_on_held_out": is_met}));
        assert_eq!(tuned["chosen"]["range"][arrivals], tuned["chosen"]["whole"]);
        assert!(delayed(&tuned["present"]["range"])[1] > 100);
        assert!(files.run("tune", &flags).text().contains(&format!("is for the {arrivals} arrivals")));
    }
}

#[test]
fn a_series_given_as_csv_gets_the_flag_that_works() {
    let result = json!([{"metric": {"__name__": "rps"}, "values": [[0, "1"], [15, "2"]]}]);
    let answer = json!({"status": "success", "data": {"resultType": "matrix", "result": result}});
    for text in [
        "Time,rps\n0,1\n15,2\n",
        "Time,concurrency\n0,1\n15,2\n",
        &format!("{answer}"),
        &format!("{answer:#}"),
    ] {
        let files = WhatIf::new(4, json!({}), text);
        files.run("simulate", "").assert_bad_input(&["--trace-format series"]);
        assert!(files.run("simulate", SERIES).text().contains("Read 2 steps of 15 s"));
    }
}

#[test]
fn a_flag_for_another_format_is_refused() {
    let files = uneven();
    files.run("simulate", "--rps-series shop").assert_bad_input(&["--trace-format series"]);
    files.run("simulate", "--arrivals smooth").assert_bad_input(&["--trace-format series"]);
    files.run("simulate", &format!("{SERIES} --service shop")).assert_bad_input(&["--rps-series"]);
}

#[test]
fn a_released_recording_brings_its_load_and_its_settings() {
    let run = |flags: &[&str]| {
        let mut command = burstscale(&["simulate", "--output=json"]);
        Outcome::of(command.arg(project_file("tests/data/recordings/v1.jsonl")).args(flags))
    };
    run(&[]).assert_bad_input(&["--trace-format recording"]);
    run(&["--trace-format=recording"]).assert_bad_input(&["--revision", "default/llm", "shop/checkout"]);
    let outcome = run(&["--trace-format=recording", "--revision=llm", "--set=target=4"]);
    let series = json!({"rps": "default/llm", "step_seconds": 1, "duration_derived": true});
    assert_fields(&outcome.json()[0]["trace"]["series"], &series);
    assert!(outcome.stderr.contains("target=4 changes no setting"), "{outcome}");
}

#[tokio::test]
async fn the_daemon_exports_a_peak_that_is_over() {
    let pod = Pod::start(Answer::load(40.0)).await;
    let daemon = Daemon::run(&config([revision("app", [&pod])])).await;
    daemon.reaches("app", &[("peak_concurrency", 40.0)]).await;
    pod.answer(Answer::load(1.0));
    daemon.reaches("app", &[("panic_load", 1.0), ("peak_concurrency", 40.0)]).await;
    let has_counted = |total: f64| total > 40.0;
    let name = "burstscale_observed_request_seconds_total";
    daemon.eventually("a total", |page| page.value(name, &[]).is_some_and(has_counted)).await;
}
