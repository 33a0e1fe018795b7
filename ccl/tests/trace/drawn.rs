//! A job whose work and calls are drawn from a seed, for `tests/trace/trials.py`.

use ccl::{Call, Communicator, Group, Op, Result};
use fastrand::Rng;
use std::hint::black_box;
use std::time::Duration;

/// About how long the job's work takes, in seconds.
const LENGTH: f64 = 0.5;

/// `fault` is 0 for none. With 1 the culprit is always slow, with 2 now and then, and with 3 each rank in turn.
/// Buffers have 2 to the `power` elements for each rank.
pub fn run(world: &Communicator, [seed, pattern, fault, culprit, power]: [usize; 5]) -> Result<()> {
    let (rank, size, mut random) = (world.rank(), world.size(), Rng::with_seed(seed as u64));
    let (usual, jitter) = (1e-3 * 15f64.powf(random.f64()), 0.3 * random.f64());
    let (sleeps, slowdown, period) = (random.bool(), 1.3 + random.f64(), random.usize(5..12));
    let mut data = vec![0f32; size << power];
    let row = world.split_shared(Some(rank as u32 / 2), 0)?.expect("it has a colour");
    let column = world.split(Some(rank as u32 % 2), 0)?.expect("it has a colour");
    let mut own = Rng::with_seed(random.u64(..) ^ rank as u64);
    for step in 0..(LENGTH / usual) as usize {
        let factor = match fault {
            1 if rank == culprit => slowdown,
            2 if rank == culprit && step % period == 0 => slowdown * period as f64 / 2.0,
            3 if rank == step % size => slowdown,
            _ => 1.0,
        };
        let half = factor * usual / 2.0 * (1.0 + jitter * (own.f64() - 0.5));
        let work = || if sleeps { std::thread::sleep(Duration::from_secs_f64(half)) } else { compute(half) };
        work();
        match pattern {
            0 => {
                work();
                world.allreduce(&mut data, Op::Sum)?;
            }
            1 => {
                row.allreduce(&mut data, Op::Sum)?;
                work();
                column.allgather(&mut vec![0f32; data.len() / size * column.size()][..])?;
            }
            2 => {
                let start = || world.start(data.clone(), |it| Call::allreduce(&mut it[..], Op::Sum));
                let first = start()?;
                work();
                let second = start()?;
                first.wait().and(second.wait())?;
            }
            3 => {
                work();
                let (mut received, mut group) = (data.clone(), Group::new());
                group.add(world, Call::send(&data[..], (rank + 1) % size))?;
                group.add(world, Call::recv(&mut received[..], (rank + size - 1) % size))?;
                group.run()?;
            }
            _ => {
                work();
                world.run(Call::reduce(&mut data[..], Op::Sum, 0))?;
                world.broadcast(&mut data[..], 0)?;
            }
        }
    }
    Ok(())
}

/// A fixed amount of work, which takes about so long on a core of its own.
fn compute(seconds: f64) {
    (0..(seconds * 5e8) as u64).fold(1u64, |product, factor| black_box(product.wrapping_mul(factor | 1)));
}
