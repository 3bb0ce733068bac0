//! The sidecar's load, in both of Knative's formats.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};
use prost::Message;

use super::Sidecar;
use crate::net::tls;
use crate::proxy::{Role, Tally};
use crate::wire::page::{self, Labels, Page};
use crate::wire::queue_proxy_text;
use crate::wire::stat::{self, Stat};

pub fn router(sidecar: Arc<Sidecar>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(async |State(sidecar): State<Arc<Sidecar>>| sidecar.readiness().await))
        .with_state(sidecar)
}

async fn metrics(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap) -> Response {
    let stat = Stat::new(&sidecar.options.pod_name, sidecar.traffic.last_second(), sidecar.started.elapsed());
    // Not just any "protobuf": Prometheus may ask for its own.
    if headers.get(ACCEPT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains(stat::CONTENT_TYPE)) {
        return ([(CONTENT_TYPE, stat::CONTENT_TYPE)], stat.encode_to_vec()).into_response();
    }
    let mut page = Page::default();
    queue_proxy_text::encode(&stat, &mut page);
    let labels = sidecar.options.revision.as_ref().map(Labels::of).unwrap_or_default();
    Tally::write_all(&mut page, Role::Sidecar, &[(labels, &sidecar.traffic.tally)]);
    tls::telemetry::write(&mut page);
    page.process();
    ([(CONTENT_TYPE, page::CONTENT_TYPE)], page.0).into_response()
}
