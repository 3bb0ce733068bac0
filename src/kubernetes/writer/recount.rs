//! Counting a budget's member by asking the API server, since the watches may be behind.
//!
//! The leader reserves room before each scale-up, and frees it only after such a count. It assumes that no write is
//! applied more than 30 s after its sender gave up:
//!
//! | after | what waits |
//! |---|---|
//! | the daemon starts | Nobody grows until the cluster is listed, and for 4 s more only the highest priority does |
//! | a scale-up gets no answer | Its room stays reserved for 30 s |
//! | the leader changes | No member grows for 5 s, or for up to 30 s if the Lease ran out |

use std::time::Duration;

use anyhow::{Context, Result};
use kube::Api;
use kube::api::{DynamicObject, ListParams};

use super::Writer;
use super::queue::Priority;
use crate::kubernetes::backoff::is_refusal;
use crate::kubernetes::objects::{Pod, Projection, SelectablePod};
use crate::kubernetes::store::Store;
use crate::kubernetes::watch::key;
use crate::revision::{PodSet, Revision, RevisionId};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The revision's pods in any state, with those that are only asked for. `None` if it is to be tried again.
pub async fn recount(
    writer: &Writer,
    revision: &Revision,
    read_pods: impl Future<Output = Result<PodSet>>,
) -> Option<u32> {
    let read = async {
        let _permit = writer.queue.admit(Priority::ScaleDown).await;
        read_pods.await
    };
    match tokio::time::timeout(TIMEOUT, read).await.context("no answer").flatten() {
        Ok(pods) => Some(pods.counts().total()),
        // A workload that may not be read cannot be scaled either, and must not hold up the other members for ever.
        Err(error) if is_refusal(&error) => Some(revision.pods().counts().total()),
        Err(_) => None,
    }
}

/// The replicas are read first, so that a pod that is told to stop in between counts twice rather than not at all.
pub async fn of_a_workload(writer: &Writer, id: &RevisionId) -> Result<PodSet> {
    let workload = writer.cache.objects().workloads.shared(id).cloned().context("it is gone")?;
    let api = Api::<DynamicObject>::namespaced_with(writer.client.clone(), &id.namespace, &workload.api);
    let scale = api.get_scale(&id.name).await?;
    let selector = workload.members.widen(&scale.status.and_then(|it| it.selector).unwrap_or_default());
    let pods = list_pods(writer, id, &selector).await?;
    let replicas = scale.spec.and_then(|it| it.replicas?.try_into().ok()).unwrap_or(0);
    Ok(PodSet { expected: Some(replicas), ..workload.members.count(&pods, id) })
}

/// Lists the pods that a label selector takes. A workload that gives no selector has none that we know of.
pub async fn list_pods(writer: &Writer, id: &RevisionId, selector: &str) -> Result<Store<Pod>> {
    let mut pods = Store::default();
    if !selector.is_empty() {
        let listed = writer.api::<Pod>(id).list(&ListParams::default().labels(selector)).await?;
        let slimmed =
            listed.into_iter().filter_map(|pod| Some((key(&pod)?, SelectablePod::project(pod)?.into())));
        pods.replace(None, slimmed.collect());
    }
    Ok(pods)
}
