//! Sends what the targets' plans ask for, one write at a time for each target.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::api::Watch;
use super::world::{Ms, World};
use crate::config::Port;
use crate::kubernetes::objects::{Backend, ServicePort};
use crate::kubernetes::services::Routing;
use crate::kubernetes::writer::replicas::{self, Grace};
use crate::kubernetes::writer::routing::{self, Slices};
use crate::kubernetes::writer::write::Write;
use crate::revision::Action;

#[derive(Default)]
pub struct Targets {
    grace: Grace,
    slices: Slices,
    is_scaling: bool,
    is_routing: bool,
}

const SERVICE_SUFFIX: &str = "-burstscale";
const RETRY: Ms = 250;

impl World {
    pub fn follow(&mut self, d: usize, r: usize) {
        self.follow_replicas(d, r);
        self.follow_slice(d, r);
    }

    /// The end of the term, if the revision may be written now.
    fn deadline(&self, d: usize, r: usize) -> Option<Ms> {
        self.writes_since(d, r).and(self.daemons[d].election.ends).map(|it| self.time_of(it))
    }

    fn follow_replicas(&mut self, d: usize, r: usize) {
        let (since, now, second) = (self.writes_since(d, r), self.instant(), self.second());
        let (daemon, settings) = (&mut self.daemons[d], &self.apps[r].settings);
        let Some(revision) = daemon.revisions[r].as_mut().filter(|it| !it.targets.is_scaling) else { return };
        let (objects, grace) = (&daemon.mirror[r], &mut revision.targets.grace);
        revision.leader_since = since;
        grace.observe(
            now,
            objects.slice.as_deref().filter(|_| daemon.is_fresh).into_iter(),
            &daemon.connected,
        );
        let Some((decision, decided_as)) =
            revision.decision.as_ref().filter(|_| since.is_some() && daemon.is_fresh)
        else {
            return;
        };
        let decided = replicas::Decided::of(decision, settings, second, *decided_as == since);
        let observed = replicas::Observed {
            replicas: objects.replicas,
            is_safe_at_zero: grace.is_over(now, settings),
            spared: None,
        };
        // Which pods go is left to the controller.
        let Some(Write::Scale { from, to }) = replicas::plan(&decided, &observed).pop() else { return };
        revision.targets.is_scaling = true;
        self.check_plan(d, r, from, to);
        let is_misled = self.is_misled(d);
        let done = move |world: &mut Self, wait: Ms| {
            world.in_daemon(d, world.now + wait, move |world| {
                world.revision(d, r).into_iter().for_each(|it| it.targets.is_scaling = false);
                world.follow_replicas(d, r);
            });
        };
        let (planned_at, deadline) = (self.now, self.deadline(d, r).unwrap());
        let get = move |world: &mut Self| (world.apps[r].objects.replicas, world.apps[r].version);
        self.request(d, deadline, get, move |world, scale| {
            let (Some((_, version)), Some(deadline)) =
                (scale.filter(|it| it.0 == from), world.deadline(d, r))
            else {
                return done(world, RETRY);
            };
            let sent_at = world.now;
            let put = move |world: &mut Self| {
                if world.apps[r].version != version {
                    return world.checks.count("conflicts");
                }
                world.note(format_args!("d{d} scales app {r} from {from} to {to}"));
                world.check_arrival(d, r, sent_at);
                world.set_replicas(r, to);
                world.check_budget(to > from, planned_at, is_misled);
            };
            world.request(d, deadline, put, move |world, _| done(world, RETRY));
        });
    }

    fn follow_slice(&mut self, d: usize, r: usize) {
        let (Some(deadline), now) = (self.deadline(d, r), self.instant()) else { return };
        let (daemon, id) = (&mut self.daemons[d], &self.apps[r].id);
        let Some(revision) =
            daemon.revisions[r].as_mut().filter(|it| daemon.is_fresh && !it.targets.is_routing)
        else {
            return;
        };
        let (objects, port) =
            (&daemon.mirror[r], ServicePort { name: String::new(), target: Port::Number(8012) });
        let name = || Arc::from(format!("{}{SERVICE_SUFFIX}", id.name));
        let observed = routing::Observed {
            id: id.clone(),
            kind: String::new(),
            routing: Routing::To { service: id.name.to_string(), port },
            slices: objects.slice.as_deref().map(|it| (name(), it.clone())).into_iter().collect(),
            pods: objects.ready().map(|address| Backend { address, pod: None }).collect(),
            activators: daemon.connected.clone(),
            watched_for: Duration::from_millis(self.now - daemon.watched.1),
        };
        let decided = revision
            .decision
            .as_ref()
            .map(|it| routing::Decided { proxy_mode: it.0.proxy_mode, action: Action::Scale });
        let Some(write) = revision.targets.slices.next(now, decided, observed).into_iter().next() else {
            return;
        };
        revision.targets.is_routing = true;
        let slice =
            if let Write::ApplySlice { slice, .. } = &write { Some(Rc::new(slice.clone())) } else { None };
        let sent_at = self.now;
        let put = move |world: &mut Self| {
            let leads_to = slice
                .as_ref()
                .map(|it| (it.backends.len(), if it.is_on_activators { "activators" } else { "pods" }));
            world.note(format_args!("d{d} leads app {r} to {leads_to:?}"));
            world.check_arrival(d, r, sent_at);
            world.apps[r].objects.slice = slice;
            world.publish(r, Watch::Slices);
        };
        self.request(d, deadline, put, move |world, answer| {
            let now = world.instant();
            if let Some(revision) = world.revision(d, r) {
                (revision.targets.slices.sent, revision.targets.is_routing) =
                    (answer.map(|()| (write, now)), false);
            }
            world.in_daemon(d, world.now + RETRY, move |world| world.follow_slice(d, r));
        });
    }
}
