//! Choosing which pods a scale-down removes, so that one with a long request survives.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::warn;

use super::queue::Priority;
use super::{Writer, describe, unless_gone};
use crate::kubernetes::knative;
use crate::kubernetes::objects::{DELETION_COST, FIRST_TO_GO};
use crate::kubernetes::workloads::Members;
use crate::revision::{Revision, Source};

const SCRAPES_AT_ONCE: usize = 64;
const PATCHES_AT_ONCE: usize = 8;
/// For the ReplicaSet controller's own watch to bring it the marks.
const SETTLE: Duration = Duration::from_millis(250);

/// Marks all but the `keep` busiest pods, and takes old marks off those. A failure only costs the
/// choice: the scale-down goes ahead.
pub async fn mark_least_loaded(writer: &Writer, revision: &Revision, keep: u32) {
    let id = &revision.id;
    let leaving = least_loaded(writer, revision, keep).await;
    let changes: Vec<_> = {
        let objects = writer.mirror.objects();
        // A pod that is not ready has no load, and may be ready by the time the ReplicaSet chooses.
        let deployment =
            knative::deployment_of(&objects, id).filter(|_| revision.spec().source == Source::Knative);
        let pods = match (&deployment, objects.workloads.get(id)) {
            (Some((key, _)), _) => Members::OfDeployment.pods(&objects, key),
            (None, Some(workload)) => workload.members.pods(&objects, id),
            (None, None) => return,
        };
        pods.filter(|(key, pod)| pod.is_first_to_go != (pod.ready.is_none() || leaving.contains(&key.name)))
            .map(|(key, pod)| (key.name.clone(), (!pod.is_first_to_go).then_some(FIRST_TO_GO)))
            .collect()
    };
    if changes.is_empty() {
        return;
    }
    let api = &Api::<Pod>::namespaced(writer.client.clone(), &id.namespace);
    let patched =
        stream::iter(changes).map(Ok).try_for_each_concurrent(PATCHES_AT_ONCE, |(name, cost)| async move {
            let _permit = writer.queue.admit(Priority::Housekeeping).await;
            let patch = Patch::Merge(json!({ "metadata": { "annotations": { DELETION_COST: cost } } }));
            unless_gone(
                writer
                    .fence(revision)
                    .fenced(id, api.patch_metadata(&name, &PatchParams::default(), &patch))
                    .await,
            )
        });
    if let Err(error) = patched.await {
        warn!(revision = %id, error = describe(&error), "cannot mark the least loaded pods, so any may go");
    }
    tokio::time::sleep(SETTLE).await;
}

/// Every pod is asked afresh, because a sample leaves most pods of a large revision out.
async fn least_loaded(writer: &Writer, revision: &Revision, keep: u32) -> HashSet<Arc<str>> {
    let spec = &*revision.spec();
    let scrapes = stream::iter(revision.pods().pods.clone()).map(|pod| async move {
        // A pod that does not answer may be the busiest of all.
        let load = writer.scrapes.scrape_once(&pod.endpoint, spec).await;
        (load.map_or(f64::INFINITY, |load| load.total.concurrency), pod)
    });
    let mut pods: Vec<_> = scrapes.buffer_unordered(SCRAPES_AT_ONCE).collect().await;
    // Among idle pods Kubernetes' own choice is as good, and costs no write.
    if pods.iter().all(|(load, _)| *load == 0.0) {
        return HashSet::new();
    }
    // Busiest first, and among equals the oldest, whose caches are the warmest.
    pods.sort_by(|(a, one), (b, other)| {
        b.total_cmp(a).then((one.ready_since, &one.name).cmp(&(other.ready_since, &other.name)))
    });
    pods.into_iter().skip(keep as usize).map(|(_, pod)| pod.name).collect()
}
