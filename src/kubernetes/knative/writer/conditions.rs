//! A PodAutoscaler's status, with the conditions and reasons that Knative's controller goes by.
//!
//! Unlike Knative's autoscaler, we leave `SKSReady` true while a change to a ServerlessService is being picked up.

use k8s_openapi::jiff::Timestamp;

use super::observed::ObservedRevision;
use crate::kubernetes::objects::ConditionStatus::{False, True, Unknown};
use crate::kubernetes::objects::{Condition, ConditionStatus, ServerlessService, Status};

const ACTIVE: &str = "Active";
const INITIALIZED: &str = "ScaleTargetInitialized";
const SKS_READY: &str = "SKSReady";

/// A status, its reason and a message.
type Verdict<'a> = (ConditionStatus, &'a str, &'a str);

const FINE: Verdict = (True, "", "");
const NO_TRAFFIC: Verdict = (False, "NoTraffic", "No request has come for a stable window.");
const QUEUED: Verdict = (Unknown, "Queued", "Requests are held until the pods are ready.");
const TIMED_OUT: Verdict = (False, "TimedOut", "No pod became ready within the progress deadline.");
const NOT_OWNED: Verdict =
    (False, "NotOwned", "The ServerlessService of this name belongs to something else.");

/// `wanted` is the desired scale, if that is known.
pub fn status(observed: &ObservedRevision, serverless: &ServerlessService, wanted: Option<u32>) -> Status {
    let &ObservedRevision { status: old, settings, ready_pods, .. } = observed;
    let is_ours = serverless.owner.as_ref() == Some(&observed.target.uid);
    let name = |new: &String, old: &String| if is_ours { new.clone() } else { old.clone() };
    let service_name = name(&serverless.service, &old.service_name);

    let was_initialized = old.status_of_condition(INITIALIZED) == True;
    let least = if observed.unreachable { 0 } else { settings.min_scale };
    let threshold =
        least.max(if was_initialized { 1 } else { settings.cut_to_max_scale(settings.initial_scale) });
    // An inactive PodAutoscaler with a Service that is not initialized fails its Revision, so these go together.
    let is_initialized = was_initialized || (ready_pods >= threshold && !service_name.is_empty());
    let was_not_owned = old.condition(ACTIVE).is_some_and(|it| it.reason == NOT_OWNED.1);
    let active = match (old.status_of_condition(ACTIVE), wanted) {
        _ if !is_ours => Some(NOT_OWNED),
        (Unknown, Some(0)) if threshold > 0 => Some(TIMED_OUT),
        _ if wanted == Some(0) || threshold == 0 => Some(NO_TRAFFIC),
        (False, None) if !was_not_owned => None,
        _ if ready_pods < threshold => Some(QUEUED),
        _ => Some(FINE),
    };
    let condition = |kind: &str, (status, reason, message): Verdict| {
        let same = old.condition(kind).filter(|known| known.status == status && known.reason == reason);
        same.cloned().unwrap_or_else(|| Condition {
            kind: kind.to_owned(),
            status,
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: Timestamp::from_second(observed.now.0).ok().map(|it| it.to_string()),
        })
    };
    let active =
        active.map_or_else(|| old.condition(ACTIVE).cloned().unwrap_or_default(), |it| condition(ACTIVE, it));
    // The controller says why whenever it finds a ServerlessService unready. Without a message it has only not yet
    // seen our latest spec, and to report that moment would add two writes to each change of mode or activators.
    let is_only_behind = serverless.message.is_empty() && !serverless.service.is_empty();
    let is_routed = serverless.is_ready || (is_only_behind && old.status_of_condition(SKS_READY) == True);
    let routed =
        condition(SKS_READY, if is_routed { FINE } else { (Unknown, "NotReady", &serverless.message) });
    let initialized = condition(INITIALIZED, if is_initialized { FINE } else { (Unknown, "", "") });
    let worst = [&routed, &initialized]
        .into_iter()
        .fold(&active, |worst, next| if next.status < worst.status { next } else { worst });
    let ready = condition("Ready", (worst.status, &worst.reason, &worst.message));
    Status {
        observed_generation: observed.target.generation,
        service_name,
        metrics_service_name: name(&serverless.private_service, &old.metrics_service_name),
        actual_scale: Some(ready_pods),
        desired_scale: wanted.map(i64::from).or(old.desired_scale).or(Some(-1)),
        conditions: vec![active, ready, routed, initialized],
    }
}
