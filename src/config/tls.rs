//! The `tls:` of a listener, and the `pod-tls:` of the scrapes. The files are named here, and read in `net`.

use std::fmt;
use std::path::PathBuf;

use crate::settings::Rule;

pub const FILE: Rule<PathBuf> =
    Rule { allowed: "a file's path", parse: |text| (!text.trim().is_empty()).then(|| text.into()) };

pub const SERVER_NAME: Rule<String> = Rule {
    allowed: "a DNS name or an IP address, without a port",
    parse: |text| rustls::pki_types::ServerName::try_from(text).is_ok().then(|| text.to_owned()),
};

pub const POD_NAME: Rule<String> = Rule {
    allowed: "a DNS name, in which {name} and {namespace} stand for the revision's, or {ip} for the pod's address",
    parse: |text| {
        let example = text.replace("{name}", "a").replace("{namespace}", "a");
        (text == HopTls::IP || (SERVER_NAME.parse)(&example).is_some()).then(|| text.to_owned())
    },
};

/// A certificate with its chain, and its private key. They may be one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerTls {
    pub own: KeyPair,
    pub clients: Clients,
    /// For a client that offers both protocols. The app gets the one that the client speaks.
    pub prefers_h2: bool,
}

/// Whom a TLS listener serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clients {
    /// Plain HTTP too, while clients are moved over.
    EvenPlain,
    Any,
    /// Those with a certificate from a CA in this file.
    SignedBy(PathBuf),
}

impl fmt::Display for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EvenPlain => f.write_str("any, even in plain HTTP"),
            Self::Any => f.write_str("any"),
            Self::SignedBy(ca) => write!(f, "only with a certificate from a CA in {}", ca.display()),
        }
    }
}

/// Our side of a connection that we open. The server is always verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HopTls {
    pub ca: PathBuf,
    /// What the server's certificate must be for, if not the usual name.
    pub name: Option<String>,
    /// Shown only to a server that asks.
    pub own: Option<KeyPair>,
}

impl HopTls {
    /// A Service's name in any cluster, and long enough for a wildcard over one namespace.
    pub const USUAL_POD_NAME: &str = "{name}.{namespace}.svc";
    pub const IP: &str = "{ip}";
}
