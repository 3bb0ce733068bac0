//! The pods that the arriving work and the signals call for. No count follows from this: it is what people are told.

use super::Recommendation;
use super::decision::pods;
use crate::autoscaler::settings::Settings;
use crate::autoscaler::window::Averages;

/// Pods that are busier than this with the arriving work would hardly shorten their queue.
const MAX_UTILIZATION_TO_DRAIN: f64 = 0.9;

/// What the windows would hold if no request had had to wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arriving {
    AsMeasured,
    WithoutQueue(Averages),
    /// Requests wait, and the samples do not tell how much of the load they are.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    /// The panic load without the requests that are open only because they wait.
    pub load: f64,
    /// The stable load, likewise. The higher of the two gives `pods`.
    pub stable_load: f64,
    /// The most that the arriving work or a signal calls for, before any limit.
    pub pods: u32,
    /// The count that the policy and the signals are sure to keep once holds have run out, before any bound.
    pub lasting_pods: u32,
    /// A signal calls for more than the arriving work does.
    pub is_by_signal: bool,
}

impl Need {
    pub(super) fn of(
        settings: &Settings,
        arriving: Arriving,
        measured: Averages,
        wanted: &Recommendation,
        signal_pods: u32,
    ) -> Option<Self> {
        let load = match arriving {
            Arriving::AsMeasured => measured,
            Arriving::WithoutQueue(load) => load,
            Arriving::Unknown => return None,
        };
        let (lower, higher) = (load.stable.min(load.panic), load.stable.max(load.panic));
        let at_target = |load| pods(settings.pods_at_target(load));
        let at_capacity = |load: f64| pods((load / settings.capacity_per_pod).ceil());
        // A policy with reasons of its own does not go by the target per pod, and may count a queue.
        let (for_work, lasting) = match (&wanted.reason, arriving) {
            (None, _) => (at_target(higher), at_target(lower)),
            (Some(_), Arriving::AsMeasured) => (wanted.pods, at_capacity(lower)),
            (Some(_), _) => (
                wanted.pods.min(at_target(higher)).max(at_capacity(higher / MAX_UTILIZATION_TO_DRAIN)),
                at_capacity(lower),
            ),
        };
        Some(Self {
            load: load.panic,
            stable_load: load.stable,
            pods: for_work.max(signal_pods),
            lasting_pods: lasting.max(signal_pods),
            is_by_signal: signal_pods > for_work,
        })
    }
}
