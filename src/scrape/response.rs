//! From a pod's HTTP response to its load.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use hyper::body::Body;

use super::signals::SignalCollector;
use crate::autoscaler::sample::{Failure, PodLoad, Reason};
use crate::net::body::{location, stream};
use crate::prometheus::parser::FilteringParser;
use crate::protocol::{queue_proxy_text, stats};
use crate::revision::{LoadSource, Spec};

/// A queue-proxy's answer is under 2 KiB.
const MAX_STATS_BYTES: u64 = 64 << 10;
const MAX_METRICS_BYTES: u64 = 16 << 20;

/// Why an answer gave no load.
pub struct ScrapeError {
    pub failure: Failure,
    /// Where a redirect leads.
    pub location: Option<Box<str>>,
}

impl From<Failure> for ScrapeError {
    fn from(failure: Failure) -> Self {
        Self { failure, location: None }
    }
}

/// What one scrape is to read: whatever the collector wants, or else the revision's load.
pub struct ScrapeRequest<'a> {
    pub spec: &'a Spec,
    pub collector: Option<&'a SignalCollector>,
    /// The `Authorization` header, which the client fills in from `scrape-token-file`.
    pub authorization: Option<&'a HeaderValue>,
}

impl<'a> ScrapeRequest<'a> {
    pub fn new(spec: &'a Spec, collector: Option<&'a SignalCollector>) -> Self {
        Self { spec, collector, authorization: None }
    }

    pub fn is_stats(&self) -> bool {
        self.collector.is_none() && self.spec.load_source.reads_a_proxy()
    }

    pub fn is_nothing(&self) -> bool {
        self.collector.is_none() && self.spec.load_source == LoadSource::Unmeasured
    }

    pub fn accept(&self) -> &'static str {
        if self.is_stats() { stats::CONTENT_TYPE } else { "text/plain; version=0.0.4" }
    }

    /// The value of [`stats::MAX_WAIT`], if the pod's waits are of use.
    pub fn max_wait_microseconds(&self) -> Option<u64> {
        let settings = &self.spec.settings;
        (self.is_stats() && settings.container_concurrency > 0)
            .then_some(settings.max_wait.as_micros() as u64)
    }

    /// A parser of the wanted metrics, or `None` for a queue-proxy's stats.
    pub fn parser(&self) -> Option<FilteringParser<'_>> {
        match (self.collector, &self.spec.load_source) {
            (Some(collector), _) => Some(collector.parser()),
            (None, LoadSource::Metrics(metrics)) => Some(FilteringParser::new(&metrics.names)),
            (None, _) => None,
        }
    }

    /// The pod's load, once `parser` has had the whole metrics response.
    pub fn load(&self, parser: FilteringParser<'_>) -> Result<PodLoad, Failure> {
        match (self.collector, &self.spec.load_source) {
            (Some(collector), _) => collector.read(&parser.finish()?),
            (None, LoadSource::Metrics(metrics)) => parser.finish()?.load(metrics),
            (None, _) => Err(Failure::new(Reason::MissingMetric, "no metric is wanted of this page")),
        }
    }

    pub fn max_body_bytes(&self) -> u64 {
        if self.is_stats() { MAX_STATS_BYTES } else { MAX_METRICS_BYTES }
    }
}

/// Decodes a queue-proxy's stats, in either format.
pub fn stats(content_type: &[u8], body: &[u8], spec: &Spec) -> Result<PodLoad, Failure> {
    if content_type.windows(8).any(|part| part == b"protobuf") {
        stats::decode(body)
    } else {
        queue_proxy_text::decode(body, spec.settings.metric)
    }
}

pub async fn read<B>(response: Response<B>, wanted: &ScrapeRequest<'_>) -> Result<PodLoad, ScrapeError>
where
    B: Body<Data = Bytes, Error: std::error::Error + 'static>,
{
    let location = location(&response).map(Box::from);
    load(response, wanted).await.map_err(|failure| ScrapeError { failure, location })
}

async fn load<B>(response: Response<B>, wanted: &ScrapeRequest<'_>) -> Result<PodLoad, Failure>
where
    B: Body<Data = Bytes, Error: std::error::Error + 'static>,
{
    if let Some(mut parser) = wanted.parser() {
        stream(response, MAX_METRICS_BYTES, |chunk| parser.push(chunk)).await?;
        return wanted.load(parser);
    }
    let content_type =
        response.headers().get(CONTENT_TYPE).map(|it| it.as_bytes().to_vec()).unwrap_or_default();
    stats(&content_type, &stats_body(response).await?, wanted.spec)
}

pub async fn stats_body<B>(response: Response<B>) -> Result<Vec<u8>, Failure>
where
    B: Body<Data = Bytes, Error: std::error::Error + 'static>,
{
    let mut body = Vec::new();
    stream(response, MAX_STATS_BYTES, |chunk| {
        body.extend_from_slice(chunk);
        Ok(())
    })
    .await?;
    Ok(body)
}

/// Whether [`stream`] refused a status that a mesh's proxy gives for a pod that it will not reach.
pub fn is_mesh_rejection(failure: &Failure) -> bool {
    failure.reason == Reason::Status
        && ["HTTP 502", "HTTP 503"].iter().any(|it| failure.detail.starts_with(it))
}
