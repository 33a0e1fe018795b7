//! MPI's own blocking collectives, with this library's meaning.
//!
//! Here each rank chooses for itself whether to call in place, but MPI wants all to choose alike. So allreduce
//! and allgather are always in place for MPI, and reduce-scatter and alltoall never are.

use super::Comm;
use super::table::{Blocks, Call, Element, Function, Reduction};
use ccl_core::{Collective, DataType, Error, Op, Rank, Result};
use std::ffi::c_int;
use std::ptr;

/// MPI counts in `int`, and some of its algorithms count bytes so.
const MOST_BYTES: usize = c_int::MAX as usize;

/// A collective for MPI to run. Counts and positions are in elements.
#[derive(Clone, Copy, Debug)]
pub struct Direct<'a> {
    /// Any but send and receive.
    pub collective: Collective,
    /// The type of both buffers.
    pub data_type: DataType,
    /// Ignored unless the collective reduces.
    pub op: Op,
    /// 0 where there is none.
    pub root: Rank,
    /// Ignored where this rank has no input.
    pub input: *const u8,
    /// Ignored where this rank has no output.
    pub output: *mut u8,
    /// Whether the buffers overlap: they are the same, or the smaller is this rank's block of the larger.
    pub in_place: bool,
    /// The length of every block, or in an uneven collective of this rank's single block.
    pub count: usize,
    /// Where the input's uneven blocks start, and where the last one ends. Empty for equal blocks, or one.
    pub input_starts: &'a [usize],
    /// The same for the output.
    pub output_starts: &'a [usize],
}

impl Comm {
    /// Whether [`run`](Self::run) takes such a call. All ranks get the same answer.
    ///
    /// `count` is ignored in an uneven collective, where ranks don't share one.
    pub fn offers(&self, collective: Collective, data_type: DataType, op: Op, count: usize) -> bool {
        let fits = collective.is_uneven() || fits(self.even_total(collective, count), data_type);
        fits && function(collective).is_some() && arithmetic(collective, data_type, op).is_some()
    }

    /// Runs a collective, and blocks until this rank's part is done.
    ///
    /// If any rank's buffer in an uneven collective has 2 GiB or more, all ranks get an invalid-argument error,
    /// and no data has moved.
    ///
    /// # Safety
    /// The buffers must be as the call describes them, and all ranks must make the same call.
    pub unsafe fn run(&self, mut call: Direct) -> Result<()> {
        use Collective::*;
        let Direct { collective, data_type, op, root, .. } = call;
        let (Some(function), Some((element, reduction))) =
            (function(collective), arithmetic(collective, data_type, op))
        else {
            return Err(Error::argument(format_args!("MPI offers no {collective} of {data_type} with {op}")));
        };
        if root >= self.size() {
            return Err(Error::argument(format_args!(
                "root is {root}, but the ranks are 0 to {}",
                self.size() - 1
            )));
        }
        let total = self.check_size(&call)?;
        let (width, is_root) = (data_type.size(), self.rank() == root);
        let own_start =
            call.output_starts.get(self.rank()).map_or(self.rank() * call.count, |&it| it) * width;
        let (own_bytes, output) = (call.count * width, call.output);

        let mut scratch = Vec::<u64>::new();
        let mut scratch_of = |bytes: usize| {
            let reserved = scratch.try_reserve_exact(bytes.div_ceil(size_of::<u64>()));
            reserved.map_err(|error| Error::system("copy a buffer for MPI", error))?;
            Ok::<_, Error>(scratch.as_mut_ptr().cast::<u8>())
        };
        // SAFETY: each copy lies within the buffers, as the caller describes them, or the scratch.
        unsafe {
            match (collective.even(), call.in_place) {
                (Allreduce, false) => copy(call.input, output, own_bytes),
                (Broadcast, false) if is_root => copy(call.input, output, own_bytes),
                (Allgather, false) => copy(call.input, output.wrapping_add(own_start), own_bytes),
                (ReduceScatter, true) => call.output = scratch_of(own_bytes)?,
                (Alltoall, true) => {
                    let input = scratch_of(total * width)?;
                    copy(call.input, input, total * width);
                    call.input = input;
                }
                _ => {}
            }
        }
        let (input_layout, output_layout) = (Layout::new(call.input_starts), Layout::new(call.output_starts));
        let mut arguments = Call {
            function,
            element,
            reduction,
            root: root as c_int,
            count: call.count as c_int,
            input: input_layout.blocks(call.input.cast_mut(), call.count),
            output: output_layout.blocks(call.output, call.count),
        };
        match (collective.even(), call.in_place && is_root) {
            (Allreduce | Allgather, _) | (Reduce | Gather, true) => arguments.input.data = ptr::null_mut(),
            (Scatter, true) => arguments.output.data = ptr::null_mut(),
            _ => {}
        }
        let mpi = self.0.mpi;
        let _pass = mpi.gate.enter()?;
        // SAFETY: the gate is held, and the arguments describe the caller's buffers or the scratch.
        let code = unsafe { (mpi.table.collective)(self.0.context, &arguments) };
        mpi.check(code, format_args!("run MPI's {collective}"))?;
        if call.output != output {
            // SAFETY: the scratch holds this rank's block of the result.
            unsafe { copy(call.output, output, own_bytes) };
        }
        Ok(())
    }

    /// The length of the larger buffer, on the rank where it is largest.
    fn even_total(&self, collective: Collective, count: usize) -> usize {
        match collective {
            Collective::Allreduce | Collective::Reduce | Collective::Broadcast => count,
            _ => count.saturating_mul(self.size()),
        }
    }

    /// Fails on all ranks if one has a buffer that is too long. Returns the length of the larger buffer.
    fn check_size(&self, call: &Direct) -> Result<usize> {
        let Direct { collective, data_type, count, input_starts, output_starts, .. } = *call;
        let total = match collective.is_uneven() {
            true => input_starts.last().max(output_starts.last()).map_or(count, |&end| end),
            false => self.even_total(collective, count),
        };
        let mut all_fit = i32::from(fits(total, data_type));
        // In these, no rank knows what another's buffers hold in all.
        if matches!(collective, Collective::Alltoallv | Collective::Gatherv | Collective::Scatterv) {
            let flag = (&raw mut all_fit).cast::<u8>();
            let vote = Direct {
                collective: Collective::Allreduce,
                data_type: DataType::I32,
                op: Op::Min,
                root: 0,
                input: flag,
                output: flag,
                in_place: true,
                count: 1,
                input_starts: &[],
                output_starts: &[],
            };
            // SAFETY: the flag is both buffers, and every rank that makes the call votes.
            unsafe { self.run(vote)? };
        }
        match all_fit {
            0 => Err(Error::argument(format_args!("MPI's {collective} takes only buffers below 2 GiB"))),
            _ => Ok(total),
        }
    }
}

/// The counts and displacements of uneven blocks.
struct Layout {
    counts: Vec<c_int>,
    starts: Vec<c_int>,
}

impl Layout {
    fn new(starts: &[usize]) -> Self {
        let starts: Vec<_> = starts.iter().map(|&start| start as c_int).collect();
        Self { counts: starts.windows(2).map(|pair| pair[1] - pair[0]).collect(), starts }
    }

    fn blocks(&self, data: *mut u8, count: usize) -> Blocks {
        // An empty or absent buffer may be null or lie at the other's address. MPI allows neither, so it gets an
        // address that nothing else has, and doesn't touch it.
        let is_empty = data.is_null() || self.starts.last().map_or(count == 0, |&end| end == 0);
        let data = if is_empty { ptr::from_ref(self).cast_mut().cast() } else { data.cast() };
        Blocks { data, counts: self.counts.as_ptr(), starts: self.starts.as_ptr() }
    }
}

/// # Safety
/// As for [`ptr::copy`], but pointers to nothing may be null.
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    if bytes > 0 {
        // SAFETY: as the caller promises.
        unsafe { ptr::copy(from, to, bytes) };
    }
}

fn fits(count: usize, data_type: DataType) -> bool {
    count <= MOST_BYTES / data_type.size()
}

fn function(collective: Collective) -> Option<Function> {
    Some(match collective {
        Collective::Allreduce => Function::Allreduce,
        Collective::Reduce => Function::Reduce,
        Collective::Broadcast => Function::Broadcast,
        Collective::Allgather => Function::Allgather,
        Collective::Allgatherv => Function::Allgatherv,
        Collective::ReduceScatter => Function::ReduceScatter,
        Collective::ReduceScatterv => Function::ReduceScatterv,
        Collective::Alltoall => Function::Alltoall,
        Collective::Alltoallv => Function::Alltoallv,
        Collective::Gather => Function::Gather,
        Collective::Gatherv => Function::Gatherv,
        Collective::Scatter => Function::Scatter,
        Collective::Scatterv => Function::Scatterv,
        Collective::Barrier => Function::Barrier,
        Collective::Send | Collective::Recv => return None,
    })
}

/// How to ask MPI, if it gives this library's meaning.
///
/// MPI has no 16-bit floats and no average, and leaves the minimum of NaNs and zeros open. Open MPI's vector code
/// saturates 8- and 16-bit sums.
fn arithmetic(collective: Collective, data_type: DataType, op: Op) -> Option<(Element, Reduction)> {
    use DataType::*;
    let bits = match data_type.size() {
        1 => Element::U8,
        2 => Element::U16,
        4 => Element::U32,
        _ => Element::U64,
    };
    let (reduction, compares) = match op {
        _ if !collective.reduces() => return Some((bits, Reduction::Sum)),
        Op::Sum => (Reduction::Sum, false),
        Op::Prod => (Reduction::Prod, false),
        Op::Min => (Reduction::Min, true),
        Op::Max => (Reduction::Max, true),
        Op::Avg => return None,
    };
    let element = match (data_type, compares) {
        // C defines wrapping only for unsigned integers, and the bits are the same.
        (I32 | U32 | I64 | U64, false) | (U8 | U16 | U32 | U64, true) => bits,
        (F32, false) => Element::F32,
        (F64, false) => Element::F64,
        (I8, true) => Element::I8,
        (I16, true) => Element::I16,
        (I32, true) => Element::I32,
        (I64, true) => Element::I64,
        _ => return None,
    };
    Some((element, reduction))
}
