//! Two activators: one lives for the whole run, and the other is replaced again and again.

use std::{net::Ipv4Addr, ops::RangeFrom, time::Duration};

use fastrand::Rng;

use crate::{
    daemons::FEEDS,
    ledger::FIRST_ACTIVATOR,
    process::{Launcher, Process, TOKEN},
    run::Round,
};

/// How long the sidecars are still led to an activator that has been killed or told to end.
const SERVICE_LAG: Duration = Duration::from_secs(2);

pub struct Activators<'a> {
    launcher: &'a Launcher<'a>,
    pub long_lived: Process<'a>,
    other: (Ipv4Addr, Process<'a>),
    addresses: RangeFrom<Ipv4Addr>,
}

impl<'a> Activators<'a> {
    pub async fn start(launcher: &'a Launcher<'a>) -> Self {
        let mut addresses = FIRST_ACTIVATOR..;
        let (_, long_lived) = start(launcher, &mut addresses, true).await;
        Self { launcher, long_lived, other: start(launcher, &mut addresses, false).await, addresses }
    }

    /// Kills and ends by turns, each time once the successor is ready.
    pub async fn inject_faults(&mut self, round: &Round, mut rng: Rng) {
        let (journal, mut kills) = (self.launcher.journal, rng.bool());
        while round.pause(&mut rng, 8..20).await {
            let successor = start(self.launcher, &mut self.addresses, rng.bool()).await;
            let (ip, old) = std::mem::replace(&mut self.other, successor);
            let fault = async {
                if kills {
                    journal.note("activators killed", ip);
                    old.kill(ip, None);
                } else {
                    journal.note("activators ended", ip);
                    old.end().await;
                }
            };
            let leave_the_service = async {
                tokio::time::sleep(SERVICE_LAG).await;
                self.launcher.overflow.activators.borrow_mut().retain(|other| *other != ip);
            };
            tokio::join!(fault, leave_the_service);
            kills = !kills;
        }
    }
}

async fn start<'a>(
    launcher: &Launcher<'a>,
    addresses: &mut RangeFrom<Ipv4Addr>,
    has_tls_to_pods: bool,
) -> (Ipv4Addr, Process<'a>) {
    let (ip, ca) = (addresses.next().unwrap(), launcher.tls.secret.ca.as_str());
    let mut args =
        vec!["activator", "--route-by=host", "--token", TOKEN, "--daemon", FEEDS[0], "--daemon", FEEDS[1]];
    args.extend(["--daemon-ca", ca, "--daemon-name=localhost"]);
    if has_tls_to_pods {
        args.extend(["--pod-ca", ca]);
    }
    let activator = launcher.proxy(ip, &args).await;
    launcher.overflow.activators.borrow_mut().push(ip);
    (ip, activator)
}
