//! The endpoint beside plain `MPI_Send` and `MPI_Recv`: `tests/mpi -- --ignored --nocapture`.

use crate::support::*;
use ccl_transport::fabric::mpi::Mpi;
use ccl_transport::fabric::{Completion, Endpoint, Packet};
use std::ffi::c_int;
use std::time::Instant;

const WINDOW: usize = 8;

trait Pipe {
    fn send(&mut self, bytes: usize, packets: usize);
    fn receive(&mut self, packets: usize);
}

struct Plain {
    send: extern "C" fn(c_int, *mut u8, c_int),
    receive: extern "C" fn(c_int, *mut u8, c_int),
    peer: c_int,
    buffers: Vec<Packet>,
}

impl Pipe for Plain {
    fn send(&mut self, bytes: usize, packets: usize) {
        self.buffers[..packets].iter().for_each(|it| (self.send)(self.peer, it.data, bytes as c_int));
    }

    fn receive(&mut self, packets: usize) {
        self.buffers[WINDOW..][..packets]
            .iter()
            .for_each(|it| (self.receive)(self.peer, it.data, ROOM as c_int));
    }
}

struct Ours {
    endpoint: Box<dyn Endpoint>,
    peer: usize,
    buffers: Vec<Packet>,
    completions: Vec<Completion>,
    unsent: usize,
    arrived: usize,
}

impl Ours {
    fn poll(&mut self) {
        self.endpoint.poll(&mut self.completions).unwrap();
        for completion in self.completions.drain(..) {
            match completion {
                Completion::Sent { .. } => self.unsent -= 1,
                Completion::Received { ticket, .. } => {
                    self.arrived += 1;
                    // SAFETY: the room is leaked, and never read.
                    assert!(unsafe { self.endpoint.receive(self.buffers[ticket]) }.unwrap());
                }
                failure => panic!("{failure:?}"),
            }
        }
    }
}

impl Pipe for Ours {
    fn send(&mut self, bytes: usize, packets: usize) {
        for &packet in &self.buffers[..packets] {
            // SAFETY: the packet is leaked, and never written.
            assert!(unsafe { self.endpoint.send(self.peer, Packet { bytes, ..packet }) }.unwrap());
        }
        self.unsent = packets;
        while self.unsent > 0 {
            self.poll();
        }
    }

    fn receive(&mut self, packets: usize) {
        while self.arrived < packets {
            self.poll();
        }
        self.arrived -= packets;
    }
}

/// The microseconds for some packets to go one way and a short one to return.
fn round_trip(pipe: &mut dyn Pipe, is_first: bool, bytes: usize, packets: usize) -> f64 {
    let (trips, start) = (200 / packets, Instant::now());
    for _ in 0..trips {
        if is_first {
            pipe.send(bytes, packets);
            pipe.receive(1);
        } else {
            pipe.receive(packets);
            pipe.send(40, 1);
        }
    }
    start.elapsed().as_secs_f64() * 1e6 / trips as f64
}

#[test]
#[ignore = "a measurement"]
fn against_plain_mpi() {
    on_each_path(2, || {
        let program = Program::at_level(3);
        let comm = Mpi::start().unwrap().duplicate_world().unwrap();
        let (peer, mut endpoint) = (1 - comm.rank(), comm.endpoint().unwrap());
        let buffers =
            || (0..2 * WINDOW).map(|ticket| packet(vec![1; ROOM].leak(), ticket)).collect::<Vec<_>>();
        // SAFETY: that is the type of both functions.
        let function = |name| *unsafe { program.0.get(name) }.unwrap();
        let (send, receive) = (function("send_to"), function("receive_from"));
        let mut plain = Plain { send, receive, peer: peer as c_int, buffers: buffers() };
        let buffers = buffers();
        // SAFETY: the rooms are leaked, and never read.
        buffers[WINDOW..].iter().for_each(|&room| assert!(unsafe { endpoint.receive(room) }.unwrap()));
        let mut ours = Ours { endpoint, peer, buffers, completions: Vec::new(), unsent: 0, arrived: 0 };

        for (bytes, packets) in [(40, 1), (256 * 1024, WINDOW)] {
            let mut times = [[0.0; 15]; 2];
            for turn in 0..15 {
                for (pipe, times) in [&mut plain as &mut dyn Pipe, &mut ours].into_iter().zip(&mut times) {
                    times[turn] = round_trip(pipe, peer == 1, bytes, packets);
                }
            }
            let [plain, ours] = times.map(|mut times| *times.select_nth_unstable_by(7, f64::total_cmp).1);
            if peer == 1 {
                println!("{packets} x {bytes} bytes: plain {plain:.2} µs, endpoint {ours:.2} µs");
            }
        }
        program.check("finalize");
    });
}
