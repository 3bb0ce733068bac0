//! Real clients, each with a TLS of its own.

use std::process::Stdio;

use http::HeaderMap;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::requests::Path;
use crate::request_path::client::{next_chunk, soon};
use crate::support::pki::Ca;
use crate::support::{Answer, Browser, Daemon, Pod, Prometheus, Scratch, config, revision, with};

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_gets_through_in_both_versions_of_tls_and_of_http() {
    let mut path = Path::start(&Ca::new(), &["--prefer-h2"]).await;
    for (flags, expected) in [(&["--tls-max", "1.2", "--http1.1"][..], "ok 1.1"), (&["--tlsv1.3"], "ok 2")] {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "--noproxy", "*", "-w", " %{http_version}", "--cacert", &path.own.ca])
            .args(flags);
        curl.arg(format!("https://localhost:{}/", path.activator.address.port())).kill_on_drop(true);
        let (output, ()) = tokio::join!(curl.output(), async { path.app.next().await.ok() });
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), expected);
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn a_grpc_client_streams_both_ways_through_an_activator_and_a_sidecar() {
    let (mut path, files) = (Path::start(&Ca::new(), &[]).await, Scratch::new());
    let service = "syntax = 'proto3'; message Line { string text = 1; } service Echo { rpc Chat(stream Line) returns (stream Line); }";
    files.write("echo.proto", service);
    let mut client = Command::new("grpcurl")
        .args(["-proto", "echo.proto", "-cacert", &path.own.ca, "-authority", "localhost", "-d", "@"])
        .args([&path.activator.address.to_string(), "Echo/Chat"])
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .current_dir(files.path(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("grpcurl is not on the PATH");
    let (mut input, mut output) =
        (client.stdin.take().unwrap(), BufReader::new(client.stdout.take().unwrap()).lines());
    let (mut received, answers) = path.app.next().await.stream("application/grpc");
    for word in ["first", "second"] {
        input.write_all(format!("{}\n", json!({"text": word})).as_bytes()).await.unwrap();
        answers.write(next_chunk(&mut received).await);
        while !soon(output.next_line()).await.unwrap().unwrap().contains(word) {}
    }
    drop(input);
    answers.end_with(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]));
    assert!(soon(client.wait()).await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_scrapes_with_a_client_certificate_and_a_token() {
    let (own, pod, files) = (Ca::new().issue(), Pod::start(Answer::load(7.0)).await, Scratch::new());
    let token = files.write("token", "sesame\n");
    let daemon =
        Daemon::run(&with(config([revision("app", [&pod])]), json!({"tls": own.all(), "token-file": token})))
            .await;
    let mut scraping = Prometheus::config(&[daemon.address()]);
    let job = &mut scraping["scrape_configs"][0];
    *job = with(
        job.take(),
        json!({
            "scheme": "https",
            "tls_config": {"ca_file": own.ca, "cert_file": own.cert, "key_file": own.key},
            "authorization": {"credentials_file": token},
        }),
    );
    let prometheus = Prometheus::start(&scraping).await;
    prometheus.eventually("burstscale_stable_load == 7").await;
    prometheus.eventually("burstscale_tls_expiry_timestamp_seconds > time()").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_asks_for_the_token() {
    let (pod, files) = (Pod::start(Answer::load(7.0)).await, Scratch::new());
    let daemon = Daemon::run(&with(
        config([revision("app", [&pod])]),
        json!({"token-file": files.write("token", "sesame")}),
    ))
    .await;
    let browser = Browser::open(&daemon).await;
    browser.shows("#trouble:not([hidden])", "wants a token").await;
    browser.type_into("#token", "ses").await;
    browser.click("#use-token").await;
    browser.shows("#trouble:not([hidden])", "does not accept").await;
    browser.evaluate("document.querySelector(arguments[0]).value = ''", "#token").await;
    browser.type_into("#token", "sesame\u{e007}").await;
    browser.shows("#revisions tr", "shop/app 1 1 7.0").await;
    assert_eq!(browser.evaluate("document.querySelector(arguments[0]).offsetHeight", "#sign-in").await, 0);

    browser.click("#gauges").await;
    browser.follow_new_tab().await;
    browser.shows("body", "burstscale_excess_burst_capacity{").await;
}
