//! A decision in plain words. It only words what the decision carries, and works nothing out again.

use serde::{Deserialize, Serialize};

use super::{Spec, remedies};
use crate::autoscaler::budget::Room;
use crate::autoscaler::remedy::Situation;
use crate::autoscaler::scaling::{
    Assessment, Cause, Decision, Limit, LimitKind, Need, SignalCount, SignalRule,
};
use crate::autoscaler::settings::{BurstCapacity, Pause, Settings};
use crate::autoscaler::time::format_duration;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// What must be known before trusting the rest.
    pub warnings: Vec<String>,
    /// How the EBC comes about.
    pub sum: Option<String>,
    /// Why the EBC is negative, the pods are overloaded, or a worker is short of pods.
    pub cause: Option<String>,
    /// What would meet the demand, or make the EBC 0 or more. Each remedy stands alone.
    pub remedies: Vec<String>,
    /// How the desired count comes about, step by step.
    pub count: Vec<String>,
    /// How the count compares with that of Knative or an HPA, while one of them is in charge.
    #[serde(default)]
    pub comparison: Vec<String>,
}

impl Explanation {
    /// `likely_error` is the latest reason why the load could not be read.
    pub fn of(
        decision: Option<&Decision>,
        spec: &Spec,
        room: Option<Room>,
        likely_error: Option<String>,
    ) -> Self {
        let because = likely_error.map(|likely_error| format!(" ({likely_error})")).unwrap_or_default();
        let Some(decision) = decision else {
            let warning = format!("No pod has answered yet{because}, so nothing has been decided.");
            return Self { warnings: vec![warning], ..Self::default() };
        };
        let (load, settings) = (decision.assessment.as_ref(), &spec.settings);
        let situation = &Situation { decision, definition: &spec.definition, settings, room };
        let (is_a_worker, is_unread) =
            (decision.is_for_a_worker(), decision.stale && decision.ready_pods > 0);
        let warnings = [
            (decision.stale && decision.ready_pods == 0, format!("Stale: no pod is ready{because}. Desired pods will not fall until one is.")),
            (is_unread && is_a_worker, format!("Stale: too few pods answer{because}. Desired pods will not fall.")),
            (is_unread && !is_a_worker, format!("Stale: too few pods answer{because}. The load is the last that could be read, and desired pods will not fall.")),
            (decision.activating && !because.is_empty(), format!("The first pod is not ready{because}.")),
            (decision.sizing.is_none(), "The stable window holds no sample, so the load is unknown.".to_owned()),
            (decision.held_requests_unseen, "Requests come through an activator that does not report. Those that it holds are not counted, so the load is a lower bound.".to_owned()),
        ];
        Self {
            warnings: warnings
                .into_iter()
                .filter_map(|(holds, warning)| holds.then_some(warning))
                .chain(decision.reason.as_ref().and_then(|it| it.warning()))
                .chain(decision.paused.map(Self::of_pause))
                .chain(
                    denial(decision, settings)
                        .filter(|_| decision.shortage_cause() != Some(Cause::OverBudget)),
                )
                .chain(load.and_then(|load| unnamed_cap(load, situation)))
                .collect(),
            sum: load.map(|load| sum(decision, load, settings)),
            cause: load
                .map_or_else(|| shortage(situation), |load| Some(cause(load.cause()?, load, situation))),
            remedies: situation.remedies().iter().map(|it| remedies::describe(it, situation)).collect(),
            count: count(decision, settings),
            comparison: Vec::new(),
        }
    }

    pub fn of_pause(pause: Pause) -> String {
        match pause {
            Pause::Held => {
                "Paused: load does not change the count. Remove burstscale/paused to resume.".to_owned()
            }
            Pause::Pinned(count) => {
                format!("Paused at {}. Remove burstscale/paused-pods to resume.", pods(count))
            }
        }
    }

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

fn denial(decision: &Decision, settings: &Settings) -> Option<String> {
    let (denied, budget) = decision.denied_pods.filter(|&denied| denied > 0).zip(settings.budget.as_ref())?;
    // The denied pods may be wanted for a queue.
    let more = match decision.assessment.filter(|load| load.has_queue).map(|_| decision.unmet_pods()) {
        None => format!("{} more", pods(denied)),
        Some(Some(unmet @ 1..)) => format!("{} more", pods(unmet)),
        Some(_) => "more pods".to_owned(),
    };
    Some(format!("It wants {more} than the budget {} has room for.", budget.name))
}

/// A max-scale that leaves pods unmet, unless the cause names it.
fn unnamed_cap(load: &Assessment, situation: &Situation) -> Option<String> {
    let is_named = matches!(load.cause(), Some(Cause::AtMaxScale | Cause::Overloaded));
    let is_by_another = situation.decision.paused.is_some() || situation.decision.denied_pods > Some(0);
    (situation.decision.unmet_pods() > Some(0) && !is_named && !is_by_another)
        .then(|| shortfall(load, situation))
}

fn sum(decision: &Decision, load: &Assessment, settings: &Settings) -> String {
    let shown = load_number(load.panic_load);
    let terms =
        format!("{} × {} − {shown} load", pods(decision.ready_pods), number(settings.capacity_per_pod));
    let spare = settings.capacity(decision.ready_pods) - load.panic_load;
    match settings.target_burst_capacity {
        BurstCapacity::Off => {
            format!("EBC is always 0 with TBC 0. Spare capacity is {terms} = {}", number(spare))
        }
        BurstCapacity::Unlimited => {
            format!("EBC is always −1 with TBC −1. Spare capacity is {terms} = {}", number(spare))
        }
        BurstCapacity::Spare(tbc) => {
            let result = load.excess_burst_capacity as f64;
            let rounded = if (spare - tbc - result).abs() < 1e-9 { "" } else { ", rounded down" };
            format!("{terms} − {} TBC = {}{rounded}", number(tbc), number(result))
        }
    }
}

fn cause(cause: Cause, load: &Assessment, situation: &Situation) -> String {
    let Situation { decision, settings, .. } = *situation;
    let (ready, capacity) = (decision.ready_pods, settings.capacity(decision.ready_pods));
    let (panic, stable) = (load_number(load.panic_load), load_number(load.stable_load));
    match cause {
        Cause::Activating => "The first pod is starting, and requests wait for it.".to_owned(),
        Cause::Overloaded if load.panic_load > capacity => format!("A load of {panic} is more than the {} that {} can carry, so requests are queueing. {}", number(capacity), pods(ready), shortfall(load, situation)),
        Cause::Overloaded => "The pods' hard limit is full or nearly so, and more requests may be waiting unseen in the activator.".to_owned(),
        Cause::AlwaysProxy => "TBC −1 keeps the activator in the path on purpose.".to_owned(),
        Cause::ScaledToZero => "There is no pod, and none is wanted. The activator takes the first request.".to_owned(),
        Cause::AtMaxScale | Cause::Paused => shortfall(load, situation),
        Cause::OverBudget => format!("Its budget leaves it {}. {}", pods(decision.desired_pods), budget(situation)),
        Cause::PodsNotReady => format!("Only {ready} of the {} desired pods are ready.", decision.desired_pods),
        Cause::Burst => format!("A burst is using the spare capacity: the load is {panic} now, against {stable} over the stable window."),
        Cause::BySettings => format!(
            "Every desired pod is ready, and together they have {} to spare, less than the TBC of {}. This is normal for a small revision, and costs one more hop through the activator.",
            number(capacity - load.panic_load),
            number(settings.target_burst_capacity.value()),
        ),
    }
}

/// What calls for how many pods, and what allows fewer.
fn shortfall(load: &Assessment, situation: &Situation) -> String {
    match load.need {
        Some(need) => against_bounds(&demand(need, load, situation.decision), situation),
        None => "The samples do not tell how much of that load is the queue, so the pods that it needs are unknown.".to_owned(),
    }
}

/// Why a worker has fewer ready pods than its signals call for.
fn shortage(situation: &Situation) -> Option<String> {
    let Decision { ready_pods, desired_pods, signals, .. } = situation.decision;
    Some(match situation.decision.shortage_cause()? {
        Cause::Activating => "The first pod is starting.".to_owned(),
        Cause::PodsNotReady => format!("Only {ready_pods} of the {desired_pods} desired pods are ready."),
        _ => {
            let leading = signals.iter().rev().max_by_key(|signal| signal.pods)?;
            against_bounds(
                &format!("The signal {} calls for {}", leading.name, pods(leading.pods)),
                situation,
            )
        }
    })
}

/// Ends the sentence `demand` with the bound that leaves pods unmet.
fn against_bounds(demand: &str, situation: &Situation) -> String {
    let Situation { decision, settings, .. } = *situation;
    let desired = decision.desired_pods;
    let schedules_cap =
        decision.scheduled.max_scale.filter(|&cap| settings.max_scale.is_none_or(|max| cap < max));
    match schedules_cap {
        _ if decision.unmet_pods() == Some(0) => format!("{demand}."),
        _ if decision.denied_pods > Some(0) => {
            format!("{demand}, and its budget leaves it {desired}. {}", budget(situation))
        }
        _ if decision.paused.is_some() => format!("{demand}, and it is paused at {desired}."),
        Some(cap) => format!("{demand}, and a schedule's max-scale is {cap}."),
        None => format!("{demand}, and max-scale is {}.", settings.max_scale.unwrap_or(0)),
    }
}

fn demand(need: Need, load: &Assessment, decision: &Decision) -> String {
    let subject = match decision.signals.iter().find(|signal| need.is_by_signal && signal.pods == need.pods) {
        Some(signal) => format!("The signal {}", signal.name),
        None if load.has_queue => {
            let [panic, stable] = [need.load, need.stable_load].map(|load| (load * 10.0).round() / 10.0);
            let name = if stable > panic { "stable load" } else { "load" };
            format!("Without the queue, the {name} is about {}, which", number(panic.max(stable)))
        }
        None => "The load".to_owned(),
    };
    format!("{subject} calls for {}", pods(need.pods))
}

/// Where the rest of a budget is.
fn budget(&Situation { decision, settings, room, .. }: &Situation) -> String {
    let Some((membership, Room { size, others_take, .. })) = settings.budget.as_ref().zip(room) else {
        return "The budget's other pods are not known yet.".to_owned();
    };
    let (name, per_pod) = (&membership.name, membership.per_pod);
    let with_one_more = (u64::from(decision.desired_pods) + 1) * u64::from(per_pod);
    let terms = format!("The size of {name} is {size}, and each pod takes {per_pod}.");
    match others_take {
        _ if others_take.saturating_add(with_one_more) <= size.into() => format!(
            "{terms} Its free room is not granted yet: a pod counts until it has ended, and members take turns."
        ),
        0 => format!("{terms} No other member takes any."),
        _ => format!(
            "{terms} Other members take {others_take}. Whatever its priority, they keep their min-scale, and all their pods while they are paused or they or their signals are stale."
        ),
    }
}

fn count(decision: &Decision, settings: &Settings) -> Vec<String> {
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

pub fn pods(count: u32) -> String {
    format!("{count} pod{}", if count == 1 { "" } else { "s" })
}

/// To two decimals at most, with a real minus sign.
pub(super) fn number(value: f64) -> String {
    // Adding 0 turns -0 into 0.
    ((value * 100.0).round() / 100.0 + 0.0).to_string().replace('-', "−")
}

/// Rounded up, as the EBC is rounded down, so that the sum shown is true.
fn load_number(load: f64) -> String {
    number((load * 100.0 - 1e-6).ceil().max(0.0) / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autoscaler::Input;
    use crate::autoscaler::settings::tests::definition;
    use crate::autoscaler::signal::Reading;
    use crate::autoscaler::tests::existing;
    use crate::autoscaler::time::Second;
    use crate::revision::Source;

    fn explain(annotations: &str, ready_pods: u32, concurrency: f64) -> Explanation {
        let mut scenario = existing(annotations, ready_pods);
        scenario.until(8, None);
        Explanation::of(Some(&scenario.until(10, concurrency)), &spec(annotations), None, None)
    }

    fn spec(annotations: &str) -> Spec {
        Spec::new(Source::Endpoints, definition("", annotations, 0)).unwrap()
    }

    #[test]
    fn a_budget_is_blamed_on_other_members_only_if_they_take_some() {
        let mut scenario = existing("budget=gpus", 3);
        scenario.seen.grant = Some(3);
        let decision = scenario.until(100, 290.0);
        let explain = |size, others_take| {
            let room = Room { size, others_take, others_want: others_take };
            Explanation::of(Some(&decision), &spec("budget=gpus"), Some(room), None)
        };
        let (alone, shared) = (explain(3, 0), explain(7, 4));
        assert!(
            alone
                .cause
                .unwrap()
                .ends_with("The size of gpus is 3, and each pod takes 1. No other member takes any.")
        );
        assert!(shared.cause.unwrap().contains("Other members take 4."));
        assert!(shared.remedies[0].ends_with("raise the size of the budget gpus from 7 to at least 9."));
    }

    #[test]
    fn a_signals_demand_is_not_blamed_on_the_load() {
        for tbc in [0, 211] {
            let annotations = format!(
                r#"max-scale=2 target-burst-capacity={tbc} signals={{"name":"jobs","query":"q","target":1}}"#
            );
            let mut scenario = existing(&annotations, 2);
            let reading = Reading { name: "jobs".into(), total: Some(9.0), stale: false };
            scenario.autoscaler.handle(Second(0), Input::Signals(&[reading]));
            let words = Explanation::of(Some(&scenario.until(0, 1.0)), &spec(&annotations), None, None);
            let said = Vec::from_iter(words.cause.into_iter().chain(words.warnings));
            assert_eq!(said, ["The signal jobs calls for 9 pods, and max-scale is 2."]);
        }
    }

    #[test]
    fn after_an_overload_the_load_that_is_named_is_the_one_that_calls_for_the_pods() {
        let annotations = "target-burst-capacity=0 max-scale=1";
        let mut scenario = existing(annotations, 1);
        scenario.until(100, 150.0);
        let mut decision = scenario.until(110, 0.0);
        decision.assessment.iter_mut().for_each(|load| load.has_queue = true);
        let said = Explanation::of(Some(&decision), &spec(annotations), None, None).warnings.join(" ");
        assert!(said.contains("the stable load is about 125, which calls for 2 pods"), "{said}");
    }

    #[test]
    fn an_overload_has_a_cause_and_a_remedy_with_tbc_0() {
        let words = explain("target-burst-capacity=0 max-scale=1", 1, 150.0);
        assert!(words.cause.unwrap().contains("requests are queueing"));
        assert_eq!(
            words.remedies,
            ["To meet the demand, 3 pods ready instead of 1: raise max-scale from 1 to at least 3."]
        );
    }

    #[test]
    fn the_last_second_of_a_panic_is_not_told_as_0s() {
        let steps =
            Explanation::of(Some(&existing("", 8).until(60, 10.0)), &spec(""), None, None).count.join(" ");
        assert!(steps.contains("it ends at the next decision") && !steps.contains(" 0s"), "{steps}");
    }

    #[test]
    fn a_scaling_leads_with_the_step_that_decided_it() {
        for (annotations, ready_pods, concurrency, is_up, lead) in [
            ("min-scale=5", 1, 10.0, true, "min-scale raises it to 5."),
            ("max-scale=2", 8, 900.0, false, "max-scale cuts it to 2."),
            ("max-scale=4", 1, 900.0, true, "The panic load of "),
        ] {
            let mut scenario = existing(annotations, ready_pods);
            scenario.until(100, 10.0);
            let decision = scenario.until(106, concurrency);
            let why = Explanation::of_scaling(&decision, scenario.autoscaler.settings(), is_up);
            assert!(why.starts_with(lead), "{annotations}: {why}");
        }
    }

    #[test]
    fn the_sum_as_shown_is_true() {
        assert_eq!(explain("", 5, 300.0).sum.unwrap(), "5 pods × 100 − 300 load − 211 TBC = −11");
        assert_eq!(
            explain("", 5, 300.001).sum.unwrap(),
            "5 pods × 100 − 300.01 load − 211 TBC = −12, rounded down"
        );
        assert!(
            explain("target-burst-capacity=0", 1, 150.0)
                .sum
                .unwrap()
                .ends_with("1 pod × 100 − 150 load = −50")
        );
    }

    #[test]
    fn remedies_name_the_pods_and_the_tbc_that_clear_it() {
        let remedies = explain("", 5, 300.0).remedies;
        assert!(
            remedies[0].contains("of 200 or less") && remedies[1].contains("set min-scale to 6"),
            "{remedies:?}"
        );
        assert!(explain("target-burst-capacity=200", 5, 300.0).remedies.is_empty());
        let capped = explain("max-scale=2", 2, 300.0).remedies;
        assert!(
            capped[0].ends_with("from 2 to at least 5.")
                && capped[1].ends_with("at least 6, and set min-scale to 6."),
            "{capped:?}"
        );
    }

    #[test]
    fn what_holds_the_count_is_named_with_its_time_left() {
        assert!(explain("", 8, 10.0).count.contains(&"Panic holds it at 8 for another 50s.".to_owned()));
    }
}
