//! Whether the activators' reports reach the replica in charge.
//!
//! An idle cluster sends no report, so silence alone says nothing. The replica in charge therefore sends a report of
//! its own to where the activators send theirs, and Knative's autoscaler forwards it like any other.

use std::time::Duration;

use anyhow::Result;
use futures_util::SinkExt;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tracing::warn;

use crate::autoscaler::sample::Load;
use crate::net::websocket;
use crate::protocol::reports::{self, PROBE_SENDER, Report};
use crate::revision::RevisionId;

/// Knative's activators and autoscalers send reports to this port, and to no other.
pub const STAT_PORT: u16 = 8080;
pub const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// That is 30 s, where Knative takes up to 10 s to turn to a new holder. Probes are counted, and not seconds, so
/// that a stall of our own is no silence.
const MAX_SILENT_PROBES: u32 = 6;

#[derive(Default)]
pub struct ReportPath(Mutex<Silence>);

/// The probes since the last report.
#[derive(Default)]
struct Silence {
    tried: u32,
    /// The latest in a row that Knative's autoscaler took.
    taken: u32,
}

impl ReportPath {
    /// For each report, and whenever we are not in charge and so expect none.
    pub fn end_silence(&self) {
        *self.0.lock() = Silence::default();
    }

    pub(super) fn is_silent(&self) -> bool {
        self.0.lock().tried > MAX_SILENT_PROBES
    }

    /// Whether Knative's autoscaler takes reports that never reach us, so that it would scale better than we can.
    pub(super) fn loses_reports(&self) -> bool {
        self.0.lock().taken > MAX_SILENT_PROBES
    }

    /// `host` is that of the Service `autoscaler`.
    pub(super) async fn probe(&self, host: &str) {
        let sent = timeout(PROBE_TIMEOUT, send_probe(host)).await.unwrap_or_else(|late| Err(late.into()));
        let mut silence = self.0.lock();
        silence.tried = silence.tried.saturating_add(1);
        silence.taken = if sent.is_ok() { silence.taken.saturating_add(1) } else { 0 };
        if let Some(error) = sent.err().filter(|_| silence.tried == MAX_SILENT_PROBES + 1) {
            warn!(host, error = %error.root_cause(), "no report comes, and Knative's autoscaler cannot be reached");
        }
    }
}

/// Ends without a close frame, as Knative's own clients do; its autoscaler logs any other end as an error.
async fn send_probe(host: &str) -> Result<()> {
    // No revision's name has an underscore.
    let id = RevisionId::new("burstscale", "report_path")?;
    let probe =
        Report { id, activator: PROBE_SENDER.to_owned(), load: Load::default(), waits: None, stamp: None };
    // The probe reads no message.
    let mut socket = websocket::connect(&format!("{host}:{STAT_PORT}"), "/", 0, None, None).await?;
    Ok(socket.send(Message::binary(reports::encode(&[probe]))).await?)
}
