//! One scrape of one pod, over a connection that is kept when there is room for it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::FutureExt;
use http::header::{ACCEPT, CONNECTION, HOST, USER_AGENT};
use http::{HeaderValue, Request};
use tokio::io::AsyncReadExt;

use super::fd_budget::{Claim, FdBudget};
use super::names::Names;
use super::permits::{Permit, Permits};
use super::response::{self, ScrapeError, ScrapeRequest};
use super::signals::{QueryClients, UsageBoard};
use super::telemetry::Telemetry;
use super::{connect, exchange, one_off};
use crate::autoscaler::sample::{Failure, PodLoad, Reason};
use crate::config::PrometheusServers;
use crate::net::errors::failure;
use crate::net::reloadable::Reloadable;
use crate::net::secrets::Secrets;
use crate::net::tls::{Connector, Terms};
use crate::net::tokens::Tokens;
use crate::net::{Transport, client, socket};
use crate::protocol::stats::{self, Stat};
use crate::revision::{Endpoint, Spec};

/// The most redirects that a scrape follows, all within one server, such as from `/metrics` to `/metrics/`.
const MAX_REDIRECTS: usize = 3;
/// A handshake can take 1 ms of CPU. Thousands that were begun at once would all time out, and be begun again for ever.
const MAX_HANDSHAKES: usize = 256;

pub fn timed_out(spec: &Spec) -> Failure {
    let detail = format!("no whole answer in {:?}; scrape-timeout can allow more", spec.scrape_timeout);
    Failure::new(Reason::Timeout, detail)
}

/// A pod's own connection, which closes when the pod is dropped.
#[derive(Default)]
pub struct Connection {
    stream: Option<Transport>,
    /// What `pod-tls` was when `stream` was opened, if that verified it.
    terms: Option<Box<Terms>>,
    claim: Option<Claim>,
    /// Where a redirect led, for as long as that endpoint answers.
    moved_to: Option<Box<Endpoint>>,
}

/// What each `scrape-token-file` holds.
#[derive(Default)]
pub struct ScrapeTokens {
    /// The token files that revisions name.
    pub by_path: HashMap<Arc<Path>, Arc<Reloadable<Tokens>>>,
    /// The config's top-level token file. A queue-proxy asks for no token, and is not sent this one.
    pub default: Option<Arc<Reloadable<Tokens>>>,
}

impl ScrapeTokens {
    fn header(&self, wanted: &ScrapeRequest<'_>) -> Option<HeaderValue> {
        let tokens = match &wanted.spec.scrape_token_file {
            Some(path) => self.by_path.get(path),
            None => self.default.as_ref().filter(|_| !wanted.is_stats()),
        };
        tokens?.get().header()
    }
}

pub struct Client {
    pub telemetry: Telemetry,
    /// The Prometheus servers that the current config lists.
    pub prometheus: ArcSwap<PrometheusServers>,
    /// The TLS settings for https, in place of the system's roots.
    pub pod_tls: ArcSwapOption<Connector>,
    pub tokens: ArcSwap<ScrapeTokens>,
    pub usage: UsageBoard,
    pub(super) budget: FdBudget,
    pub(super) query_clients: QueryClients,
    handshakes: Permits,
    names: Names,
}

impl Client {
    pub fn new(open_file_limit: usize) -> Self {
        Self {
            telemetry: Telemetry::register(),
            prometheus: ArcSwap::default(),
            pod_tls: ArcSwapOption::empty(),
            tokens: ArcSwap::default(),
            usage: UsageBoard::default(),
            budget: FdBudget::new(open_file_limit),
            query_clients: QueryClients::default(),
            handshakes: Permits::new(MAX_HANDSHAKES),
            names: Names::default(),
        }
    }

    /// `hangs` says that the pod timed out last time.
    pub async fn scrape(
        &self,
        endpoint: &Endpoint,
        wanted: &ScrapeRequest<'_>,
        connection: &mut Connection,
        hangs: bool,
    ) -> Result<PodLoad, Failure> {
        if wanted.is_nothing() {
            return Ok(PodLoad::default());
        }
        let token = self.tokens.load().header(wanted);
        let wanted = &ScrapeRequest { authorization: token.as_ref(), ..*wanted };
        let claim = connection.claim.get_or_insert_with(|| self.budget.claim());
        let keeps = self.budget.keeps(claim);
        let _permit =
            if claim.has_permit() { None } else { Some(self.budget.transient_permit(hangs).await?) };
        let (mut redirects, mut moved_to, mut could_keep) = (0, connection.moved_to.take(), false);
        let load = loop {
            let endpoint = moved_to.as_deref().unwrap_or(endpoint);
            let read = match endpoint.address().filter(|_| !endpoint.is_https()) {
                Some(address) if !keeps && connection.stream.is_none() => {
                    let scraped = one_off::scrape(address, endpoint, wanted, &self.budget).await;
                    could_keep = scraped.could_keep;
                    scraped.load
                }
                _ => self.scrape_and_keep(endpoint, wanted, connection, hangs).await,
            };
            let next =
                read.as_ref().err().and_then(|error| endpoint.redirected_to(error.location.as_deref()?));
            match next.filter(|_| redirects < MAX_REDIRECTS) {
                Some(next) => (redirects, moved_to) = (redirects + 1, Some(Box::new(next))),
                None => break read.map_err(|unread| unread.failure),
            }
        };
        connection.moved_to = moved_to.filter(|_| load.is_ok());
        // A pod that has no use for a kept connection must not count among those that share them.
        if connection.stream.is_none() && !(could_keep && load.is_ok()) {
            connection.claim = None;
        } else if !keeps {
            if let Some(stream) = connection.stream.take() {
                // A reset, because thousands of orderly closes a second would each linger for a minute.
                let _ = stream.socket().set_zero_linger();
            }
            connection.claim.iter_mut().for_each(Claim::give_up_permit);
        }
        match (load, &token) {
            (Err(failure), Some(token)) => {
                let mut secrets = Secrets::default();
                secrets.add(token.as_bytes());
                Err(Failure::new(failure.reason, secrets.redact(&failure.detail)))
            }
            (load, _) => load,
        }
    }

    /// Scrapes on the pod's connection, or on a new one that takes its place.
    async fn scrape_and_keep(
        &self,
        endpoint: &Endpoint,
        wanted: &ScrapeRequest<'_>,
        Connection { stream, terms, .. }: &mut Connection,
        hangs: bool,
    ) -> Result<PodLoad, ScrapeError> {
        let pod_tls = endpoint.is_https().then(|| self.pod_tls.load_full()).flatten();
        let has_the_same_terms = match (&pod_tls, &terms) {
            (Some(tls), Some(terms)) => tls.still_has(terms),
            (tls, terms) => tls.is_none() && terms.is_none(),
        };
        if !has_the_same_terms {
            (*stream, *terms) = (None, pod_tls.as_ref().map(|tls| Box::new(tls.terms())));
        }
        stream.take_if(|stream| !is_quiet(stream));
        let connect = || async {
            let _permit = if endpoint.is_https() { Some(self.handshake_permit(hangs).await?) } else { None };
            connect::to_endpoint(endpoint, wanted.spec, &self.names, pod_tls.as_deref()).await
        };
        // Boxed, so that the usual case does not carry this one's size.
        exchange::scrape(stream, || Box::pin(connect()), endpoint, wanted).await
    }

    async fn handshake_permit(&self, hangs: bool) -> Result<Permit<'_>, Failure> {
        let busy = || Failure::new(Reason::TooManyHandshakes, "the daemon is busy with other TLS handshakes");
        self.handshakes.acquire(hangs).await.ok_or_else(busy)
    }

    /// Scrapes through a Service on a new connection, since a kept one would lead to the same pod each time.
    pub async fn scrape_service(
        &self,
        host: &str,
        address: SocketAddr,
        spec: &Spec,
        hangs: bool,
    ) -> Result<Stat, Failure> {
        let _permit = self.budget.transient_permit(hangs).await?;
        let mut request = Request::get(Endpoint::DEFAULT_PATH);
        if let Some(max_wait) = ScrapeRequest::new(spec, None).max_wait_microseconds() {
            request = request.header(stats::MAX_WAIT, max_wait);
        }
        let request = request
            .header(HOST, host)
            .header(ACCEPT, stats::CONTENT_TYPE)
            .header(USER_AGENT, client::USER_AGENT)
            .header(CONNECTION, "close")
            .body(Default::default())
            .map_err(|error| failure(&error))?;
        let socket = connect::to_address(address).await?;
        let read = socket::exchange(socket, request, response::stats_body).await;
        stats::decode_whole(&read.map_err(|error| failure(&error))?.0?)
    }

    /// Scrapes one pod outside the schedule, and on a connection of its own.
    pub async fn scrape_once(&self, endpoint: &Endpoint, spec: &Spec) -> Result<PodLoad, Failure> {
        let (mut connection, wanted) = (Connection::default(), ScrapeRequest::new(spec, None));
        tokio::time::timeout(spec.scrape_timeout, self.scrape(endpoint, &wanted, &mut connection, false))
            .await
            .map_err(|_| timed_out(spec))?
    }
}

/// What a pod sent unasked, such as a 408 before it closes, is not the next answer. This makes no system
/// call unless something has come.
fn is_quiet(stream: &mut Transport) -> bool {
    match stream {
        Transport::Plain(socket) => {
            socket.try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        }
        Transport::Tls(_) => stream.read_u8().now_or_never().is_none(),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::autoscaler::settings::tests::definition;
    use crate::revision::Source;

    #[tokio::test]
    async fn handshakes_past_the_limit_are_not_begun_and_no_pod_is_blamed() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Endpoint::of_pod(silent.local_addr().unwrap(), "/").unwrap().with_https(true);
        let client = Client { handshakes: Permits::new(2), ..Client::new(1000) };
        let spec = Spec::new(Source::Endpoints, definition("", "", 0)).unwrap();
        let held = join_all([false; 2].map(|hangs| client.handshake_permit(hangs))).await;
        let reason = client.scrape_once(&endpoint, &spec).await.unwrap_err().reason;
        assert!(
            reason == Reason::TooManyHandshakes && reason.is_own_shortage() && held.iter().all(Result::is_ok)
        );
        silent.set_nonblocking(true).unwrap();
        assert!(silent.accept().is_err());
    }
}
