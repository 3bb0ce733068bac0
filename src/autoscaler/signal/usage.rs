//! From the pods' CPU or memory to a signal's total, by the HPA's rules.
//!
//! The total is the usage of one pod, in the target's unit, times the pods that were counted. Four pods at 105% of
//! their request make 420, which at a target of 70% calls for 6. So a total holds however the count changes later.

use std::sync::Arc;
use std::time::Duration;

use crate::autoscaler::sample::{Failure, Reason, checked};
use crate::autoscaler::settings::{Resource, ResourceMetric, Signal};
use crate::autoscaler::time::{Second, whole_seconds};

/// For this long, a pod's CPU may be that of its start. The HPA's `cpu-initialization-period`.
const STARTUP_PERIOD: Duration = Duration::from_mins(5);
/// A pod that has been unready since this soon after its start was never ready. The HPA's `initial-readiness-delay`.
const READINESS_DELAY: Duration = Duration::from_secs(30);
/// An older sample counts as none.
const MAX_SAMPLE_AGE: Duration = Duration::from_mins(5);

/// In cores and bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
}

impl Amounts {
    fn of(self, resource: Resource) -> Option<f64> {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

/// What the rules need of a pod's spec and status. Times are the wall clock's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFacts {
    pub is_pending: bool,
    pub started: Option<Second>,
    /// Whether the pod is ready, and since when it has been as it is.
    pub readiness: Option<(bool, Second)>,
    /// The containers that keep running, so native sidecars too.
    pub containers: Vec<Container>,
    /// The requests of the pod as a whole.
    pub requests: Amounts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: Arc<str>,
    /// Our sidecar, or Knative's queue-proxy.
    pub is_proxy: bool,
    pub requests: Amounts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UsageSample {
    pub at: Second,
    pub window: Duration,
    pub containers: Vec<(Arc<str>, Amounts)>,
}

#[derive(Clone, Debug)]
pub struct PodUsage {
    pub name: Arc<str>,
    pub facts: Arc<PodFacts>,
    pub sample: Option<UsageSample>,
}

/// A workload at one reading of the metrics API.
#[derive(Clone, Debug)]
pub struct Usage {
    pub at: Second,
    pub replicas: u32,
    /// Without those that have ended or are being deleted.
    pub pods: Vec<PodUsage>,
}

/// How a pod counts.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Measured {
        usage: f64,
        from: Second,
    },
    /// The pod takes no work. It counts as idle on the way up, and not at all on the way down.
    Unready,
    /// The pod may take any amount of work. It counts as idle on the way up, and as full on the way down.
    Unknown,
}

/// What a signal remembers between readings.
#[derive(Default)]
pub struct UsageTracker {
    /// The ready pods of the reading before, in order.
    ready: Vec<Arc<str>>,
    /// When a ready pod was last found gone.
    lost_at: Option<Second>,
    total: f64,
}

impl UsageTracker {
    pub fn total(&mut self, signal: &Signal, metric: &ResourceMetric, usage: &Usage) -> Result<f64, Failure> {
        let ready = usage.pods.iter().filter(|pod| matches!(pod.facts.readiness, Some((true, _))));
        let mut ready = Vec::from_iter(ready.map(|pod| pod.name.clone()));
        ready.sort();
        if self.ready.iter().any(|name| ready.binary_search(name).is_err()) {
            self.lost_at = Some(usage.at);
        }
        self.ready = ready;
        let (standings, measured_from) = standings(metric, usage);
        let total = checked(total(signal, metric, usage, &standings)?)?;
        // Samples from before a pod went lack the work that the others have since taken over.
        let lacks_work = measured_from < self.lost_at;
        self.total = if lacks_work { total.max(self.total) } else { total };
        Ok(self.total)
    }
}

/// Each pod's standing, and the start of the oldest sample that counts.
fn standings(metric: &ResourceMetric, usage: &Usage) -> (Vec<Standing>, Option<Second>) {
    let mut standings = Vec::from_iter(usage.pods.iter().map(|pod| pod.standing(metric, usage.at)));
    let start =
        |standing: &Standing| if let Standing::Measured { from, .. } = *standing { Some(from) } else { None };
    let oldest = standings.iter().filter_map(start).min();
    // An older pod's sample still holds the work that a new pod has taken over, which must not count twice.
    for (pod, standing) in usage.pods.iter().zip(&mut standings) {
        let is_new = metric.resource == Resource::Cpu && pod.is_starting(usage.at);
        if is_new && start(standing).is_some() && pod.facts.readiness.map(|(_, since)| since) > oldest {
            *standing = Standing::Unknown;
        }
    }
    (standings, oldest)
}

fn total(
    signal: &Signal,
    metric: &ResourceMetric,
    usage: &Usage,
    standings: &[Standing],
) -> Result<f64, Failure> {
    // With a quantity for a target, each pod weighs the same.
    let weight = |pod: &PodUsage| if metric.is_percent { pod.request(metric) } else { Ok(1.0) };
    let weights = usage.pods.iter().map(weight).collect::<Result<Vec<_>, _>>()?;
    // The usage of one pod and the number of pods, where `assume` gives the usage for each unit of weight of a pod
    // that is not measured, or leaves it out.
    let mean = |assume: &dyn Fn(Standing) -> Option<f64>| {
        let (mut used, mut weighed, mut pods) = (0.0, 0.0, 0.0);
        for (&standing, weight) in standings.iter().zip(&weights) {
            let amount = match standing {
                Standing::Measured { usage, .. } => Some(usage),
                _ => assume(standing).map(|share| share * weight),
            };
            if let Some(amount) = amount {
                (used, weighed, pods) = (used + amount, weighed + weight, pods + 1.0);
            }
        }
        // The HPA goes by whole percents.
        (if metric.is_percent { (100.0 * used / weighed + 1e-9).floor() } else { used / weighed }, pods)
    };
    let (measured, measured_pods) = mean(&|_| None);
    if measured_pods == 0.0 {
        let container =
            metric.container.as_ref().map(|name| format!(" for the container {name}")).unwrap_or_default();
        let detail = format!("the metrics API has no {}{container} of any ready pod", metric.resource);
        return Err(Failure::new(Reason::MissingMetric, detail));
    }
    let (is_up, full) = (
        measured > signal.target,
        if metric.is_percent { (signal.target / 100.0).max(1.0) } else { signal.target },
    );
    let (per_pod, pods) = if is_up {
        mean(&|_| Some(0.0))
    } else {
        mean(&|standing| (standing == Standing::Unknown).then_some(full))
    };
    let (total, present) = (per_pod * pods, signal.target * f64::from(usage.replicas));
    // What is assumed of pods may lessen a step, but never turn it round.
    let is_turned =
        pods > measured_pods && ((per_pod > signal.target) != is_up || (total > present) != is_up);
    // A rollout has more pods than replicas, and a full cluster fewer. Neither is a reason to leave the target.
    let stays = signal.tolerates(per_pod) && pods != f64::from(usage.replicas);
    Ok(if is_turned || stays { present } else { total })
}

impl PodUsage {
    fn is_starting(&self, now: Second) -> bool {
        self.facts.started.is_some_and(|started| now.since(started) < STARTUP_PERIOD)
    }

    fn standing(&self, metric: &ResourceMetric, now: Second) -> Standing {
        if self.facts.is_pending {
            return Standing::Unready;
        }
        let sample = self.sample.as_ref().filter(|sample| now.since(sample.at) <= MAX_SAMPLE_AGE);
        let Some((sample, usage)) = sample.and_then(|sample| Some((sample, self.used(metric, sample)?)))
        else {
            return Standing::Unknown;
        };
        let from = sample.at - whole_seconds(sample.window);
        let measured = Standing::Measured { usage, from };
        match (self.facts.started, self.facts.readiness) {
            _ if metric.resource == Resource::Memory => measured,
            // The HPA leaves this pod out on the way down, and relies on its five minutes of stabilization.
            (Some(_), Some((true, since))) if self.is_starting(now) && from < since => Standing::Unknown,
            (Some(_), Some((true, _))) => measured,
            // A pod that has been ready may be unready from overload.
            (Some(started), Some((false, since)))
                if !self.is_starting(now) && since.since(started) >= READINESS_DELAY =>
            {
                measured
            }
            _ => Standing::Unready,
        }
    }

    fn counts(&self, metric: &ResourceMetric, name: &str) -> bool {
        match &metric.container {
            Some(named) => **named == *name,
            None => {
                !self.facts.containers.iter().any(|container| container.is_proxy && *container.name == *name)
            }
        }
    }

    /// `None` unless the sample has the resource for each container of its own that counts.
    fn used(&self, metric: &ResourceMetric, sample: &UsageSample) -> Option<f64> {
        let counted = sample.containers.iter().filter(|(name, _)| self.counts(metric, name));
        counted.map(|(_, usage)| usage.of(metric.resource)).reduce(|sum, usage| Some(sum? + usage?))?
    }

    fn request(&self, metric: &ResourceMetric) -> Result<f64, Failure> {
        let (resource, pod) = (metric.resource, &self.name);
        let lacks = |what: String| Failure::new(Reason::MissingMetric, what);
        let unrequested = |what: String| {
            lacks(format!(
                "{what} requests no {resource}, so it has no percentage; set a request, a container, or a target for each pod"
            ))
        };
        if let Some(request) =
            self.facts.requests.of(resource).filter(|&request| request > 0.0 && metric.container.is_none())
        {
            return Ok(request);
        }
        let mut sum = None;
        for Container { name, requests, .. } in
            self.facts.containers.iter().filter(|it| self.counts(metric, &it.name))
        {
            let request =
                requests.of(resource).ok_or_else(|| unrequested(format!("the container {name} of {pod}")))?;
            sum = Some(sum.unwrap_or(0.0) + request);
        }
        match (sum, &metric.container) {
            (Some(sum), _) if sum > 0.0 => Ok(sum),
            (None, Some(name)) => Err(lacks(format!("the pod {pod} has no container {name}"))),
            _ => Err(unrequested(format!("the pod {pod}"))),
        }
    }
}
