//! Time-weighted concurrency and the rate of requests, over whole seconds.

use std::time::Duration;

use super::{Load, PodLoad};

const PERIOD: Duration = Duration::from_secs(1);

/// Times are counted from the meter's own start.
#[derive(Debug, Default)]
pub struct Meter {
    open: u32,
    /// The open requests that came through an activator.
    open_proxied: u32,
    /// Up to when `current` is filled in.
    counted_to: Duration,
    current: PodLoad,
    last: PodLoad,
}

impl Meter {
    pub fn begin(&mut self, now: Duration, proxied: bool) {
        self.advance(now);
        self.open += 1;
        self.open_proxied += u32::from(proxied);
        self.current.total.rps += 1.0;
        self.current.proxied.rps += f64::from(proxied);
    }

    pub fn end(&mut self, now: Duration, proxied: bool) {
        self.advance(now);
        self.open -= 1;
        self.open_proxied -= u32::from(proxied);
    }

    /// Takes back the arrival of a proxied request that its activator will offer to a pod again.
    pub fn hand_back(&mut self, now: Duration) {
        self.advance(now);
        let counted = self.current.proxied.rps.min(1.0);
        self.current.total.rps -= counted;
        self.current.proxied.rps -= counted;
    }

    /// The averages of the last whole second. Reading resets nothing.
    pub fn last_second(&mut self, now: Duration) -> PodLoad {
        self.advance(now);
        self.last
    }

    pub fn open_requests(&self) -> u32 {
        self.open
    }

    /// Whether no request has been open in this second or the last.
    pub fn is_idle(&mut self, now: Duration) -> bool {
        self.last_second(now).total.is_zero() && self.current.total.is_zero() && self.open == 0
    }

    fn advance(&mut self, now: Duration) {
        let (start, end) =
            (Duration::from_secs(now.as_secs()), Duration::from_secs(self.counted_to.as_secs() + 1));
        if now >= end {
            let ended = std::mem::take(&mut self.current) + self.open_for(end - self.counted_to);
            self.last = if start == end { ended } else { self.open_for(PERIOD) };
            self.counted_to = start;
        }
        // Two threads may read the clock in one order and get here in the other.
        self.current = self.current + self.open_for(now.saturating_sub(self.counted_to));
        self.counted_to = self.counted_to.max(now);
    }

    fn open_for(&self, time: Duration) -> PodLoad {
        let load = |open| Load { concurrency: f64::from(open) * time.as_secs_f64(), rps: 0.0 };
        PodLoad::new(load(self.open), load(self.open_proxied))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    fn read(meter: &mut Meter, now: u64) -> [f64; 4] {
        let PodLoad { total, proxied, .. } = meter.last_second(at(now));
        [total.concurrency, total.rps, proxied.concurrency, proxied.rps].map(|it| (it * 1e6).round() / 1e6)
    }

    #[test]
    fn a_short_request_counts_for_its_share_of_the_second() {
        let mut meter = Meter::default();
        meter.begin(at(100), false);
        meter.end(at(120), false);
        assert_eq!(read(&mut meter, 999), [0.0; 4]);
        assert_eq!(read(&mut meter, 1000), [0.02, 1.0, 0.0, 0.0]);
        assert_eq!(read(&mut meter, 1999), [0.02, 1.0, 0.0, 0.0]);
        assert!(!meter.is_idle(at(1999)) && meter.is_idle(at(2000)));
    }

    #[test]
    fn a_long_request_counts_in_every_second_that_it_is_open() {
        let mut meter = Meter::default();
        meter.begin(at(750), true);
        assert_eq!(read(&mut meter, 1500), [0.25, 1.0, 0.25, 1.0]);
        assert_eq!(read(&mut meter, 60_100), [1.0, 0.0, 1.0, 0.0]);
        meter.end(at(60_500), true);
        assert_eq!(read(&mut meter, 61_000), [0.5, 0.0, 0.5, 0.0]);
        assert_eq!(read(&mut meter, 90_000), [0.0; 4]);
    }
}
