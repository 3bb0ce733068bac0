//! Keeps as many pods running as a revision's decisions want.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBuilder;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{debug, warn};

use super::RevisionMetrics;
use super::failed_starts::FailedStarts;
use super::idle_websockets::{IdleWebSockets, Usage};
use super::plan::{self, Counts};
use super::pod::{self, Launch, PodEvent, Serving, Template};
use super::roster::{Addresses, LivePod, Roster, Stage};
use crate::autoscaler::sample::{Failure, Reason};
use crate::autoscaler::scaling::Origin;
use crate::autoscaler::time::Second;
use crate::net::backoff::{Backoff, doubling};
use crate::net::capacity::{Account, LOCAL_PODS};
use crate::revision::clock::Clock;
use crate::revision::{Endpoint, Pod, PodSet, Revision, Source, Spec};
use crate::scrape::Schedule;

/// One machine is not a cluster: a revision without a max-scale must not be able to exhaust it.
const MAX_PODS: u32 = 256;
const CRASH_BACKOFF: ExponentialBuilder = doubling(Duration::from_millis(250), Duration::from_secs(30));

/// A pod that is wanted. Dropping it makes the pod drain and end.
struct ManagedPod {
    name: Arc<str>,
    template: Arc<Template>,
    /// When the pod was started, until it has once been ready.
    starting_since: Option<Instant>,
    ready_since: Option<Second>,
    /// Present while the pod is ready, unless it is a worker.
    serving: Option<Serving>,
    waiting: Option<Failure>,
    _stop: DropGuard,
}

pub struct Supervisor {
    revision: Arc<Revision>,
    clock: Clock,
    metrics: RevisionMetrics,
    roster: Arc<Roster>,
    /// How many pods the daemon desired that this one has taken over from, if that ran the revision.
    carried_pods: Option<u32>,
    /// That daemon's pods as of the latest look, which count as outdated ones.
    inherited: Vec<LivePod>,
    created_at: Second,
    idle_websockets: IdleWebSockets,
    /// By number, in the order of their start.
    pods: BTreeMap<u64, ManagedPod>,
    /// Every pod that has not ended, draining ones too.
    running: JoinSet<(u64, anyhow::Result<()>)>,
    started: u64,
    backoff: Backoff,
    /// The last crash, until a pod has become ready since.
    crash: Option<Failure>,
    failed_starts: FailedStarts,
    /// This revision's part of [`LOCAL_PODS`].
    files: Account,
    /// The open-file limit keeps the supervisor from starting pods that are desired.
    lacks_files: bool,
}

impl Supervisor {
    pub fn new(
        revision: Arc<Revision>,
        clock: Clock,
        metrics: RevisionMetrics,
        roster: Arc<Roster>,
        carried_pods: Option<u32>,
    ) -> Self {
        let (pods, running, backoff) = (BTreeMap::new(), JoinSet::new(), Backoff::new(CRASH_BACKOFF));
        let inherited = roster.inherited(&revision.id);
        let mut new = Self {
            revision,
            clock,
            metrics,
            roster,
            carried_pods,
            started: inherited.iter().map(|pod| pod.number).max().unwrap_or(0),
            inherited,
            created_at: clock.now(),
            idle_websockets: IdleWebSockets::default(),
            pods,
            running,
            backoff,
            crash: None,
            failed_starts: FailedStarts::default(),
            files: Account::default(),
            lacks_files: false,
        };
        // The revision's first sample must already show what it has inherited.
        new.publish(carried_pods);
        new
    }

    /// On `stop`, stops the pods, and then returns.
    pub async fn run(mut self, mut template: watch::Receiver<Arc<Template>>, stop: CancellationToken) {
        let (mut changes, (sender, mut events)) = (self.revision.subscribe(), mpsc::unbounded_channel());
        let mut other_daemon = self.roster.subscribe();
        loop {
            self.inherited = self.roster.inherited(&self.revision.id);
            let current = template.borrow_and_update().clone();
            let is_backing_off = Instant::now() < self.backoff.until;
            let desired = self.reconcile(&current, is_backing_off, &sender);
            self.publish(desired);
            tokio::select! {
                _ = changes.changed() => {}
                _ = other_daemon.changed() => {}
                () = sleep_until(self.backoff.until), if is_backing_off => {}
                Some((number, it)) = events.recv() => self.on_event(number, it),
                Some(Ok((number, ended))) = self.running.join_next() => self.on_end(number, ended),
                Ok(()) = template.changed() => {
                    (self.backoff, self.failed_starts) = (Backoff::new(CRASH_BACKOFF), FailedStarts::default());
                }
                () = stop.cancelled() => break,
            }
        }
        self.pods.clear();
        loop {
            self.inherited = self.roster.inherited(&self.revision.id);
            self.keep_inherited(0);
            self.publish(Some(0));
            tokio::select! {
                Some(_) = self.running.join_next() => {}
                Ok(()) = other_daemon.changed(), if !self.inherited.is_empty() => {}
                else => break,
            }
        }
    }

    /// Returns the desired count, if there is one yet.
    fn reconcile(
        &mut self,
        current: &Arc<Template>,
        is_backing_off: bool,
        sender: &mpsc::UnboundedSender<(u64, PodEvent)>,
    ) -> Option<u32> {
        let (spec, status) = (self.revision.spec(), self.revision.status());
        let is_undecided = status.decided_by.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &spec));
        let must_wait = is_undecided && may_have_ceiling(&spec);
        let (desired, ceiling) = match &status.decision {
            Some(decision) => (decision.desired_pods.min(MAX_PODS), decision.ceiling),
            None if must_wait => return self.carried_pods,
            None => {
                let carried = self.carried_pods.map(|pods| spec.settings.cut_to_max_scale(pods));
                (carried.unwrap_or(spec.settings.first_pods()).min(MAX_PODS), None)
            }
        };
        if !self.roster.is_in_charge() {
            return Some(desired);
        }
        // Two daemons together may have no more pods than one.
        let ceiling =
            spec.settings.max_scale.filter(|_| !self.inherited.is_empty()).into_iter().chain(ceiling).min();
        // Every revision may have one pod.
        let room = (self.existing() + LOCAL_PODS.room(&self.files, files_per_pod(current))).max(1);
        let room = u32::try_from(room).unwrap_or(u32::MAX);
        self.lacks_files = desired > room;
        let (desired, ceiling) = (desired.min(room), Some(ceiling.map_or(room, |it| it.min(room))));
        if desired == 0 {
            self.failed_starts = FailedStarts::default();
        }
        let is_current = |pod: &ManagedPod| pod.template == *current;
        self.pods.retain(|_, pod| is_current(pod) || pod.ready_since.is_some());
        let own_outdated = self.count(|pod| !is_current(pod));
        let counts = Counts {
            starting: self.count(|pod| pod.ready_since.is_none()),
            ready: self.count(|pod| is_current(pod) && pod.ready_since.is_some()),
            outdated: own_outdated + self.staying_inherited() as u32,
            draining: self.draining(),
        };
        let plan = plan::plan(counts, desired, ceiling, !is_backing_off && !must_wait);
        for _ in 0..plan.start {
            self.start(current, sender.clone());
        }
        self.keep_busiest(plan.keep_current, is_current);
        self.keep_busiest(plan.keep_outdated, |pod| !is_current(pod));
        self.keep_inherited(plan.keep_outdated.saturating_sub(own_outdated));
        Some(desired)
    }

    fn existing(&self) -> usize {
        self.running.len() + self.inherited.len()
    }

    fn staying_inherited(&self) -> usize {
        self.inherited.iter().filter(|pod| pod.stage != Stage::Leaving).count()
    }

    fn draining(&self) -> u32 {
        self.existing().saturating_sub(self.pods.len() + self.staying_inherited()) as u32
    }

    fn keep_inherited(&mut self, keep: u32) {
        for pod in self.inherited.iter_mut().skip(keep as usize) {
            pod.stage = Stage::Leaving;
            self.roster.stop(&self.revision.id, pod.number);
        }
    }

    fn count(&self, holds: impl Fn(&ManagedPod) -> bool) -> u32 {
        self.pods.values().map(|pod| u32::from(holds(pod))).sum()
    }

    fn name_of(&self, number: u64) -> Arc<str> {
        format!("{}-{number}", self.revision.id.name).into()
    }

    fn start(&mut self, template: &Arc<Template>, sender: mpsc::UnboundedSender<(u64, PodEvent)>) {
        let stop = CancellationToken::new();
        let Some(listing) = self.roster.add(&self.revision, self.started, stop.clone()) else { return };
        let (number, name) = (listing.number, self.name_of(listing.number));
        self.started = number;
        let launch = Launch {
            revision: self.revision.id.clone(),
            name: name.clone(),
            index: listing.index,
            template: template.clone(),
            metrics: self.metrics.sidecars.clone(),
            meter_epoch: Schedule::meter_epoch(self.clock, &self.revision.id),
            deadline: self.revision.spec().settings.progress_deadline,
            is_awaited: self.pods.is_empty(),
            stop: stop.clone(),
        };
        let files = LOCAL_PODS.take(&self.files, files_per_pod(template));
        self.running.spawn(async move {
            let _files = files;
            let notify = move |event| {
                listing.note(&event);
                let _ = sender.send((number, event));
            };
            (number, pod::run(launch, notify).await)
        });
        self.pods.insert(
            number,
            ManagedPod {
                name,
                template: template.clone(),
                starting_since: Some(Instant::now()),
                ready_since: None,
                serving: None,
                waiting: None,
                _stop: stop.drop_guard(),
            },
        );
    }

    /// Pods that are not ready go first, and among equals the youngest.
    fn keep_busiest(&mut self, keep: u32, among: impl Fn(&ManagedPod) -> bool) {
        let load = |pod: &ManagedPod| {
            let load = pod
                .serving
                .as_ref()
                .map(|serving| (serving.sidecar.open_requests(), serving.sidecar.concurrency()));
            (pod.ready_since.is_some(), load)
        };
        let mut pods: Vec<_> =
            self.pods.iter().filter(|(_, pod)| among(pod)).map(|(&n, pod)| (n, load(pod))).collect();
        pods.sort_by(|(_, one), (_, other)| other.partial_cmp(one).unwrap_or(std::cmp::Ordering::Equal));
        for (number, _) in pods.into_iter().skip(keep as usize) {
            self.pods.remove(&number);
        }
    }

    fn on_event(&mut self, number: u64, event: PodEvent) {
        let Some(pod) = self.pods.get_mut(&number) else { return };
        match event {
            PodEvent::Started { .. } => {}
            PodEvent::Waiting(why) => {
                pod.waiting = Some(Failure::new(Reason::Refused, format!("{} is not ready {why}", pod.name)));
            }
            PodEvent::Ready(serving) => {
                debug!(revision = %self.revision.id, pod = &*pod.name, "a pod is ready");
                (pod.ready_since, pod.serving) = (Some(self.clock.now()), serving);
                (pod.waiting, self.crash) = (None, None);
                (pod.starting_since, self.failed_starts) = (None, FailedStarts::default());
            }
            PodEvent::Failed => (pod.ready_since, pod.serving) = (None, None),
        }
    }

    fn on_end(&mut self, number: u64, ended: anyhow::Result<()>) {
        let (pod, Err(error)) = (self.pods.remove(&number), ended) else { return };
        let (summary, error) = (error.to_string(), format!("{error:#}"));
        let Some(pod) = pod else {
            warn!(revision = %self.revision.id, pod = &*self.name_of(number), error, "a pod that was leaving crashed");
            return;
        };
        if let Some(started) = pod.starting_since {
            self.failed_starts.add(started, summary);
        }
        // Pods that were started together and crash together count as one crash.
        if Instant::now() >= self.backoff.until {
            self.backoff.failed(Duration::ZERO);
        }
        let wait = self.backoff.wait;
        warn!(revision = %self.revision.id, pod = &*pod.name, error, "a pod crashed; another starts in {wait:?}");
        self.crash = Some(Failure::new(Reason::Refused, format!("{} crashed: {error}", pod.name)));
    }

    fn usage(&self, reads_the_app: bool) -> Usage {
        let (RevisionMetrics { ingress, sidecars }, status) = (&self.metrics, self.revision.status());
        let idle_websockets = sidecars.idle_websockets();
        let has_requests = sidecars.open_requests() > idle_websockets || ingress.waiting_requests() > 0;
        let app_has_load =
            reads_the_app && status.pods.iter().filter_map(|pod| pod.load).any(|load| !load.is_zero());
        let signal_asks = status.decision.iter().flat_map(|it| &it.signals).any(|signal| signal.pods > 0);
        Usage {
            has_idle_websockets: idle_websockets > 0,
            has_work: has_requests || app_has_load || signal_asks,
            answered_requests: sidecars.answered_requests(),
        }
    }

    fn publish(&mut self, desired: Option<u32>) {
        let spec = self.revision.spec();
        let reads_the_app = !spec.load_source.reads_a_proxy();
        let usage = spec.settings.budget.is_some().then(|| self.usage(reads_the_app));
        let true_activity = usage.and_then(|usage| self.idle_websockets.activity(usage, &spec.settings));
        let to_scrape = |name: Arc<str>, addresses: Option<Addresses>, ready_since| {
            let endpoint = match addresses {
                Some(Addresses { stats, app_port, .. }) => Endpoint::of_pod(stats, Endpoint::DEFAULT_PATH)?
                    .beside(reads_the_app.then_some(app_port), None),
                None => Endpoint::nowhere()?,
            };
            Some(Pod {
                name,
                endpoint,
                ready_since: Some(ready_since),
                request_port: addresses.map(|it| it.requests.port()),
                app_port: addresses.map(|it| it.app_port),
            })
        };
        let own = |pod: &ManagedPod| {
            to_scrape(pod.name.clone(), pod.serving.as_ref().map(Addresses::of), pod.ready_since?)
        };
        let other = |pod: &LivePod| {
            to_scrape(self.name_of(pod.number), pod.addresses, self.created_at)
                .filter(|_| pod.stage == Stage::Ready)
        };
        // A reload may have given the revision's pods to another kind of discovery.
        if spec.source == Source::Local {
            // The requests that still wait here go wherever a successor sends its own.
            let pods = match self.roster.successors_pods(&self.revision.id) {
                Some(pods) => pods.iter().filter_map(other).collect(),
                None => self
                    .inherited
                    .iter()
                    .filter_map(other)
                    .chain(self.pods.values().filter_map(own))
                    .collect(),
            };
            let note = self.crash.clone().or_else(|| self.pods.values().find_map(|pod| pod.waiting.clone()));
            let no_files =
                || Failure::new(Reason::TooManyOpenFiles, "the open-file limit leaves no room for more pods");
            let note = note.or_else(|| self.lacks_files.then(no_files));
            self.revision.set_pods(PodSet {
                pods,
                expected: desired,
                existing: self.existing() as u32,
                draining: self.draining(),
                origin: if self.carried_pods.is_some() { Origin::Scaled } else { Origin::New },
                note,
                true_activity,
                no_pod: self.failed_starts.no_pod(!self.pods.is_empty()),
                ..PodSet::default()
            });
        }
    }
}

/// A pod has two processes and two pipes. A server also has its port, two listeners, a probe and both ends of a scrape.
fn files_per_pod(template: &Template) -> usize {
    if template.server.is_some() { 10 } else { 4 }
}

/// Such a revision starts nothing until a decision has gone by its present settings. For the others, that
/// would only add up to two seconds to the daemon's start.
fn may_have_ceiling(spec: &Spec) -> bool {
    let settings = &spec.settings;
    settings.budget.is_some() || settings.paused.is_some() || !settings.schedules.is_empty()
}

#[cfg(test)]
mod tests;
