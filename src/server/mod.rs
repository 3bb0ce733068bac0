//! The daemon's HTTP routes.

mod access;
pub mod activators;
mod api;
mod gauges;
mod own_series;
mod page;
#[cfg(test)]
mod properties;
mod render_limit;
mod reporting;
pub mod stat_socket;
mod summary;

use std::convert::Infallible;
use std::sync::Arc;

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
pub use own_series::OwnSeries;
pub use render_limit::RenderLimit;
pub use summary::Summary;

use crate::clock::Clock;
use crate::local::Tallies;
use crate::net::tls::renewal::Renewed;
use crate::net::tls::{self, Acceptor};
use crate::net::tokens::Tokens;
use crate::revision::{Budgets, Registry};
use crate::wire::{self, page::Page};

#[derive(Clone)]
pub struct Shared {
    pub registry: Arc<Registry>,
    pub clock: Clock,
    pub own_series: OwnSeries,
    pub tallies: Arc<Tallies>,
    pub budgets: Arc<Budgets>,
    pub render_limit: RenderLimit,
    pub tokens: Option<Arc<Renewed<Tokens>>>,
    /// Of the listener for activators.
    pub activators_tls: Option<Acceptor>,
}

pub fn router(shared: Shared) -> Router {
    let tokens = shared.tokens.clone();
    let router = Router::new()
        .route("/", get(page::serve))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/api/v1/revisions", get(api::list))
        .route("/api/v1/revisions/{namespace}/{name}", get(api::one))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .with_state(shared);
    match tokens {
        Some(tokens) => router.layer(axum::middleware::from_fn_with_state(tokens, access::guard)),
        None => router,
    }
}

async fn readiness(State(shared): State<Shared>) -> (StatusCode, String) {
    let health = shared.registry.health();
    if health.incomplete {
        let problem = health.problem.as_deref().unwrap_or("the cluster has not been listed yet");
        return (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n"));
    }
    (StatusCode::OK, "ok\n".to_owned())
}

async fn metrics(State(shared): State<Shared>) -> impl IntoResponse {
    let share = shared.render_limit.share(shared.registry.len()).await;
    let (revisions, mut rest) = (gauges::parts(&shared.registry), Page::default());
    gauges::write_budgets(&shared.budgets, &mut rest);
    shared.tallies.write(&mut rest);
    tls::telemetry::write(&mut rest);
    shared.own_series.write(&mut rest);
    let parts = revisions.chain([rest]).filter(|part| !part.0.is_empty()).map(move |part| {
        // It is given back with the last part.
        let _ = &share;
        Ok::<_, Infallible>(part.0)
    });
    ([(CONTENT_TYPE, wire::page::CONTENT_TYPE)], Body::from_stream(futures_util::stream::iter(parts)))
}
