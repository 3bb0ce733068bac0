//! What `tune` found, for people. It ends with the annotations to paste, if there are any.

use std::io::Write;

use anyhow::Result;

use super::Ranges;
use crate::analysis::changes::{Changes, annotations};
use crate::analysis::simulate::SimulationResult;
use crate::analysis::tune::{Search, Trial, Tuned, Verdict};
use crate::autoscaler::settings::percent;
use crate::cli::output;

const TRADE_OFF_ROWS: usize = 8;

pub fn write(out: &mut impl Write, search: &Search, tuned: &Tuned, ranges: Option<&Ranges>) -> Result<()> {
    let Tuned { chosen, goal_policy, .. } = tuned;
    writeln!(
        out,
        "Goal: at most {} of requests wait over {:?}, and none is dropped.\nTried {} settings on the first {} requests, and held out the last {}.\n",
        percent(search.max_delayed),
        search.definition.resolve()?.max_wait,
        tuned.runs,
        chosen.searched.requests,
        chosen.held_out.requests,
    )?;
    if !tuned.trade_off.is_empty() {
        writeln!(
            out,
            "Cost against delay, on the searched part:\n{}\n",
            output::indented(&trade_off(&tuned.trade_off))
        )?;
    }

    writeln!(out, "{}\n\n{}", output::indented(&comparison(tuned)), verdict(search, tuned))?;
    if tuned.goal_policy_is_better && !chosen.changes.is_empty() {
        writeln!(out, "They are {}.", as_set(&chosen.changes))?;
    }
    writeln!(out, "\n{}", verdict_on_goal_policy(search, tuned))?;
    if let Some(ranges) = ranges {
        writeln!(
            out,
            "\nAll of the above is for the {} arrivals; --arrivals chooses. On the whole trace, from smooth to bursty:\n{}",
            ranges.arrivals,
            output::indented(&range_table(tuned, ranges))
        )?;
    }
    let best = if tuned.goal_policy_is_better { goal_policy } else { chosen };
    if !best.changes.is_empty() {
        writeln!(out, "\nannotations:")?;
        annotations(&best.changes).iter().try_for_each(|(key, value)| writeln!(out, "  {key}: {value:?}"))?;
    }
    Ok(())
}

/// The changes as `simulate --set` takes them.
fn as_set(changes: &Changes) -> String {
    let changes: Vec<_> = changes.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if changes.is_empty() { "none".to_owned() } else { changes.join(",") }
}

fn comparison(Tuned { present, chosen, goal_policy, .. }: &Tuned) -> comfy_table::Table {
    let mut trials =
        vec![(if goal_policy.changes.is_empty() { "present (goal policy)" } else { "present" }, present)];
    trials.extend(
        [("chosen", chosen), ("goal policy", goal_policy)]
            .into_iter()
            .filter(|(_, it)| !it.changes.is_empty()),
    );
    let mut table = output::table(&["PART", "SETTINGS", "POD-SECONDS", "DELAYED", "DROPPED", "PROXY MODE"]);
    for (at, part) in ["searched", "held out", "whole"].into_iter().enumerate() {
        for &(name, Trial { searched, held_out, whole, .. }) in &trials {
            let it = [searched, held_out, whole][at];
            let (cost, delayed) = (format!("{:.0}", it.pod_seconds), percent(it.delayed_share()));
            table.add_row([
                part,
                name,
                &cost,
                &delayed,
                &it.dropped.to_string(),
                &percent(it.proxy_mode_share),
            ]);
        }
    }
    table
}

fn range_table(tuned: &Tuned, ranges: &Ranges) -> comfy_table::Table {
    let mut table = output::table(&["SETTINGS", "POD-SECONDS", "DELAYED", "DROPPED"]);
    for (name, results, is_shown) in [
        ("present", &ranges.present, true),
        ("chosen", &ranges.chosen, !tuned.chosen.changes.is_empty()),
        ("goal policy", &ranges.goal_policy, !tuned.goal_policy.changes.is_empty()),
    ] {
        if is_shown {
            table.add_row([
                name.to_owned(),
                results.range(|it| format!("{:.0}", it.pod_seconds)),
                results.range(|it| percent(it.delayed_share())),
                results.range(|it| it.dropped.to_string()),
            ]);
        }
    }
    table
}

fn trade_off(points: &[(Changes, SimulationResult)]) -> comfy_table::Table {
    let mut table = output::table(&["POD-SECONDS", "DELAYED", "PROXY MODE", "CHANGES"]);
    let rows = points.len().min(TRADE_OFF_ROWS);
    for (changes, it) in (0..rows).map(|row| &points[row * (points.len() - 1) / (rows - 1).max(1)]) {
        table.add_row([
            format!("{:.0}", it.pod_seconds),
            percent(it.delayed_share()),
            percent(it.proxy_mode_share),
            as_set(changes),
        ]);
    }
    table
}

fn verdict(search: &Search, Tuned { verdict, present, chosen, .. }: &Tuned) -> String {
    let found = match verdict {
        Verdict::GoalNotMet => {
            return "Nothing that was tried meets the goal on the searched part. The settings shown come nearest.".to_owned();
        }
        Verdict::PresentIsBest => "Nothing that was tried beats the present settings.",
        Verdict::Better if search.meets_the_goal(&present.searched) => {
            "The chosen settings meet the goal too, for no more."
        }
        Verdict::Better => {
            "The chosen settings are the cheapest found that meet the goal, which the present ones miss."
        }
    };
    let held_out = match search.meets_the_goal(&chosen.held_out) {
        true => "They also meet the goal on the held-out part",
        false => "But they miss the goal on the held-out part",
    };
    let ratio = chosen.held_out.pod_seconds / present.held_out.pod_seconds;
    let cost = (*verdict == Verdict::Better && ratio.is_finite())
        .then(|| format!(", at {:.0}% of the present cost", ratio * 100.0));
    format!("{found}\n{held_out}{}.", cost.unwrap_or_default())
}

fn verdict_on_goal_policy(search: &Search, tuned: &Tuned) -> String {
    let Tuned { chosen, goal_policy, .. } = tuned;
    let meets = if search.meets_the_goal(&goal_policy.held_out) { "meets" } else { "misses" };
    let rival = if chosen.changes.is_empty() { "present" } else { "chosen" };
    let is_the_rival = chosen.changes.is_empty() && goal_policy.changes.is_empty();
    let ratio = goal_policy.held_out.pod_seconds / chosen.held_out.pod_seconds;
    let cost = (ratio.is_finite() && !is_the_rival)
        .then(|| format!(", at {:.0}% of the {rival} settings' cost", ratio * 100.0));
    let choice = match (tuned.goal_policy_is_better, goal_policy.changes.is_empty()) {
        (true, true) => "Keep it.".to_owned(),
        (true, false) => "It is the better choice.".to_owned(),
        (false, _) => "It does not beat them on this trace.".to_owned(),
    };
    let caveat = (tuned.goal_policy_is_better && !search.meets_the_goal(&goal_policy.searched)).then(|| {
        format!(
            "\nOn the searched part, where it starts with nothing learned, it delays {} and drops {}.",
            percent(goal_policy.searched.delayed_share()),
            goal_policy.searched.dropped
        )
    });
    format!(
        "The goal policy {meets} the goal on the held-out part{}. {choice}{}",
        cost.unwrap_or_default(),
        caveat.unwrap_or_default()
    )
}
