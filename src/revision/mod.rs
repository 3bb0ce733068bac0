//! The registry: each revision with its settings, pods and latest status.

mod agreement;
mod budgets;
pub mod clock;
mod delta_queue;
mod endpoint;
pub mod explanation;
mod history;
mod id;
mod incidents;
mod notices;
mod occupancy;
mod pods;
mod points;
pub mod ports;
mod registry;
mod remedies;
mod route;
mod shard;
mod spec;
pub mod state;
mod status;
mod timeline;
#[cfg(test)]
mod worker_tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

pub use budgets::{Budgets, Claimant};
pub use endpoint::Endpoint;
pub use explanation::Explanation;
pub use history::Change;
pub use id::RevisionId;
pub use incidents::{Incident, IncidentEntry, Incidents};
pub use notices::{DiscoveryHealth, Refusal, RefusalReason};
pub use pods::{Pod, PodSet, RivalDecision};
pub use points::{Point, SignalHistory};
pub use registry::Registry;
pub use route::{NoPod, Route};
pub use shard::Shard;
pub use spec::{Action, LoadSource, Mesh, Source, Spec};
pub use status::{PodStatus, Rest, Status};

use crate::autoscaler::budget::{Pods, Reservation};
use crate::autoscaler::memory::Memory;
use crate::autoscaler::policy::acts_on_waiting;
use crate::autoscaler::sample::{Load, Reports, Waits};
use crate::autoscaler::time::Second;
use state::{Answer, Offer, StoredState};

/// Other tasks leave a revision's latest inputs here, and read its status. Only its owner task decides and publishes.
pub struct Revision {
    pub id: RevisionId,
    spec: ArcSwap<Spec>,
    pods: ArcSwap<PodSet>,
    /// Since when this process has set its replicas.
    leader_since: Mutex<Option<Second>>,
    /// The room that its writer holds in its budget.
    reservation: Mutex<Reservation>,
    is_probe_failing: AtomicBool,
    /// The revision leaves the registry because another shard has it now.
    has_moved: AtomicBool,
    /// Known only for a revision that we are ready to scale in its place.
    is_knative_in_charge: AtomicBool,
    /// The activators' reports that the owner has yet to take.
    reports: Mutex<Reports>,
    /// The stored states that the owner has yet to answer.
    offers: Mutex<Vec<Offer>>,
    /// Changed in place, unless a reader still has it.
    status: Mutex<Arc<Status>>,
    /// Created for the first subscriber. Most revisions have none.
    changes: OnceLock<watch::Sender<()>>,
    wake: Notify,
    /// Ends a rest for any reason other than a report.
    notify_changed: Notify,
}

impl Revision {
    pub fn new(id: RevisionId, spec: impl Into<Arc<Spec>>, pods: PodSet) -> Self {
        Self {
            id,
            spec: ArcSwap::new(spec.into()),
            pods: ArcSwap::from_pointee(pods),
            leader_since: Mutex::default(),
            reservation: Mutex::default(),
            is_probe_failing: AtomicBool::new(false),
            has_moved: AtomicBool::new(false),
            is_knative_in_charge: AtomicBool::new(false),
            reports: Mutex::default(),
            offers: Mutex::default(),
            status: Mutex::default(),
            changes: OnceLock::new(),
            wake: Notify::new(),
            notify_changed: Notify::new(),
        }
    }

    pub fn spec(&self) -> Arc<Spec> {
        self.spec.load_full()
    }

    /// Returns whether the spec has changed.
    fn set_spec(&self, spec: Spec) -> bool {
        let is_new = **self.spec.load() != spec;
        if is_new {
            self.spec.store(Arc::new(spec));
            self.announce();
        }
        is_new
    }

    pub fn pods(&self) -> Arc<PodSet> {
        self.pods.load_full()
    }

    pub fn set_pods(&self, pods: PodSet) {
        if **self.pods.load() != pods {
            self.pods.store(Arc::new(pods));
            self.announce();
        }
    }

    pub fn leader_since(&self) -> Option<Second> {
        *self.leader_since.lock()
    }

    pub fn set_leader_since(&self, since: Option<Second>) {
        if std::mem::replace(&mut *self.leader_since.lock(), since) != since {
            self.notify_changed();
        }
    }

    pub fn budgeted_pods(&self) -> Pods {
        Pods { reserved: *self.reservation.lock(), ..self.pods.load().counts() }
    }

    pub fn set_reservation(&self, reservation: Reservation) {
        *self.reservation.lock() = reservation;
    }

    /// Empty unless Knative or an HPA is in charge, since its objects would only echo our own decisions.
    pub fn rival_decision(&self) -> RivalDecision {
        let is_its_own =
            self.spec.load().action == Action::Observe || self.is_knative_in_charge.load(Ordering::Relaxed);
        if is_its_own { self.pods.load().rival } else { RivalDecision::default() }
    }

    pub fn set_knative_in_charge(&self, is_in_charge: bool) {
        if self.is_knative_in_charge.swap(is_in_charge, Ordering::Relaxed) != is_in_charge {
            self.notify_changed();
        }
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved.load(Ordering::Acquire)
    }

    pub fn set_moved(&self) {
        self.has_moved.store(true, Ordering::Release);
    }

    pub fn is_probe_failing(&self) -> bool {
        self.is_probe_failing.load(Ordering::Relaxed)
    }

    pub fn set_probe_failing(&self, is_failing: bool) {
        if self.is_probe_failing.swap(is_failing, Ordering::Relaxed) != is_failing {
            self.notify_changed();
        }
    }

    pub fn report(&self, activator: &str, load: Load, waits: Option<Waits>, at: Second) {
        self.reports.lock().put(activator, load, waits, at);
        let has_a_queue = waits.is_some_and(|waits| waits.waiting > 0);
        if self.is_woken_by(load) || (has_a_queue && acts_on_waiting(self.spec.load().settings.policy)) {
            self.wake();
        }
    }

    /// Has the owner see at once whether a decision is due.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// For reports that may come late or out of order. A report from any time `at` wakes the revision `now`.
    pub fn report_unordered(&self, activator: &str, load: Load, at: Second, now: Second) {
        let mut reports = self.reports.lock();
        reports.put(activator, load, None, at);
        if self.is_woken_by(load) {
            reports.put_cold(load, now);
            self.wake();
        }
    }

    fn is_woken_by(&self, load: Load) -> bool {
        !load.is_zero() && self.status.lock().decision.as_ref().is_none_or(|it| it.desired_pods == 0)
    }

    /// Completes when load has been reported at zero, or stored state is offered.
    pub async fn woken(&self) {
        self.wake.notified().await;
    }

    /// Asks the owner to choose between `stored` and what it has learned itself.
    pub fn offer(&self, stored: Option<(StoredState, Memory)>) -> oneshot::Receiver<Answer> {
        let (answer, answered) = oneshot::channel();
        self.offers.lock().push(Offer { stored, answer });
        self.wake.notify_one();
        answered
    }

    pub fn take_offers(&self) -> Vec<Offer> {
        std::mem::take(&mut self.offers.lock())
    }

    pub fn take_reports(&self, mut take: impl FnMut(&str, Load, Option<Waits>, Second)) {
        self.reports
            .lock()
            .drain()
            .for_each(|(activator, load, waits, at)| take(&activator, load, waits, at));
    }

    /// Changes with the spec, the pods, and each decision but the one that ends a [`Rest`].
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.get_or_init(Default::default).subscribe()
    }

    /// Something that its owner or a subscriber goes by has changed.
    pub fn announce(&self) {
        self.notify_changed();
        self.notify_subscribers();
    }

    pub fn notify_subscribers(&self) {
        if let Some(changes) = self.changes.get() {
            let _ = changes.send(());
        }
    }

    /// Ends a rest, or keeps one from beginning.
    fn notify_changed(&self) {
        self.end_rest();
        self.notify_changed.notify_one();
    }

    /// Completes when anything but a report has changed since it last completed.
    pub async fn changed_inputs(&self) {
        self.notify_changed.notified().await;
    }

    /// From here on the decision ages, until the owner makes another.
    fn end_rest(&self) {
        let mut status = self.status.lock();
        if let Some(Rest { clock, until }) = status.rest {
            Arc::make_mut(&mut status).rest = Some(Rest { clock, until: until.min(clock.now()) });
        }
    }

    pub fn status(&self) -> Arc<Status> {
        self.status.lock().clone()
    }

    /// Readers wait for `change`, so it must not block.
    pub fn update_status<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        change(Arc::make_mut(&mut self.status.lock()))
    }

    #[cfg(test)]
    pub fn publish(&self, status: Status) {
        self.update_status(|it| *it = status);
    }
}
