//! Scaling settings in Kubernetes manifests, read as a cluster would read them.

mod config_maps;
mod conflicts;
mod daemon_config;
mod kserve;
mod misplaced;
mod object;
mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tracing::warn;

use super::Config;
use crate::revision::RevisionId;
use config_maps::ClusterWide;
use object::{Kind, Object};
pub use workload::ResolvedRevision;
use workload::Workload;

/// Without `config`, the first daemon's config in the files stands for it. Knative's cluster keys in the files
/// replace its own. If the files hold cluster-wide settings and no workload, the result is one revision, `*/*`,
/// without annotations.
pub fn read(paths: &[PathBuf], config: Option<&Config>) -> Result<Vec<ResolvedRevision>> {
    let mut objects = Vec::new();
    for path in paths {
        objects.extend(Object::all_in(path).with_context(|| path.display().to_string())?);
    }
    warn_of_skipped(&objects);
    conflicts::warn_of_unimported(&objects);
    let in_manifests = daemon_config::read_all(&objects)?;
    let config = config.or(in_manifests.first());
    let cluster_wide = ClusterWide::read(&objects, config.map(|it| it.cluster.clone()))?;
    if !objects.iter().any(|object| object.kind.is_workload()) {
        ensure!(
            objects.iter().any(|object| matches!(
                object.kind,
                Kind::ConfigMap(_) | Kind::DaemonConfig | Kind::KnativeServing
            )),
            "found no Knative Service, Configuration, Revision or PodAutoscaler, no InferenceService, no \
             Deployment or labelled workload, and no KnativeServing or ConfigMap that bears on scaling; give burstscale's own \
             config with --config"
        );
        let any = Workload { id: RevisionId::new("*", "*")?, ..Workload::named(&objects[0], "any")? };
        return Ok(Vec::from_iter(any.resolve(&cluster_wide)?));
    }
    conflicts::warn_of(&objects);
    if let Some(config) = config {
        conflicts::warn_of_unwatched(&objects, config.kubernetes.as_ref());
    }
    let mut checked = Vec::new();
    for object in objects.iter().filter(|object| object.kind.is_workload()) {
        misplaced::warn_of(object, &cluster_wide.cluster);
        let workloads = match object.kind {
            Kind::InferenceService => kserve::components(object, &cluster_wide),
            _ => Workload::of(object).map(|only| vec![only]),
        };
        for workload in workloads.with_context(|| object.place.clone())? {
            checked.extend(workload.resolve(&cluster_wide).with_context(|| object.place.clone())?);
        }
    }
    Ok(checked)
}

fn warn_of_skipped(objects: &[Object]) {
    let mut counts = BTreeMap::<_, usize>::new();
    for object in objects.iter().filter(|object| matches!(object.kind, Kind::Other | Kind::Autoscaler)) {
        let kind = match (object.value["kind"].as_str(), object.value["apiVersion"].as_str()) {
            (None, _) => "document without a kind".to_owned(),
            (Some("ConfigMap"), _) => format!("ConfigMap {:?}", object.name()),
            (Some(kind), Some(version)) => format!("{} of {}", kind.escape_debug(), version.escape_debug()),
            (Some(kind), None) => format!("{} without an apiVersion", kind.escape_debug()),
        };
        *counts.entry(kind).or_default() += 1;
    }
    if !counts.is_empty() {
        let kinds: Vec<_> = counts.iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
        warn!("skipped, as no setting is read from them: {}", kinds.join(", "));
    }
}
