//! A monotonic clock, anchored to the wall clock once, so that a step of the latter moves no window or timer.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::autoscaler::time::{Second, whole_seconds};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// When `anchor` began.
    start: Instant,
    anchor: Second,
}

impl Clock {
    pub fn anchored_now() -> Self {
        let (now, wall) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let fraction = Duration::from_nanos(wall.subsec_nanos().into());
        Self { start: now.checked_sub(fraction).unwrap_or(now), anchor: Second(whole_seconds(wall)) }
    }

    pub fn now(&self) -> Second {
        self.anchor + whole_seconds(self.uptime())
    }

    pub fn uptime(&self) -> Duration {
        self.start.elapsed()
    }

    /// How many seconds the wall clock is ahead of this one, after a step of it or a suspend of the machine.
    /// A thread reads the clocks once for each `second`, however many revisions ask.
    pub fn wall_offset(&self, second: Second) -> i64 {
        thread_local! {
            /// The start of the second that was last asked about, and its offset.
            static LATEST: Cell<Option<(Instant, i64)>> = const { Cell::new(None) };
        }
        let asked = self.start_of(second);
        if let Some((_, offset)) = LATEST.get().filter(|&(read_for, _)| read_for == asked) {
            return offset;
        }
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let offset = (wall - self.anchor.0 as f64 - self.start.elapsed().as_secs_f64()).round() as i64;
        LATEST.set(Some((asked, offset)));
        offset
    }

    pub fn start_of(&self, second: Second) -> Instant {
        self.start + second.since(self.anchor)
    }
}
