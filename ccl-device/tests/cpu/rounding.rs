//! Every narrow float, and every boundary between two of them.

use ccl_core::{DataType, Op, Stage};

use crate::case::{Case, Checker, Kind};
use crate::naive::{self, NARROW};

/// An 8-bit type's come 256 times.
fn every_value(data_type: DataType) -> Vec<u128> {
    (0..1 << 16).map(|bits| naive::truncate(bits, data_type.size())).collect()
}

#[test]
fn every_value_widens_exactly_and_comes_back() {
    let mut checker = Checker::new(5);
    for data_type in NARROW {
        for stage in [Stage::First, Stage::Whole] {
            let kind = Kind { data_type, op: Op::Sum, stage };
            checker.check(&Case { kind, sources: vec![every_value(data_type)], ranks: 1 });
        }
    }
}

#[test]
fn every_tie_rounds_to_even_and_its_neighbours_to_nearest() {
    let mut checker = Checker::new(6);
    for data_type in NARROW {
        let kind = Kind { data_type, op: Op::Sum, stage: Stage::Last };
        for sign in [0, 1 << 31] {
            let ties =
                naive::ladder(data_type).windows(2).map(|pair| (pair[0].midpoint(pair[1]) as f32).to_bits());
            let source =
                ties.flat_map(|tie| [tie - 1, tie, tie + 1]).map(|bits| u128::from(sign | bits)).collect();
            checker.check(&Case { kind, sources: vec![source], ranks: 1 });
        }
    }
}

/// Partners of a like size make ties and cancellations; any others make overflows and subnormals.
#[test]
fn every_value_combines_with_near_and_far_partners() {
    let mut checker = Checker::new(7);
    for data_type in NARROW {
        for &op in Op::ALL {
            for differing_bits in [0x8fff, 0xffff] {
                let partner = |bits| {
                    bits ^ u128::from((checker.rng.u16(..) & differing_bits) >> (16 - 8 * data_type.size()))
                };
                let sources =
                    vec![every_value(data_type), every_value(data_type).into_iter().map(partner).collect()];
                checker.check(&Case { kind: Kind { data_type, op, stage: Stage::Whole }, sources, ranks: 2 });
            }
        }
    }
}
