//! Buffers that peers read and write directly.

use ccl_core::{Element, Error, Result};
use ccl_transport::heap::Block;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// A slice in memory that the other ranks on its host can map. In a long call on any communicator they read an
/// input, and write an output, where it lies. Ranks may mix it with ordinary memory.
///
/// It starts a page, and lies in huge pages where it fills them and the system has them. A forked child shares it,
/// where it would get a copy of other memory.
///
/// ```
/// # ccl::Communicator::run_threads(2, |world| {
/// let mut gradients = ccl::SharedBuffer::<f32>::zeroed(1 << 20)?;
/// gradients.fill(1.0);
/// world.allreduce(&mut gradients, ccl::Op::Sum)?;
/// assert_eq!(gradients[12345], 2.0);
/// # Ok(()) }).unwrap();
/// ```
pub struct SharedBuffer<T> {
    block: Block,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Element> SharedBuffer<T> {
    /// `len` zeroes.
    pub fn zeroed(len: usize) -> Result<Self> {
        let too_long = || Error::argument(format_args!("{len} elements are more bytes than memory can hold"));
        let block = Block::new(len.checked_mul(size_of::<T>()).ok_or_else(too_long)?)?;
        Ok(Self { block, len, elements: PhantomData })
    }
}

impl<T: Element> Deref for SharedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block is this value's and holds the elements, for which any bits are valid. Peers write it only
        // while a call borrows it mutably: one that fails shuts them out before it returns.
        unsafe { std::slice::from_raw_parts(self.block.start().cast(), self.len) }
    }
}

impl<T: Element> DerefMut for SharedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: likewise. Peers read it only while a call borrows it, or discard what they read.
        unsafe { std::slice::from_raw_parts_mut(self.block.start().cast(), self.len) }
    }
}

impl<T: Element> AsRef<[T]> for SharedBuffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element> AsMut<[T]> for SharedBuffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
