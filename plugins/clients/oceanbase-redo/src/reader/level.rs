//! Keeps one log stream from being read far ahead of the others.
//!
//! What is read ahead of the slowest stream cannot be released, and takes memory. A fetch has no limit in bytes, only one
//! in time. So each stream asks for the span of time in which it last had its share of bytes, and it rests while it is
//! that share ahead. The slowest stream is never ahead, so it never rests. Holds play no part here, because a stream that
//! rested for a hold might not reach the commit that lifts it.

use std::collections::VecDeque;

use crate::rpc::messages::NO_SCN_LIMIT;
use crate::settings::Scn;

const MIN_SPAN_NANOS: u64 = 1_000;
const FIRST_SPAN_NANOS: u64 = 10_000_000;
/// The span stops growing here, so that a burst after a quiet time does not fill the server's whole reply.
const MAX_SPAN_NANOS: u64 = 10_000_000_000;

pub struct Level {
    span: u64,
    /// The last fetch gave nothing although the log goes on, so its next entry may be beyond any span.
    was_held_back: bool,
    /// The time at the end of each reply that may be ahead of the slowest stream, and its bytes.
    ahead: VecDeque<(Scn, usize)>,
}

impl Level {
    pub fn new() -> Self {
        Self {
            span: FIRST_SPAN_NANOS,
            was_held_back: false,
            ahead: VecDeque::new(),
        }
    }

    /// The limit for a fetch by a stream that has been read up to `time`.
    pub fn limit(&self, time: Scn) -> Scn {
        if self.was_held_back {
            NO_SCN_LIMIT
        } else {
            time.saturating_add(self.span)
        }
    }

    /// Notes a reply of `bytes` that has brought the stream to `time`.
    pub fn note_reply(&mut self, time: Scn, bytes: usize, is_at_end: bool, share: usize) {
        self.was_held_back = bytes == 0 && !is_at_end && self.span == MAX_SPAN_NANOS;
        if bytes > share {
            self.span = (self.span / bytes.div_ceil(share) as u64).max(MIN_SPAN_NANOS);
        } else if bytes < share / 2 && !is_at_end {
            self.span = (self.span * 2).min(MAX_SPAN_NANOS);
        }
        if bytes > 0 {
            self.ahead.push_back((time, bytes));
        }
    }

    pub fn must_rest(&mut self, lowest_time: Scn, share: usize) -> bool {
        while self.ahead.pop_front_if(|(time, _)| *time <= lowest_time).is_some() {}
        self.ahead.iter().map(|(_, bytes)| bytes).sum::<usize>() >= share
    }
}
