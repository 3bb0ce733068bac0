//! Sockets, as every program here uses them.

pub mod backoff;
mod bind;
pub mod body;
pub mod capacity;
pub mod client;
mod conversation;
pub mod dns;
mod downstream;
mod early_answer;
pub mod errors;
pub mod http1;
mod limits;
mod listener;
pub mod open_files;
pub mod own_thread;
mod peer;
mod pipe;
mod pool;
mod read_ahead;
pub mod reloadable;
pub mod secrets;
pub mod socket;
mod stream;
mod timeout_stream;
pub mod tls;
pub mod tokens;
mod transport;
pub mod websocket;

pub use bind::{bind, limit_unsent};
pub use downstream::{Downstream, until_cut_off};
pub use early_answer::ReadToTheEnd;
pub use limits::{Limits, MAX_HEADER, STREAM_WINDOW};
pub use listener::{Listener, Shutdown, serve, serve_router, serve_router_until};
pub use peer::{Cut, InProcessClient, Peer, TimeLimit};
pub use pipe::Pipe;
pub use pool::Pool;
pub use stream::Stream;
pub use transport::Transport;

/// An error with all of its causes: the outermost alone is often just "error sending request".
pub fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        // Its `source` would skip the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}
