//! Workers that share a `group.id`.
//!
//! Kafka's group coordinator says who is alive. Any worker copies that into the config log, and in the same edit places the
//! tasks that have lost their worker. What runs where follows from that log alone.
//!
//! Membership fences nothing: a frozen worker wakes believing that it still has its tasks. A source is shut out by its
//! transactional id, and an exactly-once sink inside its own transaction. Taking either always succeeds, even for a stale
//! worker. So whoever takes one reads the log to its end afterwards, and gives up unless the task is still its own. The worst
//! that a stale worker can do is shut out the true owner once, which checks in the same way and takes it back.

pub mod java;
pub mod membership;
pub mod placement;
