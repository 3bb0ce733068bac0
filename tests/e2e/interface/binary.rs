//! Names as the real binary gives them.

use serde_json::{Value, json};

use super::{Lines, source};
use crate::support::{
    Answer, ClosedPort, Daemon, Outcome, Pod, Scratch, all_day, burstscale, config, poll, project_file,
    revision, with,
};

/// Like no key, so that the error lists them all.
const STRANGER: &str = "zzzzzzzzzzzzzzzz";
/// JSON objects whose keys are data.
const MAPS: [&str; 5] = ["value", "set", "annotations", "goal_policy_annotations", "sources"];

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

/// Those below `parent`, at any depth, each with its whole path.
fn commands(parent: &str) -> Vec<String> {
    let help = Outcome::of(burstscale(&[]).args(parent.split_terminator(' ')).arg("-h"));
    let table = help.text().split_once("Commands:\n").map_or("", |(_, rest)| rest);
    let rows = table.lines().take_while(|line| !line.is_empty());
    let names = rows.filter_map(|line| line[2..].split(' ').next().filter(|it| !["", "help"].contains(it)));
    let paths = names.map(|name| format!("{parent} {name}").trim().to_owned());
    paths.flat_map(|path| commands(&path).into_iter().chain([path])).collect()
}

pub fn help() -> Lines {
    let mut lines = Lines::new();
    for command in commands("").iter().map(String::as_str).chain([""]) {
        let help =
            Outcome::of(burstscale(&[]).args(command.split_terminator(' ')).arg("-h").env("COLUMNS", "999"));
        let command = if command.is_empty() { "burstscale" } else { command };
        lines.insert(format!("command {command}"));
        for line in help.text().lines().take_while(|line| !line.starts_with("Example")).map(str::trim) {
            let mut words = line.split([' ', ',', '[']).filter(|word| !word.is_empty());
            let (short, flag) = match words.next() {
                Some(flag) if flag.starts_with("--") => (None, flag),
                Some(short) if short.starts_with('-') => (Some(short), words.next().unwrap()),
                _ => continue,
            };
            // Every command has these, and they stand once.
            let owner = if flag == "--help" || flag.starts_with("--log-") { "burstscale" } else { command };
            lines.insert(format!("flag {owner} {flag}"));
            lines.extend(short.map(|short| format!("short {owner} {short} {flag}")));
            lines.extend(
                between(line, "[env: ", ']')
                    .map(|it| format!("variable {owner} {flag} {}", it.trim_end_matches('='))),
            );
            let choices = between(line, "[possible values: ", ']').into_iter().flat_map(|it| it.split(", "));
            lines.extend(choices.map(|choice| format!("choice {owner} {flag} {choice}")));
        }
    }
    lines
}

pub fn keys() -> Lines {
    let files = Scratch::new();
    let known = |flags: &[&str], file: Value| {
        let outcome = Outcome::of(burstscale(flags).arg(files.write("file.yaml", file)));
        let keys = between(&outcome.stderr, "the keys are ", '\n').unwrap_or_else(|| panic!("{outcome}"));
        Vec::from_iter(keys.split(", ").map(str::to_owned))
    };
    let in_config = |file| known(&["check", "--config"], file);
    let mut lines = Lines::new();
    for key in in_config(json!({STRANGER: 1})) {
        lines.insert(format!("key {key}"));
        let inner = match key.as_str() {
            "listen" | "token-file" | "scrape-token-file" | "access-log" | "state-dir" | "workers" => {
                continue;
            }
            "revisions" | "prometheus" | "budgets" => in_config(json!({&key: [{STRANGER: 1}]})),
            _ => in_config(json!({&key: {STRANGER: 1}})),
        };
        lines.extend(inner.iter().map(|inner| format!("key {key} {inner}")));
    }
    for prefix in ["autoscaling.knative.dev/", "burstscale/"] {
        let annotations = json!({format!("{prefix}{STRANGER}"): "1"});
        let own = in_config(json!({"revisions": [{"name": "a", "annotations": annotations}]}));
        lines.extend(own.iter().map(|name| format!("annotation revision {prefix}{name}")));
        let others =
            known(&["check"], json!({"kind": "Deployment", "metadata": {"annotations": annotations}}));
        let more = others.iter().filter(|name| !own.contains(name));
        lines.extend(more.map(|name| format!("annotation deployment {prefix}{name}")));
    }
    lines
}

/// Each field as `prefix` and its path. A list adds nothing to the path.
pub fn fields(prefix: &str, value: &Value) -> Lines {
    let of_entry = |(key, value): (&String, &Value)| {
        let mut lines = Lines::from([format!("{prefix}{key}")]);
        lines.extend(
            fields(&format!("{prefix}{key}."), value).into_iter().filter(|_| !MAPS.contains(&&**key)),
        );
        lines
    };
    let of_items = value.as_array().into_iter().flatten().flat_map(|item| fields(prefix, item));
    value.as_object().into_iter().flatten().flat_map(of_entry).chain(of_items).collect()
}

fn json_of(args: &str) -> Value {
    let mut command = burstscale(&Vec::from_iter(args.split(' ')));
    Outcome::of(command.arg("--output=json").current_dir(project_file(""))).json().into()
}

/// The JSON of the commands that need no daemon.
pub fn printed() -> Lines {
    let files = Scratch::new();
    let trace = files.write("trace.csv", "start,duration\n0,1\n1,1\n2,1\n3,1\n");
    let gap = files.write("gap.jsonl", json!({"t": 2, "revision": "local", "ready_pods": 1}));
    let busy = json!({"t": 2, "revision": "llm", "ready_pods": 1, "concurrency": 500});
    let busy = files.write("busy.jsonl", busy);
    let worker =
        files.write("worker.jsonl", json!({"t": 2, "revision": "llm", "ready_pods": 1, "no_requests": true}));
    let other = files.write("other.yaml", json!({"revisions": [{"name": "llm"}]}));
    let series = files.write("series.csv", "time,rps\n0,1\n15,2\n");
    let series = format!("--trace-format=series --duration=1s {}", series.display());
    let (trace, gap, other) = (trace.display(), gap.display(), other.display());
    let runs = [
        "check --config tests/data/configs/v1.yaml".to_owned(),
        "check --config tests/data/configs/v1-bounds.yaml".to_owned(),
        "check --config tests/data/configs/v1-signals.yaml".to_owned(),
        "check --config tests/data/configs/v1-signal-fallbacks.yaml".to_owned(),
        format!("replay --config {other} tests/data/recordings/v1.jsonl"),
        format!("replay --config tests/data/configs/v1.yaml {gap}"),
        format!("replay --summary --config {other} {}", busy.display()),
        format!("replay --config {other} {}", worker.display()),
        format!("simulate {trace}"),
        format!("tune --runs 2 {trace}"),
        format!("simulate {series}"),
        format!("tune --runs 2 {series}"),
    ];
    let of_run =
        |args: &String| fields(&format!("json {} ", args.split(' ').next().unwrap()), &json_of(args));
    runs.iter().flat_map(of_run).collect()
}

/// The series on a page, with their types and labels, and every `result`.
fn series(program: &str, page: &str) -> Lines {
    let (mut lines, mut family) = (Lines::new(), "");
    for line in page.lines() {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|it| it.split_once(' ')) {
            family = name;
            lines.insert(format!("series {program} {kind} {name}"));
        }
        let labels = between(line, "{", '}').filter(|_| !line.starts_with('#'));
        for (label, value) in
            labels.into_iter().flat_map(|it| it.split(',')).filter_map(|it| it.split_once('='))
        {
            lines.extend((label != "le").then(|| format!("label {family} {label}")));
            lines.extend(
                (label == "result" || family == "burstscale_tls_failures_total")
                    .then(|| format!("value {family} {label} {}", value.trim_matches('"'))),
            );
        }
    }
    lines
}

/// The routes, series and JSON of a daemon with every section but `kubernetes`, a sidecar and an activator.
pub async fn served() -> Lines {
    let (pod, nobody, files) = (Pod::start(Answer::load(1.0)).await, ClosedPort::new(), Scratch::new());
    let model = Pod::start(Answer::text("queued 1\n")).await;
    let member = json!({
        "signals": {"name": "queue", "metric": "queued", "target": 1},
        "schedules": all_day(json!({"min-scale": 1, "max-scale": 2})),
        "budget": "gpus",
        "annotations": {"max-scale": 2},
    });
    let revisions = [
        with(revision("model", [&model]), member),
        with(revision("app", [&pod]), json!({"request-port": pod.port(), "annotations": {"min-scale": 9}})),
        json!({"namespace": "shop", "name": "down", "endpoints": [nobody.endpoint()]}),
    ];
    let own = crate::support::pki::Ca::new().issue();
    let sections = json!({"pod-tls": own.all(), "activators": {"listen": "127.0.0.1:0"}, "record": {"path": files.path("recording")}, "budgets": [{"name": "gpus", "size": 2}]});
    let daemon = Daemon::run(&with(config(revisions), sections)).await;
    let log = daemon.log();
    let feed = between(log.lines().find(|line| line.contains("taking activators")).unwrap(), "address=", ' ')
        .unwrap();
    let proxy = async |args: &[&str]| {
        let mut command = burstscale(args);
        command
            .args(["--listen=127.0.0.1:0", "--stats-listen=127.0.0.1:0", "--allow-plain"])
            .args(own.flags());
        Daemon::start(command, Scratch::new()).await
    };
    let sidecar = proxy(&["sidecar", "--revision=shop/app", "--upstream", &nobody.endpoint()]).await;
    let activator = proxy(&["activator", "--daemon", feed]).await;
    activator.eventually("a route", |page| page.labels_of("app").next().is_some()).await;
    daemon.reaches("app", &[("panic_mode", 0.0)]).await;
    daemon.eventually("a signal", |page| page.value("burstscale_signal_load", &[]).is_some()).await;
    pod.answer(Answer::load(5000.0));
    daemon.reaches("app", &[("panic_mode", 1.0)]).await;
    pod.answer(Answer::load(1.0));

    let get = async |path: &str| {
        serde_json::from_str::<Value>(&daemon.get(&format!("/api/v1/revisions{path}")).await).unwrap()
    };
    let with_a_limit =
        poll(async || Some(get("/shop/app").await).filter(|it| it["limits"][0].is_object())).await;
    let (list, details) =
        (get("").await, json!([with_a_limit.unwrap(), get("/shop/down").await, get("/shop/model").await]));
    // `status` prints what the API answers, so its fields stand once.
    let status = |more: &str| fields("", &json_of(&format!("status --daemon {}{more}", daemon.address())));
    assert_eq!(status(""), fields("", &list));
    assert!(status(" shop/down").is_superset(&fields("", &details[1])));

    let mut lines = fields("json /api/v1/revisions ", &list);
    let overview = serde_json::from_str(&daemon.get("/api/v1/daemon").await).unwrap();
    lines.extend(fields("json /api/v1/daemon ", &overview));
    let shard = Daemon::run(&json!({"listen": "127.0.0.1:0", "shard": {"index": 0, "count": 2}})).await;
    lines.extend(series("run", &shard.get("/metrics").await).into_iter().filter(|it| it.contains("_shards")));
    lines.extend(fields("json /api/v1/revisions/{namespace}/{name} ", &details));
    for (name, program, file) in [
        ("run", &daemon, "daemon/server"),
        ("sidecar", &sidecar, "proxy/sidecar"),
        ("activator", &activator, "proxy/activator"),
    ] {
        lines.extend(series(name, &program.get("/metrics").await));
        for route in source::routes(file) {
            let path = route.replace("{namespace}/{name}", "shop/app");
            assert_ne!(program.request(&path).send().await.unwrap().status(), 404, "{name} {route}");
            lines.insert(format!("route {name} {route}"));
        }
    }
    lines
}
