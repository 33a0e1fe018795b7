//! Running a test's body as the ranks of a job, and what the bodies share.

use ccl_core::{ErrorKind, Rank, Result};
use ccl_transport::fabric::mpi::Comm;
use ccl_transport::fabric::{Completion, Endpoint, Packet};
use libloading::Library;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// Set in ranks, to a directory that they share.
const BOARD: &str = "MPI_TEST_BOARD";

/// The length of a receive.
pub const ROOM: usize = 256 * 1024 + 40;

pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: tests/mpi runs these tests"))
}

/// Runs the current test again in each rank, where this calls `body` and returns nothing.
pub fn launch(
    launcher: &str,
    ranks: usize,
    settings: &[(&str, &str)],
    body: impl FnOnce(),
) -> Option<Output> {
    if env::var_os(BOARD).is_some() {
        body();
        return None;
    }
    Some(run_ranks(launcher, ranks, &env::current_exe().unwrap(), settings))
}

/// `launcher` is the variable that names it, and `program` a copy of this one.
pub fn run_ranks(launcher: &str, ranks: usize, program: &Path, settings: &[(&str, &str)]) -> Output {
    let board = tempfile::tempdir().unwrap();
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", "40", &setting(launcher), "-n", &ranks.to_string()]);
    command.arg(program).args(["--include-ignored", "--nocapture", "--exact"]);
    command.arg(thread::current().name().unwrap()).env(BOARD, board.path()).envs(settings.iter().copied());
    command.output().unwrap()
}

/// Fails unless every rank has passed, and the job has ended well.
pub fn expect_success(ranks: usize, output: Option<Output>) {
    if let Some(Output { status, stdout, stderr }) = output {
        let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
        print!("{stdout}{stderr}");
        assert!(status.success(), "{status}");
        assert_eq!(stdout.matches("1 passed").count(), ranks);
    }
}

pub fn on_ranks(ranks: usize, body: impl FnOnce()) {
    expect_success(ranks, launch("MPI_TEST_LAUNCHER", ranks, &[], body));
}

/// As [`on_ranks`], once through MPI's shared memory and once through its sockets.
pub fn on_each_path(ranks: usize, body: impl Fn()) {
    const SOCKETS: &[(&str, &str)] = &[
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("MPIR_CVAR_NOLOCAL", "1"),
        ("I_MPI_FABRICS", "ofi"),
        ("FI_PROVIDER", "tcp"),
        ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    ];
    if let Some(output) = launch("MPI_TEST_LAUNCHER", ranks, &[], &body) {
        expect_success(ranks, Some(output));
        expect_success(ranks, launch("MPI_TEST_LAUNCHER", ranks, SOCKETS, &body));
    }
}

/// Tells other ranks of something, without MPI.
pub fn announce(event: &str) {
    fs::write(PathBuf::from(setting(BOARD)).join(event), "").unwrap();
}

pub fn has_happened(event: &str) -> bool {
    PathBuf::from(setting(BOARD)).join(event).exists()
}

#[track_caller]
pub fn until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(20), "waited too long");
        thread::yield_now();
    }
}

#[track_caller]
pub fn expect_error<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("an error");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// `program.c`, which brings its MPI with it.
#[derive(Clone, Copy)]
pub struct Program(pub &'static Library);

impl Program {
    pub fn load() -> Self {
        // SAFETY: it is our own library, and is never unloaded.
        Self(Box::leak(Box::new(unsafe { Library::new(setting("MPI_TEST_PROGRAM")) }.unwrap())))
    }

    /// Levels count from 0, which is `MPI_THREAD_SINGLE`.
    pub fn at_level(level: c_int) -> Self {
        let program = Self::load();
        // SAFETY: that is the function's type.
        let initialize = unsafe { program.0.get::<extern "C" fn(c_int) -> c_int>("initialize") }.unwrap();
        assert_eq!(initialize(level), 1);
        program
    }

    /// Calls one of the functions that return whether all is well.
    pub fn check(self, name: &str) {
        // SAFETY: that is their type.
        assert_eq!(unsafe { self.0.get::<extern "C" fn() -> c_int>(name) }.unwrap()(), 1, "{name}");
    }

    /// Calls one of the functions that return a communicator's address.
    pub fn communicator(self, name: &str) -> *const c_void {
        // SAFETY: that is their type.
        unsafe { self.0.get::<extern "C" fn() -> *const c_void>(name) }.unwrap()()
    }
}

/// An endpoint with receives posted. Its memory is never freed.
pub struct Station {
    pub endpoint: Box<dyn Endpoint>,
    rooms: Vec<&'static mut [u8]>,
    pub unsent: usize,
    pub inbox: Vec<Vec<u8>>,
    next_ticket: usize,
}

impl Station {
    pub fn new(comm: &Comm, receives: usize) -> Self {
        let rooms = (0..receives).map(|_| vec![0; ROOM].leak()).collect();
        let endpoint = comm.endpoint().unwrap();
        let mut station = Self { endpoint, rooms, unsent: 0, inbox: Vec::new(), next_ticket: 0 };
        (0..receives).for_each(|ticket| station.post(ticket));
        station
    }

    fn post(&mut self, ticket: usize) {
        let room = packet(self.rooms[ticket], ticket);
        // SAFETY: the room is read only after its completion.
        until(|| unsafe { self.endpoint.receive(room) }.unwrap());
    }

    /// Tickets are not reused, so there may be only so many sends between two flushes.
    pub fn send(&mut self, peer: Rank, bytes: Vec<u8>) {
        let packet = packet(bytes.leak(), self.next_ticket);
        assert!(self.next_ticket < self.endpoint.limits().sends);
        (self.unsent, self.next_ticket) = (self.unsent + 1, self.next_ticket + 1);
        // SAFETY: the packet never changes.
        until(|| unsafe { self.endpoint.send(peer, packet) }.unwrap());
    }

    pub fn poll(&mut self) {
        let mut completions = Vec::new();
        self.endpoint.poll(&mut completions).unwrap();
        for completion in completions {
            match completion {
                Completion::Sent { .. } => self.unsent -= 1,
                Completion::Received { ticket, bytes } => {
                    self.inbox.push(self.rooms[ticket][..bytes].to_vec());
                    self.post(ticket);
                }
                failure => panic!("{failure:?}"),
            }
        }
    }

    /// Waits for all sends, and for this many packets, which it returns sorted.
    pub fn flush(&mut self, packets: usize) -> Vec<Vec<u8>> {
        until(|| {
            self.poll();
            self.unsent == 0 && self.inbox.len() >= packets
        });
        self.next_ticket = 0;
        self.inbox.sort();
        std::mem::take(&mut self.inbox)
    }
}

pub fn packet(memory: &mut [u8], ticket: usize) -> Packet {
    Packet { data: memory.as_mut_ptr(), bytes: memory.len(), region: 0, ticket }
}

/// Sends packets of many lengths between all ranks, and checks what arrives.
pub fn exchange(comm: &Comm, salt: u8) {
    const LENGTHS: [usize; 7] = [40, 41, 1000, 4097, 20_000, 70_001, ROOM];
    let content = |from: Rank, to: Rank, length: usize| -> Vec<u8> {
        let mut random =
            fastrand::Rng::with_seed((length << 24 | from << 16 | to << 8) as u64 | u64::from(salt));
        std::iter::repeat_with(|| random.u8(..)).take(length).collect()
    };
    let mut station = Station::new(comm, 8);
    let mut expected = Vec::new();
    for peer in 0..comm.size() {
        for length in LENGTHS {
            station.send(peer, content(comm.rank(), peer, length));
            expected.push(content(peer, comm.rank(), length));
        }
    }
    expected.sort();
    assert!(station.flush(expected.len()) == expected);
    assert!(station.endpoint.close());
}
