//! The steps up from zero and down to it, and the request path along the way.

use std::time::Duration;

use super::Observation;
use super::decision::{Count, LimitKind};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::{Second, whole_seconds};

/// Added to the progress deadline, so that the Deployment's own verdict comes first.
const ACTIVATION_MARGIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Zero,
    /// Wants a pod and has had none ready yet.
    Activating {
        since: Second,
    },
    Active {
        since: Second,
    },
    /// Has no load, and keeps its last pod until the activator has taken over.
    Inactive {
        since: Second,
    },
}

#[derive(Clone, Debug)]
pub struct Lifecycle {
    phase: Phase,
    /// Since when the activator has been seen to be in the path.
    proxy_since: Option<Second>,
    /// When the activator was last needed.
    proxy_needed_at: Option<Second>,
    expected_pods: Option<u32>,
}

impl Lifecycle {
    pub fn start(now: Second, desired_pods: u32, waking: bool, seen: &Observation) -> Self {
        let phase = match (desired_pods, seen.ready_pods) {
            (0, _) => Phase::Zero,
            (_, 0) if waking => Phase::Activating { since: now },
            _ => Phase::Active { since: now },
        };
        Self { phase, proxy_since: None, proxy_needed_at: None, expected_pods: seen.expected_pods }
    }

    /// A stable window is left in any case, for activators to tell a new daemon of what they hold.
    pub fn resume_activation(&mut self, since: Second, now: Second, settings: &Settings) {
        let longest = activation_deadline(settings).saturating_sub(settings.stable_window);
        if self.phase != Phase::Zero {
            self.phase = Phase::Activating { since: since.clamp(now - whole_seconds(longest), now) };
        }
    }

    /// Whether the revision should have ready pods and has none, so that its load cannot be seen.
    pub fn has_lost_pods(&self, seen: &Observation, wants_pods: bool) -> bool {
        let should_have_pods = seen.expected_pods.map_or(wants_pods, |pods| pods > 0);
        matches!(self.phase, Phase::Active { .. }) && seen.ready_pods == 0 && should_have_pods
    }

    /// Takes the next step, holding `count` at 1 while the last pod may not go. When `blind`, no
    /// step is taken towards zero.
    pub fn advance(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        blind: bool,
        count: &mut Count,
    ) {
        let was_expected = std::mem::replace(&mut self.expected_pods, seen.expected_pods);
        let removed = seen.ready_pods == 0 && seen.expected_pods == Some(0);
        let woken_by_others = was_expected == Some(0) && seen.expected_pods > Some(0) && !seen.is_observed;
        let wants_pods = count.pods > 0;

        self.phase = match self.phase {
            _ if removed && !wants_pods => Phase::Zero,
            Phase::Active { .. } if removed => Phase::Activating { since: now },
            Phase::Zero | Phase::Inactive { .. } if wants_pods || woken_by_others => {
                Phase::Activating { since: now }
            }
            phase => phase,
        };
        if matches!(self.phase, Phase::Activating { .. }) && seen.ready_pods > 0 {
            self.phase = Phase::Active { since: now };
        }
        if wants_pods || blind {
            return;
        }
        match self.step_towards_zero(now, settings, seen) {
            Some((limit, Some(left))) => count.hold(limit, 1, left),
            Some((limit, None)) => count.raise(limit, 1),
            None => self.phase = Phase::Zero,
        }
    }

    /// Goes to zero without a step between.
    pub fn stop(&mut self, seen: &Observation) {
        (self.phase, self.expected_pods) = (Phase::Zero, seen.expected_pods);
    }

    /// What keeps the last pod, and for how long.
    fn step_towards_zero(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
    ) -> Option<(LimitKind, Option<Duration>)> {
        let waiting = |limit, period, since| Some((limit, Some(time_left(now, since, period)?)));
        // Another revision needs the room. Only the activator is waited for, so that no request is lost.
        let gives_way = settings.budget.is_some() && seen.grant == Some(0);
        match self.phase {
            Phase::Zero => None,
            Phase::Activating { since } | Phase::Active { since } | Phase::Inactive { since }
                if seen.path.no_activator =>
            {
                if matches!(self.phase, Phase::Inactive { .. }) {
                    self.phase = Phase::Active { since };
                }
                Some((LimitKind::NoActivator, None))
            }
            Phase::Activating { since } => {
                waiting(LimitKind::Activating, activation_deadline(settings), since).filter(|_| !gives_way)
            }
            Phase::Active { since } => waiting(LimitKind::RecentlyActive, settings.stable_window, since)
                .filter(|_| !gives_way)
                .or_else(|| {
                    self.phase = Phase::Inactive { since: now };
                    self.step_towards_zero(now, settings, seen)
                }),
            Phase::Inactive { since } => {
                let proxy_since = self.proxy_since.filter(|_| !seen.path.bypasses_activator).unwrap_or(now);
                let grace = waiting(LimitKind::GracePeriod, settings.scale_to_zero_grace_period, proxy_since);
                let retention =
                    waiting(LimitKind::RetentionPeriod, settings.scale_to_zero_pod_retention_period, since)
                        .filter(|_| !seen.path.unreachable && !gives_way);
                [grace, retention].into_iter().flatten().max_by_key(|&(_, left)| left)
            }
        }
    }

    pub fn is_activating(&self, now: Second, settings: &Settings) -> bool {
        matches!(self.phase, Phase::Activating { since } if time_left(now, since, activation_deadline(settings)).is_some())
    }

    pub fn is_inactive(&self) -> bool {
        matches!(self.phase, Phase::Inactive { .. } | Phase::Zero)
    }

    pub fn is_in_proxy_hold(&self, now: Second) -> bool {
        self.proxy_since.is_some() && self.proxy_needed_at != Some(now)
    }

    /// Whether requests go through the activator.
    pub fn route(
        &mut self,
        now: Second,
        settings: &Settings,
        seen: &Observation,
        pods_have_room: bool,
    ) -> bool {
        let is_needed = !pods_have_room || self.is_inactive();
        if is_needed {
            self.proxy_needed_at = Some(now);
        }
        let proxy = is_needed || self.proxy_needed_at.is_some_and(|at| now.since(at) < settings.proxy_hold);
        self.proxy_since = (proxy && !seen.path.bypasses_activator).then(|| self.proxy_since.unwrap_or(now));
        proxy
    }
}

pub fn activation_deadline(settings: &Settings) -> Duration {
    settings.progress_deadline + ACTIVATION_MARGIN
}

fn time_left(now: Second, since: Second, period: Duration) -> Option<Duration> {
    period.checked_sub(now.since(since)).filter(|left| !left.is_zero())
}
