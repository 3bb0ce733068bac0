//! The config file's top level, which reads each section in turn.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::activators::{self, ActivatorsConfig};
use super::environment::Overrides;
use super::kubernetes::{self, KubernetesConfig};
use super::outline::Outline;
use super::prometheus::{self, PrometheusServers};
use super::record::{self, RecordConfig};
use super::revisions::{self, RevisionConfig};
use super::rules::{ADDRESS, DEFAULT_LISTEN, FILE};
use super::table::Table;
use super::tls::{self, HopTls, ListenerTls};
use super::{budgets, listeners, syntax};
use crate::autoscaler::settings::{AutoscalerConfig, Declared, Key, Rule, Shape, Shaped};
use crate::revision::Shard;

pub(super) const KEYS: &[Key] = &[
    Key::new("listen", ADDRESS, "Where the metrics, the API and the web UI are served.")
        .default("127.0.0.1:9642"),
    tls::LISTENER,
    Key::new(
        "token-file",
        FILE,
        "The bearer tokens that the API accepts. Without it, the API is open to all.",
    ),
    tls::PODS,
    Key::new("scrape-token-file", FILE, "The bearer token for scraping each app whose revision names none."),
    Key::shaped("autoscaler", Shape::ClusterKeys, "The cluster keys, which are every revision's defaults."),
    Key::shaped("revisions", Shape::List(&Shape::Section(revisions::KEYS)), "The revisions to watch or run."),
    Key::shaped("kubernetes", Shape::Section(&[kubernetes::KEYS]), "What to find in a cluster."),
    Key::shaped("shard", Shape::Section(&[kubernetes::SHARD_KEYS]), "This process's share of the revisions."),
    Key::shaped("activators", Shape::Section(&[activators::KEYS]), "The listener for activators."),
    Key::shaped(
        "prometheus",
        Shape::List(&Shape::Section(&[prometheus::KEYS])),
        "The servers that signals may query.",
    ),
    Key::shaped("record", Shape::Section(&[record::KEYS]), "A recording, for replay."),
    Key::new("access-log", FILE, "The local ingresses' access log, or - for standard output."),
    Key::new("state-dir", DIRECTORY, "Where what the goal policy has learned outlasts a restart."),
    Key::shaped(
        "budgets",
        Shape::List(&Shape::Section(&[budgets::KEYS])),
        "The budgets that revisions may share.",
    ),
    Key::new("workers", WORKERS, "The threads that scrape and decide. The default is one a core, up to 8."),
];

const DIRECTORY: Rule<PathBuf> = Rule { allowed: "a directory's path", ..FILE };
const WORKERS: Rule<NonZero<u8>> =
    Rule { allowed: "a whole number from 1 to 255", parse: |text| text.parse().ok() };

impl Shaped for NonZero<u8> {
    const SHAPE: Shape = Shape::Whole;
}

#[derive(Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub tls: Option<ListenerTls>,
    /// The file of the API's tokens.
    pub token_file: Option<PathBuf>,
    /// The TLS settings for scrapes over https.
    pub pod_tls: Option<HopTls>,
    /// The token for scraping the app of each revision that names no file of its own.
    pub scrape_token_file: Option<PathBuf>,
    pub cluster: Arc<AutoscalerConfig>,
    pub revisions: Vec<RevisionConfig>,
    pub kubernetes: Option<KubernetesConfig>,
    pub shard: Shard,
    pub activators: Option<ActivatorsConfig>,
    pub prometheus: PrometheusServers,
    pub record: Option<RecordConfig>,
    /// Where the local ingresses write a line for each request.
    pub access_log: Option<PathBuf>,
    /// Where what revisions have learned is kept.
    pub state_dir: Option<PathBuf>,
    /// The threads that scrape and decide.
    pub workers: Option<NonZero<u8>>,
    pub outline: Outline,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let load = || Self::parse(&syntax::read_text(path)?, path, std::env::vars_os());
        load().with_context(|| path.display().to_string())
    }

    pub(super) fn parse(
        text: &str,
        name: &Path,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let overrides = Overrides::of(variables, KEYS)?;
        Self::from_parts(syntax::parse_config(text, name)?, &overrides)
    }

    /// Reads a tree in the shape of the file. No variable overrides it.
    pub fn of(tree: serde_json::Value) -> Result<Self> {
        Self::from_parts(serde_json::from_value(tree)?, &Overrides::default())
    }

    fn from_parts(file: config::Value, overrides: &Overrides) -> Result<Self> {
        let outline = Outline::of(&file);
        let mut root = overrides.lay_over(Table::new(file, KEYS)?, KEYS)?;
        let mut read = || {
            let listen = root.get("listen", ADDRESS)?.unwrap_or(DEFAULT_LISTEN);
            let (tls, pod_tls) = (tls::read_listener(&mut root)?, tls::read_pods(&mut root)?);
            let token_file = tls::guard_file(&mut root, "token-file")?;
            let scrape_token_file = root.get("scrape-token-file", FILE)?;
            let mut cluster = read_cluster(&mut root, overrides).context("autoscaler")?;
            let prometheus = prometheus::read_all(root.list("prometheus")?)?;
            let budgets = budgets::read_all(root.list("budgets")?)?;
            let declared = Arc::new(Declared {
                budgets,
                prometheus: prometheus.keys().cloned().collect(),
                ..Declared::default()
            });
            cluster.declared = Some(declared.clone());
            let cluster = Arc::new(cluster);
            let mut revisions = revisions::read_all(root.list("revisions")?, &cluster)?;
            let kubernetes = root
                .section("kubernetes", kubernetes::KEYS)
                .and_then(kubernetes::read)
                .context("kubernetes")?;
            let shard = root
                .section("shard", kubernetes::SHARD_KEYS)
                .and_then(kubernetes::read_shard)
                .context("shard")?;
            anyhow::ensure!(
                shard == Shard::ALL || kubernetes.as_ref().is_none_or(|section| section.stand_in.is_none()),
                "shard: cannot go with knative-action: scale: {}",
                kubernetes::MUST_SCALE_ALL
            );
            budgets::check(&declared.budgets, &revisions, shard)?;
            let activators = root
                .section("activators", activators::KEYS)
                .and_then(activators::read)
                .context("activators")?;
            let record = root.section("record", record::KEYS).and_then(record::read).context("record")?;
            let access_log = root.get("access-log", FILE)?;
            let state_dir = root.get("state-dir", DIRECTORY)?;
            let workers = root.get("workers", WORKERS)?;
            let own_addresses = [listen].into_iter().chain(activators.as_ref().map(|section| section.listen));
            listeners::share_and_check(&mut revisions, own_addresses, shard)?;
            Ok(Self {
                listen,
                tls,
                token_file,
                pod_tls,
                scrape_token_file,
                cluster,
                revisions,
                kubernetes,
                shard,
                activators,
                prometheus,
                record,
                access_log,
                state_dir,
                workers,
                outline: outline.clone(),
            })
        };
        read().map_err(|error| overrides.mention_in(error))
    }
}

fn read_cluster(root: &mut Table, overrides: &Overrides) -> Result<AutoscalerConfig> {
    let keys = root.text_map("autoscaler")?;
    if let Some(unknown) = AutoscalerConfig::unknown_keys(&keys).pop() {
        bail!(unknown);
    }
    let mut cluster = AutoscalerConfig::parse(keys)?;
    for (key, variable) in overrides.within("autoscaler") {
        cluster.note_override(key, format!("environment {variable}"));
    }
    Ok(cluster)
}
