//! What comes with the program: help, completions, the systemd unit, its version, its package and its rights.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::interface::source::files;
use crate::support::{BINARY, Outcome, Scratch, burstscale, project_file};

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(project_file("").join(path)).unwrap()
}

fn output(args: &[&str]) -> String {
    Outcome::of(&mut burstscale(args)).text().to_owned()
}

#[test]
fn it_knows_its_version_and_every_command_has_an_example() {
    assert_eq!(output(&["--version"]), format!("burstscale {}\n", env!("CARGO_PKG_VERSION")));
    let help = output(&["--help"]);
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&"run") && commands.contains(&"tune"), "{help}");
    for command in commands.into_iter().filter(|command| !matches!(*command, "" | "help")) {
        let help = output(&[command, "--help"]);
        let (_, examples) = help.split_once("Example").unwrap_or_default();
        assert!(examples.contains(&format!("burstscale {command}")), "{help}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let files = Scratch::new();
    let script = files.write("completions", output(&["completions", "bash"]));
    let complete = r#"source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                      _burstscale burstscale "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (typed, completed) in [(&["sim"][..], "simulate\n"), (&["tune", "--max-d"], "--max-delayed\n")] {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete, "bash"]).arg(&script).arg("burstscale").args(typed);
        assert_eq!(Outcome::of(&mut bash).text(), completed);
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_the_unit() {
    let files = Scratch::new();
    let unit = read("conf/burstscale.service");
    let verify = |unit: &str| {
        let path = files.write("burstscale.service", unit.replace("/usr/local/bin/burstscale", BINARY));
        Outcome::of(Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(path)).stderr
    };
    assert!(!verify(&unit).contains("burstscale"), "{}", verify(&unit));
    assert!(verify(&unit.replace("KillMode", "KillMood")).contains("KillMood"));
}

#[test]
fn the_chart_the_manifests_and_the_manual_have_the_crates_version() {
    let version = Regex::new(r"(?m)(?:^version: |^appVersion: |newTag: |/burstscale:)(\d\S*)").unwrap();
    let text = [files("conf", "yaml"), files("docs", "md"), vec![read("README.md")]].concat().join("\n");
    let mut found = Vec::from_iter(version.captures_iter(&text).map(|it| it[1].to_owned()));
    found.push(Outcome::of(&mut Command::new(project_file(".ci/version"))).text().trim().to_owned());
    let are_the_crates = found.iter().all(|it| it == env!("CARGO_PKG_VERSION"));
    assert!(found.len() >= 5 && are_the_crates, "{found:?}: run .ci/version {}", env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_security_page_lists_the_rights_of_each_install_and_no_others() {
    fn texts(list: &Value) -> Vec<&str> {
        list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }
    let mut granted = BTreeSet::new();
    for directory in fs::read_dir(project_file("conf/kubernetes")).unwrap().map(Result::unwrap) {
        let (install, path) = (directory.file_name(), directory.path().join("rbac.yaml"));
        let roles: Vec<Value> =
            serde_saphyr::from_multiple(&fs::read_to_string(path).unwrap_or_default()).unwrap();
        for role in &roles {
            let place = role["metadata"]["namespace"].as_str().unwrap_or("the cluster");
            for rule in role["rules"].as_array().into_iter().flatten() {
                let group = if rule["apiGroups"][0] == "metrics.k8s.io" { ".metrics" } else { "" };
                let mut names =
                    Vec::from_iter(texts(&rule["resourceNames"]).iter().map(|it| format!("/{it}")));
                names.resize(names.len().max(1), String::new());
                for (resource, name) in texts(&rule["resources"])
                    .into_iter()
                    .flat_map(|it| names.iter().map(move |name| (it, name)))
                {
                    let right =
                        |verb| format!("{} {place} {verb} {resource}{group}{name}", install.display());
                    granted.extend(texts(&rule["verbs"]).into_iter().map(right));
                }
            }
        }
    }

    let page = read("docs/reference/security.md").replace('`', "");
    let rows = page.lines().skip_while(|line| !line.starts_with("| install")).skip(2);
    let (mut listed, mut install, mut place) = (BTreeSet::new(), "", "");
    for row in rows.take_while(|line| line.starts_with('|')) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        // An empty cell is as the one above it.
        install = if cells[1].is_empty() { install } else { cells[1] };
        place = if cells[3].is_empty() { place } else { cells[3] };
        for resource in cells[4].split(", ") {
            listed.extend(cells[5].split(", ").map(|verb| format!("{install} {place} {verb} {resource}")));
        }
    }
    assert!(!listed.is_empty());
    assert_eq!(Vec::from_iter(granted.symmetric_difference(&listed)), Vec::<&String>::new());
}

#[test]
fn the_package_has_what_its_source_includes_and_no_more_than_an_install_needs() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["package", "--list", "--allow-dirty", "--offline"]).current_dir(project_file(""));
    let listed = Outcome::of(&mut cargo);
    let (source, others): (Vec<_>, Vec<_>) = listed.text().lines().partition(|path| path.starts_with("src/"));
    let others = Vec::from_iter(others.into_iter().filter(|path| !path.to_lowercase().contains("cargo")));
    assert_eq!(others, ["CHANGELOG.md", "LICENSE", "README.md"]);

    // The Dockerfile's context has all of src too.
    let packed = BTreeSet::from_iter(source.iter().map(|path| project_file(path).canonicalize().unwrap()));
    let include = Regex::new(r#"include_(?:str|bytes)!\(\s*"([^"]+)""#).unwrap();
    for file in packed.iter().filter(|path| path.extension().is_some_and(|it| it == "rs")) {
        for found in include.captures_iter(&read(file)) {
            let included = file.with_file_name(&found[1]).canonicalize().unwrap();
            assert!(packed.contains(&included), "{} includes {}", file.display(), &found[1]);
        }
    }
}
