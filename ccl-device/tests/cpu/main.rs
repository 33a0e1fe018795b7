//! Every instruction set that this CPU has, against a naive version. `tests/emulated` covers the others.

mod case;
mod copies;
mod float_modes;
mod folds;
mod memory;
mod naive;
mod rounding;
mod values;

use ccl_device::cpu::Kernels;

#[test]
fn kernels_are_listed_best_first() {
    let available = Kernels::available();
    assert_eq!(available[0], Kernels::best());
    assert_eq!(available.last().unwrap().to_string(), "portable");
    assert!(available.windows(2).all(|pair| pair[0] != pair[1]));
}
