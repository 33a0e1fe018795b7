//! The caller's floating-point mode neither reaches the kernels nor is lost.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::arch::asm;

use crate::case::{Case, Checker, Kind};

/// Flush-to-zero, denormals-are-zero, rounding down, up and to zero, and all exceptions unmasked.
#[cfg(target_arch = "x86_64")]
const MODES: [u64; 6] = [0x9f80, 0x1fc0, 0x3f80, 0x5f80, 0x7f80, 0];

/// Flush-to-zero, the other `f16` format, the default NaN, and rounding up, down and to zero.
#[cfg(target_arch = "aarch64")]
const MODES: [u64; 6] = [1 << 24, 1 << 26, 1 << 25, 1 << 22, 2 << 22, 3 << 22];

/// Sets the mode, and returns the one before it.
fn swap_mode(mode: u64) -> u64 {
    let mut before = 0;
    // SAFETY: only a kernel runs in a mode that is not the default.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut before, in(reg) &raw const mode);
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", "msr fpcr, {}", inout(reg) before, in(reg) mode);
    }
    before
}

#[test]
fn results_ignore_the_mode_and_leave_it_as_it_was() {
    let mut checker = Checker::new(8);
    for kind in Kind::all().filter(|kind| kind.data_type.is_float()) {
        for mode in MODES {
            for sources in [2, 3] {
                let case = Case::draw(&mut checker.rng, kind, sources, 131);
                checker.check_within(&case, |run| {
                    let usual = swap_mode(mode);
                    run();
                    assert_eq!(swap_mode(usual), mode);
                });
            }
        }
    }
}
