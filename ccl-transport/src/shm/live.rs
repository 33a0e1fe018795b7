//! A value in shared memory that one thread rewrites while any other may read it.

use bytemuck::Pod;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// A `T` of `WORDS` words, which starts as zeroes. The writer never waits for a reader.
#[repr(C)]
pub struct Live<T, const WORDS: usize> {
    /// Odd while the words are being written.
    version: AtomicU64,
    words: [AtomicU64; WORDS],
    value: PhantomData<T>,
}

impl<T: Pod, const WORDS: usize> Live<T, WORDS> {
    /// Only one thread may do this at a time.
    #[inline(always)]
    pub fn set(&self, value: T) {
        const { assert!(size_of::<T>() == size_of::<[u64; WORDS]>()) };
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        fence(Release); // Pairs with the fence in `get`: who sees a new word also sees the odd version.
        for (word, value) in self.words.iter().zip(bytemuck::cast::<T, [u64; WORDS]>(value)) {
            word.store(value, Relaxed);
        }
        self.version.store(version + 2, Release); // Pairs with the acquire in `get`.
    }

    /// Zeroes if it won't hold still, as when its writer was stopped or killed halfway.
    pub fn get(&self) -> T {
        let read = |_| {
            let version = self.version.load(Acquire);
            let words = self.words.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            (version.is_multiple_of(2) && version == self.version.load(Relaxed))
                .then(|| bytemuck::cast(words))
        };
        (0..64).find_map(read).unwrap_or(T::zeroed())
    }
}
