//! Reports from Knative's activators, read off their metrics endpoints.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::activator_metrics;
use crate::autoscaler::settings::Metric;
use crate::kubernetes::objects::Pod;
use crate::kubernetes::store::{Key, Store};
use crate::net::client;
use crate::revision::clock::Clock;
use crate::revision::{Registry, Revision};

/// The timeout of a scrape is under the time for which a report stands.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The metrics endpoint is off unless Knative was asked for it, so it may never come.
const RETRY_DELAY: Duration = Duration::from_secs(4);

pub struct Activators {
    registry: Arc<Registry>,
    clock: Clock,
    scraping: HashMap<Key, AbortOnDropHandle<()>>,
}

impl Activators {
    pub fn new(registry: Arc<Registry>, clock: Clock) -> Self {
        Self { registry, clock, scraping: HashMap::new() }
    }

    pub fn follow(&mut self, pods: &mut Store<Pod>) {
        for (key, _) in pods.take_touched() {
            self.scraping.remove(&key);
            let address =
                pods.get(&key).and_then(|pod| pod.address(pod.named_port("metrics").unwrap_or(9090)));
            if let Some(address) = address {
                let task = keep_scraping(key.name.clone(), address, self.registry.clone(), self.clock);
                self.scraping.insert(key, AbortOnDropHandle::new(tokio::spawn(task)));
            }
        }
    }
}

async fn keep_scraping(activator: Arc<str>, address: SocketAddr, registry: Arc<Registry>, clock: Clock) {
    let mut has_logged = false;
    loop {
        let Err(error) = scrape_until_failure(&activator, address, &registry, clock, &mut has_logged).await;
        if !std::mem::replace(&mut has_logged, true) {
            info!(
                activator = &*activator,
                error = %error.root_cause(),
                "cannot read this activator's page, so the requests that it holds are unseen; \
                 set metrics-protocol: prometheus in Knative's config-observability"
            );
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn scrape_until_failure(
    activator: &str,
    address: SocketAddr,
    registry: &Registry,
    clock: Clock,
    is_failing: &mut bool,
) -> Result<std::convert::Infallible> {
    let url = format!("http://{address}/metrics").parse()?;
    let client = client::builder_for(&url)?.timeout(TIMEOUT).build()?;
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut was_capped = false;
    loop {
        seconds.tick().await;
        let response = http::Response::from(client.get(url.clone()).send().await?);
        let mut parser = activator_metrics::parser();
        let read = crate::net::body::stream(response, activator_metrics::MAX_RESPONSE_BYTES, |chunk| {
            parser.push(chunk)
        })
        .await;
        let metrics =
            read.and_then(|()| activator_metrics::read(parser)).map_err(|failure| anyhow!(failure))?;
        if !std::mem::replace(&mut was_capped, metrics.is_capped) && metrics.is_capped {
            warn!(
                activator,
                revisions = metrics.reports.len(),
                "this activator's page has reached its cap of series, 2,000 by default, so the requests that it \
                 holds for further revisions are unseen; raise OTEL_GO_X_CARDINALITY_LIMIT in its environment"
            );
        }
        for (id, load) in metrics.reports {
            // The response has no rate of requests, so it cannot speak for a revision that scales on that.
            // Nor need it while we scale, and get the activators' own reports.
            let is_fit = |revision: &Arc<Revision>| {
                revision.spec().settings.metric == Metric::Concurrency && revision.leader_since().is_none()
            };
            if let Some(revision) = registry.get(&id).filter(is_fit) {
                revision.report(activator, load, None, clock.now());
            }
        }
        if std::mem::take(is_failing) {
            info!(activator, "this activator's page can be read now");
        }
    }
}
