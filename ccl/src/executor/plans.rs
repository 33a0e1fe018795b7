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
    /// By collective, algorithm and variant, a place in `table`.
    places: Box<[u16]>,
    /// Each by root. The first stays empty, for the kinds that have no plan.
    table: Vec<Vec<Option<Arc<Plan>>>>,
    transfers: usize,
}

impl Plans {
    pub fn new() -> Self {
        let places = vec![0; Collective::ALL.len() * ALGORITHMS * VARIANTS].into();
        Self { places, table: vec![Vec::new()], transfers: 0 }
    }

    #[inline]
    pub fn get(&mut self, executor: &Executor, job: &Job, algorithm: Algorithm) -> &Arc<Plan> {
        let Variant { in_place, widens } = job.variant();
        let variant = 2 * usize::from(in_place) + usize::from(widens);
        let kind = (job.collective as usize * ALGORITHMS + algorithm as usize) * VARIANTS + variant;
        if !matches!(self.table[usize::from(self.places[kind])].get(job.root), Some(Some(_))) {
            self.build(kind, executor, job, algorithm);
        }
        self.table[usize::from(self.places[kind])][job.root].as_ref().expect("the plan is built")
    }

    #[cold]
    fn build(&mut self, kind: usize, executor: &Executor, job: &Job, algorithm: Algorithm) {
        let (Executor { topology, rank, log, roster, .. }, Job { collective, root, .. }) = (executor, job);
        let mut plan = Plan::new(
            &ccl_algo::schedule(*collective, algorithm, topology, *rank, *root),
            *rank,
            job.variant(),
        );
        log.write(LogLevel::Debug, format_args!("{collective} by {algorithm}:{plan}"));
        plan.sends
            .iter_mut()
            .chain(&mut plan.receives)
            .for_each(|port| port.peer = roster.link_rank(port.peer));
        if self.transfers > MOST_TRANSFERS {
            *self = Self::new();
        }
        self.transfers += plan.sends.len() + plan.receives.len();
        if self.places[kind] == 0 {
            self.places[kind] = self.table.len() as u16;
            self.table.push(Vec::new());
        }
        let by_root = &mut self.table[usize::from(self.places[kind])];
        by_root.resize(by_root.len().max(root + 1), None);
        by_root[*root] = Some(Arc::new(plan));
    }
}
