//! The life of a private communicator.
//!
//! MPI reuses a freed communicator's number, and would give its stray packets to the next one. So a released
//! context only *retires*: it is freed by a later call, once its [`Queue`] has drained.

use crate::queue::Queue;
use crate::table::{self, Code, Event, Place, SUCCESS};
use crate::{IS_OPEN_MPI, check, locate};
use mpi::ffi::{self, MPI_Comm, MPI_Group};
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub struct Context {
    pub comm: MPI_Comm,
    queue: UnsafeCell<Queue>,
}

// SAFETY: the library keeps to MPI's thread level.
unsafe impl Send for Context {}
// SAFETY: one thread at a time uses the queue: the endpoint's, and after the release whichever holds `CONTEXTS`.
unsafe impl Sync for Context {}

struct Contexts {
    live: Vec<Arc<Context>>,
    retired: Vec<Arc<Context>>,
}

static CONTEXTS: Mutex<Contexts> = Mutex::new(Contexts { live: Vec::new(), retired: Vec::new() });

fn contexts() -> MutexGuard<'static, Contexts> {
    CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Contexts {
    /// Retires the chosen contexts, which nothing may be using, and frees those that have drained.
    unsafe fn retire(&mut self, is_chosen: impl Fn(table::Context) -> bool) {
        // SAFETY: the caller may call MPI, and only this thread has these queues.
        unsafe {
            for context in self.live.extract_if(.., |context| is_chosen(Arc::as_ptr(context).cast())) {
                (*context.queue.get()).retire();
                self.retired.push(context);
            }
            self.retired.retain(|context| match (*context.queue.get()).drain() {
                Ok(false) => true,
                Ok(true) => {
                    ffi::MPI_Comm_free(&mut { context.comm });
                    false
                }
                // MPI may still write to the queue, and nobody is left to hear of the error.
                Err(_) => {
                    std::mem::forget(context.clone());
                    false
                }
            });
        }
    }
}

/// Unlike `MPI_Comm_dup`, this runs none of the program's attribute callbacks, and inherits none of its hints.
pub unsafe extern "C" fn duplicate(
    comm: *const c_void,
    made: &mut table::Context,
    place: &mut Place,
) -> Code {
    // SAFETY: the caller may call MPI, and vouches for the address.
    unsafe {
        let parent = comm.cast::<MPI_Comm>().as_ref().map_or(ffi::RSMPI_COMM_WORLD, |comm| *comm);
        if parent == ffi::RSMPI_COMM_NULL {
            return table::NULL_COMMUNICATOR;
        }
        let (mut is_inter, mut group, mut comm) = (0, ffi::RSMPI_GROUP_NULL, ffi::RSMPI_COMM_NULL);
        check!(ffi::MPI_Comm_test_inter(parent, &mut is_inter));
        if is_inter != 0 {
            return table::INTERCOMMUNICATOR;
        }
        check!(ffi::MPI_Comm_group(parent, &mut group));
        let code = ffi::MPI_Comm_create(parent, group, &mut comm);
        ffi::MPI_Group_free(&mut group);
        check!(code);
        adopt(comm, made, place)
    }
}

pub unsafe extern "C" fn subset(
    ranks: *const c_int,
    size: c_int,
    tag: c_int,
    made: &mut table::Context,
    place: &mut Place,
) -> Code {
    // SAFETY: the caller may call MPI, and has checked the ranks.
    unsafe {
        let (mut world, mut group, mut comm) =
            (ffi::RSMPI_GROUP_NULL, ffi::RSMPI_GROUP_NULL, ffi::RSMPI_COMM_NULL);
        check!(ffi::MPI_Comm_group(ffi::RSMPI_COMM_WORLD, &mut world));
        let code = ffi::MPI_Group_incl(world, size, ranks, &mut group);
        ffi::MPI_Group_free(&mut world);
        check!(code);
        let code = create_from_world(group, tag, &mut comm);
        ffi::MPI_Group_free(&mut group);
        check!(code);
        adopt(comm, made, place)
    }
}

/// Open MPI's `MPI_Comm_create_group` sends ordinary messages with the tag, which a program's receive for
/// `MPI_ANY_TAG` would take. Negative tags match no wildcard, but only the function behind it accepts them.
unsafe fn create_from_world(group: MPI_Group, tag: c_int, comm: &mut MPI_Comm) -> Code {
    type Create = unsafe extern "C" fn(MPI_Comm, MPI_Group, c_int, &mut MPI_Comm) -> c_int;
    /// Far from the tags of Open MPI's collectives, yet within the 20 bits that its narrowest transport keeps.
    const FIRST_TAG: c_int = -(1 << 18);
    // SAFETY: that is the function's type, and the caller may call MPI.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"ompi_comm_create_group".as_ptr());
        match std::mem::transmute::<*mut c_void, Option<Create>>(symbol).filter(|_| IS_OPEN_MPI) {
            Some(create) => match create(ffi::RSMPI_COMM_WORLD, group, FIRST_TAG - tag, comm) {
                SUCCESS => SUCCESS,
                _ => ffi::MPI_ERR_OTHER as Code,
            },
            None => ffi::MPI_Comm_create_group(ffi::RSMPI_COMM_WORLD, group, tag, comm),
        }
    }
}

unsafe fn adopt(comm: MPI_Comm, made: &mut table::Context, place: &mut Place) -> Code {
    // SAFETY: the caller may call MPI, and has just made the communicator.
    unsafe {
        check!(ffi::MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN));
        check!(locate(comm, place));
        let context = Arc::new(Context { comm, queue: Queue::new(comm, place.size as usize).into() });
        *made = Arc::as_ptr(&context).cast();
        let mut contexts = contexts();
        contexts.live.push(context);
        contexts.retire(|_| false);
    }
    SUCCESS
}

pub unsafe extern "C" fn release(context: table::Context) {
    // SAFETY: the caller may call MPI, and has done with the context.
    unsafe { contexts().retire(|live| live == context) }
}

pub unsafe extern "C" fn release_all() {
    let mut contexts = contexts();
    loop {
        // SAFETY: the caller may call MPI, and has done with every context.
        unsafe { contexts.retire(|_| true) };
        if contexts.retired.is_empty() {
            return;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub unsafe extern "C" fn nudge() -> bool {
    let mut contexts = contexts();
    // SAFETY: the caller may call MPI. A probe takes nothing from the program.
    unsafe {
        ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, 0, ffi::RSMPI_COMM_WORLD, &mut 0, &mut std::mem::zeroed());
        contexts.retire(|_| false);
    }
    !contexts.retired.is_empty()
}

/// # Safety
/// The context must be live, and the caller its one endpoint.
unsafe fn queue<'a>(context: table::Context) -> &'a mut Queue {
    // SAFETY: as the caller promises.
    unsafe { &mut *(*context.cast::<Context>()).queue.get() }
}

pub unsafe extern "C" fn send(
    context: table::Context,
    peer: c_int,
    data: *const u8,
    bytes: c_int,
    ticket: usize,
) -> Code {
    // SAFETY: the table's rules are these functions'.
    unsafe { queue(context).send(peer, data, bytes, ticket) }
}

pub unsafe extern "C" fn receive(
    context: table::Context,
    room: *mut u8,
    bytes: c_int,
    ticket: usize,
) -> Code {
    // SAFETY: the table's rules are these functions'.
    unsafe { queue(context).receive(room, bytes, ticket) }
}

pub unsafe extern "C" fn poll(context: table::Context, events: &mut *const Event, count: &mut usize) -> Code {
    // SAFETY: the table's rules are these functions'.
    match unsafe { queue(context).poll() } {
        Ok(finished) => (*events, *count) = (finished.as_ptr(), finished.len()),
        Err(code) => return code,
    }
    SUCCESS
}

pub unsafe extern "C" fn cancel(context: table::Context) -> bool {
    // SAFETY: the table's rules are these functions'.
    unsafe { queue(context).cancel() }
}
