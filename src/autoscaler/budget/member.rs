//! One member of a budget: the room that it takes up, and what it asks for.

use std::time::Duration;

use super::ledger::{MAX_WRITE_DELAY, Reservation};
use super::shares::Bid;
use super::turns::Turn;
use crate::autoscaler::scaling::{Activity, Claim, Delay};
use crate::autoscaler::settings::{Membership, Settings};
use crate::autoscaler::time::Second;

/// After a lower `per-pod`, the former one counts until no pod has started or left for this long. The pods that the
/// same edit replaces are as large as they were.
const ROLLOUT_PAUSE: Duration = Duration::from_secs(4);

/// What is known of a member's pods.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pods {
    pub asked_for: u32,
    pub ready: u32,
    /// Pods in any state, until they have ended.
    pub existing: u32,
    /// The pods among `existing` that have been told to stop.
    pub draining: u32,
    pub reserved: Reservation,
}

impl Pods {
    fn staying(self) -> u32 {
        self.asked_for.max(self.reserved.rising_to)
    }

    /// The pods that drain, and those that are no longer asked for although nobody has told them yet.
    pub(super) fn leaving(self) -> u32 {
        let unconfirmed = self.reserved.pods.saturating_sub(self.staying());
        self.draining.max(self.existing.saturating_sub(self.asked_for)).max(unconfirmed)
    }

    pub fn total(self) -> u32 {
        self.staying().saturating_add(self.leaving())
    }
}

#[derive(Default)]
pub(super) struct Member {
    pub pods: Pods,
    per_pod: u32,
    /// A higher `per-pod` from before an edit, and since when the pods have stood still.
    pub former_per_pod: Option<(u32, Option<Second>)>,
    pub priority: i32,
    /// Until the member has made a claim, it keeps what it has.
    claim: Option<Claim>,
    peak: Delay,
    /// The pods that a config must leave room for, although a pause or a schedule may allow fewer now.
    min_scale: u32,
    pub share: Option<u32>,
    pub turn: Turn,
    pub progress_deadline: Duration,
    pub grant: u32,
    /// The highest grant that has not been seen as pods asked for, and when it was last made.
    unconfirmed: Option<(u32, Second)>,
}

impl Member {
    pub fn set_terms(&mut self, &Membership { per_pod, priority, .. }: &Membership) {
        if per_pod < self.per_pod && self.pods.total() > 0 {
            self.former_per_pod = Some((self.units_per_pod(), None));
        }
        (self.per_pod, self.priority) = (per_pod, priority);
    }

    pub fn units_per_pod(&self) -> u32 {
        self.former_per_pod.map_or(0, |(units, _)| units).max(self.per_pod)
    }

    /// The units that the member has, or has been promised.
    pub fn held(&self) -> u128 {
        let promised = self.grant.max(self.unconfirmed.map_or(0, |(pods, _)| pods));
        let pods = u128::from(self.pods.staying().max(promised)) + u128::from(self.pods.leaving());
        pods * u128::from(self.units_per_pod())
    }

    /// The units that the member holds or is sure to get, and those that it would take if there were room.
    pub fn takes_and_wants(&self) -> [u64; 2] {
        let (claim, held) = (self.bid().claim, self.held().try_into().unwrap_or(u64::MAX));
        let minimum = claim.minimum.max(self.min_scale);
        [minimum, minimum.max(claim.wanted)].map(|pods| (u64::from(pods) * u64::from(self.per_pod)).max(held))
    }

    pub fn bid(&self) -> Bid {
        let present = self.pods.asked_for;
        let claim = self.claim.unwrap_or(Claim { minimum: present, wanted: present, ..Claim::default() });
        Bid {
            claim,
            per_pod: self.per_pod,
            priority: self.priority,
            incumbent: self.share.unwrap_or(present),
        }
    }

    /// A member's claim is the most that it asked for in the last stable window, so that the other members' shares
    /// do not flap with each dip.
    pub fn set_claim(&mut self, now: Second, claim: Claim, settings: &Settings) {
        if claim.activity == Activity::Idle || claim.wanted == 0 {
            self.peak = Delay::default();
        }
        self.peak.record(now, claim.wanted);
        let peak = self.peak.highest(now, settings.stable_window).map_or(claim.wanted, |(pods, _)| pods);
        self.claim = Some(Claim { wanted: peak, ..claim });
        self.min_scale = settings.min_scale.max((!settings.enable_scale_to_zero).into());
        self.progress_deadline = settings.progress_deadline;
    }

    pub fn take_share(&mut self, now: Second, share: u32) {
        let (pods, is_waiting) = (self.pods, self.bid().first_pod_if(Activity::Busy) > 0);
        self.turn = self.turn.next(now, share > 0, pods.ready > 0, is_waiting);
        self.share = Some(share);
        self.unconfirmed
            .take_if(|&mut (granted, at)| pods.asked_for >= granted || now > at + MAX_WRITE_DELAY);
        self.former_per_pod.take_if(|(_, still_since)| {
            let is_still = pods.leaving() == 0 && pods.ready >= pods.asked_for;
            *still_since = is_still.then(|| still_since.unwrap_or(now));
            still_since.is_some_and(|since| now.since(since) >= ROLLOUT_PAUSE)
        });
    }

    pub fn take_grant(&mut self, now: Second, grant: u32) {
        self.grant = grant;
        if grant > self.pods.asked_for && self.unconfirmed.is_none_or(|(pods, _)| pods <= grant) {
            self.unconfirmed = Some((grant, now));
        }
    }

    pub fn retire(&mut self) {
        (self.claim, self.grant, self.unconfirmed, self.min_scale) = (None, 0, None, 0);
    }
}
