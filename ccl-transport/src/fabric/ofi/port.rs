//! The objects behind one endpoint, from the fabric to its registered memory.

use super::address::{Address, MOST_NAME_BYTES};
use super::library::{self, words};
use super::object::{Info, Object, Outcome, outcome};
use super::offer::Offer;
use super::provider;
use super::queue::Queue;
use crate::fabric::Limits;
use ccl_core::{Error, Result};
use libfabric_sys::*;
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

/// More unfinished operations gain nothing, and some providers claim to have no limit.
const MOST_POSTED: usize = 256;

/// An enabled endpoint with a domain of its own, so that it shares no lock or queue with another.
pub struct Port {
    // These close in this order: each before those that it rests on.
    regions: Vec<Object<fid_mr>>,
    pub endpoint: Object<fid_ep>,
    pub queue: Queue,
    vector: Object<fid_av>,
    domain: Object<fid_domain>,
    pub fabric: Object<fid_fabric>,
    /// Some providers go on reading it.
    _info: Info,
    /// The provider's scratch space for each send, and then for each receive.
    contexts: Contexts,

    pub offer: &'static Offer,
    pub address: Address,
    pub limits: Limits,
}

// SAFETY: `FI_THREAD_DOMAIN` lets any thread use a domain's objects, one at a time.
unsafe impl Send for Port {}

/// The provider writes them at any time, through pointers that it keeps.
type Contexts = Box<[UnsafeCell<fi_context2>]>;

impl Port {
    pub fn open(offer: &'static Offer, ranks: usize) -> Result<Self> {
        let library = library::load()?;
        let failed = |call| move |code| offer.error(call, code);
        let view = offer.info.view();
        let limits = Limits {
            packet_bytes: view.endpoint.max_msg_size,
            sends: view.send.size.clamp(1, MOST_POSTED),
            receives: view.receive.size.clamp(1, MOST_POSTED),
        };
        let posted = limits.sends + limits.receives;

        // SAFETY: each call gets open objects and this port's own copy of the entry that describes them, and
        // stores the object that its name says.
        unsafe {
            let info = Info::copy(offer.info.raw())?;
            if provider::shares_domain(&offer.provider) {
                (*(*info.raw()).domain_attr).threading = FI_THREAD_SAFE;
            }
            let fabric = Object::open(|it| (library.fabric)((*info.raw()).fabric_attr, it, null_mut()))
                .map_err(failed("fi_fabric"))?;
            let domain = Object::open(|it| fi_domain(fabric.raw(), info.raw(), it, null_mut()))
                .map_err(failed("fi_domain"))?;
            let mut attr = fi_av_attr { type_: view.domain.av_type, count: ranks, ..Default::default() };
            let vector = Object::open(|it| fi_av_open(domain.raw(), &mut attr, it, null_mut()))
                .map_err(failed("fi_av_open"))?;
            let queue = Queue::open(&domain, posted, provider::can_sleep(&offer.provider))
                .map_err(failed("fi_cq_open"))?;
            let endpoint = Object::open(|it| fi_endpoint(domain.raw(), info.raw(), it, null_mut()))
                .map_err(failed("fi_endpoint"))?;
            endpoint.bind(&vector, 0).map_err(failed("fi_ep_bind"))?;
            endpoint.bind(&queue.object, FI_SEND | FI_RECV).map_err(failed("fi_ep_bind"))?;
            endpoint.enable().map_err(failed("fi_enable"))?;
            let name = name_of(&endpoint).map_err(failed("fi_getname"))?;
            Ok(Self {
                regions: Vec::new(),
                endpoint,
                queue,
                vector,
                domain,
                fabric,
                _info: info,
                contexts: (0..posted).map(|_| Default::default()).collect(),
                offer,
                address: Address { format: view.info.addr_format, name },
                limits,
            })
        }
    }

    /// Registers memory, if the provider needs that.
    ///
    /// # Safety
    /// The memory must outlive the port.
    pub unsafe fn register(&mut self, memory: *mut u8, bytes: usize) -> Outcome {
        let mode = self.offer.info.view().domain.mr_mode;
        if mode & FI_MR_LOCAL == 0 {
            return Ok(());
        }
        // Keys must differ where the provider doesn't choose them.
        let (domain, key) = (self.domain.raw(), self.regions.len() as u64);
        // SAFETY: the caller's promise, and the call stores a region.
        let region = unsafe {
            Object::open(|it| {
                fi_mr_reg(domain, memory.cast(), bytes, FI_SEND | FI_RECV, 0, key, 0, it, null_mut())
            })
        }?;
        if mode & FI_MR_ENDPOINT != 0 {
            region.bind(&self.endpoint, 0)?;
            region.enable()?;
        }
        self.regions.push(region);
        Ok(())
    }

    /// What the provider knows a region by: null if it needs none registered.
    pub fn descriptor(&self, region: usize) -> *mut c_void {
        // SAFETY: the region is open.
        self.regions.get(region).map_or(null_mut(), |region| unsafe { (*region.raw()).mem_desc })
    }

    /// The context of an operation. Sends have the first slots, and receives the rest.
    pub fn context(&self, slot: usize) -> *mut c_void {
        self.contexts[slot].get().cast()
    }

    /// The slot whose context has this address.
    pub fn slot(&self, context: usize) -> Option<usize> {
        let slot = context.checked_sub(self.contexts.as_ptr().addr())? / size_of::<fi_context2>();
        (slot < self.contexts.len()).then_some(slot)
    }

    /// Adds an address, which has the format and length of this port's, to the address vector.
    pub fn insert(&mut self, address: &Address) -> Outcome<fi_addr_t> {
        let mut name = Name::default();
        bytemuck::cast_slice_mut(&mut name)[..address.name.len()].copy_from_slice(&address.name);
        let mut inserted = fi_addr_t::MAX;
        // SAFETY: the buffer is aligned, and longer than any name.
        let count =
            unsafe { fi_av_insert(self.vector.raw(), name.as_ptr().cast(), 1, &mut inserted, 0, null_mut()) };
        outcome(count)?;
        if count == 1 { Ok(inserted) } else { Err(-libc::EADDRNOTAVAIL) }
    }
}

impl Drop for Port {
    /// The endpoint goes first, since its operations use the regions. A provider that keeps it open for their sake
    /// is asked again once they are closed.
    fn drop(&mut self) {
        // SAFETY: only its drop follows.
        unsafe { self.endpoint.close() }
    }
}

impl Offer {
    /// The failure of a call that concerns no peer.
    pub fn error(&self, call: &str, code: c_int) -> Error {
        let action = format!("use libfabric's {} on {}", self.provider, self.nic.name);
        Error::system(&action, format_args!("{call}: {}", words(code)))
    }
}

/// Room for an endpoint's name, which providers read as a structure.
type Name = [u64; 32];

fn name_of(endpoint: &Object<fid_ep>) -> Outcome<Vec<u8>> {
    let (mut name, mut bytes) = (Name::default(), MOST_NAME_BYTES);
    // SAFETY: the buffer has that length.
    outcome(unsafe { fi_getname(endpoint.raw(), name.as_mut_ptr().cast(), &mut bytes) })?;
    Ok(bytemuck::cast_slice(&name)[..bytes.min(MOST_NAME_BYTES)].into())
}
