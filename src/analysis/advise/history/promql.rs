//! The queries, in PromQL that Prometheus 2 and 3 read alike.
//!
//! Each has a range of its own. A bare selector would repeat the last sample for five minutes into a gap.

use std::fmt::{self, Write};

use super::names::SOURCE;
use super::{DiscoveredRevision, Exporter, Naming, RevisionName};
use crate::autoscaler::settings::Rule;
use crate::prometheus::api::Stream;

/// Prometheus puts this before a scraped label that the target has too, unless `honor_labels` is set.
const EXPORTED: &str = "exported_";
/// The labels that tell which pod a series is from, whether it is scraped itself or through a collector.
const TARGET: &str = "job,instance,pod,exported_job,exported_instance";

/// `label="value"`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Matcher {
    label: String,
    value: String,
}

impl Matcher {
    pub const RULE: Rule<Self> = Rule {
        allowed: "a label's name and its value, such as cluster=eu-1",
        parse: |text| {
            let (label, value) = text.split_once('=')?;
            let (label, value) = (label.trim(), value.trim());
            let is_a_name = label.starts_with(|c: char| !c.is_ascii_digit())
                && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let value = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value);
            (is_a_name && !value.starts_with('~')).then(|| Self::new(label, value))
        },
    };

    fn new(label: &str, value: &str) -> Self {
        Self { label: label.to_owned(), value: value.to_owned() }
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}=\"", self.label)?;
        self.value.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            ' '..='~' => f.write_char(c),
            _ => write!(f, "\\U{:08x}", u32::from(c)),
        })?;
        f.write_char('"')
    }
}

fn joined(matchers: &[Matcher]) -> String {
    Vec::from_iter(matchers.iter().map(Matcher::to_string)).join(",")
}

impl Naming {
    /// For each revision, how many samples it has in the last `window` seconds.
    pub fn discovery(&self, scope: &[Matcher], window: i64) -> String {
        let labels = [&self.namespace, &self.revision, &SOURCE].into_iter().chain(self.services);
        let labels = Vec::from_iter(labels.map(|it| format!("{it},{EXPORTED}{it}")));
        let counts = self
            .presence_series
            .iter()
            .map(|series| format!("count_over_time({series}{{{}}}[{window}s])", joined(scope)));
        format!("max by ({}) ({})", labels.join(","), Vec::from_iter(counts).join(" or "))
    }

    /// For each revision, the rate of a counter over the pods whose `target_info` names it.
    pub fn rates_by_target(&self, counter: &str, scope: &[Matcher], window: i64) -> String {
        let Self { namespace, revision, .. } = self;
        let (names, scope) =
            (format!("{namespace},{EXPORTED}{namespace},{revision},{EXPORTED}{revision}"), joined(scope));
        let rates = format!("sum by ({TARGET}) (rate({counter}{{{scope}}}[{window}s]))");
        // Two pods may have had one address within a window, and the join takes only one series of each target.
        let info = format!(
            "topk by ({TARGET}) (1, max_over_time(target_info{{{revision}!=\"\",{scope}}}[{window}s]))"
        );
        format!("sum by ({names}) ({rates} * on ({TARGET}) group_left ({names}) {info})")
    }

    /// The revision that a series in the answer to [`Self::discovery`] or [`Self::rates_by_target`] belongs to, its
    /// service, and the matchers that select it.
    pub fn identify(&self, stream: &Stream) -> Option<(RevisionName, Option<String>, Vec<Matcher>)> {
        let own = |label: &str| stream.label(&format!("{EXPORTED}{label}")).or(stream.label(label));
        let name = RevisionName {
            namespace: own(self.namespace)?.to_owned(),
            revision: own(self.revision)?.to_owned(),
        };
        let matchers = [self.namespace, self.revision].into_iter().flat_map(|label| {
            let exported = format!("{EXPORTED}{label}");
            match stream.label(&exported) {
                Some(value) => vec![Matcher::new(&exported, value)],
                None => vec![
                    Matcher::new(label, stream.label(label).unwrap_or_default()),
                    Matcher::new(&exported, ""),
                ],
            }
        });
        let service = self.services.iter().find_map(|label| own(label));
        Some((name, service.map(str::to_owned), matchers.collect()))
    }

    /// Whether a revision is one version of its service, as Knative's are. On our own series, `service` may also
    /// group different workloads, or be the label that Prometheus gives the daemon's target.
    pub fn is_a_version(&self, stream: &Stream, revision: &str, service: &str) -> bool {
        let suffix = revision.strip_prefix(service).and_then(|it| it.strip_prefix('-'));
        let is_knatives =
            |suffix: &str| stream.label(SOURCE) == Some("knative") || suffix.parse::<u32>().is_ok();
        self.exporter != Exporter::Burstscale || suffix.is_some_and(is_knatives)
    }
}

/// The queries for one revision, at one step.
pub struct Queries<'a> {
    pub found: &'a DiscoveredRevision,
    pub scope: &'a [Matcher],
    /// The time between two points, in seconds.
    pub step: i64,
}

impl Queries<'_> {
    fn over(&self, function: &str, series: &str, seconds: i64) -> String {
        format!(
            "{function}({series}{{{}}}[{seconds}s])",
            joined(&[&self.found.matchers, self.scope].concat())
        )
    }

    /// A scrape may be half an interval late before it counts as missed.
    fn with_slack(&self, intervals: i64) -> i64 {
        self.found.interval * intervals + (self.found.interval + 1) / 2
    }

    pub fn rate(&self, counter: &str) -> String {
        if self.step <= self.with_slack(1) {
            self.over("irate", counter, self.with_slack(2))
        } else {
            self.over("rate", counter, self.step + self.found.interval)
        }
    }

    pub fn last(&self, gauge: &str) -> String {
        self.over("last_over_time", gauge, self.with_slack(1))
    }

    pub fn highest(&self, gauge: &str) -> String {
        if self.step <= self.found.interval {
            self.last(gauge)
        } else {
            self.over("max_over_time", gauge, self.step)
        }
    }

    pub fn settings(&self) -> String {
        let each = self.found.naming.settings.join("|");
        let matchers = joined(&[&self.found.matchers, self.scope].concat());
        format!("last_over_time({{__name__=~\"{each}\",{matchers}}}[{}s])", self.with_slack(1).max(self.step))
    }

    /// A counter's rate, summed over all pods. The pods are scraped by another job than the autoscaler, so their
    /// labels may be renamed or not.
    pub fn pods_rate(&self, counter: &str, window: i64) -> String {
        let DiscoveredRevision { name, naming, .. } = self.found;
        let spellings =
            [("", ""), (EXPORTED, ""), (EXPORTED, EXPORTED)].map(|(before_namespace, before_revision)| {
                let own = [
                    Matcher::new(&format!("{before_namespace}{}", naming.namespace), &name.namespace),
                    Matcher::new(&format!("{before_revision}{}", naming.revision), &name.revision),
                ];
                format!("rate({counter}{{{}}}[{window}s])", joined(&[&own, self.scope].concat()))
            });
        format!("sum({})", spellings.join(" or "))
    }
}
