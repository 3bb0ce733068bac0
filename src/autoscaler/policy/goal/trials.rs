//! Every rule runs a fleet of its own against the demand, on paper. The cheapest that meets the goal is followed.

use super::forecast::Horizon;
use super::rule::{HeldCount, Outlook, Rule};
use crate::autoscaler::demand::Tick;

const HEADROOMS: [f64; 14] = [0.0, 0.25, 0.5, 0.8, 1.1, 1.45, 1.85, 2.3, 2.9, 3.6, 4.5, 6.0, 8.0, 11.0];
const MAX_FIXED: usize = 20;
/// The largest fixed fleet holds this many times the highest demand.
const ABOVE_PEAK: f64 = 1.5;
/// The memory of the decaying sums, in seconds with load.
const MEMORY_SECONDS: f64 = 3600.0;
/// A rule is held to this share of the delay budget, less `STEER` times the share that the real fleet has spent.
const AIM: f64 = 1.0;
const STEER: f64 = 0.5;
/// A paper fleet errs towards delays, so the share grows by this as the past gets long.
const TRUST: f64 = 0.4;
const MIN_AIM: f64 = 0.25;
/// What a whole budget of delays beyond the aim is worth, as the logarithm of a cost ratio. That it is
/// finite keeps a goal that cannot be met from buying pods without end.
const PRICE: f64 = 0.3;
/// The most that one incident adds to a rule's score, so that a single burst does not keep its pods for hours.
const PRICE_OF_INCIDENT: f64 = 0.65;
/// An incident begins when this share of a second's requests is delayed. It lasts so many seconds, and a start-up.
const INCIDENT_SHARE: f64 = 0.01;
const INCIDENT_SECONDS: f64 = 90.0;
/// As `PRICE`, for delays within the aim, and for changing the rule.
const PRICE_WITHIN: f64 = 0.005;
const PRICE_OF_CHANGE: f64 = 0.003;
/// The headroom that is added at first, and the seconds with load over which it fades.
const CAUTION: f64 = 3.0;
const CAUTION_SECONDS: f64 = 150.0;

/// Narrow types, since each revision has up to 48.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
struct Fleet {
    held: HeldCount,
    ready: f32,
    /// Two scale-ups can be under way: the count that each brings, and in how many seconds.
    starting: [(f32, f32); 2],
    backlog: f32,
    /// Decaying sums.
    pod_seconds: f32,
    delayed: f32,
    incidents: f32,
    /// The seconds in which further delays are part of the last incident.
    incident_left: f32,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Trials {
    /// In the order of [`rules`].
    fleets: Vec<Fleet>,
    /// The seats of each fixed fleet.
    fixed: Vec<f32>,
    /// The most seats that were wanted, and the pods of the largest fixed fleet.
    peak: f64,
    largest: f64,
    /// Decaying sums. The last is of the real fleet.
    seconds: f64,
    requests: f64,
    delayed: f64,
    chosen: Rule,
}

/// Each headroom over each forecast, and then the fixed fleets.
fn rules(fixed: &[f32]) -> impl Iterator<Item = Rule> {
    let over = |horizon| HEADROOMS.iter().map(move |&headroom| Rule { horizon, headroom });
    let fixed = fixed.iter().map(|&seats| Rule { horizon: Horizon::Fixed(seats), headroom: 0.0 });
    over(Horizon::Seconds).chain(over(Horizon::Minute)).chain(fixed)
}

impl Trials {
    pub fn new() -> Self {
        Self {
            chosen: Rule { horizon: Horizon::Seconds, headroom: HEADROOMS[0] },
            fleets: vec![Fleet::default(); 2 * HEADROOMS.len()],
            fixed: Vec::new(),
            peak: 0.0,
            largest: 0.0,
            seconds: 0.0,
            requests: 0.0,
            delayed: 0.0,
        }
    }

    /// A fixed fleet above all demand so far has delayed nothing, so its past is known without having been run.
    fn add_fixed_fleets(&mut self, tick: &Tick, seats_per_pod: f64) {
        self.peak = self.peak.max(tick.seats);
        while self.largest * seats_per_pod < self.peak * ABOVE_PEAK && self.largest < 1e9 {
            self.largest = (self.largest + 1.0).max((self.largest * 1.12).floor());
            if self.fixed.len() == MAX_FIXED {
                self.fixed.remove(0);
                self.fleets.remove(2 * HEADROOMS.len());
            }
            self.fixed.push((self.largest * seats_per_pod) as f32);
            let fleet = Fleet {
                ready: self.largest as f32,
                pod_seconds: (self.largest * self.seconds) as f32,
                ..Fleet::default()
            };
            // Doubling would be room for 28 fixed fleets, where most revisions have a few.
            self.fleets.reserve_exact(1);
            self.fleets.push(fleet);
        }
    }

    /// `is_cold` while the real fleet makes up for a start from zero, which says nothing of its rule.
    pub fn observe(&mut self, tick: &Tick, outlook: &Outlook, is_cold: bool) {
        self.add_fixed_fleets(tick, outlook.seats_per_pod);
        let kept = 1.0 - 1.0 / MEMORY_SECONDS;
        self.seconds = self.seconds * kept + 1.0;
        let arrivals = if is_cold { 0.0 } else { tick.arrivals };
        self.requests = self.requests * kept + arrivals;
        self.delayed = self.delayed * kept + if is_cold { 0.0 } else { tick.delayed };
        for (rule, fleet) in rules(&self.fixed).zip(&mut self.fleets) {
            let share = fleet.serve(tick, outlook);
            let pods = fleet.scale(rule, outlook);
            if is_cold {
                (fleet.ready, fleet.backlog) = (pods, 0.0);
            }
            fleet.delayed = fleet.delayed * kept as f32 + (arrivals * share) as f32;
            (fleet.incidents, fleet.incident_left) =
                (fleet.incidents * kept as f32, fleet.incident_left - 1.0);
            if arrivals > 0.0 && share > INCIDENT_SHARE && fleet.incident_left < 0.0 {
                fleet.incidents += 1.0;
                fleet.incident_left = (INCIDENT_SECONDS + outlook.lead) as f32;
            }
            fleet.pod_seconds = fleet.pod_seconds * kept as f32 + pods;
        }
    }

    pub fn forget(&mut self) {
        (self.seconds, self.requests, self.delayed) = (0.0, 0.0, 0.0);
        self.fleets
            .iter_mut()
            .for_each(|fleet| (fleet.pod_seconds, fleet.delayed, fleet.incidents) = (0.0, 0.0, 0.0));
    }

    pub fn release(&mut self) {
        self.fleets.iter_mut().for_each(|fleet| fleet.held = HeldCount::default());
    }

    pub fn choose(&mut self, max_delayed: f64) {
        let budget = (self.requests * max_delayed).max(1.0);
        let spent = self.delayed / budget;
        let aim = (AIM + TRUST * (self.seconds / MEMORY_SECONDS).powi(2) - STEER * spent).max(MIN_AIM);
        let price = PRICE * (1.0 + spent.min(3.0));
        // One in a short past may be one of many.
        let price_of_incident = PRICE_OF_INCIDENT * (MEMORY_SECONDS / self.seconds.max(1.0)).sqrt();
        let score = |rule: Rule, fleet: &Fleet| {
            let over = (f64::from(fleet.delayed) / budget - aim).max(0.0);
            let stay = if rule == self.chosen { PRICE_OF_CHANGE } else { 0.0 };
            let delays = price * over + PRICE_WITHIN * f64::from(fleet.delayed) / budget;
            f64::from(fleet.pod_seconds + 1.0).ln()
                + delays.min(price_of_incident * f64::from(fleet.incidents))
                - stay
        };
        let scores = rules(&self.fixed).zip(&self.fleets).map(|(rule, fleet)| (score(rule, fleet), rule));
        let best = scores.min_by(|a, b| a.0.total_cmp(&b.0));
        self.chosen = best.map_or(self.chosen, |(_, rule)| rule);
    }

    #[cfg(test)]
    pub fn heap_bytes(&self) -> usize {
        self.fleets.capacity() * size_of::<Fleet>() + self.fixed.capacity() * size_of::<f32>()
    }

    pub fn is_learning(&self) -> bool {
        self.seconds < CAUTION_SECONDS
    }

    pub fn rule(&self) -> Rule {
        self.chosen
    }

    pub fn pods(&self, outlook: &Outlook) -> f64 {
        // The shorter the past, the likelier a burst larger than any in it.
        let caution = CAUTION * (1.0 - self.seconds / CAUTION_SECONDS).max(0.0);
        let horizon = match self.chosen.horizon {
            // The smallest fleet is no measure of a demand far below one pod's.
            Horizon::Fixed(seats) => Horizon::Fixed(seats.min((self.peak * ABOVE_PEAK) as f32)),
            other => other,
        };
        let cautious = Rule { horizon, headroom: self.chosen.headroom + caution };
        outlook.pods_for_demand(self.chosen).max(outlook.pods_for_demand(cautious))
    }
}

impl Fleet {
    /// Returns the share of the second's arrivals that this fleet delays.
    fn serve(&mut self, tick: &Tick, outlook: &Outlook) -> f64 {
        self.starting.iter_mut().for_each(|(_, left)| *left -= 1.0);
        if self.starting[0].1 <= 0.0 {
            self.ready = self.ready.max(self.starting[0].0);
            self.starting = [self.starting[1], (0.0, 0.0)];
        }
        let capacity = f64::from(self.ready) * outlook.seats_per_pod;
        let backlog = outlook.queue.backlog_after(self.backlog.into(), tick.seats, capacity);
        self.backlog = if backlog < 1e-6 { 0.0 } else { backlog as f32 };
        outlook.queue.delayed_share(backlog, tick.seats, capacity)
    }

    /// Returns the pods that this fleet pays for.
    fn scale(&mut self, rule: Rule, outlook: &Outlook) -> f32 {
        let planned =
            self.held.follow(outlook.pods_for_demand(rule), outlook.lead).max(outlook.pods_for_burst());
        let pods = planned.max(outlook.pods_for_backlog(self.backlog.into(), self.ready.into())) as f32;
        self.ready = self.ready.min(pods);
        let [first, second] = &mut self.starting;
        (first.0, second.0) = (first.0.min(pods), second.0.min(pods));
        if first.0 <= self.ready {
            (*first, *second) = (*second, (0.0, 0.0));
        }
        if pods > self.ready.max(first.0).max(second.0) {
            let lead = outlook.lead as f32;
            match (first.0 > self.ready, second.0 > first.0) {
                (false, _) => *first = (pods, lead),
                (true, false) => *second = (pods, lead),
                (true, true) => {
                    *second = (
                        pods,
                        (second.1 * (second.0 - first.0) + lead * (pods - second.0)) / (pods - first.0),
                    )
                }
            }
        }
        pods
    }
}
