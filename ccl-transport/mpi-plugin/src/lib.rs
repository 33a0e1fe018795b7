//! The part of ccl-rs that is tied to one MPI ABI. [`table`] says what each function does and needs.
//!
//! It calls the `mpi` crate's raw bindings, because the wrappers panic where MPI returns an error.

mod collective;
mod context;
mod queue;
#[path = "../../src/fabric/mpi/table.rs"]
mod table;

use mpi::ffi::{self, MPI_Comm};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use table::{Code, Place, SUCCESS, TEXT_BYTES, Table, Threads};

#[unsafe(no_mangle)]
static CCL_MPI_PLUGIN: Table = Table {
    version: table::VERSION,
    handle_bytes: size_of::<MPI_Comm>(),
    initialize,
    finalize: ffi::MPI_Finalize,
    threads,
    attach,
    describe,
    duplicate: context::duplicate,
    subset: context::subset,
    release: context::release,
    release_all: context::release_all,
    nudge: context::nudge,
    send: context::send,
    receive: context::receive,
    poll: context::poll,
    cancel: context::cancel,
    collective: collective::run,
};

/// Open MPI's handles are pointers, and MPICH's are `int`.
const IS_OPEN_MPI: bool = size_of::<MPI_Comm>() != size_of::<c_int>();

/// Returns a failure's code from the enclosing function.
macro_rules! check {
    ($call:expr) => {
        match $call {
            $crate::table::SUCCESS => {}
            code => return code,
        }
    };
}
use check;

unsafe extern "C" fn initialize() -> Code {
    // SAFETY: MPI needs no command line.
    unsafe { ffi::MPI_Init_thread(null_mut(), null_mut(), ffi::RSMPI_THREAD_MULTIPLE, &mut 0) }
}

unsafe extern "C" fn threads() -> Threads {
    let (mut level, mut is_main) = (0, 0);
    // SAFETY: MPI is running, and any thread may ask these.
    unsafe {
        ffi::MPI_Query_thread(&mut level);
        ffi::MPI_Is_thread_main(&mut is_main);
        match is_main {
            _ if level == ffi::RSMPI_THREAD_MULTIPLE => Threads::All,
            _ if level == ffi::RSMPI_THREAD_SERIALIZED => Threads::OneAtATime,
            0 => Threads::OnlyAnother,
            _ => Threads::OnlyThis,
        }
    }
}

/// `MPI_Finalize` starts by deleting the attributes of `MPI_COMM_SELF`.
unsafe extern "C" fn attach(before_finalize: extern "C" fn(), world: &mut Place) -> Code {
    unsafe extern "C" fn never_copy(
        _: MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        is_copied: *mut c_int,
    ) -> Code {
        // SAFETY: MPI passes a place for the answer.
        unsafe { *is_copied = 0 };
        SUCCESS
    }
    unsafe extern "C" fn delete(_: MPI_Comm, _: c_int, function: *mut c_void, _: *mut c_void) -> Code {
        // SAFETY: the attribute's value is `before_finalize`.
        unsafe { std::mem::transmute::<*mut c_void, extern "C" fn()>(function)() };
        SUCCESS
    }
    let mut key = 0;
    // SAFETY: this thread may call MPI, and the plug-in is never unloaded.
    unsafe {
        check!(ffi::MPI_Comm_create_keyval(Some(never_copy), Some(delete), &mut key, null_mut()));
        check!(ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, before_finalize as *mut c_void));
        check!(ffi::MPI_Comm_free_keyval(&mut key));
        locate(ffi::RSMPI_COMM_WORLD, world)
    }
}

unsafe fn locate(comm: MPI_Comm, place: &mut Place) -> Code {
    // SAFETY: the caller may call MPI, and passes a valid communicator.
    unsafe {
        check!(ffi::MPI_Comm_rank(comm, &mut place.rank));
        ffi::MPI_Comm_size(comm, &mut place.size)
    }
}

unsafe extern "C" fn describe(code: Code, text: &mut [u8; TEXT_BYTES]) -> usize {
    let mut length = 0;
    // SAFETY: the code is MPI's, and the text has room for its words.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut length) };
    length as usize
}
