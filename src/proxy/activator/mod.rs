//! The activator: a router whose routes come from the daemons, and whose reports go to them.

mod early;
mod link;
mod port_numbers;
mod ports;
mod stats;
pub mod views;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::router::{self, InServeMode, Loads, Lookup, Router};
use super::{OnDisconnect, RouteBy, Timeouts};
use crate::config::Token;
use crate::net::tls::Connector;
use crate::net::{self, Listener};
use crate::protocol::feed::ToDaemon;
use crate::protocol::reports::{self, Report};
use ports::Ports;
use views::Views;

/// Keeps a frame well under the daemon's limit, whatever the names.
const REPORTS_PER_FRAME: usize = 1000;

pub struct Options {
    /// A name that is unique among the activators.
    pub name: String,
    /// The daemons, each as `HOST:PORT`.
    pub daemons: Vec<String>,
    pub token: Option<Token>,
    pub daemon_tls: Option<Connector>,
    pub pod_tls: Option<Connector>,
    /// Where a Service is to send requests, if not to the address that the daemon sees.
    pub ip: Option<IpAddr>,
    /// The address of the listener for requests. Services' ports are opened at the same IP.
    pub listen: SocketAddr,
    pub route_by: RouteBy,
    pub timeouts: Timeouts,
    pub on_disconnect: OnDisconnect,
    /// For how long the activator still takes requests after it is told to stop, while the news spreads.
    pub drain_delay: Duration,
}

pub struct Activator {
    options: Options,
    router: Arc<Router>,
    /// The views are locked before the routes.
    views: Arc<Mutex<Views>>,
    ports: Ports,
    /// Frames of reports, which go to every daemon.
    frames: broadcast::Sender<Bytes>,
    /// How many daemons' feeds are connected.
    daemons: AtomicUsize,
    /// Why a daemon could not be reached, unless one has been since.
    link_error: Mutex<Option<String>>,
    stop: CancellationToken,
}

impl Activator {
    /// The activator drains when `stop` is cancelled.
    pub fn new(options: Options, stop: CancellationToken) -> Arc<Self> {
        let views = Arc::<Mutex<Views>>::default();
        let heard = views.clone();
        let routing = router::Options {
            lookup: Lookup::By(options.route_by),
            in_serve_mode: InServeMode::AskToReconnect,
            timeouts: options.timeouts,
            on_disconnect: options.on_disconnect,
            drain_delay: options.drain_delay,
            meter_epoch: tokio::time::Instant::now(),
            is_live: Some(Box::new(move |id| heard.lock().is_live(id))),
        };
        let frames = broadcast::Sender::new(1024);
        let (name, sender) = (options.name.clone(), frames.clone());
        let router = Router::new(routing, move |loads| report(&name, loads, &sender));
        router.routes.lock().tls = options.pod_tls.clone();
        let (ports, link_error) = Default::default();
        Arc::new(Self { options, router, views, ports, frames, daemons: 0.into(), link_error, stop })
    }

    /// Returns once the activator has drained. Until then it reports and follows the feed, for the requests that it
    /// holds.
    pub async fn serve(self: Arc<Self>, requests: Listener, stats: Listener) {
        let _links: JoinSet<_> =
            self.options.daemons.iter().map(|host| link::follow(self.clone(), host.clone())).collect();
        let ports =
            self.ports.serve(&self.router, self.options.listen.ip(), requests.tls.clone(), &self.stop);
        tokio::select! {
            _ = async { tokio::join!(self.router.serve(requests, self.stop.cancelled()), ports) } => {}
            never = self.router.keep_reporting() => match never {},
            never = early::follow(&self.router) => match never {},
            () = net::serve_router(stats, stats::router(self.clone())) => {}
        }
    }

    fn announcement(&self) -> ToDaemon {
        ToDaemon::Ready {
            name: self.options.name.clone(),
            ip: self.options.ip,
            port: self.options.listen.port(),
        }
    }
}

fn report(activator: &str, loads: Loads, frames: &broadcast::Sender<Bytes>) {
    let report = |router::Reported { id, load, waits }| Report {
        id,
        activator: activator.to_owned(),
        load,
        waits,
        stamp: None,
    };
    for frame in Vec::from_iter(loads.into_iter().map(report)).chunks(REPORTS_PER_FRAME) {
        // With no daemon connected there is nobody to tell.
        let _ = frames.send(reports::encode(frame).into());
    }
}
