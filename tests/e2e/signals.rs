//! Signals and presets: each source reaches the decision. Their rules are tested on the core.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    Answer, BINARY, ClosedPort, Daemon, LocalIngress, Outcome, Pod, Prometheus, Scratch, burstscale, config,
    poll, revision, with,
};

/// Longer than the stable window.
const LONG_ENOUGH: Duration = Duration::from_secs(9);

/// A revision with no pods, whose count is that of one query.
fn worker(name: &str, query: Value) -> Value {
    let signal = with(json!({"name": "backlog", "query": "sum(lag)", "target": 100}), query);
    json!({"namespace": "shop", "name": name, "signals": [signal]})
}

async fn is_stale_for(daemon: &Daemon, revision: &str, cause: &str) {
    let words = ["a signal is stale", &format!("shop/{revision} "), cause];
    let is_logged = || daemon.log().lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(
        poll(async || is_logged().then_some(())).await.is_some(),
        "{revision} was never stale for {cause}"
    );
}

#[tokio::test]
async fn a_page_is_read_once_for_the_load_a_gauge_and_a_rate_that_outlasts_a_restart() {
    let page = |cache: f64, tokens: f64| {
        Answer::text(&format!(
            "running{{rank=\"0\"}} 10\nrunning{{rank=\"1\"}} 10\ncache{{rank=\"0\"}} {cache}\ncache{{rank=\"1\"}} 0.1\n\
             # TYPE tokens_total counter\ntokens_total {tokens}\n"
        ))
    };
    let pod = Pod::start(page(0.1, 1e9)).await;
    let signals = json!([
        {"name": "cache", "metric": "cache", "combine": "max", "target": 0.1},
        {"name": "tokens", "metric": "tokens_total", "rate": true, "target": 60},
    ]);
    let llm =
        with(revision("llm", [&pod]), json!({"load-metrics": "running{rank=\"0\"}", "signals": signals}));
    let (began, daemon) = (Instant::now(), Daemon::run(&config([llm])).await);
    daemon.reaches("llm", &[("stable_load", 10.0), ("desired_pods", 1.0)]).await;
    daemon.keeps("llm", &[("desired_pods", 1.0)], Duration::from_secs(3)).await;

    let (pod, count_from) = (&pod, async |start: f64| {
        let since = Instant::now();
        loop {
            pod.answer(page(0.1, start + 100.0 * since.elapsed().as_secs_f64()));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    tokio::select! {
        _ = daemon.reaches("llm", &[("desired_pods", 2.0), ("panic_mode", 0.0)]) => {}
        () = count_from(1e9) => {}
    }
    tokio::select! {
        () = daemon.keeps("llm", &[("desired_pods", 2.0)], LONG_ENOUGH) => {}
        () = count_from(0.0) => {}
    }
    pod.answer(page(0.7, 0.0));
    daemon.reaches("llm", &[("desired_pods", 7.0), ("stable_load", 10.0)]).await;
    assert!(pod.requests().len() as u64 <= began.elapsed().as_secs() + 1);
}

#[tokio::test]
async fn a_signal_has_its_own_page_and_holds_the_count_when_that_hangs() {
    let (sidecar, app) = (Pod::start(Answer::load(5.0)).await, Pod::start(Answer::text("a 30\nb 1\n")).await);
    let signal =
        |name| json!({"name": name, "metric": name, "port": app.port(), "path": "/stats", "target": 10});
    let signals = json!({"signals": [signal("a"), signal("b")]});
    let daemon = Daemon::run(&config([with(revision("app", [&sidecar]), signals)])).await;
    daemon.reaches("app", &[("stable_load", 5.0), ("desired_pods", 3.0)]).await;
    assert!(app.requests()[0].starts_with("get /stats ") && app.connections() == 1);

    app.answer(Answer::Hang);
    is_stale_for(&daemon, "app", "timeout").await;
    daemon.keeps("app", &[("desired_pods", 3.0), ("stale", 0.0)], LONG_ENOUGH).await;
    app.answer(Answer::text("a 1\nb 1\n"));
    daemon.reaches("app", &[("desired_pods", 1.0)]).await;
}

#[tokio::test]
async fn listed_pods_need_no_load() {
    let (pod, dead, no_page) =
        (Pod::start(Answer::text("jobs 25\n")).await, ClosedPort::new(), ClosedPort::new());
    let server = Pod::start(Prometheus::answer(&["350"])).await;
    let by_gauge = json!({
        "name": "gauge", "endpoints": [pod.endpoint(), dead.endpoint()],
        "signals": [{"name": "jobs", "metric": "jobs", "target": 10}],
    });
    let by_query = worker("query", json!({"prometheus": server.endpoint()}));
    let by_query = with(by_query, json!({"endpoints": [no_page.endpoint()], "measure-load": false}));
    let daemon = Daemon::run(&config([by_gauge, by_query])).await;

    daemon.reaches("gauge", &[("ready_pods", 1.0), ("desired_pods", 3.0), ("stale", 0.0)]).await;
    let page = daemon.reaches("query", &[("ready_pods", 1.0), ("desired_pods", 4.0), ("stale", 0.0)]).await;
    assert_eq!(page.of("query", "stable_load"), None);
    assert!(server.requests()[0].starts_with("get /api/v1/query?query=sum%28lag%29 "));
}

#[tokio::test]
async fn each_bad_answer_to_a_query_is_named_and_no_request_goes_elsewhere() {
    let elsewhere = Pod::start(Prometheus::answer(&["900"])).await;
    let moved = format!("307 Temporary Redirect\r\nLocation: http://{}/", elsewhere.endpoint());
    let cases = [
        ("moved", Answer::http(&moved, ""), "redirect"),
        (
            "refused",
            Answer::http("422 No", r#"{"status":"error","error":"too many samples"}"#),
            "too many samples",
        ),
        ("empty", Prometheus::answer(&[]), "the answer is empty"),
        ("several", Prometheus::answer(&["1", "2"]), "2 values"),
        ("nan", Prometheus::answer(&["NaN"]), "NaN"),
        ("endless", Answer::Endless, "64 KiB"),
        ("silent", Answer::Hang, "timeout"),
    ];
    let (mut servers, mut revisions) = (Vec::new(), Vec::new());
    for (name, answer, _) in &cases {
        let server = servers.push_mut(Pod::start(answer.clone()).await);
        revisions.push(worker(name, json!({"prometheus": server.endpoint()})));
    }
    revisions.push(worker("unused", json!({"prometheus": servers[2].endpoint(), "if-absent": 150})));
    let mut command = burstscale(&[]);
    command.env("HTTP_PROXY", format!("http://{}", elsewhere.endpoint()));
    let daemon = Daemon::run_as(command, &config(revisions)).await;

    for (name, _, cause) in cases {
        is_stale_for(&daemon, name, cause).await;
        daemon.reaches(name, &[("desired_pods", 0.0)]).await;
    }
    daemon.reaches("unused", &[("desired_pods", 2.0)]).await;
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn status_names_the_key_that_would_help_and_it_does() {
    let (idle, down) = (Pod::start(Prometheus::answer(&["NaN"])).await, Pod::start(Answer::Close).await);
    let daemon = Daemon::run(&config([
        worker("ratio", json!({"prometheus": idle.endpoint()})),
        worker("mended", json!({"prometheus": idle.endpoint(), "if-nan": 150})),
        worker("blind", json!({"prometheus": down.endpoint()})),
        worker("covered", json!({"prometheus": down.endpoint(), "fallback-pods": 3})),
    ]))
    .await;
    for (name, key) in [("ratio", "if-nan"), ("blind", "fallback-pods")] {
        let path = format!("/api/v1/revisions/shop/{name}");
        poll(async || daemon.get(&path).await.contains(key).then_some(())).await.expect(key);
    }
    daemon.reaches("mended", &[("desired_pods", 2.0)]).await;
    daemon.reaches("covered", &[("desired_pods", 3.0)]).await;
}

#[tokio::test]
async fn a_partial_answer_is_stale_and_can_only_raise_the_count() {
    let answer = |total: &str, remarks: Value| {
        let data = json!({"status": "success", "data": {"resultType": "scalar", "result": [1, total]}});
        Answer::http("200 OK", with(data, remarks).to_string())
    };
    let server = Pod::start(answer("400", json!({}))).await;
    let daemon = Daemon::run(&config([worker("jobs", json!({"prometheus": server.endpoint()}))])).await;
    daemon.reaches("jobs", &[("desired_pods", 4.0)]).await;
    server.answer(answer("40", json!({"warnings": ["a store is down"]})));
    is_stale_for(&daemon, "jobs", "partial: a store is down").await;
    daemon.keeps("jobs", &[("desired_pods", 4.0)], LONG_ENOUGH).await;
    server.answer(answer("600", json!({"isPartial": true})));
    daemon.reaches("jobs", &[("desired_pods", 6.0)]).await;
    server.answer(answer("40", json!({"infos": ["it might not be a counter"]})));
    daemon.reaches("jobs", &[("desired_pods", 1.0)]).await;
}

#[tokio::test]
async fn a_reload_moves_a_query_to_another_server_and_a_token_goes_only_to_its_own() {
    let (old, new) =
        (Pod::start(Prometheus::answer(&["200"])).await, Pod::start(Prometheus::answer(&["500"])).await);
    let files = Scratch::new();
    let listing = |server: Value| with(config([worker("jobs", json!({}))]), json!({"prometheus": [server]}));
    let token = files.write("token", "first\n");
    let daemon = Daemon::run(&listing(json!({"url": old.endpoint(), "token-file": token}))).await;
    daemon.reaches("jobs", &[("desired_pods", 2.0)]).await;
    assert!(old.requests()[0].contains("authorization: bearer first\r\n"));
    files.write("token", "two secret words");
    is_stale_for(&daemon, "jobs", "token-file").await;
    assert!(!daemon.log().contains("secret"));

    daemon.rewrite_config(listing(json!({"url": format!("http://{}/prom/", new.endpoint())})));
    daemon.reaches("jobs", &[("desired_pods", 5.0)]).await;
    let request = &new.requests()[0];
    assert!(
        request.starts_with("get /prom/api/v1/query?") && !request.contains("authorization"),
        "{request}"
    );
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn a_real_prometheus_wakes_a_worker_with_a_token_and_a_ca_file() {
    let lag =
        |orders: u32| Answer::text(&format!("lag{{topic=\"orders\"}} {orders}\nlag{{topic=\"mail\"}} 0\n"));
    let (broker, files) = (Pod::start(lag(0)).await, Scratch::new());
    let prometheus = Prometheus::start(&Prometheus::config(&[broker.endpoint().parse().unwrap()])).await;
    let (guard, other) = (prometheus.guarded("right").await, prometheus.guarded("right").await);
    prometheus.eventually("lag").await;
    let (token, ca) = (files.write("token", "wrong"), files.write("ca.pem", &guard.certificate));
    let servers = [&guard, &other].map(|it| json!({"url": it.url, "token-file": token, "ca-file": ca}));
    let plain = prometheus.url();
    let revisions = [
        worker("orders", json!({"prometheus": guard.url, "query": "sum(lag{topic=~\"ord.+\"}) + 0"})),
        worker("untrusted", json!({"prometheus": other.url})),
        worker("scalar", json!({"prometheus": plain, "query": "250"})),
        worker("several", json!({"prometheus": plain, "query": "lag"})),
        worker("range", json!({"prometheus": plain, "query": "lag[1m]"})),
        worker("empty", json!({"prometheus": plain, "query": "sum(nothing)"})),
        worker("nan", json!({"prometheus": plain, "query": "0 / 0"})),
        worker("typo", json!({"prometheus": plain, "query": "sum(lag"})),
    ];
    let daemon = Daemon::run(&with(config(revisions), json!({"prometheus": servers}))).await;
    for (name, cause) in [
        ("orders", "401"),
        ("untrusted", "tls"),
        ("several", "2 values"),
        ("range", "matrix"),
        ("empty", "empty;"),
        ("nan", "NaN"),
        ("typo", "parse error"),
    ] {
        is_stale_for(&daemon, name, cause).await;
    }
    daemon.reaches("scalar", &[("desired_pods", 3.0)]).await;

    files.write("token", "right");
    daemon.eventually_logs("a signal can be read again").await;
    daemon.reaches("orders", &[("desired_pods", 0.0)]).await;
    broker.answer(lag(420));
    daemon.reaches("orders", &[("desired_pods", 5.0)]).await;
    broker.answer(lag(0));
    daemon.reaches("orders", &[("desired_pods", 0.0)]).await;
}

#[tokio::test]
async fn each_preset_reads_its_servers_port_and_metrics() {
    // TGI's own port is one that a test may not open.
    let cases = [
        ("vllm", Some(8000), "vllm:num_requests_running 5\nvllm:num_requests_waiting 2\n"),
        ("sglang", Some(30000), "sglang:num_running_reqs 5\nsglang:num_queue_reqs 2\n"),
        ("tgi", None, "tgi_batch_current_size 5\ntgi_queue_size 2\n"),
        ("triton", Some(8002), "nv_inference_pending_request_count{model=\"a\"} 7\n"),
        ("llama.cpp", Some(9931), "llamacpp:requests_processing 5\nllamacpp:requests_deferred 2\n"),
    ];
    let (mut pods, mut revisions) = (Vec::new(), Vec::new());
    for (preset, port, page) in cases {
        let pod = pods.push_mut(Pod::start_on_port(port.unwrap_or(0), Answer::text(page)).await);
        let endpoint = if port.is_some() { pod.ip() } else { pod.endpoint() };
        revisions.push(json!({"name": preset.replace('.', "-"), "preset": preset, "endpoints": [endpoint]}));
    }
    let daemon = Daemon::run(&config(revisions)).await;
    for (preset, ..) in cases {
        daemon.reaches(&preset.replace('.', "-"), &[("stable_load", 7.0)]).await;
    }
}

#[tokio::test]
async fn a_local_pods_metrics_are_read_from_its_app() {
    // Another daemon is an app with a page.
    let files = Scratch::new();
    let script = "BURSTSCALE_LISTEN=127.0.0.1:$PORT exec \"$0\" run --log-level error --config \"$1\"";
    let command = json!(["/bin/sh", "-c", script, BINARY, files.write("app.yaml", "{}")]);
    let app = |name| json!({"name": name, "command": command, "listen": "127.0.0.1:0", "annotations": {"max-scale": 2}});
    let signal = json!({"name": "s", "metric": "burstscale_build_info", "target": 0.5});
    let revisions = [
        with(app("load"), json!({"load-metrics": "burstscale_build_info"})),
        with(app("signal"), json!({"signals": [signal]})),
    ];
    let daemon = Daemon::run(&config(revisions)).await;
    daemon.reaches("load", &[("stable_load", 1.0), ("ready_pods", 1.0)]).await;
    daemon.reaches("signal", &[("stable_load", 0.0), ("ready_pods", 2.0)]).await;
}

/// A local model server, which passes each request to the address `behind`.
fn model_server(name: &str, behind: &str, keys: Value) -> Value {
    let command =
        [BINARY, "sidecar", "--listen=127.0.0.1:$(PORT)", "--stats-listen=127.0.0.1:0", "--upstream", behind];
    with(json!({"namespace": "shop", "name": name, "command": command, "listen": "127.0.0.1:0"}), keys)
}

#[tokio::test]
async fn an_idle_model_server_goes_to_zero_though_its_gauge_is_stuck_or_unreadable() {
    let stuck = Pod::start(Answer::text("vllm:num_requests_running 32\nvllm:num_requests_waiting 0\n")).await;
    let unreadable = Pod::start(Answer::text("ok")).await;
    let revisions = [
        model_server("stuck", &stuck.endpoint(), json!({"preset": "vllm"})),
        model_server("by-name", &stuck.endpoint(), json!({"load-metrics": "vllm:num_requests_running"})),
        model_server("unreadable", &unreadable.endpoint(), json!({"preset": "llama.cpp"})),
    ];
    let daemon = Daemon::run(&config(revisions)).await;
    daemon.eventually_logs("cannot read an app's gauges").await;
    for name in ["stuck", "by-name", "unreadable"] {
        daemon.reaches(name, &[("desired_pods", 0.0), ("ready_pods", 0.0), ("stale", 0.0)]).await;
    }
}

#[tokio::test]
async fn a_model_servers_gauge_counts_while_a_request_is_open() {
    let page = "vllm:num_requests_running 32\nvllm:num_requests_waiting 0\n";
    let app = axum::Router::new()
        .route("/", axum::routing::any(std::future::pending::<()>))
        .fallback(async move || page);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keys = json!({"preset": "vllm", "annotations": {"min-scale": 1, "max-scale": 1}});
    let llm = model_server("llm", &listener.local_addr().unwrap().to_string(), keys);
    tokio::spawn(axum::serve(listener, app).into_future());
    let daemon = Daemon::run(&config([llm])).await;
    daemon.reaches("llm", &[("ready_pods", 1.0), ("stable_load", 0.0)]).await;
    let request = tokio::spawn(LocalIngress::of(&daemon, "llm").await.work(0));
    daemon.eventually("the gauge", |page| page.of("llm", "stable_load") > Some(16.0)).await;
    request.abort();
}

#[tokio::test]
async fn a_scrape_token_goes_to_each_page_of_its_own_revision_and_is_never_shown() {
    let start = async || Pod::start(Answer::text("busy 5\n")).await;
    let (pod, named, beside, other, files) =
        (start().await, start().await, start().await, start().await, Scratch::new());
    let keys = json!({
        "endpoints": [pod.endpoint(), format!("localhost:{}", named.port())],
        "load-metrics": "busy",
        "scrape-token-file": files.write("token", "sesame-1\r\n"),
        "signals": {"name": "s", "metric": "busy", "port": beside.port(), "target": 100},
    });
    let revisions = [
        with(revision("app", [&pod]), keys),
        with(revision("other", [&other]), json!({"load-metrics": "busy"})),
    ];
    let daemon = Daemon::run(&config(revisions)).await;
    for token in ["sesame-1", "sesame-2"] {
        files.write("token", token);
        let header = format!("authorization: bearer {token}\r\n");
        let has_it = |pod: &&Pod| pod.requests().iter().any(|it| it.contains(&header));
        poll(async || [&pod, &named, &beside].iter().all(has_it).then_some(())).await.expect(token);
    }
    other.scraped(1).await;
    assert!(other.requests().iter().all(|it| !it.contains("authorization")));

    pod.answer(Answer::text("the key sesame-2 is wrong"));
    let shown =
        async || Some(daemon.get("/api/v1/revisions/shop/app").await).filter(|it| it.contains("is wrong"));
    assert!(!(poll(shown).await.unwrap() + &daemon.log()).contains("sesame"));
}

#[tokio::test]
async fn the_top_level_scrape_token_goes_to_apps_and_not_to_queue_proxies() {
    let (app, proxy, files) =
        (Pod::start(Answer::text("busy 5\n")).await, Pod::start(Answer::load(5.0)).await, Scratch::new());
    let revisions =
        [with(revision("app", [&app]), json!({"load-metrics": "busy"})), revision("proxy", [&proxy])];
    let keys = json!({"scrape-token-file": files.write("token", "sesame")});
    let _daemon = Daemon::run(&with(config(revisions), keys)).await;
    tokio::join!(app.scraped(1), proxy.scraped(1));
    assert!(app.requests()[0].contains("authorization: bearer sesame\r\n"));
    assert!(!proxy.requests()[0].contains("authorization"));
}

#[test]
fn a_bad_key_is_named_with_its_cause() {
    let files = Scratch::new();
    let check =
        |config: Value| Outcome::of(burstscale(&["check", "--config"]).arg(files.write("a.yaml", config)));
    for (keys, fragments) in [
        (json!({"load-metrics": ["a{b=c}"]}), ["load-metrics", "in quotes"]),
        (json!({"load-metrics": "a", "measure-load": false}), ["measure-load", "load-metrics is set"]),
        (json!({"preset": "vlm"}), ["preset", "vllm, sglang"]),
        (
            json!({"signals": [{"name": "s", "metric": "a{b=~'('}", "target": 1}]}),
            ["signals[0].metric", "regex"],
        ),
        (
            json!({"signals": {"name": "s", "resource": "cpu", "target": "70%"}}),
            ["signals[0].resource", "in a cluster"],
        ),
        (worker("app", json!({})), ["signals[0].prometheus", "URL"]),
    ] {
        check(config([with(json!({"name": "app"}), keys)])).assert_bad_input(&fragments);
    }
    for (servers, fragments) in [
        (json!([{"url": "127.0.0.1:1"}, {"url": "http://127.0.0.1:1/"}]), ["prometheus", "listed twice"]),
        (json!([{"url": "127.0.0.1:1", "ca-file": "ca.pem"}]), ["prometheus[0]: ca-file", "https"]),
        (json!([{"url": "http://me:hunter2@127.0.0.1:1"}]), ["prometheus[0]: url", "password"]),
    ] {
        let outcome = check(json!({"prometheus": servers}));
        outcome.assert_bad_input(&fragments);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome}");
    }
}

#[test]
fn simulate_and_tune_say_that_they_ignore_signals() {
    let files = Scratch::new();
    let trace = files.write("trace.csv", "start,duration\n0,1\n1,1\n300,1\n301,1\n");
    for command in [&["simulate"][..], &["tune", "--runs=2"]] {
        let revisions = [worker("app", json!({"prometheus": "127.0.0.1:1"})), json!({"name": "app"})];
        let [with_signals, without] = revisions.map(|revision| {
            let config = files.write("app.yaml", config([revision]));
            Outcome::of(burstscale(command).args(["--output=json", "--config"]).arg(config).arg(&trace))
        });
        assert!(with_signals.stderr.contains("signals are ignored") && !without.stderr.contains("signals"));
        assert_eq!(with_signals.json(), without.json());
    }
}
