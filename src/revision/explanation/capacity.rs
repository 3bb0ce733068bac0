//! How the EBC comes about, and why a revision is short of capacity or of pods.

use super::words::{load_number, number, pods};
use crate::autoscaler::budget::Room;
use crate::autoscaler::remedy::Situation;
use crate::autoscaler::scaling::{Assessment, Cause, Decision, Need};
use crate::autoscaler::settings::{BurstCapacity, Settings};

pub fn denial(decision: &Decision, settings: &Settings) -> Option<String> {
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
pub fn unnamed_cap(load: &Assessment, situation: &Situation) -> Option<String> {
    let is_named = matches!(load.cause(), Some(Cause::AtMaxScale | Cause::Overloaded));
    let is_by_another = situation.decision.paused.is_some() || situation.decision.denied_pods > Some(0);
    (situation.decision.unmet_pods() > Some(0) && !is_named && !is_by_another)
        .then(|| shortfall(load, situation))
}

pub fn sum(decision: &Decision, load: &Assessment, settings: &Settings) -> String {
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

pub fn cause(cause: Cause, load: &Assessment, situation: &Situation) -> String {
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
pub fn shortage(situation: &Situation) -> Option<String> {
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
