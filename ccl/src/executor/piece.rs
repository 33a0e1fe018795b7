//! The one place where a call's bytes are moved.

use super::crew::Crew;
use super::operation::PerSource;
use ccl_core::plan::Port;
use ccl_device::cpu::{Fold, Kernels, Targets};
use ccl_transport::{Arrival, Channel, Label, Links, Room, Space};
use std::ptr::{null_mut, with_exposed_provenance_mut};

/// A run of elements that one task can move now.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub count: usize,
    /// The length of the result.
    pub bytes: usize,
    /// What an average is divided by.
    pub ranks: usize,
    /// `None` for a copy.
    pub fold: Option<&'a Fold>,
    pub sources: &'a [*const u8],
    /// The local destination, or null.
    pub target: *mut u8,
    /// Whether the target is written past the cache.
    pub streams: bool,
    /// The room reserved for the peers that get the result.
    pub space: Option<Space>,
}

/// The places in peers' buffers that get a piece's result too.
#[derive(Clone, Copy)]
pub struct Copies<'a> {
    addresses: &'a [usize],
    /// How far after each of them the piece starts.
    offset: usize,
    streams: bool,
}

impl<'a> Copies<'a> {
    #[inline]
    pub fn new(addresses: &'a [usize], streams: bool) -> Self {
        Self { addresses, offset: 0, streams }
    }
}

/// Room for `bytes` of a result. If it can, the result takes the place of `reusable`, which is already in this
/// core's cache. That must be a source of a fold whose result has the same width.
#[inline(always)]
pub fn reserve(
    links: &mut Links,
    ports: &[Port],
    channel: Channel,
    reusable: Option<&mut Arrival>,
    bytes: usize,
) -> Option<Space> {
    if let Some(arrival) = reusable.filter(|arrival| arrival.bytes() == bytes)
        && let Some(space) = links.reserve_over(ports, arrival)
    {
        return Some(space);
    }
    links.reserve(ports, channel, bytes)
}

/// All of these have the same terms. The sources, the target and the space must each hold the piece. A destination
/// may be a source, but must not overlap one in part.
impl Piece<'_> {
    /// Copies or folds the piece, and sends it on.
    #[inline(always)]
    pub unsafe fn carry(&self, kernels: Kernels, ports: &[Port], label: Label, links: &mut Links) {
        // SAFETY: the terms are the same.
        unsafe {
            self.write(kernels);
            self.send(ports, label, links);
            // The local copy comes last, because no peer waits for it.
            self.keep(kernels);
        }
    }

    /// Where the network can read the result, so that it need not be written to the space.
    #[inline(always)]
    fn lies_at(&self) -> Option<*const u8> {
        self.space.filter(|space| space.kind() == Room::Optional)?;
        match self.fold {
            None => Some(self.sources[0]),
            Some(_) => (!self.target.is_null() && !self.streams).then_some(self.target.cast_const()),
        }
    }

    /// Fills the space, and for a fold the target too.
    #[inline(always)]
    unsafe fn write(&self, kernels: Kernels) {
        let Self { count, bytes, ranks, fold, sources, target, streams, space } = *self;
        let space = space.filter(|_| self.lies_at().is_none());
        let (staged, room) = space.map_or((null_mut(), Room::Warm), |space| (space.data(), space.kind()));
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            match fold {
                Some(fold) if target.is_null() => {
                    fold.run(sources, Targets::only(staged, false), count, ranks)
                }
                // The fold's stores would fetch each line of the slot, which costs more than a second pass.
                Some(fold) if room == Room::Cold && kernels.stages_without_fetching(bytes) => {
                    fold.run(sources, Targets::only(target, false), count, ranks);
                    kernels.stage(target, staged, bytes);
                }
                Some(fold) => {
                    fold.run(sources, Targets { main: target, mirror: staged, stream: streams }, count, ranks)
                }
                None if !staged.is_null() => kernels.stage(sources[0], staged, bytes),
                None => {}
            }
        }
    }

    /// Publishes the space, once it has been written.
    #[inline(always)]
    pub unsafe fn send(&self, ports: &[Port], label: Label, links: &mut Links) {
        if let Some(space) = self.space {
            // SAFETY: the result stays where it is until this has returned.
            links.publish(
                ports,
                label,
                self.lies_at().map_or(space, |data| unsafe { space.elsewhere(data) }),
            );
        }
    }

    /// Fills the target of a copy, unless the network has done so.
    #[inline(always)]
    pub unsafe fn keep(&self, kernels: Kernels) {
        if self.fold.is_none() && !self.target.is_null() && self.sources[0] != self.target {
            // SAFETY: the caller vouches for the ranges.
            unsafe { kernels.copy(self.sources[0], Targets::only(self.target, self.streams), self.bytes) };
        }
    }

    /// Makes the copies, of a result that has been written. A fold must have a target.
    #[inline]
    pub unsafe fn spread(&self, kernels: Kernels, copies: Copies) {
        let result = if self.fold.is_some() { self.target.cast_const() } else { self.sources[0] };
        for to in copies.addresses.iter().map(|&it| with_exposed_provenance_mut(it + copies.offset)) {
            // SAFETY: the terms hold for the copies too.
            unsafe {
                if copies.streams {
                    kernels.copy(result, Targets::only(to, true), self.bytes)
                } else {
                    kernels.stage(result, to, self.bytes)
                }
            }
        }
    }

    /// All but the sending.
    #[inline]
    pub unsafe fn fill(&self, kernels: Kernels, copies: Copies) {
        // SAFETY: the terms are the same.
        unsafe {
            self.write(kernels);
            self.spread(kernels, copies);
            self.keep(kernels);
        }
    }

    /// [`fill`](Self::fill), in so many parts side by side. `widths` are those of the
    /// elements that it reads and writes, and `fold` makes its fold for another thread.
    pub unsafe fn share(
        &self,
        kernels: Kernels,
        copies: Copies,
        (crew, parts): (&mut Crew, usize),
        (read, written): (usize, usize),
        fold: &(dyn Fn() -> Option<Fold> + Sync),
    ) {
        struct Shared<'a>(&'a Piece<'a>);
        // SAFETY: each part touches only its own elements, and makes its own fold.
        unsafe impl Sync for Shared<'_> {}
        let (shared, each) = (&Shared(self), self.count.div_ceil(parts).next_multiple_of(64));
        crew.share(self.count.div_ceil(each), &|part| {
            let (&Shared(whole), start) = (shared, part * each);
            let (count, fold) = (each.min(whole.count - start), fold());
            let sources: PerSource<_> =
                whole.sources.iter().map(|it| it.wrapping_add(start * read)).collect();
            let target =
                if whole.target.is_null() { null_mut() } else { whole.target.wrapping_add(start * written) };
            let (bytes, space) = (count * written, whole.space.map(|it| it.skip(start * written)));
            let part =
                Piece { count, bytes, fold: fold.as_ref(), sources: &sources, target, space, ..*whole };
            // SAFETY: it lies within the piece.
            unsafe { part.fill(kernels, Copies { offset: start * written, ..copies }) };
        });
    }
}
