//! A stand-in for the kubelet: it gives each pod a sidecar and an app, and ends or kills them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use fastrand::Rng;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpListener, sync::oneshot, time::sleep};

use crate::{
    app,
    e2e::{Cluster, path_of},
    ledger::FIRST_POD,
    process::Launcher,
    rest::Probe,
    run::Round,
    workloads::{HARD_LIMIT, NAMESPACE, STEADY_MIN_SCALE, WORKLOADS},
};

const POLL: Duration = Duration::from_millis(500);
/// It lives for the whole run.
const LONG_LIVED: &str = "steady-0";

enum Fault {
    Kill,
    Evict,
}

pub struct Kubelet<'a> {
    cluster: &'a Cluster,
    launcher: &'a Launcher<'a>,
    /// The uids of the pods that were listed last, and of those among them that are being deleted.
    listed: RefCell<HashSet<String>>,
    deleted: RefCell<HashSet<String>>,
    /// The ready pods that a fault may hit.
    exposed: RefCell<BTreeMap<Ipv4Addr, oneshot::Sender<Fault>>>,
    pub long_lived: RefCell<Option<Probe>>,
}

struct Pod {
    uid: String,
    name: String,
    workload: &'static str,
    ip: Ipv4Addr,
}

impl<'a> Kubelet<'a> {
    pub fn new(cluster: &'a Cluster, launcher: &'a Launcher<'a>) -> Self {
        let (listed, deleted, exposed, long_lived) = Default::default();
        Self { cluster, launcher, listed, deleted, exposed, long_lived }
    }

    /// Only the pods of `min-scale` are left, and they are ready.
    pub fn is_at_rest(&self) -> bool {
        self.listed.borrow().len() == STEADY_MIN_SCALE
            && self.exposed.borrow().len() == STEADY_MIN_SCALE - 1
            && self.long_lived.borrow().is_some()
    }

    pub async fn inject_faults(&self, round: &Round, mut rng: Rng) {
        while round.pause(&mut rng, 4..16).await {
            let fault = if rng.u8(..3) == 0 { Fault::Evict } else { Fault::Kill };
            let mut exposed = self.exposed.borrow_mut();
            let chosen = rng.choice(exposed.keys().copied());
            if let Some(pod) = chosen.and_then(|ip| exposed.remove(&ip)) {
                let _ = pod.send(fault);
            }
        }
    }

    pub async fn run(&self) -> Infallible {
        let (mut pods, mut addresses) = (FuturesUnordered::new(), FIRST_POD..);
        loop {
            let mut listing = std::pin::pin!(self.new_pods(&mut addresses));
            loop {
                tokio::select! {
                    new = &mut listing => break pods.extend(new.into_iter().map(|pod| self.run_pod(pod))),
                    Some(()) = pods.next() => {}
                }
            }
        }
    }

    async fn new_pods(&self, addresses: &mut impl Iterator<Item = Ipv4Addr>) -> Vec<Pod> {
        sleep(POLL).await;
        let list = self.cluster.get(&path_of("v1", "Pod", NAMESPACE, "")).await;
        let (known, mut new) = (self.listed.take(), Vec::new());
        self.deleted.borrow_mut().clear();
        for metadata in list["items"].as_array().unwrap().iter().map(|pod| &pod["metadata"]) {
            let [uid, name] = ["uid", "name"].map(|key| metadata[key].as_str().unwrap().to_owned());
            self.listed.borrow_mut().insert(uid.clone());
            if metadata["deletionTimestamp"].is_string() {
                self.deleted.borrow_mut().insert(uid.clone());
            }
            if !known.contains(&uid) {
                let workload = WORKLOADS.into_iter().find(|it| metadata["labels"]["app"] == *it).unwrap();
                new.push(Pod { uid, name, workload, ip: addresses.next().unwrap() });
            }
        }
        new
    }

    async fn run_pod(&self, pod: Pod) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (ip, relay) = (pod.ip, listener.local_addr().unwrap());
        tokio::select! {
            () = self.run_containers(pod, relay) => {}
            never = self.launcher.overflow.relay(listener, ip, self.launcher.journal) => match never {},
        }
    }

    /// Only this removes a pod from the API, so its name means this pod throughout.
    async fn run_containers(&self, Pod { uid, name, workload, ip }: Pod, overflow: SocketAddr) {
        let (journal, path) = (self.launcher.journal, path_of("v1", "Pod", NAMESPACE, &name));
        let app = app::start(ip, journal.arrivals_log()).await;
        let args = [
            "sidecar",
            &format!("--upstream={ip}:{}", app::PORT),
            &format!("--container-concurrency={HARD_LIMIT}"),
            &format!("--revision={NAMESPACE}/{workload}"),
            &format!("--overflow={overflow}"),
            &format!("--overflow-ca={}", self.launcher.tls.secret.ca),
        ];
        let sidecar = self.launcher.proxy(ip, &args).await;
        self.cluster.set_pod_status(&path, &ip.to_string(), true).await;
        let described = format!("{name} at {ip}");
        journal.note("pods started", &described);

        let (sender, fault) = oneshot::channel();
        if name == LONG_LIVED {
            let before = self.long_lived.replace(Some(Probe::of(&sidecar)));
            assert!(before.is_none(), "{LONG_LIVED} was replaced");
        } else {
            self.exposed.borrow_mut().insert(ip, sender);
        }
        let deleted = async {
            while !self.deleted.borrow().contains(&uid) {
                sleep(POLL / 2).await;
            }
        };
        let fault = tokio::select! {
            Ok(fault) = fault => Some(fault),
            () = deleted => None,
        };
        self.exposed.borrow_mut().remove(&ip);
        match fault {
            Some(Fault::Kill) => {
                journal.note("pods killed", &described);
                // The sidecar goes before its app, or it would answer for the app in between.
                sidecar.kill(ip, Some(workload));
            }
            Some(Fault::Evict) => {
                journal.note("pods evicted", &described);
                self.cluster.delete(&path).await;
                sidecar.end().await;
            }
            None => {
                journal.note("pods scaled away", &described);
                sidecar.end().await;
            }
        }
        drop(app);
        self.cluster.delete(&format!("{path}?gracePeriodSeconds=0")).await;
    }
}
