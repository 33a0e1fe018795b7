//! A host that drops off the network.

use crate::support::case::Case;
use crate::support::{assert_fails, processes};
use ccl::{ErrorKind, Op};
use std::process::Command;

/// Neither side can tell which of them is cut off, so each goes on by itself.
#[test]
#[ignore = "it needs hosts of its own: tests/transports tcp-outage"]
fn the_other_hosts_shrink() {
    assert!(std::env::var_os("TEST_HOSTS").is_some(), "it would cut this machine off");
    processes(9, |world| {
        let topology = world.topology();
        let is_cut = |rank| topology.host_of(rank) == topology.host_of(0);
        let mut data = vec![0u32; 10_000];
        world.allreduce(&mut data, Op::Sum).unwrap();
        if world.rank() == 0 {
            assert!(Command::new("ip").args(["link", "set", "eth0", "down"]).status().unwrap().success());
        }
        let outcome = std::iter::repeat(()).try_for_each(|()| world.allreduce(&mut data, Op::Sum));
        assert_fails(outcome, ErrorKind::PeerLost, &["(pid"]);
        let rest = world.shrink().unwrap();
        let side = (0..9).filter(|&rank| is_cut(rank) == is_cut(world.rank()));
        assert_eq!(rest.former_ranks(), Vec::from_iter(side));
        Case::random(&mut fastrand::Rng::with_seed(1), rest.size(), 1 << 18).run(&rest);
    });
}
