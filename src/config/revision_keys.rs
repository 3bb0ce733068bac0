//! The keys that a revision has both in the config file and, under `burstscale/`, as a workload's annotations.

use std::sync::Arc;
use std::time::Duration;

use super::rules::{PASSIVE_PATH, words};
use crate::autoscaler::settings::{
    Annotations, AutoscalerConfig, BOOLEAN, COUNT, Definition, Invalid, Key, LoadMetrics, PodMetric, Preset,
    Rule, SCRAPE_TIMEOUT, Settings, Shape, SignalSource,
};
use crate::revision::{LoadSource, Source, Spec};

/// A place where a revision's keys are written.
pub trait KeyReader {
    type Error: From<Invalid>;
    /// What stands before each key's name in this place.
    const PREFIX: &str;

    fn value<T>(&mut self, name: &str, rule: Rule<T>) -> Result<Option<T>, Self::Error>;
    /// The text of each item of a list, or of a lone value.
    fn texts(&mut self, name: &str) -> Result<Vec<String>, Self::Error>;
}

pub struct RevisionKeys {
    prefix: &'static str,
    container_concurrency: u32,
    pub preset: Option<&'static Preset>,
    load_metrics: Option<LoadMetrics>,
    measure_load: Option<bool>,
    scrape_timeout: Duration,
    passive_paths: Vec<String>,
}

impl RevisionKeys {
    /// The keys that [`Self::read`] takes.
    pub const KEYS: &[Key] = &[
        Key::new("container-concurrency", COUNT, "The hard limit of requests per pod, or 0 for none.")
            .default("0"),
        Key::new("preset", Preset::RULE, "A model server, for its port and load-metrics."),
        Key::shaped("load-metrics", Shape::TEXTS, "Selectors for the gauges whose sum is a pod's load."),
        Key::new("measure-load", BOOLEAN, "False for a worker, which only signals and schedules scale."),
        Key::new("scrape-timeout", SCRAPE_TIMEOUT, "How long a pod may take to answer.").default("900ms"),
        Key::list("passive-paths", PASSIVE_PATH, "The paths whose requests are no load, and wake nothing."),
    ];

    pub fn read<R: KeyReader>(reader: &mut R) -> Result<Self, R::Error> {
        let (key, texts) = (format!("{}passive-paths", R::PREFIX), reader.texts("passive-paths")?);
        let passive_paths =
            texts.iter().flat_map(|text| words(text)).map(|path| PASSIVE_PATH.check(&key, path));
        Ok(Self {
            passive_paths: passive_paths.collect::<Result<_, _>>()?,
            prefix: R::PREFIX,
            container_concurrency: reader.value("container-concurrency", COUNT)?.unwrap_or(0),
            preset: reader.value("preset", Preset::RULE)?,
            load_metrics: LoadMetrics::parse(
                &format!("{}load-metrics", R::PREFIX),
                reader.texts("load-metrics")?.iter().map(String::as_str),
            )?,
            measure_load: reader.value("measure-load", BOOLEAN)?,
            scrape_timeout: reader
                .value("scrape-timeout", SCRAPE_TIMEOUT)?
                .unwrap_or(Spec::DEFAULT_SCRAPE_TIMEOUT),
        })
    }

    /// Resolves the revision's settings. The caller sets the load source, whose default depends on the pods.
    pub fn spec(
        &self,
        source: Source,
        cluster: &Arc<AutoscalerConfig>,
        annotations: Annotations,
    ) -> Result<Spec, Invalid> {
        let container_concurrency = self.container_concurrency;
        let definition = Definition { cluster: cluster.clone(), annotations, container_concurrency };
        Ok(Spec {
            scrape_timeout: self.scrape_timeout,
            passive_paths: self.passive_paths.clone(),
            ..Spec::new(source, definition)?
        })
    }

    /// What a pod's load is read from, or `None` if the keys leave that open.
    pub fn load_source(&self) -> Result<Option<LoadSource>, Invalid> {
        if self.load_metrics.is_some() && self.measure_load == Some(false) {
            let key = format!("{}measure-load", self.prefix);
            return Err(Invalid::new(&key, false, "true, since load-metrics is set"));
        }
        let metrics = self.load_metrics.clone().or_else(|| self.preset.map(LoadMetrics::of_preset));
        Ok(match (self.measure_load, metrics) {
            (Some(false), _) => Some(LoadSource::Unmeasured),
            (_, Some(metrics)) => Some(LoadSource::Metrics(metrics.into())),
            (Some(true), None) => Some(LoadSource::QueueProxy),
            (None, None) => None,
        })
    }
}

/// Whether a signal reads the port that is given for the pods, which is then no queue-proxy's.
pub fn signal_reads_pod_port(settings: &Settings) -> bool {
    settings
        .signals
        .iter()
        .any(|signal| matches!(signal.source, SignalSource::Metric(PodMetric { port: None, .. })))
}
