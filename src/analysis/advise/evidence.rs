//! Whether a history can bear advice, and what to doubt of it if it can.
//!
//! A replaced revision, or one with too few requests to simulate, is reported for its idle pods if they take 6
//! pod-hours a day or more.

use std::fmt;

use anyhow::{Result, bail, ensure};

use super::Options;
use super::history::{Exporter, RevisionHistory};
use super::judge::Judged;
use super::load::{self, Coverage, Load};
use super::queues::{Queues, STANDING_SECONDS};
use super::report::words;
use crate::analysis::trace::length;

/// The fewest requests in each part. With fewer, one request is the whole of the default goal.
const MIN_REQUESTS: f64 = 100.0;
/// How far the measured pods may be from the simulated ones, as a factor and in pod-hours a day: before the model is
/// in doubt, and before it is of no use. Starting pods cost but are not ready, which matters near zero.
const DOUBTFUL: (f64, f64) = (1.3, 1.0);
const USELESS: (f64, f64) = (2.0, 6.0);
/// With this many cold starts a day, some scrape would have seen no pod.
const NOTICEABLE_COLD_STARTS: f64 = 24.0;
const NOTABLE_SHARE_WITH_QUEUES: f64 = 0.2;
/// Fewer pod-hours a day than this are what a few cold starts leave behind.
pub const NOTABLE_POD_HOURS: f64 = 6.0;
const HOUR: i64 = 3600;
const DAY: i64 = 86_400;

/// The revision has too few requests to simulate, though its pods may cost all the same.
#[derive(Debug, thiserror::Error)]
pub struct TooFewRequests {
    why: String,
    /// The pod-hours a day, or 0 if they are below `NOTABLE_POD_HOURS`.
    pub pod_hours: f64,
}

impl TooFewRequests {
    fn new(why: String, history: &RevisionHistory, since_point: usize) -> Self {
        let pod_hours =
            load::mean_at(&history.ready_pods, since_point..history.grid.points).map(|it| it * 24.0);
        if history.shown.has_signals {
            return Self {
                why: format!("{why}, and its signals, which also ask for pods, are not simulated"),
                pod_hours: 0.0,
            };
        }
        Self { why, pod_hours: pod_hours.filter(|&it| it >= NOTABLE_POD_HOURS).unwrap_or(0.0) }
    }
}

impl fmt::Display for TooFewRequests {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.why)?;
        if self.pod_hours > 0.0 {
            write!(f, ", yet it took {} pod-hours a day", words::number(self.pod_hours))?;
        }
        Ok(())
    }
}

pub fn check_history(history: &RevisionHistory, coverage: &Coverage, options: &Options) -> Result<()> {
    let mean_pods = load::mean_at(&history.ready_pods, 0..history.grid.points);
    let [known, gaps] = [coverage.known_seconds, coverage.gap_seconds].map(|it| length(it as f64));
    match (history.load(), history.exporter) {
        (None, Exporter::Burstscale) => bail!("its load was never known: it was stale throughout"),
        (None, _) if mean_pods == Some(0.0) => bail!("it had no pod and no request"),
        (None, _) => bail!("Knative exported its pods, but never its load"),
        (Some(_), _) => {}
    }
    ensure!(!history.shown.is_paused, "it is paused, so no setting acts on it");
    ensure!(
        coverage.known_seconds >= coverage.gap_seconds,
        "its load is unknown for {gaps} and known for only {known}"
    );
    ensure!(
        coverage.known_seconds as u64 >= options.min_history.as_secs(),
        "its load is known for {known}, and --min-history is {}",
        length(options.min_history.as_secs_f64())
    );
    if history.last_point(|load| load > 0.0).is_none() {
        bail!(TooFewRequests::new(format!("no request was seen in {known}"), history, 0));
    }
    Ok(())
}

/// The steps from `cut` on are held out.
pub fn check_parts(history: &RevisionHistory, load: &Load, cut: usize) -> Result<()> {
    // Pods are idle only if the requests are few of late.
    let (end, held_out) = (history.grid.points, load.points.get(cut).copied().unwrap_or_default());
    for (steps, part, since) in
        [(&load.steps[cut..], "last 30%", held_out), (&load.steps[..cut], "first 70%", end)]
    {
        let requests = steps.iter().map(|it| it.rps).sum::<f64>() * load.step_seconds();
        if requests < MIN_REQUESTS {
            let why = format!(
                "the {part} of its history has about {requests:.0} requests, and it takes {MIN_REQUESTS}"
            );
            bail!(TooFewRequests::new(why, history, since));
        }
    }
    Ok(())
}

pub fn check_fit(history: &RevisionHistory, judged: &Judged) -> Result<()> {
    let fewest =
        history.ready_pods.iter().flat_map(|it| it.values.iter().flatten().copied()).reduce(f64::min);
    let cold_starts = judged.present.smooth.cold_starts.min(judged.present.bursty.cold_starts);
    let never_cold = (fewest > Some(0.0) && cold_starts >= NOTICEABLE_COLD_STARTS).then(|| {
        let cold_starts = words::number(cold_starts);
        format!(
            "it always had a pod, but its settings come to {cold_starts} cold starts a day in the simulation"
        )
    });
    match misfit(judged, USELESS).or(never_cold) {
        Some(it) => {
            bail!("{it}, so the model does not fit it. Check the settings below, and give the true ones")
        }
        None => Ok(()),
    }
}

fn misfit(judged: &Judged, (factor, slack): (f64, f64)) -> Option<String> {
    let [smooth, bursty] = judged.present.each(|it| it.pod_hours);
    let plausible = smooth.min(bursty) / factor - slack..=smooth.max(bursty) * factor + slack;
    let measured = words::number(judged.measured_pod_hours.filter(|it| !plausible.contains(it))?);
    let simulated = words::range(&judged.present, |it| it.pod_hours, words::number);
    Some(format!("it had {measured} pod-hours a day, but its settings come to {simulated} in the simulation"))
}

/// `is_shared` says that other revisions had some of the pods that the model is checked against.
pub fn doubts_of_model(
    judged: &Judged,
    queues: &Queues,
    is_shared: bool,
) -> impl Iterator<Item = String> + use<> {
    let unlike = misfit(judged, DOUBTFUL).map(|misfit| {
        let others = if is_shared { " Its other revisions may have had other settings." } else { "" };
        words::sentence(&format!("{misfit}.{others} Check the settings below before you rely on the gain"))
    });
    let left_in = (queues.share_left_in() > NOTABLE_SHARE_WITH_QUEUES).then(|| {
        format!(
            "{:.0}% of its load came while its pods were full. That counts waiting as work, and overstates the pods it needs.",
            queues.share_left_in() * 100.0
        )
    });
    let is_notable = queues.assumed_seconds >= if judged.raises_max_scale() { 1 } else { STANDING_SECONDS };
    let assumed = is_notable.then(|| {
        format!(
            "For {} its pods were full, and no series shows how much work was turned away. It may need more pods than \
             these figures say, so run advise again once it has room.",
            length(queues.assumed_seconds as f64)
        )
    });
    [unlike, left_in, assumed].into_iter().flatten()
}

pub fn doubts_of_history(
    history: &RevisionHistory,
    coverage: &Coverage,
) -> impl Iterator<Item = String> + use<> {
    let short = (coverage.known_seconds < DAY * 9 / 10).then(|| {
        "The history is less than a day, so it may lack the busiest or the quietest hours.".to_owned()
    });
    let last_known = history.last_point(|_| true).map(|it| history.grid.time(it));
    let old = last_known.filter(|it| history.grid.last() - it > HOUR).map(|time| {
        format!("Its load is unknown since {} UTC, so this is advice on the time before.", words::date(time))
    });
    [short, old].into_iter().flatten()
}
