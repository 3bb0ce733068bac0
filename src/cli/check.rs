//! `burstscale check`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tracing::warn;

use super::Exit;
use super::output::{self, Format};
use crate::autoscaler::scaling::NegativeEbc;
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;
use crate::config::Config;
use crate::config::manifest::{self, ResolvedRevision};
use crate::daemon::Credentials;
use crate::revision::Spec;
use crate::revision::clock::Clock;

const SPANS_SHOWN: usize = 3;

/// Validate a config or manifests, and show each revision's settings and where they came from
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  burstscale check --config conf/burstscale.yaml\n  burstscale check service.yaml config-autoscaler.yaml\n  kubectl get ksvc -A -o yaml | burstscale check -"
)]
pub struct Args {
    /// The config, in YAML or TOML. With manifests, it gives only the cluster keys
    #[arg(
        short,
        long,
        env = "BURSTSCALE_CONFIG",
        value_name = "FILE",
        required_unless_present = "manifests"
    )]
    config: Option<PathBuf>,
    /// Knative Services and the like, InferenceServices, Deployments and other labelled workloads, a KnativeServing and Knative's ConfigMaps; - is standard input
    #[arg(value_name = "MANIFEST")]
    manifests: Vec<PathBuf>,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let config = args.config.as_deref().map(Config::load).transpose().map_err(Exit::BadInput)?;
    if let Some(config) = config.as_ref().filter(|_| args.manifests.is_empty()) {
        Credentials::check(config).map_err(Exit::BadInput)?;
    }
    let revisions = read(config, &args.manifests).map_err(Exit::BadInput)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    let now = Clock::anchored_now().now();
    for checked @ ResolvedRevision { id, spec, .. } in &revisions {
        let settings = &spec.settings;
        let (explained, spans) = (checked.explain(), next_spans(settings, now));
        if args.output == Format::Json {
            let mut line = json!(id);
            let mut sources = Map::new();
            for setting in explained {
                line[&setting.name] = setting.value;
                sources.insert(setting.name, setting.source.into());
            }
            if !spec.is_a_worker() {
                let negative = NegativeEbc::under(settings);
                line["negative_ebc_up_to_load"] = json!(match negative {
                    NegativeEbc::NotAtFirst => Some(0.0),
                    NegativeEbc::UpTo(load) => Some(load),
                    NegativeEbc::AtEveryLoad => None,
                });
                line["negative_ebc_at_every_load"] = (negative == NegativeEbc::AtEveryLoad).into();
            }
            if !spans.is_empty() {
                line["next_schedules"] = json!(spans);
            }
            line["sources"] = Value::Object(sources);
            output::json_line(&mut out, &line)?;
        } else {
            writeln!(out, "{id}\n{}\n  {}\n", output::settings_table(&explained), verdict(spec))?;
            if !spans.is_empty() {
                writeln!(out, "{}\n", spans_table(&spans))?;
            }
        }
    }
    if args.output == Format::Text {
        writeln!(out, "ok: {} revision{}", revisions.len(), if revisions.len() == 1 { "" } else { "s" })?;
    }
    Ok(out.flush()?)
}

/// A time for which a schedule holds.
#[derive(Serialize)]
struct Span {
    /// The schedule's index in the list.
    schedule: usize,
    /// The start, or `None` if the schedule holds now.
    start: Option<String>,
    end: String,
    min_scale: Option<u32>,
    max_scale: Option<u32>,
}

/// The next spans of each schedule, in order of start.
fn next_spans(settings: &Settings, now: Second) -> Vec<Span> {
    let mut spans = Vec::new();
    for (schedule, it) in settings.schedules.iter().enumerate() {
        let (times, min_scale, max_scale) = (&it.recurrence, it.min_scale, it.max_scale);
        spans.extend(times.spans(now).take(SPANS_SHOWN).map(|(start, end)| {
            let shown = start.map(|at| times.show(at));
            (start, Span { schedule, start: shown, end: times.show(end), min_scale, max_scale })
        }));
    }
    spans.sort_by_key(|&(start, _)| start);
    spans.into_iter().map(|(_, span)| span).collect()
}

fn spans_table(spans: &[Span]) -> String {
    let mut table = output::table(&["SCHEDULE", "FROM", "UNTIL", "MIN-SCALE", "MAX-SCALE"]);
    for it in spans {
        let start = it.start.clone().unwrap_or_else(|| "now".to_owned());
        let [min, max] = [it.min_scale, it.max_scale].map(output::or_dash);
        table.add_row([it.schedule.to_string(), start, it.end.clone(), min, max]);
    }
    output::indented(&table)
}

fn verdict(spec: &Spec) -> String {
    if spec.is_a_worker() {
        return "It is a worker: no request counts, so settings for requests have no effect and are left out.".to_owned();
    }
    let settings = &spec.settings;
    let ebc = match NegativeEbc::under(settings) {
        NegativeEbc::NotAtFirst => "EBC is 0 or more at low load".to_owned(),
        NegativeEbc::UpTo(load) => {
            format!("EBC stays negative at every steady load up to {}", (load * 100.0).round() / 100.0)
        }
        NegativeEbc::AtEveryLoad => "EBC stays negative at every steady load".to_owned(),
    };
    format!("A pod carries {} ({}). {ebc}.", settings.capacity_per_pod, settings.metric.name())
}

pub fn read(config: Option<Config>, manifests: &[PathBuf]) -> Result<Vec<ResolvedRevision>> {
    match config {
        Some(config) if manifests.is_empty() => {
            if let Some(advice) = config.cluster.advice() {
                warn!("{advice}");
            }
            let revisions = config.revisions.into_iter();
            Ok(revisions
                .map(|revision| ResolvedRevision {
                    id: revision.id,
                    spec: revision.spec,
                    origins: Default::default(),
                })
                .collect())
        }
        config => manifest::read(manifests, config.as_ref()),
    }
}
