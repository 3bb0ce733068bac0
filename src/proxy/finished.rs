//! What a request's client got, for every proxy and every way through it.
//!
//! A request may wait at each proxy that it passes. One that logs it therefore sends `burstscale-logged`, and the next hop
//! answers with a [`Receipt`]. The first proxy's line then tells the whole of it, and later lines are repeats.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use strum::VariantNames;

use super::Role;
use super::access_log::{self, Headers, Line};
use super::body::{self, Body};
use super::request_metrics::{RequestOutcome, UNROUTED};
use crate::net::Peer;
use crate::revision::RevisionId;

/// Stands for the status when the client left before any response, as in nginx.
pub const CLIENT_LEFT: u16 = 499;
/// Stands for the status when we closed the connection before any response, as in nginx.
pub const NO_RESPONSE: u16 = 444;

/// What became of a request from one hop on. As a header, it is `MICROSECONDS REASON POD`, and either name may be empty.
pub struct Receipt {
    wait: Duration,
    reason: Option<&'static str>,
    pod: Option<String>,
}

impl Receipt {
    pub fn parse(header: &HeaderValue) -> Option<Self> {
        let mut words = str::from_utf8(header.as_bytes()).ok()?.splitn(3, ' ');
        let wait = Duration::from_micros(words.next()?.parse().ok()?);
        let reason =
            words.next().and_then(|word| RequestOutcome::VARIANTS.iter().find(|name| **name == word));
        Some(Self { wait, reason: reason.copied(), pod: words.next().map(str::to_owned) })
    }

    pub fn to_header(&self) -> Option<HeaderValue> {
        let (reason, pod) = (self.reason.unwrap_or_default(), self.pod.as_deref().unwrap_or_default());
        format!("{} {reason} {pod}", self.wait.as_micros()).trim_end().parse().ok()
    }
}

/// What is noted of a request only if this proxy or an earlier one logs it.
#[derive(Default)]
pub struct Journey {
    /// Present if this proxy logs the request.
    pub headers: Option<Headers>,
    /// Whether an earlier proxy logs it.
    pub is_logged_earlier: bool,
    /// The next hop and the wait for it. It is absent while the request waits.
    pub sent: Option<(SocketAddr, Duration)>,
    /// The next hop's receipt.
    pub receipt: Option<Receipt>,
    /// The reason of a refusal that is no [`RequestOutcome`].
    pub refusal: Option<&'static str>,
}

/// What a proxy knows of every request, once that has its answer.
pub struct Finished<'a> {
    pub revision: Option<&'a RevisionId>,
    /// A sidecar's own pod, unless the request overflowed.
    pub own_pod: Option<&'a str>,
    pub role: Role,
    pub client: IpAddr,
    pub method: &'a Method,
    pub uri: &'a Uri,
    pub status: u16,
    pub outcome: RequestOutcome,
    pub duration: Duration,
    pub is_passive: bool,
    /// The request went back to a proxy of ours, to be tried elsewhere.
    pub is_handed_back: bool,
}

impl Journey {
    /// Joins this hop's part to the next one's.
    pub fn receipt(&self, finished: &Finished) -> Receipt {
        let next = self.receipt.as_ref();
        let own_wait = self.sent.map_or(finished.duration, |(_, wait)| wait);
        let own_reason = (finished.outcome != RequestOutcome::Forwarded).then(|| finished.outcome.name());
        let pod = match (next, finished.role) {
            (Some(next), _) => next.pod.clone(),
            (None, Role::Sidecar) => finished.own_pod.map(str::to_owned),
            (None, Role::Activator) => self.sent.map(|(address, _)| address.to_string()),
        };
        Receipt {
            wait: own_wait
                .saturating_add(next.map_or(Duration::ZERO, |next| next.wait))
                .min(finished.duration),
            reason: self.refusal.or(own_reason).or(next.and_then(|next| next.reason)),
            pod,
        }
    }

    pub fn log(&self, finished: &Finished) {
        let Some(headers) = &self.headers else { return };
        let Receipt { wait, reason, pod } = self.receipt(finished);
        // Without an answer, an activator cannot tell whether the request was at the app or in the sidecar's queue.
        let is_unanswered = matches!(finished.status, CLIENT_LEFT | NO_RESPONSE)
            || finished.outcome == RequestOutcome::Timeout;
        let is_wait_unknown = finished.role == Role::Activator && self.sent.is_some() && is_unanswered;
        access_log::write(&Line {
            age: finished.duration,
            proxy: finished.role,
            namespace: finished.revision.map(|id| &*id.namespace),
            revision: finished.revision.map(|id| &*id.name),
            pod: pod.as_deref(),
            client: finished.client.to_canonical(),
            method: finished.method.as_str(),
            host: headers.host(),
            path: finished.uri.path(),
            status: finished.status,
            wait: (!is_wait_unknown).then_some(wait),
            duration: finished.duration,
            reason,
            trace_id: headers.trace_id(),
            is_passive: finished.is_passive,
            is_repeat: self.is_logged_earlier || finished.is_handed_back,
        });
    }
}

/// Refuses a request that has no revision at a router.
pub fn refuse_unrouted<B>(
    request: &Request<B>,
    peer: &Peer,
    (status, reason): (StatusCode, &'static str),
    why: impl std::fmt::Display,
) -> Response<Body> {
    UNROUTED.add(status.as_u16());
    let headers = access_log::is_written_by(Role::Activator).then(|| Headers::of(request));
    Journey { headers, refusal: Some(reason), ..Journey::default() }.log(&Finished {
        revision: None,
        own_pod: None,
        role: Role::Activator,
        client: peer.address().ip(),
        method: request.method(),
        uri: request.uri(),
        status: status.as_u16(),
        outcome: RequestOutcome::NoPod,
        duration: Duration::ZERO,
        is_passive: false,
        is_handed_back: false,
    });
    body::refusal(status, reason, why)
}

pub const UNKNOWN_REVISION: (StatusCode, &str) = (StatusCode::NOT_FOUND, "unknown_revision");
pub const NO_ROUTES: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "no_routes");
