//! Which requests only ask whether a server is well, and so are no load.

use http::header::{CONTENT_LENGTH, FORWARDED, TRANSFER_ENCODING, UPGRADE, USER_AGENT};
use http::{HeaderName, Method, Request, Response, StatusCode};

use super::body::{self, Body};
use super::headers::{FORWARDED_FOR, find};

/// An activator asks a sidecar whether its app is ready with this header and [`QUEUE`].
pub const NETWORK_PROBE: HeaderName = HeaderName::from_static("k-network-probe");
/// The header's value, and also the body of a ready sidecar's answer.
pub const QUEUE: &str = "queue";

const KUBELET_PROBE: HeaderName = HeaderName::from_static("k-kubelet-probe");
/// How the `User-Agent` of a load balancer's health check begins.
const LOAD_BALANCERS: [&str; 3] = ["GoogleHC/", "ELB-HealthChecker/", "Envoy/HC"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prober {
    Kubelet,
    LoadBalancer,
}

impl Prober {
    /// A prober sends its request straight to the server, so what has passed an activator or an ingress is no probe.
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let headers = request.headers();
        let agent = headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
        let prober = if agent.starts_with(b"kube-probe/") || find(headers, &KUBELET_PROBE).is_some() {
            (request.method() == Method::GET).then_some(Self::Kubelet)?
        } else {
            LOAD_BALANCERS
                .iter()
                .any(|name| agent.starts_with(name.as_bytes()))
                .then_some(Self::LoadBalancer)?
        };
        let is_direct = !headers.contains_key(FORWARDED_FOR) && !headers.contains_key(FORWARDED);
        (is_direct && only_reads(request)).then_some(prober)
    }
}

/// Whether the request is for one of the passive `paths`. One that sends anything is not, as an answer in the app's
/// place would lose what it sent.
pub fn is_passive<B>(request: &Request<B>, paths: &[String]) -> bool {
    paths.iter().any(|path| path == request.uri().path()) && only_reads(request)
}

fn only_reads<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    matches!(*request.method(), Method::GET | Method::HEAD)
        && headers.get(CONTENT_LENGTH).is_none_or(|length| length == "0")
        && !headers.contains_key(TRANSFER_ENCODING)
        && !headers.contains_key(UPGRADE)
}

/// The answer that a router gives in the app's place.
pub fn passive_answer() -> Response<Body> {
    body::refusal(StatusCode::OK, "passive", "ok")
}
