use tidewire_plugin_shareplex::SharePlex;
use tidewire_sdk::conformance::{self, Breach, Keeps};

#[test]
fn it_keeps_the_contract_of_a_format() -> Result<(), Breach> {
    conformance::format(&SharePlex, &[("time.zone", "+08:00")], Keeps::Rows)
}
