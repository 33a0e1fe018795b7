//! Copies of every short length, and some long ones.

use std::ptr;

use ccl_device::cpu::{Kernels, Targets};
use fastrand::Rng;

use crate::memory::{Arena, Placement};

#[test]
fn copies_fill_their_targets_and_nothing_else() {
    let mut rng = Rng::with_seed(9);
    let [mut source, mut main, mut mirror] = [Arena::new(), Arena::new(), Arena::new()];
    for bytes in (0..=600).chain([4095, 4096, 65_537, 300_001]) {
        for (mirrored, stream) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut data = vec![0; bytes];
            rng.fill(&mut data);
            for kernels in Kernels::available() {
                let placements = [(); 3].map(|()| Placement::draw(&mut rng, 16));
                let from = source.place(placements[0], &data);
                let to = Targets {
                    main: main.reserve(placements[1], bytes),
                    mirror: if mirrored { mirror.reserve(placements[2], bytes) } else { ptr::null_mut() },
                    stream,
                };
                // SAFETY: three separate buffers of `bytes` bytes.
                unsafe { kernels.copy(from, to, bytes) };

                for arena in [&mut source, &mut main, &mut mirror].into_iter().take(2 + usize::from(mirrored))
                {
                    assert!(
                        arena.contents() == Some(&data),
                        "{kernels}, {bytes} bytes, {placements:?}, {to:?}"
                    );
                }
            }
        }
    }
}
