//! The waits for a seat that our own proxies measure.

use std::ops::Add;

/// What a proxy tells of its queue, or several proxies together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    /// The requests of one second whose wait crossed max-wait, or that were refused before it did.
    pub delayed: u32,
    /// The requests that wait now.
    pub waiting: u32,
}

impl Add for Waits {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            delayed: self.delayed.saturating_add(other.delayed),
            waiting: self.waiting.saturating_add(other.waiting),
        }
    }
}

/// Says when a queue is news: when it forms, and each time that it has doubled. So a steady queue is never news, and
/// one of 10,000 requests is news 14 times at most.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueGrowth {
    known: u32,
}

impl QueueGrowth {
    pub fn is_news(self, waiting: u32) -> bool {
        waiting > 0 && waiting / 2 >= self.known
    }

    /// As `is_news`, and what is news is known from then on.
    pub fn take_news(&mut self, waiting: u32) -> bool {
        let is_news = self.is_news(waiting);
        self.known = if is_news { waiting } else { self.known };
        is_news
    }

    /// Follows a queue that has shrunk. It is called once a second, so that a queue which comes and goes is no flood.
    pub fn settle(&mut self, waiting: u32) {
        self.known = self.known.min(waiting);
    }
}
