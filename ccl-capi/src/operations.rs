//! Operations that a program creates.

use super::codes::{self, Status, guard};
use ccl::CustomOp;
use ccl_boundary::operations::{self, premul_sum};
use ccl_boundary::{Failure, Handle, Out, Result};
use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

type Fold = unsafe extern "C" fn(*mut u8, *const u8, usize, usize, *mut c_void);
type Release = unsafe extern "C" fn(*mut c_void);

/// A pointer that the program has given for use on any thread.
#[derive(Clone, Copy)]
struct Lent(*mut c_void);

// SAFETY: The headers tell the program so.
unsafe impl Send for Lent {}
// SAFETY: Likewise.
unsafe impl Sync for Lent {}

struct Callback {
    fold: Fold,
    context: Lent,
    /// Set only once the operation exists.
    release: OnceLock<Release>,
}

impl Drop for Callback {
    fn drop(&mut self) {
        if let Some(release) = self.release.get() {
            // SAFETY: The program gave it for this.
            unsafe { release(self.context.0) }
        }
    }
}

fn create(function: &str, op: Out<c_int>, comm: Handle, make: impl FnOnce() -> Result<CustomOp>) -> Status {
    guard(function, || operations::create(op, comm, make))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclRedOpCreatePreMulSum(
    op: Out<c_int>,
    scalar: *mut c_void,
    datatype: c_int,
    residence: c_int,
    comm: Handle,
) -> Status {
    create("onecclRedOpCreatePreMulSum", op, comm, || {
        // SAFETY: The headers bind the caller to the same terms.
        unsafe { premul_sum(scalar, codes::data_type(datatype)?, residence, "onecclScalarResidence_t") }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclRedOpCreate(
    op: Out<c_int>,
    function: Option<Fold>,
    element_bytes: usize,
    context: *mut c_void,
    release: Option<Release>,
    comm: Handle,
) -> Status {
    create("onecclRedOpCreate", op, comm, || {
        let fold = function.ok_or_else(|| Failure::argument("function is NULL"))?;
        let callback = Arc::new(Callback { fold, context: Lent(context), release: OnceLock::new() });
        let it = callback.clone();
        let made = CustomOp::untyped(element_bytes, move |left, right, offset| {
            // SAFETY: These are the arguments that the header promises the function.
            unsafe {
                (it.fold)(left.as_mut_ptr(), right.as_ptr(), left.len() / element_bytes, offset, it.context.0)
            }
        })?;
        release.inspect(|&release| _ = callback.release.set(release));
        Ok(made)
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclRedOpDestroy(op: c_int, comm: Handle) -> Status {
    guard("onecclRedOpDestroy", || operations::destroy(op, comm))
}
