//! Finding revisions in a Prometheus, and reading each one's history.

mod discovery;
mod server;

pub use server::{FetchError, Server};

use std::collections::BTreeMap;

use tokio::sync::OnceCell;
use tracing::warn;

use super::history::{
    Column, DiscoveredRevision, ExportedSettings, Grid, Matcher, NAMINGS, Naming, Queries, RevisionHistory,
    RevisionName,
};
use crate::autoscaler::settings::Metric;
use crate::prometheus::api::Stream;
use discovery::SeriesDiscovery;
use server::PageSize;

/// The shortest default step, in seconds. A finer step costs more than it shows, since the simulation is of a sample.
const MIN_DEFAULT_STEP: i64 = 15;
/// The most points of one series, which bounds the memory that a revision takes: a month at 15 s.
const MAX_POINTS: i64 = 180_000;
/// Revisions and durations are looked for in about this many windows, of at least this many seconds.
const WINDOWS: i64 = 100;
const MIN_WINDOW: i64 = 600;

pub struct Reader {
    server: Server,
    /// Every series must have these labels.
    scope: Vec<Matcher>,
    /// The period to read, in unix seconds.
    from: i64,
    until: i64,
    step: Option<i64>,
    page_size: PageSize,
    /// See [`Self::durations_by_target`].
    durations_by_target: OnceCell<BTreeMap<RevisionName, f64>>,
}

impl Reader {
    pub fn new(server: Server, scope: Vec<Matcher>, (from, until): (i64, i64), step: Option<i64>) -> Self {
        Self {
            server,
            scope,
            from,
            until,
            step,
            page_size: PageSize::default(),
            durations_by_target: OnceCell::new(),
        }
    }

    fn windows(&self, from: i64) -> Grid {
        let window = ((self.until - self.from) / WINDOWS).max(MIN_WINDOW);
        Grid::aligned(from - window + 1, self.until, window)
    }

    /// Asks at the end of each window, and at the end of the period, which the aligned windows may not reach.
    async fn in_windows(
        &self,
        query: &str,
        windows: Grid,
        mut take: impl FnMut(Grid, Vec<Stream>),
    ) -> Result<(), FetchError> {
        let end = (windows.last() < self.until).then(|| Grid::at(self.until));
        for grid in [windows].into_iter().chain(end) {
            self.server.range(query, grid, &PageSize::default(), &mut take).await?;
        }
        Ok(())
    }

    /// The revisions that have series in the period, by service and the newest first. No service is without one.
    pub async fn find(&self) -> Result<Vec<Vec<DiscoveredRevision>>, FetchError> {
        let (windows, mut all) = (self.windows(self.from), Vec::new());
        for naming in &NAMINGS {
            let (mut discovery, query) =
                (SeriesDiscovery::new(naming, windows), naming.discovery(&self.scope, windows.step));
            self.in_windows(&query, windows, |_, streams| discovery.add(&streams)).await?;
            all.extend(discovery.finish().map_err(FetchError::Refused)?);
        }
        Ok(discovery::by_service(discovery::one_of_each(all)))
    }

    /// The grid that spans all of a service's revisions.
    pub fn grid(&self, revisions: &[DiscoveredRevision]) -> Grid {
        let from = revisions.iter().map(|it| it.from).fold(self.until, i64::min).max(self.from);
        let until = revisions.iter().map(|it| it.until).fold(from, i64::max);
        let interval = revisions.iter().map(|it| it.interval).fold(MIN_DEFAULT_STEP, i64::max);
        Grid::aligned(from, until, self.step.unwrap_or(interval).max((until - from) / MAX_POINTS + 1))
    }

    pub async fn read(&self, found: &DiscoveredRevision, step: i64) -> Result<RevisionHistory, FetchError> {
        let from = found.from.max(self.from);
        let (grid, naming) = (Grid::aligned(from, found.until, step), found.naming);
        let (queries, mut history) =
            (Queries { found, scope: &self.scope, step }, RevisionHistory::empty(naming.exporter, grid));
        if let Some((request_seconds, requests)) = naming.counters {
            history.concurrency = self.column(request_seconds, queries.rate(request_seconds), grid).await?;
            history.rps = self.column(requests, queries.rate(requests), grid).await?;
        }
        for &(metric, series) in naming.averages {
            if history.load().is_none() {
                let column = if metric == Metric::Rps { &mut history.rps } else { &mut history.concurrency };
                *column = self.column(series, queries.last(series), grid).await?;
                history.shown.metric = Some(metric);
            }
        }
        history.ready_pods = self.column(naming.ready_pods, queries.last(naming.ready_pods), grid).await?;
        let last_pods =
            history.ready_pods.as_ref().and_then(|it| it.values.iter().rposition(Option::is_some));
        // A worker exports no load, although an earlier release gave it one of 0.
        if let Some(point) =
            last_pods.filter(|_| naming.counters.is_some() && last_pods > history.last_point(|_| true))
        {
            let mut shown = ExportedSettings::default();
            self.read_settings(&queries, grid.time(point), &mut shown).await?;
            if shown.is_a_worker {
                return Ok(RevisionHistory { shown, ..history });
            }
        }
        // Knative's gauges may all be 0 while there is no load.
        let is_telling =
            |value: &Option<f64>| value.is_some_and(|load| load > 0.0 || naming.counters.is_some());
        let Some(latest) = history.load().and_then(|it| it.values.iter().rposition(is_telling)) else {
            return Ok(history);
        };
        self.read_settings(&queries, grid.time(latest), &mut history.shown).await?;
        if let Some(series) = naming.peak {
            history.peak = self.column(series, queries.highest(series), grid).await?;
        }
        if let Some(series) = naming.excess_burst_capacity {
            history.excess_burst_capacity = self.column(series, queries.last(series), grid).await?;
        }
        if let Some((histogram, unit)) = naming.durations {
            let time = self.total(&queries, &format!("{histogram}_sum"), from).await?;
            let requests = self.total(&queries, &format!("{histogram}_count"), from).await?;
            let mut mean = mean_duration(time, requests);
            if mean.is_none() && naming.has_target_info {
                let all =
                    self.durations_by_target.get_or_try_init(|| self.durations_by_target(naming, histogram));
                mean = all.await?.get(&found.name).copied();
            }
            history.duration = mean.map(|mean| (mean * unit, histogram));
        }
        Ok(history)
    }

    async fn read_settings(
        &self,
        queries: &Queries<'_>,
        time: i64,
        shown: &mut ExportedSettings,
    ) -> Result<(), FetchError> {
        self.server
            .range(&queries.settings(), Grid::at(time), &self.page_size, |_, streams| shown.read(&streams))
            .await
    }

    /// The query's value at each point of the grid, or `None` if it has no value at all.
    async fn column(
        &self,
        series: &'static str,
        query: String,
        grid: Grid,
    ) -> Result<Option<Column>, FetchError> {
        let mut values = Vec::with_capacity(grid.points);
        self.server
            .range(&query, grid, &self.page_size, |page, streams| values.extend(page.merge(&streams)))
            .await?;
        Ok(values.iter().any(Option::is_some).then_some(Column { series, values }))
    }

    /// The sum of a counter's rates in each window.
    async fn total(&self, queries: &Queries<'_>, counter: &str, from: i64) -> Result<f64, FetchError> {
        let (windows, mut total) = (self.windows(from), 0.0);
        let query = queries.pods_rate(counter, windows.step);
        self.in_windows(&query, windows, |page, streams| total += sum(page, &streams)).await?;
        Ok(total)
    }

    /// The mean duration of each revision whose name is only on its pods' `target_info`. The join reads every
    /// pod's series, so it is asked once for all revisions.
    async fn durations_by_target(
        &self,
        naming: &Naming,
        histogram: &str,
    ) -> Result<BTreeMap<RevisionName, f64>, FetchError> {
        let (windows, mut totals) = (self.windows(self.from), BTreeMap::<_, [f64; 2]>::new());
        for (index, suffix) in ["sum", "count"].into_iter().enumerate() {
            let query = naming.rates_by_target(&format!("{histogram}_{suffix}"), &self.scope, windows.step);
            let add = |page, streams: Vec<Stream>| {
                for stream in streams {
                    if let Some((name, ..)) = naming.identify(&stream) {
                        totals.entry(name).or_default()[index] += sum(page, &[stream]);
                    }
                }
            };
            match self.in_windows(&query, windows, add).await {
                Err(error @ (FetchError::TooLarge(_) | FetchError::Timeout | FetchError::Refused(_))) => {
                    warn!("cannot join {histogram} with target_info, so durations are assumed: {error}");
                    return Ok(BTreeMap::new());
                }
                result => result?,
            }
        }
        let mean =
            |(name, [time, requests]): (RevisionName, [f64; 2])| Some((name, mean_duration(time, requests)?));
        Ok(totals.into_iter().filter_map(mean).collect())
    }
}

fn sum(page: Grid, streams: &[Stream]) -> f64 {
    page.merge(streams).into_iter().flatten().sum()
}

fn mean_duration(time: f64, requests: f64) -> Option<f64> {
    (time > 0.0 && requests > 0.0).then(|| time / requests)
}
