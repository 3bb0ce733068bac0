//! Workloads with the annotations that stand for their HPAs and ScaledObjects.
//!
//! A scaler is read through [`fields::Section`], which reports each field that nothing has taken. So a field is
//! carried over, or named as a difference, or named as a loss.

mod behavior;
mod fields;
mod hpa;
mod keda;
mod plan;
mod prometheus;
mod targets;
mod workload;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::documents::tree::{describe, name};
use super::documents::{self, Document};
use super::objects::items;
use crate::autoscaler::settings::AutoscalerConfig;
use fields::{Report, Section};
use plan::Plan;
use prometheus::Tenants;
use targets::Workloads;

const HPA: &str = "HorizontalPodAutoscaler";
const SCALED_OBJECT: &str = "ScaledObject";
/// KEDA's other scalers, which do not set a workload's replicas from triggers of their own.
const OTHER_SCALERS: [&str; 2] = ["ScaledJob", "HTTPScaledObject"];
/// The fields of any object's metadata that have no bearing on scaling.
const METADATA: [&str; 14] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "uid",
    "selfLink",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

#[derive(Default)]
pub struct Imported {
    /// The workloads, as YAML. Nothing else is printed, since a Secret or a trigger may hold credentials.
    pub manifests: String,
    /// Where burstscale will behave otherwise, and what the daemon needs.
    pub differences: Vec<String>,
    /// What was not carried over.
    pub losses: Vec<String>,
}

/// Imports the scalers in `files`, each a name and a text, for a daemon with the settings `cluster`.
pub fn import(files: &[(String, String)], cluster: &Arc<AutoscalerConfig>) -> Result<Imported> {
    let documents = Document::read(files)?;
    let current = documents::current(&Vec::from_iter(documents.iter().map(|document| &document.object)));
    let mut imported = Imported::default();
    let scalers = scalers_by_workload(&current, &mut imported.losses);
    ensure!(
        !scalers.is_empty() || !imported.losses.is_empty(),
        "the input has no {HPA} or {SCALED_OBJECT}; give them with their workloads, as with `kubectl get deploy,hpa -o yaml`"
    );
    let (mut tenants, mut general) = (Tenants::default(), Vec::new());
    for (index, scalers) in scalers {
        let scaler = match only_scaler(&scalers) {
            Ok(scaler) => scaler,
            Err(cause) => {
                imported.losses.push(format!("{}: {cause}", describe(&documents[index].object)));
                continue;
            }
        };
        let report = Report::default();
        let plan = read(scaler, Plan::new(cluster, &report), &mut tenants);
        if let Some(annotated) = workload::annotated(&documents[index].object, &plan) {
            documents[index].print_edited(annotated, &mut imported.manifests)?;
        }
        let about = |text| format!("{}: {text}", describe(scaler));
        imported.differences.extend(report.differences.take().into_iter().map(about));
        imported.losses.extend(report.losses.take().into_iter().map(about));
        general.extend(report.general.take());
    }
    let mut said = HashSet::new();
    imported.differences.extend(general.into_iter().filter(|text| said.insert(text.clone())));
    Ok(imported)
}

/// Groups the scalers by the index of their workload.
fn scalers_by_workload<'a>(
    objects: &[(usize, &'a Value)],
    losses: &mut Vec<String>,
) -> BTreeMap<usize, Vec<&'a Value>> {
    let (workloads, mut scalers) = (Workloads::among(objects), BTreeMap::<_, Vec<_>>::new());
    for &(_, object) in objects {
        let target = match object["kind"].as_str().unwrap_or_default() {
            HPA | SCALED_OBJECT => workloads.target_of(object),
            kind if OTHER_SCALERS.contains(&kind) => Err("this kind has no counterpart".to_owned()),
            _ => continue,
        };
        match target {
            Ok(index) => scalers.entry(index).or_default().push(object),
            Err(cause) => losses.push(format!("{}: {cause}", describe(object))),
        }
    }
    scalers
}

/// The one scaler of a workload. The HPA that KEDA keeps for a ScaledObject is no second one.
fn only_scaler<'a>(scalers: &[&'a Value]) -> Result<&'a Value, String> {
    let hpa_name =
        |scaler: &&'a Value| scaler["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["name"].as_str();
    let named: HashSet<_> = scalers.iter().filter_map(hpa_name).collect();
    let is_kedas = |scaler: &Value| {
        let metadata = &scaler["metadata"];
        scaler["kind"] == HPA
            && (named.contains(name(scaler))
                || metadata["labels"]["app.kubernetes.io/managed-by"] == "keda-operator"
                || items(&metadata["ownerReferences"]).any(|owner| owner["kind"] == SCALED_OBJECT))
    };
    let has_scaled_object = scalers.iter().any(|scaler| scaler["kind"] == SCALED_OBJECT);
    match Vec::from_iter(scalers.iter().filter(|scaler| !(has_scaled_object && is_kedas(scaler))))[..] {
        [only] if !is_kedas(only) => Ok(only),
        [first, second, ..] => {
            Err(format!("both {} and {} scale it; give only one", describe(first), describe(second)))
        }
        _ => Err(format!(
            "KEDA made its HPA; give the {SCALED_OBJECT} too, as with `kubectl get scaledobjects -o yaml`"
        )),
    }
}

fn read<'a>(scaler: &Value, mut plan: Plan<'a>, tenants: &mut Tenants) -> Plan<'a> {
    let mut object = Section::new(String::new(), scaler.clone(), plan.report);
    object.pass_over(&["apiVersion", "kind", "status"]);
    let (mut metadata, mut spec) = (object.section("metadata"), object.section("spec"));
    metadata.pass_over(&METADATA);
    let mut annotations = metadata.section("annotations");
    annotations
        .keep_only(|key| key.split_once('/').is_some_and(|(domain, _)| domain.contains("autoscaling")));
    // The workload was found by these. KEDA reads the container only for the variables of other triggers.
    spec.section("scaleTargetRef").pass_over(&["apiVersion", "kind", "name", "envSourceContainerName"]);
    if scaler["kind"] == HPA {
        hpa::read(spec, annotations, &mut plan);
    } else {
        keda::read(spec, annotations, &mut plan, tenants);
    }
    plan
}
