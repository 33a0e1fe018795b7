//! Many ranks.

use crate::conformance::run_random;
use crate::support::case::Case;
use crate::support::{processes, threads};
use ccl::{Collective, DataType, Op};

#[test]
fn seventy_ranks() {
    threads(70, |world| run_random(world, 40, 1 << 20));
}

#[test]
fn sixty_four_processes() {
    processes(64, |world| {
        let (collective, data_type, op) = (Collective::Allreduce, DataType::F32, Op::Sum);
        for count in [1, 5000, 300_000] {
            Case { collective, data_type, op, root: 0, count, seed: 64 }.run(world);
        }
    });
}
