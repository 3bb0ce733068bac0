//! Judging a run as it goes, and its tables.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Write,
    net::Ipv4Addr,
    time::Duration,
};

use crate::{
    app,
    journal::Journal,
    ledger::{self, Ending, Fate, Request},
    run::Readings,
    trend::{self, MIN_RESTS, Reading},
};

/// A story begins this long before its request, which is enough to show the start of a drain.
const BACKGROUND: Duration = Duration::from_secs(15);
/// A run that is long enough to be judged as a whole has had each of these, or it proves too little.
const REQUIRED: [&str; 13] = [
    "pods killed",
    "pods evicted",
    "pods scaled away",
    "activators killed",
    "activators ended",
    "leaders killed",
    "leaders ended",
    "leaders stalled",
    "scalings to zero",
    "invalid configs",
    "reloads by the long-lived daemon",
    BY_ACTIVATORS,
    DIRECT,
];
/// Even the shortest run has had each of these.
const ALWAYS_REQUIRED: [&str; 4] = [OVERFLOWED, OVER_TLS, PLAIN, RENEWED];
/// An app's log is the proof, so this leaves out the requests that an activator gave back to the same pod.
const OVERFLOWED: &str = "requests that overflowed to another pod";
const OVER_TLS: &str = "requests sent over TLS";
const PLAIN: &str = "requests sent without TLS";
pub const RENEWED: &str = "renewed certificates that clients were shown";
const BY_ACTIVATORS: &str = "requests sent to an activator";
const DIRECT: &str = "requests sent straight to a pod";

pub struct Report<'a> {
    journal: &'a Journal,
    readings: Readings,
    fates: BTreeMap<Fate, usize>,
    /// The ids that have been reported.
    breached: HashSet<usize>,
}

impl<'a> Report<'a> {
    pub fn new(journal: &'a Journal) -> Self {
        Self { journal, readings: Readings::new(), fates: BTreeMap::new(), breached: HashSet::new() }
    }

    pub fn rest(&mut self, readings: Vec<(String, Reading)>) {
        self.judge_requests();
        let mut line =
            format!("{:>5.0?} {:>6} requests", self.journal.now(), self.journal.requests.borrow().len());
        for (name, reading) in readings {
            let Reading { memory_kib, descriptors, series } = &reading;
            write!(line, " | {name}: {memory_kib} KiB, {descriptors} fds, {} series", series.len()).unwrap();
            self.readings.entry(name).or_default().push(reading);
        }
        println!("{line}");
    }

    /// All of them again, since a second delivery may come at any time.
    fn judge_requests(&mut self) {
        let (journal, arrivals) = (self.journal, app::arrivals(&self.journal.arrivals_log()));
        let requests = journal.requests.borrow();
        self.fates.clear();
        for request in requests.iter() {
            let arrivals = arrivals.get(&request.id).map_or(&[][..], Vec::as_slice);
            match ledger::fate(request, arrivals, &journal.kills.borrow()) {
                Ok(fate) => *self.fates.entry(fate).or_default() += 1,
                Err(why) if self.breached.insert(request.id) => {
                    journal.breach(self.story(request, arrivals, why))
                }
                Err(_) => {}
            }
        }
        let count = |is_one: fn(&&Request) -> bool| requests.iter().filter(is_one).count();
        let has_overflowed = |request: &&Request| {
            let way = request.sent.zip(arrivals.get(&request.id));
            way.is_some_and(|(sent, pods)| !ledger::is_activator(sent.to) && *pods != [sent.to])
        };
        journal.counts.borrow_mut().extend([
            (BY_ACTIVATORS, count(|entry| entry.sent.is_some_and(|sent| ledger::is_activator(sent.to)))),
            (DIRECT, count(|entry| entry.sent.is_some_and(|sent| !ledger::is_activator(sent.to)))),
            (OVERFLOWED, requests.iter().filter(has_overflowed).count()),
            (OVER_TLS, count(|entry| entry.sent.is_some_and(|sent| sent.is_tls))),
            (PLAIN, count(|entry| entry.sent.is_some_and(|sent| !sent.is_tls))),
            ("requests that first met a dead endpoint", count(|it| !it.refusals.is_empty())),
        ]);
    }

    fn story(&self, request: &Request, arrivals: &[Ipv4Addr], why: &str) -> String {
        let Request { id, workload, kind, began, refusals, sent, overflows_to, ending, ended } = request;
        let mut steps = self.journal.events.borrow().clone();
        steps.retain(|(at, _)| (began.saturating_sub(BACKGROUND)..=*ended).contains(at));
        steps.push((*began, "> it began".to_owned()));
        steps.extend(refusals.iter().map(|(ip, at)| (*at, format!("> {ip} took no connection"))));
        steps.extend(sent.map(|sent| {
            (
                sent.at,
                format!("> it was sent to {}, {}", sent.to, if sent.is_tls { "over TLS" } else { "plain" }),
            )
        }));
        steps.push((*ended, format!("> it may have overflowed to {overflows_to:?}")));
        let last = match ending {
            Ending::Whole => "> it was answered whole".to_owned(),
            Ending::Abandoned => "> its client gave up".to_owned(),
            Ending::Cut(how) => format!("> it was cut {how}"),
            Ending::UpstreamError(how) | Ending::Wrong(how) => format!("> it failed: {how}"),
        };
        steps.push((*ended, last));
        steps.sort_by_key(|(at, _)| *at);
        let head =
            format!("request {id} {why}\n  for {workload}: {kind}\n  logged by the apps at {arrivals:?}");
        steps.iter().fold(head, |story, (at, step)| format!("{story}\n  {at:>10.3?} {step}"))
    }

    pub fn judge_the_whole(&self) {
        for (name, readings) in &self.readings {
            trend::growth(readings)
                .iter()
                .for_each(|growth| self.journal.breach(format!("{name}: {growth}")));
        }
        let is_long = self.readings.values().all(|it| it.len() >= MIN_RESTS);
        let (counts, required) =
            (self.journal.counts.borrow(), REQUIRED.iter().filter(|_| is_long).chain(&ALWAYS_REQUIRED));
        let missing = required.filter(|kind| counts.get(*kind).is_none_or(|count| *count == 0));
        missing.for_each(|kind| self.journal.breach(format!("the run had no {kind}")));
    }

    pub fn print(&self) {
        println!("\n| requests | |\n|---|---|");
        for (fate, label) in [
            (Fate::Answered, "answered whole, and delivered once"),
            (Fate::Abandoned, "given up by their client, and delivered at most once"),
            (Fate::AtKilledActivator, "in flight at a killed activator"),
            (Fate::AtKilledPod, "in flight at a killed pod"),
            (Fate::OnItsWayToKilledPod, "between an activator and an app when a pod was killed"),
        ] {
            println!("| {label} | {} |", self.fates.get(&fate).unwrap_or(&0));
        }
        println!("| not accounted for | {} |\n\n| events | |\n|---|---|", self.breached.len());
        self.journal.counts.borrow().iter().for_each(|(kind, count)| println!("| {kind} | {count} |"));
        println!(
            "\n| at rest: second quarter → last | memory, KiB | descriptors | series |\n|---|---|---|---|"
        );
        for (name, readings) in &self.readings {
            let Some(parts) = trend::compared(readings) else {
                println!("| {name} | not judged: that takes {MIN_RESTS} rests | | |");
                continue;
            };
            let cell = |of: fn(&Reading) -> u64| parts.map(|part| span(part.iter().map(of))).join(" → ");
            let (descriptors, series) = (cell(|it| it.descriptors as u64), cell(|it| it.series.len() as u64));
            println!("| {name} | {} | {descriptors} | {series} |", cell(|it| it.memory_kib));
        }
        println!();
    }
}

fn span(values: impl Iterator<Item = u64> + Clone) -> String {
    let (least, most) = (values.clone().min().unwrap_or(0), values.max().unwrap_or(0));
    if least == most { least.to_string() } else { format!("{least}–{most}") }
}
