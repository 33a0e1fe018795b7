//! A CUDA driver for tests. Found as `libcuda.so.1` on the library path, it runs the real back end with no GPU.
//!
//! It has the functions that the back end calls, and its kernels: the product's source, compiled for the CPU with a
//! thread for each block. So it shows faults in the use of the driver and in the protocol between blocks. It can't
//! show races between the threads of a block, a missing fence, or a launch that is too large to run all at once.
//!
//! `SIMULATED_CUDA_DEVICES` is the number of GPUs (1), and `SIMULATED_CUDA_PROCESSORS` that of each one's
//! multiprocessors (8). With `SIMULATED_CUDA_PAGEABLE=1` they reach all of the host's memory too, as some real ones do.
//! With `SIMULATED_CUDA_APART=1` no process can open another's memory.

mod address_space;
mod api;
mod capture;
mod driver;
mod kernel;
mod memory;
mod stream;
mod table;
mod work;

pub use api::{device::*, graph::*, launch::*, mapping::*, memory::*, stream::*};

type Result<T = ()> = std::result::Result<T, cudarc::driver::sys::CUresult>;
