//! The time from the first request that has to wait until the process of another pod runs.

use std::{
    fs,
    io::Write,
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{Options, http, servers};

const SEATS: usize = 10;
/// Enough for either policy to want another pod.
const WAITING: usize = 30;
const PATIENCE: Duration = Duration::from_secs(20);
pub const POLICIES: [&str; 2] = ["kpa", "goal"];

/// Where the requests wait.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    LocalIngress,
    Activator,
    Sidecar,
}

/// A place, and each policy's milliseconds.
pub type Row = (&'static str, [Vec<f64>; 2]);

pub fn measure(options: &Options) -> Result<[Row; 3]> {
    let places = [Place::LocalIngress, Place::Activator, Place::Sidecar];
    let mut rows = ["local ingress", "separate activator", "sidecar"].map(|name| (name, [vec![], vec![]]));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..options.queues {
        for (place, (_, times)) in places.into_iter().zip(&mut rows) {
            for (policy, times) in POLICIES.into_iter().zip(times) {
                // This varies, so that no tick of the daemon can fall in step with the burst.
                let idle = Duration::from_millis(random.u64(2000..4000));
                times.push(until_another_pod(options, place, policy, idle)?.as_secs_f64() * 1e3);
            }
        }
    }
    Ok(rows)
}

fn until_another_pod(options: &Options, place: Place, policy: &str, idle: Duration) -> Result<Duration> {
    let (files, door) = (tempfile::tempdir()?, http::free_address()?);
    let starts = files.path().join("starts");
    let script = format!("echo >> '{}'; exec '{}' example-app", starts.display(), options.program.display());
    let annotations = json!({
        "burstscale/policy": policy, "min-scale": 1, "max-scale": 2,
        "target-burst-capacity": if place == Place::Sidecar { 0 } else { -1 },
    });
    let revision = json!({
        "command": ["sh", "-c", script], "listen": door, "container-concurrency": SEATS, "annotations": annotations,
    });
    let daemon = servers::daemon(&options.program, revision)?;
    let activator = (place == Place::Activator)
        .then(|| servers::activator(&options.program, &daemon, &[]))
        .transpose()?;
    let address = activator.as_ref().map_or(door, |it| it.address);
    // From this request, the goal policy learns how long one takes.
    http::until_ok(address, "/?work=1s")?;
    thread::sleep(idle);

    let pods = || fs::read(&starts).map(|lines| lines.len()).context("no pod has started");
    ensure!(pods()? == 1, "a second pod started before the burst");
    let request = format!("GET /?work=20s HTTP/1.1\r\nHost: {}\r\n\r\n", http::HOST);
    let mut clients =
        Result::<Vec<_>, _>::from_iter((0..SEATS + WAITING).map(|_| TcpStream::connect(address)))?;
    let (seated, waiting) = clients.split_at_mut(SEATS);
    seated.iter_mut().try_for_each(|client| client.write_all(request.as_bytes()))?;
    let began = Instant::now();
    waiting.iter_mut().try_for_each(|client| client.write_all(request.as_bytes()))?;
    while pods()? == 1 {
        ensure!(began.elapsed() < PATIENCE, "{policy} started no second pod");
        thread::sleep(Duration::from_millis(1));
    }
    Ok(began.elapsed())
}
