//! The keys of a revision that runs as local processes.

mod script;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use config::{Value, ValueKind};
use ipnet::IpNet;
use strum::VariantNames;

use super::rules::{ADDRESS, HOST_AND_PORT, PATH};
use super::table::Table;
use super::tls::{self, ListenerTls};
use crate::autoscaler::settings::{DURATION, Key, POSITIVE_DURATION, Rule, Shape, Shaped};
use crate::revision::Spec;

pub const COMMAND: Shape = Shape::Either(&Shape::Text, &Shape::List(&Shape::Quoted));

/// The keys that go with `command`.
pub const PROCESS_KEYS: &[Key] = &[
    Key::new("listen", ADDRESS, "The local ingress. Without it, the pods are workers."),
    Key::shaped("env", Shape::Map(&Shape::Quoted), "The variables of each pod."),
    Key::shaped("working-directory", Shape::Text, "Where a pod starts, if not in the daemon's directory."),
    Key::new("stop-timeout", DURATION, "The time from SIGTERM to SIGKILL.").default("10s"),
];
/// The keys that go with `listen` too.
pub const SERVER_KEYS: &[Key] = &[
    Key::new("readiness-path", PATH, "A pod is ready once this path answers 2xx or 3xx."),
    Key::new("readiness-timeout", POSITIVE_DURATION, "The time for one check of readiness.").default("10s"),
    Key::new("liveness-timeout", LIVENESS_TIMEOUT, "How long a pod may hang before it is replaced.")
        .default("10m"),
    Key::new("timeout", POSITIVE_DURATION, "The time from a request's arrival to its response's start.")
        .default("300s"),
    Key::new("on-disconnect", ON_DISCONNECT, "What becomes of a request whose client leaves.")
        .default("cancel"),
    Key::new("overflow", HOST_AND_PORT, "A separate activator, for requests that find their pod full."),
    Key::list("trusted-proxies", NETWORK, "The clients besides loopback that may set X-Forwarded-* headers."),
];

const EXPECTED_QUOTED_TEXT: &str = "expected text; put it in quotes, so that it arrives as it is written";

const LIVENESS_TIMEOUT: Rule<Duration> = Rule {
    allowed: "a duration with its unit, of 1s or more, or 0s for never",
    parse: |text| (DURATION.parse)(text).filter(|timeout| timeout.is_zero() || timeout.as_secs() >= 1),
};

const ARGUMENT: Rule<String> = Rule {
    allowed: "text without a NUL character",
    parse: |text| (!text.contains('\0')).then(|| text.to_owned()),
};

const NETWORK: Rule<IpNet> = Rule {
    allowed: "an IP address, or a network such as 10.0.0.0/8",
    parse: |text| text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.to_canonical().into())),
};

/// What becomes of a request at the app when its client goes away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum OnDisconnect {
    /// Hang up on the app, and free the request's slot
    #[default]
    Cancel,
    /// Keep the request's slot until the app answers, for an app that works on regardless
    Wait,
}

impl Shaped for OnDisconnect {
    const SHAPE: Shape = Shape::LooseChoice(|| Self::VARIANTS.to_vec());
}

const ON_DISCONNECT: Rule<OnDisconnect> =
    Rule { allowed: "cancel or wait", parse: |text| clap::ValueEnum::from_str(text, true).ok() };

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalConfig {
    pub program: Program,
    /// This is `None` for a worker, which takes no requests.
    pub server: Option<ServerConfig>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Program {
    /// The program and its arguments; never empty.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub working_directory: Option<PathBuf>,
    pub stop_timeout: Option<Duration>,
}

impl Program {
    fn wants_a_port(&self) -> bool {
        let reads_the_variable = |text: &String| {
            let is_in_a_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            text.contains("${PORT}")
                || text.split("$PORT").skip(1).any(|rest| !rest.starts_with(is_in_a_name))
        };
        self.command.iter().chain(self.env.values()).any(|text| text.contains("$(PORT)"))
            || (!self.env.contains_key("PORT") && self.command.iter().any(reads_the_variable))
    }
}

/// The values of `env` may be secrets.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Program");
        fields.field("command", &self.command).field("env", &self.env.keys()).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerConfig {
    /// The address of the local ingress.
    pub listen: SocketAddr,
    pub tls: Option<ListenerTls>,
    /// Whether other revisions have the same local ingress.
    pub is_shared: bool,
    pub readiness_path: Option<String>,
    pub readiness_timeout: Option<Duration>,
    /// Zero means that no pod is ever taken for hung.
    pub liveness_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub on_disconnect: Option<OnDisconnect>,
    /// The activators, for requests that find their pod full.
    pub overflow: Option<String>,
    /// The clients besides those on loopback whose `X-Forwarded-*` headers reach the app.
    pub trusted_proxies: Vec<IpNet>,
}

pub fn read(table: &mut Table) -> Result<Option<LocalConfig>> {
    let Some(command) = read_command(table)? else {
        ensure!(
            table.first_set(["tls"]).is_none(),
            "tls: only with command and listen, for a local ingress; pods are scraped over TLS by an https URL and pod-tls"
        );
        return match table.first_set(Key::names(PROCESS_KEYS)).or(table.first_set(Key::names(SERVER_KEYS))) {
            Some(key) => bail!("command: missing or empty; {key} goes with it"),
            None => Ok(None),
        };
    };
    let directory = table.get("working-directory", ARGUMENT)?;
    ensure!(directory.as_deref() != Some(""), "working-directory: empty; leave it out for the daemon's own");
    let program = Program {
        command,
        env: table.0.swap_remove("env").map(read_env).transpose().context("env")?.unwrap_or_default(),
        working_directory: directory.map(PathBuf::from),
        stop_timeout: table.get("stop-timeout", DURATION)?,
    };
    let Some(listen) = table.get("listen", ADDRESS)? else {
        if let Some(key) = table.first_set(Key::names(SERVER_KEYS)).or(table.first_set(["hosts", "tls"])) {
            bail!("listen: missing; {key} goes with it");
        }
        ensure!(!program.wants_a_port(), "listen: missing; without it, a pod is given no PORT");
        return Ok(Some(LocalConfig { program, server: None }));
    };
    ensure!(!program.env.contains_key("PORT"), "env: PORT: cannot be set, since each pod gets its own");
    let server = ServerConfig {
        listen,
        tls: tls::read_listener(table)?,
        is_shared: false,
        readiness_path: table.get("readiness-path", PATH)?,
        readiness_timeout: table.get("readiness-timeout", POSITIVE_DURATION)?,
        liveness_timeout: table.get("liveness-timeout", LIVENESS_TIMEOUT)?,
        timeout: table.get("timeout", POSITIVE_DURATION)?,
        on_disconnect: table.get("on-disconnect", ON_DISCONNECT)?,
        overflow: table.get("overflow", HOST_AND_PORT)?,
        trusted_proxies: table.get_all("trusted-proxies", NETWORK)?,
    };
    Ok(Some(LocalConfig { program, server: Some(server) }))
}

/// Checks that something can start a worker, which has no metrics endpoint and which no request will wake.
pub fn check_worker(spec: &Spec) -> Result<()> {
    if let Some(signal) = spec.settings.signals.iter().find(|it| !it.is_query()) {
        bail!("listen: missing; without it, a pod has no page for the signal {} to read", signal.name);
    }
    let has_schedules = spec.settings.schedules.iter().any(|schedule| schedule.min_scale > Some(0));
    ensure!(
        spec.settings.has_query() || has_schedules || spec.settings.min_scale > 0,
        "listen: missing; a revision with a command needs an address to take requests at, or else a signal with a query, a schedule or a min-scale to start its pods"
    );
    Ok(())
}

fn read_command(table: &mut Table) -> Result<Option<Vec<String>>> {
    let is_list = table.is_list("command");
    // The file's parser has by now made 1.1 of 1.10, and 7 of 007.
    if let Some(ValueKind::Array(items)) = table.0.get("command").map(|command| &command.kind)
        && let Some(index) = items.iter().position(|item| !matches!(item.kind, ValueKind::String(_)))
    {
        bail!("command[{index}]: {EXPECTED_QUOTED_TEXT}");
    }
    let mut command = table.get_all("command", ARGUMENT)?;
    if command.is_empty() && !is_list {
        return Ok(None);
    }
    ensure!(command.first().is_some_and(|program| !program.trim().is_empty()), "command: missing or empty");
    if !is_list {
        // The shell would take the CR of a line's end for a part of its last word.
        command = command.iter().map(|script| script.replace("\r\n", "\n")).collect();
        command.splice(..0, ["/bin/sh", "-c"].map(str::to_owned));
    }
    script::check(&command).context("command")?;
    Ok(Some(command))
}

/// No error shows a value, nor a name that is not one: it may be a whole `NAME=value`.
fn read_env(value: Value) -> Result<BTreeMap<String, String>> {
    const FORM: &str = "expected names with values, as in {HF_HOME: /srv/models}";
    let variable = |(name, value): (String, Value)| {
        let is_a_name = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'));
        ensure!(is_a_name && !name.is_empty(), "a name has only letters, digits, _, . and -; {FORM}");
        let ValueKind::String(text) = value.kind else { bail!("{name}: {EXPECTED_QUOTED_TEXT}") };
        ensure!(!text.contains('\0'), "{name}: expected {}", ARGUMENT.allowed);
        Ok((name, text))
    };
    match value.kind {
        ValueKind::Nil => Ok(BTreeMap::new()),
        ValueKind::Table(entries) => entries.into_iter().map(variable).collect(),
        _ => bail!(FORM),
    }
}
