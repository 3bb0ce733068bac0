//! The mock fleet: each pod listens on loopback and answers as a queue-proxy or a model server does.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use prost::Message;
use rustls::{ServerConfig, crypto::CryptoProvider, pki_types::PrivatePkcs8KeyDer};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::cores::{Core, pin};
use crate::support::process::{Worker, socket_budget};
use crate::text;

/// A listener, a connection from each scraper, and one that is being replaced.
const SOCKETS_PER_POD: usize = 7;

/// A queue-proxy's load in each second, as a share of its peak. No window is a multiple of this long, so every average
/// varies. The peak lasts for two seconds, so that one round finds all of a revision's pods at it.
const CYCLE: [f64; 7] = [1.0, 1.0, 0.63, 0.87, 0.41, 0.55, 0.78];

/// How many pods `pod_ip` has addresses for.
pub const MAX_PODS: usize = 250 * 250 * 250;

/// What each pod answers with.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Served {
    Stats,
    /// The same at a port of `localhost`, in plain HTTP or TLS. A query is answered with its own text as the value.
    EveryWay,
    ModelServer {
        bytes: usize,
    },
    ManyEngines,
}

impl Served {
    /// What a revision in the config needs to read it.
    pub fn keys(self) -> &'static str {
        match self {
            Self::Stats | Self::EveryWay => "",
            _ => {
                "    load-metrics: ['vllm:num_requests_running', 'vllm:num_requests_waiting', 'vllm:num_requests_swapped']\n"
            }
        }
    }
}

pub struct Fleet {
    pub served: Served,
    pub pods_per_revision: usize,
    addresses: Vec<SocketAddr>,
    pub workers: Vec<Worker>,
    /// The self-signed certificate of the pods that speak TLS, as PEM.
    pub certificate: String,
}

/// The pods that one process serves, by their index in the fleet.
#[derive(Serialize, Deserialize)]
struct Share {
    pods: std::ops::Range<usize>,
    pods_per_revision: usize,
    served: Served,
    /// These two are DER.
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Fleet {
    pub fn start(revisions: usize, pods_per_revision: usize, served: Served) -> Result<Self> {
        let total = revisions * pods_per_revision;
        let per_process = socket_budget()? / SOCKETS_PER_POD;
        let (mut addresses, mut workers) = (Vec::new(), Vec::new());
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        for first in (0..total).step_by(per_process) {
            let share = Share {
                pods: first..total.min(first + per_process),
                pods_per_revision,
                served,
                certificate: identity.cert.der().to_vec(),
                key: identity.signing_key.serialize_der(),
            };
            let mut worker = Worker::spawn("mock")?;
            // That response is for a daemon which has every core.
            if served != Served::ManyEngines {
                pin(worker.pid(), Core::Others)?;
            }
            let bound = worker.ask(&serde_json::to_string(&share)?)?;
            addresses.extend(serde_json::from_str::<Vec<SocketAddr>>(&bound)?);
            workers.push(worker);
        }
        Ok(Self { served, pods_per_revision, addresses, workers, certificate: identity.cert.pem() })
    }

    /// Each revision's pods.
    pub fn revisions(&self) -> impl ExactSizeIterator<Item = &[SocketAddr]> {
        self.addresses.chunks(self.pods_per_revision)
    }

    /// The highest load of one second that a correct reader finds for a revision.
    pub fn peak_load(&self, revision: usize) -> f64 {
        pod_concurrency(revision) * self.pods_per_revision as f64
    }

    /// How many of a revision's pods Knative's sampling rule reads each second.
    pub fn sampled_pods(&self) -> usize {
        const X: f64 = 15.3664;
        let pods = self.pods_per_revision as f64;
        (pods * X / (pods + X - 1.0)).ceil().min(pods) as usize
    }

    /// The size of a response, with its head.
    pub fn response_bytes(&self) -> usize {
        response(0, 0, 1.0, self.served).len()
    }

    pub fn scrapes_per_second(&self) -> f64 {
        (self.revisions().len() * self.sampled_pods()) as f64
    }
}

/// Neighbours differ, so that an answer given to the wrong revision shows. A revision's own pods
/// are alike, so that its load does not depend on which of them are sampled.
fn pod_concurrency(revision: usize) -> f64 {
    10.25 + (revision % 53) as f64
}

fn pod_ip(pod: usize) -> Ipv4Addr {
    let octet = |place: usize| (pod / place % 250 + 1) as u8;
    Ipv4Addr::new(127, octet(250 * 250), octet(250), octet(1))
}

#[derive(Message)]
struct Stat {
    #[prost(string, tag = "1")]
    pod_name: String,
    #[prost(double, tag = "2")]
    concurrency: f64,
    #[prost(double, tag = "4")]
    requests_per_second: f64,
    #[prost(double, tag = "6")]
    uptime_seconds: f64,
}

/// The same headers as a real queue-proxy's, so that a client has as much to parse.
fn response(pod: usize, revision: usize, share_of_peak: f64, served: Served) -> Vec<u8> {
    const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
    let concurrency = pod_concurrency(revision) * share_of_peak;
    let stat = Stat {
        pod_name: format!("app-{revision:05}-deployment-6d5f9c7b8-{pod:05}"),
        concurrency,
        requests_per_second: concurrency * 10.0,
        uptime_seconds: 3600.0,
    };
    let (content_type, body) = match served {
        Served::Stats | Served::EveryWay => ("application/protobuf", stat.encode_to_vec()),
        Served::ModelServer { bytes } => (TEXT, text::model_server(concurrency, bytes).into()),
        Served::ManyEngines => (TEXT, text::many_engines(concurrency).into()),
    };
    let head =
        format!("HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n");
    let (framing, end) = match served {
        Served::Stats | Served::EveryWay => (format!("Content-Length: {}\r\n\r\n", body.len()), ""),
        _ => (format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n", body.len()), "\r\n0\r\n\r\n"),
    };
    [head.as_bytes(), framing.as_bytes(), &body, end.as_bytes()].concat()
}

/// Prometheus's answer, if the request is a query.
fn query_response(request: &[u8]) -> Option<Vec<u8>> {
    let (value, _) =
        str::from_utf8(request.strip_prefix(b"GET /api/v1/query?query=")?).ok()?.split_once(' ')?;
    let body = format!(
        r#"{{"status":"success","data":{{"resultType":"vector","result":[{{"metric":{{}},"value":[1800000000.5,"{value}"]}}]}}}}"#
    );
    let head = format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    Some(format!("{head}\r\n\r\n{body}").into())
}

/// A pod's response for each second of its cycle.
type Responses = &'static [Vec<u8>];

/// The worker's side: reads its share, prints its pods' addresses, and serves until its input ends.
pub fn serve() -> Result<()> {
    let mut input = io::stdin().lines();
    let share: Share = serde_json::from_str(&input.next().context("no share was sent")??)?;
    let (runtime, served) = (crate::runtime()?, share.served);
    let key = PrivatePkcs8KeyDer::from(share.key).into();
    let tls = ServerConfig::builder_with_provider(
        CryptoProvider::get_default().context("no TLS provider")?.clone(),
    )
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(vec![share.certificate.into()], key)?;
    let tls = (served == Served::EveryWay).then(|| TlsAcceptor::from(Arc::new(tls)));
    let seconds = if matches!(served, Served::Stats | Served::EveryWay) { CYCLE.len() } else { 1 };
    let mut addresses = Vec::<SocketAddr>::new();
    for pod in share.pods {
        let address = match served {
            Served::EveryWay => (Ipv4Addr::LOCALHOST, 0),
            // The pods share the first one's port: a port each would use up those that clients need.
            _ => (pod_ip(pod), addresses.first().map_or(0, SocketAddr::port)),
        };
        let listener = runtime.block_on(TcpListener::bind(address))?;
        addresses.push(listener.local_addr()?);
        let revision = pod / share.pods_per_revision;
        let in_second = |second| response(pod, revision, CYCLE[(revision + second) % seconds], served);
        let responses = Vec::from_iter((0..seconds).map(in_second)).leak();
        runtime.spawn(accept(listener, responses, tls.clone()));
    }
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    println!("{}", serde_json::to_string(&addresses)?);
    input.for_each(drop);
    Ok(())
}

async fn accept(listener: TcpListener, responses: Responses, tls: Option<TlsAcceptor>) {
    loop {
        // While first handshakes time out and are begun again, the files can run out.
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        match tls.clone() {
            Some(tls) => tokio::spawn(answer_either_way(stream, responses, tls)),
            None => tokio::spawn(answer(stream, responses)),
        };
    }
}

async fn answer_either_way(stream: TcpStream, responses: Responses, tls: TlsAcceptor) -> io::Result<()> {
    let mut first = [0];
    stream.set_nodelay(true)?;
    stream.peek(&mut first).await?;
    if &first == b"G" {
        answer(stream, responses).await
    } else {
        answer(tls.accept(stream).await?, responses).await
    }
}

/// Requests have no body and are not pipelined, so each ends with its first empty line.
async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, responses: Responses) -> io::Result<()> {
    let mut request = [0; 512];
    let mut filled = 0;
    loop {
        match stream.read(&mut request[filled..]).await? {
            0 => return Ok(()),
            read => filled += read,
        }
        if request[..filled].ends_with(b"\r\n\r\n") {
            let second = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as usize;
            let to_a_query = query_response(&request[..filled]);
            stream.write_all(to_a_query.as_ref().unwrap_or(&responses[second % responses.len()])).await?;
            filled = 0;
        }
    }
}
