use tidewire_plugin_shareplex::SharePlex;

fn main() -> std::process::ExitCode {
    tidewire_sdk::serve(tidewire_sdk::Plugins::default().with_format(SharePlex))
}
