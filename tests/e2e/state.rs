//! What was learned outlasts a restart on one machine. What it is good for is tested on the core.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::policy::{busy, stop_and_replay};
use crate::support::{
    BINARY, Daemon, LocalIngress, Pod, Scratch, config, poll, project_file, revision, with,
};

pub const RESTORED: &str = "restored what was learned";

fn keeping(directory: &Path, revisions: impl IntoIterator<Item = Value>) -> Value {
    with(config(revisions), json!({"state-dir": directory}))
}

/// Each file that holds a document, with that.
fn documents(directory: &Path) -> Vec<(PathBuf, Value)> {
    let paths = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    let finished = paths.filter(|path| path.extension().is_some_and(|it| it == "json"));
    finished
        .filter_map(|path| Some((path.clone(), serde_json::from_slice(&fs::read(path).ok()?).ok()?)))
        .collect()
}

async fn stop(mut daemon: Daemon) {
    daemon.signal("TERM");
    assert_eq!(daemon.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_start_up_time_outlasts_a_restart_and_the_recording_replays() {
    let files = Scratch::new();
    let (directory, recording) = (files.path("state"), files.path("recording.jsonl"));
    let app = |min_scale: u32| {
        json!({
            "namespace": "shop", "name": "app", "listen": "127.0.0.1:0", "container-concurrency": 4,
            "command": [BINARY, "example-app", "--startup", "2s"],
            "annotations": {
                "burstscale/policy": "goal", "burstscale/startup": "0s", "burstscale/max-wait": "100ms",
                "min-scale": min_scale, "max-scale": 3,
            },
        })
    };
    let daemon = Daemon::run(&keeping(&directory, [app(1)])).await;
    let door = LocalIngress::of(&daemon, "app").await;
    daemon.reaches("app", &[("ready_pods", 1.0)]).await;
    let clients = door.clients(12, Duration::from_millis(250));
    daemon.reaches("app", &[("ready_pods", 3.0)]).await;
    clients.stop_with_none_lost().await;
    stop(daemon).await;

    let daemon =
        Daemon::run(&with(keeping(&directory, [app(0)]), json!({"record": {"path": recording}}))).await;
    // No request has come to this process, so only the stored state can tell of delays.
    let page = daemon.eventually("a delayed share", |page| page.of("app", "delayed_ratio") > Some(0.0)).await;
    assert!(page.of("app", "startup_seconds") >= Some(2.0) && daemon.log().contains(RESTORED), "{page}");
    let clients = LocalIngress::of(&daemon, "app").await.clients(12, Duration::from_millis(250));
    daemon.reaches("app", &[("ready_pods", 3.0)]).await;
    clients.stop_with_none_lost().await;
    stop_and_replay(daemon, &recording).await;
    assert_eq!(fs::read_to_string(recording).unwrap().matches(r#""event":"restored""#).count(), 1);
}

#[tokio::test]
async fn state_outlasts_a_crash_and_what_cannot_be_used_is_set_aside() {
    let (files, pod) = (Scratch::new(), Pod::start(busy(5.0)).await);
    let directory = files.path("state");
    let names = ["whole", "cut", "old", "newer", "rps"];
    let under =
        |name: &str, annotations: Value| with(revision(name, [&pod]), json!({"annotations": annotations}));
    let all = |metric_of_the_last: &str| {
        let metric = |name| if name == "rps" { metric_of_the_last } else { "concurrency" };
        let goals =
            names.map(|name| under(name, json!({"burstscale/policy": "goal", "metric": metric(name)})));
        keeping(&directory, goals.into_iter().chain([under("kpa", json!({}))]))
    };
    let crashing = Daemon::run(&all("concurrency")).await;
    poll(async || (documents(&directory).len() == names.len()).then_some(()))
        .await
        .expect("nothing was saved");
    drop(crashing);

    for (path, document) in documents(&directory) {
        let text = match document["revision"].as_str().unwrap() {
            "cut" => document.to_string()[..100].to_owned(),
            "old" => with(document, json!({"saved_at": 1_000_000_000})).to_string(),
            "newer" => with(document, json!({"format": 2})).to_string(),
            _ => continue,
        };
        fs::write(path, text).unwrap();
    }
    let daemon = Daemon::run(&all("rps")).await;
    for (name, words) in names.into_iter().zip([RESTORED, "damaged", "too old", "format 2", "another metric"])
    {
        daemon.eventually_logs(words).await;
        let log = daemon.log();
        assert!(
            log.lines().any(|line| line.contains(words) && line.contains(&format!("shop/{name}"))),
            "{log}"
        );
    }
    stop(daemon).await;
    let saved = documents(&directory);
    assert!(saved.len() == names.len() && saved.iter().all(|(_, document)| document["format"] == 1));
}

#[tokio::test]
async fn state_that_cannot_be_read_at_first_is_not_written_over() {
    let (files, pod) = (Scratch::new(), Pod::start(busy(5.0)).await);
    let directory = files.path("state");
    let config = keeping(
        &directory,
        [with(revision("app", [&pod]), json!({"annotations": {"burstscale/policy": "goal"}}))],
    );
    let daemon = Daemon::run(&config).await;
    let (path, _) = poll(async || documents(&directory).pop()).await.expect("nothing was saved");
    stop(daemon).await;

    // A link that leads to itself cannot be read, but a rename would replace it.
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink(&path, &path).unwrap();
    let daemon = Daemon::run(&config).await;
    daemon.eventually_logs("cannot keep what was learned").await;
    daemon.reaches("app", &[("stable_load", 5.0)]).await;
    stop(daemon).await;
    assert!(path.is_symlink(), "it was written over");
}

#[tokio::test]
async fn the_state_of_a_revision_that_has_been_gone_for_a_day_is_deleted() {
    let (files, sample) =
        (Scratch::new(), fs::read_to_string(project_file("tests/data/state/v1.json")).unwrap());
    let plant = |file: &str, revision: &str, hours: u64| {
        let path =
            files.write(format!("state/{file}.json"), sample.replace("\"app\"", &format!("{revision:?}")));
        fs::File::open(&path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(hours * 3600))
            .unwrap();
        path
    };
    let kept = [
        plant("burstscale-state-1", "app", 48),
        plant("burstscale-state-2", "lately", 2),
        plant("own", "gone", 48),
    ];
    let gone = [plant("burstscale-state-3", "gone", 48), plant("burstscale-state-4", "app", 16 * 24)];
    let daemon = Daemon::run(&keeping(&files.path("state"), [revision("app", [])])).await;
    poll(async || gone.iter().all(|path| !path.exists()).then_some(())).await.expect("they are still there");
    stop(daemon).await;
    assert!(kept.iter().all(|path| path.exists()));
}
