//! The sentences that the terminal and the HTML report share. None of it is markup.

use std::collections::BTreeMap;

use crate::analysis::advise::figures::{Figures, Gain, Goal};
use crate::analysis::advise::history::RevisionName;
use crate::analysis::advise::judge::Judged;
use crate::analysis::advise::peaks::{PeakFigures, Refused};
use crate::analysis::advise::present::Basis;
use crate::analysis::advise::{Advice, Finding, Standing};
use crate::analysis::arrivals::ByArrivals;
use crate::analysis::trace::length;
use crate::autoscaler::settings::percent_to;

pub const CAVEAT: &str = "A series hides the bursts within a step, so arrivals are made up twice, smooth and bursty, and \
    each figure is the range of the two. That range is no bound. A change is advised only if it clearly gains under both, \
    and makes no peak of the history clearly worse. No burst larger than those in the history is tried.";
pub const RANKING_RULE: &str = "Services that delay too many requests come first, by how many they delay. Savings follow, \
    by the pod-hours that they save in a day.";

/// The most revisions of a service that are named.
const MAX_NAMED: usize = 5;

/// One figure under both arrivals, from the lower to the higher, or once if both read the same.
pub fn range<T>(both: &ByArrivals<T>, figure: impl Fn(&T) -> f64, show: impl Fn(f64) -> String) -> String {
    let [one, other] = both.each(figure);
    let [low, high] = [one.min(other), one.max(other)].map(show);
    if low == high { low } else { format!("{low} to {high}") }
}

/// Formats a number with two or three significant digits.
pub fn number(value: f64) -> String {
    let text = match value.abs() {
        ..0.05 => return "0".to_owned(),
        ..9.95 => format!("{value:.1}"),
        ..9999.5 => format!("{value:.0}"),
        ..999_500.0 => format!("{:.0}k", value / 1e3),
        _ => format!("{:.1}M", value / 1e6),
    };
    text.strip_suffix(".0").map_or(text.clone(), str::to_owned)
}

pub fn sentence(clause: &str) -> String {
    let mut rest = clause.chars();
    let first = rest.next().into_iter().flat_map(char::to_uppercase);
    first.chain(rest).chain(['.']).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Formats a time to the minute, in UTC.
pub fn date(unix_seconds: i64) -> String {
    jiff::Timestamp::from_second(unix_seconds)
        .map(|it| it.strftime("%Y-%m-%d %H:%M").to_string())
        .unwrap_or_default()
}

pub(super) fn delayed(both: &ByArrivals<Figures>) -> String {
    range(both, Figures::delayed_share, |share| percent_to(2, share))
}

pub(super) fn delayed_at_peak(both: &ByArrivals<PeakFigures>) -> String {
    range(both, |it| it.delayed_share, |share| percent_to(2, share))
}

pub(super) fn longest_wait(both: &ByArrivals<PeakFigures>) -> String {
    format!("{} s", range(both, |it| it.wait_max_seconds, number))
}

pub(super) fn listed<'a>(changes: impl IntoIterator<Item = (&'a &'static str, &'a String)>) -> String {
    Vec::from_iter(changes.into_iter().map(|(key, value)| format!("{key}={value}"))).join(", ")
}

pub(in crate::analysis::advise) fn idle_revision(name: &RevisionName, since: i64, pod_hours: f64) -> String {
    format!(
        "Its revision {name} has had no request since {} UTC, yet it takes {} pod-hours a day.",
        date(since),
        number(pod_hours)
    )
}

/// Why a saving or a higher max-scale, which a reader might expect, is not among the changes.
pub(in crate::analysis::advise) fn what_was_not_advised(
    judged: &Judged,
) -> impl Iterator<Item = String> + use<> {
    let refused = judged.refused.as_ref().map(|Refused { changes, pod_hours, peak }| {
        let gain = match *pod_hours >= 0.05 {
            true => format!("save {} pod-hours a day", number(*pod_hours)),
            false => "delay fewer requests in a day".to_owned(),
        };
        format!(
            "Setting {} would {gain}, but is not advised. At the peak of {} UTC it would delay {} of requests, not {}, \
             and the longest wait would be {}.",
            listed(changes),
            date(peak.t),
            delayed_at_peak(&peak.advised),
            delayed_at_peak(&peak.present),
            longest_wait(&peak.advised),
        )
    });
    let is_told = !judged.raises_max_scale() && judged.harm().is_some();
    let low = judged.low_max_scale.as_ref().filter(|_| is_told).map(|low| {
        let why = match &low.error {
            Some(error) => format!("That is refused: {error}"),
            None => "Raising that alone does not halve the delays".to_owned(),
        };
        sentence(&format!(
            "its busiest minute calls for {} pods, and its max-scale is {}. {why}",
            low.needed, low.present
        ))
    });
    refused.into_iter().chain(low)
}

/// Why max-scale is raised. It gives the peak that is cured, unless the day's figures tell of the cure.
fn max_scale_reason(judged: &Judged) -> Option<String> {
    let low = judged.low_max_scale.as_ref().filter(|_| judged.raises_max_scale())?;
    let mut text = format!(
        "Its max-scale of {} is too low: the work that arrives in its busiest minute calls for {} pods.",
        low.present, low.needed
    );
    let is_told = judged.gains.is_some_and(|it| it.contains(&Gain::FewerDelays));
    let cured = judged.peaks.iter().find(|it| !is_told && it.is_cured(Goal(judged.max_delayed)));
    text.extend(cured.map(|peak| {
        let [was, is] = [&peak.present, &peak.advised].map(delayed_at_peak);
        format!(" At the peak of {} UTC it delays {was} of requests, and with the change {is}.", date(peak.t))
    }));
    Some(text)
}

pub(in crate::analysis::advise) fn reason(verdict: Finding, judged: &Judged) -> String {
    let (now, goal) = (delayed(&judged.present), format!("{}%", (judged.max_delayed * 1e6).round() / 1e4));
    let tried = match (judged.had_a_finalist, &judged.refused) {
        (true, _) => "what was better on the earlier history did not hold on the later",
        (false, Some(_)) => "what is better on a typical day is worse at a peak",
        (false, None) => "nothing that was tried is clearly better for its cost",
    };
    match (verdict, judged.gains) {
        (Finding::Change, gains) => {
            let cost = |both: &ByArrivals<Figures>| range(both, |it| it.pod_hours, number);
            let hours = |both: &ByArrivals<Figures>| range(both, |it| it.activator_hours, number);
            let [was, is] = [&judged.present, &judged.advised];
            let told = [
                (
                    Gain::FewerDelays,
                    format!(
                        "It delays {now} of requests, against a goal of {goal}. With the change it delays {}.",
                        delayed(is)
                    ),
                ),
                (
                    Gain::FewerPods,
                    format!("It takes {} pod-hours a day, and {} would do.", cost(was), cost(is)),
                ),
                (
                    Gain::LessActivator,
                    format!(
                        "It is behind the activator for {} h a day, and {} h would do.",
                        hours(was),
                        hours(is)
                    ),
                ),
            ];
            let told = told.into_iter().filter(|it| gains.is_some_and(|gains| gains.contains(&it.0)));
            Vec::from_iter(max_scale_reason(judged).into_iter().chain(told.map(|it| it.1))).join(" ")
        }
        (Finding::TooThin, _) if judged.meets_the_goal() == [true; 2] => format!(
            "It meets the goal of {goal} on the later history, but delays {} of requests on the earlier. So there is \
             nothing to judge a change on; read a longer time with --since.",
            delayed(&judged.earlier)
        ),
        (Finding::TooThin, _) => format!(
            "It delays {now} of requests, so the goal of {goal} turns on bursts that the series does not show. Give an \
             access log to tune."
        ),
        _ if judged.meets_the_goal()[1] => format!("It meets the goal of {goal} delayed, and {tried}."),
        _ => format!("It delays {now} of requests, against a goal of {goal}, but {tried}."),
    }
}

pub const WORKER: &str = "It takes no requests, so there is nothing to simulate. `burstscale status` shows whether it has the pods that its signals ask for.";

pub fn summary(all: &[Advice], (from, until): (i64, i64)) -> String {
    let counts = [
        (Standing::Change, "to change"),
        (Standing::NoBetterFound, "with delays and no cure found"),
        (Standing::IdlePods, "with idle pods"),
        (Standing::Fine, "to keep"),
        (Standing::TooThin, "with too little data"),
        (Standing::Worker, "scaled on signals alone"),
    ]
    .map(|(standing, text)| (all.iter().filter(|it| it.standing() == standing).count(), text));
    let counts = counts.iter().filter(|it| it.0 > 0).map(|(count, text)| format!("{count} {text}"));
    format!(
        "{} service{} from {} to {} UTC: {}.",
        all.len(),
        if all.len() == 1 { "" } else { "s" },
        date(from),
        date(until),
        Vec::from_iter(counts).join(", "),
    )
}

/// What the advice rests on, as a term and its text.
pub fn grounds(advice: &Advice) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if !advice.other_revisions.is_empty() {
        let name = |revision: &String| {
            RevisionName { revision: revision.clone(), ..advice.name.clone() }.to_string()
        };
        let named = Vec::from_iter(advice.other_revisions.iter().take(MAX_NAMED).map(name)).join(", ");
        let more = advice.other_revisions.len().saturating_sub(MAX_NAMED);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let text = format!("the load of {named}{more} is added, as if this revision had taken all of it.");
        lines.push(("Revisions", text));
    }
    if let Some(it) = advice.history.as_ref().filter(|it| it.known_seconds > 0) {
        let [known, step, idle, gaps] =
            [it.known_seconds, it.step_seconds, it.idle_seconds, it.gap_seconds].map(|it| length(it as f64));
        let mut text = format!("{known} in steps of {step}, from {}.", it.series.join(", "));
        text.extend(
            (it.idle_seconds > 0)
                .then(|| format!(" For {idle} it had no load series and no pod, which is taken as idle.")),
        );
        text.extend((it.gap_seconds > 0).then(|| format!(" Gaps of {gaps} are left out.")));
        lines.push(("History", text));
    }
    let mut by_basis = BTreeMap::<Basis, Vec<_>>::new();
    advice.settings.iter().for_each(|fact| {
        by_basis.entry(fact.basis).or_default().push(format!("{}={}", fact.name, fact.value))
    });
    lines.extend(by_basis.into_iter().map(|(basis, facts)| (basis.into(), facts.join(", "))));
    if let Some(Judged { simulated: it, max_wait_seconds, .. }) = &advice.held_out {
        let part = |sample: f64, all: f64, which: &str| {
            if sample < all {
                format!("{} of the {which} {}", length(sample), length(all))
            } else {
                format!("the {which} {}", length(all))
            }
        };
        let mut text = format!(
            "chosen on {} and judged on {}, in {} runs. A wait of over {} is a delay.",
            part(it.searched_sample_seconds, it.searched_seconds, "first"),
            part(it.held_out_sample_seconds, it.held_out_seconds, "last"),
            it.runs,
            length(*max_wait_seconds),
        );
        text.extend(
            (it.thinning >= 1.05)
                .then(|| format!(" One simulated request stands for {}.", number(it.thinning))),
        );
        lines.push(("Simulated", text));
    }
    lines
}

/// The advised annotations, to paste. The keys and values are our own, and never come from a label.
pub fn yaml(advice: &Advice) -> Option<String> {
    let lines = advice.annotations.iter().map(|(key, value)| format!("\n  {key}: {value:?}"));
    (!advice.annotations.is_empty()).then(|| format!("annotations:{}", String::from_iter(lines)))
}
