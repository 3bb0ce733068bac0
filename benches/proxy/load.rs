//! The proxies take turns under the same load, in front of the same upstream.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    Options,
    cores::{Core, pin},
    events,
    servers::{self, Certificate, Server},
    support::usage::{self, Memory},
    work::Work,
};

pub struct Turn {
    pub cpu_micros_each: f64,
    pub p99_millis: Option<f64>,
}

pub struct Figures {
    pub name: &'static str,
    /// One for each round.
    pub turns: Vec<Turn>,
    pub memory: Memory,
}

/// nginx and HAProxy come first.
pub fn measure(options: &Options, work: Work) -> Result<Vec<Figures>> {
    // The clients and the upstream inherit it.
    pin(std::process::id(), Core::Others)?;
    let nginx = servers::upstream(&options.nginx, work)?;
    let upstream = if work == Work::Events { events::serve()? } else { nginx.address };
    let certificate = Certificate::new()?;
    let logs = tempfile::tempdir()?;
    let log_flags =
        ["sidecar", "activator"].map(|name| format!("--access-log={}", logs.path().join(name).display()));
    let [sidecar_flags, activator_flags] = log_flags.each_ref().map(|log_flag| {
        let mut flags = if work == Work::Tls { certificate.flags() } else { Vec::new() };
        flags.extend(options.access_log.then_some(log_flag.as_str()));
        flags
    });
    let (sidecar, stats) = servers::sidecar(&options.program, upstream, &sidecar_flags)?;
    // The sidecar's stats make the pod ready. Requests go straight to the upstream: one hop for all.
    let revision = json!({
        "endpoints": [stats],
        "request-port": upstream.port(),
        "container-concurrency": servers::HARD_LIMIT,
    });
    let daemon = servers::daemon(&options.program, revision)?;
    let mut servers = vec![
        ("nginx", servers::nginx_proxy(&options.nginx, work, upstream, &certificate)?),
        ("HAProxy", servers::haproxy(&options.haproxy, work, upstream, &certificate)?),
        ("sidecar", sidecar),
        ("activator", servers::activator(&options.program, &daemon, &activator_flags)?),
    ];
    // The events come from this process, which cannot be a local pod.
    if work != Work::Events {
        servers.push(("local ingress", servers::local_ingress(options, work, &certificate)?));
    }
    let mut proxies = Vec::from_iter(servers.into_iter().map(|(name, server)| (name, server, Vec::new())));
    let count = proxies.len();
    for (name, server, _) in &proxies {
        pin(server.guard.pid(), Core::Measured)?;
        turn(server, work, 1).with_context(|| format!("warming up {name}"))?;
    }
    for round in 0..options.rounds as usize {
        // Each round begins with another proxy, so that none always follows the same one.
        for place in 0..count {
            let (name, server, turns) = &mut proxies[(round + place) % count];
            turns.push(turn(server, work, options.seconds).with_context(|| format!("measuring {name}"))?);
        }
    }
    let figures = |(name, server, turns): (_, Server, _)| {
        Ok(Figures { name, turns, memory: usage::memory(server.guard.pid())? })
    };
    proxies.into_iter().map(figures).collect()
}

fn turn(proxy: &Server, work: Work, seconds: u32) -> Result<Turn> {
    let before = usage::cpu_time(proxy.guard.pid())?;
    let done = work.run(proxy.address, seconds)?;
    let cpu = usage::cpu_time(proxy.guard.pid())? - before;
    Ok(Turn { cpu_micros_each: cpu.as_secs_f64() * 1e6 / done.count, p99_millis: done.p99_millis })
}
