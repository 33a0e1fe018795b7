//! Checking a call's arguments against each other, and against the number of ranks.

use super::{Job, Region};
use crate::call::{Call, Lengths, Shape};
use crate::reduction::Definition;
use crate::{ANY_RANK, CustomOp};
use ccl_core::{Collective, Error, Holds, Op, Rank, Result};
use std::ptr::{NonNull, null_mut};
use std::slice;

/// One of the two buffers, as the caller described it.
struct Side<'a> {
    /// "send" or "recv", as in the arguments' names.
    name: &'static str,
    holds: Holds,
    base: *mut u8,
    /// Present if its blocks are uneven.
    counts: Option<&'a [usize]>,
    /// Present in place of `base` if its blocks lie apart.
    list: Option<&'a [*mut u8]>,
}

macro_rules! invalid {
    ($($message:tt)*) => {
        return Err(Error::argument(format_args!($($message)*)))
    };
}

impl Job {
    /// `spare` gives an empty vector for the starts of uneven blocks, which it may have kept from an earlier job.
    #[inline]
    pub fn new(call: &Call, rank: Rank, size: usize, mut spare: impl FnMut() -> Vec<usize>) -> Result<Self> {
        let Shape { collective, data_type, op, root, count, send_counts, recv_counts } = call.shape;
        let root = if collective.is_rooted() || collective.is_point_to_point() { root } else { 0 };
        if root >= size && (collective, root) != (Collective::Recv, ANY_RANK) {
            let name = if collective.is_rooted() { "root" } else { "peer" };
            invalid!("{name} is {root}, but the ranks are 0 to {}", size - 1);
        }
        if call.tag != 0 && !collective.is_point_to_point() {
            invalid!("tag is {}, but only a send or receive has one", call.tag);
        }
        let custom = call.custom.filter(|_| collective.reduces());
        let width = custom.map_or(Ok(data_type.size()), |custom| custom_width(custom, call))?;
        let (input_holds, output_holds) = collective.holds(rank == root);
        let side = |name, holds, base, counts| {
            let counts = (holds == Holds::BlockPerRank && collective.is_uneven()).then_some(counts);
            Side { name, holds, base, counts, list: None }
        };
        let mut send = side("send", input_holds, call.input.cast_mut(), send_counts);
        let mut recv = side("recv", output_holds, call.output, recv_counts);
        if let Lengths::Listed(inputs, outputs) = call.lengths {
            // SAFETY: such a call's pointers are those of lists with these lengths.
            unsafe { send.read_list(inputs, size).and(recv.read_list(outputs, size)) }?;
        }
        let is_listed = matches!(call.lengths, Lengths::Listed(..));
        let own_count = if collective.is_uneven() { own_count(&send, &recv, rank, size)? } else { None };
        let count = match call.lengths {
            Lengths::Trusted | Lengths::Listed(..) | Lengths::PieceOf(_) => count,
            Lengths::Separate(length, _) if send.holds == Holds::OneBlock => length,
            Lengths::Separate(_, length) if recv.holds == Holds::OneBlock => length,
            Lengths::InPlace(length) if ![send.holds, recv.holds].contains(&Holds::BlockPerRank) => length,
            Lengths::Separate(length, _) | Lengths::InPlace(length) => own_count.unwrap_or(length / size),
        };
        if let Some(own_count) = own_count.filter(|&own| own != count && send.holds != recv.holds) {
            let (single, many) =
                if send.holds == Holds::OneBlock { ("send", "recv") } else { ("recv", "send") };
            invalid!("the {single} count is {count}, but {many}_counts[{rank}] is {own_count}");
        }
        let mut input = send.region(count, size, width, &mut spare)?;
        let mut output = recv.region(count, size, width, &mut spare)?;

        // Where the input starts within the output when the call is in place, or the reverse.
        let offsets = match (send.holds, recv.holds) {
            (Holds::OneBlock, Holds::BlockPerRank) => (output.span(rank).0 * width, 0),
            (Holds::BlockPerRank, Holds::OneBlock) => (0, input.span(rank).0 * width),
            _ => (0, 0),
        };
        match call.lengths {
            Lengths::Trusted | Lengths::Listed(..) | Lengths::PieceOf(_) => {}
            Lengths::Separate(send_length, recv_length) => {
                send.check_length(send_length, input.total, size)?;
                recv.check_length(recv_length, output.total, size)?;
            }
            Lengths::InPlace(length) => {
                send.name = "in-place";
                recv.name = "in-place";
                let (larger, total) = if input.total > output.total || recv.holds == Holds::Nothing {
                    (&send, input.total)
                } else {
                    (&recv, output.total)
                };
                larger.check_length(length, total, size)?;
                (input.base, output.base) =
                    (input.base.wrapping_add(offsets.0), output.base.wrapping_add(offsets.1));
            }
        }
        let in_place = !is_listed && overlap(&input, &output, width);
        if in_place && input.base.wrapping_sub(offsets.0) != output.base.wrapping_sub(offsets.1) {
            invalid!("the send and recv buffers overlap, but not as they must for {collective} in place");
        }
        if in_place && send.counts.is_some() && recv.counts.is_some() && send.counts != recv.counts {
            invalid!("send_counts and recv_counts must be equal for {collective} in place");
        }
        let count = if collective.is_uneven() || collective == Collective::Barrier { 0 } else { count };
        let (op, custom, tag) = (if custom.is_some() { Op::Sum } else { op }, custom.cloned(), call.tag);
        Ok(Self {
            collective,
            data_type,
            width,
            op,
            custom,
            root,
            tag,
            count,
            whole_count: if let Lengths::PieceOf(whole) = call.lengths { whole } else { count },
            input,
            output,
            in_place,
            is_listed,
            is_direct: false,
            trace: None,
        })
    }
}

/// The bytes in an element of a call with this operation.
fn custom_width(custom: &CustomOp, call: &Call) -> Result<usize> {
    let (&Definition { data_type, element_bytes, .. }, called) = (custom.definition(), call.shape.data_type);
    match data_type {
        Some(made_for) if made_for != called => {
            invalid!("op was made for {made_for}, but the data type is {called}")
        }
        _ if element_bytes != called.size()
            && matches!(call.lengths, Lengths::Separate(..) | Lengths::InPlace(_)) =>
        {
            invalid!("op was made for elements of {element_bytes} bytes, but the buffers hold {called}")
        }
        _ => Ok(element_bytes),
    }
}

/// The length of the block that a rank keeps for itself, if it has counts that say.
fn own_count(send: &Side, recv: &Side, rank: Rank, size: usize) -> Result<Option<usize>> {
    let own = |side: &Side| match side.counts {
        Some(counts) if counts.len() != size => {
            invalid!("{}_counts has {} entries, but there are {size} ranks", side.name, counts.len())
        }
        counts => Ok(counts.map(|counts| counts[rank])),
    };
    match (own(send)?, own(recv)?) {
        (Some(sent), Some(received)) if sent != received => {
            invalid!("send_counts[{rank}] is {sent}, but recv_counts[{rank}] is {received}")
        }
        (sent, received) => Ok(sent.or(received)),
    }
}

#[inline]
fn overlap(a: &Region, b: &Region, width: usize) -> bool {
    let (a_start, b_start) = (a.base.addr(), b.base.addr());
    a_start.max(b_start) < (a_start + a.total * width).min(b_start + b.total * width)
}

impl Side<'_> {
    /// # Safety
    /// `base` must point to `length` addresses, which outlive `self`.
    #[cold]
    unsafe fn read_list(&mut self, length: usize, size: usize) -> Result<()> {
        // SAFETY: this function has the same terms.
        let list = unsafe { slice::from_raw_parts(self.base.cast::<*mut u8>(), length) };
        (self.base, self.list) = match (list, self.holds) {
            (_, Holds::Nothing) => (null_mut(), None),
            (&[whole], _) => (whole, None),
            (_, Holds::BlockPerRank) if length == size => (null_mut(), Some(list)),
            _ => {
                invalid!("the {} list has {length} addresses: expected one, or one for each block", self.name)
            }
        };
        Ok(())
    }

    #[inline]
    fn region(
        &self,
        count: usize,
        size: usize,
        width: usize,
        spare: &mut impl FnMut() -> Vec<usize>,
    ) -> Result<Region> {
        let mut starts = Vec::new();
        let total = match (self.holds, self.counts) {
            (Holds::Nothing, _) => 0,
            (Holds::OneBlock, _) => count,
            (Holds::BlockPerRank, None) => count.saturating_mul(size),
            (Holds::BlockPerRank, Some(counts)) => {
                starts = spare();
                starts.push(0);
                counts.iter().fold(0, |start: usize, &count| {
                    starts.push(start.saturating_add(count));
                    start.saturating_add(count)
                })
            }
        };
        let fits =
            |bytes: usize| bytes <= isize::MAX as usize && self.base.addr().checked_add(bytes).is_some();
        if !total.checked_mul(width).is_some_and(fits) {
            match self.counts {
                Some(_) => invalid!("{}_counts add up to more bytes than memory can hold", self.name),
                None => invalid!("count is {count}, which is more bytes than memory can hold"),
            }
        }
        let is_missing = |(rank, block): (usize, &*mut u8)| {
            block.is_null() && self.counts.map_or(count, |it| it[rank]) > 0
        };
        if total > 0 && self.list.map_or(self.base.is_null(), |list| list.iter().enumerate().any(is_missing))
        {
            invalid!("the {} buffer is NULL", self.name);
        }
        let list = self.list.map(|list| NonNull::from(list).cast());
        Ok(Region { base: self.base, total, block: count, starts, list })
    }

    #[inline]
    fn check_length(&self, length: usize, needed: usize, size: usize) -> Result<()> {
        if self.holds != Holds::Nothing && length != needed {
            invalid!(
                "the {} buffer has {length} elements, but with {size} ranks the call needs {needed}",
                self.name
            );
        }
        Ok(())
    }
}
