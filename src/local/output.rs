//! A pod's output, logged line by line with its name.
//!
//! Control characters are left out, and a progress bar is logged at most once a second.

use std::io::{self, ErrorKind, PipeWriter, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tracing::info;

use crate::revision::RevisionId;

/// In bytes. A longer line is logged in pieces.
const MAX_LINE: usize = 16 << 10;
/// The least time between two logged states of a line that is redrawn, such as a progress bar.
const MIN_REDRAW_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the pipe's end to write to, and a receiver that completes when all that was written is logged.
///
/// The reader has a thread of its own, so that an app which writes without pause takes no time from requests.
pub fn start(revision: RevisionId, pod: Arc<str>) -> io::Result<(PipeWriter, oneshot::Receiver<()>)> {
    let ((mut reader, writer), (done, is_done)) = (io::pipe()?, oneshot::channel());
    std::thread::Builder::new().name("output".into()).spawn(move || {
        let mut lines = Lines::new(|line: &str| info!(%revision, %pod, "{line}"));
        let mut buffer = [0; 8 << 10];
        loop {
            match reader.read(&mut buffer) {
                Ok(length @ 1..) => lines.push(&buffer[..length], Instant::now()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => break,
            }
        }
        lines.end_line();
        let _ = done.send(());
    })?;
    Ok((writer, is_done))
}

struct Lines<F> {
    log: F,
    line: Vec<u8>,
    /// A carriage return has come, so that further text replaces the line.
    has_returned: bool,
    redraw_logged_at: Option<Instant>,
}

impl<F: FnMut(&str)> Lines<F> {
    fn new(log: F) -> Self {
        Self { log, line: Vec::new(), has_returned: false, redraw_logged_at: None }
    }

    fn push(&mut self, bytes: &[u8], now: Instant) {
        for &byte in bytes {
            match byte {
                b'\n' => self.end_line(),
                b'\r' => self.has_returned = true,
                _ => {
                    // A character has up to four bytes, which stay together.
                    let begins_a_character = byte & 0xC0 != 0x80;
                    let room = if begins_a_character { MAX_LINE - 3 } else { MAX_LINE };
                    if self.has_returned {
                        self.redraw(now);
                    } else if self.line.len() >= room {
                        self.end_line();
                    }
                    self.line.push(byte);
                }
            }
        }
    }

    fn redraw(&mut self, now: Instant) {
        if !self.line.is_empty() && self.redraw_logged_at.is_none_or(|at| now - at >= MIN_REDRAW_INTERVAL) {
            self.redraw_logged_at = Some(now);
            self.end_line();
        }
        self.line.clear();
        self.has_returned = false;
    }

    fn end_line(&mut self) {
        let text = printable(&String::from_utf8_lossy(&self.line));
        if !text.trim().is_empty() {
            (self.log)(text.trim_end());
        }
        self.line.clear();
        self.has_returned = false;
    }
}

/// The text without colours, moves of the cursor and other controls, which could wipe the line's mark off a terminal.
fn printable(text: &str) -> String {
    let (mut kept, mut rest) = (String::new(), text.chars().peekable());
    while let Some(character) = rest.next() {
        if character == '\x1b' && rest.next_if_eq(&'[').is_some() {
            rest.find(|it| ('@'..='~').contains(it));
        } else if character == '\t' || !character.is_control() {
            kept.push(character);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each chunk comes 400 ms after the one before.
    fn logged<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
        let (mut logged, began) = (Vec::new(), Instant::now());
        let mut lines = Lines::new(|line: &str| logged.push(line.to_owned()));
        for (chunk, count) in chunks.into_iter().zip(0..) {
            lines.push(chunk, began + Duration::from_millis(400) * count);
        }
        lines.end_line();
        logged
    }

    #[test]
    fn lines_are_the_same_however_they_are_cut_up() {
        let output = ["one\r\n\n  twö\tb\n\x1b[1;31mred\x1b[0m\x07\n".as_bytes(), b"\xff\0x\nlast"].concat();
        for size in [1, 2, 5, 100] {
            assert_eq!(logged(output.chunks(size)), ["one", "  twö\tb", "red", "\u{fffd}x", "last"]);
        }
    }

    #[test]
    fn a_progress_bar_is_logged_once_a_second_and_at_its_end() {
        let bar = ["\r0%", "\r10%", "\r20%", "\r30%", "\r40%", "\r100%\r", "\ndone\n"];
        assert_eq!(logged(bar.map(str::as_bytes)), ["0%", "30%", "100%", "done"]);
    }

    #[test]
    fn a_long_line_is_logged_whole_in_pieces() {
        let line = "a€😀".repeat(10_000);
        let pieces = logged([line.as_bytes()]);
        assert!(pieces.iter().all(|piece| piece.len() <= MAX_LINE));
        assert_eq!((pieces.len(), pieces.concat()), (5, line));
        assert_eq!(logged([&[0x80; MAX_LINE + 1][..]]).len(), 2);
    }
}
