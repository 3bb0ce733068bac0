//! A JSON line for each request.

use std::fs;
use std::path::Path;
use std::process::Command;

use http::{Response, Version};
use serde_json::{Value, json};

use super::app::App;
use super::client::{BOTH, assert_all_succeed, full, read_until_closed, send_raw};
use super::proxy::Proxy;
use super::responses::{Chain, fail};
use crate::support::{
    BINARY, Daemon, LocalIngress, Outcome, Scratch, assert_fields, burstscale, config, json_lines, poll, with,
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn flag(path: &Path) -> String {
    format!("--access-log={}", path.display())
}

/// Waits for `count` lines, and gives them in order of arrival.
async fn lines(path: &Path, count: usize) -> Vec<Value> {
    let read = async || fs::read_to_string(path).ok().filter(|text| text.matches('\n').count() >= count);
    let mut lines = json_lines(&poll(read).await.expect("too few lines were logged"));
    assert_eq!(lines.len(), count, "{lines:?}");
    lines.sort_by_key(|line| line["time"].to_string());
    lines
}

fn wait(line: &Value) -> f64 {
    let [wait, duration] = ["wait_seconds", "duration_seconds"].map(|key| line[key].as_f64().unwrap());
    assert!(wait <= duration, "{line}");
    wait
}

#[tokio::test]
async fn a_line_tells_what_the_client_got_and_holds_no_secret() {
    let files = Scratch::new();
    let path = files.path("access.log");
    let mut chain = Chain::start(&[], &[&flag(&path)]).await;
    let traceparent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    let headers = [("traceparent", &*traceparent), ("authorization", "Bearer secret"), ("cookie", "secret")];
    for version in BOTH {
        let request = chain.activator.client(version).await.get_with("/cart?token=secret", &headers);
        let call = chain.app.next().await;
        assert_eq!(call.header("burstscale-logged"), None);
        fail(call);
        assert!(!request.response().await.headers().contains_key("burstscale-receipt"));
    }
    let hung_up =
        chain.activator.client(Version::HTTP_11).await.get_with("/", &[("traceparent", "00-secret-1-01")]);
    drop(chain.app.next().await);
    assert_eq!(hung_up.outcome().await, "502 upstream_error");
    let odd = "GET /\"\\é HTTP/1.1\r\nHost: user:secret@other\r\nConnection: close\r\n\r\n";
    read_until_closed(send_raw(chain.activator.address, odd).await).await;
    drop(chain.open_a_websocket().await);

    let lines = lines(&path, 5).await;
    let failed = json!({
        "proxy": "activator", "namespace": "shop", "revision": "app", "pod": "pod-1", "client": "127.0.0.1",
        "method": "GET", "host": "app.shop", "path": "/cart", "status": 500, "trace_id": TRACE,
    });
    assert_fields(&lines[0], &with(failed.clone(), json!({"reason": null})));
    assert_fields(&lines[1], &failed);
    assert_fields(&lines[2], &json!({"status": 502, "reason": "upstream_error", "trace_id": null}));
    assert_fields(
        &lines[3],
        &json!({"status": 404, "reason": "unknown_revision", "host": "other", "path": "/\"\\é"}),
    );
    assert_fields(&lines[4], &json!({"status": 101, "path": "/ws", "pod": "pod-1"}));
    assert!(!fs::read_to_string(&path).unwrap().contains("secret"));
}

#[tokio::test]
async fn an_overflowed_request_has_its_wait_in_the_first_line_and_is_simulated_once() {
    for version in BOTH {
        let files = Scratch::new();
        let [sidecar, activator] = ["sidecar.log", "activator.log"].map(|name| files.path(name));
        let mut chain = Chain::start(&[&flag(&sidecar)], &[&flag(&activator)]).await;
        let client = chain.sidecar.client(version).await;
        let (first, call) = (client.get("/first"), chain.app.next().await);
        let second = client.get("/second");
        chain.sidecar.has(1, 1).await;
        call.ok();
        chain.app.next().await.ok();
        assert_all_succeed([first, second]).await;

        let [first, second, served] = &lines(&sidecar, 3).await[..] else { unreachable!() };
        let passed = &lines(&activator, 1).await[0];
        assert_eq!(
            [first, second, passed, served].map(|line| line["repeat"] == true),
            [false, false, true, true]
        );
        assert!(wait(first) == 0.0 && wait(served) > 0.0 && wait(second) > 0.0, "{first} {second} {served}");
        assert_fields(second, &json!({"path": "/second", "pod": "pod-1", "status": 200}));
        let simulated =
            Outcome::of(burstscale(&["simulate", "--output=json"]).args([sidecar, activator])).json();
        assert_eq!(simulated[0]["requests"], 2, "{}", simulated[0]);
    }
}

#[tokio::test]
async fn an_activator_does_not_claim_to_know_the_wait_of_a_client_that_left_a_pods_queue() {
    let files = Scratch::new();
    let path = files.path("access.log");
    let mut chain = Chain::start(&[], &[&flag(&path)]).await;
    let _direct = (chain.sidecar.client(Version::HTTP_11).await.get("/"), chain.app.next().await);
    let queued = chain.activator.client(Version::HTTP_11).await.get("/");
    chain.sidecar.has(1, 1).await;
    drop(queued);
    let line = &lines(&path, 1).await[0];
    assert_fields(line, &json!({"status": 499, "reason": "abandoned", "wait_seconds": null}));
}

#[tokio::test]
async fn a_local_ingress_logs_each_request_once_with_its_wait_for_a_pod() {
    let files = Scratch::new();
    let path = files.path("access.jsonl");
    let app = json!({"namespace": "shop", "name": "app", "command": [BINARY, "example-app"], "listen": "127.0.0.1:0"});
    let mut daemon = Daemon::run(&with(config([app]), json!({"access-log": path}))).await;
    let ingress = LocalIngress::of(&daemon, "app").await;
    for _ in 0..2 {
        assert!(ingress.work(50).await.is_served());
    }
    for role in ["activator", "sidecar"] {
        let name = format!("burstscale_{role}_responses_total");
        daemon.eventually(&name, |page| page.value(&name, &[("code", "200")]) == Some(2.0)).await;
    }
    daemon.signal("TERM");
    assert_eq!(daemon.exit_code().await, Some(0));
    for line in lines(&path, 2).await {
        assert!(line["duration_seconds"].as_f64().unwrap() - wait(&line) >= 0.05, "{line}");
        assert!(line["pod"].as_str().unwrap().starts_with("app"), "{line}");
    }
}

#[tokio::test]
async fn a_rotation_with_a_sighup_loses_no_line() {
    let (mut app, files) = (App::start().await, Scratch::new());
    let [path, rotated] = ["access.log", "access.log.1"].map(|name| files.path(name));
    let sidecar = Proxy::sidecar(app.address, 0, &[&flag(&path)]).await;
    for name in ["/before", "/after"] {
        let request = sidecar.client(Version::HTTP_11).await.get(name);
        app.next().await.ok();
        assert_all_succeed([request]).await;
        assert_eq!(lines(&path, 1).await[0]["path"], name);
        fs::rename(&path, &rotated).unwrap();
        sidecar.process.signal("HUP");
    }
}

#[tokio::test]
async fn a_log_that_nobody_reads_holds_up_no_request() {
    let (mut app, files) = (App::start().await, Scratch::new());
    let pipe = files.path("pipe");
    Outcome::of(Command::new("mkfifo").arg(&pipe)).text();
    Outcome::of(&mut burstscale(&["sidecar", &flag(&pipe)]))
        .assert_bad_input(&["cannot open the access log"]);
    let _never_read = fs::OpenOptions::new().read(true).write(true).open(&pipe).unwrap();
    let sidecar = Proxy::sidecar(app.address, 0, &[&flag(&pipe)]).await;
    // The sidecar itself refuses these, for their lack of a host. Their lines are more than its buffers hold.
    let refused = format!("GET /{} HTTP/1.1\r\n\r\n", "\"".repeat(1000)).repeat(100);
    for _ in 0..45 {
        let last = "GET / HTTP/1.1\r\nConnection: close\r\n\r\n";
        read_until_closed(send_raw(sidecar.address, &(refused.clone() + last)).await).await;
    }
    let request = sidecar.client(Version::HTTP_11).await.get("/");
    app.next().await.ok();
    assert_all_succeed([request]).await;
    assert!(sidecar.process.page().await.value("burstscale_dropped_access_log_lines_total", &[]) > Some(0.0));
}

#[tokio::test]
async fn the_proxies_own_headers_do_nothing_for_a_client_and_reach_neither_end() {
    let ours = ["burstscale-logged", "burstscale-receipt", "burstscale-waited-microseconds"];
    let files = Scratch::new();
    let paths = ["sidecar.log", "activator.log"].map(|name| files.path(name));
    let logging =
        [Chain::start(&[&flag(&paths[0])], &[]).await, Chain::start(&[], &[&flag(&paths[1])]).await];
    for (index, mut chain) in logging.into_iter().chain([Chain::start(&[], &[]).await]).enumerate() {
        let proxy = if index == 0 { &chain.sidecar } else { &chain.activator };
        for version in BOTH {
            let request =
                proxy.client(version).await.get_with("/", &[(ours[0], "true"), (ours[2], "9000000")]);
            let call = chain.app.next().await;
            assert_eq!(ours.map(|name| call.header(name)), [None; 3]);
            call.answer(Response::builder().header(ours[1], "9000000 timeout other").body(full("")).unwrap());
            let response = request.response().await;
            assert!(ours.iter().all(|name| !response.headers().contains_key(*name)), "{response:?}");
        }
        if let Some(path) = paths.get(index) {
            for line in lines(path, 2).await {
                assert_fields(&line, &json!({"pod": "pod-1", "reason": null}));
                assert!(line.get("repeat").is_none(), "{line}");
            }
        }
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_costs_the_lines_and_no_request() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 0, &["--access-log=/dev/full"]).await;
    for dropped in [1.0, 2.0] {
        let request = sidecar.client(Version::HTTP_11).await.get("/");
        app.next().await.ok();
        assert_all_succeed([request]).await;
        let name = "burstscale_dropped_access_log_lines_total";
        sidecar.process.eventually(name, |page| page.value(name, &[]) == Some(dropped)).await;
    }
    sidecar.process.eventually_logs("No space left on device").await;
}
