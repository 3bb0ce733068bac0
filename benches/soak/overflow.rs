//! A stand-in for the activators' Service, to which the sidecars overflow.
//!
//! An activator believes only a pod's own address, and on one loopback device no sidecar would connect from that. So
//! each pod has a relay, which connects from the pod's address to any activator.

use std::{
    cell::RefCell,
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::{journal::Journal, process::REQUEST_PORT};

/// A connection from a sidecar to an activator.
struct Link {
    pod: Ipv4Addr,
    activator: Ipv4Addr,
    closed: Option<Duration>,
}

#[derive(Default)]
pub struct OverflowService {
    pub activators: RefCell<Vec<Ipv4Addr>>,
    links: RefCell<Vec<Link>>,
}

impl OverflowService {
    /// The activators that `pod` has been connected to at any time from `since` on.
    pub fn activators_of(&self, pod: Ipv4Addr, since: Duration) -> Vec<Ipv4Addr> {
        let is_one = |link: &&Link| link.pod == pod && link.closed.is_none_or(|closed| closed >= since);
        self.links.borrow().iter().filter(is_one).map(|link| link.activator).collect()
    }

    pub async fn relay(&self, listener: TcpListener, pod: Ipv4Addr, journal: &Journal) -> Infallible {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => connections.push(self.carry(accepted.unwrap().0, pod, journal)),
                Some(_) = connections.next() => {}
            }
        }
    }

    async fn carry(&self, mut sidecar: TcpStream, pod: Ipv4Addr, journal: &Journal) -> io::Result<()> {
        let Some(activator) = fastrand::choice(self.activators.borrow().clone()) else { return Ok(()) };
        let socket = TcpSocket::new_v4()?;
        socket.bind(SocketAddr::from((pod, 0)))?;
        socket.set_nodelay(true)?;
        sidecar.set_nodelay(true)?;
        let mut upstream = socket.connect((activator, REQUEST_PORT).into()).await?;
        let index = self.links.borrow().len();
        self.links.borrow_mut().push(Link { pod, activator, closed: None });
        let carried = tokio::io::copy_bidirectional(&mut sidecar, &mut upstream).await;
        self.links.borrow_mut()[index].closed = Some(journal.now());
        carried.map(drop)
    }
}
