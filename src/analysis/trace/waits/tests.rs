use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use super::*;

/// A start and a duration, in seconds.
type Log = Vec<(f64, f64)>;

/// Each has a mean of 1 s: constant, exponential, heavy-tailed and bimodal.
const SHAPES: [fn(&mut Rng) -> f64; 4] = [
    |_| 1.0,
    |rng| -(1.0 - rng.f64()).ln(),
    |rng| 0.6 / (1.0 - rng.f64()).powf(0.4),
    |rng| if rng.f64() < 0.15 { 5.0 } else { 0.25 / 0.85 },
];

fn is_burst(time: f64) -> bool {
    time % 300.0 > 260.0
}

fn bursts(time: f64) -> f64 {
    if is_burst(time) { 45.0 } else { 10.0 }
}

fn wave(time: f64) -> f64 {
    21.0 - 16.0 * (time / 900.0 * std::f64::consts::TAU).cos()
}

/// Random arrivals at up to 50 a second, under each shape of durations.
fn logs(seconds: f64, rate: fn(f64) -> f64) -> impl Iterator<Item = Log> {
    SHAPES.into_iter().zip(1..).map(move |(shape, seed)| {
        let (mut rng, mut time, mut log) = (Rng::with_seed(seed), 0.0, Log::new());
        while time < seconds {
            time -= (1.0 - rng.f64()).ln() / 50.0;
            if rng.f64() * 50.0 < rate(time) {
                log.push((time, shape(&mut rng)));
            }
        }
        log
    })
}

/// Seats that are ready from the given times serve in order. A request that would wait past `patience` takes
/// `failure` seconds instead.
fn queued(work: &Log, ready: impl IntoIterator<Item = f64>, (patience, failure): (f64, f64)) -> Log {
    let mut free = BinaryHeap::from_iter(ready.into_iter().map(|time| Reverse((time * 1e6) as u64)));
    let serve = |&(start, duration): &(f64, f64)| {
        let mut seat = free.peek_mut().unwrap();
        let wait = (seat.0 as f64 / 1e6 - start).max(0.0);
        if wait > patience {
            return (start, failure);
        }
        seat.0 = ((start + wait + duration) * 1e6) as u64;
        (start, wait + duration)
    };
    work.iter().map(serve).collect()
}

const PATIENT: (f64, f64) = (f64::INFINITY, 0.0);

fn requests(log: &Log) -> Vec<Request> {
    let micros = |seconds: f64| (seconds * 1e6) as Micros;
    log.iter()
        .map(|&(start, duration)| Request { start: micros(start), duration: micros(duration) })
        .collect()
}

#[track_caller]
fn assert_recovers(work: &Log, log: &Log, tolerance: f64) -> Waits {
    let of = |requests: &[Request]| mean(requests.iter().map(|it| it.duration as f64));
    let (truth, mut found) = (of(&requests(work)), requests(log));
    assert!(of(&found) > 1.5 * truth, "the log has too few waits to test");
    let (waits, _) = remove(&mut found, GivenWaits::default(), false);
    assert!((of(&found) / truth - 1.0).abs() < tolerance, "{} for {truth}: {waits}", of(&found));
    waits
}

#[test]
fn the_waits_behind_a_fixed_fleet_are_taken_out() {
    for work in logs(900.0, bursts).chain(logs(900.0, wave)) {
        assert_recovers(&work, &queued(&work, [0.0; 30], PATIENT), 0.1);
    }
}

#[test]
fn requests_that_timed_out_or_were_refused_count_as_the_work_that_they_asked_for() {
    for work in logs(900.0, wave) {
        for failure in [8.0, 0.001] {
            assert_recovers(&work, &queued(&work, [0.0; 30], (8.0, failure)), 0.12);
        }
    }
}

#[test]
fn a_fleet_that_grows_too_late_is_a_queue_too() {
    for work in logs(300.0, bursts) {
        let ready = [[0.0; 15], [280.0; 15], [290.0; 15], [295.0; 15]].concat();
        assert_recovers(&work, &queued(&work, ready, PATIENT), 0.1);
    }
}

#[test]
fn a_queue_that_never_drains_goes_by_the_first_requests_and_warns() {
    let work = Log::from_iter((0..4000).map(|number| (f64::from(number) / 33.0, 1.0)));
    let log = queued(&work, [0.0; 30], PATIENT);
    assert_recovers(&work, &log, 0.05);
    assert!(remove(&mut requests(&log), GivenWaits::default(), false).1.unwrap().contains("met no queue"));
}

#[test]
fn cold_starts_of_a_sparse_service_are_taken_out() {
    for work in logs(9000.0, |time| if time % 300.0 < 40.0 { 0.2 } else { 0.0 }) {
        let visits = work.chunk_by(|a, b| b.0 - a.0 < 100.0);
        let log = visits.flat_map(|visit| queued(&visit.to_vec(), [visit[0].0 + 8.0; 10], PATIENT)).collect();
        assert!(assert_recovers(&work, &log, 0.2).cold_starts > 20);
    }
}

#[test]
fn durations_that_are_long_for_other_reasons_stay_as_they_are() {
    let changes: [fn(f64, f64) -> f64; 6] = [
        |_, duration| duration,
        |time, duration| duration * (1.0 + time / 200.0),
        |time, duration| duration + time / 300.0,
        |time, duration| duration * wave(time) / 10.0,
        |time, duration| if is_burst(time) { 3.0 * duration } else { duration },
        |time, duration| if is_burst(time) { 2.0 + duration } else { duration },
    ];
    for work in logs(900.0, bursts).chain(logs(900.0, wave)).chain(logs(9000.0, |_| 0.05)) {
        for (number, change) in changes.iter().enumerate() {
            let logged = requests(&work.iter().map(|&(time, it)| (time, change(time, it))).collect());
            let mut found = logged.clone();
            let (waits, _) = remove(&mut found, GivenWaits::default(), false);
            assert!(found == logged && waits.to_string().is_empty(), "change {number}: {waits}");
        }
    }
}

#[test]
fn a_log_of_whole_seconds_shows_a_queue_and_makes_none_up() {
    let removed = |log: &Log| {
        let mut found = requests(&log.iter().map(|&(start, it)| ((start + it).ceil() - it, it)).collect());
        found.sort_by_key(|it| (it.start, it.duration));
        remove(&mut found, GivenWaits::default(), true).0
    };
    for work in logs(900.0, wave) {
        let waits = removed(&queued(&work, [0.0; 30], PATIENT));
        assert!((waits.logged_mean_seconds * (1.0 - waits.removed_share) - 1.0).abs() < 0.15, "{waits}");
        assert_eq!(removed(&work.iter().map(|&(time, it)| (time, it + time / 300.0)).collect()).queues, 0);
    }
}

#[test]
fn health_checks_that_pass_the_queue_do_not_hide_it() {
    let with_checks = |log: &Log| {
        let mut log = Log::from_iter((0..1800).map(|it| (f64::from(it) / 2.0, 0.002)).chain(log.clone()));
        log.sort_by(|a, b| a.0.total_cmp(&b.0));
        log
    };
    for work in logs(900.0, bursts) {
        assert_recovers(&with_checks(&work), &with_checks(&queued(&work, [0.0; 30], PATIENT)), 0.12);
    }
}
