//! Opening a connection to a pod, by its address or its name, in plain HTTP or TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::pki_types::ServerName;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::names::Names;
use crate::autoscaler::sample::{Failure, Reason};
use crate::net::errors::failure;
use crate::net::tls::{Connector, Protocol};
use crate::net::{Transport, client};
use crate::revision::{Endpoint, Spec};

/// How long one address of a name may stay silent before the next is tried beside it, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// An https endpoint is verified by `pod_tls`, or else by the system's roots.
pub async fn to_endpoint(
    endpoint: &Endpoint,
    spec: &Spec,
    names: &Names,
    pod_tls: Option<&Connector>,
) -> Result<Transport, Failure> {
    let host = endpoint.url().host_str().unwrap_or_default();
    let socket = match endpoint.address() {
        Some(address) => to_address(address).await?,
        None => to_any(names.addresses(host).await?.iter().map(|&ip| (ip, endpoint.port()).into())).await?,
    };
    if !endpoint.is_https() {
        return Ok(Transport::Plain(socket));
    }
    socket.set_nodelay(true).map_err(|error| failure(&error))?;
    let Some(tls) = pod_tls else { return shake_by_system_roots(socket, host).await };
    let tls = match spec.id.as_ref().filter(|_| tls.has_a_name() || endpoint.url().domain().is_none()) {
        Some(revision) => tls.for_pods_of(revision),
        None => tls.for_host(host),
    };
    // The scrape's own timeout comes first, so that a pod which hangs is known as one.
    tls.handshake(socket, Protocol::Http1, 2 * spec.scrape_timeout).await.map_err(|error| failure(&error))
}

pub async fn to_address(address: SocketAddr) -> Result<TcpStream, Failure> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let socket = socket.map_err(|error| failure(&error))?;
    // The handshake's last packet then goes with the request. That counts where pods are connected
    // to for each scrape.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_quickack(false);
    socket.connect(address).await.map_err(|error| failure(&error))
}

/// The first address to accept, or else the last failure.
async fn to_any(mut addresses: impl Iterator<Item = SocketAddr>) -> Result<TcpStream, Failure> {
    let (mut attempts, mut last) = (FuturesUnordered::new(), None);
    loop {
        attempts.extend(addresses.next().map(to_address));
        match timeout(ATTEMPT_DELAY, attempts.next()).await {
            Ok(Some(Ok(socket))) => return Ok(socket),
            Ok(Some(Err(failure))) => last = Some(failure),
            Ok(None) => {
                return Err(last.unwrap_or_else(|| Failure::new(Reason::Dns, "the name has no address")));
            }
            Err(_) => {}
        }
    }
}

async fn shake_by_system_roots(socket: TcpStream, host: &str) -> Result<Transport, Failure> {
    let config = client::trusting_the_system().map_err(|error| failure(&error))?;
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| Failure::new(Reason::Tls, format!("no certificate can be for the name {host:?}")))?;
    let stream = TlsConnector::from(Arc::clone(config)).connect(name, socket).await;
    Ok(Transport::Tls(Box::new(stream.map_err(|error| failure(&error))?.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_address_that_refuses_is_passed_over() {
        let (closed, open) =
            (TcpSocket::new_v4().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let [closed_at, open_at] = [closed.local_addr().unwrap(), open.local_addr().unwrap()];
        assert_eq!(to_any([closed_at, open_at].into_iter()).await.unwrap().peer_addr().unwrap(), open_at);
        assert_eq!(to_any([closed_at].into_iter()).await.unwrap_err().reason, Reason::Refused);
    }
}
