//! `burstscale replay`

mod period;
mod summary;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use self::period::Period;
use super::Exit;
use super::output::{self, Format, or_dash};
use crate::analysis::replay::{Replay, Replayed, Summary, survey};
use crate::autoscaler::scaling::{Cause, Decision, Sizing};
use crate::autoscaler::time::Second;
use crate::config::Config;
use crate::recording::Reader;
use crate::revision::RevisionId;

/// Show the decisions for recorded samples: the daemon's own, or those under another config
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  burstscale replay recording.jsonl*\n  burstscale replay --revision shop/checkout --from '2026-03-02 03:00' --to '2026-03-02 03:30' recording.jsonl*\n  burstscale replay --config other.yaml --differences recording.jsonl"
)]
pub struct Args {
    /// The settings to decide by. A revision that it lacks goes by those in the recording
    #[arg(short, long, env = "BURSTSCALE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The daemon's files in any order, or JSON Lines of t, namespace, revision, ready_pods, concurrency and rps
    #[arg(required = true, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,
    /// Show only this revision
    #[arg(long, value_name = "NAMESPACE/NAME")]
    revision: Option<RevisionId>,
    #[command(flatten)]
    period: Period,
    /// Print only each revision's summary, with its incidents
    #[arg(long)]
    summary: bool,
    /// Show only decisions whose desired pods, mode or sign of EBC differ from the daemon's
    #[arg(long, requires = "config")]
    differences: bool,
    /// Use the config throughout, even if the daemon had its settings for a time
    #[arg(long, requires = "config")]
    ignore_recorded_settings: bool,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let mut out = BufWriter::new(io::stdout().lock());
    replay(args, &mut out).map_err(Exit::BadInput)?;
    Ok(out.flush()?)
}

fn replay(args: &Args, out: &mut impl Write) -> Result<()> {
    args.period.check()?;
    let revisions =
        args.config.as_deref().map(Config::load).transpose()?.into_iter().flat_map(|it| it.revisions);
    let mut asked: HashMap<_, _> = revisions.map(|it| (it.id, it.spec.settings)).collect();
    let parts = survey::open_in_order(&args.recordings)?;
    if !args.ignore_recorded_settings {
        survey::drop_the_daemons_own(&parts, &mut asked)?;
    }
    // Rows are written as they come, so the columns' widths are fixed.
    let mut header = Some([
        "TIME",
        "READY",
        "STABLE",
        "PANIC",
        "RECOMMENDED",
        "DESIRED",
        "EBC",
        "MODE",
        "STATE",
        "CAUSE",
        "REVISION",
    ]);
    let (mut summaries, mut span) = (BTreeMap::new(), None::<(Second, Second)>);
    let end = args.period.end().and_then(|end| survey::latest_time_of(end, &parts, args.revision.as_ref()));
    // The replay goes on past a period that has no decision, so that the error can give the recording's span.
    let has_decided = Cell::new(false);
    // Every decision is made, also before the period, so that those within it are the same as in a full replay.
    let mut replay = Replay::new(asked, |replayed: Replayed| {
        let Replayed { id, wall, .. } = replayed;
        span = Some(span.map_or((wall, wall), |(first, last)| (first.min(wall), last.max(wall))));
        if !args.period.contains(wall) {
            return Ok(());
        }
        has_decided.set(true);
        summaries.entry(id.clone()).or_insert_with(|| Summary::new(id.clone(), wall)).add(&replayed);
        match args.output {
            _ if args.summary || (args.differences && replayed.differing().is_none()) => Ok(()),
            Format::Json => write_json(out, &replayed),
            Format::Text => {
                let time = args.period.show(wall);
                header.take().map_or(Ok(()), |header| write_row(out, header, time.len()))?;
                write_text(out, &replayed, time)
            }
        }
    });
    args.revision.iter().for_each(|id| replay.keep_only(id));
    for part in &parts {
        let name = part.path.display().to_string();
        let mut feed = || {
            let mut reader = Reader::of(part.lines()?).named(Some(name.clone()));
            loop {
                reader.prefer(replay.sole_revision());
                let is_over = has_decided.get() && end.is_some_and(|end| replay.is_past(end));
                // A later run of the daemon may have an earlier time.
                let next = if is_over { reader.next_start() } else { reader.next_line() };
                let Some(line) = next? else { return anyhow::Ok(()) };
                replay.feed(line).with_context(|| reader.place())?;
            }
        };
        feed().with_context(|| name.clone())?;
    }
    // Without this check, empty output would pass for no difference.
    ensure!(
        !args.differences || replay.is_daemons(),
        "--differences: the daemon did not write this recording, so it has no settings to compare with"
    );
    replay
        .finish()
        .with_context(|| Vec::from_iter(parts.iter().map(|it| it.path.display().to_string())).join(", "))?;
    if let Some((first, last)) = span.filter(|_| summaries.is_empty()) {
        let [first, last] = [first, last].map(|t| args.period.show(t));
        bail!("no decision falls in the period; the recording's are from {first} to {last}");
    }
    // Every line of JSON is of one kind, and no difference is no output.
    let has_rows = header.is_none();
    for (index, summary) in summaries.values().enumerate().filter(|_| args.summary || has_rows) {
        if args.output == Format::Json {
            output::json_line(out, summary)?;
        } else {
            out.write_all(if has_rows || index > 0 { b"\n" } else { b"" })?;
            summary::write(out, summary, &args.period)?;
        }
    }
    Ok(())
}

/// Whether the decision has a pod count. Without a load, it has one only if something other than load asks for pods.
fn has_a_count(it: &Decision) -> bool {
    it.is_for_a_worker()
        || !it.no_data
        || !it.signals.is_empty()
        || it.paused.is_some()
        || it.scheduled.min_scale.is_some()
}

/// `None` for a decision without data. A worker goes by its signals, so it needs no load.
fn shown_sizing(decision: &Decision) -> Option<Sizing> {
    decision.sizing.filter(|_| decision.is_for_a_worker() || !decision.no_data)
}

fn write_json(out: &mut impl Write, &Replayed { id, decision, recorded, .. }: &Replayed) -> io::Result<()> {
    let mut line = match (shown_sizing(decision), decision.assessment) {
        (None, _) => {
            json!({ "t": decision.t, "namespace": id.namespace, "revision": id.name, "no_data": true })
        }
        (Some(sizing), None) => json!({
            "t": decision.t,
            "namespace": id.namespace,
            "revision": id.name,
            "signals": decision.signals,
            "panic_mode": sizing.panic_mode,
            "recommended_pods": sizing.recommended_pods,
            "desired_pods": decision.desired_pods,
            "needed_pods": sizing.needed_pods,
            "unmet_pods": sizing.unmet_pods,
            "shortage_cause": sizing.shortage_cause,
            "ready_pods": decision.ready_pods,
            "stale": decision.stale,
        }),
        (Some(sizing), Some(it)) => json!({
            "t": decision.t,
            "namespace": id.namespace,
            "revision": id.name,
            "stable_load": it.stable_load,
            "panic_load": it.panic_load,
            "panic_mode": sizing.panic_mode,
            "recommended_pods": sizing.recommended_pods,
            "desired_pods": decision.desired_pods,
            "excess_burst_capacity": it.excess_burst_capacity,
            "proxy_mode": decision.proxy_mode(),
            "negative_ebc_cause": it.negative_ebc_cause,
            "ready_pods": decision.ready_pods,
            "stale": decision.stale,
        }),
    };
    if decision.no_data && has_a_count(decision) {
        line["desired_pods"] = decision.desired_pods.into();
    }
    if let Some(it) = recorded.filter(|it| has_a_count(it)) {
        line["recorded"] = json!({
            "desired_pods": it.desired_pods,
            "excess_burst_capacity": it.assessment.map(|it| it.excess_burst_capacity),
            "proxy_mode": it.proxy_mode(),
        });
    }
    output::json_line(out, &line)
}

fn write_text(out: &mut impl Write, replayed: &Replayed, time: String) -> io::Result<()> {
    let (Replayed { id, decision, .. }, time_width) = (replayed, time.len());
    let instead_of = replayed.differing().map(|recorded| {
        let ebc = or_dash(recorded.assessment.map(|it| it.excess_burst_capacity));
        let path = recorded.proxy_mode().map(|proxy| format!(", EBC {ebc}, {}", output::mode(proxy)));
        format!("  (was: desired {}{})", recorded.desired_pods, path.unwrap_or_default())
    });
    let (it, sizing) = (decision.assessment.filter(|_| !decision.no_data), shown_sizing(decision));
    let no_data = decision.no_data && !decision.is_for_a_worker();
    let states = [("no data", no_data), ("stale", decision.stale), ("panic", decision.panic_mode())];
    let signals = decision.signals.iter().filter(|_| decision.is_for_a_worker());
    let signals = String::from_iter(
        signals.map(|signal| format!("  {}={}", signal.name, or_dash(signal.load.map(output::significant)))),
    );
    write_row(
        out,
        [
            time,
            decision.ready_pods.to_string(),
            or_dash(it.map(|it| format!("{:.2}", it.stable_load))),
            or_dash(it.map(|it| format!("{:.2}", it.panic_load))),
            or_dash(sizing.map(|it| it.recommended_pods)),
            or_dash(has_a_count(decision).then_some(decision.desired_pods)),
            or_dash(it.map(|it| it.excess_burst_capacity)),
            or_dash(it.and(decision.proxy_mode()).map(output::mode)),
            or_dash(states.into_iter().find(|(_, holds)| *holds).map(|(state, _)| state)),
            or_dash(it.and_then(|it| it.cause()).or(decision.shortage_cause()).map(Cause::name)),
            format!("{id}{signals}{}", instead_of.unwrap_or_default()),
        ],
        time_width,
    )
}

fn write_row(out: &mut impl Write, cells: [impl std::fmt::Display; 11], time_width: usize) -> io::Result<()> {
    let [t, ready, stable, panic, recommended, desired, ebc, mode, state, cause, id] = cells;
    writeln!(
        out,
        "{t:<time_width$}  {ready:>5}  {stable:>9}  {panic:>9}  {recommended:>11}  {desired:>7}  {ebc:>6}  {mode:<5}  {state:<7}  {cause:<14}  {id}"
    )
}
