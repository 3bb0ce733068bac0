//! `burstscale schema`

use std::io::{self, Write};

use super::Exit;
use crate::config;

/// Print the config's JSON Schema, with which an editor completes and checks the file
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  burstscale schema > burstscale.schema.json\n\nThen begin the config beside it with this line:\n  # yaml-language-server: $schema=./burstscale.schema.json"
)]
pub struct Args {}

pub fn run(_: &Args) -> Result<(), Exit> {
    Ok(writeln!(io::stdout(), "{:#}", config::schema())?)
}
