//! burstscale: a request-driven autoscaler. docs/architecture.md has the map of these modules.
// fuzz/run sets `fuzzing`. That build leaves out the layers above the parsers, which would take most of its time.
#![allow(unexpected_cfgs)]
#![cfg_attr(fuzzing, no_main, allow(unused))]

mod autoscaler;
mod budget;
mod calendar;
#[cfg(not(fuzzing))]
mod cli;
mod clock;
mod config;
#[cfg(not(fuzzing))]
mod daemon;
mod demand;
#[cfg(not(fuzzing))]
mod demo;
#[cfg(not(fuzzing))]
mod discovery;
#[cfg(any(test, fuzzing))]
mod fuzz;
#[cfg(not(fuzzing))]
mod kubernetes;
#[cfg(not(fuzzing))]
mod local;
mod net;
mod policy;
mod proxy;
mod revision;
mod sample;
mod scaling;
mod scrape;
#[cfg(not(fuzzing))]
mod server;
mod settings;
mod signal;
#[cfg(test)]
mod testing;
mod time;
#[cfg(not(fuzzing))]
mod whatif;
mod window;
mod wire;

#[cfg(not(fuzzing))]
fn main() -> std::process::ExitCode {
    cli::main()
}
