//! The message of each thread's latest failure.

use std::cell::Cell;
use std::ffi::c_char;

const CAPACITY: usize = 2048;

thread_local! {
    /// Always ends in a NUL. It is an array so that a pointer to it outlives later failures, and so that it has
    /// no destructor and still works in exit handlers.
    static MESSAGE: Cell<[u8; CAPACITY]> = const { Cell::new([0; CAPACITY]) };
}

pub fn set(message: &str) {
    let length = message.floor_char_boundary(CAPACITY - 1);
    let mut bytes = [0; CAPACITY];
    bytes[..length].copy_from_slice(&message.as_bytes()[..length]);
    MESSAGE.set(bytes);
}

pub fn is_empty() -> bool {
    MESSAGE.get()[0] == 0
}

/// The message as a C string, which is valid until this thread ends.
pub fn as_ptr() -> *const c_char {
    MESSAGE.with(Cell::as_ptr).cast()
}

#[cfg(test)]
pub fn text() -> String {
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
