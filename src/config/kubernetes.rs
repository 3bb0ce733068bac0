//! The `kubernetes:` and `shard:` sections.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::rules::{ACTION, ADDRESS, NAME};
use super::table::{Table, first_repeat};
use crate::autoscaler::settings::{BOOLEAN, COUNT, Invalid, Key, Rule, Shape, WHOLE_DURATION};
use crate::revision::{Action, Shard};

pub const KEYS: &[Key] = &[
    Key::new("knative", BOOLEAN, "Whether to observe Knative's revisions.").default("false"),
    Key::new("deployments", BOOLEAN, "Whether to observe or scale labelled Deployments.").default("false"),
    Key::list("workloads", RESOURCE, "Other resources with a scale subresource."),
    Key::list("namespaces", NAME, "The namespaces to watch, if not all."),
    Key::shaped("selector", Shape::Text, "A label selector on PodAutoscalers and workloads."),
    Key::new("knative-namespace", NAME, "Where Knative itself runs.").default(KNATIVE_NAMESPACE),
    Key::new("knative-action", ACTION, "With scale, burstscale replaces Knative's autoscaler.")
        .default("observe"),
    Key::new("stat-listen", ADDRESS, "The socket for the reports of Knative's activators.")
        .default("127.0.0.1:8080"),
    Key::new("cluster-domain", DOMAIN, "The domain of the cluster's Services.").default(DEFAULT_DOMAIN),
    Key::new("scrape-activators", BOOLEAN, "Whether to read held requests from Knative's activators.")
        .default("true"),
    Key::new("lease-name", NAME, "The Lease that elects a leader.").default(DEFAULT_LEASE_NAME),
    Key::new("lease-namespace", NAME, "The Lease's namespace, if not the daemon's own."),
    Key::new("lease-duration", LEASE_DURATION, "How long a Lease lasts unless it is renewed.").default("15s"),
];
const DEFAULT_DOMAIN: &str = "cluster.local";
const DEFAULT_LEASE_NAME: &str = "burstscale";
pub const MUST_SCALE_ALL: &str =
    "whoever holds Knative's Leases must scale all of its revisions, or the others could never wake";
pub const KNATIVE_NAMESPACE: &str = "knative-serving";
pub const SHARD_KEYS: &[Key] = &[
    Key::new("index", COUNT, "This process's shard, counted from 0."),
    Key::new("count", COUNT, "The number of shards."),
];

const LEASE_DURATION: Rule<Duration> = Rule {
    allowed: "a duration with its unit, from 3s to 1h, in whole seconds",
    parse: |text| (WHOLE_DURATION.parse)(text).filter(|duration| (3..=3600).contains(&duration.as_secs())),
};

const DOMAIN: Rule<String> = Rule {
    allowed: "a DNS name, such as cluster.local",
    parse: |text| text.split('.').all(|label| (NAME.parse)(label).is_some()).then(|| text.to_owned()),
};

/// Each resource takes a watch in every namespace that is named.
const MAX_WORKLOADS: usize = 32;

const RESOURCE: Rule<ResourceName> = Rule {
    allowed: "a resource's plural and its API group, in lower case, such as statefulsets.apps",
    parse: |text| {
        let (plural, group) = match text {
            // The core group has no other with a scale subresource.
            "replicationcontrollers" => (text, ""),
            _ => (DOMAIN.parse)(text).and(text.split_once('.'))?,
        };
        Some(ResourceName { plural: plural.to_owned(), group: group.to_owned() })
    },
};

/// A resource as kubectl and RBAC name it, whatever its version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceName {
    pub plural: String,
    /// The API group, which is empty for the core group.
    pub group: String,
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}.{}", self.plural, self.group).trim_end_matches('.'))
    }
}

/// The port that Knative's activators and autoscalers send reports to.
const DEFAULT_STAT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

/// The settings for scaling in place of Knative's autoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StandIn {
    pub stat_listen: SocketAddr,
    pub cluster_domain: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesConfig {
    pub knative: bool,
    /// Present with `knative-action: scale`.
    pub stand_in: Option<StandIn>,
    pub deployments: bool,
    /// The resources to watch besides Deployments, each once.
    pub workloads: Vec<ResourceName>,
    /// The namespaces to watch; empty for all.
    pub namespaces: Vec<String>,
    /// A selector on the labels of PodAutoscalers and workloads. The API server checks its syntax.
    pub selector: Option<String>,
    pub knative_namespace: String,
    pub scrape_activators: bool,
    pub lease_name: String,
    /// The Lease's namespace, or `None` for the daemon's own.
    pub lease_namespace: Option<String>,
    pub lease_duration: Duration,
}

/// Gives `None` when nothing in a cluster is to be watched.
pub fn read(mut table: Table) -> Result<Option<KubernetesConfig>> {
    let mut namespaces = table.get_all("namespaces", NAME)?;
    namespaces.sort();
    namespaces.dedup();
    let mut workloads = table.get_all("workloads", RESOURCE)?;
    ensure!(workloads.len() <= MAX_WORKLOADS, "workloads: at most {MAX_WORKLOADS} are allowed");
    if let Some(twice) = first_repeat(&Vec::from_iter(workloads.iter().map(ToString::to_string))) {
        bail!("workloads: {twice} is listed twice");
    }
    let lists_deployments =
        workloads.extract_if(.., |resource| resource.to_string() == "deployments.apps").count() > 0;
    let stand_in = StandIn {
        stat_listen: table.get("stat-listen", ADDRESS)?.unwrap_or(DEFAULT_STAT_LISTEN),
        cluster_domain: table.get("cluster-domain", DOMAIN)?.unwrap_or_else(|| DEFAULT_DOMAIN.to_owned()),
    };
    let config = KubernetesConfig {
        stand_in: (table.get("knative-action", ACTION)? == Some(Action::Scale)).then_some(stand_in),
        knative: table.get("knative", BOOLEAN)?.unwrap_or(false),
        deployments: table.get("deployments", BOOLEAN)?.unwrap_or(false) || lists_deployments,
        workloads,
        namespaces,
        selector: table.text("selector")?.filter(|selector| !selector.trim().is_empty()),
        knative_namespace: table
            .get("knative-namespace", NAME)?
            .unwrap_or_else(|| KNATIVE_NAMESPACE.to_owned()),
        scrape_activators: table.get("scrape-activators", BOOLEAN)?.unwrap_or(true),
        lease_name: table.get("lease-name", NAME)?.unwrap_or_else(|| DEFAULT_LEASE_NAME.to_owned()),
        lease_namespace: table.get("lease-namespace", NAME)?,
        lease_duration: table.get("lease-duration", LEASE_DURATION)?.unwrap_or(Duration::from_secs(15)),
    };
    if config.stand_in.is_some() {
        ensure!(config.knative, "knative-action: scale takes knative: true");
        ensure!(
            config.namespaces.is_empty() && config.selector.is_none(),
            "knative-action: scale cannot go with namespaces or selector: {MUST_SCALE_ALL}"
        );
    }
    Ok((config.knative || config.deployments || !config.workloads.is_empty()).then_some(config))
}

pub fn read_shard(mut table: Table) -> Result<Shard> {
    match (table.get("index", COUNT)?, table.get("count", COUNT)?) {
        (None, None | Some(1)) => Ok(Shard::ALL),
        (Some(index), Some(count)) => Shard::new(index, count).context(Invalid::new(
            "index",
            index,
            format!("less than count ({count})"),
        )),
        _ => bail!("index and count go together, and one is missing"),
    }
}
