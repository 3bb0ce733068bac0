//! Reading the metrics API for resource signals.
//!
//! Only a namespace with such a signal has a reader. One list serves all of its revisions, and the pods' requests
//! come from a watch that ends with the reader, so that no other pod's take memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backoff::{describe, status_of};
use super::cache::{Cache, Objects};
use super::store::{Key, Store};
use super::watch::{self, WatchScope};
use super::writer::Writer;
use crate::autoscaler::sample::{Failure, Reason};
use crate::autoscaler::signal::{PodFacts, PodUsage, Usage, UsageSample};
use crate::autoscaler::time::Second;
use crate::scrape::UsageBoard;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The wait after a failure, or a list without a sample.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
/// A sample's window is how often the API has a new one. Each is seen within this share of that time.
const READS_PER_WINDOW: u32 = 3;

type Samples = BTreeMap<Key, Arc<UsageSample>>;

/// Keeps a reader for each namespace in which a revision asks. Runs until it is dropped.
pub async fn follow(writer: Arc<Writer>) {
    let mut readers = BTreeMap::new();
    loop {
        let asking = writer.scrapes.usage.asking();
        readers.retain(|namespace, _| asking.contains_key(namespace));
        for namespace in asking.into_keys() {
            let start = || AbortOnDropHandle::new(tokio::spawn(read(writer.clone(), namespace.clone())));
            readers.entry(namespace.clone()).or_insert_with(start);
        }
        sleep(MIN_INTERVAL).await;
    }
}

async fn read(writer: Arc<Writer>, namespace: Arc<str>) {
    let (own, scope) = (
        Arc::new(Cache::new()),
        WatchScope { namespace: Some(namespace.to_string()), ..WatchScope::default() },
    );
    let watch = watch::follow(writer.client.clone(), scope.clone(), own.clone(), |it| &mut it.pod_facts);
    let poll = async {
        own.changed().await;
        loop {
            let listed =
                timeout(UsageBoard::TIMEOUT, watch::list::<UsageSample>(writer.client.clone(), &namespace))
                    .await;
            let samples = match listed {
                Ok(listed) => listed.map_err(|error| failure(&error, &namespace)),
                Err(_) => Err(Failure::new(
                    Reason::Timeout,
                    format!("the metrics API gave no answer in {:?}", UsageBoard::TIMEOUT),
                )),
            };
            publish(&writer, &namespace, &mut own.objects().pod_facts, &samples);
            let window = samples.into_iter().flatten().map(|(_, sample)| sample.window).min();
            let interval = window.map_or(DEFAULT_INTERVAL, |window| window / READS_PER_WINDOW);
            sleep(interval.clamp(MIN_INTERVAL, UsageBoard::MAX_INTERVAL)).await;
        }
    };
    tokio::join!(watch, poll);
}

fn publish(
    writer: &Writer,
    namespace: &str,
    facts: &mut Store<PodFacts>,
    samples: &Result<Samples, Failure>,
) {
    facts.take_touched();
    let (board, now) = (&writer.scrapes.usage, writer.clock.now());
    for id in board.asking().remove(namespace).unwrap_or_default() {
        let usage = match (samples, facts.problem()) {
            (Err(failure), _) => Err(failure.clone()),
            (_, Some(problem)) => Err(Failure::new(Reason::Unreachable, problem)),
            (Ok(samples), None) => {
                Ok(usage(&writer.cache.objects(), &id, facts, samples, now + writer.clock.wall_offset(now)))
            }
        };
        board.put(&id, usage);
    }
}

fn usage(objects: &Objects, id: &Key, facts: &Store<PodFacts>, samples: &Samples, at: Second) -> Usage {
    let workload = objects.workloads.get(id);
    let members: Vec<_> = match workload {
        Some(workload) => workload.members.pods(&objects.pods, id).collect(),
        None => objects
            .pods
            .within(&id.namespace)
            .filter(|(_, pod)| pod.revision.as_ref() == Some(&id.name))
            .collect(),
    };
    let pods = Vec::from_iter(members.into_iter().filter_map(|(key, _)| {
        let sample = samples.get(key).map(|sample| UsageSample::clone(sample));
        Some(PodUsage { name: key.name.clone(), facts: facts.shared(key)?.clone(), sample })
    }));
    Usage { at, replicas: workload.map_or(pods.len() as u32, |workload| workload.replicas), pods }
}

fn failure(error: &anyhow::Error, namespace: &str) -> Failure {
    let (reason, detail) = match status_of(error).map(|status| status.code) {
        Some(403) => (
            Reason::Status,
            format!("missing rights: list on pods.metrics.k8s.io in the namespace {namespace}"),
        ),
        Some(404) => {
            (Reason::Status, "the cluster has no metrics API: is metrics-server installed?".to_owned())
        }
        Some(code) => {
            (Reason::Status, format!("the metrics API answers HTTP {code}: {}", describe(error).trim()))
        }
        None => (Reason::Unreachable, format!("cannot read the metrics API: {}", describe(error))),
    };
    Failure::new(reason, detail)
}
