//! A call as a value, not yet checked against any communicator.

use crate::CustomOp;
use crate::{Buffers, Reduction};
use ccl_core::{Collective, DataType, Element, Op, Rank};
use std::marker::PhantomData;

/// As the peer of a receive, whichever rank's message comes first. [`Request::source`](crate::Request::source) names it.
pub const ANY_RANK: Rank = Rank::MAX;

/// A call's arguments other than its buffers, for programs that know types only at run time.
///
/// A collective ignores the fields that it has no use for. Blocks lie packed in rank order.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    /// What to do.
    pub collective: Collective,
    /// The type of the elements.
    pub data_type: DataType,
    /// How a reduction combines them.
    pub op: Op,
    /// The root, or the peer of a send or receive.
    pub root: Rank,
    /// The elements in a buffer that is one block, and in each block of an even collective.
    pub count: usize,
    /// The blocks of the input: of `alltoallv`, `reduce_scatterv`, and `scatterv` on its root.
    pub send_counts: &'a [usize],
    /// The blocks of the output: of `alltoallv`, `allgatherv`, and `gatherv` on its root.
    pub recv_counts: &'a [usize],
}

impl Shape<'_> {
    /// A shape with sum, root 0 and no counts for each rank.
    #[inline]
    pub const fn new(collective: Collective, data_type: DataType, count: usize) -> Self {
        Self { collective, data_type, op: Op::Sum, root: 0, count, send_counts: &[], recv_counts: &[] }
    }
}

/// A call to [run](crate::Communicator::run), or to add to a [`Group`](crate::Group).
///
/// Each constructor takes the arguments of the [`Communicator`](crate::Communicator) method of the same name.
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a> {
    pub(crate) shape: Shape<'a>,
    pub(crate) input: *const u8,
    pub(crate) output: *mut u8,
    pub(crate) lengths: Lengths,
    pub(crate) custom: Option<&'a CustomOp>,
    pub(crate) tag: u32,
    pub(crate) priority: u32,
    buffers: PhantomData<&'a mut [u8]>,
}

/// What is known of the buffers' lengths, in elements.
#[derive(Clone, Copy)]
pub(crate) enum Lengths {
    /// The caller vouches that they fit the shape.
    Trusted,
    /// Of the input and the output. They decide the shape's count.
    Separate(usize, usize),
    /// Of the one buffer. It decides the shape's count, and where this rank's block starts.
    InPlace(usize),
    /// As `Trusted`, but the input and the output are lists of this many addresses.
    Listed(usize, usize),
    /// As `Trusted`, but it is a piece of a call with this count, which ranks compare in place of its own.
    PieceOf(usize),
}

impl<'a> Call<'a> {
    /// A call on untyped host memory of any alignment.
    ///
    /// It works in place if `send` equals `recv`, or if one has a block for each rank and the other is this
    /// rank's block of it. Any other overlap is an error, as is a null pointer to a buffer that is used.
    ///
    /// # Safety
    /// For `'a`, each pointer that is not null must be valid for as many elements as the shape gives it, `recv`
    /// for writing too. Nothing else may write either buffer, or read `recv`, while the call runs.
    #[inline]
    pub unsafe fn from_raw(shape: Shape<'a>, send: *const u8, recv: *mut u8) -> Self {
        Self::new(shape, send, recv, Lengths::Trusted)
    }

    /// [`from_raw`](Self::from_raw) for blocks that lie apart, which spares long ones a copy. Each list has one address,
    /// that of the whole buffer, or else one for each rank's block. Other ranks may make the same call in either way.
    ///
    /// Such a call doesn't run on a GPU or by the algorithm `direct`, and its blocks are not lent as zero-copy memory.
    ///
    /// # Safety
    /// As for `from_raw`, block by block. No block of `recv` may overlap another block of either list.
    pub unsafe fn from_blocks(shape: Shape<'a>, send: &'a [*mut u8], recv: &'a [*mut u8]) -> Self {
        let lengths = Lengths::Listed(send.len(), recv.len());
        Self::new(shape, send.as_ptr().cast(), recv.as_ptr().cast_mut().cast(), lengths)
    }

    #[inline]
    fn new(shape: Shape<'a>, input: *const u8, output: *mut u8, lengths: Lengths) -> Self {
        Self { shape, input, output, lengths, custom: None, tag: 0, priority: 0, buffers: PhantomData }
    }

    /// The same reduction with this operation.
    #[inline]
    pub fn with_op(self, op: impl Into<Reduction<'a>>) -> Self {
        match op.into() {
            Reduction::Builtin(op) => Self { shape: Shape { op, ..self.shape }, custom: None, ..self },
            Reduction::Custom(custom) => Self { custom: Some(custom), ..self },
        }
    }

    /// The same send or receive with this tag in place of 0. A receive takes only messages with its own tag, and those
    /// in order. A send with another tag than 0 ends only once it is being received.
    #[inline]
    pub fn with_tag(self, tag: u32) -> Self {
        Self { tag, ..self }
    }

    /// Lets a collective that is [started](crate::Communicator::start) overtake those of a lower priority, which is 0
    /// unless set. Ranks may differ in it, and no result depends on it. A collective with a root overtakes none.
    #[inline]
    pub fn with_priority(self, priority: u32) -> Self {
        Self { priority, ..self }
    }

    #[inline]
    pub(crate) fn typed<T: Element>(collective: Collective, buffers: Buffers<'a, T>) -> Self {
        let (input, output, lengths) = match buffers {
            Buffers::Separate(send, recv) => {
                (send.as_ptr(), recv.as_mut_ptr(), Lengths::Separate(send.len(), recv.len()))
            }
            Buffers::InPlace(data) => {
                let start = data.as_mut_ptr();
                (start.cast_const(), start, Lengths::InPlace(data.len()))
            }
        };
        let shape = Shape::new(collective, T::TYPE, 0);
        Self::new(shape, input.cast(), output.cast(), lengths)
    }

    #[inline]
    pub(crate) fn with_shape(self, adjust: impl FnOnce(Shape<'a>) -> Shape<'a>) -> Self {
        Self { shape: adjust(self.shape), ..self }
    }

    /// See [`Communicator::send`](crate::Communicator::send).
    pub fn send<T: Element>(data: &'a [T], peer: Rank) -> Self {
        Self::typed(Collective::Send, Buffers::Separate(data, &mut []))
            .with_shape(|shape| Shape { root: peer, ..shape })
    }

    /// See [`Communicator::recv`](crate::Communicator::recv).
    pub fn recv<T: Element>(data: &'a mut [T], peer: Rank) -> Self {
        Self::typed(Collective::Recv, Buffers::Separate(&[], data))
            .with_shape(|shape| Shape { root: peer, ..shape })
    }

    /// See [`Communicator::barrier`](crate::Communicator::barrier).
    pub fn barrier() -> Self {
        Self::typed::<u8>(Collective::Barrier, Buffers::Separate(&[], &mut []))
    }
}
