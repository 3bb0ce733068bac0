//! The daemon's budgets, which the owners of their members claim from.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{PodSet, Registry, Revision};
use crate::budget::{Pods, Pool};
use crate::scaling::Claim;
use crate::settings::Settings;
use crate::time::Second;

/// A revision that has been removed can have pods left, and a successor of the same name.
struct Key {
    revision: Weak<Revision>,
    is_removed: bool,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.revision.ptr_eq(&other.revision)
    }
}

type SharedPool = Arc<Mutex<Pool<Key>>>;

/// Each has a lock of its own, so that a claim waits only for members of the same budget.
#[derive(Default)]
pub struct Budgets(Mutex<BTreeMap<String, SharedPool>>);

pub struct Usage {
    pub name: String,
    pub size: u32,
    pub used: u64,
}

impl Budgets {
    /// One that is no longer declared stays while it has members, as a cluster's do under their last good settings.
    pub fn declare(&self, sizes: &BTreeMap<String, u32>) {
        let mut pools = self.0.lock();
        let is_used = |pool: &SharedPool| Arc::strong_count(pool) > 1 || !pool.lock().members.is_empty();
        pools.retain(|name, pool| sizes.contains_key(name) || is_used(pool));
        for (name, &size) in sizes {
            pools.entry(name.clone()).or_insert_with(|| Arc::new(Pool::new(size).into())).lock().resize(size);
        }
    }

    fn pool(&self, name: &str) -> SharedPool {
        self.0.lock().entry(name.to_owned()).or_insert_with(|| Arc::new(Pool::new(0).into())).clone()
    }

    pub fn usage(&self) -> Vec<Usage> {
        let of = |(name, pool): (String, SharedPool)| {
            let mut pool = pool.lock();
            refresh(&mut pool);
            Usage { name, size: pool.size(), used: pool.used() }
        };
        let pools = self.0.lock().clone();
        pools.into_iter().map(of).collect()
    }
}

fn asked_for(pods: &PodSet) -> u32 {
    pods.expected.unwrap_or(pods.pods.len() as u32)
}

fn refresh(pool: &mut Pool<Key>) {
    pool.members.retain_mut(|member| {
        let Some(pods) = member.key.revision.upgrade().map(|it| it.pods()) else { return false };
        let asked_for = if member.key.is_removed { 0 } else { asked_for(&pods) };
        member.pods = Pods {
            asked_for,
            ready: pods.pods.len() as u32,
            existing: pods.existing,
            draining: pods.draining,
        };
        !member.key.is_removed || pods.existing > 0
    });
}

/// One revision's dealings with whichever budget its settings name.
pub struct Claimant {
    budgets: Arc<Budgets>,
    registry: Weak<Registry>,
    revision: Weak<Revision>,
    pool: Option<SharedPool>,
}

impl Claimant {
    /// Its pods count from here on.
    pub fn new(budgets: Arc<Budgets>, registry: Weak<Registry>, revision: &Arc<Revision>) -> Self {
        let mut new = Self { budgets, registry, revision: Arc::downgrade(revision), pool: None };
        new.follow(&revision.spec().settings);
        new
    }

    fn key(&self) -> Key {
        Key { revision: self.revision.clone(), is_removed: false }
    }

    fn with_pool<T>(&self, then: impl FnOnce(&mut Pool<Key>) -> T) -> Option<T> {
        Some(then(&mut self.pool.as_ref()?.lock()))
    }

    pub fn follow(&mut self, settings: &Settings) {
        let pool = settings.budget.as_ref().map(|it| self.budgets.pool(&it.name));
        if self.pool.as_ref().map(Arc::as_ptr) != pool.as_ref().map(Arc::as_ptr) {
            self.with_pool(|pool| pool.members.retain(|it| it.key != self.key()));
        }
        self.pool = pool;
        if let Some(membership) = &settings.budget {
            self.with_pool(|pool| pool.join(self.key(), membership));
        }
    }

    /// Gives the grant. While members may be unknown, no pod is added and none is taken away.
    pub fn claim(&self, now: Second, claim: Claim, settings: &Settings) -> u32 {
        let are_all_known = self.registry.upgrade().is_some_and(|it| it.is_complete());
        let claim = |pool: &mut Pool<Key>| {
            refresh(pool);
            pool.follow_leadership(self.revision.upgrade().and_then(|it| it.leader_since()));
            pool.claim(now, &self.key(), claim, settings)
        };
        let grant = are_all_known.then(|| self.with_pool(claim).flatten()).flatten();
        grant.unwrap_or_else(|| self.revision.upgrade().map_or(0, |it| asked_for(&it.pods())))
    }
}

impl Drop for Claimant {
    fn drop(&mut self) {
        self.with_pool(|pool| {
            for member in pool.members.iter_mut().filter(|it| it.key == self.key()) {
                member.key.is_removed = true;
                member.retire();
            }
        });
    }
}
