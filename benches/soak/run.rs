//! The course of a run: rounds of load and faults, each followed by a rest.

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::AssertUnwindSafe,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::{FutureExt, future::join_all};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{
    Options,
    activators::Activators,
    daemons::Daemons,
    e2e::Cluster,
    journal::Journal,
    kubelet::Kubelet,
    load,
    overflow::OverflowService,
    process::Launcher,
    report::{RENEWED, Report},
    rest::Probe,
    service::Services,
    tls::Tls,
    trend::Reading,
    workloads::{self, STEADY, WAKING, WORKLOADS},
};

const ROUND: Duration = Duration::from_secs(80);
/// The time for the pods to be back at `min-scale` once the load and the faults have ended.
const MAX_SETTLING: Duration = Duration::from_secs(120);

/// What each long-lived process held, at each rest.
pub type Readings = BTreeMap<String, Vec<Reading>>;

pub struct Round {
    ends: Instant,
}

impl Round {
    pub fn is_over(&self) -> bool {
        Instant::now() >= self.ends
    }

    /// Waits for a random time, but not past the round's end. True if the round goes on.
    pub async fn pause(&self, rng: &mut Rng, seconds: Range<u64>) -> bool {
        let pause = Duration::from_millis(rng.u64(seconds.start * 1000..seconds.end * 1000));
        tokio::time::sleep_until(self.ends.min(Instant::now() + pause).into()).await;
        !self.is_over()
    }
}

/// True if there was no breach.
pub async fn soak(options: &Options) -> Result<bool> {
    let program = options.program.canonicalize().with_context(|| format!("no {:?}", options.program))?;
    let (seed, logs) = (options.seed.unwrap_or_else(|| fastrand::u64(..)), tempfile::tempdir()?);
    println!("seed {seed}; logs in {}", logs.path().display());
    let journal = Journal::new(logs.path())?;
    let launcher =
        Launcher { program, journal: &journal, tls: Tls::new(), overflow: OverflowService::default() };
    let mut report = Report::new(&journal);
    let length = Duration::from_secs(options.minutes * 60);
    let run = AssertUnwindSafe(run(&launcher, &mut report, length, Rng::with_seed(seed))).catch_unwind();
    // The first process of a namespace gets only the signals that it asks for.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let failure = tokio::select! {
        ended = run => ended.err().map(|_| "the run could not go on, for the reason above"),
        _ = interrupt.recv() => Some("the run was interrupted"),
        _ = terminate.recv() => Some("the run was interrupted"),
    };
    match failure {
        Some(why) => journal.breach(why),
        None => report.judge_the_whole(),
    }
    report.print();
    let breaches = journal.breaches.borrow().len();
    if breaches == 0 {
        println!("passed, with seed {seed}");
    } else {
        println!(
            "FAILED, with seed {seed} and {breaches} breaches; the logs stay in {}",
            logs.keep().display()
        );
    }
    Ok(breaches == 0)
}

async fn run(launcher: &Launcher<'_>, report: &mut Report<'_>, length: Duration, mut rng: Rng) {
    let (journal, cluster) = (launcher.journal, Cluster::with_controllers().await);
    workloads::install(&cluster).await;
    let (kubelet, services) = (Kubelet::new(&cluster, launcher), Services::default());
    let rounds = async {
        let daemons = Daemons::start(&cluster, launcher).await;
        let mut activators = Activators::start(launcher).await;
        settle(&kubelet, &services).await;
        let sidecar = kubelet.long_lived.borrow().clone().unwrap();
        let probes = [Probe::of(&daemons.long_lived), Probe::of(&activators.long_lived), sidecar];
        let ends = Instant::now() + length;
        while Instant::now() < ends {
            let round = Round { ends: Instant::now() + ROUND };
            tokio::join!(
                load::offer(STEADY, &services, launcher, &round, rng.fork()),
                load::offer(WAKING, &services, launcher, &round, rng.fork()),
                kubelet.inject_faults(&round, rng.fork()),
                activators.inject_faults(&round, rng.fork()),
                daemons.inject_faults(&round, rng.fork()),
                daemons.reload(&round, rng.fork()),
                launcher.tls.renew(journal, &round, rng.fork()),
            );
            settle(&kubelet, &services).await;
            let readings = join_all(probes.iter().map(async |it| (it.name.clone(), it.read(launcher).await)));
            report.rest(readings.await);
        }
        let at_zero = cluster.writes().into_iter().filter(|write| {
            write.succeeded
                && write.resource == "deployments/scale"
                && write.body["spec"]["replicas"].is_null()
        });
        journal.counts.borrow_mut().insert("scalings to zero", at_zero.count());
        journal.counts.borrow_mut().insert(RENEWED, launcher.tls.shown().saturating_sub(1));
        let reloads = daemons.long_lived.running.page().await.reloads("ok");
        journal.counts.borrow_mut().insert("reloads by the long-lived daemon", reloads as usize);
    };
    tokio::select! {
        () = rounds => {}
        never = kubelet.run() => match never {},
        never = services.follow(&cluster, journal) => match never {},
    }
}

async fn settle(kubelet: &Kubelet<'_>, services: &Services) {
    let began = Instant::now();
    while !kubelet.is_at_rest() || WORKLOADS.iter().any(|it| services.endpoints(it).is_empty()) {
        assert!(began.elapsed() < MAX_SETTLING, "the workloads did not settle in {MAX_SETTLING:?}");
        sleep(Duration::from_millis(250)).await;
    }
}
