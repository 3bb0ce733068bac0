//! `burstscale sidecar`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Exit, parser, proxy};
use crate::autoscaler::settings::{COUNT, POSITIVE_DURATION};
use crate::config::{ADDRESS, HOST_AND_PORT, HopTls, PASSIVE_PATH, PATH};
use crate::net::tls::Connector;
use crate::proxy::sidecar::{Options, Probe, Sidecar};
use crate::proxy::{Overflow, Role};
use crate::revision::RevisionId;

/// Sit in front of one app as its queue-proxy: keep its hard limit, and measure its load
#[derive(clap::Args)]
#[command(after_help = "Example:\n  burstscale sidecar --upstream 127.0.0.1:8080 --container-concurrency 10")]
pub struct Args {
    /// Where it takes requests
    #[arg(long, default_value = "127.0.0.1:8012", value_name = "IP:PORT", value_parser = parser(ADDRESS))]
    listen: SocketAddr,
    /// Where the app listens
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "IP:PORT", value_parser = parser(ADDRESS))]
    upstream: SocketAddr,
    /// Where it serves /metrics, /readyz and /healthz
    #[arg(long, default_value = "127.0.0.1:9090", value_name = "IP:PORT", value_parser = parser(ADDRESS))]
    stats_listen: SocketAddr,
    /// The most requests that the app gets at once; ten times as many may wait. 0 means no limit
    #[arg(long, default_value = "0", value_name = "N", value_parser = parser(COUNT))]
    container_concurrency: u32,
    /// The app is ready when this answers 2xx or 3xx [default: when it takes a connection]
    #[arg(long, value_name = "PATH", value_parser = parser(PATH))]
    readiness_path: Option<String>,
    /// How long the app may take over one readiness check
    #[arg(long, default_value = format!("{:?}", Probe::DEFAULT_TIMEOUT), value_name = "DURATION", value_parser = parser(POSITIVE_DURATION))]
    readiness_timeout: Duration,
    /// A GET or HEAD of this path is no load, though it keeps to the hard limit; may be repeated
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = parser(PASSIVE_PATH))]
    passive_path: Vec<String>,
    /// Labels its own series, and names the revision to the activators
    #[arg(long, value_name = "NAMESPACE/NAME")]
    revision: Option<RevisionId>,
    /// The activators, for requests that find the pod full [default: those wait at the pod]
    #[arg(long, value_name = "HOST:PORT", requires = "revision", value_parser = parser(HOST_AND_PORT))]
    overflow: Option<String>,
    /// Speak TLS to the activators, whose certificate must be for the host in --overflow, from a CA in this file
    #[arg(long, value_name = "FILE", requires = "overflow")]
    overflow_ca: Option<PathBuf>,
    #[command(flatten)]
    proxy: proxy::Args,
}

impl Args {
    fn overflow(&self) -> Result<Option<Arc<Overflow>>> {
        let Some((host, revision)) = self.overflow.as_ref().zip(self.revision.as_ref()) else {
            return Ok(None);
        };
        let own = self.proxy.tls.own();
        ensure!(
            own.is_none() || self.proxy.tls.allow_plain || self.overflow_ca.is_some(),
            "--overflow with --tls-cert takes --overflow-ca, or requests would leave the pod in plain HTTP"
        );
        let tls = self.overflow_ca.clone().map(|ca| Connector::load(&HopTls { ca, name: None, own }));
        Overflow::new(host, revision, tls.transpose()?.as_ref()).map(Some)
    }
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let is_own = |ours: SocketAddr| {
        ours.port() == args.upstream.port()
            && (ours.ip() == args.upstream.ip()
                || (ours.ip().is_unspecified() && args.upstream.ip().is_loopback()))
    };
    if is_own(args.listen) {
        return Err(Exit::BadInput(anyhow::anyhow!(
            "--upstream {} is the sidecar's own --listen",
            args.upstream
        )));
    }
    let options = Options {
        pod_name: proxy::host_name("sidecar"),
        revision: args.revision.clone(),
        app: Probe {
            address: args.upstream,
            path: args.readiness_path.clone(),
            timeout: args.readiness_timeout,
            timeout_setting: "--readiness-timeout",
        },
        container_concurrency: args.container_concurrency,
        passive_paths: args.passive_path.clone(),
        timeouts: args.proxy.timeouts(),
        is_local: false,
        meter_epoch: tokio::time::Instant::now(),
        overflow: args.overflow().map_err(Exit::BadInput)?,
        on_disconnect: args.proxy.on_disconnect,
        drain_delay: args.proxy.drain_delay,
    };
    args.proxy.run(Role::Sidecar, [args.listen, args.stats_listen], async |requests, stats, stop| {
        Sidecar::new(options, Arc::default(), stop).serve(requests, stats).await;
        Ok(())
    })
}
