use std::pin::Pin;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::*;

type Waiting<'a> = Pin<Box<dyn Future<Output = Result<Permit, Denied>> + 'a>>;

/// Pods are told apart by port, from 1.
fn set_permits(limiter: &Limiter, permits: &[usize]) {
    limiter.set_pods((1..).zip(permits).map(|(port, &permits)| (([127, 0, 0, 1], port).into(), permits)));
}

fn limiter(permits: &[usize], max_waiting: usize) -> Arc<Limiter> {
    let limiter = Limiter::new(max_waiting);
    set_permits(&limiter, permits);
    limiter
}

fn queue_up(limiter: &Arc<Limiter>, mut ticket: Option<Ticket>) -> Waiting<'_> {
    let mut waiting: Waiting = Box::pin(async move { limiter.acquire(Instant::now(), &mut ticket).await });
    assert!(permit_of(&mut waiting).is_none());
    waiting
}

fn permit_of(waiting: &mut Waiting) -> Option<Permit> {
    waiting.now_or_never().map(Result::unwrap)
}

fn port(permit: &Permit) -> u16 {
    permit.upstream().address.port()
}

#[test]
fn the_least_loaded_pod_with_room_is_chosen() {
    let limiter = limiter(&[1, 3, 3], 0);
    let mut permits: Vec<_> = std::iter::from_fn(|| limiter.try_acquire()).collect();
    assert_eq!(Vec::from_iter(permits.iter().map(port)), [1, 2, 3, 2, 3, 2, 3]);
    permits.retain(|permit| port(permit) != 3);
    permits.pop();
    assert_eq!([(); 2].map(|()| limiter.try_acquire().unwrap()).each_ref().map(port), [3, 3]);
}

#[test]
fn the_queue_is_in_order_and_bounded() {
    let limiter = limiter(&[1], 2);
    let running = limiter.try_acquire();
    let [mut first, mut second] = [(); 2].map(|()| queue_up(&limiter, None));
    assert_eq!(
        limiter.acquire(Instant::now(), &mut None).now_or_never().unwrap().err(),
        Some(Denied::QueueFull)
    );
    drop(running);
    assert!(limiter.try_acquire().is_none() && permit_of(&mut second).is_none());
    drop(permit_of(&mut first).unwrap());
    assert!(permit_of(&mut second).is_some());
}

#[test]
fn one_that_gives_up_frees_its_place_even_with_a_permit_on_its_way() {
    let limiter = limiter(&[1], 3);
    let running = limiter.try_acquire();
    let [first, second, mut third] = [(); 3].map(|()| queue_up(&limiter, None));
    drop(second);
    let _takes_its_place = queue_up(&limiter, None);
    drop(running);
    drop(first);
    assert!(permit_of(&mut third).is_some());
}

#[test]
fn a_new_pod_takes_from_the_queue_at_once_and_old_pods_keep_their_count() {
    let limiter = limiter(&[1], 9);
    let _running = limiter.try_acquire();
    let [mut first, mut second] = [(); 2].map(|()| queue_up(&limiter, None));
    set_permits(&limiter, &[1, 1]);
    let admitted = permit_of(&mut first).unwrap();
    assert!(port(&admitted) == 2 && permit_of(&mut second).is_none());
    limiter.close();
    assert_eq!(second.now_or_never().unwrap().err(), Some(Denied::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_keeps_its_turn_and_its_pod_is_tried_again_later() {
    let (limiter, mut ticket) = (limiter(&[1], 1), None);
    let refused = limiter.acquire(Instant::now(), &mut ticket).await.unwrap();
    let mut later = queue_up(&limiter, None);
    refused.record(Verdict::Refused);
    drop(refused);
    let permit = queue_up(&limiter, ticket).await.unwrap();
    assert!(permit_of(&mut later).is_none());
    drop(permit);
    assert!(permit_of(&mut later).is_some());
}

/// Sends a request every 100 ms, and gives the pod that each went to.
async fn traffic(limiter: &Arc<Limiter>, requests: usize, verdict: impl Fn(u16) -> Verdict) -> Vec<u16> {
    let mut ports = Vec::new();
    for _ in 0..requests {
        let permit = limiter.try_acquire().unwrap();
        permit.record(verdict(port(&permit)));
        ports.push(port(&permit));
        drop(permit);
        sleep(Duration::from_millis(100)).await;
    }
    ports
}

#[tokio::test(start_paused = true)]
async fn a_failing_pod_is_tried_ever_more_rarely_and_gets_its_share_once_it_answers() {
    let at_the_first = |ports: Vec<u16>| ports.into_iter().filter(|&port| port == 1).count();
    for failure in [Verdict::ServerError, Verdict::HungUp] {
        let limiter = limiter(&[9, 9], 0);
        let verdict = |port| if port == 1 { failure } else { Verdict::Answered };
        // Three in a row, and then after 1, 2, 4 and 8 s.
        assert_eq!(at_the_first(traffic(&limiter, 200, verdict).await), 7);
        traffic(&limiter, 160, |_| Verdict::Answered).await;
        assert_eq!(at_the_first(traffic(&limiter, 10, |_| Verdict::Answered).await), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn errors_everywhere_leave_half_of_the_pods_in_use_and_a_lone_pod_is_never_avoided() {
    let limiter = limiter(&[1; 4], 0);
    traffic(&limiter, 14, |_| Verdict::ServerError).await;
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| limiter.try_acquire())).len(), 2);
    set_permits(&limiter, &[1]);
    assert_eq!(traffic(&limiter, 50, |_| Verdict::HungUp).await, [1; 50]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_on_trial_gets_one_request_and_the_rest_if_that_one_is_merely_slow() {
    let limiter = limiter(&[3, 1], 0);
    limiter.try_acquire().unwrap().record(Verdict::Refused);
    let mut permits = Vec::new();
    for (wait, in_all) in [(Duration::ZERO, 1), (2 * PAUSE, 2), (TRIAL_PERIOD, 4)] {
        sleep(wait).await;
        permits.extend(std::iter::from_fn(|| limiter.try_acquire()));
        assert_eq!(permits.len(), in_all);
    }
}

/// Sends `rate` requests a second to 10 seats for 10 minutes, each of which gives up after `patience`.
/// Returns the share of the seats' time that went to requests which were answered.
async fn useful_share(rate: u32, patience: Duration, mut work: impl FnMut() -> Duration) -> f64 {
    let (limiter, mut requests, began) = (limiter(&[10], 10_000), JoinSet::new(), Instant::now());
    for _ in 0..600 * rate {
        let (limiter, work) = (limiter.clone(), work());
        requests.spawn(timeout(patience, async move {
            let mut permit = limiter.acquire(Instant::now(), &mut None).await.unwrap();
            sleep(work).await;
            permit.ended_in_time();
            work
        }));
        sleep(Duration::from_secs(1) / rate).await;
    }
    let useful: Duration = requests.join_all().await.into_iter().flatten().sum();
    useful.div_duration_f64(10 * began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_lasting_overload_completes_about_what_the_pods_can() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (rate, milliseconds, least) in
        [(11, 1000..=1000, 0.95), (40, 1000..=1000, 0.95), (20, 1..=3000, 0.9), (4, 10_000..=10_000, 0.75)]
    {
        let work = || Duration::from_millis(rng.u64(milliseconds.clone()));
        let share = useful_share(rate, Duration::from_secs(15), work).await;
        assert!(share > least, "{share} at {rate} a second of {milliseconds:?} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_run_of_losses_changes_the_order_and_only_for_a_while() {
    for (losses, pause, is_in_order) in [(2, 0, true), (3, 0, false), (3, 100, true)] {
        let limiter = limiter(&[1], 9);
        let mut running = limiter.try_acquire();
        let lost = Vec::from_iter((0..losses).map(|_| queue_up(&limiter, None)));
        sleep(Duration::from_secs(10)).await;
        for mut waiting in lost {
            drop(running);
            running = permit_of(&mut waiting);
        }
        drop(running);
        sleep(Duration::from_secs(pause)).await;

        let running = limiter.try_acquire();
        let old = queue_up(&limiter, None);
        sleep(Duration::from_secs(6)).await;
        let new = queue_up(&limiter, None);
        let [mut first, mut second] = if is_in_order { [old, new] } else { [new, old] };
        drop(running);
        assert!(permit_of(&mut second).is_none());
        drop(permit_of(&mut first).unwrap());
        assert!(permit_of(&mut second).is_some());
    }
}
