//! The ways to read a load, each by a daemon of its own, side by side on one fleet.

use std::{
    fmt::Write,
    fs,
    net::SocketAddr,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    Options,
    daemon::{Daemon, count_right},
    measure::WARM_UP,
    mock::{Fleet, Served},
    report::Column,
};

const MAX_CONNECTING: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Address,
    Name,
    PodTls,
    SystemRoots,
    /// A worker with one query a second, which sends a token.
    Query,
}

/// The others are compared with the first.
const WAYS: [(Way, &str); 5] = [
    (Way::Address, "by address"),
    (Way::Name, "by name"),
    (Way::PodTls, "pod-tls"),
    (Way::SystemRoots, "https"),
    (Way::Query, "queries"),
];

pub fn compare(options: &Options, revisions: usize) -> Result<Vec<(String, Column)>> {
    let (fleet, files) = (Fleet::start(revisions, options.pods, Served::EveryWay)?, tempfile::tempdir()?);
    let (roots, token) = (files.path().join("ca.pem"), files.path().join("token"));
    fs::write(&roots, &fleet.certificate)?;
    fs::write(&token, "made-up")?;
    let start = |&(way, label): &(Way, &str)| {
        let daemon = Daemon::with_config(&options.daemon, &config(way, &fleet, &roots, &token)?, &roots)?;
        // Each has its first handshakes to itself.
        let (pods, began) = (if way == Way::Query { 0 } else { revisions * options.pods }, Instant::now());
        while daemon.page()?.sum("ready_pods").unwrap_or(0.0) < pods as f64 {
            ensure!(began.elapsed() < MAX_CONNECTING, "{label}: some pods have not answered");
            thread::sleep(Duration::from_millis(200));
        }
        Ok(daemon)
    };
    let daemons = WAYS.iter().map(start).collect::<Result<Vec<_>>>()?;
    thread::sleep(WARM_UP);
    let pages = || daemons.iter().map(Daemon::page).collect::<Result<Vec<_>>>();
    let run_times = || daemons.iter().map(Daemon::run_time).collect::<Result<Vec<_>>>();
    let (first, began, before) = (pages()?, Instant::now(), run_times()?);
    thread::sleep(Duration::from_secs(options.seconds));
    let (after, elapsed, last) = (run_times()?, began.elapsed(), pages()?);

    let mut by_address = None;
    let column = |(index, (way, label)): (usize, (Way, &str))| {
        let (first, last) = (&first[index], &last[index]);
        let (metric, per_second) = match way {
            // No series counts queries, but a signal turns stale without them.
            Way::Query => ("signal_load", revisions as f64 - last.sum("signal_stale")?),
            _ => {
                let seconds = (last.asked_at - first.asked_at).as_secs_f64();
                ("peak_concurrency", (last.good_scrapes() - first.good_scrapes()) / seconds)
            }
        };
        let right = count_right(&last.load_errors(metric, &fleet));
        ensure!(right == revisions, "{label}: {right} of {revisions} loads are read right");
        let cores = after[index].saturating_sub(before[index]).div_duration_f64(elapsed);
        let cost = cores / per_second;
        let column = vec![
            ("revisions", revisions.to_string()),
            ("requests a second", format!("{per_second:.0}")),
            ("failed scrapes", (last.failed_scrapes()? - first.failed_scrapes()?).to_string()),
            ("CPU per request", format!("{:.1} µs", cost * 1e6)),
            ("ratio to by address", format!("{:.2}", cost / *by_address.get_or_insert(cost))),
            ("cores used", format!("{cores:.3}")),
            ("resident memory", format!("{:.1} MiB", daemons[index].memory()?.resident_mib)),
        ];
        Ok((label.to_owned(), column))
    };
    WAYS.into_iter().enumerate().map(column).collect()
}

fn config(way: Way, fleet: &Fleet, roots: &Path, token: &Path) -> Result<String> {
    let mut yaml = match (way, fleet.revisions().flatten().next()) {
        (Way::PodTls, _) => format!("pod-tls: {{ca: {roots:?}}}\n"),
        (Way::Query, Some(server)) => {
            format!("prometheus: [{{url: 'http://{server}', token-file: {token:?}}}]\n")
        }
        _ => String::new(),
    };
    let endpoint = |pod: &SocketAddr| match way {
        Way::Name => format!("localhost:{}", pod.port()),
        Way::PodTls | Way::SystemRoots => format!("https://localhost:{}", pod.port()),
        Way::Address | Way::Query => pod.to_string(),
    };
    yaml.push_str("revisions:\n");
    for (revision, pods) in fleet.revisions().enumerate() {
        writeln!(yaml, "  - name: app-{revision:05}")?;
        if way == Way::Query {
            let query = fleet.peak_load(revision);
            writeln!(yaml, "    signals: [{{name: lag, query: '{query}', target: 100, interval: 1s}}]")?;
        } else {
            writeln!(yaml, "    endpoints: {:?}", Vec::from_iter(pods.iter().map(endpoint)))?;
        }
    }
    Ok(yaml)
}
