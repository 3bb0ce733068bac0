//! Black-box tests: the real binary, real files and real sockets on loopback.
//!
//! They are one test binary so that they link once and wait for the daemon's ticks side by side.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test helper fails by panicking"
)]

mod advise;
mod alerts;
mod bad_pods;
mod bounds;
mod burst;
mod check;
mod compose;
mod conformance;
mod dashboards;
mod demo;
mod faults;
mod import;
mod inject;
mod install;
mod interface;
mod kubernetes;
mod layers;
mod links;
mod local;
mod logs;
mod page;
mod policy;
mod process;
mod record;
mod release;
mod reload;
mod replay;
mod request_path;
mod rest;
mod schema;
mod scrape;
mod series;
mod server;
mod signals;
mod simulate;
mod simulate_real;
mod soak;
mod state;
mod status;
mod support;
mod tls;
mod tune;
mod tutorials;
