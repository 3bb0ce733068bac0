//! One codec per format.

pub mod activator_page;
pub mod body;
pub mod exposition;
pub mod feed;
pub mod page;
pub mod past;
pub mod prometheus;
#[cfg(test)]
mod properties;
pub mod queue_proxy_text;
pub mod recording;
pub mod reports;
pub mod stat;
pub mod trace;
