//! The sidecar's load, in both of Knative's formats.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};
use prost::Message;

use super::Sidecar;
use crate::net::TimeLimit;
use crate::prometheus::encoder::{self, Labels, TextEncoder};
use crate::prometheus::tls_metrics;
use crate::protocol::queue_proxy_text;
use crate::protocol::stats::{self, Stat};
use crate::proxy::headers::microseconds;
use crate::proxy::{RequestMetrics, Role};

const OVERFLOWED: &str = "burstscale_sidecar_overflowed_requests_total";

pub fn router(sidecar: Arc<Sidecar>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/drained", get(wait_for_drain))
        .with_state(sidecar)
}

async fn readiness(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    sidecar.readiness.clone().answer().await
}

async fn wait_for_drain(State(sidecar): State<Arc<Sidecar>>, limit: Extension<TimeLimit>) -> &'static str {
    sidecar.wait_for_drain(&limit).await
}

async fn metrics(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap) -> Response {
    // Without a hard limit, requests wait inside the app.
    let max_wait =
        microseconds(headers.get(stats::MAX_WAIT)).filter(|_| sidecar.options.container_concurrency > 0);
    let load =
        sidecar.traffic.last_second().with_waits(max_wait.map(|max_wait| sidecar.traffic.waits(max_wait)));
    let stat = Stat::new(&sidecar.options.pod_name, load, sidecar.started.elapsed());
    // Not just any "protobuf": Prometheus may ask for its own.
    if headers
        .get(ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains(stats::CONTENT_TYPE))
    {
        return ([(CONTENT_TYPE, stats::CONTENT_TYPE)], stat.encode_to_vec()).into_response();
    }
    let mut encoder = TextEncoder::default();
    queue_proxy_text::encode(&stat, &mut encoder);
    let labels = sidecar.options.revision.as_ref().map(Labels::of).unwrap_or_default();
    encoder.family(
        OVERFLOWED,
        "Requests that found the pod full and went to an activator, counted as they end.",
    );
    encoder.sample(OVERFLOWED, &labels, sidecar.traffic.overflowed.load(Relaxed) as f64);
    RequestMetrics::write_all(&mut encoder, Role::Sidecar, &[(labels, &sidecar.traffic.metrics)]);
    tls_metrics::write(&mut encoder);
    encoder.process();
    ([(CONTENT_TYPE, encoder::CONTENT_TYPE)], encoder.0).into_response()
}
