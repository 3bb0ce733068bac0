//! Timers: surprises that come back at a steady period, from a minute to a week, so that pods can be ready for them.
//!
//! A timer has to earn its trust. Until it has, its surprises also count as ones that may come at any time, and a
//! timer that keeps missing is dropped.

use serde::{Deserialize, Serialize};

use super::runs::{MAX_BEATS, Run};
use super::surprises::{Surprise, Surprises, cheapest_cover};
use super::terms::Terms;

pub const MAX_TIMERS: usize = 8;
/// A timer of an hour or more is trusted once chance would have done as well less often than this.
const TRUSTED_CHANCE: f64 = 0.0002;
/// A run that was searched for is this many times likelier to be chance than it looks. A missed beat counts as much.
const DOUBT: f64 = 10.0;
/// A timer outlives one missed beat for each so many that came, and at most three in a row. So one that rests at the
/// weekend lives.
const BEATS_PER_MISS: f64 = 2.5;
/// How long a late surprise is waited for, as a share of the period or of an hour, whichever is less.
const OVERDUE: f64 = 0.04;
/// The margin around the times seen so far, as a share of their range. It is wider while there are few.
const MARGIN: f64 = 0.3;
const FIRST_MARGIN: f64 = 1.5;
/// A surprise that is this many times lower than a timer's is none of them.
const SMALLER: f32 = 4.0;
/// How likely the next beat is to be like the latest. An older one counts for this over its age in beats, plus one.
const LIKE_THE_LATEST: f64 = 0.3;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timer {
    /// Above 0, and unique among the timers.
    id: u16,
    /// When the present or next beat is, in Unix seconds, and the seconds between two.
    beat: f64,
    pub period: f64,
    /// The seconds after a beat from and to which pods are to be ready.
    window: [f64; 2],
    /// The usual peak of its surprises, in seats.
    pub peak: f32,
    pub pods: f64,
    has_come: bool,
    /// The beats so far, and how many of the latest brought nothing.
    beats: f64,
    missed: f64,
    /// As in a `Run`.
    chance: f64,
    crowd: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timers(pub Vec<Timer>);

impl Timers {
    /// Keeps a surprise that is over, and gives it to the timer that expected it, or else to a new one if it ends a run.
    pub fn take_in(&mut self, mut surprise: Surprise, surprises: &mut Surprises) {
        let expects =
            |timer: &&mut Timer| timer.covers(surprise.began) && surprise.peak * SMALLER > timer.peak;
        if let Some(timer) = self.0.iter_mut().find(expects) {
            (timer.has_come, surprise.timer) = (true, timer.id);
            timer.peak += (surprise.peak - timer.peak) / 4.0;
            return surprises.keep(surprise);
        }
        let run = Run::ending_in(&surprise, &surprises.past);
        surprises.keep(surprise);
        let Some(run) = run else { return };
        let doubted = self.0.iter().enumerate().max_by(|a, b| a.1.chance.total_cmp(&b.1.chance));
        if let Some((index, doubted)) = doubted.filter(|_| self.0.len() >= MAX_TIMERS) {
            if doubted.chance <= run.chance * DOUBT {
                return;
            }
            self.0.remove(index).give_up(&mut surprises.past);
        }
        let Some(id) = (1..=u16::MAX).find(|&id| self.0.iter().all(|timer| timer.id != id)) else { return };
        self.0.reserve_exact(1);
        self.0.push(Timer::of(id, &run, &surprise, &mut surprises.past));
    }

    /// Moves on from each beat that is over. One that passed after `unobserved_since` is not held against its timer.
    pub fn advance(&mut self, now: i64, unobserved_since: Option<i64>, surprises: &mut Surprises) {
        let Surprises { past, current, .. } = surprises;
        self.0.retain_mut(|timer| {
            if now as f64 <= timer.end() || current.is_some_and(|surprise| timer.covers(surprise.began)) {
                return true;
            }
            let was_observed =
                timer.has_come || unobserved_since.is_none_or(|since| since as f64 > timer.end());
            let lives = (!was_observed || timer.judge_beat()) && timer.plan_next_beat(now, past);
            if !lives {
                timer.give_up(past);
            }
            lives
        });
    }

    /// Chooses each timer's pods. `price` is that of a delay, in pod-seconds.
    pub fn review(&mut self, past: &[Surprise], price: f64, terms: &Terms) {
        for timer in &mut self.0 {
            let paid_seconds = timer.window[1] - timer.window[0] + terms.lead;
            let risks = past.iter().filter(|surprise| surprise.timer == timer.id).map(|surprise| {
                let beats_ago = ((timer.beat - surprise.began as f64) / timer.period).max(0.0);
                (surprise, f64::from(surprise.requests) * LIKE_THE_LATEST / (beats_ago + 1.0) / paid_seconds)
            });
            timer.pods = cheapest_cover(risks, 0.0, price, terms).pods;
        }
    }

    pub fn move_back(&mut self, seconds: i64) {
        self.0.iter_mut().for_each(|timer| timer.beat -= seconds as f64);
    }

    pub fn accounts_for(&self, surprise: &Surprise) -> bool {
        self.0.iter().any(|timer| timer.id == surprise.timer && timer.is_trusted())
    }

    /// The timer with the most pods, of those whose surprise may come within `lead` seconds or is under way.
    pub fn due(&self, now: i64, lead: f64) -> Option<&Timer> {
        let due = self.0.iter().filter(|timer| timer.start(lead) <= now as f64 && timer.pods > 0.0);
        due.max_by(|a, b| a.pods.total_cmp(&b.pods))
    }

    /// The first second after `now` in which a timer becomes due or moves on.
    pub fn next_change(&self, now: i64, lead: f64) -> Option<i64> {
        let changes = self.0.iter().flat_map(|timer| [timer.start(lead).ceil(), timer.end().floor() + 1.0]);
        changes.map(|time| time as i64).filter(|&time| time > now).min()
    }
}

impl Timer {
    /// Takes the run's surprises, and those beside them that were too unlike them to be found.
    fn of(id: u16, run: &Run, last: &Surprise, past: &mut [Surprise]) -> Self {
        let (period, beats) = (run.period(), run.times.len() as f64 - 1.0);
        let mut timer = Self {
            id,
            beat: last.began as f64,
            period,
            window: [0.0; 2],
            peak: last.peak,
            pods: 0.0,
            has_come: true,
            beats,
            missed: 0.0,
            chance: run.chance * DOUBT,
            crowd: run.crowd,
        };
        for surprise in past.iter_mut().filter(|surprise| surprise.timer == 0) {
            let beats_ago = (last.began - surprise.began) as f64 / period;
            let is_beside = (beats_ago - beats_ago.round()).abs() * period < 2.0 * timer.grace()
                && beats_ago < beats + 2.5
                && surprise.peak * SMALLER > last.peak;
            if is_beside || run.times.contains(&surprise.began) {
                surprise.timer = id;
            }
        }
        timer.fit(past);
        timer
    }

    pub fn is_sound(&self) -> bool {
        self.period >= 1.0
    }

    /// Trust in a short period comes sooner, since a wrong one is soon found out.
    fn is_trusted(&self) -> bool {
        self.chance < TRUSTED_CHANCE * (3600.0 / self.period).max(1.0).powi(2)
    }

    fn grace(&self) -> f64 {
        self.period.min(3600.0) * OVERDUE
    }

    /// When pods are asked for. A decision comes every two seconds, so that is a second early.
    fn start(&self, lead: f64) -> f64 {
        self.beat + self.window[0] - lead - 1.0
    }

    fn end(&self) -> f64 {
        self.beat + self.window[1] + if self.has_come { 0.0 } else { self.grace() }
    }

    fn covers(&self, time: i64) -> bool {
        (self.window[0] - self.grace()..=self.window[1] + self.grace()).contains(&(time as f64 - self.beat))
    }

    /// Returns whether the timer lives on.
    fn judge_beat(&mut self) -> bool {
        let luck = (self.crowd * (self.window[1] - self.window[0]) / self.period).min(1.0);
        let (missed, factor) = if self.has_come { (0.0, luck) } else { (self.missed + 1.0, DOUBT) };
        (self.beats, self.missed, self.chance) =
            (self.beats + 1.0, missed, (self.chance * factor).clamp(1e-8, 1e8));
        missed <= ((self.beats - missed) / BEATS_PER_MISS).min(3.0)
    }

    /// Returns whether the timer is still of use.
    fn plan_next_beat(&mut self, now: i64, past: &[Surprise]) -> bool {
        self.has_come = false;
        self.beat += self.period * ((now as f64 - self.end()) / self.period).ceil().max(1.0);
        self.fit(past)
    }

    /// Fits a line through the first surprise of each recent beat, and a window around it. Returns whether that window
    /// leaves at least half of the period free.
    fn fit(&mut self, past: &[Surprise]) -> bool {
        // Each beat's number, and the seconds from `self.beat` until its surprises began and ended.
        let mut beats =
            Vec::from_iter(past.iter().filter(|surprise| surprise.timer == self.id).map(|surprise| {
                let began = surprise.began as f64 - self.beat;
                ((began / self.period).round(), began, began + f64::from(surprise.seconds))
            }));
        beats.dedup_by(|later, first| {
            first.2 = if later.0 == first.0 { later.2 } else { first.2 };
            later.0 == first.0
        });
        beats.drain(..beats.len().saturating_sub(MAX_BEATS));
        let links = beats.len() as f64 - 1.0;
        let mean =
            |of: &dyn Fn(f64, f64) -> f64| beats.iter().map(|it| of(it.0, it.1)).sum::<f64>() / (links + 1.0);
        let (number, time) = (mean(&|number, _| number), mean(&|_, began| began));
        let period = mean(&|n, began| (n - number) * (began - time)) / mean(&|n, _| (n - number).powi(2));
        if !(links >= 1.0 && period >= 1.0) {
            return false;
        }
        let shift = time - period * number;
        let [earliest, latest, end] =
            beats.iter().fold([0.0_f64; 3], |[earliest, latest, end], &(n, began, ended)| {
                let beat = shift + period * n;
                [earliest.min(began - beat), latest.max(began - beat), end.max(ended - beat)]
            });
        (self.beat, self.period) = (self.beat + shift, period);
        let margin =
            1.0 + (latest - earliest) * (MARGIN + FIRST_MARGIN / links) + self.grace() / links.powi(2);
        self.window = [earliest - margin, end.max(latest + margin)];
        latest - earliest + 2.0 * margin < period / 2.0
    }

    /// The surprises of a timer that held for long have ended with it. Those of any other were chance after all.
    fn give_up(&self, past: &mut Vec<Surprise>) {
        let has_held = self.beats >= 5.0 && self.chance < TRUSTED_CHANCE * DOUBT * DOUBT;
        past.retain(|surprise| !(has_held && surprise.timer == self.id));
        past.iter_mut().filter(|surprise| surprise.timer == self.id).for_each(|surprise| surprise.timer = 0);
    }
}
