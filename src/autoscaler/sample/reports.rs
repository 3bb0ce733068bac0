//! The latest report of each activator on one revision.

use std::ops::Add;
use std::time::Duration;

use super::{Harm, Load, Waits};
use crate::autoscaler::time::Second;

/// How long a report counts: long enough to bridge a late report, and short enough to forget an activator that died.
const REPORT_TTL: Duration = Duration::from_secs(3);
/// Bounds what a peer that makes up names can cost.
const MAX_ACTIVATORS: usize = 1024;
/// In the place of an activator's name: see [`Reports::put_cold`].
const COLD: &str = "(a cold request)";

#[derive(Debug)]
struct Report {
    activator: Box<str>,
    load: Load,
    at: Second,
    /// `None` if the activator does not measure. Its delayed requests and its harm add up until they are taken.
    waits: Option<Waits>,
}

#[derive(Debug, Default)]
pub struct Reports(Vec<Report>);

impl Reports {
    /// A report that comes after a later one is passed over.
    pub fn put(&mut self, activator: &str, load: Load, waits: Option<Waits>, now: Second) {
        let has_room = self.0.len() < MAX_ACTIVATORS;
        let new = || Report { activator: activator.into(), load, at: now, waits };
        match self.0.iter_mut().find(|report| &*report.activator == activator) {
            Some(report) if report.at > now => {}
            Some(report) => {
                let untaken = Waits { waiting: 0, ..report.waits.unwrap_or_default() };
                (report.load, report.at, report.waits) = (load, now, waits.map(|waits| waits + untaken));
            }
            None if has_room => self.0.push(new()),
            // Made-up names that report nothing must not crowd out one that holds requests.
            None => {
                if let Some(idle) = self.0.iter_mut().find(|report| report.load.is_zero() && !load.is_zero())
                {
                    *idle = new();
                }
            }
        }
    }

    /// Load was reported at zero. However late that came, and whatever its activator says next, it stands for
    /// one waiting request while no report shows more: Knative's activator can report 0 while one waits.
    pub fn put_cold(&mut self, load: Load, now: Second) {
        self.put(COLD, Load { concurrency: load.concurrency.min(1.0), rps: load.rps.min(1.0) }, None, now);
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (Box<str>, Load, Option<Waits>, Second)> {
        self.0.drain(..).map(|report| (report.activator, report.load, report.waits, report.at))
    }

    /// The requests that wait at the activators which measure that.
    pub fn waiting(&self) -> u32 {
        self.0.iter().filter_map(|report| report.waits).fold(Waits::default(), Waits::add).waiting
    }

    /// The delayed requests that were reported since the last call, unless an activator does not measure them.
    pub fn take_delayed(&mut self) -> Option<u32> {
        let measured = self.0.iter_mut().filter_map(|report| report.waits.as_mut());
        let delayed = measured.map(|waits| std::mem::take(&mut waits.delayed)).fold(0, u32::saturating_add);
        self.0.iter().all(|report| report.waits.is_some()).then_some(delayed)
    }

    /// The harm that was reported since the last call, by the activators that measure it.
    pub fn take_harm(&mut self) -> Harm {
        let measured = self.0.iter_mut().filter_map(|report| report.waits.as_mut());
        measured.map(|waits| std::mem::take(&mut waits.harm)).fold(Harm::default(), Harm::add)
    }

    /// The sum of the reports that still stand, if any does.
    pub fn standing(&mut self, now: Second) -> Option<Load> {
        self.0.retain(|report| now.since(report.at) < REPORT_TTL);
        let sum = |is_cold| {
            let reports = self.0.iter().filter(|report| (&*report.activator == COLD) == is_cold);
            reports.map(|report| report.load).reduce(|sum, load| sum + load)
        };
        let reported = sum(false);
        reported.filter(|load| !load.is_zero()).or_else(|| sum(true)).or(reported)
    }
}

/// Carries the reports' sum over seconds in which the daemon could not hear them.
#[derive(Debug, Default)]
pub struct ReportCarryOver {
    last: Option<Load>,
    missed: Option<Second>,
}

impl ReportCarryOver {
    pub fn miss(&mut self, second: Second) {
        self.missed = Some(second);
    }

    /// After a stall, activators get as long to be heard again as a report stands.
    pub fn carry(&mut self, now: Second, standing: Option<Load>) -> Option<Load> {
        self.last = match self.missed {
            Some(missed) if missed == now => self.last.or(standing),
            Some(missed) if now.since(missed) <= REPORT_TTL => standing.or(self.last),
            _ => standing,
        };
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_outlast_a_stall_by_three_seconds() {
        let (mut carry_over, load) = (ReportCarryOver::default(), Some(Load { concurrency: 5.0, rps: 0.0 }));
        carry_over.carry(Second(10), load);
        for second in (11..=30).map(Second) {
            carry_over.miss(second);
            assert_eq!(carry_over.carry(second, None), load);
        }
        assert_eq!([31, 33, 34].map(|now| carry_over.carry(Second(now), None)), [load, load, None]);
    }

    #[test]
    fn a_cold_request_counts_once_whatever_is_reported_after_it() {
        let (mut reports, load) = (Reports::default(), |concurrency| Load { concurrency, rps: 0.0 });
        reports.put_cold(load(40.0), Second(10));
        let standing = [(40.0, 2), (0.0, 10), (5.0, 11), (9.0, 10)].map(|(concurrency, at)| {
            reports.put("a", load(concurrency), None, Second(at));
            reports.standing(Second(11))
        });
        assert_eq!(standing, [1.0, 1.0, 5.0, 5.0].map(|it| Some(load(it))));
        assert_eq!(reports.standing(Second(14)), None);
    }

    #[test]
    fn made_up_names_crowd_out_no_load() {
        let (mut reports, load) = (Reports::default(), Load { concurrency: 5.0, rps: 0.0 });
        (0..2 * MAX_ACTIVATORS)
            .for_each(|it| reports.put(&it.to_string(), Load::default(), None, Second(10)));
        reports.put("a", load, None, Second(10));
        assert_eq!((reports.standing(Second(10)), reports.0.len()), (Some(load), MAX_ACTIVATORS));
    }

    #[test]
    fn each_activators_latest_report_stands_for_three_seconds() {
        let mut reports = Reports::default();
        for (activator, concurrency, at) in [("a", 50.0, 10), ("b", 7.0, 10), ("a", 20.0, 11)] {
            reports.put(activator, Load { concurrency, rps: 0.0 }, None, Second(at));
        }
        let standing = [12, 13, 14].map(|now| reports.standing(Second(now)).map(|load| load.concurrency));
        assert_eq!(standing, [Some(27.0), Some(20.0), None]);
    }
}
