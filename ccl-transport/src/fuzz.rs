//! Feeding decoders damaged input. The damage is the same in every run.

use crate::session::Message;
use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Serde reserves up to 1 MiB for each level of nested lists, before it has seen their items.
const MOST_ALLOCATED: u64 = 4 << 20;

/// Gives `target` the seeds, which it must accept, and then so many mutants of them. It must never panic, and must
/// allocate a bounded amount whatever lengths they claim.
pub fn run(seeds: &[Vec<u8>], mutants: usize, target: impl Fn(&[u8]) -> bool) {
    assert!(seeds.iter().all(|seed| target(seed)));
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for seed in seeds.iter().cycle().take(mutants) {
        let mut bytes = seed.clone();
        (0..rng.usize(1..4)).for_each(|_| mutate(&mut bytes, &mut rng));
        let attempt = || allocation_counter::measure(|| accepted += usize::from(target(&bytes))).bytes_max;
        let allocated = catch_unwind(AssertUnwindSafe(attempt));
        assert!(matches!(allocated, Ok(..MOST_ALLOCATED)), "{allocated:?} for {}", hex::encode(&bytes));
    }
    assert!((1..mutants).contains(&accepted), "{accepted} of {mutants} were accepted");
}

/// [`run`] for a message, which is passed to `then` whenever it decodes.
pub fn message<M: Message>(seeds: &[M], mutants: usize, then: impl Fn(M)) {
    run(&Vec::from_iter(seeds.iter().map(M::encode)), mutants, |bytes| M::decode(bytes).map(&then).is_ok());
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.usize(..=bytes.len());
    let span = start..bytes.len().min(start + rng.usize(1..3).pow(rng.u32(..7)));
    let replacement = match rng.u8(..7) {
        0 => return bytes.truncate(start),
        1 => Vec::new(),
        2 => bytes[span.clone()].repeat(2),
        3 => vec![[0, 1, 2, 0x7f, 0xff][rng.usize(..5)]; span.len()],
        4 => bytes[span.clone()].iter().map(|byte| byte ^ 1 << rng.u8(..8)).collect(),
        5 => postcard::to_vec(&(rng.u64(..) >> rng.u8(..64))).unwrap(),
        _ => span.clone().map(|_| rng.u8(..)).collect(),
    };
    bytes.splice(span, replacement);
}
