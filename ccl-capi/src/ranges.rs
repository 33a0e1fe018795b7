//! Marking parts of the program in its trace.

use super::codes::{Status, guard};
use ccl::trace::{Range, range};
use ccl_boundary::Failure;
use std::cell::RefCell;
use std::ffi::{CStr, c_char};

/// A program that nests deeper has forgotten to pop, and would fill the memory.
const DEEPEST: usize = 1 << 16;

thread_local!(static OPEN: RefCell<Stack> = const { RefCell::new(Stack(Vec::new())) });

struct Stack(Vec<Range>);

/// The innermost ends first, so that they still nest.
impl Drop for Stack {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclRangePush(name: *const c_char) -> Status {
    guard("onecclRangePush", || {
        if name.is_null() {
            return Err(Failure::argument("name is NULL"));
        }
        // SAFETY: The header asks for a string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        with_open(|open| {
            let pushed = (open.len() < DEEPEST).then(|| open.push(range(&name)));
            pushed.ok_or_else(|| Failure::usage(format_args!("this thread has {DEEPEST} ranges open")))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclRangePop() -> Status {
    let none_open = || Failure::usage("this thread has no range open");
    guard("onecclRangePop", || with_open(|open| open.pop().map(drop).ok_or_else(none_open)))
}

/// An exit handler may run after the thread's ranges have ended, and then has nothing to do.
fn with_open(change: impl FnOnce(&mut Vec<Range>) -> ccl_boundary::Result) -> ccl_boundary::Result {
    OPEN.try_with(|open| change(&mut open.borrow_mut().0)).unwrap_or(Ok(()))
}
