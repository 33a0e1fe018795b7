//! What an instruction set supplies: a register, and arithmetic on its lanes.
//!
//! Every method here needs a CPU that has the register, and those with a pointer need the bytes behind it. No
//! pointer needs alignment, except to stream.

use std::ptr;

use bytemuck::{Pod, bytes_of, bytes_of_mut};

/// Bytes that move between memory and the CPU as one.
pub trait Register: Pod {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the bytes, and any bytes are a `Pod`.
        unsafe { (*from.cast::<Unaligned<Self>>()).0 }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller vouches for the bytes.
        unsafe { *to.cast() = Unaligned(self) }
    }

    /// Stores past the cache, where the instruction set can. `to` is aligned to the register.
    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.store(to) }
    }

    /// Loads the first `bytes`, a power of two no larger than the register, and zeroes the rest.
    #[inline(always)]
    unsafe fn load_piece(from: *const u8, bytes: usize) -> Self {
        let mut register = Self::zeroed();
        // SAFETY: the caller vouches for the bytes, which fit in the register.
        unsafe { copy_piece(from, bytes_of_mut(&mut register).as_mut_ptr(), bytes, size_of::<Self>()) };
        register
    }

    /// Stores the first `bytes`, a power of two no larger than the register.
    #[inline(always)]
    unsafe fn store_piece(self, to: *mut u8, bytes: usize) {
        // SAFETY: the caller vouches for the bytes, which fit in the register.
        unsafe { copy_piece(bytes_of(&self).as_ptr(), to, bytes, size_of::<Self>()) }
    }
}

/// Unlike `read_unaligned`, this brings no overlap check into the loops of a debug build.
#[repr(C, packed)]
struct Unaligned<T: Copy>(T);

/// Copies `bytes`, a power of two up to `limit`. Constant lengths become single moves, not library calls.
#[inline(always)]
unsafe fn copy_piece(from: *const u8, to: *mut u8, bytes: usize, limit: usize) {
    // SAFETY: each arm copies `bytes` bytes, for which the caller vouches.
    unsafe {
        match bytes {
            8 if limit > 8 => ptr::copy(from, to, 8),
            4 if limit > 4 => ptr::copy(from, to, 4),
            2 if limit > 2 => ptr::copy(from, to, 2),
            1 => ptr::copy(from, to, 1),
            _ => ptr::copy(from, to, limit),
        }
    }
}

macro_rules! plain_registers {
    ($($integer:ty),*) => {$(impl Register for $integer {})*};
}
plain_registers!(i8, u8, i16, u16, i32, u32, i64, u64, i128, u128);

/// Two registers act as one of twice the width, except that a piece must fit in the first.
impl<R: Register> Register for [R; 2] {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for both halves.
        unsafe { [R::load(from), R::load(from.wrapping_add(size_of::<R>()))] }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller vouches for both halves.
        unsafe {
            self[0].store(to);
            self[1].store(to.wrapping_add(size_of::<R>()));
        }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller vouches for both halves, and the second is aligned if the first is.
        unsafe {
            self[0].stream(to);
            self[1].stream(to.wrapping_add(size_of::<R>()));
        }
    }

    #[inline(always)]
    unsafe fn load_piece(from: *const u8, bytes: usize) -> Self {
        // SAFETY: the piece fits in the first register.
        [unsafe { R::load_piece(from, bytes) }, R::zeroed()]
    }

    #[inline(always)]
    unsafe fn store_piece(self, to: *mut u8, bytes: usize) {
        // SAFETY: the piece fits in the first register.
        unsafe { self[0].store_piece(to, bytes) }
    }
}

/// A register seen as lanes of `T`, with the rules of [`ccl_core::Op`]. A NaN that results may be any NaN.
pub trait Lanes<T>: Register {
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn min(self, other: Self) -> Self;
    unsafe fn max(self, other: Self) -> Self;
}

/// A register seen as lanes of the floating-point type `T`.
pub trait FloatLanes<T>: Lanes<T> {
    unsafe fn splat(value: T) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    /// Replaces every NaN with the canonical one.
    unsafe fn canonical(self) -> Self;
}

/// The canonical NaN. Rounding it gives the canonical NaN of `f16` and of `bf16`.
pub const NAN_F32: f32 = f32::from_bits(0x7fc0_0000);
/// The canonical NaN of `f64`.
pub const NAN_F64: f64 = f64::from_bits(0x7ff8_0000_0000_0000);

/// Implements [`Lanes`] from rows of `lane type: add, mul, min, max;`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! lanes {
    ($register:ty, $features:literal; $($lane:ty: $add:path, $mul:path, $min:path, $max:path;)*) => {$(
        impl $crate::cpu::register::Lanes<$lane> for $register {
            lanes!(@methods $features, add $add, mul $mul, min $min, max $max);
        }
    )*};
    (@methods $features:literal, $($method:ident $function:path),*) => {$(
        #[inline]
        #[target_feature(enable = $features)]
        unsafe fn $method(self, other: Self) -> Self {
            bytemuck::cast($function(bytemuck::cast(self), bytemuck::cast(other)))
        }
    )*};
}

/// Implements [`FloatLanes`] from rows of `lane type: splat, div, canonical;`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! float_lanes {
    ($register:ty, $features:literal; $($lane:ty: $splat:path, $div:path, $canonical:path;)*) => {$(
        impl $crate::cpu::register::FloatLanes<$lane> for $register {
            lanes!(@methods $features, div $div);

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn splat(value: $lane) -> Self {
                bytemuck::cast($splat(value))
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn canonical(self) -> Self {
                bytemuck::cast($canonical(bytemuck::cast(self)))
            }
        }
    )*};
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use {float_lanes, lanes};
