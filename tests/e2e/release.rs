//! What comes with the program: help, completions, the systemd unit, and the layers of its source.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Outcome, Scratch, burstscale, project_file};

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
    let unit = fs::read_to_string(project_file("conf/burstscale.service")).unwrap();
    let verify = |unit: &str| {
        let path = files.write("burstscale.service", unit.replace("/usr/local/bin/burstscale", BINARY));
        Outcome::of(Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(path)).stderr
    };
    assert!(!verify(&unit).contains("burstscale"), "{}", verify(&unit));
    assert!(verify(&unit.replace("KillMode", "KillMood")).contains("KillMood"));
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.to_owned())),
    }
}

#[test]
fn imports_follow_the_table_of_layers_and_the_core_has_no_io() {
    let page = fs::read_to_string(project_file("docs/architecture.md")).unwrap();
    let rows =
        page.lines().skip_while(|line| !line.starts_with("| modules")).take_while(|line| !line.is_empty());
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect()).collect();
    let (layers, core) = (rows.concat(), rows.last().unwrap());
    let root = project_file("src");
    for path in sources(&root) {
        let module = path
            .strip_prefix(&root)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        if matches!(module, "main" | "testing" | "fuzz") {
            continue;
        }
        let place =
            layers.iter().position(|it| *it == module).unwrap_or_else(|| panic!("{module} is in no layer"));
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        if path.ends_with("tests.rs")
            || path.iter().any(|part| part == "properties" || part == "properties.rs")
        {
            continue;
        }
        // A setting names a policy, so that the table of policies is the only list of them.
        let code = code.replace("crate::policy::PolicyName", "");
        let groups =
            code.split("crate::{").skip(1).flat_map(|rest| rest.split('}').next().unwrap().split(", "));
        for import in code.split("crate::").skip(1).chain(groups) {
            let name = import.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            assert!(!layers[..place].contains(&name), "{} imports {name}", path.display());
        }
        let forbidden =
            ["tokio", "async ", "std::fs", "std::net", "std::io", "Instant", "SystemTime", "tracing"];
        let found = forbidden.iter().find(|word| core.contains(&module) && code.contains(**word));
        assert_eq!(found, None, "{}", path.display());
    }
}
