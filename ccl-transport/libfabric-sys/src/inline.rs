//! What libfabric's headers define inline: calls through the tables of the object in their first argument.

use crate::bindings::*;
use std::ffi::{c_char, c_int, c_void};

/// Defines functions as `name(object, arguments) -> result = table.entry`. Every object starts with its `fid`,
/// so the cast suits entries that take either. An empty entry gives `-FI_ENOSYS`.
macro_rules! dispatch {
    ($($name:ident($object:ident: $class:ty $(, $argument:ident: $type:ty)*) -> $result:ty
        = $table:ident . $entry:ident;)*) => {$(
        #[doc = concat!("See `", stringify!($name), "(3)`.")]
        ///
        /// # Safety
        /// The object must be open, and the rest as the man page demands.
        #[inline]
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($object: *mut $class $(, $argument: $type)*) -> $result {
            // SAFETY: the caller's promise.
            unsafe {
                match (*(*$object).$table).$entry {
                    Some(entry) => entry($object.cast() $(, $argument)*),
                    None => -FI_ENOSYS as $result,
                }
            }
        }
    )*};
}

type Context = *mut c_void;

// `fi_bind` stands for `fi_ep_bind` and `fi_mr_bind`. `fi_enable` and `fi_mr_enable` are `fi_control(FI_ENABLE)`.
dispatch! {
    fi_close(object: fid) -> c_int = ops.close;
    fi_bind(object: fid, other: *mut fid, flags: u64) -> c_int = ops.bind;
    fi_control(object: fid, command: c_int, argument: *mut c_void) -> c_int = ops.control;

    fi_domain(fabric: fid_fabric, info: *mut fi_info, domain: *mut *mut fid_domain, context: Context)
        -> c_int = ops.domain;
    fi_trywait(fabric: fid_fabric, objects: *mut *mut fid, count: c_int) -> c_int = ops.trywait;

    fi_av_open(domain: fid_domain, attr: *mut fi_av_attr, av: *mut *mut fid_av, context: Context)
        -> c_int = ops.av_open;
    fi_cq_open(domain: fid_domain, attr: *mut fi_cq_attr, cq: *mut *mut fid_cq, context: Context)
        -> c_int = ops.cq_open;
    fi_endpoint(domain: fid_domain, info: *mut fi_info, ep: *mut *mut fid_ep, context: Context)
        -> c_int = ops.endpoint;
    fi_mr_reg(domain: fid_domain, buf: *const c_void, len: usize, access: u64, offset: u64, key: u64,
        flags: u64, mr: *mut *mut fid_mr, context: Context) -> c_int = mr.reg;

    fi_av_insert(av: fid_av, addr: *const c_void, count: usize, fi_addr: *mut fi_addr_t, flags: u64,
        context: Context) -> c_int = ops.insert;

    fi_cq_read(cq: fid_cq, buf: *mut c_void, count: usize) -> isize = ops.read;
    fi_cq_readerr(cq: fid_cq, buf: *mut fi_cq_err_entry, flags: u64) -> isize = ops.readerr;

    fi_getname(ep: fid_ep, addr: *mut c_void, addrlen: *mut usize) -> c_int = cm.getname;
    fi_cancel(ep: fid_ep, context: Context) -> isize = ops.cancel;
    fi_trecv(ep: fid_ep, buf: *mut c_void, len: usize, desc: *mut c_void, source: fi_addr_t, tag: u64,
        ignore: u64, context: Context) -> isize = tagged.recv;
    fi_tsendmsg(ep: fid_ep, msg: *const fi_msg_tagged, flags: u64) -> isize = tagged.sendmsg;
    fi_tinject(ep: fid_ep, buf: *const c_void, len: usize, dest: fi_addr_t, tag: u64) -> isize = tagged.inject;
}

/// See `fi_cq_strerror(3)`. Null if the provider has no words.
///
/// # Safety
/// The queue must be open, and the rest as the man page demands.
pub unsafe fn fi_cq_strerror(
    cq: *mut fid_cq,
    prov_errno: c_int,
    err_data: *const c_void,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        (*(*cq).ops).strerror.map_or(std::ptr::null(), |entry| entry(cq, prov_errno, err_data, buf, len))
    }
}
