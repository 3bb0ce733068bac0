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
    pub fn new(revision: Arc<Revision>, clock: Clock, metrics: RevisionMetrics) -> Self {
        let (pods, running, backoff) = (BTreeMap::new(), JoinSet::new(), Backoff::new(CRASH_BACKOFF));
        Self {
            revision,
            clock,
            metrics,
            idle_websockets: IdleWebSockets::default(),
            pods,
            running,
            started: 0,
            backoff,
            crash: None,
            failed_starts: FailedStarts::default(),
            files: Account::default(),
            lacks_files: false,
        }
    }

    /// On `stop`, stops the pods, and then returns.
    pub async fn run(mut self, mut template: watch::Receiver<Arc<Template>>, stop: CancellationToken) {
        let (mut changes, (sender, mut events)) = (self.revision.subscribe(), mpsc::unbounded_channel());
        loop {
            let current = template.borrow_and_update().clone();
            let is_backing_off = Instant::now() < self.backoff.until;
            let desired = self.reconcile(&current, is_backing_off, &sender);
            self.publish(desired);
            tokio::select! {
                _ = changes.changed() => {}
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
        self.publish(Some(0));
        while self.running.join_next().await.is_some() {
            self.publish(Some(0));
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
            None if must_wait => return None,
            None => (spec.settings.first_pods().min(MAX_PODS), None),
        };
        // Every revision may have one pod.
        let room = (self.running.len() + LOCAL_PODS.room(&self.files, files_per_pod(current))).max(1);
        let room = u32::try_from(room).unwrap_or(u32::MAX);
        self.lacks_files = desired > room;
        let (desired, ceiling) = (desired.min(room), Some(ceiling.map_or(room, |it| it.min(room))));
        if desired == 0 {
            self.failed_starts = FailedStarts::default();
        }
        let is_current = |pod: &ManagedPod| pod.template == *current;
        self.pods.retain(|_, pod| is_current(pod) || pod.ready_since.is_some());
        let counts = Counts {
            starting: self.count(|pod| pod.ready_since.is_none()),
            ready: self.count(|pod| is_current(pod) && pod.ready_since.is_some()),
            outdated: self.count(|pod| !is_current(pod)),
            draining: self.draining(),
        };
        let plan = plan::plan(counts, desired, ceiling, !is_backing_off && !must_wait);
        for _ in 0..plan.start {
            self.start(current, sender.clone());
        }
        self.keep_busiest(plan.keep_current, is_current);
        self.keep_busiest(plan.keep_outdated, |pod| !is_current(pod));
        Some(desired)
    }

    fn draining(&self) -> u32 {
        self.running.len().saturating_sub(self.pods.len()) as u32
    }

    fn count(&self, holds: impl Fn(&ManagedPod) -> bool) -> u32 {
        self.pods.values().map(|pod| u32::from(holds(pod))).sum()
    }

    fn name_of(&self, number: u64) -> Arc<str> {
        format!("{}-{number}", self.revision.id.name).into()
    }

    fn start(&mut self, template: &Arc<Template>, sender: mpsc::UnboundedSender<(u64, PodEvent)>) {
        self.started += 1;
        let (number, stop) = (self.started, CancellationToken::new());
        let name = self.name_of(number);
        let launch = Launch {
            revision: self.revision.id.clone(),
            name: name.clone(),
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
            (number, pod::run(launch, |it| drop(sender.send((number, it)))).await)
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
        let to_scrape = |pod: &ManagedPod| {
            let endpoint = match &pod.serving {
                Some(serving) => Endpoint::of_pod(serving.stats, Endpoint::DEFAULT_PATH)
                    .map(|stats| stats.beside(reads_the_app.then_some(serving.app_port), None)),
                None => Endpoint::nowhere(),
            };
            Some(Pod {
                name: pod.name.clone(),
                endpoint: endpoint?,
                ready_since: Some(pod.ready_since?),
                request_port: pod.serving.as_ref().map(|it| it.requests.port()),
                app_port: pod.serving.as_ref().map(|it| it.app_port),
            })
        };
        // A reload may have given the revision's pods to another kind of discovery.
        if spec.source == Source::Local {
            let pods = self.pods.values().filter_map(to_scrape).collect();
            let note = self.crash.clone().or_else(|| self.pods.values().find_map(|pod| pod.waiting.clone()));
            let no_files =
                || Failure::new(Reason::TooManyOpenFiles, "the open-file limit leaves no room for more pods");
            let note = note.or_else(|| self.lacks_files.then(no_files));
            self.revision.set_pods(PodSet {
                pods,
                expected: desired,
                existing: self.running.len() as u32,
                draining: self.draining(),
                origin: Origin::New,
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
