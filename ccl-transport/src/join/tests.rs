//! What is said while joining: its size, and what damage to it does.

use super::meeting::Meeting;
use super::protocol::{Claim, Hello, Notice, Report};
use super::table::{Card, Host, Offer, Table};
use crate::directory::Directory;
use crate::key::Key;
use crate::machine::Placement;
use crate::net::interfaces::Route;
use crate::session::{Message, Reason};
use crate::shm::lobby::Record;
use crate::{UniqueId, fuzz};
use bytemuck::Zeroable;
use ccl_core::{Error, MAX_RANKS, Network, Rank};
use std::time::Duration;
use tokio::sync::mpsc::unbounded_channel;

fn claim(rank: Rank) -> Claim {
    Claim { rank, size: 3, is_isolated: false, keeps_point: rank == 0 }
}

fn reason() -> Reason {
    (&Error::argument("no")).into()
}

/// With one NIC, and the longest numbers that are usual.
fn host(ranks: impl IntoIterator<Item = Rank>, offer: &Offer) -> Host {
    let card = |rank| Card {
        rank,
        pid: 4_000_000,
        node: Some(1),
        port: 60_000,
        routes: vec![Route::LOOPBACK],
        connections: 1,
        offer: offer.clone(),
        bits_per_second: 400_000_000_000,
        insists: false,
    };
    Host {
        name: "node-0123.cluster".into(),
        boot_id: "0".repeat(36),
        placement: Placement::zeroed(),
        addresses: vec![[10, 0, 0, 1].into()],
        table_port: 60_000,
        cards: ranks.into_iter().map(card).collect(),
    }
}

fn offers() -> [Offer; 3] {
    let fabric = Offer::Ofi { provider: "efa".into(), is_rdma: true, addresses: vec![vec![7; 32]] };
    [Offer::Tcp, fabric, Offer::Mpi { world_rank: 1 }]
}

fn small_table(offer: &Offer) -> Table {
    Table { salt: Key::PUBLIC, hosts: vec![host([0, 2], offer), host([1], offer)] }
}

/// `docs/hosts.md` quotes these.
#[test]
fn the_largest_tables_have_the_documented_sizes() {
    let kibibytes = |ranks_on_host, offer| {
        let firsts = (0..MAX_RANKS).step_by(ranks_on_host);
        let hosts = firsts.map(|first| host(first..first + ranks_on_host, offer)).collect();
        Table { salt: Key::PUBLIC, hosts }.encode().len().div_ceil(1024)
    };
    let [tcp, fabric, _] = &offers();
    let lone = host([MAX_RANKS - 1], tcp);
    let card_bytes = lone.cards[0].encode().len();
    assert_eq!([card_bytes, Report::Entry(lone.into()).encode().len() - 1 - card_bytes], [27, 251]);
    assert_eq!([kibibytes(8, tcp), kibibytes(1, tcp), kibibytes(8, fabric)], [234, 1112, 390]);
    assert_eq!([size_of::<Card>(), size_of::<Host>(), size_of::<Record>()], [112, 288, 1920]);
}

#[test]
fn damaged_ids() {
    let seeds = [[&[2, 9, 2][..], &[10; 8], &[1], &[0xfd; 16]].concat(), vec![0]];
    let seeds = seeds.map(|venue| [&crate::session::MAGIC[..], &[7; 16], &venue].concat());
    fuzz::run(&seeds, 20_000, |bytes| {
        let Ok(id) = UniqueId::from_bytes(bytes) else { return false };
        assert_eq!(UniqueId::from_bytes(&id.to_bytes()).as_ref(), Ok(&id));
        assert_eq!(hex::encode(bytes).parse(), Ok(id));
        true
    });
}

#[test]
fn damaged_hellos_and_cards() {
    let hello = Hello { claim: claim(1), timeout: Duration::MAX, introduction: Zeroable::zeroed() };
    fuzz::message(&[hello], 20_000, |hello| _ = Placement::topology(&[hello.introduction.placement]));
    fuzz::message(&offers().map(|offer| host([0], &offer).cards.remove(0)), 20_000, drop);
}

#[test]
fn damaged_notices() {
    let seeds = [
        Notice::KeptBy(1),
        Notice::Absent(vec![1, 300]),
        Notice::Complete(Some([10, 0, 0, 1].into())),
        Notice::Table(small_table(&Offer::Tcp)),
        Notice::Refused(reason()),
    ];
    fuzz::message(&seeds, 20_000, |notice| {
        if let Notice::Refused(reason) = notice {
            _ = Error::from(reason);
        }
    });
}

#[test]
fn damaged_tables() {
    fuzz::message(&offers().each_ref().map(small_table), 20_000, |table| {
        (0..table.hosts.len()).for_each(|host| _ = &table.hosts[table.heirs(Some(host))]);
        let Ok(directory) = Directory::new(table, 1, 3, &Key::PUBLIC) else { return };
        for peer in directory.neighbours() {
            assert!(directory.rails(peer) > 0);
            (0..directory.rails(peer)).for_each(|rail| _ = directory.paths(peer, Some(rail)));
            _ = (directory.describe(peer), directory.paths(peer, None));
        }
        _ = (directory.world_ranks(), directory.host_bits_per_second(), directory.machine());
        for is_isolated in [false, true] {
            assert_eq!(directory.topology(is_isolated, Network::TCP).size(), 3);
        }
    });
}

/// What the leaders in two seats report. `None` hangs up.
type Script = Vec<(bool, Option<Report>)>;

impl Message for Script {}

#[test]
fn damaged_meetings() {
    let entry = |ranks: &[Rank]| Report::Entry(host(ranks.iter().copied(), &Offer::Tcp).into());
    let script = |last| -> Script {
        let reports = [
            (false, Report::Arrived(claim(0))),
            (true, Report::Arrived(claim(1))),
            (true, Report::WhoIsAbsent),
            (false, Report::Arrived(claim(2))),
            (true, entry(&[1])),
            (false, Report::WhoIsAbsent),
            (false, entry(&[0, 2])),
            (true, last),
        ];
        reports.into_iter().map(|(seat, report)| (seat, Some(report))).chain([(true, None)]).collect()
    };
    fuzz::message(&[Report::Done, Report::Refused(reason())].map(script), 50_000, |script| {
        let (mut meeting, (notices, mut heard)) = (Meeting::default(), unbounded_channel());
        let address = |last| [10, 0, 0, last].into();
        let seats = [1, 2].map(|from| meeting.enter(notices.clone(), address(from), address(1)).unwrap());
        for (seat, report) in script {
            match (seats[usize::from(seat)], report) {
                (seat, Some(report)) => meeting.hear(seat, report),
                (seat, None) => meeting.leave(seat, &std::io::ErrorKind::UnexpectedEof.into()),
            }
            // As the connections would.
            while heard.try_recv().is_ok() {}
        }
    });
}
