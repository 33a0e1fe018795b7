//! The C library. Its reference is the headers in `include/`.
//!
//! `boundary` has what any C interface to [`ccl`] needs, and knows no interface's names or numbers. `oneccl` is
//! the face that gives it oneCCL's. Behaviour that a Rust program would want too belongs in [`ccl`].

mod boundary;
mod oneccl;
