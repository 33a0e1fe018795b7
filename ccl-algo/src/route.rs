//! The way that one block takes between hosts: up to its *owner*, and from there back down to all.
//!
//! Each run of hosts in the folding tree has a *keeper*, which holds the run's partial result on the way up, and
//! the whole result on the way down. A run's keeper is that of one of its halves, as one bit of a number picks.
//! Over blocks with consecutive numbers this is recursive halving on the way up and doubling on the way down: a
//! host keeps half as many blocks at each level, and has one partner there if the halves are equal.

use crate::folding::halves;
use std::ops::Range;

/// Up to this many hosts all talk to each other. That takes one hop, and shares the bytes equally among any
/// number of hosts, while halving costs three hosts as much as four.
pub const FEW_HOSTS: usize = 8;

#[derive(Clone, Copy)]
pub struct Route {
    hosts: usize,
    /// If it is the number of a host, that host is the owner.
    pick: usize,
    /// Whether the owner keeps every run of several hosts.
    is_star: bool,
}

/// A host's place in a tree.
#[derive(Default)]
pub struct Branch {
    pub parent: Option<usize>,
    /// The one with most beneath it first.
    pub children: Vec<usize>,
    pub depth: usize,
}

impl Route {
    /// A route for one of many blocks.
    pub fn of_block(hosts: usize, pick: usize) -> Self {
        Self { hosts, pick, is_star: hosts <= FEW_HOSTS }
    }

    /// A route for a whole message, which must not cross the owner's link once for each host.
    pub fn binomial(hosts: usize, owner: usize) -> Self {
        Self { hosts, pick: owner, is_star: false }
    }

    pub fn owner(self) -> usize {
        self.keeper(&(0..self.hosts))
    }

    pub fn keeper(self, run: &Range<usize>) -> usize {
        if self.is_star && run.len() > 1 {
            return self.pick % self.hosts;
        }
        if run.len().is_power_of_two() {
            return run.start + self.pick % run.len();
        }
        let [left, right] = halves(run);
        self.keeper(if self.pick & left.len() == 0 { &left } else { &right })
    }

    pub fn branch(self, host: usize) -> Branch {
        let mut keeper = self.owner();
        if self.is_star && host != keeper {
            return Branch { parent: Some(keeper), children: Vec::new(), depth: 1 };
        } else if self.is_star {
            let children = (1..self.hosts).map(|distance| (host + distance) % self.hosts).collect();
            return Branch { children, ..Branch::default() };
        }
        let (mut run, mut branch) = (0..self.hosts, Branch::default());
        while run.len() > 1 {
            let [left, right] = halves(&run);
            let (near, far) = if left.contains(&host) { (left, right) } else { (right, left) };
            if keeper == host {
                branch.children.push(self.keeper(&far));
            } else if !near.contains(&keeper) {
                (branch.parent, branch.depth) = (Some(keeper), branch.depth + 1);
                keeper = self.keeper(&near);
            }
            run = near;
        }
        branch
    }
}
