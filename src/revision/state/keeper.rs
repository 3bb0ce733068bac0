//! The task that syncs one store with the revisions, and bounds how often.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{Answer, Store, StoredState};
use crate::autoscaler::memory::{MAX_AGE, Memory};
use crate::autoscaler::settings::PolicyName;
use crate::autoscaler::time::Second;
use crate::revision::clock::Clock;
use crate::revision::{Registry, Revision, RevisionId};

const TURN: Duration = Duration::from_secs(1);
const MAX_READS_A_TURN: usize = 200;
const MAX_SAVES_A_TURN: usize = 20;
const MAX_UNDER_WAY: usize = 4;
/// In seconds. Between these, a memory is saved each time that its age has doubled, since a young one changes most.
const MIN_SAVE_INTERVAL: i64 = 5;
const MAX_SAVE_INTERVAL: i64 = 300;
const RETRY_SECONDS: i64 = 15;
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the last saves may delay a stop.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const SWEEP_TIMEOUT: Duration = Duration::from_secs(600);
/// In seconds: how long state outlasts its revision, so that one which was removed by mistake loses nothing.
const KEPT_WHEN_GONE: i64 = 86_400;

/// Ends its task when dropped.
pub struct Keeper {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Keeper {
    pub fn start(store: impl Store, registry: Arc<Registry>, clock: Clock) -> Self {
        let stop = CancellationToken::new();
        let stopping = stop.clone();
        let task = tokio::spawn(async move {
            let (syncer, mut tracked) = (Syncer { store, registry, clock }, HashMap::new());
            tokio::select! {
                () = syncer.sync_forever(&mut tracked) => {}
                () = syncer.sweep_forever() => {}
                () = stopping.cancelled() => {}
            }
            if timeout(FLUSH_TIMEOUT, syncer.flush(&mut tracked)).await.is_err() {
                warn!("stopping before all that was learned is saved; the rest is as of its last save");
            }
        });
        Self { stop, task: AbortOnDropHandle::new(task) }
    }

    /// Saves every revision once more.
    pub async fn finish(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

struct Syncer<S> {
    store: S,
    registry: Arc<Registry>,
    clock: Clock,
}

/// What the keeper knows of a revision whose state it keeps.
struct Tracked {
    /// A revision of the same name that is added later starts afresh.
    revision: Weak<Revision>,
    writable_since: Option<Second>,
    /// The store has not been read since the revision came, or since this process began to write it.
    is_unread: bool,
    due: Second,
    /// Why the stored state was last set aside, and why the last sync failed. Neither is logged twice in a row.
    set_aside: Option<String>,
    failure: Option<String>,
}

struct Job<'a> {
    revision: Arc<Revision>,
    tracked: &'a mut Tracked,
    saves: bool,
}

type TrackedById = HashMap<RevisionId, Tracked>;

impl<S: Store> Syncer<S> {
    fn wall(&self) -> i64 {
        let now = self.clock.now();
        (now + self.clock.wall_offset(now)).0
    }

    async fn sync_forever(&self, tracked: &mut TrackedById) {
        let mut changes = self.registry.subscribe();
        changes.mark_changed();
        loop {
            if changes.borrow_and_update().has_changed() {
                self.follow_the_registry(tracked);
            }
            let (mut reads, mut saves) = (0..MAX_READS_A_TURN, 0..MAX_SAVES_A_TURN);
            let mut jobs = self.jobs(tracked, self.clock.now());
            jobs.retain_mut(|job| {
                job.saves &= !job.tracked.is_unread;
                (job.saves || job.tracked.is_unread)
                    && if job.saves { saves.next() } else { reads.next() }.is_some()
            });
            self.run(jobs).await;
            sleep(TURN).await;
        }
    }

    async fn flush(&self, tracked: &mut TrackedById) {
        self.follow_the_registry(tracked);
        let mut jobs = self.jobs(tracked, Second(i64::MAX));
        jobs.retain(|job| job.saves);
        self.run(jobs).await;
    }

    /// Tracks each revision whose state is kept.
    fn follow_the_registry(&self, all: &mut TrackedById) {
        let mut before = std::mem::take(all);
        for revision in self.registry.all() {
            if revision.spec().settings.policy != PolicyName::Goal || !self.store.is_for(&revision) {
                continue;
            }
            let known =
                before.remove(&revision.id).filter(|it| it.revision.as_ptr() == Arc::as_ptr(&revision));
            let tracked = known.unwrap_or_else(|| Tracked {
                revision: Arc::downgrade(&revision),
                writable_since: None,
                is_unread: true,
                due: Second::default(),
                set_aside: None,
                failure: None,
            });
            all.insert(revision.id.clone(), tracked);
        }
    }

    /// A job for each revision that is due by `until`, the longest overdue first.
    fn jobs<'a>(&self, all: &'a mut TrackedById, until: Second) -> Vec<Job<'a>> {
        let mut jobs = Vec::from_iter(all.values_mut().filter_map(|tracked| {
            let revision = tracked.revision.upgrade()?;
            let since = self.store.writable_since(&revision);
            if std::mem::replace(&mut tracked.writable_since, since) != since && since.is_some() {
                (tracked.is_unread, tracked.due) = (true, Second::default());
            }
            // Before its first decision, an autoscaler has nowhere to put a memory.
            let is_due = tracked.due <= until && revision.status().decision.is_some();
            is_due.then_some(Job { revision, saves: since.is_some(), tracked })
        }));
        jobs.sort_by_key(|job| job.tracked.due);
        jobs
    }

    async fn run(&self, jobs: Vec<Job<'_>>) {
        let syncs = Vec::from_iter(jobs.into_iter().map(|job| self.attempt(job)));
        stream::iter(syncs).buffer_unordered(MAX_UNDER_WAY).collect::<()>().await;
    }

    async fn attempt(&self, mut job: Job<'_>) {
        let result = timeout(SYNC_TIMEOUT, self.sync(&mut job)).await.context("no answer").flatten();
        let Job { revision, tracked, .. } = job;
        let failure = result.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(error) = failure.as_ref().filter(|_| tracked.failure != failure) {
            warn!(revision = %revision.id, error, "cannot keep what was learned; trying again");
        }
        tracked.is_unread &= failure.is_some();
        (tracked.failure, tracked.due) = (failure, self.clock.now() + result.unwrap_or(RETRY_SECONDS));
    }

    /// Returns the seconds until the next save.
    async fn sync(&self, Job { revision, tracked, saves }: &mut Job<'_>) -> Result<i64> {
        let (document, version) = self.store.read(&revision.id).await?;
        let stored = document.map(|document| self.open(&document, revision)).transpose();
        let set_aside = stored.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(reason) = set_aside.as_ref().filter(|_| tracked.set_aside != set_aside) {
            warn!(revision = %revision.id, reason, "set aside the stored state");
        }
        tracked.set_aside = set_aside;
        let stored = stored.ok().flatten();
        let stored_seconds = stored.as_ref().map(|(_, memory)| memory.watched_seconds);
        let watched_seconds = match revision.offer(stored).await.context("the revision has gone")? {
            Answer::Restored => {
                info!(revision = %revision.id, "restored what was learned");
                stored_seconds
            }
            Answer::Kept(Some(memory)) if *saves => {
                let document = StoredState::pack(&revision.id, &memory)?.to_document()?;
                self.store.write(revision, version, document).await?;
                debug!(revision = %revision.id, "saved what was learned");
                Some(memory.watched_seconds)
            }
            Answer::Kept(Some(_)) => stored_seconds,
            // A revision that has had no request is asked less and less often, too.
            Answer::Kept(None) => Some(self.clock.uptime().as_secs_f32()),
        };
        Ok((watched_seconds.unwrap_or(0.0) as i64).clamp(MIN_SAVE_INTERVAL, MAX_SAVE_INTERVAL))
    }

    fn open(&self, document: &[u8], revision: &Revision) -> Result<(StoredState, Memory)> {
        let stored = StoredState::parse(document)?;
        ensure!(stored.id == revision.id, "it is that of {}", stored.id);
        let memory = stored.unpack()?;
        memory.check(&revision.spec().settings, self.wall())?;
        Ok((stored, memory))
    }

    async fn sweep_forever(&self) {
        let is_abandoned = |id: Option<&RevisionId>, written_at: i64| {
            let age = self.wall().saturating_sub(written_at);
            let Some(id) = id else { return age > MAX_AGE };
            let is_gone = self.registry.is_complete()
                && self.registry.get(id).is_none()
                && self.registry.refusal(id).is_none();
            self.store.may_delete(id) && age > if is_gone { KEPT_WHEN_GONE } else { MAX_AGE }
        };
        loop {
            sleep(TURN).await;
            if !self.registry.is_complete() {
                continue;
            }
            match timeout(SWEEP_TIMEOUT, self.store.sweep(&is_abandoned)).await.context("no answer").flatten()
            {
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) => {
                    warn!(error = format!("{error:#}"), "cannot delete the state of revisions that are gone")
                }
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }
}
