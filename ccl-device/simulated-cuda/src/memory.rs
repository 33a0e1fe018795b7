//! A process's allocations, and which GPUs can reach them.

use crate::Result;
use crate::address_space::{AddressSpace, Segment, backing_of, is_on_device};
use crate::table::Table;
use cudarc::driver::sys::CUresult::*;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

/// In every byte of new memory. A flag made of it is ahead of any that a kernel awaits.
pub const GARBAGE: u8 = 0x5a;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Imported,
    /// A file, which only the GPUs reach that it has been opened to.
    Mapped,
    /// The host is given its backing, so that it and the kernels use one address.
    Host,
}

pub struct Allocation {
    pub kind: Kind,
    pub device: usize,
    bytes: usize,
    segment: Segment,
    mapping: Option<(Arc<File>, BTreeSet<usize>)>,
}

/// The contents of an IPC handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Export {
    process: u32,
    segment: i32,
    bytes: usize,
    unused: [u8; 48],
}

pub struct Memory {
    space: AddressSpace,
    allocations: BTreeMap<usize, Allocation>,
    /// Whether GPUs can reach the host's ordinary memory.
    reaches_host: bool,
    /// Pairs of a GPU and another whose memory it can reach.
    pub peer_access: BTreeSet<(usize, usize)>,
    /// The handles of allocations that are mapped apart, and the addresses and lengths that were reserved for them.
    pub files: Table<Arc<File>>,
    pub reservations: BTreeSet<(usize, usize)>,
}

impl Memory {
    pub fn new(reaches_host: bool) -> Result<Self> {
        Ok(Self {
            reaches_host,
            space: AddressSpace::reserve()?,
            allocations: BTreeMap::new(),
            peer_access: BTreeSet::new(),
            files: Table::new(),
            reservations: BTreeSet::new(),
        })
    }

    pub fn allocate(&mut self, kind: Kind, device: usize, bytes: usize) -> Result<usize> {
        if bytes == 0 {
            return Err(CUDA_ERROR_INVALID_VALUE);
        }
        let segment = self.space.create(bytes)?;
        // SAFETY: the segment is new, and this long.
        unsafe { (backing_of(segment.address) as *mut u8).write_bytes(GARBAGE, bytes) };
        Ok(self.insert(Allocation { kind, device, bytes, segment, mapping: None }))
    }

    pub fn export(&self, address: usize) -> Result<Export> {
        let Allocation { bytes, segment, .. } = self.starting_at(address, Kind::Device)?;
        Ok(Export { process: std::process::id(), segment: segment.id, bytes: *bytes, unused: [0; _] })
    }

    pub fn import(&mut self, device: usize, Export { process, segment, bytes, .. }: Export) -> Result<usize> {
        if process == std::process::id() {
            return Err(CUDA_ERROR_INVALID_CONTEXT);
        }
        // SAFETY: the status is plain numbers, and is writable.
        let is_genuine = unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(segment, libc::IPC_STAT, &mut status) == 0 && status.shm_cpid as u32 == process
        };
        if !is_genuine {
            return Err(CUDA_ERROR_INVALID_HANDLE);
        }
        let segment = self.space.attach(segment, bytes)?;
        Ok(self.insert(Allocation { kind: Kind::Imported, device, bytes, segment, mapping: None }))
    }

    pub fn reserve(&mut self, bytes: usize) -> Result<usize> {
        self.space.take(bytes).inspect(|&address| _ = self.reservations.insert((address, bytes)))
    }

    pub fn map(&mut self, device: usize, (address, bytes): (usize, usize), handle: usize) -> Result {
        let file = self.files.get(handle)?.clone();
        let is_free =
            self.reservations.contains(&(address, bytes)) && !self.allocations.contains_key(&address);
        if !is_free || !file.metadata().is_ok_and(|it| it.len() == bytes as u64) {
            return Err(CUDA_ERROR_INVALID_VALUE);
        }
        // SAFETY: the range is reserved, and free.
        let segment = unsafe { Segment::of_file(&file, address, bytes) }?;
        self.insert(Allocation {
            kind: Kind::Mapped,
            device,
            bytes,
            segment,
            mapping: Some((file, [].into())),
        });
        Ok(())
    }

    pub fn open_to(&mut self, address: usize, devices: impl Iterator<Item = usize>) -> Result {
        let mapping = self.allocations.get_mut(&address).and_then(|found| found.mapping.as_mut());
        mapping.map(|(_, users)| users.extend(devices)).ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    pub fn file_at(&self, address: usize) -> Result<Arc<File>> {
        let mapping = self.holding(address, 1).and_then(|found| found.mapping.as_ref());
        mapping.map(|(file, _)| file.clone()).ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    fn insert(&mut self, allocation: Allocation) -> usize {
        let on_device = allocation.segment.address;
        let address = if allocation.kind == Kind::Host { backing_of(on_device) } else { on_device };
        self.allocations.insert(address, allocation);
        address
    }

    fn starting_at(&self, address: usize, kind: Kind) -> Result<&Allocation> {
        self.allocations.get(&address).filter(|found| found.kind == kind).ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    /// The memory stays mapped until the result is dropped.
    pub fn remove(&mut self, address: usize, kind: Kind) -> Result<Allocation> {
        self.starting_at(address, kind)?;
        self.allocations.remove(&address).ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    fn holding(&self, address: usize, bytes: usize) -> Option<&Allocation> {
        let (start, found) = self.allocations.range(..=address).next_back()?;
        (bytes <= found.bytes.checked_sub(address - start)?).then_some(found)
    }

    pub fn can_reach(&self, device: usize, address: usize) -> bool {
        match self.holding(address, 1) {
            Some(Allocation { mapping: Some((_, users)), .. }) => users.contains(&device),
            Some(found) => {
                found.kind == Kind::Host
                    || found.device == device
                    || self.peer_access.contains(&(device, found.device))
            }
            None => self.reaches_host && !is_on_device(address),
        }
    }

    /// The backing of one side of a copy, which is the host's memory or lies within one allocation.
    pub fn resolve(&self, address: usize, bytes: usize) -> Result<usize> {
        let is_valid =
            if is_on_device(address) { self.holding(address, bytes).is_some() } else { address != 0 };
        (is_valid || bytes == 0).then(|| backing_of(address)).ok_or(CUDA_ERROR_INVALID_VALUE)
    }
}
