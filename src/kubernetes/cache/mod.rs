//! Our copy of the cluster, which the watches write and everything else reads.

mod index;
mod installs;
mod members;
mod resource;
mod workload;

use std::collections::BTreeMap;

use metrics::{describe_gauge, gauge};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tracing::{info, warn};

use super::objects::{
    BucketLease, BuiltInSlice, ConfigMap, Deployment, EndpointSlice, Hpa, KnativeRevision, Pod,
    PodAutoscaler, RevisionDeployment, ServerlessService, Service,
};
use super::store::{Key, Store};
use crate::autoscaler::signal::PodFacts;
use crate::revision::{DiscoveryHealth, RevisionId};

pub use installs::{Install, Installs};
pub use members::PodSelection;
pub use resource::{Resource, Scale};
pub use workload::{EffectiveSettings, Workload};

const STALE: &str = "burstscale_discovery_stale";

#[derive(Default)]
pub struct Objects {
    pub pods: Store<Pod>,
    /// Watched only in the copy of a reader of the metrics API.
    pub pod_facts: Store<PodFacts>,
    pub autoscalers: Store<PodAutoscaler>,
    /// A daemon that only observes does without Knative's Revisions while it cannot list them.
    pub revisions: Store<KnativeRevision>,
    pub serverless_services: Store<ServerlessService>,
    pub config_maps: Store<ConfigMap>,
    /// The ConfigMap config-network. It is no part of our health, as an install may have no right to it and no need of
    /// it.
    pub network: Store<ConfigMap>,
    /// The pods of Knative's activators.
    pub activators: Store<Pod>,
    /// This store and the next three are watched only in place of Knative's autoscaler.
    pub revision_deployments: Store<RevisionDeployment>,
    pub bucket_leases: Store<BucketLease>,
    pub leader_election: Store<ConfigMap>,
    pub knative_autoscalers: Store<Pod>,
    pub deployments: Store<Deployment>,
    /// The resources listed in `kubernetes.workloads`.
    pub resources: Vec<Resource>,
    /// No watch writes this: the reconciler merges it from the two above.
    pub workloads: Store<Workload>,
    pub index: index::WorkloadIndex,
    /// Indexed by workload. An install that only observes may have no right to them, and then compares nothing.
    pub hpas: Store<Hpa>,
    /// Whether a workload has ever asked to be scaled or routed.
    pub is_scaling: bool,
    pub installs: Installs,
    pub services: Store<Service>,
    /// Only our own slices, indexed by workload.
    pub endpoint_slices: Store<EndpointSlice>,
    /// Kubernetes' own slices, indexed by Service.
    pub built_in_slices: Store<BuiltInSlice>,
    /// Why the API server does not answer. A watch alone would take a minute to tell.
    pub outage: Option<String>,
    /// Whether any activator of ours is ready.
    pub has_activators: bool,
    /// The problem that was last logged for each resource.
    logged: BTreeMap<String, String>,
    has_logged_no_hpas: bool,
}

impl Objects {
    /// The EndpointSlices of ours that the workload owns.
    pub fn slices_of<'a>(
        &'a self,
        id: &'a RevisionId,
        workload: &'a Workload,
    ) -> impl Iterator<Item = (&'a Key, &'a EndpointSlice)> {
        self.endpoint_slices.indexed_under(id).filter(|(_, slice)| slice.kind == workload.api.kind)
    }

    /// The Leases that claim the workload. The slice's claim comes first, as the replicas have no manager at zero.
    pub fn claims<'a>(&'a self, id: &'a RevisionId, workload: &'a Workload) -> impl Iterator<Item = &'a Key> {
        let of_slices = self.slices_of(id, workload).filter_map(|(_, slice)| slice.lease.as_ref());
        of_slices.chain(&workload.object.scaled_by)
    }

    pub fn hpa_of<'a>(&'a self, id: &'a RevisionId, workload: &Workload) -> Option<(&'a Key, &'a Hpa)> {
        self.hpas.indexed_under(id).find(|(_, hpa)| hpa.kind == workload.api.kind)
    }

    /// Whether our slices are known to be as this copy has them.
    pub fn has_fresh_slices(&self, namespace: &str) -> bool {
        self.outage.is_none() && self.endpoint_slices.is_fresh(namespace)
    }

    /// The Deployment of a Knative revision, which is watched only in place of Knative's autoscaler.
    pub fn deployment_of(&self, id: &RevisionId) -> Option<(Key, &RevisionDeployment)> {
        let name = self.autoscalers.get(id)?.target.as_ref()?.deployment.clone();
        let key = Key { namespace: id.namespace.clone(), name };
        self.revision_deployments.get(&key).map(|deployment| (key, deployment))
    }

    /// Whether a workload of the namespace may be written on the strength of this copy.
    pub fn is_fresh_for_workload(&self, namespace: &str, workload: &Workload) -> bool {
        let is_its_own = |resource: &&Resource| resource.api.as_ref() == Some(&workload.api);
        let is_fresh = match workload.members {
            PodSelection::OfDeployment => self.deployments.is_fresh(namespace),
            PodSelection::Selected { .. } => {
                self.resources.iter().filter(is_its_own).any(|it| it.objects.is_fresh(namespace))
            }
            PodSelection::Unread | PodSelection::Unknown(_) => false,
        };
        is_fresh && self.outage.is_none() && self.pods.is_fresh(namespace) && self.hpas.is_fresh(namespace)
    }

    /// Whether Knative's objects may be written on the strength of this copy.
    pub fn is_fresh_for_knative(&self) -> bool {
        self.outage.is_none()
            && self.pods.is_all_fresh()
            && self.autoscalers.is_all_fresh()
            && self.revisions.has_listed_all()
            && self.serverless_services.is_all_fresh()
            && self.revision_deployments.is_all_fresh()
            && self.config_maps.has_listed_all()
            && self.leader_election.has_listed_all()
            && self.bucket_leases.has_listed_all()
            && self.knative_autoscalers.has_listed_all()
    }

    /// Gives the health of the watches, exports it as metrics, and logs what has changed.
    pub fn health(&mut self) -> DiscoveryHealth {
        fn state<T: PartialEq>(store: &Store<T>) -> Option<Option<&str>> {
            store.is_watched().then(|| store.problem())
        }
        let states = [
            ("apiserver", Some(self.outage.as_deref())),
            ("podautoscalers", state(&self.autoscalers)),
            ("deployments", state(&self.deployments).max(state(&self.revision_deployments))),
            ("pods", state(&self.pods).max(state(&self.knative_autoscalers))),
            ("configmaps", state(&self.config_maps).max(state(&self.leader_election))),
            ("leases", state(&self.bucket_leases)),
            ("horizontalpodautoscalers", state(&self.hpas).filter(|_| self.is_scaling)),
            ("services", state(&self.services)),
            ("endpointslices", state(&self.endpoint_slices).max(state(&self.built_in_slices))),
            ("serverlessservices", state(&self.serverless_services)),
            ("revisions", state(&self.revisions)),
            ("activators", state(&self.activators)),
        ];
        let listed =
            self.resources.iter().map(|resource| (resource.name.to_string(), resource.objects.problem()));
        let states = states.into_iter().filter_map(|(resource, state)| Some((resource.to_owned(), state?)));
        let states = Vec::from_iter(states.chain(listed));
        for (resource, problem) in &states {
            gauge!(STALE, "resource" => resource.clone()).set(u8::from(problem.is_some()));
            match *problem {
                Some(problem) if self.logged.get(resource).is_none_or(|logged| logged != problem) => {
                    warn!(resource, problem, "discovery is stale; the known pods are still scraped");
                    self.logged.insert(resource.clone(), problem.to_owned());
                }
                None if self.logged.remove(resource).is_some() => info!(resource, "discovery is fresh again"),
                _ => {}
            }
        }
        if let Some(problem) = self.hpas.problem().filter(|_| !self.is_scaling && self.outage.is_none())
            && !std::mem::replace(&mut self.has_logged_no_hpas, true)
        {
            warn!(problem, "HPAs cannot be watched, so no workload is compared with its HPA");
        }
        let complete = self.pods.has_listed_all()
            && self.autoscalers.has_listed_all()
            && self.config_maps.has_listed_all()
            && self.revision_deployments.has_listed_all()
            && (self.revisions.has_listed_all() || !self.revision_deployments.is_watched())
            && self.deployments.has_listed_all()
            && self.resources.iter().all(|it| it.objects.has_listed_all());
        let problem = states.into_iter().find_map(|(_, problem)| problem).map(str::to_owned);
        let blind_to = self.outage.iter().map(|_| None).chain(self.pods.failing_namespaces()).collect();
        DiscoveryHealth { incomplete: !complete, problem, blind_to }
    }
}

pub struct Cache {
    objects: Mutex<Objects>,
    changed: Notify,
}

impl Cache {
    pub fn new() -> Self {
        describe_gauge!(
            STALE,
            "1 while this resource cannot be watched, so that its last known objects stand."
        );
        let objects = Objects {
            endpoint_slices: Store::indexed_by(|it| &it.workload),
            hpas: Store::indexed_by(|it| &it.workload),
            built_in_slices: Store::indexed_by(|it| &it.service),
            ..Objects::default()
        };
        Self { objects: Mutex::new(objects), changed: Notify::new() }
    }

    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock()
    }

    pub fn change(&self, change: impl FnOnce(&mut Objects)) {
        change(&mut self.objects());
        self.changed.notify_one();
    }

    /// Waits for a change. There may be only one reader, and changes made while it was busy count as one.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Activators ignore the routes of a daemon that is blind, so no lesser fault may count as that.
    #[test]
    fn only_an_outage_or_a_namespaces_own_pod_watch_hides_its_pods() {
        let mut objects = Objects::default();
        objects.serverless_services.set_problem(None, Some("forbidden".to_owned()));
        objects.pods.set_problem(Some("lab"), Some("forbidden".to_owned()));
        assert!(objects.health().is_blind_to("lab") && !objects.health().is_blind_to("shop"));
        objects.outage = Some("away".to_owned());
        assert!(objects.health().is_blind_to("shop"));
    }
}
