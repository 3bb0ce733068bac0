//! The proxies measure waits, and tell of a queue at once.

use std::time::Duration;

use http::Version;
use prost::Message;
use serde_json::json;

use super::app::App;
use super::client::{BOTH, assert_all_succeed};
use super::feed::{Feed, route};
use super::proxy::Proxy;
use super::responses::Chain;
use crate::support::{Stat, poll, with};

const WAITED: &str = "burstscale-waited-microseconds";
const MINUTE: Duration = Duration::from_secs(60);

/// The delayed and the waiting requests.
async fn waits(sidecar: &Proxy, max_wait: Option<Duration>) -> Option<(u32, u32)> {
    let mut request = sidecar.process.request("/metrics").header("accept", "application/protobuf");
    if let Some(max_wait) = max_wait {
        request = request.header("burstscale-max-wait-microseconds", max_wait.as_micros().to_string());
    }
    let stat = Stat::decode(request.send().await.unwrap().bytes().await.unwrap()).unwrap();
    stat.waits.map(|waits| (waits.delayed, waits.waiting))
}

#[tokio::test]
async fn a_sidecar_counts_on_from_an_activators_wait_against_the_limit_that_a_scrape_names() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 1, &[]).await;
    let client = sidecar.client(Version::HTTP_11).await;
    let _first = (client.get("/"), app.next().await);
    let _held = client.get_with("/", &[("k-proxy-request", "activator"), (WAITED, "60000000")]);
    let crossed = async || {
        // Against half a minute, the activator has counted the request.
        assert_eq!(waits(&sidecar, Some(MINUTE / 2)).await.unwrap().0, 0);
        (waits(&sidecar, Some(MINUTE + Duration::from_secs(1))).await == Some((1, 1))).then_some(())
    };
    poll(crossed).await.expect("the request never counted");
    assert_eq!(waits(&sidecar, None).await, None);

    let _queued = client.get_many(9);
    sidecar.has(1, 10).await;
    assert_eq!(client.get("/").outcome().await, "503 queue_full");
    let refused = async || (waits(&sidecar, Some(10 * MINUTE)).await == Some((1, 10))).then_some(());
    poll(refused).await.expect("the refusal never counted");
}

#[tokio::test]
async fn a_sidecar_without_a_hard_limit_claims_no_measurement() {
    let app = App::start().await;
    assert_eq!(waits(&Proxy::sidecar(app.address, 0, &[]).await, Some(MINUTE)).await, None);
}

#[tokio::test]
async fn an_activator_reports_a_delayed_request_once_and_passes_its_wait_on() {
    for version in BOTH {
        let mut app = App::start().await;
        let asks = json!({"max_wait_microseconds": 1_000_000, "acts_on_waiting": true});
        let mut feed = Feed::start(&[with(route("app", &[app.address], Some(1)), asks)]).await;
        let activator = feed.activator(&[]).await;
        let client = activator.client(version).await;
        let (first, call) = (client.get_with("/", &[(WAITED, "5")]), app.next().await);
        assert_eq!(call.header(WAITED), None, "a client's own figure was passed on");
        feed.hears_of(1.0).await;

        let second = client.get("/");
        while feed.report().await.stat.waits.unwrap().delayed != 1 {}
        call.ok();
        let call = app.next().await;
        assert!(call.header(WAITED).unwrap().parse::<u64>().unwrap() >= 1_000_000);
        call.ok();
        assert_all_succeed([first, second]).await;
        while let Stat { concurrency: 1e-9.., waits, .. } = feed.report().await.stat {
            assert_eq!(waits.unwrap().delayed, 0);
        }
    }
}

#[tokio::test]
async fn a_sidecar_believes_no_wait_beyond_its_timeout() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 1, &["--timeout=1m"]).await;
    let client = sidecar.client(Version::HTTP_11).await;
    let _first = (client.get("/"), app.next().await);
    let _held = client.get_with("/", &[("k-proxy-request", "activator"), (WAITED, &u64::MAX.to_string())]);
    let crossed = async || (waits(&sidecar, Some(MINUTE)).await == Some((1, 1))).then_some(());
    poll(crossed).await.expect("the wait was not counted on from a minute");
}

#[tokio::test]
async fn each_proxy_passes_over_its_oldest_requests_once_clients_keep_leaving_at_the_pod() {
    for (version, is_direct) in BOTH.into_iter().flat_map(|version| [(version, true), (version, false)]) {
        let (mut chain, mut app) = (Chain::start(&[], &[]).await, App::start().await);
        let sidecar = Proxy::sidecar(app.address, 1, &[]).await;
        let (proxy, app) = if is_direct { (&sidecar, &mut app) } else { (&chain.activator, &mut chain.app) };
        let (client, mut requests) = (proxy.client(version).await, Vec::new());
        for waiting in 0..5 {
            requests.push(client.get("/old"));
            proxy.has(1, waiting).await;
        }
        // The cutoff is half of a lost request's wait, and lasts for ten of them.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let new = client.get("/new");
        proxy.has(1, 5).await;
        let passed_over = requests.pop().unwrap();
        for request in requests {
            let mut call = app.next().await;
            drop(request);
            call.is_hung_up_on().await;
        }
        for path in ["/new", "/old"] {
            let call = app.next().await;
            assert_eq!((call.path(), call.header(WAITED)), (path, None));
            call.ok();
        }
        assert_all_succeed([new, passed_over]).await;
    }
}
