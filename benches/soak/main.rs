//! Real processes under mixed load and faults, with every request accounted for.
//! docs/development/testing.md gives the method.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "like the tests whose harness it shares, it gives up by panicking"
)]

mod activators;
mod app;
mod client;
mod daemons;
#[path = "../../tests/e2e/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the soak uses a part of it")]
mod e2e;
mod journal;
mod kubelet;
mod ledger;
mod load;
mod namespaces;
mod overflow;
mod payload;
mod process;
mod report;
mod rest;
mod run;
mod service;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "each benchmark uses a part of it")]
mod support;
mod tls;
mod trend;
mod workloads;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand, value_parser};

/// Runs daemons, activators and pods under load while it kills them, and exits with 1 if a request is
/// lost or anything grows. Needs etcd, kube-apiserver, kube-controller-manager, kubectl, unshare and ip
#[derive(Parser)]
struct Options {
    /// How long to go on starting rounds
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=1440))]
    minutes: u64,
    /// Fixes the choices of load and faults, but not their timing [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The program to soak
    #[arg(long, default_value = e2e::BINARY, hide_default_value = true)]
    program: PathBuf,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    App,
}

fn main() -> Result<ExitCode> {
    if !support::is_cargo_bench() {
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options::parse();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    if let Some(Role::App) = options.role {
        match runtime()?.block_on(app::serve())? {}
    }
    namespaces::enter()?;
    let has_passed = runtime()?.block_on(run::soak(&options))?;
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
