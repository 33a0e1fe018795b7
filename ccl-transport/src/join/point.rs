//! The meeting point: the one address that all hosts know, from the id.
//!
//! A process has one point for all the ids that it has made, and closes it when none is left to be used.

use super::LINGER;
use super::meeting::Meeting;
use super::protocol::Notice;
use crate::fork::PerProcess;
use crate::key::{Key, Name};
use crate::net::dial::{Connection, Listener};
use crate::session;
use crate::worker::Worker;
use ccl_core::{Error, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use tokio::sync::mpsc::unbounded_channel;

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
}

struct Booking {
    key: Key,
    connections: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

/// Makes the process's point await the hosts that have `key`, and returns its port.
pub fn expect(key: Key) -> Result<u16> {
    let mut slot = lock(OF_PROCESS.get());
    let point = match &mut *slot {
        Some(point) => {
            point.register.book(key);
            point
        }
        None => {
            let listener =
                Listener::everywhere(0).map_err(|error| Error::system("listen for other hosts", error))?;
            slot.insert(Arc::new(Point::open(listener, key)?))
        }
    };
    Ok(point.port)
}

/// The process's point, if it awaits the hosts that have `key`.
pub fn expecting(key: &Key) -> Option<Arc<Point>> {
    lock(OF_PROCESS.get()).clone().filter(|point| lock(&point.register.bookings).contains_key(&key.name()))
}

impl Point {
    /// Starts awaiting the hosts that have `key`.
    pub fn open(listener: Listener, key: Key) -> Result<Self> {
        let (port, register) = (listener.port, Arc::<Register>::default());
        register.book(key);
        let (for_gate, for_meetings) = (register.clone(), register.clone());
        let worker = Worker::spawn("ccl-meeting", async move || {
            let meetings = Rc::<RefCell<HashMap<Name, Meeting>>>::default();
            let all = meetings.clone();
            let find = move |name: &Name| Some(lock(&for_gate.bookings).get(name)?.key);
            let serve = async move |key: Key, connection| {
                for_meetings.attend(&meetings, key.name(), connection).await
            };
            let error = Error::system(
                "admit another host, each of which takes a descriptor",
                listener.serve(find, serve).await,
            );
            all.borrow_mut().values_mut().for_each(|meeting| meeting.refuse(error.clone()));
            std::future::pending().await
        })?;
        Ok(Self { port, register, _worker: worker })
    }

    /// For a rank in this process that has finished joining: lets the other hosts finish too, and forgets the key.
    pub fn release(self: Arc<Self>, key: &Key) {
        let (name, register) = (key.name(), &self.register);
        let is_busy =
            |bookings: &mut HashMap<_, Booking>| bookings.get(&name).is_some_and(|it| it.connections > 0);
        let waited = register.ended.wait_timeout_while(lock(&register.bookings), 3 * LINGER, is_busy);
        waited.expect("nothing panics under this lock").0.remove(&name);
        lock(OF_PROCESS.get())
            .take_if(|point| Arc::ptr_eq(point, &self) && lock(&register.bookings).is_empty());
    }
}

impl Register {
    fn book(&self, key: Key) {
        lock(&self.bookings).insert(key.name(), Booking { key, connections: 0 });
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

        _ = session::converse::<_, Notice>(&mut *connection, queue, |report| meeting().hear(seat, report))
            .await;
        drop(connection);
        meeting().leave(seat);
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
