//! Every live local pod: this daemon's own, and those of a daemon that it has taken over from.
//!
//! During a hand-over, each of the two daemons keeps telling the other its [`View`]. The new one's supervisors replace
//! the old one's pods as they would in a rollout, and the old one only stops the pods that are shown to it as leaving.

#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use view::{Addresses, BudgetShare, LivePod, RevisionView, Stage, View};

use super::pod::PodEvent;
use crate::autoscaler::sample::{Load, Waits};
use crate::autoscaler::time::Second;
use crate::proxy::RequestMetrics;
use crate::proxy::sidecar::Sidecar;
use crate::revision::{Budgets, Revision, RevisionId};

#[derive(Default)]
pub struct Roster {
    state: Mutex<State>,
    /// Changes with what another daemon has said, and with who is in charge.
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    revisions: BTreeMap<RevisionId, Record>,
    /// No pod starts or stops while it is open which of two daemons will go on.
    is_frozen: bool,
    successor: Option<BTreeMap<RevisionId, RevisionView>>,
}

#[derive(Default)]
struct Record {
    /// By number.
    pods: BTreeMap<u64, Entry>,
    member: Option<Member>,
    /// The predecessor's desired count, until a supervisor has taken it.
    carried_pods: Option<u32>,
    /// The requests that wait at the predecessor's ingress. They keep the revision's pods, as our own do.
    waiting: Option<(u32, Option<Arc<DropGuard>>)>,
}

/// A revision that this daemon runs for as long as `pods_guard` lives.
pub struct Member {
    pub revision: Weak<Revision>,
    pub ingress: Arc<RequestMetrics>,
    pub pods_guard: Weak<DropGuard>,
}

struct Entry {
    pod: LivePod,
    stop: CancellationToken,
    owner: Owner,
}

enum Owner {
    Us {
        revision: Weak<Revision>,
        sidecar: Weak<Sidecar>,
    },
    /// The pod has `_room` of its own in a budget where its revision does not count it.
    Predecessor {
        _room: Option<Arc<()>>,
    },
}

impl Entry {
    fn is_inherited(&self) -> bool {
        matches!(self.owner, Owner::Predecessor { .. })
    }

    fn look(&self) -> LivePod {
        let mut pod = self.pod.clone();
        if self.stop.is_cancelled() {
            pod.stage = Stage::Leaving;
        }
        if let Owner::Us { revision, sidecar } = &self.owner {
            pod.budget = revision.upgrade().and_then(|revision| BudgetShare::of(&revision));
            pod.open_requests = sidecar.upgrade().map_or(0, |sidecar| sidecar.open_requests());
        }
        pod
    }
}

impl Record {
    fn running_member(&self) -> Option<(&Member, Arc<Revision>)> {
        let member = self.member.as_ref().filter(|member| member.pods_guard.strong_count() > 0)?;
        Some((member, member.revision.upgrade()?))
    }

    fn view(&self, id: &RevisionId) -> RevisionView {
        let member = self.running_member();
        let own = member.as_ref().map_or(0, |(member, _)| member.ingress.waiting_requests());
        let inherited = self.waiting.as_ref().map_or(0, |&(requests, _)| requests);
        RevisionView {
            id: id.clone(),
            is_running: member.is_some(),
            desired_pods: member.and_then(|(_, revision)| revision.pods().expected),
            waiting_requests: u32::try_from(own).unwrap_or(u32::MAX).saturating_add(inherited),
            pods: self.pods.values().map(Entry::look).collect(),
        }
    }
}

/// A pod of our own is on the roster until this is dropped.
pub struct Listing {
    roster: Arc<Roster>,
    id: RevisionId,
    pub number: u64,
    pub index: u32,
}

impl Listing {
    pub fn note(&self, event: &PodEvent) {
        let mut state = self.roster.state.lock();
        let entry = state.revisions.get_mut(&self.id).and_then(|record| record.pods.get_mut(&self.number));
        let Some(Entry { pod, owner: Owner::Us { sidecar, .. }, .. }) = entry else { return };
        match event {
            PodEvent::Started { group } => pod.group = Some(*group),
            PodEvent::Waiting(_) => {}
            PodEvent::Ready(serving) => {
                (pod.stage, pod.addresses) = (Stage::Ready, serving.as_ref().map(Addresses::of));
                *sidecar =
                    serving.as_ref().map_or_else(Weak::new, |serving| Arc::downgrade(&serving.sidecar));
            }
            PodEvent::Failed => pod.stage = Stage::Leaving,
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.roster.with(&self.id, |record| record.pods.remove(&self.number));
    }
}

impl Roster {
    fn with<T>(&self, id: &RevisionId, then: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.state.lock().revisions.get_mut(id).map(then)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changes.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Returns how many pods the predecessor desired, if it ran the revision.
    pub fn join(&self, id: &RevisionId, member: Member) -> Option<u32> {
        let mut state = self.state.lock();
        let record = state.revisions.entry(id.clone()).or_default();
        record.member = Some(member);
        record.carried_pods.take()
    }

    pub fn forget_the_ended(&self) {
        self.state.lock().revisions.retain(|_, record| {
            record.carried_pods = None;
            !record.pods.is_empty() || record.running_member().is_some()
        });
    }

    /// Whether this daemon decides which pods start and stop.
    pub fn is_in_charge(&self) -> bool {
        let state = self.state.lock();
        !state.is_frozen && state.successor.is_none()
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        self.change(|state| state.is_frozen = is_frozen);
    }

    /// Gives a new pod a number above `last_number` and the lowest free index, unless another daemon is in charge.
    pub fn add(
        self: &Arc<Self>,
        revision: &Arc<Revision>,
        last_number: u64,
        stop: CancellationToken,
    ) -> Option<Listing> {
        let mut state = self.state.lock();
        if state.is_frozen || state.successor.is_some() {
            return None;
        }
        let pods = &mut state.revisions.entry(revision.id.clone()).or_default().pods;
        let number = pods.keys().fold(last_number, |last, &number| last.max(number)).saturating_add(1);
        let index = (0..u32::MAX).find(|&index| pods.values().all(|entry| entry.pod.index != index))?;
        let owner = Owner::Us { revision: Arc::downgrade(revision), sidecar: Weak::new() };
        pods.insert(number, Entry { pod: LivePod { number, index, ..LivePod::default() }, stop, owner });
        Some(Listing { roster: self.clone(), id: revision.id.clone(), number, index })
    }

    pub fn stop(&self, id: &RevisionId, number: u64) {
        self.with(id, |record| record.pods.get(&number).map(|entry| entry.stop.cancel()));
    }

    /// The predecessor's pods, the one most worth keeping first.
    pub fn inherited(&self, id: &RevisionId) -> Vec<LivePod> {
        let look = |record: &mut Record| {
            Vec::from_iter(record.pods.values().filter(|entry| entry.is_inherited()).map(Entry::look))
        };
        let mut pods = self.with(id, look).unwrap_or_default();
        pods.sort_by_key(|pod| std::cmp::Reverse((pod.stage, pod.open_requests)));
        pods
    }

    /// The pods that a successor goes by, ours among them, if it runs the revision.
    pub fn successors_pods(&self, id: &RevisionId) -> Option<Vec<LivePod>> {
        let state = self.state.lock();
        state.successor.as_ref()?.get(id).filter(|view| view.is_running).map(|view| view.pods.clone())
    }

    /// Whether a successor runs the revision, and has yet to replace a pod of it.
    pub fn is_being_replaced(&self, id: &RevisionId) -> bool {
        self.successors_pods(id).is_some() && self.with(id, |record| !record.pods.is_empty()) == Some(true)
    }

    pub fn view(&self) -> View {
        self.state.lock().revisions.iter().map(|(id, record)| record.view(id)).collect()
    }

    /// After a further hand-over, the newest daemon's word counts.
    pub fn view_for_predecessor(&self) -> View {
        let newest = self.state.lock().successor.as_ref().map(|views| views.values().cloned().collect());
        newest.unwrap_or_else(|| self.view())
    }

    /// With `None`, the successor has gone.
    pub fn follow_successor(&self, view: Option<View>) {
        for RevisionView { id, pods, .. } in view.iter().flatten() {
            pods.iter().filter(|pod| pod.stage == Stage::Leaving).for_each(|pod| self.stop(id, pod.number));
        }
        let by_id =
            view.map(|view| view.into_iter().map(|revision| (revision.id.clone(), revision)).collect());
        self.change(|state| (state.successor, state.is_frozen) = (by_id, false));
    }

    /// Takes on a predecessor's pods. Nothing starts or stops until the roster is thawed.
    pub fn inherit(&self, view: View) {
        let entry = |pod: LivePod| {
            (
                pod.number,
                Entry { pod, stop: CancellationToken::new(), owner: Owner::Predecessor { _room: None } },
            )
        };
        let record = |RevisionView { id, desired_pods, pods, .. }| {
            let pods = Vec::into_iter(pods).map(entry).collect();
            (id, Record { pods, carried_pods: desired_pods, ..Record::default() })
        };
        self.change(|state| {
            (state.revisions, state.is_frozen) = (view.into_iter().map(record).collect(), true)
        });
    }

    /// An inherited pod keeps its room in its budget, even if the new config has its revision elsewhere or not at all.
    pub fn keep_room(&self, budgets: &Budgets) {
        for record in self.state.lock().revisions.values_mut() {
            let counted = record.running_member().and_then(|(_, revision)| BudgetShare::of(&revision));
            for entry in record.pods.values_mut().filter(|entry| entry.is_inherited()) {
                let share = entry.pod.budget.as_ref().filter(|_| entry.pod.budget != counted);
                let _room = share.and_then(|share| budgets.reserve(&share.name, share.per_pod));
                entry.owner = Owner::Predecessor { _room };
            }
        }
    }

    /// An inherited pod that is not in `view` has ended.
    pub fn follow_predecessor(&self, view: &View) {
        let by_id = BTreeMap::from_iter(view.iter().map(|revision| (&revision.id, revision)));
        self.change(|state| {
            for (id, record) in &mut state.revisions {
                let told = by_id.get(id);
                record.pods.retain(|&number, entry| {
                    let pod = told.and_then(|told| told.pods.iter().find(|pod| pod.number == number));
                    !entry.is_inherited() || pod.map(|pod| entry.pod.clone_from(pod)).is_some()
                });
                let guard = || record.member.as_ref()?.pods_guard.upgrade();
                let waiting = told.map(|told| told.waiting_requests).filter(|&requests| requests > 0);
                record.waiting = waiting.map(|requests| (requests, guard()));
            }
        });
    }

    /// Counts the requests that wait at the predecessor as load, as an activator's report would.
    pub fn report_waiting(&self, now: Second) {
        for record in self.state.lock().revisions.values() {
            if let Some((&(waiting, _), (_, revision))) = record.waiting.as_ref().zip(record.running_member())
            {
                let load = Load { concurrency: waiting.into(), rps: 1.0 };
                revision.report("predecessor", load, Some(Waits { waiting, ..Waits::NONE }), now);
            }
        }
    }
}
