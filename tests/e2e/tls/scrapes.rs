//! The daemon's scrapes of pods that speak TLS.

use futures_util::future::join_all;
use http::Version;
use serde_json::{Value, json};

use super::{counts, faulty, status_shows};
use crate::request_path::app::App;
use crate::request_path::proxy::Proxy;
use crate::support::pki::Ca;
use crate::support::{Answer, Daemon, Pod, Scratch, config, with};

fn over(scheme: &str, name: &str, sidecar: &Proxy) -> Value {
    json!({"namespace": "shop", "name": name, "endpoints": [format!("{scheme}://{}", sidecar.process.address())]})
}

#[tokio::test]
async fn a_pod_is_scraped_on_one_connection_and_a_host_name_is_its_name() {
    let ((pod, certificate), files) = (Pod::start_tls(Answer::load(5.0)).await, Scratch::new());
    let app = json!({"name": "app", "endpoints": [format!("https://localhost:{}", pod.port())]});
    let daemon =
        Daemon::run(&with(config([app]), json!({"pod-tls": {"ca": files.write("ca", certificate)}}))).await;
    daemon.reaches("app", &[("stable_load", 5.0)]).await;
    pod.scraped(2).await;
    let before = pod.connections();
    pod.scraped(5).await;
    assert_eq!(pod.connections(), before);
}

#[tokio::test]
async fn each_fault_is_named_and_is_no_load_of_zero() {
    let (ca, app) = (Ca::new(), App::start().await);
    let (own, faults) = (ca.issue(), faulty(&ca));
    let sidecar = async |flags: &[&str]| Proxy::sidecar(app.address, 0, flags).await;
    let sidecars = join_all(faults.iter().map(async |it| sidecar(&it.0.flags()).await)).await;
    let (strict, plain) =
        (sidecar(&[&own.flags()[..], &["--tls-ca", &own.ca]].concat()).await, sidecar(&[]).await);
    let name = |reason: &str| reason.replace('_', "-");
    let mut revisions =
        Vec::from_iter(faults.iter().zip(&sidecars).map(|(it, at)| over("https", &name(it.1), at)));
    revisions.extend([
        over("https", "no-certificate", &strict),
        over("http", "unexpected-tls", &strict),
        over("https", "not-tls", &plain),
    ]);
    let daemon = Daemon::run(&with(config(revisions.clone()), json!({"pod-tls": {"ca": own.ca}}))).await;
    for (reason, words) in faults.iter().map(|it| (it.1, it.2)).chain([
        ("no_certificate", "it wants a client certificate"),
        ("unexpected_tls", "it speaks TLS on this port"),
        ("not_tls", "it does not speak TLS on this port"),
    ]) {
        status_shows(&daemon, &format!("shop/{}", name(reason)), words).await;
        counts(&daemon, "client", reason).await;
        daemon.eventually_logs(words).await;
        daemon.reaches(&name(reason), &[("stale", 1.0)]).await;
        assert_eq!(daemon.page().await.of(&name(reason), "stable_load"), None, "{reason}");
    }

    daemon.rewrite_config(with(config(revisions), json!({"pod-tls": own.all()})));
    faults[1].0.swap(own.texts());
    for mended in ["no-certificate", "expired"] {
        daemon.reaches(mended, &[("stale", 0.0), ("ready_pods", 1.0)]).await;
    }
}

#[tokio::test]
async fn a_busy_revision_whose_ca_is_no_longer_trusted_keeps_its_count() {
    let (own, mut app) = (Ca::new().issue(), App::start().await);
    let sidecar = Proxy::sidecar(app.address, 0, &[&own.flags()[..], &["--allow-plain"]].concat()).await;
    let (_requests, _calls) = (sidecar.client(Version::HTTP_11).await.get_many(3), app.take(3).await);
    let revision = |endpoint: String| json!({"name": "app", "endpoints": [endpoint], "annotations": {"target": 1, "target-utilization-percentage": 100}});
    let trusting = |ca: &str| {
        let endpoint = format!("https://{}/metrics", sidecar.process.address());
        with(config([revision(endpoint)]), json!({"pod-tls": {"ca": ca, "name": "{ip}"}}))
    };
    let daemon = Daemon::run(&trusting(&own.ca)).await;
    daemon.reaches("app", &[("stable_load", 3.0), ("desired_pods", 3.0)]).await;
    let stranger = Ca::new().issue();
    daemon.rewrite_config(trusting(&stranger.ca));
    daemon.reaches("app", &[("stale", 1.0)]).await;
    daemon.keeps("app", &[("desired_pods", 3.0)], std::time::Duration::from_secs(8)).await;

    let [cert, key, other_ca] = stranger.texts();
    stranger.swap([cert.clone(), key.clone(), own.texts()[2].clone()]);
    daemon.reaches("app", &[("stale", 0.0)]).await;
    stranger.swap([cert, key, other_ca]);
    daemon.reaches("app", &[("stale", 1.0)]).await;
}
