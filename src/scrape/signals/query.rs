//! Asking a Prometheus server for a signal's total.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::latest::Latest;
use crate::autoscaler::sample::{Failure, Reason};
use crate::autoscaler::settings::Query;
use crate::autoscaler::signal::value_of;
use crate::config::PrometheusAccess;
use crate::prometheus::api::{self, Answer};
use crate::prometheus::client::{QueryClient, QueryError};
use crate::revision::Spec;
use crate::scrape::Client;

/// How long a query may take, unless `scrape-timeout` is longer.
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
/// One value with its labels takes a few hundred bytes.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

type Total = Answer<Option<f64>>;

/// Each server's client, by its URL. Queries share it, and so take turns on a few connections.
#[derive(Default)]
pub struct QueryClients(Mutex<HashMap<String, Arc<QueryClient>>>);

impl QueryClients {
    async fn get(&self, url: String, access: PrometheusAccess) -> Result<Arc<QueryClient>, Failure> {
        if let Some(known) = self.0.lock().get(&url).filter(|known| known.access == access) {
            return Ok(known.clone());
        }
        let new = Arc::new(QueryClient::new(url.clone(), access).await?);
        self.0.lock().insert(url, new.clone());
        Ok(new)
    }
}

pub struct Poller {
    latest: Arc<Mutex<Latest<Total>>>,
    _task: AbortOnDropHandle<()>,
}

impl Poller {
    pub fn start(client: &Arc<Client>, spec: &Spec, query: &Query) -> Self {
        let limit = spec.scrape_timeout.max(MIN_TIMEOUT);
        let latest = Arc::new(Mutex::new(Latest::new(query.interval + limit)));
        let (client, query, needs_a_listing) = (client.clone(), query.clone(), spec.source.is_a_cluster());
        let task = QueryTask { client, query, needs_a_listing };
        Self {
            _task: AbortOnDropHandle::new(tokio::spawn(task.keep_querying(limit, latest.clone()))),
            latest,
        }
    }

    /// The total, whether it is stale, and why. A partial answer has a total and is stale, so it can raise the count
    /// and cannot lower it.
    pub fn latest(&self) -> (Option<f64>, bool, Option<Failure>) {
        match self.latest.lock().get() {
            Ok(None) => (None, true, None),
            Ok(Some(Answer { data, partial })) => {
                let failure = partial
                    .map(|why| Failure::new(Reason::MissingMetric, format!("the answer is partial: {why}")));
                (data, failure.is_some(), failure)
            }
            Err(failure) => (None, true, Some(failure)),
        }
    }
}

struct QueryTask {
    client: Arc<Client>,
    query: Query,
    /// Whether the query comes from an annotation, and so may use only a server that the config lists.
    needs_a_listing: bool,
}

impl QueryTask {
    async fn keep_querying(self, limit: Duration, latest: Arc<Mutex<Latest<Total>>>) {
        let (client, mut turns) = (self.client.clone(), interval(self.query.interval));
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut claim, mut hangs) = (client.budget.claim(), false);
        loop {
            turns.tick().await;
            let keeps = client.budget.keeps(&mut claim);
            let ask = async {
                let _permit = if claim.has_permit() {
                    None
                } else {
                    Some(client.budget.transient_permit(hangs).await?)
                };
                self.ask(keeps).await
            };
            let result = timeout(limit, ask).await;
            hangs = result.is_err();
            if !keeps {
                claim.give_up_permit();
            }
            let timed_out = |_| Err(Failure::new(Reason::Timeout, format!("no whole answer in {limit:?}")));
            latest.lock().put(result.unwrap_or_else(timed_out).map(Some));
        }
    }

    /// Unless it `keeps` a connection, the query has a client of its own, which closes that.
    async fn ask(&self, keeps: bool) -> Result<Total, Failure> {
        let ((url, access), shared) = (self.server()?, &self.client.query_clients);
        let server = match keeps {
            true => shared.get(url, access).await?,
            false => Arc::new(QueryClient::new(url, access).await?),
        };
        let answer = server.get("query", &[("query", &self.query.query)], MAX_ANSWER_BYTES, api::value).await;
        let is_the_servers_fault = match &answer {
            Err(QueryError::Status { status, .. }) => !matches!(status.as_u16(), 400 | 422),
            other => matches!(other, Err(QueryError::Transport(_))),
        };
        // The next client reads the CA file again, and its connections may lead to another replica.
        if is_the_servers_fault {
            shared.0.lock().remove(&server.url);
        }
        let mut answer = answer?;
        answer.data = answer.data.map(|number| value_of(number, self.query.if_nan)).transpose()?;
        // What a partial answer lacks is not known to be absent.
        if answer.partial.is_none() {
            let empty =
                || Failure::new(Reason::MissingMetric, "the answer is empty; if-absent can give it a value");
            answer.data = Some(answer.data.or(self.query.if_absent).ok_or_else(empty)?);
        }
        Ok(answer)
    }

    /// The server to ask, by the current config. A revision keeps its last good settings, which may name a server
    /// that has since been taken off the list.
    fn server(&self) -> Result<(String, PrometheusAccess), Failure> {
        let listed = self.client.prometheus.load();
        let found = match &self.query.prometheus {
            Some(url) => match listed.get(url) {
                Some(access) => Some((url.clone(), access.clone())),
                None => (!self.needs_a_listing).then(|| (url.clone(), PrometheusAccess::default())),
            },
            None if listed.len() == 1 => {
                listed.iter().map(|(url, access)| (url.clone(), access.clone())).next()
            }
            None => None,
        };
        found.ok_or_else(|| {
            Failure::new(Reason::Unreachable, "it names no server that the daemon's config lists")
        })
    }
}
