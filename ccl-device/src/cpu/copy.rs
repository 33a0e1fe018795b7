//! The copies that `memcpy` doesn't suit: short, mirrored and streamed ones, and those to another core.
//!
//! A copy may store a byte twice, so its ragged ends are whole moves that overlap the rest.

use super::register::Register;
use super::targets::{AHEAD, LINE, Targets};
use branches::prefetch_read_data;

/// An instance of [`long`], compiled for one instruction set.
pub type Kernel = unsafe fn(source: *const u8, to: &Targets, bytes: usize);

/// Copies up to this length are cheaper inline than behind a call.
pub const SHORT: usize = LINE;

/// From this length on, a string move makes up for the time that it takes to start.
pub const STRING_MOVE_FROM: usize = 32 * LINE;

#[inline]
pub fn has_string_move() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("ermsb");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Overwrites whole lines without fetching them. C libraries judge by one core's speed, and often prefer a loop.
///
/// # Safety
///
/// As for [`super::Kernels::copy`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn string_move(source: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: it touches only the two ranges. Later stores are not reordered before any of its own.
    unsafe {
        std::arch::asm!("rep movsb", inout("rsi") source => _, inout("rdi") to => _, inout("rcx") bytes => _, options(nostack, preserves_flags));
    }
}

/// Copies at most [`SHORT`] bytes, without streaming.
///
/// # Safety
///
/// As for [`super::Kernels::copy`].
#[inline(always)]
pub unsafe fn short(source: *const u8, to: Targets, bytes: usize) {
    // SAFETY: in each arm, `bytes` is from one to two registers.
    unsafe {
        match bytes {
            33.. => both_ends::<[u128; 2]>(source, to, bytes),
            17.. => both_ends::<u128>(source, to, bytes),
            8.. => both_ends::<u64>(source, to, bytes),
            4.. => both_ends::<u32>(source, to, bytes),
            2.. => both_ends::<u16>(source, to, bytes),
            1 => one::<u8>(source, to.cached(), 0),
            0 => {}
        }
    }
}

/// Copies more than [`SHORT`] bytes, with aligned stores to `to.main`. `L` is a cache line's worth of
/// registers.
///
/// # Safety
///
/// As for [`super::Kernels::copy`], on a CPU that has `L`.
#[inline(always)]
pub unsafe fn long<L: Register>(source: *const u8, to: Targets, bytes: usize) {
    const { assert!(size_of::<L>() == LINE) };
    let mut done = to.bytes_before_line();
    // SAFETY: every move ends within `bytes`, which exceeds a line, and those that may stream start a line.
    unsafe {
        if done > 0 {
            one::<L>(source, to.cached(), 0);
        }
        while bytes - done >= 2 * LINE {
            if bytes - done >= AHEAD + 2 * LINE {
                prefetch_read_data::<_, 0>(source.wrapping_add(done + AHEAD));
                prefetch_read_data::<_, 0>(source.wrapping_add(done + AHEAD + LINE));
            }
            one::<[L; 2]>(source, to, done);
            done += 2 * LINE;
        }
        if bytes - done >= LINE {
            one::<L>(source, to, done);
            done += LINE;
        }
        if done < bytes {
            one::<L>(source, to.cached(), bytes - LINE);
        }
    }
    to.fence();
}

#[inline(always)]
unsafe fn both_ends<R: Register>(source: *const u8, to: Targets, bytes: usize) {
    // SAFETY: the caller vouches for `bytes` bytes, which are at least one register.
    unsafe {
        one::<R>(source, to.cached(), 0);
        one::<R>(source, to.cached(), bytes - size_of::<R>());
    }
}

#[inline(always)]
unsafe fn one<R: Register>(source: *const u8, to: Targets, offset: usize) {
    // SAFETY: the caller vouches for a register's bytes at `offset`.
    unsafe { to.store(offset, R::load(source.wrapping_add(offset))) }
}
