//! The message formats that come with Tidewire.

mod debezium;
mod json;
mod oms;

pub use debezium::DebeziumJson;
pub use oms::OmsJson;

use tidewire_sdk::{Fault, Reject};

/// Handles each input, and collects the faults as rejects.
fn each<T>(inputs: impl Iterator<Item = T>, mut handle: impl FnMut(usize, T) -> Result<(), Fault>) -> Vec<Reject> {
    inputs.enumerate().filter_map(|(input, item)| Some(Reject { input, fault: handle(input, item).err()? })).collect()
}
