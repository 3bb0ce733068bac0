//! `burstscale status`

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::StatusCode;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use terminal_size::{Height, Width, terminal_size_of};
use url::Url;

use super::api::{self, Address, Api};
use super::output::{self, Format, or_dash};
use super::{Exit, block_on};
use crate::autoscaler::calendar;
use crate::autoscaler::scaling::SignalCount;
use crate::autoscaler::time::{Second, format_duration};
use crate::config::DEFAULT_LISTEN;
use crate::daemon::server::{Detail, Overview, StateFilter, Summary};
use crate::revision::RevisionId;

const MAX_REFUSED_SHOWN: usize = 10;

/// Ask a running daemon: a table of its revisions, or one of them explained
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  burstscale status --watch\n  burstscale status shop/checkout")]
pub struct Args {
    #[arg(value_name = "NAMESPACE/NAME")]
    revision: Option<RevisionId>,
    /// Where the daemon listens: HOST:PORT or a URL
    #[arg(long, env = "BURSTSCALE_DAEMON", default_value = DEFAULT_LISTEN.to_string(), value_name = "ADDRESS", value_parser = Address::parse)]
    daemon: Address,
    /// List only the revisions in this state
    #[arg(long, conflicts_with = "revision")]
    state: Option<StateFilter>,
    /// Ask again every 2 s, and put the most urgent revisions first
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    api: api::Args,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    block_on(async {
        let mut daemon = args.api.open(&args.daemon).map_err(Exit::BadInput)?;
        if !args.watch {
            let report = report(&daemon, args).await?;
            return Ok::<_, Exit>(write!(io::stdout(), "{report}")?);
        }
        loop {
            match (report(&daemon, args).await, args.output) {
                (Ok(report), Format::Json) => write!(io::stdout(), "{report}")?,
                (Ok(report), Format::Text) => output::show_frame(&fitted(report.trim_end()))?,
                // A watch outlasts a restart of the daemon.
                (Err(Exit::Failure(error) | Exit::BadInput(error)), Format::Text) => {
                    output::show_frame(&format!("{error:#}"))?
                }
                (Err(Exit::Failure(error) | Exit::BadInput(error)), Format::Json) => {
                    tracing::warn!("{error:#}")
                }
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
            // The token may have been renewed.
            daemon = args.api.open(&args.daemon).unwrap_or(daemon);
        }
    })
}

/// As much of a frame as the terminal shows, since a longer one would scroll its top away.
fn fitted(frame: &str) -> String {
    match terminal_size_of(io::stdout()) {
        Some((Width(columns), Height(rows))) => top(frame, columns.into(), rows.into()),
        None => frame.to_owned(),
    }
}

fn top(frame: &str, columns: usize, rows: usize) -> String {
    // One row is the cursor's, and one the note's.
    let mut used = 2;
    let fits = |line: &&str| {
        used += line.chars().count().div_ceil(columns.max(1)).max(1);
        used <= rows
    };
    let shown: Vec<_> = frame.lines().take_while(fits).collect();
    match frame.lines().count() - shown.len() {
        0 => frame.to_owned(),
        hidden => format!("{}\n… and {hidden} more lines without --watch", shown.join("\n")),
    }
}

async fn report(daemon: &Api, args: &Args) -> Result<String, Exit> {
    let answer = fetch(daemon, args).await?;
    Ok(match args.output {
        Format::Json => match parse(daemon, &answer)? {
            Value::Array(revisions) => revisions.iter().map(|revision| format!("{revision}\n")).collect(),
            revision => format!("{revision}\n"),
        },
        Format::Text if args.revision.is_some() => {
            let detail: Detail = parse(daemon, &answer)?;
            reload_warning(&overview(daemon).await?) + &explained(&detail)
        }
        Format::Text => {
            let revisions: Vec<Summary> = parse(daemon, &answer)?;
            warnings(&overview(daemon).await?) + &output::revisions_table(&revisions) + "\n"
        }
    })
}

fn parse<T: DeserializeOwned>(daemon: &Api, body: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(body).with_context(|| match serde_json::from_slice::<IgnoredAny>(body) {
        Ok(_) => format!("{daemon} does not answer as burstscale does"),
        Err(_) => format!("{daemon} does not answer with JSON"),
    })
}

fn url_of<'a>(daemon: &Api, route: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = daemon.url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(["api", "v1"]).extend(route);
    }
    url
}

async fn overview(daemon: &Api) -> anyhow::Result<Overview> {
    let asked = daemon.get(url_of(daemon, ["daemon"])).await;
    match asked.with_context(|| format!("cannot ask the daemon at {daemon}"))? {
        // During an upgrade, the daemon may be older than this command.
        (StatusCode::NOT_FOUND, _) => Ok(Overview::default()),
        (status, body) => serde_json::from_slice(&body)
            .with_context(|| format!("{daemon} answers HTTP {status}, and not as burstscale does")),
    }
}

fn reload_warning(overview: &Overview) -> String {
    overview.reload_error.iter().map(|error| format!("Reload refused: {error}\n\n")).collect()
}

/// The paragraphs above the table. They come first, because a watch cuts off the end of a long frame.
fn warnings(overview: &Overview) -> String {
    let mut text = reload_warning(overview);
    text.extend(overview.discovery_error.iter().map(|error| format!("Discovery is stale: {error}\n\n")));
    if overview.refused_count > 0 {
        let shown = overview.refused_workloads.iter().take(MAX_REFUSED_SHOWN);
        text += "Refused workloads\n";
        text.extend(shown.map(|workload| format!("  {}: {}\n", workload.id, workload.message)));
        if overview.refused_count > MAX_REFUSED_SHOWN {
            let more = overview.refused_count - MAX_REFUSED_SHOWN;
            text += &format!("  … and {more} more, which the series burstscale_refused names\n");
        }
        text += "\n";
    }
    text
}

async fn fetch(daemon: &Api, args: &Args) -> Result<Bytes, Exit> {
    let id = args.revision.iter().flat_map(|id| [&*id.namespace, &*id.name]);
    let mut url = url_of(daemon, ["revisions"].into_iter().chain(id));
    if let Some(state) = args.state {
        url.query_pairs_mut().append_pair("state", state.into());
    }
    if args.watch && args.revision.is_none() {
        url.query_pairs_mut().append_pair("order", "urgency");
    }
    let (status, body) =
        daemon.get(url).await.with_context(|| format!("cannot ask the daemon at {daemon}"))?;
    let is_unknown = status == StatusCode::NOT_FOUND && args.revision.is_some();
    if !status.is_success() && !is_unknown {
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let why = answer["error"].as_str().map(|why| format!(": {why}")).unwrap_or_default();
        return Err(anyhow!("{daemon} answers HTTP {status}{why}").into());
    }
    if is_unknown {
        let answer: Value = parse(daemon, &body)?;
        let why = answer["error"].as_str().unwrap_or("no such revision");
        return Err(Exit::BadInput(anyhow!(
            "{why}; `burstscale status` lists the revisions that the daemon has"
        )));
    }
    Ok(body)
}

fn explained(detail: &Detail) -> String {
    let (it, words) = (&detail.summary, &detail.explanation);
    let ago = |t: Second| format!("{} ago", format_duration(detail.now.since(t).as_secs()));
    let lines =
        |lines: &[String]| lines.iter().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n");

    let mut pods = output::table(&["POD", "READY", "LOAD", "READ", "LAST ERROR"]);
    for pod in &detail.pods {
        let load = pod
            .load
            .map(|load| format!("{:.1}", if it.metric == "rps" { load.rps } else { load.concurrency }));
        let error =
            pod.last_error.as_ref().zip(pod.failed_at).map(|(error, t)| format!("{error} ({})", ago(t)));
        let ready = if pod.ready { "yes" } else { "no" };
        pods.add_row([
            pod.name.to_string(),
            ready.to_owned(),
            or_dash(load),
            or_dash(pod.answered_at.map(ago)),
            or_dash(error),
        ]);
    }
    let changes: Vec<_> =
        detail.changes.iter().map(|it| format!("{:>10}  {}", ago(it.t), it.change)).collect();
    let cause = it.cause().map(|cause| cause.name()).unwrap_or_default();
    let delays = it.delayed_ratio.map(|ratio| {
        let how = if it.delayed_ratio_measured == Some(true) {
            "measured by the proxies"
        } else {
            "estimated from the load"
        };
        format!("{:.2}% of recent requests waited longer than max-wait, as {how}.", ratio * 100.0)
    });
    let when = |t: Second| format!("{} ({})", calendar::show(t, None), ago(t));
    let incidents = super::incidents::table(detail.incidents.iter().map(|entry| &entry.incident), when);
    let sections = [
        ("Take care".to_owned(), lines(&words.warnings)),
        ("Excess burst capacity".to_owned(), lines(words.sum.as_slice())),
        (format!("Cause: {cause}"), lines(words.cause.as_slice())),
        ("What would clear it".to_owned(), lines(&words.remedies)),
        ("Signals".to_owned(), signals_table(&it.signals)),
        ("Pod count".to_owned(), lines(&words.count)),
        ("Comparison".to_owned(), lines(&words.comparison)),
        ("Delays".to_owned(), lines(delays.as_slice())),
        ("Incidents".to_owned(), incidents),
        ("Pods".to_owned(), if pods.is_empty() { String::new() } else { output::indented(&pods) }),
        ("Latest changes".to_owned(), lines(&changes)),
        ("Settings".to_owned(), output::settings_table(&detail.settings)),
    ];
    let mode = it.proxy_mode.map(|proxy| format!(", in {} mode", output::mode(proxy))).unwrap_or_default();
    let sections = sections.into_iter().filter(|(_, body)| !body.is_empty());
    sections.fold(format!("{}, scaled on {}{mode}\n", it.id, it.metric), |text, (title, body)| {
        format!("{text}\n{title}\n{body}\n")
    })
}

/// Empty if there is no signal.
fn signals_table(signals: &[SignalCount]) -> String {
    let mut table = output::table(&["SIGNAL", "VALUE", "TARGET", "PODS", "STATE"]);
    for signal in signals {
        table.add_row([
            signal.name.to_string(),
            or_dash(signal.load.map(output::significant)),
            output::significant(signal.target),
            signal.pods.to_string(),
            if signal.stale { "stale" } else { "" }.to_owned(),
        ]);
    }
    if table.is_empty() { String::new() } else { output::indented(&table) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_keeps_the_top_of_a_tall_frame_and_counts_wrapped_lines() {
        let frame = format!("head\n{}\nc\nd\ne", "b".repeat(50));
        assert_eq!(top(&frame, 40, 8), frame);
        assert!(top(&frame, 40, 5).ends_with("bb\n… and 3 more lines without --watch"));
    }
}
