//! One local pod: an app behind a sidecar, or a worker, from its start to its end.

use std::io::ErrorKind::ConnectionRefused;
use std::io::{self};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::port::ReservedPort;
use super::process::Process;
use super::{liveness, output};
use crate::config::Program;
use crate::net;
use crate::proxy::sidecar::{self, Probe, Sidecar};
use crate::proxy::{OnDisconnect, Overflow, RequestMetrics, Timeouts};
use crate::revision::RevisionId;

/// Ample time for the local ingress and separate activators to hear that a pod is leaving.
const DRAIN_DELAY: Duration = Duration::from_secs(1);
/// How long a pod may take to start before the status says why it is not ready.
const EXPLAIN_AFTER: Duration = Duration::from_secs(3);
/// A worker that fails at once must not pass for ready, and so replace one that works.
const WORKER_SETTLE_TIME: Duration = Duration::from_millis(500);
/// How long to wait for a pod's last lines to be logged. A process that has left the group may keep the pipe open
/// for ever.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(500);
/// The longest pause between two readiness checks.
const MAX_CHECK_PAUSE: Duration = Duration::from_millis(500);

/// What pods are made from. When it changes, they are replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub program: Program,
    /// `None` for a worker.
    pub server: Option<Server>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub readiness_path: Option<String>,
    pub readiness_timeout: Duration,
    pub liveness_timeout: Option<Duration>,
    pub on_disconnect: OnDisconnect,
    /// The activators, for requests that find the pod full.
    pub overflow: Option<String>,
    pub container_concurrency: u32,
    pub passive_paths: Vec<String>,
    pub timeouts: Timeouts,
}

pub struct Launch {
    pub revision: RevisionId,
    pub name: Arc<str>,
    /// The pod's `POD_INDEX`.
    pub index: u32,
    pub template: Arc<Template>,
    pub metrics: Arc<RequestMetrics>,
    pub meter_epoch: Instant,
    /// How long the pod may take to be ready.
    pub deadline: Duration,
    /// Requests may be held for this pod, so that every millisecond counts.
    pub is_awaited: bool,
    pub stop: CancellationToken,
}

pub struct Serving {
    pub sidecar: Arc<Sidecar>,
    pub requests: SocketAddr,
    pub stats: SocketAddr,
    pub app_port: u16,
}

pub enum PodEvent {
    /// The pod's command runs, in this process group.
    Started { group: i32 },
    /// Why the pod is not ready yet, once that has taken a while.
    Waiting(String),
    /// The pod is ready. A worker serves nothing, and has `None`.
    Ready(Option<Serving>),
    /// The pod has crashed or hung, and what is left of it is being killed.
    Failed,
}

/// Returns once all of the pod's processes have ended, and succeeds only if the pod was told to stop. Clients are
/// shown an error's outermost message, so only its sources may quote the config.
pub async fn run(launch: Launch, notify: impl Fn(PodEvent)) -> Result<()> {
    let port = launch.template.server.is_some().then(ReservedPort::new).transpose()?;
    let address = port.as_ref().map(|port| port.address);
    let (output, is_logged) =
        output::start(launch.revision.clone(), launch.name.clone()).context("cannot read its output")?;
    let mut process =
        Process::start(&launch.template.program, address.map(|it| it.port()), launch.index, output)
            .context("its command could not be run")?;
    notify(PodEvent::Started { group: process.group });
    let until_stopped = async {
        match launch.template.server.as_ref().zip(address) {
            Some((server, address)) => serve(&launch, server, address, &notify).await,
            None => work(&launch, &notify).await,
        }
    };
    let result = tokio::select! {
        status = process.ended() => Err(status.map_or_else(Into::into, |status| anyhow!("it ended with {status}"))),
        stopped = until_stopped => stopped,
    };
    if result.is_ok() {
        process.stop().await;
    } else {
        notify(PodEvent::Failed);
        // The pod counts as running until this returns, so a grace would hold up its successor.
        process.kill().await;
    }
    let _ = tokio::time::timeout(LAST_OUTPUT_TIMEOUT, is_logged).await;
    result
}

async fn work(launch: &Launch, notify: impl Fn(PodEvent)) -> Result<()> {
    if tokio::time::timeout(WORKER_SETTLE_TIME, launch.stop.cancelled()).await.is_err() {
        notify(PodEvent::Ready(None));
        launch.stop.cancelled().await;
    }
    Ok(())
}

async fn serve(
    launch: &Launch,
    server: &Server,
    address: SocketAddr,
    notify: impl Fn(PodEvent),
) -> Result<()> {
    let app = Probe {
        address,
        path: server.readiness_path.clone(),
        timeout: server.readiness_timeout,
        timeout_setting: "readiness-timeout",
    };
    match launch.stop.run_until_cancelled(until_ready(&app, launch, &notify)).await {
        Some(started) => started?,
        None => return Ok(()),
    }
    let listen = || net::bind((Ipv4Addr::LOCALHOST, 0).into());
    let (requests, stats) = (listen()?, listen()?);
    let options = sidecar::Options {
        pod_name: launch.name.to_string(),
        revision: Some(launch.revision.clone()),
        app: app.clone(),
        container_concurrency: server.container_concurrency,
        passive_paths: server.passive_paths.clone(),
        timeouts: server.timeouts,
        on_disconnect: server.on_disconnect,
        drain_delay: DRAIN_DELAY,
        is_local: true,
        meter_epoch: launch.meter_epoch,
        overflow: server
            .overflow
            .as_ref()
            .map(|host| Overflow::new(host, &launch.revision, None))
            .transpose()?,
    };
    let sidecar = Sidecar::new(options, launch.metrics.clone(), launch.stop.clone());
    notify(PodEvent::Ready(Some(Serving {
        sidecar: sidecar.clone(),
        requests: requests.local_addr()?,
        stats: stats.local_addr()?,
        app_port: address.port(),
    })));
    let until_hung = async {
        let Some(limit) = server.liveness_timeout else { return std::future::pending().await };
        // An app that is merely slow has until the limit.
        let app = Probe { timeout: limit, ..app };
        liveness::until_hung(limit, || sidecar.take_progress(), || liveness::check(&app)).await
    };
    tokio::select! {
        () = sidecar.clone().serve(requests.into(), stats.into()) => Ok(()),
        hung = until_hung => Err(hung),
    }
}

async fn until_ready(app: &Probe, launch: &Launch, notify: impl Fn(PodEvent)) -> Result<()> {
    let (began, mut told) = (Instant::now(), String::new());
    let mut last_error = anyhow!("no answer to its readiness check");
    let mut listens_since = None;
    let keep_checking = async {
        while let Err(error) = app.check().await {
            if began.elapsed() >= EXPLAIN_AFTER && error.to_string() != told {
                told = error.to_string();
                notify(PodEvent::Waiting(format!("on its PORT, at {}: {told}", app.address)));
            }
            // A pause is a share of the time so far, so that it adds little to a start of any length. A check that
            // the app has to answer costs it far more than one that the kernel refuses.
            let is_refused =
                error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ConnectionRefused);
            let pause = match is_refused {
                true => began.elapsed() / 200,
                false => listens_since.get_or_insert_with(Instant::now).elapsed() / 8,
            };
            let min_pause = Duration::from_millis(if launch.is_awaited { 4 } else { 50 });
            last_error = error;
            tokio::time::sleep(pause.clamp(min_pause, MAX_CHECK_PAUSE)).await;
        }
    };
    let ready = tokio::time::timeout(launch.deadline, keep_checking).await.map_err(|_| last_error);
    ready.with_context(|| format!("it was not ready on its PORT within {:?}", launch.deadline))
}
