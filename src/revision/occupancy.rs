//! Which of a revision's pods take up room in a budget. A pod does so until it has ended, whatever becomes of its
//! revision.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::{Pod, PodSet, Revision};
use crate::autoscaler::budget::Pods;
use crate::autoscaler::time::Second;

pub struct Occupancy {
    revision: Weak<Revision>,
    /// The last known pods, which stand while the pods cannot be found out.
    last: Pods,
    state: State,
}

enum State {
    Member,
    /// Whoever still knows of its pods keeps the revision alive, and reports them.
    Removed,
    /// The revision has another budget now, or none.
    Moved(EarlierPods),
    /// One pod that no revision counts, for as long as this lives.
    Reserved(Weak<()>),
}

/// The pods that a revision had when it moved. Only ready pods have names here, so one that starts or drains is taken
/// for one of these for as long as the count allows that.
struct EarlierPods {
    /// The pods' names with their start times, as a StatefulSet uses its names again.
    names: BTreeSet<(Arc<str>, Option<Second>)>,
    /// How many of the next pods to turn ready are among them.
    starting: u32,
    /// How many of the earlier pods may be left. The count never rises.
    count: u32,
}

fn name_of(pod: &Pod) -> (Arc<str>, Option<Second>) {
    (pod.name.clone(), pod.ready_since)
}

impl EarlierPods {
    fn of(set: &PodSet) -> Self {
        let pods = set.counts();
        Self {
            names: set.pods.iter().map(name_of).collect(),
            starting: pods.existing.saturating_sub(pods.ready + pods.draining),
            count: pods.existing.max(pods.ready),
        }
    }

    fn among(&mut self, set: &PodSet) -> Pods {
        let mut ready = 0;
        for name in set.pods.iter().map(name_of) {
            if self.starting > 0 && self.names.insert(name.clone()) {
                self.starting -= 1;
            }
            ready += u32::from(self.names.contains(&name));
        }
        self.count = self.count.min(ready + set.existing.saturating_sub(set.pods.len() as u32));
        Pods { asked_for: ready.min(self.count), ready, existing: self.count, ..Pods::default() }
    }
}

impl Occupancy {
    pub fn is_of(&self, revision: &Revision) -> bool {
        std::ptr::eq(self.revision.as_ptr(), revision)
    }

    fn new(revision: &Arc<Revision>, state: State) -> Self {
        Self { revision: Arc::downgrade(revision), last: revision.pods().counts(), state }
    }

    pub fn of_member(revision: &Arc<Revision>) -> Self {
        Self::new(revision, State::Member)
    }

    pub fn of_removed(revision: &Arc<Revision>) -> Self {
        Self::new(revision, State::Removed)
    }

    pub fn of_moved(revision: &Arc<Revision>) -> Self {
        Self::new(revision, State::Moved(EarlierPods::of(&revision.pods())))
    }

    pub fn of_reserved(pod: &Arc<()>) -> Self {
        let last = Pods { existing: 1, draining: 1, ..Pods::default() };
        Self { revision: Weak::new(), last, state: State::Reserved(Arc::downgrade(pod)) }
    }

    /// `None` once the revision is no member and has no pod left.
    pub fn look(&mut self) -> Option<Pods> {
        if let State::Reserved(pod) = &self.state {
            return pod.upgrade().map(|_| self.last);
        }
        let revision = self.revision.upgrade()?;
        let set = revision.pods();
        self.last = match &mut self.state {
            _ if set.problem.is_some() && set.expected.is_none() => self.last,
            State::Member => revision.budgeted_pods(),
            State::Removed => Pods { asked_for: set.existing.saturating_sub(set.draining), ..set.counts() },
            State::Moved(earlier) => earlier.among(&set),
            State::Reserved(_) => self.last,
        };
        (matches!(self.state, State::Member) || self.last.existing > 0).then_some(self.last)
    }
}
