//! The lines of a file that is plain, packed, or both by turns.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{BufRead, Read};
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::block::{self, Block, Row};
use super::frame::{Header, MAGIC};
use super::selection::Selection;

/// A longer line comes in pieces of this length.
pub const MAX_LINE: u64 = 1 << 20;
/// Rounded numbers may be longer than those that were packed.
const MAX_TEXT_OF_A_BLOCK: usize = 64 << 20;

/// The blocks that the readers of one recording have given out. The daemon joins two parts before it removes the
/// second, so in between, and after a crash there, some blocks are in two files.
///
/// A header stands for its block, since it has the last second, both lengths and the checksum.
#[derive(Clone, Default)]
pub struct BlocksRead(Rc<RefCell<HashSet<Header>>>);

pub struct Lines<R> {
    input: R,
    /// How many bytes of the input have been read.
    offset: u64,
    /// The number of the last line, counting those that were passed over.
    pub number: u64,
    /// What was skipped as damaged, in words, until the caller takes it.
    pub damage: Vec<String>,
    selection: Selection,
    unpacking: Option<Unpacking>,
    blocks_read: Option<BlocksRead>,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            offset: 0,
            number: 0,
            damage: Vec::new(),
            selection: Selection::default(),
            unpacking: None,
            blocks_read: None,
        }
    }

    /// Passes over the blocks that are in `blocks_read`, and adds the others to it.
    pub fn without_repeats(self, blocks_read: &BlocksRead) -> Self {
        Self { blocks_read: Some(blocks_read.clone()), ..self }
    }

    /// From now on, may pass over the lines of other revisions than this line's.
    pub fn prefer_revision_of(&mut self, line: &[u8]) {
        self.selection.set_revision_of(line);
        self.unpacking.iter_mut().for_each(|unpacking| unpacking.select(&self.selection));
    }

    /// From now on, passes over the lines without this key or word.
    pub fn require(&mut self, text: Option<&'static str>) {
        if self.selection.set_text(text) {
            self.unpacking.iter_mut().for_each(|unpacking| unpacking.select(&self.selection));
        }
    }

    /// Puts the next line in `line`, with its end if it has one; `false` after the last.
    pub fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        loop {
            if let Some(unpacking) = &mut self.unpacking
                && unpacking.read(&mut self.number, line)?
            {
                return Ok(true);
            }
            let was_packed = self.unpacking.take().is_some();
            let ahead = self.input.fill_buf()?;
            let Some(&first) = ahead.first() else { return Ok(false) };
            // A packed file's first bytes may be damaged too.
            let begins_packed = ahead.get(1..MAGIC.len()) == Some(&MAGIC[1..]) || ahead.starts_with(&[0; 8]);
            if first == MAGIC[0] || (was_packed && first != b'{') || (self.offset == 0 && begins_packed) {
                self.unpacking = Some(Unpacking::new(self.next_block()?, &self.selection));
                continue;
            }
            self.offset += self.input.by_ref().take(MAX_LINE).read_until(b'\n', line)? as u64;
            self.number += 1;
            if self.selection.wants_line(line) {
                return Ok(true);
            }
            line.clear();
        }
    }

    /// The next block, or an empty one in place of a block that cannot be read, or has been read.
    fn next_block(&mut self) -> Result<Block> {
        let from = self.offset;
        let header = self.next_header()?;
        let at = self.offset - header.map_or(0, |_| Header::LENGTH as u64);
        if at > from {
            self.note(format!("skipped bytes {from} to {at}, which are damaged or cut off"));
        }
        let Some(header) = header else { return Ok(Block::default()) };
        header.check_version()?;
        let payload = header.payload(&mut self.input)?;
        self.offset += payload.len() as u64;
        match header.decode(&payload) {
            Ok(block) => {
                let is_new = self.blocks_read.as_ref().is_none_or(|read| read.0.borrow_mut().insert(header));
                Ok(if is_new { block } else { Block::default() })
            }
            Err(fault) => {
                let last = header.last_second;
                self.note(format!("skipped the block at byte {at}, which ends at t {last}: {fault}"));
                Ok(Block::default())
            }
        }
    }

    fn next_header(&mut self) -> Result<Option<Header>> {
        let mut window = Vec::new();
        loop {
            let missing = (Header::LENGTH - window.len()) as u64;
            self.offset += self.input.by_ref().take(missing).read_to_end(&mut window)? as u64;
            let header = Header::parse(&window);
            if header.is_some() || window.len() < Header::LENGTH {
                return Ok(header);
            }
            window.drain(..memchr::memchr(MAGIC[0], &window[1..]).map_or(Header::LENGTH, |at| at + 1));
        }
    }

    fn note(&mut self, damage: String) {
        const MAX_IN_A_ROW: usize = 20;
        self.damage.extend((self.damage.len() < MAX_IN_A_ROW).then_some(damage));
    }
}

struct Unpacking {
    rows: std::vec::IntoIter<Row>,
    names: Vec<Box<[u8]>>,
    shapes: Vec<Box<[u8]>>,
    columns: Vec<Vec<std::vec::IntoIter<f64>>>,
    /// By the index of a name, and of a shape.
    wanted_names: Vec<bool>,
    wanted_shapes: Vec<bool>,
    numbers_in_shapes: Vec<usize>,
    text_length: usize,
}

impl Unpacking {
    fn new(Block { names, shapes, rows, columns }: Block, selection: &Selection) -> Self {
        let columns = columns.into_iter().map(|it| it.into_iter().map(Vec::into_iter).collect()).collect();
        let numbers_in_shapes = shapes.iter().map(|shape| block::numbers_in(shape).unwrap_or(0)).collect();
        let (wanted_names, wanted_shapes) = Default::default();
        let mut unpacking = Self {
            rows: rows.into_iter(),
            names,
            shapes,
            columns,
            wanted_names,
            wanted_shapes,
            numbers_in_shapes,
            text_length: 0,
        };
        unpacking.select(selection);
        unpacking
    }

    fn select(&mut self, selection: &Selection) {
        self.wanted_names = self.names.iter().map(|name| selection.wants_name(name)).collect();
        self.wanted_shapes = self.shapes.iter().map(|shape| selection.wants_shape(shape)).collect();
    }

    fn read(&mut self, number: &mut u64, line: &mut Vec<u8>) -> Result<bool> {
        let (row, numbers) = loop {
            let Some(row) = self.rows.next() else { return Ok(false) };
            *number += 1;
            let columns =
                self.columns[row.series as usize].iter_mut().take(self.numbers_in_shapes[row.shape as usize]);
            let numbers = columns.filter_map(Iterator::next);
            if self.wanted_names[row.name()] && self.wanted_shapes[row.shape as usize] {
                break (row, numbers);
            }
            // The columns stay in step with the rows.
            numbers.for_each(drop);
        };
        block::join(&self.shapes[row.shape as usize], &self.names[row.name()], row.t, numbers, line);
        self.text_length += line.len();
        ensure!(self.text_length <= MAX_TEXT_OF_A_BLOCK, "unpacked, a block is past the limit of 64 MiB");
        Ok(true)
    }
}
