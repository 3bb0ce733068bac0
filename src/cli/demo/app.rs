//! An app whose only work is to wait.

use std::time::Duration;

use anyhow::Result;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::net::TcpListener;

use crate::autoscaler::settings::DURATION;
use crate::net;
use crate::proxy::Timeouts;

/// Drains when `stop` completes.
pub async fn serve(
    listener: TcpListener,
    default_work: Duration,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let port = listener.local_addr()?.port();
    let answer = move |request: Request<Incoming>, _| async move {
        let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let work = query.find(|(key, _)| key == "work").map(|(key, text)| DURATION.check(&key, &text));
        let (status, text) = match work.unwrap_or(Ok(default_work)) {
            Ok(work) => {
                if !work.is_zero() {
                    tokio::time::sleep(work).await;
                }
                (StatusCode::OK, format!("worked for {work:?} on port {port}\n"))
            }
            Err(invalid) => (StatusCode::BAD_REQUEST, format!("{invalid}\n")),
        };
        let mut response = Response::new(Full::new(text.into()));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("text/plain"));
        Ok(response)
    };
    let shutdown = net::Shutdown::default();
    let stop = async {
        stop.await;
        shutdown.drain();
    };
    let limits = Timeouts::DEFAULT.limits(&net::capacity::SIDECAR);
    tokio::join!(net::serve(listener, limits, shutdown.clone(), None, answer), stop);
    Ok(())
}
