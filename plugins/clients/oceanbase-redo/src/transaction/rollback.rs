//! The writes that a transaction undid, by a rollback to a savepoint or by a failed statement.

use crate::log::mutation::Sequence;

/// A rollback with this branch number undoes the writes of every branch. Each worker of a parallel statement writes in
/// its own branch.
const ALL_BRANCHES: u16 = 0;

/// Undoes the writes of `branch` whose numbers are above `to` and at most `from`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rollback {
    branch: u16,
    to: u64,
    from: u64,
}

impl Rollback {
    pub fn new(from: Sequence, to: Sequence) -> Self {
        Self {
            branch: from.branch,
            to: to.number,
            from: from.number,
        }
    }
}

/// Holds rollbacks sorted and without overlaps, since a transaction can have very many.
pub struct Rollbacks(Vec<Rollback>);

impl Rollbacks {
    pub fn new(mut rollbacks: Vec<Rollback>) -> Self {
        rollbacks.sort_unstable();
        rollbacks.dedup_by(|later, earlier| {
            let overlaps = later.branch == earlier.branch && later.to <= earlier.from;
            if overlaps {
                earlier.from = earlier.from.max(later.from);
            }
            overlaps
        });
        Self(rollbacks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn undoes(&self, write: Sequence) -> bool {
        !self.0.is_empty() && (self.covers(ALL_BRANCHES, write.number) || self.covers(write.branch, write.number))
    }

    fn covers(&self, branch: u16, number: u64) -> bool {
        let earlier = self
            .0
            .partition_point(|rollback| (rollback.branch, rollback.to) < (branch, number));
        self.0[..earlier]
            .last()
            .is_some_and(|rollback| rollback.branch == branch && number <= rollback.from)
    }
}
