//! How a new daemon takes over from one that runs on the same machine.
//!
//! The old daemon has a Unix socket that is named after its API's address. Over it, in this order:
//!
//! 1. The new daemon sends a [`Request`].
//! 2. The old one freezes its pods, and sends its listening sockets and an [`Offer`].
//! 3. The new one starts up, frozen too, and then sends its view of the pods to say that it is ready.
//! 4. The old one agrees by sending its own view, and drains. Up to here, any failure leaves it as it was.
//! 5. Each sends its view whenever that changes, until one of them has ended.

mod door;
mod link;
mod predecessor;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use door::Door;
pub use predecessor::{Predecessor, TakeOver};

use super::roster::View;
use super::socket::SocketKey;

/// Raised only by a change that the release before could not follow.
const VERSION: u32 = 1;
/// How long one daemon waits for the other's next step. The old daemon cannot scale meanwhile.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a daemon looks for news to tell the other.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Request {
    version: u32,
    /// The user has asked for a hand-over. Otherwise only a daemon that is stopping gives way.
    is_asked_for: bool,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    /// The old daemon's process id, as it knows it.
    pid: u32,
    /// In the order in which the sockets were sent.
    sockets: Vec<SocketKey>,
    view: View,
}

/// The old daemon's answer in steps 2 and 4.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer<T> {
    Yes(T),
    No(String),
}
