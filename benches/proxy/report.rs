//! The figures as Markdown tables.

use comfy_table::{Table, presets::ASCII_MARKDOWN};

use crate::{cold::Added, crowd, load::Figures, queue::POLICIES, work::Work};

/// The first two are the baselines. A ratio is taken within a round.
pub fn load(work: Work, proxies: &[Figures]) -> Table {
    let header = [work.name(), "µs of CPU each", "ratio to nginx", "ratio to HAProxy", "p99 ms", "peak MiB"];
    let mut table = table(&header);
    for Figures { name, turns, memory } in proxies {
        let costs = || turns.iter().map(|turn| turn.cpu_micros_each);
        let ratio = |base: &Figures| {
            spread(costs().zip(&base.turns).map(|(cost, base)| cost / base.cpu_micros_each).collect(), 2)
        };
        let p99: Option<Vec<f64>> = turns.iter().map(|turn| turn.p99_millis).collect();
        table.add_row([
            (*name).to_owned(),
            spread(costs().collect(), 1),
            ratio(&proxies[0]),
            ratio(&proxies[1]),
            p99.map(|it| spread(it, 2)).unwrap_or_default(),
            format!("{:.1}", memory.peak_mib),
        ]);
    }
    table
}

pub fn cold(added: &Added) -> Table {
    let mut table = table(&["median (least to most)", "ms added to a cold start"]);
    table.add_row(["local ingress", &spread(added.ingress.clone(), 1)]);
    table.add_row(["separate activator", &spread(added.activator.clone(), 1)]);
    table
}

pub fn queue(rows: [(&str, [Vec<f64>; 2]); 3]) -> Table {
    let mut table = table(&["ms from a queue to another pod", POLICIES[0], POLICIES[1]]);
    for (place, [kpa, goal]) in rows {
        table.add_row([place, &spread(kpa, 0), &spread(goal, 0)]);
    }
    table
}

/// The first row is the baseline.
pub fn crowd(rows: &[crowd::Row]) -> Table {
    let mut table = table(&[&["µs of CPU for a request that"][..], &crowd::PROXIES].concat());
    let mean = |costs: &[f64]| costs.iter().sum::<f64>() / costs.len() as f64;
    for (case, costs) in rows {
        let cell = |(costs, base): (&Vec<f64>, &Vec<f64>)| match costs.is_empty() {
            true => String::new(),
            false => format!("{}, {:.2} ×", spread(costs.clone(), 1), mean(costs) / mean(base)),
        };
        table.add_row([case.clone()].into_iter().chain(costs.iter().zip(&rows[0].1).map(cell)));
    }
    table
}

fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(header);
    table
}

/// The median, with the least and the most. `values` is not empty: the options ask for at least one round and one start.
fn spread(mut values: Vec<f64>, decimals: usize) -> String {
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
    format!("{median:.decimals$} ({:.decimals$} to {:.decimals$})", values[0], values[last])
}
