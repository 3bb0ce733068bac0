use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::autoscaler::scaling::Decision;
use crate::config::{Config, Discovery, RevisionConfig};
use crate::revision::Status;

/// A worker that notes its start, and whose child outlives SIGTERM until the file `go` is there.
fn worker(directory: &Path, version: &str) -> (RevisionConfig, Arc<Template>) {
    let script = "(trap 'until test -e go; do sleep 0.05; done; echo end >> log; exit' TERM
        echo $VERSION >> log; while :; do sleep 0.05; done) 2>/dev/null & wait";
    let revision = json!({
        "name": "app", "command": script, "env": {"VERSION": version}, "working-directory": directory,
        "stop-timeout": "1m", "annotations": {"min-scale": 1, "paused-pods": 1},
    });
    let config = Config::of(json!({"revisions": [revision]})).unwrap().revisions.remove(0);
    let Discovery::Local(local) = config.discovery.clone() else { panic!("{config:?}") };
    let local = *local;
    (config, Arc::new(Template { program: local.program, server: None }))
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    let holds = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), holds).await.expect(what);
}

#[tokio::test]
async fn a_pod_counts_against_the_ceiling_until_its_last_process_has_ended() {
    let directory = TempDir::new().unwrap();
    let log = || std::fs::read_to_string(directory.path().join("log")).unwrap_or_default();
    let (config, template) = worker(directory.path(), "old");
    let revision = Arc::new(Revision::new(config.id, config.spec, PodSet::default()));
    let counts = || (revision.pods().pods.len(), revision.pods().existing, revision.pods().draining);
    let ((template, templates), stop) = (watch::channel(template), CancellationToken::new());
    let supervisor = Supervisor::new(
        revision.clone(),
        Clock::anchored_now(),
        RevisionMetrics::default(),
        Arc::default(),
        None,
    );
    let supervisor = tokio::spawn(supervisor.run(templates, stop.clone()));

    tokio::task::yield_now().await;
    assert_eq!((revision.pods().expected, counts()), (None, (0, 0, 0)));
    let decision = Some(Decision { desired_pods: 1, ceiling: Some(1), ..Decision::default() });
    revision.publish(Status { decision, decided_by: Some(revision.spec()), ..Status::default() });
    revision.announce();
    until("a pod", || counts() == (1, 1, 0) && log() == "old\n").await;

    template.send_replace(worker(directory.path(), "new").1);
    until("it to make room", || counts() == (0, 1, 1)).await;
    // Long enough for a successor that does not wait to show.
    tokio::time::sleep(Duration::from_millis(500)).await;
    std::fs::write(directory.path().join("go"), "").unwrap();
    until("its successor", || counts() == (1, 1, 0) && log().contains("new")).await;
    assert_eq!(log(), "old\nend\nnew\n");

    stop.cancel();
    supervisor.await.unwrap();
    assert_eq!(counts(), (0, 0, 0));
}
