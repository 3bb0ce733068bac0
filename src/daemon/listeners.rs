//! The listeners for the API and for activators. They stay bound while a reload changes whom they admit.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use super::Credentials;
use super::server::activators::{self, ActivatorHub};
use super::server::{self, ServerState};
use crate::config::{ActivatorsConfig, Config, ListenerTls};
use crate::local::{Socket, SocketKey, Sockets};
use crate::net::tls::Acceptor;
use crate::net::{self, Listener, Shutdown};
use crate::revision::Shard;

/// The sockets, before there is anything to serve on them.
pub struct BoundPorts {
    api: Port,
    activators: Option<Port>,
}

struct Port {
    socket: Arc<Socket>,
    shutdown: Shutdown,
    /// Dropping the guard closes every connection.
    serving: Option<(DropGuard, JoinHandle<Option<()>>)>,
}

impl Port {
    fn bind(sockets: &Sockets, address: SocketAddr, key: &str) -> Result<Self> {
        let socket = sockets.bind(SocketKey::new(address, key))?;
        Ok(Self { socket, shutdown: Shutdown::default(), serving: None })
    }

    /// Closes the connections that were admitted before. `router` is given the token that will close its own.
    fn serve(
        &mut self,
        tls: Option<Acceptor>,
        router: impl FnOnce(CancellationToken) -> Router,
    ) -> Result<()> {
        let (socket, stop) = (self.socket.listen()?, CancellationToken::new());
        let serve =
            net::serve_router_until(Listener { socket, tls }, router(stop.clone()), self.shutdown.clone());
        self.serving = Some((stop.clone().drop_guard(), tokio::spawn(stop.run_until_cancelled_owned(serve))));
        Ok(())
    }

    /// Returns once this process has let go of the socket.
    async fn close(self, drains: bool) {
        let Self { socket, shutdown, serving: Some((guard, task)) } = self else { return };
        drop(socket);
        shutdown.drain();
        let _guard = drains.then_some(guard);
        let _ = task.await;
    }
}

impl BoundPorts {
    pub fn to(config: &Config, sockets: &Sockets) -> Result<Self> {
        let api = Port::bind(sockets, config.listen, "listen")?;
        let activators =
            config.activators.as_ref().map(|it| Port::bind(sockets, it.listen, "activators.listen"));
        Ok(Self { api, activators: activators.transpose()? })
    }
}

pub struct Listeners {
    ports: BoundPorts,
    shared: ServerState,
    hub: Option<Arc<ActivatorHub>>,
    shard: Shard,
    /// What is in force: the API's `tls` and `token-file`, and the `activators` section.
    api: Option<(Option<ListenerTls>, Option<PathBuf>)>,
    api_tls: Option<Acceptor>,
    activators: Option<ActivatorsConfig>,
}

impl Listeners {
    pub fn start(
        ports: BoundPorts,
        shared: ServerState,
        hub: Option<Arc<ActivatorHub>>,
        config: &Config,
        credentials: &Credentials,
    ) -> Result<Self> {
        let mut listeners =
            Self { ports, shared, hub, shard: config.shard, api: None, api_tls: None, activators: None };
        listeners.follow(config, credentials)?;
        if let Some(port) = &listeners.ports.activators {
            info!(address = %port.socket.address(), "taking activators");
        }
        Ok(listeners)
    }

    /// The API's address.
    pub fn address(&self) -> SocketAddr {
        self.ports.api.socket.address()
    }

    /// If it `drains`, the requests under way are answered first.
    pub async fn close(self, drains: bool) {
        let BoundPorts { api, activators } = self.ports;
        join_all(activators.into_iter().chain([api]).map(|port| port.close(drains))).await;
    }

    /// Applies changed tokens and TLS. Credentials that come with another address are not meant for the old one, which
    /// may be more exposed, so they wait for the restart.
    pub fn follow(&mut self, config: &Config, credentials: &Credentials) -> Result<()> {
        let mut is_api_changed = false;
        if let (Some(port), Some(hub), Some(section)) =
            (&mut self.ports.activators, &self.hub, &config.activators)
            && section.listen == port.socket.configured
            && self.activators.as_ref() != Some(section)
        {
            let (hub, registry, clock) = (hub.clone(), self.shared.registry.clone(), self.shared.clock);
            let router = |stop| activators::router(hub, registry, clock, self.shard, section.clone(), stop);
            port.serve(credentials.activators.clone(), router)?;
            self.activators = Some(section.clone());
            // The API tells of that listener's failed handshakes.
            (self.shared.activators_tls, is_api_changed) = (credentials.activators.clone(), true);
        }
        let guards = Some((config.tls.clone(), config.token_file.clone()));
        let in_force = if config.listen == self.ports.api.socket.configured && self.api != guards {
            (self.shared.tokens, self.api_tls) = (credentials.tokens.clone(), credentials.api.clone());
            is_api_changed = true;
            guards
        } else {
            self.api.clone()
        };
        if is_api_changed {
            self.ports.api.serve(self.api_tls.clone(), |_| server::router(self.shared.clone()))?;
            self.api = in_force;
            let is_exposed = !self.ports.api.socket.configured.ip().to_canonical().is_loopback();
            if self.shared.tokens.is_some() && self.api_tls.is_none() && is_exposed {
                warn!("the API's token travels in the clear; set tls");
            }
        }
        Ok(())
    }
}
