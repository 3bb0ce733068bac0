//! A Deployment's annotations: Knative's, and ours for what a Knative Service has fields for.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::revision_keys::{KeyReader, RevisionKeys, signal_reads_pod_port};
use super::rules::{HOST, NAME, PATH, words};
use crate::autoscaler::settings::{
    Annotations, AutoscalerConfig, Invalid, Key, Prefix, Preset, Rule, TEXT, UnknownKey,
};
use crate::revision::{Endpoint, LoadSource, Source, Spec};

pub const ACTION_LABEL: &str = "burstscale/action";
pub const SERVICE_ANNOTATION: &str = "burstscale/service";
pub const MEASURE_LOAD: &str = "burstscale/measure-load";
/// The name of the port at which a queue-proxy, or our sidecar, serves its stats.
pub const STATS_PORT: &str = "http-autometric";
/// Words in the names of the ports that a worker may declare.
const WORKER_PORT_WORDS: [&str; 3] = ["metric", "prom", "health"];
const PREFIX: &str = "burstscale/";
/// A workload's annotations, besides [`RevisionKeys::KEYS`] and the scaling settings.
const NAMES: [&str; 7] =
    ["scheme", "port", "path", "service", "hosts", "replaced-pre-stop", "early-requests"];

const IS_HTTPS: Rule<bool> = Rule {
    allowed: "http or https",
    parse: |text| {
        ["http", "https"].iter().position(|scheme| scheme.eq_ignore_ascii_case(text)).map(|index| index == 1)
    },
};

pub const PORT: Rule<Port> = Rule { allowed: "a port's number, or its name in the pod", parse: Port::parse };

const HOSTS: Rule<Vec<String>> = Rule {
    allowed: "host names without ports, with commas between them",
    parse: |text| words(text).map(HOST.parse).collect(),
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Port {
    Number(u16),
    Name(String),
}

impl Port {
    pub fn parse(text: &str) -> Option<Self> {
        match text.parse() {
            Ok(number) => (number > 0).then_some(Self::Number(number)),
            Err(_) => {
                (text.len() <= 15 && text.contains(char::is_alphabetic)).then(|| Self::Name(text.to_owned()))
            }
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Debug)]
pub struct DeploymentConfig {
    pub spec: Spec,
    /// Where the load is read; `None` for the default port.
    pub port: Option<Port>,
    pub preset: Option<&'static Preset>,
    pub path: String,
    pub is_https: bool,
    /// The workload has signals, and no annotation says whether its pods have a queue-proxy.
    is_load_source_guessed: bool,
}

impl DeploymentConfig {
    /// Whether an annotation may bear on scaling, or be a misspelling of one that does.
    pub fn is_relevant_annotation(key: &str) -> bool {
        key.starts_with(PREFIX) || key.contains("knative") || key.contains("autoscal")
    }

    /// Reads the annotations, and also gives the keys that were ignored, as likely misspellings.
    pub fn read(
        written: &BTreeMap<String, String>,
        cluster: &Arc<AutoscalerConfig>,
    ) -> (Result<Self, Invalid>, Vec<UnknownKey>) {
        let (annotations, mut unknown_keys) = Annotations::pick(written, Prefix::Required);
        let names =
            Vec::from_iter(NAMES.into_iter().chain(Key::names(RevisionKeys::KEYS)).chain(Annotations::own()));
        for (key, name) in written.keys().filter_map(|key| Some((key, key.strip_prefix(PREFIX)?))) {
            if key == ACTION_LABEL {
                unknown_keys.push(UnknownKey::new(key, "it is a label, not an annotation"));
            } else if !names.contains(&name) {
                unknown_keys.push(UnknownKey::among(key, name, &names));
            }
        }
        (Self::resolve(&mut OwnAnnotations(written), annotations, cluster), unknown_keys)
    }

    fn resolve(
        own: &mut OwnAnnotations,
        annotations: Annotations,
        cluster: &Arc<AutoscalerConfig>,
    ) -> Result<Self, Invalid> {
        let keys = RevisionKeys::read(own)?;
        let (spec, stated) = (keys.spec(Source::Deployment, cluster, annotations)?, keys.load_source()?);
        let port = own.value("port", PORT)?;
        let (service, hosts) = (own.value("service", NAME)?, own.value("hosts", HOSTS)?.unwrap_or_default());
        let (hosts, service) = (service.is_some().then_some(hosts), service.unwrap_or_default());
        let is_load_source_guessed = stated.is_none()
            && !spec.settings.signals.is_empty()
            && hosts.is_none()
            && (port.is_none() || signal_reads_pod_port(&spec.settings));
        let load_source = stated.unwrap_or(if is_load_source_guessed {
            LoadSource::Unmeasured
        } else {
            LoadSource::QueueProxy
        });
        Ok(Self {
            spec: Spec { load_source, service, hosts, ..spec },
            port,
            preset: keys.preset,
            path: own.value("path", PATH)?.unwrap_or_else(|| Endpoint::DEFAULT_PATH.to_owned()),
            is_https: own.value("scheme", IS_HTTPS)?.unwrap_or(false),
            is_load_source_guessed,
        })
    }

    /// Corrects the guess that there is no load to read, by the names of the ports that the pods declare. A signal
    /// that is added to pods with a queue-proxy must not end the measuring of their requests.
    pub fn for_ports<'a>(mut self, names: impl Iterator<Item = &'a str>) -> Self {
        for name in names.take_while(|_| self.is_load_source_guessed) {
            if name == STATS_PORT {
                self.spec.load_source = LoadSource::QueueProxy;
            }
            self.spec.seems_to_serve |= !WORKER_PORT_WORDS.iter().any(|word| name.contains(word));
        }
        self
    }

    /// Whether anything is read from the app's port, where `port` is not set.
    pub fn reads_the_app(&self) -> bool {
        match self.spec.load_source {
            LoadSource::QueueProxy => false,
            LoadSource::Metrics(_) | LoadSource::SidecarAndMetrics(_) => true,
            LoadSource::Unmeasured => signal_reads_pod_port(&self.spec.settings),
        }
    }
}

/// A workload's annotations, which are read by their names under `burstscale/`.
struct OwnAnnotations<'a>(&'a BTreeMap<String, String>);

impl KeyReader for OwnAnnotations<'_> {
    type Error = Invalid;
    const PREFIX: &'static str = PREFIX;

    fn value<T>(&mut self, name: &str, rule: Rule<T>) -> Result<Option<T>, Invalid> {
        let key = format!("{PREFIX}{name}");
        self.0.get(&key).map(|text| rule.check(&key, text)).transpose()
    }

    fn texts(&mut self, name: &str) -> Result<Vec<String>, Invalid> {
        self.value(name, TEXT).map(Vec::from_iter)
    }
}
