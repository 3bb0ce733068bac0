//! The activator's links to the daemon, and the daemon's listener for them.

use futures_util::{SinkExt, StreamExt};
use http::Version;
use prost::Message as _;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::activator_daemon::{Control, listed};
use super::app::{App, own_address};
use super::client::soon;
use super::feed::{Feed, Report, Reports, route};
use super::proxy::{Proxy, logged_address};
use crate::support::pki::Ca;
use crate::support::{Answer, Daemon, Pod, Stat, config, revision, with};

const REPORTS: &str = "burstscale_received_reports_total";

/// Or the status of the refusal.
async fn open(
    control: &Control,
    path: &str,
    headers: &[(&'static str, &str)],
) -> Result<WebSocketStream<TcpStream>, u16> {
    let mut request = format!("ws://{}{path}", control.address).into_client_request().unwrap();
    for (name, value) in headers {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    match tokio_tungstenite::client_async(request, TcpStream::connect(control.address).await.unwrap()).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) => Err(response.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn every_replica_gets_knatives_frames_from_the_first_request_to_the_last() {
    let routes = [route("app", &[], None)];
    let mut replicas = [Feed::start(&routes).await, Feed::start(&routes).await];
    let activator = replicas[0].activator(&["--daemon", &replicas[1].address.to_string()]).await;
    let links =
        async || (activator.process.log().matches("connected to the daemon").count() == 4).then_some(());
    crate::support::poll(links).await.expect("two links to each replica");

    let requests = activator.client(Version::HTTP_11).await.get_many(5);
    for replica in &mut replicas {
        let Report { namespace, revision, stat } = replica.report().await;
        assert_eq!((&*namespace, &*revision, stat.concurrency, stat.rps), ("shop", "app", 1.0, 1.0));
        assert!(stat.pod_name.starts_with("pod-1"), "{}", stat.pod_name);
        replica.hears_of(5.0).await;
    }
    drop(requests);
    for replica in &mut replicas {
        replica.hears_of(0.0).await;
    }
}

#[tokio::test]
async fn it_waits_for_a_daemon_keeps_its_view_without_one_and_reconnects() {
    let (address, mut app) = (own_address(), App::start().await);
    let activator = Proxy::activator(address, &[]).await;
    let client = activator.client(Version::HTTP_11).await;
    assert_eq!(client.get("/").outcome().await, "503 no_routes");
    activator.readiness_becomes(503).await;
    let routes = [route("app", &[app.address], Some(1)), route("old", &[], None)];
    let feed = Feed::start_at(address, &routes).await;
    activator.readiness_becomes(200).await;

    drop(feed);
    activator.shows("connected_daemons", &[], 0).await;
    activator.readiness_becomes(200).await;
    let _requests = (client.get_many(2), app.next().await);
    activator.has(1, 1).await;
    let for_the_old = client.get_with("/", &[("host", "old.shop")]);
    activator.shows("waiting_requests", &[("revision", "old")], 1).await;

    let mut feed = Feed::start_at(address, &routes[..1]).await;
    feed.hears_of(2.0).await;
    assert_eq!(for_the_old.outcome().await, "503 removed");
}

#[tokio::test]
async fn the_daemon_counts_knatives_frames_and_survives_bad_and_oversized_ones() {
    let pod = Pod::start(Answer::load(0.0)).await;
    let control = Control::start([revision("app", [&pod])]).await;
    let report = |revision: &str| Report {
        namespace: "shop".to_owned(),
        revision: revision.to_owned(),
        stat: Stat { pod_name: "activator-1".to_owned(), concurrency: 40.0, ..Stat::default() },
    };
    for (path, size) in [("/", (4 << 20) + 1), ("/feed", 5000)] {
        let mut socket = open(&control, path, &[]).await.unwrap();
        // The daemon may hang up as soon as it has read the length. The ping would show that it had not.
        let _ = socket.send(Message::binary(vec![0; size])).await;
        let _ = socket.send(Message::Ping("there?".into())).await;
        while let Some(Ok(message)) = soon(socket.next()).await {
            assert!(!message.is_pong(), "{path} took {size} bytes");
        }
    }
    let mut socket = open(&control, "/", &[]).await.unwrap();
    socket.send(Message::binary(vec![0xff; 9])).await.unwrap();
    let frame = Reports { reports: vec![report("none"), report("app")] }.encode_to_vec();
    socket.send(Message::binary(frame)).await.unwrap();
    let counted = |page: &crate::support::Page| {
        ["ok", "unknown_revision", "invalid"]
            .iter()
            .all(|it| page.value(REPORTS, &[("result", it)]) == Some(1.0))
    };
    control.daemon.eventually("one report of each kind", counted).await;
    control.daemon.eventually("the load", |page| page.of("app", "stable_load") > Some(0.0)).await;
}

#[tokio::test]
async fn with_a_token_only_those_who_have_it_get_in() {
    let address = own_address();
    let section = json!({"activators": {"listen": address, "token": "open-sesame"}});
    let daemon = Daemon::run(&with(config([listed(&[own_address()], json!({}))]), section)).await;
    let control = Control { daemon, address };
    let right = ("authorization", "Bearer open-sesame");
    for path in ["/", "/feed"] {
        assert_eq!(open(&control, path, &[]).await.err(), Some(401));
        assert_eq!(open(&control, path, &[("authorization", "Bearer open")]).await.err(), Some(401));
        assert_eq!(open(&control, path, &[right, ("origin", "http://shop.test")]).await.err(), Some(403));
        assert_eq!(open(&control, path, &[right]).await.err(), None);
    }
    let refused = Proxy::activator(address, &["--token", "open-barley"]).await;
    refused.process.eventually_logs("401").await;
    refused.readiness_becomes(503).await;
    let admitted = Proxy::activator(address, &["--token", "open-sesame\n"]).await;
    admitted.readiness_becomes(200).await;
    let logs = [control.daemon.log(), refused.process.log(), admitted.process.log()].concat();
    assert!(!logs.contains("open-"), "{logs}");
}

#[tokio::test]
async fn off_loopback_the_feed_takes_a_token_or_a_client_certificate() {
    let own = Ca::new().issue();
    let tls = [
        "--daemon-ca",
        &own.ca,
        "--daemon-name=localhost",
        "--client-cert",
        &own.cert,
        "--client-key",
        &own.key,
    ];
    for (keys, flags, is_fed) in [
        (json!({}), &[][..], false),
        (json!({"tls": own.pair()}), &tls, false),
        (json!({"tls": own.all()}), &tls, true),
        (json!({"token": "sesame"}), &["--token=sesame"], true),
    ] {
        let section = json!({"activators": with(json!({"listen": "0.0.0.0:0"}), keys)});
        let daemon = Daemon::run(&with(config([listed(&[own_address()], json!({}))]), section)).await;
        let port = logged_address(&daemon, "taking activators").await.port();
        let activator = Proxy::activator(([127, 0, 0, 1], port).into(), flags).await;
        if !is_fed {
            activator.process.eventually_logs("needs activators.token").await;
        }
        activator.readiness_becomes(if is_fed { 200 } else { 503 }).await;
        assert_eq!(daemon.log().contains("gives no feed"), !is_fed);
    }
}

#[tokio::test]
async fn the_listener_is_off_by_default_and_the_main_one_takes_no_activator() {
    let daemon = Daemon::run(&config([listed(&[own_address()], json!({}))])).await;
    assert!(!daemon.log().contains("taking activators"));
    let control = Control { address: daemon.address(), daemon };
    for path in ["/", "/feed"] {
        assert!(open(&control, path, &[]).await.is_err());
    }
}
