//! What is drawn of a revision: its whole history, and the hardest stretch of the held-out part.

use std::ops::Range;

use anyhow::Result;

use super::chart::{Band, Chart, Line};
use crate::analysis::advise::history::RevisionHistory;
use crate::analysis::advise::judge::Judged;
use crate::analysis::advise::load::{Load, scaled_on};
use crate::analysis::advise::trial::Parts;
use crate::autoscaler::settings::Settings;

#[derive(Debug, Default)]
pub struct Plots {
    load: Option<Chart>,
    pods: Option<Chart>,
    hardest: Option<Chart>,
}

fn times(history: &RevisionHistory, points: Range<usize>) -> [i64; 2] {
    [points.start, points.end].map(|point| history.grid.time(point) - history.grid.step)
}

fn span(history: &RevisionHistory, points: Range<usize>) -> Range<f64> {
    let share = |point: usize| point as f64 / history.grid.points as f64;
    share(points.start)..share(points.end)
}

impl Plots {
    pub(super) fn charts(&self) -> impl Iterator<Item = &Chart> {
        [&self.load, &self.pods, &self.hardest].into_iter().flatten()
    }

    pub(in crate::analysis::advise) fn add_history(
        &mut self,
        history: &RevisionHistory,
        has_lost_queues: bool,
    ) {
        let chart = |title, line, bands| Chart {
            title,
            times: times(history, 0..history.grid.points),
            lines: vec![line],
            bands,
        };
        self.load = history.load().map(|load| {
            let name = match (&history.concurrency, has_lost_queues) {
                (Some(_), true) => "concurrency, less queues",
                (Some(_), false) => "concurrency",
                (None, _) => "requests a second",
            };
            let line = Line::new(name, "load", &load.values);
            let share = |column: usize| column as f64 / line.values.len() as f64;
            let (mut column, mut spans) = (0, Vec::new());
            for run in line.values.chunk_by(|a, b| a.is_some() == b.is_some()) {
                spans.extend(run[0].is_none().then(|| share(column)..share(column + run.len())));
                column += run.len();
            }
            chart("Load", line, vec![Band { name: "unknown", class: "gap", spans }])
        });
        self.pods = history.ready_pods.as_ref().map(|ready| {
            chart("Pods", Line::new("ready, as measured", "present", &ready.values), Vec::new())
        });
    }

    pub(in crate::analysis::advise) fn add_trials(
        &mut self,
        history: &RevisionHistory,
        load: &Load,
        parts: &Parts,
        present: &Settings,
        judged: &Judged,
    ) -> Result<()> {
        let points = |steps: &Range<usize>| load.points[steps.start]..load.points[steps.end - 1] + 1;
        if let Some(chart) = &mut self.load {
            let sampled = parts.searched.stretches().chain(parts.held_out.stretches());
            let sampled = sampled.filter(|stretch| {
                stretch.counted != parts.searched.steps && stretch.counted != parts.held_out.steps
            });
            chart.bands.insert(
                0,
                Band {
                    name: "held out",
                    class: "held",
                    spans: vec![span(history, points(&parts.held_out.steps))],
                },
            );
            chart.bands.push(Band {
                name: "sampled",
                class: "sampled",
                spans: sampled.map(|it| span(history, points(&it.counted))).collect(),
            });
            let spans = parts.peaks.stretches().map(|it| span(history, points(&it.counted))).collect();
            chart.bands.push(Band { name: "peaks", class: "peak", spans });
        }
        let Some(hardest) = parts.held_out.stretches().next() else { return Ok(()) };
        let line = |name, class, values: Vec<f64>| {
            Line::new(name, class, &Vec::from_iter(values.into_iter().map(Some)))
        };
        let needed = load.steps[hardest.counted.clone()]
            .iter()
            .map(|step| scaled_on(step, present.metric) / present.capacity_per_pod);
        let mut lines = vec![
            line("load, in full pods", "load", needed.collect()),
            line("pods now", "present", parts.held_out.pods_in_the_hardest(present)?),
        ];
        if !judged.changes.is_empty() {
            lines.push(line("as advised", "advised", parts.held_out.pods_in_the_hardest(&judged.settings)?));
        }
        let (title, times) =
            ("Hardest held-out stretch, simulated", times(history, points(&hardest.counted)));
        self.hardest = Some(Chart { title, times, lines, bands: Vec::new() });
        Ok(())
    }
}
