//! Tells a queue from other reasons for which a stretch of requests is slow.
//!
//! Where nothing waits, requests that come closer together also end closer together, however slow they are. Behind
//! a queue they end at the pods' pace, whenever they came. So the slope of the gaps between ends on the gaps between
//! starts is 1 without a queue, and 0 with one.
//!
//! Durations that drift, have a long tail, or are merely longer at busy times stay as they are.

use super::{Micros, Request, mean};

/// The steepest slope that counts as a queue. A service that slows down under load and still gains throughput
/// lies above it.
const MAX_SLOPE: f64 = 0.35;
/// Above this share of its peak, a wait may be held level by timeouts or refusals, and ends follow starts again.
const PLATEAU: f64 = 0.75;
/// Where arrivals are too even to give a slope, the wait must move by this many seconds a second. A drift is slower.
const MIN_PACE: f64 = 0.02;
const MIN_BLOCK: usize = 4;

/// The sums of a regression through the origin.
#[derive(Clone, Copy, Default)]
struct Slope {
    count: f64,
    xx: f64,
    xy: f64,
    yy: f64,
}

impl Slope {
    fn plus(self, other: Self) -> Self {
        let Self { count, xx, xy, yy } = other;
        Self { count: self.count + count, xx: self.xx + xx, xy: self.xy + xy, yy: self.yy + yy }
    }

    /// The slope and its standard error, if there are points enough.
    fn estimate(self) -> Option<(f64, f64)> {
        (self.count >= 8.0 && self.xx > 1e-3 * self.count).then(|| {
            let slope = self.xy / self.xx;
            // Neighbouring points share their blocks, so only about half of them count.
            (slope, ((self.yy - slope * self.xy).max(0.0) / (self.count / 2.0 - 2.0) / self.xx).sqrt())
        })
    }

    fn is_flat(self) -> bool {
        self.estimate().is_some_and(|(slope, error)| slope < MAX_SLOPE && slope + 5.0 * error < 1.0)
    }

    fn is_steep(self) -> bool {
        self.estimate().is_some_and(|(slope, error)| slope - 2.0 * error > MAX_SLOPE)
    }
}

#[derive(Default)]
pub struct Evidence {
    requests: usize,
    slope: Slope,
    /// The stretch begins or ends near the calm durations, as a queue does. Another kind of request does not.
    is_gradual: bool,
    /// Durations grew steadily by an amount that neighbours share, and not by a factor.
    is_shared_wait: bool,
}

/// A request that is far quicker than the slow one before it never stood in the same queue: it was refused.
#[derive(Default)]
pub struct Refusals {
    last_served: f64,
}

impl Refusals {
    /// Takes the requests in order. `calm_level` is the mean duration without waits.
    pub fn includes(&mut self, request: &Request, calm_level: f64) -> bool {
        let duration = request.duration as f64;
        let is_refused =
            duration < calm_level / 10.0 && self.last_served > (1.5 * calm_level).max(30.0 * duration);
        if !is_refused {
            self.last_served = duration;
        }
        is_refused
    }
}

/// The mean start and duration of some requests in a row.
struct Block {
    start: f64,
    duration: f64,
}

/// How much one duration differs from the next.
pub fn spread(durations: impl Iterator<Item = f64> + Clone) -> f64 {
    mean(durations.clone().zip(durations.skip(1)).map(|(a, b)| (a - b).abs()))
}

impl Evidence {
    /// `calm` has the durations of the nearest requests that are in no slow stretch. Times are off by up to `blur`.
    pub fn of(stretch: &[Request], calm: &[f64], blur: Micros) -> Self {
        let (calm_level, calm_spread) = (mean(calm.iter().copied()), spread(calm.iter().copied()));
        let mut refusals = Refusals::default();
        let served = Vec::from_iter(stretch.iter().filter(|it| !refusals.includes(it, calm_level)));
        let (Some(first), Some(last)) = (served.first(), served.last()) else { return Self::default() };
        let durations = || served.iter().map(|it| it.duration as f64);
        let gap = ((last.start - first.start) as f64 / served.len() as f64).max(1.0);
        let blocks_of = |size: usize| {
            Vec::from_iter(served.chunks_exact(size.max(MIN_BLOCK)).map(|block| Block {
                start: mean(block.iter().map(|it| it.start as f64)),
                duration: mean(block.iter().map(|it| it.duration as f64)),
            }))
        };
        let own_spread = spread(durations());
        // Blurred times show nothing that is quicker than this.
        let resolution = 3.0 * blur as f64;
        // In blocks of this size, chance moves the mean duration less than it moves the mean start.
        let slope = slope_of(&blocks_of(((2.0 * own_spread).max(resolution) / gap) as usize));

        let quick_half = |edge: &[&Request]| {
            let mut durations = Vec::from_iter(edge.iter().map(|it| it.duration));
            durations.sort_unstable();
            durations[(durations.len() - 1) / 2] as f64
        };
        let edges = served.chunks(MIN_BLOCK).take(1).chain(served.rchunks(MIN_BLOCK).take(1));
        let edge = edges.map(quick_half).fold(f64::INFINITY, f64::min);
        let growth = mean(durations()) / calm_level;
        // With blurred times the slope speaks less often against a queue, so the growth must say more.
        let min_growth = if blur > 0 { 3.0 } else { 1.8 };
        // A factor would widen the spread as much as it raises the mean. Queues at several pods widen it a little.
        let is_added = growth >= min_growth
            && own_spread - gap <= calm_spread.max(0.3 * calm_level) * (1.0 + growth) / 2.0;
        // In blocks of this size, chance moves the mean duration by a twelfth of the wait.
        let steady_size = || (12.0 * own_spread / ((growth - 1.0) * calm_level)).powi(2) as usize;
        Self {
            requests: stretch.len(),
            slope,
            is_gradual: edge <= calm_level * (growth / 5.0).max(4.0) + 4.0 * gap,
            is_shared_wait: is_added
                && has_a_ramp(&blocks_of(steady_size().max(served.len() / 1000)), calm_level, resolution),
        }
    }

    pub fn allows_a_queue(&self) -> bool {
        self.is_gradual && !self.slope.is_steep()
    }

    pub fn shows_a_queue(&self) -> bool {
        self.allows_a_queue() && (self.slope.is_flat() || self.is_shared_wait)
    }

    /// Whether the slopes of all are flat together, or those that show a queue alone have a fair part of the requests.
    pub fn together_show_a_queue<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let requests = |of: fn(&&Self) -> bool| all.clone().filter(of).map(|it| it.requests).sum::<usize>();
        let slope = all.clone().fold(Slope::default(), |sum, evidence| sum.plus(evidence.slope));
        slope.is_flat() || 3 * requests(|it| it.shows_a_queue()) > requests(|_| true)
    }
}

fn peak(blocks: &[Block]) -> f64 {
    blocks.iter().map(|it| it.duration).fold(0.0, f64::max)
}

/// Each point is how one gap between blocks differs from the next, which leaves out any steady trend.
fn slope_of(blocks: &[Block]) -> Slope {
    let plateau = PLATEAU * peak(blocks);
    let points = blocks.windows(3).filter_map(|three| {
        let [a, b, c] = three else { return None };
        let starts = c.start - 2.0 * b.start + a.start;
        let ends = starts + c.duration - 2.0 * b.duration + a.duration;
        let span = c.start - a.start;
        // In a lull the queue may have emptied, and then the ends follow the starts.
        let is_telling = b.duration < plateau && span > 0.0 && starts.abs() < span * 0.8;
        let (x, y) = (starts / span, ends / span);
        is_telling.then_some(Slope { count: 1.0, xx: x * x, xy: x * y, yy: y * y })
    });
    points.fold(Slope::default(), Slope::plus)
}

/// Whether the durations pass through the middle of their range, and as quickly as a queue fills or drains.
fn has_a_ramp(blocks: &[Block], calm_level: f64, resolution: f64) -> bool {
    let mut sorted = Vec::from_iter(blocks.iter().map(|it| it.duration));
    sorted.sort_unstable_by(f64::total_cmp);
    let Some(&typical) = sorted.get(sorted.len() * 3 / 4) else { return false };
    let at = |share: f64| calm_level + share * (typical - calm_level);
    let ramp = |order: &mut dyn Iterator<Item = &Block>| {
        let mut rising = order.skip_while(|block| block.duration < at(0.2)).peekable();
        let low = *rising.peek()?;
        let mut midway = 0;
        let high = rising.find(|block| {
            midway += usize::from((at(0.3)..at(0.7)).contains(&block.duration));
            block.duration >= at(0.8)
        })?;
        let time = (high.start - low.start).abs();
        Some(midway >= 3 && time >= resolution && high.duration - low.duration >= MIN_PACE * time)
    };
    ramp(&mut blocks.iter()) == Some(true) || ramp(&mut blocks.iter().rev()) == Some(true)
}
