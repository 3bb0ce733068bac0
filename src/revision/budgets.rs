//! The daemon's budgets, which the owners of their members claim from.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::occupancy::Occupancy;
use super::{Registry, Revision};
use crate::autoscaler::budget::{MemberId, Pool, Room};
use crate::autoscaler::scaling::{Activity, Claim};
use crate::autoscaler::settings::{Membership, Settings};
use crate::autoscaler::time::Second;

type SharedPool = Arc<Mutex<Pool<Occupancy>>>;

#[derive(Default)]
pub struct Budgets {
    /// Each budget has a lock of its own, so that a claim waits only for members of the same budget.
    pools: Mutex<BTreeMap<String, SharedPool>>,
    /// A revision that has been removed can have pods left, and a successor of the same name.
    next_id: AtomicU64,
}

pub struct Usage {
    pub name: String,
    pub size: u32,
    pub used: u64,
}

impl Budgets {
    /// A budget that is no longer declared stays while it has members, as a cluster's do under their last good
    /// settings.
    pub fn declare(&self, sizes: &BTreeMap<String, u32>) {
        let mut pools = self.pools.lock();
        let is_used = |pool: &SharedPool| Arc::strong_count(pool) > 1 || !pool.lock().is_empty();
        pools.retain(|name, pool| sizes.contains_key(name) || is_used(pool));
        for (name, &size) in sizes {
            pools.entry(name.clone()).or_insert_with(|| Arc::new(Pool::new(size).into())).lock().resize(size);
        }
    }

    fn pool(&self, name: &str) -> SharedPool {
        self.pools.lock().entry(name.to_owned()).or_insert_with(|| Arc::new(Pool::new(0).into())).clone()
    }

    /// How the budget that `settings` name stands for `revision`.
    pub fn room(&self, revision: &Revision, settings: &Settings) -> Option<Room> {
        let pool = self.pools.lock().get(&settings.budget.as_ref()?.name)?.clone();
        Some(pool.lock().room(|occupancy| occupancy.is_of(revision)))
    }

    /// Takes up the room of one pod that no revision counts, until the result is dropped. `None` for an unknown budget.
    pub fn reserve(&self, name: &str, per_pod: u32) -> Option<Arc<()>> {
        let (pool, pod) = (self.pools.lock().get(name)?.clone(), Arc::new(()));
        let membership = Membership { name: name.to_owned(), per_pod: per_pod.max(1), priority: i32::MIN };
        let (id, mut occupancy) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), Occupancy::of_reserved(&pod));
        let pods = occupancy.look()?;
        pool.lock().join(id, occupancy, &membership, pods);
        Some(pod)
    }

    pub fn usage(&self) -> Vec<Usage> {
        let of = |(name, pool): (String, SharedPool)| {
            let mut pool = pool.lock();
            pool.refresh(Occupancy::look);
            Usage { name, size: pool.size(), used: pool.used() }
        };
        let pools = self.pools.lock().clone();
        pools.into_iter().map(of).collect()
    }
}

/// One revision's dealings with whichever budget its settings name.
pub struct Claimant {
    budgets: Arc<Budgets>,
    registry: Weak<Registry>,
    revision: Arc<Revision>,
    id: MemberId,
    pool: Option<SharedPool>,
}

impl Claimant {
    /// The revision's pods count against its budget from here on.
    pub fn new(budgets: Arc<Budgets>, registry: Weak<Registry>, revision: &Arc<Revision>) -> Self {
        let id = budgets.next_id.fetch_add(1, Ordering::Relaxed);
        let mut new = Self { budgets, registry, revision: revision.clone(), id, pool: None };
        new.follow(&revision.spec().settings);
        new
    }

    fn with_pool<T>(&self, then: impl FnOnce(&mut Pool<Occupancy>) -> T) -> Option<T> {
        Some(then(&mut self.pool.as_ref()?.lock()))
    }

    pub fn follow(&mut self, settings: &Settings) {
        let pool = settings.budget.as_ref().map(|it| self.budgets.pool(&it.name));
        if self.pool.as_ref().map(Arc::as_ptr) != pool.as_ref().map(Arc::as_ptr) {
            self.with_pool(|pool| pool.retire(self.id, Occupancy::of_moved(&self.revision)));
        }
        self.pool = pool;
        if let Some(membership) = &settings.budget {
            let (occupancy, pods) = (Occupancy::of_member(&self.revision), self.revision.budgeted_pods());
            self.with_pool(|pool| pool.join(self.id, occupancy, membership, pods));
        }
    }

    /// Returns the grant. While members may be unknown, no pod is added and none is taken away.
    pub fn claim(&self, now: Second, claim: Claim, settings: &Settings) -> u32 {
        // The less active of the two stands.
        let claim = match (self.revision.pods().true_activity, claim.activity) {
            (None, _) | (_, Activity::Idle) => claim,
            (Some(activity), _) => Claim { activity, ..claim },
        };
        let are_all_known = self.registry.upgrade().is_some_and(|it| it.is_complete());
        let claim = |pool: &mut Pool<Occupancy>| {
            pool.follow_leadership(self.revision.leader_since());
            pool.claim(now, self.id, claim, settings, Occupancy::look)
        };
        let grant = are_all_known.then(|| self.with_pool(claim).flatten()).flatten();
        grant.unwrap_or_else(|| self.revision.pods().counts().asked_for)
    }
}

impl Drop for Claimant {
    fn drop(&mut self) {
        self.with_pool(|pool| pool.retire(self.id, Occupancy::of_removed(&self.revision)));
    }
}
