//! The rules for values that several sections of the config take.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::autoscaler::settings::{Rule, Shape, Shaped};
use crate::revision::{Action, Endpoint};

pub const DEFAULT_LISTEN: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 9642);

impl Shaped for SocketAddr {}
impl Shaped for PathBuf {}
impl Shaped for Endpoint {}

pub const ADDRESS: Rule<SocketAddr> = Rule {
    allowed: "IP:PORT, such as 127.0.0.1:9642, or 0.0.0.0:9642 for every interface",
    parse: |text| match text.strip_prefix("localhost:") {
        Some(port) => Some(SocketAddr::new(DEFAULT_LISTEN.ip(), port.parse().ok()?)),
        None => text.parse().ok(),
    },
};

pub const HOST_AND_PORT: Rule<String> = Rule {
    allowed: "HOST:PORT",
    parse: |text| {
        let authority: http::uri::Authority = text.parse().ok()?;
        (authority.port_u16()? > 0 && !authority.host().is_empty()).then(|| authority.to_string())
    },
};

pub const HOST: Rule<String> = Rule {
    allowed: "a host name or IP address, without a port",
    parse: |text| {
        Some(url::Host::parse(text.trim_end_matches('.')).ok()?.to_string()).filter(|it| !it.contains('*'))
    },
};

/// A name must be strict, since it goes into a URL's path.
pub const NAME: Rule<String> = Rule {
    allowed: "a Kubernetes name: up to 63 lower-case letters, digits and dashes",
    parse: |text| {
        let legal = text.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
        (legal && (1..=63).contains(&text.len()) && text.trim_matches('-') == text).then(|| text.to_owned())
    },
};

pub const ACTION: Rule<Action> = Rule {
    allowed: "observe or scale",
    parse: |text| match text {
        "observe" => Some(Action::Observe),
        "scale" => Some(Action::Scale),
        _ => None,
    },
};

impl Shaped for Action {
    const SHAPE: Shape = Shape::Choice(|| vec!["observe", "scale"]);
}

pub const PATH: Rule<String> = Rule {
    allowed: "a URL's path, starting with a slash",
    parse: |text| {
        let is_path = text.starts_with('/') && Endpoint::of_pod(([127, 0, 0, 1], 1).into(), text).is_some();
        is_path.then(|| text.to_owned())
    },
};

/// It is compared with a request's path as that was sent, so anything else could never match.
pub const PASSIVE_PATH: Rule<String> = Rule {
    allowed: "a whole path that starts with a slash, without a query or a wildcard",
    parse: |text| {
        let is_plain = |c: char| c.is_ascii_graphic() && !"?#*".contains(c);
        (text.starts_with('/') && text.chars().all(is_plain)).then(|| text.to_owned())
    },
};

/// The items of a list that has commas or blanks between them.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
}

/// A key that is pasted in place of its file's path must not be shown as a path.
pub const FILE: Rule<PathBuf> = Rule {
    allowed: "a file's path",
    parse: |text| (!text.trim().is_empty() && !text.contains("-----BEGIN")).then(|| text.into()),
};
