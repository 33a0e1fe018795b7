//! The one place where a call's bytes are moved.

use ccl_core::plan::Port;
use ccl_device::cpu::{Fold, Kernels, Targets};
use ccl_transport::{Arrival, Channel, Label, Links, Room, Space};
use std::ptr::null_mut;

/// A run of elements that one task can move now.
pub struct Piece<'a> {
    pub count: usize,
    /// The length of the result.
    pub bytes: usize,
    /// What an average is divided by.
    pub ranks: usize,
    /// `None` for a copy.
    pub fold: Option<Fold>,
    pub sources: &'a [*const u8],
    /// The local destination, or null.
    pub target: *mut u8,
    /// Whether the target is written past the cache.
    pub streams: bool,
    /// The peers that get the result, and the room reserved for them.
    pub outgoing: Option<(&'a [Port], Space)>,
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

impl Piece<'_> {
    /// Copies or folds the piece, and sends it on.
    ///
    /// # Safety
    /// The sources, the target and the space must each hold the piece. A destination may be a source,
    /// but must not overlap one in part.
    #[inline(always)]
    pub unsafe fn carry(self, kernels: Kernels, label: Label, links: &mut Links) {
        let Self { count, bytes, ranks, fold, sources, target, streams, mut outgoing } = self;
        let only = |main, stream| Targets { main, mirror: null_mut(), stream };
        let (staged, room) =
            outgoing.map_or((null_mut(), Room::Warm), |(_, space)| (space.data(), space.kind()));
        // SAFETY: the caller vouches for the ranges, which stay as they are until the piece is published.
        unsafe {
            let mut send_from =
                |data| outgoing = outgoing.map(|(ports, space)| (ports, space.elsewhere(data)));
            match &fold {
                Some(fold) if target.is_null() => fold.run(sources, only(staged, false), count, ranks),
                Some(fold) if room == Room::Optional && !streams => {
                    fold.run(sources, only(target, false), count, ranks);
                    send_from(target.cast_const());
                }
                // The fold's stores would fetch each line of the slot, which costs more than a second pass.
                Some(fold) if room == Room::Cold && kernels.stages_without_fetching(bytes) => {
                    fold.run(sources, only(target, false), count, ranks);
                    kernels.stage(target, staged, bytes);
                }
                Some(fold) => {
                    fold.run(sources, Targets { main: target, mirror: staged, stream: streams }, count, ranks)
                }
                None if room == Room::Optional => send_from(sources[0]),
                None if !staged.is_null() => kernels.stage(sources[0], staged, bytes),
                None => {}
            }
        }
        if let Some((ports, space)) = outgoing {
            links.publish(ports, label, space);
        }
        // The local copy comes last, because no peer waits for it. The network may have made it already.
        if fold.is_none() && !target.is_null() && sources[0] != target {
            // SAFETY: likewise.
            unsafe { kernels.copy(sources[0], only(target, streams), bytes) };
        }
    }
}
