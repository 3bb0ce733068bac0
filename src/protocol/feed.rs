//! The feed from daemon to activator: JSON text frames on a WebSocket, each with a `type`.
//!
//! Either side ignores a type or field that it does not know, so that releases can be mixed.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::autoscaler::scaling::Share;
use crate::revision::ports::{PortNumbers, ReservedPort};
use crate::revision::{RevisionId, Route, Shard};

pub const PATH: &str = "/feed";
/// Room for the names of 100,000 revisions.
pub const MAX_MESSAGE: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "nearly every message is a route")]
pub enum ToActivator {
    Route {
        #[serde(flatten)]
        route: Route,
        /// The daemon cannot see the cluster or has yet to scrape, so that any other view is at least as good.
        stale: bool,
    },
    Gone(RevisionId),
    /// Another shard has the revision now. Its route stands until that shard sends one.
    Moved(RevisionId),
    /// The shard has no revisions but these. This message is not sent until the daemon has found them all.
    Complete {
        shard: Shard,
        revisions: Vec<RevisionId>,
    },
    /// This message also ends the routes that a connection begins with.
    Share(Share),
    /// The ports to which slices of any shard lead at this activator's address, as after a restart in place. The
    /// activator opens no Service's port before it has had this message once.
    Reserved {
        ports: Vec<ReservedPort>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToDaemon {
    /// The activator has the routes, and takes requests at this port. Without `ip`, at the connection's own.
    Ready { name: String, ip: Option<IpAddr>, port: u16 },
    /// The ports on which the activator listens for the revision, in place of any that it named before.
    Listening {
        #[serde(flatten)]
        id: RevisionId,
        ports: PortNumbers,
    },
    /// The activator is draining, and wants no new requests.
    Leaving,
    #[serde(other)]
    Unknown,
}

pub fn encode(message: &impl Serialize) -> String {
    // These types have no float, and no map whose keys are not text, which is all that could fail.
    serde_json::to_string(message).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An activator of one release must understand a daemon of another.
    #[test]
    fn the_frames_keep_their_shape_and_tolerate_additions() {
        for text in [
            r#"{"type":"route","namespace":"a","revision":"b","hosts":["b.test"],"pods":["127.0.0.1:1"],"seats_per_pod":10,"desired_pods":2,"proxy_mode":true,"stale":false}"#,
            r#"{"type":"gone","namespace":"a","revision":"b"}"#,
            r#"{"type":"moved","namespace":"a","revision":"b"}"#,
            r#"{"type":"complete","shard":{"index":0,"count":1},"revisions":[{"namespace":"a","revision":"b"}]}"#,
            r#"{"type":"route","namespace":"a","revision":"b","hosts":[],"pods":[],"seats_per_pod":null,"desired_pods":0,"proxy_mode":true,"ports":[{"name":"http"},{"name":"admin","pods":[]}],"stale":false}"#,
            r#"{"type":"reserved","ports":[{"namespace":"a","revision":"b","name":"http","port":22000}]}"#,
            r#"{"type":"share","index":1,"count":2}"#,
        ] {
            let with_more = text.replacen(',', r#","new":1,"#, 1);
            assert_eq!(encode(&serde_json::from_str::<ToActivator>(&with_more).unwrap()), text);
        }
        assert_eq!(serde_json::from_str::<ToActivator>(r#"{"type":"new"}"#).unwrap(), ToActivator::Unknown);
    }
}
