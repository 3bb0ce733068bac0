//! The store for what revisions have learned: a Lease for each, beside the daemon's own, which nobody holds.
//!
//! The daemon may write Leases there already. The right to write ConfigMaps would let it rewrite its own config, and
//! whatever else is in its namespace.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};

use super::queue::Priority;
use super::{Writer, count_failed_write, count_write, describe, unless_gone};
use crate::autoscaler::time::Second;
use crate::kubernetes::fence::Fence;
use crate::kubernetes::lease::STATE_OF;
use crate::revision::state::{Store, StoredState};
use crate::revision::{Action, Revision, RevisionId};

const ANNOTATION: &str = "burstscale/state";
/// How many Leases a sweep has in memory at once.
const PAGE_SIZE: u32 = 100;

pub struct StateLeases {
    writer: Arc<Writer>,
    api: Api<Lease>,
    /// The value of `kubernetes.lease-name`, which all shards of an install share.
    install: String,
}

impl StateLeases {
    pub fn new(writer: Arc<Writer>, install: String) -> Self {
        let api = Api::namespaced(writer.client.clone(), &writer.leadership.lease.namespace);
        Self { writer, api, install }
    }

    fn name_of(&self, id: &RevisionId) -> String {
        format!("{}-state-{:016x}", self.install, id.stable_hash())
    }

    fn fences(&self) -> [&Fence; 2] {
        [false, true].map(|is_knatives| self.writer.fence_for(is_knatives))
    }

    async fn delete(&self, lease: &Lease) -> Result<()> {
        // It stays if it has been written since it was listed.
        let unchanged = Preconditions { resource_version: lease.resource_version(), uid: None };
        let _permit = self.writer.queue.admit(Priority::Housekeeping).await;
        let deleted =
            self.api.delete(&lease.name_any(), &DeleteParams::default().preconditions(unchanged)).await;
        counted(unless_gone(deleted.map_err(Into::into)))
    }
}

impl Store for StateLeases {
    type Version = Option<Lease>;

    fn is_for(&self, revision: &Revision) -> bool {
        let spec = revision.spec();
        spec.source.is_a_cluster() && spec.action == Action::Scale
    }

    fn writable_since(&self, revision: &Revision) -> Option<Second> {
        self.writer.fence(revision).since(&revision.id)
    }

    fn may_delete(&self, id: &RevisionId) -> bool {
        self.fences().iter().any(|fence| fence.since(id).is_some())
    }

    async fn read(&self, id: &RevisionId) -> Result<(Option<Vec<u8>>, Option<Lease>)> {
        let mut lease = self.api.get_opt(&self.name_of(id)).await.map_err(|error| in_words(&error.into()))?;
        let document = lease.as_mut().and_then(|lease| lease.annotations_mut().remove(ANNOTATION));
        Ok((document.map(String::into_bytes), lease))
    }

    /// The update carries the version that was read, so a former leader's last save is never written over unread.
    async fn write(&self, revision: &Revision, read: Option<Lease>, document: String) -> Result<()> {
        let (exists, mut lease) = (read.is_some(), read.unwrap_or_default());
        let (name, params) = (self.name_of(&revision.id), PostParams::default());
        lease.metadata.name = Some(name.clone());
        lease.labels_mut().insert(STATE_OF.to_owned(), self.install.clone());
        lease.annotations_mut().insert(ANNOTATION.to_owned(), document);
        lease.spec =
            Some(LeaseSpec { renew_time: Some(MicroTime(Timestamp::now())), ..LeaseSpec::default() });
        let request = async {
            if exists {
                self.api.replace(&name, &params, &lease).await
            } else {
                self.api.create(&params, &lease).await
            }
        };
        let _permit = self.writer.queue.admit(Priority::Housekeeping).await;
        counted(self.writer.fence(revision).fenced(&revision.id, request).await.map(drop))
    }

    async fn sweep(&self, is_abandoned: &(dyn Fn(Option<&RevisionId>, i64) -> bool + Sync)) -> Result<bool> {
        if self.fences().iter().all(|fence| fence.term().is_none()) {
            return Ok(false);
        }
        let mut params =
            ListParams::default().labels(&format!("{STATE_OF}={}", self.install)).limit(PAGE_SIZE);
        loop {
            let page = self.api.list(&params).await.map_err(|error| in_words(&error.into()))?;
            for lease in &page.items {
                let stored =
                    lease.annotations().get(ANNOTATION).and_then(|it| StoredState::parse(it.as_bytes()).ok());
                let written = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
                if is_abandoned(stored.as_ref().map(|it| &it.id), written.map_or(0, |at| at.0.as_second())) {
                    self.delete(lease).await?;
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(true);
            }
        }
    }
}

fn in_words(error: &anyhow::Error) -> anyhow::Error {
    anyhow!(describe(error))
}

fn counted(result: Result<()>) -> Result<()> {
    if result.is_ok() {
        count_write()
    } else {
        count_failed_write()
    }
    result.map_err(|error| in_words(&error))
}
