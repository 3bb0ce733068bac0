//! Large buffers that are used again, since the allocator gives each back to the kernel and then faults it in anew.

use parking_lot::Mutex;

const MAX_BUFFERS: usize = 64;

pub struct Pool {
    /// The bytes that each buffer has room for, at least. One that has grown past four times that is not kept.
    capacity: usize,
    free: Mutex<Vec<Vec<u8>>>,
}

impl Pool {
    pub const fn new(capacity: usize) -> Self {
        Self { capacity, free: Mutex::new(Vec::new()) }
    }

    /// An empty buffer.
    pub fn take(&self) -> Vec<u8> {
        self.free.lock().pop().unwrap_or_else(|| Vec::with_capacity(self.capacity))
    }

    pub fn give(&self, mut buffer: Vec<u8>) {
        if (self.capacity..=4 * self.capacity).contains(&buffer.capacity()) {
            buffer.clear();
            let mut free = self.free.lock();
            if free.len() < MAX_BUFFERS {
                free.push(buffer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_a_few_buffers_of_its_size_and_none_of_their_bytes() {
        let pool = Pool::new(10);
        [9, 41].into_iter().chain([20; 100]).for_each(|length| pool.give(vec![1; length]));
        let taken = Vec::from_iter((0..100).map(|_| pool.take()));
        assert!(taken.iter().all(|buffer| buffer.is_empty() && [10, 20].contains(&buffer.capacity())));
        assert_eq!(taken.iter().filter(|buffer| buffer.capacity() == 20).count(), MAX_BUFFERS);
    }
}
