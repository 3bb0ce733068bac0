//! Planning a workload's replicas.

use std::time::Duration;

use tokio::time::Instant;

use super::Writer;
use super::target::Target;
use super::write::Write;
use crate::autoscaler::scaling::Decision;
use crate::autoscaler::settings::{Pause, Settings};
use crate::autoscaler::time::Second;
use crate::kubernetes::cache::Objects;
use crate::kubernetes::objects::{Backend, EndpointSlice};
use crate::kubernetes::workloads;
use crate::revision::{Action, Revision, Status};

/// A decision older than this was made before a stall, and another is about to come.
pub const MAX_DECISION_AGE: Duration = Duration::from_secs(4);

/// What a decision, and the settings behind it, mean for the replicas.
#[derive(Clone, Copy)]
pub struct DesiredReplicas {
    pub pods: u32,
    pub age: Duration,
    pub knows_the_load: bool,
    /// The decision has allowed for how short a time we have led.
    pub knows_the_term: bool,
    /// The lowest of max-scale, the ceiling and a pinned count. It overrules every reason not to shrink.
    pub bound: Option<u32>,
    /// The replicas are whatever a person makes them.
    pub is_held: bool,
    /// The replicas that the decision went by.
    pub replicas: Option<u32>,
    pub has_a_budget: bool,
}

impl DesiredReplicas {
    pub fn of(decision: &Decision, settings: &Settings, now: Second, knows_the_term: bool) -> Self {
        let pinned = if let Some(Pause::Pinned(pods)) = decision.paused { Some(pods) } else { None };
        // A grant is never more than was wanted, so one that has denied nothing is no reason to shrink.
        let scheduled = decision.scheduled.max_scale.map(|pods| pods.max(decision.desired_pods));
        let ceiling = if decision.denied_pods == Some(0) { scheduled } else { decision.ceiling };
        Self {
            pods: decision.desired_pods,
            age: now.since(decision.t),
            knows_the_load: knows_the_load(decision),
            knows_the_term,
            bound: [settings.max_scale, ceiling, pinned].into_iter().flatten().min(),
            is_held: decision.paused == Some(Pause::Held),
            replicas: decision.expected_pods,
            has_a_budget: settings.budget.is_some(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct ObservedReplicas {
    pub replicas: u32,
    /// Requests reach the activators, or a query wakes it, so that the last pod can go.
    pub is_safe_at_zero: bool,
    /// How many pods the marks for this scale-down spare, once they are set.
    pub spared: Option<u32>,
}

pub fn plan(decided: &DesiredReplicas, observed: &ObservedReplicas) -> Vec<Write> {
    let (from, bound) = (observed.replicas, decided.bound.unwrap_or(u32::MAX));
    // A new leader's hold is for the replicas that the decision saw, and so is a grant: the pods that have been told to
    // stop since then still take up room. Nor does a standby's grant know of the hold. The next decision has it all.
    let is_current = decided.knows_the_term && decided.replicas.is_none_or(|it| it == from);
    if decided.has_a_budget && !is_current {
        return vec![];
    }
    let may_fall = decided.knows_the_load && is_current && (decided.pods > 0 || observed.is_safe_at_zero);
    let to = if may_fall { decided.pods } else { decided.pods.max(from) }.min(bound);
    match observed.spared {
        _ if to == from || decided.is_held || decided.age > MAX_DECISION_AGE => vec![],
        _ if to > from || to == 0 => vec![Write::Scale { from, to }],
        // The count may have moved while the pods were marked. Marking anew each time might never end, and
        // going below the marks would remove a busy pod.
        Some(spared) if spared < from && spared <= bound => vec![Write::Scale { from, to: to.max(spared) }],
        _ => vec![Write::MarkPods { keep: to }, Write::Scale { from, to }],
    }
}

/// Since when a workload's slices have been seen to lead to a connected activator.
#[derive(Default)]
pub struct GracePeriod(Option<Instant>);

impl GracePeriod {
    /// `slices` is empty while they cannot be watched.
    pub fn observe<'a>(
        &mut self,
        now: Instant,
        slices: impl Iterator<Item = &'a EndpointSlice>,
        connected: &[Backend],
    ) {
        let mut slices = slices.filter(|slice| !slice.backends.is_empty()).peekable();
        let is_on_activators = slices.peek().is_some()
            && slices.all(|slice| {
                let is_connected = |ip| connected.iter().any(|it| it.address.ip() == ip);
                slice.is_on_activators && slice.backends.iter().any(|it| is_connected(it.address.ip()))
            });
        self.0 = is_on_activators.then(|| self.0.unwrap_or(now));
    }

    pub fn is_over(&self, now: Instant, settings: &Settings) -> bool {
        self.0.is_some_and(|since| now >= since + settings.scale_to_zero_grace_period)
    }
}

#[derive(Default)]
pub struct Replicas {
    grace: GracePeriod,
    spared: Option<u32>,
}

impl Target for Replicas {
    type Write = Write;
    const FAILURE: &str = "cannot scale the workload";

    fn observe(&mut self, writer: &Writer, objects: &Objects, revision: &Revision) {
        let id = &revision.id;
        let Some(workload) = objects.workloads.get(id) else { return };
        let is_fresh = objects.endpoint_slices.is_fresh(&id.namespace);
        let slices = objects.slices_of(id, workload).map(|(_, slice)| slice);
        self.grace.observe(Instant::now(), slices.filter(|_| is_fresh), &writer.activators.borrow());
    }

    fn plan(&self, writer: &Writer, objects: &Objects, revision: &Revision) -> Option<Vec<Write>> {
        let (id, spec) = (&revision.id, revision.spec());
        let workload = objects.workloads.get(id)?;
        if revision.leader_since().is_none()
            || !objects.is_fresh_for_workload(&id.namespace, workload)
            || workloads::rival(objects, id, workload).is_some()
        {
            return None;
        }
        let observed = ObservedReplicas {
            replicas: workload.replicas,
            is_safe_at_zero: spec.wakes_without_requests()
                || self.grace.is_over(Instant::now(), &spec.settings),
            spared: self.spared,
        };
        let mut writes = plan(&decided(writer, revision, &revision.status())?, &observed);
        let can_choose_pods =
            || workload.members.pods(&objects.pods, id).any(|(_, pod)| pod.obeys_deletion_cost());
        writes.retain(|write| !matches!(write, Write::MarkPods { .. }) || can_choose_pods());
        Some(writes)
    }

    fn accept(&mut self, _: &Revision, planned: Option<Vec<Write>>) -> Vec<Write> {
        let writes = planned.unwrap_or_default();
        if !matches!(writes[..], [Write::Scale { from, to }] if to < from) {
            self.spared = None;
        }
        writes
    }

    fn tried(&mut self, write: Write, _: bool) {
        self.spared = if let Write::MarkPods { keep } = write { Some(keep) } else { None };
    }
}

/// A revision whose first pod never turned ready has no data either, and is given up all the same.
fn knows_the_load(decision: &Decision) -> bool {
    !decision.stale && (!decision.no_data || decision.ready_pods + decision.desired_pods == 0)
}

pub fn decided(writer: &Writer, revision: &Revision, status: &Status) -> Option<DesiredReplicas> {
    let (decision, spec) = (status.decision.as_ref()?, status.decided_by.as_ref()?);
    let knows_the_term = status.leader_since == revision.leader_since();
    // Without this check, a decision from just before a pause would undo the change by hand that follows it.
    let is_current = spec.settings == revision.spec().settings;
    let now = writer.clock.now();
    let age = now.since(status.confirmed_at()?);
    (spec.action == Action::Scale && is_current).then(|| DesiredReplicas {
        age,
        ..DesiredReplicas::of(decision, &spec.settings, now, knows_the_term)
    })
}

#[cfg(test)]
mod tests {
    use super::Write::{MarkPods, Scale};
    use super::*;
    use crate::kubernetes::writer::queue::Priority;
    use crate::kubernetes::writer::target::PlannedWrite;

    const MINUTE: Duration = Duration::from_secs(60);
    const FIVE: ObservedReplicas = ObservedReplicas { replicas: 5, is_safe_at_zero: false, spared: None };

    fn wanting(pods: u32) -> DesiredReplicas {
        DesiredReplicas {
            pods,
            age: Duration::ZERO,
            knows_the_load: true,
            knows_the_term: true,
            bound: None,
            is_held: false,
            replicas: None,
            has_a_budget: false,
        }
    }

    #[test]
    fn a_scale_up_waits_for_nothing_but_a_fresh_decision() {
        let marked = ObservedReplicas { spared: Some(2), ..FIVE };
        assert_eq!(
            plan(&DesiredReplicas { knows_the_load: false, knows_the_term: false, ..wanting(9) }, &marked),
            [Scale { from: 5, to: 9 }]
        );
        assert_eq!(plan(&DesiredReplicas { age: MINUTE, ..wanting(9) }, &FIVE), []);
        let priority = |replicas| plan(&wanting(9), &ObservedReplicas { replicas, ..FIVE })[0].priority();
        assert_eq!([0, 1].map(priority), [Priority::Wake, Priority::ScaleUp]);
    }

    #[test]
    fn a_count_that_moves_while_the_pods_are_marked_is_still_written() {
        assert_eq!(plan(&wanting(3), &FIVE), [MarkPods { keep: 3 }, Scale { from: 5, to: 3 }]);
        let marked = ObservedReplicas { spared: Some(3), ..FIVE };
        for (wanted, to) in [(4, 4), (3, 3), (2, 3)] {
            assert_eq!(plan(&wanting(wanted), &marked), [Scale { from: 5, to }]);
        }
        assert_eq!(plan(&wanting(5), &marked), []);
    }

    #[test]
    fn only_a_lowered_max_scale_shrinks_it_under_a_new_leader_or_an_unknown_load() {
        let (blind, new_leader) = (
            DesiredReplicas { knows_the_load: false, ..wanting(3) },
            DesiredReplicas { knows_the_term: false, ..wanting(3) },
        );
        assert_eq!((plan(&blind, &FIVE), plan(&new_leader, &FIVE)), (vec![], vec![]));
        assert_eq!(
            plan(&DesiredReplicas { bound: Some(3), knows_the_term: false, ..blind }, &FIVE).pop(),
            Some(Scale { from: 5, to: 3 })
        );
    }

    #[test]
    fn a_decision_that_saw_other_replicas_only_adds_pods_and_none_from_a_budget() {
        let [fewer, more] = [3, 9].map(|pods| DesiredReplicas { replicas: Some(pods), ..wanting(pods) });
        assert_eq!((plan(&fewer, &FIVE), plan(&more, &FIVE)), (vec![], vec![Scale { from: 5, to: 9 }]));
        assert_eq!(plan(&DesiredReplicas { has_a_budget: true, ..more }, &FIVE), []);
    }

    #[test]
    fn a_grant_from_before_the_term_neither_shrinks_nor_grows_it() {
        for pods in [0, 3, 9] {
            let granted = DesiredReplicas { bound: Some(pods), has_a_budget: true, ..wanting(pods) };
            assert_eq!(plan(&granted, &FIVE).pop(), Some(Scale { from: 5, to: pods }));
            assert_eq!(plan(&DesiredReplicas { knows_the_term: false, ..granted }, &FIVE), []);
        }
    }

    /// A decision of a new leader that has no data, so that the writer has every reason not to shrink.
    fn blindly(desired_pods: u32, paused: Option<Pause>, ceiling: Option<u32>) -> DesiredReplicas {
        let decision = Decision { desired_pods, paused, ceiling, stale: true, ..Decision::default() };
        DesiredReplicas::of(&decision, &crate::autoscaler::settings::tests::settings(""), decision.t, false)
    }

    #[test]
    fn a_budget_shrinks_it_under_an_unknown_load_only_by_denying_pods() {
        let last_write = |denied_pods| {
            let decision = Decision {
                desired_pods: 3,
                ceiling: Some(3),
                denied_pods,
                stale: true,
                ..Decision::default()
            };
            plan(
                &DesiredReplicas::of(
                    &decision,
                    &crate::autoscaler::settings::tests::settings(""),
                    decision.t,
                    true,
                ),
                &FIVE,
            )
            .pop()
        };
        assert_eq!([Some(0), Some(2)].map(last_write), [None, Some(Scale { from: 5, to: 3 })]);
    }

    #[test]
    fn a_held_count_is_never_written_and_a_pinned_one_always() {
        for pods in [0, 3, 9] {
            assert_eq!(plan(&blindly(pods, Some(Pause::Held), Some(pods)), &FIVE), []);
            let pinned = blindly(pods, Some(Pause::Pinned(pods)), None);
            assert_eq!(plan(&pinned, &FIVE).pop(), Some(Scale { from: 5, to: pods }));
        }
    }

    #[test]
    fn a_ceiling_shrinks_it_that_far_and_no_write_exceeds_it() {
        for (wanted, ceiling) in [(3, 3), (1, 3), (0, 3), (0, 0), (9, 7), (9, 2)] {
            for spared in [None, Some(4)] {
                let writes =
                    plan(&blindly(wanted, None, Some(ceiling)), &ObservedReplicas { spared, ..FIVE });
                assert_eq!(writes.last(), Some(&Scale { from: 5, to: ceiling }), "{wanted} {spared:?}");
            }
        }
        assert_eq!(plan(&blindly(1, None, Some(5)), &FIVE), []);
        let spares_too_many = ObservedReplicas { spared: Some(4), ..FIVE };
        assert_eq!(plan(&blindly(3, None, Some(3)), &spares_too_many)[0], MarkPods { keep: 3 });
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_pod_goes_a_grace_period_after_the_activators_were_seen_in_the_slice() {
        let (since, settings) = (Some(Instant::now()), crate::autoscaler::settings::tests::settings(""));
        let plan = |since| {
            plan(
                &wanting(0),
                &ObservedReplicas {
                    is_safe_at_zero: GracePeriod(since).is_over(Instant::now(), &settings),
                    ..FIVE
                },
            )
        };
        tokio::time::advance(settings.scale_to_zero_grace_period / 2).await;
        assert_eq!(plan(since), []);
        tokio::time::advance(settings.scale_to_zero_grace_period / 2).await;
        assert_eq!((plan(None), plan(since)), (vec![], vec![Scale { from: 5, to: 0 }]));
    }

    #[test]
    fn a_first_pod_that_never_came_is_given_up_although_there_is_no_data() {
        let known = |ready_pods, desired_pods| {
            knows_the_load(&Decision { no_data: true, ready_pods, desired_pods, ..Decision::default() })
        };
        assert_eq!([known(0, 0), known(0, 1), known(1, 0)], [true, false, false]);
    }
}
