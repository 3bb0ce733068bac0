//! The status that each client got, and how long that took.

use http::{Response, Version};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::app::{App, Call};
use super::client::{BOTH, assert_all_succeed, full, read_until_closed, send_raw, soon, streamed};
use super::feed::{Feed, route};
use super::proxy::Proxy;

const DURATIONS: &str = "request_duration_seconds_count";

/// An activator that leads `shop/app` to one pod, which has one seat and can overflow to it.
pub struct Chain {
    pub app: App,
    pub sidecar: Proxy,
    pub activator: Proxy,
    _feed: Feed,
}

impl Chain {
    pub async fn start(sidecar_flags: &[&str], activator_flags: &[&str]) -> Self {
        let (app, feed) = (App::start().await, Feed::start(&[]).await);
        let activator = feed.activator(activator_flags).await;
        let overflow = format!("--overflow={}", activator.address);
        let flags = [&["--revision=shop/app", &overflow], sidecar_flags].concat();
        let sidecar = Proxy::sidecar(app.address, 1, &flags).await;
        feed.send(route("app", &[sidecar.address], Some(1)));
        activator.shows("ready_pods", &[], 1).await;
        Self { app, sidecar, activator, _feed: feed }
    }

    async fn both_count(&self, code: &str, count: usize) {
        for proxy in [&self.sidecar, &self.activator] {
            proxy.shows("responses_total", &[("revision", "app"), ("code", code)], count).await;
        }
    }

    /// Gives the client's end and the app's.
    pub async fn open_a_websocket(&mut self) -> (TcpStream, hyper::upgrade::Upgraded) {
        let head = "GET /ws HTTP/1.1\r\nHost: app.shop\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
        let mut client = send_raw(self.activator.address, head).await;
        let mut call = self.app.next().await;
        let upgraded = hyper::upgrade::on(&mut call.request);
        let switch =
            Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
        call.answer(switch.body(full("")).unwrap());
        soon(client.read_u8()).await.unwrap();
        (client, soon(upgraded).await.unwrap())
    }
}

pub fn fail(call: Call) {
    call.answer(Response::builder().status(500).body(full("no")).unwrap());
}

#[tokio::test]
async fn each_proxy_counts_the_status_that_its_client_got_on_every_path() {
    let mut chain = Chain::start(&[], &[]).await;
    chain.both_count("500", 0).await;
    for version in BOTH {
        let request = chain.activator.client(version).await.get("/");
        fail(chain.app.next().await);
        assert_eq!(request.outcome().await, "500");
    }
    // A chunked body is for hyper.
    let (writer, body) = streamed();
    let upload = chain.activator.client(Version::HTTP_11).await.send("POST", "/", &[], body);
    writer.write("a");
    drop(writer);
    fail(chain.app.next().await);
    assert_eq!(upload.outcome().await, "500");
    chain.both_count("500", 3).await;

    let hung_up = chain.activator.client(Version::HTTP_2).await.get("/");
    drop(chain.app.next().await);
    assert_eq!(hung_up.outcome().await, "502 upstream_error");
    chain.both_count("502", 1).await;

    let _open = chain.open_a_websocket().await;
    chain.both_count("101", 1).await;
    chain.sidecar.shows(DURATIONS, &[], 5).await;
    chain.activator.shows(DURATIONS, &[], 5).await;
}

#[tokio::test]
async fn a_client_that_leaves_has_a_code_of_its_own_and_a_probe_has_none() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 0, &["--on-disconnect=cancel"]).await;
    let probe = sidecar.client(Version::HTTP_11).await.get_with("/", &[("user-agent", "kube-probe/1")]);
    app.next().await.ok();
    assert_all_succeed([probe]).await;
    for version in BOTH {
        let request = sidecar.client(version).await.get("/");
        let mut call = app.next().await;
        drop(request);
        call.is_hung_up_on().await;
    }
    read_until_closed(send_raw(sidecar.address, "GET / HTTP/1.1\r\nConnection: close\r\n\r\n").await).await;
    for (code, count) in [("499", 2), ("400", 1), ("200", 0)] {
        sidecar.shows("responses_total", &[("code", code)], count).await;
    }
}

#[tokio::test]
async fn an_overflowed_request_counts_once_among_the_sidecars() {
    let mut chain = Chain::start(&[], &[]).await;
    let client = chain.sidecar.client(Version::HTTP_11).await;
    let (first, call) = (client.get("/"), chain.app.next().await);
    let second = client.get("/");
    tokio::join!(chain.activator.has(1, 0), chain.sidecar.has(1, 1));
    call.ok();
    fail(chain.app.next().await);
    assert_eq!([first.outcome().await, second.outcome().await], ["200", "500"]);
    chain.sidecar.shows("overflowed_requests_total", &[], 1).await;
    chain.sidecar.has(0, 0).await;
    chain.both_count("500", 1).await;
    chain.sidecar.shows(DURATIONS, &[], 2).await;
}

#[tokio::test]
async fn a_request_for_no_revision_counts_without_one() {
    let feed = Feed::start(&[]).await;
    let activator = feed.activator(&[]).await;
    assert_eq!(activator.client(Version::HTTP_11).await.get("/").outcome().await, "404 unknown_revision");
    activator.shows("responses_total", &[("code", "404")], 1).await;
}
