//! A budget that revisions share, such as a pool of GPUs.
//!
//! A member's share is what it is due. Its grant is what it may have now: no more than its share, and no more than
//! the others' pods leave room for. So a pod that is given up must have ended before its room is granted again.

mod shares;
#[cfg(test)]
mod tests;
mod turns;

use std::time::Duration;

use crate::scaling::{Activity, Claim, Delay};
use crate::settings::{Membership, Settings};
use crate::time::Second;
use shares::{Bid, Latest};
use turns::Turn;

/// For this long a grant may still be on its way to becoming pods, although it has been taken back.
const LONGEST_WRITE: Duration = Duration::from_secs(30);

/// After a new size, members have this long to take on the new terms that may go with it.
const SETTLING: i64 = 4;

/// After a start, members have this long to hear of their load and to claim, before a lower priority gets a pod.
const FIRST_CLAIMS: i64 = 4;

/// After a change of leader, no pod is added for this long, so that the old one's last writes are seen first.
const LAST_WRITES: i64 = 5;

/// What is seen of a member's pods.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pods {
    pub asked_for: u32,
    pub ready: u32,
    /// In any state, until they have ended.
    pub existing: u32,
    /// Those among `existing` that have been told to stop.
    pub draining: u32,
}

impl Pods {
    /// With those that are no longer asked for, although nobody has told them yet.
    fn leaving(self) -> u32 {
        self.draining.max(self.existing.saturating_sub(self.asked_for))
    }
}

pub struct Member<K> {
    pub key: K,
    pub pods: Pods,
    per_pod: u32,
    priority: i32,
    /// Until it has made one, it keeps what it has.
    claim: Option<Claim>,
    peak: Delay,
    share: Option<u32>,
    turn: Turn,
    progress_deadline: Duration,
    grant: u32,
    /// The highest grant that has not been seen as pods asked for, and when it was last made.
    unconfirmed: Option<(u32, Second)>,
}

impl<K> Member<K> {
    fn take_share(&mut self, now: Second, share: u32) {
        let is_waiting = self.bid().first_pod_if(Activity::Busy) > 0;
        self.turn = self.turn.next(now, share > 0, self.pods.ready > 0, is_waiting);
        self.share = Some(share);
        self.unconfirmed
            .take_if(|&mut (pods, at)| self.pods.asked_for >= pods || now.since(at) > LONGEST_WRITE);
    }

    /// The units that it has, or has been promised.
    fn held(&self) -> u64 {
        let promised = self.grant.max(self.unconfirmed.map_or(0, |(pods, _)| pods));
        let staying = self.pods.asked_for.max(promised);
        (u64::from(staying) + u64::from(self.pods.leaving())).saturating_mul(self.per_pod.into())
    }

    fn bid(&self) -> Bid {
        let present = self.pods.asked_for;
        let claim = self.claim.unwrap_or(Claim { minimum: present, wanted: present, ..Claim::default() });
        Bid {
            claim,
            per_pod: self.per_pod,
            priority: self.priority,
            incumbent: self.share.unwrap_or(present),
        }
    }

    /// It will claim no more, but its pods count while they last.
    pub fn retire(&mut self) {
        (self.claim, self.grant, self.unconfirmed) = (Some(Claim::default()), 0, None);
    }
}

pub struct Pool<K> {
    size: u32,
    is_resized: bool,
    settles_at: Second,
    latest: Latest,
    first_claim_at: Option<Second>,
    leader_since: Option<Second>,
    pub members: Vec<Member<K>>,
}

impl<K: PartialEq> Pool<K> {
    pub fn new(size: u32) -> Self {
        let (is_resized, settles_at, latest, first_claim_at, leader_since, members) = Default::default();
        Self { size, is_resized, settles_at, latest, first_claim_at, leader_since, members }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn resize(&mut self, size: u32) {
        self.is_resized |= std::mem::replace(&mut self.size, size) != size;
    }

    /// Since when we have set a member's replicas, if we do.
    pub fn follow_leadership(&mut self, since: Option<Second>) {
        self.leader_since = self.leader_since.max(since);
    }

    /// Or changes the terms of one that is a member.
    pub fn join(&mut self, key: K, &Membership { per_pod, priority, .. }: &Membership) {
        if let Some(member) = self.members.iter_mut().find(|it| it.key == key) {
            (member.per_pod, member.priority) = (per_pod, priority);
            return;
        }
        let (pods, claim, peak, share, turn, progress_deadline, grant, unconfirmed) = Default::default();
        self.members.push(Member {
            key,
            pods,
            per_pod,
            priority,
            claim,
            peak,
            share,
            turn,
            progress_deadline,
            grant,
            unconfirmed,
        });
    }

    pub fn used(&self) -> u64 {
        self.members.iter().map(Member::held).fold(0, u64::saturating_add)
    }

    /// Gives the grant. A claim stands at its highest for a stable window, so that others' shares do not follow each dip.
    pub fn claim(&mut self, now: Second, key: &K, claim: Claim, settings: &Settings) -> Option<u32> {
        let index = self.members.iter().position(|it| it.key == *key)?;
        let (member, first_claim_at) = (&mut self.members[index], *self.first_claim_at.get_or_insert(now));
        if claim.activity == Activity::Idle || claim.wanted == 0 {
            member.peak = Delay::default();
        }
        member.peak.record(now, claim.wanted);
        let peak = member.peak.highest(now, settings.stable_window).map_or(claim.wanted, |(pods, _)| pods);
        member.claim = Some(Claim { wanted: peak, ..claim });
        member.progress_deadline = settings.progress_deadline;
        if std::mem::take(&mut self.is_resized) {
            self.settles_at = now + SETTLING;
        }
        if now < self.settles_at {
            member.grant = member.grant.max(member.pods.asked_for).min(claim.wanted);
            return Some(member.grant);
        }

        let mut bids = Vec::from_iter(self.members.iter().map(Member::bid));
        let turns = Vec::from_iter(self.members.iter().map(|it| (it.turn, it.progress_deadline)));
        turns::hand_over(now, self.size, &mut bids, &turns);
        let shares = self.latest.shares(self.size, bids);
        self.members.iter_mut().zip(shares).for_each(|(member, &share)| member.take_share(now, share));
        let share = shares[index];
        let others = self.used().saturating_sub(self.members[index].held());
        let is_outranked = self.members.iter().any(|it| it.priority > self.members[index].priority);
        let must_wait = (is_outranked && now < first_claim_at + FIRST_CLAIMS)
            || self.leader_since.is_some_and(|since| now < since + LAST_WRITES);
        let member = &mut self.members[index];
        let room = (u64::from(self.size).saturating_sub(others) / u64::from(member.per_pod)) as u32;
        let room = if must_wait { 0 } else { room.saturating_sub(member.pods.leaving()) };
        let room = room.max(member.pods.asked_for);
        member.grant = share.min(claim.wanted).min(room);
        if member.grant > member.pods.asked_for
            && member.unconfirmed.is_none_or(|(pods, _)| pods <= member.grant)
        {
            member.unconfirmed = Some((member.grant, now));
        }
        Some(member.grant)
    }
}
