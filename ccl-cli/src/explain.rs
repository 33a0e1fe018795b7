//! `ccl explain`.

use crate::{bench, output};
use anyhow::{Context, Result, ensure};
use ccl::{
    Algorithm, Collective, DataType, Explanation, Host, MAX_RANKS, Network, Op, Question, Seat, Topology,
};
use clap::builder::RangedU64ValueParser;
use std::iter::repeat_n;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// allreduce, reduce, broadcast, allgather, reduce_scatter, alltoall, gather, scatter or barrier
    #[arg(default_value = "allreduce")]
    collective: Collective,
    /// The message's size, or each rank's block where there is one for each: 512, 4K, 64M
    #[arg(short, long, default_value = "1M", value_parser = bench::bytes)]
    bytes: usize,
    /// The type of the elements: i8 to i64, u8 to u64, f16, bf16, f32 or f64
    #[arg(short, long, default_value = "f32")]
    datatype: DataType,
    /// sum, prod, min, max or avg
    #[arg(short, long, default_value = "sum")]
    op: Op,
    /// The number of hosts [default: one for each number of ranks]
    #[arg(long, value_parser = up_to_most_ranks())]
    hosts: Option<usize>,
    /// The ranks on each host, or a list such as 8,8,3
    #[arg(long, default_value = "1", value_delimiter = ',', value_parser = up_to_most_ranks())]
    ranks_per_host: Vec<usize>,
    /// The network whose typical figures apply
    #[arg(long, default_value = "tcp")]
    transport: Transport,
    /// The network's latency, in microseconds
    #[arg(long, value_parser = positive)]
    latency: Option<f64>,
    /// What one host's NICs carry together, in Gbit/s
    #[arg(long, value_parser = positive)]
    bandwidth: Option<f64>,
    /// The rank whose steps are shown
    #[arg(long, default_value_t = 0)]
    rank: usize,
    /// The root, where the collective has one
    #[arg(long, default_value_t = 0)]
    root: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Transport {
    Tcp,
    Rdma,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let &Arguments { collective, bytes, datatype: data_type, op, rank, root, .. } = arguments;
    let (question, topology) =
        (Question { collective, data_type, op, bytes, root, rank }, arguments.topology()?);
    let explanation = question.explain(&topology, &ccl::settings_from_env()?)?;
    output::print(as_text(question, &topology, &explanation))?;
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    /// Hosts like this one, with consecutive ranks that have a core each.
    fn topology(&self) -> Result<Topology> {
        let sizes = match (self.hosts, &self.ranks_per_host[..]) {
            (Some(hosts), &[each]) => vec![each; hosts],
            (hosts, sizes) => {
                let hosts = hosts.unwrap_or(sizes.len());
                ensure!(
                    hosts == sizes.len(),
                    "--hosts is {hosts}, but --ranks-per-host lists {}",
                    sizes.len()
                );
                sizes.to_vec()
            }
        };
        let ranks = sizes.iter().sum();
        ensure!(ranks <= MAX_RANKS, "the hosts have {ranks} ranks, but the most is {MAX_RANKS}");
        let seats = (0..).zip(sizes).flat_map(|(host, size)| repeat_n(Seat { host, node: None }, size));
        Ok(Topology::across(&Vec::from_iter(seats), ranks, Host::detect().caches, self.network()?))
    }

    fn network(&self) -> Result<Network> {
        let mut network = match self.transport {
            Transport::Tcp => Network::TCP,
            Transport::Rdma => Network::RDMA,
        };
        if let Some(microseconds) = self.latency {
            network.latency =
                Duration::try_from_secs_f64(microseconds / 1e6).context("--latency is too long")?;
        }
        if let Some(gigabits) = self.bandwidth {
            network.bytes_per_second = (gigabits * 1e9 / 8.0).ceil() as u64;
        }
        Ok(network)
    }
}

fn as_text(question: Question, topology: &Topology, explanation: &Explanation) -> String {
    let Question { collective, data_type, bytes, rank, .. } = question;
    let Explanation { candidates, default, chosen, blocks, peers, steps, .. } = explanation;
    let (ranks, hosts, host) = (topology.size(), topology.hosts().len(), topology.host_of(rank));
    let Network { latency, overhead, bytes_per_second } = topology.network();
    let gigabits = bytes_per_second as f64 * 8.0 / 1e9;
    let mut lines = vec![
        format!("Call       {collective} of {bytes} bytes of {data_type}"),
        format!("Ranks      {ranks}, on {hosts} host{}", if hosts == 1 { "" } else { "s" }),
        match hosts {
            1 => "Network    none, so measured rules choose, and not these predictions".into(),
            _ => format!(
                "Network    {latency:?} latency, {overhead:?} of CPU for a message, {gigabits} Gbit/s for a host"
            ),
        },
        String::new(),
    ];
    let remark = |algorithm: &Algorithm| match (algorithm == chosen, algorithm == default) {
        (true, true) => "  chosen".into(),
        (true, false) => format!("  chosen by CCL_{}", collective.to_string().to_uppercase()),
        (false, true) => "  the default".into(),
        _ if !algorithm.keeps_order() => "  only by name".into(),
        _ => String::new(),
    };
    for (algorithm, time) in candidates {
        lines.push(format!("{algorithm:<19}{:>12.1} µs{}", time.as_secs_f64() * 1e6, remark(algorithm)));
    }
    let afar = peers.iter().filter(|&&peer| topology.host_of(peer) != host).count();
    lines.extend([
        String::new(),
        format!("Blocks     {blocks}"),
        format!("Peers      {} on this host, {afar} on others", peers.len() - afar),
        format!("Steps      of rank {rank}, on host {host}"),
    ]);
    lines.extend((1..).zip(steps).map(|(number, step)| format!("{number:>5}  {step}")));
    lines.join("\n")
}

fn up_to_most_ranks() -> RangedU64ValueParser<usize> {
    (1..=MAX_RANKS as u64).into()
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&number: &f64| number.is_finite() && number > 0.0)
        .ok_or("expected a number above 0")
}
