//! Asking a Prometheus server for a signal's total.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION};
use http::{HeaderValue, Response, StatusCode};
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::latest::{Latest, Outcome};
use crate::config::PrometheusFiles;
use crate::net::client;
use crate::revision::Spec;
use crate::sample::{Failure, Reason};
use crate::scrape::errors::failure;
use crate::scrape::{Client, page};
use crate::settings::Query;
use crate::wire::prometheus;

/// Unless `scrape-timeout` is longer.
const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_TOKEN_KIB: u64 = 16;
const LARGEST_CA_KIB: u64 = 1024;

pub struct Poller {
    latest: Arc<Mutex<Latest>>,
    _task: AbortOnDropHandle<()>,
}

impl Poller {
    pub fn start(client: &Arc<Client>, spec: &Spec, query: &Query) -> Self {
        let limit = spec.scrape_timeout.max(TIMEOUT);
        let latest = Arc::new(Mutex::new(Latest::new(query.interval + limit)));
        let (client, query, needs_a_listing) = (client.clone(), query.clone(), spec.source.is_a_cluster());
        let asker = Asker { client, query, needs_a_listing, kept: None };
        Self { _task: AbortOnDropHandle::new(tokio::spawn(asker.keep_asking(limit, latest.clone()))), latest }
    }

    pub fn latest(&self) -> Outcome {
        self.latest.lock().get()
    }
}

struct Asker {
    client: Arc<Client>,
    query: Query,
    /// It comes from an annotation.
    needs_a_listing: bool,
    /// Until a failure, so that a new CA file is then read.
    kept: Option<((String, PrometheusFiles), reqwest::Client)>,
}

impl Asker {
    async fn keep_asking(mut self, limit: Duration, latest: Arc<Mutex<Latest>>) {
        let (client, mut turns) = (self.client.clone(), interval(self.query.interval));
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut claim, mut hangs) = (client.budget.claim(), false);
        loop {
            turns.tick().await;
            let keeps = client.budget.keeps(&mut claim);
            let ask = async {
                let _passing =
                    if claim.has_permit() { None } else { Some(client.budget.in_passing(hangs).await?) };
                self.ask().await
            };
            let result = timeout(limit, ask).await;
            hangs = result.is_err();
            if !keeps {
                self.kept = None;
                claim.give_up_permit();
            }
            let timed_out = |_| Err(Failure::new(Reason::Timeout, format!("no whole answer in {limit:?}")));
            latest.lock().put(result.unwrap_or_else(timed_out).map(Some));
        }
    }

    async fn ask(&mut self) -> Result<f64, Failure> {
        let server = self.server()?;
        let url =
            Url::parse_with_params(&format!("{}/api/v1/query", server.0), [("query", &self.query.query)]);
        let url = url.map_err(|error| failure(&error))?;
        let http = match self.kept.take().filter(|(kept, _)| *kept == server) {
            Some((_, http)) => http,
            None => http_client(&url, server.1.ca.as_deref()).await?,
        };
        let mut request = http.get(url).header(ACCEPT, "application/json");
        if let Some(path) = &server.1.token {
            request = request.header(AUTHORIZATION, bearer(path).await?);
        }
        let body = body(request.send().await.map_err(|error| failure(&error))?.into()).await?;
        self.kept = Some((server, http));
        let empty =
            || Failure::new(Reason::MissingMetric, "the answer is empty; if-absent can give it a value");
        prometheus::value(&body)?.or(self.query.if_absent).ok_or_else(empty)
    }

    /// By the config as it is now. A revision keeps its last good settings, which may name a server that has
    /// since been taken off the list.
    fn server(&self) -> Result<(String, PrometheusFiles), Failure> {
        let listed = self.client.prometheus.load();
        let found = match &self.query.prometheus {
            Some(url) => match listed.get(url) {
                Some(files) => Some((url.clone(), files.clone())),
                None => (!self.needs_a_listing).then(|| (url.clone(), PrometheusFiles::default())),
            },
            None if listed.len() == 1 => {
                listed.iter().map(|(url, files)| (url.clone(), files.clone())).next()
            }
            None => None,
        };
        found.ok_or_else(|| {
            Failure::new(Reason::Unreachable, "it names no server that the daemon's config lists")
        })
    }
}

pub async fn http_client(url: &Url, ca_file: Option<&Path>) -> Result<reqwest::Client, Failure> {
    let builder = match ca_file {
        None => client::builder_for(url),
        Some(path) => {
            let unusable = |why| Failure::new(Reason::Tls, format!("ca-file {}: {why}", path.display()));
            let (pem, mut roots) =
                (read(path, LARGEST_CA_KIB).await.map_err(unusable)?, RootCertStore::empty());
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).map_while(Result::ok));
            if roots.is_empty() {
                return Err(unusable("it holds no certificate in PEM".to_owned()));
            }
            client::builder_trusting(roots)
        }
    };
    builder.map_err(|error| failure(&error))?.build().map_err(|error| failure(&error))
}

/// No failure shows what the file holds.
pub async fn bearer(path: &Path) -> Result<HeaderValue, Failure> {
    let unusable = |why| Failure::new(Reason::Unreachable, format!("token-file {}: {why}", path.display()));
    let bytes = read(path, LARGEST_TOKEN_KIB).await.map_err(unusable)?;
    let token = Some(bytes.trim_ascii()).filter(|it| !it.is_empty() && it.iter().all(u8::is_ascii_graphic));
    let header = token.and_then(|token| HeaderValue::from_bytes(&[b"Bearer ", token].concat()).ok());
    let mut header = header.ok_or_else(|| unusable("expected one word of printable ASCII".to_owned()))?;
    header.set_sensitive(true);
    Ok(header)
}

async fn read(path: &Path, largest_kib: u64) -> Result<Vec<u8>, String> {
    // A pipe would keep a thread waiting for ever.
    let file = tokio::fs::metadata(path).await.map_err(|error| error.to_string())?;
    if !file.is_file() || file.len() > largest_kib << 10 {
        return Err(format!("expected a file of at most {largest_kib} KiB"));
    }
    tokio::fs::read(path).await.map_err(|error| error.to_string())
}

async fn body(mut response: Response<reqwest::Body>) -> Result<Vec<u8>, Failure> {
    let (status, mut body) = (response.status(), Vec::new());
    // Prometheus says in the body what is wrong with a query.
    let is_refusal = status.is_client_error() || status.is_server_error();
    if is_refusal {
        *response.status_mut() = StatusCode::OK;
    }
    let read = page::stream(response, prometheus::LARGEST, |chunk| {
        body.extend_from_slice(chunk);
        Ok(())
    });
    let read = read.await;
    if is_refusal {
        let why = prometheus::complaint(&body).map(|it| format!(": {it}")).unwrap_or_default();
        return Err(Failure::new(Reason::Status, format!("HTTP {status}{why}")));
    }
    read.map(|()| body)
}
