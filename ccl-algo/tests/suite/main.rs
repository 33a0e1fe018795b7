//! The algorithms, on more ranks and hosts than a test could start.

mod layout;
mod proofs;
mod replay;
mod selection;
mod traffic;
