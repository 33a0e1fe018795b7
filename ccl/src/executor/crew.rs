//! The further workers of a rank, which each take a part of whatever long piece its driver is moving.
//!
//! They hold no state of any call, so ranks may differ in how many they have. The driver takes parts too, and does
//! all that no worker claims in time.

use super::{Executor, worker};
use ccl_core::{Result, WorkSettings};
use ccl_transport::Backoff;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

type Task<'a> = &'a (dyn Fn(usize) + Sync);

pub struct Crew {
    board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Board {
    /// Points to a [`Task`] while any part is unfinished.
    task: AtomicPtr<()>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    is_dismissed: AtomicBool,
}

impl Executor {
    /// Its crew, which is then not `None`.
    pub(super) fn crew(&self) -> Result<MutexGuard<'_, Option<Crew>>> {
        let mut crew = self.member.family().crew.lock().unwrap_or_else(PoisonError::into_inner);
        if crew.is_none() {
            *crew = Some(Crew::hire(&self.settings.work, self.tuning.is_crowded_with_workers)?);
        }
        Ok(crew)
    }
}

impl Crew {
    fn hire(settings: &WorkSettings, crowded: bool) -> Result<Self> {
        let mut crew = Self { board: Arc::default(), threads: Vec::new() };
        for index in 1..settings.workers.get().into() {
            let board = crew.board.clone();
            crew.threads.push(worker::spawn(settings, index, move || board.attend(crowded))?);
        }
        Ok(crew)
    }

    /// Runs `task` for each number below `parts`, and returns when all have ended.
    pub fn share(&mut self, parts: usize, task: Task) {
        let board = &self.board;
        board.task.store((&raw const task).cast_mut().cast(), Relaxed);
        board.unfinished.store(parts, Relaxed);
        board.unclaimed.store(parts, Release); // Pairs with the acquire in `help`.
        self.threads.iter().take(parts - 1).for_each(|it| it.thread().unpark());
        board.help();
        let mut backoff = Backoff::new(false);
        while board.unfinished.load(Acquire) > 0 {
            if !backoff.pause() {
                thread::yield_now();
            }
        }
    }
}

impl Board {
    /// Returns whether it found any part to do.
    fn help(&self) -> bool {
        let mut has_helped = false;
        while let Ok(left) = self.unclaimed.try_update(Acquire, Relaxed, |left| left.checked_sub(1)) {
            // SAFETY: `share` keeps the task alive until this part has ended.
            unsafe { (*self.task.load(Relaxed).cast::<Task>())(left - 1) };
            self.unfinished.fetch_sub(1, Release); // Pairs with the acquire in `share`.
            has_helped = true;
        }
        has_helped
    }

    fn attend(&self, crowded: bool) {
        let mut backoff = Backoff::new(crowded);
        while !self.is_dismissed.load(Relaxed) {
            if self.help() {
                backoff = Backoff::new(crowded);
            } else if !backoff.pause() {
                thread::park();
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.is_dismissed.store(true, Relaxed);
        self.threads.iter().for_each(|it| it.thread().unpark());
        self.threads.drain(..).for_each(|it| _ = it.join());
    }
}
