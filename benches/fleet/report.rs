//! The figures as a Markdown table, one column per run.

use comfy_table::{Table, presets::ASCII_MARKDOWN};

use crate::measure::{AnswerCost, Answers, Discovered, Figures};

pub type Column = Vec<(&'static str, String)>;

pub fn table(runs: &[(Figures, Answers)]) -> Table {
    let title = |figures: &Figures| match figures.shards {
        1 => figures.revisions.to_string(),
        shards => format!("{} in {shards} shards", figures.revisions),
    };
    lay_out(runs.iter().map(|(figures, answers)| (title(figures), column(figures, answers))))
}

fn mib(size: f64) -> String {
    format!("{size:.1} MiB")
}

pub fn lay_out(columns: impl IntoIterator<Item = (String, Column)>) -> Table {
    let (mut sizes, mut rows) = (Vec::new(), Vec::<Vec<String>>::new());
    for (revisions, column) in columns {
        sizes.push(revisions);
        for (index, (label, value)) in column.into_iter().enumerate() {
            match rows.get_mut(index) {
                Some(row) => row.push(value),
                None => rows.push(vec![label.to_owned(), value]),
            }
        }
    }
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(std::iter::once(String::new()).chain(sizes)).add_rows(rows);
    table
}

fn column(figures: &Figures, answers: &Answers) -> Column {
    let Figures { daemon, baseline, .. } = figures;
    let made = |scrapes: f64, seconds: f64| {
        let due = figures.due_per_second * seconds;
        format!("{scrapes:.0} / {due:.0} ({:.1}%)", 100.0 * scrapes / due)
    };
    let answer = |(label, AnswerCost { bytes, cpu, wait }): &(&'static str, AnswerCost)| {
        let ratio = cpu.div_duration_f64(answers.costs[0].1.cpu);
        (*label, format!("{} KiB, {cpu:.1?} of CPU ({ratio:.2}), in {wait:.1?}", bytes / 1024))
    };
    let micros = |cost: f64| format!("{:.1} µs", cost * 1e6);

    let seconds = daemon.elapsed.as_secs_f64();
    let cost = daemon.cores * seconds / daemon.scrapes;
    let floor = baseline.cpu.as_secs_f64() / baseline.scrapes as f64;
    let floor_made = made(baseline.scrapes as f64, baseline.elapsed.as_secs_f64());
    let right = format!("{} / {}", daemon.right_loads, figures.revisions);
    let worst = format!("{:.1}%", 100.0 * daemon.worst_load_error);
    let mut column = vec![
        ("scrapes made / due", made(daemon.scrapes, seconds)),
        ("failed scrapes", daemon.failed_scrapes.to_string()),
        ("skipped seconds", daemon.skipped_seconds.to_string()),
        ("stale revisions", daemon.stale_revisions.to_string()),
        ("loads read right", right),
        ("worst load error", worst),
        ("CPU per scrape", micros(cost)),
        ("ratio to the bare socket", format!("{:.2}", cost / floor)),
        ("cores used", format!("{:.3}", daemon.cores)),
        ("resident memory", mib(daemon.memory.resident_mib)),
        ("mean lateness", format!("{:.1?}", daemon.lateness)),
        ("bare socket: made / due", floor_made),
        ("bare socket: CPU per scrape", micros(floor)),
        ("bare socket: cores", format!("{:.3}", baseline.cpu.div_duration_f64(baseline.elapsed))),
        ("bare socket: memory", mib(figures.baseline_resident_mib)),
        ("mock fleet: cores", format!("{:.3}", daemon.fleet_cores)),
    ];
    column.extend(answers.costs.iter().map(answer));
    column.extend([
        ("failed or skipped meanwhile", answers.lost.to_string()),
        ("mean lateness meanwhile", format!("{:.1?}", answers.lateness)),
        ("peak memory", mib(answers.peak_mib)),
    ]);
    if let Some(Discovered { daemon: found, pod_bytes }) = &figures.discovered {
        column.extend([
            ("Kubernetes: a pod as served", format!("{:.1} KB", *pod_bytes as f64 / 1e3)),
            ("Kubernetes: made / due", made(found.scrapes, found.elapsed.as_secs_f64())),
            ("Kubernetes: loads read right", format!("{} / {}", found.right_loads, figures.revisions)),
            ("Kubernetes: cores used", format!("{:.3}", found.cores)),
            ("Kubernetes: added memory", mib(found.memory.resident_mib - daemon.memory.resident_mib)),
            ("Kubernetes: added to the peak", mib(found.memory.peak_mib - daemon.memory.peak_mib)),
        ]);
    }
    column
}
