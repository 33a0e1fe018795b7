//! Shields the kernels from the calling thread's floating-point mode.
//!
//! Frameworks turn on flush-to-zero, and a debugger's user may unmask exceptions. The compiler assumes the
//! default mode, so between a change and its undoing all arithmetic stays behind a kernel's function pointer.

use std::marker::PhantomData;

/// Puts the caller's mode back when dropped, if it was not the default.
pub struct Restore(Option<control::Word>, PhantomData<*const ()>); // The mode is one thread's.

/// Rounds to nearest-even, keeps subnormals and masks exceptions, until the result is dropped.
#[inline(always)]
pub fn use_default() -> Restore {
    let found = control::read();
    if found & control::MODE_BITS == control::DEFAULT {
        return Restore(None, PhantomData);
    }
    control::write(control::DEFAULT);
    Restore(Some(found), PhantomData)
}

impl Drop for Restore {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(found) = self.0 {
            control::write(found);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;
    use std::mem::MaybeUninit;

    pub type Word = u32;
    pub const DEFAULT: Word = 0x1f80;
    /// The low six bits of MXCSR only record past exceptions.
    pub const MODE_BITS: Word = !0x3f;

    #[inline(always)]
    pub fn read() -> Word {
        let mut word = MaybeUninit::uninit();
        // SAFETY: this writes all of `word`, and nothing else.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) word.as_mut_ptr(), options(nostack, preserves_flags));
            word.assume_init()
        }
    }

    #[cold]
    pub fn write(word: Word) {
        // SAFETY: the word is the default, or one that this thread had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    pub const DEFAULT: Word = 0;
    pub const MODE_BITS: Word = !0;

    #[inline(always)]
    pub fn read() -> Word {
        let word;
        // SAFETY: reading FPCR has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags)) };
        word
    }

    #[cold]
    pub fn write(word: Word) {
        // SAFETY: the word is the default, or one that this thread had.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// Elsewhere the caller's mode is taken to be the default.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u8;
    pub const DEFAULT: Word = 0;
    pub const MODE_BITS: Word = !0;

    pub fn read() -> Word {
        DEFAULT
    }

    pub fn write(_word: Word) {}
}
