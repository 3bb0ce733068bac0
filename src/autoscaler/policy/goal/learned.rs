//! All that the policy has learned of one revision, and the order in which a second teaches it.
//!
//! A simulation skips idle seconds, and the daemon does not. So while no request comes, nothing here changes except at
//! `next_review`. All times are in Unix seconds, so that they hold across a restart.

use serde::{Deserialize, Serialize};

use super::backlog;
use super::forecast::Forecast;
use super::held::HeldCount;
use super::pipeline::{Asked, Pipeline};
use super::price::Spending;
use super::reaction::Reaction;
use super::surprises::{Cover, MAX_SURPRISES, Surprises, cheapest_cover};
use super::terms::Terms;
use super::timers::{MAX_TIMERS, Timer, Timers};
use crate::autoscaler::demand::Tick;

/// After this many seconds without load, reacting wants no pod, and the next request is a surprise.
const IDLE_SECONDS: i64 = 20;
/// The seconds between two reviews of the price and of what it pays for, with load and without.
const REVIEW_SECONDS: i64 = 10;
const IDLE_REVIEW_SECONDS: i64 = 60;
/// No pod stands by once no request has come for this many seconds: a day and an hour.
const MAX_STANDBY_SECONDS: i64 = 90_000;
/// For this many seconds from the first load, each surprise may well be higher than the last, and gets a spare pod.
const CAUTION_SECONDS: i64 = 1000;
/// The memory of which delays were the policy's own, in seconds. It is that of the delayed share.
const BLAME_MEMORY: f64 = 3600.0;
/// After this many seconds that were not observed, the load from before them says nothing of the present one.
const MAX_UNOBSERVED_SECONDS: i64 = 600;
/// The past moves with a clock that is set back by more than this many seconds. Less may be two machines' skew.
const MAX_SKEW_SECONDS: i64 = 60;
/// No time is further from 1970 than this many seconds, so that no difference of two overflows.
const MAX_TIME: u64 = 1 << 50;

/// What the real delays of the moment are due to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Blame {
    /// The first load that the policy has seen, or the queue that it left.
    FirstLoad,
    /// The revision has fewer pods than the policy asked for, or still the queue that this left.
    Withheld,
    Policy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Learned {
    first_load_at: i64,
    loaded_at: i64,
    /// The latest second that was taken in.
    observed_at: i64,
    reviewed_at: i64,
    /// `None` while nothing can change without a request.
    next_review: Option<i64>,
    spending: Spending,
    /// The price of a delay at the last review, in pod-seconds.
    price: f64,
    pub(super) reaction: Reaction,
    pipeline: Pipeline,
    surprises: Surprises,
    pub(super) timers: Timers,
    pub(super) standby: Cover,
    /// While a backlog lasts, pods that are starting for it are not given up as its estimate wavers.
    pub(super) for_backlog: HeldCount,
    /// The pods of the reaction, the standby and the timers, as of `observed_at`.
    planned: f64,
    /// A timer's surprise may be in the forecast until then, and says nothing of its error.
    timed_until: i64,
    blame: Blame,
    /// A decaying sum of the requests that were delayed under `Blame::Withheld`.
    pub(super) delayed_by_others: f64,
}

impl Learned {
    pub(super) fn new(now: i64) -> Self {
        Self {
            first_load_at: now,
            loaded_at: now,
            observed_at: now - 1,
            reviewed_at: now,
            next_review: Some(now),
            spending: Spending::default(),
            price: 0.0,
            reaction: Reaction::new(),
            pipeline: Pipeline::default(),
            surprises: Surprises::default(),
            timers: Timers::default(),
            standby: Cover::default(),
            for_backlog: HeldCount::default(),
            planned: 0.0,
            timed_until: 0,
            blame: Blame::FirstLoad,
            delayed_by_others: 0.0,
        }
    }

    /// Whether the policy can go on from this, which has come from outside.
    pub fn is_sound(&self) -> bool {
        let Surprises { past, current, .. } = &self.surprises;
        let times = [self.first_load_at, self.loaded_at, self.observed_at, self.reviewed_at];
        let mut times =
            times.into_iter().chain(self.next_review).chain(past.iter().chain(current).map(|it| it.began));
        times.all(|time| time.unsigned_abs() < MAX_TIME)
            && past.len() <= MAX_SURPRISES
            && self.timers.0.len() <= MAX_TIMERS
            && self.timers.0.iter().all(Timer::is_sound)
    }

    /// The next second that has to be observed although no request comes.
    pub(super) fn next_deadline(&self) -> Option<i64> {
        if self.is_idle() { self.next_review } else { Some(self.observed_at + 1) }
    }

    /// The share of the requests that the standby is expected to spare a delay.
    pub(super) fn spared_share(&self) -> f64 {
        (self.standby.spared / self.spending.request_rate()).min(1.0)
    }

    #[cfg(test)]
    pub(super) fn heap_bytes(&self) -> usize {
        self.surprises.past.capacity() * size_of::<super::surprises::Surprise>()
            + self.timers.0.capacity() * size_of::<Timer>()
    }

    fn is_idle(&self) -> bool {
        self.observed_at - self.loaded_at > IDLE_SECONDS
    }

    /// `backlog` is the real one, in seat-seconds.
    pub(super) fn observe(&mut self, tick: &Tick, backlog: f64, terms: &Terms) {
        let (now, was_idle) = (tick.wall, self.is_idle());
        let has_clock_gone_back = now < self.observed_at;
        if self.observed_at - now > MAX_SKEW_SECONDS {
            self.move_back(self.observed_at + 1 - now);
        }
        let is_review_due = has_clock_gone_back || self.next_review.is_some_and(|at| at <= now);
        if was_idle && !tick.has_load && !is_review_due {
            return;
        }
        let unobserved_since = self.next_deadline().filter(|&deadline| deadline + IDLE_SECONDS < now);
        self.surprises.current.take_if(|_| unobserved_since.is_some());
        // Seconds that were not observed are not seconds without requests.
        self.spending.pass((unobserved_since.unwrap_or(now) - self.observed_at).max(0) as f64, self.planned);
        if unobserved_since.is_some_and(|since| now - since > MAX_UNOBSERVED_SECONDS) {
            self.reaction.forecast = Forecast::new();
            self.reaction.release();
            self.for_backlog = HeldCount::default();
        }
        if was_idle && tick.has_load {
            let rested = now - self.loaded_at - IDLE_SECONDS;
            self.reaction.forecast.rest(rested.max(0) as f64);
            if rested as f64 > terms.lead {
                self.pipeline = Pipeline::resting(self.planned);
            }
        }
        self.observed_at = now;
        self.loaded_at = if tick.has_load { now } else { self.loaded_at.min(now) };
        let ready = self.pipeline.ready();
        self.count_delays(tick, backlog, ready, terms);

        let surprise = self.surprises.observe(
            tick,
            if was_idle { 0.0 } else { ready.reacting },
            self.spending.activity(),
            terms,
        );
        if let Some(surprise) = surprise {
            self.timers.take_in(surprise, &mut self.surprises);
        }
        self.timers.advance(now, unobserved_since, &mut self.surprises);
        if is_review_due || surprise.is_some() || was_idle != self.is_idle() {
            self.review(terms);
        }
        let timer = self.timers.due(now, terms.lead).map_or(0.0, |timer| timer.pods);
        if self.timers.due(now, 0.0).is_some() {
            self.timed_until = now + (terms.lead + terms.work()).min(3600.0) as i64;
        }
        self.react(tick, backlog, ready, terms);
        self.planned = self.reaction.pods().max(self.standby.pods).max(timer);
        let (seats, reacting) = (self.reaction.forecast.seats, self.reaction.pods());
        self.pipeline.push(Asked { seats, reacting, planned: self.planned }, terms.lead);
    }

    /// What lay in the future would never grow old.
    fn move_back(&mut self, seconds: i64) {
        let Surprises { past, current, .. } = &mut self.surprises;
        let Self { first_load_at, loaded_at, observed_at, reviewed_at, timed_until, next_review, .. } = self;
        [first_load_at, loaded_at, observed_at, reviewed_at, timed_until]
            .into_iter()
            .chain(next_review)
            .chain(past.iter_mut().chain(current).map(|surprise| &mut surprise.began))
            .for_each(|time| *time = time.saturating_sub(seconds));
        self.timers.move_back(seconds);
    }

    /// Delays under a cap, a pause, a budget or another policy say nothing of this one. It then counts those that
    /// its own pods would have had.
    fn count_delays(&mut self, tick: &Tick, backlog: f64, ready: Asked, terms: &Terms) {
        if f64::from(tick.pods) < ready.planned {
            self.blame = Blame::Withheld;
        } else if tick.ready_pods > 0 && backlog < 1.0 && tick.wall > self.first_load_at + 4 {
            self.blame = Blame::Policy;
        }
        let delayed = match self.blame {
            Blame::FirstLoad => 0.0,
            Blame::Withheld => tick.arrivals * terms.delayed_share(ready.planned, tick.seats, 0.0),
            Blame::Policy => tick.delayed,
        };
        self.spending.count(tick.arrivals, delayed, terms.max_delayed);
        self.delayed_by_others +=
            if self.blame == Blame::Withheld { (tick.delayed - delayed).max(0.0) } else { 0.0 };
    }

    fn react(&mut self, tick: &Tick, backlog: f64, ready: Asked, terms: &Terms) {
        if self.is_idle() {
            self.reaction.release();
        } else {
            if tick.has_load && tick.wall > self.timed_until {
                self.reaction.judge(ready.seats, tick.seats, terms);
            }
            let had_room = backlog < 0.5 && tick.seats < f64::from(tick.ready_pods) * terms.seats_per_pod;
            if tick.is_measured && had_room && self.blame == Blame::Policy {
                self.reaction.judge_spread(tick.delayed, terms);
            }
            self.reaction.observe(tick, terms, self.price);
        }
        let needed =
            backlog::pods(backlog, self.reaction.believed_seats(terms), tick.ready_pods.into(), terms);
        if needed <= tick.ready_pods.into() {
            self.for_backlog = HeldCount::default();
        }
        self.for_backlog.follow(needed, terms.lead);
    }

    fn review(&mut self, terms: &Terms) {
        let now = self.observed_at;
        let since_the_last = (now - std::mem::replace(&mut self.reviewed_at, now)).max(0) as f64;
        self.delayed_by_others *= (-since_the_last / BLAME_MEMORY).exp();
        self.price = self.spending.price_of_a_delay(terms.max_delayed, terms.lead);
        self.timers.review(&self.surprises.past, self.price, terms);
        let risks = self.surprises.at_any_time(
            now,
            (now - self.first_load_at).max(0) as f64,
            self.spending.activity(),
        );
        let is_in_use = now - self.loaded_at <= MAX_STANDBY_SECONDS;
        let risks = risks.filter(|(surprise, _)| is_in_use && !self.timers.accounts_for(surprise));
        let spare_pods = f64::from(now - self.first_load_at < CAUTION_SECONDS);
        self.standby = cheapest_cover(risks, spare_pods, self.price, terms);
        let pause = match self.is_idle() {
            // At first the price moves with each second's requests.
            false => Some(REVIEW_SECONDS.min(1 + (now - self.first_load_at).max(0) / 10)),
            true => (self.standby.pods > 0.0).then_some(IDLE_REVIEW_SECONDS),
        };
        let timer = self.timers.next_change(now, terms.lead);
        self.next_review = pause.map(|pause| now + pause).into_iter().chain(timer).min();
    }
}
