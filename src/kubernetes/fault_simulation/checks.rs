//! What must hold. The checks go by the cluster and by what reached a daemon, not by what a decision says of itself.
//!
//! No two daemons write one revision at once, and a resize leaves none without a writer for longer than a failover. A
//! scale-down follows a recent scrape by a settled leader, or a budget's denial. A revision goes to zero only behind
//! the activators, with no request held. No scale-up passes a budget, no activator loses a route, and every revision
//! settles once the faults stop.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::activator::{address_of, port_of};
use super::daemon::LEASE_DURATION;
use super::schedule::TARGET;
use super::world::{Ms, World, ms};
use crate::autoscaler::sample::PodsPart;

/// A Lease's duration, a look, and a second for requests and for the checks' own resolution.
const FAILOVER: Ms = 18_000;
/// From a scrape or a report to the last moment at which a decision without it is written: 2 s and 4 s, rounded up.
const DECIDING: Ms = 7000;
const SETTLES_WITHIN: Ms = 120_000;
const STAYS_SETTLED: Ms = 12_000;

#[derive(Default)]
pub struct Checks {
    pub failure: Option<String>,
    pub counts: BTreeMap<&'static str, u64>,
    pub longest: BTreeMap<&'static str, Ms>,
    pub bounds_gaps: bool,
    /// The latest start or stop of a daemon in the rollout.
    pub last_step: Ms,
    pub calm_at: Ms,
    writers: Vec<Writer>,
    settled_since: Option<Ms>,
    has_settled: bool,
}

/// An app's latest writer.
#[derive(Clone, Copy, Default)]
struct Writer {
    daemon: Option<usize>,
    since: Ms,
    seen_at: Ms,
}

/// What a daemon's scrapes of a revision have shown, and when. A second without an answer has no entry.
#[derive(Default)]
pub struct Reads(Vec<(Ms, f64)>);

impl Reads {
    pub fn add(&mut self, now: Ms, part: PodsPart) {
        match part {
            PodsPart::Measured(load) => self.0.push((now, load.total.concurrency)),
            PodsPart::NoneReady => self.0.push((now, 0.0)),
            PodsPart::Unknown => {}
        }
    }

    /// The lowest load since then. Each read stands until the next.
    fn lowest_since(&self, since: Ms) -> f64 {
        let first = self.0.iter().rposition(|it| it.0 <= since).unwrap_or(0);
        self.0[first..].iter().map(|it| it.1).fold(f64::INFINITY, f64::min)
    }
}

impl Checks {
    pub fn start(&mut self, apps: usize, calm_at: Ms) {
        (self.writers, self.calm_at) = (vec![Writer::default(); apps], calm_at);
    }

    pub fn is_over(&self) -> bool {
        self.has_settled || self.failure.is_some()
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn time(&mut self, what: &'static str, time: Ms) {
        let most = self.longest.entry(what).or_default();
        *most = time.max(*most);
    }

    fn fail(&mut self, failure: String) {
        self.failure.get_or_insert(failure);
    }
}

impl World {
    fn writers(&self, r: usize) -> Vec<usize> {
        (0..self.daemons.len()).filter(|&d| self.writes_since(d, r).is_some()).collect()
    }

    pub fn check_writers(&mut self) {
        for r in 0..self.apps.len() {
            let (writers, now) = (self.writers(r), self.now);
            let (last, checks) = (self.checks.writers[r], &mut self.checks);
            if checks.bounds_gaps && last.daemon.is_some() {
                let gap = now.saturating_sub(last.seen_at.max(checks.last_step));
                checks.time("without a writer, since a pod's start or stop", gap);
                checks.time("without a writer, in all", now - last.seen_at);
                if gap > FAILOVER {
                    checks.fail(format!("no writer: app {r} has had none for {gap} ms"));
                }
            }
            match writers[..] {
                [] => {}
                [d] if last.daemon == Some(d) => checks.writers[r].seen_at = now,
                [d] => {
                    checks.count(if last.daemon.is_some() { "changes of writer" } else { "first writers" });
                    checks.writers[r] = Writer { daemon: Some(d), since: now, seen_at: now };
                }
                _ => checks.fail(format!("two writers: {writers:?} may write app {r}")),
            }
        }
    }

    /// A write that takes up to a third of a Lease's duration meets no other writer, unless its own was shut down.
    pub fn check_arrival(&mut self, d: usize, r: usize, sent_at: Ms) {
        self.checks.count("writes");
        if self.writers(r).iter().any(|&it| it != d) {
            self.checks.count("writes that met a successor");
            if self.now - sent_at < ms(LEASE_DURATION) / 3 && !self.daemons[d].has_resigned {
                self.checks.fail(format!("two writers: d{d}'s write to app {r} has met its successor"));
            }
        }
    }

    pub fn check_plan(&mut self, d: usize, r: usize, from: u32, to: u32) {
        if to > from {
            return self.checks.count(if from == 0 { "wakes" } else { "scale-ups" });
        }
        self.checks.count(if to == 0 { "scales to zero" } else { "scale-downs" });
        let (daemon, now, window) = (&self.daemons[d], self.now, ms(self.apps[r].settings.stable_window));
        let revision = daemon.revisions[r].as_ref().unwrap();
        let is_denied = revision.decision.as_ref().is_some_and(|it| it.0.denied_pods > Some(0));
        let lowest = revision.reads.lowest_since(now.saturating_sub(window + DECIDING));
        let is_heard = |a: usize| {
            let link = daemon.links[a];
            link.connection.is_some_and(|since| now >= since.max(link.lossy_until + 4000) + DECIDING)
        };
        let holds = |a: usize| self.activators[a].held[r].since.is_some_and(|since| now >= since + DECIDING);
        let is_bypassed = !daemon.cache[r].slices().any(|it| it.is_on_activators)
            || daemon.cache[r].slices().any(|it| it.leads_to_pods());
        let fault = match () {
            // Whole seconds, and a wake is put down to the next.
            () if now + 2000 < self.checks.writers[r].since + window => {
                "missing data: it has only just taken over"
            }
            () if revision.reads.0.last().is_none_or(|it| now > it.0 + DECIDING) => {
                "missing data: its scrapes fail"
            }
            () if f64::from(to) * TARGET + 1e-6 < lowest && !is_denied => {
                "missing data: it has read no load so low"
            }
            () if to == 0 && !is_denied && (0..self.activators.len()).any(|a| holds(a) && is_heard(a)) => {
                "zero with a request: an activator holds one"
            }
            () if to == 0 && is_bypassed => {
                "zero with a request: it has not seen the Service lead to an activator"
            }
            () => return,
        };
        self.checks.fail(format!("{fault}, and d{d} scales app {r} from {from} to {to}"));
    }

    fn per_pod(&self, r: usize) -> u32 {
        self.apps[r].settings.budget.as_ref().map_or(0, |it| it.per_pod)
    }

    fn units(&self, r: usize) -> u32 {
        let objects = &self.apps[r].objects;
        (objects.replicas + objects.draining()).max(objects.pods.len() as u32) * self.per_pod(r)
    }

    fn used(&self) -> u32 {
        (0..self.apps.len()).map(|r| self.units(r)).sum()
    }

    /// Checks the budget as a write arrives.
    pub fn check_budget(&mut self, is_up: bool) {
        let Some(size) = self.budget.filter(|_| is_up) else { return };
        self.checks.count("budget checks");
        if self.used() > size {
            self.checks.fail(format!("budget exceeded: {} of {size}", self.used()));
        }
    }

    /// No app is ever deleted.
    pub fn check_routes(&mut self, a: usize, routes: &[Option<Vec<SocketAddr>>]) {
        if let Some(r) =
            (0..routes.len()).find(|&r| routes[r].is_none() && self.activators[a].pods[r].is_some())
        {
            self.checks.fail(format!("lost route: activator {a} no longer has app {r}"));
        }
    }

    pub fn check_second(&mut self) {
        self.checks.count("seconds");
        self.check_writers();
        let Some(calm_for) = self.now.checked_sub(self.checks.calm_at) else { return };
        let unsettled = (0..self.apps.len()).find_map(|r| Some((r, self.unsettled(r)?)));
        let checks = &mut self.checks;
        checks.settled_since = checks.settled_since.or(Some(calm_for)).filter(|_| unsettled.is_none());
        if let Some(since) = checks.settled_since.filter(|since| calm_for >= since + STAYS_SETTLED) {
            checks.time("to settle", since);
            checks.has_settled = true;
        } else if let Some((r, why)) = unsettled.filter(|_| calm_for > SETTLES_WITHIN) {
            checks.fail(format!("not settled: app {r} {why}"));
        }
    }

    fn unsettled(&self, r: usize) -> Option<&'static str> {
        let (app, objects) = (&self.apps[r], &self.apps[r].objects);
        let (wanted, ready) = ((app.traffic.offered / TARGET).ceil() as u32, Vec::from_iter(objects.ready()));
        let priority = |r: usize| self.apps[r].settings.budget.as_ref().map(|it| it.priority);
        let of_lower: u32 =
            (0..self.apps.len()).filter(|&it| priority(it) < priority(r)).map(|it| self.units(it)).sum();
        let has_room = self.budget.is_none_or(|size| self.used() - of_lower + self.per_pod(r) <= size);
        let (backends, has_selector) = (objects.endpoints(), objects.selected.is_some());
        let activators = [0, 1].map(|a| match has_selector {
            true => SocketAddr::new(address_of(a).ip(), port_of(a, r)),
            false => address_of(a),
        });
        let leads_to_pods = backends == ready && !ready.is_empty();
        let leads_to_activators = backends == activators && (ready.is_empty() || !has_selector);
        Some(match () {
            () if self.writers(r).is_empty() => "has no writer",
            () if objects.replicas > wanted => "has too many replicas",
            () if objects.replicas < wanted && has_room => "has too few replicas",
            () if self.budget.is_some_and(|size| self.used() > size) => "is in a budget that is exceeded",
            () if objects.pods.len() != ready.len() => "has pods that start or drain",
            () if !leads_to_pods && !leads_to_activators => "has a wrong slice",
            () if self.activators.iter().any(|it| it.pods[r].as_ref() != Some(&ready)) => "has a wrong route",
            () => return None,
        })
    }
}
