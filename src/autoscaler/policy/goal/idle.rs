//! When to have pods while no request comes, from a histogram of how long that has lasted before.

const BINS: usize = 32;
/// The shortest idle time, in seconds. A shorter pause is part of the traffic.
pub const MIN_IDLE_SECONDS: f64 = 20.0;
/// Each bin is this much longer than the one before, so that the last ends after seven hours.
const GROWTH: f64 = 1.25;
/// What each bin counts for before anything has fallen in it.
const PRIOR: f64 = 0.05;
/// In seconds. Pods are kept beyond this only for an idle time that has been seen.
const FIRST_KEEP_ALIVE: f64 = 600.0;
/// Short idle times count as rare below this share, once enough have been seen to outweigh the prior.
const SHORT_SHARE: f64 = 0.03;
const SHORT_PRIOR: f64 = 0.25;

fn start_of(bin: usize) -> f64 {
    MIN_IDLE_SECONDS * GROWTH.powi(bin as i32)
}

fn bin_of(seconds: f64) -> usize {
    ((seconds / MIN_IDLE_SECONDS).ln() / GROWTH.ln()).max(0.0) as usize
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct IdleTimes {
    /// Decaying counts. The last is for idle times beyond every bin.
    counts: Vec<f32>,
    /// The bins of the present idle time in which pods are to be ready.
    warm: u32,
    /// Pods stay for this many seconds of idleness in any case.
    keep_alive: f64,
}

impl IdleTimes {
    pub fn new() -> Self {
        Self { counts: vec![0.0; BINS + 1], warm: 0, keep_alive: 0.0 }
    }

    pub fn is_sound(&self) -> bool {
        self.counts.len() == BINS + 1
    }

    pub fn record(&mut self, seconds: f64) {
        self.counts.iter_mut().for_each(|count| *count *= 0.98);
        // Shared with the neighbours, since a few dozen times are too few for bins this narrow.
        let bin = bin_of(seconds).min(BINS);
        let near = bin_of(seconds * 1.1).min(BINS);
        let below = bin_of(seconds / 1.1).min(BINS);
        for (bin, share) in [(bin, 0.5), (near, 0.25), (below, 0.25)] {
            self.counts[bin] += share;
        }
    }

    /// Spends `allowance` seconds, on average, on the ages at which a request is likeliest to come. Pods stay
    /// for `window` seconds first, as under Knative's rule, unless hardly any idle time has been that short.
    pub fn plan(&mut self, allowance: f64, window: f64, lead: f64) {
        let first_bins = bin_of(window).min(BINS - 1);
        let [short, all] =
            [&self.counts[..=first_bins], &self.counts].map(|it| f64::from(it.iter().sum::<f32>()));
        let stays = short + SHORT_PRIOR > all * SHORT_SHARE;
        // The last request leaves the window with the first decision after it.
        self.keep_alive = if stays { window + 2.0 } else { 0.0 };
        let kept = if stays { (1_u32 << first_bins) - 1 } else { 0 };
        // Before any is known, each bin is as likely as the next, which makes this a plain keep-alive.
        let counts = Vec::from_iter(self.counts.iter().map(|&count| f64::from(count) + PRIOR));
        let total: f64 = counts.iter().sum();
        let mut longer = total;
        // For each bin: the seconds that an idle time spends in it, and the share that reaches it.
        let bins: [_; BINS] = std::array::from_fn(|bin| {
            let reaching = longer / total;
            longer -= counts[bin];
            ((start_of(bin + 1) - start_of(bin)) * (longer + counts[bin] / 2.0) / total, reaching)
        });
        let cost = |warm: u32| -> f64 {
            let is_warm = |bin: usize| warm >> bin & 1 == 1;
            let of_bin = |bin: usize| {
                let cold = (0..bin).rev().take_while(|&it| !is_warm(it)).last().unwrap_or(bin);
                bins[bin].0 + bins[bin].1 * (start_of(bin) - start_of(cold)).min(lead)
            };
            (0..BINS).filter(|&bin| is_warm(bin)).map(of_bin).sum()
        };
        let mut order: [usize; BINS] = std::array::from_fn(|bin| bin);
        order.sort_by(|&a, &b| (counts[b] / bins[b].0).total_cmp(&(counts[a] / bins[a].0)));
        let sets = order.into_iter().scan(kept, |warm, bin| {
            *warm |= 1 << bin;
            Some(*warm)
        });
        let longest = self
            .counts
            .iter()
            .rposition(|&count| count > 0.0)
            .map_or(0, |bin| bin + 3)
            .max(bin_of(FIRST_KEEP_ALIVE));
        let within = 1_u32.checked_shl(longest as u32).map_or(u32::MAX, |bit| bit - 1);
        self.warm =
            sets.map(|warm| warm & within).take_while(|&warm| cost(warm) <= allowance).last().unwrap_or(0);
    }

    /// The spans, in seconds of idleness, in which pods are to exist.
    fn spans(&self, lead: f64) -> impl Iterator<Item = (f64, f64)> {
        let bins = (0..BINS).filter(|bin| self.warm >> bin & 1 == 1);
        bins.map(move |bin| (start_of(bin) - lead, start_of(bin + 1))).chain([(0.0, self.keep_alive)])
    }

    pub fn is_warm(&self, idle_for: f64, lead: f64) -> bool {
        self.spans(lead).any(|(from, to)| (from..to).contains(&idle_for))
    }

    pub fn next_change(&self, idle_for: f64, lead: f64) -> Option<f64> {
        self.spans(lead).flat_map(<[f64; 2]>::from).filter(|&at| at > idle_for).reduce(f64::min)
    }
}
