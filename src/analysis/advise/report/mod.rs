//! Advice for people: the words and tables, and the HTML report that has them with plots.

mod chart;
mod html;
mod plots;
pub mod tables;
pub mod words;

pub use html::html;
pub use plots::Plots;
