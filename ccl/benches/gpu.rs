//! Times calls on the first GPU beside the driver's own copy, which is the measure of the speed targets.
//!
//! Ranks are threads. Each figure is the median of several rounds of calls enqueued back to back.

use ccl::gpu::{Device, Memory, Stream};
use ccl::{Call, Collective, Communicator, DataType, Op, Result, Settings, Shape, UniqueId};
use std::time::Instant;

const MOST_BYTES: usize = 512 << 20;

struct Rank {
    world: Communicator,
    stream: Stream,
    buffers: [Memory; 2],
}

impl Rank {
    fn join(id: &UniqueId, rank: usize, size: usize, settings: &Settings) -> Result<Self> {
        let device = Device::open(0)?;
        let (stream, buffers) =
            (device.stream()?, [device.allocate(MOST_BYTES)?, device.allocate(MOST_BYTES)?]);
        // Zeroes can move faster than real data. These bytes are finite in every type.
        let noise: Vec<_> = (0..1 << 20).map(|_| fastrand::u8(..64)).collect();
        (0..MOST_BYTES)
            .step_by(noise.len())
            .try_for_each(|offset| buffers[0].write(offset, &noise, &stream))?;
        let world = Communicator::join_on(&device, id, rank, size, settings)?;
        Ok(Self { world, stream, buffers })
    }

    /// The microseconds that the GPU takes for each `enqueue`.
    fn time(&self, repeats: usize, enqueue: impl Fn() -> Result<()>) -> Result<f64> {
        let round = |_| {
            self.world.barrier()?;
            enqueue()?;
            let start = self.stream.mark()?;
            (0..repeats).try_for_each(|_| enqueue())?;
            Ok(self.stream.mark()?.since(&start)?.as_secs_f64() * 1e6 / repeats as f64)
        };
        let mut times = (0..5).map(round).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        self.world.status().map(|()| times[2])
    }

    fn allreduce(&self, data_type: DataType, op: Op, bytes: usize) -> Result<()> {
        let shape = Shape { op, ..Shape::new(Collective::Allreduce, data_type, bytes / data_type.size()) };
        let [send, recv] = self.buffers.each_ref().map(Memory::address);
        // SAFETY: the buffers are long enough, and `time` waits for the stream.
        unsafe { self.world.enqueue(Call::from_raw(shape, send, recv), self.stream.handle()) }
    }

    /// All ranks copy at once, which moves the bytes that an allreduce cannot do without.
    fn time_copy(&self, bytes: usize, repeats: usize) -> Result<f64> {
        // SAFETY: as above.
        let time = self.time(repeats, || unsafe {
            self.stream.copy(self.buffers[1].address(), self.buffers[0].address(), bytes)
        })?;
        let mut slowest = [time];
        self.world.allreduce(&mut slowest, Op::Max).map(|()| slowest[0])
    }

    fn report(&self, line: String) {
        if self.world.rank() == 0 {
            println!("{line}");
        }
    }

    fn sweep_sizes(&self) -> Result<()> {
        self.report(format!(
            "{:>10} {:>10} {:>10} {:>10} {:>7}",
            "bytes", "stream us", "graph us", "copy us", "/ copy"
        ));
        for bytes in [8, 1 << 10, 16 << 10, 128 << 10, 1 << 20, 5_000_000, 32 << 20, 128 << 20, MOST_BYTES] {
            let repeats = ((1 << 30) / bytes).clamp(4, 200);
            let enqueue = || self.allreduce(DataType::F32, Op::Sum, bytes);
            let eager = self.time(repeats, enqueue)?;
            self.world.barrier()?;
            let graph = self.stream.capture(|| (0..repeats).try_for_each(|_| enqueue()))?;
            // SAFETY: as above.
            let replayed = self.time(1, || unsafe { self.stream.replay(&graph) })? / repeats as f64;
            let copy = self.time_copy(bytes, repeats)?;
            self.report(format!(
                "{bytes:>10} {eager:>10.2} {replayed:>10.2} {copy:>10.2} {:>7.2}",
                eager / copy
            ));
        }
        Ok(())
    }

    /// Beside the same call on host memory, which it can't beat.
    fn sweep_relayed(&self) -> Result<()> {
        self.report(format!("{:>10} {:>10} {:>10} {:>7}", "bytes", "stream us", "host us", "/ host"));
        for bytes in [8, 128 << 10, 5_000_000, 64 << 20] {
            let (repeats, mut data) = (((16 << 20) / bytes).clamp(2, 50), vec![0f32; bytes / 4]);
            let relayed = self.time(repeats, || self.allreduce(DataType::F32, Op::Sum, bytes))?;
            self.world.allreduce(&mut data, Op::Sum)?;
            let started = Instant::now();
            (0..repeats).try_for_each(|_| self.world.allreduce(&mut data, Op::Sum))?;
            let host = started.elapsed().as_secs_f64() * 1e6 / repeats as f64;
            self.report(format!("{bytes:>10} {relayed:>10.1} {host:>10.1} {:>7.2}", relayed / host));
        }
        Ok(())
    }

    fn sweep_types(&self) -> Result<()> {
        let copy = self.time_copy(MOST_BYTES, 4)?;
        self.report(format!("Share of the copy rate at {MOST_BYTES} bytes, for {:?}", Op::ALL));
        for &data_type in DataType::ALL {
            let share = |&op| {
                Ok(format!(
                    "{:5.0}%",
                    100.0 * copy / self.time(4, || self.allreduce(data_type, op, MOST_BYTES))?
                ))
            };
            self.report(format!("{data_type:>5} {}", Op::ALL.iter().map(share).collect::<Result<String>>()?));
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    println!("{}", Device::open(0)?.description().name);
    println!(
        "Targets: 90% of the copy rate; for 2 ranks, under 10 us when small and 1.25x the copy when large."
    );
    let mut settings = ccl::settings_from_env()?;
    for size in [1, 2, 4] {
        println!("\nAllreduce, {size} ranks");
        run(size, &settings, |rank| {
            if size > 1 {
                rank.sweep_sizes()?;
            }
            if size < 4 { rank.sweep_types() } else { Ok(()) }
        })?;
    }
    println!("\nAllreduce, 2 ranks as hosts of their own");
    settings.network.isolates_ranks = true;
    run(2, &settings, Rank::sweep_relayed)
}

fn run(size: usize, settings: &Settings, work: impl Fn(&Rank) -> Result<()> + Sync) -> Result<()> {
    let (id, work) = (&UniqueId::local()?, &work);
    std::thread::scope(|scope| {
        let start = |rank| scope.spawn(move || work(&Rank::join(id, rank, size, settings)?));
        Vec::from_iter((0..size).map(start))
            .into_iter()
            .try_for_each(|rank| rank.join().expect("no rank panics"))
    })
}
