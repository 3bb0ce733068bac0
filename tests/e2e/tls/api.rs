//! The daemon's API, `status`, `check`, and renewal.

use std::fs;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Client, counts, faulty, status};
use crate::support::pki::Ca;
use crate::support::{Daemon, Outcome, Scratch, burstscale, config, poll, with};

#[track_caller]
fn assert_fails(outcome: &Outcome, cause: &str) {
    assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "no {cause:?} in {outcome}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[tokio::test]
async fn only_health_is_open_to_a_client_without_tls_or_without_its_certificate() {
    let ca = Ca::new();
    let (own, stranger) = (ca.issue(), Ca::new().issue());
    let daemon = Daemon::run(&with(config([]), json!({"tls": own.all()}))).await;
    let (address, anonymous) = (daemon.address(), Client::trusting(&own));
    // These hold no other client up.
    let _silent =
        futures_util::future::try_join_all((0..20).map(|_| TcpStream::connect(address))).await.unwrap();
    for path in ["/healthz", "/readyz"] {
        assert_eq!(daemon.get(path).await, "ok\n");
        assert_eq!(anonymous.get(address, path, &[]).await, "200 ok\n");
    }
    for path in ["/", "/metrics", "/api/v1/revisions", "/healthz/../metrics"] {
        assert_eq!(daemon.request(path).send().await.unwrap().status(), 400);
        assert_eq!(anonymous.get(address, path, &[]).await, "403 this port wants a client certificate\n");
    }
    let refused = Client::new(&own, Some(&stranger)).get(address, "/metrics", &[]).await;
    assert!(refused.contains("UnknownCA"), "{refused}");

    let trust = ["--daemon-ca", &own.ca];
    let showing = |it: &super::Secret| {
        status(&daemon, &[trust[0], trust[1], "--client-cert", &it.cert, "--client-key", &it.key])
    };
    showing(&own).text();
    assert_fails(&showing(&stranger), "it takes our certificate for an unknown CA's");
    assert_fails(&showing(&ca.issue_dated(2000, 2001)), "it finds our certificate expired");
    assert_fails(&status(&daemon, &trust), "it wants a client certificate");
    assert_fails(&status(&daemon, &[]), "it speaks TLS on this port, and was sent plain HTTP");
    let page = Client::new(&own, Some(&own)).page(&daemon).await;
    for reason in ["not_tls", "no_certificate", "unknown_ca", "expired"] {
        assert!(
            page.value(super::FAILURES, &[("side", "listener"), ("reason", reason)]) > Some(0.0),
            "{reason}"
        );
    }
}

#[tokio::test]
async fn status_and_check_name_what_is_wrong_with_a_certificate() {
    let (ca, files) = (Ca::new(), Scratch::new());
    let good = ca.issue();
    let check =
        |tls| Outcome::of(burstscale(&["check", "--config"]).arg(files.write("c.yaml", json!({"tls": tls}))));
    for (secret, reason, words) in faulty(&ca) {
        let daemon = Daemon::run(&with(config([]), json!({"tls": secret.pair()}))).await;
        assert_fails(&status(&daemon, &["--daemon-ca", &good.ca]), words);
        match reason {
            "wrong_name" => {
                status(&daemon, &["--daemon-ca", &good.ca, "--daemon-name=other.test"]).text();
            }
            "expired" | "not_yet_valid" => {
                check(secret.pair()).assert_bad_input(&[&secret.cert, words]);
                daemon.eventually_logs(words).await;
            }
            "ca_as_leaf" => assert!(check(secret.pair()).stderr.contains(words)),
            _ => {}
        }
    }
    let plain = Daemon::run(&config([])).await;
    assert_fails(&status(&plain, &["--daemon-ca", &good.ca]), "it does not speak TLS on this port");
    counts(&plain, "listener", "unexpected_tls").await;

    assert_eq!(check(good.all()).stderr, "");
    check(json!({"cert": good.cert, "key": files.path("typo")})).assert_bad_input(&["typo: No such file"]);
    let other = ca.issue();
    check(json!({"cert": good.cert, "key": other.key})).assert_bad_input(&["is not the key of"]);
    let elsewhere = check(json!({"cert": files.path("a"), "key": files.path("b")}));
    assert!(elsewhere.code == Some(0) && elsewhere.stderr.contains("was not checked"), "{elsewhere}");
    Outcome::of(burstscale(&["run", "--config"]).arg(files.path("c.yaml")))
        .assert_bad_input(&["tls: ", "No such file"]);
}

#[tokio::test]
async fn a_renewal_reaches_new_connections_leaves_open_ones_and_if_bad_is_not_taken_up() {
    let (old_ca, new_ca) = (Ca::new(), Ca::new());
    let (mounted, old, new) = (old_ca.issue(), old_ca.issue(), new_ca.issue_dated(2000, 3000));
    let daemon = Daemon::run(&with(config([]), json!({"tls": mounted.all()}))).await;
    let (address, old_client, new_client) =
        (daemon.address(), Client::new(&old, Some(&old)), Client::new(&new, Some(&new)));
    let mut open = old_client.handshake(address).await.unwrap();
    let mut still_answers = async || {
        open.write_all(b"HEAD /metrics HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(open.read_u8().await.unwrap());
        }
        assert!(head.starts_with(b"HTTP/1.1 200"));
    };
    let mut logs = async |fragment: &str, times: usize| {
        let logged = async || {
            still_answers().await;
            (daemon.log().matches(fragment).count() == times).then_some(())
        };
        poll(logged).await.expect(fragment);
    };
    let of_the_file = async |client: &Client, series: &str| {
        client.page(&daemon).await.value(series, &[("file", &mounted.cert)])
    };

    let [_, old_key, old_roots] = mounted.texts();
    mounted.swap([new.texts()[0].clone(), old_key, old_roots]);
    logs("cannot take up a renewed file; the old one stays in use", 1).await;
    assert!(daemon.log().contains("is not the key of"));
    assert_eq!(of_the_file(&old_client, "burstscale_tls_last_reload_successful").await, Some(0.0));

    mounted.swap(new.texts());
    logs("took up a renewed file", 2).await;
    assert_eq!(of_the_file(&new_client, "burstscale_tls_last_reload_successful").await, Some(1.0));
    assert_eq!(
        of_the_file(&new_client, "burstscale_tls_expiry_timestamp_seconds").await,
        Some(32_503_680_000.0)
    );
    let refused = Client::new(&new, Some(&old)).get(address, "/metrics", &[]).await;
    assert!(refused.contains("UnknownCA"), "{refused}");
    still_answers().await;
}

#[tokio::test]
async fn the_token_guards_all_but_health_and_the_empty_page_and_is_renewed() {
    let files = Scratch::new();
    let (file, wrong) = (files.write("token", "first\n"), files.write("wrong", "firs"));
    let daemon = Daemon::run(&with(config([]), json!({"token-file": file}))).await;
    let with_token =
        async |path, token| daemon.request(path).bearer_auth(token).send().await.unwrap().status();
    for (path, without) in
        [("/", 200), ("/healthz", 200), ("/readyz", 200), ("/metrics", 401), ("/api/v1/revisions", 401)]
    {
        assert_eq!(daemon.request(path).send().await.unwrap().status(), without, "{path}");
        assert_eq!(with_token(path, "first").await, 200, "{path}");
    }
    assert_eq!(with_token("/api/v1/revisions/shop/app", "firs").await, 401);
    status(&daemon, &["--token-file", file.to_str().unwrap()]).text();
    assert_fails(&status(&daemon, &["--token-file", wrong.to_str().unwrap()]), "does not accept the token");
    assert_fails(&status(&daemon, &[]), "it wants a token");

    fs::write(&file, "").unwrap();
    daemon.eventually_logs("the old one stays in use").await;
    assert_eq!([with_token("/metrics", "first").await, with_token("/metrics", "").await], [200, 401]);
    fs::write(&file, "second").unwrap();
    daemon.eventually_logs("took up a renewed file").await;
    assert_eq!([with_token("/metrics", "first").await, with_token("/metrics", "second").await], [401, 200]);
    assert!(!daemon.log().contains("first") && !daemon.log().contains("second"));
}

#[tokio::test]
async fn a_root_that_has_expired_vouches_for_nobody() {
    let (good, lapsed, files) = (Ca::new().issue(), Ca::until(2021).issue(), Scratch::new());
    let both = files.write("both", [&good, &lapsed].map(|it| it.texts()[2].clone()).concat());
    let daemon = Daemon::run(&with(config([]), json!({"tls": with(good.pair(), json!({"ca": both}))}))).await;
    let get =
        async |daemon: &Daemon, own, path| Client::new(&good, own).get(daemon.address(), path, &[]).await;
    assert!(get(&daemon, Some(&good), "/metrics").await.starts_with("200"));
    assert!(get(&daemon, Some(&lapsed), "/metrics").await.contains("UnknownCA"));

    let daemon =
        Daemon::run(&with(config([]), json!({"tls": with(good.pair(), json!({"ca": lapsed.ca}))}))).await;
    assert!(get(&daemon, Some(&lapsed), "/metrics").await.starts_with("403"));
    assert_eq!(get(&daemon, None, "/healthz").await, "200 ok\n");

    let daemon = Daemon::run(&with(config([]), json!({"tls": lapsed.pair()}))).await;
    assert_fails(&status(&daemon, &["--daemon-ca", &lapsed.ca]), "its last CA expired at 2021");
}
