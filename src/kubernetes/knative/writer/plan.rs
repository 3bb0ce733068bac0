//! The writes that make Knative's objects follow a decision.

use std::time::Duration;

use super::conditions;
use super::observed::ObservedRevision;
use super::write::Write::{self, CreateServerless, Probe, Replicas, UpdateServerless, UpdateStatus};
use crate::autoscaler::scaling::{Decision, LimitKind};
use crate::autoscaler::settings::{BurstCapacity, Settings};
use crate::kubernetes::objects::{ConditionStatus, ServerlessService, ServerlessSpec};
use crate::kubernetes::writer::replicas;
use crate::kubernetes::writer::write::Write::Scale;

const INITIAL_ACTIVATORS: u32 = 2;
/// How long Knative's replicas take to see a new holder, and forward the activators' reports to it.
const MAX_REPORT_DELAY: Duration = Duration::from_secs(4);

pub struct DesiredRevision<'a> {
    pub count: replicas::DesiredReplicas,
    pub decision: &'a Decision,
    pub led_for: Duration,
}

/// What helps requests comes first, and what takes pods away comes last, after the path has changed.
pub fn plan(decided: Option<&DesiredRevision>, observed: &ObservedRevision) -> Vec<Write> {
    let ObservedRevision { target, status, .. } = observed;
    let spec = |proxy_mode, activators| ServerlessSpec {
        proxy_mode,
        activators,
        deployment: target.deployment.clone(),
        protocol: target.protocol.clone(),
    };
    let Some(serverless) = observed.serverless else {
        return vec![CreateServerless(spec(true, INITIAL_ACTIVATORS))];
    };
    let is_ours = serverless.owner.as_ref() == Some(&target.uid);
    let decided = decided.filter(|_| is_ours && !serverless.private_service.is_empty());
    let wanted = decided.and_then(|it| desired_scale(it, observed));

    let present = &serverless.spec;
    let next = decided.map_or_else(
        || spec(present.proxy_mode, present.activators),
        |decided| {
            spec(
                proxy_mode(decided, wanted, present.proxy_mode, observed.settings),
                decided.decision.routing.map_or(present.activators, |routing| routing.desired_activators),
            )
        },
    );
    let route = (is_ours && next != *present)
        .then(|| UpdateServerless { version: serverless.version.clone(), spec: next });
    let next = conditions::status(observed, serverless, wanted);
    let report =
        (next != **status).then(|| UpdateStatus { version: target.version.clone(), status: Box::new(next) });

    let scale = decided.map(|it| scale(it, observed, serverless, wanted)).unwrap_or_default();
    let is_up = matches!(scale[..], [Replicas(Scale { from, to })] if to > from);
    let (before, after) = if is_up { (scale, vec![]) } else { (vec![], scale) };
    before.into_iter().chain(route).chain(report).chain(after).collect()
}

/// Knative's `desiredScale`, which is 0 from the moment that the revision is inactive, although its last pod may stay.
/// `None` leaves the status as it is.
fn desired_scale(
    &DesiredRevision { count, decision, led_for }: &DesiredRevision,
    observed: &ObservedRevision,
) -> Option<u32> {
    let may_turn_inactive =
        count.knows_the_load && count.knows_the_term && led_for >= observed.settings.stable_window;
    if decision.inactive {
        // A revision that began at zero has had no decision until a request comes.
        if observed.status.desired_scale.is_none_or(|it| it < 0)
            && observed.settings.initial_scale == 0
            && decision.no_data
        {
            return None;
        }
        let is_so_already = observed.status.status_of_condition("Active") == ConditionStatus::False
            || observed.replicas == Some(0);
        return (may_turn_inactive || is_so_already).then_some(0);
    }
    // A pod that is kept only because it may yet start is no decision.
    let is_only_waiting = decision.limits.iter().any(|it| it.limit == LimitKind::Activating);
    Some(count.pods).filter(|&pods| pods > 0 && !is_only_waiting)
}

/// The mode stays until the load is known, and that takes the activators' reports.
fn proxy_mode(decided: &DesiredRevision, wanted: Option<u32>, present: bool, settings: &Settings) -> bool {
    let has_heard = decided.led_for >= MAX_REPORT_DELAY + settings.panic_window;
    match decided.decision.assessment {
        _ if wanted == Some(0) => true,
        None => present,
        Some(_) => decided.decision.is_proxied() || (present && !has_heard),
    }
}

fn scale(
    decided: &DesiredRevision,
    observed: &ObservedRevision,
    serverless: &ServerlessService,
    wanted: Option<u32>,
) -> Vec<Write> {
    let Some(replicas) = observed.replicas.filter(|_| !decided.count.is_held) else { return vec![] };
    let is_within_bound = decided.count.bound.is_none_or(|bound| replicas <= bound);
    let is_on_its_way_to_zero = wanted == Some(0) && replicas > 0 && serverless.spec.proxy_mode;
    // Without a ready pod, or with an unlimited burst capacity, there is no other way than the activators.
    let needs_probe = observed.ready_pods > 0
        && observed.settings.target_burst_capacity != BurstCapacity::Unlimited
        && !observed.has_probed;
    let waits_for_probe =
        decided.count.pods == 0 || decided.decision.limits.iter().any(|it| it.limit == LimitKind::Probe);
    if is_on_its_way_to_zero && needs_probe && waits_for_probe && is_within_bound {
        let port = if &*observed.target.protocol == "h2c" { 81 } else { 80 };
        let url = format!("http://{}.{}:{port}/healthz", serverless.service, observed.domain);
        return vec![Probe { url }];
    }
    let is_safe_at_zero = is_on_its_way_to_zero && !needs_probe;
    // A hold keeps a last pod, and never starts one.
    let pods = if wanted == Some(0) { decided.count.pods.min(replicas) } else { decided.count.pods };
    let observed = replicas::ObservedReplicas { replicas, is_safe_at_zero, spared: observed.spared };
    replicas::plan(&replicas::DesiredReplicas { pods, ..decided.count }, &observed)
        .into_iter()
        .map(Replicas)
        .collect()
}
