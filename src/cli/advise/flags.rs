//! The flags of `advise`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::analysis::advise::fleet::Selection;
use crate::analysis::advise::history::Matcher;
use crate::analysis::advise::{Given, Options};
use crate::analysis::changes::{Changes, goal_annotations};
use crate::analysis::simulate::Balance;
use crate::autoscaler::settings::{DURATION, Definition, POSITIVE_DURATION, Rule, SHARE, WHOLE_DURATION};
use crate::autoscaler::time::Second;
use crate::cli::output::Format;
use crate::cli::simulation_args::MOMENT;
use crate::cli::{check, parser};
use crate::config::{Config, PrometheusAccess};
use crate::revision::clock::Clock;

/// A period as Prometheus writes one, with days and weeks.
const PERIOD: Rule<Duration> = Rule {
    allowed: "a duration from 10m to 400d, such as 12h, 7d or 2w",
    parse: |text| {
        let (mut rest, mut total) = (text.trim(), Duration::ZERO);
        for (unit, hours) in [('w', 168.0), ('d', 24.0)] {
            if let Some((count, after)) = rest.split_once(unit) {
                let length = Duration::try_from_secs_f64(count.parse::<f64>().ok()? * hours * 3600.0).ok()?;
                (rest, total) = (after, total.checked_add(length)?);
            }
        }
        let total =
            total.checked_add(if rest.is_empty() { Duration::ZERO } else { (DURATION.parse)(rest)? })?;
        (Duration::from_mins(10)..=Duration::from_hours(400 * 24)).contains(&total).then_some(total)
    },
};

const END: Rule<Second> = Rule {
    allowed: "a date and time with its offset, such as 2026-03-02T07:30+01:00, a date in UTC, or unix seconds",
    parse: |text| {
        let time = (MOMENT.parse)(text).or_else(|| (MOMENT.parse)(&format!("{text}T00:00Z")));
        time.or_else(|| text.parse().ok().map(Second))
            .filter(|it| (1_000_000_000..10_000_000_000).contains(&it.0))
    },
};

const STEP: Rule<Duration> = Rule {
    allowed: "a duration with its unit, from 1s to 1h, in whole seconds",
    parse: |text| (WHOLE_DURATION.parse)(text).filter(|it| (1..=3600).contains(&it.as_secs())),
};

const UP_TO_AN_HOUR: Rule<Duration> = Rule {
    allowed: "a duration with its unit, from 0s to 1h",
    parse: |text| (DURATION.parse)(text).filter(|&it| it <= Duration::from_hours(1)),
};

/// Read every revision's history from Prometheus, and rank them by what a change of settings would gain
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  burstscale advise --prometheus http://127.0.0.1:9090 --report advice.html\n  kubectl get revisions -A -o yaml | burstscale advise --prometheus http://127.0.0.1:9090 --since 2w -"
)]
pub struct Args {
    /// The server that has burstscale's series or Knative's
    #[arg(long, value_name = "URL")]
    pub prometheus: String,
    /// How much history to read
    #[arg(long, default_value = "7d", value_name = "DURATION", value_parser = parser(PERIOD))]
    since: Duration,
    /// Where the history ends [default: now]
    #[arg(long, value_name = "TIME", value_parser = parser(END))]
    until: Option<Second>,
    /// Only this namespace; may be repeated
    #[arg(short, long, value_name = "NAMESPACE")]
    namespace: Vec<String>,
    /// Only this service, or the one that has this revision; may be repeated
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    revision: Vec<String>,
    /// Also write a report with plots, as one HTML file
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    pub output: Format,

    /// A file with a bearer token
    #[arg(long, value_name = "FILE", help_heading = "Prometheus")]
    token_file: Option<PathBuf>,
    /// The user for basic authentication
    #[arg(long, value_name = "NAME", help_heading = "Prometheus")]
    username: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE", help_heading = "Prometheus")]
    password_file: Option<PathBuf>,
    /// A header for each query, such as 'X-Scope-OrgID: shop'; may be repeated
    #[arg(long, value_name = "NAME: VALUE", help_heading = "Prometheus")]
    header: Vec<String>,
    /// A parameter for each query, such as partial_response=false; may be repeated
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Prometheus")]
    param: Vec<String>,
    /// The certificates to trust, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "Prometheus")]
    ca_file: Option<PathBuf>,
    /// Only series with this label, as for one cluster of several; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parser(Matcher::RULE), help_heading = "Prometheus")]
    label: Vec<Matcher>,
    /// The time between two points [default: the scrape interval, or 15s if that is longer]
    #[arg(long, value_name = "DURATION", value_parser = parser(STEP), help_heading = "Prometheus")]
    step: Option<Duration>,

    /// The present settings, as check reads them; - is standard input [default: what the series show]
    #[arg(value_name = "MANIFEST")]
    manifests: Vec<PathBuf>,
    /// The config with the present settings. With manifests, it gives only the cluster keys
    #[arg(short, long, env = "BURSTSCALE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The goal: at most this share of requests is delayed [default: the revision's burstscale/max-delayed, or 1%]
    #[arg(long, value_name = "SHARE", value_parser = parser(SHARE), help_heading = "Model")]
    max_delayed: Option<f64>,
    /// A request that waits longer counts as delayed [default: the revision's burstscale/max-wait, or 1s]
    #[arg(long, value_name = "DURATION", value_parser = parser(DURATION), help_heading = "Model")]
    max_wait: Option<Duration>,
    /// How long a pod takes to be ready [default: as burstscale has learned, or 10s]
    #[arg(long, value_name = "DURATION", value_parser = parser(UP_TO_AN_HOUR), help_heading = "Model")]
    startup: Option<Duration>,
    /// A request's mean duration, where no series has it [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parser(POSITIVE_DURATION), help_heading = "Model")]
    duration: Option<Duration>,
    /// How requests are spread over the pods while the activator is out of the path
    #[arg(long, default_value = "random", value_name = "HOW", help_heading = "Model")]
    balance: Balance,
    /// For whatever is drawn at random
    #[arg(long, default_value = "1", value_name = "N", help_heading = "Model")]
    seed: u64,
    /// A revision whose load is known for less than this gets no advice
    #[arg(long, default_value = "6h", value_name = "DURATION", value_parser = parser(PERIOD), help_heading = "Model")]
    min_history: Duration,
    /// Simulate this many times as much of each history
    #[arg(long, default_value = "1", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100), help_heading = "Model")]
    effort: u32,
}

impl Args {
    /// Headers and parameters are not left to clap, whose errors would show their values.
    pub fn access(&self) -> Result<PrometheusAccess> {
        let mut access = PrometheusAccess {
            token_file: self.token_file.clone(),
            ca_file: self.ca_file.clone(),
            username: self.username.clone(),
            password_file: self.password_file.clone(),
            ..PrometheusAccess::default()
        };
        for header in &self.header {
            let pair = header.split_once([':', '=']).filter(|(_, value)| !value.trim_matches('=').is_empty());
            let (name, value) = pair.context("--header: expected 'NAME: VALUE', in quotes")?;
            access.add_header(name, value).context("--header")?;
        }
        for param in &self.param {
            let (name, value) = param.split_once('=').context("--param: expected NAME=VALUE")?;
            access.add_param(name, value).context("--param")?;
        }
        Ok(access)
    }

    /// The present settings in `--config` and the manifests, and the access that the config lists for `url`.
    pub fn given(&self, url: &str) -> Result<(Given, PrometheusAccess)> {
        let config =
            self.config.as_deref().map_or_else(|| Config::of(serde_json::json!({})), Config::load)?;
        let (cluster, access) =
            (config.cluster.clone(), config.prometheus.get(url).cloned().unwrap_or_default());
        let revisions = match (&self.config, &self.manifests[..]) {
            (None, []) => Vec::new(),
            (path, manifests) => check::read(path.as_ref().map(|_| config), manifests)?,
        };
        let in_manifests = revisions.first().filter(|_| !self.manifests.is_empty());
        let cluster = in_manifests.map_or(cluster, |it| it.spec.definition.cluster.clone());
        Ok((Given::new(cluster, revisions), access))
    }

    pub fn selection(&self) -> Selection {
        let until = self.until.unwrap_or_else(|| Clock::anchored_now().now()).0;
        Selection {
            period: (until - self.since.as_secs() as i64, until),
            step: self.step,
            labels: self.label.clone(),
            namespaces: self.namespace.clone(),
            revisions: self.revision.clone(),
        }
    }

    pub fn options(&self, defaults: Definition) -> Result<Options> {
        let Self { startup, duration, balance, seed, min_history, effort, .. } = *self;
        ensure!(
            min_history < self.since,
            "--since is no longer than --min-history, so no revision would get advice; lower that too"
        );
        let goal = Changes::from_iter(goal_annotations(self.max_delayed, self.max_wait));
        Ok(Options {
            defaults,
            goal,
            startup,
            duration,
            balance,
            seed,
            min_history,
            effort,
            wants_plots: self.report.is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_and_ends_are_read_as_people_type_them() {
        let hours = |text| (PERIOD.parse)(text).map(|it| it.as_secs() / 3600);
        assert_eq!(["7d", "1.5d", "2w", "1w1d2h", "36h"].map(hours), [168, 36, 336, 194, 36].map(Some));
        assert_eq!(["7", "", "-1d", "d", "401d", "1e300w", "1m", "NaNd"].map(hours), [None; 8]);
        let ends = ["2026-03-02", "2026-03-02T01:00+01:00", "1772409600"];
        assert_eq!(ends.map(END.parse), [Some(Second(1_772_409_600)); 3]);
        assert_eq!(["2026-03-02T01:00", "1772409600000", "2026"].map(END.parse), [None; 3]);
    }
}
