//! The mix of requests, from a number of clients that rises and falls.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{
    client::{Client, Order, SharedH2c},
    payload::{MAX_BODY, Payload, Plan},
    process::Launcher,
    run::Round,
    service::Services,
    workloads::STEADY,
};

const STEADY_CLIENTS: [usize; 6] = [1, 2, 3, 6, 12, 20];
const WAKING_CLIENTS: [usize; 4] = [1, 1, 4, 10];
const CLIENTS_PER_H2C_CONNECTION: usize = 4;

static NEXT_ID: AtomicUsize = AtomicUsize::new(1);

/// Returns when the round is over and every request has ended. No connection is left open.
pub async fn offer(
    workload: &'static str,
    services: &Services,
    launcher: &Launcher<'_>,
    round: &Round,
    mut rng: Rng,
) {
    let levels = if workload == STEADY { &STEADY_CLIENTS[..] } else { &WAKING_CLIENTS };
    let (most, active) = (levels[levels.len() - 1], Cell::new(0));
    let h2c = Vec::from_iter((0..most).map(|_| SharedH2c::default()));
    let keep_sending = async |index: usize, mut rng: Rng| {
        let h2c = &h2c[index / CLIENTS_PER_H2C_CONNECTION];
        let mut client = Client { workload, services, launcher, h2c, http1: None };
        while !round.is_over() {
            if index < active.get() {
                client.request(&order(&mut rng)).await;
            } else {
                sleep(Duration::from_millis(500)).await;
            }
        }
    };
    let clients = join_all((0..most).map(|index| keep_sending(index, rng.fork())));
    let rise_and_fall = async {
        while !round.is_over() {
            active.set(levels[rng.usize(..levels.len())]);
            round.pause(&mut rng, 5..15).await;
            if workload != STEADY {
                // The next request may find the last pod ready, draining or gone.
                active.set(0);
                round.pause(&mut rng, 5..35).await;
            }
        }
    };
    tokio::join!(clients, rise_and_fall);
}

fn order(rng: &mut Rng) -> Order {
    let whole = |bytes| Payload { bytes, pieces: 1 };
    let stream = |pieces| Payload { bytes: pieces * 100, pieces };
    let (none, small) = (whole(0), whole(rng.usize(1..2000)));
    let (upload, answer) = match rng.u32(..1000) {
        0..550 => (none, small),
        550..750 => (small, small),
        // Half of these are more than a proxy keeps for sending again.
        750..800 => (whole(rng.usize(1..MAX_BODY)), small),
        800..850 => (none, whole(rng.usize(1..MAX_BODY))),
        850..890 => (stream(rng.usize(2..8)), small),
        890..997 => (small, stream(rng.usize(2..12))),
        // These outlast a drain's delay.
        _ => (none, stream(rng.usize(55..80))),
    };
    let work = Duration::from_millis(rng.u64(..400));
    let is_h2c = rng.bool();
    Order {
        plan: Plan { id: NEXT_ID.fetch_add(1, Relaxed), upload, work, answer },
        is_h2c,
        connects_with_tls: rng.u8(..3) > 0,
        reconnects: rng.u32(..100) < if is_h2c { 2 } else { 20 },
        patience: (rng.u32(..100) < 5).then(|| Duration::from_millis(rng.u64(..800))),
    }
}
