//! What the JSON formats share.

pub mod read;
pub mod write;
