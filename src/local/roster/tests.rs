use serde_json::json;

use super::*;
use crate::config::Config;
use crate::revision::PodSet;

/// A daemon's roster, with one revision that runs.
struct Daemon {
    roster: Arc<Roster>,
    revision: Arc<Revision>,
    pods_guard: Option<Arc<DropGuard>>,
    carried_pods: Option<u32>,
}

impl Daemon {
    fn new(name: &str, predecessor: Option<&Self>) -> Self {
        let revision =
            json!({"name": name, "command": "true", "budget": "gpu", "annotations": {"min-scale": 1}});
        let config = json!({"budgets": [{"name": "gpu", "size": 4}], "revisions": [revision]});
        let config = Config::of(config).unwrap().revisions.remove(0);
        let pods = PodSet { expected: Some(3), ..PodSet::default() };
        let (roster, revision) =
            (Arc::<Roster>::default(), Arc::new(Revision::new(config.id, config.spec, pods)));
        predecessor.inspect(|old| roster.inherit(old.roster.view()));
        let pods_guard = Arc::new(CancellationToken::new().drop_guard());
        let member = Member {
            revision: Arc::downgrade(&revision),
            ingress: Arc::default(),
            pods_guard: Arc::downgrade(&pods_guard),
        };
        let carried_pods = roster.join(&revision.id, member);
        let new = Self { roster, revision, pods_guard: Some(pods_guard), carried_pods };
        predecessor.inspect(|old| (new.talk_to(old), new.roster.set_frozen(false)).0);
        new
    }

    fn start(&self) -> Option<(Listing, CancellationToken)> {
        let stop = CancellationToken::new();
        self.roster.add(&self.revision, 0, stop.clone()).zip(Some(stop))
    }

    fn talk_to(&self, predecessor: &Self) {
        predecessor.roster.follow_successor(Some(self.roster.view_for_predecessor()));
        self.roster.follow_predecessor(&predecessor.roster.view());
    }
}

#[test]
fn a_pod_gets_the_lowest_index_that_no_live_pod_has_in_either_daemon() {
    let old = Daemon::new("app", None);
    let [first, second, third] = [(); 3].map(|()| old.start().unwrap());
    assert_eq!([&first, &second, &third].map(|(pod, _)| pod.index), [0, 1, 2]);
    first.1.cancel();
    drop(second);
    let new = Daemon::new("app", Some(&old));
    let pods = [(); 2].map(|()| new.start().unwrap().0);
    assert_eq!(pods.each_ref().map(|pod| (pod.index, pod.number)), [(1, 4), (3, 5)]);
    drop(first);
    new.talk_to(&old);
    assert_eq!(new.start().unwrap().0.index, 0);
}

#[test]
fn only_the_daemon_in_charge_starts_pods() {
    let old = Daemon::new("app", None);
    old.roster.set_frozen(true);
    assert!(old.start().is_none());
    old.roster.set_frozen(false);
    assert!(old.start().is_some());
    let new = Daemon::new("app", Some(&old));
    assert_eq!((old.start().is_some(), new.start().is_some(), new.carried_pods), (false, true, Some(3)));
}

#[test]
fn the_newest_daemon_stops_the_oldest_ones_pod_and_hears_of_its_end() {
    let first = Daemon::new("app", None);
    let (id, (pod, stop)) = (&first.revision.id, first.start().unwrap());
    let second = Daemon::new("app", Some(&first));
    let third = Daemon::new("app", Some(&second));
    let talk = || (third.talk_to(&second), second.talk_to(&first), third.talk_to(&second));
    talk();
    assert!(!stop.is_cancelled() && first.roster.is_being_replaced(id));
    third.roster.stop(id, pod.number);
    talk();
    assert_eq!((stop.is_cancelled(), third.roster.inherited(id)[0].stage), (true, Stage::Leaving));
    drop(pod);
    talk();
    assert!(third.roster.inherited(id).is_empty() && !first.roster.is_being_replaced(id));
}

#[test]
fn a_pod_keeps_its_room_once_whether_or_not_the_new_config_has_its_revision() {
    for (name, reserved) in [("app", 0), ("renamed", 1)] {
        let (old, budgets) = (Daemon::new("app", None), Budgets::default());
        budgets.declare(&[("gpu".to_owned(), 4)].into());
        let pod = old.start();
        let new = Daemon::new(name, Some(&old));
        new.roster.keep_room(&budgets);
        assert_eq!(budgets.usage()[0].used, reserved);
        assert_eq!(old.roster.is_being_replaced(&old.revision.id), reserved == 0);
        drop(pod);
        new.talk_to(&old);
        assert_eq!(budgets.usage()[0].used, 0);
    }
}

#[test]
fn requests_that_wait_at_the_old_daemon_are_load_and_keep_the_new_ones_pods() {
    let old = Daemon::new("app", None);
    let mut new = Daemon::new("app", Some(&old));
    let mut view = old.roster.view();
    view[0].waiting_requests = 7;
    new.roster.follow_predecessor(&view);
    let pods_guard = Arc::downgrade(&new.pods_guard.take().unwrap());
    new.roster.report_waiting(Second(1));
    let mut reported = 0.0;
    new.revision.take_reports(|_, load, _, _| reported = load.concurrency);
    assert_eq!((reported, pods_guard.strong_count()), (7.0, 1));
    new.talk_to(&old);
    assert_eq!(pods_guard.strong_count(), 0);
}
