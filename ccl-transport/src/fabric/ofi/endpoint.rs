//! Sending and receiving packets through a [`Port`].

use super::Peers;
use super::library::words;
use super::port::Port;
use super::queue::Entry;
use super::window::Window;
use crate::fabric::{Completion, Endpoint, Limits, Packet, Wait};
use crate::fork::Origin;
use ccl_core::{Error, ErrorKind, Rank, Result};
use libfabric_sys::*;
use std::ffi::c_int;
use std::fmt::Display;
use std::mem::{ManuallyDrop, take};
use std::time::{Duration, Instant};

/// How long a closing endpoint waits for its receives to be cancelled.
const CANCELLING: Duration = Duration::from_millis(100);

/// Any source.
const FI_ADDR_UNSPEC: fi_addr_t = fi_addr_t::MAX;

pub struct OfiEndpoint {
    port: ManuallyDrop<Port>,
    origin: Origin,
    /// Its place among its rank's endpoints.
    index: usize,
    tag: u64,
    inject_bytes: usize,
    addresses: Peers,
    /// By rank, from the first send on.
    peers: Vec<Option<Peer>>,
    /// By ticket.
    sends: Vec<Sending>,
    /// By ticket: whether the provider has the room.
    receiving: Vec<bool>,
    /// The tickets of sends that the provider has copied, and will not report.
    injected: Vec<usize>,
    /// Room for a poll, kept so that none allocates.
    entries: Vec<Entry>,
    /// Whether a post was refused since the last wait. Nothing need signal that it would now succeed.
    was_refused: bool,
}

#[derive(Clone, Copy)]
struct Peer {
    address: fi_addr_t,
    window: Window,
}

#[derive(Clone, Copy, Default)]
struct Sending {
    peer: Rank,
    /// What its completion acknowledges of the peer's window.
    mark: u64,
}

impl OfiEndpoint {
    pub fn new(port: Port, index: usize, tag: u64, ranks: usize, addresses: Peers) -> Self {
        let view = port.offer.info.view();
        // The format's leading zeros are the bits that the provider ignores.
        let tag_mask = u64::MAX.checked_shr(view.endpoint.mem_tag_format.leading_zeros()).unwrap_or(u64::MAX);
        Self {
            origin: Origin::here(),
            index,
            tag: tag & tag_mask,
            inject_bytes: view.send.inject_size,
            addresses,
            peers: vec![None; ranks],
            sends: vec![Sending::default(); port.limits.sends],
            receiving: vec![false; port.limits.receives],
            injected: Vec::with_capacity(port.limits.sends),
            entries: Vec::new(),
            was_refused: false,
            port: ManuallyDrop::new(port),
        }
    }

    #[cold]
    fn meet(&mut self, rank: Rank) -> Result<Peer> {
        let offer = self.port.offer;
        let address = self.port.address.counterpart(self.index, offer.subnet, &(self.addresses)(rank));
        let address = address.ok_or_else(|| self.not_sent(rank, "it has no address of this NIC's kind"))?;
        let inserted = self.port.insert(&address).map_err(|code| self.not_sent(rank, words(code)))?;
        let window = address.socket_address().filter(|_| offer.kind.is_tcp()).map(Window::towards);
        Ok(Peer { address: inserted, window: window.unwrap_or_default() })
    }

    /// Whether the provider took an operation.
    fn is_posted(&mut self, code: isize) -> Result<bool, String> {
        self.was_refused |= code != 0;
        match -code as c_int {
            0 => Ok(true),
            FI_EAGAIN => Ok(false),
            code => Err(words(code)),
        }
    }

    #[cold]
    fn not_sent(&self, rank: Rank, cause: impl Display) -> Error {
        self.error(ErrorKind::PeerLost, format_args!("send to rank {rank}"), cause)
    }

    #[cold]
    fn error(&self, kind: ErrorKind, action: impl Display, cause: impl Display) -> Error {
        let (provider, nic) = (&self.port.offer.provider, &self.port.offer.nic.name);
        Error::new(kind, format_args!("cannot {action} through libfabric's {provider} on {nic}: {cause}"))
    }

    fn complete(&mut self, Entry { context, result }: Entry) -> Result<Option<Completion>> {
        let Some(slot) = self.port.slot(context) else {
            // An injected packet fails like bytes in a broken socket: its peer has gone, which shows elsewhere.
            let failure = result.err().filter(|_| !self.port.offer.kind.is_tcp());
            return failure.map_or(Ok(None), |cause| Err(self.error(ErrorKind::System, "go on", cause)));
        };
        if let Some(ticket) = slot.checked_sub(self.sends.len()) {
            self.receiving[ticket] = false;
            return Ok(Some(match result {
                Ok(bytes) => Completion::Received { ticket, bytes },
                Err(cause) => {
                    Completion::NotReceived { ticket, error: self.error(ErrorKind::System, "receive", cause) }
                }
            }));
        }
        let Sending { peer, mark } = self.sends[slot];
        if let Err(cause) = result {
            return Ok(Some(Completion::NotSent { ticket: slot, error: self.not_sent(peer, cause) }));
        }
        if let Some(peer) = &mut self.peers[peer] {
            peer.window.acknowledge(mark);
        }
        Ok(Some(Completion::Sent { ticket: slot }))
    }

    /// Takes the rooms back, since not every provider's close waits for its NIC to let go of them.
    fn cancel_receives(&mut self) {
        for ticket in (0..self.receiving.len()).filter(|&ticket| self.receiving[ticket]) {
            // SAFETY: the endpoint is open, and the context is that of an unfinished receive.
            unsafe { fi_cancel(self.port.endpoint.raw(), self.port.context(self.sends.len() + ticket)) };
        }
        let start = Instant::now();
        while self.receiving.contains(&true)
            && start.elapsed() < CANCELLING
            && self.poll(&mut Vec::new()).is_ok()
        {}
    }
}

impl Endpoint for OfiEndpoint {
    fn limits(&self) -> Limits {
        self.port.limits
    }

    unsafe fn register(&mut self, memory: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.port.register(memory, bytes) }.map_err(|code| self.port.offer.error("fi_mr_reg", code))
    }

    unsafe fn send(&mut self, rank: Rank, Packet { data, bytes, region, ticket }: Packet) -> Result<bool> {
        let mut peer = match self.peers[rank] {
            Some(peer) => peer,
            None => self.meet(rank).inspect(|&peer| self.peers[rank] = Some(peer))?,
        };
        let fits = peer.window.fits(bytes);
        let injects = fits && bytes <= self.inject_bytes;
        let mark = peer.window.add(bytes);
        self.sends[ticket] = Sending { peer: rank, mark: if fits { 0 } else { mark } };

        let endpoint = self.port.endpoint.raw();
        let code = if injects {
            // SAFETY: the packet is readable, and short enough.
            unsafe { fi_tinject(endpoint, data.cast(), bytes, peer.address, self.tag) }
        } else {
            let message = fi_msg_tagged {
                msg_iov: &iovec { iov_base: data.cast(), iov_len: bytes },
                desc: &mut self.port.descriptor(region),
                iov_count: 1,
                addr: peer.address,
                tag: self.tag,
                context: self.port.context(ticket),
                ..Default::default()
            };
            let level = if fits { FI_INJECT_COMPLETE } else { FI_TRANSMIT_COMPLETE };
            // SAFETY: the packet and the ticket's context are the provider's until the completion. Without
            // `FI_ASYNC_IOV` it keeps no other pointer.
            unsafe { fi_tsendmsg(endpoint, &message, FI_COMPLETION | level) }
        };
        let is_posted = self.is_posted(code).map_err(|cause| self.not_sent(rank, cause))?;
        if is_posted {
            self.peers[rank] = Some(peer);
            self.injected.extend(injects.then_some(ticket));
        }
        Ok(is_posted)
    }

    unsafe fn receive(&mut self, Packet { data, bytes, region, ticket }: Packet) -> Result<bool> {
        let port = &self.port;
        let (descriptor, context) = (port.descriptor(region), port.context(self.sends.len() + ticket));
        let bytes = bytes.min(port.limits.packet_bytes);
        // SAFETY: the room and the ticket's context are the provider's until the completion.
        let code = unsafe {
            fi_trecv(
                port.endpoint.raw(),
                data.cast(),
                bytes,
                descriptor,
                FI_ADDR_UNSPEC,
                self.tag,
                0,
                context,
            )
        };
        self.receiving[ticket] = code == 0;
        self.is_posted(code).map_err(|cause| self.error(ErrorKind::System, "receive", cause))
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        completions.extend(self.injected.drain(..).map(|ticket| Completion::Sent { ticket }));
        let mut entries = take(&mut self.entries);
        self.port.queue.read(&mut entries).map_err(|code| self.port.offer.error("fi_cq_read", code))?;
        for entry in entries.drain(..) {
            completions.extend(self.complete(entry)?);
        }
        self.entries = entries;
        Ok(())
    }

    fn wait(&mut self) -> Wait<'_> {
        if !self.injected.is_empty() {
            Wait::Busy
        } else if take(&mut self.was_refused) {
            Wait::Nap
        } else {
            self.port.queue.wait(&self.port.fabric)
        }
    }
}

impl Drop for OfiEndpoint {
    fn drop(&mut self) {
        // A forked child would shut down its parent's connections.
        if self.origin.is_here() {
            self.cancel_receives();
            // SAFETY: nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.port) }
        }
    }
}
