//! `replay`: how a recording is read and how its decisions are printed.

use serde_json::{Value, json};

use crate::support::{Outcome, Scratch, assert_fields, burstscale, with};

const CONFIG: &str = "
autoscaler: {target-burst-capacity: 20}
revisions:
  - {namespace: shop, name: app, container-concurrency: 10}
";
const START: u64 = 1_790_000_000;

/// A recording's line for one ready pod, `second` seconds from the start.
fn line(second: u64, fields: Value) -> String {
    let base = json!({"t": START + second, "namespace": "shop", "revision": "app", "ready_pods": 1});
    format!("{}\n", with(base, fields))
}

fn sample(second: u64, concurrency: f64) -> String {
    line(second, json!({"concurrency": concurrency, "rps": 0}))
}

fn replay(recording: &str, flags: &[&str]) -> Outcome {
    let files = Scratch::new();
    let mut command = burstscale(&["replay", "--config"]);
    command.arg(files.write("config.yaml", CONFIG)).args(flags);
    Outcome::of(command.arg(files.write("recording.jsonl", recording)))
}

fn decisions(recording: &str) -> Vec<Value> {
    replay(recording, &["--output", "json"]).json()
}

#[test]
fn lines_of_one_second_add_up_and_every_even_second_is_decided() {
    let recording = [line(0, json!({})), sample(2, 20.0), sample(2, 15.0), sample(5, 1.0)];
    let decisions = decisions(&recording.concat());
    let times: Vec<_> = decisions.iter().map(|decision| decision["t"].clone()).collect();
    assert_eq!(times, [START, START + 2, START + 4]);
    assert_eq!(decisions[0], json!({"t": START, "namespace": "shop", "revision": "app", "no_data": true}));
    let expected = json!({
        "namespace": "shop", "revision": "app", "stable_load": 35, "panic_load": 35,
        "panic_mode": true, "recommended_pods": 5, "desired_pods": 5,
        "excess_burst_capacity": -45, "proxy_mode": true, "negative_ebc_cause": "overloaded",
    });
    assert_fields(&decisions[1], &expected);
}

#[test]
fn the_table_has_a_row_for_each_decision() {
    let outcome = replay(&[sample(0, 35.0), sample(1, 35.0), sample(2, 35.0)].concat(), &[]);
    let is_decision = |row: &&str| ["app", "-45", "overloaded"].iter().all(|cell| row.contains(cell));
    assert_eq!(outcome.text().lines().filter(is_decision).count(), 2, "{outcome}");
    assert!(outcome.text().to_lowercase().contains("desired"), "{outcome}");
}

#[test]
fn a_byte_order_mark_crlf_and_empty_lines_change_nothing() {
    let clean = [sample(0, 3.0), sample(1, 9.0), sample(2, 30.0)].concat();
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    assert_eq!(decisions(&saved), decisions(&clean));
}

#[test]
fn a_bad_line_is_refused_by_its_number() {
    for (bad, fragment) in [
        ("not json\n".to_owned(), "recording.jsonl"),
        (sample(0, 1.0), "1790000000"),
        (sample(3, -1.0), "concurrency"),
        (r#"{"namespace":"shop","revision":"app","ready_pods":1}"#.to_owned(), "t: missing"),
    ] {
        let recording = [sample(1, 1.0), sample(2, 1.0), bad].concat();
        replay(&recording, &[]).assert_bad_input(&["line 3", fragment]);
    }
}

#[test]
fn a_revision_that_the_config_lacks_is_skipped_with_a_warning() {
    let stranger = line(0, json!({"revision": "stranger", "concurrency": 50}));
    let outcome = replay(&(sample(0, 1.0) + &stranger), &["--output", "json"]);
    assert_eq!(outcome.json(), decisions(&sample(0, 1.0)));
    assert!(outcome.stderr.contains("shop/stranger"), "{outcome}");
}

/// Ten minutes from 14:13:20 UTC, in which one pod is overloaded for a minute from 14:15:00.
fn night() -> String {
    let second = |t| match t {
        100..160 => line(
            t,
            json!({"concurrency": 35, "delayed_requests": 9, "lost_requests": 2, "longest_wait_milliseconds": 18_200}),
        ),
        _ => line(t, json!({"concurrency": 1, "delayed_requests": 0})),
    };
    (0..600).map(|t| second(t) + &line(t, json!({"revision": "stranger", "concurrency": 1}))).collect()
}

#[test]
fn a_period_has_the_decisions_of_a_full_replay() {
    let period = ["--from", "2026-09-21 16:15:30 Europe/Paris", "--to", "2026-09-21T14:17Z"];
    let part = replay(&night(), &[&period[..], &["--revision=shop/app", "--output=json"]].concat());
    assert_eq!((part.json(), &*part.stderr), (decisions(&night())[65..=110].to_vec(), ""));
    let table = replay(&night(), &period);
    assert!(table.text().lines().nth(1).unwrap().starts_with("2026-09-21T16:15:30+02:00 "), "{table}");
}

#[test]
fn the_table_ends_with_the_incidents_and_json_has_them_only_on_request() {
    let table = replay(&night(), &[]);
    let last = table.text().split_once("\n  Incidents: ").unwrap().1;
    let parts = ["2026-09-21T14:15:00Z", "overloaded", "longest wait 18.2 s; 120 requests lost"];
    assert!(parts.iter().all(|part| last.contains(part)), "{last}");
    assert_eq!(
        last.matches(" requests lost").count() - last.matches(" 0 requests lost").count(),
        1,
        "{last}"
    );
    assert_eq!(decisions(&night()).len(), 300);
    let summaries = replay(&night(), &["--summary", "--output=json"]).json();
    assert_eq!(summaries.len(), 1);
    assert_fields(&summaries[0], &json!({"revision": "app", "decisions": 300, "peak_load": 35}));
    let expected = json!({"kind": "overload", "start": START + 100, "lost_requests": 120, "ongoing": false});
    assert_fields(&summaries[0]["incidents"][0], &expected);
}

#[test]
fn a_period_goes_by_the_machines_clock() {
    let recording = line(0, json!({"concurrency": 1, "wall_offset_seconds": 3600}));
    assert!(replay(&recording, &["--from=2026-09-21 15:00"]).text().contains("2026-09-21T15:13:20Z"));
}

/// A run of the daemon with two revisions, whose load rises each second.
fn run(name: &str, seconds: std::ops::Range<u64>, wall_offset: fn(u64) -> i64) -> String {
    let mut text =
        format!("{}\n", json!({"event": "start", "version": 1, "run": name, "t": START + seconds.start}));
    for (t, revision) in seconds.clone().flat_map(|t| [(t, "app"), (t, "other")]) {
        if t == seconds.start {
            let settings =
                json!({"event": "settings", "autoscaler": {}, "annotations": {}, "container_concurrency": 0});
            text += &line(t, with(settings, json!({"revision": revision})));
        }
        text +=
            &line(t, json!({"revision": revision, "concurrency": t, "wall_offset_seconds": wall_offset(t)}));
    }
    text
}

#[test]
fn a_selection_has_the_rows_of_a_full_replay_although_the_clock_is_set_back_and_the_daemon_restarts() {
    let set_back = |t| if t < 100 { 0 } else { -90 };
    let recording = run("a", 0..200, set_back) + &run("b", 6..200, |_| 0);
    let whole = replay(&recording, &[]);
    let rows = |outcome: &Outcome, name: &str| {
        let is_wanted = |row: &&str| {
            row.starts_with("2026") && row[..20] <= *"2026-09-21T14:13:40Z" && row.contains(name)
        };
        Vec::from_iter(outcome.text().lines().filter(is_wanted).map(str::to_owned))
    };
    assert_eq!(rows(&whole, "shop/other").len(), 11 + 6 + 8);
    let to = format!("--to={}", START + 20);
    assert_eq!(rows(&replay(&recording, &[&to]), "shop/"), rows(&whole, "shop/"));
    assert_eq!(
        rows(&replay(&recording, &[&to, "--revision=shop/other"]), "shop/"),
        rows(&whole, "shop/other")
    );
}

#[test]
fn lines_after_the_period_and_of_other_revisions_are_not_parsed() {
    let recording = run("a", 0..20, |_| 0) + &line(20, json!({"revision": "other", "concurrency": -1}));
    replay(&recording, &[]).assert_bad_input(&["concurrency"]);
    for selection in ["--revision=shop/app".to_owned(), format!("--to={}", START + 10)] {
        assert!(replay(&recording, &[&selection]).text().contains("Summary of shop/app"));
    }
}

#[test]
fn a_selection_that_is_empty_or_unclear_is_refused() {
    for (flags, fragment) in [
        (&["--revision=shop/ap"][..], "such as shop/app"),
        (&["--revision=shop/stranger"], "shop/stranger"),
        (&["--from=2026-09-22"], "from 2026-09-21T14:13:20Z to 2026-09-21T14:23:18Z"),
        (&["--from=2026-09-22", "--to=2026-09-21"], "is after --to"),
        (&["--from=2026-09-21 15:00 +02:00", "--to=2026-09-21 17:00"], "give it to both"),
        (&["--to=3am"], "which is UTC"),
    ] {
        replay(&night(), flags).assert_bad_input(&[fragment]);
    }
}
