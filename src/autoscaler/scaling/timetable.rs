//! The bounds that a revision's schedules set at each moment.

use std::time::Duration;

use crate::autoscaler::settings::Schedule;
use crate::autoscaler::time::{Second, whole_seconds};

/// The decision that must ask for the pods can be this many seconds before their last moment.
const DECISION_INTERVAL_SECONDS: i64 = 2;
const SECONDS_PER_DAY: i64 = 86_400;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scheduled {
    pub min_scale: Option<u32>,
    pub max_scale: Option<u32>,
    /// A bit for each schedule that is open. There are at most 32.
    open: u32,
}

impl Scheduled {
    pub fn is_open(self, index: usize) -> bool {
        self.open >> index & 1 == 1
    }
}

/// What was last worked out of each schedule, since that takes a search through the calendar.
#[derive(Clone, Debug, Default)]
pub struct Timetable {
    entries: Vec<Entry>,
    /// The wall clock's offset that `entries` were worked out with.
    wall_offset: i64,
    pub bounds: Scheduled,
    /// Before this second the bounds stay as they are, unless the start-up time grows.
    pub next_change: Option<Second>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    is_open: bool,
    until: Second,
    /// The schedule's pods have been asked for ahead of its start. They stay, even if they show that start-up is
    /// quicker.
    is_leading: bool,
}

impl Entry {
    fn of(schedule: &Schedule, now: Second, wall_offset: i64) -> Self {
        let (times, date) = (&schedule.recurrence, now + wall_offset);
        let until = times.next_change(date).map_or(now + SECONDS_PER_DAY, |at| at - wall_offset);
        Self { is_open: times.is_open(date), until, is_leading: false }
    }

    fn will_be_open(self, then: Second) -> bool {
        self.is_open == (then < self.until)
    }
}

impl Timetable {
    /// `schedules` are the same in every call.
    pub fn advance(&mut self, now: Second, wall_offset: i64, schedules: &[Schedule], startup: Duration) {
        if std::mem::replace(&mut self.wall_offset, wall_offset) != wall_offset {
            self.entries.clear();
        }
        let lead = whole_seconds(startup) + i64::from(startup.subsec_nanos() > 0) + DECISION_INTERVAL_SECONDS;
        self.entries.extend(schedules[self.entries.len()..].iter().map(|it| Entry::of(it, now, wall_offset)));
        for (entry, schedule) in self.entries.iter_mut().zip(schedules) {
            if now >= entry.until {
                *entry = Entry::of(schedule, now, wall_offset);
            }
            entry.is_leading |= !entry.is_open && now > entry.until - lead;
        }
        let all = || self.entries.iter().zip(schedules);
        let cap_at =
            |then| all().filter(|(it, _)| it.will_be_open(then)).filter_map(|(_, it)| it.max_scale).min();
        // A raise is held to the caps of its own time: one that ends before it must not keep its pods from starting.
        let raise = |(entry, schedule): (&Entry, &Schedule)| {
            let from = if entry.is_open { now } else { entry.is_leading.then_some(entry.until)? };
            Some(schedule.min_scale?.min(cap_at(from).unwrap_or(u32::MAX)))
        };
        let min_scale = all().filter_map(raise).max();
        let max_scale = cap_at(now).map(|cap| cap.max(min_scale.unwrap_or(0)));
        let open = self.entries.iter().rfold(0, |bits, entry| bits << 1 | u32::from(entry.is_open));
        self.bounds = Scheduled { min_scale, max_scale, open };
        let changes_at =
            |entry: &Entry| if entry.is_open || entry.is_leading { entry.until } else { entry.until - lead };
        self.next_change = self.entries.iter().map(changes_at).min();
    }
}
