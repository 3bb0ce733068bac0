//! Other installs of burstscale, whose workloads are left to them.
//!
//! An install signs its writes with the name of its Lease: as the field manager of a workload's replicas, and in an
//! annotation on its EndpointSlice. So only who may change a workload can claim it. A claim stands for as long as that
//! Lease is renewed, and says that its holder scales the workload.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use tokio::time::{Instant, sleep, timeout};

use crate::kubernetes::cache::{Cache, Install, Objects, Workload};
use crate::kubernetes::lease::record::{Record, Selection};
use crate::kubernetes::store::Key;
use crate::revision::RevisionId;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The clock skew allowed for a Lease that is seen for the first time, whose age only another machine's clock tells.
const MAX_SKEW: Duration = Duration::from_secs(300);

/// The Lease of the other install that has the workload.
pub fn rival<'a>(objects: &'a Objects, id: &'a RevisionId, workload: &'a Workload) -> Option<&'a Key> {
    let installs = &objects.installs;
    objects
        .claims(id, workload)
        .find(|lease| installs.is_ours(lease) || installs.stands(lease, id, workload))
        .filter(|lease| !installs.is_ours(lease))
}

/// Reads the Leases that claims name, until it is dropped.
pub async fn follow(client: kube::Client, cache: Arc<Cache>) {
    let mut seen = BTreeMap::new();
    loop {
        let named: BTreeSet<Key> = {
            let objects = cache.objects();
            let claimed = objects.index.claimed_by_others.iter();
            let all = claimed.filter_map(|id| Some(objects.claims(id, objects.workloads.get(id)?))).flatten();
            all.filter(|lease| !objects.installs.is_ours(lease)).cloned().collect()
        };
        let mut listed = BTreeMap::new();
        for key in &named {
            let api = Api::<Lease>::namespaced(client.clone(), &key.namespace);
            let install = match timeout(REQUEST_TIMEOUT, api.get_opt(&key.name)).await {
                Ok(Ok(Some(lease))) => Some(Arc::new(classify(key, &lease, &mut seen))),
                Ok(Ok(None)) => Some(Arc::new(Install::Gone)),
                _ => cache.objects().installs.others.shared(key).cloned(),
            };
            listed.extend(install.map(|install| (key.clone(), install)));
        }
        seen.retain(|key, _| named.contains(key));
        if !listed.is_empty() || cache.objects().installs.others.all().next().is_some() {
            cache.change(|objects| objects.installs.others.replace(None, listed));
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// `seen` has each Lease's last renewal, and when we first saw that. Two durations allow for the install's own
/// failover.
fn classify(key: &Key, lease: &Lease, seen: &mut BTreeMap<Key, (Option<Timestamp>, Instant)>) -> Install {
    let Record { renewed, duration, claim, .. } = Record::of(lease);
    let since =
        seen.get(key).filter(|(last, _)| *last == renewed).map_or_else(Instant::now, |&(_, since)| since);
    seen.insert(key.clone(), (renewed, since));
    let lasts = duration.unwrap_or_default() * 2;
    let age = |at: Timestamp| Duration::try_from(Timestamp::now().duration_since(at)).unwrap_or_default();
    match Selection::read(lease) {
        Some(selection)
            if since.elapsed() < lasts && renewed.is_some_and(|at| age(at) < lasts + MAX_SKEW) =>
        {
            Install::Running { selection, writes: claim.writes.clone() }
        }
        _ => Install::Gone,
    }
}
