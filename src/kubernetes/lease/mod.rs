//! Leadership: only the holder of a Lease writes, and only to the revisions that no other shard does.
//!
//! The rules are in `election` and `layout`, and here is their I/O. Every update carries the version that was read,
//! so of two that race, one fails.

pub mod election;
mod layout;
pub mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use metrics::{describe_gauge, gauge};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::fence::Fence;
use super::store::Key;
use crate::config::KubernetesConfig;
use crate::revision::Shard;
use crate::revision::clock::Clock;
use election::{Election, LeaseSnapshot};
use record::{Index, Record, Selection, index_of, name_of};

/// The label of the Leases that hold state, whose value is the install's name. They are many, and elect nobody.
pub const STATE_OF: &str = "burstscale/state-of";
const LEADER: &str = "burstscale_leader";
const RESIZING: &str = "burstscale_resizing";

pub struct Leadership {
    api: Api<Lease>,
    install: String,
    selection: Selection,
    shard: Shard,
    name: String,
    /// Our Lease, with whose name our writes are signed.
    pub lease: Key,
    identity: String,
    duration: Duration,
    pub fence: Fence,
    /// The revisions to scrape and decide on, and since when it has been those.
    pub watched: watch::Sender<(Vec<Shard>, Instant)>,
}

impl Leadership {
    pub fn new(client: kube::Client, config: &KubernetesConfig, shard: Shard) -> Self {
        let namespace =
            config.lease_namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        // Random, because a restarted container has the host name of the process before it.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "burstscale".to_owned());
        let name = name_of(&config.lease_name, shard.index());
        Self {
            lease: Key { namespace: namespace.as_str().into(), name: name.as_str().into() },
            api: Api::namespaced(client, &namespace),
            install: config.lease_name.clone(),
            selection: Selection::of(config),
            shard,
            name,
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            duration: config.lease_duration,
            fence: Fence::default(),
            watched: watch::Sender::new((vec![shard], Instant::now())),
        }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Runs until it is dropped.
    pub async fn campaign(&self, clock: Clock) {
        describe_gauge!(LEADER, "1 while this replica holds the Lease, and so is the one that writes.");
        describe_gauge!(
            RESIZING,
            "1 while the shards differ on their count, or stand in for one that was shut down."
        );
        let mut election = Election::new(self.shard, self.identity.as_str().into(), self.duration);
        let (mut was_leader, mut was_failing, mut was_hurried) = (false, false, false);
        loop {
            gauge!(LEADER).set(u8::from(was_leader));
            gauge!(RESIZING).set(u8::from(election.layout.is_resizing));
            let before = election.layout.clone();
            let result = timeout(election.margin(), self.claim(&mut election, clock)).await;
            let result = result.context("no answer").flatten();
            if let (Err(error), false) = (&result, was_failing) {
                warn!(
                    lease = self.name,
                    error = %error.root_cause(),
                    "cannot claim the Lease, without which nothing is scaled; it takes get, list, create and update on leases"
                );
            }
            was_failing = result.is_err();
            self.log_changes(&before, &election.layout);
            was_hurried = !was_hurried && matches!(result, Ok(true));
            if was_hurried {
                continue;
            }
            if std::mem::replace(&mut was_leader, self.fence.term().is_some()) != was_leader {
                info!(
                    lease = self.name,
                    "{}",
                    if was_leader { "became the leader" } else { "no longer the leader" }
                );
                gauge!(LEADER).set(u8::from(was_leader));
            }
            sleep(election.interval()).await;
        }
    }

    fn log_changes(&self, before: &layout::Layout, layout: &layout::Layout) {
        if layout.due != before.due && (before.count > 0 || layout.due != [self.shard]) {
            let shares = Vec::from_iter(layout.due.iter().map(ToString::to_string)).join(", ");
            info!(lease = self.name, count = layout.count, shares, "the shards' layout has changed");
        }
    }

    /// Lists the Leases and renews ours. Returns whether the next round is due at once.
    async fn claim(&self, election: &mut Election, clock: Clock) -> Result<bool> {
        let asked_at = Instant::now();
        let mut leases = self.read().await?;
        let renewal = election.observe(LeaseSnapshot {
            asked_at,
            now: Instant::now(),
            wall: Timestamp::now(),
            leases: leases.iter().map(|(&index, lease)| (index, Record::of(lease))).collect(),
        });
        self.follow(election, clock);
        let Some(renewal) = renewal else { return Ok(false) };
        let written = self.write(leases.remove(&self.shard.index()), &renewal.record).await;
        let is_hurried = match written {
            Ok(_) => election.renewed(&renewal, Instant::now(), clock.now()),
            Err(kube::Error::Api(status)) if status.code == 409 => {
                election.end();
                false
            }
            Err(error) => return Err(error.into()),
        };
        self.follow(election, clock);
        if let Some((index, record)) = election.retirement().filter(|_| !is_hurried)
            && let Some(lease) = leases.remove(&index)
        {
            let result = timeout(election.interval(), self.write(Some(lease), &record)).await;
            debug!(
                lease = name_of(&self.install, index),
                done = matches!(result, Ok(Ok(_))),
                "retiring a Lease"
            );
        }
        Ok(is_hurried)
    }

    fn follow(&self, election: &Election, clock: Clock) {
        let watched = election.watched();
        if self.watched.borrow().0 != watched {
            self.watched.send_replace((watched, Instant::now()));
        }
        self.fence.expect_late_writes(election.late_writes_until);
        self.fence.set_scope(&election.scope);
        match election.ends {
            Some(ends) => self.fence.extend(clock.now(), ends),
            None => _ = self.fence.end(),
        }
    }

    /// All the install's Leases.
    async fn read(&self) -> Result<BTreeMap<Index, Lease>> {
        let ours = |lease: Lease| Some((index_of(&self.install, &lease.name_any())?, lease));
        let is_shared =
            |entry: &(Index, Lease)| self.selection.is_shared(self.shard.index(), entry.0, &entry.1);
        Ok(self
            .api
            .list(&ListParams::default().labels(&format!("!{STATE_OF}")))
            .await?
            .into_iter()
            .filter_map(ours)
            .filter(is_shared)
            .collect())
    }

    /// Updates the Lease that was read, or creates our own if none was.
    async fn write(&self, read: Option<Lease>, record: &Record) -> kube::Result<Lease> {
        let (exists, mut lease) = (read.is_some(), read.unwrap_or_default());
        record.write_to(&mut lease);
        self.selection.write_to(&mut lease);
        let name = lease.metadata.name.get_or_insert_with(|| self.name.clone()).clone();
        if exists {
            self.api.replace(&name, &PostParams::default(), &lease).await
        } else {
            self.api.create(&PostParams::default(), &lease).await
        }
    }

    /// Lets a successor take over at once. Call it only after the end of the term, and when nothing campaigns any more.
    pub async fn resign(&self) {
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().is_some_and(|holder| holder == self.identity) {
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = timeout(Duration::from_secs(2), release).await.context("no answer").flatten() {
            warn!(error = %error.root_cause(), "cannot give up the Lease; it will run out by itself");
        }
    }
}
