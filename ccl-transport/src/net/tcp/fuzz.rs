//! Reading streams that are cut at random places, whole or damaged.

use super::reader::Reader;
use crate::net::header::{HEADER_BYTES, Header, Kind, MOST_PAYLOAD};
use crate::net::inbox::Inbox;
use crate::net::wire::Want;
use crate::{Channel, Label, fuzz};
use bytemuck::Zeroable;
use fastrand::Rng;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

const PEER: usize = 1;
const GUARD: u8 = 0xa5;

fn packet(number: usize, kind: Kind, payload: &[u8]) -> Vec<u8> {
    let (bytes, kind, channel) = (payload.len() as u32, kind as u8, Channel::collective(0));
    let header =
        Header { bytes, kind, source: PEER as u16, number: number as u32, channel, ..Header::zeroed() };
    [bytemuck::bytes_of(&header), payload].concat()
}

/// The messages that a receiver with `room` for them gets, when the stream comes in pieces.
fn receive(mut stream: &[u8], room: usize, rng: &mut Rng) -> io::Result<Vec<Vec<u8>>> {
    let (mut sender, socket) = UnixStream::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    let (mut reader, mut round, mut inbox) = (Reader::default(), 0, Inbox::new(3));
    let (channel, mut place, mut messages) = (Channel::collective(0), vec![GUARD; room + 64], Vec::new());
    let want = Want { label: Label::bare(channel), bytes: room, to: place.as_mut_ptr() };
    while !stream.is_empty() {
        let longest = [3, 2 * HEADER_BYTES, 50_000][rng.usize(..3)];
        sender.write_all(stream.split_off(..rng.usize(1..=longest).min(stream.len())).unwrap()).unwrap();
        round += 1;
        // SAFETY: the place outlives the inbox's use of it, and is touched only through the entries.
        while unsafe { reader.read(socket.as_fd(), PEER, rng.bool().then_some(want), round, &mut inbox) }? {
            while let Some(entry) = inbox.tray_mut(PEER).first(channel) {
                // SAFETY: an entry has its whole payload until it is consumed.
                let payload =
                    unsafe { std::slice::from_raw_parts(entry.payload.data(), entry.header.payload_bytes()) };
                messages.push(payload.to_vec());
                inbox.consume(PEER, channel);
            }
        }
        assert_eq!(place[room..], [GUARD; 64]);
    }
    Ok(messages)
}

#[test]
fn messages_come_whole_and_in_order_wherever_the_cuts_fall() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut payload = || {
            let longest = [0, 100, 20_000, MOST_PAYLOAD][rng.usize(..4)];
            let mut payload = vec![0; rng.usize(longest / 2..=longest)];
            rng.fill(&mut payload);
            payload
        };
        let payloads: Vec<_> = (0..8).map(|_| payload()).collect();
        let mut packets =
            Vec::from_iter(payloads.iter().enumerate().map(|(n, it)| packet(n, Kind::Message, it)));
        packets.swap(2, rng.usize(2..5));
        let room = [64, 20_000, MOST_PAYLOAD][rng.usize(..3)];
        assert!(receive(&packets.concat(), room, &mut rng).unwrap() == payloads, "seed {seed}");
    }
}

#[test]
fn damaged_streams() {
    let kinds = [Kind::Message, Kind::Plea, Kind::Message, Kind::Grant, Kind::Message];
    let packet =
        |(number, kind)| packet(number, kind, &[7; 30][..if kind == Kind::Message { 30 } else { 0 }]);
    let seed = kinds.into_iter().enumerate().flat_map(packet).collect();
    fuzz::run(&[seed], 10_000, |bytes| receive(bytes, 40, &mut Rng::with_seed(bytes.len() as u64)).is_ok());
}

#[test]
fn damaged_headers() {
    fuzz::run(&[packet(0, Kind::Message, &[]), packet(0, Kind::Grant, &[])], 20_000, |bytes| {
        let Some(Ok(header)) = bytes.first_chunk().map(|bytes| Header::decode(bytes, 3)) else {
            return false;
        };
        assert!(header.payload_bytes() <= MOST_PAYLOAD && header.source < 3);
        _ = (header.kind(), header.signature.to_string());
        true
    });
}
