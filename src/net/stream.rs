//! Limits on one h2c stream, whose connection the other streams may keep busy.
//!
//! hyper does not poll a body while its stream has no window, so the body cannot keep the time. The
//! stream's task does, and ending that task resets the stream.

use std::pin::pin;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Limits;
use super::peer::{Cut, noting_a_stop};

tokio::task_local!(static STREAM: Arc<Stream>);

pub struct Stream {
    progress: Mutex<Progress>,
    pub(super) cut: OnceLock<Cut>,
}

#[derive(Clone, Copy)]
struct Progress {
    moved_at: Instant,
    /// Since when a piece of the response has waited for the client.
    unread_since: Option<Instant>,
}

impl Stream {
    pub(super) fn current() -> Option<Arc<Self>> {
        STREAM.try_with(Arc::clone).ok()
    }

    /// Records that data has moved, in either direction.
    pub fn moved(&self) {
        self.progress.lock().moved_at = Instant::now();
    }

    /// hyper asks the response's body for more only once the client has room for the last piece.
    pub fn response_was_polled(&self, gave_a_piece: bool) {
        let (mut progress, now) = (self.progress.lock(), Instant::now());
        if gave_a_piece || progress.unread_since.is_some() {
            *progress = Progress { moved_at: now, unread_since: gave_a_piece.then_some(now) };
        }
    }

    async fn overdue(&self, limits: Limits) -> Cut {
        loop {
            let (Progress { moved_at, unread_since }, now) = (*self.progress.lock(), Instant::now());
            let left_idle = limits.silence.saturating_sub(now - moved_at);
            let left_unread = limits.stall.saturating_sub(now - unread_since.unwrap_or(now));
            if left_unread.is_zero() {
                return Cut::Stalled;
            } else if left_idle.is_zero() {
                return Cut::Idle;
            }
            sleep_until(now + left_idle.min(left_unread)).await;
        }
    }
}

/// Runs each of hyper's streams within the limits.
#[derive(Clone)]
pub(super) struct Executor(pub Limits);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, work: F) {
        let progress = Progress { moved_at: Instant::now(), unread_since: None }.into();
        let (stream, limits) = (Arc::new(Stream { progress, cut: OnceLock::new() }), self.0);
        // Boxed, or each layer of `async` would have a copy of its size.
        let work = Box::pin(work);
        tokio::spawn(async move {
            let mut work = pin!(STREAM.scope(stream.clone(), work));
            let within_limits = pin!(async {
                tokio::select! {
                    biased;
                    () = &mut work => {}
                    cut = stream.overdue(limits) => drop(stream.cut.set(cut)),
                }
            });
            noting_a_stop(&stream.cut, within_limits).await;
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hyper::rt::Executor as _;
    use tokio::sync::oneshot;
    use tokio::time::sleep;

    use super::*;

    /// Gives why and after how many seconds a stream was cut, whose upload moves for 30 s.
    async fn end_of(is_unread: bool) -> (Option<Cut>, u64) {
        let (began, (tell, told), (alive, ended)) =
            (Instant::now(), oneshot::channel(), oneshot::channel::<()>());
        Executor(Limits::CONTROL).execute(async move {
            let (stream, _alive) = (Stream::current().unwrap(), alive);
            let _ = tell.send(stream.clone());
            stream.response_was_polled(is_unread);
            for _ in 0..30 {
                sleep(Duration::from_secs(1)).await;
                stream.moved();
            }
            std::future::pending().await
        });
        let _ = ended.await;
        (told.await.unwrap().cut.get().copied(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_ends_when_it_falls_silent_or_sooner_if_it_is_not_read() {
        assert_eq!(end_of(false).await, (Some(Cut::Idle), 50));
        assert_eq!(end_of(true).await, (Some(Cut::Stalled), 10));
    }
}
