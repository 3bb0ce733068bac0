//! Changes of settings that would clear what a decision shows, if the work goes on arriving as it does.

#[cfg(test)]
mod tests;

use super::budget::Room;
use super::scaling::{Assessment, Cause, Decision, Need};
use super::settings::{Definition, Settings};

/// Changes that work only together, and are accepted together.
#[derive(Clone, Debug, PartialEq)]
pub struct Remedy {
    /// Empty if the present settings lead there.
    pub changes: Vec<Change>,
    pub claim: Claim,
}

/// What a remedy brings about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// This many pods are allowed, which leaves no pod unmet and no overload.
    CarriesTheWork { pods: u32 },
    /// This many pods stay, which also makes EBC 0 or more.
    RoomForBurst { pods: u32 },
    /// EBC is 0 or more with the pods that there are.
    SmallerBurst,
    /// The count can rise. How far it must is not known.
    MorePods,
}

/// A setting and its new value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Resume,
    MaxScaleLimit(u32),
    MaxScale(u32),
    ScheduleMaxScale { index: usize, pods: u32 },
    BudgetSize(u64),
    MinScale(u32),
    ActivationScale(u32),
    TargetBurstCapacity(f64),
}

/// A decision with all that it went by.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub decision: &'a Decision,
    pub definition: &'a Definition,
    pub settings: &'a Settings,
    /// How the revision's budget stands, if it has one.
    pub room: Option<Room>,
}

impl Situation<'_> {
    /// The most fitting remedy comes first.
    pub fn remedies(&self) -> Vec<Remedy> {
        let Some(assessment) = self.decision.assessment else {
            let needed_pods = self.decision.sizing.and_then(|sizing| sizing.needed_pods);
            return Vec::from_iter(needed_pods.and_then(|pods| self.carry_the_work(pods)));
        };
        let cause = assessment.cause();
        // No setting makes the first pod start sooner, and nothing is amiss at zero.
        if matches!(cause, Some(Cause::Activating | Cause::ScaledToZero)) && !self.lacks_pods() {
            return Vec::new();
        }
        let Some(need) = assessment.need else {
            let changes = self.allow(self.decision.desired_pods.saturating_add(1), false);
            return Vec::from_iter(
                (!changes.is_empty()).then_some(Remedy { changes, claim: Claim::MorePods }),
            );
        };
        let for_burst = self.room_for_burst(&assessment, need);
        let for_work = self
            .carry_the_work(need.pods)
            .filter(|remedy| for_burst.as_ref().is_none_or(|other| other.changes != remedy.changes));
        let smaller_burst = self.smaller_burst(&assessment, need);
        // A healthy revision should not pay for pods that it does not need.
        let ordered = match cause {
            Some(Cause::BySettings) => [for_work, smaller_burst, for_burst],
            _ => [for_work, for_burst, smaller_burst],
        };
        ordered.into_iter().flatten().collect()
    }

    /// Whether the work or a signal lacks pods, and not only a burst that may come.
    pub fn lacks_pods(&self) -> bool {
        self.decision.assessment.is_some_and(|it| it.is_overloaded) || self.decision.unmet_pods() > Some(0)
    }

    fn carry_the_work(&self, pods: u32) -> Option<Remedy> {
        self.lacks_pods()
            .then(|| Remedy { changes: self.allow(pods, false), claim: Claim::CarriesTheWork { pods } })
    }

    fn room_for_burst(&self, assessment: &Assessment, need: Need) -> Option<Remedy> {
        let for_burst = assessment.pods_for_burst.filter(|_| assessment.excess_burst_capacity < 0)?;
        let pods = for_burst.max(need.pods);
        let changes = self.allow(pods, for_burst > self.lasting_pods(need));
        Some(Remedy { changes, claim: Claim::RoomForBurst { pods } })
    }

    fn smaller_burst(&self, assessment: &Assessment, need: Need) -> Option<Remedy> {
        let cause = assessment.negative_ebc_cause.filter(|_| !assessment.is_overloaded)?;
        let Decision { ready_pods, desired_pods, paused, .. } = *self.decision;
        let lasting = if paused.is_some() { desired_pods } else { self.lasting_pods(need).min(desired_pods) };
        let spare = (self.settings.capacity(ready_pods.min(lasting)) - need.load).floor();
        let changes = vec![Change::TargetBurstCapacity(spare.max(0.0))];
        (spare >= 1.0 || cause == Cause::BySettings).then_some(Remedy { changes, claim: Claim::SmallerBurst })
    }

    fn lasting_pods(&self, need: Need) -> u32 {
        let while_active = if need.lasting_pods > 0 { self.settings.activation_scale } else { 0 };
        let minimum = self.settings.min_scale.max(self.decision.scheduled.min_scale.unwrap_or(0));
        need.lasting_pods.max(minimum).max(while_active)
    }

    /// Lifts every bound that is below `pods`. With `must_keep`, the revision has them whatever its policy wants.
    fn allow(&self, pods: u32, mut must_keep: bool) -> Vec<Change> {
        let (settings, decision) = (self.settings, self.decision);
        let mut changes = Vec::new();
        let is_paused = decision.paused.is_some() && decision.desired_pods < pods;
        changes.extend(is_paused.then_some(Change::Resume));
        if decision.paused.is_some() && !is_paused && decision.denied_pods.unwrap_or(0) == 0 {
            // The pause keeps enough pods, whatever the bounds.
            return changes;
        }
        if settings.max_scale.is_some_and(|max| max < pods) {
            let is_past_limit = self.definition.cluster.max_scale_limit.is_some_and(|limit| limit < pods);
            changes.extend(is_past_limit.then_some(Change::MaxScaleLimit(pods)));
            changes.push(Change::MaxScale(pods));
        }
        for (index, schedule) in settings.schedules.iter().enumerate() {
            if decision.scheduled.is_open(index) && schedule.max_scale.is_some_and(|max| max < pods) {
                changes.push(Change::ScheduleMaxScale { index, pods });
            }
        }
        if let Some((membership, room)) = settings.budget.as_ref().zip(self.room) {
            let units = u64::from(pods.max(settings.min_scale)) * u64::from(membership.per_pod);
            let size = room.others_take.saturating_add(units);
            changes.extend((size > room.size.into()).then_some(Change::BudgetSize(size)));
            // Only a minimum is safe from other members that wait for room.
            must_keep |= room.others_want.saturating_add(units) > size.max(room.size.into());
        }
        if must_keep && settings.min_scale < pods {
            changes.push(Change::MinScale(pods));
            // An activation-scale that is set may not be below min-scale.
            changes.extend(
                (2..pods).contains(&settings.activation_scale).then_some(Change::ActivationScale(pods)),
            );
        }
        changes
    }
}
