//! Revisions as JSON. A field has the name of its series.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::selection::{Order, Selection};
use super::{ServerState, Summary};
use crate::autoscaler::sample::Reason;
use crate::autoscaler::scaling::Limit;
use crate::autoscaler::settings::SettingWithSource;
use crate::autoscaler::time::Second;
use crate::revision::{
    Explanation, IncidentEntry, PodStatus, Point, Registry, Revision, RevisionId, SignalHistory, Source,
    Status,
};

/// One revision, explained.
#[derive(Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub summary: Summary,
    pub explanation: Explanation,
    raw_stable_pods: Option<u32>,
    raw_panic_pods: Option<u32>,
    panic_remaining_seconds: Option<u64>,
    limits: Vec<Limit>,
    pub settings: Vec<SettingWithSource>,
    pub pods: Vec<PodStatus>,
    /// Newest first.
    pub changes: Vec<ChangeEntry>,
    /// Newest first. During an upgrade, `status` may ask a daemon that has none.
    #[serde(default)]
    pub incidents: Vec<IncidentEntry>,
    #[serde(skip_deserializing)]
    history: Vec<Point>,
    #[serde(skip_deserializing)]
    signal_history: Vec<SignalHistory>,
    /// The daemon's own clock, which the times above go by.
    pub now: Second,
}

#[derive(Serialize, Deserialize)]
pub struct ChangeEntry {
    pub t: Second,
    pub change: String,
}

impl Detail {
    fn of(revision: &Revision, shared: &ServerState) -> Self {
        let (registry, now) = (&shared.registry, shared.clock.now());
        let status = revision.status();
        let spec = status.decided_by.clone().unwrap_or_else(|| revision.spec());
        let decision = status.decision.as_ref();
        let assessment = decision.and_then(|decision| decision.assessment);
        let changes = status.history.changes.iter().rev();
        let room = shared.budgets.room(revision, &spec.settings);
        let mut explanation = Explanation::of(decision, &spec, room, status.likely_error());
        explanation.warnings.extend(status.signal_problems.iter().map(|(name, problem)| {
            format!(
                "The signal {name} is stale ({problem}). Desired pods will not fall until it can be read."
            )
        }));
        if spec.source.is_a_cluster() {
            explanation.comparison = status.comparison(revision.rival_decision());
            explanation.warnings.extend(cluster_warnings(&revision.id, &status, registry));
        }
        // A local pod's crash, which the explanation leaves out while other pods stand in for it.
        if spec.source == Source::Local && decision.is_some_and(|it| !it.stale && !it.activating) {
            explanation.warnings.extend(status.problem.as_ref().map(|crash| format!("{}.", crash.detail)));
        }
        let summary = Summary::of_status(revision, &status, &spec).with_refusal(registry);
        Self {
            history: status.history.points_until(summary.t.unwrap_or_default()),
            signal_history: status.history.signals_until(summary.t.unwrap_or_default()),
            summary,
            explanation,
            raw_stable_pods: assessment.map(|it| it.raw_stable_pods),
            raw_panic_pods: assessment.map(|it| it.raw_panic_pods),
            panic_remaining_seconds: decision.and_then(|it| it.sizing?.panic_remaining_seconds),
            limits: decision.map(|it| it.limits.clone()).unwrap_or_default(),
            settings: spec.explain(),
            pods: status
                .pods
                .iter()
                .map(|pod| PodStatus { load: pod.load.filter(|_| !spec.is_a_worker()), ..pod.clone() })
                .collect(),
            incidents: status.history.incidents.iter().rev().map(IncidentEntry::from).collect(),
            changes: changes.map(|(t, change)| ChangeEntry { t: *t, change: change.to_string() }).collect(),
            now,
        }
    }
}

fn cluster_warnings(id: &RevisionId, status: &Status, registry: &Registry) -> impl Iterator<Item = String> {
    let mut errors = status.pods.iter().filter(|pod| pod.is_failing()).flat_map(|pod| &pod.last_error);
    let is_turned_away =
        status.is_stale() && errors.any(|error| matches!(error.reason, Reason::Reset | Reason::Status));
    [
        registry.refusal(id).map(|refusal| format!("Refused: {}.", refusal.message)),
        registry.health().problem.as_ref().map(|problem| format!("Discovery is stale: {problem}.")),
        is_turned_away.then(|| {
            "A service mesh turns direct scrapes away like this. If there is one, let the daemon reach the pods' stats port."
                .to_owned()
        }),
    ]
    .into_iter()
    .flatten()
}

fn activator_warning(shared: &ServerState, revision: &Revision) -> Option<String> {
    // An activator tries several times a second.
    let (peer, failure) = shared.activators_tls.as_ref()?.failure_within(Duration::from_secs(10))?;
    let ip = peer.ip().to_canonical();
    revision.spec().hosts.is_some().then(|| {
        format!("An activator at {ip} cannot connect: {failure}. Any requests that it holds are unseen.")
    })
}

pub async fn list(State(shared): State<ServerState>, Query(selection): Query<Selection>) -> Response {
    let mut revisions = shared.registry.all();
    revisions.retain(|revision| selection.has_name(&revision.id));
    let (mut total, limit) = (0, selection.limit.unwrap_or(usize::MAX));
    let render = || {
        let summaries = revisions.iter().map(|revision| Summary::of(revision).with_refusal(&shared.registry));
        let (mut first, wanted) = (Vec::new(), selection.offset.saturating_add(limit));
        let keep_the_first = |summaries: &mut Vec<Summary>| {
            if matches!(selection.order, Order::Urgency) {
                summaries.sort_by_cached_key(Summary::urgency);
            }
            summaries.truncate(wanted);
        };
        for summary in summaries.filter(|summary| selection.has_state(summary)) {
            total += 1;
            first.push(summary);
            // A page of a large fleet then takes little memory.
            if first.len() / 4 > wanted {
                keep_the_first(&mut first);
            }
        }
        keep_the_first(&mut first);
        // A summary has no map, whose keys are all that could fail.
        serde_json::to_vec(first.get(selection.offset..).unwrap_or_default()).unwrap_or_default()
    };
    let body = shared.render_limit.render(revisions.len().min(limit), render).await;
    ([("content-type", "application/json".to_owned()), ("x-total-count", total.to_string())], body)
        .into_response()
}

pub async fn one(
    State(shared): State<ServerState>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    let (id, registry) = (RevisionId::new(&namespace, &name).ok(), &shared.registry);
    if let Some(revision) = id.as_ref().and_then(|id| registry.get(id)) {
        let mut detail = Detail::of(&revision, &shared);
        detail.explanation.warnings.extend(activator_warning(&shared, &revision));
        return Json(detail).into_response();
    }
    let (status, error) = match id.and_then(|id| registry.refusal(&id)) {
        Some(refusal) => {
            (StatusCode::NOT_FOUND, format!("{namespace}/{name} is refused: {}", refusal.message))
        }
        None if registry.is_complete() => (StatusCode::NOT_FOUND, format!("no revision {namespace}/{name}")),
        None => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the cluster has not been listed yet, so {namespace}/{name} may or may not exist"),
        ),
    };
    (status, Json(json!({ "error": error }))).into_response()
}
