//! Client to activator or local ingress, activator to sidecar, and activator to daemon.

use futures_util::future::join_all;
use http::{HeaderMap, Response, Version};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Client, counts, faulty, status_shows, text};
use crate::request_path::app::App;
use crate::request_path::client::{self, BOTH, full, next_chunk, soon, streamed};
use crate::request_path::feed::{Feed, route};
use crate::request_path::proxy::{Proxy, logged_address};
use crate::support::pki::{Ca, Secret};
use crate::support::{Answer, BINARY, Daemon, Outcome, Pod, burstscale, config, poll, revision, with};

/// An app behind a sidecar that serves only clients of the CA, behind an activator that serves anyone.
pub struct Path {
    pub app: App,
    pub own: Secret,
    pub activator: Proxy,
    sidecar: Proxy,
    _feed: Feed,
}

impl Path {
    pub async fn start(ca: &Ca, flags: &[&str]) -> Self {
        let (app, own) = (App::start().await, ca.issue());
        let sidecar =
            Proxy::sidecar(app.address, 0, &[&own.flags()[..], &["--tls-ca", &own.ca]].concat()).await;
        let feed =
            Feed::start(&[with(route("app", &[sidecar.address], None), json!({"hosts": ["localhost"]}))])
                .await;
        let activator = feed.activator(&[&own.flags()[..], &["--pod-ca", &own.ca], flags].concat()).await;
        Self { app, own, activator, sidecar, _feed: feed }
    }
}

#[tokio::test]
async fn the_app_gets_the_protocol_that_alpn_chose_and_hears_that_it_was_https() {
    let both = ["h2", "http/1.1"];
    for (flags, offers, version) in [
        (&[][..], &both[..], Version::HTTP_11),
        (&[], &["h2"], Version::HTTP_2),
        (&["--prefer-h2"], &both, Version::HTTP_2),
        (&["--prefer-h2"], &[], Version::HTTP_11),
    ] {
        let mut path = Path::start(&Ca::new(), flags).await;
        let client = Client::trusting(&path.own).offering(offers);
        let (answer, ()) =
            tokio::join!(client.get(path.activator.address, "/", &[("forwarded", "for=a")]), async {
                let call = path.app.next().await;
                assert_eq!(call.request.version(), version, "{flags:?} {offers:?}");
                assert_eq!(call.header("x-forwarded-proto"), Some("https"));
                assert!(call.header("forwarded").unwrap().starts_with("for=a, for=127.0.0.1;proto=https"));
                assert_ne!(call.request.uri().scheme_str(), Some("https"), "the last hop is plain");
                call.ok();
            });
        assert_eq!(answer, "200 ok");
    }
}

#[tokio::test]
async fn a_request_overflows_in_tls_or_else_waits_at_the_pod() {
    for (offer, is_trusted) in [("http/1.1", true), ("h2", true), ("http/1.1", false)] {
        let (ca, stranger, mut app, feed) =
            (Ca::new(), Ca::new().issue(), App::start().await, Feed::start(&[]).await);
        let own = ca.issue();
        let mutual = [&own.flags()[..], &["--tls-ca", &own.ca, "--plain-stats"]].concat();
        let activator = feed.activator(&[&mutual[..], &["--pod-ca", &own.ca]].concat()).await;
        let to = format!("--overflow=localhost:{}", activator.address.port());
        let flags = [&own.flags()[..], &["--plain-stats", "--revision=shop/app", &to]].concat();
        Outcome::of(burstscale(&["sidecar"]).args(&flags)).assert_bad_input(&["--overflow-ca"]);
        let trusted = if is_trusted { &own.ca } else { &stranger.ca };
        let sidecar =
            Proxy::sidecar(app.address, 1, &[&flags[..], &["--overflow-ca", trusted]].concat()).await;
        feed.send(route("app", &[sidecar.address], Some(1)));
        activator.shows("ready_pods", &[], 1).await;

        let client = Client::trusting(&own).offering(&[offer]);
        let (answers, ()) =
            tokio::join!(join_all([0, 1].map(|_| client.get(sidecar.address, "/", &[]))), async {
                sidecar.has(1, 1).await;
                app.next().await.ok();
                let call = app.next().await;
                assert_eq!(call.header("x-forwarded-proto"), Some("https"));
                call.ok();
            });
        assert_eq!(answers, ["200 ok", "200 ok"]);
        sidecar.shows("overflowed_requests_total", &[], is_trusted.into()).await;
    }
}

#[tokio::test]
async fn a_stream_in_both_directions_outlasts_a_change_of_ca() {
    let mut path = Path::start(&Ca::new(), &[]).await;
    let ((upload, body), client) = (streamed(), Client::trusting(&path.own).offering(&["h2"]));
    let (response, (mut received, download)) =
        tokio::join!(client.send(path.activator.address, "/", &[], body), async {
            path.app.next().await.stream("application/grpc")
        });
    let mut response = response.unwrap().into_body();
    path.own.swap(Ca::new().issue().texts());
    for proxy in [&path.activator, &path.sidecar] {
        poll(async || (proxy.process.log().matches("took up a renewed file").count() == 2).then_some(()))
            .await
            .unwrap();
    }
    upload.write("up");
    assert_eq!(next_chunk(&mut received).await, "up");
    download.write("down");
    assert_eq!(next_chunk(&mut response).await, "down");
    download.end_with(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]));
    assert_eq!(soon(response.collect()).await.unwrap().trailers().unwrap()["grpc-status"], "0");

    let renewed = Client::trusting(&path.own);
    let (answer, ()) =
        tokio::join!(renewed.get(path.activator.address, "/", &[]), async { path.app.next().await.ok() });
    assert_eq!(answer, "200 ok");
}

#[tokio::test]
async fn large_bodies_arrive_whole_and_an_early_answer_is_not_lost() {
    let (mut path, large) = (Path::start(&Ca::new(), &[]).await, "0123456789abcdef".repeat(1 << 19));
    for offer in ["http/1.1", "h2"] {
        let (client, address) = (Client::trusting(&path.own).offering(&[offer]), path.activator.address);
        let (response, ()) = tokio::join!(client.send(address, "/", &[], full(large.clone())), async {
            let mut call = path.app.next().await;
            let body = soon(call.request.body_mut().collect()).await.unwrap().to_bytes();
            call.answer(Response::new(full(body)));
        });
        assert!(text(response.unwrap()).await == large, "{offer}");
    }
    let mut stream = Client::trusting(&path.own).handshake(path.activator.address).await.unwrap();
    let head = format!("POST / HTTP/1.1\r\nHost: app.shop\r\nContent-Length: {}\r\n\r\n", large.len());
    stream
        .write_all(format!("{head}{}", &large[..1 << 15]).as_bytes())
        .await
        .and(stream.flush().await)
        .unwrap();
    path.app.next().await.answer(Response::builder().status(413).body(full("")).unwrap());
    let mut status = [0; 12];
    soon(stream.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn an_upgraded_connection_carries_both_directions() {
    let mut path = Path::start(&Ca::new(), &[]).await;
    let mut ours = Client::trusting(&path.own).handshake(path.activator.address).await.unwrap();
    ours.write_all(b"GET / HTTP/1.1\r\nHost: app.shop\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
        .await
        .unwrap();
    let mut call = path.app.next().await;
    let theirs = hyper::upgrade::on(&mut call.request);
    let switch =
        Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
    call.answer(switch.body(full("")).unwrap());
    let (mut theirs, mut heard) = (TokioIo::new(soon(theirs).await.unwrap()), String::new());
    ours.write_all(b"ping").await.and(ours.shutdown().await).unwrap();
    soon(theirs.read_to_string(&mut heard)).await.unwrap();
    theirs.write_all(format!("{heard} pong").as_bytes()).await.and(theirs.shutdown().await).unwrap();
    soon(ours.read_to_string(&mut heard)).await.unwrap();
    assert!(heard.ends_with("\r\n\r\nping pong"), "{heard}");
}

#[tokio::test]
async fn a_sidecar_with_a_ca_lets_no_stranger_through_and_the_kubelet_still_sees_its_health() {
    let path = Path::start(&Ca::new(), &[]).await;
    let probe = [("user-agent", "kube-probe/1.34")];
    let refused = Client::trusting(&path.own).get(path.sidecar.address, "/healthz", &probe).await;
    assert!(refused.contains("CertificateRequired"), "{refused}");
    for version in BOTH {
        let plain = client::Client::new(path.sidecar.address, version).await;
        assert_eq!(plain.get_with("/healthz", &probe).outcome().await, "400 not_tls");
    }
    assert_eq!(path.app.untaken(), 0);
    path.sidecar.readiness_becomes(200).await;
    let knatives = Client::new(&path.own, Some(&path.own));
    assert_eq!(knatives.get(path.sidecar.address, "/", &[("k-network-probe", "queue")]).await, "200 queue");
}

#[tokio::test]
async fn a_request_for_a_faulty_pod_is_held_as_load_and_then_told_the_cause() {
    let (ca, app) = (Ca::new(), App::start().await);
    let (own, faults) = (ca.issue(), faulty(&ca));
    let sidecar = async |flags: &[&str]| Proxy::sidecar(app.address, 0, flags).await;
    let mut pods = join_all(faults.iter().map(async |it| (sidecar(&it.0.flags()).await, it.1, it.2))).await;
    pods.push((sidecar(&[]).await, "not_tls", "it does not speak TLS on this port"));
    pods.push((
        sidecar(&[&own.flags()[..], &["--tls-ca", &own.ca]].concat()).await,
        "no_certificate",
        "it wants a client certificate",
    ));
    let name = |reason: &str| reason.replace('_', "-");
    let mut feed =
        Feed::start(&Vec::from_iter(pods.iter().map(|it| route(&name(it.1), &[it.0.address], None)))).await;
    let activator = feed.activator(&["--pod-ca", &own.ca, "--timeout=3s"]).await;
    let client = activator.client(Version::HTTP_11).await;
    let requests = Vec::from_iter(
        pods.iter().map(|it| client.get_with("/", &[("host", &format!("{}.shop", name(it.1)))])),
    );
    for ((_, reason, words), request) in pods.iter().zip(requests) {
        let answer = text(request.response().await).await;
        assert!(answer.contains(words), "{reason}: {answer}");
        counts(&activator.process, "client", reason).await;
        activator.process.eventually_logs(words).await;
    }
    feed.hears_of(1.0).await;
    assert_eq!(app.untaken(), 0);
}

#[tokio::test]
async fn a_plain_activator_passes_over_a_pod_that_speaks_only_tls() {
    let (own, mut app) = (Ca::new().issue(), App::start().await);
    let strict = Proxy::sidecar(app.address, 0, &own.flags()).await;
    let plain = Proxy::sidecar(app.address, 0, &[]).await;
    let routes =
        [route("app", &[strict.address, plain.address], None), route("strict", &[strict.address], None)];
    let feed = Feed::start(&routes).await;
    let activator = feed.activator(&["--timeout=3s"]).await;
    let client = activator.client(Version::HTTP_11).await;
    let (_requests, _calls) = (client.get_many(6), app.take(6).await);
    let answer = text(client.get_with("/", &[("host", "strict.shop")]).response().await).await;
    assert!(answer.contains("it speaks TLS on this port"), "{answer}");
    counts(&activator.process, "client", "unexpected_tls").await;
}

#[tokio::test]
async fn reports_and_routes_travel_in_tls_and_both_ends_say_why_not() {
    let (own, pod, mut app) = (Ca::new().issue(), Pod::start(Answer::load(0.0)).await, App::start().await);
    let routed = with(revision("app", [&pod]), json!({"request-port": app.address.port()}));
    let section = json!({"activators": {"listen": "127.0.0.1:0", "token": "sesame", "tls": own.all()}});
    let daemon = Daemon::run(&with(config([routed]), section)).await;
    let feed = logged_address(&daemon, "taking activators").await;
    for (flags, its_words, the_daemons) in [
        (&[][..], "it speaks TLS on this port", "it sent plain HTTP"),
        (&["--daemon-ca", &own.ca], "it wants a client certificate", "it showed no client certificate"),
        (&["--daemon-ca", &own.ca, "--daemon-name=a.test"], "a.test is wanted", "perhaps for a wrong name"),
    ] {
        let activator = Proxy::activator(feed, &[flags, &["--token=sesame"]].concat()).await;
        activator.process.eventually_logs(its_words).await;
        let readiness =
            async || activator.process.request("/readyz").send().await.unwrap().text().await.unwrap();
        poll(async || readiness().await.contains(its_words).then_some(())).await.expect(its_words);
        status_shows(&daemon, "shop/app", the_daemons).await;
    }
    let flags =
        ["--token=sesame", "--daemon-ca", &own.ca, "--client-cert", &own.cert, "--client-key", &own.key];
    let activator = Proxy::activator(feed, &flags).await;
    activator.readiness_becomes(200).await;
    let (_request, _call) = (activator.client(Version::HTTP_11).await.get("/"), app.next().await);
    daemon.reaches("app", &[("panic_load", 1.0)]).await;
}

#[tokio::test]
async fn a_reload_gives_a_local_ingress_tls_unless_its_files_are_bad() {
    let own = Ca::new().issue();
    let app = |tls| {
        config([
            json!({"name": "app", "command": [BINARY, "example-app"], "listen": "127.0.0.1:0", "tls": tls}),
        ])
    };
    let daemon = Daemon::run(&app(json!(null))).await;
    let (door, client) = (logged_address(&daemon, "taking requests").await, Client::trusting(&own));
    daemon.rewrite_config(app(own.pair()));
    let works = async || client.get(door, "/", &[]).await.starts_with("200 ").then_some(());
    poll(works).await.expect("it never spoke TLS");
    let plain = client::Client::new(door, Version::HTTP_11).await;
    poll(async || (plain.get("/").outcome().await == "400 not_tls").then_some(())).await.unwrap();

    daemon.rewrite_config(app(json!({"cert": own.key, "key": own.cert})));
    daemon.eventually_logs("holds no certificate in PEM").await;
    assert_eq!((works().await, daemon.page().await.reloads("error")), (Some(()), 1.0));
}

#[test]
fn flags_that_would_protect_less_than_they_seem_to_are_refused() {
    let own = Ca::new().issue();
    let [cert, key] = [format!("--tls-cert={}", own.cert), format!("--tls-key={}", own.key)];
    for (args, cause) in [
        (&["sidecar", "--tls-ca", &own.ca][..], "--tls-cert"),
        (&["sidecar", &cert], "--tls-key"),
        (&["sidecar", &cert, &key, "--tls-ca", &own.ca, "--allow-plain"], "--allow-plain"),
        (&["sidecar", &cert, &key, "--tls-ca", &own.key], "holds no certificate"),
        (&["activator", "--daemon=wss://127.0.0.1:1"], "--daemon-ca"),
        (&["activator", "--daemon=ws://127.0.0.1:1", "--daemon-ca", &own.ca], "is plain"),
        (&["activator", "--pod-name=a.test"], "--pod-ca"),
        (&["activator", "--client-cert", &own.cert, "--client-key", &own.key], "never be shown"),
        (&["status", "--daemon=http://127.0.0.1:1", "--daemon-ca", &own.ca], "is plain"),
        (&["knative", "status", "--daemon-ca", &own.ca], "take --daemon"),
    ] {
        Outcome::of(&mut burstscale(args)).assert_bad_input(&[cause]);
    }
}
