//! The memory that a typed call reads and writes.

use ccl_core::Element;

/// A call's input and output, made from `(&send, &mut recv)` or, to work in place, from `&mut data`.
///
/// Each may be a slice, an array or a `Vec`. Where a rank has no use for one of the two, as for the output of
/// a reduce off its root, that one is ignored and may be empty.
pub enum Buffers<'a, T> {
    /// An input and an output.
    Separate(&'a [T], &'a mut [T]),
    /// One buffer for both. Where one of them has a block for each rank, this is that one, and the other is
    /// this rank's block within it.
    InPlace(&'a mut [T]),
}

impl<'a, T: Element, Data: AsMut<[T]> + ?Sized> From<&'a mut Data> for Buffers<'a, T> {
    fn from(data: &'a mut Data) -> Self {
        Self::InPlace(data.as_mut())
    }
}

impl<'a, T: Element, In, Out> From<(&'a In, &'a mut Out)> for Buffers<'a, T>
where
    In: AsRef<[T]> + ?Sized,
    Out: AsMut<[T]> + ?Sized,
{
    fn from((send, recv): (&'a In, &'a mut Out)) -> Self {
        Self::Separate(send.as_ref(), recv.as_mut())
    }
}
