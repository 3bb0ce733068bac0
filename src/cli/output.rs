//! What the commands' outputs have in common.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use serde_json::Value;

use crate::autoscaler::settings::SettingWithSource;
use crate::daemon::server::Summary;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "table")]
    Text,
    /// One JSON object per line
    Json,
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

pub fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// To four digits, or to the whole number, since a signal has no usual size.
pub fn significant(value: f64) -> String {
    let rounded = if value >= 1e3 { value.round() } else { format!("{value:.3e}").parse().unwrap_or(value) };
    rounded.to_string()
}

pub fn mode(proxy_mode: bool) -> &'static str {
    if proxy_mode { "proxy" } else { "serve" }
}

pub fn revisions_table(revisions: &[Summary]) -> String {
    let mut table = table(&[
        "REVISION", "READY", "DESIRED", "STABLE", "PANIC", "CAPACITY", "TBC", "EBC", "MODE", "CAUSE", "STATE",
    ]);
    for it in revisions {
        let load = |load: Option<f64>| or_dash(load.map(|load| format!("{load:.1}")));
        let states = [
            ("worker", Some(it.is_a_worker())),
            ("refused", Some(it.refused.is_some())),
            ("paused", Some(it.paused)),
            ("stale", Some(it.stale)),
            ("panic", it.panic_mode.filter(|_| it.panic_after_start != Some(true))),
            ("start-guard", it.panic_after_start),
            ("activating", it.activating),
            ("held-unseen", it.held_requests_unseen),
            ("scheduled", Some(it.schedule_min_scale.or(it.schedule_max_scale).is_some())),
            ("over-budget", it.budget_denied_pods.map(|pods| pods > 0)),
        ];
        let states =
            states.into_iter().filter(|(_, holds)| *holds == Some(true)).map(|(state, _)| state.to_owned());
        let leading = it.leading_signal.iter().map(|name| format!("signal:{name}"));
        let stale = it.signals.iter().filter(|it| it.stale).map(|it| format!("stale:{}", it.name));
        let hpa = it.hpa_desired_pods.map(|pods| format!("hpa:{pods}"));
        let unmet =
            it.unmet_pods.filter(|&pods| pods > 0 && it.is_a_worker()).map(|pods| format!("unmet:{pods}"));
        let states = Vec::from_iter(states.chain(unmet).chain(leading).chain(stale).chain(hpa));
        table.add_row([
            it.id.to_string(),
            or_dash(it.ready_pods),
            or_dash(it.desired_pods),
            load(it.stable_load),
            load(it.panic_load),
            or_dash(it.capacity().map(|capacity| format!("{capacity:.0}"))),
            or_dash(it.target_burst_capacity),
            or_dash(it.excess_burst_capacity),
            or_dash(it.proxy_mode.map(mode)),
            or_dash(it.cause().map(|cause| cause.name())),
            states.join(","),
        ]);
    }
    table
        .column_iter_mut()
        .take(8)
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

/// Shows one frame of a live view: in place on a terminal, and one after another in a pipe.
pub fn show_frame(frame: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() { writeln!(out, "\x1b[H\x1b[2J{frame}") } else { writeln!(out, "{frame}\n") }
}

pub fn settings_table(settings: &[SettingWithSource]) -> String {
    let mut table = table(&["SETTING", "VALUE", "FROM"]);
    for setting in settings {
        table.add_row([&setting.name, &in_lines(&setting.value), &setting.source]);
    }
    indented(&table)
}

/// A list or a mapping as in YAML, without what is not set.
fn in_lines(value: &Value) -> String {
    let lines: Vec<_> = match value {
        Value::String(text) => return text.clone(),
        Value::Array(items) => {
            items.iter().map(|it| format!("- {}", in_lines(it).replace('\n', "\n  "))).collect()
        }
        Value::Object(entries) => {
            let set = entries.iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| format!("{key}: {}", in_lines(value))).collect()
        }
        other => return other.to_string(),
    };
    lines.join("\n")
}

pub fn indented(table: &Table) -> String {
    table.lines().map(|line| format!("  {}", line.trim_end())).collect::<Vec<_>>().join("\n")
}
