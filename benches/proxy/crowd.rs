//! What a request costs a proxy whose pod is full, against one that finds room.
//!
//! Requests that never end take all the seats but a few, or all of them, so a queue keeps its length however fast
//! the machine is.

use std::{
    cell::Cell, collections::VecDeque, net::SocketAddr, ops::RangeInclusive, process::Command, time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::coop::unconstrained,
    time::sleep,
};

use crate::{
    Options,
    cores::{Core, pin},
    http::{self, HOST},
    servers::{self, HARD_LIMIT},
    support::{
        process::{Guard, socket_budget},
        usage,
    },
};

pub const PROXIES: [&str; 3] = ["HAProxy", "sidecar", "activator"];
/// The requests that are on the move at any time.
const MOVING: usize = 8;
/// At a sidecar with that hard limit, and at an activator.
const MAX_WAITING: usize = 10 * HARD_LIMIT as usize;
/// It fits the share of 20,000 open files that requests have, which `MAX_WAITING` does not.
const LONG: usize = 5000;
/// For a proxy to take in the requests that have been sent.
const SETTLING: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    /// Each request is answered, after this many others.
    Waits(usize),
    Refused,
    /// The oldest of this many waiting clients hangs up, and a new one comes.
    GivesUp(usize),
    /// From a full sidecar to an activator, which has room.
    Overflows,
}

/// A case's name, and for each proxy, the microseconds of CPU for a request in each round.
pub type Row = (String, [Vec<f64>; 3]);

pub fn measure(options: &Options) -> Result<Vec<Row>> {
    use Case::*;
    ensure!(socket_budget()? > MAX_WAITING + 3 * HARD_LIMIT as usize, "the open-file limit is too low");
    pin(std::process::id(), Core::Others)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let row = |case: Case| {
        let mut costs = <[Vec<f64>; 3]>::default();
        for (proxy, costs) in PROXIES.into_iter().zip(&mut costs) {
            if (case, proxy) != (Overflows, "HAProxy") {
                eprintln!("measuring {proxy}: {}", case.name());
                *costs = runtime
                    .block_on(case.measure(options, proxy))
                    .with_context(|| format!("{proxy}: {}", case.name()))?;
            }
        }
        Ok((case.name(), costs))
    };
    [Waits(0), Waits(10), Waits(1000), Waits(LONG), Refused, Overflows, GivesUp(10), GivesUp(LONG)]
        .into_iter()
        .map(row)
        .collect()
}

impl Case {
    fn name(self) -> String {
        match self {
            Self::Waits(0) => "finds room".to_owned(),
            Self::Waits(others) => format!("waits behind {others}"),
            Self::Refused => "is refused".to_owned(),
            Self::GivesUp(others) => format!("connects and gives up, among {others}"),
            Self::Overflows => "overflows".to_owned(),
        }
    }

    /// How many requests the proxy should say are waiting.
    fn waiting(self) -> RangeInclusive<usize> {
        let about = |count: usize| count.saturating_sub(2 * MOVING + count / 10)..=count + 2 * MOVING;
        match self {
            Self::Waits(others) | Self::GivesUp(others) => about(others),
            Self::Refused => LONG..=MAX_WAITING,
            Self::Overflows => about(0),
        }
    }

    async fn measure(self, options: &Options, name: &str) -> Result<Vec<f64>> {
        let (program, app) = (&options.program, http::free_address()?);
        let _app =
            Guard::spawn(Command::new(program).args(["example-app", "--port", &app.port().to_string()]))?;
        http::until_listening(app)?;
        // The daemon reads the sidecar's waits each second, and asks the activator for its own.
        let (overflow, stats) = (http::free_address()?, http::free_address()?);
        // An activator that is not needed in the path would ask its clients to reconnect.
        let revision = json!({
            "endpoints": [stats],
            "request-port": app.port(),
            "container-concurrency": HARD_LIMIT,
            "annotations": {"target-burst-capacity": "-1"},
        });
        let daemon = servers::daemon(program, revision)?;
        let overflow_flags = ["--revision=app".to_owned(), format!("--overflow={overflow}")];
        let flags =
            Vec::from_iter(overflow_flags.iter().map(String::as_str).filter(|_| self == Self::Overflows));
        let sidecar = servers::sidecar_at(program, app, stats, &flags)?;
        let (activator, activator_stats) = servers::activator_at(program, &daemon, overflow, &[])?;
        http::until_ok(activator.address, "/")?;
        let haproxy = servers::haproxy_with_a_queue(&options.haproxy, app, MAX_WAITING)?;
        let (proxy, stats) = match name {
            "HAProxy" => (&haproxy, None),
            "sidecar" => (&sidecar, Some(stats)),
            _ => (&activator, Some(activator_stats)),
        };
        pin(proxy.guard.pid(), Core::Measured)?;

        let door = if self == Self::Overflows { sidecar.address } else { proxy.address };
        let (free_seats, parked_in_the_queue, clients) = match self {
            Self::Waits(others) => (MOVING, 0, MOVING + others),
            Self::Refused => (0, MAX_WAITING, MOVING),
            Self::GivesUp(others) => (0, 0, MOVING.min(others)),
            Self::Overflows => (0, 0, MOVING),
        };
        let _parked = park(door, HARD_LIMIT as usize - free_seats + parked_in_the_queue).await?;
        sleep(SETTLING).await;
        let (done, started) = (Cell::new(0), Cell::new(0));
        let client = async |_| match self {
            Self::GivesUp(others) => give_up(door, others.div_ceil(clients), &done, &started).await,
            _ => ask(door, if self == Self::Refused { 503 } else { 200 }, &done, &started).await,
        };
        let rounds = async {
            while started.get() < clients {
                sleep(SETTLING / 10).await;
            }
            sleep(SETTLING).await;
            let mut costs = Vec::new();
            for _ in 0..options.rounds {
                let (cpu, count) = (usage::cpu_time(proxy.guard.pid())?, done.get());
                sleep(Duration::from_secs(options.seconds.into())).await;
                ensure!(done.get() > count, "no request ended");
                costs.push(
                    (usage::cpu_time(proxy.guard.pid())? - cpu).as_secs_f64() * 1e6
                        / f64::from(done.get() - count),
                );
            }
            stats.map_or(Ok(()), |stats| self.check(stats, name)).map(|()| costs)
        };
        tokio::select! {
            // The clients share one task, whose budget would starve most of them.
            Err(error) = unconstrained(try_join_all((0..clients).map(client))) => Err(error),
            costs = rounds => costs,
        }
    }

    /// Fails unless the proxy itself tells of the queue, or of the overflow.
    fn check(self, stats: SocketAddr, name: &str) -> Result<()> {
        let metrics = http::get(stats, "/metrics")?;
        let value = |series: &str| {
            let line = metrics.lines().find(|line| line.starts_with(&format!("burstscale_{name}_{series}")));
            line.and_then(|line| line.rsplit_once(' ')?.1.parse::<usize>().ok())
                .with_context(|| format!("no {series}"))
        };
        let waiting = value("waiting_requests")?;
        ensure!(self.waiting().contains(&waiting), "{waiting} requests waited");
        ensure!(
            (self, name) != (Self::Overflows, "sidecar") || value("overflowed_requests_total")? > 0,
            "none overflowed"
        );
        Ok(())
    }
}

/// Sends requests that the app never answers.
async fn park(proxy: SocketAddr, count: usize) -> Result<VecDeque<TcpStream>> {
    let (request, mut streams) =
        (format!("GET /?work=10m HTTP/1.1\r\nHost: {HOST}\r\n\r\n"), VecDeque::new());
    for _ in 0..count {
        let mut stream = TcpStream::connect(proxy).await?;
        stream.write_all(request.as_bytes()).await?;
        streams.push_back(stream);
    }
    Ok(streams)
}

/// Keeps `count` requests waiting.
async fn give_up(proxy: SocketAddr, count: usize, done: &Cell<u32>, started: &Cell<usize>) -> Result<()> {
    let mut waiting = park(proxy, count).await?;
    started.update(|count| count + 1);
    while let Some(mut oldest) = waiting.pop_front() {
        // Waiting for the proxy to close its side keeps the client from outrunning it.
        oldest.shutdown().await?;
        oldest.read_to_end(&mut Vec::new()).await?;
        waiting.append(&mut park(proxy, 1).await?);
        done.update(|count| count + 1);
    }
    Ok(())
}

/// Sends one request after another. A full sidecar asks it to reconnect, and is charged for that.
async fn ask(proxy: SocketAddr, status: u16, done: &Cell<u32>, started: &Cell<usize>) -> Result<()> {
    let request = format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n");
    let (mut stream, mut buffer) = (TcpStream::connect(proxy).await?, [0; 1024]);
    let expected = format!("HTTP/1.1 {status} ");
    started.update(|count| count + 1);
    loop {
        stream.write_all(request.as_bytes()).await?;
        // Each of these small answers is sent whole, and a second piece would fail the next check.
        let length = stream.read(&mut buffer).await?;
        let answer = &buffer[..length];
        ensure!(
            answer.starts_with(expected.as_bytes()),
            "the answer is {:?}",
            String::from_utf8_lossy(answer)
        );
        if String::from_utf8_lossy(answer).to_ascii_lowercase().contains("connection: close") {
            stream = TcpStream::connect(proxy).await?;
        }
        done.update(|count| count + 1);
    }
}
