//! The set of revisions, which owns the task of each.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::ports::ActivatorPorts;
use super::{DiscoveryHealth, PodSet, Refusal, Revision, RevisionId, Spec};

type Spawn = dyn Fn(Arc<Revision>) -> AbortOnDropHandle<()> + Send + Sync;

struct Entry {
    revision: Arc<Revision>,
    /// Ends, and closes its connections, when the revision is removed.
    _task: AbortOnDropHandle<()>,
}

/// Hands out `Arc`s and never a guard, so no shard's lock can be held across an `.await`.
pub struct Registry {
    entries: DashMap<RevisionId, Entry>,
    /// The entries in order of name, until one comes or goes.
    sorted: Mutex<Option<Vec<Arc<Revision>>>>,
    /// The specs that were new last. In a fleet the next spec is often equal to one, and is then shared.
    recent_specs: Mutex<[Weak<Spec>; 8]>,
    spawn: Box<Spawn>,
    changes: watch::Sender<()>,
    /// Kept apart from the entries, since an object whose settings were never valid is no revision.
    refusals: DashMap<RevisionId, Refusal>,
    health: ArcSwap<DiscoveryHealth>,
    pub activator_ports: Arc<ActivatorPorts>,
}

impl Registry {
    /// `spawn` starts the task that scrapes and decides for a new revision.
    pub fn new(spawn: impl Fn(Arc<Revision>) -> AbortOnDropHandle<()> + Send + Sync + 'static) -> Self {
        Self {
            entries: DashMap::new(),
            sorted: Mutex::default(),
            recent_specs: Mutex::default(),
            spawn: Box::new(spawn),
            changes: watch::Sender::default(),
            refusals: DashMap::new(),
            health: ArcSwap::default(),
            activator_ports: Arc::default(),
        }
    }

    /// Adds the revision with `first_pods`, or gives the one that is there its new spec.
    pub fn upsert(&self, id: &RevisionId, spec: Spec, first_pods: impl FnOnce() -> PodSet) -> Arc<Revision> {
        match self.entries.entry(id.clone()) {
            dashmap::Entry::Occupied(entry) => {
                if entry.get().revision.set_spec(spec) {
                    self.changes.send_replace(());
                }
                entry.get().revision.clone()
            }
            dashmap::Entry::Vacant(entry) => {
                let revision = Arc::new(Revision::new(id.clone(), self.share(spec), first_pods()));
                entry.insert(Entry { _task: (self.spawn)(revision.clone()), revision: revision.clone() });
                self.note_new_members();
                revision
            }
        }
    }

    fn share(&self, spec: Spec) -> Arc<Spec> {
        let mut recent = self.recent_specs.lock();
        recent.iter().filter_map(Weak::upgrade).find(|known| **known == spec).unwrap_or_else(|| {
            let spec = Arc::new(spec);
            recent.rotate_right(1);
            recent[0] = Arc::downgrade(&spec);
            spec
        })
    }

    pub fn remove(&self, id: &RevisionId) {
        self.entries.remove(id);
        self.note_new_members();
    }

    fn note_new_members(&self) {
        *self.sorted.lock() = None;
        self.changes.send_replace(());
    }

    /// Changes when a revision has come or gone, or has another spec.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn get(&self, id: &RevisionId) -> Option<Arc<Revision>> {
        self.entries.get(id).map(|entry| entry.revision.clone())
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<Revision>> {
        let sort = || {
            let mut all: Vec<_> = self.entries.iter().map(|entry| entry.revision.clone()).collect();
            all.sort_unstable_by(|a, b| a.id.cmp(&b.id));
            all
        };
        self.sorted.lock().get_or_insert_with(sort).clone()
    }

    pub fn set_refusal(&self, id: &RevisionId, refusal: Option<Refusal>) {
        match refusal {
            Some(refusal) => drop(self.refusals.insert(id.clone(), refusal)),
            None => drop(self.refusals.remove(id)),
        }
    }

    pub fn refusal(&self, id: &RevisionId) -> Option<Refusal> {
        self.refusals.get(id).map(|refusal| refusal.clone())
    }

    /// In order of name.
    pub fn refusals(&self) -> BTreeMap<RevisionId, Refusal> {
        self.refusals.iter().map(|entry| (entry.key().clone(), entry.value().clone())).collect()
    }

    pub fn set_health(&self, health: DiscoveryHealth) {
        if **self.health.load() != health {
            self.health.store(Arc::new(health));
            // Routes and plans go by discovery's health, and are looked at again with each decision.
            self.entries.iter().for_each(|entry| entry.revision.notify_changed());
        }
    }

    /// Whether every revision that was there at the start is here with its pods. Always so without a cluster.
    pub fn is_complete(&self) -> bool {
        !self.health.load().incomplete
    }

    pub fn health(&self) -> Arc<DiscoveryHealth> {
        self.health.load_full()
    }
}
