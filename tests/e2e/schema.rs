//! `burstscale schema`, against the config's readers, the manual and a real validator.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use burstscale::internals::Config;
use serde_json::{Value, json};

use crate::interface::source::files;
use crate::kubernetes::helm;
use crate::support::{Outcome, Scratch, burstscale, project_file};

fn schema() -> Value {
    serde_json::from_str(Outcome::of(&mut burstscale(&["schema"])).text()).unwrap()
}

fn python(script: &str, input: impl ToString) -> Value {
    let scratch = Scratch::new();
    let input = fs::File::open(scratch.write("input", input.to_string())).unwrap();
    // Debian's packages are for its own Python, whichever is first on the path.
    Outcome::of(Command::new("/usr/bin/python3").args(["-c", script]).stdin(input)).json().remove(0)
}

/// What the validator finds wrong with each config.
fn faults(configs: &[Value]) -> Vec<Vec<String>> {
    let script = "import json, sys
from jsonschema import Draft7Validator
schema, configs = json.load(sys.stdin)
Draft7Validator.check_schema(schema)
validator = Draft7Validator(schema)
print(json.dumps([[f'{e.json_path}: {e.message}' for e in validator.iter_errors(c)] for c in configs]))";
    serde_json::from_value(python(script, json!([schema(), configs]))).unwrap()
}

#[track_caller]
fn assert_all_pass(configs: &[Value]) {
    assert_eq!(BTreeSet::from_iter(faults(configs).concat()), BTreeSet::new());
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// Together they have every key.
fn stored_configs() -> Vec<Value> {
    files("tests/data/configs", "yaml").iter().map(|text| yaml(text)).collect()
}

/// Each key in `schema` at any depth, with its name.
fn keys(schema: &Value) -> Vec<(&str, &Value)> {
    let own = [schema, &schema["items"]].into_iter().filter_map(|it| it["properties"].as_object()).flatten();
    own.flat_map(|(name, key)| keys(key).into_iter().chain([(name.as_str(), key)])).collect()
}

#[test]
fn every_key_has_a_description_and_the_manuals_default() {
    let manual = fs::read_to_string(project_file("docs/reference/configuration.md")).unwrap();
    let schema = schema();
    let offered = Vec::from_iter(keys(&schema).into_iter().filter(|(_, key)| key["doNotSuggest"] != true));
    assert!(offered.len() > 150);
    for (name, key) in offered {
        assert!(key["description"].as_str().unwrap().starts_with(char::is_alphabetic), "{name}");
        let Some(default) = key.get("default") else { continue };
        let default = default.as_str().map_or_else(|| default.to_string(), str::to_owned);
        let has_it = |row: &str| {
            let cells = Vec::from_iter(row.split('|'));
            let mut names = cells.iter().take(3).flat_map(|cell| cell.split(['`', '/']));
            let mut values = cells.iter().skip(2).take(2).flat_map(|cell| cell.split([' ', '`', ',']));
            names.any(|word| word == name) && values.any(|word| word == default)
        };
        // The table of TLS keys has no defaults.
        let is_a_tls_switch = default == "false" && manual.contains(&format!("`tls.{name}`"));
        assert!(is_a_tls_switch || manual.lines().any(has_it), "the manual has no {name} of {default}");
    }
}

#[test]
#[ignore = "needs python3-jsonschema and helm"]
fn every_shipped_config_passes() {
    let schema = schema();
    let is_a_config = |tree: &Value| {
        tree.as_object().is_some_and(|top| top.keys().all(|key| schema["properties"].get(key).is_some()))
    };
    let in_conf = ["burstscale", "local", "activator"].map(|name| format!("conf/{name}.yaml"));
    let installs = ["base", "knative", "routing", "scaling"];
    let in_conf =
        in_conf.into_iter().chain(installs.map(|it| format!("conf/kubernetes/{it}/burstscale.yaml")));
    let mut configs = stored_configs();
    configs.extend(in_conf.map(|path| yaml(&fs::read_to_string(project_file(&path)).unwrap())));
    let read_toml = "import json, sys, tomllib; print(json.dumps(tomllib.load(sys.stdin.buffer)))";
    configs.extend(files("tests/data/configs", "toml").iter().map(|text| python(read_toml, text)));
    let with_tls = json!({"action": "scale", "activators": {"enabled": true}, "tls": {"enabled": true}});
    for values in [json!({}), helm::everything(), with_tls] {
        configs.push(yaml(helm::config_text(&helm::render(&values))));
    }

    let manual = files("docs", "md").concat();
    let blocks = manual.split("```yaml\n").skip(1).map(|rest| yaml(rest.split("```").next().unwrap()));
    let examples = Vec::from_iter(blocks.filter(|tree| tree.get("revisions").is_some() || is_a_config(tree)));
    assert!(examples.len() >= 10, "{examples:?}");
    assert_all_pass(&[configs, examples].concat());
}

/// The JSON pointer of each value in `tree`.
fn pointers(tree: &Value) -> Vec<String> {
    let entries = tree.as_object().into_iter().flatten().map(|(key, value)| (key.replace('/', "~1"), value));
    let items = tree.as_array().into_iter().flatten().enumerate().map(|(index, it)| (index.to_string(), it));
    let below = entries.chain(items).flat_map(|(step, value)| {
        pointers(value).into_iter().chain([String::new()]).map(move |rest| format!("/{step}{rest}"))
    });
    below.collect()
}

#[test]
#[ignore = "needs python3-jsonschema"]
fn whatever_the_readers_accept_passes() {
    let values = json!([
        null,
        true,
        0,
        1,
        2.0,
        7,
        -1,
        0.5,
        150,
        "",
        "0",
        "-0",
        "1",
        "+7",
        "007",
        "7.",
        ".5",
        "1.5E2",
        "T",
        "False",
        "5%",
        " 5 %",
        "1m30s",
        "+1.5m",
        ".5h",
        "0.s",
        "7000000µs",
        "1m+5s",
        "WAIT",
        " Llama-CPP",
        "weightedExponential",
        "64KiB",
        5000,
        "a",
        "/a",
        [],
        {},
        ["a"],
        [1],
        [null],
    ]);
    // One config for each place, wherever in a list that is.
    let mut places = BTreeMap::new();
    let configs = stored_configs();
    for config in &configs {
        for pointer in pointers(config) {
            places.insert(pointer.replace(char::is_numeric, ""), (pointer, config));
        }
    }
    let mut accepted = Vec::new();
    for (pointer, config) in places.into_values() {
        let alone = config.pointer(&format!("{pointer}/0"));
        for value in values.as_array().unwrap().iter().chain(alone) {
            let mut changed = config.clone();
            *changed.pointer_mut(&pointer).unwrap() = value.clone();
            accepted.extend(Config::of(changed.clone()).ok().map(|_| changed));
        }
    }
    assert!(accepted.len() > 1000, "{}", accepted.len());
    let annotations =
        json!({"minScale": 1, "autoscaling.knative.dev/maxScale": "2", "owner": "a", "shop.test/b": 1});
    let autoscaler = json!({"_example": "text", "burstscale/policy": "goal"});
    let spelt = json!({"autoscaler": autoscaler, "revisions": [{"name": 7, "annotations": annotations}]});
    Config::of(spelt.clone()).unwrap();
    accepted.push(spelt);
    assert_all_pass(&accepted);
}

#[test]
#[ignore = "needs python3-jsonschema"]
fn an_unknown_key_or_a_wrong_type_fails() {
    let at_the_top = [
        "lisen: 127.0.0.1:1",
        "workers: many",
        "revisions: {name: a}",
        "revisions: [{endpoints: []}]",
        "autoscaler: {window: 60s}",
        "autoscaler: {stable-window: 60}",
        "autoscaler: {min-scale: 1.5}",
        "autoscaler: {policy: best}",
        "kubernetes: {knative: yes please}",
        "tls: {certificate: a}",
        "record: {path: a, packing: zip}",
        "budgets: [{name: a}]",
        "prometheus: [{url: 'localhost:1', headers: {X-Scope-OrgID: 7}}]",
    ];
    let in_a_revision = [
        "endpoint: a",
        "preset: vlm",
        "command: [sleep, 1]",
        "annotations: {target: ten}",
        "annotations: {autoscaling.knative.dev/window: 1d}",
        "annotations: {autoscaling.knative.dev/targte: 1}",
        "annotations: {burstscale/target: 1}",
        "signals: [{name: a, metric: m, target: 1, rat: true}]",
        "schedules: {start: '0 8 * * *'}",
        "budget: {name: a, per-pod: half}",
    ];
    let in_a_revision = in_a_revision.map(|key| yaml(&format!("revisions: [{{name: a, {key}}}]")));
    let configs = Vec::from_iter(at_the_top.map(yaml).into_iter().chain(in_a_revision));
    for (config, faults) in configs.iter().zip(faults(&configs)) {
        assert!(!faults.is_empty() && Config::of(config.clone()).is_err(), "{config}");
    }
}
