//! The readers of replies with no connection, for the unit tests and `tests/fuzz`.

use crate::Failure;
use crate::cells::Tally;
use crate::frame::{Call, PREFIX_BYTES, Reply, read_prefix};
use crate::load::{read_answer, read_ids, read_state};
use crate::login::read_grant;
pub use crate::object::read_bound;

/// As the answer to whichever call it names.
pub fn read_reply(frame: &[u8]) -> Option<String> {
    [Call::Login, Call::Batch, Call::LogStreamBatch, Call::DirectLoad].into_iter().find_map(|call| decode(call, frame))
}

/// What is made of a frame, as the connection would.
pub(crate) fn decode(call: Call, frame: &[u8]) -> Option<String> {
    let (_, length) = read_prefix(frame.get(..PREFIX_BYTES)?)?;
    let Reply { status, result, .. } = Reply::read(frame.get(PREFIX_BYTES..PREFIX_BYTES + length)?, call)?;
    if let Err(failure) = Failure::of(status, &"a server") {
        return Some(tidewire_sdk::Error::from(failure).to_string());
    }
    let tally = |tally: Tally| format!("{} {}", tally.rows, tally.status().code);
    match call {
        Call::Login => {
            read_grant(result).map(|grant| format!("{} {} {:?}", grant.version, grant.tenant, grant.credential))
        }
        Call::Batch => Tally::of_batch(result).map(tally),
        Call::LogStreamBatch => Tally::of_log_stream_batch(result).map(tally),
        Call::DirectLoad => {
            read_answer(result).and_then(|(_, result)| Some(format!("{:?}", read_ids(result).and(read_state(result))?)))
        }
    }
}
