//! What a revision is told to be.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::RevisionId;
use crate::autoscaler::scaling::LoadKind;
use crate::autoscaler::settings::{Definition, Invalid, LoadMetrics, SettingWithSource, Settings};

/// The settings that have no effect on a worker.
const REQUEST_SETTINGS: [&str; 11] = [
    "metric",
    "container_concurrency",
    "capacity_per_pod",
    "target_utilization",
    "target_per_pod",
    "target_burst_capacity",
    "activator_capacity",
    "proxy_hold_seconds",
    "policy",
    "max_wait_seconds",
    "max_delayed",
];

/// Where a revision and its pods are known from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Endpoints,
    Dns,
    #[strum(serialize = "command")]
    Local,
    Knative,
    Deployment,
    /// Any other object with a scale subresource.
    Workload,
}

impl Source {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_a_cluster(self) -> bool {
        matches!(self, Self::Knative | Self::Deployment | Self::Workload)
    }
}

/// What becomes of a revision's decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Observe,
    Scale,
}

/// What a scrape reads a pod's load from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadSource {
    /// The stats of Knative's queue-proxy, or of our sidecar.
    QueueProxy,
    /// The sum of these metrics, at least one, in a pod's metrics response.
    Metrics(Arc<LoadMetrics>),
    /// The stats of a sidecar that every request passes. The app's own gauges of its requests can only add to them.
    SidecarAndMetrics(Arc<LoadMetrics>),
    /// Nothing is read, and the pods' load is 0: only signals and activators ask for pods.
    Unmeasured,
}

impl LoadSource {
    /// For pods whose every request passes a sidecar.
    pub fn behind_a_sidecar(self) -> Self {
        match self {
            Self::Metrics(metrics) if metrics.count_open_requests() => Self::SidecarAndMetrics(metrics),
            other => other,
        }
    }

    /// Whether a pod's endpoint is that of a queue-proxy or a sidecar, and not the app's.
    pub fn reads_a_proxy(&self) -> bool {
        matches!(self, Self::QueueProxy | Self::SidecarAndMetrics(_))
    }

    /// The load source as settings, or nothing for the default source.
    fn explain(&self) -> Vec<SettingWithSource> {
        let setting = |name: &str, value, source: &str| SettingWithSource {
            name: name.into(),
            value,
            source: source.into(),
        };
        match self {
            Self::QueueProxy => Vec::new(),
            Self::Unmeasured => {
                vec![setting("measure_load", json!(false), "measure-load, or having no load to read")]
            }
            Self::Metrics(it) | Self::SidecarAndMetrics(it) => {
                let selectors = json!(Vec::from_iter(it.selectors.iter().map(ToString::to_string)));
                let source =
                    it.preset.map_or("load-metrics".to_owned(), |preset| format!("preset {}", preset.name));
                vec![setting("load_metrics", selectors, &source)]
            }
        }
    }
}

/// How scrapes get through a mesh. Each holds `NAME.NAMESPACE` of the revision's private Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mesh {
    /// Pods are asked, with headers that tell the mesh to leave the choice of pod to us.
    PodAddressability(Arc<str>),
    /// The Service is asked once a mesh is seen to refuse every pod.
    ServiceIfRefused(Arc<str>),
    Service(Arc<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// Whose name the pods' certificates bear. `None` for plain pods, so that equal specs can be shared.
    pub id: Option<RevisionId>,
    pub source: Source,
    pub action: Action,
    /// Empty when the revision belongs to none.
    pub service: String,
    pub definition: Definition,
    pub settings: Settings,
    pub load_source: LoadSource,
    pub scrape_timeout: Duration,
    /// The file that holds the bearer token for the pods' metrics endpoints.
    pub scrape_token_file: Option<Arc<Path>>,
    pub mesh: Option<Mesh>,
    /// Present when our activators may carry its requests: further host names that mean it.
    pub hosts: Option<Vec<String>>,
    /// The paths whose requests are no load, and wake nothing.
    pub passive_paths: Vec<String>,
    /// No load is read, but its pods declare a port that looks like one for requests.
    pub seems_to_serve: bool,
}

impl Spec {
    /// Under a second, so that a pod which hangs cannot push back the next round.
    pub const DEFAULT_SCRAPE_TIMEOUT: Duration = Duration::from_millis(900);

    pub fn new(source: Source, definition: Definition) -> Result<Self, Invalid> {
        let settings = definition.resolve()?;
        Ok(Self {
            id: None,
            source,
            action: Action::Observe,
            service: String::new(),
            definition,
            settings,
            load_source: LoadSource::QueueProxy,
            scrape_timeout: Self::DEFAULT_SCRAPE_TIMEOUT,
            scrape_token_file: None,
            mesh: None,
            hosts: None,
            passive_paths: Vec::new(),
            seems_to_serve: false,
        })
    }

    pub fn load_kind(&self) -> LoadKind {
        match self.load_source {
            LoadSource::Unmeasured if self.hosts.is_none() => LoadKind::NoRequests,
            LoadSource::Metrics(_) => LoadKind::Gauge,
            _ => LoadKind::Requests,
        }
    }

    pub fn is_a_worker(&self) -> bool {
        self.load_kind() == LoadKind::NoRequests
    }

    /// The settings that bear on the revision, each with its source.
    pub fn explain(&self) -> Vec<SettingWithSource> {
        let mut all = self.definition.explain(&self.settings);
        all.retain(|setting| !(self.is_a_worker() && REQUEST_SETTINGS.contains(&&*setting.name)));
        [all, self.load_source.explain()].concat()
    }

    /// Whether the revision takes no requests and a query can wake it, or only schedules ask for its pods, so that it
    /// needs no activator to go to zero.
    pub fn wakes_without_requests(&self) -> bool {
        let Settings { signals, schedules, .. } = &self.settings;
        let has_only_schedules = signals.is_empty() && schedules.iter().any(|it| it.min_scale > Some(0));
        self.is_a_worker() && !self.seems_to_serve && (self.settings.has_query() || has_only_schedules)
    }
}
