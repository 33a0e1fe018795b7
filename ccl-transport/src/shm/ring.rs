//! A queue from one thread to another, whose cells may be consumed out of order.
//!
//! A cell starts with a *stamp*: the count of cells published, its own included. The consumer polls the stamp,
//! so noticing a short message and reading it cost one cache miss together. The producer reads the consumer's
//! count of released cells only when it runs out of room.

use super::sync::{AtomicU32, UnsafeCell};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The cells in a ring.
pub const CELLS: u32 = if cfg!(ccl_loom) { 2 } else { 32 };

/// Counts start here, so that every ring crosses their wrap early. Zeroed stamps stay invalid for a whole lap.
const START: u32 = 0u32.wrapping_sub(2 * CELLS);

/// The shared part. All zeroes is an empty ring.
#[repr(C)]
pub struct Ring<T> {
    cells: [Cell<T>; CELLS as usize],
    feedback: Feedback,
}

/// Aligned to a pair of cache lines, which CPUs prefetch together.
#[repr(C, align(128))]
struct Cell<T> {
    stamp: AtomicU32,
    body: UnsafeCell<T>,
}

/// What the consumer writes.
#[repr(align(128))]
#[cfg_attr(ccl_loom, derive(Default))]
struct Feedback {
    /// Counted from zero, not from [`START`].
    released: AtomicU32,
    /// A word for the producer, which reads it along with the count.
    note: AtomicU32,
}

/// Which cell a count stands for.
#[inline]
pub fn index(position: u32) -> usize {
    (position % CELLS) as usize
}

/// The writing end.
pub struct Producer<T> {
    ring: NonNull<Ring<T>>,
    published: u32,
    /// The consumer's count when it was last read.
    released: u32,
    /// The consumer's note at that time.
    pub note: u32,
}

impl<T> Producer<T> {
    /// # Safety
    /// The ring must be empty and unused, outlive this value, and have no other producer.
    pub unsafe fn new(ring: NonNull<Ring<T>>) -> Self {
        Self { ring, published: START, released: START, note: 0 }
    }

    #[inline]
    fn ring(&self) -> &Ring<T> {
        // SAFETY: the ring outlives this value, as `new` requires.
        unsafe { self.ring.as_ref() }
    }

    /// The position of the next cell.
    #[inline]
    pub fn position(&self) -> u32 {
        self.published
    }

    /// Whether a cell is free, as far as is known since the last [`reclaim`](Self::reclaim).
    #[inline]
    pub fn has_room(&self) -> bool {
        self.published.wrapping_sub(self.released) < CELLS
    }

    /// Learns what the consumer has released, and passes each such position to `freed`.
    pub fn reclaim(&mut self, mut freed: impl FnMut(u32)) {
        // Pairs with the release in `consume`: the consumer's reads come before our next writes.
        let released = self.ring().feedback.released.load(Acquire).wrapping_add(START);
        self.note = self.ring().feedback.note.load(Relaxed);
        while self.released != released {
            freed(self.released);
            self.released = self.released.wrapping_add(1);
        }
    }

    /// The next cell, to be filled and then published. It may be written only if there is room.
    #[inline]
    pub fn next(&mut self) -> *mut T {
        debug_assert!(self.has_room());
        self.ring().cells[index(self.published)].body.with_mut(|body| body)
    }

    #[inline]
    pub fn publish(&mut self) {
        let position = self.published;
        self.published = position.wrapping_add(1);
        // Pairs with the acquire in `arrived`.
        self.ring().cells[index(position)].stamp.store(self.published, Release);
    }
}

/// The reading end.
pub struct Consumer<T> {
    ring: NonNull<Ring<T>>,
    /// The position of the oldest cell that is not consumed.
    oldest: u32,
    /// Bit `i` is set if the cell at `oldest + i` is consumed.
    consumed: u64,
}

impl<T> Consumer<T> {
    /// # Safety
    /// The ring must be unread, outlive this value, and have no other consumer.
    pub unsafe fn new(ring: NonNull<Ring<T>>) -> Self {
        Self { ring, oldest: START, consumed: 0 }
    }

    #[inline]
    fn ring(&self) -> &Ring<T> {
        // SAFETY: the ring outlives this value, as `new` requires.
        unsafe { self.ring.as_ref() }
    }

    #[inline]
    fn arrived(&self, position: u32) -> bool {
        // Pairs with the release in `publish`.
        self.ring().cells[index(position)].stamp.load(Acquire) == position.wrapping_add(1)
    }

    /// The position of the oldest cell that is not consumed.
    #[inline]
    pub fn oldest(&self) -> u32 {
        self.oldest
    }

    /// Where the cell at `position` lies, whether or not it has been published.
    #[inline]
    pub fn address(&self, position: u32) -> *const T {
        (&raw const self.ring().cells[index(position)].body).cast()
    }

    /// The oldest waiting cell that is `wanted`, with its position. It stays as it is until consumed.
    #[inline]
    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<(u32, &T)> {
        // A cell one lap ahead never has the right stamp, which ends the search.
        let (mut position, mut consumed) = (self.oldest, self.consumed);
        while self.arrived(position) {
            if consumed & 1 == 0 {
                // SAFETY: the cell is published and not released, so the producer leaves it alone.
                let body = self.ring().cells[index(position)].body.with(|body| unsafe { &*body });
                if wanted(body) {
                    return Some((position, body));
                }
            }
            (position, consumed) = (position.wrapping_add(1), consumed >> 1);
        }
        None
    }

    /// Finishes with a cell that `find` gave. The producer gets cells back in order: it returns how many now.
    #[inline]
    pub fn consume(&mut self, position: u32) -> u32 {
        self.consumed |= 1 << position.wrapping_sub(self.oldest);
        let run = self.consumed.trailing_ones();
        if run > 0 {
            (self.oldest, self.consumed) = (self.oldest.wrapping_add(run), self.consumed >> run);
            // Pairs with the acquire in `reclaim`.
            self.ring().feedback.released.store(self.oldest.wrapping_sub(START), Release);
        }
        run
    }

    /// Leaves a note, which the producer sees no later than the next released cell.
    pub fn leave_note(&mut self, note: u32) {
        self.ring().feedback.note.store(note, Relaxed);
    }

    /// Whether the producer can publish nothing more until the oldest cell is consumed.
    pub fn is_full(&self) -> bool {
        let last = self.oldest.wrapping_add(CELLS - 1);
        self.ring().cells[index(last)].stamp.load(Relaxed) == last.wrapping_add(1)
    }
}

#[cfg(all(test, ccl_loom))]
mod model_check {
    use super::*;

    /// Sends numbers over the wrap of the counts, and consumes each pair of them in the given order.
    fn model(order: [u32; 2]) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(2);
        builder.check(move || {
            let cell = || Cell { stamp: AtomicU32::new(0), body: UnsafeCell::new(u32::MAX) };
            let ring = Ring { cells: [cell(), cell()], feedback: Feedback::default() };
            // SAFETY: the ring is new, and the thread below is joined before it is dropped.
            let (mut producer, mut consumer) =
                unsafe { (Producer::new((&ring).into()), Consumer::new((&ring).into())) };
            let sender = loom::thread::spawn(move || {
                for number in 0..6 {
                    while !producer.has_room() {
                        loom::thread::yield_now();
                        producer.reclaim(|_| {});
                    }
                    // SAFETY: there is room.
                    unsafe { producer.next().write(number) };
                    producer.publish();
                }
            });
            for number in [0, 2, 4].into_iter().flat_map(|pair| order.map(|offset| pair + offset)) {
                let position = loop {
                    match consumer.find(|&body| body == number) {
                        Some((position, _)) => break position,
                        None => loom::thread::yield_now(),
                    }
                };
                assert_eq!(position, START.wrapping_add(number));
                consumer.consume(position);
            }
            sender.join().unwrap();
            assert!(consumer.find(|_| true).is_none());
        });
    }

    #[test]
    fn cells_arrive_whole_and_are_not_reused_early() {
        model([0, 1]);
    }

    #[test]
    fn cells_can_be_consumed_out_of_order() {
        model([1, 0]);
    }
}
