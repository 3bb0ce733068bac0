//! Feeds each revision's `Autoscaler` and its budget's `Pool`, as the revision's owner does.

use super::checks::Reads;
use super::world::{Ms, World};
use super::writer::Targets;
use crate::autoscaler::budget::Pods;
use crate::autoscaler::sample::{Load, PodsPart, Scraped};
use crate::autoscaler::scaling::{Decision, Observation, Origin, RequestPath, Start};
use crate::autoscaler::time::{Second, whole_seconds};
use crate::autoscaler::{Autoscaler, Discovered, Input, Options};
use crate::protocol::feed::ToActivator;
use crate::revision::Route;

pub struct Revision {
    autoscaler: Autoscaler,
    pub leader_since: Option<Second>,
    /// The latest decision, with the leadership that it went by.
    pub decision: Option<(Decision, Option<Second>)>,
    pub published: Option<ToActivator>,
    pub targets: Targets,
    pub reads: Reads,
}

impl World {
    pub fn revision(&mut self, d: usize, r: usize) -> Option<&mut Revision> {
        self.daemons[d].revisions[r].as_mut()
    }

    /// Takes on the revisions of the watched shares, and drops the others.
    pub fn reconcile(&mut self, d: usize) {
        for r in 0..self.apps.len() {
            let (app, daemon) = (&self.apps[r], &mut self.daemons[d]);
            if !daemon.watched.0.iter().any(|it| it.has(&app.id)) {
                if daemon.revisions[r].take().is_some() {
                    self.broadcast(d, &ToActivator::Moved(self.apps[r].id.clone()));
                }
            } else if daemon.revisions[r].is_none() {
                app.settings.budget.iter().for_each(|membership| {
                    daemon.pool.join(r as u64, r, membership, daemon.cache[r].counts())
                });
                let (leader_since, decision, published, targets, reads) = Default::default();
                let autoscaler = Autoscaler::new(&app.settings, Options::default());
                daemon.revisions[r] =
                    Some(Revision { autoscaler, leader_since, decision, published, targets, reads });
                self.announce(d, r);
            }
        }
    }

    pub fn await_second(&mut self, d: usize, phase: Ms) {
        self.in_daemon(d, self.daemons[d].next_second.0 as Ms * 1000 + phase, move |world| {
            let now = world.second();
            let first = std::mem::replace(&mut world.daemons[d].next_second, now + 1);
            for r in 0..world.apps.len() {
                if world.revision(d, r).is_none() {
                    continue;
                }
                let scraped = world.scrape(d, r);
                let first = first.max(now - whole_seconds(world.apps[r].settings.stable_window));
                for second in first.0..now.0 {
                    world.feed(
                        d,
                        r,
                        Second(second),
                        Input::Missed(Scraped { part: PodsPart::Unknown, ..scraped }),
                    );
                }
                world.feed(d, r, now, Input::Scraped(scraped));
            }
            world.await_second(d, phase);
        });
    }

    fn scrape(&mut self, d: usize, r: usize) -> Scraped {
        let (daemon, app) = (&mut self.daemons[d], &self.apps[r]);
        let is_blind = self.now < daemon.faults.blind_until;
        let ready = daemon.cache[r].ready().count();
        let answered = daemon.cache[r].ready().filter(|&pod| !is_blind && app.answers(pod)).count();
        let part = if ready == 0 {
            PodsPart::NoneReady
        } else {
            PodsPart::estimate(app.load_at(answered), answered, ready)
        };
        daemon.revisions[r].iter_mut().for_each(|it| it.reads.add(self.now, part));
        Scraped { part, ready_pods: Some(ready as u32) }
    }

    pub fn take_report(&mut self, d: usize, r: usize, activator: &str, load: Load) {
        let (now, next) = (self.second(), self.daemons[d].next_second);
        let Some(revision) = self.revision(d, r) else { return };
        revision.autoscaler.handle(now, Input::Report { activator, load, waits: None });
        // A second that is overdue comes first.
        if !load.is_zero()
            && next >= now
            && revision.decision.as_ref().is_none_or(|it| it.0.desired_pods == 0)
        {
            self.feed(d, r, next, Input::Wake);
        }
    }

    fn feed(&mut self, d: usize, r: usize, now: Second, input: Input) {
        let (daemon, settings) = (&mut self.daemons[d], &self.apps[r].settings);
        let reserved = Vec::from_iter(
            daemon.revisions.iter().map(|it| it.as_ref().map(|it| it.targets.ledger.reservation(now))),
        );
        let (Some(revision), objects) = (&mut daemon.revisions[r], &daemon.cache[r]) else { return };
        let seen = Observation {
            expected_pods: Some(objects.replicas),
            path: RequestPath {
                no_activator: daemon.connected.is_empty(),
                bypasses_activator: !daemon.is_fresh
                    || objects.routing(&self.apps[r].id).bypasses_activators(objects.slices()),
                hears_activators: true,
                ..RequestPath::default()
            },
            ..Observation::default()
        };
        let (start, has_no_pods) =
            (Start { origin: Origin::Scaled, waking_since: None }, objects.ready().next().is_none());
        let autoscaler = &mut revision.autoscaler;
        autoscaler.handle(now, Input::Pods(Discovered { seen, start, has_no_pods }));
        autoscaler.handle(now, Input::Leadership(revision.leader_since));
        autoscaler.handle(now, input);
        if let Some(claim) = autoscaler.poll_claim() {
            let look = |r: &mut usize| Some(Pods { reserved: reserved[*r]?, ..daemon.cache[*r].counts() });
            daemon.pool.follow_leadership(revision.leader_since);
            autoscaler
                .handle(now, Input::Grant(daemon.pool.claim(now, r as u64, claim, settings, look).unwrap()));
        }
        if let Some(decision) = autoscaler.poll_decision() {
            revision.decision = Some((decision, revision.leader_since));
            self.announce(d, r);
        }
    }

    /// Publishes the route and plans anew after a decision, or a change of the revision's objects.
    pub fn announce(&mut self, d: usize, r: usize) {
        let daemon = &mut self.daemons[d];
        let Some(revision) = &mut daemon.revisions[r] else { return };
        let route = Route {
            id: self.apps[r].id.clone(),
            hosts: Vec::new(),
            pods: daemon.cache[r].ready().collect(),
            starting_pods: Vec::new(),
            passive_paths: Vec::new(),
            seats_per_pod: None,
            max_wait_microseconds: None,
            acts_on_waiting: false,
            desired_pods: None,
            no_pod: None,
            ports: Vec::new(),
            proxy_mode: revision.decision.as_ref().is_none_or(|it| it.0.is_proxied()),
        };
        let message = ToActivator::Route { route, stale: !daemon.is_fresh };
        if revision.published.as_ref() != Some(&message) {
            revision.published = Some(message.clone());
            self.broadcast(d, &message);
        }
        self.follow(d, r);
    }
}
