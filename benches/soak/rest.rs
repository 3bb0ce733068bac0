//! What a long-lived process holds when all is quiet.

use std::{fs, net::SocketAddr, time::Duration};

use tokio::time::sleep;

use crate::{
    process::{Launcher, Process},
    tls::Tls,
    trend::Reading,
};

/// A proxy closes its unused connections within 2 s.
const SETTLING: Duration = Duration::from_secs(3);
/// The fewest of several counts leaves out a connection that is only passing.
const COUNTS: u32 = 10;

#[derive(Clone)]
pub struct Probe {
    pub name: String,
    pid: u32,
    address: SocketAddr,
}

impl Probe {
    pub fn of(process: &Process) -> Self {
        Self { name: process.name.clone(), pid: process.running.id(), address: process.running.address() }
    }

    pub async fn read(&self, Launcher { journal, tls, .. }: &Launcher<'_>) -> Reading {
        sleep(SETTLING).await;
        let mut descriptors = usize::MAX;
        for _ in 0..COUNTS {
            descriptors = descriptors.min(fs::read_dir(format!("/proc/{}/fd", self.pid)).unwrap().count());
            sleep(Duration::from_millis(100)).await;
        }
        let metrics_text = self
            .metrics_text(tls)
            .await
            .unwrap_or_else(|error| panic!("{} gives no metrics: {error}", self.name));
        let samples =
            metrics_text.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.rsplit_once(' '));
        for (series, value) in samples.clone() {
            let counts_requests =
                ["_open_requests", "_waiting_requests"].iter().any(|it| series.contains(it));
            if counts_requests && value.parse() != Ok(0.0) {
                journal.breach(format!("with no client left, {} shows {series} {value}", self.name));
            }
        }
        // A rare status may first come late in a run, and there are only so many.
        let series =
            samples.map(|(series, _)| series.split("code=").next().unwrap_or(series).to_owned()).collect();
        Reading { memory_kib: self.memory_kib(), descriptors, series }
    }

    async fn metrics_text(&self, tls: &Tls) -> reqwest::Result<String> {
        let ca = reqwest::Certificate::from_pem(&fs::read(&tls.secret.ca).unwrap())?;
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([ca]).resolve("localhost", self.address);
        let request = client.build()?.get(format!("https://localhost:{}/metrics", self.address.port()));
        request.timeout(Duration::from_secs(30)).send().await?.error_for_status()?.text().await
    }

    fn memory_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let kib = |key| status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
        ["RssAnon:", "VmSwap:"].map(|key| kib(key).unwrap().trim().parse::<u64>().unwrap()).iter().sum()
    }
}
