//! Packets that can be checked on arrival.

use crate::station::Station;
use ccl_core::Rank;
use std::collections::BTreeSet;
use std::time::Duration;

/// Long enough for anything that could happen to have happened.
pub const SETTLED: Duration = Duration::from_millis(200);

/// Sends a packet that holds its number and length, and bytes that follow from them.
pub fn send(station: &mut Station, peer: Rank, number: u32, bytes: usize) -> Option<usize> {
    station.send(peer, bytes, |packet| {
        packet[..8].copy_from_slice(&(u64::from(number) << 32 | bytes as u64).to_be_bytes());
        packet[8..].iter_mut().zip(pattern(number)).for_each(|(byte, value)| *byte = value);
    })
}

fn pattern(number: u32) -> impl Iterator<Item = u8> {
    (number..).map(|index| (index.wrapping_mul(0x9e37_79b9) >> 24) as u8)
}

/// Polls, and checks that each packet is whole and new.
pub fn collect(station: &mut Station, arrived: &mut BTreeSet<u32>) {
    station.poll(|packet| {
        let head = u64::from_be_bytes(*packet.first_chunk().unwrap());
        let number = (head >> 32) as u32;
        assert_eq!(packet.len(), head as u32 as usize);
        assert!(packet[8..].iter().zip(pattern(number)).all(|(&byte, value)| byte == value));
        assert!(arrived.insert(number), "packet {number} came twice");
    });
}

/// Moves one packet to the rank `peer`, which also makes the connection.
pub fn deliver(sender: &mut Station, peer: Rank, receiver: &mut Station, bytes: usize) {
    let (mut started, mut arrived) = (false, BTreeSet::new());
    sender.sent.clear();
    while arrived.is_empty() || sender.sent.is_empty() {
        started = started || send(sender, peer, 7, bytes).is_some();
        sender.poll(|_| panic!("nothing was sent here"));
        collect(receiver, &mut arrived);
        assert_eq!([&sender.failures, &receiver.failures], [&[], &[]]);
    }
    assert_eq!(arrived, [7].into());
    sender.sent.clear();
}

/// Lengths on both sides of every power of two.
pub fn sizes(most: usize) -> Vec<usize> {
    let around_powers = (4..=18).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    around_powers.chain([most]).filter(|&bytes| bytes <= most).collect()
}
