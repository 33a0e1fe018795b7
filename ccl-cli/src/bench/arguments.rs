//! The flags of `ccl bench`, which are those of nccl-tests.

use super::workload::{Case, Workload};
use crate::launch::rank_count;
use anyhow::{Result, ensure};
use ccl::{Collective, DataType, Op, Rank};
use clap::builder::RangedU64ValueParser;
use std::iter::successors;

const DEFAULT_MIN_BYTES: usize = 8;
const DEFAULT_MAX_BYTES: usize = 64 << 20;
const DEFAULT_STEP_BYTES: usize = 1 << 20;

/// Each type's name in nccl-tests. It has no 16-bit integers, which are named by analogy.
const TYPE_NAMES: [(DataType, &str); 14] = [
    (DataType::I8, "int8"),
    (DataType::U8, "uint8"),
    (DataType::I16, "int16"),
    (DataType::U16, "uint16"),
    (DataType::I32, "int32"),
    (DataType::U32, "uint32"),
    (DataType::I64, "int64"),
    (DataType::U64, "uint64"),
    (DataType::F16, "half"),
    (DataType::Bf16, "bfloat16"),
    (DataType::F32, "float"),
    (DataType::F64, "double"),
    (DataType::F8E4M3, "f8e4m3"),
    (DataType::F8E5M2, "f8e5m2"),
];

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// allreduce, reduce, broadcast, allgather[v], reduce_scatter[v], alltoall[v], gather[v], scatter[v], barrier
    /// or sendrecv
    #[arg(value_name = "COLLECTIVE", default_value = "allreduce")]
    pub workload: Workload,
    /// How many processes to start, unless under `ccl run` [default: 2]
    #[arg(long, value_name = "N", value_parser = rank_count())]
    pub ranks: Option<usize>,
    /// Let the processes run on any CPU
    #[arg(long)]
    pub no_bind: bool,
    /// Whose memory the buffers are in
    #[arg(long, default_value = "cpu")]
    pub device: DeviceKind,
    /// Threads in each process, each of them a rank
    #[arg(short = 't', long, value_name = "N", default_value_t = 1, value_parser = rank_count())]
    pub nthreads: usize,
    /// The first size, in bytes or with K, M or G [default: 8]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = bytes)]
    minbytes: Option<usize>,
    /// The largest size [default: 64M]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = bytes)]
    maxbytes: Option<usize>,
    /// Add this to get the next size
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = bytes)]
    stepbytes: Option<usize>,
    /// Multiply by this to get the next size [default: 2, unless --stepbytes is given]
    #[arg(short = 'f', long, value_name = "N", value_parser = positive())]
    stepfactor: Option<usize>,
    /// Timed iterations at each size [default: as many as fit in 50 ms, and at least 5]
    #[arg(short = 'n', long, value_name = "N", value_parser = positive())]
    pub iters: Option<usize>,
    /// Untimed iterations before them
    #[arg(short = 'w', long = "warmup_iters", alias = "warmup-iters", value_name = "N", default_value_t = 5)]
    pub warmup_iters: usize,
    /// Calls that each iteration runs as one group
    #[arg(short = 'm', long = "agg_iters", alias = "agg-iters", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=1 << 16))]
    pub agg_iters: usize,
    /// How many times to go through the sizes; 0 is for ever
    #[arg(short = 'N', long = "run_cycles", alias = "run-cycles", value_name = "N", default_value_t = 1)]
    pub run_cycles: usize,
    /// sum, prod, min, max, avg or all
    #[arg(short, long, default_value = "sum", value_parser = op)]
    op: Choice<Op>,
    /// A type such as float, half, bfloat16, int32, f32 or bf16, or all
    #[arg(short, long, value_name = "TYPE", default_value = "float", value_parser = data_type)]
    datatype: Choice<DataType>,
    /// A rank, or all
    #[arg(short, long, default_value = "0", value_parser = root)]
    root: Choice<Rank>,
    /// Checked iterations at each size; 0 checks nothing
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    pub check: usize,
    /// Whose time to report
    #[arg(short, long, default_value = "1")]
    pub average: Average,
    /// Picks the input data. It must be the same on all ranks
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Print one line of JSON for each cycle, in place of the table
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DeviceKind {
    /// The host's
    Cpu,
    /// The host's, in buffers that peers read directly
    Shared,
    /// That of NVIDIA GPUs, which the ranks take in turn
    Cuda,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Average {
    /// Rank 0's
    #[value(name = "0")]
    RankZero,
    /// The mean of all ranks'
    #[value(name = "1")]
    Mean,
    /// The least
    #[value(name = "2")]
    Min,
    /// The greatest
    #[value(name = "3")]
    Max,
}

#[derive(Clone, Copy)]
enum Choice<T> {
    One(T),
    All,
}

impl<T: Copy> Choice<T> {
    fn parse(text: &str, one: Option<T>, expected: &str) -> Result<Self, String> {
        let all = text.eq_ignore_ascii_case("all").then_some(Self::All);
        one.map(Self::One).or(all).ok_or_else(|| format!("expected {expected}, or all"))
    }

    /// The values to go through: only one, if the collective has no use for them.
    fn among(self, all: &[T], matters: bool) -> Vec<T> {
        match self {
            _ if !matters => vec![all[0]],
            Self::One(value) => vec![value],
            Self::All => all.to_vec(),
        }
    }
}

impl Arguments {
    /// Checks what no one flag's parser can.
    pub fn validate(&self, ranks: usize) -> Result<()> {
        let (min, max) = self.size_range();
        ensure!(min <= max, "--minbytes is {min}, which is more than --maxbytes, {max}");
        ensure!(self.stepbytes != Some(0), "--stepbytes must be above 0");
        ensure!(
            ranks <= ccl::MAX_RANKS,
            "--nthreads makes {ranks} ranks, but the most is {}",
            ccl::MAX_RANKS
        );
        if let Choice::One(root) = self.root {
            ensure!(root < ranks, "--root is {root}, but the ranks are 0 to {}", ranks - 1);
        }
        Ok(())
    }

    /// A default bound gives way to the other bound.
    pub fn size_range(&self) -> (usize, usize) {
        if self.workload.is(Collective::Barrier) {
            return (0, 0);
        }
        let min = self.minbytes.unwrap_or(DEFAULT_MIN_BYTES.min(self.maxbytes.unwrap_or(usize::MAX)));
        (min, self.maxbytes.unwrap_or(DEFAULT_MAX_BYTES.max(min)))
    }

    /// As in nccl-tests, a factor above 1 wins over a step.
    fn sizes(&self) -> impl Iterator<Item = usize> {
        let (min, max) = self.size_range();
        let factor = self.stepfactor.unwrap_or(if self.stepbytes.is_some() { 1 } else { 2 });
        let next = move |&size: &usize| match factor {
            1 => size.checked_add(self.stepbytes.unwrap_or(DEFAULT_STEP_BYTES)),
            _ => Some(size.checked_mul(factor)?.max(1)),
        };
        successors(Some(min), next).take_while(move |&size| size <= max)
    }

    /// The rows of one cycle.
    pub fn cases(&self, ranks: usize) -> impl Iterator<Item = Case> {
        let workload = self.workload;
        let mut kinds = Vec::new();
        for data_type in self.datatype.among(DataType::ALL, !workload.is(Collective::Barrier)) {
            for op in self.op.among(Op::ALL, workload.reduces()) {
                let roots = self.root.among(&Vec::from_iter(0..ranks), workload.is_rooted());
                kinds.extend(roots.into_iter().map(|root| (data_type, op, root)));
            }
        }
        kinds.into_iter().flat_map(move |(data_type, op, root)| {
            self.sizes().map(move |bytes| {
                let count = bytes / data_type.size() / workload.blocks(ranks);
                Case { workload, data_type, op, root, count, ranks }
            })
        })
    }
}

pub fn type_name(data_type: DataType) -> String {
    let known = TYPE_NAMES.iter().find(|(named, _)| *named == data_type);
    known.map_or_else(|| data_type.to_string(), |(_, name)| name.to_string())
}

fn data_type(text: &str) -> Result<Choice<DataType>, String> {
    let known = TYPE_NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
    let names = TYPE_NAMES.map(|(data_type, name)| format!("{name} ({data_type})")).join(", ");
    Choice::parse(text, known.map(|&(data_type, _)| data_type).or(text.parse().ok()), &names)
}

fn op(text: &str) -> Result<Choice<Op>, String> {
    Choice::parse(text, text.parse().ok(), &Vec::from_iter(Op::ALL.iter().map(Op::to_string)).join(", "))
}

fn root(text: &str) -> Result<Choice<Rank>, String> {
    Choice::parse(text, text.parse().ok(), "a rank")
}

pub fn bytes(text: &str) -> Result<usize, &'static str> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.and_then(|size| size.try_into().ok()).ok_or("expected a number of bytes, such as 512, 4K, 64M or 1G")
}

fn positive() -> RangedU64ValueParser<usize> {
    (1..).into()
}
