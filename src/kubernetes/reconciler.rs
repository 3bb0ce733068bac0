//! Makes the registry follow the cache.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::cache::{Objects, Workload};
use super::departed::DepartedMembers;
use super::found::{DiscoveredRevision, InvolvedObject, WarningEvent};
use super::knative::buckets::Buckets;
use super::knative::revisions::Knative;
use super::knative::writer::KnativeTarget;
use super::last_valid::LastValid;
use super::objects::PodAutoscaler;
use super::workloads::{self, Appearance};
use super::writer::Writer;
use super::writer::events::Notice;
use super::writer::replicas::Replicas;
use super::writer::routing::Slices;
use crate::autoscaler::settings::AutoscalerConfig;
use crate::revision::{Action, Refusal, RefusalReason, Registry, RevisionId, Shard, Source, Spec};

/// An object that is, or would be, a revision.
#[derive(Default)]
struct TrackedRevision {
    /// The warnings that have been logged.
    warnings: Vec<String>,
    /// The task that sets the replicas of a revision that is ours to scale.
    scaling: Option<(Source, AbortOnDropHandle<()>)>,
    /// The task that keeps the EndpointSlice. It goes on while a workload is only observed, as its Service has no other
    /// endpoints.
    routing: Option<AbortOnDropHandle<()>>,
    /// Each fault, with the task that keeps an Event of it on its object.
    events: Vec<((InvolvedObject, Notice), AbortOnDropHandle<()>)>,
    /// The task that records the states of a revision that is ours to scale, and the object that it tells.
    states: Option<(InvolvedObject, AbortOnDropHandle<()>)>,
    /// The workload that has the name.
    holder: Option<Arc<Workload>>,
    last_valid: Option<LastValid<PodAutoscaler>>,
}

pub struct Reconciler {
    registry: Arc<Registry>,
    /// The config's shard, and more during a resize.
    shares: Vec<Shard>,
    /// The revisions that have come with a new share, and so were there before us.
    moved_in: HashSet<RevisionId>,
    knative: Option<Knative>,
    /// Present where we stand in for Knative's autoscaler.
    buckets: Option<Arc<Buckets>>,
    writer: Arc<Writer>,
    known: HashMap<RevisionId, TrackedRevision>,
    departed: DepartedMembers,
    /// The revisions to reconcile, which have changed or are in a namespace that has not been listed yet.
    dirty: HashSet<RevisionId>,
    /// Workloads whose annotations may mean something else now.
    to_merge: HashSet<RevisionId>,
    has_been_complete: bool,
    shared: SharedState,
}

/// What bears on every workload at once.
#[derive(Clone, Default, PartialEq)]
struct SharedState {
    has_activators: bool,
    has_listed_services: bool,
    /// The namespaces whose slices are not being followed; `None` is all of them.
    stale_slices: Vec<Option<String>>,
    /// The same for HPAs, whose last known counts must not be compared with.
    stale_hpas: Vec<Option<String>>,
}

impl Reconciler {
    pub fn new(
        registry: Arc<Registry>,
        shard: Shard,
        knative: Option<Knative>,
        buckets: Option<Arc<Buckets>>,
        writer: Arc<Writer>,
    ) -> Self {
        Self {
            registry,
            shares: vec![shard],
            moved_in: HashSet::new(),
            knative,
            buckets,
            writer,
            known: HashMap::new(),
            departed: DepartedMembers::default(),
            dirty: HashSet::new(),
            to_merge: HashSet::new(),
            has_been_complete: false,
            shared: SharedState::default(),
        }
    }

    pub fn has_a_scale_up_in_doubt(&self) -> bool {
        self.registry.all().iter().any(|it| it.budgeted_pods().reserved.is_in_doubt)
    }

    pub fn mark_all(&mut self, objects: &Objects) {
        self.dirty.extend(objects.autoscalers.all().map(|(id, _)| id.clone()));
        self.to_merge.extend(objects.workloads.all().map(|(id, _)| id.clone()));
        self.dirty.extend(self.to_merge.iter().cloned());
    }

    pub fn watch(&mut self, shares: Vec<Shard>, objects: &Objects) {
        let before = std::mem::replace(&mut self.shares, shares);
        let all =
            objects.autoscalers.all().map(|(id, _)| id).chain(objects.workloads.all().map(|(id, _)| id));
        for id in all.filter(|id| is_in(&before, id) != is_in(&self.shares, id)) {
            self.dirty.insert(id.clone());
            self.moved_in.insert(id.clone());
        }
    }

    /// `cluster` has the config file's cluster keys.
    pub fn reconcile(&mut self, objects: &mut Objects, cluster: &Arc<AutoscalerConfig>) {
        let shared = SharedState {
            has_activators: objects.has_activators,
            has_listed_services: objects.services.is_watched() && objects.services.has_listed_all(),
            stale_slices: objects
                .outage
                .iter()
                .map(|_| None)
                .chain(objects.endpoint_slices.failing_namespaces())
                .collect(),
            stale_hpas: objects.hpas.failing_namespaces().collect(),
        };
        if self.shared != shared {
            self.shared = shared;
            self.mark_all(objects);
        }
        let pods = objects.pods.take_touched();
        if let Some(knative) = &mut self.knative {
            knative.mark_dirty(objects, &pods, &mut self.dirty);
        }
        workloads::merge(objects, std::mem::take(&mut self.to_merge), cluster);
        workloads::mark_dirty(objects, &pods, &mut self.dirty);

        for id in std::mem::take(&mut self.dirty) {
            let knative = self.knative.as_ref();
            let is_early = (objects.autoscalers.get(&id).is_some()
                && knative.is_some_and(|knative| !knative.is_synced(objects, &id.namespace)))
                || objects
                    .workloads
                    .get(&id)
                    .is_some_and(|workload| !workloads::is_synced(objects, &id.namespace, workload));
            if !is_in(&self.shares, &id) {
                self.hand_over(&id);
            } else if is_early {
                self.dirty.insert(id);
            } else if self.registry.get(&id).is_some_and(|revision| !revision.spec().source.is_a_cluster()) {
                self.forget(&id);
            } else if let Some(found) = self.find(objects, &id, cluster) {
                self.apply(&id, found);
            } else {
                let holder = self.known.get_mut(&id).and_then(|it| it.holder.take());
                self.forget(&id);
                self.remove(&id, holder);
            }
        }
        self.departed.follow(objects, &self.registry);
        self.moved_in.retain(|id| self.dirty.contains(id));
        let mut health = objects.health();
        // Activators drop the requests of a revision that is missing from a complete list.
        health.incomplete |= !self.has_been_complete && !self.dirty.is_empty();
        self.has_been_complete |= !health.incomplete;
        self.registry.set_health(health);
    }

    fn find(
        &mut self,
        objects: &Objects,
        id: &RevisionId,
        cluster: &Arc<AutoscalerConfig>,
    ) -> Option<DiscoveredRevision> {
        let known = self.known.entry(id.clone()).or_default();
        let knatives = self
            .knative
            .as_ref()
            .and_then(|knative| knative.find(objects, id, cluster, &mut known.last_valid));
        // A workload comes first, as its pods and requests may depend on us.
        let Some(workload) = objects.workloads.shared(id) else { return knatives };
        // What was measured of one workload says nothing of another kind's.
        if let Some(earlier) =
            known.holder.replace(workload.clone()).filter(|it| it.api.kind != workload.api.kind)
        {
            (known.scaling, known.routing) = (None, None);
            self.remove(id, Some(earlier));
        }
        let seen = match self.registry.get(id) {
            Some(_) => Appearance::Before,
            None if self.has_been_complete && !self.moved_in.contains(id) => Appearance::JustNow,
            None => Appearance::AtTheStart,
        };
        let mut found = workloads::find(objects, id, workload, seen);
        found.events.extend(knatives.map(|_| WarningEvent {
            about: workload.involved_object(),
            refusal: Refusal {
                reason: RefusalReason::NameTaken,
                message: "ignored the PodAutoscaler of the same name".to_owned(),
            },
        }));
        Some(found)
    }

    fn apply(&mut self, id: &RevisionId, found: DiscoveredRevision) {
        let DiscoveredRevision { spec, pods, refusal, about, events, mut warnings } = found;
        let unlisted = refusal.iter().filter(|refusal| events.iter().all(|event| event.refusal != **refusal));
        let own = unlisted.map(Notice::of_refusal).chain(Notice::of_ignored_annotations(&warnings));
        let mut notices = Vec::from_iter(own.filter_map(|notice| Some((about.clone()?, notice))));
        notices.extend(events.iter().map(|event| (event.about.clone(), Notice::of_refusal(&event.refusal))));
        let others = events.iter().map(|it| &it.refusal).filter(|it| Some(*it) != refusal.as_ref());
        warnings.extend(
            refusal.iter().chain(others).map(|Refusal { message, .. }| format!("refused: {message}")),
        );
        let known = self.known.entry(id.clone()).or_default();
        for warning in warnings.iter().filter(|warning| !known.warnings.contains(warning)) {
            warn!(revision = %id, "{warning}");
        }
        known.warnings = warnings;
        self.registry.set_refusal(id, refusal);

        known.events.retain(|(kept, _)| notices.contains(kept));
        for notice in notices {
            if known.events.iter().all(|(kept, _)| *kept != notice) {
                let task = tokio::spawn(self.writer.clone().keep_event(
                    id.clone(),
                    notice.0.clone(),
                    notice.1.clone(),
                ));
                known.events.push((notice, AbortOnDropHandle::new(task)));
            }
        }

        // A revision that is left with no valid settings is still observed, so that its windows are full when they are
        // mended.
        let last_valid =
            || Some(Spec { action: Action::Observe, ..Spec::clone(&self.registry.get(id)?.spec()) });
        let Some(spec) = spec.or_else(last_valid) else { return };
        let is_a_workload = spec.source != Source::Knative;
        let scaled = (spec.action == Action::Scale).then_some(spec.source);
        let revision = self.registry.upsert(id, spec, || pods.clone());
        revision.set_pods(pods);
        if scaled.is_some() {
            // The writer's plan also depends on the objects themselves, so it must be made anew.
            revision.announce();
        }
        if !is_a_workload {
            known.routing = None;
        } else if known.routing.is_none() {
            let route = self.writer.clone().control(revision.clone(), Slices::default());
            known.routing = Some(AbortOnDropHandle::new(tokio::spawn(route)));
        }
        let about = about.filter(|_| scaled.is_some());
        if known.states.as_ref().map(|(about, _)| about) != about.as_ref() {
            known.states = about.map(|about| {
                let task = tokio::spawn(self.writer.clone().report_states(revision.clone(), about.clone()));
                (about, AbortOnDropHandle::new(task))
            });
        }
        if known.scaling.as_ref().map(|(source, _)| *source) != scaled {
            let start = |source| {
                let writer = self.writer.clone();
                let task = match self.buckets.clone().filter(|_| source == Source::Knative) {
                    Some(buckets) => tokio::spawn(writer.control(revision, KnativeTarget::new(buckets))),
                    None => tokio::spawn(writer.control(revision, Replicas::default())),
                };
                (source, AbortOnDropHandle::new(task))
            };
            known.scaling = scaled.map(start);
        }
    }

    fn remove(&mut self, id: &RevisionId, holder: Option<Arc<Workload>>) {
        if let Some(revision) = self.registry.get(id) {
            self.departed.add(revision, holder);
            self.registry.remove(id);
        }
    }

    fn hand_over(&mut self, id: &RevisionId) {
        if !self.known.contains_key(id) {
            return;
        }
        self.forget(id);
        if let Some(revision) = self.registry.get(id) {
            revision.set_moved();
            self.registry.remove(id);
        }
    }

    fn forget(&mut self, id: &RevisionId) {
        self.known.remove(id);
        self.registry.set_refusal(id, None);
    }
}

fn is_in(shares: &[Shard], id: &RevisionId) -> bool {
    shares.iter().any(|it| it.has(id))
}
