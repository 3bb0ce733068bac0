//! Whether a sidecar's pod should get requests.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Probe;
use crate::proxy::admission::OwnAnswer;
use crate::proxy::body::{self, Body};
use crate::proxy::probes::QUEUE;

pub struct Readiness {
    app: Probe,
    stop: CancellationToken,
    /// When the app's latest readiness check ended, and its error. Locked during a check.
    last_check: Mutex<Option<(Instant, Result<(), String>)>>,
}

impl Readiness {
    pub fn new(app: Probe, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self { app, stop, last_check: Mutex::default() })
    }

    pub fn own_answer(self: &Arc<Self>) -> OwnAnswer {
        OwnAnswer(self.clone().answer().boxed())
    }

    pub async fn answer(self: Arc<Self>) -> Response<Body> {
        if self.stop.is_cancelled() {
            return body::refusal(StatusCode::SERVICE_UNAVAILABLE, "draining", "the sidecar is draining");
        }
        match self.check_the_app().await {
            // Knative's activator compares the body.
            Ok(()) => body::text(StatusCode::OK, QUEUE),
            Err(error) => {
                let why = format!("the app is not ready: {error}");
                body::refusal(StatusCode::SERVICE_UNAVAILABLE, "not_ready", why)
            }
        }
    }

    /// Callers that wait for one check share its result, so that a flood of them does not reach the app.
    async fn check_the_app(&self) -> Result<(), String> {
        let asked_at = Instant::now();
        let mut last_check = self.last_check.lock().await;
        if let Some((_, result)) = last_check.as_ref().filter(|(ended_at, _)| *ended_at > asked_at) {
            return result.clone();
        }
        let result = self.app.check().await.map_err(|error| error.root_cause().to_string());
        *last_check = Some((Instant::now(), result.clone()));
        result
    }
}
