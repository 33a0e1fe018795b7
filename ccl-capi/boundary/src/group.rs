//! Each thread's open group, which collects its calls until the outermost end.

use super::ticket::Stub;
use super::{Failure, Handle, Join, Member, Result, Ticket, table};
use ccl::{Communicator, Group};
use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many threads have a group open. While it is 0, calls skip the thread-local, which in a shared library
/// costs a function call. Relaxed is enough: only a thread's own share matters to it.
static OPEN_GROUPS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Without a destructor, so that groups still work in exit handlers, which run after thread destructors.
    static OPEN: RefCell<ManuallyDrop<Option<OpenGroup>>> = const { RefCell::new(ManuallyDrop::new(None)) };
    static DISCARD_AT_EXIT: DiscardAtExit = const { DiscardAtExit };
}

#[derive(Default)]
struct OpenGroup {
    /// The starts that have not been ended.
    depth: usize,
    /// Borrows from `communicators`, so it is declared, and dropped, first.
    calls: Group<'static>,
    /// That of each run of calls, kept alive in case its handle is destroyed before the group ends.
    communicators: Vec<(Handle, Arc<Member>)>,
    joins: Vec<Join>,
    /// Whether using the handle of one of `joins` runs them.
    joins_when_needed: bool,
    /// Made for the first call that has a ticket.
    stub: Option<Stub>,
}

impl OpenGroup {
    fn run(mut self) -> Result {
        let (joined, ran) = (self.run_joins(), self.calls.run().map_err(Failure::from));
        joined.and(if let Some(stub) = self.stub { stub.end(ran) } else { ran })
    }

    fn run_joins(&mut self) -> Result {
        if self.joins.is_empty() {
            return Ok(());
        }
        // A call must not overtake a split of its communicator.
        Join::start_together(mem::take(&mut self.joins), !self.communicators.is_empty())
    }

    #[inline]
    fn latest_if(&self, comm: Handle) -> Option<&Arc<Member>> {
        self.communicators.last().filter(|(handle, _)| *handle == comm).map(|(_, member)| member)
    }

    #[inline]
    fn issue(&mut self, ticket: &mut Ticket) {
        self.stub.get_or_insert_with(Stub::new).issue(ticket);
    }
}

/// Lets go of the communicators of a group that its thread never ended.
struct DiscardAtExit;

impl Drop for DiscardAtExit {
    fn drop(&mut self) {
        close();
    }
}

/// Opens a group, or one more level of it.
pub fn start() {
    // This fails only once the thread is exiting, when nothing is left to arrange.
    let _ = DISCARD_AT_EXIT.try_with(|_| ());
    OPEN.with_borrow_mut(|open| {
        let group = open.get_or_insert_with(|| {
            OPEN_GROUPS.fetch_add(1, Relaxed);
            OpenGroup::default()
        });
        group.depth += 1;
    });
}

/// Ends one level, and at the outermost runs the joins and the calls. The group is closed even if they fail.
pub fn end() -> Result {
    end_level()?.map_or(Ok(()), OpenGroup::run)
}

/// [`end`] that only starts the calls, and lets `ticket` follow them.
pub fn end_without_waiting(ticket: &mut Ticket) -> Result {
    let Some(mut group) = end_level()? else {
        return with_open(|group| {
            group.issue(ticket);
            Ok(())
        });
    };
    match group.run_joins() {
        // A caller that gets an error won't wait.
        Err(failure) if !failure.is_in_progress() => {
            _ = group.run();
            Err(failure)
        }
        _ => {
            // SAFETY: The headers bind the caller to leave the buffers alone until the ticket has ended.
            let started = unsafe { group.calls.start() };
            group.stub.unwrap_or_else(Stub::new).hand_over(started, ticket)
        }
    }
}

/// Runs what the group holds, and leaves it open.
pub fn flush() -> Result {
    with_open(|group| Ok(mem::replace(group, OpenGroup { depth: group.depth, ..OpenGroup::default() })))?
        .run()
}

/// Ends one level, and at the outermost drops the joins and the calls.
pub fn discard() -> Result {
    end_level().map(drop)
}

/// [Starts](Join::start) a join, or keeps it for the end of the open group.
pub fn join(join: Join, place: &mut Handle) -> Result {
    if !is_open() {
        return join.start(place);
    }
    *place = join.handle();
    with_open(|group| {
        group.joins.push(join);
        Ok(())
    })
}

/// [`join`] for a face whose programs may use the handle inside the group. One that doesn't block has no reason to
/// be kept, unless it must follow another.
pub fn join_when_needed(new: Join, place: &mut Handle) -> Result {
    let is_kept = |group: &mut OpenGroup| {
        group.joins_when_needed = true;
        Ok(new.is_blocking() || !group.joins.is_empty())
    };
    if is_open() && with_open(is_kept)? { join(new, place) } else { new.start(place) }
}

/// Runs the joins that [`join_when_needed`] has kept, if one has this handle.
pub fn run_needed_joins(handle: Handle) -> Result {
    let take = |group: &mut OpenGroup| {
        let is_needed = group.joins_when_needed && group.joins.iter().any(|join| join.handle() == handle);
        Ok(if is_needed { mem::take(&mut group.joins) } else { Vec::new() })
    };
    if is_open() { Join::start_together(with_open(take)?, true) } else { Ok(()) }
}

/// Gives the group if that was its outermost level.
fn end_level() -> Result<Option<OpenGroup>> {
    let depth = with_open(|group| {
        group.depth -= 1;
        Ok(group.depth)
    })?;
    Ok(if depth == 0 { close() } else { None })
}

#[inline]
pub(super) fn is_open() -> bool {
    // Out of line, so that the compiler cannot hoist the thread-local's lookup above the count's test.
    #[cold]
    #[inline(never)]
    fn on_this_thread() -> bool {
        OPEN.with_borrow(|open| open.is_some())
    }
    OPEN_GROUPS.load(Relaxed) != 0 && on_this_thread()
}

/// Lets `add` put a call on `comm` in the group. A call that is refused leaves the group as it was.
#[inline(always)]
pub(super) fn add(
    comm: Handle,
    ticket: Option<&mut Ticket>,
    add: impl for<'a> FnOnce(&mut Group<'a>, &'a Communicator) -> Result,
) -> Result {
    // A visit takes as long as all the rest, and one that the group holds needs none.
    let is_held = |group: &mut OpenGroup| {
        Ok(group.latest_if(comm).is_some_and(|it| table::is_open(comm) && !it.is_busy()))
    };
    if !with_open(is_held)? {
        hold(comm)?;
    }
    with_open(|group| {
        // SAFETY: `group.communicators` keeps it alive for longer than `group.calls` exists.
        let communicator = unsafe { &*Arc::as_ptr(group.latest_if(comm).expect("it is held")) };
        add(&mut group.calls, communicator)?;
        ticket.into_iter().for_each(|ticket| group.issue(ticket));
        Ok(())
    })
}

/// Makes `comm` the last of the group's communicators.
#[inline(never)]
fn hold(comm: Handle) -> Result {
    let member = comm.share()?;
    with_open(|group| {
        group.communicators.push((comm, member));
        Ok(())
    })
}

#[inline(always)]
fn with_open<T>(action: impl FnOnce(&mut OpenGroup) -> Result<T>) -> Result<T> {
    let none = || Failure::usage("this thread has not started a group");
    OPEN.with_borrow_mut(|open| action(open.as_mut().ok_or_else(none)?))
}

fn close() -> Option<OpenGroup> {
    let group = OPEN.with_borrow_mut(|open| open.take())?;
    OPEN_GROUPS.fetch_sub(1, Relaxed);
    Some(group)
}
