//! Keeping what revisions have learned, so that it outlasts the process.
//!
//! There is one operation, the sync: read what is stored, offer it to the revision's owner, and write back the
//! owner's memory unless the stored one has seen more. So a start, a new leader, a move between shards and a late
//! answer need no rule of their own, and nothing is written over state that has not been read.

mod directory;
mod format;
mod keeper;
#[cfg(test)]
mod tests;

use anyhow::Result;
use tokio::sync::oneshot;

pub use directory::Directory;
pub use format::StoredState;
pub use keeper::Keeper;

use super::{Revision, RevisionId};
use crate::autoscaler::memory::Memory;
use crate::autoscaler::time::Second;

/// Left for a revision's owner. The fields are large, and few revisions have one at any moment.
pub struct Offer {
    /// What is stored, if it can be used, and the same unpacked.
    pub stored: Option<(StoredState, Memory)>,
    pub answer: oneshot::Sender<Answer>,
}

pub enum Answer {
    Restored,
    /// The owner goes on with its own memory, if it has learned anything.
    Kept(Option<Box<Memory>>),
}

/// A place that holds one document for each revision.
pub trait Store: Send + Sync + 'static {
    /// What a write needs to know of the read before it.
    type Version: Send;

    /// Whether this store is for the revision, on a standby too.
    fn is_for(&self, revision: &Revision) -> bool;

    /// Since when this process may write the revision's document, if it may.
    fn writable_since(&self, revision: &Revision) -> Option<Second>;

    /// Whether this process would have the revision if it existed, and may delete its document.
    fn may_delete(&self, id: &RevisionId) -> bool;

    /// The document, if there is one.
    fn read(&self, id: &RevisionId) -> impl Future<Output = Result<(Option<Vec<u8>>, Self::Version)>> + Send;

    /// Replaces the document whole, or not at all.
    fn write(
        &self,
        revision: &Revision,
        read: Self::Version,
        document: String,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Deletes each document for which `is_abandoned` holds. That is given the document's revision, if it names one,
    /// and the Unix time of its last write. Returns `false` if this process may not delete anything yet.
    fn sweep(
        &self,
        is_abandoned: &(dyn Fn(Option<&RevisionId>, i64) -> bool + Sync),
    ) -> impl Future<Output = Result<bool>> + Send;
}
