//! A completion queue: reading it, and sleeping on it.

use super::library::{text, words};
use super::object::{Object, Outcome, outcome};
use crate::fabric::Wait;
use libfabric_sys::*;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::null_mut;

/// The most entries that one call takes.
const BATCH: usize = 32;

pub struct Queue {
    pub object: Object<fid_cq>,
    descriptor: Option<RawFd>,
}

/// An operation that has ended.
pub struct Entry {
    /// The address of its context.
    pub context: usize,
    /// The length received, or the provider's words.
    pub result: Result<usize, String>,
}

impl Queue {
    /// With a descriptor to sleep on, if that is wanted and the provider has one.
    pub fn open(domain: &Object<fid_domain>, size: usize, wants_descriptor: bool) -> Outcome<Self> {
        let open = |wait_obj| {
            let mut attr = fi_cq_attr { size, format: FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
            // SAFETY: the domain is open, and the call stores a queue.
            unsafe { Object::open(|queue| fi_cq_open(domain.raw(), &mut attr, queue, null_mut())) }
        };
        if wants_descriptor && let Ok(object) = open(FI_WAIT_FD) {
            let mut descriptor: RawFd = -1;
            // SAFETY: for this kind of wait object the command stores an `int`.
            if unsafe { fi_control(object.fid(), FI_GETWAIT, (&raw mut descriptor).cast()) } == 0 {
                return Ok(Self { object, descriptor: Some(descriptor) });
            }
        }
        Ok(Self { object: open(FI_WAIT_NONE)?, descriptor: None })
    }

    /// Lets the provider work, and appends what has ended.
    pub fn read(&self, ended: &mut Vec<Entry>) -> Outcome {
        let mut entries = [MaybeUninit::<fi_cq_msg_entry>::uninit(); BATCH];
        // SAFETY: the queue has this format.
        let count = unsafe { fi_cq_read(self.object.raw(), entries.as_mut_ptr().cast(), BATCH) } as c_int;
        match -count {
            FI_EAGAIN | FI_EINTR => Ok(()),
            FI_EAVAIL => self.read_failure().map(|failure| ended.extend(failure)),
            _ => outcome(count).map(|()| {
                // SAFETY: the provider has written so many.
                for entry in unsafe { entries[..count as usize].assume_init_ref() } {
                    ended.push(Entry { context: entry.op_context.addr(), result: Ok(entry.len) });
                }
            }),
        }
    }

    #[cold]
    fn read_failure(&self) -> Outcome<Option<Entry>> {
        // The second is room for the fields that newer versions have added.
        let mut entries = [fi_cq_err_entry::default(); 2];
        // SAFETY: with no buffer of ours for the error's data, the provider lends one until the next read.
        let count = unsafe { fi_cq_readerr(self.object.raw(), entries.as_mut_ptr(), 0) } as c_int;
        if count == 0 || count == -FI_EAGAIN {
            return Ok(None);
        }
        outcome(count)?;
        let fi_cq_err_entry { op_context, err, prov_errno, err_data, .. } = entries[0];
        let mut message = words(err);
        if prov_errno != 0 && prov_errno.wrapping_abs() != err.wrapping_abs() {
            let mut room = [0; 256];
            // SAFETY: the data is still lent, and the last byte of the room stays 0.
            let detail = unsafe {
                text(fi_cq_strerror(self.object.raw(), prov_errno, err_data, room.as_mut_ptr(), 255))
            };
            message = format!("{message} ({detail})");
        }
        Ok(Some(Entry { context: op_context.addr(), result: Err(message) }))
    }

    pub fn wait(&self, fabric: &Object<fid_fabric>) -> Wait<'_> {
        let Some(descriptor) = self.descriptor else { return Wait::Nap };
        // SAFETY: the queue belongs to the fabric.
        match -unsafe { fi_trywait(fabric.raw(), &mut self.object.fid(), 1) } {
            // SAFETY: the descriptor is open as long as the queue.
            0 => Wait::Readable(unsafe { BorrowedFd::borrow_raw(descriptor) }),
            FI_EAGAIN => Wait::Busy,
            _ => Wait::Nap,
        }
    }
}
