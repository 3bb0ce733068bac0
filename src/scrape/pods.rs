//! A revision's pods between rounds, and what a round's answers say of them.

use std::collections::HashMap;
use std::sync::Arc;

use super::response;
use super::tracked::PodState;
use crate::autoscaler::sample::{PodLoad, PodsPart, Scraped};
use crate::autoscaler::time::Second;
use crate::revision::{Pod, PodSet, PodStatus};

/// For how many rounds the first count of ready pods waits for pods that are only slow. A start is
/// when connections pile up, and the quickest pod's load must not pass for the whole revision's.
const SETTLING_ROUNDS: u8 = 3;

/// The pods' answers in one round so far.
#[derive(Default)]
pub struct Answers {
    pub sum: PodLoad,
    /// How many pods' loads are in `sum`.
    pub counted: usize,
    pub anyone_answered: bool,
    /// A pod is missing through our own fault, so the others are no fair draw.
    pub is_void: bool,
}

#[derive(Default)]
pub struct Pods {
    pub set: Arc<PodSet>,
    /// Each pod's state, in the order of `set.pods`.
    pub tracked: Vec<PodState>,
    ready_pods: Option<u32>,
    settling_rounds: u8,
}

impl Pods {
    /// Pods that stay keep their connection and health.
    pub fn follow(&mut self, set: &Arc<PodSet>) {
        if Arc::ptr_eq(&self.set, set) {
            return;
        }
        let old_set = std::mem::replace(&mut self.set, set.clone());
        let key = |pod: &Pod| (pod.name.clone(), pod.endpoint.address());
        let mut old: HashMap<_, _> = old_set
            .pods
            .iter()
            .zip(self.tracked.drain(..))
            .map(|(pod, tracked)| (key(pod), (pod, tracked)))
            .collect();
        let mut carry_over = |pod: &Pod| {
            old.remove(&key(pod)).filter(|(was, _)| was.endpoint == pod.endpoint).map(|(_, tracked)| tracked)
        };
        self.tracked =
            set.pods.iter().map(|pod| carry_over(pod).unwrap_or_else(|| PodState::new(pod))).collect();
    }

    pub fn write_statuses(&self, statuses: &mut Vec<PodStatus>) {
        if statuses.len() != self.tracked.len() {
            *statuses = self.tracked.iter().map(|tracked| tracked.status.clone()).collect();
        }
        for ((status, pod), tracked) in statuses.iter_mut().zip(&self.set.pods).zip(&self.tracked) {
            let PodStatus { name, ready: _, load, answered_at, last_error, failed_at } = &tracked.status;
            // A clone would fetch the name from memory, only to count a reference.
            if !Arc::ptr_eq(&status.name, name) {
                status.name = name.clone();
            }
            status.ready = tracked.ready_since(pod).is_some();
            (status.load, status.answered_at, status.failed_at) = (*load, *answered_at, *failed_at);
            status.last_error.clone_from(last_error);
        }
    }

    pub fn count_ready(&self) -> usize {
        let pods = self.set.pods.iter().zip(&self.tracked);
        pods.filter(|(pod, tracked)| tracked.ready_since(pod).is_some()).count()
    }

    /// Whether every pod was asked in this second, and a mesh's proxy may have answered for each.
    pub fn are_all_refused(&self, now: Second) -> bool {
        self.tracked.iter().all(|PodState { status, .. }| {
            status.failed_at == Some(now)
                && status.last_error.as_ref().is_some_and(response::is_mesh_rejection)
        })
    }

    /// Closes the pods' connections, and forgets their errors.
    pub fn leave_alone(&mut self) {
        for tracked in &mut self.tracked {
            (tracked.connection, tracked.hangs) = Default::default();
            (tracked.status.last_error, tracked.status.failed_at) = (None, None);
        }
    }

    /// Takes the place of a round where nothing is read. A listed pod is then ready by being listed.
    pub fn conclude_unasked(&mut self, now: Second) -> Scraped {
        self.leave_alone();
        for tracked in &mut self.tracked {
            tracked.readiness.answered(now);
            tracked.status.load = None;
        }
        self.conclude(&Answers { counted: self.tracked.len(), anyone_answered: true, ..Answers::default() })
    }

    /// Turns a round's answers into the revision's sample. It is called once a second.
    pub fn conclude(&mut self, answers: &Answers) -> Scraped {
        let answers = if answers.is_void { &Answers::default() } else { answers };
        if answers.anyone_answered {
            self.tracked.iter_mut().for_each(|tracked| tracked.readiness.judge());
        }
        let vouched_for =
            self.set.problem.is_none() && self.set.pods.iter().all(|pod| pod.ready_since.is_some());
        let ready = self.count_ready();
        let settling = self.ready_pods.is_none()
            && self.settling_rounds < SETTLING_ROUNDS
            && self.tracked.iter().any(|tracked| tracked.status.answered_at.is_none() && tracked.hangs);
        self.settling_rounds += u8::from(settling && answers.anyone_answered);
        if (answers.anyone_answered && !settling) || vouched_for {
            self.ready_pods = u32::try_from(ready).ok();
        }
        let part = match ready {
            0 if vouched_for => PodsPart::NoneReady,
            _ => PodsPart::estimate(answers.sum, answers.counted, ready),
        };
        Scraped { part, ready_pods: self.ready_pods }
    }
}
