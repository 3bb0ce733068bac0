//! `advise`: its errors against mocks, and its advice from a real Prometheus.

mod access;
mod backfilled;
mod report;
mod services;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Answer, ClosedPort, Outcome, Pod, Scratch, burstscale};

/// In unix seconds, at the start of a block of Prometheus's.
const START: i64 = 1_772_280_000;

/// Off this thread, which the mocks answer on.
async fn run(mut command: Command) -> Outcome {
    tokio::task::spawn_blocking(move || Outcome::of(&mut command)).await.unwrap()
}

fn advise(url: &str, until: i64, flags: &[&str]) -> Command {
    let mut command = burstscale(&["advise", "--prometheus", url, "--since=2h", "--min-history=30m"]);
    command.arg(format!("--until={until}")).args(flags);
    command
}

fn matrix(result: Value) -> Answer {
    Answer::http(
        "200 OK",
        json!({"status": "success", "data": {"resultType": "matrix", "result": result}}).to_string(),
    )
}

/// A revision whose every series is 3 for an hour.
fn steady_hour() -> Value {
    let values = Vec::from_iter((1..=240).map(|it| json!([START + it * 15, "3"])));
    json!([{"metric": {"namespace": "shop", "revision": "a"}, "values": values}])
}

/// The JSON for that revision.
pub async fn of_a_mock() -> Value {
    let pod = Pod::start(matrix(steady_hour())).await;
    run(advise(&pod.endpoint(), START + 3600, &["--step=15s", "--output=json"])).await.json().into()
}

#[tokio::test]
async fn a_partial_answer_gives_no_advice() {
    let data = json!({"resultType": "matrix", "result": steady_hour()});
    let body = json!({"status": "success", "data": data, "warnings": ["a store is down"]});
    let pod = Pod::start(Answer::http("200 OK", body.to_string())).await;
    let outcome = run(advise(&pod.endpoint(), START + 3600, &[])).await;
    assert!(outcome.code == Some(1) && outcome.stdout.is_empty(), "{outcome}");
    assert!(outcome.stderr.contains("partial") && outcome.stderr.contains("a store is down"), "{outcome}");
}

#[tokio::test]
async fn every_range_query_is_aligned_to_its_step() {
    let pod = Pod::start(matrix(steady_hour())).await;
    run(advise(&pod.endpoint(), START + 3607, &["--step=45s"])).await.text();
    let ranges = Vec::from_iter(pod.requests().iter().map(|request| {
        let number =
            |key| request.split(key).nth(1).unwrap().split('&').next().unwrap().parse::<i64>().unwrap();
        ["&start=", "&end=", "&step="].map(number)
    }));
    assert!(ranges.iter().all(|[start, end, step]| start % step == 0 && end % step == 0), "{ranges:?}");
    assert!(
        ranges.iter().any(|it| it[2] == 45) && ranges.iter().any(|it| it[1] == START + 3607),
        "{ranges:?}"
    );
}

#[tokio::test]
async fn a_server_that_gives_no_history_is_named_with_the_cause() {
    for (answer, fragment) in [
        (Answer::http("401 Unauthorized", ""), "--token-file"),
        (Answer::http("401 Unauthorized", "no org id\n"), "no org id; it wants a tenant"),
        (Answer::http("404 Not Found", "404 page not found"), "not Prometheus's API (HTTP 404"),
        (Answer::http("302 Found\r\nLocation: /login", ""), "to /login"),
        (Answer::http("200 OK", "<html>"), "not Prometheus's API"),
        (
            matrix(json!([])),
            "none of burstscale_revision_info, kn_revision_pods_count, autoscaler_actual_pods",
        ),
    ] {
        let pod = Pod::start(answer).await;
        run(advise(&pod.endpoint(), START, &[])).await.assert_bad_input(&[&pod.endpoint(), fragment]);
    }
    let nobody = ClosedPort::new();
    let outcome = run(advise(&nobody.endpoint(), START, &[])).await;
    assert!(outcome.code == Some(1) && outcome.stderr.contains("check the URL"), "{outcome}");
}

#[tokio::test]
async fn bad_flags_are_refused_before_any_query() {
    let (pod, files) = (Pod::start(matrix(json!([]))).await, Scratch::new());
    let nowhere = files.path("no/such").display().to_string();
    for flag in ["--report", "--token-file", "--ca-file"] {
        run(advise(&pod.endpoint(), START, &[flag, &nowhere])).await.assert_bad_input(&[&flag[2..]]);
    }
    let outcome = run(advise(&format!("http://me:secret@{}", pod.endpoint()), START, &[])).await;
    outcome.assert_bad_input(&["without a user"]);
    assert!(!outcome.stderr.contains("secret") && pod.connections() == 0, "{outcome}");
}
