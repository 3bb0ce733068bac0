//! Revisions that run as processes of this machine, behind a local ingress.

mod commands;
mod environment;
mod forwarded;
mod handover;
mod hangs;
mod hosts;
mod in_process;
mod passive;
mod plot;
mod reloads;
mod scaling;
mod starts;
mod stopping;
mod tbc;
mod websockets;
mod workers;

use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{BINARY, Daemon, LocalIngress, Outcome, burstscale, config, poll, with};

/// `shop/app`, which runs `example-app` on at least one pod unless `extra` says otherwise.
fn app(extra: Value) -> Value {
    let usual = json!({
        "namespace": "shop",
        "name": "app",
        "command": [BINARY, "example-app"],
        "listen": "127.0.0.1:0",
        "annotations": {"min-scale": 1},
    });
    with(usual, extra)
}

async fn start(extra: Value) -> (Daemon, LocalIngress) {
    start_with(&config([app(extra)])).await
}

async fn start_with(config: &Value) -> (Daemon, LocalIngress) {
    let daemon = Daemon::run(config).await;
    let door = LocalIngress::of(&daemon, "app").await;
    (daemon, door)
}

fn is_open(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    assert!(poll(async || condition().then_some(())).await.is_some(), "timed out waiting for {what}");
}

/// Returns once the new config has taken effect.
async fn reload(daemon: &Daemon, config: Value) {
    let reloads = async || {
        let page = daemon.get("/metrics").await;
        page.lines()
            .find(|it| it.starts_with("burstscale_config_reloads_total{result=\"ok\"}"))
            .map(str::to_owned)
    };
    let before = poll(reloads).await;
    daemon.rewrite_config(config);
    poll(async || (reloads().await != before).then_some(())).await.expect("it was never reloaded");
}

async fn status_shows(daemon: &Daemon, fragment: &str) {
    let address = daemon.address().to_string();
    let status = || Outcome::of(&mut burstscale(&["status", "shop/app", "--daemon", &address]));
    let shown = poll(async || status().text().contains(fragment).then_some(())).await;
    assert!(shown.is_some(), "no {fragment:?} in {}", status());
}
