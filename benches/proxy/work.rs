//! The kinds of load, and one turn of each.

use std::{fs, net::SocketAddr, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{events, http::HOST};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Work {
    Http1,
    /// HTTP/1.1, in TLS from the client to the proxy
    Tls,
    /// On both hops
    H2c,
    /// Streams of small server-sent events
    Events,
    /// Responses of 1 MiB
    Downloads,
    /// Requests of 64 KiB, which the upstream reads before it answers
    Uploads,
    /// A connection for each request
    Connections,
}

pub const DOWNLOAD_BYTES: usize = 1 << 20;
const UPLOAD_SCRIPT: &str = r#"wrk.method = "POST"; wrk.body = string.rep("x", 65536)"#;

pub struct Done {
    /// Requests, or events.
    pub count: f64,
    pub p99_millis: Option<f64>,
}

impl Work {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http1 => "HTTP/1.1",
            Self::Tls => "TLS",
            Self::H2c => "h2c",
            Self::Events => "events",
            Self::Downloads => "1 MiB downloads",
            Self::Uploads => "64 KiB uploads",
            Self::Connections => "a connection each",
        }
    }

    /// Any request that fails is an error.
    pub fn run(self, proxy: SocketAddr, seconds: u32) -> Result<Done> {
        let url = format!("{}://{proxy}/", if self == Self::Tls { "https" } else { "http" });
        match self {
            Self::Http1 | Self::Tls | Self::Downloads => wrk(&url, seconds, &[]),
            Self::Connections => wrk(&url, seconds, &["--header", "Connection: close"]),
            Self::Uploads => {
                let script = tempfile::NamedTempFile::new()?;
                fs::write(&script, UPLOAD_SCRIPT)?;
                wrk(&url, seconds, &["--script", &script.path().to_string_lossy()])
            }
            Self::H2c => h2load(&url, seconds),
            Self::Events => Ok(Done { count: events::read(proxy, seconds)?, p99_millis: None }),
        }
    }
}

fn wrk(url: &str, seconds: u32, flags: &[&str]) -> Result<Done> {
    let text = output(
        Command::new("wrk")
            .args(flags)
            .args(["--threads", "1", "--connections", "32", "--latency", "--duration", &seconds.to_string()])
            .args(["--header", &format!("Host: {HOST}"), url]),
    )?;
    // wrk exits 0 all the same, and prints these lines only when their counts are not 0.
    ensure!(!text.contains("Socket errors") && !text.contains("Non-2xx"), "requests failed:\n{text}");
    let count = text.lines().find_map(|line| line.trim().split_once(" requests in ")?.0.parse().ok());
    let p99 = text.lines().find_map(|line| line.trim().strip_prefix("99%")).unwrap_or_default().trim();
    let p99_millis = [("us", 1e-3), ("ms", 1.0), ("s", 1e3)]
        .into_iter()
        .find_map(|(unit, millis)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * millis));
    Ok(Done { count: some(count, &text)?, p99_millis })
}

fn h2load(url: &str, seconds: u32) -> Result<Done> {
    let text = output(
        Command::new("h2load")
            .args(["--clients", "4", "--max-concurrent-streams", "8", "--duration", &seconds.to_string()])
            .args(["--header", &format!(":authority: {HOST}"), url]),
    )?;
    ensure!(text.contains(" 0 failed, 0 errored, 0 timeout"), "requests failed:\n{text}");
    let count =
        text.lines().find_map(|line| line.strip_prefix("status codes: ")?.split_once(" 2xx")?.0.parse().ok());
    Ok(Done { count: some(count, &text)?, p99_millis: None })
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(text.into())
}

fn some(count: Option<f64>, text: &str) -> Result<f64> {
    count.filter(|&count| count > 0.0).with_context(|| format!("no request was answered:\n{text}"))
}
