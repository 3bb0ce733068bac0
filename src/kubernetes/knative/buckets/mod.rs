//! Standing in for Knative's autoscaler, by holding all of its bucket Leases.
//!
//! Knative's own replicas then write nothing, and forward the activators' reports to the address in the Leases.
//!
//! The daemon claims each free Lease as `POD_NAME_POD_IP`, marks it `burstscale/holder`, and points the bucket's
//! Service at itself.

pub mod bucket;
mod plan;
pub mod report_path;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{join_all, join3, try_join_all};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use metrics::{describe_gauge, gauge};
use strum::VariantArray;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::autoscaler::budget::MAX_WRITE_DELAY;
use crate::config::{KubernetesConfig, StandIn};
use crate::kubernetes::backoff::{describe, status_of};
use crate::kubernetes::cache::{Cache, Objects};
use crate::kubernetes::fence::Fence;
use crate::kubernetes::objects::bucket_name;
use crate::kubernetes::store::Key;
use crate::revision::clock::Clock;
use bucket::Bucket;
use plan::{ClaimState, Holder, Step};
use report_path::{PROBE_INTERVAL, ReportPath};

const LEASES: &str = "burstscale_knative_leases";
const HELD: &str = "burstscale_knative_leases_held";
const HOLDERS: &str = "burstscale_knative_lease_holders";
const HANDED_BACK: &str = "burstscale_knative_handed_back";
const BLOCKED: &str = "burstscale_knative_reports_blocked";
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The time allowed for releasing the Leases at a shutdown.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// Who scales Knative's revisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InCharge {
    Us,
    /// Another replica of ours, or Knative's, which forwards a report to whichever replica needs it.
    Other(IpAddr),
    #[default]
    Nobody,
}

/// What the stat socket shares with the campaign.
pub struct StatSocketLink {
    pub holder: watch::Receiver<InCharge>,
    pub report_path: Arc<ReportPath>,
}

pub struct Buckets {
    api: Api<Lease>,
    namespace: String,
    /// Where Knative's activators send their reports.
    autoscaler_host: String,
    ip: IpAddr,
    /// `PODNAME_PODIP`. A restarted container has the identity of the process before it, and goes on with its Leases.
    identity: String,
    duration: Duration,
    pub cluster_domain: String,
    pub fence: Arc<Fence>,
    in_charge: watch::Sender<InCharge>,
    report_path: Arc<ReportPath>,
    /// A Lease has changed, or what we know of the cluster.
    changed: Notify,
    was_cache_fresh: AtomicBool,
    is_knative_in_charge: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    buckets: BTreeMap<String, Bucket>,
    partial_since: Option<Instant>,
    gave_up_at: Option<Instant>,
    /// A take-over is remembered, since a Lease can be deleted with its annotations, or released without them.
    is_taken_over: bool,
    /// When we let go because no report came. Cleared once Knative has stepped in.
    blocked_at: Option<Instant>,
    /// True from that moment until a replica of ours is in charge again, or a hand-back.
    was_blocked: bool,
}

impl Buckets {
    pub fn new(client: kube::Client, config: &KubernetesConfig, stand_in: &StandIn) -> Result<Self> {
        let variable = |name| {
            let value = std::env::var(name).ok().filter(|it| !it.is_empty());
            value.with_context(|| format!("kubernetes: knative-action: scale takes the variable {name}"))
        };
        let ip: IpAddr = variable("POD_IP")?.parse().context("kubernetes: POD_IP")?;
        let listen = stand_in.stat_listen;
        if !listen.ip().is_unspecified() && listen.ip() != ip {
            warn!(%listen, %ip, "Knative forwards reports to POD_IP, where stat-listen is not; without them nothing wakes");
        }
        Ok(Self {
            api: Api::namespaced(client, &config.knative_namespace),
            namespace: config.knative_namespace.clone(),
            autoscaler_host: format!(
                "autoscaler.{}.svc.{}",
                config.knative_namespace, stand_in.cluster_domain
            ),
            ip,
            // Knative splits it at the one underscore.
            identity: format!("{}_{ip}", variable("POD_NAME")?.replace('_', "-")),
            duration: config.lease_duration,
            cluster_domain: stand_in.cluster_domain.clone(),
            fence: Arc::default(),
            in_charge: watch::Sender::default(),
            report_path: Arc::default(),
            changed: Notify::new(),
            was_cache_fresh: AtomicBool::new(false),
            is_knative_in_charge: AtomicBool::new(false),
            state: Mutex::default(),
        })
    }

    pub fn is_knative_in_charge(&self) -> bool {
        self.is_knative_in_charge.load(Ordering::Relaxed)
    }

    pub fn stat_socket_link(&self) -> StatSocketLink {
        StatSocketLink { holder: self.in_charge.subscribe(), report_path: self.report_path.clone() }
    }

    /// Starts a round at once if the cache has a change that bears on the Leases.
    pub fn prompt(&self, objects: &mut Objects) {
        let touched = objects.bucket_leases.take_touched().len()
            + objects.leader_election.take_touched().len()
            + objects.knative_autoscalers.take_touched().len();
        let is_fit = objects.is_fresh_for_knative();
        let was_fit = self.was_cache_fresh.swap(is_fit, Ordering::Relaxed);
        if touched > 0 || was_fit != is_fit {
            self.changed.notify_one();
        }
    }

    /// Runs until it is dropped. The three loops are apart, so that the Services and the probes cannot delay a renewal.
    pub async fn campaign(&self, cache: &Cache, clock: Clock) {
        join3(self.keep_leases(cache, clock), self.keep_services(), self.probe_report_path()).await;
    }

    async fn until_in_charge(&self) {
        let _ = self.in_charge.subscribe().wait_for(|&holder| holder == InCharge::Us).await;
    }

    async fn keep_services(&self) {
        let (client, mut was_failing) = (self.api.clone().into_client(), false);
        loop {
            self.until_in_charge().await;
            let names = Vec::from_iter(self.state.lock().await.buckets.keys().cloned());
            let point_here = async |name: &String| {
                service::point_at(self.ip, &Key::new(&self.namespace, name)?, &client, &self.fence).await
            };
            let result: Result<()> = join_all(names.iter().map(point_here)).await.into_iter().collect();
            let error = result.err().filter(|error| !is_conflict(error) && self.fence.term().is_some());
            if let Some(error) = error.as_ref().filter(|_| !was_failing) {
                warn!(
                    error = describe(error),
                    "cannot lead the buckets' Services here, so in a mesh no report comes"
                );
            }
            was_failing = error.is_some();
            sleep(self.duration.min(PROBE_INTERVAL)).await;
        }
    }

    async fn probe_report_path(&self) {
        loop {
            self.until_in_charge().await;
            tokio::join!(self.report_path.probe(&self.autoscaler_host), sleep(PROBE_INTERVAL));
        }
    }

    async fn keep_leases(&self, cache: &Cache, clock: Clock) {
        describe_gauge!(
            LEASES,
            "Knative's bucket Leases. Whoever holds one scales its share of the revisions."
        );
        describe_gauge!(HELD, "The bucket Leases that this replica holds. It writes only while that is all.");
        describe_gauge!(
            HOLDERS,
            "The bucket Leases by who holds them: us, a peer of ours, knative or nobody."
        );
        describe_gauge!(
            HANDED_BACK,
            "1 while the Leases are left to Knative: before a take-over, and after a hand-back."
        );
        describe_gauge!(
            BLOCKED,
            "1 if no report reaches this replica while it is in charge, or it let go for that reason."
        );
        let (mut was_in_charge, mut was_failing) = (false, false);
        loop {
            let mut state = self.state.lock().await;
            let result = self.round(&mut state, cache, clock).await;
            let error = result.as_ref().err().filter(|error| !is_conflict(error));
            if let Some(error) = error.filter(|_| !was_failing) {
                warn!(error = %error.root_cause(), "cannot claim Knative's Leases; it takes get, create and update on leases");
            }
            was_failing = error.is_some();
            let is_in_charge = self.fence.term().is_some();
            if std::mem::replace(&mut was_in_charge, is_in_charge) != is_in_charge {
                info!(
                    "{}",
                    if is_in_charge {
                        "took over from Knative's autoscaler"
                    } else {
                        "no longer scaling for Knative"
                    }
                );
            }
            self.publish(&state);
            let next = if result.is_ok() { self.next_round(&state) } else { Instant::now() + RETRY_DELAY };
            drop(state);
            let _ = timeout_at(next, self.changed.notified()).await;
        }
    }

    /// The watch only prompts a round. Each reads the Leases afresh, so that it need not be up to date.
    async fn round(&self, state: &mut State, cache: &Cache, clock: Clock) -> Result<()> {
        let (names, is_ready, is_knative_ready) = {
            let objects = cache.objects();
            let is_knative_ready = objects.knative_autoscalers.all().any(|(_, pod)| pod.ready.is_some());
            (names(&objects), objects.is_fresh_for_knative(), is_knative_ready)
        };
        // An old set of names is dropped only once it is gone, and cannot be held any more.
        state
            .buckets
            .retain(|name, bucket| names.contains(name) || bucket.holder(&self.identity) != Holder::Nobody);
        names.into_iter().for_each(|name| _ = state.buckets.entry(name).or_insert_with(Bucket::new));
        self.read(state).await?;

        state.is_taken_over |= state.buckets.values().any(Bucket::is_taken_over);
        state.is_taken_over &= !state.buckets.values().any(Bucket::is_handed_back);
        let holders = self.holders(state);
        self.follow_report_path(state, &holders, is_knative_ready);
        let claim_state = ClaimState {
            is_taken_over: state.is_taken_over,
            blocked: state.blocked_at.map(|it| it.elapsed()),
            is_ready,
            partial_for: state.partial_since.map(|it| it.elapsed()),
            gave_up: state.gave_up_at.map(|it| it.elapsed()),
        };
        if holders.iter().any(|&it| it != Holder::Us) {
            self.fence.end();
        }
        if plan::plan(&holders, claim_state) == Step::Yield {
            if state.partial_since.take().is_some() {
                state.gave_up_at = Some(Instant::now());
            }
            return self.release(state).await;
        }
        let is_due = |it: &Bucket| match it.holder(&self.identity) {
            Holder::Us => !it.exists() || it.renewed_at.is_none_or(|at| at.elapsed() >= self.duration / 3),
            holder => holder == Holder::Nobody,
        };
        if state.buckets.values().any(|bucket| is_due(bucket) && bucket.is_abandoned(&self.identity)) {
            self.fence.expect_late_writes(clock.now() + MAX_WRITE_DELAY);
        }
        let claims = state.buckets.iter_mut().filter(|(_, it)| is_due(it));
        let claims = join_all(
            claims.map(|(name, bucket)| bucket.claim(&self.api, name, &self.identity, self.duration)),
        );
        let claimed = timeout(self.duration / 3, claims).await.context("no answer")?;

        let renewals = state
            .buckets
            .values()
            .map(|bucket| bucket.renewed_at.filter(|_| bucket.holder(&self.identity) == Holder::Us));
        // `None` is the least.
        let oldest = renewals.min().flatten();
        if let Some(at) = oldest {
            self.fence.extend(clock.now(), at + self.duration * 2 / 3);
        }
        let is_partial = oldest.is_none() && self.holders(state).contains(&Holder::Us);
        state.partial_since = is_partial.then(|| state.partial_since.unwrap_or_else(Instant::now));
        claimed.into_iter().collect()
    }

    fn follow_report_path(&self, state: &mut State, holders: &[Holder], is_knative_ready: bool) {
        if self.fence.term().is_none() {
            self.report_path.end_silence();
        }
        if self.fence.term().is_some() || holders.contains(&Holder::Peer) || !state.is_taken_over {
            state.was_blocked = false;
        }
        if holders.iter().all(|&holder| holder == Holder::Knative) {
            state.blocked_at = None;
        }
        if is_knative_ready && self.report_path.loses_reports() {
            warn!(
                "Knative's autoscaler cannot forward reports to stat-listen, so nothing would wake; giving up its Leases"
            );
            (state.blocked_at, state.was_blocked) = (Some(Instant::now()), true);
        }
    }

    async fn read(&self, state: &mut State) -> Result<()> {
        let reads = state
            .buckets
            .iter_mut()
            .map(async |(name, bucket)| self.api.get_opt(name).await.map(|lease| bucket.see(lease)));
        timeout(self.duration / 3, try_join_all(reads)).await.context("no answer")??;
        Ok(())
    }

    async fn release(&self, state: &mut State) -> Result<()> {
        self.fence.end();
        self.fence.drain().await;
        let ours = state.buckets.iter_mut().filter(|(_, it)| it.holder(&self.identity) == Holder::Us);
        let releases = join_all(ours.map(|(name, it)| it.release(&self.api, name)));
        timeout(self.duration / 3, releases).await.context("no answer")?.into_iter().collect()
    }

    fn holders(&self, state: &State) -> Vec<Holder> {
        state.buckets.values().map(|it| it.holder(&self.identity)).collect()
    }

    /// When a Lease of ours is due for renewal, or another's runs out.
    fn next_round(&self, state: &State) -> Instant {
        let (now, period) = (Instant::now(), self.duration / 3);
        let times = state
            .buckets
            .values()
            .flat_map(|bucket| [Some(bucket.runs_out_at()), bucket.renewed_at.map(|at| at + period)]);
        times.flatten().filter(|&at| at > now).fold(now + period, Instant::min)
    }

    fn publish(&self, state: &State) {
        let holders = self.holders(state);
        let count = |holder| holders.iter().filter(|&&it| it == holder).count() as f64;
        let is_current = |bucket: &&Bucket| {
            bucket.holder(&self.identity) == Holder::Us && Instant::now() < bucket.runs_out_at()
        };
        // Leases that we could not renew in time may be anybody's by now.
        let held = state.buckets.values().filter(is_current).count() as f64;
        let is_knatives = count(Holder::Knative) > 0.0 && count(Holder::Us) + count(Holder::Peer) == 0.0;
        self.is_knative_in_charge.store(is_knatives, Ordering::Relaxed);
        gauge!(LEASES).set(holders.len() as f64);
        gauge!(HELD).set(held);
        for &holder in Holder::VARIANTS {
            let lapsed = count(Holder::Us) - held;
            let leases = match holder {
                Holder::Us => held,
                Holder::Nobody => count(holder) + lapsed,
                _ => count(holder),
            };
            gauge!(HOLDERS, "holder" => <&str>::from(holder)).set(leases);
        }
        gauge!(HANDED_BACK).set(u8::from(!state.is_taken_over));
        gauge!(BLOCKED).set(u8::from(state.was_blocked || self.report_path.is_silent()));
        let is_anothers =
            |bucket: &&Bucket| matches!(bucket.holder(&self.identity), Holder::Peer | Holder::Knative);
        let other = state.buckets.values().filter(is_anothers).find_map(Bucket::address);
        let in_charge = if self.fence.term().is_some() {
            InCharge::Us
        } else {
            other.map_or(InCharge::Nobody, InCharge::Other)
        };
        self.in_charge.send_if_modified(|old| std::mem::replace(old, in_charge) != in_charge);
    }

    /// Lets a successor take over at once. Call it once `campaign` has been dropped.
    pub async fn resign(&self) {
        let release = async {
            let state = &mut self.state.lock().await;
            self.read(state).await?;
            self.release(state).await
        };
        if let Err(error) = timeout(RELEASE_TIMEOUT, release).await.context("no answer").flatten() {
            warn!(error = %error.root_cause(), "cannot give up Knative's Leases; they will run out by themselves");
        }
    }
}

/// Somebody else was quicker, which the next round will show.
fn is_conflict(error: &anyhow::Error) -> bool {
    status_of(error).is_some_and(|status| status.code == 409)
}

/// The Lease names of every set of buckets that a replica of Knative's may go by: those that exist, and the one that is
/// configured.
fn names(objects: &Objects) -> BTreeSet<String> {
    let mut counts = BTreeSet::from_iter(
        objects.bucket_leases.all().filter_map(|(key, _)| bucket_name::count_in(&key.name)),
    );
    // As a StatefulSet, Knative's autoscaler runs without Leases, and one of ours would not keep it from writing.
    let ignores_leases =
        counts.is_empty() && objects.knative_autoscalers.all().any(|(_, pod)| !pod.is_draining);
    if objects.is_fresh_for_knative() && !ignores_leases {
        let configured =
            objects.leader_election.all().find_map(|(_, it)| it.0.get("buckets")?.trim().parse().ok());
        counts.extend(configured.or(counts.is_empty().then_some(1)));
    }
    counts.into_iter().flat_map(bucket_name::names).collect()
}
