//! A scrape on a connection that is not kept.
//!
//! While the worker goes through the other revisions of its slot, a nearby pod has time to accept, and then to
//! answer. So each step is first tried after a yield, and the socket is registered with the runtime only if the pod
//! is slower than that. This saves three system calls of ten. On Linux the socket is then disconnected and used
//! again, which costs a sixth less than a new one.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::task::yield_now;

use super::exchange::{self, Answer, FirstRead};
use super::fd_budget::FdBudget;
use super::response::{ScrapeError, ScrapeRequest};
use crate::autoscaler::sample::PodLoad;
use crate::net::errors::failure;
use crate::revision::Endpoint;

pub struct OneOffResult {
    pub load: Result<PodLoad, ScrapeError>,
    /// The pod would have taken another request on the connection.
    pub could_keep: bool,
}

pub async fn scrape(
    address: SocketAddr,
    endpoint: &Endpoint,
    wanted: &ScrapeRequest<'_>,
    budget: &FdBudget,
) -> OneOffResult {
    let scraped = ask(address, endpoint, wanted, budget).await;
    scraped.unwrap_or_else(|error| OneOffResult { load: Err(failure(&error).into()), could_keep: false })
}

async fn ask(
    address: SocketAddr,
    endpoint: &Endpoint,
    wanted: &ScrapeRequest<'_>,
    budget: &FdBudget,
) -> io::Result<OneOffResult> {
    let domain = Domain::for_address(address);
    let reused = budget.take_spare(domain).and_then(|socket| begin_connecting(socket, address).ok());
    let mut socket = reused.map_or_else(|| begin_connecting(open(domain)?, address), Ok)?;
    yield_now().await;
    let unsent = {
        let request = exchange::request(endpoint, wanted);
        request[unless_early(socket.write(&request))?.unwrap_or(0)..].to_vec()
    };
    let mut first = None;
    if unsent.is_empty() {
        yield_now().await;
        let mut bytes = [0; 2048];
        let read = unless_early(socket.read(&mut bytes))?;
        first = read.map(|length| FirstRead::of(&bytes[..length], wanted)).transpose()?;
    }
    let registered = |socket: Socket| tokio::net::TcpStream::from_std(socket.into());
    // Boxed, so that the usual case does not carry their size.
    let answer = match first {
        Some(FirstRead::Whole(load)) => {
            #[cfg(target_os = "linux")]
            if rustix::net::connect_unspec(&socket).is_ok() {
                budget.put_spare(domain, socket);
            }
            return Ok(OneOffResult { load: load.map_err(ScrapeError::from), could_keep: true });
        }
        Some(FirstRead::Other(beginning)) => {
            Box::pin(exchange::read_on(registered(socket)?, beginning, wanted)).await
        }
        None => Box::pin(exchange::exchange(registered(socket)?, unsent, wanted)).await,
    };
    Ok(match answer {
        Answer::Read(load, socket) => OneOffResult { load, could_keep: socket.is_some() },
        Answer::Unanswered(failure) => OneOffResult { load: Err(failure.into()), could_keep: false },
    })
}

fn open(domain: Domain) -> io::Result<Socket> {
    #[cfg(target_os = "linux")]
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    #[cfg(not(target_os = "linux"))]
    let socket = {
        let socket = Socket::new(domain, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket
    };
    // The connection ends with a reset, because thousands of orderly closes a second would each linger for a minute.
    let _ = socket.set_linger(Some(Duration::ZERO));
    Ok(socket)
}

fn begin_connecting(socket: Socket, address: SocketAddr) -> io::Result<Socket> {
    // The handshake's last packet then goes with the request.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_quickack(false);
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// The bytes read or written, or `None` if the pod is not ready for that step yet.
fn unless_early(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected) => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::autoscaler::sample::Reason;
    use crate::autoscaler::settings::tests::definition;
    use crate::protocol::stats::Stat;
    use crate::revision::{Source, Spec};

    async fn load_at(address: SocketAddr) -> Result<f64, Reason> {
        load_within(&FdBudget::new(100), address).await
    }

    async fn load_within(budget: &FdBudget, address: SocketAddr) -> Result<f64, Reason> {
        let spec = Spec::new(Source::Endpoints, definition("", "", 0)).unwrap();
        let endpoint = Endpoint::of_pod(address, "/metrics").unwrap();
        let read = scrape(address, &endpoint, &ScrapeRequest::new(&spec, None), budget).await.load;
        read.map(|it| it.total.concurrency).map_err(|it| it.failure.reason)
    }

    #[tokio::test]
    async fn an_answer_is_read_however_much_of_it_comes_before_the_request_is_even_read() {
        let body = Stat { concurrency: 7.0, ..Stat::default() }.encode_to_vec();
        let head =
            format!("HTTP/1.1 200 OK\r\nContent-Type: protobuf\r\nContent-Length: {}\r\n\r\n", body.len());
        let answer = [head.as_bytes(), &body].concat();
        for early in [0, 20, answer.len()] {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            // Polled right after the scrape has begun to connect.
            let pod = async {
                let (mut socket, _) = listener.accept().unwrap();
                socket.write_all(&answer[..early]).unwrap();
                socket.set_nonblocking(true).unwrap();
                let mut socket = tokio::net::TcpStream::from_std(socket).unwrap();
                assert_eq!(socket.read_u8().await.unwrap(), b'G');
                tokio::time::sleep(Duration::from_millis(10)).await;
                socket.write_all(&answer[early..]).await.unwrap();
                socket
            };
            let (load, _) = tokio::join!(biased; load_at(listener.local_addr().unwrap()), pod);
            assert_eq!(load, Ok(7.0), "{early}");
        }
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_socket_that_is_used_again_carries_nothing_over_from_the_pod_before() {
        let (budget, mut pods) = (FdBudget::new(100), Vec::new());
        for concurrency in [1.0, 2.0, 3.0] {
            let listener = std::net::TcpListener::bind(format!("127.0.0.{concurrency}:0")).unwrap();
            let body = Stat { concurrency, ..Stat::default() }.encode_to_vec();
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: protobuf\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let pod = async {
                let (mut socket, _) = listener.accept().unwrap();
                socket.write_all(&[head.as_bytes(), &body].concat()).unwrap();
                socket
            };
            let (load, mut socket) =
                tokio::join!(biased; load_within(&budget, listener.local_addr().unwrap()), pod);
            let _ = socket.write_all(b"unasked");
            pods.push(socket);
            assert_eq!(load, Ok(concurrency));
        }
        assert!(budget.take_spare(Domain::IPV4).is_some() && budget.take_spare(Domain::IPV4).is_none());
    }

    #[tokio::test]
    async fn a_pod_that_closes_its_connections_has_no_use_for_a_kept_one() {
        let spec = Spec::new(Source::Endpoints, definition("", "", 0)).unwrap();
        for (version, expected) in [("1.1", true), ("1.0", false)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let (endpoint, wanted) =
                (Endpoint::of_pod(address, "/").unwrap(), ScrapeRequest::new(&spec, None));
            let pod = async {
                let (mut socket, _) = listener.accept().await.unwrap();
                let body = Stat { concurrency: 7.0, ..Stat::default() }.encode_to_vec();
                let head = format!(
                    "HTTP/{version} 200 OK\r\nContent-Type: protobuf\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                socket.read_u8().await.unwrap();
                socket.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
                socket
            };
            let budget = FdBudget::new(100);
            let (scraped, _) = tokio::join!(scrape(address, &endpoint, &wanted, &budget), pod);
            assert_eq!((scraped.load.is_ok(), scraped.could_keep), (true, expected), "{version}");
        }
    }

    #[tokio::test]
    async fn a_closed_port_and_a_closed_connection_are_failures() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (load, ()) = tokio::join!(load_at(address), async move { drop(listener.accept().await) });
        assert_eq!([load, load_at(address).await], [Err(Reason::Reset), Err(Reason::Refused)]);
    }
}
