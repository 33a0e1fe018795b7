//! The kernels, as `build` compiled them from the C files here.

/// For NVIDIA's GPUs. It ends with a zero, as their driver expects.
pub const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The kernels `run_program` and `run_relay` in OpenCL's flavour of SPIR-V, for Intel's GPUs. No GPU has run them.
///
/// - The device needs 64-bit atomics, 16-bit and 64-bit floats, subnormals, and 37 KiB of local memory.
/// - Averages have the CPU's bits only if the module is built with `-ze-fp32-correctly-rounded-divide-sqrt`.
/// - A work-group has 512 threads.
/// - The one argument is the address of a program, which must not change until the kernel ends. The kernel follows
///   the addresses in it, so it needs indirect access to all kinds of memory.
/// - Stamps carry no time.
pub static SPIRV: &[u8] = include_bytes!("kernels.spv");
