//! What a rank has called lately, which it posts at every call for others to read when they wonder.

use crate::shm::live::Live;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Rank, RankList, Signature};
use rustix::time::{ClockId, clock_gettime};
use std::fmt::{self, Display};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

/// How many collective calls are remembered. A rank that only sends may be this far ahead, and still be compared.
const HISTORY: usize = 8;

/// A copy of what a rank has posted.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Activity {
    /// All collective calls before this number are finished.
    pub finished: u64,
    calls: [Call; HISTORY],
    message: Message,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
struct Call {
    /// Counted from 1, as users are told. 0 is none.
    ordinal: u64,
    signature: Signature,
}

/// The latest send or receive.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
struct Message {
    call: Call,
    peer: u32,
    is_receive: u32,
    /// How many collective calls had finished before it.
    after: u64,
}

/// A wait that has lasted long enough for the rank to sleep. It posts it again at each tick.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    posted_ms: u64,
    waited_ms: u64,
    count: u64,
    /// The first of them.
    awaited: [u16; 16],
}

/// Where a rank posts. It has cache lines of its own, because its rank writes it in every call.
#[repr(C, align(128))]
pub struct Progress {
    pub finished: AtomicU64,
    calls: [Live<Call, 3>; HISTORY],
    message: Live<Message, 5>,
    wait: Live<Wait, 7>,
}

/// A clock that all processes of a host share.
pub fn clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub fn clock_ms() -> u64 {
    clock().as_millis() as u64
}

/// Only one thread may post at a time.
impl Progress {
    #[inline(always)]
    pub fn post_call(&self, number: u64, signature: Signature) {
        self.calls[number as usize % HISTORY].set(Call { ordinal: number + 1, signature });
    }

    #[inline(always)]
    pub fn post_message(&self, number: u64, signature: Signature, peer: Rank, is_receive: bool) {
        let (call, after) = (Call { ordinal: number + 1, signature }, self.finished.load(Acquire));
        self.message.set(Message { call, peer: peer as u32, is_receive: is_receive.into(), after });
    }

    pub fn post_wait(&self, waited: Duration, awaited: impl Iterator<Item = Rank>) {
        let mut wait = Wait { posted_ms: clock_ms(), waited_ms: waited.as_millis() as u64, ..Wait::zeroed() };
        for rank in awaited {
            wait.awaited.get_mut(wait.count as usize).into_iter().for_each(|place| *place = rank as u16);
            wait.count += 1;
        }
        self.wait.set(wait);
    }

    /// How long the rank has waited and for whom, if it still does.
    pub fn wait(&self) -> Option<(Duration, RankList)> {
        let Wait { posted_ms, waited_ms, count, awaited } = self.wait.get();
        let age = clock_ms().saturating_sub(posted_ms);
        let awaited = awaited.iter().take(count as usize).map(|&rank| rank.into());
        (posted_ms > 0 && age < 3 * crate::TICK.as_millis() as u64)
            .then(|| (Duration::from_millis(waited_ms + age), RankList(awaited.collect())))
    }

    pub fn activity(&self) -> Activity {
        // Pairs with the release in `Roster::post_finished`.
        let finished = self.finished.load(Acquire);
        Activity { finished, calls: self.calls.each_ref().map(Live::get), message: self.message.get() }
    }
}

impl Activity {
    /// How many collective calls it has started.
    pub fn started(&self) -> u64 {
        self.calls.iter().map(|call| call.ordinal).fold(self.finished, u64::max)
    }

    /// The collective calls that are remembered, by number.
    pub fn calls(&self) -> impl Iterator<Item = (u64, Signature)> {
        self.calls.into_iter().filter_map(|call| Some((call.ordinal.checked_sub(1)?, call.signature)))
    }

    /// The collective call of this number, if it is remembered.
    pub fn call(&self, number: u64) -> Option<Signature> {
        self.calls().find(|&(its, _)| its == number).map(|(_, signature)| signature)
    }
}

/// What the rank did last, as in "last finished call 4, barrier()".
impl Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (started, Message { call: message, peer, is_receive, after }) = (self.started(), self.message);
        if message.ordinal > 0 && after == started {
            let Call { ordinal, signature } = message;
            return match is_receive {
                0 => write!(f, "last began sending message {ordinal} to rank {peer}, {signature}"),
                _ => write!(
                    f,
                    "last began receiving message {ordinal} from rank {peer}, expecting {signature}"
                ),
            };
        }
        let Some(last) = started.checked_sub(1) else { return f.write_str("has made no call yet") };
        write!(f, "{} call {started}", if self.finished == started { "last finished" } else { "is in" })?;
        self.call(last).map_or(Ok(()), |signature| write!(f, ", {signature}"))
    }
}
