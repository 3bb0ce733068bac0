//! The `prometheus:` list: the servers that an annotation may query, and the only place that names files for them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::{Value, ValueKind};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use tracing::warn;

use super::rules::FILE;
use super::table::Table;
use crate::autoscaler::settings::{Key, PROMETHEUS_URL, Shape};

pub const KEYS: &[Key] = &[
    Key::new("url", PROMETHEUS_URL, "The server.").required(),
    Key::new("token-file", FILE, "A bearer token, which is read again as it is rotated."),
    Key::new("ca-file", FILE, "The PEM certificates to trust in place of the system's."),
    Key::shaped("username", Shape::Text, "The user, for basic authentication."),
    Key::new("password-file", FILE, "The user's password, which is read again as it is rotated."),
    Key::shaped("headers", Shape::Map(&HEADER_VALUES), "The headers to send with each query."),
    Key::shaped("params", Shape::Map(&Shape::TEXTS), "The parameters to add to each query's URL."),
];
const HEADER_VALUES: Shape = Shape::Either(&Shape::Quoted, &Shape::List(&Shape::Quoted));
/// The parameters that make up a query.
const RESERVED_PARAMS: [&str; 6] = ["query", "time", "start", "end", "step", "timeout"];
const MAX_HEADERS: usize = 64;

/// The access to each server, by its URL.
pub type PrometheusServers = BTreeMap<String, PrometheusAccess>;

/// What a server wants with each query. The files are read when they are used, since they are rotated.
///
/// The value of any header or parameter may be a credential. No error shows one, nor a name that is not valid,
/// which may be a whole `NAME: value`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PrometheusAccess {
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub headers: HeaderMap,
    /// The parameters to add to each query's URL. A name may be repeated.
    pub params: Vec<(String, String)>,
}

impl fmt::Debug for PrometheusAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrometheusAccess").finish_non_exhaustive()
    }
}

impl PrometheusAccess {
    pub fn add_header(&mut self, name: &str, value: &str) -> Result<()> {
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| anyhow!("expected a header's name, such as X-Scope-OrgID"))?;
        let mut value = (HeaderValue::try_from(value.trim()).ok())
            .filter(|it| !it.is_empty())
            .with_context(|| format!("{name}: expected a value of one line"))?;
        ensure!(self.headers.len() < MAX_HEADERS, "expected at most {MAX_HEADERS} headers");
        value.set_sensitive(true);
        self.headers.append(name, value);
        Ok(())
    }

    pub fn add_param(&mut self, name: &str, value: &str) -> Result<()> {
        ensure!(is_a_name(name), "expected a parameter's name, such as partial_response");
        ensure!(!RESERVED_PARAMS.contains(&name), "{name}: cannot be set, since each query has its own");
        self.params.push((name.to_owned(), value.to_owned()));
        Ok(())
    }

    /// These settings, and those of `base` that they do not replace. One way to log in replaces any other.
    pub fn or(mut self, mut base: Self) -> Self {
        if self.logins() > 0 {
            base.headers.remove(AUTHORIZATION);
            base.password_file.take_if(|_| self.username.is_none());
        } else {
            (self.token_file, self.username) = (base.token_file, base.username);
        }
        base.headers.extend(self.headers);
        base.params.retain(|(name, _)| self.params.iter().all(|(own, _)| own != name));
        Self {
            ca_file: self.ca_file.or(base.ca_file),
            password_file: self.password_file.or(base.password_file),
            headers: base.headers,
            params: [base.params, self.params].concat(),
            ..self
        }
    }

    fn logins(&self) -> usize {
        let ways =
            [self.token_file.is_some(), self.username.is_some(), self.headers.contains_key(AUTHORIZATION)];
        ways.into_iter().map(usize::from).sum()
    }

    /// `dashes` comes before each key in an error, so that it names a flag.
    pub fn check(&self, url: &str, dashes: &str) -> Result<()> {
        ensure!(
            self.ca_file.is_none() || url.starts_with("https:"),
            "{dashes}ca-file: only with an https URL"
        );
        ensure!(
            self.logins() <= 1,
            "expected only one of {dashes}token-file, {dashes}username and an Authorization header"
        );
        match &self.username {
            Some(name) => ensure!(
                !name.is_empty() && !name.contains(':'),
                "{dashes}username: expected a name without a colon; the password goes in {dashes}password-file"
            ),
            None => {
                ensure!(self.password_file.is_none(), "{dashes}password-file: only with {dashes}username")
            }
        }
        Ok(())
    }
}

fn is_a_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[]".contains(c))
}

pub fn read_all(items: Vec<Value>) -> Result<PrometheusServers> {
    let mut servers = PrometheusServers::new();
    for (index, item) in items.into_iter().enumerate() {
        let (url, access) = read(item).with_context(|| format!("prometheus[{index}]"))?;
        ensure!(servers.insert(url.clone(), access).is_none(), "prometheus: {url} is listed twice");
    }
    Ok(servers)
}

fn read(item: Value) -> Result<(String, PrometheusAccess)> {
    let mut table = Table::new(item, KEYS)?;
    let url = table.text("url")?.context("url: missing; every server needs one")?;
    // The value is not shown, since it may hold a password.
    let url =
        (PROMETHEUS_URL.parse)(&url).with_context(|| format!("url: expected {}", PROMETHEUS_URL.allowed))?;
    let mut access = PrometheusAccess {
        token_file: table.get("token-file", FILE)?,
        ca_file: table.get("ca-file", FILE)?,
        username: table.text("username")?,
        password_file: table.get("password-file", FILE)?,
        ..PrometheusAccess::default()
    };
    for_each_pair(&mut table, "headers", |name, value| match value {
        ValueKind::String(text) => access.add_header(name, &text),
        // The file's parser has by now made 7 of the tenant 007.
        _ => bail!("{name}: expected text; put it in quotes, so that it arrives as it is written"),
    })?;
    for_each_pair(&mut table, "params", |name, value| match value {
        ValueKind::Nil | ValueKind::Table(_) | ValueKind::Array(_) | ValueKind::Float(_) => {
            bail!("{name}: expected text; put it in quotes, so that it arrives as it is written")
        }
        scalar => access.add_param(name, &scalar.to_string()),
    })?;
    access.check(&url, "")?;
    // A missing file is no error, so that a config can be checked on another machine than it runs on.
    let files = [&access.token_file, &access.ca_file, &access.password_file];
    for path in files.into_iter().flatten().filter(|it| !it.is_file()) {
        warn!("{} is no file here; without it, the queries to {url} are stale", path.display());
    }
    Ok((url, access))
}

/// Reads a section of names with values. A list repeats its name.
fn for_each_pair(
    table: &mut Table,
    key: &'static str,
    mut take: impl FnMut(&str, ValueKind) -> Result<()>,
) -> Result<()> {
    let entries = match table.0.swap_remove(key).map(|it| it.kind) {
        None | Some(ValueKind::Nil) => return Ok(()),
        // `{NAME:value}`, without a space, is a name that has no value.
        Some(ValueKind::Table(entries)) if entries.keys().all(|it| is_a_name(it)) => entries,
        Some(_) => bail!("{key}: expected names with values, as in {{NAME: value}}"),
    };
    for (name, value) in entries {
        match value.kind {
            ValueKind::Array(items) => items.into_iter().try_for_each(|item| take(&name, item.kind)),
            single => take(&name, single),
        }
        .context(key)?;
    }
    Ok(())
}
