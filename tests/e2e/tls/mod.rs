//! TLS on each listener and hop, and the API's token.

mod api;
mod other_clients;
mod requests;
mod scrapes;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::request_path::client::{Body, HOST, full, soon};
use crate::support::pki::{Ca, Secret};
use crate::support::{Daemon, Outcome, Page, burstscale, poll, tls_provider};

const FAILURES: &str = "burstscale_tls_failures_total";

/// Certificates that a client of `ca` must refuse, each with the reason and the words for it.
fn faulty(ca: &Ca) -> [(Secret, &'static str, &'static str); 5] {
    [
        (ca.issue_for("other.test"), "wrong_name", "is wanted, and it is for other.test"),
        (ca.issue_dated(2000, 2001), "expired", "its certificate expired at 2001-01-01T00:00:00Z"),
        (ca.issue_dated(3000, 3001), "not_yet_valid", "its certificate is not valid until 3000-01-01"),
        (Ca::new().issue(), "unknown_ca", "its certificate is from an unknown CA"),
        (ca.itself(), "ca_as_leaf", "its certificate is a CA's own"),
    ]
}

#[derive(Clone)]
struct Client(ClientConfig);

impl Client {
    /// It shows no certificate.
    fn trusting(secret: &Secret) -> Self {
        Self::new(secret, None)
    }

    fn new(trusted: &Secret, own: Option<&Secret>) -> Self {
        let certificates = |path| CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&trusted.ca));
        let builder = ClientConfig::builder_with_provider(tls_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        Self(match own {
            Some(own) => {
                let key = PrivateKeyDer::from_pem_file(&own.key).unwrap();
                builder.with_client_auth_cert(certificates(&own.cert).collect(), key).unwrap()
            }
            None => builder.with_no_client_auth(),
        })
    }

    fn offering(&self, protocols: &[&str]) -> Self {
        let mut config = self.0.clone();
        config.alpn_protocols = protocols.iter().map(|it| it.as_bytes().to_vec()).collect();
        Self(config)
    }

    async fn handshake(&self, address: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
        let (socket, name) = (TcpStream::connect(address).await?, "localhost".try_into().unwrap());
        soon(TlsConnector::from(Arc::new(self.0.clone())).connect(name, socket)).await
    }

    /// On a new connection, in the protocol that the server chooses.
    async fn send(
        &self,
        address: SocketAddr,
        path: &str,
        headers: &[(&str, &str)],
        body: Body,
    ) -> anyhow::Result<Response<Incoming>> {
        let stream = self.handshake(address).await?;
        let request = headers.iter().fold(Request::builder(), |it, (name, value)| it.header(*name, *value));
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            let (mut sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let request = request.method("POST").uri(format!("https://{HOST}{path}"));
            return Ok(soon(sender.send_request(request.body(body)?)).await?);
        }
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let method = if hyper::body::Body::is_end_stream(&body) { "GET" } else { "POST" };
        Ok(soon(sender.send_request(request.method(method).uri(path).header("host", HOST).body(body)?))
            .await?)
    }

    /// The status and the body as one text, or the error.
    async fn get(&self, address: SocketAddr, path: &str, headers: &[(&str, &str)]) -> String {
        match self.send(address, path, headers, full("")).await {
            Ok(response) => format!("{} {}", response.status().as_u16(), text(response).await),
            Err(error) => format!("{error:#}"),
        }
    }

    async fn page(&self, process: &Daemon) -> Page {
        Page::parse(text(self.send(process.address(), "/metrics", &[], full("")).await.unwrap()).await)
    }
}

async fn text(response: Response<Incoming>) -> String {
    String::from_utf8_lossy(&soon(response.into_body().collect()).await.unwrap().to_bytes()).into_owned()
}

fn status(daemon: &Daemon, more: &[&str]) -> Outcome {
    Outcome::of(burstscale(&["status", "--daemon", &daemon.address().to_string()]).args(more))
}

async fn status_shows(daemon: &Daemon, revision: &str, fragment: &str) {
    let shown = poll(async || status(daemon, &[revision]).text().contains(fragment).then_some(())).await;
    assert!(shown.is_some(), "no {fragment:?} in {}", status(daemon, &[revision]));
}

async fn counts(process: &Daemon, side: &str, reason: &str) {
    let labels = [("side", side), ("reason", reason)];
    process.eventually(&format!("{labels:?}"), |page| page.value(FAILURES, &labels) > Some(0.0)).await;
}
