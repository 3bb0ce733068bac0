//! Real requests through the sidecar, the activator and the local ingress.

mod activator_daemon;
mod activator_failures;
mod activator_holding;
mod activator_ports;
mod activator_reports;
mod activator_routes;
pub mod app;
pub mod client;
mod connections;
mod counts;
mod cuts;
mod departures;
mod early_requests;
mod fast_path;
pub mod feed;
mod floods;
mod overflow;
mod passive;
pub mod proxy;
mod responses;
mod sidecar_endings;
mod sidecar_limit;
mod sidecar_load;
mod sidecar_protocols;
mod sidecar_uploads;
mod slow_clients;
mod waits;
