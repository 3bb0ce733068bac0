//! Signals as they are set: what each one reads, and how much of it a pod carries.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use strum::VariantNames;
use url::Url;

use super::fields::Fields;
use super::rules::{self, Invalid, Rule};
use super::{Declared, Key, Selector, Shape, Shaped, quantity};
use crate::autoscaler::time::as_seconds;

const MAX_SIGNALS: usize = 16;
const MAX_QUERY_BYTES: usize = 4096;
/// By default a query is asked as often as decisions are made.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);

/// The HPA's own.
const DEFAULT_RESOURCE_TOLERANCE: f64 = 0.1;

const KEYS: &[&[Key]] = &[COMMON_KEYS, VALUE_KEYS, METRIC_KEYS, QUERY_KEYS, RESOURCE_KEYS];
const COMMON_KEYS: &[Key] = &[
    Key::new("name", NAME, "The signal's name.").required(),
    Key::shaped(
        "target",
        Shape::Text,
        "How much of the total one pod carries. For a resource: 70%, 500m or 512Mi.",
    )
    .required(),
    Key::new("window", rules::WINDOW, "The signal's stable window, if not the revision's."),
    Key::new("tolerance", TOLERANCE, "The count stays while each pod's share is this near the target."),
    Key::new("scale-down-tolerance", TOLERANCE, "The tolerance below the target, if it differs."),
    Key::new("fallback-pods", FALLBACK_PODS, "The least count once the signal is stale for its window."),
];
/// For a metric or a query.
const VALUE_KEYS: &[Key] = &[
    Key::new("if-absent", VALUE, "The value while no series matches, or the answer is empty."),
    Key::new("if-nan", VALUE, "The value for NaN."),
    Key::new("activation-threshold", VALUE, "Up to this value, the signal wakes and keeps no pod.")
        .default("0"),
];
const METRIC_KEYS: &[Key] = &[
    Key::shaped("metric", Shape::Text, "A selector that is read from every ready pod."),
    Key::new("rate", rules::BOOLEAN, "Whether the value is a counter's growth per second.").default("false"),
    Key::new("combine", COMBINE, "How one pod's series are joined.").default("sum"),
    Key::new("port", PORT, "The metric's port, if not that of the load."),
    Key::new("path", PATH, "The metric's path, if not that of the load."),
];
const QUERY_KEYS: &[Key] = &[
    Key::shaped("query", Shape::Text, "PromQL whose one value is the total."),
    Key::new("prometheus", PROMETHEUS_URL, "The server to ask, unless the config lists only one."),
    Key::new("interval", INTERVAL, "How often the query is asked.").default("2s"),
    Key::new("per-pod", rules::BOOLEAN, "Whether the answer is each pod's, as a latency is.")
        .default("false"),
];
const RESOURCE_KEYS: &[Key] = &[
    Key::new("resource", RESOURCE, "The usage to read, for a workload that is found in a cluster."),
    Key::new("container", CONTAINER, "The one container whose resource counts."),
];

const NAME: Rule<Arc<str>> = Rule {
    allowed: "a name of up to 63 letters, digits, dashes, dots, colons and underscores",
    parse: |text| {
        let is_legal = text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._:".contains(&c));
        (is_legal && (1..=63).contains(&text.len())).then(|| text.into())
    },
};

const TARGET: Rule<f64> = Rule {
    allowed: "how much of the signal one pod carries: a number from 1e-9 to 1e20",
    parse: |text| (rules::NUMBER.parse)(text).filter(|n| (1e-9..=1e20).contains(n)),
};

const CPU_TARGET: Rule<f64> = Rule {
    allowed: "a percentage of the request, such as 70%, or the CPU of one pod from 1m up, such as 500m",
    parse: |text| resource_target(text, 1e-3),
};

const MEMORY_TARGET: Rule<f64> = Rule {
    allowed: "a percentage of the request, such as 70%, or the memory of one pod from 1Ki up, such as 512Mi",
    parse: |text| resource_target(text, 1024.0),
};

fn resource_target(text: &str, min_quantity: f64) -> Option<f64> {
    let (target, min) = match text.strip_suffix('%') {
        Some(percent) => ((rules::NUMBER.parse)(percent.trim_end())?, 1.0),
        None => (quantity(text)?, min_quantity),
    };
    (min..=1e20).contains(&target).then_some(target)
}

const RESOURCE: Rule<Resource> = Rule { allowed: "cpu or memory", parse: |text| text.parse().ok() };

const CONTAINER: Rule<Arc<str>> = Rule { allowed: "a container's name", parse: NAME.parse };

const TOLERANCE: Rule<f64> = Rule {
    allowed: "a fraction from 0 to 10, such as 0.1",
    parse: |text| (VALUE.parse)(text).filter(|&fraction| fraction <= 10.0),
};

const FALLBACK_PODS: Rule<u32> = Rule {
    allowed: "a whole number of pods, at least 1",
    parse: |text| (rules::COUNT.parse)(text).filter(|&pods| pods > 0),
};

const VALUE: Rule<f64> = Rule {
    allowed: "a number from 0 to 1e20",
    parse: |text| (rules::NUMBER.parse)(text).filter(|n| (0.0..=1e20).contains(n)).map(f64::abs),
};

const TEXT: Rule<String> = Rule { allowed: "text, in quotes", parse: |text| Some(text.trim().to_owned()) };

const COMBINE: Rule<Combine> = Rule { allowed: "sum, max or mean", parse: |text| text.parse().ok() };

const PORT: Rule<u16> = Rule {
    allowed: "a port's number, from 1 to 65535",
    parse: |text| text.parse().ok().filter(|&it| it > 0),
};

const PATH: Rule<String> = Rule {
    allowed: "a URL's path of up to 1024 bytes, starting with a slash",
    parse: |text| (text.starts_with('/') && text.len() <= 1024).then(|| text.to_owned()),
};

const INTERVAL: Rule<Duration> = Rule {
    allowed: "a duration with its unit, from 1s to 5m, in whole seconds",
    parse: |text| {
        (rules::WHOLE_DURATION.parse)(text).filter(|interval| (1..=300).contains(&interval.as_secs()))
    },
};

/// Gives one spelling for each server, without a slash at the end, so that URLs can be compared.
pub const PROMETHEUS_URL: Rule<String> = Rule {
    allowed: "HOST:PORT, or an http or https URL without a user, password or query",
    parse: |text| {
        let text = Some(text.trim()).filter(|text| text.len() <= 1024 && text.contains(':'))?;
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let is_plain =
            url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
        is_plain.then(|| url.as_str().trim_end_matches('/').trim_end_matches("/api/v1/query").to_owned())
    },
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Signal {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub source: SignalSource,
    /// How much of the signal one pod carries, with no utilization applied.
    pub target: f64,
    #[serde(rename = "stable_window_seconds", serialize_with = "as_seconds")]
    pub stable_window: Duration,
    #[serde(rename = "panic_window_seconds", serialize_with = "as_seconds")]
    pub panic_window: Duration,
    /// By what fraction the total may exceed what the present pods carry, before the count rises.
    #[serde(skip_serializing_if = "is_default")]
    pub tolerance: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub scale_down_tolerance: f64,
    /// The signal wakes a revision, and keeps its last pod, only above this value.
    #[serde(skip_serializing_if = "is_default")]
    pub activation_threshold: f64,
    /// The least count once the signal has been stale for its stable window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_pods: Option<u32>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum SignalSource {
    Metric(PodMetric),
    Query(Query),
    Resource(ResourceMetric),
}

/// The pods' usage, from Kubernetes' metrics API.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResourceMetric {
    pub resource: Resource,
    /// `None` for all containers but our sidecar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<str>>,
    /// The target is a percentage of the request. Otherwise it is in cores or bytes.
    #[serde(rename = "percent")]
    pub is_percent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::EnumString, strum::Display, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Shaped for Resource {
    const SHAPE: Shape = Shape::Choice(|| Self::VARIANTS.to_vec());
}

/// A metric that is scraped from each pod.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PodMetric {
    #[serde(rename = "metric")]
    pub selector: Selector,
    /// Whether the metric is a counter, whose growth per second is the value.
    pub rate: bool,
    pub combine: Combine,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A pod's value while its metrics response has no such series.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_absent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_nan: Option<f64>,
}

/// How one pod's series are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::EnumString, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Combine {
    Sum,
    Max,
    Mean,
}

impl Shaped for Combine {
    const SHAPE: Shape = Shape::Choice(|| Self::VARIANTS.to_vec());
}

/// An instant query, whose one value is the total.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Query {
    pub query: String,
    /// The server's URL, or `None` for the one server that the config lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<String>,
    #[serde(rename = "interval_seconds", serialize_with = "as_seconds")]
    pub interval: Duration,
    /// The answer is no total, but a value that each pod has, such as a latency.
    #[serde(skip_serializing_if = "is_default")]
    pub per_pod: bool,
    /// The total while the answer is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_absent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_nan: Option<f64>,
}

impl Signal {
    pub const SHAPE: Shape = Shape::Section(KEYS);

    pub fn is_query(&self) -> bool {
        matches!(self.source, SignalSource::Query(_))
    }

    pub fn is_resource(&self) -> bool {
        matches!(self.source, SignalSource::Resource(_))
    }

    /// Whether pods that each have this much of the signal are close enough to the target for their count to stay.
    pub fn tolerates(&self, per_pod: f64) -> bool {
        // Without the margin, float noise would decide a value that is exactly at a bound.
        let margin = if self.tolerance + self.scale_down_tolerance > 0.0 { 1e-9 } else { 0.0 };
        (-self.scale_down_tolerance - margin..=self.tolerance + margin)
            .contains(&(per_pod / self.target - 1.0))
    }

    /// Reads the annotation's YAML. `panic_window` gives the panic window that goes with a stable one.
    pub(super) fn read_all(
        key: &str,
        text: &str,
        declared: Option<&Declared>,
        stable_window: Duration,
        panic_window: impl Fn(Duration) -> Duration,
    ) -> Result<Vec<Self>, Invalid> {
        let keys = Key::names(&KEYS.concat());
        let mut signals = Vec::<Self>::new();
        for fields in Fields::list(key, text, &keys, MAX_SIGNALS)? {
            let name = fields.require("name", NAME)?;
            if signals.iter().any(|it| it.name == name) {
                return Err(fields.invalid("name", "a name that no other signal of the revision has"));
            }
            let stable_window = fields.get("window", rules::WINDOW)?.unwrap_or(stable_window);
            let source = source(&fields, declared)?;
            let (target, default_tolerance) = match &source {
                SignalSource::Resource(metric) if metric.resource == Resource::Cpu => {
                    (CPU_TARGET, DEFAULT_RESOURCE_TOLERANCE)
                }
                SignalSource::Resource(_) => (MEMORY_TARGET, DEFAULT_RESOURCE_TOLERANCE),
                SignalSource::Metric(_) | SignalSource::Query(_) => (TARGET, 0.0),
            };
            let tolerance = fields.get("tolerance", TOLERANCE)?.unwrap_or(default_tolerance);
            signals.push(Self {
                name,
                source,
                target: fields.require("target", target)?,
                stable_window,
                panic_window: panic_window(stable_window),
                tolerance,
                scale_down_tolerance: fields.get("scale-down-tolerance", TOLERANCE)?.unwrap_or(tolerance),
                activation_threshold: fields.get("activation-threshold", VALUE)?.unwrap_or(0.0),
                fallback_pods: fields.get("fallback-pods", FALLBACK_PODS)?,
            });
        }
        Ok(signals)
    }
}

fn source(fields: &Fields, declared: Option<&Declared>) -> Result<SignalSource, Invalid> {
    let refuse = |keys: &[Key], allowed: &str| {
        let is_set = |key: &&Key| fields.get(key.name, TEXT) != Ok(None);
        keys.iter().find(is_set).map_or(Ok(()), |key| Err(fields.invalid(key.name, allowed)))
    };
    if let Some(resource) = fields.get("resource", RESOURCE)? {
        let others = [METRIC_KEYS, QUERY_KEYS, VALUE_KEYS].concat();
        refuse(&others, "no such key beside resource; it is for a query or a pod's metric")?;
        let is_percent = fields.get("target", TEXT)?.is_some_and(|target| target.ends_with('%'));
        let container = fields.get("container", CONTAINER)?;
        return Ok(SignalSource::Resource(ResourceMetric { resource, container, is_percent }));
    }
    refuse(RESOURCE_KEYS, "no such key without resource")?;
    let (if_absent, if_nan) = (fields.get("if-absent", VALUE)?, fields.get("if-nan", VALUE)?);
    if let Some(query) = fields.get("query", TEXT)? {
        refuse(METRIC_KEYS, "no such key beside query; it is for a pod's metric")?;
        if !(1..=MAX_QUERY_BYTES).contains(&query.len()) {
            let invalid = fields.invalid("query", format!("PromQL of 1 to {MAX_QUERY_BYTES} bytes"));
            return Err(Invalid { value: format!("{query:.60}"), ..invalid });
        }
        let prometheus = fields.get("prometheus", PROMETHEUS_URL)?;
        if let Some(allowed) = declared.and_then(|declared| declared.expected_server(prometheus.as_deref())) {
            return Err(fields.invalid("prometheus", allowed));
        }
        let interval = fields.get("interval", INTERVAL)?.unwrap_or(DEFAULT_INTERVAL);
        let per_pod = fields.get("per-pod", rules::BOOLEAN)?.unwrap_or(false);
        return Ok(SignalSource::Query(Query { query, prometheus, interval, per_pod, if_absent, if_nan }));
    }
    let metric = fields.get("metric", TEXT)?;
    let metric = metric
        .ok_or_else(|| fields.invalid("metric", "a metric of the pods, or else a query or a resource"))?;
    refuse(QUERY_KEYS, "no such key beside metric; it is for a query")?;
    let rate = fields.get("rate", rules::BOOLEAN)?.unwrap_or(false);
    if rate && if_nan.is_some() {
        return Err(fields.invalid("if-nan", "no such key beside rate; it is for a gauge or a query"));
    }
    Ok(SignalSource::Metric(PodMetric {
        selector: Selector::parse(&metric).map_err(|expected| fields.invalid("metric", expected))?,
        rate,
        combine: fields.get("combine", COMBINE)?.unwrap_or(Combine::Sum),
        port: fields.get("port", PORT)?,
        path: fields.get("path", PATH)?,
        if_absent,
        if_nan,
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::autoscaler::settings::tests::definition;
    use crate::autoscaler::settings::{AutoscalerConfig, Settings};

    fn resolve(signals: &str, servers: Option<&[&str]>) -> Result<Settings, Invalid> {
        let mut definition = definition("", "window=30s", 0).with("burstscale/signals", signals).unwrap();
        let declare = |urls: &[&str]| {
            Arc::new(Declared {
                prometheus: urls.iter().map(|&it| it.into()).collect(),
                ..Declared::default()
            })
        };
        Arc::<AutoscalerConfig>::make_mut(&mut definition.cluster).declared = servers.map(declare);
        definition.resolve()
    }

    #[test]
    fn a_signal_has_the_revisions_windows_unless_it_has_its_own() {
        let yaml = "- {name: a, metric: llm:tokens, rate: true, target: 0.005, if-absent: 0}\n\
                    - {name: b, query: ' sum(lag) ', prometheus: '127.0.0.1:9090/', target: '7', window: 2m}";
        let settings = resolve(yaml, None).unwrap();
        assert!(settings.has_query());
        let expected = json!([
            {"name": "a", "metric": "llm:tokens", "rate": true, "combine": "sum", "if_absent": 0.0, "target": 0.005,
             "stable_window_seconds": 30, "panic_window_seconds": 3},
            {"name": "b", "query": "sum(lag)", "prometheus": "http://127.0.0.1:9090", "interval_seconds": 2,
             "target": 7.0, "stable_window_seconds": 120, "panic_window_seconds": 12},
        ]);
        assert_eq!(json!(settings)["signals"], expected);
        assert_eq!(json!(resolve("[]", None).unwrap()).get("signals"), None);
    }

    #[test]
    fn a_resource_has_a_percentage_or_a_quantity_and_the_hpas_tolerance() {
        let yaml = "- {name: a, resource: cpu, target: 70%}\n\
                    - {name: b, resource: memory, target: 1Ki, container: app, scale-down-tolerance: 0}";
        let expected = json!([
            {"name": "a", "resource": "cpu", "percent": true, "target": 70.0, "stable_window_seconds": 30,
             "panic_window_seconds": 3, "tolerance": 0.1, "scale_down_tolerance": 0.1},
            {"name": "b", "resource": "memory", "container": "app", "percent": false, "target": 1024.0,
             "stable_window_seconds": 30, "panic_window_seconds": 3, "tolerance": 0.1},
        ]);
        assert_eq!(json!(resolve(yaml, None).unwrap())["signals"], expected);
    }

    #[test]
    fn a_bad_signal_is_refused_with_its_key_and_cause() {
        let long = format!("{{name: a, target: 1, query: {}}}", "x".repeat(MAX_QUERY_BYTES + 1));
        for (yaml, key, cause) in [
            ("{metric: m, target: 1}", "[0].name", "a name"),
            ("{name: a, metric: m}", "[0].target", "one pod carries"),
            ("{name: a, metric: m, target: 0}", "[0].target", "1e-9"),
            ("{name: a, metric: m, target: .nan}", "[0].target", "1e-9"),
            ("{name: a, target: 1}", "[0].metric", "or else a query"),
            ("{name: a, metric: 'm{a=1}', target: 1}", "[0].metric", "in quotes"),
            ("{name: a, metric: m, query: q, target: 1}", "[0].metric", "beside query"),
            ("{name: a, query: q, rate: true, target: 1}", "[0].rate", "beside query"),
            ("{name: a, metric: m, interval: 5s, target: 1}", "[0].interval", "beside metric"),
            ("{name: a, metric: m, if-absent: -1, target: 1}", "[0].if-absent", "from 0"),
            ("{name: a, query: q, token-file: token, target: 1}", "[0]", "one of the keys"),
            ("[{name: a, metric: m, target: 1}, {name: a}]", "[1].name", "no other"),
            ("{name: a, resource: gpu, target: 1}", "[0].resource", "cpu or memory"),
            ("{name: a, resource: cpu, target: 0%}", "[0].target", "such as 70%"),
            ("{name: a, resource: memory, target: 500m}", "[0].target", "such as 512Mi"),
            ("{name: a, resource: cpu, target: 1, if-nan: 0}", "[0].if-nan", "beside resource"),
            ("{name: a, query: q, target: 70%}", "[0].target", "a number"),
            ("{name: a, query: q, target: 1, container: app}", "[0].container", "without resource"),
            ("{name: a, query: q, target: 1, tolerance: 10%}", "[0].tolerance", "such as 0.1"),
            ("{name: a, query: q, target: 1, fallback-pods: 0}", "[0].fallback-pods", "at least 1"),
            (&long, "[0].query", "4096"),
            (&format!("[{}]", "{},".repeat(17)), "", "at most 16"),
        ] {
            let invalid = resolve(yaml, None).unwrap_err();
            assert!(
                invalid.key == format!("burstscale/signals{key}") && invalid.allowed.contains(cause),
                "{invalid}"
            );
        }
    }

    #[test]
    fn an_annotation_may_query_only_a_listed_server() {
        let (one, other) = ("http://127.0.0.1:9090/prom", "http://127.0.0.2:9090");
        let passes = |url: &str, servers: &[&str]| {
            resolve(&format!("{{name: a, query: q, target: 1, prometheus: {url}}}"), Some(servers)).is_ok()
        };
        assert!(passes("'HTTP://127.0.0.1:9090/prom/'", &[one, other]) && passes("null", &[one]));
        assert!(!passes("null", &[one, other]) && !passes("null", &[]) && !passes(one, &[]));
        for url in ["/prom/x", "/prom/..", "/prom?x=", "/prom#", "", "0/prom", "@127.0.0.2/prom"] {
            assert!(!passes(&format!("'http://127.0.0.1:9090{url}'"), &[one]), "{url}");
        }
    }
}
