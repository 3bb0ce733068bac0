//! The `tls:` of a listener, and the `pod-tls:` of the scrapes. The files are named here, and read in `net`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::rules::FILE;
use super::table::Table;
use crate::autoscaler::settings::{BOOLEAN, Key, Rule, Shape};

pub const LISTENER: Key = Key::shaped("tls", Shape::Section(&[LISTENER_KEYS]), "TLS for this listener.");
const LISTENER_KEYS: &[Key] = &[
    Key::new("cert", FILE, "The listener's certificate with its intermediates, in PEM."),
    PRIVATE_KEY,
    Key::new("ca", FILE, "Serve only clients with a certificate from a CA in this file."),
    Key::new("allow-plain", BOOLEAN, "Whether to serve plain HTTP too, on the same port.").default("false"),
    Key::new("prefer-h2", BOOLEAN, "Whether to choose HTTP/2 for a client that offers both.")
        .default("false"),
];

pub const PODS: Key = Key::shaped("pod-tls", Shape::Section(&[POD_KEYS]), "TLS for scrapes.");
const POD_KEYS: &[Key] = &[
    Key::new("ca", FILE, "The CAs that verify every https endpoint."),
    Key::new("name", POD_NAME, "The name to verify."),
    Key::new("cert", FILE, "The client certificate, for a pod that asks for one."),
    PRIVATE_KEY,
];

const PRIVATE_KEY: Key = Key::new("key", FILE, "The certificate's key, in PEM and without a passphrase.");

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
    /// Whether to choose HTTP/2 for a client that offers both protocols. The app gets the one that is chosen.
    pub prefers_h2: bool,
}

/// Whom a TLS listener serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clients {
    /// Any client, in plain HTTP too, while clients are moved over.
    EvenPlain,
    Any,
    /// Only clients with a certificate from a CA in this file.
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
    /// What the server's certificate must be for, if not the default name.
    pub name: Option<String>,
    /// The client certificate, which is shown only to a server that asks.
    pub own: Option<KeyPair>,
}

impl ListenerTls {
    pub fn files(&self) -> Vec<&Path> {
        let ca = if let Clients::SignedBy(ca) = &self.clients { Some(&**ca) } else { None };
        [&*self.own.cert, &self.own.key].into_iter().chain(ca).collect()
    }
}

impl HopTls {
    /// A Service's name in any cluster, and long enough for a wildcard over one namespace.
    pub const DEFAULT_POD_NAME: &str = "{name}.{namespace}.svc";
    pub const IP: &str = "{ip}";

    pub fn files(&self) -> Vec<&Path> {
        self.own.iter().flat_map(|pair| [&*pair.cert, &pair.key]).chain([&*self.ca]).collect()
    }
}

/// Reads the path of a file without which everyone is let in. An empty value is refused, since a template may
/// have left it out.
pub fn guard_file(table: &mut Table, key: &str) -> Result<Option<PathBuf>> {
    let is_named = table.0.contains_key(key);
    let file = table.get(key, FILE)?;
    ensure!(file.is_some() || !is_named, "{key}: empty; expected {}, or no such key", FILE.allowed);
    Ok(file)
}

fn read_pair(table: &mut Table) -> Result<Option<KeyPair>> {
    match (table.get("cert", FILE)?, table.get("key", FILE)?) {
        (Some(cert), Some(key)) => Ok(Some(KeyPair { cert, key })),
        (None, None) => Ok(None),
        _ => bail!("cert and key go together, and one is missing"),
    }
}

/// Reads the `tls:` in the section that has the listener's `listen`.
pub fn read_listener(parent: &mut Table) -> Result<Option<ListenerTls>> {
    let read = |mut table: Table| {
        if table.0.is_empty() {
            return Ok(None);
        }
        let own = read_pair(&mut table)?.context("cert and key: missing; a listener needs both")?;
        let clients =
            match (guard_file(&mut table, "ca")?, table.get("allow-plain", BOOLEAN)?.unwrap_or(false)) {
                (Some(_), true) => {
                    bail!("allow-plain: cannot go with ca, which makes every client show a certificate")
                }
                (Some(ca), false) => Clients::SignedBy(ca),
                (None, true) => Clients::EvenPlain,
                (None, false) => Clients::Any,
            };
        Ok(Some(ListenerTls { own, clients, prefers_h2: table.get("prefer-h2", BOOLEAN)?.unwrap_or(false) }))
    };
    parent.section("tls", LISTENER_KEYS).and_then(read).context("tls")
}

pub fn read_pods(root: &mut Table) -> Result<Option<HopTls>> {
    let read = |mut table: Table| {
        if table.0.is_empty() {
            return Ok(None);
        }
        let ca = table.get("ca", FILE)?.context("ca: missing; pods' certificates are verified by it")?;
        Ok(Some(HopTls { ca, name: table.get("name", POD_NAME)?, own: read_pair(&mut table)? }))
    };
    root.section("pod-tls", POD_KEYS).and_then(read).context("pod-tls")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::config::Config;

    #[test]
    fn a_section_that_would_protect_less_than_it_seems_to_is_refused() {
        let pair = json!({"cert": "c", "key": "k"});
        let ingress = |name, tls: &Value| json!({"name": name, "command": "app", "listen": "127.0.0.1:1", "hosts": name, "tls": tls});
        for (config, cause) in [
            (json!({"tls": {"ca": "a"}}), "tls: cert and key: missing"),
            (json!({"tls": {"cert": null}}), "tls: cert and key: missing"),
            (json!({"tls": {"cert": "c"}}), "tls: cert and key go together"),
            (json!({"tls": true}), "tls: expected keys with values"),
            (json!({"tls": {"cert": "c", "key": "k", "ca": ""}}), "a file's path"),
            (json!({"tls": {"cert": "c", "key": "k", "ca": null}}), "ca: empty"),
            (json!({"token-file": null}), "token-file: empty"),
            (json!({"tls": {"cert": "c", "key": "k", "ca": "a", "allow-plain": true}}), "cannot go with ca"),
            (json!({"activators": {"tls": pair}}), "tls is set, but listen is not"),
            (json!({"pod-tls": pair}), "pod-tls: ca: missing"),
            (json!({"pod-tls": {"ca": "a", "name": "{pod}.shop"}}), "{name} and {namespace}"),
            (json!({"revisions": [{"name": "a", "endpoints": "127.0.0.1:1", "tls": pair}]}), "pod-tls"),
            (
                json!({"revisions": [ingress("a", &pair), ingress("b", &Value::Null)]}),
                "must have the same tls",
            ),
        ] {
            let error = format!("{:#}", Config::of(config.clone()).unwrap_err());
            assert!(error.contains(cause), "{config}: {error}");
        }
    }

    #[test]
    fn only_a_revision_with_https_has_a_spec_of_its_own() {
        let revisions = [("a", "http"), ("b", "http"), ("c", "https")]
            .map(|(name, scheme)| serde_json::json!({"name": name, "endpoints": [format!("{scheme}://127.0.0.1:1")]}));
        let all = crate::config::Config::of(serde_json::json!({"revisions": revisions})).unwrap().revisions;
        assert!(all[0].spec == all[1].spec && all[2].spec.id.as_ref() == Some(&all[2].id));
    }
}
