//! The meeting point: the one address that all hosts know, from the id.
//!
//! A process has one point for all the ids that it has made, and closes it when it has joined with the last. At a bare
//! address, rank 0 opens a point for each communicator.

use super::Hooks;
use super::meeting::Meeting;
use super::protocol::Notice;
use super::{LINGER, TICK};
use crate::fork::PerProcess;
use crate::key::{Key, Name};
use crate::net::dial::{self, Connection, Listener};
use crate::session;
use crate::worker::Worker;
use ccl_core::{Error, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::ErrorKind::AddrInUse;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use tokio::sync::mpsc::unbounded_channel;

/// How long another job may hold rank 0's port. It may be this job's previous communicator.
pub const PORT_PATIENCE: Duration = Duration::from_secs(5);

static OF_PROCESS: PerProcess<Mutex<Option<Arc<Point>>>> = PerProcess::new();

pub struct Point {
    port: u16,
    register: Arc<Register>,
    _worker: Worker,
}

#[derive(Default)]
struct Register {
    bookings: Mutex<HashMap<Name, Booking>>,
    /// Notified when a connection ends.
    ended: Condvar,
    /// Notified when all ranks of a meeting have come.
    completed: Notify,
    failure: OnceLock<Error>,
}

struct Booking {
    key: Key,
    connections: usize,
    has_sent_table: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

/// Makes the process's point await the hosts that have `key`, and returns its port.
pub fn expect(key: Key) -> Result<u16> {
    let mut slot = lock(OF_PROCESS.get());
    let point = match &mut *slot {
        Some(point) if point.check().is_ok() => {
            point.register.book(key);
            point
        }
        _ => {
            let listener =
                Listener::everywhere(0).map_err(|error| Error::system("listen for other hosts", error))?;
            slot.insert(Arc::new(Point::open(listener, key, false)?))
        }
    };
    Ok(point.port)
}

/// The process's point, if it awaits the hosts that have `key`.
pub fn expecting(key: &Key) -> Option<Arc<Point>> {
    lock(OF_PROCESS.get()).clone().filter(|point| lock(&point.register.bookings).contains_key(&key.name()))
}

/// Listens on a port that the user has named.
pub fn listen_on(port: u16) -> Result<Listener> {
    let started = Instant::now();
    loop {
        match Listener::everywhere(port) {
            Ok(listener) => return Ok(listener),
            Err(error) if error.kind() == AddrInUse && started.elapsed() < PORT_PATIENCE => {
                std::thread::sleep(TICK / 10)
            }
            Err(error) => {
                let cause = format_args!("{error}. Name another with CCL_KVS_IP_PORT");
                return Err(Error::system(&format!("listen on port {port}"), cause));
            }
        }
    }
}

impl Point {
    /// Rank 0's point, for the hosts that have `key`.
    pub fn at(port: u16, key: Key) -> Result<Self> {
        Self::open(listen_on(port)?, key, true)
    }

    /// One that `is_for_one` meeting frees its port once all have come, since the fastest may soon call for the next.
    fn open(listener: Listener, key: Key, is_for_one: bool) -> Result<Self> {
        let (port, register) = (listener.port, Arc::<Register>::default());
        register.book(key);
        let [for_gate, for_meetings, for_task] = [(); _].map(|()| register.clone());
        let worker = Worker::spawn("ccl-meeting", async move || {
            let meetings = Rc::<RefCell<HashMap<Name, Meeting>>>::default();
            let all = meetings.clone();
            let find = move |name: &Name| Some(lock(&for_gate.bookings).get(name)?.key);
            let serve = async move |key: Key, connection| {
                for_meetings.attend(&meetings, key.name(), connection).await
            };
            tokio::select! {
                cause = listener.serve(find, serve) => {
                    let error = Error::system("admit another host, each of which takes a descriptor", cause);
                    all.borrow_mut().values_mut().for_each(|meeting| meeting.refuse(error.clone()));
                    _ = for_task.failure.set(error);
                }
                () = for_task.completed.notified(), if is_for_one => {}
            }
            std::future::pending().await
        })?;
        Ok(Self { port, register, _worker: worker })
    }

    /// Fails if it can admit no more hosts.
    pub fn check(&self) -> Result<()> {
        self.register.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// For a rank in this process that has joined, with this much time left, or has failed to. It lets the other hosts
    /// get the table or hear why not, and forgets the key.
    pub fn release(self: Arc<Self>, key: &Key, time_left: Option<Duration>, hooks: &Hooks) {
        let (name, register) = (key.name(), &self.register);
        let is_busy = |bookings: &mut HashMap<_, Booking>| {
            bookings
                .get(&name)
                .is_some_and(|it| it.connections > 0 && (it.has_sent_table || time_left.is_none()))
        };
        let (started, patience) = (Instant::now(), time_left.unwrap_or_default().saturating_add(3 * LINGER));
        let ends_within = |time: Duration| {
            let time = time.min(patience.saturating_sub(started.elapsed()));
            let waited = register.ended.wait_timeout_while(lock(&register.bookings), time, is_busy);
            !waited.expect("nothing panics under this lock").1.timed_out() || started.elapsed() >= patience
        };
        if hooks.wait(ends_within).is_ok() {
            ends_within(patience);
        }
        lock(&register.bookings).remove(&name);
        lock(OF_PROCESS.get())
            .take_if(|point| Arc::ptr_eq(point, &self) && lock(&register.bookings).is_empty());
    }
}

impl Register {
    fn book(&self, key: Key) {
        let booking = Booking { key, connections: 0, has_sent_table: false };
        lock(&self.bookings).entry(key.name()).or_insert(booking);
    }

    /// Serves one leader's connection.
    async fn attend(
        &self,
        meetings: &RefCell<HashMap<Name, Meeting>>,
        name: Name,
        mut connection: Connection,
    ) {
        let (Ok(from), Ok(to)) = (connection.peer_addr(), connection.local_addr()) else { return };
        let meeting = || std::cell::RefMut::map(meetings.borrow_mut(), |all| all.entry(name).or_default());
        let (notices, queue) = unbounded_channel::<Notice>();
        let Some(seat) = meeting().enter(notices, from.ip().to_canonical(), to.ip().to_canonical()) else {
            return;
        };
        lock(&self.bookings).entry(name).and_modify(|booking| booking.connections += 1);

        let hear = |report| {
            meeting().hear(seat, report);
            if meeting().is_complete() {
                self.completed.notify_one();
            }
            if meeting().has_sent_table() {
                lock(&self.bookings).entry(name).and_modify(|booking| booking.has_sent_table = true);
            }
        };
        _ = dial::expect_acknowledgements(&connection);
        if let Err(cause) = session::converse::<_, Notice>(&mut *connection, queue, hear).await {
            meeting().leave(seat, &cause);
        }
        drop(connection);
        if meeting().should_linger() {
            tokio::time::sleep(LINGER).await;
        }

        let mut bookings = lock(&self.bookings);
        let left = bookings.get_mut(&name).map(|booking| {
            booking.connections -= 1;
            booking.connections
        });
        if left.unwrap_or(0) == 0 && meetings.borrow_mut().remove(&name).is_some_and(|it| it.is_complete()) {
            bookings.remove(&name);
        }
        self.ended.notify_all();
    }
}
