//! Revisions from labelled workloads: Deployments, and any other objects with a scale subresource.

mod effective;
pub mod installs;
mod merge;
pub mod resources;
pub mod services;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use merge::merge;

use super::cache::{Objects, PodSelection, Workload};
use super::found::{self, DiscoveredRevision, WarningEvent};
use super::objects::{Pod, StartFailure};
use super::store::{Key, Store};
use crate::autoscaler::sample::{Failure, Reason};
use crate::autoscaler::scaling::Origin;
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;
use crate::config::{ACTION_LABEL, DeploymentConfig, Port};
use crate::revision::{
    self, Action, Endpoint, LoadSource, NoPod, PodSet, Refusal, RefusalReason, RevisionId, Source, Spec,
};
use services::Routing;

/// How long a Deployment's status may lag behind its new pods.
const STATUS_LAG: Duration = Duration::from_secs(10);

/// Adds to `dirty` the revisions that these changes bear on.
pub fn mark_dirty(objects: &mut Objects, pods: &[(Key, Arc<Pod>)], dirty: &mut HashSet<RevisionId>) {
    let slices = objects.endpoint_slices.take_touched().into_iter();
    let of_slices = slices
        .map(|(key, slice)| RevisionId { namespace: key.namespace, name: slice.workload.as_str().into() });
    for id in objects.workloads.take_touched().into_iter().map(|(id, _)| id).chain(of_slices) {
        objects.reindex(&id);
        dirty.insert(id);
    }
    if !objects.installs.others.take_touched().is_empty() {
        dirty.extend(objects.workloads.all().map(|(id, _)| id.clone()));
    }
    for (key, hpa) in objects.hpas.take_touched() {
        dirty.insert(RevisionId { namespace: key.namespace, name: hpa.workload.as_str().into() });
    }
    let built_in = objects.built_in_slices.take_touched().into_iter();
    let built_in =
        built_in.map(|(key, slice)| Key { namespace: key.namespace, name: slice.service.as_str().into() });
    let mut services = HashMap::<_, HashSet<_>>::new();
    for key in objects.services.take_touched().into_iter().map(|(key, _)| key).chain(built_in) {
        services.entry(key.namespace).or_default().insert(key.name);
    }
    for (namespace, names) in services {
        let users = objects.workloads.within(&namespace);
        let users = users.filter(|(_, workload)| workload.service().is_some_and(|name| names.contains(name)));
        dirty.extend(users.map(|(id, _)| id.clone()));
    }
    dirty.extend(pods.iter().filter_map(|(key, pod)| {
        Some(RevisionId { namespace: key.namespace.clone(), name: pod.deployment.clone()? })
    }));
    for (key, pod) in pods {
        for (id, _) in objects.resources.iter().flat_map(|it| it.scales.within(&key.namespace)) {
            if !dirty.contains(id)
                && objects.workloads.get(id).is_some_and(|it| it.members.depend_on(id, pod))
            {
                dirty.insert(id.clone());
            }
        }
    }
}

/// Whether enough has been listed to tell the workload's pods, where they take requests, and that it has its name.
pub fn is_synced(objects: &Objects, namespace: &str, workload: &Workload) -> bool {
    // What cannot be listed must not stop the scaling.
    fn has_asked<T: PartialEq>(store: &Store<T>, namespace: &str) -> bool {
        store.has_listed(namespace) || store.problem().is_some()
    }
    let knows_routes =
        has_asked(&objects.services, namespace) && has_asked(&objects.endpoint_slices, namespace);
    objects.pods.has_listed(namespace)
        && workload.members != PodSelection::Unread
        && (!objects.deployments.is_watched() || has_asked(&objects.deployments, namespace))
        && objects.resources.iter().all(|it| has_asked(&it.objects, namespace))
        && (knows_routes || workload.service().is_none())
}

/// The other autoscaler that has the workload.
pub fn rival(objects: &Objects, id: &RevisionId, workload: &Workload) -> Option<Refusal> {
    let (kind, advice) =
        (&workload.api.kind, format!("so it is only observed; label it {ACTION_LABEL}=observe"));
    if workload.object.is_knatives {
        let message = format!("Knative already scales this {kind}, {advice}");
        return Some(Refusal { reason: RefusalReason::ScaledByKnative, message });
    }
    if let Some(lease) = installs::rival(objects, id, workload) {
        let unread =
            if objects.installs.others.get(lease).is_none() { ", which has not been read" } else { "" };
        let message = format!(
            "another install of burstscale already scales this {kind}, under the Lease {lease}{unread}, so it is only \
             observed; keep the installs apart by their namespaces or a selector"
        );
        return Some(Refusal { reason: RefusalReason::ScaledByOtherInstall, message });
    }
    let (hpa, _) = objects.hpa_of(id, workload)?;
    let message = format!(
        "the HorizontalPodAutoscaler {} already scales this {kind}, {advice}, or delete the HPA",
        hpa.name
    );
    Some(Refusal { reason: RefusalReason::ScaledByHpa, message })
}

/// What is wrong with the objects themselves, the gravest first.
fn events(id: &RevisionId, workload: &Workload) -> Vec<WarningEvent> {
    let Workload { effective, api, .. } = workload;
    let mut own = Vec::from_iter(
        effective.invalid.as_ref().map(|invalid| found::invalid_settings(invalid, effective.action)),
    );
    if let PodSelection::Unknown(reason) = &workload.members {
        let message = format!("the {} is not scaled, as its pods are unknown: {reason}", api.kind);
        own.push(Refusal { reason: RefusalReason::UnfitScale, message });
    }
    let taken = workload.namesakes.iter().map(|namesake| {
        let (name, kind) = (&id.name, &namesake.api.kind);
        let message = format!(
            "the {kind} {name} is left alone, as the {} {name} is the revision of that name; take the label \
             {ACTION_LABEL} off one of them",
            api.kind
        );
        WarningEvent {
            about: namesake.clone(),
            refusal: Refusal { reason: RefusalReason::NameTaken, message },
        }
    });
    own.into_iter()
        .map(|refusal| WarningEvent { about: workload.involved_object(), refusal })
        .chain(taken)
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Appearance {
    /// The workload was there when the daemon started.
    AtTheStart,
    JustNow,
    /// The workload is a revision already.
    Before,
}

pub fn find(objects: &Objects, id: &RevisionId, workload: &Workload, seen: Appearance) -> DiscoveredRevision {
    let (Workload { effective, members, .. }, events) = (workload, events(id, workload));
    let (config, unknown_keys) = DeploymentConfig::read(&effective.annotations, &effective.cluster);
    let warnings = unknown_keys.iter().map(|key| format!("ignored the {key}")).collect();
    let first_refusal = events.first().map(|it| it.refusal.clone());
    // Without a route, even after a restart, its requests would get 404 or go to pods that are gone.
    let has_a_use =
        effective.last_valid.is_some() || effective.action == Action::Scale || workload.service().is_some();
    let Some(config) =
        config.ok().filter(|_| seen == Appearance::Before || (has_a_use && members.are_known()))
    else {
        return DiscoveredRevision {
            spec: None,
            pods: PodSet::default(),
            refusal: first_refusal,
            about: Some(workload.involved_object()),
            events,
            warnings,
        };
    };
    let mut config = config.for_ports(members.pods(&objects.pods, id).flat_map(|(_, pod)| pod.port_names()));
    let refusal = rival(objects, id, workload).filter(|_| effective.action == Action::Scale);
    let action = if refusal.is_none() && members.are_known() { effective.action } else { Action::Observe };

    let (routing, fault) = services::routing(objects, id, workload);
    let (service, request_port) = match &routing {
        Routing::To { service, port, .. } => (service, Some(&port.target)),
        Routing::Off | Routing::Unknown => (&config.spec.service, None),
    };
    if fault.is_none()
        && request_port.is_some_and(|port| passes_sidecars(members.pods(&objects.pods, id), &config, port))
    {
        config.spec.load_source = config.spec.load_source.behind_a_sidecar();
    }
    let mut pods = ready_pods(objects, id, workload, &config, request_port);
    let is_routed = request_port.is_some() && fault.is_none();
    let refusal = first_refusal.or(refusal).or_else(|| {
        let outcome = if routing == Routing::Off { "are not routed" } else { "keep their route" };
        let message = format!("requests {outcome}, and the last pod stays: {}", fault?);
        Some(Refusal { reason: RefusalReason::UnfitService, message })
    });
    pods.no_activator = !(action == Action::Scale && is_routed && objects.has_activators);
    pods.invalid_settings = effective.last_valid.is_none();
    pods.bypasses_activator = routing.bypasses_activators(objects.slices_of(id, workload).map(|(_, it)| it));
    // The grace period must not run on a stale slice, since a budget removes the last pod on the decision alone.
    pods.bypasses_activator |= request_port.is_some() && !objects.has_fresh_slices(&id.namespace);
    pods.ports = routing.ports(objects, id, workload);
    let hosts = config.spec.hosts.clone().map(|mut hosts| {
        hosts.extend([service.clone(), format!("{service}.{}", id.namespace)]);
        hosts
    });
    let hpa = objects.hpa_of(id, workload).filter(|_| objects.hpas.is_fresh(&id.namespace));
    pods.rival.desired_pods = hpa.and_then(|(_, hpa)| hpa.desired_replicas);
    pods.no_pod = no_pod(objects, id, workload, &config.spec.settings);
    pods.waking_since = waking_since(objects, id, workload, &config.spec.settings);
    let is_new = (seen == Appearance::JustNow || pods.waking_since.is_some())
        && workload.object.is_unchanged
        && pods.pods.is_empty()
        && (1..=config.spec.settings.initial_scale).contains(&workload.replicas);
    pods.origin = match action {
        Action::Scale if is_new => Origin::New,
        _ if pods.waking_since.is_some() => Origin::Waking,
        Action::Scale => Origin::Scaled,
        Action::Observe => Origin::Existing,
    };
    let source = if *members == PodSelection::OfDeployment { Source::Deployment } else { Source::Workload };
    DiscoveredRevision {
        spec: Some(Spec { id: config.is_https.then(|| id.clone()), source, action, hosts, ..config.spec }),
        pods,
        refusal,
        about: Some(workload.involved_object()),
        events,
        warnings,
    }
}

/// Why no pod starts, or `None` while any may yet. Of several causes, this gives the one that is waited for longest.
fn no_pod(objects: &Objects, id: &RevisionId, workload: &Workload, settings: &Settings) -> Option<NoPod> {
    let failures: Option<Vec<_>> =
        workload.members.pods(&objects.pods, id).map(|(_, pod)| pod.start_failure).collect();
    let not_created = workload.object.has_replica_failure.then_some(StartFailure::NotCreated);
    let all = failures.filter(|_| workload.replicas > 0)?.into_iter().chain(not_created);
    all.map(|start_failure| start_failure.no_pod(settings.progress_deadline)).max_by_key(|it| it.hold_seconds)
}

/// An outage makes a Deployment unavailable too, and must not count as a wake, which may end at zero. It has
/// pods from before that moment, or more replicas than a wake asks for.
fn waking_since(
    objects: &Objects,
    id: &RevisionId,
    workload: &Workload,
    settings: &Settings,
) -> Option<Second> {
    let since = workload.object.unavailable_since?;
    let is_starting =
        |pod: &Pod| pod.ready.is_none() && pod.created.is_some_and(|it| since.since(it) <= STATUS_LAG);
    let first_pods = settings.initial_scale.max(settings.activation_scale).max(1);
    ((1..=first_pods).contains(&workload.replicas)
        && workload.members.pods(&objects.pods, id).all(|(_, pod)| is_starting(pod)))
    .then_some(since)
}

/// Whether the Service leads to a sidecar in each pod, and the app has its metrics endpoint where an app behind a
/// sidecar does.
fn passes_sidecars<'a>(
    pods: impl Iterator<Item = (&'a Key, &'a Pod)>,
    config: &DeploymentConfig,
    request_port: &Port,
) -> bool {
    let passes = |pod: &Pod| {
        let port = pod.port(request_port);
        port.is_some_and(|port| pod.is_a_proxy_port(port)) && port != metrics_port(config, pod)
    };
    let mut pods = pods.peekable();
    !config.is_https
        && config.path == Endpoint::DEFAULT_PATH
        && pods.peek().is_some()
        && pods.all(|(_, pod)| passes(pod))
}

/// The port of the metrics endpoint that the annotations speak of.
fn metrics_port(config: &DeploymentConfig, pod: &Pod) -> Option<u16> {
    match (&config.port, config.preset) {
        (Some(port), _) => pod.port(port),
        (None, Some(preset)) => Some(pod.preset_port(preset)),
        (None, None) if config.reads_the_app() => pod.app_port,
        (None, None) => Some(pod.stats_port()),
    }
}

fn ready_pods(
    objects: &Objects,
    id: &RevisionId,
    workload: &Workload,
    config: &DeploymentConfig,
    request_port: Option<&Port>,
) -> PodSet {
    let mut set = workload.members.count(&objects.pods, id);
    match &workload.members {
        PodSelection::Unknown(reason) => {
            set.problem = Some(Failure::new(Reason::Unreachable, reason.clone()))
        }
        _ => set.expected = Some(workload.replicas),
    }
    let starting =
        workload.members.pods(&objects.pods, id).filter_map(|(_, pod)| pod.early_address(request_port?));
    set.starting = starting.collect();
    for (key, pod) in workload.members.pods(&objects.pods, id).filter(|(_, pod)| pod.ready.is_some()) {
        if let Some(port) = metrics_port(config, pod) {
            let (port, app_port) = match config.spec.load_source {
                LoadSource::SidecarAndMetrics(_) => (pod.stats_port(), Some(port)),
                _ => (port, pod.app_port),
            };
            let request_port = request_port.and_then(|port| pod.port(port));
            set.pods.extend(found::to_scrape(key, pod, port, &config.path).map(|scraped| revision::Pod {
                endpoint: scraped.endpoint.with_https(config.is_https),
                request_port,
                app_port,
                ..scraped
            }));
            continue;
        }
        let named =
            if let Some(Port::Name(name)) = &config.port { format!(" named {name}") } else { String::new() };
        let detail = format!("the pod {} declares no port{named}; set burstscale/port", key.name);
        set.problem = Some(Failure::new(Reason::Unreachable, detail));
    }
    set
}
