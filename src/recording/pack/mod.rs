//! Format 2: the lines of format 1, packed into blocks that give them back byte for byte.
//!
//! It works on text, so a new key or event needs no change here.
//!
//! | bytes of a block | hold, lowest byte first |
//! |---|---|
//! | 8 | `0x89`, then `burstsc` |
//! | 1, 1 | the format's number; 1 if it has been through rounding |
//! | 8 | the `t` of its last line |
//! | 4, 4 | the length of the lines; that of the payload |
//! | 4, 4 | the CRC-32 of the payload; that of the 30 bytes before this |
//! | the payload | eight sections, each a length and then raw deflate |
//!
//! A line's *shape* is what is left when its `t`, its *name* (from the namespace's value to the revision's) and its
//! fractional numbers are replaced by the bytes 1, 2 and 3. A shape that begins with byte 4 is a whole line. Each name
//! has three *series*: its samples, its `signals`, and its other lines. The nth numbers of a series' lines make a
//! *column*. Whole numbers are varints as in protobuf, and zigzag if they have a sign.
//!
//! | section | holds |
//! |---|---|
//! | 1, 2 | the names; the shapes. Each is a length and then its bytes |
//! | 3 | for each line, 0 if its series is the one that last followed that of the line before; else 1 + the signed step to it |
//! | 4 | for each line, 0 if its shape is the last of its series; else 1 + the shape's index |
//! | 5 | for each line, the signed step in `t`. In sections 3 to 5, everything is 0 before the first line |
//! | 6 | for each column, by series: a signed exponent *e*, a count of bits *k*, and a first average *a* |
//! | 7 | for each number of each column, a byte *s*: 0 repeats the last number, 1 is zero, and 2 is 64 bits of section 8. Otherwise (*s* − 3) × 2^*k* + *k* bits of section 8 is a signed distance *d*; the number is (*a* + *d*) × 2^*e*, and *a* moves by *d* / 2, cut towards zero |
//! | 8 | bits, lowest first |

mod block;
mod bytes;
mod column;
mod frame;
mod lines;
mod round;
mod sections;
mod selection;
#[cfg(test)]
mod tests;

use std::io::{BufRead, Read, Write};

use anyhow::{Context, Result};

pub use frame::{Header, MAGIC};
pub use lines::{BlocksRead, Lines, MAX_LINE};

use block::Builder;

/// Any text will do, but only a recording's gets much smaller.
pub fn pack(mut text: impl BufRead, out: &mut impl Write) -> Result<()> {
    let (mut builder, mut line) = (Builder::default(), Vec::new());
    loop {
        line.clear();
        let is_over = text.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0;
        if (is_over || !builder.has_room(&line))
            && let Some((block, text_length)) = std::mem::take(&mut builder).finish()
        {
            frame::write(&block, text_length, false, out)?;
        }
        if is_over {
            return Ok(());
        }
        builder.push(&line);
    }
}

/// Copies packed blocks, with their loads rounded where the daemon's decisions stand beside them.
pub fn round(mut packed: impl BufRead, out: &mut impl Write) -> Result<()> {
    let mut may_round = false;
    while !packed.fill_buf()?.is_empty() {
        let mut bytes = [0; Header::LENGTH];
        packed.read_exact(&mut bytes)?;
        let header = Header::parse(&bytes).context("a block's header is damaged")?;
        header.check_version()?;
        let mut block = header.decode(&header.payload(&mut packed)?)?;
        may_round = round::is_allowed(&block, may_round);
        if may_round {
            round::apply(&mut block);
        }
        frame::write(&block, header.text_length, true, out)?;
    }
    Ok(())
}
