//! Workloads that another autoscaler has, or that burstscale is told to scale and will not.

use std::collections::{HashMap, HashSet};

use tracing::warn;

use super::object::{Kind, Object};
use crate::config::{ACTION_LABEL, KubernetesConfig};

pub fn warn_of(objects: &[Object]) {
    let mut by_target = HashMap::new();
    for (index, scaler) in objects.iter().filter(|object| object.kind == Kind::Autoscaler).enumerate() {
        let target = scaler.at("spec.scaleTargetRef");
        // KEDA's default.
        let kind = target["kind"].as_str().unwrap_or("Deployment");
        // An object without a namespace gets whichever the input is applied to, so `None` lists every scaler.
        for scope in [Some(scaler.namespace()), None] {
            by_target.entry((kind, target["name"].as_str(), scope)).or_insert((index, scaler));
        }
    }
    warn_of_duplicate_names(objects);
    let is_scaled = |object: &&Object| {
        object.kind == Kind::Scalable && object.at("metadata.labels")[ACTION_LABEL] == "scale"
    };
    for workload in objects.iter().filter(is_scaled) {
        let scopes = workload.namespace().map_or([None; 2], |own| [Some(Some(own)), Some(None)]);
        let scalers = scopes
            .into_iter()
            .filter_map(|scope| by_target.get(&(workload.kind_name(), Some(workload.name()), scope)));
        if let Some((_, scaler)) = scalers.min_by_key(|(index, _)| index) {
            warn!(
                "{}: the {} {:?} scales it too, so burstscale will refuse to; remove that, or label the \
                 {} {ACTION_LABEL}=observe",
                workload.place,
                scaler.text("kind").unwrap_or_default(),
                scaler.name(),
                workload.kind_name().escape_debug(),
            );
        }
    }
}

/// Points to `import`, if an HPA or ScaledObject has a workload that burstscale knows nothing of.
pub fn warn_of_unimported(objects: &[Object]) {
    let labelled = objects.iter().filter(|object| !object.at("metadata.labels")[ACTION_LABEL].is_null());
    let labelled: HashSet<_> = labelled.map(|workload| (workload.namespace(), workload.name())).collect();
    let is_imported = |scaler: &Object| {
        let target = scaler.at("spec.scaleTargetRef.name").as_str().unwrap_or_default();
        [scaler.namespace(), None].into_iter().any(|namespace| labelled.contains(&(namespace, target)))
    };
    if let Some(scaler) = objects.iter().find(|it| it.kind == Kind::Autoscaler && !is_imported(it)) {
        warn!(
            "{}: the bounds and targets of a {} do not count here; `burstscale import` turns them into its \
             workload's annotations",
            scaler.place,
            scaler.kind_name(),
        );
    }
}

fn warn_of_duplicate_names(objects: &[Object]) {
    let mut kinds = HashMap::new();
    let is_labelled = |object: &&Object| {
        object.kind == Kind::Scalable && !object.at("metadata.labels")[ACTION_LABEL].is_null()
    };
    for workload in objects.iter().filter(is_labelled) {
        let first = *kinds.entry((workload.namespace(), workload.name())).or_insert(workload.kind_name());
        if first != workload.kind_name() {
            warn!(
                "{}: a {} has the same name, and only the older of the two will be a revision; take the label \
                 {ACTION_LABEL} off one of them",
                workload.place,
                first.escape_debug(),
            );
        }
    }
}

/// Warns of labelled workloads that the daemon would never see under this config.
pub fn warn_of_unwatched(objects: &[Object], config: Option<&KubernetesConfig>) {
    for workload in
        objects.iter().filter(|object| object.kind == Kind::Scalable && object.kind_name() != "Deployment")
    {
        let Some(version) = workload.value["apiVersion"].as_str() else { continue };
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        // Only the cluster knows a kind's plural, which may change its last letter.
        let mut stem = workload.kind_name().to_lowercase();
        stem.pop();
        let mut listed = config.iter().flat_map(|it| &it.workloads);
        if !listed.any(|resource| resource.group == group && resource.plural.starts_with(&stem)) {
            warn!(
                "{}: the config's kubernetes.workloads does not list its resource, so it is not watched",
                workload.place
            );
        }
    }
}
