//! Requests that a full sidecar passes on.

use http::{HeaderValue, Request, StatusCode};

use super::Router;
use crate::net::Peer;
use crate::proxy::admission::OwnAnswer;
use crate::proxy::body;
use crate::proxy::dispatch::Dispatch;
use crate::proxy::headers::{NOT_TAKEN, OVERFLOW};
use crate::revision::RevisionId;

/// Says whether a connected daemon vouches for a revision's route, and so hears of the requests that are held.
pub type IsLive = Box<dyn Fn(&RevisionId) -> bool + Send + Sync>;

impl Router {
    /// The request's `Host` is never used, since its client chose that and may not reach another revision by it.
    /// A refusal does not say whether the revision exists.
    pub(super) fn admit_overflow<B>(
        &self,
        request: &Request<B>,
        peer: Peer,
        is_live: &IsLive,
    ) -> Result<Dispatch, OwnAnswer> {
        let sender = peer.address().ip().to_canonical();
        let named = request.headers().get(OVERFLOW).and_then(|name| name.to_str().ok()?.parse().ok());
        let backlog = named.filter(is_live).and_then(|id| self.routes.lock().of_pod(&id, sender));
        let Some(backlog) = backlog else {
            let why = format!("the revision has no live route with a ready pod at {sender}");
            let mut refusal = body::refusal(StatusCode::SERVICE_UNAVAILABLE, "overflow_declined", why);
            refusal.headers_mut().insert(NOT_TAKEN, HeaderValue::from_static("true"));
            return Err(refusal.into());
        };
        let report_first = |first| (self.report)(vec![first]);
        let dispatch = backlog.hold(request, peer, backlog.limiter.clone(), report_first);
        Ok(Dispatch { permit: dispatch.limiter.try_acquire_elsewhere(sender), ..dispatch })
    }
}
