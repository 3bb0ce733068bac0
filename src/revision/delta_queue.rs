//! A queue that keeps of each item only the bytes in which it differs from the one before.
//!
//! A plot's points are much alike, so this halves them and loses nothing.

use std::collections::VecDeque;

const WORDS: usize = 6;
pub type Words = [u32; WORDS];

/// A record starts with a mask of this many bytes, which has a bit for each byte of an item.
const MASK_BYTES: usize = (4 * WORDS).div_ceil(8);
/// In bytes. Doubling would overshoot the most that is ever kept.
const MAX_GROWTH: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct DeltaQueue {
    len: usize,
    /// These two mean nothing while the queue is empty.
    front: Words,
    back: Words,
    /// A record for each item after the front: its mask, and then each byte that the mask names.
    records: VecDeque<u8>,
}

impl DeltaQueue {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn back(&self) -> Option<Words> {
        (self.len > 0).then_some(self.back)
    }

    pub fn push_back(&mut self, item: Words) {
        let before = std::mem::replace(&mut self.back, item);
        self.len += 1;
        if self.len == 1 {
            self.front = item;
            return;
        }
        let (mut record, mut length) = ([0; MASK_BYTES + 4 * WORDS], MASK_BYTES);
        let [old, new] = [before, item].map(|words| words.map(u32::to_le_bytes));
        for (place, (old, &new)) in old.as_flattened().iter().zip(new.as_flattened()).enumerate() {
            if *old != new {
                record[place / 8] |= 1 << (place % 8);
                record[length] = new;
                length += 1;
            }
        }
        if self.records.len() + length > self.records.capacity() {
            self.records.reserve_exact(self.records.len().clamp(length, MAX_GROWTH));
        }
        self.records.extend(&record[..length]);
    }

    pub fn pop_front(&mut self) {
        let mut records = self.records.iter();
        self.front = next(self.front, &mut records).unwrap_or_default();
        self.records.drain(..self.records.len() - records.len());
        self.len = self.len.saturating_sub(1);
    }

    /// From the front.
    pub fn iter(&self) -> impl Iterator<Item = Words> {
        let (mut item, mut records) = (self.front, self.records.iter());
        let later = std::iter::from_fn(move || next(item, &mut records).inspect(|&next| item = next));
        std::iter::once(self.front).chain(later).take(self.len)
    }

    #[cfg(test)]
    pub fn heap_bytes(&self) -> usize {
        self.records.capacity()
    }
}

/// Reads the record of the item that follows `before`.
fn next<'a>(before: Words, records: &mut impl Iterator<Item = &'a u8>) -> Option<Words> {
    let mut mask =
        (0..MASK_BYTES).try_fold(0, |mask, at| Some(mask | u32::from(*records.next()?) << (8 * at)))?;
    let mut item = before.map(u32::to_le_bytes);
    while mask != 0 {
        item.as_flattened_mut()[mask.trailing_zeros() as usize] = *records.next()?;
        mask &= mask - 1;
    }
    Some(item.map(u32::from_le_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_a_plain_queue_holds() {
        let (mut rng, mut packed, mut plain) =
            (fastrand::Rng::with_seed(1), DeltaQueue::default(), VecDeque::new());
        for _ in 0..5000 {
            if rng.bool() {
                let item = [0; WORDS].map(|_| rng.u32(..).unbounded_shr(rng.u32(..48)));
                packed.push_back(item);
                plain.push_back(item);
            } else {
                packed.pop_front();
                plain.pop_front();
            }
            assert!(packed.iter().eq(plain.iter().copied()) && packed.back() == plain.back().copied());
        }
    }
}
