//! `burstscale inject`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Exit, parser};
use crate::autoscaler::settings::{COUNT, Rule};
use crate::config::{HOST_AND_PORT, PORT, Port, read_text};
use crate::kubernetes::inject::{self, Change, Options};

const IMAGE: Rule<String> = Rule {
    allowed: concat!("an image, such as registry.example/burstscale:", env!("CARGO_PKG_VERSION")),
    parse: |text| (!text.is_empty() && !text.contains(char::is_whitespace)).then(|| text.to_owned()),
};

/// The sidecar's file system is read-only, so it can log to no file.
const ACCESS_LOG: Rule<bool> =
    Rule { allowed: "- or off", parse: |text| ["-", "off"].contains(&text).then_some(text == "-") };

/// Print manifests in which each Deployment has the sidecar, and its Service leads to that
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl get deploy/web svc/web -o yaml | burstscale inject --image IMAGE - | kubectl apply -f -\n  kubectl get deploy/web -o yaml | burstscale inject --remove - | kubectl apply -f -"
)]
pub struct Args {
    /// Deployments with their Services, among any other objects; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// burstscale's image, for the sidecar
    #[arg(long, required_unless_present = "remove", value_parser = parser(IMAGE))]
    image: Option<String>,
    /// The most requests that a pod's app gets at once [default: its annotation, or 0 for no limit]
    #[arg(long, value_name = "N", value_parser = parser(COUNT))]
    container_concurrency: Option<u32>,
    /// The activators, for requests that find a pod full [default: those of the routing install]
    #[arg(long, value_name = "HOST:PORT", value_parser = parser(HOST_AND_PORT))]
    overflow: Option<String>,
    /// The name or number of the Service's port that passes the sidecar [default: its only one, http or 80]
    #[arg(long, value_parser = parser(PORT))]
    port: Option<Port>,
    /// Give the sidecar an access log: - for its standard output, or off [default: as it is]
    #[arg(long, value_name = "-|off", value_parser = parser(ACCESS_LOG))]
    access_log: Option<bool>,
    /// Change only this Deployment; may be repeated
    #[arg(long, value_name = "NAME")]
    deployment: Vec<String>,
    /// Take the sidecar, the label and the annotations out again
    #[arg(long, conflicts_with_all = ["image", "container_concurrency", "overflow", "port", "access_log"])]
    remove: bool,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let manifests = rewrite(args).map_err(Exit::BadInput)?;
    Ok(io::stdout().write_all(manifests.as_bytes())?)
}

/// Gives each file's name and text.
pub(super) fn read_files(paths: &[PathBuf]) -> Result<Vec<(String, String)>> {
    let read = |path: &PathBuf| {
        let name = path.display().to_string();
        read_text(path).with_context(|| name.clone()).map(|text| (name, text))
    };
    paths.iter().map(read).collect()
}

fn rewrite(args: &Args) -> Result<String> {
    let files = read_files(&args.files)?;
    let change = args.image.clone().map_or(Change::Remove, |image| {
        let (overflow, port) = (args.overflow.clone(), args.port.clone());
        let Args { container_concurrency, access_log, .. } = *args;
        Change::Add(Options { image, container_concurrency, overflow, port, access_log })
    });
    inject::rewrite(&files, &args.deployment, &change)
}
