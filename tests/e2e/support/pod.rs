//! Mock pods. They write raw bytes, so that they can replay a capture or break the protocol.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use prost::Message;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::project_file;

/// A queue-proxy's statistics.
#[derive(Clone, Message)]
pub struct Stat {
    #[prost(string, tag = "1")]
    pub pod_name: String,
    #[prost(double, tag = "2")]
    pub concurrency: f64,
    #[prost(double, tag = "3")]
    pub proxied_concurrency: f64,
    #[prost(double, tag = "4")]
    pub rps: f64,
    #[prost(double, tag = "5")]
    pub proxied_rps: f64,
    #[prost(message, optional, tag = "1000")]
    pub waits: Option<Waits>,
}

/// What our own proxies add to a [`Stat`].
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Waits {
    #[prost(uint32, tag = "1")]
    pub delayed: u32,
    #[prost(uint32, tag = "2")]
    pub waiting: u32,
}

/// What a pod does with each request.
#[derive(Clone)]
pub enum Answer {
    Bytes(Vec<u8>),
    /// Reads the request and never replies.
    Hang,
    /// Reads the request and closes the connection.
    Close,
    /// Sends a page of comments for as long as the client reads.
    Endless,
    Late(std::time::Duration, Box<Answer>),
    /// The first for requests of this path, and the second for all others.
    AtPath(&'static str, Box<[Answer; 2]>),
}

impl Answer {
    /// `head` is the status and any headers, as in `"200 OK\r\nContent-Type: text/html"`.
    pub fn http(head: &str, body: impl AsRef<[u8]>) -> Self {
        let body = body.as_ref();
        let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
        Self::Bytes([head.as_bytes(), body].concat())
    }

    pub fn protobuf(body: impl AsRef<[u8]>) -> Self {
        Self::http("200 OK\r\nContent-Type: application/protobuf", body)
    }

    pub fn text(page: &str) -> Self {
        Self::http("200 OK\r\nContent-Type: text/plain; version=0.0.4", page)
    }

    pub fn stat(stat: Stat) -> Self {
        Self::protobuf(Stat { pod_name: "pod".to_owned(), ..stat }.encode_to_vec())
    }

    /// A queue-proxy with this many requests in flight, none of them proxied.
    pub fn load(concurrency: f64) -> Self {
        Self::stat(Stat { concurrency, ..Stat::default() })
    }

    /// A real queue-proxy's response, from `tests/data/wire`.
    pub fn captured(name: &str) -> Self {
        let path = project_file(&format!("tests/data/wire/queue-proxy-{name}.http"));
        Self::Bytes(std::fs::read(path).unwrap())
    }
}

struct State {
    answer: Answer,
    connections: usize,
    /// The head of each request, in lower case.
    requests: Vec<String>,
}

/// Serves on a free loopback port until it is dropped.
pub struct Pod {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    _server: JoinSet<()>,
}

impl Pod {
    pub async fn start(answer: Answer) -> Self {
        Self::listen(answer, None).await
    }

    /// A pod that speaks TLS as `localhost`, and its self-signed certificate as PEM.
    pub async fn start_tls(answer: Answer) -> (Self, String) {
        let (acceptor, certificate) = self_signed();
        (Self::listen(answer, Some(acceptor)).await, certificate)
    }

    /// A pod with a loopback address of its own, for pods that must all have the same port.
    pub async fn start_on_port(port: u16, answer: Answer) -> Self {
        let bind = async || {
            let ip = [127, fastrand::u8(128..255), fastrand::u8(..), fastrand::u8(1..255)];
            TcpListener::bind(SocketAddr::from((ip, port))).await.ok()
        };
        Self::serve_on(super::poll(bind).await.expect("the port is taken on every address"), answer, None)
    }

    async fn listen(answer: Answer, tls: Option<TlsAcceptor>) -> Self {
        Self::serve_on(TcpListener::bind("127.0.0.1:0").await.unwrap(), answer, tls)
    }

    fn serve_on(listener: TcpListener, answer: Answer, tls: Option<TlsAcceptor>) -> Self {
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State { answer, connections: 0, requests: Vec::new() }));
        let mut server = JoinSet::new();
        server.spawn(accept(listener, tls, Arc::clone(&state)));
        Self { address, state, _server: server }
    }

    pub fn endpoint(&self) -> String {
        self.address.to_string()
    }

    pub fn ip(&self) -> String {
        self.address.ip().to_string()
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn answer(&self, answer: Answer) {
        self.state.lock().unwrap().answer = answer;
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }

    /// The head of each request so far, in lower case.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Waits for this many more requests: as many seconds, for a pod that is in every sample.
    pub async fn scraped(&self, times: usize) {
        let goal = self.requests().len() + times;
        let reached = super::poll(async || (self.requests().len() >= goal).then_some(())).await;
        assert!(reached.is_some(), "{} was not scraped {times} more times", self.address);
    }
}

/// TLS as `localhost`, and its certificate as PEM.
pub(super) fn self_signed() -> (TlsAcceptor, String) {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let provider = Arc::new(super::tls_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())
        .unwrap();
    (Arc::new(config).into(), identity.cert.pem())
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        state.lock().unwrap().connections += 1;
        let (tls, state) = (tls.clone(), Arc::clone(&state));
        connections.spawn(async move {
            match tls {
                Some(tls) => serve(tls.accept(stream).await?, &state).await,
                None => serve(stream, &state).await,
            }
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let mut answer = {
            let mut state = state.lock().unwrap();
            state.requests.push(head.to_lowercase());
            state.answer.clone()
        };
        if let Answer::AtPath(path, either) = answer {
            answer = either[usize::from(head.split(' ').nth(1) != Some(path))].clone();
        }
        if let Answer::Late(delay, late) = answer {
            tokio::time::sleep(delay).await;
            answer = *late;
        }
        match answer {
            Answer::Bytes(bytes) => stream.write_all(&bytes).await?,
            Answer::Hang | Answer::Late(..) | Answer::AtPath(..) => {}
            Answer::Close => return Ok(()),
            Answer::Endless => {
                stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n").await?;
                let chunk = "# and so on\n".repeat(8192);
                loop {
                    stream.write_all(chunk.as_bytes()).await?;
                }
            }
        }
        stream.flush().await?;
    }
}

/// Refuses connections. It is bound but not listening, so no other test can be given its port.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn endpoint(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}
