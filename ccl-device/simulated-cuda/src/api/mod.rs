//! The exported functions.

use crate::Result;
use cudarc::driver::sys::CUresult::CUDA_ERROR_INVALID_VALUE;

/// Exports functions whose bodies return a [`Result`]. Each must have the signature that `cudarc` calls.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        const _: unsafe fn($($type),*) -> CUresult = cudarc::driver::sys::$name;

        #[doc = concat!("The driver's `", stringify!($name), "`.")]
        ///
        /// # Safety
        /// The arguments must be as a real driver needs them.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            let body = || -> crate::Result { $body };
            body().err().unwrap_or(CUresult::CUDA_SUCCESS)
        }
    )*};
}

pub mod device;
pub mod graph;
pub mod launch;
pub mod mapping;
pub mod memory;
pub mod stream;

/// # Safety
/// `to` must be null or writable.
unsafe fn put<T>(to: *mut T, value: T) -> Result {
    require(!to.is_null())?;
    // SAFETY: the caller vouches for it.
    unsafe { to.write(value) };
    Ok(())
}

fn require(is_valid: bool) -> Result {
    is_valid.then_some(()).ok_or(CUDA_ERROR_INVALID_VALUE)
}
