//! The kernels.

use crate::Result;
use crate::address_space::{backing_of, is_on_device};
use cudarc::driver::sys::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
use std::ffi::CStr;
use std::thread;

pub const NAMES: [&CStr; 2] = [c"run_program", c"run_relay"];
pub const THREADS: u32 = 512;

unsafe extern "C" {
    safe static simulated_argument_words: usize;
    fn simulated_run_block(kernel: u32, argument: *const usize, block: u32);
}

pub struct Launch {
    /// An index into [`NAMES`].
    kernel: usize,
    argument: Vec<usize>,
    blocks: u32,
}

impl Launch {
    /// Copies the argument, and turns each word that is a device address into that of its backing. This is enough
    /// as long as the kernel gets all its addresses from its own argument or from those of other kernels.
    ///
    /// # Safety
    /// `argument` must be the kernel's.
    pub unsafe fn new(
        kernel: usize,
        argument: *const usize,
        blocks: u32,
        can_reach: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        // SAFETY: the kernel's argument is this long.
        let words = unsafe { std::slice::from_raw_parts(argument, simulated_argument_words) };
        if words.iter().any(|&word| is_on_device(word) && !can_reach(word)) {
            return Err(CUDA_ERROR_ILLEGAL_ADDRESS);
        }
        Ok(Self { kernel, argument: words.iter().copied().map(backing_of).collect(), blocks })
    }

    /// # Safety
    /// The memory that the argument names must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the argument is whole, and the caller vouches for what it names.
        let run_block =
            |block| unsafe { simulated_run_block(self.kernel as u32, self.argument.as_ptr(), block) };
        thread::scope(|scope| {
            for block in 1..self.blocks {
                scope.spawn(move || run_block(block));
            }
            run_block(0);
        });
    }
}
