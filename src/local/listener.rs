//! A local ingress's listener, which stays open while reloads change the revisions behind it.
//!
//! Clients reconnect only if a `timeout` is raised past both 10 minutes and the port's other timeouts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::Request;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::info;

use super::socket::Socket;
use crate::config::ListenerTls;
use crate::net::tls::Acceptor;
use crate::net::{self, Peer, Shutdown, capacity};
use crate::proxy::{self, Admission, Admitted, Ingresses, OwnAnswer, Timeouts};
use crate::revision::RevisionId;

const REBIND_INTERVAL: Duration = Duration::from_millis(100);

/// What is behind a listener.
pub struct Backends {
    pub ingresses: Ingresses,
    /// The longest timeouts of any of the ingresses.
    pub timeouts: Timeouts,
    /// All ingresses of one listener have the same TLS.
    pub tls: Option<Acceptor>,
}

impl Admission for ArcSwap<Backends> {
    fn admit(&self, head: &mut Request<()>, peer: Peer) -> Result<Admitted, OwnAnswer> {
        self.load().ingresses.admit(head, peer)
    }
}

/// Dropping it drains the listener.
pub struct Listener {
    pub socket: Arc<Socket>,
    backends: Arc<ArcSwap<Backends>>,
    /// The limit that its connections were given.
    silence: Duration,
    _stop: DropGuard,
}

impl Listener {
    /// The listener opens when its address is free, and keeps the listeners that it `replaces` open until then.
    pub fn open(
        socket: Arc<Socket>,
        backends: Backends,
        replaces: Vec<Arc<Self>>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (limits, stop) = (backends.timeouts.limits(&capacity::LOCAL_INGRESS), CancellationToken::new());
        let this = Self {
            socket: socket.clone(),
            backends: Arc::new(ArcSwap::from_pointee(backends)),
            silence: limits.silence,
            _stop: stop.clone().drop_guard(),
        };
        let backends = this.backends.clone();
        tasks.spawn(async move {
            let Some(listener) = stop.run_until_cancelled(until_bound(&socket)).await else { return };
            backends.load().ingresses.ids().for_each(|id| announce(id, socket.address()));
            // A listener that drains must not keep its address.
            drop((socket, replaces));
            let listener = net::Listener { socket: listener, tls: backends.load().tls.clone() };
            let (shutdown, current) = (Shutdown::default(), backends.clone());
            let out_of_time = async {
                stop.cancelled().await;
                shutdown.drain();
                let longest = backends.load().timeouts.response;
                tokio::time::sleep(longest).await;
            };
            tokio::select! {
                () = proxy::serve(listener, limits, shutdown.clone(), current) => {}
                () = out_of_time => {}
            }
        });
        this
    }

    pub fn has(&self, id: &RevisionId) -> bool {
        self.backends.load().ingresses.ids().any(|it| it == id)
    }

    /// Whether its connections may be silent for as long as these revisions' requests may wait, and have their TLS.
    pub fn suits(&self, backends: &Backends) -> bool {
        let tls = |backends: &Backends| -> Option<Arc<ListenerTls>> {
            Some(backends.tls.as_ref()?.settings.clone())
        };
        backends.timeouts.silence() <= self.silence && tls(backends) == tls(&self.backends.load())
    }

    /// Sets the backends for every request from now on, also on connections that are open.
    pub fn set(&self, backends: Backends) {
        if self.socket.is_bound() {
            backends
                .ingresses
                .ids()
                .filter(|id| !self.has(id))
                .for_each(|id| announce(id, self.socket.address()));
        }
        self.backends.store(Arc::new(backends));
    }
}

fn announce(id: &RevisionId, address: SocketAddr) {
    info!(revision = %id, %address, "taking requests");
}

async fn until_bound(socket: &Socket) -> TcpListener {
    loop {
        if let Ok(listener) = socket.listen() {
            return listener;
        }
        tokio::time::sleep(REBIND_INTERVAL).await;
    }
}
