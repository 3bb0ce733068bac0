//! `burstscale activator`

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use tracing::warn;

use super::{Exit, parser, proxy, tls};
use crate::autoscaler::settings::Rule;
use crate::config::{ADDRESS, HOST_AND_PORT, HopTls, POD_NAME};
use crate::net::tls::Connector;
use crate::proxy::activator::{Activator, Options};
use crate::proxy::{Role, RouteBy};

#[derive(Clone)]
struct Daemon {
    host_and_port: String,
    /// Whether the scheme asks for TLS, if a scheme was given.
    is_tls: Option<bool>,
}

const DAEMON: Rule<Daemon> = Rule {
    allowed: "HOST:PORT",
    parse: |text| {
        let (is_tls, text) = match text.split_once("://") {
            Some(("ws", rest)) => (Some(false), rest),
            Some(("wss", rest)) => (Some(true), rest),
            _ => (None, text),
        };
        let host_and_port = (HOST_AND_PORT.parse)(text.trim_end_matches('/'))?;
        Some(Daemon { host_and_port, is_tls })
    },
};

/// Hold requests until a pod has room, spread them over the pods, and wake a revision at zero
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  burstscale activator --daemon 127.0.0.1:9643\n\nThe daemon needs `activators: {listen: 127.0.0.1:9643}` in its config."
)]
pub struct Args {
    /// The daemon's listener for activators. Every address of a name is a replica; may be repeated
    #[arg(long, default_value = "127.0.0.1:9643", value_delimiter = ',', value_name = "HOST:PORT", value_parser = parser(DAEMON))]
    daemon: Vec<Daemon>,
    /// Where it takes requests
    #[arg(long, default_value = "127.0.0.1:9644", value_name = "IP:PORT", value_parser = parser(ADDRESS))]
    listen: SocketAddr,
    /// Where it serves /metrics, /readyz and /healthz
    #[arg(long, default_value = "127.0.0.1:9645", value_name = "IP:PORT", value_parser = parser(ADDRESS))]
    stats_listen: SocketAddr,
    /// The address that Services are pointed at [default: that of --listen, or the one that the daemon sees]
    #[arg(long, value_name = "IP")]
    advertise: Option<IpAddr>,
    /// What names a request's revision. Choose header only if your ingress sets it, or a client can reach any revision
    #[arg(long, value_enum, default_value = "host", value_name = "WHAT")]
    route_by: RouteBy,
    /// The daemon's activators.token. The variable keeps it out of the list of processes
    #[arg(long, env = "BURSTSCALE_ACTIVATORS__TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[command(flatten)]
    proxy: proxy::Args,
    #[command(flatten)]
    hop: tls::HopArgs,
    /// Speak TLS to every pod, whose certificate must be from a CA in this file
    #[arg(long, value_name = "FILE")]
    pod_ca: Option<PathBuf>,
    /// What a pod's certificate must be for; {ip} means its address [default: {name}.{namespace}.svc, of its revision]
    #[arg(long, value_name = "NAME", requires = "pod_ca", value_parser = parser(POD_NAME))]
    pod_name: Option<String>,
}

impl Args {
    /// The TLS connectors to the daemons, and to the pods.
    fn connectors(&self) -> Result<(Option<Connector>, Option<Connector>)> {
        let (has_daemon_ca, has_pod_ca) = (self.hop.daemon_ca.is_some(), self.pod_ca.is_some());
        for is_tls in self.daemon.iter().filter_map(|it| it.is_tls) {
            ensure!(!is_tls || has_daemon_ca, "--daemon: wss:// takes --daemon-ca, to verify the daemon by");
            ensure!(is_tls || !has_daemon_ca, "--daemon: ws:// is plain, but --daemon-ca asks for TLS");
        }
        ensure!(
            self.hop.own().is_none() || has_daemon_ca || has_pod_ca,
            "--client-cert would never be shown: TLS to a server takes --daemon-ca or --pod-ca"
        );
        if self.proxy.tls.tls_ca.is_some() && !has_pod_ca {
            warn!(
                "--tls-ca makes every client show a certificate; pods get plain HTTP, unless --pod-ca is set"
            );
        }
        let own = self.hop.own().or(self.proxy.tls.own());
        let to_pods = |ca| Connector::load(&HopTls { ca, name: self.pod_name.clone(), own: own.clone() });
        Ok((self.hop.to_daemon(own.clone())?, self.pod_ca.clone().map(to_pods).transpose()?))
    }
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let token = args.token.as_deref().map(str::parse).transpose();
    let token = token.map_err(|error| Exit::BadInput(anyhow!("--token: {error}")))?;
    let (daemon_tls, pod_tls) = args.connectors().map_err(Exit::BadInput)?;
    args.proxy.run(Role::Activator, [args.listen, args.stats_listen], async |requests, stats, stop| {
        let options = Options {
            // Several activators on one machine must not replace each other's reports.
            name: format!("{:.200}-{:08x}", proxy::host_name("activator"), fastrand::u32(..)),
            daemons: args.daemon.iter().map(|it| it.host_and_port.clone()).collect(),
            token,
            daemon_tls,
            pod_tls,
            ip: args.advertise.or(Some(args.listen.ip()).filter(|ip| !ip.is_unspecified())),
            listen: requests.socket.local_addr()?,
            timeouts: args.proxy.timeouts(),
            route_by: args.route_by,
            on_disconnect: args.proxy.on_disconnect,
            drain_delay: args.proxy.drain_delay,
        };
        Activator::new(options, stop).serve(requests, stats).await;
        Ok(())
    })
}
