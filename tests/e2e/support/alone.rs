//! A quiet machine, for the few tests whose clients must get the CPU to offer their load.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::{Mutex, MutexGuard};

use super::POLL;

static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// Whether the other tests have ended.
static TURN: Mutex<bool> = Mutex::const_new(false);

/// One of our programs, for as long as a test has it running.
pub struct Running(());

impl Running {
    pub fn new() -> Self {
        RUNNING.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}

/// Waits until no other test has run a program for a second. It holds none of them up, so that in
/// practice it is their end that it waits for. A test may give up its turn once its load has been sent, and the
/// next one then starts beside its idle programs.
pub async fn alone() -> MutexGuard<'static, bool> {
    let (mut others_have_ended, mut quiet_polls) = (TURN.lock().await, 0);
    while !*others_have_ended {
        tokio::time::sleep(POLL).await;
        quiet_polls = if RUNNING.load(SeqCst) == 0 { quiet_polls + 1 } else { 0 };
        *others_have_ended = quiet_polls == 5;
    }
    others_have_ended
}
