//! Bursts that come back at a steady interval, so that pods can be started ahead of the next.

use crate::autoscaler::demand::Tick;
use crate::autoscaler::time::Second;

const MAX_KEPT: usize = 64;
const MAX_EXPECTED: usize = 32;
/// The most intervals that a run looks back on.
const MAX_RUN: usize = 16;
/// How many of a run's latest bursts say how high the next burst will be.
const RECENT: usize = 6;
const HOUR: i64 = 3600;
const DAY: i64 = 86_400;
/// A burst is over after this many seconds back near the level before it.
const CALM_SECONDS: i64 = 5;
/// A burst is this many times the level before it, and more: by standard deviations, and by part of a pod.
const RISE: f64 = 1.4;
const RISE_DEVIATIONS: f64 = 2.5;
const RISE_PODS: f64 = 0.4;
/// A run counts as a pattern if unrelated bursts would make one as regular less often than this.
const CHANCE: f64 = 0.02;
/// How far outside a run's intervals the next may fall, in their range over their number.
const MARGIN: f64 = 3.0;
/// How long a late burst is waited for, as a share of the period. Pods go when it has passed, so this
/// costs something only when the pattern ends.
const OVERDUE: f64 = 0.15;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
struct Burst {
    began: Second,
    seconds: i64,
    seats: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct ExpectedBurst {
    /// When the burst may begin.
    earliest: Second,
    latest: Second,
    pub seats: f64,
    /// In seconds.
    pub period: i64,
}

/// What a second has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BurstEvent {
    Began,
    /// Demand is back where it was before a burst that repeats.
    Passed {
        is_new_pattern: bool,
    },
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Bursts {
    /// The demand in seats, over about a minute and over a few seconds.
    level: f64,
    smooth: f64,
    /// Oldest first.
    past: Vec<Burst>,
    /// The burst that is under way, with the level before it and what was expected of it.
    current: Option<(Burst, f64, Option<ExpectedBurst>)>,
    expected: Vec<ExpectedBurst>,
}

impl Bursts {
    pub fn observe(&mut self, tick: &Tick, seats_per_pod: f64) -> Option<BurstEvent> {
        self.smooth += (tick.seats - self.smooth) / 3.0;
        let is_high =
            self.smooth > self.level * RISE + RISE_DEVIATIONS * self.level.sqrt() + seats_per_pod * RISE_PODS;
        self.level += (tick.seats - self.level) / 60.0;
        self.expected.retain(|it| it.latest >= tick.t);
        let Some((burst, before, expected)) = &mut self.current else {
            let due =
                |expected: &mut ExpectedBurst| is_high && expected.earliest <= tick.t && self.smooth > 0.0;
            let expected = self.expected.extract_if(.., due).max_by(|a, b| a.seats.total_cmp(&b.seats));
            let burst = Burst { began: tick.t, seconds: 0, seats: self.smooth };
            self.current = is_high.then_some((burst, self.level, expected));
            return is_high.then_some(BurstEvent::Began);
        };
        burst.seats = burst.seats.max(self.smooth);
        if is_high {
            burst.seconds = tick.t.0 - burst.began.0;
        }
        if tick.t.0 - burst.began.0 - burst.seconds < CALM_SECONDS {
            return None;
        }
        let (burst, has_fallen, was_expected) =
            (*burst, self.smooth < (*before + burst.seats) / 2.0, expected.is_some());
        let was_alone = self.expected.is_empty();
        self.current = None;
        let next = self.next_after(burst);
        self.expected.extend(next.filter(|_| self.expected.len() < MAX_EXPECTED));
        self.keep(burst);
        if has_fallen && next.is_some() {
            self.level = self.level.min(self.smooth);
        }
        next.filter(|_| has_fallen).map(|_| BurstEvent::Passed { is_new_pattern: was_alone && !was_expected })
    }

    #[cfg(test)]
    pub fn heap_bytes(&self) -> usize {
        self.past.capacity() * size_of::<Burst>() + self.expected.capacity() * size_of::<ExpectedBurst>()
    }

    pub fn is_expected(&self) -> bool {
        !self.expected.is_empty()
    }

    pub fn rest(&mut self) {
        (self.level, self.smooth, self.current) = (0.0, 0.0, None);
    }

    /// The largest burst that is under way, or may begin within `lead` seconds.
    pub fn due(&self, now: Second, lead: i64) -> Option<ExpectedBurst> {
        let coming = self
            .expected
            .iter()
            .filter(|expected| (expected.earliest - lead..=expected.latest).contains(&now))
            .copied();
        let current = self.current.and_then(|(_, _, expected)| expected);
        coming.chain(current).max_by(|a, b| a.seats.total_cmp(&b.seats))
    }

    pub fn next_change(&self, now: Second, lead: i64) -> Option<Second> {
        self.expected
            .iter()
            .flat_map(|expected| [expected.earliest - lead, expected.latest + 1])
            .filter(|&at| at > now)
            .min()
    }

    /// Small old bursts make room first, so that a large daily one outlasts many small ones.
    fn keep(&mut self, burst: Burst) {
        self.past.retain(|past| burst.began.0 - past.began.0 <= 3 * DAY + HOUR);
        if self.past.len() == MAX_KEPT {
            let older = self.past[..MAX_KEPT / 2].iter().enumerate();
            let smallest = older.min_by_key(|(_, it)| it.seats.log2() as i64).map_or(0, |(index, _)| index);
            self.past.remove(smallest);
        }
        self.past.push(burst);
    }

    /// The next burst, if `last` continues a run that is too regular to be chance.
    fn next_after(&self, last: Burst) -> Option<ExpectedBurst> {
        let is_alike = |past: &&Burst| (0.4..2.5).contains(&(past.seats / last.seats));
        let alike: Vec<Burst> = self.past.iter().rev().filter(is_alike).copied().collect();
        alike.iter().enumerate().find_map(|(rank, &before)| {
            let run = Run::back_from(last, before, &alike);
            // Each burst that is passed over is one more way to find a pattern where there is none.
            let chance = (2..=run.0.len()).map(|length| Run(run.0[..length].to_vec()).chance(&alike));
            let chance = chance.reduce(f64::min)? * ((rank + 1) * (rank + 1)) as f64;
            (chance < CHANCE).then(|| run.next())
        })
    }
}

/// Two bursts or more at about equal intervals, newest first.
struct Run(Vec<Burst>);

impl Run {
    fn back_from(last: Burst, before: Burst, alike: &[Burst]) -> Self {
        let mut run = Self(vec![last, before]);
        while run.0.len() <= MAX_RUN {
            let (period, oldest) = (run.period(), run.0[run.0.len() - 1].began);
            let miss = |past: &&Burst| (oldest.0 - period - past.began.0).abs();
            match alike.iter().min_by_key(miss).filter(|it| miss(it) * 5 < period) {
                Some(&earlier) => run.0.push(earlier),
                None => break,
            }
        }
        run
    }

    fn intervals(&self) -> impl Iterator<Item = i64> {
        self.0.windows(2).map(|pair| pair[0].began.0 - pair[1].began.0)
    }

    fn period(&self) -> i64 {
        self.intervals().sum::<i64>() / (self.0.len() - 1) as i64
    }

    fn shortest_and_longest(&self) -> (i64, i64) {
        self.intervals().fold((i64::MAX, 0), |(shortest, longest), interval| {
            (shortest.min(interval), longest.max(interval))
        })
    }

    /// How likely unrelated bursts, as frequent as `alike`, are to fall this close to their places.
    fn chance(&self, alike: &[Burst]) -> f64 {
        let (links, period, (shortest, longest)) =
            (self.0.len() - 1, self.period(), self.shortest_and_longest());
        let count = alike.iter().filter(|it| it.began >= self.0[links].began).count();
        let frequency = count as f64 / self.intervals().sum::<i64>() as f64;
        let near = |seconds: i64| (frequency * (2 * seconds + 4) as f64).min(1.0);
        let off_the_clock = (period - HOUR).abs().min((period - DAY).abs());
        let on_the_clock = if off_the_clock * 60 < period { near(off_the_clock) } else { 1.0 };
        near(longest - shortest).powi(links as i32 - 1) * on_the_clock
    }

    fn next(&self) -> ExpectedBurst {
        let (last, period, (shortest, longest)) =
            (self.0[0].began, self.period(), self.shortest_and_longest());
        // A burst is recognised a second or two after it began.
        let margin = 4 + ((longest - shortest) as f64 * MARGIN / (self.0.len() - 1) as f64) as i64;
        ExpectedBurst {
            earliest: last + shortest - margin,
            latest: last + longest + margin + (period.min(HOUR) as f64 * OVERDUE) as i64,
            seats: self.0.iter().take(RECENT).map(|it| it.seats).fold(0.0, f64::max),
            period,
        }
    }
}
