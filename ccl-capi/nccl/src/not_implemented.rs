//! Functions that always fail. Without them, a program would pass this library's handles to NVIDIA's.

use crate::codes::{Status, guard};
use ccl_boundary::Handle;
use std::ffi::{c_int, c_void};

type Pointer = *mut c_void;

ccl_boundary::not_implemented! {
    ncclCommRevoke(Handle, c_int);
    ncclDevCommCreate(Handle, Pointer, Pointer);
    ncclDevCommDestroy(Handle, Pointer);
}
