//! The message of each thread's latest failure.

use crate::{Handle, guard};
use std::cell::Cell;
use std::ffi::c_char;

const CAPACITY: usize = 2048;

thread_local! {
    /// Always ends in a NUL. It is an array so that a pointer to it outlives later failures, and so that it has
    /// no destructor and still works in exit handlers.
    static MESSAGE: Cell<[u8; CAPACITY]> = const { Cell::new([0; CAPACITY]) };
}

pub(crate) fn set(message: &str) {
    let length = message.floor_char_boundary(CAPACITY - 1);
    let mut bytes = [0; CAPACITY];
    bytes[..length].copy_from_slice(&message.as_bytes()[..length]);
    MESSAGE.set(bytes);
}

/// The message as a C string, which is valid until this thread ends.
///
/// A thread that only watches a communicator has no failure of its own, and gets that of `watched`, if it is one.
pub fn get(function: &str, watched: Handle) -> *const c_char {
    if MESSAGE.get()[0] == 0 {
        _ = guard(function, || watched.status().unwrap_or(Ok(())));
    }
    MESSAGE.with(Cell::as_ptr).cast()
}

#[cfg(test)]
pub(crate) fn text() -> String {
    std::ffi::CStr::from_bytes_until_nul(&MESSAGE.get()).unwrap().to_str().unwrap().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        set(&"é".repeat(CAPACITY));
        assert_eq!(text(), "é".repeat(CAPACITY / 2 - 1));
    }
}
