//! Deleting the slices that a workload leaves behind when its label goes.
//!
//! Beside a selector, such a slice would go on sending a part of the requests to ports that have closed. A Service
//! without a selector has no other endpoints, so its slice stays.

use std::sync::Arc;
use std::time::Duration;

use kube::api::DeleteParams;
use tracing::warn;

use super::queue::Priority;
use super::{Writer, count_failed_write, count_write, unless_gone};
use crate::kubernetes::backoff::{self, describe};
use crate::kubernetes::cache::Objects;
use crate::kubernetes::objects::EndpointSlice;
use crate::kubernetes::store::Key;
use crate::revision::RevisionId;

const INTERVAL: Duration = Duration::from_millis(500);

/// The slices of this install whose workload has gone, each by its name and with that workload.
fn orphans(objects: &Objects) -> Vec<(RevisionId, Arc<str>)> {
    let orphan = |(key, slice): (&Key, &EndpointSlice)| {
        let named = |name: &str| Key { namespace: key.namespace.clone(), name: name.into() };
        let id = named(&slice.workload);
        let is_gone = objects.deployments.get(&id).is_none()
            && objects.deployments.is_all_fresh()
            && objects.resources.iter().all(|it| it.objects.is_all_fresh() && it.objects.get(&id).is_none());
        let is_orphan = is_gone
            && objects.installs.is_ours(slice.lease.as_ref()?)
            && objects.services.get(&named(&slice.service))?.has_selector;
        is_orphan.then(|| (id, key.name.clone()))
    };
    let slices = objects.index.departed.iter().flat_map(|id| objects.endpoint_slices.indexed_under(id));
    slices.filter_map(orphan).collect()
}

/// Runs until it is dropped.
pub async fn sweep(writer: Arc<Writer>) {
    let (fence, mut backoff) = (&writer.leadership.fence, backoff::new());
    loop {
        tokio::time::sleep(INTERVAL).await;
        let found = orphans(&writer.cache.objects());
        for (id, name) in found.into_iter().filter(|(id, _)| fence.since(id).is_some()) {
            let (permit, slices) =
                (writer.queue.admit(Priority::Route).await, writer.api::<EndpointSlice>(&id));
            let deleted =
                unless_gone(fence.fenced(&id, slices.delete(&name, &DeleteParams::default())).await);
            drop(permit);
            let Err(error) = deleted else {
                count_write();
                continue;
            };
            count_failed_write();
            warn!(revision = %id, error = describe(&error), "cannot delete the EndpointSlice; trying again");
            backoff::wait_after(&error, &mut backoff).await;
            break;
        }
    }
}
