//! A full sidecar's way to the activators, which hold a request until some pod has room.
//!
//! The request is load at the activator and at the pod that serves it, and none here. If no activator takes it, it
//! waits at this pod after all, in the place that its arrival gave it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Version};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::dispatch::{CONNECT_TIMEOUT, Outgoing, Unanswered};
use super::headers::{LOGGED, OVERFLOW, TRUE};
use super::limiter::{Limiter, Permit};
use super::request_metrics::RequestOutcome;
use super::traffic::InFlightGuard;
use super::upstream::Failed;
use crate::autoscaler::scaling::MAX_OVERFLOWED;
use crate::net::backoff::{Backoff, doubling};
use crate::net::tls::Connector;
use crate::net::{dns, http1};
use crate::revision::RevisionId;

/// The longest HTTP/1 body that overflows as soon as the pod is full.
const MAX_SMALL_BODY: u64 = 32 << 10;
/// The bytes of an HTTP/1 body that are kept, in case the activator declines. Small pieces are charged extra.
pub const KEPT_BODY: usize = 2 * MAX_SMALL_BODY as usize;

/// After a failed try, requests stay at the pod for this many times what the try took. Activators that
/// cannot be reached thus delay few requests, and one that declines at once is soon asked again.
const PAUSE_FACTOR: u32 = 10;
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// Every pod of a cluster looks the name up, and a Service's address seldom changes.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(30);
const WARN_INTERVAL: Duration = Duration::from_secs(60);

pub struct Overflow {
    /// The activators, as `HOST:PORT`.
    host: String,
    revision: HeaderValue,
    activators: Arc<Limiter>,
    failure: Mutex<Option<Failure>>,
}

/// The latest try that no activator took.
#[derive(Clone, Copy)]
struct Failure {
    at: Instant,
    pause: Duration,
    warned_at: Instant,
}

/// One request's leave to try an activator.
pub struct Detour {
    overflow: Arc<Overflow>,
    permit: Permit,
}

impl Overflow {
    pub fn new(host: &str, revision: &RevisionId, tls: Option<&Connector>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            host: host.to_owned(),
            revision: revision.to_string().try_into()?,
            activators: Limiter::with_tls(0, tls.map(|tls| tls.for_host_and_port(host))),
            failure: Mutex::default(),
        }))
    }

    /// Keeps the activators' addresses up to date, so that no request waits for DNS.
    pub(super) async fn keep_resolving(&self) -> Infallible {
        let (mut retry, mut is_failing) = (Backoff::new(doubling(dns::INTERVAL, LOOKUP_INTERVAL)), false);
        loop {
            match dns::look_up(&self.host).await {
                Ok(addresses) => {
                    let permits = MAX_OVERFLOWED.div_ceil(addresses.len().max(1));
                    self.activators.set_pods(addresses.into_iter().map(|address| (address, permits)));
                    is_failing = false;
                    sleep(LOOKUP_INTERVAL).await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        warn!(host = self.host, %error, "cannot resolve the name to overflow to");
                    }
                    retry.failed(Duration::ZERO);
                    sleep(retry.wait).await;
                }
            }
        }
    }

    /// Decides on a request that has found `pod` full. Once the pod's queue is half full, a request risks more by
    /// staying than by going. The other half is for the requests that the activators send.
    pub(super) fn detour<B>(self: &Arc<Self>, request: &Request<B>, pod: &Limiter) -> Option<Box<Detour>> {
        let failure = *self.failure.lock();
        let should_go = if can_be_sent_again(request) {
            failure.is_none_or(|failure| failure.at.elapsed() >= failure.pause) || pod.is_queue_half_full()
        } else {
            failure.is_none_or(|failure| failure.at.elapsed() >= MAX_PAUSE) && pod.is_queue_half_full()
        };
        let permit = should_go.then(|| self.activators.try_acquire()).flatten()?;
        Some(Box::new(Detour { overflow: self.clone(), permit }))
    }

    fn note_failure(&self, took: Duration, error: &anyhow::Error) {
        let (mut failure, now) = (self.failure.lock(), Instant::now());
        let warned_at = failure.map(|last| last.warned_at).filter(|at| now - *at < WARN_INTERVAL);
        let pause = took.saturating_mul(PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
        *failure = Some(Failure { at: now, pause, warned_at: warned_at.unwrap_or(now) });
        drop(failure);
        if warned_at.is_none() {
            warn!(host = self.host, error = %error.root_cause(), "cannot overflow; requests wait at this pod");
        }
    }
}

/// Whether the whole request will still be at hand if an activator declines it. In HTTP/2, flow control sees to that.
fn can_be_sent_again<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    let length = headers.get(CONTENT_LENGTH).map_or(Some(0), |value| http1::content_length(value.as_bytes()));
    request.version() == Version::HTTP_2
        || (!headers.contains_key(TRANSFER_ENCODING) && length.is_some_and(|length| length <= MAX_SMALL_BODY))
}

impl Detour {
    /// Gives `None` if the request is to wait at the pod after all.
    pub(super) async fn send<O: Outgoing>(
        self,
        request: &mut O,
        in_flight: &mut InFlightGuard,
        client_gone: Option<&CancellationToken>,
    ) -> Option<Result<(O::Response, Permit), Unanswered>> {
        let (Self { overflow, permit }, began) = (self, Instant::now());
        // Overflowed requests have a share of the files of their own, or they could block their way back.
        let files = &overflow.activators.files;
        in_flight.files = files.admit(&in_flight.peer)?;
        files.try_take_upstream(&mut in_flight.files).then_some(())?;

        if in_flight.journey.is_some() {
            request.head().headers_mut().insert(LOGGED, TRUE);
        }
        request.head().headers_mut().insert(OVERFLOW, overflow.revision.clone());
        in_flight.is_overflowed = true;
        // The sidecar of the pod that serves the request decides whether its app is hung up on.
        let never = CancellationToken::new();
        let sending = request.send(permit.upstream(), CONNECT_TIMEOUT);
        let Some(sent) = client_gone.unwrap_or(&never).run_until_cancelled(sending).await else {
            return Some(Err(Unanswered::new(RequestOutcome::Abandoned, "the client has gone")));
        };
        let (error, is_untaken) = match sent {
            Ok(response) => match O::status(&response) {
                (_, false) => {
                    in_flight.set_sent(Some((permit.upstream().address, Duration::ZERO)));
                    return Some(Ok((response, permit)));
                }
                (status, true) => (anyhow!("the activator declined with HTTP {status}"), true),
            },
            Err(_) if request.has_failed() => return Some(Err(Unanswered::broken_body())),
            Err(Failed::NotTaken(error)) => (error, true),
            Err(Failed::Final(error)) => (error, false),
        };
        if is_untaken {
            overflow.note_failure(began.elapsed(), &error);
        }
        if is_untaken && request.is_repeatable() {
            request.head().headers_mut().remove(OVERFLOW);
            request.head().headers_mut().remove(LOGGED);
            in_flight.is_overflowed = false;
            return None;
        }
        let why = format!("the pod is full, and no activator passed the request on: {}", error.root_cause());
        Some(Err(Unanswered::new(RequestOutcome::UpstreamError, why)))
    }
}
