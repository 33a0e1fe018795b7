//! A communicator's unfinished packets. Each unsafe method needs a thread that may call MPI.
//!
//! To drain, the ranks add up how many packets each was sent, and each then receives those that it lacks.

use crate::check;
use crate::table::{Code, Event, RECEIVES, SENDS, SUCCESS};
use mpi::ffi::{self, MPI_Comm, MPI_Request, MPI_Status};
use std::ffi::c_int;
use std::time::{Duration, Instant};

/// The communicator is private, so one tag serves.
const TAG: c_int = 0;
/// How long a cancellation waits for packets that are under way.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Task {
    Send { peer: c_int, ticket: usize },
    Receive { ticket: usize, is_withdrawn: bool },
    Count,
}

/// Memory for a packet.
struct Room {
    data: *mut u8,
    bytes: c_int,
    ticket: usize,
}

/// It must not move once it has retired, because MPI writes to `due`.
pub struct Queue {
    comm: MPI_Comm,
    /// Has no gaps, since a poll takes time for each entry.
    requests: Vec<MPI_Request>,
    /// One for each request.
    tasks: Vec<Task>,
    /// The rooms that are posted only once a probe has found a packet's sender. `None` where wildcards work.
    unposted: Option<Vec<Room>>,
    /// Room for a poll's results.
    finished: Vec<c_int>,
    statuses: Vec<MPI_Status>,
    events: Vec<Event>,
    sent_to: Vec<u64>,
    received: u64,
    /// The packets that all ranks have sent to this one.
    due: u64,
    stray: Vec<u8>,
    failure: Code,
}

impl Queue {
    pub fn new(comm: MPI_Comm, size: usize) -> Self {
        let most = SENDS + RECEIVES;
        Self {
            comm,
            requests: Vec::with_capacity(most),
            tasks: Vec::with_capacity(most),
            unposted: loses_wildcard_receives().then(|| Vec::with_capacity(RECEIVES)),
            finished: Vec::with_capacity(most),
            statuses: Vec::with_capacity(most),
            events: Vec::with_capacity(most),
            sent_to: vec![0; size],
            received: 0,
            due: 0,
            stray: Vec::new(),
            failure: SUCCESS,
        }
    }

    fn start(&mut self, task: Task, call: impl FnOnce(&mut MPI_Request) -> Code) -> Code {
        // SAFETY: it is a constant.
        let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
        check!(call(&mut request));
        self.requests.push(request);
        self.tasks.push(task);
        SUCCESS
    }

    pub unsafe fn send(&mut self, peer: c_int, data: *const u8, bytes: c_int, ticket: usize) -> Code {
        let comm = self.comm;
        // SAFETY: the caller keeps the packet until its event.
        check!(self.start(Task::Send { peer, ticket }, |request| unsafe {
            ffi::MPI_Isend(data.cast(), bytes, ffi::RSMPI_UINT8_T, peer, TAG, comm, request)
        }));
        if let Some(sent) = self.sent_to.get_mut(peer as usize) {
            *sent += 1;
        }
        SUCCESS
    }

    pub unsafe fn receive(&mut self, data: *mut u8, bytes: c_int, ticket: usize) -> Code {
        let room = Room { data, bytes, ticket };
        let Some(unposted) = &mut self.unposted else {
            // SAFETY: the caller keeps the room until its event.
            return unsafe { self.post(room, ffi::RSMPI_ANY_SOURCE) };
        };
        unposted.push(room);
        SUCCESS
    }

    unsafe fn post(&mut self, Room { data, bytes, ticket }: Room, sender: c_int) -> Code {
        let comm = self.comm;
        // SAFETY: the caller keeps the room until its event.
        self.start(Task::Receive { ticket, is_withdrawn: false }, |request| unsafe {
            ffi::MPI_Irecv(data.cast(), bytes, ffi::RSMPI_UINT8_T, sender, TAG, comm, request)
        })
    }

    /// The status of a packet that has arrived and has no receive, if there is one.
    unsafe fn probe(&self) -> Result<Option<MPI_Status>, Code> {
        let mut has_arrived = 0;
        // SAFETY: zero is a valid status, and the caller may call MPI.
        unsafe {
            let mut status = std::mem::zeroed();
            match ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, TAG, self.comm, &mut has_arrived, &mut status) {
                SUCCESS => Ok((has_arrived != 0).then_some(status)),
                code => Err(code),
            }
        }
    }

    pub unsafe fn poll(&mut self) -> Result<&[Event], Code> {
        // SAFETY: the caller may call MPI, and keeps each room until its event.
        unsafe {
            while self.unposted.as_ref().is_some_and(|rooms| !rooms.is_empty())
                && let Some(status) = self.probe()?
                && let Some(room) = self.unposted.as_mut().and_then(Vec::pop)
            {
                match self.post(room, status.MPI_SOURCE) {
                    SUCCESS => {}
                    code => return Err(code),
                }
            }
        }
        let (posted, mut count) = (self.requests.len(), 0);
        self.events.clear();
        self.finished.reserve(posted);
        self.statuses.reserve(posted);
        let (finished, statuses) = (self.finished.as_mut_ptr(), self.statuses.as_mut_ptr());
        // SAFETY: both arrays have room for every request.
        let code = unsafe {
            ffi::MPI_Testsome(posted as c_int, self.requests.as_mut_ptr(), &mut count, finished, statuses)
        };
        // With no request, the count is `MPI_UNDEFINED`, which is negative.
        if count <= 0 {
            return if code == SUCCESS { Ok(&[]) } else { Err(code) };
        }
        for result in 0..count as usize {
            // SAFETY: MPI has written this many results. It sets their error fields only if one has failed.
            unsafe {
                let status = statuses.add(result);
                let code = if code == SUCCESS { SUCCESS } else { (*status).MPI_ERROR };
                self.finish(*finished.add(result) as usize, status, code);
            }
        }
        for index in (0..posted).rev() {
            // SAFETY: it is a constant.
            if self.requests[index] == unsafe { ffi::RSMPI_REQUEST_NULL } {
                self.requests.swap_remove(index);
                self.tasks.swap_remove(index);
            }
        }
        Ok(&self.events)
    }

    unsafe fn finish(&mut self, index: usize, status: *const MPI_Status, code: Code) {
        // SAFETY: the status is that of this finished request.
        unsafe {
            // Open MPI leaves a failed request for its owner to free.
            if self.requests[index] != ffi::RSMPI_REQUEST_NULL {
                ffi::MPI_Request_free(&mut self.requests[index]);
            }
            match self.tasks[index] {
                Task::Send { peer, ticket } => {
                    self.events.push(Event { ticket, code, peer, bytes: 0, is_send: true });
                }
                Task::Receive { ticket, is_withdrawn } => {
                    let (mut is_cancelled, mut bytes) = (0, 0);
                    if is_withdrawn {
                        ffi::MPI_Test_cancelled(status, &mut is_cancelled);
                    } else if code == SUCCESS {
                        ffi::MPI_Get_count(status, ffi::RSMPI_UINT8_T, &mut bytes);
                    }
                    self.received += u64::from(is_cancelled == 0);
                    self.events.push(Event {
                        ticket,
                        code,
                        peer: (*status).MPI_SOURCE,
                        bytes,
                        is_send: false,
                    });
                }
                Task::Count => self.failure = code,
            }
        }
    }

    unsafe fn withdraw_receives(&mut self) {
        self.unposted.iter_mut().for_each(Vec::clear);
        for (request, task) in self.requests.iter_mut().zip(&mut self.tasks) {
            if let Task::Receive { is_withdrawn: is_withdrawn @ false, .. } = task {
                *is_withdrawn = true;
                // SAFETY: the request is unfinished, and has not been cancelled.
                unsafe { ffi::MPI_Cancel(request) };
            }
        }
    }

    /// Returns whether every packet has finished.
    pub unsafe fn cancel(&mut self) -> bool {
        let start = Instant::now();
        // SAFETY: the caller may call MPI.
        unsafe {
            self.withdraw_receives();
            while self.poll().is_ok() && !self.requests.is_empty() && start.elapsed() < GRACE {
                std::thread::yield_now();
            }
        }
        self.requests.is_empty()
    }

    /// Starts to drain. No packet may be posted afterwards.
    pub unsafe fn retire(&mut self) {
        let (comm, sent_to, due) = (self.comm, self.sent_to.as_ptr().cast(), (&raw mut self.due).cast());
        // SAFETY: there is a count for each rank, and the queue stays in place until it has drained.
        unsafe {
            self.withdraw_receives();
            self.failure = self.start(Task::Count, |request| {
                ffi::MPI_Ireduce_scatter_block(
                    sent_to,
                    due,
                    1,
                    ffi::RSMPI_UINT64_T,
                    ffi::RSMPI_SUM,
                    comm,
                    request,
                )
            });
        }
    }

    /// Returns whether nothing is left, without waiting.
    pub unsafe fn drain(&mut self) -> Result<bool, Code> {
        loop {
            // SAFETY: the caller may call MPI.
            unsafe { self.poll() }?;
            if self.failure != SUCCESS {
                return Err(self.failure);
            }
            // Sends may be waiting for a peer to drain, as the peer's may for this rank.
            if !self.tasks.iter().all(|task| matches!(task, Task::Send { .. })) {
                return Ok(false);
            }
            if self.received >= self.due {
                return Ok(self.tasks.is_empty());
            }
            let posted = self.tasks.len();
            // SAFETY: no receive is unfinished.
            self.failure = unsafe { self.receive_stray() };
            if self.failure == SUCCESS && self.tasks.len() == posted {
                return Ok(false);
            }
        }
    }

    /// Posts a receive for a packet that has arrived, if one has. No other receive may be unfinished.
    unsafe fn receive_stray(&mut self) -> Code {
        // SAFETY: the caller may call MPI, and `stray` is left alone until its receive has finished.
        unsafe {
            let (status, mut bytes) = match self.probe() {
                Ok(Some(status)) => (status, 0),
                Ok(None) => return SUCCESS,
                Err(code) => return code,
            };
            check!(ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut bytes));
            self.stray.resize(bytes as usize, 0);
            let room = Room { data: self.stray.as_mut_ptr(), bytes, ticket: 0 };
            self.post(room, status.MPI_SOURCE)
        }
    }
}

/// In MPICH 5.0 over UCX, a receive from any source never completes if its message came from another host first.
fn loses_wildcard_receives() -> bool {
    let (mut text, mut length) = (vec![0u8; ffi::MPI_MAX_LIBRARY_VERSION_STRING as usize], 0);
    // SAFETY: the room is as long as MPI asks, and any thread may call this at any time.
    unsafe { ffi::MPI_Get_library_version(text.as_mut_ptr().cast(), &mut length) };
    let text = String::from_utf8_lossy(&text[..length as usize]);
    text.lines().any(|line| line.contains("Device:") && line.contains("ucx"))
}
