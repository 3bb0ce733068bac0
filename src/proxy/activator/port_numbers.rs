//! Which number an activator gives to a Service's port.
//!
//! Each activator chooses the numbers of its ports for Services, and a slice lists only what it has reported, so
//! daemons have nothing to agree on. After a restart, it first learns from a daemon which numbers are in slices at its
//! address.

use std::collections::HashMap;
use std::hash::Hasher;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::revision::RevisionId;
use crate::revision::ports::ReservedPort;

/// Above the ports of the common meshes, and below NodePorts and the kernel's ephemeral ports.
pub const RANGE: Range<u16> = 22_000..30_000;
/// How long a number that has been given up is kept from other revisions, since a slice or a node may still lead to it.
const QUARANTINE: Duration = Duration::from_secs(3600);

/// A revision, and the name of a port of its Service.
pub type PortKey = (RevisionId, String);

#[derive(Default)]
pub struct PortAllocator {
    /// The number that each port has, or last had.
    numbers: HashMap<PortKey, u16>,
    /// Every number that has had an owner, with when the owner gave it up.
    owners: HashMap<u16, (PortKey, Option<Instant>)>,
}

impl PortAllocator {
    pub fn new(reserved: Vec<ReservedPort>, now: Instant) -> Self {
        let mut allocator = Self::default();
        for ReservedPort { id, name, port } in reserved.into_iter().filter(|it| RANGE.contains(&it.port)) {
            allocator.take((id, name), port);
            allocator.release(port, now);
        }
        allocator
    }

    /// The numbers to try, the best first. They start from a hash, so that activators seldom differ.
    pub fn candidates<'a>(&'a self, key: &PortKey, now: Instant) -> impl Iterator<Item = u16> + use<'a> {
        let mut hasher = fnv::FnvHasher::with_key(key.0.stable_hash());
        hasher.write(key.1.as_bytes());
        let start = RANGE.start + (hasher.finish() % RANGE.len() as u64) as u16;
        let all = move || (start..RANGE.end).chain(RANGE.start..start);
        let unused = all().filter(|number| !self.owners.contains_key(number));
        let expired = all().filter(move |number| {
            self.owners
                .get(number)
                .and_then(|(_, released)| *released)
                .is_some_and(|at| now >= at + QUARANTINE)
        });
        self.numbers.get(key).copied().into_iter().chain(unused).chain(expired)
    }

    pub fn take(&mut self, key: PortKey, number: u16) {
        if let Some((former, _)) = self.owners.insert(number, (key.clone(), None))
            && self.numbers.get(&former) == Some(&number)
        {
            self.numbers.remove(&former);
        }
        self.numbers.insert(key, number);
    }

    pub fn release(&mut self, number: u16, now: Instant) {
        self.owners.entry(number).and_modify(|(_, released)| *released = Some(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(index: usize) -> PortKey {
        (format!("shop/web-{index}").parse().unwrap(), "http".to_owned())
    }

    #[test]
    fn a_number_in_a_slice_stays_with_its_revision_over_a_restart() {
        let now = Instant::now();
        let port = PortAllocator::default().candidates(&key(0), now).next().unwrap();
        let restarted = PortAllocator::new(vec![ReservedPort { id: key(1).0, name: key(1).1, port }], now);
        assert_eq!(restarted.candidates(&key(1), now).next(), Some(port));
        assert!(restarted.candidates(&key(0), now).all(|number| number != port));
    }

    #[test]
    fn a_number_goes_to_another_revision_only_when_all_are_used_and_its_quarantine_is_over() {
        let (mut allocator, now) = (PortAllocator::default(), Instant::now());
        for (index, number) in RANGE.enumerate() {
            allocator.take(key(index), number);
        }
        let late = key(RANGE.len());
        allocator.release(RANGE.start, now);
        assert_eq!(allocator.candidates(&late, now + QUARANTINE / 2).next(), None);
        assert_eq!(Vec::from_iter(allocator.candidates(&late, now + QUARANTINE)), [RANGE.start]);
        allocator.take(late, RANGE.start);
        assert_eq!(allocator.candidates(&key(0), now + QUARANTINE).next(), None);
    }
}
