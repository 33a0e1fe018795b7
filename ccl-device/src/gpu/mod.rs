//! GPUs, behind one small interface. No vendor's type leaves this module.
//!
//! A back end implements `Driver`. A [`Mesh`] joins the memory of several GPUs, and runs lists of [`Step`]s over
//! it with a kernel in `kernel/`. Where there can be no mesh, a [`Relay`] lets the host do the work in a stream's turn.

mod cuda;
mod driver;
mod kernel;
mod launcher;
mod layout;
mod memory;
mod mesh;
mod pinned;
mod program;
mod relay;
mod stamps;
mod stream;
mod window;

pub use driver::Description;
pub use kernel::SPIRV;
pub use layout::MAX_PEERS;
pub use memory::{Export, Memory};
pub use mesh::{Cause, Geometry, Mesh, Monitor, Report};
pub use program::{Call, Queue, Scalar, Source, Step};
pub use relay::{Mark, Porter, Relay, Switch};
pub use stamps::{Overrun, Stamp, Stamps};
pub use stream::{Event, Graph, Stream, StreamHandle};
pub use window::{Window, WindowKey};

use ccl_core::Result;
use driver::{Driver, Kind};
use std::sync::Arc;

/// A GPU, in the context that the process's other libraries use too.
#[derive(Clone)]
pub struct Device(Arc<dyn Driver>);

impl Device {
    /// How many GPUs this process can use. With no driver or no GPU it fails, and says which.
    pub fn count() -> Result<usize> {
        cuda::count()
    }

    /// The GPU with this number. The first call for each compiles the kernel, which the driver caches on disk.
    pub fn open(ordinal: usize) -> Result<Self> {
        Ok(Self(cuda::open(ordinal)?))
    }

    /// The GPU that the calling thread has selected, as with `cudaSetDevice`, and otherwise the first.
    pub fn current() -> Result<Self> {
        Self::open(cuda::current()?)
    }

    /// What it is.
    pub fn description(&self) -> &Description {
        self.0.description()
    }

    /// Whether its kernels can reach the memory at `address`.
    pub fn can_address(&self, address: *const u8) -> bool {
        self.0.can_address(address.addr())
    }

    fn own(&self, kind: Kind, handle: usize) -> Owned {
        Owned { device: self.clone(), kind, handle }
    }
}

/// Something of the driver's, given back when dropped.
struct Owned {
    device: Device,
    kind: Kind,
    handle: usize,
}

impl Owned {
    fn driver(&self) -> &dyn Driver {
        &*self.device.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle came from this driver, and this is its one owner. A driver that has failed or shut
        // down refuses, and then has nothing left to give back.
        _ = unsafe { self.driver().release(self.kind, self.handle) };
    }
}
