//! Permits to send a request to a pod, and an orderly queue for them.

mod health;
mod order;
mod outlook;

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

pub use health::Verdict;
pub use order::Ticket;

use super::open_files::FileShare;
use super::upstream::Upstream;
use crate::net::tls::Connector;
use health::{Health, HealthState, PAUSE, TRIAL_PERIOD};
use order::{Handover, Order};
use outlook::Outlook;

/// A pod's counts change only under the limiter's lock. They are atomics so that a permit can
/// outlive the pod's entry in the list.
struct Pod {
    upstream: Arc<Upstream>,
    taken: AtomicUsize,
    /// This is locked after the limiter, if both are.
    health: Mutex<Health>,
}

impl Pod {
    fn is_good(&self) -> bool {
        self.health.lock().standing == HealthState::Good
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Denied {
    QueueFull,
    /// No pod can be expected, for the given cause.
    NoPod(String),
    Closed,
}

#[derive(Default)]
struct State {
    /// The pods, each with its number of permits.
    pods: Vec<(Arc<Pod>, usize)>,
    /// Pods that left the list with requests under way, which still count if they come back.
    absent: Vec<Arc<Pod>>,
    /// The queue never has an entry while a pod has a free permit.
    queue: BTreeMap<Ticket, oneshot::Sender<Arc<Pod>>>,
    tickets: u64,
    order: Order,
    /// Where the search begins, so that equally loaded pods take turns.
    turn: usize,
    is_closed: bool,
}

impl State {
    fn take_ticket(&mut self, arrived: Instant) -> Ticket {
        self.tickets += 1;
        Ticket { arrived, number: self.tickets }
    }

    fn take_permit(&mut self) -> Option<Arc<Pod>> {
        self.take_permit_among(|_| true)
    }

    fn take_permit_among(&mut self, is_eligible: impl Fn(&Pod) -> bool) -> Option<Arc<Pod>> {
        let is_any_good = self.pods.iter().any(|(pod, permits)| *permits > 0 && pod.is_good());
        let from_turn = self.pods.iter().enumerate().cycle().skip(self.turn).take(self.pods.len());
        let (index, (pod, _)) = from_turn
            .filter(|(_, (pod, permits))| {
                is_eligible(pod) && pod.taken.load(Relaxed) < pod.health.lock().permits(*permits, is_any_good)
            })
            .min_by_key(|(_, (pod, _))| pod.taken.load(Relaxed))?;
        pod.taken.fetch_add(1, Relaxed);
        self.turn = index + 1;
        Some(pod.clone())
    }

    fn admit_waiters(&mut self) {
        while !self.queue.is_empty()
            && let Some(pod) = self.take_permit()
            && let Some(waiter) = self.order.take_next(&mut self.queue)
        {
            // A waiter leaves the queue before it drops its receiver, so this arrives.
            let _ = waiter.send(pod);
        }
    }

    fn release(&mut self, pod: &Pod) {
        pod.taken.fetch_sub(1, Relaxed);
        self.absent.retain(|pod| pod.taken.load(Relaxed) > 0);
        self.admit_waiters();
    }
}

pub struct Limiter {
    pub outlook: Outlook,
    state: Mutex<State>,
    max_waiting: usize,
    /// The TLS settings for every pod.
    tls: Option<Connector>,
    pub(super) files: Arc<FileShare>,
}

impl Limiter {
    pub fn new(max_waiting: usize) -> Arc<Self> {
        Self::with_tls(max_waiting, None)
    }

    pub fn with_tls(max_waiting: usize, tls: Option<Connector>) -> Arc<Self> {
        Arc::new(Self {
            outlook: Outlook::default(),
            state: Mutex::default(),
            max_waiting,
            tls,
            files: Arc::default(),
        })
    }

    /// A limiter in plain HTTP, whose requests take their open files from the same share.
    pub fn for_another_port(&self) -> Arc<Self> {
        let (outlook, state) = Default::default();
        Arc::new(Self { outlook, state, max_waiting: self.max_waiting, tls: None, files: self.files.clone() })
    }

    /// Pods that stay keep their requests and connections.
    pub fn set_pods(&self, permits: impl Iterator<Item = (SocketAddr, usize)>) {
        let mut state = self.state.lock();
        let absent = std::mem::take(&mut state.absent);
        let known = state.pods.drain(..).map(|(pod, _)| pod).chain(absent);
        let mut old: HashMap<_, _> = known.map(|pod| (pod.upstream.address, pod)).collect();
        let new = |address| Pod {
            upstream: Upstream::new(address, self.tls.clone()),
            taken: 0.into(),
            health: Mutex::default(),
        };
        state.pods = permits
            .map(|(address, permits)| (old.remove(&address).unwrap_or_else(|| new(address).into()), permits))
            .collect();
        state.absent = old.into_values().filter(|pod| pod.taken.load(Relaxed) > 0).collect();
        state.admit_waiters();
    }

    pub fn has_pods(&self) -> bool {
        !self.state.lock().pods.is_empty()
    }

    /// Why a request has had no permit.
    pub fn shortage(&self) -> (&'static str, Option<String>) {
        let what = if self.has_pods() { "no pod had room" } else { "no pod was ready" };
        (what, self.outlook.cause())
    }

    /// Turns away the requests that wait, and all that come later.
    pub fn close(&self) {
        *self.state.lock() = State { is_closed: true, ..State::default() };
    }

    /// Takes a permit if one is free now. That jumps no queue, since the queue is empty while a permit is free.
    pub fn try_acquire(self: &Arc<Self>) -> Option<Permit> {
        let pod = self.state.lock().take_permit()?;
        Some(Permit { limiter: self.clone(), pod, handover: None })
    }

    /// As [`Self::try_acquire`], but passes over the pod at `full`, whose direct requests are not counted here.
    pub fn try_acquire_elsewhere(self: &Arc<Self>, full: IpAddr) -> Option<Permit> {
        let pod = self.state.lock().take_permit_among(|pod| pod.upstream.address.ip() != full)?;
        Some(Permit { limiter: self.clone(), pod, handover: None })
    }

    /// A place in the order of arrival, for a request that may join the queue later.
    pub fn take_ticket(&self, arrived: Instant) -> Ticket {
        self.state.lock().take_ticket(arrived)
    }

    pub fn is_queue_full(&self) -> bool {
        self.state.lock().queue.len() >= self.max_waiting
    }

    pub fn is_queue_half_full(&self) -> bool {
        self.state.lock().queue.len() >= self.max_waiting / 2
    }

    /// Waits for a permit at the least loaded pod. `ticket` is `None` at first, and is kept for a
    /// further try. Dropping the future leaves the queue.
    pub async fn acquire(
        self: &Arc<Self>,
        arrived: Instant,
        ticket: &mut Option<Ticket>,
    ) -> Result<Permit, Denied> {
        let mut waiter = {
            let mut state = self.state.lock();
            let is_new = ticket.is_none();
            let ticket = *ticket.get_or_insert_with(|| state.take_ticket(arrived));
            if let Some(pod) = state.take_permit() {
                return Ok(Permit { limiter: self.clone(), pod, handover: None });
            } else if state.is_closed {
                return Err(Denied::Closed);
            } else if is_new && state.queue.len() >= self.max_waiting {
                return Err(Denied::QueueFull);
            }
            let (sender, admitted) = oneshot::channel();
            state.queue.insert(ticket, sender);
            Waiter { limiter: self, ticket, admitted }
        };
        let pod = tokio::select! {
            biased;
            admitted = &mut waiter.admitted => admitted.map_err(|_| Denied::Closed)?,
            // Boxed, or every request's future would have its size.
            cause = Box::pin(self.outlook.until_hold_expires()) => return Err(Denied::NoPod(cause)),
        };
        let handover = Some(Handover { waited: arrived.elapsed(), is_lost: true });
        Ok(Permit { limiter: self.clone(), pod, handover })
    }
}

struct Waiter<'a> {
    limiter: &'a Limiter,
    ticket: Ticket,
    admitted: oneshot::Receiver<Arc<Pod>>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        state.queue.remove(&self.ticket);
        if let Ok(unclaimed) = self.admitted.try_recv() {
            state.release(&unclaimed);
        }
    }
}

/// Room for one request at a pod, until it is dropped.
pub struct Permit {
    limiter: Arc<Limiter>,
    pod: Arc<Pod>,
    /// Present if the request has waited in the queue.
    handover: Option<Handover>,
}

impl Permit {
    /// The try at the pod has ended while the client still waited. Without this call, the request counts as lost.
    pub fn ended_in_time(&mut self) {
        self.handover.iter_mut().for_each(|handover| handover.is_lost = false);
    }

    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.pod.upstream
    }

    /// Keeps requests away from a pod that fails them, and tries it again with back-off.
    pub fn record(&self, verdict: Verdict) {
        if verdict == Verdict::Answered {
            let has_recovered = self.pod.health.lock().answered();
            if has_recovered {
                self.limiter.state.lock().admit_waiters();
            }
            return;
        }
        let mut state = self.limiter.state.lock();
        let avoided = state.pods.iter().filter(|(pod, _)| !pod.is_good()).count();
        let mut health = self.pod.health.lock();
        // The last good pod goes on getting requests, and would be logged at every third.
        let should_log = health.standing == HealthState::Good
            && (verdict == Verdict::Refused || avoided + 1 < state.pods.len());
        let Some(backoff) = health.failed(verdict, 2 * avoided >= state.pods.len()) else { return };
        let recovery = recover(Arc::downgrade(&self.limiter), Arc::downgrade(&self.pod), backoff);
        health.recovery = Some(AbortOnDropHandle::new(tokio::spawn(recovery)));
        drop(health);
        // If it was the last good pod, the others are no longer avoided.
        state.admit_waiters();
        drop(state);
        if should_log {
            warn!(pod = %self.pod.upstream.address, cause = ?verdict, "avoiding a pod until it answers again");
        }
    }
}

async fn recover(limiter: Weak<Limiter>, pod: Weak<Pod>, backoff: Duration) {
    let rest = backoff.saturating_sub(PAUSE);
    for (wait, next) in
        [(PAUSE, HealthState::Avoided), (rest, HealthState::OnTrial), (TRIAL_PERIOD, HealthState::Good)]
    {
        tokio::time::sleep(wait).await;
        let Some((limiter, pod)) = limiter.upgrade().zip(pod.upgrade()) else { return };
        let mut state = limiter.state.lock();
        pod.health.lock().standing = next;
        state.admit_waiters();
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        if let Some(handover) = self.handover {
            state.order.record(handover);
        }
        state.release(&self.pod);
    }
}

#[cfg(test)]
mod tests;
