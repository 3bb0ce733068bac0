//! Advice on every selected service in a Prometheus, several at a time.

use std::thread::available_parallelism;
use std::time::Duration;

use rayon::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tracing::info;

use super::fetch::{FetchError, Reader, Server};
use super::history::{DiscoveredRevision, Matcher, NAMINGS};
use super::report::words;
use super::service::{Revision, ServiceHistory};
use super::{Advice, Given, Options, rank};
use crate::config::PrometheusAccess;

/// Each thread holds one service's history and requests, so this bounds the memory.
const MAX_THREADS: usize = 16;

/// Which revisions to advise on, and which of their history to read. An empty list keeps every revision.
pub struct Selection {
    /// The start and the end, in unix seconds.
    pub period: (i64, i64),
    pub step: Option<Duration>,
    pub labels: Vec<Matcher>,
    pub namespaces: Vec<String>,
    /// Names of revisions or of services, with or without their namespace.
    pub revisions: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error("{0}")]
    NoRevision(String),
    #[error(transparent)]
    Runtime(#[from] std::io::Error),
    #[error(transparent)]
    Threads(#[from] rayon::ThreadPoolBuildError),
}

impl FleetError {
    /// Whether the user can mend it by changing an argument or a file.
    pub fn is_bad_input(&self) -> bool {
        use FetchError::{Denied, Files, NotPrometheus};
        matches!(self, Self::NoRevision(_) | Self::Fetch(Files(_) | Denied(_) | NotPrometheus(_)))
    }
}

impl Selection {
    fn keeps(&self, found: &DiscoveredRevision) -> bool {
        let namespace = &found.name.namespace;
        let is_named = |wanted: &String| {
            let name = wanted.strip_prefix(namespace).and_then(|it| it.strip_prefix('/')).unwrap_or(wanted);
            name == found.name.revision || Some(name) == found.service.as_deref()
        };
        (self.namespaces.is_empty() || self.namespaces.contains(namespace))
            && (self.revisions.is_empty() || self.revisions.iter().any(is_named))
    }

    /// A revision's name chooses its whole service.
    fn choose(
        &self,
        mut all: Vec<Vec<DiscoveredRevision>>,
    ) -> Result<Vec<Vec<DiscoveredRevision>>, FleetError> {
        if all.is_empty() {
            return Err(FleetError::NoRevision(format!(
                "found no revision from {} to {} UTC{}. It has none of {}. Knative exports its series only if its \
                 config-observability says so, and Prometheus has to scrape its autoscaler",
                words::date(self.period.0),
                words::date(self.period.1),
                if self.labels.is_empty() { "" } else { " with the given --label" },
                Vec::from_iter(NAMINGS.iter().map(|it| it.presence_series[0])).join(", "),
            )));
        }
        let (count, some) = (
            all.iter().flatten().count(),
            Vec::from_iter(all.iter().take(5).map(|it| it[0].name.to_string())).join(", "),
        );
        all.retain(|service| service.iter().any(|it| self.keeps(it)));
        if all.is_empty() {
            let why =
                format!("--namespace and --revision leave none of its {count} revisions, such as {some}");
            return Err(FleetError::NoRevision(why));
        }
        Ok(all)
    }
}

pub struct Fleet<'a> {
    pub url: &'a str,
    pub selection: &'a Selection,
    pub given: &'a Given,
    pub options: &'a Options,
}

impl Fleet<'_> {
    /// Returns the advice, ranked. `progress` gets the number of services, and returns what to call after each.
    pub fn advise<P: Fn() + Sync>(
        &self,
        access: PrometheusAccess,
        progress: impl FnOnce(usize) -> P,
    ) -> Result<Vec<Advice>, FleetError> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let all = self.advise_all(&runtime, access, progress);
        // A DNS lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        all
    }

    fn advise_all<P: Fn() + Sync>(
        &self,
        runtime: &Runtime,
        access: PrometheusAccess,
        progress: impl FnOnce(usize) -> P,
    ) -> Result<Vec<Advice>, FleetError> {
        let Selection { period, step, ref labels, .. } = *self.selection;
        let server = runtime.block_on(Server::new(self.url, access))?;
        let reader = Reader::new(server, labels.clone(), period, step.map(|it| it.as_secs() as i64));
        info!("looking for revisions in {}", self.url);
        let found = runtime.block_on(reader.find())?;
        let latest = found.iter().map(|it| it[0].until).max().unwrap_or(period.1);
        let chosen = self.selection.choose(found)?;
        self.given.warn_if_unused(&chosen);

        let on_done = progress(chosen.len());
        let advise = |revisions: &Vec<_>| {
            let advice = self.advise_one(runtime, &reader, revisions, latest);
            on_done();
            advice
        };
        // There is one more thread than cores, since each waits for Prometheus at times.
        let threads = (available_parallelism().map_or(1, usize::from) + 1).min(MAX_THREADS);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        let mut all =
            pool.install(|| chosen.par_iter().with_max_len(1).map(advise).collect::<Result<Vec<_>, _>>())?;
        rank(&mut all);
        Ok(all)
    }

    /// `latest` is when any revision was last seen, in unix seconds.
    fn advise_one(
        &self,
        runtime: &Runtime,
        reader: &Reader,
        revisions: &[DiscoveredRevision],
        latest: i64,
    ) -> Result<Advice, FetchError> {
        let found = &revisions[0];
        let too_thin =
            |why: String| Advice::too_thin(found.name.clone(), found.naming.exporter, words::sentence(&why));
        if found.until < latest {
            let until = words::date(found.until);
            return Ok(too_thin(format!(
                "its series end before {until} UTC, so it is gone; --until looks back at it"
            )));
        }
        let grid = reader.grid(revisions);
        let read = |found: &DiscoveredRevision, given| {
            let history = runtime.block_on(reader.read(found, grid.step))?;
            Revision::of(found.name.clone(), history, given, self.options)
        };
        let service = read(found, self.given.of_latest(found)).and_then(|latest| {
            let mut service = ServiceHistory::new(latest, grid);
            for other in &revisions[1..] {
                service.add(read(other, self.given.of(other))?);
            }
            Ok(service)
        });
        match service.map_err(anyhow::Error::downcast) {
            Ok(service) => Ok(Advice::of(service.join(), self.options)),
            // One service's failed query is no reason to lose the advice on the others.
            Err(Ok(error @ (FetchError::TooLarge(_) | FetchError::Refused(_) | FetchError::Partial(_)))) => {
                Ok(too_thin(error.to_string()))
            }
            Err(Ok(error)) => Err(error),
            Err(Err(bad_settings)) => Ok(too_thin(format!("{bad_settings:#}"))),
        }
    }
}
