//! From what an object says of one revision to that revision's settings.

use std::collections::BTreeMap;

use anyhow::Result;
use tracing::warn;

use super::config_maps::{ClusterWide, Sourced};
use super::object::{Kind, Object, as_text};
use crate::autoscaler::settings::{
    Annotations, AutoscalerConfig, COUNT, Definition, NotOurs, Prefix, SettingWithSource,
};
use crate::config::{ACTION, ACTION_LABEL, DeploymentConfig};
use crate::revision::{RevisionId, Source, Spec};

const PROGRESS_DEADLINE: &str = "serving.knative.dev/progress-deadline";

pub struct ResolvedRevision {
    pub id: RevisionId,
    pub spec: Spec,
    /// Maps a source, as the definition names it, to the field or ConfigMap that filled it in.
    pub origins: BTreeMap<String, String>,
}

impl ResolvedRevision {
    pub fn explain(&self) -> Vec<SettingWithSource> {
        let mut explained = self.spec.explain();
        for setting in &mut explained {
            let parts = setting.source.split(SettingWithSource::CAPS);
            let origins = parts.map(|part| self.origins.get(part).map_or(part, String::as_str));
            setting.source = Vec::from_iter(origins).join(SettingWithSource::CAPS);
        }
        explained
    }
}

pub struct Workload<'a> {
    pub object: &'a Object,
    pub id: RevisionId,
    pub annotations: BTreeMap<String, String>,
    /// The `containerConcurrency`. `None` leaves it to config-defaults, and 0 does not.
    pub hard_limit: Option<u32>,
    /// See [`ResolvedRevision::origins`].
    pub origins: BTreeMap<String, String>,
}

impl<'a> Workload<'a> {
    /// A workload with no setting of its own yet.
    pub fn named(object: &'a Object, name: &str) -> Result<Self> {
        let id = RevisionId::new(object.namespace().unwrap_or(RevisionId::DEFAULT_NAMESPACE), name)?;
        Ok(Self { object, id, annotations: BTreeMap::new(), hard_limit: None, origins: BTreeMap::new() })
    }

    pub fn of(object: &'a Object) -> Result<Self> {
        let mut workload = Self::named(object, object.name())?;
        let has_template = matches!(object.kind, Kind::Service | Kind::Scalable);
        let template = if has_template { "spec.template." } else { "" };
        workload.annotations = object.strings(&format!("{template}metadata.annotations"));
        if object.kind == Kind::Scalable {
            workload.annotations.extend(object.strings("metadata.annotations"));
            if let Some(action) = object.at("metadata.labels").get(ACTION_LABEL) {
                ACTION.check(ACTION_LABEL, &as_text(action))?;
            }
        } else {
            workload.read_hard_limit(&format!("{template}spec.containerConcurrency"))?;
        }
        if object.at("spec.runLatest").is_object() {
            warn!("{}: spec.runLatest is of the retired v1alpha1 API, and is not read", object.place);
        }
        Ok(workload)
    }

    pub fn read_hard_limit(&mut self, path: &str) -> Result<()> {
        self.hard_limit = self.object.text(path).map(|text| COUNT.check(path, &text)).transpose()?;
        Ok(())
    }

    /// Sets an annotation from something else in the input.
    pub fn annotate(&mut self, key: &str, Sourced { value, source }: Sourced<String>) {
        self.annotations.insert(key.to_owned(), value);
        self.origins.insert(format!("annotation {key}"), source);
    }

    fn take_knatives_defaults(&mut self, cluster_wide: &ClusterWide) -> Result<()> {
        let has_deadline = self.annotations.contains_key(PROGRESS_DEADLINE);
        if let Some(deadline) = cluster_wide.progress_deadline.clone().filter(|_| !has_deadline) {
            self.annotate(PROGRESS_DEADLINE, deadline);
        }
        // A PodAutoscaler is a copy of what its Revision was admitted with, and leaves out a 0.
        if self.object.kind == Kind::PodAutoscaler {
            return Ok(());
        }
        let mut key = "containerConcurrency";
        if let (None, Some(Sourced { value, source })) = (self.hard_limit, &cluster_wide.hard_limit) {
            (self.hard_limit, key) = (Some(*value), source);
            self.origins.insert("container-concurrency".to_owned(), source.clone());
        }
        // `*/*` stands for revisions that may each have a limit of their own.
        if self.object.kind.is_workload() || self.hard_limit.is_some_and(|limit| limit > 0) {
            cluster_wide.check_hard_limit(&self.object.place, key, self.hard_limit.unwrap_or(0))?;
        }
        Ok(())
    }

    /// Gives `None` if the workload belongs to another autoscaler.
    pub fn resolve(mut self, cluster_wide: &ClusterWide) -> Result<Option<ResolvedRevision>> {
        let (place, cluster) = (&self.object.place, &cluster_wide.cluster);
        let (deployment, unknown_keys) = if self.object.kind == Kind::Scalable {
            let (deployment, unknown_keys) = DeploymentConfig::read(&self.annotations, cluster);
            (Some(deployment), unknown_keys)
        } else {
            self.take_knatives_defaults(cluster_wide)?;
            (None, Annotations::pick(&self.annotations, Prefix::Required).1)
        };
        for unknown in unknown_keys {
            warn!("{place}: ignored the {unknown}");
        }
        if self.annotations.contains_key("autoscaling.knative.dev/scale-to-zero-grace-period") {
            warn!("{place}: {}", AutoscalerConfig::RETENTION_ADVICE);
        }
        let definition = Definition {
            cluster: cluster.clone(),
            annotations: Annotations::pick(&self.annotations, Prefix::Required).0,
            container_concurrency: self.hard_limit.unwrap_or(0),
        };
        if let Err(NotOurs(class)) = definition.check_class() {
            warn!("{place}: skipped {}, because another autoscaler has it; {class}", self.id);
            return Ok(None);
        }
        let spec = match deployment.transpose()? {
            Some(config) => Ok(config.for_ports(self.port_names()).spec),
            None => Spec::new(Source::Knative, definition),
        };
        let spec = spec.map_err(|mut invalid| {
            if let Some(origin) = self.origins.get(&format!("annotation {}", invalid.key)) {
                invalid.key.clone_from(origin);
            }
            invalid
        })?;
        Ok(Some(ResolvedRevision { id: self.id, spec, origins: self.origins }))
    }

    fn port_names(&self) -> impl Iterator<Item = &str> {
        let containers = ["containers", "initContainers"]
            .into_iter()
            .filter_map(|key| self.object.at("spec.template.spec")[key].as_array());
        let ports = containers.flatten().filter_map(|container| container["ports"].as_array());
        ports.flatten().filter_map(|port| port["name"].as_str())
    }
}
