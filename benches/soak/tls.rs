//! The one certificate that every process has, its renewal, and the clients' side of TLS.

use std::{cell::RefCell, collections::HashSet, sync::Arc};

use fastrand::Rng;
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{
    e2e::{
        self,
        pki::{Ca, Secret},
    },
    journal::Journal,
    run::Round,
};

pub struct Tls {
    ca: Ca,
    /// For `localhost`, 127.0.0.1 and every workload.
    pub secret: Secret,
    client: ClientConfig,
    shown: RefCell<HashSet<CertificateDer<'static>>>,
}

impl Tls {
    pub fn new() -> Self {
        let (ca, mut roots) = (Ca::new(), RootCertStore::empty());
        let secret = ca.issue();
        roots.add(CertificateDer::from_pem_file(&secret.ca).unwrap()).unwrap();
        let mut client = ClientConfig::builder_with_provider(e2e::tls_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        // A resumed session shows no certificate.
        client.resumption = Resumption::disabled();
        Self { ca, secret, client, shown: RefCell::default() }
    }

    pub async fn renew(&self, journal: &Journal, round: &Round, mut rng: Rng) {
        while round.pause(&mut rng, 10..30).await {
            journal.note("renewals of the certificate", &self.secret.cert);
            self.secret.swap(self.ca.issue().texts());
        }
    }

    pub async fn handshake(
        &self,
        stream: TcpStream,
        name: String,
        is_h2: bool,
    ) -> anyhow::Result<TlsStream<TcpStream>> {
        let mut config = self.client.clone();
        config.alpn_protocols = vec![if is_h2 { "h2" } else { "http/1.1" }.into()];
        let stream = TlsConnector::from(Arc::new(config)).connect(name.try_into()?, stream).await?;
        self.shown.borrow_mut().extend(stream.get_ref().1.peer_certificates().into_iter().flatten().cloned());
        Ok(stream)
    }

    /// How many different certificates the clients have been shown.
    pub fn shown(&self) -> usize {
        self.shown.borrow().len()
    }
}
