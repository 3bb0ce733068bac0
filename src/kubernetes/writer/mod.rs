//! Everything that changes the cluster, for workloads and Knative's revisions that are ours to scale or route.
//!
//! A target plans its writes from the decision and the cache, a controller for each target sends them, and all
//! controllers share one queue.
//!
//! A write of an old leader can still arrive late. A late EndpointSlice stands until the new leader has written its
//! own.

mod controller;
mod deletion_cost;
pub mod events;
pub mod orphans;
pub mod queue;
pub mod recount;
pub mod replicas;
pub mod routing;
pub mod state;
pub mod target;
pub mod write;

use std::sync::Arc;

use kube::Api;
use kube::api::DynamicObject;
use metrics::{counter, describe_counter};
use tokio::sync::watch::Receiver;

use super::backoff::{self, describe, status_of};
use super::cache::Cache;
use super::fence::Fence;
use super::lease::Leadership;
use super::objects::{Backend, Kind};
use super::watch::resource;
use crate::revision::clock::Clock;
use crate::revision::ports::ActivatorPorts;
use crate::revision::{Revision, RevisionId, Source};
use crate::scrape;
use controller::Controller;
use queue::Queue;
use target::Target;

const WRITES: &str = "burstscale_kubernetes_writes_total";

pub struct Writer {
    pub client: kube::Client,
    pub leadership: Leadership,
    /// The fence of Knative's bucket Leases, where we stand in for its autoscaler.
    pub knative_fence: Option<Arc<Fence>>,
    pub queue: Queue,
    pub events: events::EventState,
    pub cache: Arc<Cache>,
    pub scrapes: Arc<scrape::Client>,
    pub clock: Clock,
    /// Our activators that are ready, sorted.
    pub activators: Receiver<Vec<Backend>>,
    pub activator_ports: Arc<ActivatorPorts>,
}

impl Writer {
    pub fn register_series() {
        describe_counter!(WRITES, "Changes to replicas, routing and Knative's objects, by result.");
        for result in ["ok", "error"] {
            counter!(WRITES, "result" => result).increment(0);
        }
    }

    /// Makes the target follow the revision's decisions, until the future is dropped.
    pub async fn control(self: Arc<Self>, revision: Arc<Revision>, target: impl Target) {
        Controller::new(&self, &revision, target).run().await;
    }

    /// The API of one kind in the revision's namespace.
    pub fn api<T: Kind>(&self, id: &RevisionId) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &id.namespace, &resource::<T>())
    }

    /// The fence of the Leases under which the revision is written.
    fn fence(&self, revision: &Revision) -> &Fence {
        self.fence_for(revision.spec().source == Source::Knative)
    }

    pub fn fence_for(&self, is_knatives: bool) -> &Fence {
        self.knative_fence.as_deref().filter(|_| is_knatives).unwrap_or(&self.leadership.fence)
    }
}

pub(super) fn count_write() {
    counter!(WRITES, "result" => "ok").increment(1);
}

fn count_failed_write() {
    counter!(WRITES, "result" => "error").increment(1);
}

/// Treats a 404 as success, for a request whose object may have gone meanwhile.
fn unless_gone<T>(result: anyhow::Result<T>) -> anyhow::Result<()> {
    match result {
        Err(error) if status_of(&error).is_none_or(|status| status.code != 404) => Err(error),
        _ => Ok(()),
    }
}
