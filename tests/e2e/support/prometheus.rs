//! Real Prometheus and Alertmanager on free loopback ports, under the names that Debian gives them.

use std::fmt::Display;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::Url;

use super::{Answer, Scratch, poll};

pub struct Prometheus(Server);

impl Prometheus {
    /// A config that scrapes `targets` as the job `burstscale` and evaluates rules, both every second.
    /// Add `rule_files` or `alerting` to it with [`super::with`].
    pub fn config(targets: &[SocketAddr]) -> Value {
        json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [{"job_name": "burstscale", "static_configs": [{"targets": targets}]}],
        })
    }

    /// Waits until it is ready. Its first scrape comes about 5 s later.
    pub async fn start(config: &Value) -> Self {
        Self(Server::start(Scratch::new(), "prometheus", config, &["--storage.tsdb.path=data"]).await)
    }

    /// One that scrapes nothing, and has the samples of `openmetrics` as its history.
    pub async fn backfilled(openmetrics: &str, flags: &[&str]) -> Self {
        let files = Scratch::new();
        let mut promtool = Command::new("promtool");
        promtool.args(["tsdb", "create-blocks-from", "openmetrics"]);
        super::Outcome::of(promtool.args([files.write("history", openmetrics), files.path("data")])).text();
        Self(Server::start(files, "prometheus", "{}", &[&["--storage.tsdb.path=data"], flags].concat()).await)
    }

    /// What a mock sends for a query with these values.
    pub fn answer(values: &[&str]) -> Answer {
        let result = Vec::from_iter(values.iter().map(|value| json!({"metric": {}, "value": [1, value]})));
        let body = json!({"status": "success", "data": {"resultType": "vector", "result": result}});
        Answer::http("200 OK\r\nContent-Type: application/json", body.to_string())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.address.unwrap())
    }

    /// Prometheus checks no tokens itself, so a proxy does that, as in a cluster.
    pub async fn guarded(&self, token: &str) -> Guard {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.0.address.unwrap());
        let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
        let ((tls, certificate), header) = (super::pod::self_signed(), format!(": Bearer {token}\r\n"));
        let relay = async move |stream| {
            let (mut client, mut head) = (BufReader::new(tls.accept(stream).await?), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
            if head.contains(&header) {
                let mut server = TcpStream::connect(server).await?;
                server.write_all(head.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes()).await?;
                tokio::io::copy(&mut server, &mut client).await?;
            } else {
                client.write_all(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n").await?;
            }
            client.shutdown().await
        };
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = relay(stream).await;
            }
        });
        Guard { url, certificate, _task: task }
    }

    /// The result of an instant query that must be valid: objects with `metric` and `value`.
    pub async fn query(&self, query: &str) -> Vec<Value> {
        let answer = self.0.json("/api/v1/query", &[("query", query)]).await;
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"].as_array().unwrap().clone()
    }

    /// The query's first result that is not empty.
    pub async fn eventually(&self, query: &str) -> Vec<Value> {
        let result = poll(async || Some(self.query(query).await).filter(|result| !result.is_empty())).await;
        result.unwrap_or_else(|| panic!("never any data for {query}"))
    }
}

/// Passes on, from TLS, the requests that have its bearer token.
pub struct Guard {
    pub url: String,
    /// Self-signed, as PEM.
    pub certificate: String,
    _task: JoinSet<()>,
}

pub struct Alertmanager(Server);

impl Alertmanager {
    /// Waits until it is ready. With clustering off, it listens nowhere but on its web port.
    pub async fn start(config: &Value) -> Self {
        let flags = ["--storage.path=data", "--cluster.listen-address="];
        Self(Server::start(Scratch::new(), "prometheus-alertmanager", config, &flags).await)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address.unwrap()
    }

    /// Every alert that has not ended, with its `labels` and its `status`.
    pub async fn alerts(&self) -> Vec<Value> {
        self.0.json("/api/v2/alerts", &[]).await.as_array().unwrap().clone()
    }
}

/// Kills the process when dropped, and prints its log if the test is failing.
struct Server {
    child: Child,
    files: Scratch,
    address: Option<SocketAddr>,
    client: reqwest::Client,
}

impl Server {
    async fn start(files: Scratch, program: &str, config: impl Display, flags: &[&str]) -> Self {
        // An error only means that another test installed it first.
        let _ = super::tls_provider().install_default();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(super::DEADLINE)
            .build()
            .unwrap();
        files.write("config.yaml", config);
        let child = Command::new(program)
            .args(["--config.file=config.yaml", "--web.listen-address=127.0.0.1:0", "--log.format=json"])
            .args(flags)
            .current_dir(files.path(""))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(files.path("log")).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {program}, which .ci/run installs: {error}"));
        let mut server = Self { child, files, address: None, client };
        server.address = poll(async || {
            assert_eq!(server.child.try_wait().unwrap(), None, "{program} ended early");
            listening_address(&server.log())
        })
        .await;
        assert!(server.address.is_some(), "{program} never logged its address");
        let ready = poll(async || server.get("/-/ready", &[]).await.error_for_status().ok()).await;
        assert!(ready.is_some(), "{program} never became ready");
        server
    }

    fn log(&self) -> String {
        fs::read_to_string(self.files.path("log")).unwrap_or_default()
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> reqwest::Response {
        let url = Url::parse_with_params(&format!("http://{}{path}", self.address.unwrap()), query);
        self.client.get(url.unwrap()).send().await.unwrap()
    }

    async fn json(&self, path: &str, query: &[(&str, &str)]) -> Value {
        let body = self.get(path, query).await.text().await.unwrap();
        serde_json::from_str(&body).unwrap_or_else(|error| panic!("{error}: {body}"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of process {}\n{}", self.child.id(), self.log());
        }
    }
}

fn listening_address(log: &str) -> Option<SocketAddr> {
    let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries.find(|entry| entry["msg"] == "Listening on")?["address"].as_str()?.parse().ok()
}
