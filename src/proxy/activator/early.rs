//! Asking the sidecars of starting pods whether their apps are ready, which the kubelet tells a second or more later.
//!
//! Each is asked every 10 to 250 ms while requests wait. One that has passed is asked again each second, until the
//! kubelet agrees.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::header::{HOST, USER_AGENT};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::net::tls::Protocol;
use crate::net::{client, socket};
use crate::proxy::probes::{NETWORK_PROBE, QUEUE};
use crate::proxy::router::Router;
use crate::proxy::sidecar::Probe;
use crate::proxy::upstream::Upstream;
use crate::revision::RevisionId;

/// Between these bounds, a pause is a twentieth of the time so far, so that it adds little to a start of any length.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// A pod that has passed is asked again this often, since no kubelet vouches for it yet.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A new pod's network may drop the first SYN, and the kernel would send the next only after a second.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(300);

/// Keeps a task for each starting pod that a daemon lists.
pub async fn follow(router: &Arc<Router>) -> Infallible {
    let (mut changes, mut tasks) = (router.routes.lock().starting.subscribe(), HashMap::new());
    loop {
        let pods = Vec::from_iter(router.routes.lock().starting.all().map(|(id, pod)| (id.clone(), pod)));
        let start = |(id, pod)| AbortOnDropHandle::new(tokio::spawn(keep_asking(router.clone(), id, pod)));
        tasks = HashMap::from_iter(pods.into_iter().map(|key| {
            let task = tasks.remove(&key).unwrap_or_else(|| start(key.clone()));
            (key, task)
        }));
        let _ = changes.changed().await;
    }
}

/// Each check reaches the app, so a pod that has not passed is asked only while a request waits.
async fn keep_asking(router: Arc<Router>, id: RevisionId, pod: SocketAddr) {
    let tls = router.routes.lock().tls.as_ref().map(|tls| tls.for_pods_of(&id));
    let (upstream, began, mut has_passed) = (Upstream::new(pod, tls), Instant::now(), false);
    let is_awaited =
        || router.routes.lock().backlog(&id).is_some_and(|backlog| backlog.metrics().waiting_requests() > 0);
    loop {
        if has_passed || is_awaited() {
            has_passed = matches!(timeout(Probe::DEFAULT_TIMEOUT, is_ready(&upstream)).await, Ok(Ok(true)));
            router.routes.lock().record_check(&id, pod, has_passed);
        }
        sleep(if has_passed { RECHECK_INTERVAL } else { (began.elapsed() / 20).clamp(MIN_PAUSE, MAX_PAUSE) })
            .await;
    }
}

/// The body tells a sidecar from a server that answers 200 to anything.
async fn is_ready(upstream: &Upstream) -> Result<bool> {
    let request = Request::get("/")
        .header(HOST, upstream.address.to_string())
        .header(USER_AGENT, client::USER_AGENT)
        .header(NETWORK_PROBE, QUEUE)
        .body(Empty::new())?;
    let read = async |response: Response<Incoming>| {
        response.status() == StatusCode::OK
            && Limited::new(response.into_body(), QUEUE.len())
                .collect()
                .await
                .is_ok_and(|body| body.to_bytes() == QUEUE)
    };
    let stream = upstream.connect(Protocol::Http1, CONNECT_TIMEOUT).await?;
    Ok(socket::exchange(stream, request, read).await?.0)
}
