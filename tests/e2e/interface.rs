//! The names that users depend on are those in tests/data/interface.txt, in one style, and documented.
//!
//! Each line is a kind, where the name is found, and last the name.

mod binary;
pub mod source;

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::support::{Outcome, Scratch, assert_fields, burstscale, project_file};

type Lines = BTreeSet<String>;

fn promised() -> Lines {
    let list = fs::read_to_string(project_file("tests/data/interface.txt")).unwrap();
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
}

/// A line's kind, and its name without the path to it.
fn kind_and_name(line: &str) -> (&str, &str) {
    let (kind, last) = (line.split(' ').next().unwrap(), line.rsplit(' ').next().unwrap());
    (kind, if kind == "json" { last.rsplit('.').next().unwrap() } else { last })
}

#[tokio::test]
async fn no_name_goes_and_none_comes_unlisted() {
    let mut found = binary::served().await;
    found.extend([binary::help(), binary::keys(), binary::printed(), source::values()].into_iter().flatten());
    found.extend(binary::fields("json advise ", &crate::advise::of_a_mock().await));
    found.extend(source::beyond(&found));
    let promised = promised();
    let lines =
        |of: &Lines, not: &Lines| of.difference(not).map(|line| format!("{line}\n")).collect::<String>();
    assert!(
        found == promised,
        "Gone, which breaks users:\n{}\nNew, to be documented and added to tests/data/interface.txt:\n{}",
        lines(&promised, &found),
        lines(&found, &promised),
    );
}

#[test]
fn every_name_is_in_the_docs() {
    let docs = source::files("docs", "md").concat() + &fs::read_to_string(project_file("README.md")).unwrap();
    // Only what is set as code counts, or any plain word would pass.
    let code = docs.replace("```", "`");
    let is_in_a_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let words: BTreeSet<_> =
        code.split('`').skip(1).step_by(2).flat_map(|code| code.split(|c| !is_in_a_name(c))).collect();
    let is_documented = |line: &str| match kind_and_name(line) {
        ("short", _) => true,
        ("route", path) => docs.contains(&path.replace("{namespace}/{name}", "NAMESPACE/NAME")),
        // Tables give a prefix once.
        (_, name) => {
            ["", "burstscale_", "burstscale_sidecar_", "burstscale_activator_"].iter().any(|prefix| {
                name.rsplit('/').next().unwrap().strip_prefix(prefix).is_some_and(|it| words.contains(it))
            })
        }
    };
    let missing = Vec::from_iter(promised().into_iter().filter(|line| !is_documented(line)));
    assert!(missing.is_empty(), "not in the docs:\n{}", missing.join("\n"));
}

#[test]
fn what_is_typed_has_dashes_and_what_is_read_has_underscores() {
    for line in promised() {
        let (kind, name) = kind_and_name(&line);
        let is_lower =
            |more: &str| name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9') || more.contains(c));
        let has_its_unit_last = !name.trim_end_matches("_total").contains("seconds_");
        let is_in_style = match kind {
            "command" | "flag" | "short" | "choice" | "key" => is_lower("-"),
            "annotation" => is_lower("-./"),
            "route" => is_lower("/{}"),
            "variable" => {
                let is_a_pods = ["PORT", "POD_INDEX"].contains(&name);
                is_a_pods || (name.starts_with("BURSTSCALE_") && name == name.to_uppercase())
            }
            "series" => {
                is_lower("_") && has_its_unit_last && line.contains(" counter ") == name.ends_with("_total")
            }
            "label" | "value" | "json" => is_lower("_") && has_its_unit_last,
            _ => false,
        };
        assert!(is_in_style, "{line}");
    }
}

#[test]
fn the_first_releases_config_loads_and_means_the_same() {
    let [yaml, toml] = ["yaml", "toml"].map(|format| {
        let config = project_file(&format!("tests/data/configs/v1.{format}"));
        Outcome::of(burstscale(&["check", "--output=json", "--config"]).arg(config)).json()
    });
    assert_eq!((yaml.len(), &yaml), (3, &toml));
    for (got, expected) in yaml.iter().zip([
        json!({"metric": "rps", "target_per_pod": 4, "stable_window_seconds": 30, "progress_deadline_seconds": 120, "proxy_hold_seconds": 45}),
        json!({
            "target_per_pod": 48, "target_burst_capacity": 0, "panic_window_seconds": 45, "panic_threshold": 1.1,
            "scale_down_delay_seconds": 10, "scale_to_zero_pod_retention_period_seconds": 7, "min_scale": 5,
            "max_scale": 7, "initial_scale": 6, "metric_aggregation_algorithm": "weighted-exponential",
        }),
        json!({"target_per_pod": 60, "target_burst_capacity": 200, "max_scale": 50, "enable_scale_to_zero": false}),
    ]) {
        assert_fields(got, &expected);
    }
}

#[test]
fn every_key_is_in_a_config_that_must_keep_loading() {
    let (configs, files) = (source::files("tests/data/configs", "yaml"), Scratch::new());
    for config in &configs {
        Outcome::of(burstscale(&["check", "--config"]).arg(files.write("config.yaml", config))).text();
    }
    let configs = configs.concat();
    for line in
        promised().iter().filter(|it| it.starts_with("key ") || it.starts_with("annotation revision "))
    {
        assert!(configs.contains(&format!("{}:", kind_and_name(line).1)), "add a config with {line}");
    }
}
