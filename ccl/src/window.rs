//! Memory that all ranks register together, so that each can point into its neighbours'.

use crate::executor::Executor;
use crate::{Call, Communicator};
use bytemuck::{Pod, Zeroable};
use ccl_core::{Element, Error, ErrorKind, Rank, Result};
use ccl_transport::heap::courier::{self, Address, Mailbox};
use ccl_transport::heap::{self, Location, Mapping};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{NonNull, slice_from_raw_parts_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// One rank's part of some memory that all ranks have registered. It derefs to that part.
///
/// Where a part lies in a [`SharedBuffer`](crate::SharedBuffer), the ranks on its host have mapped it. They read it
/// directly from the first call on, even from another container, and can [point](Self::peer) into it.
///
/// ```
/// # ccl::Communicator::run_threads(2, |world| {
/// let mut buffer = ccl::SharedBuffer::<u32>::zeroed(100)?;
/// let mut window = world.window(&mut buffer)?;
/// window[7] = 40 + world.rank() as u32;
/// world.barrier()?;
/// // SAFETY: between the barriers the peer's part is neither written nor freed.
/// let theirs = unsafe { (*window.peer(1 - world.rank())?)[7] };
/// world.barrier()?;
/// assert_eq!(theirs, 41 - world.rank() as u32);
/// # Ok(()) }).unwrap();
/// ```
pub struct Window<'a, T> {
    own: *mut [T],
    rank: Rank,
    size: usize,
    neighbours: Vec<Rank>,
    /// For each neighbour.
    parts: Vec<(Part, Option<Arc<Mapping>>)>,
    data: PhantomData<&'a mut [T]>,
}

// SAFETY: it is a mutable slice, and mappings that no thread is special to.
unsafe impl<T: Element> Send for Window<'_, T> {}
// SAFETY: likewise.
unsafe impl<T: Element> Sync for Window<'_, T> {}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Part {
    /// Zeroes for ordinary memory.
    location: Location,
    bytes: usize,
}

impl Communicator {
    /// The ranks that share memory with this one, itself included, in rising order.
    pub fn neighbours(&self) -> &[Rank] {
        self.executor.roster.neighbours()
    }

    /// Registers `data` as this rank's part of a window. All ranks must call it. Their parts may be of any length
    /// and kind of memory. The window is dropped by each rank alone, before or after the communicator.
    pub fn window<'a, T: Element>(&self, data: &'a mut [T]) -> Result<Window<'a, T>> {
        self.register(data).map_err(|error| self.executor.fail(error))
    }

    /// [`window`](Self::window) for the `bytes` at `start`, which may be null if there are none.
    ///
    /// # Safety
    /// Whenever the window is dereferenced, the bytes must be valid as a mutable slice.
    pub unsafe fn window_at(&self, start: *mut u8, bytes: usize) -> Result<Window<'static, u8>> {
        if start.is_null() && bytes > 0 {
            return Err(Error::argument("the window's buffer is NULL"));
        }
        let start = NonNull::new(start).unwrap_or(NonNull::dangling()).as_ptr();
        self.register(slice_from_raw_parts_mut(start, bytes)).map_err(|error| self.executor.fail(error))
    }

    fn register<'a, T: Element>(&self, own: *mut [T]) -> Result<Window<'a, T>> {
        let (executor, neighbours, bytes) = (&*self.executor, self.neighbours(), own.len() * size_of::<T>());
        let [location] = heap::locate([(own.cast(), bytes)]);
        // Or else a neighbour could put an older arena back in its place.
        location.iter().try_for_each(|location| executor.offer(location))?;
        let location = location.unwrap_or(Location::zeroed());
        let all = executor.gather_all(Part { location, bytes })?;
        let locations = Vec::from_iter(neighbours.iter().map(|&peer| all[peer].location));
        let map_all = || -> Result<Vec<_>> {
            neighbours
                .iter()
                .zip(&locations)
                .map(|(&peer, location)| executor.map_arena(peer, location))
                .collect()
        };
        let mut mappings = map_all()?;
        let missing =
            locations.iter().zip(&mappings).filter(|(it, mapping)| it.card.is_some() && mapping.is_none());
        let missing = Vec::from_iter(missing.map(|(location, _)| *location));
        let mailbox = (!missing.is_empty()).then(Mailbox::open).transpose()?;
        // No rank frees its part before all have been here.
        let addresses = executor.gather_all(mailbox.as_ref().map_or(Address::default(), |it| it.address))?;
        if addresses.iter().any(|&address| address != Address::default()) {
            let wanting = neighbours.iter().filter(|&&peer| location.card.is_some() && peer != self.rank());
            let wanting = wanting.map(|&peer| addresses[peer]).filter(|&it| it != Address::default());
            let _held = exchange(executor, (&location, wanting.collect()), (mailbox, missing))?;
            mappings = map_all()?;
            executor.run(&Call::barrier())?;
        }
        let parts = neighbours.iter().map(|&peer| all[peer]).zip(mappings).collect();
        let (rank, size, neighbours) = (self.rank(), self.size(), neighbours.into());
        Ok(Window { own, rank, size, neighbours, parts, data: PhantomData })
    }
}

/// Sends this rank's arena to those `wanting` it, and maps the `missing` ones as they come.
fn exchange(
    executor: &Executor,
    (own, mut wanting): (&Location, Vec<Address>),
    (mailbox, mut missing): (Option<Mailbox>, Vec<Location>),
) -> Result<Vec<Arc<Mapping>>> {
    let mut mappings = Vec::new();
    keep_trying(executor, || {
        while let Some(address) = wanting.last()
            && courier::deliver(own, address)?
        {
            wanting.pop();
        }
        while let Some(mailbox) = &mailbox
            && let Some((index, mapping)) = mailbox.take(missing.iter().map(|it| it.card))?
        {
            // Ranks that are threads of one process may share an arena.
            let card = missing[index].card;
            missing.retain(|it| it.card != card);
            mappings.push(mapping);
        }
        Ok(wanting.is_empty() && missing.is_empty())
    })?;
    Ok(mappings)
}

/// Repeats a step of registering until it is done, or a rank has gone.
pub(crate) fn keep_trying(executor: &Executor, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done()? {
        executor.check_all_present("the registering of a window", started.elapsed())?;
        std::thread::sleep(Duration::from_micros(200).max(started.elapsed() / 16).min(ccl_transport::TICK));
    }
    Ok(())
}

impl<T: Element> Window<'_, T> {
    /// As [`Communicator::neighbours`].
    pub fn neighbours(&self) -> &[Rank] {
        &self.neighbours
    }

    /// Where `rank`'s part lies in this process. That rank must be this one, or a neighbour whose part is in a
    /// [`SharedBuffer`](crate::SharedBuffer).
    ///
    /// The pointer is valid until this window is dropped or that rank frees its buffer. The ranks must order their
    /// reads and writes, as with a barrier.
    pub fn peer(&self, rank: Rank) -> Result<*mut [T]> {
        if rank >= self.size {
            return Err(Error::argument(format_args!(
                "peer is {rank}, but the ranks are 0 to {}",
                self.size - 1
            )));
        }
        if rank == self.rank {
            return Ok(self.own);
        }
        let refuse = |why| Error::new(ErrorKind::InvalidUsage, format_args!("rank {rank} {why}"));
        let index =
            self.neighbours.binary_search(&rank).map_err(|_| refuse("shares no memory with this rank"))?;
        let (Part { location, bytes }, mapping) = &self.parts[index];
        let start = mapping.as_ref().and_then(|it| it.at(location.offset, *bytes));
        let start = start.ok_or_else(|| refuse("registered ordinary memory, which only it can point to"))?;
        Ok(slice_from_raw_parts_mut(start.cast(), bytes / size_of::<T>()))
    }
}

impl<T: Element> Deref for Window<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the window borrows it, or its maker vouches for it.
        unsafe { &*self.own }
    }
}

impl<T: Element> DerefMut for Window<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: likewise.
        unsafe { &mut *self.own }
    }
}

impl<T: Element> AsRef<[T]> for Window<'_, T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element> AsMut<[T]> for Window<'_, T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}
