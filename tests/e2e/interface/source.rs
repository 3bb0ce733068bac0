//! Names that only a cluster or a rare state brings out, as the source has them.

use std::fs;

use super::Lines;
use crate::support::project_file;

/// The labels of series that have no sample without a cluster or a rare state.
const CLUSTER_LABELS: [(&str, &str); 10] = [
    ("burstscale_hpa_agreed_pods_total", ""),
    ("burstscale_hpa_compared_total", ""),
    ("burstscale_hpa_desired_pods", ""),
    ("burstscale_knative_agreed_mode_total", ""),
    ("burstscale_knative_agreed_pods_total", ""),
    ("burstscale_knative_compared_total", ""),
    ("burstscale_knative_desired_pods", ""),
    ("burstscale_knative_proxy_mode", ""),
    ("burstscale_refused", "reason"),
    ("burstscale_shortage_cause", "cause"),
];

/// The text of each file with this extension, at any depth.
pub fn files(directory: &str, extension: &str) -> Vec<String> {
    let of_entry = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => files(path.to_str().unwrap(), extension),
        path if path.extension().is_some_and(|it| it == extension) => vec![fs::read_to_string(path).unwrap()],
        _ => Vec::new(),
    };
    fs::read_dir(project_file(directory)).unwrap().flat_map(of_entry).collect()
}

/// What follows each `start`, up to a quote.
fn quoted<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(|rest| rest.split('"').next())
}

pub fn routes(module: &str) -> Vec<String> {
    quoted(&files(&format!("src/{module}"), "rs").concat(), ".route(\"").map(str::to_owned).collect()
}

/// The values of labels and JSON fields that are enums.
pub fn values() -> Lines {
    let mut lines = Lines::new();
    for (field, module, name) in [
        ("negative_ebc_cause", "autoscaler", "Cause"),
        ("limit", "autoscaler", "LimitKind"),
        ("origin", "autoscaler", "Origin"),
        ("metric", "autoscaler", "Metric"),
        ("incidents kind", "revision", "IncidentKind"),
        ("source", "revision", "Source"),
        ("action", "revision", "Action"),
        ("burstscale_refused reason", "revision", "RefusalReason"),
        ("verdict", "analysis", "Verdict"),
        ("advise verdict", "analysis", "Finding"),
        ("advise basis", "analysis", "Basis"),
        ("advise better", "analysis", "BetterPolicy"),
        ("advise exporter", "analysis", "Exporter"),
    ] {
        let (files, opening) = (files(&format!("src/{module}"), "rs"), format!("pub enum {name} {{"));
        let rest = files.iter().find_map(|file| Some(file.split_once(&opening)?.1)).expect(name);
        let (variants, after) = rest.split_once("\n}").unwrap();
        for variant in
            variants.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with(['/', '#']))
        {
            // A `name()` or an attribute of strum spells the variant, or else it is in snake case.
            let variant = variant.trim_end_matches(',');
            let spelt = quoted(after, &format!("Self::{variant} => \"")).next().map(str::to_owned);
            let attribute = variants.split_once(&format!("\")]\n    {variant},"));
            let spelt = spelt.or_else(|| Some(attribute?.0.rsplit_once("serialize = \"")?.1.to_owned()));
            lines.insert(format!("value {field} {}", spelt.unwrap_or_else(|| snake_case(variant))));
        }
    }
    lines
}

fn snake_case(variant: &str) -> String {
    let spaced = variant.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c]));
    spaced.skip(1).collect::<String>().to_lowercase()
}

/// What the source has besides the names that were `found` without a cluster.
pub fn beyond(found: &Lines) -> Lines {
    let mut lines = Lines::new();
    for file in files("src/kubernetes", "rs") {
        for line in file.lines().filter(|line| line.contains(": &str = \"burstscale_")) {
            let (constant, name) =
                (line.split([' ', ':']).nth(1).unwrap(), quoted(line, "= \"").next().unwrap());
            let is_its = |kind: &&str| file.contains(&format!(" {kind}!({constant}"));
            let kind = ["gauge", "counter", "histogram"].into_iter().find(is_its).expect(name);
            lines.insert(format!("series run {kind} {name}"));
            lines.extend(
                quoted(&file, &format!("!({constant}, \""))
                    .filter(|it| !it.contains(' '))
                    .map(|label| format!("label {name} {label}")),
            );
            let results = format!("!({constant}, \"result\" => \"");
            lines.extend(quoted(&file, &results).map(|result| format!("value {name} result {result}")));
        }
    }
    let server = files("src/daemon/server", "rs").concat();
    for (name, own) in CLUSTER_LABELS {
        assert!(own.is_empty() || server.contains(&format!("\"{own}\"")), "{name} has lost {own}");
        let labels = ["namespace", "revision", own].into_iter().filter(|it| !it.is_empty());
        lines.extend(labels.map(|label| format!("label {name} {label}")));
    }
    let local = files("src/local", "rs").concat();
    lines.extend(quoted(&local, ".env(\"POD_").map(|name| format!("variable local-pod POD_{name}")));
    let all = files("src", "rs").concat();
    lines.extend(
        quoted(&all, "_LABEL: &str = \"burstscale/")
            .map(|name| format!("annotation as-a-label burstscale/{name}")),
    );
    // A series that no run brought out has no type here, and so cannot pass.
    for name in quoted(&all, "\"burstscale_").filter(|name| !name.contains(['{', ' '])) {
        let ending = format!(" burstscale_{name}");
        if !found.iter().chain(&lines).any(|line| line.starts_with("series ") && line.ends_with(&ending)) {
            lines.insert(format!("series never-served{ending}"));
        }
    }
    lines
}
