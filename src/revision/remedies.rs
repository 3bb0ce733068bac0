//! Remedies in plain words.

use super::explanation::{number, pods};
use crate::autoscaler::remedy::{Change, Claim, Remedy, Situation};

pub(super) fn describe(remedy: &Remedy, situation: &Situation) -> String {
    let (ready, desired) = (situation.decision.ready_pods, situation.decision.desired_pods);
    let mut steps = Vec::from_iter(remedy.changes.iter().map(|&it| change(it, situation)));
    let last = steps.pop();
    let how =
        last.map(|last| if steps.is_empty() { last } else { format!("{}, and {last}", steps.join(", ")) });
    let (count, purpose) = match remedy.claim {
        Claim::SmallerBurst => return format!("{}.", how.unwrap_or_default()),
        Claim::MorePods => {
            return format!(
                "More pods, but how many cannot be told. As a first step, {}.",
                how.unwrap_or_default()
            );
        }
        Claim::CarriesTheWork { pods } => (pods, "To meet the demand, "),
        Claim::RoomForBurst { pods } if situation.lacks_pods() => {
            (pods, "To meet the demand with room for a burst, ")
        }
        Claim::RoomForBurst { pods } => (pods, ""),
    };
    let how = how.unwrap_or_else(|| match count {
        _ if count <= ready => "it clears as the waiting requests are served".to_owned(),
        _ if count <= desired => format!("desired is already {desired}, so it clears as pods become ready"),
        _ => "the settings allow that, and the count follows if the load lasts".to_owned(),
    });
    let instead = if count > ready { format!("ready instead of {ready}") } else { "that stay".to_owned() };
    format!("{purpose}{} {instead}: {how}.", pods(count))
}

fn change(change: Change, Situation { settings, room, .. }: &Situation) -> String {
    let raise = |name: &str, from: Option<u32>, to: u64| {
        format!("raise {name} from {} to at least {to}", from.unwrap_or(0))
    };
    match change {
        Change::Resume => "end the pause".to_owned(),
        Change::MaxScaleLimit(to) => format!("raise the cluster key max-scale-limit to at least {to}"),
        Change::MaxScale(to) => raise("max-scale", settings.max_scale, to.into()),
        Change::ScheduleMaxScale { index, pods } => {
            let from = settings.schedules.get(index).and_then(|schedule| schedule.max_scale);
            raise(&format!("schedules[{index}].max-scale"), from, pods.into())
        }
        Change::BudgetSize(to) => {
            let name = settings.budget.as_ref().map_or("", |budget| &budget.name);
            raise(&format!("the size of the budget {name}"), room.map(|room| room.size), to)
        }
        Change::MinScale(to) => format!("set min-scale to {to}"),
        Change::ActivationScale(to) => format!("set activation-scale to {to}"),
        Change::TargetBurstCapacity(0.0) => {
            "A target-burst-capacity of 0, which guards against no burst and costs no pod".to_owned()
        }
        Change::TargetBurstCapacity(to) => format!(
            "A target-burst-capacity of {} or less, which guards against smaller bursts and costs no pod",
            number(to)
        ),
    }
}
