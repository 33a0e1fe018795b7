//! Moving data in one hop.
//!
//! A step with several peers writes its data once for all of them to read. A rank sends before it copies its
//! own block, so that the copy overlaps its peers' work.

use crate::View;
use ccl_core::Rank;
use ccl_core::schedule::Place::{Input, Output, Peer};
use ccl_core::schedule::Schedule;
use std::iter::once;

pub fn send(peer: Rank) -> Schedule {
    let mut schedule = Schedule::new(1, 1);
    schedule.copy(Input(0), Input(0), [Peer(peer)]);
    schedule
}

pub fn recv(peer: Rank) -> Schedule {
    let mut schedule = Schedule::new(1, 1);
    schedule.copy(Output(0), Peer(peer), [Output(0)]);
    schedule
}

pub fn broadcast(view: View) -> Schedule {
    if view.rank != view.root {
        return recv(view.root);
    }
    let mut schedule = Schedule::new(1, 1);
    schedule.copy(Input(0), Input(0), once(Output(0)).chain(view.others().map(Peer)));
    schedule
}

pub fn allgather(view: View) -> Schedule {
    let mut schedule = Schedule::new(1, view.size());
    schedule.copy(Input(0), Input(0), once(Output(view.rank)).chain(view.others().map(Peer)));
    receive_blocks(view, schedule)
}

pub fn alltoall(view: View) -> Schedule {
    let mut schedule = send_blocks(view, Schedule::new(view.size(), view.size()));
    schedule.copy(Input(view.rank), Input(view.rank), [Output(view.rank)]);
    receive_blocks(view, schedule)
}

pub fn gather(view: View) -> Schedule {
    if view.rank != view.root {
        return send(view.root);
    }
    let mut schedule = Schedule::new(1, view.size());
    schedule.copy(Input(0), Input(0), [Output(view.rank)]);
    receive_blocks(view, schedule)
}

pub fn scatter(view: View) -> Schedule {
    if view.rank != view.root {
        return recv(view.root);
    }
    let mut schedule = send_blocks(view, Schedule::new(view.size(), 1));
    schedule.copy(Output(0), Input(view.rank), [Output(0)]);
    schedule
}

fn send_blocks(view: View, mut schedule: Schedule) -> Schedule {
    for peer in view.others() {
        schedule.copy(Input(peer), Input(peer), [Peer(peer)]);
    }
    schedule
}

/// Takes first the peer that sends to this rank first.
fn receive_blocks(view: View, mut schedule: Schedule) -> Schedule {
    for peer in view.others().rev() {
        schedule.copy(Output(peer), Peer(peer), [Output(peer)]);
    }
    schedule
}
