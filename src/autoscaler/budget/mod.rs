//! A budget that revisions share, such as a pool of GPUs.
//!
//! A member's share is what it is due. Its grant is what it may have now: no more than its share, and no more than
//! the others' pods leave room for. So a pod that is given up must have ended before its room is granted again.

mod ledger;
mod member;
mod shares;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::BTreeMap;

pub use ledger::{Ledger, MAX_WRITE_DELAY, Reservation, Tenure};
pub use member::Pods;

use super::scaling::Claim;
use super::settings::{Membership, Settings};
use super::time::Second;
use member::Member;
use shares::SharesCache;

/// After a new size, members have this long to take on the new terms that may go with it.
const SETTLING_SECONDS: i64 = 4;

/// After a start, members have this long to hear of their load and to claim, before a lower priority gets a pod.
const FIRST_CLAIMS_SECONDS: i64 = 4;

/// After a change of leader, no pod is added for this long, so that every member's [`Ledger`] has heard of it.
const NEW_LEADER_SECONDS: i64 = 5;

/// A division looks at every member, so with one for each claim the cost would grow with the square of their number.
/// The first claim of a second brings one about, and so do the next few that change something. Any others go by the
/// shares as they stand.
const MAX_DIVISIONS_PER_SECOND: u32 = 8;

/// Members are served in this order where nothing else tells them apart.
pub type MemberId = u64;

/// A budget as one of its members finds it, in the budget's units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub size: u32,
    /// What the other members hold, or are sure to get.
    pub others_take: u64,
    /// What they would take if there were room.
    pub others_want: u64,
}

/// `S` is where a member's pods are looked up. Methods that take `look` give it that, and drop a member for which it
/// has no answer.
pub struct Pool<S> {
    size: u32,
    is_resized: bool,
    settles_at: Second,
    first_claim_at: Option<Second>,
    leader_since: Option<Second>,
    members: BTreeMap<MemberId, (Member, S)>,
    /// The sum of what the members hold.
    used: u128,
    division: Division,
}

/// The latest division, and what it found out about all members.
#[derive(Default)]
struct Division {
    latest: SharesCache,
    at: Option<Second>,
    /// How many divisions were made in that second.
    count: u32,
    is_outdated: bool,
    top_priority: i32,
    has_uncounted: bool,
}

impl<S> Pool<S> {
    pub fn new(size: u32) -> Self {
        let (is_resized, settles_at, first_claim_at, leader_since, members, used, division) =
            Default::default();
        Self { size, is_resized, settles_at, first_claim_at, leader_since, members, used, division }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn used(&self) -> u64 {
        self.used.try_into().unwrap_or(u64::MAX)
    }

    pub fn room(&self, is_asking: impl Fn(&S) -> bool) -> Room {
        let mut room = Room { size: self.size, others_take: 0, others_want: 0 };
        for (member, _) in self.members.values().filter(|(_, source)| !is_asking(source)) {
            let [takes, wants] = member.takes_and_wants();
            room.others_take = room.others_take.saturating_add(takes);
            room.others_want = room.others_want.saturating_add(wants);
        }
        room
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn resize(&mut self, size: u32) {
        self.is_resized |= std::mem::replace(&mut self.size, size) != size;
    }

    /// Since when we have set a member's replicas, if we do.
    pub fn follow_leadership(&mut self, since: Option<Second>) {
        self.leader_since = self.leader_since.max(since);
    }

    /// Adds a member, or changes the terms of an existing one.
    pub fn join(&mut self, id: MemberId, source: S, membership: &Membership, pods: Pods) {
        let member = self.members.remove(&id).map(|(member, _)| member).unwrap_or_default();
        self.members.insert(id, (member, source));
        self.change(id, |member, _| {
            member.pods = pods;
            member.set_terms(membership);
        });
        self.division.is_outdated = true;
    }

    /// The member will claim no more, but keeps the room of its pods for as long as `look` finds any.
    pub fn retire(&mut self, id: MemberId, source: S) {
        self.change(id, |member, old| {
            *old = source;
            member.retire();
        });
        self.division.is_outdated = true;
    }

    /// Keeps `used` in step.
    fn change<T>(&mut self, id: MemberId, change: impl FnOnce(&mut Member, &mut S) -> T) -> Option<T> {
        let (member, source) = self.members.get_mut(&id)?;
        self.used -= member.held();
        let result = change(member, source);
        self.used += member.held();
        Some(result)
    }

    /// Looks at every member's pods.
    pub fn refresh(&mut self, mut look: impl FnMut(&mut S) -> Option<Pods>) {
        self.members.retain(|_, (member, source)| look(source).map(|pods| member.pods = pods).is_some());
        self.add_up();
    }

    fn add_up(&mut self) {
        self.used = self.members.values().map(|(member, _)| member.held()).sum();
    }

    /// Returns the grant, in pods.
    pub fn claim(
        &mut self,
        now: Second,
        id: MemberId,
        claim: Claim,
        settings: &Settings,
        mut look: impl FnMut(&mut S) -> Option<Pods>,
    ) -> Option<u32> {
        let first_claim_at = *self.first_claim_at.get_or_insert(now);
        if std::mem::take(&mut self.is_resized) {
            self.settles_at = now + SETTLING_SECONDS;
        }
        let is_settling = now < self.settles_at;
        self.division.is_outdated |= self.change(id, |member, source| {
            let before = (member.bid(), member.pods.total());
            member.pods = look(source).unwrap_or(member.pods);
            member.set_claim(now, claim, settings);
            before != (member.bid(), member.pods.total())
        })?;
        if is_settling {
            return self.change(id, |member, _| {
                // A `per-pod` that comes with a new size is a change of unit, and no pod gets smaller.
                member.former_per_pod = None;
                member.grant = member.grant.max(member.pods.asked_for).min(claim.wanted);
                member.grant
            });
        }
        self.divide_if_due(now, look);

        let (member, _) = self.members.get(&id)?;
        let must_wait = (self.division.top_priority > member.priority
            && now < first_claim_at + FIRST_CLAIMS_SECONDS)
            || self.leader_since.is_some_and(|since| now < since + NEW_LEADER_SECONDS)
            || self.division.has_uncounted;
        let others = self.used - member.held();
        let room = (u128::from(self.size).saturating_sub(others) / u128::from(member.units_per_pod())) as u32;
        let room = if must_wait { 0 } else { room.saturating_sub(member.pods.leaving()) };
        let share = member.share.unwrap_or(member.pods.asked_for);
        let grant = share.min(claim.wanted).min(room.max(member.pods.asked_for));
        self.change(id, |member, _| member.take_grant(now, grant));
        Some(grant)
    }

    fn divide_if_due(&mut self, now: Second, look: impl FnMut(&mut S) -> Option<Pods>) {
        let division = &mut self.division;
        if division.at < Some(now) {
            (division.at, division.count) = (Some(now), 0);
        } else if !division.is_outdated || division.count == MAX_DIVISIONS_PER_SECOND {
            return;
        }
        (division.count, division.is_outdated) = (division.count + 1, false);
        self.refresh(look);

        let members = || self.members.values().map(|(member, _)| member);
        self.division.top_priority = members().map(|it| it.priority).max().unwrap_or(0);
        self.division.has_uncounted = members().any(|it| it.pods.reserved.is_uncounted);
        let mut bids = Vec::from_iter(members().map(Member::bid));
        let turns = Vec::from_iter(members().map(|it| (it.turn, it.progress_deadline)));
        turns::hand_over(now, self.size, &mut bids, &turns);
        let shares = self.division.latest.shares(self.size, bids);
        self.members.values_mut().zip(shares).for_each(|((member, _), &share)| member.take_share(now, share));
        self.add_up();
    }
}
