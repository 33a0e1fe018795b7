//! MPI, through a plug-in that is built for each ABI and loaded at run time.

mod comm;
mod direct;
mod endpoint;
mod gate;
mod launcher;
mod library;
mod nudge;
mod plugin;
mod table;

pub use comm::Comm;
pub use direct::Direct;
pub(crate) use library::Phase;
pub use nudge::nudge;
pub(crate) use nudge::set_meeting;

use ccl_core::{Error, ErrorKind, Rank, Result};
use gate::Gate;
use launcher::Launcher;
use library::Library;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;
use table::{Code, Place, Table};

/// A process can initialise MPI only once.
static MPI: OnceLock<Mpi> = OnceLock::new();
/// Held while MPI is looked for or started.
static STARTING: Mutex<()> = Mutex::new(());

/// The least `MPI_TAG_UB` that the standard allows, plus one.
const TAGS: u32 = 1 << 15;

/// What links over MPI call their network.
pub(crate) const NETWORK: &str = "MPI";

/// Whether the program's thread level lets only one thread call MPI.
pub(crate) fn is_bound_to_a_thread() -> bool {
    MPI.get().is_some_and(|mpi| mpi.gate.is_bound_to_a_thread())
}

/// The MPI of this process.
pub struct Mpi {
    table: &'static Table,
    gate: Gate,
    world: Place,
    version: String,
}

impl Mpi {
    /// Whether an MPI library is in the process, initialised or not.
    pub fn is_loaded() -> bool {
        !Library::loaded().is_empty()
    }

    /// How far the process's MPI has come, if it has one. Any thread may ask, and no plug-in is needed.
    pub(crate) fn phase() -> Option<Phase> {
        Library::loaded().iter().map(Library::phase).max_by_key(|&phase| phase as u8)
    }

    /// The MPI that has been initialised and not finalised, if there is one.
    ///
    /// It fails if that has no plug-in, runs under another MPI's launcher, or may not be called from this thread.
    pub fn running() -> Result<Option<&'static Self>> {
        let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        Self::find()
    }

    /// The running MPI, or else the launcher's, which is then initialised, and finalised at a successful exit.
    pub fn start() -> Result<&'static Self> {
        let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(mpi) = Self::find()? {
            return Ok(mpi);
        }
        let launcher = Launcher::detect();
        let library = Library::loaded().pop().map_or_else(|| launcher.load_library(), Ok)?;
        if library.phase() == Phase::Finalized {
            return Err(gate::finalized());
        }
        launcher.check_library(&library)?;
        let table = plugin::load(&library)?;
        // SAFETY: MPI has not been initialised, and `STARTING` keeps our other threads out.
        let code = unsafe { (table.initialize)() };
        if code != table::SUCCESS {
            return Err(Error::system("initialise MPI", format_args!("error {code} from {library}")));
        }
        let mpi = Self::attach(&library, table)?;
        // SAFETY: `attach` has pinned the handler's code, which ignores its argument.
        unsafe { on_exit(finalize_at_exit, std::ptr::null_mut()) };
        launcher.check_world(mpi).map(|()| mpi)
    }

    fn find() -> Result<Option<&'static Self>> {
        let Some(library) = Library::loaded().into_iter().find(|it| it.phase() == Phase::Running) else {
            return Ok(None);
        };
        let mpi = MPI.get().map_or_else(|| Self::attach(&library, plugin::load(&library)?), Ok)?;
        Launcher::detect().check_world(mpi).map(|()| Some(mpi))
    }

    fn attach(library: &Library, table: &'static Table) -> Result<&'static Self> {
        // SAFETY: MPI is running.
        let gate = Gate::new(unsafe { (table.threads)() })?;
        let mut mpi = Self { table, gate, world: Place::default(), version: library.version() };
        plugin::pin_own_code();
        // SAFETY: making the gate has shown that this thread may call MPI.
        let code = unsafe { (table.attach)(before_finalize, &mut mpi.world) };
        mpi.check(code, format_args!("attach to MPI"))?;
        Ok(MPI.get_or_init(|| mpi))
    }

    /// This process's rank in `MPI_COMM_WORLD`, and the size of that.
    pub fn world(&self) -> (Rank, usize) {
        (self.world.rank as Rank, self.world.size as usize)
    }

    /// The library's name and version, on one line.
    pub fn version(&self) -> String {
        self.version.clone()
    }

    /// A communicator of these ranks of the world, in this order. All of them must call, and no others.
    ///
    /// Calls that run at the same time in one process need tags that differ in their low 15 bits.
    pub fn subset(&'static self, world_ranks: &[Rank], tag: u32) -> Result<Comm> {
        self.check_subset(world_ranks)?;
        let ranks: Vec<_> = world_ranks.iter().map(|&rank| rank as c_int).collect();
        let (size, tag) = (ranks.len() as c_int, (tag % TAGS) as c_int);
        // SAFETY: `Comm::new` holds the gate, and the ranks are distinct and in the world.
        Comm::new(self, |context, place| unsafe {
            (self.table.subset)(ranks.as_ptr(), size, tag, context, place)
        })
    }

    /// MPI would report these faults to the program's error handler, which by default ends the job.
    fn check_subset(&self, world_ranks: &[Rank]) -> Result<()> {
        let (own, size) = self.world();
        let mut sorted = world_ranks.to_vec();
        sorted.sort_unstable();
        let fault = if let Some(rank) = sorted.last().filter(|&&last| last >= size) {
            format!("has rank {rank}, but the world's ranks are 0 to {}", size - 1)
        } else if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            format!("has rank {} twice", pair[0])
        } else if !sorted.contains(&own) {
            format!("lacks the caller, rank {own}")
        } else {
            return Ok(());
        };
        Err(Error::argument(format_args!("the subset of MPI_COMM_WORLD {fault}")))
    }

    /// A private communicator with the ranks of the program's. All of them must call.
    ///
    /// # Safety
    /// `comm` must be null, which is refused, or the address of a valid `MPI_Comm` or of `MPI_COMM_NULL`.
    pub unsafe fn duplicate(&'static self, comm: *const c_void) -> Result<Comm> {
        if comm.is_null() {
            return Err(Error::argument("the address of the MPI communicator is NULL"));
        }
        // SAFETY: `Comm::new` holds the gate, and the caller vouches for the address.
        Comm::new(self, |context, place| unsafe { (self.table.duplicate)(comm, context, place) })
    }

    /// A private communicator with the ranks of `MPI_COMM_WORLD`. All of them must call.
    pub fn duplicate_world(&'static self) -> Result<Comm> {
        // SAFETY: `Comm::new` holds the gate.
        Comm::new(self, |context, place| unsafe { (self.table.duplicate)(std::ptr::null(), context, place) })
    }

    /// The caller must hold the gate.
    #[inline]
    fn check(&self, code: Code, action: std::fmt::Arguments) -> Result<()> {
        if code == table::SUCCESS { Ok(()) } else { Err(self.error(code, action)) }
    }

    /// The caller must hold the gate.
    #[cold]
    fn error(&self, code: Code, action: std::fmt::Arguments) -> Error {
        match code {
            table::NULL_COMMUNICATOR => Error::argument("the MPI communicator is MPI_COMM_NULL"),
            table::INTERCOMMUNICATOR => Error::argument("the MPI communicator is an intercommunicator"),
            _ => {
                let mut text = [0; table::TEXT_BYTES];
                // SAFETY: the caller holds the gate.
                let length = unsafe { (self.table.describe)(code, &mut text) };
                let text = one_line(&String::from_utf8_lossy(&text[..length]));
                Error::new(ErrorKind::System, format_args!("cannot {action}: {text}"))
            }
        }
    }

    /// Ends our use of MPI. Returns false if it had ended, or if another thread stays inside for too long.
    fn close(&self, patience: Duration) -> bool {
        // SAFETY: the gate is held, and lets no call in afterwards.
        self.gate.close(patience, || unsafe { (self.table.release_all)() })
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

extern "C" fn before_finalize() {
    if let Some(mpi) = MPI.get() {
        mpi.close(Duration::MAX);
    }
}

/// `MPI_Finalize` waits for all ranks, so a failing rank leaves without it, and the launcher ends the others.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    if let Some(mpi) = MPI.get().filter(|mpi| status == 0 && mpi.close(Duration::from_secs(1))) {
        // SAFETY: we initialised MPI, nobody has finalised it, and none of our calls is inside.
        unsafe { (mpi.table.finalize)() };
    }
}

unsafe extern "C" {
    /// glibc's `atexit` that passes the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}
