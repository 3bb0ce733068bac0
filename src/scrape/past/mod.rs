//! Finding revisions in a Prometheus, and reading each one's history.

mod census;
mod server;

pub use server::{Server, Unanswered};

use crate::settings::Metric;
use crate::wire::past::{Column, Found, Grid, Matcher, NAMINGS, Past, Queries};
use census::Census;
use server::PageSize;

/// In seconds. A finer one costs more than it shows, since the simulation is of a sample.
const FINEST_STEP: i64 = 15;
/// Of a series, which bounds the memory that a revision takes: a month at 15 s.
const MOST_POINTS: i64 = 180_000;
/// Revisions and durations are looked for in about this many windows, of at least this many seconds.
const WINDOWS: i64 = 100;
const SHORTEST_WINDOW: i64 = 600;

pub struct Reader {
    server: Server,
    /// Every series must have these labels.
    scope: Vec<Matcher>,
    /// In unix seconds.
    from: i64,
    until: i64,
    step: Option<i64>,
    page_size: PageSize,
}

impl Reader {
    pub fn new(server: Server, scope: Vec<Matcher>, (from, until): (i64, i64), step: Option<i64>) -> Self {
        Self { server, scope, from, until, step, page_size: PageSize::default() }
    }

    fn windows(&self, from: i64) -> Grid {
        let window = ((self.until - self.from) / WINDOWS).max(SHORTEST_WINDOW);
        Grid::ending_at(self.until, from - window + 1, window)
    }

    /// In order of name.
    pub async fn find(&self) -> Result<Vec<Found>, Unanswered> {
        let (windows, mut all) = (self.windows(self.from), Vec::new());
        for naming in &NAMINGS {
            let (mut census, query) =
                (Census::new(naming, windows), naming.census(&self.scope, windows.step));
            self.server
                .range(&query, windows, &PageSize::default(), |_, streams| census.add(&streams))
                .await?;
            all.extend(census.finish().map_err(Unanswered::Refused)?);
        }
        Ok(census::with_successors(census::one_of_each(all)))
    }

    pub async fn read(&self, found: &Found) -> Result<Past, Unanswered> {
        let from = found.from.max(self.from);
        let step =
            self.step.unwrap_or(found.interval.max(FINEST_STEP)).max((found.until - from) / MOST_POINTS + 1);
        let (grid, naming) = (Grid::ending_at(found.until, from, step), found.naming);
        let (queries, mut past) =
            (Queries { found, scope: &self.scope, step }, Past::empty(naming.exporter, grid));
        past.succeeded_at = found.succeeded_at;
        if let Some((request_seconds, requests)) = naming.counters {
            past.concurrency = self.column(request_seconds, queries.rate(request_seconds), grid).await?;
            past.rps = self.column(requests, queries.rate(requests), grid).await?;
        }
        for &(metric, series) in naming.averages {
            if past.load().is_none() {
                let column = if metric == Metric::Rps { &mut past.rps } else { &mut past.concurrency };
                *column = self.column(series, queries.last(series), grid).await?;
                past.shown.metric = Some(metric);
            }
        }
        past.ready_pods = self.column(naming.ready_pods, queries.last(naming.ready_pods), grid).await?;
        // Knative's gauges may all be 0 while there is no load.
        let is_telling = |it: &Option<f64>| it.is_some_and(|load| load > 0.0 || naming.counters.is_some());
        let Some(latest) = past.load().and_then(|it| it.values.iter().rposition(is_telling)) else {
            return Ok(past);
        };
        let (settings, latest) = (queries.settings(), Grid { first: grid.time(latest), step, points: 1 });
        self.server.range(&settings, latest, &self.page_size, |_, streams| past.shown.read(&streams)).await?;
        if let Some(series) = naming.peak {
            past.peak = self.column(series, queries.highest(series), grid).await?;
        }
        if let Some(series) = naming.excess_burst_capacity {
            past.excess_burst_capacity = self.column(series, queries.last(series), grid).await?;
        }
        if let Some((histogram, unit)) = naming.durations {
            let time = self.total(&queries, &format!("{histogram}_sum"), from).await?;
            let requests = self.total(&queries, &format!("{histogram}_count"), from).await?;
            past.duration = (time > 0.0 && requests > 0.0).then(|| (time / requests * unit, histogram));
        }
        Ok(past)
    }

    /// `None` if it has no value at all.
    async fn column(
        &self,
        series: &'static str,
        query: String,
        grid: Grid,
    ) -> Result<Option<Column>, Unanswered> {
        let mut values = Vec::with_capacity(grid.points);
        self.server
            .range(&query, grid, &self.page_size, |page, streams| values.extend(page.merge(&streams)))
            .await?;
        Ok(values.iter().any(Option::is_some).then_some(Column { series, values }))
    }

    /// The sum of a counter's rates in each window.
    async fn total(&self, queries: &Queries<'_>, counter: &str, from: i64) -> Result<f64, Unanswered> {
        let (windows, mut total) = (self.windows(from), 0.0);
        let query = queries.pods_rate(counter, windows.step);
        let add =
            |page: Grid, streams: Vec<_>| total += page.merge(&streams).into_iter().flatten().sum::<f64>();
        self.server.range(&query, windows, &PageSize::default(), add).await?;
        Ok(total)
    }
}
