//! A decision, with its reasoning as data.

use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cause, Need, Scheduled, Sizing};
use crate::autoscaler::sample::Harm;
use crate::autoscaler::settings::Pause;
use crate::autoscaler::time::Second;

/// Why a policy wants its count. It is put into words only when somebody asks.
pub trait Reason: Display + Debug + Send + Sync {
    /// What must be known before trusting the count.
    fn warning(&self) -> Option<String>;
}

#[derive(Clone, Debug, Default)]
pub struct Decision {
    pub t: Second,
    pub ready_pods: u32,
    pub desired_pods: u32,
    /// `None` for a worker, to which no request leads.
    pub routing: Option<Routing>,
    /// The revision is waiting for its first pod, and is still within the deadline for that.
    pub activating: bool,
    /// The revision is at zero, or keeps its pods only until they can safely go.
    pub inactive: bool,
    /// Desired pods are missing, and none has turned ready within the progress deadline.
    pub pods_overdue: bool,
    pub stale: bool,
    pub held_requests_unseen: bool,
    /// The windows are empty.
    pub no_data: bool,
    /// Absent for a worker, and when the load is unknown. An idle revision has no data, but its load is known: none.
    pub assessment: Option<Assessment>,
    /// Present with `assessment`, and always for a worker.
    pub sizing: Option<Sizing>,
    /// What turned the raw count into `desired_pods`, in order.
    pub limits: Vec<Limit>,
    /// What each signal asks for, in the order of the settings.
    pub signals: Vec<SignalCount>,
    /// The acting policy's own words for its count.
    pub reason: Option<Arc<dyn Reason>>,
    /// What each policy that is computed would have, whichever acts.
    pub by_policy: Vec<(&'static str, u32)>,
    /// How long a pod takes to be ready, as learned or first guessed.
    pub startup: Duration,
    /// The recent share of requests that waited too long, once any has come.
    pub delayed_ratio: Option<f64>,
    /// Our proxies measured that share. Otherwise it is an estimate, at least in part.
    pub is_delay_measured: bool,
    /// What our proxies have measured since the decision before.
    pub harm: Harm,
    /// Whether every proxy measured throughout that time; `None` if it had no sample.
    pub is_harm_whole: Option<bool>,
    /// Absent while the load is unknown or stale.
    pub observed: Option<ObservedLoad>,
    pub paused: Option<Pause>,
    /// A bound that, like max-scale, overrules every reason not to shrink: a schedule's, a pause's or a budget's.
    pub ceiling: Option<u32>,
    pub scheduled: Scheduled,
    /// How many more pods the revision would have without its budget, if it has one.
    pub denied_pods: Option<u32>,
    /// The pods that were asked for when the decision was made, where that is known. Holds and the grant go by them.
    pub expected_pods: Option<u32>,
}

impl Decision {
    pub fn is_for_a_worker(&self) -> bool {
        self.routing.is_none()
    }

    /// `None` for a worker, which has no mode.
    pub fn proxy_mode(&self) -> Option<bool> {
        Some(self.routing?.proxy_mode)
    }

    pub fn is_proxied(&self) -> bool {
        self.proxy_mode() == Some(true)
    }

    pub fn panic_mode(&self) -> bool {
        self.sizing.is_some_and(|sizing| sizing.panic_mode)
    }

    pub fn unmet_pods(&self) -> Option<u32> {
        self.sizing?.unmet_pods
    }

    pub fn shortage_cause(&self) -> Option<Cause> {
        self.sizing?.shortage_cause
    }

    /// The signal that asks for more pods than the load and the other signals do.
    pub fn leading_signal(&self) -> Option<&SignalCount> {
        let raised = self.limits.iter().find(|it| it.limit == LimitKind::Signal)?;
        self.signals.iter().find(|it| it.pods >= raised.to)
    }

    pub fn negative_ebc_cause(&self) -> Option<Cause> {
        self.assessment?.negative_ebc_cause
    }
}

/// How requests are to reach the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routing {
    pub proxy_mode: bool,
    pub desired_activators: u32,
}

/// The part of a decision that follows from the load of requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    pub stable_load: f64,
    pub panic_load: f64,
    pub raw_stable_pods: u32,
    pub raw_panic_pods: u32,
    /// The loads include requests that waited for a seat.
    pub has_queue: bool,
    /// `None` while the arriving work cannot be told from its queue.
    pub need: Option<Need>,
    /// Requests wait for room, and not for the first pod. This can hold whatever the EBC.
    pub is_overloaded: bool,
    pub excess_burst_capacity: i64,
    pub negative_ebc_cause: Option<Cause>,
    /// The fewest ready pods that make EBC ≥ 0 for the arriving work; only when TBC > 0 and `need` is known.
    pub pods_for_burst: Option<u32>,
}

impl Assessment {
    /// The cause that people are shown. With TBC 0, EBC is never negative, and an overload must show all the same.
    pub fn cause(&self) -> Option<Cause> {
        self.negative_ebc_cause.or(self.is_overloaded.then_some(Cause::Overloaded))
    }
}

/// The load itself, from which a history can be simulated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObservedLoad {
    /// The highest concurrency of one second in the last 65 to 70 s.
    pub peak_concurrency: f64,
    /// The requests since the revision was added; `None` if its pods tell only how many are open.
    pub requests: Option<f64>,
    /// The sum of each second's concurrency.
    pub request_seconds: f64,
}

/// What one signal asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignalCount {
    pub name: Arc<str>,
    /// The average of the signal's total that `pods` follows from; `None` while its window is empty.
    pub load: Option<f64>,
    pub target: f64,
    pub pods: u32,
    /// The signal could not be read, so the count may not fall.
    pub stale: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<SignalRule>,
}

/// Why a signal's count is not its total over its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignalRule {
    /// The present pods are close enough to the target.
    Tolerance,
    /// The signal has been stale for its window.
    Fallback,
    /// The signal is a resource or below its activation threshold, and nothing else has the revision run.
    Inactive,
}

/// A rule that changed the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub limit: LimitKind,
    pub from: u32,
    pub to: u32,
    /// The time that is left, for a rule that runs out by itself.
    pub remaining_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    /// Raised to the largest signal's count.
    Signal,
    SignalStale,
    MaxScaleDownRate,
    MaxScaleUpRate,
    ActivationScale,
    Panic,
    ScaleDownDelay,
    MinScale,
    InitialScale,
    MaxScale,
    ScaleToZeroDisabled,
    RequestsInFlight,
    Activating,
    RecentlyActive,
    NoActivator,
    GracePeriod,
    RetentionPeriod,
    Stale,
    NoData,
    AfterOutage,
    NewLeader,
    Probe,
    ScheduleMinScale,
    ScheduleMaxScale,
    Paused,
    Budget,
    InvalidSettings,
}

/// A pod count on its way through the rules, which keeps note of each that changes it.
#[derive(Debug, Default)]
pub struct Count {
    pub pods: u32,
    pub limits: Vec<Limit>,
}

impl Count {
    pub fn of(pods: u32) -> Self {
        Self { pods, limits: Vec::new() }
    }

    pub fn raise(&mut self, limit: LimitKind, floor: u32) {
        self.change(limit, self.pods.max(floor), None);
    }

    pub fn cut(&mut self, limit: LimitKind, ceiling: u32) {
        self.change(limit, self.pods.min(ceiling), None);
    }

    pub fn set(&mut self, limit: LimitKind, pods: u32) {
        self.change(limit, pods, None);
    }

    /// Raises the count for a time.
    pub fn hold(&mut self, limit: LimitKind, floor: u32, left: Duration) {
        let seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
        self.change(limit, self.pods.max(floor), Some(seconds));
    }

    fn change(&mut self, limit: LimitKind, to: u32, remaining_seconds: Option<u64>) {
        if to != self.pods {
            self.limits.push(Limit { limit, from: self.pods, to, remaining_seconds });
            self.pods = to;
        }
    }
}

/// A whole number of pods, saturating where a Kubernetes replica count does.
pub fn pods(whole: f64) -> u32 {
    (whole as i32).max(0).unsigned_abs()
}
