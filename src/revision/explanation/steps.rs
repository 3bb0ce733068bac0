//! The steps from the load and the signals to the desired count.

use super::Explanation;
use super::words::{load_number, number, pods};
use crate::autoscaler::scaling::{Decision, Limit, LimitKind, SignalCount, SignalRule};
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::format_duration;

impl Explanation {
    /// Why the replicas rise or fall to the desired count, with the deciding step first. That is the last rule which
    /// moved the count the same way, or else the signal or the load that called for it.
    pub fn of_scaling(decision: &Decision, settings: &Settings, is_up: bool) -> String {
        let at_zero = decision.signals.first().filter(|_| decision.desired_pods == 0);
        let load = decision.reason.as_ref().map(ToString::to_string).or_else(|| {
            let load = decision.assessment.as_ref()?;
            Some(if decision.panic_mode() && load.raw_panic_pods > load.raw_stable_pods {
                calls_for("panic", load.panic_load, load.raw_panic_pods, settings)
            } else {
                calls_for("stable", load.stable_load, load.raw_stable_pods, settings)
            })
        });
        let demand = decision.leading_signal().or(at_zero).map(signal).into_iter().chain(load);
        let rules = decision.limits.rsplit(|rule| rule.limit == LimitKind::Signal).next().unwrap_or_default();
        let deciding = rules.iter().rposition(|rule| (rule.to > rule.from) == is_up);
        let steps = rules[deciding.unwrap_or(0)..].iter().map(|rule| limit(rule, decision));
        let sentences: Vec<_> =
            if deciding.is_some() { steps.chain(demand).collect() } else { demand.chain(steps).collect() };
        sentences.join(" ")
    }
}

pub fn count(decision: &Decision, settings: &Settings) -> Vec<String> {
    let mut steps = Vec::new();
    if let Some(reason) = &decision.reason {
        steps.push(reason.to_string());
    } else {
        let load = decision.assessment;
        steps.extend(load.map(|load| calls_for("stable", load.stable_load, load.raw_stable_pods, settings)));
        if let Some(panic) = panic(decision) {
            steps.push(panic);
            steps.extend(load.map(|load| calls_for("panic", load.panic_load, load.raw_panic_pods, settings)));
        }
    }
    if decision.reason.is_none() && decision.assessment.is_some_and(|load| load.has_queue) {
        steps.push(
            "The policy counts waiting requests as load, so it may ask for more pods than the work needs."
                .to_owned(),
        );
    }
    steps.extend(decision.signals.iter().map(signal));
    steps.extend(decision.limits.iter().map(|it| limit(it, decision)));
    steps.push(format!("So desired is {}, with {} ready.", pods(decision.desired_pods), decision.ready_pods));
    let others = decision.by_policy.iter().filter(|(name, _)| *name != settings.policy.name());
    steps.extend(others.map(|&(name, count)| format!("The {name} policy would have {}.", pods(count))));
    steps
}

fn panic(decision: &Decision) -> Option<String> {
    let sizing = decision.sizing?;
    let when = match sizing.panic_remaining_seconds? {
        0 => "at the next decision".to_owned(),
        left => format!("in {}", format_duration(left)),
    };
    let kind = if sizing.panic_after_start {
        "In panic since the daemon started, as a guard against scaling down too early"
    } else {
        "In panic"
    };
    let extender = if decision.is_for_a_worker() { "a signal" } else { "load" };
    Some(format!("{kind}; it ends {when} unless {extender} extends it."))
}

fn calls_for(window: &str, load: f64, count: u32, settings: &Settings) -> String {
    let target = number(settings.target_per_pod);
    format!("The {window} load of {} calls for {} at {target} each.", load_number(load), pods(count))
}

fn signal(SignalCount { name, load, target, pods: count, stale, rule }: &SignalCount) -> String {
    let stale = if *stale { ", which is stale," } else { "" };
    let value = load.map_or_else(|| "has no value".to_owned(), |load| format!("is at {}", load_number(load)));
    let count = pods(*count);
    let outcome = match rule {
        None if load.is_none() => String::new(),
        None => format!(" and calls for {count} at {target} each"),
        Some(SignalRule::Tolerance) => format!(", which is within its tolerance of {count} at {target} each"),
        Some(SignalRule::Fallback) => format!(", and fallback-pods calls for {count}"),
        Some(SignalRule::Inactive) => ", and counts only while something else needs a pod".to_owned(),
    };
    format!("The signal {name}{stale} {value}{outcome}.")
}

fn limit(limit: &Limit, decision: &Decision) -> String {
    let leading = format!("The signal {}", decision.leading_signal().map_or("", |it| &it.name));
    let (subject, verb) = match limit.limit {
        LimitKind::MaxScaleDownRate => ("max-scale-down-rate", "holds it at"),
        LimitKind::MaxScaleUpRate => ("max-scale-up-rate", "cuts it to"),
        LimitKind::ActivationScale => ("activation-scale", "raises it to"),
        LimitKind::Panic => ("Panic", "holds it at"),
        LimitKind::ScaleDownDelay => ("scale-down-delay", "holds it at"),
        LimitKind::MinScale => ("min-scale", "raises it to"),
        LimitKind::InitialScale => ("initial-scale, not yet reached,", "raises it to"),
        LimitKind::MaxScale => ("max-scale", "cuts it to"),
        LimitKind::ScaleToZeroDisabled => ("enable-scale-to-zero is false, which", "holds it at"),
        LimitKind::RequestsInFlight => ("A request that is still in flight", "holds it at"),
        LimitKind::Activating => ("Waiting for the first pod", "holds it at"),
        LimitKind::RecentlyActive => ("Being active for less than a stable window", "holds it at"),
        LimitKind::NoActivator => ("No activator could wake the revision, which", "holds it at"),
        LimitKind::GracePeriod => ("scale-to-zero-grace-period", "holds it at"),
        LimitKind::RetentionPeriod => ("scale-to-zero-pod-retention-period", "holds it at"),
        LimitKind::Stale => ("Being stale", "holds it at"),
        LimitKind::AfterOutage => ("The gap in the windows from when no pod was ready", "holds it at"),
        LimitKind::NewLeader => ("Having led for less than a stable window", "holds it at"),
        LimitKind::Probe => ("No activator answers a probe of its Service yet, which", "holds it at"),
        LimitKind::Signal => (leading.as_str(), "raises it to"),
        LimitKind::SignalStale => ("A stale signal", "holds it at"),
        LimitKind::ScheduleMinScale => ("A schedule's min-scale", "raises it to"),
        LimitKind::ScheduleMaxScale => ("A schedule's max-scale", "cuts it to"),
        LimitKind::Paused => ("The pause", "keeps it at"),
        LimitKind::Budget => ("Its budget", "cuts it to"),
        LimitKind::InvalidSettings => ("An invalid setting", "holds it at"),
        LimitKind::NoData => ("Having no data", "holds it at"),
    };
    let left = match limit.remaining_seconds {
        None => String::new(),
        Some(0) => " until the next decision".to_owned(),
        Some(left) => format!(" for another {}", format_duration(left)),
    };
    format!("{subject} {verb} {}{left}.", limit.to)
}
