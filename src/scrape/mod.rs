//! Reading pods' load over HTTP, once a second.
//!
//! `choice` says which pods to ask, `hedge` when to ask more and when enough have answered, and `round`
//! does the asking and waiting. Behind a mesh, `service` does that in its place, until `draws` has enough.

pub mod body;
mod choice;
mod client;
mod connect;
mod deadline;
mod draws;
mod exchange;
mod fd_budget;
mod hedge;
mod in_flight;
mod names;
mod one_off;
mod permits;
mod pods;
mod response;
mod round;
mod schedule;
mod service;
mod signals;
mod telemetry;
mod tracked;

pub use body::whole as whole_answer;
pub use client::{Client, ScrapeTokens};
pub use round::Scraper;
pub use schedule::{Due, Schedule};
pub use signals::{SignalSources, UsageBoard};
