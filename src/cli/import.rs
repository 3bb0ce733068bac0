//! `burstscale import`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use tracing::warn;

use super::Exit;
use super::inject::read_files;
use crate::autoscaler::settings::AutoscalerConfig;
use crate::config::Config;
use crate::kubernetes::import::{self, Imported};

/// Print workloads with the annotations that stand for their HPAs and ScaledObjects
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl get deploy,hpa -o yaml | burstscale import - | kubectl apply -f -\n  burstscale import --config burstscale.yaml deployment.yaml scaledobject.yaml"
)]
pub struct Args {
    /// HPAs and ScaledObjects with their workloads, among any other objects; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// The daemon's config, which must list each Prometheus server that a trigger names
    #[arg(short, long, env = "BURSTSCALE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let Imported { manifests, differences, losses } = read(args).map_err(Exit::BadInput)?;
    for difference in differences {
        warn!("{difference}");
    }
    let printed = io::stdout().write_all(manifests.as_bytes());
    if !losses.is_empty() {
        return Err(Exit::BadInput(anyhow!("not carried over:\n  {}", losses.join("\n  "))));
    }
    Ok(printed?)
}

fn read(args: &Args) -> Result<Imported> {
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let cluster = match config {
        Some(config) => config.cluster,
        None => AutoscalerConfig::parse(BTreeMap::new())?.into(),
    };
    import::import(&read_files(&args.files)?, &cluster)
}
