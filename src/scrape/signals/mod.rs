//! Reading a revision's signals.
//!
//! Each source leaves its latest result, and the owner takes them all once a second, so that no slow source holds
//! up a decision. The round scrapes the metrics endpoint that has the load. Any other endpoint, and each query, has
//! a task of its own. So has an app's endpoint whose gauges only add to its sidecar's load. CPU and memory are read
//! for a whole namespace, by the cluster's reader.

mod collector;
mod endpoints;
mod latest;
mod query;
mod usage;

use std::sync::Arc;

use tracing::{info, warn};

pub use collector::SignalCollector;
pub use query::QueryClients;
pub use usage::UsageBoard;

use super::Client;
use crate::autoscaler::sample::{Failure, Reason};
use crate::autoscaler::settings::{Signal, SignalSource};
use crate::autoscaler::signal::{Reading, UsageTracker};
use crate::revision::{LoadSource, PodSet, RevisionId, Spec};
use endpoints::MetricsEndpoints;
use query::Poller;

pub struct SignalSources {
    client: Arc<Client>,
    spec: Arc<Spec>,
    /// Present while a signal is a resource.
    usage: Option<Arc<usage::Slot>>,
    endpoints: MetricsEndpoints,
    /// Each signal's state, in the order of the settings.
    states: Vec<State>,
    are_app_gauges_failing: bool,
}

#[derive(Default)]
struct State {
    /// The poller of a signal that is a query.
    poller: Option<Poller>,
    tracker: UsageTracker,
    total: Option<f64>,
    is_failing: bool,
}

impl SignalSources {
    /// Keeps `sources` in step with the revision, and empty while the round reads all that it needs.
    pub fn follow(
        sources: &mut Option<Box<Self>>,
        client: &Arc<Client>,
        spec: &Arc<Spec>,
        pods: &Arc<PodSet>,
    ) {
        if spec.settings.signals.is_empty() && !matches!(spec.load_source, LoadSource::SidecarAndMetrics(_)) {
            *sources = None;
            return;
        }
        let new = || {
            Box::new(Self {
                client: client.clone(),
                spec: spec.clone(),
                usage: None,
                endpoints: MetricsEndpoints::default(),
                states: Vec::new(),
                are_app_gauges_failing: false,
            })
        };
        let sources = sources.get_or_insert_with(new);
        if sources.states.is_empty() || !Arc::ptr_eq(&sources.spec, spec) {
            sources.change_spec(client, spec);
        }
        sources.endpoints.follow(client, spec, pods);
    }

    /// What still reads the same thing goes on undisturbed.
    fn change_spec(&mut self, client: &Arc<Client>, spec: &Arc<Spec>) {
        let before = std::mem::replace(&mut self.spec, spec.clone());
        let mut old = Vec::from_iter(before.settings.signals.iter().zip(self.states.drain(..)));
        let is_alike = (before.scrape_timeout, before.source) == (spec.scrape_timeout, spec.source);
        for signal in &spec.settings.signals {
            let same = old
                .iter()
                .position(|(old, _)| is_alike && old.name == signal.name && old.source == signal.source);
            self.states.push(match (same, &signal.source) {
                (Some(index), _) => old.swap_remove(index).1,
                (None, SignalSource::Query(query)) => {
                    State { poller: Some(Poller::start(client, spec, query)), ..State::default() }
                }
                (None, SignalSource::Metric(_) | SignalSource::Resource(_)) => State::default(),
            });
        }
    }

    /// For each pod in order, the signals at the endpoint that the round scrapes. Empty if no pod has any.
    pub fn collectors(&self) -> &[Option<Arc<SignalCollector>>] {
        &self.endpoints.in_the_round
    }

    /// For each pod in order, the app's gauges that add to its sidecar's load. Empty if no pod has any.
    pub fn app_gauges(&self) -> &[Option<Arc<SignalCollector>>] {
        &self.endpoints.app_gauges
    }

    /// Warns once, until an app's gauges have been read again.
    fn log_app_gauges(&mut self, id: &RevisionId) {
        let outcomes = || self.endpoints.app_gauges.iter().flatten().map(|collector| collector.latest_load());
        match outcomes().find_map(Result::err) {
            Some(error) if !self.are_app_gauges_failing => {
                warn!(revision = %id, %error, "cannot read an app's gauges, so its sidecar alone gives the load");
                self.are_app_gauges_failing = true;
            }
            Some(_) => {}
            None => self.are_app_gauges_failing &= !outcomes().any(|it| matches!(it, Ok(Some(_)))),
        }
    }

    /// This second's readings, and why each stale one is stale. `ready_pods` is `None` while it is not known.
    pub fn read(
        &mut self,
        id: &RevisionId,
        ready_pods: Option<u32>,
    ) -> (Vec<Reading>, Vec<(Arc<str>, Failure)>) {
        self.log_app_gauges(id);
        let ask = || self.usage.take().unwrap_or_else(|| self.client.usage.ask(id));
        self.usage = self.spec.settings.has_resource_signal().then(ask);
        let usage = self.usage.as_ref().map_or(Ok(None), |slot| slot.lock().get());
        let (mut readings, mut problems) = (Vec::new(), Vec::new());
        for (signal, state) in self.spec.settings.signals.iter().zip(&mut self.states) {
            let (total, stale, failure) = match (&signal.source, &state.poller) {
                (SignalSource::Resource(_), _) if ready_pods == Some(0) => (None, false, None),
                (SignalSource::Resource(metric), _) => {
                    let total = usage.clone().and_then(|usage| {
                        usage.map(|usage| state.tracker.total(signal, metric, &usage)).transpose()
                    });
                    total.map_or_else(
                        |failure| (None, true, Some(failure)),
                        |total| (total, total.is_none(), None),
                    )
                }
                (_, Some(poller)) => poller.latest(),
                (_, None) => self.endpoints.total(&signal.name, ready_pods, state.total),
            };
            let (name, failure) = (signal.name.clone(), failure.filter(|_| stale));
            match (&failure, state.is_failing) {
                (Some(error), false) => warn!(revision = %id, signal = &*name, %error, "a signal is stale"),
                (None, true) if !stale => {
                    info!(revision = %id, signal = &*name, "a signal can be read again")
                }
                _ => {}
            }
            (state.total, state.is_failing) = (total, stale && (state.is_failing || failure.is_some()));
            if stale {
                let unread = || Failure::new(Reason::MissingMetric, "not read yet");
                problems.push((
                    name.clone(),
                    failure.map_or_else(unread, |failure| with_advice(signal, failure)),
                ));
            }
            readings.push(Reading { name, total, stale });
        }
        (readings, problems)
    }
}

/// Names `fallback-pods` where a server cannot be read. A fault in a value comes with advice of its own.
fn with_advice(signal: &Signal, failure: Failure) -> Failure {
    let is_of_a_value =
        matches!(failure.reason, Reason::MissingMetric | Reason::InvalidValue | Reason::WrongType);
    if is_of_a_value || signal.fallback_pods.is_some() || matches!(signal.source, SignalSource::Metric(_)) {
        return failure;
    }
    let detail = format!("{} (fallback-pods can set a least count for such times)", failure.detail);
    Failure { detail: detail.into(), ..failure }
}
