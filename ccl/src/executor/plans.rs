//! The plans that a rank has needed so far.

use super::Executor;
use crate::job::Job;
use ccl_core::plan::{Plan, Variant};
use ccl_core::{Algorithm, Collective, LogLevel};
use std::sync::Arc;

const ALGORITHMS: usize = Algorithm::ALL.len();
const VARIANTS: usize = 4;

/// Beyond this many transfers in all plans together they are dropped. Otherwise a program that uses every root
/// would need memory in the square of the ranks.
const MOST_TRANSFERS: usize = 1 << 14;

pub struct Plans {
    /// By collective, algorithm and variant; then by root.
    table: Vec<Vec<Option<Arc<Plan>>>>,
    ranks: usize,
    transfers: usize,
}

impl Plans {
    pub fn new(ranks: usize) -> Self {
        Self { table: vec![Vec::new(); Collective::ALL.len() * ALGORITHMS * VARIANTS], ranks, transfers: 0 }
    }

    #[inline]
    pub fn get(&mut self, executor: &Executor, job: &Job, algorithm: Algorithm) -> &Arc<Plan> {
        let Variant { in_place, widens } = job.variant();
        let variant = 2 * usize::from(in_place) + usize::from(widens);
        let kind = (job.collective as usize * ALGORITHMS + algorithm as usize) * VARIANTS + variant;
        if !matches!(self.table[kind].get(job.root), Some(Some(_))) {
            self.build(kind, executor, job, algorithm);
        }
        self.table[kind][job.root].as_ref().expect("the plan is built")
    }

    #[cold]
    fn build(&mut self, kind: usize, executor: &Executor, job: &Job, algorithm: Algorithm) {
        let (Executor { topology, rank, log, .. }, Job { collective, root, .. }) = (executor, job);
        let plan = Plan::new(
            &ccl_algo::schedule(*collective, algorithm, topology, *rank, *root),
            *rank,
            job.variant(),
        );
        log.write(LogLevel::Debug, format_args!("{collective} by {algorithm}:{plan}"));
        if self.transfers > MOST_TRANSFERS {
            *self = Self::new(self.ranks);
        }
        self.transfers += plan.sends.len() + plan.receives.len();
        self.table[kind].resize(self.ranks, None);
        self.table[kind][*root] = Some(Arc::new(plan));
    }
}
