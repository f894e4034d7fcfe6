//! Tidewire with one more format compiled in.

fn main() -> std::process::ExitCode {
    tidewire::main(tidewire::bundled().with_format(tidewire_plugin_shareplex::SharePlex))
}
