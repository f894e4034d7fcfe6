//! What the JSON formats share.

pub mod read;
pub mod scan;
pub mod write;
