//! From Python's arguments to a call whose buffers are known to fit it.

use crate::array::{Access, Place, Processor};
use crate::element::Element;
use crate::error::{Result, invalid};
use crate::operand::Operand;
use crate::reduction::Arithmetic;
use ccl::{ANY_RANK, Call, Collective, Holds, Rank, Shape};
use pyo3::prelude::*;
use std::ops::Range;

/// A shorter list is copied, since the library has a faster path for a short buffer in one piece.
const LEAST_LISTED_BYTES: usize = 64 << 10;

/// A call as Python gives it. With one object as `send` and `recv`, it works in place.
pub struct Arguments<'a, 'py> {
    pub processor: Processor,
    pub collective: &'a str,
    pub send: &'a Bound<'py, PyAny>,
    pub recv: &'a Bound<'py, PyAny>,
    pub op: &'a Bound<'py, PyAny>,
    /// Or the peer. A receive with none takes a message from any rank.
    pub root: Option<i64>,
    pub tag: i64,
    pub send_counts: Option<Vec<i64>>,
    pub recv_counts: Option<Vec<i64>>,
}

/// A call, and all the memory that it uses.
pub struct Prepared {
    pub collective: Collective,
    arithmetic: Arithmetic,
    root: Rank,
    tag: u32,
    /// These three count the library's elements.
    count: usize,
    send_counts: Vec<usize>,
    recv_counts: Vec<usize>,
    input: Input,
    output: Operand,
}

enum Input {
    Separate(Operand),
    /// It is the output.
    InPlace,
}

/// One of the two buffers, measured in its own elements.
#[derive(Default)]
struct Side {
    operand: Operand,
    /// The elements in its block, or in each if they are equal. Absent if it holds nothing or they differ.
    block: Option<usize>,
    /// The elements in each block, where a list or the caller gave them.
    counts: Option<Vec<usize>>,
}

impl Side {
    fn new(
        (name, holds, access): (&str, Holds, Access),
        object: &Bound<PyAny>,
        counts: Option<Vec<i64>>,
        size: usize,
    ) -> Result<Self> {
        if holds == Holds::Nothing {
            return Ok(Self::default());
        }
        if object.is_none() {
            invalid!("the call needs a {name} buffer on this rank, but it is None");
        }
        let operand = Operand::new(object, access)?;
        let total = operand.count();
        if holds == Holds::OneBlock {
            return Ok(Self { operand, block: Some(total), counts: None });
        }
        let counts = match counts {
            Some(counts) if counts.iter().any(|&count| count < 0) => invalid!("a {name} count is negative"),
            Some(counts) => counts.into_iter().map(|count| count as usize).collect(),
            None => match operand.counts() {
                Some(counts) => counts,
                None if total % size == 0 => {
                    return Ok(Self { operand, block: Some(total / size), counts: None });
                }
                None => {
                    invalid!("the {name} buffer has {total} elements, which {size} ranks cannot share evenly")
                }
            },
        };
        let sum = counts.iter().fold(0, |sum: usize, &count| sum.saturating_add(count));
        if counts.len() != size {
            invalid!("the {name} buffer has {} blocks, but there are {size} ranks", counts.len());
        }
        if sum != total {
            invalid!("the {name} counts add up to {sum}, but the buffer has {total} elements");
        }
        let block = counts.iter().all(|&count| count == counts[0]).then_some(counts[0]);
        Ok(Self { operand, block, counts: Some(counts) })
    }

    /// Whether it is a list that would have to be copied, with an array for each block.
    fn is_apart(&self) -> bool {
        self.operand.span().is_none() && self.counts.is_some() && self.counts == self.operand.counts()
    }

    /// The addresses that it fills, if the library can be given those.
    fn runs(&self) -> Option<Vec<Range<usize>>> {
        self.operand.runs().filter(|_| self.is_apart() || self.operand.span().is_some())
    }

    /// The library's elements in each block.
    fn scaled_counts(&self, size: usize, scale: usize) -> Vec<usize> {
        match &self.counts {
            Some(counts) => counts.iter().map(|count| count * scale).collect(),
            None => vec![self.block.unwrap_or(0) * scale; size],
        }
    }
}

impl Prepared {
    pub fn new(arguments: Arguments, rank: Rank, size: usize) -> Result<Self> {
        let Arguments { processor, collective, send, recv, op, root, tag, send_counts, recv_counts } =
            arguments;
        let Ok(mut collective) = collective.parse() else {
            invalid!("there is no collective {collective:?}")
        };
        let root = check_root(collective, root, size)?;
        let Ok(tag) = tag.try_into() else { invalid!("tag is {tag}, but must be 0 to {}", u32::MAX) };

        let (sends, receives) = collective.holds(root == rank);
        let in_place = send.is(recv) && sends == Holds::OneBlock && receives == Holds::OneBlock;
        // A broadcast's root only reads, so its array may be read-only.
        let is_kept = in_place && collective == Collective::Broadcast;
        let sends = if in_place { Holds::Nothing } else { sends };
        let mut send = Side::new(("send", sends, Access::Read), send, send_counts, size)?;
        let access = if is_kept { Access::Read } else { Access::Write };
        let mut recv = Side::new(("recv", receives, access), recv, recv_counts, size)?;

        if let Some(place @ Place::Gpu(_)) = common_place(send.operand.places().chain(recv.operand.places()))?
            && processor == Processor::Host
        {
            invalid!("the array is not in host memory, but {place}");
        }
        let element = match (send.operand.element(), recv.operand.element()) {
            (Some(sent), Some(received)) if sent != received => {
                invalid!("the send buffer holds {sent}, but the recv buffer {received}")
            }
            (sent, received) => sent.or(received).unwrap_or(Element::BYTE),
        };
        let arithmetic = if collective.reduces() {
            Arithmetic::reducing(element, op, processor)?
        } else {
            Arithmetic::moving(element)
        };

        let is_ragged = |side: &Side| side.counts.is_some() && side.block.is_none();
        if !collective.is_uneven() && (is_ragged(&send) || is_ragged(&recv)) {
            // In these two, every rank sees all the counts, and so chooses alike.
            collective = match collective {
                Collective::Allgather => Collective::Allgatherv,
                Collective::ReduceScatter => Collective::ReduceScatterv,
                _ => invalid!("the blocks of {collective} must be of equal length"),
            };
        }
        let counts = |side: &Side, holds| match collective.is_uneven() && holds == Holds::BlockPerRank {
            true => side.scaled_counts(size, arithmetic.scale),
            false => Vec::new(),
        };
        let (send_counts, recv_counts) = (counts(&send, sends), counts(&recv, receives));
        let block = match (send.block, recv.block) {
            (Some(sent), Some(received)) if sent != received && !collective.is_uneven() => {
                invalid!(
                    "{collective} sends blocks of {sent} elements, but would receive blocks of {received}"
                )
            }
            (sent, _) if sends == Holds::OneBlock => sent,
            (_, received) => received,
        };
        let block = block.unwrap_or(0);

        let stage = |operand: &mut Operand, is_input| match processor {
            Processor::Host => operand.stage(),
            Processor::Gpu => operand.stage_on_gpu(op.py(), is_input),
        };
        if processor == Processor::Host && is_worth_listing(&send, &recv) {
            place_apart(&mut send, &mut recv)?;
        } else {
            if recv.operand.span().is_none() {
                stage(&mut recv.operand, in_place)?;
            }
            if !can_read_as_it_lies(collective, &send.operand, &recv.operand, rank * block * element.bytes) {
                stage(&mut send.operand, true)?;
            }
        }
        let (count, output) = (block * arithmetic.scale, recv.operand);
        let input = if in_place { Input::InPlace } else { Input::Separate(send.operand) };
        Ok(Self { collective, arithmetic, root, tag, count, send_counts, recv_counts, input, output })
    }

    /// Fills the input's copy, if the host has one, and gives the call.
    ///
    /// # Safety
    /// `self` must live until the call has ended, however it ends.
    pub unsafe fn load(&mut self) -> Call<'_> {
        let input = match &mut self.input {
            Input::Separate(input) => input,
            Input::InPlace => &mut self.output,
        };
        input.pack();
        let send = input.base();
        let Arithmetic { data_type, op, .. } = self.arithmetic;
        let Self { collective, root, count, .. } = *self;
        let (send_counts, recv_counts) = (&self.send_counts, &self.recv_counts);
        let shape = Shape { collective, data_type, op, root, count, send_counts, recv_counts };
        // SAFETY: `new` measured both buffers against the shape and ruled out overlaps, and the caller keeps them alive.
        let call = unsafe {
            match &self.input {
                Input::Separate(input) if !input.addresses.is_empty() => {
                    Call::from_blocks(shape, &input.addresses, &self.output.addresses)
                }
                _ => Call::from_raw(shape, send, self.output.base()),
            }
        };
        match &self.arithmetic.custom {
            Some(op) => call.with_op(op),
            None if self.tag != 0 => call.with_tag(self.tag),
            None => call,
        }
    }

    /// The output, if the result will be in its copy. A broadcast's root has no result.
    pub fn staged_output(&self) -> Option<&Operand> {
        let is_kept = matches!((self.collective, &self.input), (Collective::Broadcast, Input::InPlace));
        (self.output.is_staged() && !is_kept).then_some(&self.output)
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        let input = if let Input::Separate(input) = &self.input { Some(input) } else { None };
        input.into_iter().chain([&self.output])
    }

    /// For a call that goes on while Python runs.
    pub fn hold_memory(&mut self, py: Python) {
        self.output.hold_memory(py);
        if let Input::Separate(input) = &mut self.input {
            input.hold_memory(py);
        }
    }

    /// Moves the result from the output's copy, if it has one, to the caller's arrays.
    ///
    /// # Safety
    /// The call must have succeeded.
    pub unsafe fn deliver(&mut self) {
        if self.staged_output().is_some() {
            // SAFETY: such an output was opened for writing, and the call has filled it.
            unsafe { self.output.unpack() }
        }
    }
}

/// The one place of all arrays, if there is an array.
#[inline]
pub fn common_place(mut places: impl Iterator<Item = Place>) -> Result<Option<Place>> {
    let Some(first) = places.next() else { return Ok(None) };
    match places.find(|&place| place != first) {
        Some(other) => invalid!("one array is {first}, but another is {other}"),
        None => Ok(Some(first)),
    }
}

fn check_root(collective: Collective, root: Option<i64>, size: usize) -> Result<Rank> {
    let name = if collective.is_rooted() { "root" } else { "peer" };
    match root {
        Some(root) if (0..size as i64).contains(&root) => Ok(root as Rank),
        Some(root) => invalid!("{name} is {root}, but the ranks are 0 to {}", size - 1),
        None if collective == Collective::Recv => Ok(ANY_RANK),
        None if collective.is_rooted() || collective == Collective::Send => invalid!("{name} is None"),
        None => Ok(0),
    }
}

fn is_worth_listing(send: &Side, recv: &Side) -> bool {
    [send, recv].iter().any(|side| side.operand.bytes() >= LEAST_LISTED_BYTES && side.is_apart())
}

/// Prepares lists of addresses. A side is copied only if it has gaps, or if an output would overlap something.
fn place_apart(send: &mut Side, recv: &mut Side) -> Result<()> {
    let mut outputs = recv.runs();
    outputs.iter_mut().for_each(|runs| runs.sort_unstable_by_key(|run| run.start));
    let outputs = outputs.filter(|runs| runs.is_sorted_by(|run, next| run.end <= next.start));
    if outputs.is_none() {
        recv.operand.stage()?;
    }
    let outputs = outputs.unwrap_or_default();
    let is_overwritten = |input: &Range<usize>| {
        outputs
            .get(outputs.partition_point(|run| run.end <= input.start))
            .is_some_and(|run| run.start < input.end)
    };
    if send.runs().is_none_or(|inputs| inputs.iter().any(is_overwritten)) {
        send.operand.stage()?;
    }
    send.operand.list();
    recv.operand.list();
    Ok(())
}

/// The library takes buffers that overlap only where they do so as in place. `own` is where this rank's block starts.
fn can_read_as_it_lies(collective: Collective, input: &Operand, output: &Operand, own: usize) -> bool {
    let Some(input) = input.span() else { return false };
    let Some(output) = output.span() else { return true };
    input.start.max(output.start) >= input.end.min(output.end)
        || match collective {
            Collective::Allgather | Collective::Gather => input.start == output.start + own,
            Collective::ReduceScatter | Collective::Scatter => output.start == input.start + own,
            _ => !collective.is_uneven() && input == output,
        }
}
