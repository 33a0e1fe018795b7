//! The table of live communicators, which calls use without a lock.
//!
//! A handle is a slot's index under a *tag* that is never used again. It is compared with the table and never
//! dereferenced, so a NULL, made-up or destroyed handle is an error, even once its slot is reused.
//!
//! Each call counts itself as a visitor of the slot. Closing a slot turns new visitors away, and the last one to
//! leave drops the communicator. So closing never waits, and never frees what another thread is using.

use crate::{Handle, Member, Result};
use ccl::Error;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

pub const SLOTS: usize = 1 << 16;

/// The bits below a tag: a handle's index, or a slot's visitors and [`CLOSED`]. Linux has at most 2^22 threads.
const UNTAGGED: usize = (1 << 24) - 1;
const CLOSED: usize = 1 << 23;
const VISITORS: usize = CLOSED - 1;

/// All zeros at first, so that only the pages in use take memory.
static TABLE: [Slot; SLOTS] =
    [const { Slot { state: AtomicUsize::new(0), member: AtomicPtr::new(ptr::null_mut()) } }; SLOTS];

/// Every tag has the top bit, so that neither a small integer nor a 64-bit user address is a handle.
static NEXT_TAG: AtomicUsize = AtomicUsize::new(1 << (usize::BITS - 1));

/// A cache line of its own, because ranks may be threads.
#[repr(align(64))]
struct Slot {
    /// The tag of `member` or else 0, with [`CLOSED`] and the number of visitors.
    state: AtomicUsize,
    /// From `Arc::into_raw`, null while the slot is free, or dangling while it is reserved.
    member: AtomicPtr<Member>,
}

impl Slot {
    #[inline]
    fn leave(&self) {
        // Release: pairs with the exchange in `empty`.
        let state = self.state.fetch_sub(1, Release) - 1;
        if state & UNTAGGED == CLOSED {
            self.empty(state);
        }
    }

    /// If the exchange fails, a visitor is being turned away, and comes here in its turn.
    #[cold]
    fn empty(&self, state: usize) {
        if self.state.compare_exchange(state, 0, AcqRel, Relaxed).is_ok() {
            // SAFETY: Only the one thread that cleared the tag gets here, and takes over the slot's reference.
            drop(unsafe { Arc::from_raw(self.member.swap(ptr::null_mut(), Release)) });
        }
    }
}

/// A slot, and the handle that will name it. Dropping it frees the slot.
pub struct Reservation(usize);

impl Reservation {
    pub fn new() -> Result<Self> {
        // Acquire: pairs with the releases that free a slot.
        let claim = |slot: &Slot| {
            slot.member.load(Relaxed).is_null()
                && slot
                    .member
                    .compare_exchange(ptr::null_mut(), ptr::dangling_mut(), Acquire, Relaxed)
                    .is_ok()
        };
        let full = || Error::system("keep another communicator", format_args!("{SLOTS} are in use"));
        let index = TABLE.iter().position(claim).ok_or_else(full)?;
        Ok(Self(NEXT_TAG.fetch_add(UNTAGGED + 1, Relaxed) | index))
    }

    pub fn handle(&self) -> Handle {
        Handle(self.0)
    }

    pub fn fill(self, member: Member) {
        let this = ManuallyDrop::new(self);
        this.slot().member.store(Arc::into_raw(Arc::new(member)).cast_mut(), Relaxed);
        // Release: pairs with the addition in `Visit::new`.
        this.slot().state.fetch_add(this.0 & !UNTAGGED, Release);
    }

    fn slot(&self) -> &'static Slot {
        &TABLE[self.0 & UNTAGGED]
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.slot().member.store(ptr::null_mut(), Release);
    }
}

/// Whether a handle that has been live still is. It tells nothing of the communicator's memory.
#[inline]
pub fn is_open(Handle(handle): Handle) -> bool {
    TABLE[handle & UNTAGGED].state.load(Relaxed) & !VISITORS == handle & !UNTAGGED
}

/// The use of a live communicator, which keeps it in its slot.
pub struct Visit {
    slot: &'static Slot,
    member: ManuallyDrop<Arc<Member>>,
}

impl Visit {
    #[inline]
    pub fn new(Handle(handle): Handle) -> Option<Self> {
        let tag = handle & !UNTAGGED;
        let slot = TABLE.get(handle & UNTAGGED).filter(|_| tag != 0)?;
        if slot.state.fetch_add(1, Acquire) & !VISITORS != tag {
            slot.leave();
            return None;
        }
        // SAFETY: The slot owns a reference while it has visitors, and this copy of it is never dropped.
        Some(Self { slot, member: ManuallyDrop::new(unsafe { Arc::from_raw(slot.member.load(Relaxed)) }) })
    }

    /// Takes the communicator out of the table. Returns false if another visitor has done so already.
    pub fn close(&self) -> bool {
        self.slot.state.fetch_or(CLOSED, Relaxed) & CLOSED == 0
    }
}

impl Deref for Visit {
    type Target = Arc<Member>;

    #[inline]
    fn deref(&self) -> &Arc<Member> {
        &self.member
    }
}

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        self.slot.leave();
    }
}
