//! Which revisions each Lease's holder is due. All work it out from the same Leases, and so come to the same answer.
//!
//! This only decides that every revision gets a writer. That none gets two follows from the claims alone.
//!
//! The shards agree on their count through the annotation `burstscale/shards` on their Leases:
//!
//! | while | then |
//! |---|---|
//! | a shard of the new count has never run | the old count stays in force |
//! | both counts have all their shards | the one that all its shards want is in force, or else the larger |
//! | a shard has been shut down for a third of `lease-duration` | the count with the fewest absent is in force, and the others divide the absent shards' revisions |
//! | a shard has crashed | the same during a resize. Otherwise nobody stands in, since its load may have caused the crash |

use std::cmp::Reverse;

use super::record::{Index, ShardClaim};
use crate::revision::Shard;

/// A Lease that exists and is not retired.
#[derive(Clone, Copy, Debug)]
pub struct Peer<'a> {
    pub index: Index,
    pub claim: &'a ShardClaim,
    /// The holder's term may be running.
    pub is_held: bool,
    /// The Lease is held, or a successor may be about to take it.
    pub is_present: bool,
    pub is_given_up: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub count: u32,
    pub due: Vec<Shard>,
    /// What others may be writing.
    pub taken: Vec<Shard>,
    /// The Leases differ on the count, or a shard has been shut down. Then the others stand in for any that is absent.
    pub is_resizing: bool,
    /// A Lease that is of no more use, and that this holder is to retire.
    pub obsolete: Option<Index>,
}

/// The layout for the daemon with the config `own`. `peers` are in order of index, and have its Lease as if it held
/// that.
pub fn layout(own: Shard, peers: &[Peer]) -> Layout {
    let others = || peers.iter().filter(|it| it.index != own.index());
    let taken = others().filter(|it| it.is_held).flat_map(|it| &it.claim.writes).copied().collect();
    let count = choose(peers).unwrap_or(own.count());
    let absent = Vec::from_iter(members(count, peers).filter(|(_, it)| !it.is_present));
    // A shard that has crashed is not stood in for: if its load did that, it would do the same to the others.
    let is_resizing =
        peers.iter().any(|it| it.claim.wants != count) || absent.iter().any(|(_, it)| it.is_given_up);
    let mut due = Vec::from_iter(share(own.index(), count));
    if is_resizing {
        let present = Vec::from_iter(peers.iter().filter(|it| it.is_present).map(|it| it.index));
        let rank = present.iter().position(|&it| it == own.index()).unwrap_or(0);
        due.extend(absent.iter().filter_map(|(share, _)| share.part(rank as u32, present.len() as u32)));
    }
    let is_whole = absent.is_empty() && members(count, peers).count() == count as usize;
    let obsolete = others()
        .find(|peer| !peer.is_present && share(peer.index, count).is_none())
        .filter(|_| is_whole && due.first() == Shard::new(0, count).as_ref())
        .map(|it| it.index);
    Layout { count, due, taken, is_resizing, obsolete }
}

/// Chooses among the shard counts that the Leases name, and that have all their Leases: the one with the fewest shards
/// absent, then one that all its shards want, then the largest.
fn choose(peers: &[Peer]) -> Option<u32> {
    let mut counts = Vec::from_iter(peers.iter().flat_map(|it| [it.claim.wants, it.claim.count]));
    counts.sort_unstable();
    counts.dedup();
    counts.retain(|&count| count > 0 && members(count, peers).count() == count as usize);
    counts.into_iter().max_by_key(|&count| {
        let absent = members(count, peers).filter(|(_, it)| !it.is_present).count();
        let is_agreed = members(count, peers).all(|(_, it)| it.claim.wants == count);
        (Reverse(absent), is_agreed, count)
    })
}

/// The shard of the Lease with this index, or `None` if `count` shards have no such Lease.
fn share(index: Index, count: u32) -> Option<Shard> {
    Shard::new(index.unwrap_or(0), count).filter(|it| it.index() == index)
}

fn members<'a>(count: u32, peers: &'a [Peer]) -> impl Iterator<Item = (Shard, &'a Peer<'a>)> {
    peers.iter().filter_map(move |it| Some((share(it.index, count)?, it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each Lease as `INDEX:WANTS:COUNT`, with `-` for no index. A `!` before it has run out, and a `~` was given up.
    /// Gives what each that is held may write.
    fn shares(leases: &str) -> String {
        let parsed = Vec::from_iter(leases.split(' ').map(|text| {
            let numbers =
                Vec::from_iter(text.trim_start_matches(['!', '~']).split(':').map(|it| it.parse().ok()));
            let claim =
                ShardClaim { wants: numbers[1].unwrap(), count: numbers[2].unwrap(), writes: Vec::new() };
            (text, numbers[0], claim)
        }));
        let peers = Vec::from_iter(parsed.iter().map(|(text, index, claim)| Peer {
            index: *index,
            claim,
            is_held: !text.starts_with(['!', '~']),
            is_present: !text.starts_with(['!', '~']),
            is_given_up: text.starts_with('~'),
        }));
        let spell = |shard: &Shard| format!("{}/{}", shard.index().unwrap_or(0), shard.count());
        let of = |peer: &Peer| {
            let it = layout(Shard::new(peer.index.unwrap_or(0), peer.claim.wants)?, &peers);
            Some(Vec::from_iter(it.due.iter().map(spell)).join("+"))
        };
        Vec::from_iter(peers.iter().filter(|it| it.is_held).filter_map(of)).join(",")
    }

    #[test]
    fn a_count_comes_into_force_once_all_its_shards_are_there() {
        assert_eq!(shares("0:3:2 1:2:2"), "0/2,1/2");
        assert_eq!(shares("0:3:2 1:3:2"), "0/2,1/2");
        assert_eq!(shares("0:2:2 1:2:2 2:3:3"), "0/2,1/2,");
        assert_eq!(shares("0:3:2 1:2:2 2:3:2"), "0/3,1/3,2/3");
        assert_eq!(shares("0:2:3 1:2:3 2:3:3"), "0/2,1/2,");
        assert_eq!(shares("0:2:3 1:3:3 ~2:3:3"), "0/2,1/2");
    }

    #[test]
    fn a_shard_that_is_shut_down_is_stood_in_for_and_one_that_crashed_or_never_ran_is_not() {
        assert_eq!(shares("0:3:3 1:3:3 ~2:3:3"), "0/3+2/6,1/3+5/6");
        assert_eq!(shares("~-:1:1 1:2:2"), "0/1");
        assert_eq!(shares("0:3:3 1:3:3 !2:3:3"), "0/3,1/3");
        assert_eq!(shares("0:10:10"), "0/10");
        assert_eq!(shares("0:20:10"), "0/20");
    }
}
