//! Where a response's body ends.
//!
//! Chunks are taken apart and written anew, so that nothing that a pod sends can frame the client's stream.

use std::io::Write;

use httparse::Status;

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// What is to come of the body. Lengths are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    UntilClose,
    ChunkSize,
    /// At 0, the end of the chunk's line is to come.
    Chunk(u64),
    /// They are dropped: a client that wants them says so with `TE`, and is served by hyper.
    Trailers,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

impl Framing {
    pub fn has_ended(self) -> bool {
        self == Self::Length(0)
    }

    /// Gives how much of `unread` it has used. The rest is an unfinished line, or lies past the end.
    pub fn relay(&mut self, unread: &[u8], out: &mut Vec<u8>) -> Result<usize, Malformed> {
        let mut used = 0;
        while used < unread.len()
            && let step @ 1.. = self.step(&unread[used..], out)?
        {
            used += step;
        }
        Ok(used)
    }

    /// `unread` is not empty.
    fn step(&mut self, unread: &[u8], out: &mut Vec<u8>) -> Result<usize, Malformed> {
        let up_to = |left: u64| &unread[..unread.len().min(left.try_into().unwrap_or(usize::MAX))];
        let (used, next) = match *self {
            Self::Length(left) => {
                let piece = up_to(left);
                out.extend_from_slice(piece);
                (piece.len(), Self::Length(left - piece.len() as u64))
            }
            Self::UntilClose => (write_chunk(unread, out), Self::UntilClose),
            Self::ChunkSize if !unread[0].is_ascii_hexdigit() => return Err(Malformed),
            // httparse counts leading zeros towards the 16 digits that it allows.
            Self::ChunkSize if matches!(unread, [b'0', next, ..] if next.is_ascii_hexdigit()) => (1, *self),
            Self::ChunkSize => match httparse::parse_chunk_size(unread).map_err(|_| Malformed)? {
                Status::Complete((used, 0)) => (used, Self::Trailers),
                Status::Complete((used, size)) => (used, Self::Chunk(size)),
                Status::Partial => (0, *self),
            },
            Self::Chunk(0) => match unread {
                [b'\r', b'\n', ..] => (2, Self::ChunkSize),
                [b'\r'] => (0, *self),
                _ => return Err(Malformed),
            },
            Self::Chunk(left) => {
                let used = write_chunk(up_to(left), out);
                (used, Self::Chunk(left - used as u64))
            }
            Self::Trailers => match memchr::memmem::find(unread, b"\r\n") {
                Some(0) => {
                    out.extend_from_slice(LAST_CHUNK);
                    (2, Self::Length(0))
                }
                Some(line) => (line + 2, *self),
                None => (0, *self),
            },
        };
        *self = next;
        Ok(used)
    }

    /// The pod has closed the connection.
    pub fn close(self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        (self == Self::UntilClose).then(|| out.extend_from_slice(LAST_CHUNK)).ok_or(Malformed)
    }
}

fn write_chunk(piece: &[u8], out: &mut Vec<u8>) -> usize {
    // Writing to a vector cannot fail.
    let _ = write!(out, "{:X}\r\n", piece.len());
    out.extend_from_slice(piece);
    out.extend_from_slice(b"\r\n");
    piece.len()
}

/// Digits alone: `parse` would also take a sign.
pub fn content_length(value: &[u8]) -> Option<u64> {
    value.first().filter(|it| it.is_ascii_digit())?;
    str::from_utf8(value).ok()?.parse().ok()
}

/// Of a header that is a list.
pub fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}
