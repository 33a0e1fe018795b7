//! Folds of every kind, in random layouts.

use std::ptr;

use ccl_core::{DataType, Op, Stage};
use ccl_device::cpu::{Kernels, Targets};

use crate::case::{Case, Checker, Kind, MOST_SOURCES};
use crate::naive;

#[test]
fn short_folds_match_the_naive_version() {
    let mut checker = Checker::new(1);
    let mut checked = Vec::new();
    for kind in Kind::all() {
        for count in 0..=200 {
            let sources = if checker.rng.u8(..3) == 0 { 2 } else { checker.rng.usize(1..=MOST_SOURCES) };
            // Every count up to 20 and a sample of the others. Each type meets nearly all in its 20 kinds.
            if count <= 20 || checker.rng.u8(..5) == 0 {
                let case = Case::draw(&mut checker.rng, kind, sources, count);
                checked = checker.check(&case);
            }
        }
    }
    // `tests/emulated` looks for these lines.
    for kernels in checked {
        println!("\nchecked {kernels}");
    }
}

#[test]
fn long_folds_match_the_naive_version() {
    let mut checker = Checker::new(2);
    for kind in Kind::all() {
        for (sources, counts) in
            [(2, 256..1024), (2, 1024..6000), (checker.rng.usize(1..=MOST_SOURCES), 1000..1500)]
        {
            let count = checker.rng.usize(counts);
            let case = Case::draw(&mut checker.rng, kind, sources, count);
            checker.check(&case);
        }
    }
}

#[test]
fn an_empty_fold_ignores_its_pointers() {
    let mut byte = 7;
    for (kernels, kind) in
        Kernels::available().into_iter().flat_map(|kernels| Kind::all().map(move |kind| (kernels, kind)))
    {
        for main in [ptr::null_mut(), &raw mut byte] {
            for stream in [false, true] {
                let to = Targets { main, mirror: ptr::null_mut(), stream };
                // SAFETY: no pointer need be valid for a count of 0.
                unsafe { kernels.fold(kind.data_type, kind.op, kind.stage).run(&[ptr::null(); 2], to, 0, 2) };
            }
        }
    }
    assert_eq!(byte, 7);
}

#[test]
fn integer_averages_are_exact_around_multiples_of_any_divisor() {
    let mut checker = Checker::new(3);
    for &data_type in DataType::ALL.iter().filter(|data_type| !data_type.is_float()) {
        let kind = Kind { data_type, op: Op::Avg, stage: Stage::Last };
        let span = 1 << (8 * data_type.size());
        let least: i128 = if naive::is_signed(data_type) { -span / 2 } else { 0 };
        for ranks in (1..=1024).chain([1_000_003, (1 << 32) - 1]) {
            let quotients = [least + 1, checker.rng.i128(least + 1..least + span - 1), least + span - 2];
            let sums =
                quotients.into_iter().flat_map(|quotient| [-1, 0, 1].map(|off| quotient * ranks + off));
            let source = sums.map(|sum| naive::truncate(sum.cast_unsigned(), kind.sizes().0)).collect();
            checker.check(&Case { kind, sources: vec![source], ranks: ranks as usize });
        }
    }
}

/// Answers worked out by hand, which hold the naive version to account too.
#[test]
fn known_answers() {
    let cases: [(DataType, Op, &[f64], f64); 10] = [
        (DataType::Bf16, Op::Sum, &[256.0, 1.0, 1.0, 1.0, 1.0], 260.0),
        (DataType::Bf16, Op::Sum, &[1.0, 0.005859375], 1.0078125),
        (DataType::F16, Op::Avg, &[60000.0; 4], 60000.0),
        (DataType::F32, Op::Sum, &[1e8, 1.0, -1e8], 0.0),
        (DataType::F32, Op::Max, &[1.0, f64::NAN, 3.0, 4.0], f64::NAN),
        (DataType::F64, Op::Min, &[0.0, -0.0, 0.0], -0.0),
        (DataType::I32, Op::Avg, &[7.0, 8.0, 10.0], 8.0),
        (DataType::I32, Op::Avg, &[-7.0, -8.0, -10.0], -8.0),
        (DataType::I8, Op::Avg, &[100.0; 3], 100.0),
        (DataType::I8, Op::Sum, &[100.0; 2], -56.0),
    ];
    let mut checker = Checker::new(4);
    for (data_type, op, inputs, answer) in cases {
        let repeated = |&value: &f64| match data_type.is_float() {
            true => vec![naive::encode(data_type, data_type.size(), value); 67],
            false => vec![naive::truncate((value as i128).cast_unsigned(), data_type.size()); 67],
        };
        let kind = Kind { data_type, op, stage: Stage::Whole };
        let case = Case { kind, sources: inputs.iter().map(repeated).collect(), ranks: inputs.len() };
        assert_eq!(case.expected(), repeated(&answer), "{op} of {inputs:?} as {data_type}");
        checker.check(&case);
    }
}
