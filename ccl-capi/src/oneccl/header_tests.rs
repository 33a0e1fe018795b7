//! Checks the headers against the code.
