//! Where a kernel stores its result.

use super::register::Register;

/// The bytes in a cache line. No register is wider, so this alignment suits every streaming store.
pub const LINE: usize = 64;

/// How far ahead sources are fetched. Those in another core's cache come slowly, and the CPU's own prefetching
/// starts afresh at every page.
pub const AHEAD: usize = 2048;

/// The one or two places that receive a kernel's result.
#[derive(Clone, Copy, Debug)]
pub struct Targets {
    /// The first place.
    pub main: *mut u8,
    /// The second place, or null for none. It is always written with ordinary stores.
    pub mirror: *mut u8,
    /// Asks that stores to `main` bypass the cache. They are ordered like ordinary ones once the kernel
    /// returns.
    pub stream: bool,
}

impl Targets {
    /// One place, with no mirror.
    #[inline(always)]
    pub fn only(main: *mut u8, stream: bool) -> Self {
        Self { main, mirror: std::ptr::null_mut(), stream }
    }

    /// The same places, without streaming.
    #[inline(always)]
    pub(super) fn cached(self) -> Self {
        Self { stream: false, ..self }
    }

    /// Only `main`, without streaming.
    #[inline(always)]
    pub(super) fn main_only(self) -> Self {
        Self { main: self.main, mirror: std::ptr::null_mut(), stream: false }
    }

    /// The bytes from `main` to the first start of a cache line.
    #[inline(always)]
    pub(super) fn bytes_before_line(self) -> usize {
        self.main.addr().wrapping_neg() % LINE
    }

    /// Stores `value` at `offset` in each place.
    ///
    /// # Safety
    ///
    /// The places must be writable there and the CPU must have `R`. When streaming, the address in `main`
    /// must be aligned to the registers, and [`Self::fence`] must follow.
    #[inline(always)]
    pub(super) unsafe fn store<R: Register>(self, offset: usize, value: R) {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.mirror.is_null() {
                value.store(self.mirror.wrapping_add(offset));
            }
            let main = self.main.wrapping_add(offset);
            if self.stream { value.stream(main) } else { value.store(main) }
        }
    }

    /// Stores the first `bytes` of `value` at `offset` in each place, without streaming.
    ///
    /// # Safety
    ///
    /// As for [`Register::store_piece`], in each place.
    #[inline(always)]
    pub(super) unsafe fn store_piece<R: Register>(self, offset: usize, value: R, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.mirror.is_null() {
                value.store_piece(self.mirror.wrapping_add(offset), bytes);
            }
            value.store_piece(self.main.wrapping_add(offset), bytes);
        }
    }

    /// Orders streaming stores before later stores. On x86 a release store doesn't; on Arm it does.
    #[inline(always)]
    pub(super) fn fence(self) {
        #[cfg(target_arch = "x86_64")]
        if self.stream {
            // SAFETY: every x86-64 CPU has SSE.
            unsafe { std::arch::x86_64::_mm_sfence() }
        }
    }
}
