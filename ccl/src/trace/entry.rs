//! A traced call, from its making to its end.

use super::Facts;
use super::attention::Attention;
use ccl_core::{Collective, Rank};
use ccl_profiling::record::{Call, Flags};
use tracing::field::{Empty, display};
use tracing::{Span, debug_span};

/// A call is first recorded as unfinished after so many nanoseconds, and again whenever its age has doubled.
const LONG_CALL: u64 = 100_000_000;
/// A caller that is back within so many nanoseconds has not been away.
const LEAST_OVERLAP: u64 = 50_000;

pub struct Entry {
    collective: Collective,
    call: Call,
    /// It closes when the entry is dropped.
    pub span: Span,
    /// Only a call that has been looked at has one.
    history: Option<Box<History>>,
}

#[derive(Default)]
struct History {
    /// For how long it has stood still for each rank, and for whom since when.
    stalls: Vec<(Rank, u64)>,
    holdup: Option<(Rank, u64)>,
    last_look: u64,
    age_when_recorded: u64,
}

impl Entry {
    /// A call that was made at `time`.
    #[inline(always)]
    pub fn new(collective: Collective, flags: Flags, time: u64) -> Self {
        let call = Call { start: time, collective: collective as u8, flags, ..Call::default() };
        let is_wanted = tracing::level_filters::LevelFilter::current() >= tracing::Level::DEBUG;
        Self {
            collective,
            call,
            span: if is_wanted { span(collective) } else { Span::none() },
            history: None,
        }
    }

    /// A call that a GPU started at `time`. It has no span, which would begin only now.
    pub fn on_gpu(collective: Collective, time: u64) -> Self {
        let call =
            Call { start: time, collective: collective as u8, flags: Flags::ON_GPU, ..Call::default() };
        Self { collective, call, span: Span::none(), history: None }
    }

    /// Its direction, if it is a send or a receive.
    #[inline(always)]
    pub(super) fn message(&self) -> Option<Collective> {
        Some(self.collective).filter(|it| it.is_point_to_point())
    }

    #[inline(always)]
    pub(super) fn is_on_gpu(&self) -> bool {
        self.call.flags.contains(Flags::ON_GPU)
    }

    pub fn mark(&mut self, flags: Flags) {
        self.call.flags |= flags;
    }

    #[inline(always)]
    pub(super) fn start(&mut self, facts: Facts, transports: Flags, time: Option<u64>) {
        let (Facts { number, bytes, algorithm, peer, tag }, call) = (facts, &mut self.call);
        let has_peer = self.collective.is_rooted() || self.collective.is_point_to_point();
        (call.sequence, call.bytes, call.algorithm) = (number, bytes as u64, algorithm as u8);
        (call.peer, call.tag, call.flags) =
            (if has_peer { peer as u32 } else { 0 }, tag, call.flags | transports);
        // A receive waits for its sender from the first, though one from any rank starts only once that is known.
        if let Some(time) = time.filter(|_| self.collective != Collective::Recv) {
            (call.queued, call.start) = (time.saturating_sub(call.start), time);
        }
        if !self.span.is_none() {
            describe(&self.span, facts, has_peer);
        }
    }

    /// Returns whether it is time to record that it is unfinished.
    pub(super) fn look(&mut self, holdup: Option<Rank>, last_progress: u64, time: u64) -> bool {
        let (history, age) = (self.history.get_or_insert_default(), time.saturating_sub(self.call.start));
        let since = last_progress.max(self.call.start).max(history.last_look);
        history.settle(since);
        (history.holdup, history.last_look) = (holdup.map(|rank| (rank, since)), time);
        let is_due = age >= LONG_CALL.max(2 * history.age_when_recorded);
        history.age_when_recorded = if is_due { age } else { history.age_when_recorded };
        is_due
    }

    #[inline(always)]
    pub(super) fn record(&mut self, end: u64, fate: Flags, attention: &Attention) -> Call {
        // The start may be by another thread's reckoning.
        let end = end.max(self.call.start);
        let (awaited, stalled) = self.history.as_mut().and_then(|it| it.longest_stall(end)).unwrap_or((0, 0));
        let back = self.call.flags.contains(Flags::QUEUED).then(|| attention.since().unwrap_or(end));
        let away = back.map(|back| back.min(end).saturating_sub(self.call.start));
        let overlapped = away.filter(|&away| away >= LEAST_OVERLAP).unwrap_or(0);
        Call { end, flags: self.call.flags | fate, awaited: awaited as u32, stalled, overlapped, ..self.call }
    }
}

impl History {
    fn settle(&mut self, time: u64) {
        let Some((rank, since)) = &mut self.holdup else { return };
        let stall = time.saturating_sub(std::mem::replace(since, time));
        match self.stalls.iter_mut().find(|(known, _)| known == rank) {
            Some((_, total)) => *total += stall,
            None => self.stalls.push((*rank, stall)),
        }
    }

    #[cold]
    fn longest_stall(&mut self, time: u64) -> Option<(Rank, u64)> {
        self.settle(time);
        self.stalls.iter().copied().max_by_key(|&(_, stall)| stall)
    }
}

/// Tells `tracing` that a call has been put on a stream.
#[cold]
pub fn announce(collective: Collective, bytes: usize, peer: Rank) {
    let has_peer = collective.is_rooted() || collective.is_point_to_point();
    span(collective).record("bytes", bytes).record("peer", has_peer.then_some(peer)).in_scope(|| ());
}

/// A span's name must be a literal.
#[cold]
fn span(collective: Collective) -> Span {
    macro_rules! spans {
        ($($variant:ident $name:literal),*) => {
            match collective {$(
                Collective::$variant => {
                    debug_span!(target: "ccl", $name, sequence = Empty, bytes = Empty, algorithm = Empty, peer = Empty)
                }
            )*}
        };
    }
    spans!(
        Allreduce "allreduce", Reduce "reduce", Broadcast "broadcast", Allgather "allgather", Allgatherv "allgatherv",
        ReduceScatter "reduce_scatter", ReduceScatterv "reduce_scatterv", Alltoall "alltoall", Alltoallv "alltoallv",
        Gather "gather", Gatherv "gatherv", Scatter "scatter", Scatterv "scatterv", Barrier "barrier",
        Send "send", Recv "recv"
    )
}

#[cold]
fn describe(span: &Span, Facts { number, bytes, algorithm, peer, .. }: Facts, has_peer: bool) {
    span.record("sequence", number + 1).record("bytes", bytes).record("algorithm", display(algorithm));
    span.record("peer", has_peer.then_some(peer));
}
