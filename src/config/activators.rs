//! The `activators:` section: the listener that takes their reports and feeds them.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use http::HeaderValue;
use subtle::ConstantTimeEq;

use super::rules::ADDRESS;
use super::table::Table;
use super::tls::{self, Clients, ListenerTls};
use crate::autoscaler::settings::{Key, Shape};

pub const KEYS: &[Key] = &[
    Key::new("listen", ADDRESS, "Where reports are taken and the feed is served."),
    Key::shaped("token", Shape::Text, "The bearer token that activators must send."),
    tls::LISTENER,
];
const BEARER: &str = "Bearer ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActivatorsConfig {
    pub listen: SocketAddr,
    pub token: Option<Token>,
    pub tls: Option<ListenerTls>,
}

impl ActivatorsConfig {
    /// Why the feed is withheld, if it is. Whoever follows the feed can put an address into a Service's
    /// endpoints. This goes by the listener, since a mesh's proxy makes every client come from loopback.
    pub fn feed_refusal(&self) -> Option<&'static str> {
        let wants_a_certificate =
            self.tls.as_ref().is_some_and(|tls| matches!(tls.clients, Clients::SignedBy(_)));
        (!self.is_on_loopback() && self.token.is_none() && !wants_a_certificate)
            .then_some("activators.listen is not on loopback, so it gives no feed without activators.token or activators.tls.ca")
    }

    pub fn warning(&self) -> Option<&'static str> {
        let is_in_the_clear = !self.is_on_loopback() && self.tls.is_none();
        self.feed_refusal()
            .or(is_in_the_clear.then_some("the activators' token travels in the clear; set activators.tls"))
    }

    fn is_on_loopback(&self) -> bool {
        self.listen.ip().to_canonical().is_loopback()
    }
}

pub fn read(mut table: Table) -> Result<Option<ActivatorsConfig>> {
    let token = table
        .text("token")?
        .map(|text| text.parse())
        .transpose()
        .map_err(|error| anyhow!("token: {error}"))?;
    let listen = table.get("listen", ADDRESS)?;
    ensure!(
        listen.is_some() || token.is_none(),
        "token is set, but listen is not, so there is nothing to guard"
    );
    let tls = tls::read_listener(&mut table)?;
    ensure!(listen.is_some() || tls.is_none(), "tls is set, but listen is not");
    Ok(listen.map(|listen| ActivatorsConfig { listen, token, tls }))
}

/// A secret that the daemon shares with its activators, or with the clients of its API. It is never shown,
/// not even in an error.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(HeaderValue);

impl Token {
    /// The value of an `Authorization` header.
    pub fn header(&self) -> HeaderValue {
        self.0.clone()
    }

    pub fn matches(&self, header: &HeaderValue) -> bool {
        let scheme_and_secret = header.as_bytes().split_at_checked(BEARER.len());
        scheme_and_secret.is_some_and(|(scheme, secret)| {
            scheme.eq_ignore_ascii_case(BEARER.as_bytes())
                && self.0.as_bytes()[BEARER.len()..].ct_eq(secret.trim_ascii()).into()
        })
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A Secret that was made from a file often ends in a newline.
        let text = text.trim();
        let is_legal = (1..=1024).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_graphic());
        let header = format!("{BEARER}{text}").parse().ok().filter(|_| is_legal);
        header.map(Self).ok_or("expected 1 to 1024 characters of printable ASCII, without spaces")
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}
