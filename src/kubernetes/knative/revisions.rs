//! Revisions from Knative's PodAutoscalers.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use metrics::{describe_gauge, gauge};
use tracing::{error, info, warn};

use super::network::Network;
use crate::autoscaler::scaling::Origin;
use crate::autoscaler::settings::{Annotations, AutoscalerConfig, Definition, Invalid, Prefix};
use crate::kubernetes::cache::Objects;
use crate::kubernetes::found::{self, DiscoveredRevision, InvolvedObject};
use crate::kubernetes::last_valid::{LastValid, valid_part};
use crate::kubernetes::objects::{Pod, PodAutoscaler, RevisionDeployment};
use crate::kubernetes::store::Key;
use crate::kubernetes::watch::resource;
use crate::revision::{Action, Endpoint, PodSet, RevisionId, RivalDecision, Source, Spec};

const CONFIG_VALID: &str = "burstscale_knative_config_valid";

pub struct Knative {
    /// The namespace of config-autoscaler.
    namespace: String,
    /// The last valid config-autoscaler, while there is one.
    cluster: Option<Arc<AutoscalerConfig>>,
    /// config-autoscaler is invalid and no valid one is known, so that the file's keys stand in.
    lacks_its_config: bool,
    /// `None` until config-network has been listed.
    network: Option<Network>,
    has_missed_network: bool,
    pods_by_revision: HashMap<RevisionId, BTreeSet<Key>>,
    action: Action,
}

impl Knative {
    pub fn new(namespace: &str, action: Action) -> Self {
        describe_gauge!(
            CONFIG_VALID,
            "0 while config-autoscaler is invalid, and the keys from before it stand."
        );
        Self {
            namespace: namespace.to_owned(),
            cluster: None,
            lacks_its_config: false,
            network: None,
            has_missed_network: false,
            pods_by_revision: HashMap::new(),
            action,
        }
    }

    /// Whether enough has been listed to tell the namespace's revisions, their pods and settings.
    pub fn is_synced(&self, objects: &Objects, namespace: &str) -> bool {
        objects.autoscalers.has_listed(namespace)
            && objects.pods.has_listed(namespace)
            && objects.config_maps.has_listed(&self.namespace)
            && (objects.revisions.has_listed(namespace)
                || (self.action == Action::Observe && objects.revisions.problem().is_some()))
            && (self.action == Action::Observe
                || (objects.revision_deployments.has_listed(namespace)
                    && objects.serverless_services.has_listed(namespace)))
    }

    /// Adds to `dirty` the revisions that these changes bear on.
    pub fn mark_dirty(
        &mut self,
        objects: &mut Objects,
        pods: &[(Key, Arc<Pod>)],
        dirty: &mut HashSet<RevisionId>,
    ) {
        dirty.extend(objects.autoscalers.take_touched().into_iter().map(|(id, _)| id));
        dirty.extend(objects.revisions.take_touched().into_iter().map(|(id, _)| id));
        dirty.extend(objects.serverless_services.take_touched().into_iter().map(|(id, _)| id));
        let deployments = objects.revision_deployments.take_touched().into_iter();
        dirty.extend(
            deployments.map(|(key, deployment)| RevisionId { name: deployment.revision.clone(), ..key }),
        );
        if !objects.config_maps.take_touched().is_empty() {
            self.read_config(objects);
            dirty.extend(objects.autoscalers.all().map(|(id, _)| id.clone()));
        }
        if self.read_network(objects) {
            dirty.extend(objects.autoscalers.all().map(|(id, _)| id.clone()));
        }
        for (key, version) in pods {
            let Some(name) = version.revision.clone() else { continue };
            let id = RevisionId { namespace: key.namespace.clone(), name };
            let keys = self.pods_by_revision.entry(id.clone()).or_default();
            if objects.pods.get(key).is_some_and(|pod| pod.revision == version.revision) {
                keys.insert(key.clone());
            } else {
                keys.remove(key);
            }
            if keys.is_empty() {
                self.pods_by_revision.remove(&id);
            }
            dirty.insert(id);
        }
    }

    /// Reads config-network, and returns whether it has changed.
    fn read_network(&mut self, objects: &mut Objects) -> bool {
        let store = &mut objects.network;
        store.take_touched();
        if !store.has_listed(&self.namespace) {
            if let Some(problem) = store.problem().filter(|_| !self.has_missed_network) {
                info!(problem, "cannot read config-network, which only scraping through a mesh takes");
                self.has_missed_network = true;
            }
            return false;
        }
        let network = Network::parse(store.all().next().map(|(_, config_map)| &config_map.0));
        let has_changed = self.network.replace(network) != Some(network);
        if has_changed {
            info!(?network, "read config-network");
        }
        has_changed
    }

    fn read_config(&mut self, objects: &Objects) {
        let keys = objects.config_maps.all().next().map(|(_, config_map)| &config_map.0);
        for unknown in keys.into_iter().flat_map(AutoscalerConfig::unknown_keys) {
            warn!("config-autoscaler: ignored the {unknown}");
        }
        let parsed = keys.cloned().map(AutoscalerConfig::parse).transpose();
        gauge!(CONFIG_VALID).set(u8::from(parsed.is_ok()));
        self.lacks_its_config = parsed.is_err() && self.cluster.is_none();
        match parsed {
            Ok(cluster) => {
                info!(exists = cluster.is_some(), "read config-autoscaler");
                self.cluster = cluster.map(Arc::new);
            }
            Err(invalid) => error!(%invalid, "config-autoscaler is invalid; the keys from before it stand"),
        }
    }

    /// `file` gives the cluster keys where there is no config-autoscaler.
    pub fn find(
        &self,
        objects: &Objects,
        id: &RevisionId,
        file: &Arc<AutoscalerConfig>,
        last_valid: &mut Option<LastValid<PodAutoscaler>>,
    ) -> Option<DiscoveredRevision> {
        let autoscaler = &with_revision_annotations(objects, id)?;
        let definition = Definition {
            cluster: match &self.cluster {
                Some(own) if own.declared == file.declared => own.clone(),
                Some(own) => Arc::new(AutoscalerConfig::clone(own).with_declarations_of(file)),
                None => file.clone(),
            },
            annotations: autoscaler.annotations.clone(),
            container_concurrency: autoscaler.container_concurrency.clone().unwrap_or(0),
        };
        definition.check_class().ok()?;
        let deployment = objects.deployment_of(id).map(|(_, it)| it);
        let own = Self::spec(definition.clone(), deployment);
        let invalid = autoscaler.container_concurrency.clone().err().or(own.as_ref().err().cloned());
        let is_scaled = self.action == Action::Scale;
        let uid = |autoscaler: &PodAutoscaler| autoscaler.target.as_ref().map(|target| target.uid.clone());
        let spec = if invalid.is_none() {
            *last_valid = Some(LastValid { object: autoscaler.clone(), cluster: definition.cluster.clone() });
            own.ok()
        } else {
            let last = last_valid.as_ref().filter(|last| is_scaled && uid(&last.object) == uid(autoscaler));
            last.and_then(|last| Self::last_valid_spec(last, &definition, deployment))
        };
        let invalid_settings = is_scaled && (spec.is_none() || self.lacks_its_config);
        let spec =
            spec.or_else(|| is_scaled.then(|| Self::valid_part_spec(autoscaler, &definition, deployment))?);

        let keys = self.pods_by_revision.get(id);
        let counted = found::count(keys.into_iter().flatten().filter_map(|key| objects.pods.get(key)));
        let staying = Some(counted.existing - counted.draining).filter(|&pods| pods > 0);
        let pods = keys.into_iter().flatten().filter_map(|key| {
            let pod = objects.pods.get(key)?;
            found::to_scrape(key, pod, pod.stats_port(), Endpoint::DEFAULT_PATH)
        });
        let serverless = objects.serverless_services.get(id);
        let proxy_mode = serverless.map(|it| it.spec.proxy_mode);
        let mesh =
            self.network.zip(serverless).and_then(|(network, it)| network.mesh(id, &it.private_service));
        let refusal = invalid.as_ref().map(|it| found::invalid_settings(it, self.action));
        let about = uid(autoscaler)
            .filter(|_| is_scaled)
            .map(|uid| InvolvedObject { api: Arc::new(resource::<PodAutoscaler>()), uid });
        let own_keys = objects.autoscalers.get(id)?.annotations.own_keys();
        let left_over = own_keys.filter(|&key| !autoscaler.annotations.own_keys().any(|kept| kept == key));
        let warnings = left_over
            .map(|key| format!("ignored {key} on the PodAutoscaler, as its Revision does not have it"))
            .chain(autoscaler.unknown_keys.iter().map(|key| format!("ignored the {key}")));
        Some(DiscoveredRevision {
            refusal,
            about,
            events: Vec::new(),
            spec: spec.map(|spec| Spec {
                service: autoscaler.service.clone(),
                action: self.action,
                mesh,
                ..spec
            }),
            pods: PodSet {
                pods: pods.collect(),
                expected: deployment.map(|it| it.replicas).or(autoscaler.desired_scale).or(staying),
                origin: match autoscaler.origin {
                    Origin::Existing if is_scaled => Origin::Scaled,
                    origin => origin,
                },
                waking_since: autoscaler.waking_since,
                bypasses_activator: proxy_mode == Some(false)
                    || (is_scaled && !serverless.is_some_and(|it| it.is_on_activators)),
                unreachable: autoscaler.unreachable,
                invalid_settings,
                rival: RivalDecision { desired_pods: autoscaler.desired_scale, proxy_mode },
                ..counted
            },
            warnings: warnings.collect(),
        })
    }

    /// The spec under the settings of `last`, with as much of the cluster keys and the pause of `present` as is valid.
    fn last_valid_spec(
        last: &LastValid<PodAutoscaler>,
        present: &Definition,
        deployment: Option<&RevisionDeployment>,
    ) -> Option<Spec> {
        let container_concurrency = last.object.container_concurrency.clone().ok()?;
        let (before, asked) = (last.object.annotations.written(), present.annotations.written());
        last.fall_back(&before, &asked, &present.cluster, |written, cluster| {
            let (annotations, _) = Annotations::pick(written, Prefix::Required);
            Self::spec(
                Definition { cluster: cluster.clone(), annotations, container_concurrency },
                deployment,
            )
            .ok()
        })
    }

    /// The spec under the valid part of the annotations. Knative's webhook does not check our annotations, and a
    /// revision that nobody scales can neither turn ready nor wake.
    fn valid_part_spec(
        autoscaler: &PodAutoscaler,
        definition: &Definition,
        deployment: Option<&RevisionDeployment>,
    ) -> Option<Spec> {
        let spec = |written: &_| {
            let (annotations, _) = Annotations::pick(written, Prefix::Required);
            Self::spec(Definition { annotations, ..definition.clone() }, deployment).ok()
        };
        let (written, replicas) = (definition.annotations.written(), deployment.map_or(0, |it| it.replicas));
        let part =
            |written: &_| valid_part::of(written, &definition.cluster, replicas, |it| spec(it).is_some());
        let mut kept = part(&written);
        // A mistake is usually mended by a new revision. The old one then needs no room, and must not be held.
        if autoscaler.unreachable && !kept.contains_key(valid_part::BUDGET) {
            kept = part(&written.into_iter().filter(|(key, _)| key != valid_part::BUDGET).collect());
        }
        spec(&kept)
    }

    fn spec(mut definition: Definition, deployment: Option<&RevisionDeployment>) -> Result<Spec, Invalid> {
        if let Some(seconds) = deployment.and_then(|it| it.progress_deadline) {
            definition.annotations.set_default("progress-deadline", &format!("{seconds}s"));
        }
        Spec::new(Source::Knative, definition)
    }
}

/// The PodAutoscaler with its Revision's `burstscale/` annotations. Knative copies those, but never removes one.
fn with_revision_annotations(objects: &Objects, id: &RevisionId) -> Option<Arc<PodAutoscaler>> {
    let autoscaler = objects.autoscalers.shared(id)?;
    let annotations =
        objects.revisions.get(id).map(|revision| autoscaler.annotations.with_own_of(&revision.0));
    Some(match annotations.filter(|annotations| *annotations != autoscaler.annotations) {
        Some(annotations) => Arc::new(PodAutoscaler { annotations, ..PodAutoscaler::clone(autoscaler) }),
        None => autoscaler.clone(),
    })
}
