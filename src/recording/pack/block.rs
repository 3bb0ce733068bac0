//! Lines taken apart. Cutting out a line's time, revision and fractional numbers leaves its shape, which
//! many lines share.

use std::collections::HashMap;

pub const MAX_ROWS: usize = 1 << 18;
pub const MAX_NUMBERS: usize = 1 << 20;
pub const MAX_NUMBERS_IN_A_LINE: usize = 32;
const MAX_TEXT: usize = 16 << 20;

/// What stands in a shape for each piece that was cut out. JSON has no such bytes.
const TIME: u8 = 1;
const NAME: u8 = 2;
const NUMBER: u8 = 3;
/// Begins the shape of a line that has one of these bytes, and is kept whole.
const VERBATIM: u8 = 4;

/// A revision's lines of one kind are alike, and make a series.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Sample,
    Signals,
    Other,
}

pub const KINDS: usize = 3;

#[derive(Clone, Copy)]
pub struct Row {
    /// The name's index times `KINDS`, plus the kind.
    pub series: u32,
    pub shape: u32,
    /// The line's second, or that of the row before if the line has none.
    pub t: i64,
}

impl Row {
    pub fn name(self) -> usize {
        self.series as usize / KINDS
    }
}

#[derive(Default)]
pub struct Block {
    pub names: Vec<Box<[u8]>>,
    pub shapes: Vec<Box<[u8]>>,
    pub rows: Vec<Row>,
    /// For each series: its lines' first numbers, their second numbers, and so on.
    pub columns: Vec<Vec<Vec<f64>>>,
}

/// How many numbers fill the shape, or `None` if no line could have left it.
pub fn numbers_in(shape: &[u8]) -> Option<usize> {
    let count =
        |mark| if shape.starts_with(&[VERBATIM]) { 0 } else { memchr::memchr_iter(mark, shape).count() };
    (count(TIME) <= 1 && count(NAME) <= 1 && count(NUMBER) <= MAX_NUMBERS_IN_A_LINE).then(|| count(NUMBER))
}

/// Appends the line that these pieces were cut from.
pub fn join(shape: &[u8], name: &[u8], t: i64, mut numbers: impl Iterator<Item = f64>, out: &mut Vec<u8>) {
    if let Some(line) = shape.strip_prefix(&[VERBATIM]) {
        return out.extend(line);
    }
    let mut from = 0;
    for at in memchr::memchr3_iter(TIME, NAME, NUMBER, shape) {
        out.extend(&shape[from..at]);
        match shape[at] {
            TIME => out.extend(itoa::Buffer::new().format(t).as_bytes()),
            NAME => out.extend(name),
            _ => write_number(numbers.next().unwrap_or_default(), out),
        }
        from = at + 1;
    }
    out.extend(&shape[from..]);
}

fn write_number(number: f64, out: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(out, &number);
}

/// The length of `"shop","revision":"app"`, if `text` begins with the like.
fn name_length(text: &[u8]) -> Option<usize> {
    const BETWEEN: &[u8] = br#"","revision":""#;
    let namespace = 1 + memchr::memchr(b'"', text.get(1..)?)?;
    let name = text[namespace..].strip_prefix(BETWEEN)?;
    Some(namespace + BETWEEN.len() + memchr::memchr(b'"', name)? + 1)
}

/// The pieces of one line. Only what `join` would write back the same is cut out.
#[derive(Default)]
struct Pieces {
    shape: Vec<u8>,
    name: Vec<u8>,
    t: Option<i64>,
    numbers: Vec<f64>,
    written: Vec<u8>,
}

impl Pieces {
    fn cut(&mut self, line: &[u8]) {
        self.shape.clear();
        self.name.clear();
        self.numbers.clear();
        self.t = None;
        if line.iter().any(|byte| (TIME..=VERBATIM).contains(byte)) {
            self.shape.push(VERBATIM);
            return self.shape.extend(line);
        }
        let mut from = 0;
        for colon in memchr::memchr_iter(b':', line) {
            if colon >= from
                && let Some((mark, length)) = self.take(&line[..colon], &line[colon + 1..])
            {
                self.shape.extend(&line[from..=colon]);
                self.shape.push(mark);
                from = colon + 1 + length;
            }
        }
        self.shape.extend(&line[from..]);
    }

    /// The mark and length of the value after a colon, if it is to be cut out.
    fn take(&mut self, before: &[u8], after: &[u8]) -> Option<(u8, usize)> {
        let key = before.strip_suffix(b"\"")?;
        if key.ends_with(b"\"namespace") && self.name.is_empty() {
            self.name.extend(&after[..name_length(after)?]);
            return Some((NAME, self.name.len()));
        }
        after.first().filter(|it| it.is_ascii_digit())?;
        let length =
            after.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'+' | b'-')).count();
        let text = str::from_utf8(&after[..length]).ok()?;
        if key.ends_with(b"\"t") && self.t.is_none() {
            self.t = text.parse().ok().filter(|&t| itoa::Buffer::new().format(t) == text);
            return self.t.map(|_| (TIME, length));
        }
        // Counts change seldom, and stay in the shape.
        if !text.contains(['.', 'e']) || self.numbers.len() == MAX_NUMBERS_IN_A_LINE {
            return None;
        }
        let number = text.parse().ok()?;
        self.written.clear();
        write_number(number, &mut self.written);
        (self.written == text.as_bytes()).then(|| {
            self.numbers.push(number);
            (NUMBER, length)
        })
    }
}

/// How a block names the revision of this line, if it can tell.
pub fn name_in(line: &[u8]) -> Option<&[u8]> {
    const KEY: &[u8] = br#""namespace":"#;
    let after = memchr::memchr_iter(b':', line)
        .find(|&colon| line[..=colon].ends_with(KEY))
        .map(|colon| &line[colon + 1..])?;
    Some(&after[..name_length(after)?])
}

/// Each text once, numbered as they came.
#[derive(Default)]
struct Table(HashMap<Box<[u8]>, u32>);

impl Table {
    fn index(&mut self, text: &[u8]) -> u32 {
        let next = self.0.len() as u32;
        self.0.get(text).copied().unwrap_or_else(|| *self.0.entry(text.into()).or_insert(next))
    }

    fn into_list(self) -> Vec<Box<[u8]>> {
        let mut list = vec![Box::default(); self.0.len()];
        self.0.into_iter().for_each(|(text, index)| list[index as usize] = text);
        list
    }
}

#[derive(Default)]
pub struct Builder {
    names: Table,
    shapes: Table,
    rows: Vec<Row>,
    columns: Vec<Vec<Vec<f64>>>,
    numbers: usize,
    text_length: usize,
    pieces: Pieces,
}

impl Builder {
    pub fn has_room(&self, line: &[u8]) -> bool {
        self.text_length + line.len() <= MAX_TEXT
            && self.rows.len() < MAX_ROWS
            && self.numbers + MAX_NUMBERS_IN_A_LINE <= MAX_NUMBERS
    }

    pub fn push(&mut self, line: &[u8]) {
        self.pieces.cut(line);
        let Pieces { shape, name, t, numbers, .. } = &self.pieces;
        let kind = match line {
            _ if line.starts_with(br#"{"t":"#) => Kind::Sample,
            _ if line.starts_with(br#"{"event":"signals""#) => Kind::Signals,
            _ => Kind::Other,
        };
        let series = self.names.index(name) * KINDS as u32 + kind as u32;
        let t = t.or(self.rows.last().map(|row| row.t)).unwrap_or(0);
        self.rows.push(Row { series, shape: self.shapes.index(shape), t });
        self.columns.resize_with(self.names.0.len() * KINDS, Vec::new);
        let columns = &mut self.columns[series as usize];
        columns.reserve_exact(numbers.len().saturating_sub(columns.len()));
        columns.resize_with(columns.len().max(numbers.len()), Vec::new);
        columns.iter_mut().zip(numbers).for_each(|(column, &number)| column.push(number));
        self.numbers += numbers.len();
        self.text_length += line.len();
    }

    /// The block and the length of its text, or `None` if it has no line.
    pub fn finish(self) -> Option<(Block, u32)> {
        let Self { names, shapes, rows, columns, text_length, .. } = self;
        let block = Block { names: names.into_list(), shapes: shapes.into_list(), rows, columns };
        (text_length > 0).then_some((block, text_length as u32))
    }
}
