//! A network and a table of processes that are the soak's own.
//!
//! The API server refuses loopback addresses in an EndpointSlice, so pods get theirs from a range that
//! exists only here, with no route out. However the soak ends, the kernel ends all that it started.

use std::{env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result, ensure};

const INSIDE: &str = "SOAK_HAS_ITS_NAMESPACES";

/// Starts the soak anew in its namespaces, and returns only there.
pub fn enter() -> Result<()> {
    if env::var_os(INSIDE).is_none() {
        let mut again = Command::new("unshare");
        again.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc", "--map-root-user"]);
        again.arg(env::current_exe()?).args(env::args_os().skip(1)).env(INSIDE, "1");
        return Err(again.exec()).context("cannot run unshare");
    }
    ensure!(ip("route show table all")?.is_empty(), "this is not a new network namespace");
    ip("link set lo up")?;
    ip("address add 10.244.0.0/16 dev lo")?;
    Ok(())
}

fn ip(args: &str) -> Result<Vec<u8>> {
    let output = Command::new("ip").args(args.split(' ')).output().context("cannot run ip")?;
    ensure!(output.status.success(), "ip {args}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
