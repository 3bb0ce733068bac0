//! The `revisions:` list.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::{Value, ValueKind};

use super::local::{self, LocalConfig};
use super::revision_keys::{RevisionKeys, signal_reads_pod_port};
use super::rules::{FILE, HOST};
use super::table::{Table, first_repeat};
use super::tls;
use crate::autoscaler::settings::{
    Annotations, AutoscalerConfig, Declared, Invalid, Key, Membership, Prefix, Preset, Rule, Schedule, Shape,
    Signal, TEXT, redact,
};
use crate::revision::{Action, Endpoint, LoadSource, RevisionId, Source, Spec};

pub const KEYS: &[&[Key]] =
    &[OWN_KEYS, local::PROCESS_KEYS, local::SERVER_KEYS, ANNOTATION_KEYS, RevisionKeys::KEYS];
const OWN_KEYS: &[Key] = &[
    Key::shaped("namespace", Shape::Text, "The revision's namespace.").default(RevisionId::DEFAULT_NAMESPACE),
    Key::shaped("name", Shape::Text, "The revision's name.").required(),
    Key::shaped("service", Shape::Text, "A label on burstscale_revision_info."),
    Key::shaped("annotations", Shape::Annotations, "The scaling settings for this revision alone."),
    Key::list("endpoints", Endpoint::RULE, "Where each pod gives its load."),
    Key::new("dns", Endpoint::RULE, "One endpoint, each of whose addresses is a pod."),
    Key::new("scrape-token-file", FILE, "The bearer token to send with each scrape."),
    Key::new("request-port", PORT_NUMBER, "The pods' port to which an activator sends requests."),
    Key::list("hosts", HOST, "The hosts that mean this revision, besides NAME.NAMESPACE."),
    Key::shaped(
        "command",
        local::COMMAND,
        "A local pod's program and arguments, with $(PORT) for its port; or a script for /bin/sh.",
    ),
    tls::LISTENER,
];
/// The keys that are annotations in a cluster.
const ANNOTATION_KEYS: &[Key] = &[
    Key::shaped(
        "signals",
        Shape::Either(&Signal::SHAPE, &Shape::List(&Signal::SHAPE)),
        "Metrics and queries that call for pods.",
    ),
    Key::shaped(
        "schedules",
        Shape::Either(&Schedule::SHAPE, &Shape::List(&Schedule::SHAPE)),
        "Bounds that hold at certain times.",
    ),
    Key::shaped("budget", Membership::SHAPE, "The budget that the pods come out of."),
];

const PORT_NUMBER: Rule<u16> =
    Rule { allowed: "a port, from 1 to 65535", parse: |text| text.parse().ok().filter(|&port| port > 0) };

/// How a revision's pods are found. The port is where an activator sends them requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discovery {
    Endpoints(Vec<Endpoint>, Option<u16>),
    /// Every address of the endpoint's host is a pod.
    Dns(Endpoint, Option<u16>),
    Local(Box<LocalConfig>),
}

#[derive(Clone, Debug)]
pub struct RevisionConfig {
    pub id: RevisionId,
    pub spec: Spec,
    pub discovery: Discovery,
}

pub fn read_all(items: Vec<Value>, cluster: &Arc<AutoscalerConfig>) -> Result<Vec<RevisionConfig>> {
    let mut cluster = AutoscalerConfig::clone(cluster);
    cluster.declared = cluster
        .declared
        .map(|declared| Arc::new(Declared { allows_any_server: true, ..Declared::clone(&declared) }));
    let cluster = &Arc::new(cluster);
    let read_one = |(index, item): (usize, Value)| {
        let name = match &item.kind {
            ValueKind::Table(entries) => {
                entries.get("name").map(|name| format!(" ({:?})", redact(&name.to_string())))
            }
            _ => None,
        };
        read(item, cluster).with_context(|| format!("revisions[{index}]{}", name.unwrap_or_default()))
    };
    let revisions: Vec<_> = items.into_iter().enumerate().map(read_one).collect::<Result<_>>()?;
    if let Some(id) = first_repeat(revisions.iter().map(|revision| &revision.id)) {
        bail!("revisions: {id} is listed twice");
    }
    Ok(revisions)
}

fn read(item: Value, cluster: &Arc<AutoscalerConfig>) -> Result<RevisionConfig> {
    let mut table = Table::new(item, &KEYS.concat())?;
    let namespace = table.text("namespace")?;
    let name = table.text("name")?.context("name: missing; every revision needs one")?;
    let id = RevisionId::new(namespace.as_deref().unwrap_or(RevisionId::DEFAULT_NAMESPACE), &name)?;

    let mut written = table.text_map("annotations").context("annotations")?;
    // In a cluster these are annotations, so that is how they are checked and recorded.
    let mut own_keys = Vec::new();
    for &Key { name: key, .. } in ANNOTATION_KEYS {
        if let Some(json) = table.json(key)? {
            ensure!(written.insert(key.to_owned(), json).is_none(), "{key}: also among the annotations");
            own_keys.push(key);
        }
    }
    let (mut annotations, mut unknown_keys) = Annotations::pick(&written, Prefix::Optional);
    if let Some(unknown) = unknown_keys.pop() {
        return Err(unknown).context("annotations");
    }
    annotations.mark_as_keys(&own_keys);
    let load_key = table.first_set(["load-metrics", "measure-load"]);
    let keys = RevisionKeys::read(&mut table)?;
    let preset = keys.preset;
    let (source, mut discovery) = read_discovery(&mut table, preset.map(|it| it.port))?;
    // A model server may take connections while it loads its model, and fail every request until then.
    if let (Some(_), Discovery::Local(local)) = (preset, &mut discovery)
        && let Some(server) = &mut local.server
    {
        server.readiness_path.get_or_insert_with(|| "/health".to_owned());
    }
    let spec = keys.spec(source, cluster, annotations).map_err(|invalid| {
        match own_keys.iter().any(|key| invalid.key.starts_with(key)) {
            // The invalid value is a key of the revision itself, or a part of one such as `signals[0].target`.
            true => anyhow!(invalid),
            false => anyhow!(invalid).context("annotations"),
        }
    })?;
    if let Some(index) = spec.settings.signals.iter().position(|signal| signal.is_resource()) {
        bail!(
            "signals[{index}].resource: only a revision that is found in a cluster has Kubernetes' metrics API; annotate the workload, or use a metric or a query"
        );
    }
    let is_a_worker = matches!(&discovery, Discovery::Local(local) if local.server.is_none());
    let load_source = if is_a_worker {
        ensure!(preset.is_none(), "listen: missing; preset goes with it");
        if let Some(key) = load_key {
            bail!("listen: missing; {key} goes with it");
        }
        local::check_worker(&spec)?;
        LoadSource::Unmeasured
    } else {
        load_source(&keys, &spec)?
    };
    let service = table.text("service")?.unwrap_or_default();
    let is_local = source == Source::Local;
    let is_routed =
        !is_a_worker && !matches!(discovery, Discovery::Endpoints(_, None) | Discovery::Dns(_, None));
    let hosts = table.get_all("hosts", HOST)?;
    ensure!(
        is_routed || hosts.is_empty(),
        "hosts: only with command or request-port, which tell an activator where to go"
    );
    ensure!(
        is_routed || spec.passive_paths.is_empty(),
        "passive-paths: only with listen or request-port; give a sidecar of your own --passive-path"
    );
    let (action, hosts) =
        (if is_local { Action::Scale } else { Action::Observe }, is_routed.then_some(hosts));
    let is_https = match &discovery {
        Discovery::Endpoints(all, _) => all.iter().any(Endpoint::is_https),
        Discovery::Dns(endpoint, _) => endpoint.is_https(),
        Discovery::Local(_) => false,
    };
    let spec = Spec {
        id: is_https.then(|| id.clone()),
        service,
        load_source,
        scrape_token_file: table.get("scrape-token-file", FILE)?.map(Arc::from),
        action,
        hosts,
        ..spec
    };
    Ok(RevisionConfig { id, spec, discovery })
}

fn load_source(keys: &RevisionKeys, spec: &Spec) -> Result<LoadSource> {
    let is_local = spec.source == Source::Local;
    if let Some(Preset { name, .. }) =
        keys.preset.filter(|preset| is_local && preset.has_separate_metrics_port)
    {
        bail!("preset: {name} cannot go with command: its metrics need a second port, and a pod gets one");
    }
    let has_no_stats = !is_local && signal_reads_pod_port(&spec.settings);
    let source = keys.load_source()?.unwrap_or(if has_no_stats {
        LoadSource::Unmeasured
    } else {
        LoadSource::QueueProxy
    });
    Ok(if is_local { source.behind_a_sidecar() } else { source })
}

/// `default_port` is for a host that is given without one.
fn read_discovery(table: &mut Table, default_port: Option<u16>) -> Result<(Source, Discovery)> {
    let endpoint = |key, text: String| {
        Endpoint::parse_with_port(&text, default_port)
            .ok_or_else(|| Invalid::new(key, text, Endpoint::RULE.allowed))
    };
    let endpoints = table.get_all("endpoints", TEXT)?.into_iter().map(|text| endpoint("endpoints", text));
    let endpoints = endpoints.collect::<Result<Vec<_>, _>>()?;
    if let Some(endpoint) = first_repeat(&endpoints) {
        bail!("endpoints: {endpoint} is listed twice, and would count as two pods");
    }
    let port = table.get("request-port", PORT_NUMBER)?;
    if port.is_some() {
        let addresses: Option<Vec<_>> =
            endpoints.iter().map(|endpoint| Some(endpoint.address()?.ip())).collect();
        ensure!(
            addresses.is_some_and(|addresses| first_repeat(&addresses).is_none()),
            "request-port: each endpoint needs an IP address of its own to take requests at"
        );
    }
    match (table.text("dns")?.map(|text| endpoint("dns", text)).transpose()?, local::read(table)?) {
        (None, None) => Ok((Source::Endpoints, Discovery::Endpoints(endpoints, port))),
        (Some(name), None) if endpoints.is_empty() => Ok((Source::Dns, Discovery::Dns(name, port))),
        (None, Some(_)) if port.is_some() => {
            bail!("request-port: not with command, whose pods get ports of their own")
        }
        (None, Some(local)) if endpoints.is_empty() => Ok((Source::Local, Discovery::Local(local.into()))),
        _ => bail!("more than one of endpoints, dns and command is set; expected one of them"),
    }
}
