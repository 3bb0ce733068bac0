//! What `sidecar` and `activator` have in common.

use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Exit, block_on_threads, parser, tls};
use crate::autoscaler::settings::{DURATION, POSITIVE_DURATION};
use crate::config::FILE;
use crate::daemon::signals;
use crate::net::{self, Listener, open_files};
use crate::proxy::{AccessLog, OnDisconnect, Role, Timeouts};

#[derive(clap::Args)]
#[group(id = "proxy")]
pub struct Args {
    /// From a request's arrival to the start of its response, waiting included; then 504
    #[arg(long, default_value = "300s", value_name = "DURATION", value_parser = parser(POSITIVE_DURATION))]
    timeout: Duration,
    /// For a stream or WebSocket on which nothing moves; at least --timeout
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = parser(POSITIVE_DURATION))]
    idle_timeout: Duration,
    /// For a client's connection between requests. Set it above the load balancer's [default: 75s; in h2c, --idle-timeout]
    #[arg(long, value_name = "DURATION", value_parser = parser(POSITIVE_DURATION))]
    keep_alive_timeout: Option<Duration>,
    /// What becomes of a request at the app when its client goes away
    #[arg(long, value_enum, default_value_t, value_name = "ACTION")]
    pub on_disconnect: OnDisconnect,
    /// After SIGTERM, how long it still takes new requests. Those under way then get --timeout
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = parser(DURATION))]
    pub drain_delay: Duration,
    /// Append a JSON line for each request to this file; - is standard output
    #[arg(long, value_name = "FILE", value_parser = parser(FILE))]
    access_log: Option<PathBuf>,
    /// Threads that carry requests
    #[arg(long, default_value = "1", value_name = "N")]
    threads: NonZeroU8,
    #[command(flatten)]
    pub tls: tls::ListenerArgs,
}

impl Args {
    pub fn timeouts(&self) -> Timeouts {
        Timeouts { response: self.timeout, idle: self.idle_timeout, keep_alive: self.keep_alive_timeout }
    }

    /// Runs `serve` on a listener for requests and one for stats, with a token for the first signal
    /// to stop. A second one ends the drain.
    pub fn run(
        &self,
        role: Role,
        [requests, stats]: [SocketAddr; 2],
        serve: impl AsyncFnOnce(Listener, Listener, CancellationToken) -> Result<()>,
    ) -> Result<(), Exit> {
        open_files::raise_limit();
        let (request_tls, stats_tls) = self.tls.acceptors().map_err(Exit::BadInput)?;
        let access_log = self.access_log.as_ref().map(|path| AccessLog::start(path, role));
        let access_log = access_log.transpose().map_err(Exit::BadInput)?;
        block_on_threads(self.threads.get().into(), async {
            let (signal, stop) = (signals::stop()?, CancellationToken::new());
            // A script of logrotate may send SIGHUP, which must not end the proxy.
            let _ignored = access_log.is_some().then(signals::hangup).transpose()?;
            let (requests, stats) = (net::bind(requests)?, net::bind(stats)?);
            info!(address = %requests.local_addr()?, "taking requests");
            info!(address = %stats.local_addr()?, "listening");
            let requests = Listener { socket: requests, tls: request_tls };
            let stats = Listener { socket: stats, tls: stats_tls };
            let signals = async {
                signal.await;
                stop.cancel();
                signals::stop()?.await;
                Ok(())
            };
            tokio::select! {
                served = serve(requests, stats, stop.clone()) => served,
                impatient = signals => impatient,
            }
        })
    }
}

/// The pod's name in Kubernetes.
pub fn host_name(otherwise: &str) -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| otherwise.to_owned())
}
