//! The driver is as strict as the GPU tests take it to be. Each test works in processes of its own.

mod memory;
mod streams;
mod support;
