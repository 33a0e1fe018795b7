//! Fusion: small allreduces that travel as one.
//!
//! A *bundle* packs consecutive calls into one buffer and runs their common plan once. Each of its messages ends with
//! a *manifest* of their counts, and means exactly what those calls' own messages would. So ranks need not agree on
//! it. One that expects a single call [unpacks](unpack) such a message. A bundle that gets anything but its like
//! *parts*: each of its calls carries on alone from where the bundle had got to.

use super::counters::Counters;
use super::operation::Terms;
use super::pipeline::{Pipeline, Progress};
use super::plans::Plans;
use super::{Executor, Ticket};
use crate::Call;
use crate::call::Lengths;
use crate::job::{Job, Region};
use crate::trace::{self, Entry, Facts, Flags};
use ccl_core::{Algorithm, Collective, DataType, Op, Rank};
use ccl_device::cpu::Targets;
use ccl_transport::{Arrival, Channel, Label, Links};
use std::ops::Range;

/// A new call is compared with each earlier one, unless it lies apart from them all.
const MOST_CALLS: usize = 256;

pub struct Bundle {
    kind: Kind,
    members: Vec<Member>,
    elements: usize,
    /// From the lowest of their outputs' addresses to past the highest.
    outputs: Range<usize>,
    packed: Vec<u8>,
    /// Once it has parted, the pipeline that it ran in.
    whole: Option<Box<Pipeline>>,
    /// How many members have finished, and their elements.
    delivered: (usize, usize),
    /// By member, as far as any is traced.
    pub entries: Vec<Option<Entry>>,
}

// SAFETY: the members' buffers stay borrowed until they have finished, whichever thread sees to that.
unsafe impl Send for Bundle {}

/// What its calls have in common.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    data_type: DataType,
    op: Op,
    algorithm: Algorithm,
}

/// A call that could be in a bundle.
#[derive(Clone, Copy)]
pub struct Candidate(Kind, Member);

#[derive(Clone, Copy)]
struct Member {
    input: *const u8,
    output: *mut u8,
    bytes: u16,
    count: u16,
    ticket: Ticket,
}

impl Member {
    #[inline]
    fn range(&self, start: *const u8) -> Range<usize> {
        start.addr()..start.addr() + usize::from(self.bytes)
    }
}

#[inline]
fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Candidate {
    /// `None` for all but a small, plain allreduce whose arguments are right.
    #[inline]
    pub fn new(executor: &Executor, call: &Call) -> Option<Self> {
        let crate::Shape { collective, data_type, op, count, .. } = call.shape;
        let count = match call.lengths {
            Lengths::Trusted => count,
            Lengths::Listed(..) | Lengths::PieceOf(_) => return None,
            Lengths::InPlace(length) => length,
            Lengths::Separate(input, output) => (input == output).then_some(input)?,
        };
        let bytes = count.saturating_mul(data_type.size());
        let is_small = (1..=executor.tuning.most_fused_bytes).contains(&bytes);
        if collective != Collective::Allreduce || !is_small || call.custom.is_some() || call.tag != 0 {
            return None;
        }
        let (input, output) = (call.input, call.output);
        let member =
            Member { input, output, bytes: bytes as u16, count: count as u16, ticket: Ticket::default() };
        let is_there = |start: *const u8| !start.is_null() && start.addr().checked_add(bytes).is_some();
        let algorithm = executor.selection.choose(collective, bytes);
        // Other algorithms cut a buffer into blocks by its count.
        (is_there(input)
            && is_there(output)
            && (input == output || !overlap(&member.range(input), &member.range(output)))
            && matches!(algorithm, Algorithm::RecursiveDoubling | Algorithm::Tree))
        .then_some(Self(Kind { data_type, op, algorithm }, member))
    }
}

impl Bundle {
    pub fn new(Candidate(kind, member): Candidate) -> Self {
        let mut members = Vec::with_capacity(MOST_CALLS / 8);
        members.push(member);
        let (elements, outputs) = (member.count.into(), member.range(member.output));
        Self {
            kind,
            members,
            elements,
            outputs,
            packed: Vec::new(),
            whole: None,
            delivered: (0, 0),
            entries: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Adds a call, unless it is of another kind, doesn't fit in one message, or reads an earlier one's result.
    #[inline]
    pub fn add(&mut self, executor: &Executor, Candidate(kind, member): Candidate) -> bool {
        let (elements, input) = (self.elements + usize::from(member.count), member.range(member.input));
        let message =
            elements * kind.data_type.accumulator_size(kind.op) + (self.len() + 1) * size_of::<u16>();
        let fits =
            kind == self.kind && self.len() < MOST_CALLS && message <= executor.tuning.most_bundle_bytes;
        if !fits
            || overlap(&input, &self.outputs)
                && self.members.iter().any(|it| overlap(&input, &it.range(it.output)))
        {
            return false;
        }
        let output = member.range(member.output);
        self.outputs = self.outputs.start.min(output.start)..self.outputs.end.max(output.end);
        self.elements = elements;
        self.members.push(member);
        true
    }

    /// Gives the calls from index `first` on their ticket.
    pub fn assign(&mut self, first: usize, ticket: Ticket) {
        self.members[first..].iter_mut().for_each(|member| member.ticket = ticket);
    }

    /// Gives the call that was added last its entry.
    #[inline]
    pub fn trace_last(&mut self, entry: Option<Entry>) {
        if entry.is_some() {
            self.entries.resize_with(self.len() - 1, || None);
            self.entries.push(entry);
        }
    }

    #[cold]
    fn trace_start(&mut self, executor: &Executor, first: u64) {
        let (time, algorithm) = (Some(trace::now()), self.kind.algorithm);
        let flags = if self.len() > 1 { Flags::FUSED } else { Flags::empty() };
        for ((entry, member), number) in self.entries.iter_mut().zip(&self.members).zip(first..) {
            let Some(entry) = entry else { continue };
            entry.mark(flags);
            executor.trace_start(
                entry,
                Facts { number, bytes: member.bytes.into(), algorithm, peer: 0, tag: 0 },
                time,
            );
        }
    }

    /// Packs the calls, of which the first has this number, and starts them.
    pub fn start(
        &mut self,
        executor: &Executor,
        number: u64,
        plans: &mut Plans,
        progress: Progress,
        links: &mut Links,
    ) -> Pipeline {
        if !self.entries.is_empty() {
            self.trace_start(executor, number);
        }
        self.packed.reserve_exact(self.elements * self.kind.data_type.size());
        self.members.iter().fold(self.packed.as_mut_ptr(), |to, member| {
            // SAFETY: the input is borrowed, and the members' bytes add up to what was reserved.
            unsafe { copy(executor, member.input, to, member.bytes.into()) };
            to.wrapping_add(member.bytes.into())
        });
        let (job, first) = (self.job(0, self.elements), self.job(0, self.members[0].count.into()));
        let mut terms = self.terms(executor, &first, number);
        let mut manifest = Vec::new();
        if self.len() > 1 {
            terms.signature = job.signature(self.kind.algorithm).bundling(self.len() as u16);
            manifest.extend(self.members.iter().map(|member| member.count));
        }
        let plan = plans.get(executor, &job, self.kind.algorithm).clone();
        Pipeline::new(plan, job, terms, progress, |_| false, links).with_manifest(manifest)
    }

    /// Hands out the results of a pipeline that has ended, passing each call's ticket. Returns how many there were.
    pub fn deliver(
        &mut self,
        executor: &Executor,
        pipeline: &Pipeline,
        mut each: impl FnMut(Ticket),
    ) -> usize {
        let calls = match self.whole {
            _ if pipeline.must_part() => 0,
            Some(_) => 1,
            None => self.len(),
        };
        let (first, mut start) = self.delivered;
        for member in &self.members[first..first + calls] {
            let result = self.packed.as_ptr().wrapping_add(start * self.kind.data_type.size());
            // SAFETY: the output is borrowed, and this is its part of the packed buffer.
            unsafe { copy(executor, result, member.output, member.bytes.into()) };
            start += usize::from(member.count);
            each(member.ticket);
        }
        self.delivered = (first + calls, start);
        let mut time = None;
        for mut entry in self.entries.iter_mut().skip(first).take(calls).filter_map(Option::take) {
            executor.tracer.finish(&mut entry, &executor.roster, *time.get_or_insert_with(trace::now));
        }
        calls
    }

    /// Puts the next call in place of a pipeline that has been delivered. Returns false if none is left.
    pub fn continue_in_parts(
        &mut self,
        executor: &Executor,
        pipeline: &mut Pipeline,
        links: &mut Links,
    ) -> bool {
        let Some(&member) = self.members.get(self.delivered.0) else { return false };
        let (start, number) =
            (self.delivered.1, pipeline.operation().terms.number + u64::from(self.whole.is_some()));
        let job = self.job(start, member.count.into());
        let terms = self.terms(executor, &job, number);
        let part = self.whole.as_deref().unwrap_or(pipeline).part(job, terms, start, links);
        let before = std::mem::replace(pipeline, part);
        self.whole.get_or_insert_with(|| Box::new(before));
        true
    }

    /// An allreduce in place on part of the packed buffer.
    fn job(&mut self, start: usize, count: usize) -> Job {
        let Kind { data_type, op, .. } = self.kind;
        let base = self.packed.as_mut_ptr().wrapping_add(start * data_type.size());
        let region = || Region { base, total: count, block: count, starts: Vec::new(), list: None };
        let (collective, width, input, output) =
            (Collective::Allreduce, data_type.size(), region(), region());
        Job {
            collective,
            data_type,
            width,
            op,
            custom: None,
            root: 0,
            tag: 0,
            count,
            whole_count: count,
            input,
            output,
            in_place: true,
            is_listed: false,
            is_direct: false,
            trace: None,
        }
    }

    fn terms(&self, executor: &Executor, job: &Job, number: u64) -> Terms {
        let algorithm = self.kind.algorithm;
        Terms::new(
            executor,
            job,
            algorithm,
            Counters::start_numbered(number, job.signature(algorithm), &executor.roster),
        )
    }
}

/// # Safety
/// As for [`ccl_device::cpu::Kernels::copy`].
#[inline(always)]
unsafe fn copy(executor: &Executor, from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: this function has the same terms.
    unsafe { executor.kernels.copy(from, Targets::only(to, false), bytes) }
}

/// The payload of a message, which is valid until it is consumed.
pub fn payload(arrival: &Arrival) -> &[u8] {
    // SAFETY: an arrival's data holds its bytes.
    unsafe { std::slice::from_raw_parts(arrival.data(), arrival.bytes()) }
}

/// Replaces a bundle's message on `channel` by those of its calls. `None` if it is no such message.
#[cold]
pub fn unpack(links: &mut Links, peer: Rank, channel: Channel, arrival: Arrival) -> Option<()> {
    let (signature, payload) = (arrival.signature(), payload(&arrival));
    let manifest_bytes = Some(signature.bundled() * size_of::<u16>()).filter(|&bytes| bytes > 0)?;
    let (mut data, manifest) = payload.split_at_checked(payload.len().checked_sub(manifest_bytes)?)?;
    let width = data.len().checked_div(signature.count())?;
    for (index, &count) in manifest.as_chunks().0.iter().enumerate() {
        let count = usize::from(u16::from_ne_bytes(count));
        let label =
            Label { channel: channel.later(index), signature: signature.bundling(0).with_count(count) };
        links.put_back(peer, label, data.split_off(..count * width)?);
    }
    links.consume(arrival);
    Some(())
}
