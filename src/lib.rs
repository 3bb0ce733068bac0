//! burstscale: a request-driven autoscaler. docs/development/architecture.md has the map of these modules.
//!
//! This library exists for the program, its benchmarks and its fuzz targets. It promises users no API.
#![doc(hidden)]

mod analysis;
mod autoscaler;
mod cli;
mod config;
mod daemon;
mod kubernetes;
mod local;
mod net;
mod prometheus;
mod protocol;
mod proxy;
mod recording;
mod revision;
mod scrape;
#[cfg(test)]
mod testing;

pub use cli::main;

/// What the benchmarks, tests and fuzz targets call. The modules stay private, so that unused code is still noticed.
pub mod internals {
    pub use crate::analysis::plot;
    pub use crate::analysis::trace::{
        Choice, Export, Filter, Format, History, Layout, Reader as TraceReader, Recording, Trace,
        example_logs, walk_json,
    };
    pub use crate::autoscaler::sample::{Failure, Load, PodLoad};
    pub use crate::autoscaler::settings::{Labels, LoadMetrics, Metric, Selector};
    pub use crate::autoscaler::time::Second;
    pub use crate::config::Config;
    pub use crate::kubernetes::LabelSelector;
    pub use crate::kubernetes::knative::activator_metrics;
    pub use crate::net::socket;
    pub use crate::prometheus::encoder::TextEncoder;
    pub use crate::prometheus::parser::{FilteringParser, ParsedSeries};
    pub use crate::protocol::queue_proxy_text;
    pub use crate::protocol::reports::{self, Report};
    pub use crate::protocol::stats::{self, Stat};
    pub use crate::proxy::fast_path::request::{self, Parsed};
    pub use crate::proxy::fast_path::{MAX_HEADERS, response};
    pub use crate::recording::{Reader as RecordingReader, pack};
    pub use crate::revision::RevisionId;
    pub use crate::scrape::body::Body;
    pub use crate::scrape::{Schedule, whole_answer};
}
