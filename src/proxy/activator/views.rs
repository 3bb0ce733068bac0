//! What each connected daemon has said, and what that comes to whatever the order it came in.
//! A route stands until a daemon says otherwise.
//!
//! An activator uses every pod that a connected daemon lists, but a daemon that cannot see its pods yields to one that
//! can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use crate::autoscaler::scaling::Share;
use crate::protocol::feed::ToActivator;
use crate::proxy::router::Routes;
use crate::revision::{RevisionId, Route, Shard};

/// One connection to a daemon. Two names may lead to one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeedId {
    pub daemon: SocketAddr,
    pub connection: u64,
}

#[derive(Default)]
struct View {
    routes: HashMap<RevisionId, KnownRoute>,
    /// The daemon's shard, once the daemon has listed all of that shard's revisions.
    complete_for: Option<Shard>,
    share: Option<Share>,
}

struct KnownRoute {
    route: Route,
    is_stale: bool,
}

#[derive(Default)]
pub struct Views {
    feeds: BTreeMap<FeedId, View>,
    /// Some daemon has listed all the revisions of its shard, though it may have gone since.
    pub has_had_routes: bool,
}

impl Views {
    pub fn apply(&mut self, feed: FeedId, message: ToActivator, routes: &mut Routes) {
        let view = self.feeds.entry(feed).or_default();
        match message {
            ToActivator::Route { route, stale } => {
                let id = route.id.clone();
                view.routes.insert(id.clone(), KnownRoute { route, is_stale: stale });
                self.merge(&id, routes);
            }
            ToActivator::Gone(id) => {
                view.routes.remove(&id);
                self.merge(&id, routes);
            }
            ToActivator::Moved(id) => {
                view.routes.remove(&id);
                if self.feeds.values().any(|view| view.routes.contains_key(&id)) {
                    self.merge(&id, routes);
                }
            }
            ToActivator::Complete { shard, revisions } => {
                let listed: HashSet<_> = revisions.into_iter().collect();
                let is_gone = |id: &RevisionId| shard.has(id) && !listed.contains(id);
                view.routes.retain(|id, _| !is_gone(id));
                view.complete_for = Some(shard);
                let gone: Vec<_> =
                    routes.all().map(|(route, _)| &route.id).filter(|id| is_gone(id)).cloned().collect();
                gone.iter().for_each(|id| self.merge(id, routes));
                self.has_had_routes = true;
                routes.is_complete = self.has_every_shard();
            }
            ToActivator::Share(share) => {
                view.share = Some(share);
                self.merge_shares(routes);
            }
            ToActivator::Reserved { .. } | ToActivator::Unknown => {}
        }
    }

    /// The other daemons' word now counts alone. Where they have none, the routes stand.
    pub fn disconnect(&mut self, feed: FeedId, routes: &mut Routes) {
        let Some(view) = self.feeds.remove(&feed) else { return };
        view.routes.keys().filter(|id| self.cover(id)).for_each(|id| self.merge(id, routes));
        self.merge_shares(routes);
        routes.is_complete = self.has_every_shard();
    }

    /// Whether a connected daemon that can see the revision's pods lists it.
    pub fn is_live(&self, id: &RevisionId) -> bool {
        self.feeds.values().any(|view| view.routes.get(id).is_some_and(|known| !known.is_stale))
    }

    /// Whether the connected daemons have listed all the shards of some count between them.
    fn has_every_shard(&self) -> bool {
        let listed: BTreeSet<_> = self.feeds.values().filter_map(|view| view.complete_for).collect();
        let is_listed = |index, count| Shard::new(index, count).is_some_and(|shard| listed.contains(&shard));
        listed.iter().map(|shard| shard.count()).any(|count| (0..count).all(|index| is_listed(index, count)))
    }

    /// A pod that any daemon sees is used, so one that lags holds up no request.
    fn merge(&self, id: &RevisionId, routes: &mut Routes) {
        let heard = || self.feeds.values().filter_map(|view| view.routes.get(id));
        let Some(best) = heard().min_by_key(|known| (known.is_stale, Reverse(known.route.pods.len()))) else {
            return routes.remove(id);
        };
        if !best.is_stale {
            let fresh = heard().filter(|it| !it.is_stale);
            let pods: BTreeSet<_> = fresh.flat_map(|it| &it.route.pods).copied().collect();
            let starting = heard().filter(|it| !it.is_stale).flat_map(|it| &it.route.starting_pods);
            let starting_pods = starting.copied().collect();
            routes.set(
                Route { pods: pods.into_iter().collect(), starting_pods, ..best.route.clone() },
                Arc::default,
            );
        } else if !routes.has(id) {
            // Better than nothing, and worse than what was known before.
            routes.set(best.route.clone(), Arc::default);
        }
    }

    /// Whether some daemon lists the revision, or would if it existed.
    fn cover(&self, id: &RevisionId) -> bool {
        self.feeds
            .values()
            .any(|view| view.routes.contains_key(id) || view.complete_for.is_some_and(|shard| shard.has(id)))
    }

    /// Takes the share from the daemon that knows the most activators, so that together they pass no limit.
    fn merge_shares(&self, routes: &mut Routes) {
        if let Some(share) =
            self.feeds.values().filter_map(|view| view.share).min_by_key(|it| Reverse(it.count))
        {
            routes.set_share(share);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::router::routes::tests::{route, routes};

    #[test]
    fn a_route_that_has_moved_stands_until_its_new_shard_speaks() {
        let (mut routes, mut views, moving) = (routes(), Views::default(), route("lab/new", &[], 1));
        let feed = |connection| FeedId { daemon: ([127, 0, 0, 1], 1).into(), connection };
        views.apply(feed(0), ToActivator::Route { route: moving.clone(), stale: false }, &mut routes);
        views.apply(feed(0), ToActivator::Moved(moving.id.clone()), &mut routes);
        assert!(routes.has(&moving.id));
        views.apply(feed(1), ToActivator::Gone(moving.id.clone()), &mut routes);
        assert!(!routes.has(&moving.id));
    }

    #[test]
    fn a_daemon_removes_only_from_its_own_shard_and_a_stale_one_changes_nothing() {
        let (mut routes, mut views) = (routes(), Views::default());
        let feed = FeedId { daemon: ([127, 0, 0, 1], 1).into(), connection: 0 };
        views.apply(feed, ToActivator::Route { route: route("lab/app", &[], 0), stale: true }, &mut routes);
        let mut shards = (0..64).filter_map(|index| Shard::new(index, 64));
        let shard = shards.find(|shard| shard.has(&"shop/app".parse().unwrap())).unwrap();
        views.apply(feed, ToActivator::Complete { shard, revisions: Vec::new() }, &mut routes);
        assert_eq!(
            Vec::from_iter(routes.all().map(|(route, _)| route.clone())),
            [route("lab/app", &["web"], 1)]
        );
    }
}
