//! Sharing out the open-file limit, so that scrapes leave room for listeners and for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use socket2::{Domain, Socket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

use super::permits::{Permit, Permits};
use crate::autoscaler::sample::{Failure, Reason};

/// 2³² over the golden ratio: any run of its multiples is spread evenly over the `u32`s.
const RANK_STEP: u32 = 0x9E37_79B9;
/// Claims in a row that share a rank, so that a shortage touches few revisions rather than a pod of each.
const CLAIMS_PER_RANK: u32 = 8;

/// A pod's wish to keep a connection open between scrapes.
///
/// When not all fit, the claims of low rank do. First come, first served would leave every new connection to
/// the same part of each second, which one core cannot keep up with.
pub struct Claim {
    rank: u32,
    permit: Option<OwnedSemaphorePermit>,
    _counted: Arc<()>,
}

impl Claim {
    pub fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    pub fn give_up_permit(&mut self) {
        self.permit = None;
    }
}

pub struct FdBudget {
    open_file_limit: usize,
    kept: Arc<Semaphore>,
    max_kept: usize,
    /// Each claim holds a reference.
    claims: Arc<()>,
    claims_made: AtomicU32,
    /// Permits for connections that last one scrape.
    transient: Permits,
    /// Sockets that can be connected again. Each stands for a transient permit that is free.
    spare: Mutex<Vec<(Domain, Socket)>>,
    has_warned: AtomicBool,
}

impl FdBudget {
    pub fn new(open_file_limit: usize) -> Self {
        // As many again are left for listeners' clients, the cluster and files.
        let max_transient = (open_file_limit / 4).clamp(1, 512);
        let kept = open_file_limit.saturating_sub(2 * max_transient).min(Semaphore::MAX_PERMITS);
        Self {
            open_file_limit,
            kept: Arc::new(Semaphore::new(kept)),
            max_kept: kept,
            claims: Arc::default(),
            claims_made: AtomicU32::new(0),
            transient: Permits::new(max_transient),
            spare: Mutex::default(),
            has_warned: AtomicBool::new(false),
        }
    }

    pub fn claim(&self) -> Claim {
        let rank =
            (self.claims_made.fetch_add(1, Ordering::Relaxed) / CLAIMS_PER_RANK).wrapping_mul(RANK_STEP);
        Claim { rank, permit: None, _counted: self.claims.clone() }
    }

    /// Whether the connection may stay after this scrape. If not, a permit that the claim has is still good for
    /// this scrape.
    pub fn keeps(&self, claim: &mut Claim) -> bool {
        let claims = Arc::strong_count(&self.claims) - 1;
        let fits = (u64::from(claim.rank) * claims as u64) >> u32::BITS < self.max_kept as u64;
        if fits && !claim.has_permit() {
            claim.permit = self.kept.clone().try_acquire_owned().ok();
        }
        let keeps = fits && claim.has_permit();
        if !keeps && !self.has_warned.swap(true, Ordering::Relaxed) {
            warn!(
                limit = self.open_file_limit,
                "the open-file limit is too low to keep a connection to every pod; the rest are connected to \
                 for each scrape, which costs more CPU. Raise the hard limit (ulimit -Hn, LimitNOFILE)"
            );
        }
        keeps
    }

    /// The right to one connection for one scrape.
    pub async fn transient_permit(&self, hangs: bool) -> Result<Permit<'_>, Failure> {
        let none_left =
            || Failure::new(Reason::TooManyOpenFiles, "the daemon has no file descriptor to spare");
        let permit = self.transient.acquire(hangs).await.ok_or_else(none_left)?;
        self.spare.lock().truncate(self.transient.available());
        Ok(permit)
    }

    pub fn take_spare(&self, domain: Domain) -> Option<Socket> {
        self.spare.lock().pop().filter(|(its, _)| *its == domain).map(|(_, socket)| socket)
    }

    /// For the holder of a permit, just before it gives that back.
    pub fn put_spare(&self, domain: Domain, socket: Socket) {
        let mut spare = self.spare.lock();
        if spare.len() <= self.transient.available() {
            spare.push((domain, socket));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_that_do_not_fit_are_spread_over_the_second_and_all_fit_again_once_they_are_few() {
        let (budget, mut claims) = (FdBudget::new(2024), Vec::new());
        let scrape = |claim: &mut Claim| {
            if !budget.keeps(claim) {
                claim.give_up_permit();
            }
        };
        for _ in 0..2000 {
            scrape(claims.push_mut(budget.claim()));
        }
        for _ in 0..2 {
            claims.iter_mut().for_each(scrape);
        }
        let kept = |claims: &[Claim]| claims.iter().filter(|claim| claim.has_permit()).count();
        assert!((990..=1012).contains(&kept(&claims)), "{}", kept(&claims));
        assert!(claims.chunks(200).all(|part| (80..=120).contains(&kept(part))));

        claims.truncate(1012);
        claims.iter_mut().for_each(scrape);
        assert_eq!(kept(&claims), 1012);
    }

    #[tokio::test(start_paused = true)]
    async fn pods_that_hang_leave_half_of_the_budget_and_a_wait_in_vain_is_no_timeout() {
        fastrand::seed(1);
        let (budget, mut held) = (FdBudget::new(64), Vec::new());
        for (hangs, taken) in [(true, 8), (false, 16)] {
            for _ in 0..100 {
                held.extend(budget.transient_permit(hangs).await);
            }
            assert_eq!(held.len(), taken);
        }
        assert_eq!(budget.transient_permit(false).await.unwrap_err().reason, Reason::TooManyOpenFiles);
    }

    #[tokio::test]
    async fn a_pod_that_timed_out_is_tried_again_however_busy_the_healthy_ones_are() {
        let (budget, mut held) = (FdBudget::new(64), Vec::new());
        for _ in 0..15 {
            held.push(budget.transient_permit(false).await.unwrap());
        }
        assert!(budget.transient_permit(true).await.is_ok());
    }
}
