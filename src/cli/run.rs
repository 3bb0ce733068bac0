//! `burstscale run`

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::anyhow;

use super::{Exit, block_on, parser};
use crate::config::{ADDRESS, Config};
use crate::daemon::{self, Credentials, FileVersion};
use crate::local::TakeOver;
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
    /// Replace the running daemon without refusing a connection; give its `listen` if this config has another
    #[arg(long, value_name = "IP:PORT", require_equals = true, value_parser = parser(ADDRESS))]
    take_over: Option<Option<SocketAddr>>,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let version = FileVersion::of(&args.config);
    let config = Config::load(&args.config).map_err(Exit::BadInput)?;
    let credentials = Credentials::load(&config).map_err(Exit::BadInput)?;
    let access_log = config.access_log.as_ref().map(|path| AccessLog::start(path, Role::Activator));
    let _flushes = access_log.transpose().map_err(Exit::BadInput)?;
    let take_over = match args.take_over {
        None => TakeOver::IfStopping,
        Some(None) => TakeOver::IfRunning,
        Some(Some(address)) => TakeOver::From(address),
    };
    block_on(async {
        let result = daemon::run(&args.config, version, config, credentials, take_over).await;
        result.map_err(|error| with_advice(error, take_over))
    })
}

fn with_advice(error: anyhow::Error, take_over: TakeOver) -> anyhow::Error {
    if error.downcast_ref::<io::Error>().map(io::Error::kind) != Some(ErrorKind::AddrInUse) {
        return error;
    }
    match take_over {
        TakeOver::IfStopping => anyhow!("{error:#}. To replace a daemon that runs there, add --take-over"),
        TakeOver::IfRunning => {
            anyhow!(
                "{error:#}. To replace a daemon whose listen is not this config's, add --take-over=IP:PORT"
            )
        }
        TakeOver::From(_) => error,
    }
}
