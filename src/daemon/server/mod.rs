//! The daemon's HTTP routes.

mod access;
pub mod activators;
mod api;
mod daemon_metrics;
mod gauges;
mod overview;
#[cfg(test)]
mod properties;
mod render_limit;
mod selection;
mod summary;
mod web_ui;

use std::convert::Infallible;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

pub use api::Detail;
pub use daemon_metrics::DaemonMetrics;
pub use overview::Overview;
pub use render_limit::RenderLimit;
pub use selection::StateFilter;
pub use summary::Summary;

use crate::local::LocalMetrics;
use crate::net::reloadable::Reloadable;
use crate::net::tls::Acceptor;
use crate::net::tokens::Tokens;
use crate::prometheus::encoder::TextEncoder;
use crate::prometheus::{encoder, tls_metrics};
use crate::revision::clock::Clock;
use crate::revision::{Budgets, Registry};

#[derive(Clone)]
pub struct ServerState {
    pub registry: Arc<Registry>,
    pub clock: Clock,
    pub daemon_metrics: DaemonMetrics,
    pub metrics: Arc<LocalMetrics>,
    pub budgets: Arc<Budgets>,
    pub render_limit: RenderLimit,
    /// Why the latest reload failed, if it did.
    pub reload_error: Arc<ArcSwapOption<String>>,
    pub tokens: Option<Arc<Reloadable<Tokens>>>,
    /// The TLS of the listener for activators.
    pub activators_tls: Option<Acceptor>,
}

pub fn router(shared: ServerState) -> Router {
    let tokens = shared.tokens.clone();
    let router = Router::new()
        .route("/", get(web_ui::serve))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/api/v1/daemon", get(overview::serve))
        .route("/api/v1/revisions", get(api::list))
        .route("/api/v1/revisions/{namespace}/{name}", get(api::one))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .with_state(shared);
    match tokens {
        Some(tokens) => router.layer(axum::middleware::from_fn_with_state(tokens, access::guard)),
        None => router,
    }
}

async fn readiness(State(shared): State<ServerState>) -> (StatusCode, String) {
    let health = shared.registry.health();
    if health.incomplete {
        let problem = health.problem.as_deref().unwrap_or("the cluster has not been listed yet");
        return (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n"));
    }
    (StatusCode::OK, "ok\n".to_owned())
}

async fn metrics(State(shared): State<ServerState>) -> impl IntoResponse {
    let permit = shared.render_limit.acquire(shared.registry.len()).await;
    let (revisions, mut rest) = (gauges::parts(&shared.registry), TextEncoder::default());
    gauges::write_budgets(&shared.budgets, &mut rest);
    shared.metrics.write(&mut rest);
    tls_metrics::write(&mut rest);
    shared.daemon_metrics.write(&mut rest);
    let parts = revisions.chain([rest]).filter(|part| !part.0.is_empty()).map(move |part| {
        // The permit is given back with the last part.
        let _ = &permit;
        Ok::<_, Infallible>(part.0)
    });
    ([(CONTENT_TYPE, encoder::CONTENT_TYPE)], Body::from_stream(futures_util::stream::iter(parts)))
}
