//! What revisions at zero cost, over a daemon that lacks them.

use std::{
    iter, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    Options,
    cluster::Cluster,
    daemon::Daemon,
    mock::{Fleet, Served},
    report::Column,
};

/// Long enough for a revision at zero to begin its rest.
const WARM_UP: Duration = Duration::from_secs(15);

struct Cost {
    cores: f64,
    resident_mib: f64,
}

/// Nine listed revisions without pods for each that has some, and those by themselves.
pub fn listed(options: &Options, busy: usize) -> Result<Vec<(String, Column)>> {
    let (at_zero, fleet) = (9 * busy, Fleet::start(busy, options.pods, Served::Stats)?);
    let none = Fleet::start(0, options.pods, Served::Stats)?;
    let start = |(fleet, at_zero)| Ok((Daemon::with_idle(&options.daemon, fleet, at_zero)?, at_zero));
    let all = [(&fleet, 0), (&fleet, at_zero), (&none, 0), (&none, at_zero)].into_iter().map(start);
    let costs = watch(options, &all.collect::<Result<Vec<_>>>()?)?;
    Ok(vec![
        (format!("{at_zero} at zero, beside {busy} busy"), column(at_zero, &costs[0], &costs[1])),
        (format!("{at_zero} at zero"), column(at_zero, &costs[2], &costs[3])),
    ])
}

pub fn in_kubernetes(options: &Options, at_zero: usize) -> Result<(String, Column)> {
    let cluster = Cluster::start()?;
    let empty = watch(options, &[(Daemon::discovering(&options.daemon, &cluster)?, 0)])?;
    cluster.fill(iter::repeat_n(&[][..], at_zero))?;
    let full = watch(options, &[(Daemon::discovering(&options.daemon, &cluster)?, at_zero)])?;
    Ok((format!("{at_zero} at zero in Kubernetes"), column(at_zero, &empty[0], &full[0])))
}

/// All over the same interval. Each comes with the number of its revisions that must be at zero.
fn watch(options: &Options, daemons: &[(Daemon, usize)]) -> Result<Vec<Cost>> {
    let run_times = || daemons.iter().map(|(daemon, _)| daemon.run_time()).collect::<Result<Vec<_>>>();
    thread::sleep(WARM_UP);
    let (start, before) = (Instant::now(), run_times()?);
    thread::sleep(Duration::from_secs(options.seconds));
    let (after, elapsed) = (run_times()?, start.elapsed());
    let cost = |(index, (daemon, expected)): (usize, &(Daemon, usize))| {
        let (resident_mib, at_zero) = (daemon.memory()?.resident_mib, daemon.page()?.revisions_at_zero());
        ensure!(at_zero == *expected, "{at_zero} of {expected} revisions are at zero");
        Ok(Cost { cores: after[index].saturating_sub(before[index]).div_duration_f64(elapsed), resident_mib })
    };
    daemons.iter().enumerate().map(cost).collect()
}

fn column(at_zero: usize, without: &Cost, with: &Cost) -> Column {
    let both = |cost: &Cost| format!("{:.4} core, {:.1} MiB", cost.cores, cost.resident_mib);
    let each = |more: f64| more / at_zero as f64;
    vec![
        ("with them", both(with)),
        ("without them", both(without)),
        ("CPU for each", format!("{:.2} µs/s", each(with.cores - without.cores) * 1e6)),
        ("memory for each", format!("{:.1} KiB", each(with.resident_mib - without.resident_mib) * 1024.0)),
    ]
}
