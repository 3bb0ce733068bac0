//! `burstscale demo`

pub(super) mod app;
mod clients;
mod shop;

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::output::{self, Format};
use super::{Exit, block_on};
use crate::config::{Config, DEFAULT_LISTEN};
use crate::daemon::server::Summary;
use crate::daemon::{Credentials, Daemon, signals};
use shop::Counts;

/// Run the daemon on a small shop of local processes, with real requests and a looping burst; it needs nothing else
#[derive(clap::Args)]
#[command(after_help = "Example:\n  burstscale demo --listen 127.0.0.1:9700")]
pub struct Args {
    /// Where to serve the page, the gauges and the API
    #[arg(long, env = "BURSTSCALE_LISTEN", default_value_t = DEFAULT_LISTEN, value_name = "IP:PORT")]
    listen: SocketAddr,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    block_on(async {
        let stop = signals::stop()?;
        let mut config = Config { listen: args.listen, ..shop::config()? };
        let credentials = Credentials::load(&config)?;
        let daemon = Daemon::start(&mut config, credentials, None).await?;
        let (began, counts) = (Instant::now(), Counts::default());
        let result = tokio::select! {
            () = stop => Ok(()),
            failed = shop::run(&daemon.locals, began, &counts) => failed,
            failed = show(&daemon, began, &counts, args.output) => failed,
        };
        daemon.stop(None).await.and(result)
    })
}

async fn show(daemon: &Daemon, began: Instant, counts: &Counts, format: Format) -> Result<()> {
    let address = daemon.address;
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let revisions: Vec<_> = daemon.registry.all().iter().map(|revision| Summary::of(revision)).collect();
        let frame = format!(
            "burstscale demo, {} s: {}\n\n{}\n\nRequests: {} served, {} dropped.\nEBC = capacity − panic load − TBC. While it is negative, requests go through the activator (proxy).\n\
                 Plots: http://{address}/   Gauges: http://{address}/metrics   Ctrl-C stops.",
            began.elapsed().as_secs(),
            shop::narrate(began.elapsed()),
            output::revisions_table(&revisions),
            counts.served.load(Relaxed),
            counts.dropped.load(Relaxed),
        );
        // A write blocks while stdout's reader is stuck, and the clients and the signals share this task.
        let print = move || match format {
            Format::Json => {
                revisions.iter().try_for_each(|it| output::json_line(&mut io::stdout().lock(), it))
            }
            Format::Text => output::show_frame(&frame),
        };
        tokio::task::spawn_blocking(print).await??;
    }
}
