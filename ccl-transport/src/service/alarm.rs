//! Waking a rank that sleeps on its bell when a socket is ready.
//!
//! A socket is watched only from just before a sleep until it is next ready. Otherwise every packet would pay for it.

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Rings once, when `socket` is ready for what the rank `reads` or `writes`. Returns false if it cannot.
    pub fn set(&self, socket: BorrowedFd, reads: bool, writes: bool) -> bool {
        let mut flags = EventFlags::ONESHOT;
        flags.set(EventFlags::IN, reads);
        flags.set(EventFlags::OUT, writes);
        let data = EventData::new_u64(socket.as_raw_fd() as u64);
        match epoll::add(&self.0, socket, data, flags) {
            Err(Errno::EXIST) => epoll::modify(&self.0, socket, data, flags).is_ok(),
            outcome => outcome.is_ok(),
        }
    }

    /// Calls `ring` whenever sockets have become ready. If it can't, sleepers wake at their next tick.
    pub async fn relay(&self, ring: impl Fn()) {
        // SAFETY: the descriptor is borrowed, and so stays open and the same.
        let Ok(set) = (unsafe { AsyncFd::register_with_interest(self.0.as_fd(), Interest::READABLE) }) else {
            return;
        };
        let mut events = Vec::<Event>::with_capacity(64);
        while let Ok(mut ready) = set.readable().await {
            events.clear();
            if epoll::wait(&self.0, rustix::buffer::spare_capacity(&mut events), Some(&Timespec::default()))
                == Ok(0)
            {
                ready.clear_ready();
                continue;
            }
            for event in &events {
                // SAFETY: the number only names an entry of this set. If its socket is closed, there is none.
                _ = epoll::delete(&self.0, unsafe { BorrowedFd::borrow_raw({ event.data }.u64() as i32) });
            }
            ring();
        }
    }
}
