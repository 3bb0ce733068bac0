//! A revision's episodes of overload, stale load, negative EBC and shortage. They follow from its decisions alone.

#[cfg(test)]
mod tests;
mod words;

use serde::{Deserialize, Serialize};

pub use words::IncidentEntry;

use crate::autoscaler::sample::Harm;
use crate::autoscaler::scaling::{Cause, Decision, LimitKind};
use crate::autoscaler::time::Second;

/// Spells of one kind that are closer than this are one incident.
const MERGE_SECONDS: i64 = 120;
/// A proxy tells of a wait up to a few seconds after it has ended.
const LATE_HARM_SECONDS: i64 = 4;
/// Negative EBC that lasts no longer than this before and after an overload is part of that.
const MARGIN_SECONDS: i64 = 30;
/// A worker's queue is there to wait, so a shorter shortage is no incident.
const MIN_SHORTAGE_SECONDS: u32 = 60;
/// How many of a kind's latest incidents are kept, however slight.
const ALWAYS_KEPT: usize = 2;
/// For this long, a grave incident outlasts slighter ones. It covers a weekend.
const PROTECTED_SECONDS: i64 = 3 * 86_400;

/// Each kind is followed and bounded apart, so none can hide or push out another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    Overload,
    Stale,
    /// Only the time outside overloads.
    NegativeEbc,
    /// A worker may not have the pods that its signals call for, or does not get them within the progress deadline.
    Shortage,
}

impl IncidentKind {
    fn max_kept(self) -> usize {
        if self == Self::Overload { 8 } else { 4 }
    }

    /// The causes that make an incident of this kind. Of those that it has had, it is named for the first here.
    fn causes(self) -> &'static [Cause] {
        use Cause::{Activating, AtMaxScale, Burst, OverBudget, Overloaded, Paused, PodsNotReady};
        match self {
            Self::Overload => &[Overloaded, Activating],
            Self::Stale => &[],
            Self::NegativeEbc => &[AtMaxScale, OverBudget, Paused, Activating, PodsNotReady, Burst],
            Self::Shortage => &[AtMaxScale, OverBudget, Paused, PodsNotReady, Activating],
        }
    }

    /// The one that says more.
    fn clearer(self, causes: [Option<Cause>; 2]) -> Option<Cause> {
        self.causes().iter().copied().find(|&cause| causes.contains(&Some(cause)))
    }

    fn holds(self, decision: &Decision) -> bool {
        // A stale decision only repeats the last load.
        let fresh = decision.assessment.filter(|_| !decision.stale);
        match self {
            // A burst can fill a queue and be gone before the panic window shows it.
            Self::Overload => {
                fresh.and_then(|it| it.cause()) == Some(Cause::Overloaded) || decision.harm.lost > 0
            }
            Self::Stale => decision.stale,
            Self::Shortage => {
                decision.shortage_cause().is_some()
                    && (decision.unmet_pods() > Some(0) || decision.pods_overdue)
            }
            Self::NegativeEbc if Self::Overload.holds(decision) => false,
            Self::NegativeEbc => {
                fresh.and_then(|it| it.negative_ebc_cause).is_some_and(|cause| self.causes().contains(&cause))
            }
        }
    }

    fn cause(self, decision: &Decision) -> Option<Cause> {
        match self {
            Self::Overload => Some(if decision.activating { Cause::Activating } else { Cause::Overloaded }),
            Self::Stale => None,
            Self::Shortage => decision.shortage_cause(),
            Self::NegativeEbc => decision.negative_ebc_cause(),
        }
    }
}

/// Why the decision has too few ready pods, unless the count had yet to follow the load.
fn limited_by(decision: &Decision) -> Option<Cause> {
    let is_cut = || {
        decision.limits.iter().any(|it| matches!(it.limit, LimitKind::MaxScale | LimitKind::ScheduleMaxScale))
    };
    let is_capped = decision.unmet_pods().map_or_else(is_cut, |pods| pods > 0);
    let reasons = [
        (Cause::OverBudget, decision.denied_pods > Some(0)),
        (Cause::Paused, decision.paused.is_some()),
        (Cause::AtMaxScale, is_capped),
        (Cause::PodsNotReady, decision.ready_pods < decision.desired_pods),
    ];
    reasons.into_iter().find_map(|(cause, holds)| holds.then_some(cause))
}

/// What is not known is `None`, and never 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub kind: IncidentKind,
    pub cause: Option<Cause>,
    /// Only for an overload.
    pub limited_by: Option<Cause>,
    pub start: Second,
    /// The first decision after the last spell, or the latest decision while that goes on.
    pub end: Second,
    pub ongoing: bool,
    /// The length of the spells together.
    pub seconds: u32,
    pub spells: u32,
    /// The highest panic load.
    pub peak_load: Option<f32>,
    pub peak_at: Option<Second>,
    pub min_excess_burst_capacity: Option<i32>,
    pub min_ready_pods: u32,
    pub max_ready_pods: u32,
    pub max_desired_pods: u32,
    /// Only for a shortage.
    pub max_needed_pods: Option<u32>,
    /// Where only some proxies measure, these two are what those saw, and are unknown if they saw nothing.
    pub longest_wait_seconds: Option<f32>,
    pub lost_requests: Option<u32>,
    #[serde(skip)]
    harm: Harm,
    /// As in a decision, for all of the spells.
    #[serde(skip)]
    is_harm_whole: Option<bool>,
}

impl Incident {
    fn begin(kind: IncidentKind, t: Second) -> Self {
        Self {
            kind,
            cause: None,
            limited_by: None,
            start: t,
            end: t,
            ongoing: false,
            seconds: 0,
            spells: 0,
            peak_load: None,
            peak_at: None,
            min_excess_burst_capacity: None,
            min_ready_pods: u32::MAX,
            max_ready_pods: 0,
            max_desired_pods: 0,
            max_needed_pods: None,
            longest_wait_seconds: None,
            lost_requests: None,
            harm: Harm::default(),
            is_harm_whole: None,
        }
    }

    /// A recording's time can run back, at a restart of the daemon.
    fn is_near(&self, t: Second) -> bool {
        (self.end..self.end + MERGE_SECONDS).contains(&t)
    }

    fn follow(&mut self, t: Second, decision: &Decision, holds: bool) {
        if self.ongoing {
            self.seconds = self.seconds.saturating_add(t.since(self.end).as_secs() as u32);
            self.end = t;
        }
        if holds {
            self.spells = self.spells.saturating_add((!self.ongoing).into());
            self.end = t;
            self.add_state(t, decision);
        }
        self.ongoing = holds;
        // The negative EBC that leads up to an overload has none of that overload's harm.
        let is_anothers = self.kind == IncidentKind::NegativeEbc && IncidentKind::Overload.holds(decision);
        if t <= self.end + LATE_HARM_SECONDS && !is_anothers {
            self.add_harm(decision.harm);
        }
    }

    fn add_state(&mut self, t: Second, decision: &Decision) {
        self.cause = self.kind.clearer([self.cause, self.kind.cause(decision)]);
        if self.kind == IncidentKind::Overload {
            self.limited_by = IncidentKind::NegativeEbc.clearer([self.limited_by, limited_by(decision)]);
        }
        if self.kind == IncidentKind::Shortage {
            self.max_needed_pods =
                self.max_needed_pods.max(decision.sizing.and_then(|sizing| sizing.needed_pods));
        }
        if let Some(assessment) = decision.assessment.filter(|_| !decision.stale) {
            let load = Some(assessment.panic_load as f32);
            if load > self.peak_load {
                (self.peak_load, self.peak_at) = (load, Some(t));
            }
            let excess = assessment.excess_burst_capacity.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
            self.min_excess_burst_capacity =
                Some(self.min_excess_burst_capacity.unwrap_or(excess).min(excess));
        }
        self.min_ready_pods = self.min_ready_pods.min(decision.ready_pods);
        self.max_ready_pods = self.max_ready_pods.max(decision.ready_pods);
        self.max_desired_pods = self.max_desired_pods.max(decision.desired_pods);
        let is_harm_whole = decision.routing.and(decision.is_harm_whole);
        self.is_harm_whole = self.is_harm_whole.into_iter().chain(is_harm_whole).min();
    }

    fn add_harm(&mut self, harm: Harm) {
        self.harm = self.harm + harm;
        let known = |count: u32| (count > 0 || self.is_harm_whole == Some(true)).then_some(count);
        self.lost_requests = known(self.harm.lost);
        self.longest_wait_seconds = known(self.harm.longest_wait_milliseconds).map(|it| it as f32 / 1e3);
    }

    /// A lost request weighs as much as a second.
    fn gravity(&self) -> u32 {
        self.seconds.saturating_add(self.harm.lost)
    }
}

/// In the order of their starts.
#[derive(Clone, Debug, Default)]
pub struct Incidents {
    all: Vec<Incident>,
    is_unbounded: bool,
}

impl Incidents {
    /// For a recording, which has an end.
    pub fn unbounded() -> Self {
        Self { all: Vec::new(), is_unbounded: true }
    }

    /// `t` is the decision's time, by the clock that the incidents are to be dated by.
    pub fn record(&mut self, t: Second, decision: &Decision) {
        for kind in
            [IncidentKind::NegativeEbc, IncidentKind::Stale, IncidentKind::Overload, IncidentKind::Shortage]
        {
            let holds = kind.holds(decision);
            match self.all.iter_mut().rfind(|incident| incident.kind == kind) {
                Some(latest) if latest.is_near(t) => latest.follow(t, decision, holds),
                latest => {
                    // After a gap in the decisions, nothing is known to have gone on.
                    latest.into_iter().for_each(|latest| latest.ongoing = false);
                    if holds {
                        self.begin(kind, t, decision);
                    }
                }
            }
        }
    }

    fn begin(&mut self, kind: IncidentKind, t: Second, decision: &Decision) {
        if !self.is_unbounded {
            self.make_room(kind, t);
            self.all.reserve_exact(1);
        }
        let mut incident = Incident::begin(kind, t);
        incident.follow(t, decision, true);
        self.all.push(incident);
    }

    fn make_room(&mut self, kind: IncidentKind, now: Second) {
        // One that may yet go on past its overload, or long enough, is kept.
        let is_over = |incident: &Incident| !incident.is_near(now) && self.is_hidden(incident);
        self.all = self.all.iter().copied().filter(|incident| !is_over(incident)).collect();
        let of_kind = Vec::from_iter(self.all.iter().enumerate().filter(|(_, old)| old.kind == kind));
        if of_kind.len() >= kind.max_kept() {
            let older = of_kind[..=of_kind.len() - ALWAYS_KEPT].iter();
            let worth = |old: &Incident| (now < old.end + PROTECTED_SECONDS).then(|| old.gravity());
            if let Some(&(slightest, _)) = older.min_by_key(|(_, old)| worth(old)) {
                self.all.remove(slightest);
            }
        }
        self.all.shrink_to(self.all.len() + 1);
    }

    fn is_hidden(&self, incident: &Incident) -> bool {
        let is_brief = incident.kind == IncidentKind::Shortage && incident.seconds < MIN_SHORTAGE_SECONDS;
        is_brief || self.is_part_of_an_overload(incident)
    }

    fn is_part_of_an_overload(&self, incident: &Incident) -> bool {
        let covers = |overload: &Incident| {
            overload.kind == IncidentKind::Overload
                && overload.start - MARGIN_SECONDS <= incident.start
                && incident.end <= overload.end + MARGIN_SECONDS
        };
        // Requests waited through a cold start, so that is no mere lead-up.
        incident.kind == IncidentKind::NegativeEbc
            && incident.cause != Some(Cause::Activating)
            && self.all.iter().any(covers)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Incident> {
        self.all.iter().filter(|incident| !self.is_hidden(incident))
    }
}
