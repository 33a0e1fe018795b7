//! Functions that are exported so that programs link, and always fail.

use super::codes::{Status, guard};
use ccl_boundary::Handle;
use std::ffi::{c_int, c_void};

type Pointer = *mut c_void;

ccl_boundary::not_implemented! {
    onecclCommInitAll(Pointer, c_int, Pointer);
    onecclSetDevice(u32);
    onecclCommDevice(Handle, Pointer);
    onecclMemAlloc(Pointer, usize);
    onecclMemFree(Pointer);
    onecclCommRegister(Handle, Pointer, usize, Pointer);
    onecclCommDeregister(Handle, Pointer);
    onecclCommWindowRegister(Handle, Pointer, usize, Pointer, c_int);
    onecclCommWindowDeregister(Handle, Pointer);
    onecclDevCommCreate(Handle, Pointer, Pointer);
    onecclDevCommDestroy(Handle, Pointer);
    onecclGetPeerDevicePointer(Pointer, usize, c_int, Pointer);
    onecclGetLsaDevicePointer(Pointer, usize, c_int, Pointer);
    onecclGetLocalDevicePointer(Pointer, usize, Pointer);
    onecclRedOpCreatePreMulSum(Pointer, Pointer, c_int, c_int, Handle);
    onecclRedOpDestroy(c_int, Handle);
}
