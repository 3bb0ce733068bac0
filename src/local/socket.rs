//! Listening sockets, which pass from one listener to the next in a reload, and from one daemon to the next in a
//! hand-over, so that no client is refused.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use crate::net;

/// A socket listens from its first successful `listen` until it and every listener from it are dropped.
pub struct Socket {
    pub configured: SocketAddr,
    bound: OnceLock<std::net::TcpListener>,
}

impl Socket {
    pub fn listen(&self) -> Result<TcpListener> {
        let bound = match self.bound.get() {
            Some(bound) => bound,
            None => {
                let new = net::bind(self.configured)?.into_std()?;
                self.bound.get_or_init(|| new)
            }
        };
        Ok(TcpListener::from_std(bound.try_clone()?)?)
    }

    pub fn is_bound(&self) -> bool {
        self.bound.get().is_some()
    }

    pub fn address(&self) -> SocketAddr {
        self.bound.get().and_then(|it| it.local_addr().ok()).unwrap_or(self.configured)
    }
}

/// What tells sockets apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SocketKey {
    pub address: SocketAddr,
    /// With port 0, each revision or key of the config gets a port of its own.
    owner: Option<String>,
}

impl SocketKey {
    pub fn new(address: SocketAddr, owner: impl ToString) -> Self {
        Self { address, owner: (address.port() == 0).then(|| owner.to_string()) }
    }
}

#[derive(Clone, Default)]
pub struct Sockets(Arc<Mutex<HashMap<SocketKey, Weak<Socket>>>>);

impl Sockets {
    /// The socket that some listener has, or else a new one.
    pub fn at(&self, key: SocketKey) -> Arc<Socket> {
        let mut all = self.0.lock();
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let socket = Arc::new(Socket { configured: key.address, bound: OnceLock::new() });
            all.retain(|_, socket| socket.strong_count() > 0);
            all.insert(key, Arc::downgrade(&socket));
            socket
        })
    }

    /// As `at`, for a socket that must listen now.
    pub fn bind(&self, key: SocketKey) -> Result<Arc<Socket>> {
        let socket = self.at(key);
        socket.listen().map(|_| socket)
    }

    /// Takes on another daemon's socket.
    pub fn adopt(&self, key: SocketKey, listener: std::net::TcpListener) -> Arc<Socket> {
        let socket = self.at(key);
        socket.bound.get_or_init(|| listener);
        socket
    }

    /// The sockets that listen, for another daemon.
    pub fn copies(&self) -> io::Result<Vec<(SocketKey, std::net::TcpListener)>> {
        let copy = |(key, socket): (&SocketKey, &Weak<Socket>)| {
            Some(socket.upgrade()?.bound.get()?.try_clone().map(|copy| (key.clone(), copy)))
        };
        self.0.lock().iter().filter_map(copy).collect()
    }
}
