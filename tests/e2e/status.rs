//! `status`, and the API that it reads.

use std::fs::{self, File};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    Answer, ClosedPort, Daemon, Outcome, Pod, Scratch, assert_fields, burstscale, config, poll, revision,
    with,
};

/// Runs on another thread, since the mock pods answer on this one.
pub async fn status(daemon: &Daemon, args: &[&str]) -> Outcome {
    let mut command = burstscale(&["status"]);
    command.args(args).env("BURSTSCALE_DAEMON", daemon.address().to_string());
    tokio::task::spawn_blocking(move || Outcome::of(&mut command)).await.unwrap()
}

/// Asserts that each of `expected` is part of a line, however the columns are padded.
#[track_caller]
fn assert_lines(text: &str, expected: &[&str]) {
    let lines: Vec<_> = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    for fragment in expected {
        assert!(lines.iter().any(|line| line.contains(fragment)), "no {fragment:?} in\n{text}");
    }
}

#[tokio::test]
async fn a_revision_is_listed_and_explained_in_words_and_as_json() {
    let pods = join_all((0..5).map(|_| Pod::start(Answer::load(60.0)))).await;
    let daemon = Daemon::run(&config([revision("app", &pods), revision("idle", [])])).await;
    daemon.reaches("app", &[("stable_load", 300.0), ("excess_burst_capacity", -11.0)]).await;
    daemon.reaches("idle", &[("excess_burst_capacity", -211.0)]).await;

    let table = [
        "REVISION READY DESIRED STABLE PANIC CAPACITY TBC EBC MODE CAUSE STATE",
        "shop/app 5 5 300.0 300.0 500 211 -11 proxy by_settings",
        "shop/idle 0 0 0.0 0.0 0 211 -211 proxy scaled_to_zero",
    ];
    assert_lines(status(&daemon, &[]).await.text(), &table);

    let sum = "5 pods × 100 − 300 load − 211 TBC = −11";
    let explanation = [
        sum,
        "Cause: by_settings",
        "6 pods ready instead of 5: set min-scale to 6",
        "A target-burst-capacity of 200 or less",
        "The stable load of 300 calls for 5 pods at 70 each.",
        &format!("http://{}/metrics yes 60.0", pods[0].endpoint()),
        "target_burst_capacity 211 default",
    ];
    assert_lines(status(&daemon, &["shop/app"]).await.text(), &explanation);

    let listed = status(&daemon, &["-o", "json"]).await.json();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it["revision"])), ["app", "idle"]);
    let one = &status(&daemon, &["shop/app", "-o", "json"]).await.json()[0];
    assert_fields(one, &json!({"excess_burst_capacity": -11, "pods_for_burst": 6, "raw_stable_pods": 5}));
    assert_eq!(one["explanation"]["sum"], sum);
    assert_eq!(one["pods"].as_array().unwrap().len(), 5);
    let latest = one["history"].as_array().unwrap().last().unwrap();
    assert_fields(latest, &json!({"excess_burst_capacity": -11, "capacity": 500}));
}

#[tokio::test]
async fn a_pods_last_error_is_shown_and_outlasts_its_recovery() {
    let pod = Pod::start(Answer::load(30.0)).await;
    let daemon = Daemon::run(&config([revision("app", [&pod])])).await;
    daemon.reaches("app", &[("stable_load", 30.0)]).await;

    pod.answer(Answer::http("503 Service Unavailable", ""));
    daemon.reaches("app", &[("stale", 1.0)]).await;
    let stale = ["Stale: too few pods answer", "status: HTTP 503", "ago turned stale"];
    assert_lines(status(&daemon, &["shop/app"]).await.text(), &stale);

    pod.answer(Answer::load(30.0));
    daemon.reaches("app", &[("stale", 0.0)]).await;
    let recovered = status(&daemon, &["shop/app"]).await;
    assert_lines(recovered.text(), &["ago status: HTTP 503", "ago no longer stale"]);
    assert!(!recovered.text().contains("Stale:"), "{recovered}");
}

#[tokio::test]
async fn an_unknown_revision_is_bad_input() {
    let daemon = Daemon::run(&config([revision("app", [])])).await;
    status(&daemon, &["shop/ap"]).await.assert_bad_input(&["no revision shop/ap"]);
    status(&daemon, &["shop/app/1"]).await.assert_bad_input(&["slash"]);
}

#[test]
fn no_daemon_is_a_failure_that_names_the_address() {
    let nobody = ClosedPort::new();
    let outcome = Outcome::of(&mut burstscale(&["status", "--daemon", &nobody.endpoint()]));
    assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(1), ""), "{outcome}");
    assert_lines(&outcome.stderr, &[&nobody.endpoint(), "refused", "--daemon"]);
}

#[tokio::test]
async fn a_watch_puts_the_most_urgent_first_and_outlasts_the_daemon() {
    let pod = Pod::start(Answer::load(500.0)).await;
    let daemon = Daemon::run(&config([revision("idle", []), revision("swamped", [&pod])])).await;
    daemon.reaches("swamped", &[("panic_load", 500.0)]).await;
    let files = Scratch::new();
    let command = burstscale(&["status", "--watch", "--daemon", &daemon.address().to_string()]);
    let mut command = tokio::process::Command::from(command);
    let _watch = command.stdout(File::create(files.path("out")).unwrap()).kill_on_drop(true).spawn().unwrap();
    let twice = async |fragment| {
        let printed = || fs::read_to_string(files.path("out")).unwrap();
        poll(async || Some(printed()).filter(|text| text.matches(fragment).count() >= 2)).await.unwrap()
    };

    let frames = twice("shop/idle").await;
    assert!(frames.lines().nth(1).unwrap().starts_with("shop/swamped"), "{frames}");
    drop(daemon);
    twice("cannot ask the daemon").await;
}

#[tokio::test]
async fn a_refused_reload_shows_until_the_file_is_mended() {
    let valid = config([revision("idle", [])]);
    let daemon = Daemon::run(&valid).await;
    let first_line_has = async |args: &[&str], fragment: &str| {
        let has =
            async || status(&daemon, args).await.text().lines().next()?.contains(fragment).then_some(());
        assert!(poll(has).await.is_some(), "no {fragment:?} in {}", status(&daemon, args).await);
    };

    daemon.rewrite_config(with(valid.clone(), json!({"autoscaler": {"stable-window": "soon"}})));
    first_line_has(&[], "Reload refused: ").await;
    first_line_has(&["shop/idle"], "soon").await;
    daemon.rewrite_config(with(valid.clone(), json!({"workers": 7})));
    first_line_has(&[], "the change of workers takes a restart").await;
    daemon.rewrite_config(valid);
    first_line_has(&[], "REVISION").await;
    assert!(!status(&daemon, &["--state=overloaded"]).await.text().contains("shop/idle"));
}

#[tokio::test]
async fn the_list_is_filtered_ordered_and_cut_as_asked() {
    let (calm, swamped) = (Pod::start(Answer::load(10.0)).await, Pod::start(Answer::load(500.0)).await);
    let revisions = [revision("api", []), revision("Web-1", [&calm]), revision("web-2", [&swamped])];
    let daemon = Daemon::run(&config(revisions)).await;
    for (name, load) in [("api", 0.0), ("Web-1", 10.0), ("web-2", 500.0)] {
        daemon.reaches(name, &[("panic_load", load)]).await;
    }
    let ask = async |query| daemon.request(&format!("/api/v1/revisions?{query}")).send().await.unwrap();

    for (query, total, names) in [
        ("", "3", &["Web-1", "api", "web-2"][..]),
        ("order=urgency", "3", &["web-2", "Web-1", "api"]),
        ("filter=P/WEB", "2", &["Web-1", "web-2"]),
        ("filter=web&order=urgency&offset=1", "2", &["Web-1"]),
        ("offset=1&limit=1", "3", &["api"]),
        ("offset=9", "3", &[]),
        ("filter=nothing", "0", &[]),
        ("state=overloaded", "1", &["web-2"]),
        ("state=zero", "1", &["api"]),
        ("state=negative&filter=web&limit=1", "2", &["Web-1"]),
        ("state=paused", "0", &[]),
    ] {
        let response = ask(query).await;
        assert_eq!(response.headers()["x-total-count"], total, "{query}");
        let listed: Vec<Value> = serde_json::from_str(&response.text().await.unwrap()).unwrap();
        assert_eq!(
            Vec::from_iter(listed.iter().map(|it| it["revision"].as_str().unwrap())),
            names,
            "{query}"
        );
    }
    for (query, named) in [("order=worst", "urgency"), ("limit=-1", "limit"), ("state=bad", "overloaded")] {
        let response = ask(query).await;
        assert_eq!(response.status(), 400, "{query}");
        assert_lines(&response.text().await.unwrap(), &[named]);
    }
}

#[tokio::test]
async fn an_overload_with_tbc_0_has_a_cause_unmet_pods_and_a_remedy_for_each_bound() {
    let pod = Pod::start(Answer::load(300.0)).await;
    let keys = json!({"budget": "gpus", "annotations": {"target-burst-capacity": 0, "max-scale": 4}});
    let budgets = json!({"budgets": [{"name": "gpus", "size": 2}]});
    let daemon = Daemon::run(&with(config([with(revision("app", [&pod]), keys)]), budgets)).await;
    let series = [("arriving_load", 300.0), ("needed_pods", 5.0), ("unmet_pods", 3.0)];
    assert_eq!(daemon.reaches("app", &series).await.causes("app"), ["overloaded"]);

    assert_lines(status(&daemon, &[]).await.text(), &["100 0 0 serve overloaded"]);
    let explanation = [
        "Cause: overloaded",
        "No other member takes any.",
        "raise max-scale from 4 to at least 5, and raise the size of the budget gpus from 2 to at least 5.",
        "budget name: gpus budget",
    ];
    assert_lines(status(&daemon, &["shop/app"]).await.text(), &explanation);
}
