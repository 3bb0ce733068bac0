//! `burstscale run`

use std::path::PathBuf;

use super::{Exit, block_on};
use crate::config::Config;
use crate::daemon::{self, Credentials, FileVersion};
use crate::proxy::{AccessLog, Role};

/// Run the daemon: scrape pods, decide, and serve the gauges
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  burstscale run --config conf/burstscale.yaml\n\nThe file is read again when it changes, and on SIGHUP."
)]
pub struct Args {
    /// The config, in YAML or TOML
    #[arg(short, long, env = "BURSTSCALE_CONFIG", value_name = "FILE")]
    config: PathBuf,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let version = FileVersion::of(&args.config);
    let config = Config::load(&args.config).map_err(Exit::BadInput)?;
    let credentials = Credentials::load(&config).map_err(Exit::BadInput)?;
    let access_log = config.access_log.as_ref().map(|path| AccessLog::start(path, Role::Activator));
    let _flushes = access_log.transpose().map_err(Exit::BadInput)?;
    block_on(daemon::run(&args.config, version, config, credentials))
}
