//! The process's TLS failures and files, for its log and its page.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::{Failure, Reason, renewal};
use crate::wire::page::{Labels, Page};

/// Between two lines for one reason on one side. Anyone who reaches a listener can cause a failure.
const LOG_PAUSE: Duration = Duration::from_secs(10);
const FAILURES: &str = "burstscale_tls_failures_total";
const EXPIRY: &str = "burstscale_tls_expiry_timestamp_seconds";
const RELOADED: &str = "burstscale_tls_last_reload_successful";

/// Which end of the connection we are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Listener,
    Client,
}

impl Side {
    /// In the order of declaration.
    const NAMES: [&str; 2] = ["listener", "client"];
}

#[derive(Clone, Copy)]
struct Count {
    failures: u64,
    logged_at: Option<Instant>,
}

static COUNTS: Mutex<[[Count; Reason::NAMES.len()]; Side::NAMES.len()]> =
    Mutex::new([[Count { failures: 0, logged_at: None }; Reason::NAMES.len()]; Side::NAMES.len()]);

impl Failure {
    /// Counts it, and logs it unless one like it has just been.
    pub fn noted(self, side: Side, peer: Option<SocketAddr>) -> Self {
        let is_news = {
            let count = &mut COUNTS.lock()[side as usize][self.reason as usize];
            count.failures += 1;
            count.logged_at.take_if(|at| at.elapsed() >= LOG_PAUSE);
            count.logged_at.is_none() && count.logged_at.replace(Instant::now()).is_none()
        };
        if is_news {
            let other = if side == Side::Listener { "a client" } else { "a server" };
            let peer = peer.map(tracing::field::display);
            warn!(peer, reason = self.reason.name(), error = %self, "TLS with {other} failed");
        }
        self
    }
}

/// Nothing, in a process that has had nothing to do with TLS.
pub fn write(page: &mut Page) {
    let (counts, files) = (*COUNTS.lock(), renewal::files());
    if files.is_empty() && counts.as_flattened().iter().all(|it| it.failures == 0) {
        return;
    }
    page.family(FAILURES, "Connections that failed over TLS, by our side of them and the reason.");
    for (side, counts) in Side::NAMES.iter().zip(counts) {
        for (reason, count) in Reason::NAMES.iter().zip(counts) {
            let labels = Labels::default().and("side", side).and("reason", reason);
            page.sample(FAILURES, &labels, count.failures as f64);
        }
    }
    let labels = |file: &str| Labels::default().and("file", file);
    page.family(EXPIRY, "When the certificate or CA in use from this file expires, in unix seconds.");
    for (file, expiry) in files.iter().filter_map(|(file, it)| Some((file, it.expiry?))) {
        page.sample(EXPIRY, &labels(file), expiry.as_secs() as f64);
    }
    page.family(RELOADED, "0 while this file cannot be used, and what it held before is in use.");
    for (file, it) in &files {
        page.sample(RELOADED, &labels(file), u8::from(it.is_current).into());
    }
}
