//! What a sink and the host tell each other besides changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Opt, Partition, Timestamp};

/// The host applies this and the next before any sink, unless that has an option of the name.
pub const SINK_COLUMNS: Opt<Vec<String>> = Opt::new("columns", "The only columns to write. List the key's too.");
pub const SINK_KEY: Opt<Vec<String>> =
    Opt::new("primary-key", "The columns that tell rows apart in the target, in place of the message's key.");

/// How a sink wants its batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Intake {
    /// It is given each message of DDL as a batch of its own, and rejects what it cannot follow.
    pub takes_ddl: bool,
    /// A batch waits up to `linger_ms` from its first message until it has this many.
    pub least_messages: usize,
    pub linger_ms: u64,
    /// The task's memory budget bounds a batch too.
    pub most_messages: Option<usize>,
    /// If it loads in bulk. The host then finds an end for its topics, and says when that is reached by
    /// [`Flush::End`](crate::Flush::End). Each topic goes to one task, and with a quiet time all go to the first.
    pub ending: Option<Ending>,
}

/// The end is where the topics ended at the start, or where a snapshot that was under way then has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Ending {
    /// Whether the sink is given what comes after it.
    pub goes_on: bool,
    /// A snapshot whose source is not known counts as under way until its last row is this old.
    pub quiet_ms: u64,
}

/// What a sink's task is about to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Assignment {
    /// Those that the task takes on now. There are none if only the topics have changed.
    pub partitions: Vec<Partition>,
    /// All of the connector's topics, with the number of partitions of each.
    pub topics: BTreeMap<String, usize>,
    /// Those of them that have the DDL of others, as Debezium's schema change topic does. It is in no order with rows.
    pub schema_topics: Vec<String>,
    /// All DDL that was in those at this time has been written, by one task or another. If there are none, a task that
    /// has started over gives the same for each topic's first partition, where Canal and Maxwell put DDL.
    pub schemas_known_at: Option<Timestamp>,
    /// The [notes](crate::Sink::take_notes) of this connector's earlier tasks, if there are partitions to take on.
    pub notes: Vec<String>,
}
