//! Two activators: one lives for the whole run, and the other is replaced again and again.

use std::{net::Ipv4Addr, ops::RangeFrom};

use fastrand::Rng;

use crate::{
    daemons::FEEDS,
    ledger::FIRST_ACTIVATOR,
    process::{Launcher, Process, TOKEN},
    run::Round,
};

pub struct Activators<'a> {
    launcher: &'a Launcher<'a>,
    pub long_lived: Process<'a>,
    other: (Ipv4Addr, Process<'a>),
    addresses: RangeFrom<Ipv4Addr>,
}

impl<'a> Activators<'a> {
    pub async fn start(launcher: &'a Launcher<'a>) -> Self {
        let mut addresses = FIRST_ACTIVATOR..;
        let (_, long_lived) = start(launcher, &mut addresses).await;
        Self { launcher, long_lived, other: start(launcher, &mut addresses).await, addresses }
    }

    /// Kills and ends by turns, each time once the successor is ready.
    pub async fn inject_faults(&mut self, round: &Round, mut rng: Rng) {
        let (journal, mut kills) = (self.launcher.journal, rng.bool());
        while round.pause(&mut rng, 8..20).await {
            let successor = start(self.launcher, &mut self.addresses).await;
            let (ip, old) = std::mem::replace(&mut self.other, successor);
            if kills {
                journal.note("activators killed", ip);
                old.kill(ip, None);
            } else {
                journal.note("activators ended", ip);
                old.end().await;
            }
            kills = !kills;
        }
    }
}

async fn start<'a>(launcher: &Launcher<'a>, addresses: &mut RangeFrom<Ipv4Addr>) -> (Ipv4Addr, Process<'a>) {
    let ip = addresses.next().unwrap();
    let args = ["activator", "--route-by=host", "--token", TOKEN, "--daemon", FEEDS[0], "--daemon", FEEDS[1]];
    (ip, launcher.proxy(ip, &args).await)
}
