//! What a decision goes by.

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::autoscaler::sample::Harm;
use crate::autoscaler::time::Second;
use crate::autoscaler::window::Averages;

/// What is seen of a revision in one second, besides its load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    pub ready_pods: u32,
    /// How many pods exist, are listed or are asked for, where discovery can tell.
    pub expected_pods: Option<u32>,
    /// Somebody else sets the workload's replicas, so its pods are not those that our decisions would have left.
    pub is_observed: bool,
    pub pod_source: PodSource,
    pub load_kind: LoadKind,
    pub sample: SampleQuality,
    pub path: RequestPath,
    pub holds: ScaleDownHolds,
    pub signals: SignalState,
    /// The most pods that the revision's budget lets it have.
    pub grant: Option<u32>,
    /// The seconds to add to the autoscaler's time for the date, which schedules and learned patterns go by.
    pub wall_offset_seconds: i64,
    /// How many requests were delayed in the second, if every proxy that carried any has measured that.
    pub delayed_requests: Option<u32>,
    /// What the proxies that measure saw in the second. It is all that happened only if `delayed_requests` is known.
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodSource {
    /// A workload or the local supervisor, which shows when a pod was asked for.
    #[default]
    Managed,
    /// A list or a DNS name, which shows only the pods that exist.
    Listed,
}

/// What the pods report as their load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadKind {
    /// Concurrency and request rate, with the part that came through an activator.
    #[default]
    Requests,
    /// One number, which tells neither what arrived nor what an activator sent.
    Gauge,
    /// Nothing: no request is read from the pods or carried to them. The revision is a worker.
    NoRequests,
}

/// The ways in which the latest sample may miss load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleQuality {
    /// The sample was repeated, or could not be had.
    pub stale: bool,
    /// Requests come through an activator that does not report, so the load is a lower bound.
    pub held_requests_unseen: bool,
}

/// How requests reach the revision. These facts come from different sources, and any of them can hold together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestPath {
    /// No route points to the revision.
    pub unreachable: bool,
    /// Nothing could wake the revision, so it must keep its last pod.
    pub no_activator: bool,
    /// Clients are still sent straight to the pods, whatever the mode.
    pub bypasses_activator: bool,
    /// The revision's activators report to us, so that without pods, no report means no request.
    pub hears_activators: bool,
    /// A probe of the revision's Service was not answered by an activator.
    pub probe_failing: bool,
}

/// Reasons to keep the pods that are asked for, whatever the load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScaleDownHolds {
    /// Some settings are invalid and left out. They may have asked for the pods that the revision has.
    pub invalid_settings: bool,
    /// We have set the replicas for less than a stable window.
    pub new_leader: bool,
}

/// What the signals' readings come to at a decision. Recordings hold the readings instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SignalState {
    /// At least one signal asks for pods.
    pub wants_pods: bool,
    /// At least one signal cannot be read.
    pub stale: bool,
}

/// The fields of a recording's sample line, in that format's order. What is false, unknown or no offset is left out.
impl Serialize for Observation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn entry<M: SerializeMap>(
            map: &mut M,
            key: &str,
            value: impl Serialize + Default + PartialEq,
        ) -> Result<(), M::Error> {
            if value == Default::default() { Ok(()) } else { map.serialize_entry(key, &value) }
        }
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("ready_pods", &self.ready_pods)?;
        entry(&mut map, "stale", self.sample.stale)?;
        entry(&mut map, "held_requests_unseen", self.sample.held_requests_unseen)?;
        entry(&mut map, "expected_pods", self.expected_pods)?;
        entry(&mut map, "unreachable", self.path.unreachable)?;
        entry(&mut map, "no_activator", self.path.no_activator)?;
        entry(&mut map, "invalid_settings", self.holds.invalid_settings)?;
        entry(&mut map, "bypasses_activator", self.path.bypasses_activator)?;
        entry(&mut map, "hears_activators", self.path.hears_activators)?;
        entry(&mut map, "new_leader", self.holds.new_leader)?;
        entry(&mut map, "probe_failing", self.path.probe_failing)?;
        entry(&mut map, "load_metrics", self.load_kind == LoadKind::Gauge)?;
        entry(&mut map, "no_requests", self.load_kind == LoadKind::NoRequests)?;
        entry(&mut map, "listed", self.pod_source == PodSource::Listed)?;
        entry(&mut map, "observed", self.is_observed)?;
        entry(&mut map, "grant", self.grant)?;
        entry(&mut map, "wall_offset_seconds", self.wall_offset_seconds)?;
        entry(&mut map, "delayed_requests", self.delayed_requests)?;
        entry(&mut map, "lost_requests", self.harm.lost)?;
        entry(&mut map, "longest_wait_milliseconds", self.harm.longest_wait_milliseconds)?;
        map.end()
    }
}

impl Observation {
    /// The Unix time of `second`, by the wall clock.
    pub fn wall(&self, second: Second) -> i64 {
        (second + self.wall_offset_seconds).0
    }

    /// What would be seen if the pods had followed our count at once. Only an observed workload's differ.
    pub fn as_if_scaled_to(self, desired_pods: Option<u32>) -> Self {
        match desired_pods.filter(|_| self.is_observed) {
            Some(pods) => Self { ready_pods: pods, expected_pods: Some(pods), ..self },
            None => self,
        }
    }

    /// The pods that are asked for, or else those that are known to be there.
    pub fn asked_for(&self) -> u32 {
        self.expected_pods.unwrap_or(self.ready_pods)
    }
}

/// How a revision stood when we first saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The revision existed before this process, and has had its initial scale.
    #[default]
    Existing,
    /// The revision existed before this process, and is waiting for its first pod.
    Waking,
    /// The revision has yet to reach its initial scale.
    New,
    /// The revision existed before this process, and we set its replicas. They stand in for what a restart forgot.
    Scaled,
}

/// The state that is restored from the revision's surroundings when we take it on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub origin: Origin,
    /// Since when the revision has waited for a first pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waking_since: Option<Second>,
}

impl Start {
    /// The pods that a restart must not take away.
    pub fn pods(self, seen: &Observation) -> u32 {
        let asked_for = seen.expected_pods.filter(|_| self.origin == Origin::Scaled);
        asked_for.unwrap_or(0).max(seen.ready_pods)
    }
}

/// What is known of the load at a decision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoadState {
    Measured(Averages),
    /// No pod exists or is wanted, and no request has come: there is no sample, and no load.
    Idle,
    /// The pods cannot be read, or are all unready. The windows may still hold what was read before.
    Stale(Option<Averages>),
    /// No sample, although pods are ready.
    NoData,
    /// No sample, because no pod is ready yet.
    Starting,
}

impl LoadState {
    /// The windows' averages, unless they are empty.
    pub fn averages(self) -> Option<Averages> {
        match self {
            Self::Measured(averages) => Some(averages),
            Self::Stale(averages) => averages,
            Self::Idle | Self::NoData | Self::Starting => None,
        }
    }

    pub fn load(self) -> Option<Averages> {
        self.averages().or_else(|| (self == Self::Idle).then(Averages::default))
    }

    pub fn is_stale(self) -> bool {
        matches!(self, Self::Stale(_))
    }

    /// Pods or a signal that we cannot read are not idle.
    pub fn is_blind(self, seen: &Observation) -> bool {
        matches!(self, Self::Stale(_) | Self::NoData) || seen.signals.stale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_observation_keeps_its_keys_in_order_and_leaves_out_defaults() {
        let json = |seen: Observation| serde_json::to_string(&seen).unwrap();
        assert_eq!(json(Observation::default()), r#"{"ready_pods":0}"#);
        let all = Observation {
            ready_pods: 2,
            expected_pods: Some(0),
            is_observed: true,
            pod_source: PodSource::Listed,
            load_kind: LoadKind::Gauge,
            sample: SampleQuality { stale: true, held_requests_unseen: true },
            path: RequestPath {
                unreachable: true,
                no_activator: true,
                bypasses_activator: true,
                hears_activators: true,
                probe_failing: true,
            },
            holds: ScaleDownHolds { invalid_settings: true, new_leader: true },
            signals: SignalState { wants_pods: true, stale: true },
            grant: Some(0),
            wall_offset_seconds: -5,
            delayed_requests: Some(0),
            harm: Harm { lost: 1, longest_wait_milliseconds: 200 },
        };
        let expected = concat!(
            r#"{"ready_pods":2,"stale":true,"held_requests_unseen":true,"expected_pods":0,"unreachable":true,"#,
            r#""no_activator":true,"invalid_settings":true,"bypasses_activator":true,"hears_activators":true,"#,
            r#""new_leader":true,"probe_failing":true,"load_metrics":true,"listed":true,"observed":true,"grant":0,"#,
            r#""wall_offset_seconds":-5,"delayed_requests":0,"lost_requests":1,"longest_wait_milliseconds":200}"#,
        );
        assert_eq!(json(all), expected);
    }
}
