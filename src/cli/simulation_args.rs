//! What `simulate` and `tune` have in common: a revision's settings, a model and a trace.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tracing::{info, warn};

use super::parser;
use crate::analysis::arrivals::Arrivals;
use crate::analysis::replay::survey;
use crate::analysis::simulate::{Balance, Model, SoftLimit};
use crate::analysis::trace::{
    self, Choice, DecimalMark, Export, Filter, Format, History, Layout, Recorded, Recording, Trace, Unit,
};
use crate::analysis::traffic::Traffic;
use crate::autoscaler::settings::{
    DURATION, Definition, DurationRange, POSITIVE_DURATION, Rule, Settings, WHOLE_DURATION,
};
use crate::autoscaler::time::Second;
use crate::config::{self, Config};
use crate::recording;
use crate::revision::RevisionId;

/// The limit on `--timeout` bounds how long a run goes on after its last arrival.
const TIMEOUT: Rule<Duration> = Rule {
    allowed: "a duration with its unit, above 0s and up to 24h",
    parse: |text| (POSITIVE_DURATION.parse)(text).filter(|&it| it <= Duration::from_hours(24)),
};

const LAG: Rule<Duration> = Rule {
    allowed: "a duration with its unit, from 0s to 1m, in whole seconds",
    parse: |text| (WHOLE_DURATION.parse)(text).filter(|&it| it <= Duration::from_mins(1)),
};

const ROUTE_DELAY: Rule<Duration> = Rule {
    allowed: "a duration with its unit, from 0s to 1h",
    parse: |text| (DURATION.parse)(text).filter(|&it| it <= Duration::from_hours(1)),
};

pub const MOMENT: Rule<Second> = Rule {
    allowed: "a date and time with its offset, such as 2026-03-02T07:30+01:00",
    parse: |text| Some(Second(text.parse::<jiff::Timestamp>().ok()?.as_second())),
};

#[derive(clap::Args)]
#[group(id = "what-if")]
pub struct Args {
    /// Access logs, CSV with a start time and a duration for each request, or load over time (see
    /// --trace-format); - is standard input
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The config with the present settings [default: Knative's defaults]
    #[arg(short, long, env = "BURSTSCALE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of its revisions, or of a recording's, if it has several
    #[arg(long, value_name = "NAMESPACE/NAME")]
    revision: Option<RevisionId>,

    /// How long a pod takes to be ready: a duration, or a range such as 5s..20s [default: the revision's
    /// burstscale/startup, or 10s]
    #[arg(long, value_name = "DURATION", value_parser = parser(DurationRange::RULE), help_heading = "Model")]
    startup: Option<DurationRange>,
    /// A request that waits longer counts as delayed [default: the revision's burstscale/max-wait, or 1s]
    #[arg(long, value_name = "DURATION", value_parser = parser(DURATION), help_heading = "Model")]
    pub max_wait: Option<Duration>,
    /// How late the autoscaler sees each second's load
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parser(LAG), help_heading = "Model")]
    scrape_lag: Duration,
    /// How long a switch between proxy and serve mode takes to reach the requests
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parser(ROUTE_DELAY), help_heading = "Model")]
    route_delay: Duration,
    /// How many requests a pod runs at full speed. More slow each other down, and the time lost counts as
    /// their wait [default: the present container-concurrency, or else the present capacity of a pod]
    #[arg(long, value_name = "N", help_heading = "Model")]
    soft_limit: Option<NonZeroU32>,
    /// A request that waits longer is dropped
    #[arg(long, default_value = "300s", value_name = "DURATION", value_parser = parser(TIMEOUT), help_heading = "Model")]
    timeout: Duration,
    /// How requests are spread over the pods while the activator is out of the path
    #[arg(long, default_value = "least-loaded", value_name = "HOW", help_heading = "Model")]
    balance: Balance,
    /// A request that finds its pod full goes to the activator, as with `sidecar --overflow`
    #[arg(long, help_heading = "Model")]
    overflow: bool,
    /// For whatever is drawn at random
    #[arg(long, default_value = "1", value_name = "N", help_heading = "Model")]
    seed: u64,
    /// Run this much of the trace first without counting it, as for a policy that has to learn
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parser(DURATION), help_heading = "Model")]
    warm_up: Duration,
    /// When the first request comes, for schedules [default: the trace's own date, in UTC if it has no zone]
    #[arg(long, value_name = "TIME", value_parser = parser(MOMENT), help_heading = "Model")]
    starts_at: Option<Second>,

    /// What the files hold [default: jsonl for a name with .jsonl or .ndjson, else csv]
    #[arg(long, value_name = "FORMAT", ignore_case = true, help_heading = "Trace")]
    trace_format: Option<Format>,
    /// Keep only a log's requests to this host; may be repeated
    #[arg(long, value_name = "HOST", help_heading = "Trace")]
    host: Vec<String>,
    /// Keep only those whose service, upstream, cluster or target group has this name in it; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Trace")]
    service: Vec<String>,
    /// Keep only those to this path or below it; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Trace")]
    path: Vec<String>,
    /// The column with the time, by name or as a number from 1; in JSON Lines, a key or a dotted path
    /// [default: start, timestamp, end or the like]
    #[arg(long, value_name = "COLUMN", help_heading = "Trace")]
    start_column: Option<String>,
    /// The column or key with the duration [default: duration, latency, request_time or the like]
    #[arg(long, value_name = "COLUMN", help_heading = "Trace")]
    duration_column: Option<String>,
    /// One duration for every request
    #[arg(long, value_name = "DURATION", value_parser = parser(DURATION), conflicts_with_all = ["duration_column", "duration_unit"], help_heading = "Trace")]
    duration: Option<Duration>,
    /// days, s, ms, us or ns [default: as the column's name or a unix time's size says, else s]
    #[arg(long, value_name = "UNIT", value_parser = parser(Unit::RULE), help_heading = "Trace")]
    start_unit: Option<Unit>,
    /// s, ms, us or ns [default: as the column's name says, else s]
    #[arg(long, value_name = "UNIT", value_parser = parser(Unit::RULE), help_heading = "Trace")]
    duration_unit: Option<Unit>,
    /// For dates that are spelt another way, as for strptime: '%d/%m/%Y %H:%M:%S%.f'
    #[arg(long, value_name = "FORMAT", help_heading = "Trace")]
    time_format: Option<String>,
    /// Which mark stands before decimals, where a number such as 1.250 leaves it open
    #[arg(long, value_name = "MARK", help_heading = "Trace")]
    decimal_mark: Option<DecimalMark>,
    /// Each row is one request, although the file looks like a time series
    #[arg(long, help_heading = "Trace")]
    row_per_request: bool,
    /// The time is that of the request's end, as in nginx's access log [default: if its column is named so]
    #[arg(long, help_heading = "Trace")]
    logged_at_end: bool,
    /// Simulate a few requests that are dated far from all the others, and the time between [default: skip them]
    #[arg(long, help_heading = "Trace")]
    keep_outliers: bool,
    /// Keep the durations as logged, with the time that requests waited for a pod [default: take that out]
    #[arg(long, help_heading = "Trace")]
    keep_waits: bool,

    /// The series with the requests per second: its name, a part of that, or its number from 1 [default: as
    /// the names tell]
    #[arg(long, value_name = "SERIES", help_heading = "Load over time")]
    rps_series: Option<String>,
    /// The series with the mean concurrency. With only one of the two, give --duration
    #[arg(long, value_name = "SERIES", help_heading = "Load over time")]
    concurrency_series: Option<String>,
    /// The series with the highest concurrency of one second, which narrows the range
    #[arg(long, value_name = "SERIES", help_heading = "Load over time")]
    peak_series: Option<String>,
    /// Which made-up arrivals to tune for and to plot; the range shows both [default: bursty]
    #[arg(long, value_name = "HOW", ignore_case = true, help_heading = "Load over time")]
    arrivals: Option<Arrivals>,

    /// The recording is kept, since it has both settings and load, and a pipe can be read only once.
    #[arg(skip)]
    recorded: OnceCell<Box<Recorded>>,
}

impl Args {
    /// The pods are the same in every run, so only the present settings have a say in them.
    pub fn model(&self, present: &Settings, trace: &Trace) -> Result<Model> {
        let Self { seed, balance, scrape_lag, route_delay, overflow, timeout, warm_up, .. } = *self;
        let startup = self.startup.unwrap_or(DurationRange::exactly(present.startup));
        let starts_at = self.starts_at.or(trace.reading.starts_at);
        ensure!(
            starts_at.is_some() || present.schedules.is_empty(),
            "the revision has schedules, and the trace has no dates; say when it begins with --starts-at"
        );
        if present.budget.is_some() {
            warn!("the revision is simulated alone, as if its budget had room for all that it wants");
        }
        if !present.schedules.is_empty() && trace.reading.series.as_ref().is_some_and(|it| it.gaps > 0) {
            warn!("after a gap that is cut out, the load comes earlier by the schedules' clock than it did");
        }
        let starts_at = starts_at.unwrap_or_default();
        let soft_limit = self.soft_limit.map_or_else(|| assumed_soft_limit(present, trace), SoftLimit::fixed);
        Ok(Model {
            startup,
            seed,
            balance,
            scrape_lag,
            route_delay,
            overflow,
            soft_limit,
            timeout,
            warm_up,
            starts_at,
        })
    }

    pub fn definition(&self) -> Result<Definition> {
        let definition = self.configured()?;
        match self.max_wait {
            Some(wait) => definition.with("burstscale/max-wait", &format!("{}ns", wait.as_nanos())),
            None => Ok(definition),
        }
    }

    /// The revision's definition, without what the flags change.
    pub fn configured(&self) -> Result<Definition> {
        let Config { cluster, mut revisions, .. } = match &self.config {
            Some(path) => Config::load(path)?,
            None => Config::of(serde_json::json!({}))?,
        };
        if let Some(Recorded { id, definition, .. }) = self.recorded()? {
            if let Some(ours) = revisions.iter().find(|it| it.id == *id) {
                return Ok(ours.spec.definition.clone());
            }
            if self.config.is_none() {
                let defaults =
                    Definition { cluster, annotations: Default::default(), container_concurrency: 0 };
                return Ok(definition.clone().unwrap_or(defaults));
            }
        }
        let some: Vec<_> = revisions.iter().take(5).map(|it| it.id.to_string()).collect();
        revisions.retain(|it| self.revision.as_ref().is_none_or(|id| *id == it.id));
        match (revisions.pop(), &self.revision) {
            (Some(only), _) if revisions.is_empty() => Ok(only.spec.definition),
            (Some(_), _) => bail!(
                "the config has several revisions; choose with --revision, such as {}",
                some.join(" or ")
            ),
            (None, Some(id)) => bail!("the config has no revision {id}; it has {some:?}"),
            (None, None) => {
                Ok(Definition { cluster, annotations: Default::default(), container_concurrency: 0 })
            }
        }
    }

    fn layout(&self) -> Layout {
        Layout {
            start_column: self.start_column.clone(),
            duration_column: self.duration_column.clone(),
            duration: self.duration,
            start_unit: self.start_unit,
            duration_unit: self.duration_unit,
            time_format: self.time_format.clone(),
            decimal_mark: self.decimal_mark,
            logged_at_end: self.logged_at_end,
            row_per_request: self.row_per_request,
            keep_outliers: self.keep_outliers,
            keep_waits: self.keep_waits,
            filter: Filter {
                hosts: self.host.clone(),
                services: self.service.clone(),
                paths: self.path.clone(),
            },
        }
    }

    /// A name for all the files together, for messages.
    fn name(&self) -> String {
        match &self.traces[..] {
            [only] => only.display().to_string(),
            several => format!("{} files", several.len()),
        }
    }

    /// `read` gets each file, its format, and its name if there are several.
    fn read_each(
        &self,
        mut read: impl FnMut(Box<dyn Read>, Format, Option<String>) -> Result<()>,
    ) -> Result<()> {
        let mut files = HashSet::new();
        for path in &self.traces {
            let name = path.display().to_string();
            let mut read = || {
                let is_new = files.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
                ensure!(is_new, "it is given twice, which would double its load");
                let format = self.trace_format.unwrap_or_else(|| Format::of_file(path));
                let (size, limit) = (path.metadata().map_or(0, |file| file.len()), format.max_gib());
                let advice =
                    if format == Format::Csv { " for CSV; for a log, set --trace-format" } else { "" };
                ensure!(size <= limit << 30, "the file is larger than the limit of {limit} GiB{advice}");
                read(config::open(path)?, format, (self.traces.len() > 1).then(|| name.clone()))
            };
            read().with_context(|| name.clone())?;
        }
        Ok(())
    }

    fn recorded(&self) -> Result<Option<&Recorded>> {
        if self.trace_format == Some(Format::Recording) && self.recorded.get().is_none() {
            let mut recording = Recording::of(self.revision.clone());
            for part in survey::open_in_order(&self.traces)? {
                let name = part.path.display().to_string();
                let mut feed = || {
                    let mut reader = recording::Reader::of(part.lines()?)
                        .named((self.traces.len() > 1).then(|| name.clone()));
                    while let Some(line) = reader.next_line()? {
                        recording.feed(line).with_context(|| reader.place())?;
                        reader.prefer(recording.sole_revision());
                    }
                    anyhow::Ok(())
                };
                feed().with_context(|| name.clone())?;
            }
            let recorded = recording.finish(self.duration, self.keep_waits).with_context(|| self.name())?;
            self.recorded.get_or_init(|| Box::new(recorded));
        }
        Ok(self.recorded.get().map(Box::as_ref))
    }

    fn choice(&self) -> Choice {
        Choice {
            concurrency: self.concurrency_series.clone(),
            rps: self.rps_series.clone(),
            peak: self.peak_series.clone(),
        }
    }

    /// A flag that is ignored would let a result pass for what it is not.
    fn check_flags_fit_the_format(&self, layout: &Layout) -> Result<()> {
        let is_series = self.trace_format == Some(Format::Series);
        let is_over_time = is_series || self.trace_format == Some(Format::Recording);
        ensure!(
            is_series || self.choice() == Choice::default(),
            "--rps-series, --concurrency-series and --peak-series need --trace-format series"
        );
        ensure!(
            is_over_time || self.arrivals.is_none(),
            "--arrivals needs --trace-format series or recording"
        );
        let is_of_requests = !layout.filter.is_empty()
            || layout.duration_column.is_some()
            || layout.duration_unit.is_some()
            || layout.logged_at_end
            || layout.keep_outliers
            || layout.row_per_request;
        ensure!(
            !(is_over_time && is_of_requests),
            "--host, --service, --path, --duration-column, --duration-unit, --logged-at-end, --keep-outliers and \
             --row-per-request are for lists of requests; choose a series with --rps-series or \
             --concurrency-series, or a recorded revision with --revision"
        );
        Ok(())
    }

    /// Reads the traces, and warns of what is implausible in them.
    pub fn traffic(&self) -> Result<Traffic> {
        let layout = self.layout();
        self.check_flags_fit_the_format(&layout)?;
        let made_up = |history: &History| {
            Traffic::made_up(history, self.arrivals.unwrap_or(Arrivals::Bursty), self.seed)
        };
        let traffic = if let Some(recorded) = self.recorded()? {
            made_up(&recorded.history)
        } else if self.trace_format == Some(Format::Series) {
            let mut export = Export::default();
            self.read_each(|input, _, name| export.add(input, &layout, name))?;
            let history = |chosen| match self.keep_waits {
                true => History::of(chosen, self.duration),
                false => History::without_waits(chosen, self.duration, None),
            };
            export.choose(&self.choice()).and_then(history).and_then(|it| made_up(&it))
        } else {
            let mut reader = trace::Reader::new(&layout);
            self.read_each(|input, format, name| reader.add(input, format, name))?;
            reader.finish().map(Traffic::read)
        };
        let traffic = traffic.with_context(|| self.name())?;
        for warning in &traffic.trace.reading.warnings {
            warn!("{}: {warning}", self.name());
        }
        Ok(traffic)
    }
}

fn assumed_soft_limit(present: &Settings, trace: &Trace) -> SoftLimit {
    let busy_seconds = trace.iter().map(|request| request.duration as f64 / 1e6).sum::<f64>();
    let soft_limit = SoftLimit::of(present, busy_seconds / trace.len() as f64);
    if let Some(requests) = soft_limit.under(present.container_concurrency) {
        info!(
            "a pod is taken to slow down past its capacity of {requests} at once; --soft-limit sets another"
        );
    }
    soft_limit
}

pub fn warn_of_signals(settings: &Settings) {
    if !settings.signals.is_empty() {
        warn!(
            "the revision's signals are ignored, since a trace has only requests, so the daemon may want more \
             pods than this shows; replay of a recording includes them"
        );
    }
}
