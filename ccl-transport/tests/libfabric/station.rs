//! One rank's endpoint, with memory for its packets.

use ccl_core::{Error, Rank, Result, Settings};
use ccl_transport::fabric::ofi::{self, Opened};
use ccl_transport::fabric::{Completion, Endpoint, Packet};
use ccl_transport::nic::Position;
use memmap2::MmapRaw;
use std::slice;
use std::sync::Arc;

pub const TAG: u64 = 0xfedc_ba98_7654_3210;
pub const MOST_BYTES: usize = (256 << 10) + 64;

/// The most sends, and the most receives, that are unfinished at once.
const SLOTS: usize = 16;

/// Providers listen on any interface that they find.
pub fn demand_namespace() {
    let is_set_up = std::env::var_os("LIBFABRIC_FOLDER").is_some();
    assert!(is_set_up, "run this through tests/libfabric, which gives it a network of its own");
}

pub fn open_with(variables: &[(&str, &str)]) -> Result<Option<Opened>> {
    let settings = Settings::parse(variables.iter().copied()).unwrap().network;
    ofi::open(&settings, Position { node: None, index: 0 }, 4)
}

pub fn open() -> Opened {
    open_with(&[("CCL_ATL_TRANSPORT", "ofi")]).unwrap().unwrap()
}

/// Connected ranks, one for each tag.
pub fn stations<const N: usize>(tags: [u64; N]) -> [Station; N] {
    let opened = tags.map(|tag| (open(), tag));
    let addresses = Vec::from_iter(opened.iter().map(|(opened, _)| opened.addresses()));
    opened.map(|(opened, tag)| Station::connect(opened, tag, addresses.clone()).remove(0))
}

pub struct Station {
    pub endpoint: Box<dyn Endpoint>,
    /// One region for sends and one for receives.
    pub memory: Arc<[MmapRaw; 2]>,
    pub packet_bytes: usize,
    free_sends: Vec<usize>,
    free_rooms: Vec<usize>,
    completions: Vec<Completion>,
    /// The tickets of sends that have completed.
    pub sent: Vec<usize>,
    /// How many packets have arrived.
    pub received: usize,
    pub failures: Vec<Error>,
}

impl Station {
    /// One for each NIC.
    pub fn connect(opened: Opened, tag: u64, addresses: Vec<Vec<Vec<u8>>>) -> Vec<Self> {
        let endpoints = opened.connect(tag, Arc::new(move |rank| addresses[rank].clone())).unwrap();
        endpoints.into_iter().map(Self::new).collect()
    }

    fn new(mut endpoint: Box<dyn Endpoint>) -> Self {
        let memory = [(); 2].map(|()| MmapRaw::from(memmap2::MmapMut::map_anon(SLOTS * MOST_BYTES).unwrap()));
        for region in &memory {
            // SAFETY: the memory is dropped after the endpoint.
            unsafe { endpoint.register(region.as_mut_ptr(), region.len()) }.unwrap();
        }
        let limits = endpoint.limits();
        Self {
            endpoint,
            memory: Arc::new(memory),
            packet_bytes: limits.packet_bytes.min(MOST_BYTES),
            free_sends: (0..limits.sends.min(SLOTS)).collect(),
            free_rooms: (0..limits.receives.min(SLOTS / 2)).collect(),
            completions: Vec::new(),
            sent: Vec::new(),
            received: 0,
            failures: Vec::new(),
        }
    }

    fn packet(&self, region: usize, ticket: usize, bytes: usize) -> Packet {
        Packet {
            data: self.memory[region].as_mut_ptr().wrapping_add(ticket * MOST_BYTES),
            bytes,
            region,
            ticket,
        }
    }

    /// Tries to send what `fill` writes, and returns the ticket if it has started.
    pub fn send(&mut self, peer: Rank, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Option<usize> {
        let packet = self.packet(0, *self.free_sends.last()?, bytes);
        // SAFETY: the slot is free, and stays untouched until its completion.
        let started = unsafe {
            fill(slice::from_raw_parts_mut(packet.data, bytes));
            self.endpoint.send(peer, packet)
        };
        started.map_err(|error| self.failures.push(error)).ok()?.then(|| self.free_sends.pop())?
    }

    /// Offers all free rooms, polls once, and shows each packet that has arrived.
    pub fn poll(&mut self, mut arrived: impl FnMut(&[u8])) {
        while let Some(&ticket) = self.free_rooms.last()
            // SAFETY: the slot is free, and stays untouched until its completion.
            && unsafe { self.endpoint.receive(self.packet(1, ticket, self.packet_bytes)) }.unwrap()
        {
            self.free_rooms.pop();
        }
        self.endpoint.poll(&mut self.completions).unwrap();
        while let Some(completion) = self.completions.pop() {
            match completion {
                Completion::Sent { ticket } => {
                    self.free_sends.push(ticket);
                    self.sent.push(ticket);
                }
                Completion::Received { ticket, bytes } => {
                    // SAFETY: the room is ours again.
                    arrived(unsafe { slice::from_raw_parts(self.packet(1, ticket, bytes).data, bytes) });
                    self.received += 1;
                    self.free_rooms.push(ticket);
                }
                Completion::NotSent { ticket, error } => {
                    self.free_sends.push(ticket);
                    self.failures.push(error);
                }
                Completion::NotReceived { ticket, error } => {
                    self.free_rooms.push(ticket);
                    self.failures.push(error);
                }
            }
        }
    }
}
