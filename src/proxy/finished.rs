//! What a request's client got, for every proxy and every way through it.

use http::{Response, StatusCode};

use super::body::{self, Body};
use super::request_metrics::UNROUTED;

/// Stands for the status when the client left before any response, as in nginx.
pub const CLIENT_LEFT: u16 = 499;
/// Stands for the status when we closed the connection before any response, as in nginx.
pub const NO_RESPONSE: u16 = 444;

/// Refuses a request that has no revision here.
pub fn refuse_unrouted(status: StatusCode, reason: &'static str, why: String) -> Response<Body> {
    UNROUTED.add(status.as_u16());
    body::refusal(status, reason, why)
}
