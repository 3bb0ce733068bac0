//! The request path: the sidecar, and the router of the activator and of local ingresses. They share
//! one gate and one limiter.

mod access_log;
pub mod activator;
mod admission;
mod body;
mod counters;
mod dispatch;
pub mod fast_path;
mod finished;
mod gate;
mod headers;
mod hyper_path;
mod in_process;
mod limiter;
mod local_ingress;
mod open_files;
mod overflow;
mod passage;
mod probes;
mod replay;
mod request_metrics;
mod router;
pub mod sidecar;
mod traffic;
mod tunnel;
mod upstream;
mod wait_log;
mod websocket;

use std::time::Duration;

pub use crate::config::OnDisconnect;
pub use access_log::AccessLog;
pub use admission::{Admission, Admitted, OwnAnswer};
pub use gate::serve;
pub use local_ingress::{Ingresses, LocalIngress};
pub use overflow::Overflow;
pub use request_metrics::{RequestMetrics, Role};
pub use router::RouteBy;
#[cfg(test)]
pub use router::{InServeMode, Routes};

use crate::net::Limits;
use crate::net::capacity::Capacity;

/// The default is longer than the minute for which load balancers commonly keep a connection to reuse.
const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(75);
/// A client that comes straight back is not asked to reconnect again before this.
const MIN_AGE_TO_RECONNECT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// The longest time from a request's arrival to the start of its response, waiting included.
    pub response: Duration,
    /// How long nothing may move on a stream or WebSocket.
    pub idle: Duration,
    /// How long a client's connection is kept between requests. If this is not set, a shorter `idle` applies too.
    pub keep_alive: Option<Duration>,
}

impl Timeouts {
    /// The response timeout is Knative's default `timeoutSeconds`.
    pub const DEFAULT: Self =
        Self { response: Duration::from_secs(300), idle: Duration::from_secs(600), keep_alive: None };

    /// A request that waits is silent, and must live to be told that its time is up.
    pub fn silence(self) -> Duration {
        self.idle.max(self.response.saturating_add(Duration::from_secs(1)))
    }

    pub fn limits(self, capacity: &'static Capacity) -> Limits {
        let silence = self.silence();
        Limits {
            capacity: Some(capacity),
            streams: 1024,
            head: self.keep_alive.unwrap_or(DEFAULT_KEEP_ALIVE),
            silence,
            unused: self.keep_alive.unwrap_or(silence),
            stall: Duration::from_secs(60),
        }
    }
}
