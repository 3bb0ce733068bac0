//! Where revisions ask for their pods' CPU and memory, and a cluster's reader leaves them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::latest::Latest;
use crate::autoscaler::sample::Failure;
use crate::autoscaler::signal::Usage;
use crate::revision::RevisionId;

/// A revision is asked for while it keeps its slot.
pub(super) type Slot = Mutex<Latest<Arc<Usage>>>;

#[derive(Default)]
pub struct UsageBoard(Mutex<BTreeMap<RevisionId, Weak<Slot>>>);

impl UsageBoard {
    /// The longest wait between two readings. At the HPA's own 15 s, we would see a rise no sooner than it does.
    pub const MAX_INTERVAL: Duration = Duration::from_secs(5);
    /// The longest that a reading may take.
    pub const TIMEOUT: Duration = Duration::from_secs(15);

    pub(super) fn ask(&self, id: &RevisionId) -> Arc<Slot> {
        let slot = Arc::new(Mutex::new(Latest::new(Self::MAX_INTERVAL + Self::TIMEOUT)));
        self.0.lock().insert(id.clone(), Arc::downgrade(&slot));
        slot
    }

    /// The revisions that ask, by namespace.
    pub fn asking(&self) -> BTreeMap<Arc<str>, Vec<RevisionId>> {
        let (mut slots, mut asking) = (self.0.lock(), BTreeMap::<_, Vec<_>>::new());
        slots.retain(|_, slot| slot.strong_count() > 0);
        slots.keys().for_each(|id| asking.entry(id.namespace.clone()).or_default().push(id.clone()));
        asking
    }

    pub fn put(&self, id: &RevisionId, usage: Result<Usage, Failure>) {
        if let Some(slot) = self.0.lock().get(id).and_then(Weak::upgrade) {
            slot.lock().put(usage.map(|usage| Some(Arc::new(usage))));
        }
    }
}
