//! The waits for a seat that our own proxies measure.

use std::ops::Add;

/// What a proxy tells of its queue, or several proxies together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    /// The requests of one second whose wait crossed max-wait, or that were refused before it did.
    pub delayed: u32,
    /// The requests that wait now.
    pub waiting: u32,
    pub harm: Harm,
}

impl Waits {
    pub const NONE: Self =
        Self { delayed: 0, waiting: 0, harm: Harm { lost: 0, longest_wait_milliseconds: 0 } };
}

/// What a lack of room did to requests over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Harm {
    /// The requests that were refused or timed out without a seat, or that waited past max-wait and then lost their
    /// client or got a seat too late.
    pub lost: u32,
    /// A request that still waits counts with its wait so far.
    pub longest_wait_milliseconds: u32,
}

impl Harm {
    /// With the wait to the nearest tenth of a second, so that a recording's lines repeat and pack well.
    pub fn rounded(self) -> Self {
        Self {
            longest_wait_milliseconds: self.longest_wait_milliseconds.saturating_add(50) / 100 * 100,
            ..self
        }
    }
}

impl Add for Harm {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lost: self.lost.saturating_add(other.lost),
            longest_wait_milliseconds: self.longest_wait_milliseconds.max(other.longest_wait_milliseconds),
        }
    }
}

impl Add for Waits {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            delayed: self.delayed.saturating_add(other.delayed),
            waiting: self.waiting.saturating_add(other.waiting),
            harm: self.harm + other.harm,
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
