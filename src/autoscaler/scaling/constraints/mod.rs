//! The bounds on a recommendation, and every reason why the count may not shrink.

mod claim;

use std::time::Duration;

pub use claim::{Activity, Claim};

use super::decision::Count;
use super::lifecycle::Lifecycle;
use super::outage::Outage;
use super::sizing::ConstrainedCount;
use super::timetable::Timetable;
use super::{
    Arriving, Decision, LimitKind, LoadKind, LoadState, Observation, Origin, PodSource, Recommendation,
    Routing, Sizing, Start, burst,
};
use crate::autoscaler::settings::{BurstCapacity, Pause, Settings};
use crate::autoscaler::time::Second;
use crate::autoscaler::window::{Averages, Windows};

/// What asks for pods, whichever policy acts.
#[derive(Clone, Copy)]
pub struct Demanded {
    pub arriving: Arriving,
    /// The largest of the signals' counts.
    pub signal_pods: u32,
}

/// One revision's memory between decisions, whichever policy acts.
#[derive(Clone, Debug)]
pub struct Constraints {
    lifecycle: Lifecycle,
    outage: Outage,
    timetable: Timetable,
    initial_scale_reached: bool,
    has_decided: bool,
    desired_pods: u32,
    /// The latest count within the bounds, before the steps to zero, that was not stale.
    bounded_pods: u32,
    excess_burst_capacity: i64,
    has_requests_in_flight: bool,
    /// Since when desired pods have been missing, with none turning ready; and how many were ready then.
    short_of_pods: Option<(Second, u32)>,
}

impl Constraints {
    pub fn start(now: Second, settings: &Settings, start: Start, seen: &Observation) -> Self {
        let expected = seen.expected_pods.unwrap_or(0).max(seen.ready_pods);
        let desired_pods = match start.origin {
            Origin::New => settings.initial_scale.max(expected),
            Origin::Existing if seen.ready_pods > 0 => seen.ready_pods,
            Origin::Existing | Origin::Waking | Origin::Scaled => expected,
        };
        let waking = matches!(start.origin, Origin::New | Origin::Waking);
        let mut lifecycle = Lifecycle::start(now, desired_pods, waking, seen);
        if let Some(since) = start.waking_since.filter(|_| seen.ready_pods == 0) {
            lifecycle.resume_activation(since, now, settings);
        }
        Self {
            lifecycle,
            outage: Outage::default(),
            timetable: Timetable::default(),
            has_decided: false,
            initial_scale_reached: start.origin != Origin::New,
            desired_pods,
            bounded_pods: desired_pods,
            excess_burst_capacity: burst::before_first_decision(settings),
            has_requests_in_flight: false,
            short_of_pods: None,
        }
    }

    pub fn follow_schedules(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        startup: Duration,
    ) {
        self.timetable.advance(now, seen.wall_offset_seconds, &settings.schedules, startup);
    }

    pub fn forget_schedules(&mut self) {
        self.timetable = Timetable::default();
    }

    pub fn next_scheduled_change(&self) -> Option<Second> {
        self.timetable.next_change
    }

    /// The first half of a decision: what the policies have to go by.
    pub fn load_state(
        &mut self,
        now: Second,
        settings: &Settings,
        windows: &Windows,
        seen: &Observation,
    ) -> LoadState {
        let measured = windows.averages(now, settings);
        self.has_requests_in_flight = windows.has_requests_in_flight(now);
        let has_lost_pods = self.lifecycle.has_lost_pods(seen, self.bounded_pods > 0);
        let has_load = measured.is_some_and(|load| load.stable > 0.0);
        self.outage.observe(now, settings, seen, has_lost_pods, has_load);
        let is_unwanted = self.outage.is_unwanted(now, settings);
        let would_be_held = settings.target_burst_capacity == BurstCapacity::Unlimited || is_unwanted;
        let averages = measured.or_else(|| (would_be_held && !seen.sample.stale).then(Averages::default));
        match averages {
            _ if seen.sample.stale || (has_lost_pods && !is_unwanted) => LoadState::Stale(averages),
            Some(averages) => LoadState::Measured(averages),
            None if seen.ready_pods > 0 => LoadState::NoData,
            None if seen.expected_pods.unwrap_or(self.desired_pods) == 0 => LoadState::Idle,
            None => LoadState::Starting,
        }
    }

    /// The second half of a decision. `count` is what damping made of `wanted`.
    pub fn decide(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        load_state: LoadState,
        (wanted, mut count): (Recommendation, Count),
        demanded: Demanded,
    ) -> Decision {
        let recommended_pods = count.pods;
        let paused_pods = self.paused_pods(settings, seen);
        // A count that is held loses no pod to its budget, but gets none past it either.
        let is_held = settings.paused == Some(Pause::Held);
        let kept = if is_held { seen.asked_for() } else { 0 };
        let grant = seen.grant.filter(|_| settings.budget.is_some()).map(|grant| grant.max(kept));
        let cap = paused_pods.or(self.timetable.bounds.max_scale).filter(|_| !is_held);
        let max_pods = grant.into_iter().chain(cap).min();
        let initial_scale = settings.cut_to_max_scale(settings.initial_scale);
        self.initial_scale_reached |= seen.ready_pods >= initial_scale.min(max_pods.unwrap_or(u32::MAX));
        self.bound(settings, seen, &mut count);
        count.set(LimitKind::Paused, paused_pods.unwrap_or(count.pods));
        let unbudgeted_pods = count.pods;
        count.cut(LimitKind::Budget, grant.unwrap_or(u32::MAX));
        if matches!(load_state, LoadState::Measured(_) | LoadState::Idle) {
            self.bounded_pods = count.pods;
        }
        if paused_pods == Some(0) {
            self.lifecycle.stop(seen);
        } else {
            self.lifecycle.advance(now, settings, seen, load_state.is_blind(seen), &mut count);
        }
        if paused_pods.is_none() {
            self.keep_from_shrinking(now, settings, seen, load_state, &mut count);
            self.cut_to_maximums(settings, &mut count);
        }
        // A hold may keep pods past the grant, since the budget still counts those, but never add one.
        count.cut(LimitKind::Budget, grant.map_or(u32::MAX, |grant| grant.max(seen.asked_for())));
        let denied_pods = grant.map(|_| unbudgeted_pods.saturating_sub(count.pods));
        (self.desired_pods, self.has_decided) = (count.pods, true);
        self.short_of_pods = (seen.ready_pods < count.pods).then(|| {
            self.short_of_pods
                .filter(|&(_, ready)| seen.ready_pods <= ready)
                .unwrap_or((now, seen.ready_pods))
        });

        let activating = self.lifecycle.is_activating(now, settings);
        let cap = self.timetable.bounds.max_scale;
        let outcome =
            ConstrainedCount { recommended_pods, desired_pods: count.pods, activating, cap, denied_pods };
        let takes_requests = seen.load_kind != LoadKind::NoRequests;
        let assessment = load_state
            .load()
            .filter(|_| takes_requests)
            .map(|load| burst::assess(settings, seen, load, &wanted, demanded, outcome));
        let sizing = if takes_requests {
            assessment.map(|it| Sizing::of(settings, &wanted, it.need.map(|need| need.pods), outcome))
        } else {
            Some(Sizing::of_worker(settings, seen, &wanted, demanded.signal_pods, outcome))
        };
        if let Some(assessment) = &assessment {
            self.excess_burst_capacity = assessment.excess_burst_capacity;
        }
        let has_room = seen.ready_pods > 0 && count.pods > 0 && self.excess_burst_capacity >= 0;
        // No request leads to a worker's pods, so its grace period has no switch of route to wait for.
        let proxy_mode = self.lifecycle.route(now, settings, seen, has_room && takes_requests);
        let desired_activators = burst::desired_activators(settings, seen.ready_pods);
        Decision {
            t: now,
            ready_pods: seen.ready_pods,
            desired_pods: count.pods,
            routing: takes_requests.then_some(Routing { proxy_mode, desired_activators }),
            activating,
            inactive: self.lifecycle.is_inactive(),
            pods_overdue: self
                .short_of_pods
                .is_some_and(|(at, _)| now.since(at) > settings.progress_deadline),
            stale: load_state.is_stale(),
            held_requests_unseen: seen.sample.held_requests_unseen,
            no_data: load_state.averages().is_none(),
            assessment,
            sizing,
            limits: count.limits,
            reason: wanted.reason.filter(|_| takes_requests),
            paused: settings.paused,
            ceiling: max_pods.map(|max_pods| max_pods.max(count.pods)),
            scheduled: self.timetable.bounds,
            denied_pods,
            expected_pods: seen.expected_pods,
            ..Decision::default()
        }
    }

    pub fn bound(&self, settings: &Settings, seen: &Observation, count: &mut Count) {
        self.raise_to_minimums(settings, seen, count);
        if !seen.path.unreachable && !self.initial_scale_reached && settings.initial_scale > 1 {
            count.raise(LimitKind::InitialScale, settings.initial_scale);
        }
        self.cut_to_maximums(settings, count);
        if !settings.enable_scale_to_zero {
            count.raise(LimitKind::ScaleToZeroDisabled, 1);
        }
        // A long request is no load in requests per second, but it needs its pod all the same.
        if self.desired_pods > 0 && self.has_requests_in_flight {
            count.raise(LimitKind::RequestsInFlight, 1);
        }
    }

    fn raise_to_minimums(&self, settings: &Settings, seen: &Observation, count: &mut Count) {
        if !seen.path.unreachable {
            count.raise(LimitKind::MinScale, settings.min_scale);
            count.raise(LimitKind::ScheduleMinScale, self.timetable.bounds.min_scale.unwrap_or(0));
            count.raise(
                LimitKind::InvalidSettings,
                if seen.holds.invalid_settings { seen.asked_for() } else { 0 },
            );
        }
    }

    fn cut_to_maximums(&self, settings: &Settings, count: &mut Count) {
        count.cut(LimitKind::MaxScale, settings.cut_to_max_scale(count.pods));
        count.cut(LimitKind::ScheduleMaxScale, self.timetable.bounds.max_scale.unwrap_or(u32::MAX));
    }

    fn paused_pods(&self, settings: &Settings, seen: &Observation) -> Option<u32> {
        Some(match settings.paused? {
            Pause::Pinned(pods) => pods,
            // A list does not show what was asked for, and local pods have yet to be asked for at a start.
            Pause::Held if seen.pod_source == PodSource::Listed || !self.has_decided => self.desired_pods,
            Pause::Held => seen.expected_pods.unwrap_or(self.desired_pods),
        })
    }

    /// Applies the reasons not to shrink. Only a lower max-scale, a schedule's cap or a pause overrules them.
    fn keep_from_shrinking(
        &self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        load_state: LoadState,
        count: &mut Count,
    ) {
        let present = settings.cut_to_max_scale(self.desired_pods);
        match load_state {
            LoadState::Stale(_) => count.raise(LimitKind::Stale, present),
            LoadState::NoData => count.raise(LimitKind::NoData, present),
            // Unless the lifecycle has given up on a first pod.
            LoadState::Starting if count.pods > 0 => count.raise(LimitKind::NoData, present),
            LoadState::Starting | LoadState::Measured(_) | LoadState::Idle => {}
        }
        if seen.signals.stale {
            count.raise(LimitKind::SignalStale, present);
        }
        if let Some(left) = self.outage.in_window_for(now, settings).filter(|_| seen.ready_pods > 0) {
            count.hold(LimitKind::AfterOutage, present, left);
        }
        if seen.path.probe_failing && seen.ready_pods > 0 {
            count.raise(LimitKind::Probe, 1);
        }
        // Another leader may have drawn other pods, and seen a peak that we did not.
        if let Some(replicas) = seen.expected_pods.filter(|_| seen.holds.new_leader) {
            count.raise(LimitKind::NewLeader, settings.cut_to_max_scale(replicas));
        }
    }

    /// The latest EBC, which decides the mode; before any load is known, that of the initial scale.
    pub fn excess_burst_capacity(&self) -> i64 {
        self.excess_burst_capacity
    }

    /// Whether only `proxy_hold` keeps the activator in the path.
    pub fn is_in_proxy_hold(&self, now: Second) -> bool {
        self.lifecycle.is_in_proxy_hold(now)
    }
}
