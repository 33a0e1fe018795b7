//! The table and its cost model, against a timed replay.

use crate::layout::{Call, hosts, ragged_sizes};
use crate::replay::Replay;
use ccl_algo::Selection;
use ccl_algo::cost::Model;
use ccl_core::{Algorithm, Algorithm::*, Collective, Collective::*, Network, Settings, Topology};

/// How many times as long as the best algorithm the chosen one may take.
const MOST_REGRET: f64 = 2.0;
/// By what factor the prediction for the chosen algorithm may be off.
const MOST_ERROR: f64 = 2.5;

fn assert_chooses_well(topology: &Topology, collective: Collective, sizes: &[usize]) {
    let (selection, model) = (Selection::new(topology, &[]), Model::new(topology));
    let replay = |&algorithm| (algorithm, Replay::new(Call::new(collective, algorithm), topology));
    let replays: Vec<_> =
        Algorithm::of(collective).iter().filter(|by| by.keeps_order()).map(replay).collect();
    for &bytes in sizes {
        let times: Vec<_> =
            replays.iter().map(|(algorithm, replay)| (*algorithm, replay.time(bytes))).collect();
        let chosen = selection.choose(collective, bytes);
        let time = times.iter().find(|(algorithm, _)| *algorithm == chosen).unwrap().1;
        let best = times.iter().map(|&(_, time)| time).fold(f64::MAX, f64::min);
        let predicted = model.time(collective, chosen, bytes, 1).as_secs_f64();
        assert!(
            time <= MOST_REGRET * best && (1.0 / MOST_ERROR..MOST_ERROR).contains(&(predicted / time)),
            "{collective} of {bytes} bytes on {} ranks, {} hosts, {:?}: {chosen} in {predicted} s, but {times:?}",
            topology.size(),
            topology.hosts().len(),
            topology.network(),
        );
    }
}

#[test]
fn the_choice_is_near_the_best_on_up_to_33_hosts() {
    let sizes = Vec::from_iter((3..=25).step_by(2).map(|shift| 1 << shift));
    let layouts = [
        &[1, 1][..],
        &[1; 3],
        &[1; 8],
        &[1; 33],
        &[8; 2],
        &[2; 4],
        &[8, 8, 3],
        &[4; 7],
        &[8; 16],
        &[48; 2],
        &[5, 1, 2, 8, 3],
    ];
    for layout in layouts {
        for topology in [Network::TCP, Network::RDMA].map(|network| hosts(layout, network)) {
            assert_chooses_well(&topology, Barrier, &[0]);
            for collective in [Allreduce, Reduce, Broadcast] {
                assert_chooses_well(&topology, collective, &sizes);
            }
            for collective in [Allgather, ReduceScatter] {
                assert_chooses_well(&topology, collective, &sizes[..8]);
            }
        }
    }
}

#[test]
fn the_choice_is_near_the_best_at_4096_ranks() {
    for (layout, network) in
        [(&[8; 512][..], Network::RDMA), (&[1; 4096], Network::TCP), (&ragged_sizes(), Network::TCP)]
    {
        assert_chooses_well(&hosts(layout, network), Allreduce, &[8, 32 << 10, 1 << 20]);
    }
}

#[test]
fn only_a_setting_chooses_another_order() {
    for layout in [&[1, 1][..], &[8; 3], &[1; 4096], &[1024, 1]] {
        let selection = Selection::with_direct(&hosts(layout, Network::TCP), &[]);
        for &collective in Collective::ALL {
            for bytes in [0, 1, 1 << 20, usize::MAX] {
                let chosen = selection.choose(collective, bytes);
                assert!(chosen.keeps_order() && Algorithm::of(collective).contains(&chosen));
            }
        }
    }
}

#[test]
fn a_named_algorithm_runs_where_it_can() {
    let names =
        [("CCL_ALLREDUCE", "ring;direct:0-9"), ("CCL_BCAST", "double_tree"), ("CCL_ALLTOALL", "direct")];
    let (topology, overrides) = (hosts(&[4], Network::TCP), Settings::parse(names).unwrap().overrides);
    let calls = [(Allreduce, 9), (Allreduce, 10), (Broadcast, 0), (Alltoall, 0)];
    let [plain, mpi, gpus] =
        [Selection::new, Selection::with_direct, Selection::for_gpus].map(|new| new(&topology, &overrides));
    let choices =
        |selection: &Selection| calls.map(|(collective, bytes)| selection.choose(collective, bytes));
    assert_eq!(choices(&plain), [Blockwise, Ring, DoubleTree, Flat]);
    assert_eq!(choices(&mpi), [Direct, Ring, DoubleTree, Direct]);
    assert_eq!(choices(&gpus), [Blockwise, Blockwise, Tree, Flat]);
    assert_eq!(
        calls.map(|(collective, bytes)| mpi.choose_own(collective, bytes)),
        [Ring, Ring, DoubleTree, Flat]
    );
}
