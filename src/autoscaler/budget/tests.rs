use super::shares::{Bid, shares};
use super::*;
use crate::autoscaler::sample::{Load, PodLoad, PodsPart, Scraped};
use crate::autoscaler::scaling::{Activity, Observation};
use crate::autoscaler::settings::tests::definition;
use crate::autoscaler::{Autoscaler, Discovered, Input, Options};

fn busy(wanted: u32) -> Bid {
    Bid {
        claim: Claim { minimum: 0, wanted, activity: Activity::Busy },
        per_pod: 1,
        priority: 0,
        incumbent: 0,
    }
}

fn having(activity: Activity, pods: u32) -> Bid {
    Bid { claim: Claim { minimum: 0, wanted: pods, activity }, incumbent: pods, ..busy(0) }
}

#[test]
fn minimums_come_first_then_priority_then_equal_units() {
    let insists =
        Bid { claim: Claim { minimum: 3, wanted: 3, activity: Activity::Idle }, priority: -1, ..busy(0) };
    let (first, large) = (Bid { priority: 5, ..busy(4) }, Bid { per_pod: 2, ..busy(99) });
    assert_eq!(shares(16, &[busy(99), large, busy(1), first, insists]), [4, 2, 1, 4, 3]);
    assert_eq!(shares(5, &[busy(99), first, insists]), [0, 2, 3]);
    assert_eq!(shares(8, &[busy(99), Bid { per_pod: 5, ..busy(1) }]), [3, 1]);
    let huge = i32::MAX as u32;
    assert_eq!(shares(huge, &[busy(huge), busy(huge), Bid { per_pod: huge, ..busy(huge) }])[1], huge / 2);
}

#[test]
fn an_odd_pod_stays_where_it_is() {
    assert_eq!(shares(5, &[Bid { incumbent: 2, ..busy(9) }, Bid { incumbent: 3, ..busy(9) }]), [2, 3]);
    assert_eq!(shares(1, &[busy(1), having(Activity::Busy, 1)]), [0, 1]);
    let (small, large) = (Bid { per_pod: 10, ..busy(1) }, Bid { per_pod: 20, ..having(Activity::Busy, 1) });
    assert_eq!(shares(24, &[small, large]), [0, 1]);
}

#[test]
fn the_quiet_give_way_to_a_wake_and_the_idle_to_anybody() {
    let (quiet, idle) = (having(Activity::Quiet, 1), Bid { priority: 9, ..having(Activity::Idle, 1) });
    assert_eq!(shares(1, &[quiet, busy(1)]), [0, 1]);
    assert_eq!(shares(4, &[quiet, busy(9)]), [1, 3]);
    assert_eq!(shares(4, &[idle, busy(9)]), [0, 4]);
    assert_eq!(shares(4, &[idle, busy(3)]), [1, 3]);
}

/// A revision whose pods take time to start and to end, and whose count takes time to be written.
struct App {
    autoscaler: Autoscaler,
    membership: Membership,
    /// When each is ready.
    pods: Vec<Second>,
    /// When each has ended.
    draining: Vec<Second>,
    write: Option<u32>,
    desired: u32,
    is_readable: bool,
    startup: i64,
}

struct Fleet {
    pool: Pool<usize>,
    /// By app.
    seen: Vec<Pods>,
    apps: Vec<App>,
    now: Second,
}

impl Fleet {
    fn new(size: u32, budgets: &[String]) -> Self {
        let (mut pool, mut apps) = (Pool::new(size), Vec::new());
        for (index, budget) in budgets.iter().enumerate() {
            let written =
                definition("", "target=10 target-utilization-percentage=100", 0).with("budget", budget);
            let settings = written.unwrap().resolve().unwrap();
            let membership = *settings.budget.clone().unwrap();
            pool.join(index as u64, index, &membership, Pods::default());
            let (autoscaler, (pods, draining)) =
                (Autoscaler::new(&settings, Options::default()), Default::default());
            apps.push(App {
                autoscaler,
                membership,
                pods,
                draining,
                write: None,
                desired: 0,
                is_readable: true,
                startup: 5,
            });
        }
        Self { pool, seen: vec![Pods::default(); apps.len()], apps, now: Second(0) }
    }

    /// Gives the desired counts, and asserts all along that the pods fit.
    fn run(&mut self, seconds: i64, loads: &[f64]) -> Vec<u32> {
        for _ in 0..seconds {
            self.now = self.now + 1;
            (0..loads.len()).for_each(|index| self.second(index, loads[index]));
            let taken = |it: &App| (it.pods.len() + it.draining.len()) as u32 * it.membership.per_pod;
            assert!(self.apps.iter().map(taken).sum::<u32>() <= self.pool.size, "at {}", self.now);
        }
        self.apps.iter().map(|it| it.desired).collect()
    }

    fn second(&mut self, index: usize, concurrency: f64) {
        let (app, now) = (&mut self.apps[index], self.now);
        app.draining.retain(|&end| end > now);
        if let Some(count) = app.write.take().map(|it| it as usize) {
            app.draining.extend((count..app.pods.len()).map(|_| now + 7));
            app.pods.resize(count, now + app.startup);
        }
        let [asked_for, draining] = [app.pods.len() as u32, app.draining.len() as u32];
        let ready = app.pods.iter().filter(|&&at| at <= now).count() as u32;
        self.seen[index] =
            Pods { asked_for, ready, existing: asked_for + draining, draining, ..Pods::default() };

        let seen = Observation { expected_pods: Some(asked_for), ..Observation::default() };
        let total = Load { concurrency, rps: 0.0 };
        let (held, part) = match ready {
            0 => (total, PodsPart::NoneReady),
            _ if app.is_readable => {
                (Load::default(), PodsPart::Measured(PodLoad::new(total, Load::default())))
            }
            _ => (Load::default(), PodsPart::Unknown),
        };
        app.autoscaler
            .handle(now, Input::Pods(Discovered { seen, has_no_pods: ready == 0, ..Discovered::default() }));
        app.autoscaler.handle(now, Input::Report { activator: "a", load: held, waits: None });
        app.autoscaler.handle(now, Input::Scraped(Scraped { part, ready_pods: Some(ready) }));
        if let Some(claim) = app.autoscaler.poll_claim() {
            let look = |index: &mut usize| Some(self.seen[*index]);
            let grant = self.pool.claim(now, index as u64, claim, app.autoscaler.settings(), look).unwrap();
            app.autoscaler.handle(now, Input::Grant(grant));
        }
        if let Some(decision) = app.autoscaler.poll_decision() {
            (app.desired, app.write) = (decision.desired_pods, Some(decision.desired_pods));
        }
    }
}

fn equals(size: u32) -> Fleet {
    Fleet::new(size, &["gpus", "gpus"].map(String::from))
}

#[test]
fn two_models_take_turns_long_before_a_stable_window_has_passed() {
    let mut fleet = equals(1);
    assert_eq!(fleet.run(40, &[5.0, 0.0]), [1, 0]);
    assert_eq!(fleet.run(40, &[5.0, 5.0]), [1, 0]);
    // 6 s to turn quiet and 7 s to drain, and the decisions between.
    assert_eq!(fleet.run(20, &[0.0, 5.0]), [0, 1]);
}

#[test]
fn models_that_never_pause_each_get_a_turn_of_two_minutes() {
    let mut fleet = Fleet::new(24, &[20, 10, 15].map(|size| format!("{{name: gpus, per-pod: {size}}}")));
    let mut turns = Vec::from_iter((0..900).map(|_| fleet.run(1, &[5.0; 3])));
    turns.retain(|counts| counts.iter().sum::<u32>() == 1);
    let turns = Vec::from_iter(turns.chunk_by(|a, b| a == b));
    let order = Vec::from_iter(turns.iter().map(|it| it[0].iter().position(|&pods| pods == 1).unwrap()));
    assert_eq!(order, [0, 1, 2, 0, 1, 2, 0]);
    assert!(turns[..6].iter().all(|it| (120..135).contains(&it.len())));
}

#[test]
fn a_member_that_never_starts_loses_its_turn_at_its_progress_deadline() {
    let mut fleet = equals(1);
    fleet.apps[0].startup = 9999;
    assert_eq!(fleet.run(598, &[5.0, 5.0]), [1, 0]);
    assert_eq!(fleet.run(20, &[5.0, 5.0]), [0, 1]);
}

#[test]
fn one_that_can_never_fit_holds_up_no_turn() {
    let budgets = ["{name: g, per-pod: 2, priority: 5}", "{name: g, per-pod: 2}", "g", "g"];
    let mut fleet = Fleet::new(3, &budgets.map(String::from));
    assert_eq!(fleet.run(20, &[5.0, 5.0, 5.0, 0.0]), [1, 0, 1, 0]);
    assert_eq!(fleet.run(150, &[5.0; 4]), [1, 0, 0, 1]);
}

#[test]
fn a_new_size_waits_for_the_new_terms_that_go_with_it() {
    let mut fleet = equals(2);
    fleet.run(20, &[20.0, 0.0]);
    fleet.apps[0].is_readable = false;
    assert_eq!(fleet.run(20, &[20.0, 5.0]), [2, 0]);
    fleet.pool.resize(48);
    assert_eq!(fleet.run(2, &[20.0, 5.0]), [2, 0]);
    for (index, app) in fleet.apps.iter_mut().enumerate() {
        app.membership.per_pod = 24;
        fleet.pool.join(index as u64, index, &app.membership, fleet.seen[index]);
    }
    assert_eq!(fleet.run(20, &[20.0, 5.0]), [2, 0]);
}

#[test]
fn at_a_start_a_lower_priority_gets_no_pod_before_a_higher_has_claimed() {
    let mut fleet = Fleet::new(1, &["gpus", "{name: gpus, priority: 9}"].map(String::from));
    // The higher one's requests are reported two seconds later.
    assert_eq!(fleet.run(2, &[5.0, 0.0]), [0, 0]);
    assert_eq!(fleet.run(2, &[5.0, 5.0]), [0, 1]);
}

#[test]
fn a_new_leader_adds_no_pod_for_its_first_seconds() {
    let mut fleet = equals(4);
    assert_eq!(fleet.run(20, &[5.0, 0.0]), [1, 0]);
    fleet.pool.follow_leadership(Some(fleet.now));
    assert_eq!((fleet.run(4, &[5.0, 5.0]), fleet.run(2, &[5.0, 5.0])), (vec![1, 0], vec![1, 1]));
}

#[test]
fn a_pod_that_is_no_longer_asked_for_takes_up_room_before_it_is_seen_to_drain() {
    let mut fleet = equals(1);
    fleet.seen[0] = Pods { ready: 1, existing: 1, ..Pods::default() };
    let settings = fleet.apps[0].autoscaler.settings();
    assert_eq!(
        fleet.pool.claim(Second(0), 0, busy(1).claim, settings, |index| Some(fleet.seen[*index])),
        Some(0)
    );
}

#[test]
fn a_lower_per_pod_frees_no_room_until_the_pods_that_it_replaces_have_ended() {
    let mut fleet = Fleet::new(4, &["{name: g, per-pod: 4}", "{name: g, per-pod: 3}"].map(String::from));
    assert_eq!(fleet.run(20, &[5.0, 0.0]), [1, 0]);
    let smaller = Membership { per_pod: 1, ..fleet.apps[0].membership.clone() };
    fleet.pool.join(0, 0, &smaller, fleet.seen[0]);
    (fleet.apps[0].pods, fleet.apps[0].draining) = (vec![fleet.now + 30], vec![fleet.now + 30]);
    fleet.apps[0].membership = smaller;
    assert_eq!(fleet.run(29, &[5.0, 5.0])[1], 0);
    assert_eq!(fleet.run(10, &[5.0, 5.0]), [1, 1]);
}

#[test]
fn the_work_of_a_second_grows_in_step_with_the_members_whether_their_claims_change_or_not() {
    const MEMBERS: u64 = 500;
    let settings = definition("", "", 0).with("budget", "gpus").unwrap().resolve().unwrap();
    let mut pool = Pool::new(100);
    (0..MEMBERS).for_each(|id| pool.join(id, (), settings.budget.as_ref().unwrap(), Pods::default()));
    let mut looks_for = |now, claim| {
        let mut looks = 0;
        for id in 0..MEMBERS {
            pool.claim(Second(now), id, claim, &settings, |()| {
                looks += 1;
                Some(Pods::default())
            });
        }
        looks / MEMBERS
    };
    assert_eq!(looks_for(0, Claim::default()), 2);
    assert!(looks_for(2, busy(1).claim) < 10);
    looks_for(4, busy(1).claim);
    assert_eq!(pool.used(), 100);
}

#[test]
fn scale_ups_without_an_answer_keep_their_room_once_and_are_recounted_when_they_can_no_longer_arrive() {
    let mut ledger = Ledger::default();
    ledger.follow(Some(Tenure { since: Second(0), late_writes_until: Second(20) }));
    assert!(ledger.reservation(Second(19)).is_uncounted && !ledger.is_recount_due(Second(19), 1));
    ledger.recounted(Second(20), Some(1));
    for (now, to) in [(21, 3), (25, 2)] {
        ledger.before_write(1, to);
        ledger.after_write(Second(now), false);
    }
    let reserved = Reservation { pods: 3, rising_to: 3, is_uncounted: false, is_in_doubt: true };
    assert_eq!(ledger.reservation(Second(54)), reserved);
    assert_eq!([54, 55].map(|now| ledger.is_recount_due(Second(now), 1)), [false, true]);
    assert!(!ledger.is_recount_due(Second(55), 3));
}

#[test]
fn shares_do_not_follow_a_load_that_wavers() {
    let mut fleet = equals(8);
    fleet.run(200, &[30.0, 500.0]);
    fleet.run(30, &[31.0, 500.0]);
    for _ in 0..10 {
        assert_eq!(fleet.run(20, &[20.0, 500.0])[1], 4);
        assert_eq!(fleet.run(20, &[41.0, 500.0])[1], 4);
    }
    assert_eq!(fleet.run(200, &[10.0, 500.0]), [1, 7]);
}

#[test]
fn a_member_whose_load_cannot_be_read_keeps_its_pods() {
    let mut fleet = Fleet::new(4, &["gpus", "{name: gpus, priority: 9}"].map(String::from));
    assert_eq!(fleet.run(100, &[30.0, 0.0]), [3, 0]);
    fleet.apps[0].is_readable = false;
    fleet.run(10, &[30.0, 0.0]);
    assert_eq!(fleet.run(200, &[30.0, 500.0]), [3, 1]);
    fleet.apps[0].is_readable = true;
    assert_eq!(fleet.run(60, &[30.0, 500.0]), [0, 4]);
}

#[test]
fn under_any_load_the_pods_fit_and_no_room_stays_unused() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let budget = |_| format!("{{name: gpus, per-pod: {}, priority: {}}}", rng.u32(1..4), rng.i32(0..2));
        let mut fleet = Fleet::new(3 + seed as u32 % 12, &[(); 4].map(budget));
        for _ in 0..30 {
            let loads = [(); 4].map(|()| if rng.bool() { 0.0 } else { rng.f64() * 80.0 });
            fleet.run(rng.i64(1..50), &loads);
        }
        fleet.run(120, &[500.0; 4]);
        let smallest = fleet.apps.iter().map(|it| it.membership.per_pod).min().unwrap();
        assert!(u64::from(fleet.pool.size) - fleet.pool.used() < smallest.into(), "seed {seed}");
    }
}
