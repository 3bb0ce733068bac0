//! A daemon with one local revision, the requests that are sent to it, and the processes that it keeps.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use burstscale::internals::{RevisionId, Schedule};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::support::process::{Guard, spawn_listening};

const NAME: &str = "app";
const HARD_LIMIT: u32 = 8;
/// The default of `burstscale/max-wait`.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// The pause between readiness checks, by which a pod is ready later than its app.
const READINESS_DELAY: Duration = Duration::from_millis(50);
const COUNT_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Request {
    pub start: Duration,
    pub work: Duration,
}

pub struct Figures {
    /// The share of requests that waited too long or failed.
    pub delayed: f64,
    pub pod_seconds: f64,
}

pub struct Revision {
    daemon: Guard,
    door: SocketAddr,
    program: PathBuf,
    startup: Duration,
    files: TempDir,
}

struct Sent {
    start: Duration,
    late_by: Duration,
    /// All of the request's time but the app's work, or `None` if it failed.
    wait: Option<Duration>,
}

pub struct Record {
    requests: Vec<Sent>,
    /// When the processes were counted, and how many there were.
    pods: Vec<(Duration, usize)>,
}

impl Revision {
    /// Returns once its first pod has answered, as a simulation starts with one that is ready.
    pub async fn start(program: &Path, policy: &str, startup: Duration) -> Result<Self> {
        let (files, door) =
            (tempfile::tempdir()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?);
        let revision = json!({
            "name": NAME,
            "command": [program, "example-app", "--startup", format!("{startup:?}")],
            "listen": door,
            "container-concurrency": HARD_LIMIT,
            "annotations": {"burstscale/policy": policy},
        });
        let config = files.path().join("burstscale.yaml");
        fs::write(&config, json!({"listen": "127.0.0.1:0", "revisions": [revision]}).to_string())?;
        let (daemon, _) = spawn_listening(Command::new(program).args(["run", "--config"]).arg(config))?;
        sleep(startup + Duration::from_secs(2)).await;
        get(door, Duration::ZERO).await?;
        Ok(Self { daemon, door, program: program.to_owned(), startup, files })
    }

    /// Sends each request at its time, whatever became of the others.
    pub async fn send(&self, requests: &[Request]) -> Result<Record> {
        // The daemon decides at the revision's phase of even seconds, and the simulator every two from its first
        // request. What a burst costs depends on where it falls between two decisions.
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let phase = Schedule::phase(&RevisionId::new(RevisionId::DEFAULT_NAMESPACE, NAME)?);
        let origin = Instant::now() + (Duration::from_secs(now.as_secs() / 2 * 2 + 2) + phase - now);
        let door = self.door;
        let mut clients = JoinSet::from_iter(requests.iter().map(|&Request { start, work }| async move {
            sleep_until(origin + start).await;
            let sent_at = Instant::now();
            let wait = get(door, work).await.ok().map(|()| sent_at.elapsed().saturating_sub(work));
            Sent { start, late_by: sent_at - (origin + start), wait }
        }));
        let mut record = Record { requests: Vec::new(), pods: Vec::new() };
        sleep_until(origin).await;
        while !clients.is_empty() {
            record.pods.push((origin.elapsed(), self.processes()?));
            sleep(COUNT_EVERY).await;
            while let Some(sent) = clients.try_join_next() {
                record.requests.push(sent?);
            }
        }
        Ok(record)
    }

    /// The daemon's children that run the app, whether starting, ready or draining.
    fn processes(&self) -> Result<usize> {
        let parent = self.daemon.pid().to_string();
        let is_app = |process: &PathBuf| {
            let stat = fs::read_to_string(process.join("stat")).ok()?;
            (stat.rsplit_once(')')?.1.split_whitespace().nth(1)? == parent).then_some(())?;
            fs::read_to_string(process.join("cmdline")).ok()?.contains("example-app").then_some(())
        };
        Ok(fs::read_dir("/proc")?.flatten().filter_map(|entry| is_app(&entry.path())).count())
    }

    pub fn simulate(&self, requests: &[Request], from: Duration) -> Result<Figures> {
        let rows =
            requests.iter().map(|request| format!("{:.6},{:?}\n", request.start.as_secs_f64(), request.work));
        fs::write(
            self.files.path().join("trace.csv"),
            format!("start,duration\n{}", String::from_iter(rows)),
        )?;
        let output = Command::new(&self.program)
            .args(["simulate", "--config", "burstscale.yaml", "trace.csv", "--output", "json"])
            .args([format!("--startup={:?}", self.startup + READINESS_DELAY), format!("--warm-up={from:?}")])
            .current_dir(&self.files)
            .output()?;
        ensure!(output.status.success(), "simulate failed: {}", String::from_utf8_lossy(&output.stderr));
        let outcome: Value = serde_json::from_slice(&output.stdout)?;
        let figure = |name: &str| outcome[name].as_f64().with_context(|| format!("simulate gave no {name}"));
        Ok(Figures {
            delayed: (figure("delayed")? + figure("dropped")?) / figure("requests")?,
            pod_seconds: figure("pod_seconds")?,
        })
    }
}

impl Record {
    pub fn figures(&self, from: Duration) -> Figures {
        let counted = || self.requests.iter().filter(|it| it.start >= from);
        let delayed = counted().filter(|it| it.wait.is_none_or(|wait| wait > MAX_WAIT));
        let spans = self.pods.iter().zip(self.pods.iter().skip(1)).filter(|((at, _), _)| *at >= from);
        Figures {
            delayed: delayed.count() as f64 / counted().count() as f64,
            pod_seconds: spans.map(|(&(at, pods), &(next, _))| (next - at).as_secs_f64() * pods as f64).sum(),
        }
    }

    /// Each of these drained for a second, which the simulator does not count.
    pub fn stopped_pods(&self) -> usize {
        self.pods.windows(2).map(|pair| pair[0].1.saturating_sub(pair[1].1)).sum()
    }

    pub fn failed(&self) -> usize {
        self.requests.iter().filter(|it| it.wait.is_none()).count()
    }

    /// A machine too busy to send the load on time shows here.
    pub fn lateness(&self) -> Duration {
        self.requests.iter().map(|it| it.late_by).max().unwrap_or_default()
    }
}

/// Anything but a 200 is an error.
async fn get(door: SocketAddr, work: Duration) -> Result<()> {
    let request =
        format!("GET /?work={}ms HTTP/1.1\r\nHost: app\r\nConnection: close\r\n\r\n", work.as_millis());
    let (mut stream, mut response) = (TcpStream::connect(door).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    ensure!(response.starts_with("HTTP/1.1 200 "), "{door} answered {response:?}");
    Ok(())
}
