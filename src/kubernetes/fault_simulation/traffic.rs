//! Requests, which follow the slices to the pods or to an activator, and wait there while it knows no pod that answers.

use super::activator::address_of;
use super::api::App;
use super::world::{Ms, World};
use crate::autoscaler::sample::{Load, PodLoad};

/// How long requests are held after the clients have stopped sending.
const MAX_WAIT: Ms = 40_000;

#[derive(Default)]
pub struct Traffic {
    /// The requests that clients try to keep in flight.
    pub offered: f64,
    direct: f64,
    proxied: f64,
    /// No new pod turns ready before this.
    pub no_start_until: Ms,
}

/// One app's requests at one activator.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub since: Option<Ms>,
    until: Ms,
    reported: f64,
}

fn load(concurrency: f64) -> Load {
    Load { concurrency, rps: concurrency }
}

impl App {
    /// The sum over so many of its pods.
    pub fn load_at(&self, pods: usize) -> PodLoad {
        let serving = self.objects.ready().filter(|&it| self.answers(it)).count();
        let (Traffic { direct, proxied, .. }, share) =
            (&self.traffic, pods as f64 / serving.max(pods).max(1) as f64);
        PodLoad::new(load((direct + proxied) * share), load(proxied * share))
    }
}

impl World {
    /// Moves the traffic on, and schedules itself again each second.
    pub fn flow(&mut self) {
        let mut reports = vec![Vec::new(); self.activators.len()];
        for (r, app) in self.apps.iter_mut().enumerate() {
            let backends = app.objects.endpoints();
            let each = app.traffic.offered / backends.len().max(1) as f64;
            let direct = each * backends.iter().filter(|&&it| app.answers(it)).count() as f64;
            let mut proxied = 0.0;
            for (a, activator) in self.activators.iter_mut().enumerate().filter(|(_, it)| it.is_running) {
                let (Some(pods), held) = (&activator.pods[r], &mut activator.held[r]) else { continue };
                let mut here =
                    if backends.iter().any(|it| it.ip() == address_of(a).ip()) { each } else { 0.0 };
                if pods.iter().any(|&it| app.answers(it)) {
                    (proxied, held.since) = (proxied + here, None);
                } else if here > 0.0 {
                    (held.since, held.until) = (held.since.or(Some(self.now)), self.now + MAX_WAIT);
                } else if held.since.is_some() && self.now < held.until {
                    here = held.reported;
                } else {
                    held.since = None;
                }
                if std::mem::replace(&mut held.reported, here) + here > 0.0 {
                    reports[a].push((r, load(here)));
                }
            }
            (app.traffic.direct, app.traffic.proxied) = (direct, proxied);
        }
        for (a, loads) in reports.iter().enumerate() {
            if self.activators[a].is_running {
                self.connect(a);
            }
            if !loads.is_empty() {
                self.report(a, loads);
            }
        }
        self.check_second();
        self.at(self.now + 1000, Self::flow);
    }
}
