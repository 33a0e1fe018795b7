//! Shows a program's own spans and its calls on one timeline, through `tracing` and `tracing-chrome`.
//!
//! ```text
//! cargo run --release --example spans -- spans.json
//! ```
//!
//! Open the file in Perfetto. For several processes on one timeline, use `CCL_TRACE` instead.

use ccl::{Communicator, Op};
use std::thread::sleep;
use std::time::Duration;
use tracing::info_span;
use tracing_chrome::ChromeLayerBuilder;
use tracing_subscriber::prelude::*;

fn main() -> ccl::Result<()> {
    let path = std::env::args().nth(1).unwrap_or("spans.json".into());
    // The file is complete once the guard is dropped.
    let (layer, _guard) = ChromeLayerBuilder::new().file(path).include_args(true).build();
    tracing_subscriber::registry().with(layer).init();

    Communicator::run_threads(2, |world| {
        let mut gradients = vec![1f32; 1 << 16];
        for step in 0..10 {
            let _step = info_span!("step", step, rank = world.rank()).entered();
            info_span!("backward").in_scope(|| sleep(Duration::from_millis(1 + world.rank() as u64)));
            world.allreduce(&mut gradients[..], Op::Avg)?;
        }
        Ok(())
    })?;
    Ok(())
}
