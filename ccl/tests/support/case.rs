//! A collective call that every rank can derive from one seed, run, and check by itself.

use super::reference;
use ccl::{Call, Collective, Collective::*, Communicator, DataType, Op, Rank, Shape};
use fastrand::Rng;

const GUARD: usize = 80;
const UNTOUCHED: u8 = 0xa5;

/// Inputs repeat after this many elements, which keeps the reference cheap. It is prime, so that no slice of
/// the library's can land a whole period off.
const PERIOD: usize = 1009;

#[derive(Clone, Debug)]
pub struct Case {
    pub collective: Collective,
    pub data_type: DataType,
    pub op: Op,
    pub root: Rank,
    /// The elements in a block, or the most in an uneven one.
    pub count: usize,
    pub seed: u64,
}

/// One rank's memory for a case, before or after the call.
pub struct Trial {
    case: Case,
    count: usize,
    send_counts: Vec<usize>,
    recv_counts: Vec<usize>,
    /// Both buffers, at odd offsets, between guards.
    pub memory: Vec<u8>,
    offsets: [Option<usize>; 2],
    expected: Vec<u8>,
}

impl Case {
    /// A case whose larger buffer has at most `most_bytes`, with sizes spread evenly over their logarithms.
    pub fn random(random: &mut Rng, size: usize, most_bytes: usize) -> Self {
        let collective = *random
            .choice(Collective::ALL.iter().filter(|c| !c.is_point_to_point()).collect::<Vec<_>>())
            .unwrap();
        let data_type = *random.choice(DataType::ALL).unwrap();
        let blocks = if matches!(collective, Allreduce | Reduce | Broadcast) { 1 } else { size };
        let most = (most_bytes / blocks / data_type.size()).max(1);
        let count = (most as f64 + 1.0).powf(random.f64().sqrt()) as usize - 1;
        Self {
            collective,
            data_type,
            op: *random.choice(Op::ALL).unwrap(),
            root: random.usize(..size),
            count,
            seed: random.u64(..),
        }
    }

    fn random_for(&self, purpose: usize, a: usize, b: usize) -> Rng {
        Rng::with_seed(self.seed ^ ((purpose << 48 | a << 24 | b) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// The elements that `from` gives `to`.
    fn block(&self, from: Rank, to: Rank) -> usize {
        let mut random = match self.collective {
            Barrier => return 0,
            Allgatherv | Gatherv => self.random_for(0, from, 0),
            ReduceScatterv | Scatterv => self.random_for(0, to, 0),
            Alltoallv if self.seed.is_multiple_of(2) => self.random_for(0, from.min(to), from.max(to)),
            Alltoallv => self.random_for(0, from, to),
            _ => return self.count,
        };
        if random.u8(..4) == 0 { 0 } else { random.usize(..=self.count) }
    }

    /// Mostly floats of like size, whose sums depend on the order, and a few of any bits at all.
    fn element(&self, rank: Rank, index: usize) -> u64 {
        let mut random = self.random_for(1, rank, index);
        if self.data_type.is_float() && random.u8(..) > 0 {
            return reference::encode(self.data_type, random.f64() * 4.0 - 2.0);
        }
        random.u64(..) >> (64 - 8 * self.data_type.size())
    }

    /// The bytes of elements `start..start + length` of a sequence that repeats.
    fn bytes(&self, start: usize, length: usize, element: impl Fn(usize) -> u64) -> Vec<u8> {
        let width = self.data_type.size();
        let elements = (start..start + length.min(PERIOD)).map(|index| element(index % PERIOD));
        let period: Vec<u8> = elements.flat_map(|bits| bits.to_le_bytes().into_iter().take(width)).collect();
        let mut bytes = period.repeat(length.div_ceil(PERIOD));
        bytes.truncate(length * width);
        bytes
    }

    /// What `rank` must get.
    fn output(&self, rank: Rank, world: &Communicator) -> Vec<u8> {
        let start = |from| match self.collective.even() {
            ReduceScatter | Alltoall | Scatter => (0..rank).map(|to| self.block(from, to)).sum(),
            _ => 0,
        };
        let moved = |from| self.bytes(start(from), self.block(from, rank), |index| self.element(from, index));
        let topology = world.topology();
        let reduced =
            |index| reference::reduce(self.data_type, self.op, topology, |from| self.element(from, index));
        match self.collective.even() {
            Reduce | Gather if rank != self.root => Vec::new(),
            Allreduce | Reduce | ReduceScatter => self.bytes(start(0), self.block(0, rank), reduced),
            Broadcast | Scatter => moved(self.root),
            _ => (0..world.size()).map(moved).collect::<Vec<_>>().concat(),
        }
    }

    /// Each rank decides for itself whether it calls in place, and how its buffers are aligned.
    pub fn prepare(&self, world: &Communicator) -> Trial {
        let (rank, width) = (world.rank(), self.data_type.size());
        let send_counts: Vec<_> = (0..world.size()).map(|to| self.block(rank, to)).collect();
        let recv_counts: Vec<_> = (0..world.size()).map(|from| self.block(from, rank)).collect();
        let before = |counts: &[usize]| counts[..rank].iter().sum::<usize>() * width;
        let (input_length, in_place_at) = match self.collective.even() {
            Broadcast | Scatter if rank != self.root => (0, [0, 0]),
            ReduceScatter | Scatter => (send_counts.iter().sum(), [0, before(&send_counts)]),
            Alltoall => (send_counts.iter().sum(), [0, 0]),
            Allgather | Gather => (send_counts[rank], [before(&recv_counts), 0]),
            _ => (send_counts[rank], [0, 0]),
        };
        let buffers =
            [self.bytes(0, input_length, |index| self.element(rank, index)), self.output(rank, world)];

        let mut random = self.random_for(2, rank, 0);
        let in_place = random.bool() && (self.collective != Alltoallv || send_counts == recv_counts);
        let mut skew = || if random.bool() { 0 } else { random.usize(..64) };
        let at = if in_place {
            in_place_at
        } else {
            [0, (buffers[0].len() + GUARD).next_multiple_of(64) + skew()]
        };
        let first = GUARD + skew();
        let at = at.map(|offset| first + offset);
        let mut memory = vec![UNTOUCHED; (at[0] + buffers[0].len()).max(at[1] + buffers[1].len()) + GUARD];
        memory[at[0]..][..buffers[0].len()].copy_from_slice(&buffers[0]);
        let mut expected = memory.clone();
        expected[at[1]..][..buffers[1].len()].copy_from_slice(&buffers[1]);
        let offsets = [0, 1].map(|buffer| (!buffers[buffer].is_empty()).then_some(at[buffer]));
        Trial {
            case: self.clone(),
            count: send_counts[rank],
            send_counts,
            recv_counts,
            memory,
            offsets,
            expected,
        }
    }

    pub fn run(&self, world: &Communicator) {
        let mut trial = self.prepare(world);
        world.run(trial.call()).unwrap();
        trial.check(world);
    }
}

impl Trial {
    pub fn call(&mut self) -> Call<'_> {
        let base = self.memory.as_mut_ptr();
        // SAFETY: `base` is the memory, which the call borrows.
        unsafe { self.call_at(base) }
    }

    /// The call, with a null pointer for each empty buffer.
    ///
    /// # Safety
    /// `base` must point to a copy of the memory, which nothing else touches during the call.
    pub unsafe fn call_at(&self, base: *mut u8) -> Call<'_> {
        let Case { collective, data_type, op, root, .. } = self.case;
        let (send_counts, recv_counts) = (&self.send_counts[..], &self.recv_counts[..]);
        let shape = Shape { collective, data_type, op, root, count: self.count, send_counts, recv_counts };
        let [send, recv] =
            self.offsets.map(|offset| offset.map_or(std::ptr::null_mut(), |at| base.wrapping_add(at)));
        // SAFETY: `prepare` sized the memory for the shape.
        unsafe { Call::from_raw(shape, send, recv) }
    }

    /// Checks the output, and that no other byte changed.
    pub fn check(&self, world: &Communicator) {
        if self.memory != self.expected {
            let wrong = self.memory.iter().zip(&self.expected).position(|(got, wanted)| got != wanted);
            panic!("{world:?}, {:?}, buffers at {:?}: byte {wrong:?} is wrong", self.case, self.offsets);
        }
    }
}
