//! The direction of imports between the source's folders, and the purity of the core.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::project_file;

/// A folder of `src` may import only those after it.
const LAYERS: [&str; 14] = [
    "cli",
    "daemon",
    "kubernetes",
    "local",
    "analysis",
    "proxy",
    "scrape",
    "recording",
    "protocol",
    "prometheus",
    "net",
    "config",
    "revision",
    "autoscaler",
];

/// The same, for the parts of the core.
const CORE_LAYERS: [&str; 11] = [
    "remedy", "budget", "signal", "policy", "demand", "scaling", "window", "sample", "settings", "calendar",
    "time",
];

/// The same, for the parts of the config.
const CONFIG_LAYERS: [&str; 19] = [
    "schema",
    "manifest",
    "root",
    "listeners",
    "budgets",
    "revisions",
    "local",
    "deployment",
    "activators",
    "kubernetes",
    "prometheus",
    "record",
    "tls",
    "environment",
    "outline",
    "syntax",
    "table",
    "revision_keys",
    "rules",
];

/// The same, for the parts of `src/kubernetes`.
const KUBERNETES_LAYERS: [&str; 20] = [
    "import",
    "inject",
    "documents",
    "fault_simulation",
    "reconciler",
    "usage",
    "knative",
    "writer",
    "departed",
    "workloads",
    "watch",
    "cache",
    "lease",
    "fence",
    "scope",
    "last_valid",
    "found",
    "objects",
    "store",
    "backoff",
];

/// Each file under `path` with its code, less the tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    let is_test = |name: &str| ["tests.rs", "properties.rs"].iter().any(|end| name.ends_with(end));
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_none_or(|it| it != "rs") || is_test(path.to_str().unwrap()) => {
            Vec::new()
        }
        Err(_) => {
            let text = fs::read_to_string(path).unwrap();
            vec![(path.to_owned(), text.split("mod tests {").next().unwrap().to_owned())]
        }
    }
}

/// The names that follow `prefix` in `code`, also within braces.
fn imports<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => Vec::from_iter(group.split('}').next().unwrap().split(',').map(str::trim)),
        None => vec![rest],
    });
    paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
}

fn assert_imports_point_down(folder: &str, layers: &[&str], prefix: &str) {
    for (place, layer) in layers.iter().enumerate() {
        let (directory, file) =
            (project_file(folder).join(layer), project_file(folder).join(format!("{layer}.rs")));
        let is_a_file = file.exists();
        let sources = sources(if is_a_file { &file } else { &directory });
        assert!(!sources.is_empty(), "{folder} has no {layer}");
        for (path, code) in sources {
            let siblings =
                imports(&code, "super::").filter(|_| is_a_file || path == directory.join("mod.rs"));
            let upwards = imports(&code, prefix).chain(siblings).find(|name| layers[..place].contains(name));
            assert_eq!(upwards, None, "{} imports a higher layer", path.display());
        }
    }
}

#[test]
fn imports_point_down() {
    assert_imports_point_down("src", &LAYERS, "crate::");
    assert_imports_point_down("src/autoscaler", &CORE_LAYERS, "crate::autoscaler::");
    assert_imports_point_down("src/kubernetes", &KUBERNETES_LAYERS, "crate::kubernetes::");
    assert_imports_point_down("src/config", &CONFIG_LAYERS, "crate::config::");
}

#[test]
fn the_core_has_no_io_clock_or_async() {
    let forbidden = ["tokio", "async ", "std::fs", "std::net", "std::io", "Instant", "SystemTime", "tracing"];
    for (path, code) in sources(&project_file("src/autoscaler")) {
        assert_eq!(forbidden.iter().find(|word| code.contains(**word)), None, "{}", path.display());
    }
}
