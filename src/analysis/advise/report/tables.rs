//! The tables that the terminal and the HTML report share. None of it is markup.

use super::words::{date, delayed, delayed_at_peak, listed, longest_wait, number, range};
use crate::analysis::advise::figures::Figures;
use crate::analysis::advise::judge::{BetterPolicy, Judged};
use crate::analysis::advise::peaks::Peak;
use crate::analysis::advise::{Advice, Finding};
use crate::analysis::arrivals::ByArrivals;
use crate::analysis::changes::{Changes, TBC};

pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

/// A table, with what it rests on before it and what to make of it after it.
pub struct Comparison {
    pub caption: String,
    pub table: Table,
    pub conclusion: Option<String>,
}

/// The ranked services, with what each change does to a day's figures.
pub fn ranking(all: &[Advice]) -> Table {
    let row = |(rank, advice): (usize, &Advice)| {
        let gain = advice.held_out.as_ref().filter(|_| advice.verdict == Finding::Change).map(|it| &it.gain);
        let signed = |added: f64| format!("{}{}", if added >= 0.05 { "+" } else { "" }, number(added));
        let cell = |figure: fn(&Figures) -> f64| {
            gain.map(|it| range(it, |saved| -figure(saved), signed)).unwrap_or_default()
        };
        vec![
            rank.to_string(),
            advice.name.to_string(),
            advice.standing().to_string(),
            advice.harm().or(advice.held_out.as_ref().map(|it| &it.present)).map(delayed).unwrap_or_default(),
            cell(|it| it.pod_hours),
            cell(|it| it.delayed),
            cell(|it| it.activator_hours),
            cell(|it| it.cold_starts),
        ]
    };
    let header = vec![
        "#",
        "revision",
        "verdict",
        "delayed now",
        "pod-hours",
        "delayed requests",
        "activator hours",
        "cold starts",
    ];
    Table { header, rows: (1..).zip(all).map(row).collect() }
}

fn figures_table(
    first: &'static str,
    rows: impl IntoIterator<Item = (String, ByArrivals<Figures>)>,
) -> Table {
    let row = |(name, both): (String, ByArrivals<Figures>)| {
        let cell = |figure: fn(&Figures) -> f64| range(&both, figure, number);
        vec![
            name,
            cell(|it| it.pod_hours),
            delayed(&both),
            cell(|it| it.dropped),
            cell(|it| it.activator_hours),
            cell(|it| it.cold_starts),
        ]
    };
    let header = vec![first, "pod-hours", "delayed", "dropped", "activator hours", "cold starts"];
    Table { header, rows: rows.into_iter().map(row).collect() }
}

fn peaks_table(peaks: &[Peak], is_changed: bool) -> Table {
    let rows = |peak: &Peak| {
        let row = |[time, load]: [String; 2], name: &str, both| {
            vec![time, load, name.to_owned(), delayed_at_peak(both), longest_wait(both)]
        };
        let present = row([date(peak.t), number(peak.concurrency)], "present", &peak.present);
        [present].into_iter().chain(is_changed.then(|| row(Default::default(), "advised", &peak.advised)))
    };
    Table {
        header: vec!["peak, UTC", "load", "settings", "delayed", "longest wait"],
        rows: peaks.iter().flat_map(rows).collect(),
    }
}

fn burst_capacity_caption(changes: &Changes) -> String {
    match listed(changes.iter().filter(|it| *it.0 != TBC)) {
        others if others.is_empty() => "A day at each TBC, with the other settings as they are:".to_owned(),
        others => format!("A day at each TBC, assuming the other advised changes ({others}):"),
    }
}

/// The tables of the settings, of the peaks and of TBC values.
pub fn comparisons(advice: &Advice) -> Vec<Comparison> {
    let Some(judged) = &advice.held_out else { return Vec::new() };
    let mut rows = vec![("present".to_owned(), judged.present)];
    let is_changed = advice.verdict == Finding::Change;
    rows.extend(is_changed.then(|| ("advised".to_owned(), judged.advised)));
    rows.push(match judged.settings.policy.name() {
        "kpa" => ("goal policy".to_owned(), judged.policies.goal),
        _ => ("kpa policy".to_owned(), judged.policies.kpa),
    });
    let policy = match judged.policies.better {
        BetterPolicy::Goal => "The goal policy is clearly better than kpa here.",
        BetterPolicy::Kpa => {
            "The goal policy does worse than the best of kpa, though a series can overstate its cost."
        }
        BetterPolicy::TooClose => "The goal policy against kpa is too close to call from a series.",
    };
    let values = judged.burst_capacities.iter().map(|row| {
        let marks = [(row.is_present, " present"), (row.is_advised, " (take)")]
            .map(|(is, mark)| if is { mark } else { "" });
        (format!("{}{}", row.target_burst_capacity, marks.concat()), row.figures)
    });
    vec![
        Comparison {
            caption: "A day of the last 30% of the history:".to_owned(),
            table: figures_table("settings", rows),
            conclusion: Some(policy.to_owned()),
        },
        Comparison {
            caption: "The minutes around the sharpest rises and the highest load of the whole history:"
                .to_owned(),
            table: peaks_table(&judged.peaks, is_changed),
            conclusion: None,
        },
        Comparison {
            caption: burst_capacity_caption(&judged.changes),
            table: figures_table("TBC", values),
            conclusion: Some(burst_capacity(judged)),
        },
    ]
}

fn burst_capacity(judged: &Judged) -> String {
    let value = judged.settings.target_burst_capacity.value();
    let effect = match value {
        0.0 => "the activator is in the path only around zero pods, so a larger burst than any seen goes straight to the pods".to_owned(),
        ..0.0 => "the activator is always in the path".to_owned(),
        _ => format!("the activator leaves the path while the pods have {value} to spare"),
    };
    let is_kept = judged.burst_capacities.iter().any(|it| it.is_present && it.is_advised);
    format!("{} TBC {value}: {effect}.", if is_kept { "Keep" } else { "Take" })
}
