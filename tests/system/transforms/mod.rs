//! Shaping rows on their way.

mod connect;
mod expressions;
mod lookup;
mod mask;
mod pipelines;
mod sql;

use crate::support::*;

/// A connector's keys for these transforms, each of which is its type and its options.
fn chain(steps: &[(&str, Value)]) -> Value {
    let aliases: Vec<_> = (0..steps.len()).map(|index| format!("t{index}")).collect();
    let mut config = json!({"transforms": aliases.join(",")});
    for (alias, (ty, options)) in aliases.iter().zip(steps) {
        for (key, value) in with(options.clone(), json!({"type": ty})).as_object().unwrap() {
            config[format!("transforms.{alias}.{key}")] = value.clone();
        }
    }
    config
}

/// Runs `tidewire convert` with them, and returns its lines, or what it says if it fails.
fn shape(flags: &str, config: &Value, lines: &[&str]) -> Result<Vec<String>, String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let keys: Vec<_> =
        config.as_object().unwrap().iter().map(|(key, value)| format!("--with={key}={}", text(value))).collect();
    let arguments: Vec<_> = flags.split(' ').chain(keys.iter().map(String::as_str)).collect();
    let (is_done, output, said) = convert(&arguments, lines.join("\n").as_bytes()).unwrap();
    if is_done { Ok(output.lines().map(str::to_owned).collect()) } else { Err(said) }
}

const FLAT: &str = "--from=json --to=json --to-option=delete.tombstone.handling.mode=drop";
/// With `|` after each key.
const KEYED: &str = "--from=json --to=json --from-keys=| --to-keys=|";
