//! The jobs that `tests/trace` traces. The first argument names one, and the others are its numbers.

mod drawn;

use ccl::trace::range;
use ccl::{ANY_RANK, Call, Collective, Communicator, DataType, Group, Op, Result, Shape, UniqueId};
use std::hint::black_box;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, thread};

fn main() -> Result<()> {
    let words = Vec::from_iter(env::args().skip(1));
    let numbers = Vec::from_iter(words[1..].iter().map(|word| word.parse::<usize>().expect("a number")));
    if words[0] == "threads" {
        return Communicator::run_threads(4, |world| chain(world, numbers[0], Communicator::split)).map(drop);
    } else if words[0] == "gpu" {
        return on_gpu();
    }
    let world = {
        let _before_joining = range("join");
        Communicator::from_env()?
    };
    match (&*words[0], &numbers[..]) {
        ("train", &[steps, bytes, ref slow @ ..]) => train(&world, steps, bytes, slow),
        ("compute", &[steps]) => compute(&world, steps),
        ("chain", &[steps]) => chain(&world, steps, Communicator::split),
        ("shared-chain", &[steps]) => chain(&world, steps, Communicator::split_shared),
        ("drawn", numbers) => drawn::run(&world, numbers.try_into().expect("five numbers")),
        ("hidden", []) => hidden(&world),
        ("poll", &[slow]) => poll(&world, slow),
        ("pipeline", &[slow]) => pipeline(&world, slow),
        ("heartbeat", slow) => heartbeat(&world, slow),
        ("siblings", []) => siblings(&world),
        ("overlap", &[slow]) => overlap(&world, slow),
        ("flood", &[calls]) => (0..calls).try_for_each(|_| world.allreduce(&mut [1.0], Op::Sum)),
        ("kinds", []) => kinds(&world),
        ("stamps", []) => stamps(&world),
        ("die", &[victim]) => die(&world, victim),
        ("hang", &[absent]) => hang(&world, absent),
        ("recover", []) => recover(&world),
        ("fork", []) => fork(&world),
        _ => panic!("no such job: {words:?}"),
    }
}

fn sleep(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

/// The `slow` ranks' backward passes take 30 ms longer.
fn train(world: &Communicator, steps: usize, bytes: usize, slow: &[usize]) -> Result<()> {
    let mut gradients = vec![0f32; bytes / 4];
    for _ in 0..steps {
        let _step = range("step");
        for (name, length) in
            [("forward", 2), ("backward", if slow.contains(&world.rank()) { 34 } else { 4 })]
        {
            let _pass = range(name);
            sleep(length);
        }
        world.allreduce(&mut gradients, Op::Sum)?;
    }
    Ok(())
}

/// Equal work that needs a core.
fn compute(world: &Communicator, steps: usize) -> Result<()> {
    (0..steps).try_for_each(|_| {
        let mut sum = [(0..1_000_000).fold(0u64, |sum, term| black_box(sum ^ term))];
        world.allreduce(&mut sum, Op::Max)
    })
}

type Split = fn(&Communicator, Option<u32>, i32) -> Result<Option<Communicator>>;

/// Of four ranks, the last is slow, and meets only rank 2. Their numbers in the children are reversed.
fn chain(world: &Communicator, steps: usize, split: Split) -> Result<()> {
    let (rank, key) = (world.rank(), -(world.rank() as i32));
    let children =
        [split(world, (rank >= 2).then_some(0), key)?, split(world, (rank <= 2).then_some(0), key)?];
    for _ in 0..steps {
        let work = range(&format!("work of {rank}"));
        sleep(if rank == 3 { 32 } else { 2 });
        drop(work);
        children.iter().flatten().try_for_each(Communicator::barrier)?;
    }
    Ok(())
}

/// Buckets of gradients travel while the next are computed, as in PyTorch's DDP.
fn overlap(world: &Communicator, slow: usize) -> Result<()> {
    for _ in 0..8 {
        let start = |_| {
            sleep(if world.rank() == slow { 16 } else { 1 });
            world.start(vec![0f32; 1 << 14], |bucket| Call::allreduce(&mut bucket[..], Op::Sum))
        };
        let requests = (0..4).map(start).collect::<Result<Vec<_>>>()?;
        requests.into_iter().try_for_each(|request| request.wait().map(drop))?;
    }
    Ok(())
}

/// All work equally long. Rank 1 starts its call later than the others, but long before they need it.
fn hidden(world: &Communicator) -> Result<()> {
    for _ in 0..12 {
        let before = if world.rank() == 1 { 20 } else { 1 };
        sleep(before);
        let request = world.start([0f32], |data| Call::allreduce(data, Op::Sum))?;
        request.test()?;
        sleep(40 - before);
        request.wait()?;
        world.barrier()?;
    }
    Ok(())
}

/// Nobody ever blocks: ranks test their calls until they have finished.
fn poll(world: &Communicator, slow: usize) -> Result<()> {
    for _ in 0..12 {
        sleep(if world.rank() == slow { 32 } else { 2 });
        let request = world.start([0f32], |data| Call::allreduce(data, Op::Sum))?;
        while !request.test()? {
            sleep(1);
        }
    }
    Ok(())
}

/// Each stage starts to receive its next batch before it works on this one.
fn pipeline(world: &Communicator, slow: usize) -> Result<()> {
    let (rank, batches) = (world.rank(), 16);
    let receive = || (rank > 0).then(|| world.start([0u8; 64], |it| Call::recv(it, rank - 1))).transpose();
    let mut next = receive()?;
    for batch in 1..=batches {
        next.map(|request| request.wait()).transpose()?;
        next = if batch < batches { receive()? } else { None };
        sleep(if rank == slow { 30 } else { 5 });
        if rank + 1 < world.size() {
            world.run(Call::send(&[0u8; 64], rank + 1))?;
        }
    }
    world.barrier()
}

/// While the main threads train, others listen for rank 0 in a communicator of their own.
fn heartbeat(world: &Communicator, slow: &[usize]) -> Result<()> {
    let side = world.split(Some(0), 0)?.expect("it has a colour");
    let beat = |_| {
        sleep(if side.rank() == 0 { 20 } else { 0 });
        side.broadcast(&mut [0u8], 0)
    };
    thread::scope(|scope| {
        scope.spawn(|| (0..30).try_for_each(beat).unwrap());
        train(world, if slow.is_empty() { 80 } else { 16 }, 64, slow)
    })
}

/// Rank 0 aborts a communicator while a call is running in another that shares its links.
fn siblings(world: &Communicator) -> Result<()> {
    let child = world.split_shared(Some(0), 0)?.expect("it has a colour");
    if world.rank() == 0 {
        let request = child.start([0u8; 3], |data| Call::allreduce(data, Op::Sum))?;
        world.abort();
        request.wait().expect_err("they fail together");
    } else {
        world.barrier().expect_err("rank 0 has aborted");
    }
    Ok(())
}

/// Two ranks make calls in every way. Each has a size of its own.
fn kinds(world: &Communicator) -> Result<()> {
    let peer = 1 - world.rank();
    (0..2).try_for_each(|_| world.allreduce(&mut [0u8; 1], Op::Sum))?;
    world.broadcast(&mut vec![0u8; 1 << 20][..], 1)?;
    world.start([0u8; 2], |data| Call::allreduce(data, Op::Sum))?.wait()?;
    let (mut small, mut received, mut gathered) = (([0u8; 3], [0u8; 4]), [0u8; 5], [0u8; 6]);
    let mut group = Group::new();
    group.add(world, Call::allreduce(&mut small.0, Op::Sum))?;
    group.add(world, Call::allreduce(&mut small.1, Op::Sum))?;
    group.add(world, Call::recv(&mut received, peer))?;
    group.add(world, Call::send(&[0u8; 5], peer))?;
    group.add(world, Call::allgather(&mut gathered))?;
    group.run()?;
    for tag in [8, 9, 8] {
        if world.rank() == 0 {
            sleep(60);
            world.run(Call::send(&[0u8; 7], 1).with_tag(tag))?;
        } else {
            world.run(Call::recv(&mut [0u8; 7], ANY_RANK).with_tag(tag))?;
        }
    }
    drop(range("\"quoted\" </script><b>&amp; \u{1b}[31m \\ é"));
    Ok(())
}

/// Ranges that are named by the wall clock just before they start. Rank 1 is always late.
fn stamps(world: &Communicator) -> Result<()> {
    (0..40).try_for_each(|_| {
        sleep(if world.rank() == 1 { 20 } else { 0 });
        drop(range(&format!("at {}", UNIX_EPOCH.elapsed().expect("it is past 1970").as_nanos())));
        world.barrier()
    })
}

fn kill_self() {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(libc::SIGKILL) };
}

/// After twelve steps one rank is killed, within a range, while the others wait for it.
fn die(world: &Communicator, victim: usize) -> Result<()> {
    train(world, 12, 64, &[victim])?;
    if world.rank() == victim {
        let _last = range("doomed");
        sleep(300);
        kill_self();
    }
    world.barrier()
}

/// All but one wait in a barrier until they are killed.
fn hang(world: &Communicator, absent: usize) -> Result<()> {
    world.barrier()?;
    if world.rank() == absent {
        thread::sleep(Duration::MAX)
    }
    world.barrier()
}

/// Of three ranks the first dies. The others shrink, grow by a thread of rank 1, and find that rank 2 is slow.
fn recover(world: &Communicator) -> Result<()> {
    world.barrier()?;
    if world.rank() == 0 {
        kill_self();
    }
    world.barrier().expect_err("rank 0 is dead");
    let rest = world.shrink()?;
    let mut id = UniqueId::local()?.to_bytes();
    rest.broadcast(&mut id, 0)?;
    let id = &UniqueId::from_bytes(&id)?;
    thread::scope(|scope| {
        if rest.rank() == 0 {
            scope
                .spawn(|| Communicator::join(id, 2, 3).and_then(|grown| train(&grown, 12, 64, &[])).unwrap());
        }
        train(&rest.grow(id, 3)?, 12, 64, &[1])
    })
}

/// Children end their parent's range, mark their own, drop its communicator and exit.
fn fork(world: &Communicator) -> Result<()> {
    for _ in 0..5 {
        let (parents, child) = (range("parent"), world.split(Some(0), 0)?);
        // SAFETY: the process has one thread.
        let pid = unsafe { libc::fork() };
        drop((parents, child));
        if pid == 0 {
            (0..10_000).for_each(|_| drop(range("child")));
            std::process::exit(0);
        }
        let mut status = -1;
        // SAFETY: the pointer is to a live integer.
        assert_eq!((unsafe { libc::waitpid(pid, &mut status, 0) }, status), (pid, 0));
        world.barrier()?;
    }
    Ok(())
}

fn on_gpu() -> Result<()> {
    let ((id, rank, size), device) = (ccl::launched_as()?, ccl::gpu::Device::open(0)?);
    let world = Communicator::join_on(&device, &id, rank, size, &ccl::settings_from_env()?)?;
    let (stream, memory) = (device.stream()?, device.allocate(400)?);
    let shape = Shape::new(Collective::Allreduce, DataType::F32, 100);
    // SAFETY: the memory is as long as the shape says, and outlives the calls.
    let graph = stream.capture(|| unsafe {
        world.enqueue(Call::from_raw(shape, memory.address(), memory.address()), stream.handle())
    })?;
    for _ in 0..20 {
        let _step = range("step");
        sleep(if rank == 1 { 34 } else { 4 });
        // SAFETY: likewise.
        unsafe { stream.replay(&graph) }?;
        stream.wait()?;
    }
    world.finish()
}
